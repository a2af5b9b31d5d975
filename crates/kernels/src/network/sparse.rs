//! Sparse matrix products for inference, which skip zero inputs (about half of the inputs after a ReLU). The summation
//! order is preserved, so the results are bit-identical to those of the tile kernel.
//!
//! Each product needs a separate load, so the loop is load-bound. A layer's non-zero inputs are therefore packed
//! first, so that one load fetches four inputs.

use std::hint::black_box;
use std::ops::Range;

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::Network;
use super::batch::PassContext;
use crate::simd::matrix::{CACHE_LINE_WORDS, Matrix};
use crate::simd::tile::{MAX_PANEL_WIDTH, TileBlock};
use crate::simd::{SimdBackend, SimdVector, prefetch_line_for_read};

/// The number of vectors accumulated at a time for one row, which saturates the multiply-add units.
const GROUP_VECTOR_COUNT: usize = 8;
/// The number of inputs per slab (a cache block), sized so that the slab's weights remain in the L1 cache for all rows.
const SLAB_INPUTS: usize = 64;
const SAMPLE_ROW_COUNT: usize = 4;

/// Scratch buffers of the sparse kernel. Inputs are stored in access order, by slab index and then by row index. Each
/// thread accesses only the region of its own rows.
pub(crate) struct SparseScratch {
    /// One `u64` bitmask of non-zero inputs per slab and row.
    nonzero_masks: Matrix,
    /// The packed non-zero input values. Each slab's start offset is a multiple of 4.
    nonzero_values: Matrix,
    /// The partial sums of the current group of `GROUP_VECTOR_COUNT` column vectors.
    sums: Matrix,
}

impl SparseScratch {
    pub fn new(network: &Network, row_count: usize) -> Self {
        let max_input_count = network.layers.iter().map(|layer| layer.layout.input_count).max().unwrap_or(0);
        let slab_count = max_input_count.div_ceil(SLAB_INPUTS);
        Self {
            // `compute_group_sums` loads one mask in advance, so `nonzero_masks` needs one additional entry.
            nonzero_masks: Matrix::new_row_major(row_count, (slab_count + 1) * 2),
            nonzero_values: Matrix::new_row_major(row_count, slab_count * SLAB_INPUTS),
            sums: Matrix::new_panel_major(row_count, GROUP_VECTOR_COUNT / 2 * MAX_PANEL_WIDTH, MAX_PANEL_WIDTH),
        }
    }
}

/// Packs the first slab of the `input_count` inputs at `source`, and returns the slab's non-zero mask.
#[inline(always)]
unsafe fn pack_slab<M: SimdBackend>(backend: M, source: *const f32, input_count: usize, destination: *mut f32) -> u64 {
    let (input_count, mut nonzero_mask) = (input_count.min(SLAB_INPUTS), 0u64);
    for first_input in (0..input_count).step_by(M::LANES) {
        let values = backend.load_vector(source.add(first_input));
        let active = !values.simd_eq(0.0);
        backend.store_vector(destination.add(nonzero_mask.count_ones() as usize), values.compress(active));
        nonzero_mask |= active.to_bitmask() << first_input;
    }
    nonzero_mask & u64::MAX >> (SLAB_INPUTS - input_count)
}

#[inline(always)]
fn get_packed_length(nonzero_mask: u64) -> usize {
    (nonzero_mask.count_ones() as usize).next_multiple_of(4)
}

