//! SGD and Adam updates, applied per parameter block while the block's gradient is cache-resident.

use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::prelude::*;

use super::LearningRateFactors;
use super::dropout::DropoutMasks;
use crate::simd::math::flush_to_zero;
use crate::simd::tile::{load_row, with_vectors};
use crate::simd::{SimdBackend, SimdVector};

/// The magnitude below which moments and decayed weights are flushed to zero, to avoid subnormal numbers.
pub(crate) const FLUSH_THRESHOLD: f32 = 1e-30;

#[derive(Clone, Copy, Debug)]
pub enum OptimizerStep {
    Sgd {
        momentum: f32,
    },
    Adam {
        beta1: f32,
        beta2: f32,
        epsilon: f32,
        /// The decoupled weight decay, which applies to weights only.
        weight_decay: f32,
        /// The bias corrections 1 / (1 − β₁ᵗ) and 1 / √(1 − β₂ᵗ).
        corrections: [f32; 2],
    },
}

/// The optimizer hyperparameters and dropout masks of one training step.
#[derive(Clone, Copy, Debug)]
pub struct StepParams {
    pub rule: OptimizerStep,
    pub learning_rate: f32,
    /// The L2 coefficient: `l2 * weight` is added to each weight's gradient.
    pub l2: f32,
    pub masks: DropoutMasks,
}

impl StepParams {
    /// Returns the step parameters for a layer's weights, and for the layer's biases and slopes.
    #[inline(always)]
    pub(crate) fn split_step_for_layer(mut self, rates: Option<LearningRateFactors>, input_count: usize) -> [Self; 2] {
        let mut bias_step = self.without_regularization();
        if let (Some(rates), OptimizerStep::Adam { weight_decay, .. }) = (rates, &mut self.rule) {
            let factor = (rates.fan_in / input_count as f32).sqrt();
            *weight_decay /= factor;
            self.learning_rate *= factor;
            bias_step.learning_rate *= rates.bias_and_slope;
        }
        [self, bias_step]
    }

    /// Returns the step parameters for biases and slopes, which are never regularized.
    #[inline(always)]
    pub(crate) fn without_regularization(mut self) -> Self {
        if let OptimizerStep::Adam { weight_decay, .. } = &mut self.rule {
            *weight_decay = 0.0;
        }
        Self { l2: 0.0, ..self }
    }
}

/// A rectangular block of one parameter panel, with pointers to the corresponding optimizer moments.
#[derive(Clone, Copy)]
pub(crate) struct ParameterBlock<'a> {
    pub parameters: *mut f32,
    pub moments: [*mut f32; 2],
    pub stride: usize,
    pub row_count: usize,
    pub width: usize,
    /// The bit pattern of the maximum absolute parameter change, if tracked. For non-negative floats, integer
    /// comparison of bit patterns is equivalent to float comparison.
    pub max_change: Option<&'a AtomicU32>,
}

impl ParameterBlock<'_> {
    /// Applies `step` with the gradient `gradient(row, column)`.
    #[inline(always)]
    pub unsafe fn apply_step<M: SimdBackend>(
        self,
        backend: M,
        step: &StepParams,
        gradient: impl Fn(usize, usize) -> SimdVector<M>,
    ) {
        let StepParams { learning_rate: rate, l2, .. } = *step;
        let [first_moment, second_moment] = self.moments;
        match step.rule {
            OptimizerStep::Sgd { momentum: 0.0 } if l2 == 0.0 && self.max_change.is_none() => {
                with_vectors!(M, self.width / M::LANES, N => for row in 0..self.row_count {
                    let row_ptr = self.parameters.add(row * self.stride);
                    let mut weights = load_row::<M, N>(backend, row_ptr);
                    for (vector, weight) in weights.iter_mut().enumerate() {
                        *weight = gradient(row, vector * M::LANES).mul_add(-rate, *weight);
                    }
                    for (vector, &weight) in weights.iter().enumerate() {
                        backend.store_vector(row_ptr.add(vector * M::LANES), weight);
                    }
                })
            }
            OptimizerStep::Sgd { momentum } => self.update_vectors(
                backend,
                #[inline(always)]
                |row, column, offset, weight| {
                    let mut velocity = weight.mul_add(l2, gradient(row, column));
                    if momentum != 0.0 {
                        velocity = flush_to_zero(
                            backend,
                            backend.load_vector(first_moment.add(offset)).mul_add(momentum, velocity),
                            FLUSH_THRESHOLD,
                        );
                        backend.store_vector(first_moment.add(offset), velocity);
                    }
                    velocity.mul_add(-rate, weight)
                },
            ),
            OptimizerStep::Adam { beta1, beta2, epsilon, weight_decay, corrections } => {
                let (decay_factor, step_size) = (1.0 - rate * weight_decay, -rate * corrections[0]);
                self.update_vectors(
                    backend,
                    #[inline(always)]
                    |row, column, offset, weight| {
                        let regularized_gradient = weight.mul_add(l2, gradient(row, column));
                        let mean = flush_to_zero(
                            backend,
                            backend
                                .load_vector(first_moment.add(offset))
                                .mul_add(beta1, regularized_gradient * (1.0 - beta1)),
                            FLUSH_THRESHOLD,
                        );
                        let square = (regularized_gradient * (1.0 - beta2))
                            .mul_add(regularized_gradient, backend.load_vector(second_moment.add(offset)) * beta2)
                            .clamp(FLUSH_THRESHOLD, f32::MAX);
                        backend.store_vector(first_moment.add(offset), mean);
                        backend.store_vector(second_moment.add(offset), square);
                        backend
                            .divide_by_sqrt(mean, square, corrections[1], epsilon)
                            .mul_add(step_size, weight * decay_factor)
                    },
                );
            }
        }
    }

    /// Overwrites each parameter vector with `compute_update(row, column, offset, vector)` and updates `max_change`.
    #[inline(always)]
    pub unsafe fn update_vectors<M: SimdBackend>(
        self,
        backend: M,
        compute_update: impl Fn(usize, usize, usize, SimdVector<M>) -> SimdVector<M>,
    ) {
        let mut change = backend.splat_f32(0.0);
        for row in 0..self.row_count {
            for vector in 0..self.width / M::LANES {
                let offset = row * self.stride + vector * M::LANES;
                let old_weights = backend.load_vector(self.parameters.add(offset));
                let new_weights = flush_to_zero(
                    backend,
                    compute_update(row, vector * M::LANES, offset, old_weights),
                    FLUSH_THRESHOLD,
                );
                backend.store_vector(self.parameters.add(offset), new_weights);
                if self.max_change.is_some() {
                    change = change.max((new_weights - old_weights).abs());
                }
            }
        }
        if let Some(max_change) = self.max_change {
            let bits = change.reduce_max().to_bits();
            if bits > max_change.load(Ordering::Relaxed) {
                max_change.fetch_max(bits, Ordering::Relaxed);
            }
        }
    }
}
