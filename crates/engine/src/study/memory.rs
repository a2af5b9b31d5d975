//! Estimates a job's memory before it runs, because a failed allocation would abort the process.

use kernels::{InputSlot, LOOKUP_WIDTH};
use tables::{Column, ColumnType, DataError, Result};

use super::fit::FitSpec;
use super::{JobKind, JobPlan, ensemble};
use crate::config::{ScalingMethod, build_network_shape};
use crate::data::encoding::Feature;

/// Training memory per parameter: weights, two moments, gradient, two packed layouts, best weights, two checkpoint
/// forms.
const TRAINING_BYTES_PER_PARAMETER: u64 = 4 * (7 + 2 * 4);
/// Bytes for the weights of a candidate epoch, and for their copy in a checkpoint or a run result.
const CANDIDATE_BYTES_PER_PARAMETER: u64 = 4 * 2;
/// Bytes for four copies of the weights: stored, in canonical layout, packed for scoring and packed for serving.
const MODEL_BYTES_PER_PARAMETER: u64 = 4 * 4;
/// Memory per unit for a 512-row pass: the activation, its derivative and their two gradients, in f32.
const BYTES_PER_UNIT: u64 = 512 * 4 * 4;
/// Bytes for one loaded column and its sorted copy, the targets, the split assignments, each run's row order, and the
/// row hashes with their lookup table.
const BYTES_PER_ROW: u64 = 128;
/// Bytes for the two iterates and two Gram matrices of the Newton-Schulz iteration.
const MUON_BYTES_PER_PARAMETER: u64 = 4 * 4;
const BASE_BYTES: u64 = 8 << 20;

impl JobPlan {
    /// The estimated peak memory, in bytes.
    pub fn estimate_memory(&self) -> u64 {
        self.fits.iter().map(|fit| self.estimate_fit_memory(fit)).max().unwrap_or_default()
    }

    pub(super) fn check_memory(&self) -> Result<()> {
        let (required_bytes, limit) = (self.estimate_memory(), self.context.limits.max_memory_bytes);
        if required_bytes <= limit {
            return Ok(());
        }
        let mut error = DataError::new_over_limit("the memory of jobs", limit, "max-memory-bytes");
        error.detail +=
            &format!(" This job needs about {required_bytes} bytes. Use fewer rows, columns, units or members.");
        Err(error)
    }

    fn estimate_fit_memory(&self, fit: &FitSpec) -> u64 {
        let (settings, table) = (&fit.config.settings, &self.context.table);
        let columns = || fit.config.columns.iter().map(|&index| &table.columns[index]);
        let ranks = usize::from(matches!(settings.scaling, Some(ScalingMethod::Clipped | ScalingMethod::Ranked)));
        let count_stored_values = |column: &Column| match column.kind {
            ColumnType::Number | ColumnType::Date => Feature::estimate_max_inputs(column) + ranks,
            _ => 1,
        };
        let count_inputs =
            |column| if settings.embeddings { LOOKUP_WIDTH } else { Feature::estimate_max_inputs(column) + ranks };
        let output_count = self.training_data.target_columns.count_outputs();
        let shape = build_network_shape(
            vec![InputSlot::OneHot(columns().map(count_inputs).sum())],
            0.0,
            &settings.hidden,
            output_count,
        );
        let unit_count = shape.count_inputs() + shape.layers.iter().map(|layer| layer.unit_count).sum::<usize>();
        let (row_count, parameter_count) = (table.row_count as u64, shape.count_parameters() as u64);

        let concurrent_runs = self.count_runs().clamp(1, kernels::count_cores()) as u64;
        // Except in a training job with one fit, each concurrent run may allocate a separate encoded table.
        let encoding_count =
            if self.training_data.kind == JobKind::Train && self.follow_ups.is_empty() { 1 } else { concurrent_runs };
        let data_bytes =
            row_count * (BYTES_PER_ROW + 4 * encoding_count * columns().map(count_stored_values).sum::<usize>() as u64);
        let candidate_bytes = ensemble::list_candidate_epochs(fit).len() as u64 * CANDIDATE_BYTES_PER_PARAMETER;
        let bytes_per_parameter = TRAINING_BYTES_PER_PARAMETER
            + settings.optimizer.get_muon_momentum().map_or(0, |_| MUON_BYTES_PER_PARAMETER)
            + u64::from(settings.weight_averaging) * CANDIDATE_BYTES_PER_PARAMETER
            + candidate_bytes;
        let training_bytes =
            concurrent_runs * (parameter_count * bytes_per_parameter + unit_count as u64 * BYTES_PER_UNIT);
        let scoring_bytes =
            fit.get_member_count() as u64 * parameter_count * (MODEL_BYTES_PER_PARAMETER + candidate_bytes)
                + row_count * output_count as u64 * 32;
        BASE_BYTES + data_bytes + training_bytes.max(scoring_bytes)
    }
}
