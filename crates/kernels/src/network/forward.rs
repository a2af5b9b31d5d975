//! The forward pass. Bias, activation and dropout are applied to each tile immediately after its product.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::{self, Activation};
use super::batch::{LayerActivations, PassContext};
use super::dropout::LayerDropoutMask;
use super::{PackedLayer, sparse};
use crate::simd::matrix::CACHE_LINE_WORDS;
use crate::simd::tile::{MatrixProduct, MemoryRange, PrefetchRanges, TileBlock, TileBuffer, get_next_tile_height};
use crate::simd::{SimdBackend, SimdVector};

/// Runs the forward pass for `rows`, from the gathered inputs to the logits.
#[inline(never)]
pub(crate) unsafe fn run_forward_pass<M: SimdBackend>(backend: M, pass: &PassContext, rows: Range<usize>) {
    backend.run_with_features(
        #[inline(always)]
        || run_forward_pass_inline::<M, false>(backend, pass, rows),
    )
}

/// The inlined implementation of the forward pass. If `SINGLE_ROW` is true, only row 0 is processed, for training.
#[inline(always)]
pub(crate) unsafe fn run_forward_pass_inline<M: SimdBackend, const SINGLE_ROW: bool>(
    backend: M,
    pass: &PassContext,
    rows: Range<usize>,
) {
    let mut buffer = TileBuffer::new();
    for (index, layer) in pass.network.layers.iter().enumerate() {
        let sparse_column_count = if SINGLE_ROW { 0 } else { sparse::pack_inputs(backend, pass, index, &rows) };
        let next_activations = pass.batch.activations.get(index + 1);
        let mask = if next_activations.is_some() { pass.get_input_mask(index + 1) } else { None };
        for column in (0..layer.layout.width).step_by(M::PANEL) {
            let width = (layer.layout.width - column).min(M::PANEL);
            let product = create_forward_product::<M>(pass, index, column);
            let next_weights = get_next_weight_range::<M>(pass, index, column);
            if column < sparse_column_count {
                sparse::prepare_sums(backend, pass, index, column, &rows);
            }
            let mut row = rows.start;
            while row < rows.end {
                let mut block = buffer.create_block(
                    row,
                    if SINGLE_ROW { 1 } else { get_next_tile_height::<M>(rows.end - row, width) },
                    column,
                    width,
                );
                if SINGLE_ROW {
                    product.compute_single_row(backend, block)
                } else if column < sparse_column_count {
                    block = sparse::get_summed_block::<M>(pass, block)
                } else {
                    product.compute_block_with_prefetch(
                        backend,
                        block,
                        next_weights.map(|weights| get_prefetch_ranges::<M>(pass, index, weights, block, &rows)),
                    )
                }
                match next_activations {
                    Some(next_activations) => {
                        apply_layer_activation(backend, pass, index, mask, block, next_activations)
                    }
                    None => {
                        let logits = *pass.batch.logits;
                        let origin = logits.get_ptr(row, column);
                        block.for_each_vector::<M>(
                            #[inline(always)]
                            |row_offset, column_offset| {
                                backend.store_vector(
                                    origin.add(row_offset * logits.stride + column_offset),
                                    backend.load_vector(block.get_ptr(row_offset, column_offset)),
                                )
                            },
                        );
                    }
                }
                row += block.row_count;
            }
        }
    }
}

/// Returns the memory range of the weights that are read after the panel at `column`.
#[inline(always)]
fn get_next_weight_range<M: SimdBackend>(pass: &PassContext, index: usize, column: usize) -> Option<MemoryRange> {
    let (index, column) = if column + M::PANEL < pass.network.layers[index].layout.width {
        (index, column + M::PANEL)
    } else {
        (index + 1, 0)
    };
    if !pass.network.prefetch_tiles || index == pass.network.layers.len() {
        return None;
    }
    let next_product = create_forward_product::<M>(pass, index, column);
    Some((next_product.right, next_product.depth * next_product.right_step))
}

/// Returns the memory ranges to prefetch for `block`: a subrange of `weights` and, if layer `index` is 0, two
/// non-contiguous input rows of the next batch.
#[inline(always)]
fn get_prefetch_ranges<M: SimdBackend>(
    pass: &PassContext,
    index: usize,
    weights: MemoryRange,
    block: TileBlock,
    rows: &Range<usize>,
) -> PrefetchRanges {
    let mut ranges = PrefetchRanges::split_range_for_block(weights, block, rows);
    let first_row_offset = block.column / M::PANEL * 2;
    if index == 0
        && first_row_offset < block.row_count
        && let Some(next_rows) = pass.order.get(pass.row_count + block.row + first_row_offset..)
    {
        ranges.0[1..].iter_mut().zip(next_rows).for_each(|(range, &row)| {
            *range = (pass.inputs.get_row_ptr(row), pass.inputs.get_width() + CACHE_LINE_WORDS)
        });
    }
    ranges
}

