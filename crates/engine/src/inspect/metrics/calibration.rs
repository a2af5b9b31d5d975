//! The calibration table, which compares predicted probabilities with observed frequencies.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MetricsCalculator, ranking};
use crate::config::TaskKind;

const MAX_BIN_COUNT: usize = 10;
const MIN_BIN_SIZE: usize = 10;
/// The approximate sample size from which the bin edges are computed.
const EDGE_SAMPLE_SIZE: usize = 4096;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct CalibrationBin {
    /// The mean predicted probability.
    pub predicted: f64,
    /// The fraction of the rows for which the prediction was true.
    pub observed: f64,
    pub rows: usize,
}

/// Bins the probabilities of the positive class, of the most probable of several classes, or of every label of a
/// multilabel task. The bins have about equal sizes. Returns `None` for regression.
pub(super) fn compute_calibration_table(
    calculator: &MetricsCalculator,
    predictions: &[f64],
) -> Option<Vec<CalibrationBin>> {
    let output_count = calculator.head.count_outputs();
    let get_predictions = |index: usize| &predictions[index * output_count..][..output_count];
    let iter_pairs = |index: usize| {
        let labels =
            (0..).map(move |output| calculator.target_columns.get_value(calculator.rows[index], output) == 1.0);
        get_predictions(index).iter().copied().zip(labels)
    };
    let indices = 0..calculator.rows.len();
    let pairs: Vec<(f64, bool)> = match calculator.head.task {
        TaskKind::Regression => return None,
        TaskKind::Multilabel => indices.flat_map(iter_pairs).collect(),
        TaskKind::Classification => ranking::list_scored_labels(calculator, &get_predictions).unwrap_or_else(|| {
            indices.filter_map(|index| iter_pairs(index).max_by(|a, b| a.0.total_cmp(&b.0))).collect()
        }),
    };
    let mut sample: Vec<f64> =
        pairs.iter().step_by(pairs.len().div_ceil(EDGE_SAMPLE_SIZE)).map(|pair| pair.0).collect();
    sample.sort_unstable_by(f64::total_cmp);
    let bin_count = (pairs.len() / MIN_BIN_SIZE).clamp(1, MAX_BIN_COUNT);
    let edges: Vec<f64> = (1..bin_count).map(|bin| sample[bin * sample.len() / bin_count]).collect();
    let mut bins = vec![CalibrationBin::default(); bin_count];
    for (probability, is_true) in pairs {
        let bin = &mut bins[edges.partition_point(|&edge| edge <= probability)];
        bin.predicted += probability;
        bin.observed += f64::from(is_true);
        bin.rows += 1;
    }
    bins.retain(|bin| bin.rows > 0);
    for bin in &mut bins {
        bin.predicted /= bin.rows as f64;
        bin.observed /= bin.rows as f64;
    }
    Some(bins)
}
