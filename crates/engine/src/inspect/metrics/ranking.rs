//! Ranking metrics for binary classification: ROC AUC, average precision and the threshold curve.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClassScores, EvaluationMetrics, MetricsCalculator, divide_or_zero};

/// The approximate point count of the downsampled curve in a report. The scores use all points.
const CURVE_POINT_COUNT: f64 = 100.0;

/// The scores when every row with a probability of at least `threshold` is predicted positive.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CurvePoint {
    pub threshold: f64,
    pub precision: f64,
    pub recall: f64,
    pub f_score: f64,
    pub false_positive_rate: f64,
}

/// For two classes, returns each row's probability of the positive class and whether its true label is positive.
pub(super) fn list_scored_labels<'l>(
    calculator: &MetricsCalculator,
    predictions: &dyn Fn(usize) -> &'l [f64],
) -> Option<Vec<(f64, bool)>> {
    let positive = calculator.rule.positive?;
    let create_pair = |(index, &row): (usize, &u32)| {
        (predictions(index)[positive], calculator.target_columns.get_value(row, positive) == 1.0)
    };
    Some(calculator.rows.iter().enumerate().map(create_pair).collect())
}

/// Returns each row's influence on `roc_auc` (as in DeLong's method) and on `average_precision`.
pub(super) fn compute_ranking_influences(
    scored_labels: &[(f64, bool)],
    roc_auc: f64,
    average_precision: f64,
) -> [Vec<f64>; 2] {
    let mut sorted: Vec<((f64, bool), usize)> = scored_labels.iter().copied().zip(0..).collect();
    sorted.sort_unstable_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
    let count_positives = |rows: &[((f64, bool), usize)]| rows.iter().filter(|((_, label), _)| *label).count() as f64;
    let positive_count = count_positives(&sorted);
    let negative_count = sorted.len() as f64 - positive_count;
    let (mut area_influences, mut precision_influences) = (vec![0.0; sorted.len()], vec![0.0; sorted.len()]);
    // The counts of the rows at or above the current threshold.
    let (mut true_positives, mut false_positives) = (positive_count, negative_count);
    // The influence of a positive or a negative row on the precisions at the thresholds up to the current one.
    let (mut positive_effect, mut negative_effect) = (0.0, 0.0);
    for tied in sorted.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let tied_positives = count_positives(tied);
        let (tied_negatives, selected_count) = (tied.len() as f64 - tied_positives, true_positives + false_positives);
        let precision = true_positives / selected_count;
        positive_effect += tied_positives * (1.0 - precision) / selected_count;
        negative_effect -= tied_positives * precision / selected_count;
        for &((_, is_positive), index) in tied {
            (area_influences[index], precision_influences[index]) = if is_positive {
                let outranked_fraction = 1.0 - (false_positives - tied_negatives / 2.0) / negative_count;
                let precision_change = precision - average_precision + positive_effect;
                ((outranked_fraction - roc_auc) / positive_count, precision_change / positive_count)
            } else {
                let outranking_fraction = (true_positives - tied_positives / 2.0) / positive_count;
                ((outranking_fraction - roc_auc) / negative_count, negative_effect / positive_count)
            };
        }
        true_positives -= tied_positives;
        false_positives -= tied_negatives;
    }
    [area_influences, precision_influences]
}

/// Adds ROC AUC, average precision, the best threshold and the threshold curve to `metrics`.
pub(super) fn add_ranking_metrics(metrics: &mut EvaluationMetrics, mut scored_labels: Vec<(f64, bool)>, beta: f64) {
    scored_labels.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let (row_count, positive_count) =
        (scored_labels.len(), scored_labels.iter().filter(|(_, positive)| *positive).count());
    let (mut true_positives, mut predicted_count) = (0, 0);
    let compute_curve_point = |tied: &[(f64, bool)]| {
        true_positives += tied.iter().filter(|(_, positive)| *positive).count();
        predicted_count += tied.len();
        let ClassScores { precision, recall, f_score, fp, .. } =
            ClassScores::new(true_positives, predicted_count, positive_count, row_count, beta);
        CurvePoint {
            threshold: tied[0].0,
            precision,
            recall,
            f_score,
            false_positive_rate: divide_or_zero(fp as f64, (row_count - positive_count) as f64),
        }
    };
    let curve: Vec<CurvePoint> = scored_labels.chunk_by(|a, b| a.0 == b.0).map(compute_curve_point).collect();

    let (mut area, mut average_precision, mut previous) = (0.0, 0.0, (0.0, 0.0));
    for point in &curve {
        area += (point.false_positive_rate - previous.0) * (point.recall + previous.1) / 2.0;
        average_precision += (point.recall - previous.1) * point.precision;
        previous = (point.false_positive_rate, point.recall);
    }
    let best =
        (1..curve.len()).fold(0, |best, index| if curve[index].f_score > curve[best].f_score { index } else { best });
    metrics.scores.roc_auc = (positive_count > 0 && positive_count < row_count).then_some(area);
    metrics.scores.average_precision = Some(average_precision);
    metrics.best_threshold = (positive_count > 0).then_some(curve[best].threshold);

    let mut last_position = -1.0;
    let should_retain_point = |&(index, point): &(usize, &CurvePoint)| {
        let position = (point.recall + point.false_positive_rate + 1.0 - point.threshold) / 3.0;
        let is_retained = curve.len() as f64 <= CURVE_POINT_COUNT
            || position - last_position >= 1.0 / CURVE_POINT_COUNT
            || index == best
            || index + 1 == curve.len();
        last_position = if is_retained { position } else { last_position };
        is_retained
    };
    let mut downsampled: Vec<_> =
        curve.iter().enumerate().filter(should_retain_point).map(|(_, point)| *point).collect();
    downsampled.reverse();
    metrics.thresholds = Some(downsampled);
}
