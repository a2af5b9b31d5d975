//! Evaluation metrics of a model and of the constant-prediction baseline.

mod calibration;
mod classes;
pub(crate) mod confidence;
mod ranking;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::calibration::CalibrationBin;
pub(crate) use self::classes::{ClassScores, ConfusionMatrix};
use self::confidence::ConfidenceInterval;
pub(crate) use self::ranking::CurvePoint;
use crate::config::TaskKind;
use crate::data::encoding::compute_mean;
use crate::data::targets::TargetColumns;
use crate::network::head::{DecisionOptions, DecisionRule, OutputHead};

/// The relation between a model and the rows that it is scored on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScoringMethod {
    /// The model trained on some or all of the rows.
    TrainingRows,
    #[default]
    HeldOut,
    /// Each row is predicted by a network that was trained like the model, but without that row.
    OutOfFold,
}

/// The metrics of a model on a set of rows. Fields that do not apply to the task are omitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct EvaluationMetrics {
    pub rows: usize,
    pub(crate) method: ScoringMethod,
    #[serde(flatten)]
    pub(crate) scores: MetricScores,
    /// The 95% confidence interval of each score.
    pub(crate) confidence_intervals: BTreeMap<String, ConfidenceInterval>,
    /// The scores of a constant predictor that outputs the training class frequencies or the training target mean.
    pub(crate) baseline: MetricScores,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) positive: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) threshold: Option<f64>,
    /// The threshold with the best F-score. Omitted for the test split, because tuning on it would bias its scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) best_threshold: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, ClassScores>>)]
    pub(crate) per_class: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, MetricScores>>)]
    pub(crate) per_target: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) confusion: Option<ConfusionMatrix>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) thresholds: Option<Vec<CurvePoint>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) calibration: Option<Vec<CalibrationBin>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct MetricScores {
    /// The value of the model's training loss function, excluding regularization terms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brier: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recall: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub f_score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roc_auc: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_precision: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wape: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
}

impl EvaluationMetrics {
    pub(crate) fn without_threshold_curve(self) -> Self {
        Self { thresholds: None, best_threshold: None, ..self }
    }
}

impl MetricScores {
    /// The log loss or the RMSE, which are comparable between models with different loss functions.
    pub fn get_comparable_loss(&self) -> f64 {
        self.log_loss.or(self.rmse).unwrap_or(f64::MAX)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MetricsCalculator<'a> {
    pub head: &'a OutputHead,
    pub target_columns: &'a TargetColumns,
    pub rows: &'a [u32],
    /// Row weights, which apply only to the loss.
    pub weights: Option<&'a [f32]>,
    pub rule: DecisionRule,
    pub beta: f64,
    /// A cluster index per table row, or an empty slice if the rows are independent.
    pub clusters: &'a [u32],
    pub method: ScoringMethod,
}

/// Returns `numerator / denominator`, or 0 if `denominator` is 0.
fn divide_or_zero(numerator: f64, denominator: f64) -> f64 {
    if denominator == 0.0 { 0.0 } else { numerator / denominator }
}

fn create_name_map(
    names: &[String],
    values: impl IntoIterator<Item = impl Serialize>,
) -> serde_json::Map<String, serde_json::Value> {
    names.iter().cloned().zip(values.into_iter().map(|value| serde_json::json!(value))).collect()
}

impl<'a> MetricsCalculator<'a> {
    /// Creates a calculator for unweighted, independent, held-out rows, with the default decision rule of `head`.
    pub fn new(head: &'a OutputHead, target_columns: &'a TargetColumns, rows: &'a [u32]) -> Self {
        let rule = head.resolve_decision_rule(&DecisionOptions::default()).expect("the default options fit every head");
        Self {
            head,
            target_columns,
            rows,
            weights: None,
            rule,
            beta: 1.0,
            clusters: &[],
            method: ScoringMethod::HeldOut,
        }
    }

    /// Computes the model and baseline metrics from `logits`, a row-major matrix with one row per entry of `rows`.
    pub fn compute_metrics(&self, logits: &[f64]) -> EvaluationMetrics {
        let output_count = self.head.count_outputs();
        // A spawned thread inherits the caller's priority; the shared pool's threads do not.
        std::thread::scope(|scope| {
            let (baseline, predictions) =
                (scope.spawn(|| self.compute_baseline()), self.head.compute_predictions(logits));
            let mut metrics =
                self.compute_prediction_metrics(&|index| &predictions[index * output_count..][..output_count]);
            let row_losses = self.compute_row_losses(&|index| &logits[index * output_count..][..output_count]);
            metrics.scores.loss = Some(compute_mean(&row_losses));
            EvaluationMetrics {
                confidence_intervals: confidence::compute_intervals(self, &metrics.scores, &predictions, &row_losses),
                calibration: calibration::compute_calibration_table(self, &predictions),
                baseline: baseline.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                ..metrics
            }
        })
    }

    fn compute_baseline(&self) -> MetricScores {
        let logits = self.head.invert_prediction(&self.head.baseline);
        // The baseline predicts the most frequent class, regardless of class weights.
        let head = &OutputHead { class_weights: Vec::new(), ..self.head.clone() };
        let prediction = head.compute_predictions(&logits);
        MetricScores {
            loss: Some(compute_mean(&self.compute_row_losses(&|_| &logits))),
            ..MetricsCalculator { head, ..*self }.compute_prediction_metrics(&|_| &prediction).scores
        }
    }

