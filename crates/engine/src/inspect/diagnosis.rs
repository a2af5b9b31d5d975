//! Diagnoses a run from its losses, its held-out scores and the statistics of its layers.

mod advice;
mod defects;

use serde::{Deserialize, Serialize};
use tables::Result;
use utoipa::ToSchema;

use self::advice::{TuningRecommendation, recommend_overfitting_fixes, recommend_split, recommend_underfitting_fixes};
use super::metrics::{EvaluationMetrics, MetricScores};
use crate::config::{SplitBy, TrainSettings};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::encoding::compute_mean;
use crate::network::layer_stats::ActivationStats;
use crate::network::train::RunSummary;

/// Overfitting thresholds: the ratio of validation to training loss, and their difference over the baseline loss.
const OVERFIT_LOSS_RATIO: f64 = 1.25;
const OVERFIT_BASELINE_FRACTION: f64 = 0.1;
/// Underfitting thresholds: the ratio of the loss to the expected loss, and the ratio of the loss to the baseline loss.
const UNDERFIT_LOSS_RATIO: f64 = 1.2;
const UNDERFIT_BASELINE_FRACTION: f64 = 0.85;
/// The ratio of training loss to baseline loss below which no probe network is trained.
const LOW_LOSS_FRACTION: f64 = 0.12;
/// The ratio of training loss to baseline loss above which a network has failed to fit a table of a few rows.
const UNFITTED_LOSS_FRACTION: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DiagnosisStatus {
    Underfitting,
    Overfitting,
    GoodFit,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TrainingDiagnosis {
    pub(crate) verdict: DiagnosisStatus,
    pub(crate) advice: Vec<TuningRecommendation>,
    /// The norm of each layer's weight gradient, from the first hidden layer to the output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gradient_norms: Vec<f64>,
    /// The epoch of `gradient_norms`: the kept epoch, or 0 if the gradients vanish only at the initial weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gradient_epoch: Option<usize>,
    /// For each hidden layer, the fraction of its ReLU units that are never active.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dead_units: Vec<f64>,
    /// For each hidden layer, the fraction of its sigmoid or tanh activations that are saturated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) saturated_units: Vec<f64>,
}

/// A callback that returns the probe network's validation loss, called only if the diagnosis depends on that loss.
pub(crate) type ProbeLossFn<'a> = &'a dyn Fn() -> Result<Option<f64>>;

/// The losses that determine a `DiagnosisStatus`.
pub(crate) struct LossSummary {
    pub train: f64,
    pub validation: f64,
    pub best_validation: f64,
    pub baseline: f64,
    pub is_decreasing: bool,
}

pub(crate) struct GradientMeasurement {
    pub epoch: usize,
    pub norms: Vec<f64>,
}

/// The measurements of a trained model. Those of a single network are from its first member.
pub(crate) struct TrainingEvidence<'a> {
    pub settings: &'a TrainSettings,
    pub summary: &'a RunSummary,
    /// The statistics of the kept weights.
    pub gradients: GradientMeasurement,
    pub activations: ActivationStats,
    /// Whether some inputs are far outside the range of standardized values.
    pub has_large_inputs: bool,
    pub train: &'a EvaluationMetrics,
    pub validation: Option<&'a EvaluationMetrics>,
    /// The metrics on new groups and on later dates, each with the split that holds out such rows.
    pub shifted_metrics: Vec<(SplitBy, &'a EvaluationMetrics)>,
}

/// Whether `held_out_loss` is far above `reference_loss`, both as a ratio and relative to the `baseline` loss.
fn is_large_gap(reference_loss: f64, held_out_loss: f64, baseline: f64) -> bool {
    held_out_loss > OVERFIT_LOSS_RATIO * reference_loss
        && held_out_loss - reference_loss > OVERFIT_BASELINE_FRACTION * baseline
}

/// Returns the log loss or the squared RMSE, which have the scale of the loss thresholds and are never weighted.
fn get_unweighted_loss(scores: &MetricScores) -> f64 {
    scores.log_loss.unwrap_or_else(|| scores.get_comparable_loss().powi(2))
}

impl LossSummary {
    fn from_metrics(train: &EvaluationMetrics, validation: &EvaluationMetrics) -> Self {
        let loss = validation.scores.loss.unwrap_or_default();
        Self {
            train: train.scores.loss.unwrap_or_default(),
            validation: loss,
            best_validation: loss,
            baseline: validation.baseline.loss.unwrap_or_default(),
            is_decreasing: false,
        }
    }

    /// Summarizes the end of a run, because the best epoch's losses understate the generalization gap. Returns `None`
    /// if the run has no validation losses.
    fn from_history(summary: &RunSummary, baseline: f64) -> Option<Self> {
        let train = summary.list_train_losses();
        let validation: Vec<f64> = summary.history.iter().map(|epoch| epoch.1.map(f64::from)).collect::<Option<_>>()?;
        let (epochs, window) = (train.len(), train.len().div_ceil(20));
        let window_mean = |losses: &[f64], end: usize| {
            if end < window { summary.first_loss } else { compute_mean(&losses[end - window..end]) }
        };
        let decreases =
            |losses: &[f64]| window_mean(losses, epochs) < 0.93 * window_mean(losses, epochs - epochs.div_ceil(5));
        let best_validation = validation.iter().copied().fold(f64::INFINITY, f64::min);
        Some(Self {
            train: window_mean(&train, epochs),
            validation: window_mean(&validation, epochs),
            best_validation,
            baseline,
            is_decreasing: decreases(&train) && decreases(&validation) && best_validation > 0.15 * baseline,
        })
    }
}

impl TrainingDiagnosis {
    const UNKNOWN: Self = Self {
        verdict: DiagnosisStatus::Unknown,
        advice: Vec::new(),
        gradient_norms: Vec::new(),
        gradient_epoch: None,
        dead_units: Vec::new(),
        saturated_units: Vec::new(),
    };

    pub(crate) fn from_evidence(evidence: &TrainingEvidence, probe_loss: ProbeLossFn) -> Result<Self> {
        let TrainingEvidence { settings, summary, train, validation, .. } = *evidence;
        let baseline = validation.unwrap_or(train).baseline.loss.unwrap_or_default();
        // An automatic network intentionally trains beyond its best epoch, so its loss history is not diagnosed.
        let losses = match validation {
            Some(validation) if settings.automatic => Some(LossSummary::from_metrics(train, validation)),
            Some(_) | None => LossSummary::from_history(summary, baseline),
        };
        let mut diagnosis = match losses {
            Some(losses) => Self::from_losses(&losses, settings, train.rows, probe_loss)?,
            None => Self::UNKNOWN,
        };
        diagnosis.gradient_norms.clone_from(&evidence.gradients.norms);
        diagnosis.gradient_epoch = Some(evidence.gradients.epoch);
        diagnosis.dead_units.clone_from(&evidence.activations.dead_fractions);
        diagnosis.saturated_units.clone_from(&evidence.activations.saturated_fractions);
        if let Some(validation) = validation {
            diagnosis.check_baseline(evidence, validation);
            diagnosis.check_shifted_scores(&evidence.shifted_metrics, validation, settings);
        }
        if !settings.automatic {
            diagnosis.add_defects(evidence, baseline);
        }
        Ok(diagnosis)
    }

    /// Revokes `GoodFit` if the model does not beat the baseline.
    fn check_baseline(&mut self, evidence: &TrainingEvidence, validation: &EvaluationMetrics) {
        let (loss, baseline) = (get_unweighted_loss(&validation.scores), get_unweighted_loss(&validation.baseline));
        if self.verdict == DiagnosisStatus::GoodFit && loss > baseline {
            let losses = LossSummary::from_metrics(evidence.train, validation);
            (self.verdict, self.advice) =
                if get_unweighted_loss(&evidence.train.scores) < UNDERFIT_BASELINE_FRACTION * baseline {
                    (
                        DiagnosisStatus::Overfitting,
                        recommend_overfitting_fixes(&losses, evidence.settings, evidence.train.rows),
                    )
                } else {
                    (DiagnosisStatus::Underfitting, recommend_underfitting_fixes(&losses, evidence.settings))
                };
        }
    }

    /// Revokes `GoodFit` if the model is much worse on new groups or later dates than on the `validation` rows.
    pub(crate) fn check_shifted_scores(
        &mut self,
        shifted_metrics: &[(SplitBy, &EvaluationMetrics)],
        validation: &EvaluationMetrics,
        settings: &TrainSettings,
    ) {
        let (loss, baseline) = (get_unweighted_loss(&validation.scores), get_unweighted_loss(&validation.baseline));
        for (by, metrics) in shifted_metrics {
            let (shifted_loss, shifted_baseline) =
                (get_unweighted_loss(&metrics.scores), get_unweighted_loss(&metrics.baseline));
            let has_large_gap = is_large_gap(loss, shifted_loss, baseline);
            if has_large_gap || (shifted_loss > shifted_baseline && loss < UNDERFIT_BASELINE_FRACTION * baseline) {
                self.advice.splice(0..0, recommend_split(by, settings, metrics, validation));
                if self.verdict == DiagnosisStatus::GoodFit {
                    self.verdict = DiagnosisStatus::Overfitting;
                }
            }
        }
    }

    /// Prepends advice on optimization problems, which are a more likely cause of a poor fit than the network's size.
    fn add_defects(&mut self, evidence: &TrainingEvidence, baseline: f64) {
        let TrainingEvidence { settings, summary, train, ref activations, has_large_inputs, .. } = *evidence;
        let (train_losses, train_loss) = (summary.list_train_losses(), train.scores.loss.unwrap_or_default());
        let has_plateau = defects::has_plateau(&train_losses);
        // Without validation rows, only the failure to fit a few rows, such as those of XOR, can be diagnosed.
        if self.verdict == DiagnosisStatus::Unknown
            && train.rows < MIN_RELIABLE_ROWS
            && has_plateau
            && train_loss > UNFITTED_LOSS_FRACTION * baseline
        {
            self.verdict = DiagnosisStatus::Underfitting;
            self.advice = recommend_underfitting_fixes(&LossSummary::from_metrics(train, train), settings);
        }
        let is_poor_fit = self.verdict == DiagnosisStatus::Underfitting
            || (self.verdict == DiagnosisStatus::Unknown && train_loss > UNDERFIT_BASELINE_FRACTION * baseline);

        let initial_gradients =
            GradientMeasurement { epoch: 0, norms: summary.initial_gradients.gradient_norms.clone() };
        // A dead layer also blocks the gradient, and `detect_dead_units` reports that case.
        let has_dead_layer = activations.dead_fractions.contains(&1.0);
        let mut problems = Vec::new();
        for gradients in [&evidence.gradients, &initial_gradients] {
            if !has_dead_layer
                && let Some(advice) = defects::detect_vanishing_gradients(gradients, settings, is_poor_fit)
            {
                problems.push(advice);
                (self.gradient_norms, self.gradient_epoch) = (gradients.norms.clone(), Some(gradients.epoch));
                break;
            }
        }
        let local_minimum =
            if is_poor_fit && has_plateau { defects::detect_local_minimum(train_loss, settings) } else { None };
        let is_saturation_harmful = is_poor_fit && local_minimum.is_none();
        problems.splice(
            0..0,
            defects::detect_saturated_units(activations, settings, has_large_inputs, is_saturation_harmful),
        );
        if problems.is_empty() {
            problems.extend(local_minimum);
        } else {
            // More units do not help if the gradient does not reach them.
            self.advice.retain(|advice| advice.code != "larger_network");
        }
        // An `l2` of at least 0.05 × the row count causes dead units at any learning rate.
        if settings.l2 < 0.05 * train.rows as f64 {
            problems.extend(defects::detect_dead_units(activations, settings));
        }
        problems.extend(defects::detect_unstable_loss(&train_losses, summary.first_loss, baseline, settings));
        self.advice.splice(0..0, problems);
    }

    pub(crate) fn from_losses(
        losses: &LossSummary,
        settings: &TrainSettings,
        row_count: usize,
        probe_loss: ProbeLossFn,
    ) -> Result<Self> {
        let LossSummary { train, validation, best_validation, baseline, is_decreasing } = *losses;
        let generalization_gap = validation - train;
        let has_large_gap = is_large_gap(train, validation, baseline);
        let (verdict, advice) = match settings.expected_loss {
            Some(expected)
                if train.min(best_validation) > UNDERFIT_LOSS_RATIO * expected
                    && !(has_large_gap && generalization_gap > train - expected) =>
            {
                (DiagnosisStatus::Underfitting, recommend_underfitting_fixes(losses, settings))
            }
            // A low training loss is expected for ensemble members, so `Overfitting` also requires a high validation
            // loss.
            _ if has_large_gap && (!settings.automatic || best_validation > UNDERFIT_BASELINE_FRACTION * baseline) => {
                (DiagnosisStatus::Overfitting, recommend_overfitting_fixes(losses, settings, row_count))
            }
            None if best_validation.max(train) > UNDERFIT_BASELINE_FRACTION * baseline || is_decreasing => {
                (DiagnosisStatus::Underfitting, recommend_underfitting_fixes(losses, settings))
            }
            None if train > LOW_LOSS_FRACTION * baseline
                && probe_loss()?.is_some_and(|reference_loss| {
                    train.min(best_validation) > UNDERFIT_LOSS_RATIO * reference_loss + 0.02 * baseline
                }) =>
            {
                (DiagnosisStatus::Underfitting, recommend_underfitting_fixes(losses, settings))
            }
            _ => (DiagnosisStatus::GoodFit, Vec::new()),
        };
        Ok(Self { verdict, advice, ..Self::UNKNOWN })
    }
}
