//! A training step on one row, in f32. The step uses matrix-vector products, which read the weights directly and need
//! no transposed copy.

use std::sync::atomic::AtomicU32;

use fearless_simd::prelude::*;

use super::backward;
use super::loss::{self, LossContext};
use crate::network::batch::PassContext;
use crate::network::optimizer::{ParameterBlock, StepParams};
use crate::network::{PackedLayer, forward, gather, update};
use crate::simd::SimdBackend;
use crate::simd::tile::{TileBlock, TileBuffer, load_row, with_vectors};

#[inline(never)]
pub(crate) unsafe fn run_step<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    loss_context: &LossContext,
    step: &StepParams,
    max_change: Option<&AtomicU32>,
) {
    backend.run_with_features(
        #[inline(always)]
        || {
            gather::gather_rows_inline(backend, pass, 0..1);
            forward::run_forward_pass_inline::<M, true>(backend, pass, 0..1);
            loss::compute_losses_inline(backend, pass, loss_context, 0..1);
            let mut buffer = TileBuffer::new();
            for (index, PackedLayer { layout, .. }) in pass.network.layers.iter().enumerate().rev() {
                if index > 0 {
                    let padded_unit_count = pass.network.layers[index - 1].layout.width;
                    for column in (0..padded_unit_count).step_by(M::PANEL) {
                        let block = buffer.create_block(0, 1, column, (padded_unit_count - column).min(M::PANEL));
                        compute_input_gradient(backend, pass, index, block);
                        backward::compute_delta(backend, pass, index - 1, block);
                    }
                }
                let activations = &pass.batch.activations[index];
                let input = activations.input.by_row.get_ptr(0, 0);
                for column in (0..layout.column_count).step_by(M::PANEL) {
                    let width = (layout.column_count - column).min(M::PANEL);
                    let delta = activations.delta.by_row.get_ptr(0, column);
                    let weights = update::get_parameter_block(
                        pass,
                        index,
                        buffer.create_block(0, layout.input_count, column, width),
                        max_change,
                    );
                    with_vectors!(M, width / M::LANES, N => {
                        let delta = load_row::<M, N>(backend, delta);
                        let weights = ParameterBlock { width: N * M::LANES, ..weights };
                        weights.apply_step(backend, step, #[inline(always)] |row_offset, column_offset| delta[column_offset / M::LANES] * *input.add(row_offset));
                    });
                    let learns_slopes = layout.shape.count_slopes() > 0;
                    let gradients = [delta, activations.auxiliary.get_ptr(0, column)];
                    let block =
                        buffer.create_block(layout.get_bias_row(), 1 + usize::from(learns_slopes), column, width);
                    let bias_block = update::get_parameter_block(pass, index, block, max_change);
                    bias_block.apply_step(
                        backend,
                        &step.without_regularization(),
                        #[inline(always)]
                        |row_offset, column_offset| backend.load_vector(gradients[row_offset & 1].add(column_offset)),
                    );
                }
            }
        },
    )
}

/// Fills `block` with the gradient of the loss with respect to the corresponding inputs of layer `index`.
#[inline(always)]
unsafe fn compute_input_gradient<M: SimdBackend>(backend: M, pass: &PassContext, index: usize, block: TileBlock) {
    let PackedLayer { layout, parameters } = &pass.network.layers[index];
    let stride = parameters.stride;
    for column in (0..layout.column_count).step_by(M::PANEL) {
        let weights = parameters.get_ptr(block.column, column);
        with_vectors!(M, (layout.column_count - column).min(M::PANEL) / M::LANES, N => {
            let delta = load_row::<M, N>(backend, pass.batch.activations[index].delta.by_row.get_ptr(0, column));
            for first_input in (0..block.width).step_by(M::LANES) {
                let mut dot_products = [backend.splat_f32(0.0); 16];
                for (input, dot) in dot_products.iter_mut().enumerate().take(M::LANES) {
                    let weight_row = load_row::<M, N>(backend, weights.add((first_input + input) * stride));
                    *dot = weight_row[0] * delta[0];
                    for (&weights, &delta) in weight_row.iter().zip(&delta).skip(1) {
                        *dot = weights.mul_add(delta, *dot);
                    }
                }
                // Pairwise reduction: each iteration adds adjacent lanes, until lane i of `dots[0]` contains dot
                // product i.
                for round in 1..=M::LANES.ilog2() {
                    for pair in 0..M::LANES >> round {
                        let (even, odd) = dot_products[2 * pair].deinterleave(dot_products[2 * pair + 1]);
                        dot_products[pair] = even + odd;
                    }
                }
                let destination = block.get_ptr(0, first_input);
                backend.store_vector(destination, if column == 0 { dot_products[0] } else { dot_products[0] + backend.load_vector(destination) });
            }
        });
    }
}
