//! The `result` of each kind of job. These types are also the format in which a result is stored.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::SplitBy;
use crate::inspect::diagnosis::TrainingDiagnosis;
use crate::inspect::gradient_check::GradientCheckResult;
use crate::inspect::metrics::EvaluationMetrics;
use crate::network::train::StopReason;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum StudyResult {
    Training(Box<TrainingResult>),
    Sweep(Box<SweepResult>),
    GradientCheck(GradientCheckResult),
    LearningCurve(Box<LearningCurveResult>),
    CrossValidation(Box<CrossValidationResult>),
}

#[derive(Serialize)]
pub(crate) struct TrainingResult {
    pub stop_reason: StopReason,
    pub kept_epoch: usize,
    pub metrics: SplitMetrics,
    pub diagnosis: TrainingDiagnosis,
}

#[derive(Clone, Serialize)]
pub struct SplitMetrics {
    pub train: EvaluationMetrics,
    pub validation: Option<EvaluationMetrics>,
    pub test: Option<EvaluationMetrics>,
    #[serde(flatten)]
    pub(crate) shifted: ShiftedScores,
}

/// The scores on rows that differ from the training rows in a way that the job's split does not test.
#[derive(Clone, Default, Serialize)]
pub(crate) struct ShiftedScores {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_groups: Option<ShiftedMetrics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub later_dates: Option<ShiftedMetrics>,
}

#[derive(Clone, Serialize)]
pub(crate) struct ShiftedMetrics {
    /// The group or date column by which the rows were held out.
    pub column: String,
    #[serde(flatten)]
    pub metrics: EvaluationMetrics,
}

impl ShiftedScores {
    /// Returns each entry's metrics, with the split that holds out such rows.
    pub fn list_metrics(&self) -> Vec<(SplitBy, &EvaluationMetrics)> {
        let groups = self.new_groups.iter().map(|entry| (SplitBy::Group(entry.column.clone()), &entry.metrics));
        groups
            .chain(self.later_dates.iter().map(|entry| (SplitBy::Time(entry.column.clone()), &entry.metrics)))
            .collect()
    }
}

#[derive(Serialize)]
pub(crate) struct SweepResult {
    /// The result of the best trial, whose model is published.
    #[serde(flatten)]
    pub training: TrainingResult,
    #[serde(flatten)]
    pub outcome: SweepOutcome,
}

#[derive(Clone, Serialize)]
pub(crate) struct SweepOutcome {
    pub picked_by: SelectionMetric,
    pub best: SweepTrial,
    pub trials: Vec<SweepTrial>,
}

/// The validation metric that ranks the trials of a sweep.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SelectionMetric {
    Loss,
    LogLoss,
    Rmse,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SweepTrial {
    /// The index of the trial's first run.
    pub run: usize,
    /// The trial's value for each path of the grid.
    pub varied: Map<String, Value>,
    pub settings: Value,
    /// The training loss of the last epoch. That of the kept epoch would hide how far the settings can overfit.
    pub train_loss: Option<f64>,
    pub kept_epoch: Option<usize>,
    pub validation_loss: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TrialError>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrialError {
    pub code: String,
    pub detail: String,
}

#[derive(Serialize)]
pub(crate) struct LearningCurveResult {
    pub points: Vec<LearningCurvePoint>,
    pub baseline_loss: f64,
    #[serde(flatten)]
    pub shifted: ShiftedScores,
    pub diagnosis: TrainingDiagnosis,
}

/// The mean losses of all repeats with `rows` training rows. JSON stores a loss that is not finite as `null`.
#[derive(Serialize, Deserialize)]
pub(crate) struct LearningCurvePoint {
    pub rows: usize,
    pub train_loss: Option<f64>,
    pub validation_loss: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct CrossValidationResult {
    pub folds: Vec<EvaluationMetrics>,
    /// The mean and standard deviation over the folds, by metric name.
    pub mean: Map<String, Value>,
    pub deviation: Map<String, Value>,
    #[serde(flatten)]
    pub shifted: ShiftedScores,
}
