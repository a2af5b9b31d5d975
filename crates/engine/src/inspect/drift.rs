//! Input drift: compares each feature's recent distribution with its training distribution. Only bin counts are stored.

use serde::Serialize;
use tables::ColumnType;
use utoipa::ToSchema;

use crate::data::drift_bins::{BinCounts, FeatureBins};
use crate::data::encoding::Feature;
use crate::model::predict::Predictor;

/// The row count at which the current drift window replaces the previous window. The report aggregates both windows.
const WINDOW_ROWS: u64 = 5000;
const MIN_ROWS: u64 = 50;

/// The bin counts of one model's most recent input rows.
#[derive(Clone, Default)]
pub struct DriftWindow {
    previous: BinCounts,
    current: BinCounts,
}

impl DriftWindow {
    pub fn add_counts(&mut self, counts: &BinCounts) {
        self.current.add_counts(counts);
        if self.current.row_count >= WINDOW_ROWS {
            self.previous = std::mem::take(&mut self.current);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftStatus {
    /// Fewer than 50 rows have been counted, or the model file has no training counts.
    Unknown,
    Stable,
    Moderate,
    Drifted,
}

#[derive(Serialize, ToSchema)]
pub struct InputDriftSummary {
    /// The number of recent input rows included in the drift statistics.
    rows: u64,
    /// The most severe drift `status` among `columns`.
    status: DriftStatus,
    /// The columns, sorted by `psi` in descending order.
    columns: Vec<ColumnDrift>,
}

#[derive(Serialize, ToSchema)]
struct ColumnDrift {
    name: String,
    #[serde(rename = "type")]
    kind: ColumnType,
    /// The population stability index.
    psi: Option<f64>,
    status: DriftStatus,
    /// The fraction of recent rows with a missing value.
    gaps: Option<f64>,
    training_gaps: Option<f64>,
    /// For a category column: the fraction of recent rows with a value that was not seen in training.
    unseen: Option<f64>,
}

impl Predictor {
    pub fn compute_drift(&self, window: DriftWindow) -> InputDriftSummary {
        let DriftWindow { mut previous, current } = window;
        previous.add_counts(&current);
        previous.bins.resize(self.bins.last().map_or(0, FeatureBins::get_end_index), 0);
        let column = |(feature, bins): (&Feature, &FeatureBins)| {
            compute_column_drift(feature, &bins.training_counts, &previous.bins[bins.start_index..bins.get_end_index()])
        };
        let mut columns: Vec<_> = self.model.encoding.features.iter().zip(&self.bins).map(column).collect();
        columns.sort_by(|a, b| b.psi.unwrap_or(0.0).total_cmp(&a.psi.unwrap_or(0.0)));
        let status = columns.iter().map(|column| column.status).max().unwrap_or(DriftStatus::Unknown);
        InputDriftSummary { rows: previous.row_count, status, columns }
    }
}

fn compute_column_drift(feature: &Feature, training_counts: &[u32], recent_counts: &[u32]) -> ColumnDrift {
    let sum_counts = |counts: &[u32]| counts.iter().copied().map(f64::from).sum::<f64>();
    let compute_bin_fraction = |counts: &[u32], from_end: usize| {
        Some(f64::from(counts[counts.len() - from_end]) / sum_counts(counts)).filter(|fraction| fraction.is_finite())
    };
    let iter_nonempty_bins = || {
        training_counts
            .iter()
            .zip(recent_counts)
            .filter(|&(&training_count, &recent_count)| training_count > 0 || recent_count > 0)
    };
    let (training_total, row_count, bin_count) =
        (sum_counts(training_counts), sum_counts(recent_counts), iter_nonempty_bins().count() as f64);
    // Counts are clamped to at least 0.5, so that the logarithm is finite for an empty bin.
    let compute_psi_term = |(&training_count, &recent_count): (&u32, &u32)| {
        let (training_fraction, recent_fraction) =
            (f64::from(training_count).max(0.5) / training_total, f64::from(recent_count).max(0.5) / row_count);
        (recent_fraction - training_fraction) * (recent_fraction / training_fraction).ln()
    };
    let psi =
        (training_total > 0.0 && row_count > 0.0).then(|| iter_nonempty_bins().map(compute_psi_term).sum::<f64>());
    // For two samples of one population, the PSI is χ² (1/m + 1/n). The threshold is the mean + 3 standard deviations.
    let noise_threshold =
        (bin_count - 1.0 + 3.0 * (2.0 * (bin_count - 1.0)).sqrt()) * (1.0 / training_total + 1.0 / row_count);
    let status = match psi.filter(|_| row_count >= MIN_ROWS as f64) {
        None => DriftStatus::Unknown,
        Some(psi) if psi < noise_threshold.max(0.1) => DriftStatus::Stable,
        Some(psi) if psi < 0.25 + noise_threshold => DriftStatus::Moderate,
        Some(_) => DriftStatus::Drifted,
    };
    let (name, kind) = (feature.name.clone(), feature.get_column_type());
    let unseen = compute_bin_fraction(recent_counts, 2).filter(|_| kind == ColumnType::Category);
    ColumnDrift {
        name,
        kind,
        psi,
        status,
        gaps: compute_bin_fraction(recent_counts, 1),
        training_gaps: compute_bin_fraction(training_counts, 1),
        unseen,
    }
}
