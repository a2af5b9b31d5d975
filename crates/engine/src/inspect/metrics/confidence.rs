//! 95% confidence intervals of scores, by the delta method with cluster-robust standard errors.
//!
//! A row's *influence* is its first-order contribution to a score's sampling error. For a mean, it is
//! (value − mean) / row count. The variance of the score is the sum of the squared influences of the clusters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::classes::{self, LabelOutcome, RowScores};
use super::{MetricScores, MetricsCalculator, compute_mean, divide_or_zero, ranking};
use crate::config::TaskKind;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ConfidenceInterval {
    pub lower: f64,
    pub upper: f64,
}

/// Converts row influences to the margin of error of a score.
pub(crate) struct MarginEstimator {
    /// The cluster of each scored row, numbered from 0.
    cluster_indices: Vec<usize>,
    cluster_count: usize,
}

impl MarginEstimator {
    pub fn new(calculator: &MetricsCalculator) -> Self {
        let (mut indices_by_cluster, mut cluster_count) = (foldhash::HashMap::default(), 0);
        let find_index = |&row: &u32| {
            let index = match calculator.clusters.get(row as usize) {
                Some(&cluster) => *indices_by_cluster.entry(cluster).or_insert(cluster_count),
                None => cluster_count,
            };
            cluster_count = cluster_count.max(index + 1);
            index
        };
        Self { cluster_indices: calculator.rows.iter().map(find_index).collect(), cluster_count }
    }

    /// Approximates the 97.5% quantile of Student's t distribution, within 2% from 2 degrees of freedom.
    fn compute_t_quantile(&self) -> f64 {
        let inverse_degrees = 1.0 / (self.cluster_count as f64 - 1.0);
        1.96 + inverse_degrees * (2.372 + inverse_degrees * (2.82 + inverse_degrees * 3.3))
    }

    /// Returns the half width of a symmetric interval, which is NaN if there is only one cluster.
    pub fn compute_margin(&self, influences: &[f64]) -> f64 {
        let mut sums = vec![0.0; self.cluster_count];
        self.cluster_indices.iter().zip(influences).for_each(|(&cluster, influence)| sums[cluster] += influence);
        let correction = self.cluster_count as f64 / (self.cluster_count as f64 - 1.0);
        // `hypot` would avoid overflow too, but is much slower.
        let scale = sums.iter().fold(f64::MIN_POSITIVE, |max, sum: &f64| max.max(sum.abs()));
        let variance = correction * sums.iter().map(|sum| (sum / scale).powi(2)).sum::<f64>();
        if self.cluster_count < 2 { f64::NAN } else { self.compute_t_quantile() * variance.sqrt() * scale }
    }

    /// The interval of a score that cannot be negative, which is symmetric on a logarithmic scale.
    fn estimate_magnitude(&self, score: f64, influences: &[f64]) -> ConfidenceInterval {
        let margin = self.compute_margin(influences);
        let factor = if margin == 0.0 { 1.0 } else { (margin / score).exp() };
        ConfidenceInterval { lower: score / factor, upper: score * factor }
    }

    /// The Wilson interval of a score from 0 to 1. `trial_count` is the sample size if the score has no variance.
    fn estimate_proportion(&self, score: f64, influences: &[f64], trial_count: usize) -> ConfidenceInterval {
        let (margin, variance) = (self.compute_margin(influences), score * (1.0 - score));
        // n is the effective sample size.
        let t_squared_over_n = if margin < 1e-9 || variance < 1e-12 {
            self.compute_t_quantile().powi(2) / trial_count.min(self.cluster_count) as f64
        } else {
            margin * margin / variance
        };
        if t_squared_over_n == f64::INFINITY {
            return ConfidenceInterval { lower: 0.0, upper: 1.0 };
        }
        let center = (score + t_squared_over_n / 2.0) / (1.0 + t_squared_over_n);
        let half_width = (t_squared_over_n * variance.max(0.0) + t_squared_over_n * t_squared_over_n / 4.0).sqrt()
            / (1.0 + t_squared_over_n);
        ConfidenceInterval {
            lower: (center - half_width).clamp(0.0, 1.0).min(score),
            upper: (center + half_width).clamp(0.0, 1.0).max(score),
        }
    }
}

fn compute_mean_influences(values: &[f64]) -> Vec<f64> {
    let mean = compute_mean(values);
    values.iter().map(|value| (value - mean) / values.len() as f64).collect()
}