#[inline(always)]
fn create_forward_product<M: SimdBackend>(pass: &PassContext, index: usize, column: usize) -> MatrixProduct {
    let PackedLayer { layout, parameters } = &pass.network.layers[index];
    let input = &pass.batch.activations[index].input.by_row;
    let weights = if M::PACK == 2 { &pass.layer_states[index].bf16_weights } else { parameters };
    MatrixProduct {
        left: input.get_ptr(0, 0),
        left_row_stride: input.stride,
        left_step: 1,
        right: weights.get_ptr(0, column),
        right_step: weights.stride,
        start: parameters.get_ptr(layout.get_bias_row(), column),
        depth: layout.input_count.div_ceil(M::PACK),
    }
}

/// Applies the activation of hidden layer `index` and the dropout `mask` to `block`, and writes the result to
/// `next_activations.input`.
#[inline(always)]
unsafe fn apply_layer_activation<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    index: usize,
    mask: Option<LayerDropoutMask>,
    block: TileBlock,
    next_activations: &LayerActivations,
) {
    let PackedLayer { layout, parameters } = &pass.network.layers[index];
    let activations = &pass.batch.activations[index];
    let kind = layout.shape.activation;
    let activation_block = ActivationBlock {
        block,
        derivative: activations.derivative.get_ptr(block.row, block.column),
        stride: activations.derivative.stride,
        is_training: pass.is_training,
    };
    let (slopes, extra) = (
        parameters.get_ptr(layout.get_slope_row(), block.column),
        activations.auxiliary.get_ptr(block.row, block.column),
    );
    match kind {
        Activation::Relu => {
            return match mask {
                None => next_activations.input.write_block(
                    backend,
                    block,
                    #[inline(always)]
                    |row_offset, column_offset| {
                        activation::compute_relu(backend, backend.load_vector(block.get_ptr(row_offset, column_offset)))
                    },
                ),
                Some(mask) => next_activations.input.write_block(
                    backend,
                    block,
                    #[inline(always)]
                    |row_offset, column_offset| {
                        let factors = mask.compute_factors(
                            backend,
                            mask.compute_row_key(block.row + row_offset),
                            block.column + column_offset,
                        );
                        activation::compute_relu(backend, backend.load_vector(block.get_ptr(row_offset, column_offset)))
                            * factors
                    },
                ),
            };
        }
        Activation::Linear => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| (pre_activation, backend.splat_f32(1.0)),
        ),
        Activation::LeakyRelu { slope } => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_leaky_relu(backend, pre_activation, backend.splat_f32(slope)),
        ),
        Activation::Prelu => {
            activation_block.apply_activation(
                backend,
                #[inline(always)]
                |pre_activation, row_offset, column_offset| {
                    if activation_block.is_training {
                        backend.store_vector(
                            extra.add(row_offset * activation_block.stride + column_offset),
                            pre_activation.min(0.0),
                        );
                    }
                    activation::compute_leaky_relu(
                        backend,
                        pre_activation,
                        backend.load_vector(slopes.add(column_offset)),
                    )
                },
            );
        }
        Activation::Maxout { pieces } => {
            apply_maxout(backend, pass, index, pieces, block);
            activation_block.apply_activation(
                backend,
                #[inline(always)]
                |pre_activation, _, _| (pre_activation, backend.splat_f32(1.0)),
            );
        }
        Activation::Sigmoid => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_sigmoid(backend, pre_activation),
        ),
        Activation::Tanh => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_tanh(backend, pre_activation),
        ),
        Activation::Selu if layout.shape.blend => activation_block.apply_blend(
            backend,
            slopes,
            extra,
            #[inline(always)]
            |pre_activation| activation::compute_selu(backend, pre_activation),
        ),
        Activation::Mish if layout.shape.blend => activation_block.apply_blend(
            backend,
            slopes,
            extra,
            #[inline(always)]
            |pre_activation| activation::compute_mish(backend, pre_activation),
        ),
        Activation::Selu => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_selu(backend, pre_activation),
        ),
        Activation::Mish => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_mish(backend, pre_activation),
        ),
        Activation::Gelu => activation_block.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, _, _| activation::compute_gelu(backend, pre_activation),
        ),
    }
    let Some(mask) = mask else {
        return next_activations.input.write_block(
            backend,
            block,
            #[inline(always)]
            |row_offset, column_offset| backend.load_vector(block.get_ptr(row_offset, column_offset)),
        );
    };
    next_activations.input.write_block(
        backend,
        block,
        #[inline(always)]
        |row_offset, column_offset| {
            let factors = mask.compute_factors(
                backend,
                mask.compute_row_key(block.row + row_offset),
                block.column + column_offset,
            );
            let derivative = activation_block.derivative.add(row_offset * activation_block.stride + column_offset);
            backend.store_vector(derivative, backend.load_vector(derivative) * factors);
            if layout.shape.count_slopes() > 0 {
                let slope_gradient = extra.add(row_offset * activation_block.stride + column_offset);
                backend.store_vector(slope_gradient, backend.load_vector(slope_gradient) * factors);
            }
            backend.load_vector(block.get_ptr(row_offset, column_offset)) * factors
        },
    );
}