/// Returns the number of columns of layer `index` for which the sparse kernel is faster than the tile kernel. Packs the
/// inputs if that number is non-zero.
#[inline(always)]
pub(crate) unsafe fn pack_inputs<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    index: usize,
    rows: &Range<usize>,
) -> usize {
    let (layout, group_width) = (pass.network.layers[index].layout, GROUP_VECTOR_COUNT * M::LANES);
    // `column_count` may include padding columns of the last panel.
    let column_count =
        layout.width.next_multiple_of(M::PANEL).min(layout.width + 2 * M::LANES) / group_width * group_width;
    // Instruction sets with fewer than 8 lanes have no fast compress operation.
    if M::PACK == 2 || M::LANES < 8 || pass.is_training || column_count == 0 {
        return 0;
    }
    let (input, scratch) = (*pass.batch.activations[index].input.by_row, &pass.batch.sparse);
    let mut zero_count = 0;
    for row in rows.clone().take(SAMPLE_ROW_COUNT) {
        for first_input in (0..layout.input_count).step_by(M::LANES) {
            zero_count +=
                backend.load_vector(input.get_ptr(row, first_input)).simd_eq(0.0).to_bitmask().count_ones() as usize;
        }
    }
    // If less than 1/3 of the inputs are zero, the tile kernel is faster, because it reuses each weight load across
    // rows.
    if zero_count * 3 < layout.input_count.next_multiple_of(M::LANES) * rows.len().min(SAMPLE_ROW_COUNT) {
        return 0;
    }
    let (mut nonzero_mask, mut factors) =
        (scratch.nonzero_masks.get_ptr(rows.start, 0).cast::<u64>(), scratch.nonzero_values.get_ptr(rows.start, 0));
    for first_input in (0..layout.input_count).step_by(SLAB_INPUTS) {
        for row in rows.clone() {
            *nonzero_mask =
                pack_slab(backend, input.get_ptr(row, first_input), layout.input_count - first_input, factors);
            (factors, nonzero_mask) = (factors.add(get_packed_length(*nonzero_mask)), nonzero_mask.add(1));
        }
    }
    column_count
}

/// Computes the sums of the column group that starts at `column`, for [`get_summed_block`]. This is a no-op unless
/// `column` is the first column of a group.
#[inline(always)]
pub(crate) unsafe fn prepare_sums<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    index: usize,
    column: usize,
    rows: &Range<usize>,
) {
    if column.is_multiple_of(GROUP_VECTOR_COUNT * M::LANES) {
        compute_group_sums(backend, pass, index, column, rows.clone());
    }
}

/// Returns a copy of `block` that points to the sums computed by [`prepare_sums`].
#[inline(always)]
pub(crate) fn get_summed_block<M: SimdBackend>(pass: &PassContext, block: TileBlock) -> TileBlock {
    block.with_sums(
        pass.batch
            .sparse
            .sums
            .get_ptr(block.row, block.column % (GROUP_VECTOR_COUNT * M::LANES) / M::PANEL * MAX_PANEL_WIDTH),
    )
}

