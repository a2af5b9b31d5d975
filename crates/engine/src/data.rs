//! Converts a table to training data: targets, splits, row weights, feature encoders and leakage checks.

pub(crate) mod column_names;
pub(crate) mod dependence;
pub(crate) mod drift_bins;
pub(crate) mod encoding;
pub(crate) mod leakage;
pub(crate) mod outliers;
pub(crate) mod row_counter;
pub(crate) mod row_hashes;
pub(crate) mod row_weights;
pub(crate) mod split;
pub(crate) mod targets;
pub(crate) mod time_order;

/// The minimum row count at which a score or a statistical test is not dominated by sampling noise.
pub(crate) const MIN_RELIABLE_ROWS: usize = 30;