/// A tile of pre-activations, with a pointer to the output buffer for the activation derivatives.
#[derive(Clone, Copy)]
struct ActivationBlock {
    block: TileBlock,
    derivative: *mut f32,
    stride: usize,
    is_training: bool,
}

impl ActivationBlock {
    /// Computes z + α (f(z) − z), and stores the derivative with respect to α in `slope_gradient`.
    #[inline(always)]
    unsafe fn apply_blend<M: SimdBackend>(
        self,
        backend: M,
        slopes: *const f32,
        slope_gradient: *mut f32,
        function: impl Fn(SimdVector<M>) -> (SimdVector<M>, SimdVector<M>),
    ) {
        self.apply_activation(
            backend,
            #[inline(always)]
            |pre_activation, row_offset, column_offset| {
                let ((value, derivative), alpha) =
                    (function(pre_activation), backend.load_vector(slopes.add(column_offset)));
                if self.is_training {
                    backend.store_vector(
                        slope_gradient.add(row_offset * self.stride + column_offset),
                        value - pre_activation,
                    );
                }
                ((value - pre_activation).mul_add(alpha, pre_activation), (derivative - 1.0).mul_add(alpha, 1.0))
            },
        );
    }

    #[inline(always)]
    unsafe fn apply_activation<M: SimdBackend>(
        self,
        backend: M,
        function: impl Fn(SimdVector<M>, usize, usize) -> (SimdVector<M>, SimdVector<M>),
    ) {
        self.block.for_each_vector::<M>(
            #[inline(always)]
            |row_offset, column_offset| {
                let (value, derivative) = function(
                    backend.load_vector(self.block.get_ptr(row_offset, column_offset)),
                    row_offset,
                    column_offset,
                );
                backend.store_vector(self.block.get_ptr(row_offset, column_offset), value);
                if self.is_training {
                    backend.store_vector(self.derivative.add(row_offset * self.stride + column_offset), derivative);
                }
            },
        );
    }
}

/// Overwrites `block`, which must contain the pre-activations of piece 0, with the maximum over `piece_count` maxout
/// pieces. Ties resolve to the lowest piece index.
#[inline(always)]
unsafe fn apply_maxout<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    index: usize,
    piece_count: usize,
    block: TileBlock,
) {
    let argmax = *pass.batch.activations[index].auxiliary;
    let origin = argmax.get_ptr(block.row, block.column);
    let mut buffer = TileBuffer::new();
    let candidate = buffer.create_block(block.row, block.row_count, block.column, block.width);
    for piece in 1..piece_count {
        create_forward_product::<M>(pass, index, piece * pass.network.layers[index].layout.piece_stride + block.column)
            .compute_block(backend, candidate);
        block.for_each_vector::<M>(
            #[inline(always)]
            |row_offset, column_offset| {
                let (best, sum) = (
                    backend.load_vector(block.get_ptr(row_offset, column_offset)),
                    backend.load_vector(candidate.get_ptr(row_offset, column_offset)),
                );
                let is_greater = sum.simd_gt(best);
                backend.store_vector(block.get_ptr(row_offset, column_offset), is_greater.select(sum, best));
                if pass.is_training {
                    let argmax_ptr = origin.add(row_offset * argmax.stride + column_offset);
                    let previous_argmax =
                        if piece == 1 { backend.splat_f32(0.0) } else { backend.load_vector(argmax_ptr) };
                    backend
                        .store_vector(argmax_ptr, is_greater.select(backend.splat_f32(piece as f32), previous_argmax));
                }
            },
        );
    }
}
