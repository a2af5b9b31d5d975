//! Batches of unencoded feature values, and the prediction path, which processes one cache-resident block at a time.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use kernels::{InferenceScratch, InputMatrix};
use rayon::prelude::*;
use tables::ColumnValues;

use super::Predictions;
use super::Predictor;
use crate::config::{OutputActivation, TaskKind};
use crate::data::drift_bins::{BinCounts, FeatureBins};
use crate::data::encoding::{Feature, InputWarningCollector};
use crate::model::intervals::compute_scale_factor;
use crate::network::head::DecisionRule;

pub(crate) const BLOCK_ROWS: usize = 96;

thread_local! {
    static ENCODED_INPUTS: RefCell<InputMatrix> = RefCell::new(InputMatrix::new_zeroed(0, 1));
}

/// A batch of unencoded feature values: numbers, dates or category indices, with NaN for missing values.
pub(crate) enum FeatureBatch<'a> {
    ByRow(Vec<f64>),
    /// Feature values as little-endian f32, in row-major order.
    Singles(&'a [[u8; 4]]),
    ByColumn(Vec<Arc<ColumnValues>>),
}

/// The output buffers of the block of rows that starts at `first_index`.
struct OutputBlock<'a> {
    first_index: usize,
    logits: &'a mut [f64],
    output_values: &'a mut [f64],
    half_widths: Option<&'a mut [f64]>,
}

/// The input warnings and drift counts collected while encoding rows.
#[derive(Default)]
pub(crate) struct InputStats {
    pub collector: InputWarningCollector,
    pub counts: BinCounts,
}

impl InputStats {
    pub fn merge_stats(&mut self, other: Self, row_offset: usize) {
        self.collector.merge_warnings(other.collector, row_offset);
        self.counts.add_counts(&other.counts);
    }
}

/// Converts `value` to f64 by a cast if `use_direct_cast`, or else through its shortest decimal representation.
pub(crate) fn convert_f32_to_f64(value: f32, use_direct_cast: bool) -> f64 {
    if use_direct_cast { value.into() } else { value.to_string().parse().unwrap_or(f64::NAN) }
}

impl FeatureBatch<'_> {
    pub fn count_rows(&self, feature_count: usize) -> usize {
        match self {
            Self::ByRow(values) => values.len() / feature_count,
            Self::Singles(values) => values.len() / feature_count,
            Self::ByColumn(columns) => columns[0].count_rows(),
        }
    }

    #[inline(always)]
    fn get_column<'s>(
        &'s self,
        features: &[Feature],
        index: usize,
        first_index: usize,
        buffer: &'s mut [f64],
    ) -> &'s [f64] {
        let width = features.len();
        assert!(index < width, "checked once, and not for each row");
        match self {
            Self::ByColumn(columns) => return &columns[index].as_scalars()[first_index..],
            Self::ByRow(values) => buffer
                .iter_mut()
                .zip(values[first_index * width..].chunks_exact(width))
                .for_each(|(value, row)| *value = row[index]),
            Self::Singles(values) => {
                let rows = values[first_index * width..].chunks_exact(width);
                buffer.iter_mut().zip(rows).for_each(|(value, row)| *value = f32::from_le_bytes(row[index]).into());
                let cell_format = features[index].get_cell_format();
                let is_plain = cell_format.is_number_conversion_identity();
                for value in buffer.iter_mut().take_while(|_| !is_plain) {
                    let intended = convert_f32_to_f64(*value as f32, false);
                    let converted = cell_format.convert_number(intended);
                    *value = if converted == intended { *value } else { converted };
                }
            }
        }
        buffer
    }
}

impl Predictor {
    /// Encodes `rows` into `encoded`. The length of `rows` is at most `BLOCK_ROWS`.
    pub(super) fn encode_rows(
        &self,
        feature_batch: &FeatureBatch,
        rows: Range<usize>,
        encoded: &mut InputMatrix,
        stats: &mut InputStats,
    ) {
        // The single-row case is specialized, so that the compiler removes every loop over rows.
        if rows.len() == 1 {
            self.encode_block::<1>(feature_batch, rows.start, 1, encoded, stats)
        } else {
            self.instructions.run_vectorized_kernel(
                #[inline(always)]
                || self.encode_block::<BLOCK_ROWS>(feature_batch, rows.start, rows.len(), encoded, stats),
            )
        }
    }