type NamedIntervals = Vec<(&'static str, Option<ConfidenceInterval>)>;

/// Returns the interval of each of `scores`, by name. The result is empty if the rows form a single cluster.
pub(super) fn compute_intervals(
    calculator: &MetricsCalculator,
    scores: &MetricScores,
    predictions: &[f64],
    row_losses: &[f64],
) -> BTreeMap<String, ConfidenceInterval> {
    let estimator = &MarginEstimator::new(calculator);
    let mut intervals = match calculator.head.task {
        TaskKind::Regression => estimate_regression_scores(calculator, estimator, scores, predictions),
        TaskKind::Classification | TaskKind::Multilabel => {
            estimate_label_scores(calculator, estimator, scores, predictions)
        }
    };
    intervals.push((
        "loss",
        scores.loss.map(|loss| estimator.estimate_magnitude(loss, &compute_mean_influences(row_losses))),
    ));
    let is_valid =
        |interval: &ConfidenceInterval| estimator.cluster_count > 1 && (interval.upper - interval.lower).is_finite();
    intervals.into_iter().filter_map(|(name, interval)| Some((name.into(), interval.filter(is_valid)?))).collect()
}

fn estimate_label_scores(
    calculator: &MetricsCalculator,
    estimator: &MarginEstimator,
    scores: &MetricScores,
    predictions: &[f64],
) -> NamedIntervals {
    let (output_count, row_count) = (calculator.head.count_outputs(), calculator.rows.len());
    let get_predictions = |index: usize| &predictions[index * output_count..][..output_count];
    let row_scores: Vec<RowScores> = (0..row_count)
        .map(|index| classes::score_row(calculator, calculator.rows[index], get_predictions(index)))
        .collect();
    let compute_influences =
        |get_term: fn(&RowScores) -> f64| compute_mean_influences(&row_scores.iter().map(get_term).collect::<Vec<_>>());

    // Each of these scores is a ratio R = Σa / Σb per class, so a row's influence is (a − R b) / Σb.
    let (class_scores, labels) =
        (classes::compute_class_scores(calculator, &get_predictions), classes::get_averaged_labels(calculator));
    let [mut precision, mut recall, mut f_score] = std::array::from_fn(|_| vec![0.0; row_count]);
    let (beta_squared, label_count) = (calculator.beta * calculator.beta, labels.len() as f64);
    for (index, &row) in calculator.rows.iter().enumerate() {
        classes::visit_outcomes(
            calculator,
            row,
            get_predictions(index),
            |LabelOutcome { label, is_predicted, is_actual }| {
                if !labels.contains(&label) {
                    return;
                }
                let (class, predicted, actual) = (&class_scores[label], f64::from(is_predicted), f64::from(is_actual));
                let (predicted_count, support) = ((class.tp + class.fp) as f64, class.support as f64);
                precision[index] +=
                    divide_or_zero(predicted * (actual - class.precision), predicted_count * label_count);
                recall[index] += divide_or_zero(actual * (predicted - class.recall), support * label_count);
                f_score[index] += divide_or_zero(
                    (1.0 + beta_squared) * predicted * actual - class.f_score * (beta_squared * actual + predicted),
                    (beta_squared * support + predicted_count) * label_count,
                );
            },
        );
    }
    let predicted_count = class_scores[labels.clone()].iter().map(|class| class.tp + class.fp).sum();
    let support = class_scores[labels].iter().map(|class| class.support).sum();
    let estimate_proportion = |score: Option<f64>, influences: &[f64], trial_count: usize| {
        score.map(|score| estimator.estimate_proportion(score, influences, trial_count))
    };
    let mut intervals = vec![
        (
            "log_loss",
            scores.log_loss.map(|score| estimator.estimate_magnitude(score, &compute_influences(|row| row.log_loss))),
        ),
        ("brier", scores.brier.map(|score| estimator.estimate_magnitude(score, &compute_influences(|row| row.brier)))),
        ("accuracy", estimate_proportion(scores.accuracy, &compute_influences(|row| row.accuracy), row_count)),
        ("precision", estimate_proportion(scores.precision, &precision, predicted_count)),
        ("recall", estimate_proportion(scores.recall, &recall, support)),
        ("f_score", estimate_proportion(scores.f_score, &f_score, support)),
    ];
    if let Some((roc_auc, average_precision)) = scores.roc_auc.zip(scores.average_precision)
        && let Some(scored_labels) = ranking::list_scored_labels(calculator, &get_predictions)
    {
        let [area, precision] = ranking::compute_ranking_influences(&scored_labels, roc_auc, average_precision);
        intervals.push(("roc_auc", estimate_proportion(scores.roc_auc, &area, support.min(row_count - support))));
        intervals.push(("average_precision", estimate_proportion(scores.average_precision, &precision, support)));
    }
    intervals
}

/// Each row's influence on the regression scores, which are means over the targets.
struct RegressionInfluences {
    rmse: Vec<f64>,
    mae: Vec<f64>,
    wape: Vec<f64>,
    /// The influence on 1 − R².
    unexplained: Vec<f64>,
}

impl RegressionInfluences {
    fn new(calculator: &MetricsCalculator, predictions: &[f64]) -> Self {
        let (target_count, row_count) = (calculator.head.count_outputs(), calculator.rows.len());
        let [mut rmse, mut mae, mut wape, mut unexplained] = std::array::from_fn(|_| vec![0.0; row_count]);
        let weight = 1.0 / (row_count * target_count) as f64;
        for (output, mean) in calculator.target_columns.compute_means(calculator.rows).into_iter().enumerate() {
            let actuals: Vec<f64> =
                calculator.rows.iter().map(|&row| calculator.target_columns.get_value(row, output)).collect();
            // All terms are relative to the largest magnitude, so that no square overflows or underflows.
            let scale = actuals.iter().fold(0.0, |max, actual| actual.abs().max(max));
            let scale = if scale.is_normal() { scale } else { 1.0 };
            let get_error = |index: usize| (predictions[index * target_count + output] - actuals[index]).abs() / scale;
            let get_deviation = |index: usize| (actuals[index] - mean) / scale;
            let average =
                |get_term: &dyn Fn(usize) -> f64| (0..row_count).map(get_term).sum::<f64>() / row_count as f64;
            let (mean_error, mean_square) = (average(&get_error), average(&|index| get_error(index).powi(2)));
            let magnitude = average(&|index| actuals[index].abs() / scale);
            let variance = average(&|index| get_deviation(index).powi(2));
            for (index, actual) in actuals.iter().enumerate() {
                let (error, deviation) = (get_error(index), get_deviation(index));
                rmse[index] += weight * scale * divide_or_zero(error * error - mean_square, 2.0 * mean_square.sqrt());
                mae[index] += weight * scale * (error - mean_error);
                wape[index] += weight * (error - mean_error / magnitude * actual.abs() / scale) / magnitude;
                unexplained[index] +=
                    weight * (error * error - mean_square / variance * deviation * deviation) / variance;
            }
        }
        Self { rmse, mae, wape, unexplained }
    }
}

fn estimate_regression_scores(
    calculator: &MetricsCalculator,
    estimator: &MarginEstimator,
    scores: &MetricScores,
    predictions: &[f64],
) -> NamedIntervals {
    let influences = RegressionInfluences::new(calculator, predictions);
    let estimate_r2 = |r2: f64| {
        let ConfidenceInterval { lower, upper } = estimator.estimate_magnitude(1.0 - r2, &influences.unexplained);
        ConfidenceInterval { lower: 1.0 - upper, upper: 1.0 - lower }
    };
    vec![
        ("rmse", scores.rmse.map(|rmse| estimator.estimate_magnitude(rmse, &influences.rmse))),
        ("mae", scores.mae.map(|mae| estimator.estimate_magnitude(mae, &influences.mae))),
        ("wape", scores.wape.map(|wape| estimator.estimate_magnitude(wape, &influences.wape))),
        ("r2", scores.r2.map(estimate_r2)),
    ]
}

/// Returns each row's influence on the log loss or the RMSE.
pub(crate) fn compute_loss_influences(calculator: &MetricsCalculator, logits: &[f64]) -> Vec<f64> {
    match calculator.head.task {
        TaskKind::Regression => {
            RegressionInfluences::new(calculator, &calculator.head.compute_predictions(logits)).rmse
        }
        TaskKind::Classification | TaskKind::Multilabel => {
            compute_mean_influences(&calculator.compute_comparable_row_losses(logits))
        }
    }
}
