//! The backward pass: propagates δ, the loss gradient with respect to the pre-activations, through the layers. The
//! activation derivative is applied per tile.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::network::activation::Activation;
use crate::network::batch::PassContext;
use crate::simd::tile::{MatrixProduct, PrefetchRanges, TileBlock, TileBuffer, ZEROS, get_next_tile_height};
use crate::simd::{SimdBackend, SimdVector};

#[inline(never)]
pub(crate) unsafe fn run_backward_pass<M: SimdBackend>(backend: M, pass: &PassContext, rows: Range<usize>) {
    backend.run_with_features(
        #[inline(always)]
        || {
            let mut buffer = TileBuffer::new();
            let layers = &pass.network.layers;
            let first_layer = usize::from(!pass.network.shape.has_embedding);
            for index in (first_layer..layers.len()).rev() {
                let (delta, transposed) =
                    (&pass.batch.activations[index].delta.by_row, &pass.layer_states[index].transposed);
                let padded_input_count = layers[index].layout.input_count.next_multiple_of(M::LANES);
                for column in (0..padded_input_count).step_by(M::PANEL) {
                    let width = (padded_input_count - column).min(M::PANEL);
                    let product = MatrixProduct {
                        left: delta.get_ptr(0, 0),
                        left_row_stride: delta.stride,
                        left_step: 1,
                        right: transposed.get_ptr(0, column),
                        right_step: transposed.stride,
                        start: ZEROS.0.as_ptr(),
                        depth: layers[index].layout.count_used_columns().div_ceil(M::PACK),
                    };
                    let (prefetch_layer, prefetch_column) = if column + M::PANEL < padded_input_count {
                        (index, column + M::PANEL)
                    } else {
                        (index.saturating_sub(1), 0)
                    };
                    let next_weights = &pass.layer_states[prefetch_layer].transposed;
                    let word_count = next_weights.stride * layers[prefetch_layer].layout.column_count / M::PACK;
                    let mut row = rows.start;
                    while row < rows.end {
                        let block =
                            buffer.create_block(row, get_next_tile_height::<M>(rows.end - row, width), column, width);
                        let prefetch_ranges = (pass.network.prefetch_tiles && prefetch_layer > 0).then(|| {
                            PrefetchRanges::split_range_for_block(
                                (next_weights.get_ptr(0, prefetch_column), word_count),
                                block,
                                &rows,
                            )
                        });
                        product.compute_block_with_prefetch(backend, block, prefetch_ranges);
                        if index > 0 {
                            compute_delta(backend, pass, index - 1, block)
                        } else {
                            store_input_gradient(backend, pass, block)
                        }
                        row += block.row_count;
                    }
                }
            }
        },
    )
}

#[inline(always)]
unsafe fn store_input_gradient<M: SimdBackend>(backend: M, pass: &PassContext, block: TileBlock) {
    let (destination, mask) = (*pass.batch.input_gradient, pass.get_input_mask(0));
    block.for_each_vector::<M>(
        #[inline(always)]
        |row_offset, column_offset| {
            let mut gradient = backend.load_vector(block.get_ptr(row_offset, column_offset));
            if let Some(mask) = mask {
                gradient *= mask.compute_factors(
                    backend,
                    mask.compute_row_key(block.row + row_offset),
                    block.column + column_offset,
                );
            }
            backend.store_vector(destination.get_ptr(block.row + row_offset, block.column + column_offset), gradient);
        },
    );
}

/// Computes δ, the pre-activation gradient of hidden layer `index`, from the output gradients in `block`.
#[inline(always)]
pub(crate) unsafe fn compute_delta<M: SimdBackend>(backend: M, pass: &PassContext, index: usize, block: TileBlock) {
    let layout = &pass.network.layers[index].layout;
    let activations = &pass.batch.activations[index];
    let stride = activations.derivative.stride;
    let (derivative, extra) = (
        activations.derivative.get_ptr(block.row, block.column),
        activations.auxiliary.get_ptr(block.row, block.column),
    );
    match layout.shape.activation {
        Activation::Relu => {
            // The ReLU output is zero for dropped and inactive units, so it serves as the gradient mask.
            let outputs = pass.batch.activations[index + 1].input.get_row_reduction_view::<M>();
            let origin = outputs.get_ptr(block.row / M::PACK, block.column);
            let scale = pass.get_input_mask(index + 1).map_or(1.0, |mask| mask.scale);
            activations.delta.write_block(
                backend,
                block,
                #[inline(always)]
                |row_offset, column_offset| {
                    let mut output =
                        backend.load_vector(origin.add(row_offset / M::PACK * outputs.stride + column_offset));
                    if M::PACK == 2 {
                        let bits =
                            if row_offset % 2 == 0 { output.to_bits() << 16 } else { output.to_bits() & 0xFFFF_0000 };
                        output = <SimdVector<M>>::from_bits(bits);
                    }
                    output.simd_gt(0.0).select(
                        backend.load_vector(block.get_ptr(row_offset, column_offset)) * scale,
                        backend.splat_f32(0.0),
                    )
                },
            );
        }
        Activation::Maxout { pieces } => {
            for piece in 0..pieces {
                let mut piece_block = block;
                piece_block.column += piece * layout.piece_stride;
                activations.delta.write_block(
                    backend,
                    piece_block,
                    #[inline(always)]
                    |row_offset, column_offset| {
                        let delta = backend.load_vector(block.get_ptr(row_offset, column_offset))
                            * backend.load_vector(derivative.add(row_offset * stride + column_offset));
                        backend
                            .load_vector(extra.add(row_offset * stride + column_offset))
                            .simd_eq(piece as f32)
                            .select(delta, backend.splat_f32(0.0))
                    },
                );
            }
        }
        _ => {
            if layout.shape.count_slopes() > 0 {
                block.for_each_vector::<M>(
                    #[inline(always)]
                    |row_offset, column_offset| {
                        let slope_gradient = extra.add(row_offset * stride + column_offset);
                        backend.store_vector(
                            slope_gradient,
                            backend.load_vector(slope_gradient)
                                * backend.load_vector(block.get_ptr(row_offset, column_offset)),
                        );
                    },
                );
            }
            activations.delta.write_block(
                backend,
                block,
                #[inline(always)]
                |row_offset, column_offset| {
                    backend.load_vector(block.get_ptr(row_offset, column_offset))
                        * backend.load_vector(derivative.add(row_offset * stride + column_offset))
                },
            );
        }
    }
}