#[inline(never)]
unsafe fn compute_group_sums<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    index: usize,
    column: usize,
    rows: Range<usize>,
) {
    let (layer, scratch) = (&pass.network.layers[index], &pass.batch.sparse);
    let (weights, input_count, bias_row) = (*layer.parameters, layer.layout.input_count, layer.layout.get_bias_row());
    let (mut mask_ptr, mut factors, partial_sums) = (
        scratch.nonzero_masks.get_ptr(rows.start, 0).cast::<u64>(),
        scratch.nonzero_values.get_ptr(rows.start, 0),
        *scratch.sums,
    );
    let should_prefetch = pass.network.prefetch_sparse;
    // Each row prefetches `prefetch_count` weight rows of the next slab. A batch of fewer than 4 rows reads only a
    // subset of the weights, so its count is 1.
    let prefetch_count = if rows.len() < 4 { 1 } else { SLAB_INPUTS.div_ceil(rows.len()) };
    backend.run_with_features(
        #[inline(always)]
        move || {
            let panel_step = weights.get_ptr(0, column + M::PANEL).offset_from_unsigned(weights.get_ptr(0, column));
            let get_weights_offset = |vector: usize| vector / M::VECTORS * panel_step + vector % M::VECTORS * M::LANES;
            let sums_step = partial_sums.get_ptr(0, MAX_PANEL_WIDTH).offset_from_unsigned(partial_sums.get_ptr(0, 0));
            let get_sums_offset = |vector: usize| vector / M::VECTORS * sums_step + vector % M::VECTORS * M::LANES;
            // The mask is loaded one row ahead, so that the loop's trip count never stalls on a load.
            let (mut next_mask, shuffles) = (*mask_ptr, create_broadcast_shuffles(backend));
            for first_input in (0..input_count).step_by(SLAB_INPUTS) {
                let (slab, bias) = (weights.get_ptr(first_input, column), weights.get_ptr(bias_row, column));
                let is_last = first_input + SLAB_INPUTS >= input_count;
                let mut prefetch_ptr = if is_last {
                    weights.get_ptr(0, column + GROUP_VECTOR_COUNT * M::LANES)
                } else {
                    weights.get_ptr(first_input + SLAB_INPUTS, column)
                };
                let mut row_sums = partial_sums.get_ptr(rows.start, 0);
                for _ in rows.clone() {
                    let mut sums = [backend.splat_f32(0.0); GROUP_VECTOR_COUNT];
                    if first_input == 0 {
                        (0..GROUP_VECTOR_COUNT).for_each(|vector| {
                            sums[vector] = backend.load_vector(bias.add(get_weights_offset(vector)))
                        });
                    } else {
                        (0..GROUP_VECTOR_COUNT).for_each(|vector| {
                            sums[vector] = backend.load_vector(row_sums.add(get_sums_offset(vector)))
                        });
                    }
                    mask_ptr = mask_ptr.add(1);
                    let (mut nonzero_mask, mut quad_ptr) = (std::mem::replace(&mut next_mask, *mask_ptr), factors);
                    factors = factors.add(get_packed_length(nonzero_mask));
                    if should_prefetch {
                        (0..2).for_each(|weight_row| {
                            prefetch_line_for_read(factors.wrapping_add((16 + weight_row) * CACHE_LINE_WORDS))
                        });
                        for _ in 0..prefetch_count {
                            (0..GROUP_VECTOR_COUNT).for_each(|vector| {
                                prefetch_line_for_read(prefetch_ptr.wrapping_add(get_weights_offset(vector)))
                            });
                            prefetch_ptr = prefetch_ptr.wrapping_add(M::PANEL);
                        }
                    }
                    'terms: while nonzero_mask != 0 {
                        let values = <SimdVector<M>>::block_splat(f32x4::from_slice(
                            backend.get_simd(),
                            std::slice::from_raw_parts(quad_ptr, 4),
                        ));
                        for shuffle in shuffles {
                            let factor = values.swizzle_dyn_within_blocks(shuffle);
                            let weight_row = slab.add(nonzero_mask.trailing_zeros() as usize * M::PANEL);
                            for (vector, sum) in sums.iter_mut().enumerate() {
                                *sum = backend.multiply_add(
                                    factor,
                                    backend.load_vector(weight_row.add(get_weights_offset(vector))),
                                    *sum,
                                );
                            }
                            nonzero_mask &= nonzero_mask - 1;
                            if nonzero_mask == 0 {
                                break 'terms;
                            }
                        }
                        quad_ptr = quad_ptr.add(4);
                    }
                    (0..GROUP_VECTOR_COUNT)
                        .for_each(|vector| backend.store_vector(row_sums.add(get_sums_offset(vector)), sums[vector]));
                    row_sums = row_sums.wrapping_add(MAX_PANEL_WIDTH);
                }
            }
        },
    )
}

/// Returns the byte shuffles that broadcast each of four values to a vector. Without `black_box`, the compiler would
/// replace the shuffles with one load per value.
#[inline(always)]
fn create_broadcast_shuffles<M: SimdBackend>(backend: M) -> [<SimdVector<M> as Bytes>::Bytes; 4] {
    let [a, b, c, d] = black_box([0x0302_0100, 0x0706_0504, 0x0B0A_0908, 0x0F0E_0D0C]);
    let splat = <<M::Simd as Simd>::u32s>::splat;
    [
        splat(backend.get_simd(), a).to_bytes(),
        splat(backend.get_simd(), b).to_bytes(),
        splat(backend.get_simd(), c).to_bytes(),
        splat(backend.get_simd(), d).to_bytes(),
    ]
}
