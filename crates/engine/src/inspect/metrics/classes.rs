//! Classification metrics: the confusion matrix and the scores derived from it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EvaluationMetrics, MetricScores, MetricsCalculator, create_name_map, divide_or_zero, ranking};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ConfusionMatrix {
    pub labels: Vec<String>,
    /// The row counts, indexed by true class and then by predicted class.
    pub matrix: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub(crate) struct ClassScores {
    pub precision: f64,
    pub recall: f64,
    pub f_score: f64,
    /// The number of rows whose true label is this class.
    pub support: usize,
    pub tp: usize,
    pub fp: usize,
    pub tn: usize,
    pub r#fn: usize,
}

impl ClassScores {
    pub(super) fn new(
        true_positive_count: usize,
        predicted_positive_count: usize,
        actual_positive_count: usize,
        row_count: usize,
        beta: f64,
    ) -> Self {
        let [tp, predicted_count, support] =
            [true_positive_count, predicted_positive_count, actual_positive_count].map(|count| count as f64);
        Self {
            precision: divide_or_zero(tp, predicted_count),
            recall: divide_or_zero(tp, support),
            f_score: divide_or_zero((1.0 + beta * beta) * tp, beta * beta * support + predicted_count),
            support: actual_positive_count,
            tp: true_positive_count,
            fp: predicted_positive_count - true_positive_count,
            tn: row_count + true_positive_count - predicted_positive_count - actual_positive_count,
            r#fn: actual_positive_count - true_positive_count,
        }
    }
}

/// The terms that one row contributes to the scores that are means over the rows.
#[derive(Default)]
pub(super) struct RowScores {
    pub log_loss: f64,
    pub brier: f64,
    /// 1 if the label is correct, and 0 otherwise. In a multilabel task, every label must be correct.
    pub accuracy: f64,
}

pub(super) fn score_row(calculator: &MetricsCalculator, row: u32, probabilities: &[f64]) -> RowScores {
    let compute_log_loss = |probability: f64| -probability.max(f64::EPSILON).ln();
    let pairs =
        || probabilities.iter().copied().zip((0..).map(|output| calculator.target_columns.get_value(row, output)));
    let squared_error: f64 = pairs().map(|(probability, actual)| (probability - actual).powi(2)).sum();
    let output_count = probabilities.len() as f64;
    if let Some(classes) = calculator.target_columns.get_class_indices() {
        let class = classes[row as usize] as usize;
        return RowScores {
            log_loss: compute_log_loss(probabilities[class]),
            // With two classes, the Brier score is by convention that of one class.
            brier: if probabilities.len() == 2 { squared_error / 2.0 } else { squared_error },
            accuracy: f64::from(calculator.rule.predict_class(calculator.head, probabilities) == class),
        };
    }
    let compute_label_loss = |(probability, actual): (f64, f64)| {
        compute_log_loss(if actual == 1.0 { probability } else { 1.0 - probability })
    };
    RowScores {
        log_loss: pairs().map(compute_label_loss).sum::<f64>() / output_count,
        brier: squared_error / output_count,
        accuracy: f64::from(
            pairs().all(|(probability, actual)| calculator.rule.is_label_predicted(probability) == (actual == 1.0)),
        ),
    }
}

/// A class or label that is predicted for a row, or that the row has.
pub(super) struct LabelOutcome {
    pub label: usize,
    pub is_predicted: bool,
    pub is_actual: bool,
}

/// Calls `visit` with every outcome of `row` that is not a true negative.
pub(super) fn visit_outcomes(
    calculator: &MetricsCalculator,
    row: u32,
    probabilities: &[f64],
    visit: impl FnMut(LabelOutcome),
) {
    let predicted_class = calculator
        .target_columns
        .get_class_indices()
        .map(|_| calculator.rule.predict_class(calculator.head, probabilities));
    let create_outcome = |(label, &probability): (usize, &f64)| LabelOutcome {
        label,
        is_predicted: predicted_class.map_or(calculator.rule.is_label_predicted(probability), |class| class == label),
        is_actual: calculator.target_columns.get_value(row, label) == 1.0,
    };
    let outcomes = probabilities.iter().enumerate().map(create_outcome);
    outcomes.filter(|outcome| outcome.is_predicted || outcome.is_actual).for_each(visit);
}

pub(super) fn compute_class_scores<'l>(
    calculator: &MetricsCalculator,
    predictions: &dyn Fn(usize) -> &'l [f64],
) -> Vec<ClassScores> {
    let mut counts = vec![[0; 3]; calculator.head.count_outputs()];
    for (index, &row) in calculator.rows.iter().enumerate() {
        visit_outcomes(calculator, row, predictions(index), |LabelOutcome { label, is_predicted, is_actual }| {
            let [true_positive_count, predicted_count, actual_count] = &mut counts[label];
            *true_positive_count += usize::from(is_predicted && is_actual);
            *predicted_count += usize::from(is_predicted);
            *actual_count += usize::from(is_actual);
        });
    }
    let create_scores = |[true_positive_count, predicted_count, actual_count]: [usize; 3]| {
        ClassScores::new(true_positive_count, predicted_count, actual_count, calculator.rows.len(), calculator.beta)
    };
    counts.into_iter().map(create_scores).collect()
}

/// The classes or labels over which precision, recall and the F-score are averaged.
pub(super) fn get_averaged_labels(calculator: &MetricsCalculator) -> Range<usize> {
    calculator.rule.positive.map_or(0..calculator.head.count_outputs(), |positive| positive..positive + 1)
}

/// Computes the metrics of a classification or multilabel task.
pub(super) fn compute_label_metrics<'l>(
    calculator: &MetricsCalculator,
    predictions: &dyn Fn(usize) -> &'l [f64],
) -> EvaluationMetrics {
    let MetricsCalculator { head, rows, rule, beta, .. } = *calculator;
    let (class_scores, mut totals) = (compute_class_scores(calculator, predictions), RowScores::default());
    for (index, &row) in rows.iter().enumerate() {
        let RowScores { log_loss, brier, accuracy } = score_row(calculator, row, predictions(index));
        totals.log_loss += log_loss;
        totals.brier += brier;
        totals.accuracy += accuracy;
    }
    let averaged = &class_scores[get_averaged_labels(calculator)];
    let average_classes =
        |score: fn(&ClassScores) -> f64| Some(averaged.iter().map(score).sum::<f64>() / averaged.len() as f64);
    let mut metrics = EvaluationMetrics {
        scores: MetricScores {
            log_loss: Some(totals.log_loss / rows.len() as f64),
            brier: Some(totals.brier / rows.len() as f64),
            accuracy: Some(totals.accuracy / rows.len() as f64),
            precision: average_classes(|class| class.precision),
            recall: average_classes(|class| class.recall),
            f_score: average_classes(|class| class.f_score),
            ..MetricScores::default()
        },
        positive: rule.positive.map(|positive| head.classes[positive].clone()),
        per_class: Some(create_name_map(head.get_output_names(), &class_scores)),
        ..EvaluationMetrics::default()
    };
    if let Some(classes) = calculator.target_columns.get_class_indices() {
        let mut matrix = vec![vec![0; head.classes.len()]; head.classes.len()];
        for (index, &row) in rows.iter().enumerate() {
            matrix[classes[row as usize] as usize][rule.predict_class(head, predictions(index))] += 1;
        }
        metrics.confusion = Some(ConfusionMatrix { labels: head.classes.clone(), matrix });
    }
    if let Some(scored_labels) = ranking::list_scored_labels(calculator, predictions) {
        ranking::add_ranking_metrics(&mut metrics, scored_labels, beta);
    }
    metrics
}