    /// Computes each row's training loss. A weighted loss uses the logits before their correction for class weights.
    pub fn compute_row_losses<'l>(&self, logits: &dyn Fn(usize) -> &'l [f64]) -> Vec<f64> {
        let offsets = if self.weights.is_some() { self.head.compute_logit_offsets() } else { Vec::new() };
        let mut row_logits = vec![0.0; self.head.count_outputs()];
        let mut scratch = row_logits.clone();
        let compute_row_loss = |(index, &row): (usize, &u32)| {
            row_logits.copy_from_slice(logits(index));
            row_logits.iter_mut().zip(&offsets).for_each(|(logit, offset)| *logit -= offset);
            let loss = self.head.compute_row_loss(
                &row_logits,
                |output| self.head.scale_target(output, self.target_columns.get_value(row, output)),
                &mut scratch,
            );
            loss * self.weights.map_or(1.0, |weights| weights[row as usize].into())
        };
        self.rows.iter().enumerate().map(compute_row_loss).collect()
    }

    /// Computes each row's log loss or, for regression, its mean squared error.
    pub fn compute_comparable_row_losses(&self, logits: &[f64]) -> Vec<f64> {
        let predictions = self.head.compute_predictions(logits);
        let compute_row_loss = |(&row, predictions): (&u32, &[f64])| match self.head.task {
            TaskKind::Classification | TaskKind::Multilabel => classes::score_row(self, row, predictions).log_loss,
            TaskKind::Regression => {
                let errors = predictions
                    .iter()
                    .zip(0..)
                    .map(|(value, output)| value - self.target_columns.get_value(row, output));
                errors.map(|error| error * error).sum::<f64>() / predictions.len() as f64
            }
        };
        self.rows.iter().zip(predictions.chunks(self.head.count_outputs())).map(compute_row_loss).collect()
    }

    /// Computes every metric except the loss from each row's predictions.
    fn compute_prediction_metrics<'l>(&self, predictions: &dyn Fn(usize) -> &'l [f64]) -> EvaluationMetrics {
        let metrics = match self.head.task {
            TaskKind::Classification | TaskKind::Multilabel => classes::compute_label_metrics(self, predictions),
            TaskKind::Regression => self.compute_regression_metrics(predictions),
        };
        EvaluationMetrics { rows: self.rows.len(), method: self.method, threshold: self.rule.threshold, ..metrics }
    }

    /// Computes RMSE, MAE, WAPE and R² from `predictions`. Each score is averaged over the targets.
    fn compute_regression_metrics<'l>(&self, predictions: &dyn Fn(usize) -> &'l [f64]) -> EvaluationMetrics {
        let (row_count, means) = (self.rows.len() as f64, self.target_columns.compute_means(self.rows));
        let score_target = |(output, mean): (usize, &f64)| {
            // Scale by the largest absolute value, so that no square overflows or underflows.
            let unit =
                self.rows.iter().map(|&row| self.target_columns.get_value(row, output).abs()).fold(0.0, f64::max);
            let unit = if unit.is_normal() { unit } else { 1.0 };
            let (mut squared, mut absolute, mut variation, mut magnitude) = (0.0, 0.0, 0.0, 0.0);
            for (index, &row) in self.rows.iter().enumerate() {
                let actual = self.target_columns.get_value(row, output);
                let error = (predictions(index)[output] - actual) / unit;
                squared += error * error;
                absolute += error.abs();
                magnitude += actual.abs() / unit;
                variation += ((actual - mean) / unit).powi(2);
            }
            // Rounding error in `mean` can cause a non-zero `variation` for a constant target, so also test the values
            // for equality.
            let first = self.target_columns.get_value(self.rows[0], output);
            let constant =
                variation == 0.0 || self.rows.iter().all(|&row| self.target_columns.get_value(row, output) == first);
            let r2 = if squared == 0.0 {
                1.0
            } else if constant {
                0.0
            } else {
                1.0 - squared / variation
            };
            MetricScores {
                rmse: Some((squared / row_count).sqrt() * unit),
                mae: Some(absolute / row_count * unit),
                wape: (magnitude > 0.0).then(|| absolute / magnitude),
                r2: Some(r2),
                ..MetricScores::default()
            }
        };
        let target_scores: Vec<MetricScores> = means.iter().enumerate().map(score_target).collect();
        let mean = |score: fn(&MetricScores) -> Option<f64>| {
            Some(target_scores.iter().map(score).sum::<Option<f64>>()? / target_scores.len() as f64)
        };
        let scores = MetricScores {
            rmse: mean(|scores| scores.rmse),
            mae: mean(|scores| scores.mae),
            wape: mean(|scores| scores.wape),
            r2: mean(|scores| scores.r2),
            ..MetricScores::default()
        };
        EvaluationMetrics {
            scores,
            per_target: (target_scores.len() > 1).then(|| create_name_map(&self.head.targets, &target_scores)),
            ..EvaluationMetrics::default()
        }
    }
}
