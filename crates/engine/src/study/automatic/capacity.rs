//! Selects the size of an automatic network from its table and its time budget.

use super::{MIN_FOLDS, count_member_rows, scale_epoch_count};

/// The minimum training row count at which a table with more than two outputs needs a larger network.
const MEDIUM_TABLE_ROWS: usize = 8192;
/// The minimum training row count at which any table needs a larger network.
const LARGE_TABLE_ROWS: usize = 65_536;
/// A low estimate of one core's training throughput, in forward-pass multiply-adds per second. A constant, so that the
/// selected capacity does not depend on the machine's load.
const MULTIPLY_ADDS_PER_SECOND: f64 = 4e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ModelCapacity {
    pub member_count: usize,
    pub layer_count: usize,
    pub unit_count: usize,
    /// The maximum epoch count, before it is scaled by the row count.
    pub epoch_count: usize,
}

/// The capacities in order of increasing cost. The first three are defaults, and a time budget may select a later one.
const CAPACITIES: [ModelCapacity; 5] = [
    ModelCapacity { member_count: 8, layer_count: 2, unit_count: 64, epoch_count: 40 },
    ModelCapacity { member_count: MIN_FOLDS, layer_count: 3, unit_count: 96, epoch_count: 48 },
    ModelCapacity { member_count: MIN_FOLDS, layer_count: 3, unit_count: 128, epoch_count: 64 },
    ModelCapacity { member_count: 12, layer_count: 3, unit_count: 128, epoch_count: 64 },
    ModelCapacity { member_count: 20, layer_count: 3, unit_count: 128, epoch_count: 96 },
];
const DEFAULT_CAPACITY_COUNT: usize = 3;

impl ModelCapacity {
    /// `budget_seconds` is the request's `stop.seconds`.
    pub fn select_capacity(
        training_row_count: usize,
        feature_count: usize,
        output_count: usize,
        budget_seconds: Option<f64>,
    ) -> Self {
        let default_index = match training_row_count {
            LARGE_TABLE_ROWS.. => 2,
            MEDIUM_TABLE_ROWS.. if output_count > 2 => 1,
            _ => 0,
        };
        let fits_budget = |capacity: &&Self| {
            budget_seconds.is_some_and(|budget| capacity.estimate_seconds(training_row_count, feature_count) <= budget)
        };
        *CAPACITIES[DEFAULT_CAPACITY_COUNT..].iter().rfind(fits_budget).unwrap_or(&CAPACITIES[default_index])
    }

    /// Estimates the training time on one core, without early stopping.
    fn estimate_seconds(self, training_row_count: usize, feature_count: usize) -> f64 {
        const INPUTS_PER_FEATURE: usize = 8;
        /// On a small table, the optimizer's cost per step dominates, and equals that of about this many rows per epoch.
        const MIN_EQUIVALENT_ROWS: usize = 6000;
        let row_count = count_member_rows(training_row_count).max(MIN_EQUIVALENT_ROWS);
        let weight_count =
            (INPUTS_PER_FEATURE * feature_count + (self.layer_count - 1) * self.unit_count) * self.unit_count;
        let pass_count = self.member_count * scale_epoch_count(self.epoch_count, row_count) * row_count;
        pass_count as f64 * weight_count as f64 / MULTIPLY_ADDS_PER_SECOND
    }
}
