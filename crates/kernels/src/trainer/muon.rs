//! Muon: updates a hidden layer's weights along their orthogonalized Nesterov momentum.

use std::sync::atomic::AtomicU32;

use fearless_simd::prelude::*;

use super::orthogonalize::Orthogonalizer;
use crate::network::Network;
use crate::network::optimizer::{FLUSH_THRESHOLD, OptimizerStep, ParameterBlock, StepParams};
use crate::network::update::LayerTrainState;
use crate::simd::SimdBackend;
use crate::simd::math::flush_to_zero;
use crate::simd::matrix::{Matrix, MatrixView};

/// The root mean square of an exactly orthogonal update, per unit of learning rate. Adam's updates have about this size.
const UPDATE_RMS: f32 = 0.2;

/// The buffers of one hidden layer. The momentum itself is the layer's first moment.
pub(super) struct MuonLayer {
    layer_index: usize,
    momentum: f32,
    orthogonalizer: Orthogonalizer,
    /// Holds the update, with a row per input, if the layer has fewer inputs than columns. The orthogonalizer then
    /// works on the transpose.
    wide_update: Option<Matrix>,
}

impl MuonLayer {
    pub fn new(network: &Network, layer_index: usize, momentum: f32) -> Self {
        let layout = &network.layers[layer_index].layout;
        let (input_count, column_count) = (layout.input_count, layout.count_used_columns());
        Self {
            layer_index,
            momentum,
            orthogonalizer: Orthogonalizer::new(input_count.max(column_count), input_count.min(column_count)),
            wide_update: (input_count < column_count).then(|| Matrix::new_row_major(input_count, column_count)),
        }
    }

    /// Applies `step` with the gradient that is stored in `state`. `backend` must be an f32 backend, and no other
    /// thread may access this layer.
    #[inline(never)]
    pub unsafe fn update_weights<M: SimdBackend>(
        &self,
        backend: M,
        network: &Network,
        state: &LayerTrainState,
        step: &StepParams,
        max_change: Option<&AtomicU32>,
    ) {
        backend.run_with_features(
            #[inline(always)]
            || {
                let layer = &network.layers[self.layer_index];
                let (input_count, column_count) = (layer.layout.input_count, layer.layout.count_used_columns());
                let [step, _] = step.split_step_for_layer(network.shape.learning_rate_factors, input_count);
                let input = self.orthogonalizer.get_input();
                let wide_update = self.wide_update.as_deref().copied();

                self.store_direction(backend, network, state, step.l2, wide_update.unwrap_or(input));
                if let Some(wide_update) = wide_update {
                    transpose_matrix(wide_update, input, input_count, column_count);
                }
                let mut update = self.orthogonalizer.orthogonalize_input(backend);
                if let Some(wide_update) = wide_update {
                    transpose_matrix(update, wide_update, column_count, input_count);
                    update = wide_update;
                }

                let weight_decay =
                    if let OptimizerStep::Adam { weight_decay, .. } = step.rule { weight_decay } else { 0.0 };
                let decay_factor = 1.0 - step.learning_rate * weight_decay;
                let max_dimension = input_count.max(layer.layout.count_weight_rows());
                let step_size = -step.learning_rate * UPDATE_RMS * (max_dimension as f32).sqrt();
                for column in (0..layer.layout.column_count).step_by(M::PANEL) {
                    let block = ParameterBlock {
                        parameters: layer.parameters.get_ptr(0, column),
                        moments: [std::ptr::null_mut(); 2],
                        stride: layer.parameters.stride,
                        row_count: input_count,
                        width: (layer.layout.column_count - column).min(M::PANEL),
                        max_change,
                    };
                    block.update_vectors(
                        backend,
                        #[inline(always)]
                        |row, column_offset, _, weights| {
                            backend
                                .load_vector(update.get_ptr(row, column + column_offset))
                                .mul_add(step_size, weights * decay_factor)
                        },
                    );
                }
            },
        )
    }

    /// Updates the momentum m ← μ m + g, and writes the Nesterov direction g + μ m to `direction`.
    #[inline(always)]
    unsafe fn store_direction<M: SimdBackend>(
        &self,
        backend: M,
        network: &Network,
        state: &LayerTrainState,
        l2: f32,
        direction: MatrixView,
    ) {
        let layer = &network.layers[self.layer_index];
        let (weights, gradients, velocities) = (*layer.parameters, *state.gradient, *state.moments[0]);
        for column in (0..layer.layout.column_count).step_by(M::LANES) {
            for row in 0..layer.layout.input_count {
                let gradient = backend
                    .load_vector(weights.get_ptr(row, column))
                    .mul_add(l2, backend.load_vector(gradients.get_ptr(row, column)));
                let velocity = flush_to_zero(
                    backend,
                    backend.load_vector(velocities.get_ptr(row, column)).mul_add(self.momentum, gradient),
                    FLUSH_THRESHOLD,
                );
                backend.store_vector(velocities.get_ptr(row, column), velocity);
                backend.store_vector(direction.get_ptr(row, column), velocity.mul_add(self.momentum, gradient));
            }
        }
    }
}

/// `source` has `row_count` rows of `column_count` columns. Both matrices must be row-major.
#[inline(always)]
unsafe fn transpose_matrix(source: MatrixView, destination: MatrixView, row_count: usize, column_count: usize) {
    let (source_start, destination_start) = (source.get_ptr(0, 0), destination.get_ptr(0, 0));
    for row in 0..row_count {
        for column in 0..column_count {
            *destination_start.add(column * destination.stride + row) = *source_start.add(row * source.stride + column);
        }
    }
}