    #[inline(always)]
    fn encode_block<const MAX_ROWS: usize>(
        &self,
        feature_batch: &FeatureBatch,
        first_index: usize,
        row_count: usize,
        encoded: &mut InputMatrix,
        stats: &mut InputStats,
    ) {
        let (features, width, mut buffer) = (&self.model.encoding.features, self.width, [0.0; MAX_ROWS]);
        encoded.resize_rows(row_count, width);
        stats.counts.row_count += row_count as u64;
        stats.counts.bins.resize(self.bins.last().map_or(0, FeatureBins::get_end_index), 0);
        for (index, (feature, bins)) in features.iter().zip(&self.bins).enumerate() {
            let values = &feature_batch.get_column(features, index, first_index, &mut buffer[..row_count])[..row_count];
            stats.collector.check_values(index, feature, first_index, values);
            bins.count_values(values, &mut stats.counts.bins);
            feature.encode_values(values, &mut encoded.get_values_mut()[self.feature_layouts[index].0..], width);
        }
    }

    /// Predicts `row_range` of `feature_batch`, whose first row is file row `row_offset`. Overflowing rows yield NaN.
    pub(crate) fn predict_range(
        &self,
        feature_batch: &FeatureBatch,
        row_range: Range<usize>,
        row_offset: usize,
        rule: DecisionRule,
    ) -> (Predictions<'_>, InputStats) {
        static ROW_INDICES: [u32; BLOCK_ROWS] = {
            let (mut rows, mut row) = ([0; BLOCK_ROWS], 0);
            while row < BLOCK_ROWS {
                (rows[row], row) = (row as u32, row + 1);
            }
            rows
        };
        let (head, row_count, first_row) = (&self.model.head, row_range.len(), row_offset + row_range.start);
        let output_count = head.count_outputs();
        let (mut logits, mut output_values) =
            (vec![0.0; row_count * output_count], vec![0.0; row_count * output_count]);
        let mut half_widths = vec![0.0; if rule.interval.is_some() { output_values.len() } else { 0 }];
        let block_length = BLOCK_ROWS * output_count;
        let mut half_width_blocks = half_widths.chunks_mut(block_length);
        let blocks = logits.chunks_mut(block_length).zip(output_values.chunks_mut(block_length));
        let blocks = blocks.zip(row_range.step_by(BLOCK_ROWS)).map(|((logits, output_values), first_index)| {
            OutputBlock { first_index, logits, output_values, half_widths: half_width_blocks.next() }
        });
        let score_block = |mut stats: InputStats, block: OutputBlock| {
            let OutputBlock { first_index, logits, output_values, half_widths } = block;
            let rows = &ROW_INDICES[..logits.len() / output_count];
            ENCODED_INPUTS.with_borrow_mut(|encoded| {
                self.encode_rows(feature_batch, first_index..first_index + rows.len(), encoded, &mut stats);
                self.fill_logits(encoded, rows, None, logits);
                for (logits, output_values) in logits.chunks(output_count).zip(output_values.chunks_mut(output_count)) {
                    match logits.iter().all(|logit| logit.is_finite()) {
                        true => head.compute_prediction(logits, output_values),
                        false => output_values.fill(f64::NAN),
                    }
                }
                if let Some((level, half_widths)) = rule.interval.zip(half_widths) {
                    self.fill_half_widths(encoded, rows, level, output_values, half_widths);
                }
            });
            stats
        };
        let stats = if row_count > BLOCK_ROWS && !self.fits_inline_budget(row_count) && kernels::count_cores() > 1 {
            let block_stats = Vec::from_iter(blocks).into_par_iter().fold(InputStats::default, score_block);
            block_stats.reduce(InputStats::default, |mut stats, other| {
                stats.merge_stats(other, 0);
                stats
            })
        } else {
            blocks.fold(InputStats::default(), score_block)
        };
        let logits =
            (head.task == TaskKind::Classification && head.output == OutputActivation::Sigmoid).then_some(logits);
        let (warnings, counts, explanations) = Default::default();
        (
            Predictions {
                predictor: self,
                first_row,
                output_values,
                half_widths,
                logits,
                explanations,
                rule,
                warnings,
                counts,
            },
            stats,
        )
    }

    /// Fills `half_widths` with the half width of the prediction interval around each of `predictions`.
    fn fill_half_widths(
        &self,
        inputs: &InputMatrix,
        rows: &[u32],
        level: f64,
        predictions: &[f64],
        half_widths: &mut [f64],
    ) {
        let intervals = self.model.intervals.as_ref().expect("`level` was checked against the model");
        let mut scale_outputs = vec![1.0; predictions.len()];
        if let Some(network) = &self.scale_network {
            network.compute_logits(inputs, rows, &mut InferenceScratch::default(), &mut scale_outputs);
        }
        for (index, half_width) in half_widths.iter_mut().enumerate() {
            let (target, factor) = (index % intervals.targets.len(), compute_scale_factor(scale_outputs[index]));
            *half_width = intervals.compute_half_width(target, level, predictions[index], factor);
        }
    }
}
