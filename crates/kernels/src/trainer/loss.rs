//! Computes each row's loss and the gradient of that loss with respect to the logits.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::network::batch::PassContext;
use crate::network::rows::{TrainingExamples, TrainingTargets};
use crate::simd::math::{compute_exp, compute_ln, compute_sigmoid, flush_to_zero};
use crate::simd::tile::{MAX_PANEL_WIDTH, TileBuffer};
use crate::simd::{SimdBackend, SimdVector};

/// A supported combination of output activation and loss function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrainingObjective {
    SoftmaxCrossEntropy,
    SoftmaxSquaredError,
    SigmoidCrossEntropy,
    SigmoidSquaredError,
    LinearSquaredError,
}

#[derive(Clone, Copy)]
pub(crate) struct LossContext<'a> {
    pub objective: TrainingObjective,
    pub examples: &'a TrainingExamples<'a>,
    /// The reciprocal of the row count of the whole batch.
    pub inverse_batch_size: f32,
    pub tracks_sample_errors: bool,
}

#[inline(never)]
pub(crate) unsafe fn compute_losses<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    loss_context: &LossContext,
    rows: Range<usize>,
) {
    backend.run_with_features(
        #[inline(always)]
        || compute_losses_inline(backend, pass, loss_context, rows),
    )
}

#[inline(always)]
pub(crate) unsafe fn compute_losses_inline<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    loss_context: &LossContext,
    rows: Range<usize>,
) {
    let last_layer_index = pass.network.layers.len() - 1;
    let layout = &pass.network.layers[last_layer_index].layout;
    let (logits, scores) = (*pass.batch.logits, *pass.batch.scores);
    let (output_count, width) = (layout.shape.unit_count, layout.width);
    for row in rows.clone() {
        let example = pass.order[row];
        let weight = loss_context.examples.weights.map_or(1.0, |weights| weights[example as usize]);
        let target = match loss_context.examples.targets {
            TrainingTargets::Classes(classes) => RowTarget::Class(classes[example as usize] as f32),
            TrainingTargets::Values(values) => RowTarget::Values(values.get_row_ptr(example)),
        };
        let logit_row = LogitRow {
            logits: logits.get_ptr(row, 0),
            output_count: output_count as i32 as f32,
            vector_count: width / M::LANES,
            target,
            scale: weight * loss_context.inverse_batch_size,
        };
        // If `vector_count` is the constant 1, the compiler removes the loops.
        let (loss, squared_error) = match logit_row.vector_count {
            1 => LogitRow { vector_count: 1, ..logit_row }.compute_loss(backend, loss_context.objective),
            _ => logit_row.compute_loss(backend, loss_context.objective),
        };
        *scores.get_ptr(row, 0) = loss * weight;
        if loss_context.tracks_sample_errors {
            *scores.get_ptr(row, 1) = squared_error.reduce_sum();
        }
    }
    if pass.is_training {
        let mut buffer = TileBuffer::new();
        for column in (0..width).step_by(MAX_PANEL_WIDTH) {
            let block = buffer.create_block(rows.start, rows.len(), column, (width - column).min(MAX_PANEL_WIDTH));
            let origin = logits.get_ptr(rows.start, column);
            pass.batch.activations[last_layer_index].delta.write_block(
                backend,
                block,
                #[inline(always)]
                |row_offset, column_offset| backend.load_vector(origin.add(row_offset * logits.stride + column_offset)),
            );
        }
    }
}

#[derive(Clone, Copy)]
enum RowTarget {
    Class(f32),
    Values(*const f32),
}

/// The logits of one row. `compute_loss` overwrites them with the loss gradient multiplied by `scale`.
#[derive(Clone, Copy)]
struct LogitRow {
    logits: *mut f32,
    output_count: f32,
    vector_count: usize,
    target: RowTarget,
    scale: f32,
}

impl LogitRow {
    /// Returns `values` with `padding` in the lanes after the last output.
    #[inline(always)]
    fn mask_padding<M: SimdBackend>(
        self,
        backend: M,
        vector_index: usize,
        values: SimdVector<M>,
        padding: f32,
    ) -> SimdVector<M> {
        backend
            .get_lane_indices(vector_index * M::LANES)
            .simd_lt(self.output_count)
            .select(values, backend.splat_f32(padding))
    }

    #[inline(always)]
    unsafe fn load_target<M: SimdBackend>(self, backend: M, vector_index: usize) -> SimdVector<M> {
        match self.target {
            RowTarget::Class(class) => backend
                .get_lane_indices(vector_index * M::LANES)
                .simd_eq(class)
                .select(backend.splat_f32(1.0), backend.splat_f32(0.0)),
            RowTarget::Values(values) => {
                self.mask_padding(backend, vector_index, backend.load_vector(values.add(vector_index * M::LANES)), 0.0)
            }
        }
    }

    #[inline(always)]
    unsafe fn load_logits<M: SimdBackend>(self, backend: M, vector_index: usize) -> SimdVector<M> {
        backend.load_vector(self.logits.add(vector_index * M::LANES))
    }

    #[inline(always)]
    unsafe fn store_logit_gradient<M: SimdBackend>(self, backend: M, vector_index: usize, derivative: SimdVector<M>) {
        backend.store_vector(
            self.logits.add(vector_index * M::LANES),
            flush_to_zero(backend, derivative * self.scale, 1e-20),
        );
    }

    /// Returns the row's loss and the per-lane partial sums of the squared error Σ(target − output)².
    #[inline(always)]
    unsafe fn compute_loss<M: SimdBackend>(self, backend: M, objective: TrainingObjective) -> (f32, SimdVector<M>) {
        if let TrainingObjective::SoftmaxCrossEntropy | TrainingObjective::SoftmaxSquaredError = objective {
            return self.compute_softmax_loss(backend, objective == TrainingObjective::SoftmaxCrossEntropy);
        }
        let (mut entropy, mut squared_error) = (backend.splat_f32(0.0), backend.splat_f32(0.0));
        for vector_index in 0..self.vector_count {
            let (logit_vector, target) =
                (self.load_logits(backend, vector_index), self.load_target(backend, vector_index));
            let (output, mut slope) = if objective == TrainingObjective::LinearSquaredError {
                (logit_vector, backend.splat_f32(1.0))
            } else {
                compute_sigmoid(backend, logit_vector)
            };
            if objective == TrainingObjective::SigmoidCrossEntropy {
                let terms = logit_vector.max(0.0) - logit_vector * target
                    + compute_ln(backend, compute_exp(backend, -logit_vector.abs()) + 1.0);
                entropy += self.mask_padding(backend, vector_index, terms, 0.0);
                slope = backend.splat_f32(1.0);
            }
            let error = self.mask_padding(backend, vector_index, output - target, 0.0);
            squared_error = error.mul_add(error, squared_error);
            self.store_logit_gradient(backend, vector_index, error * slope);
        }
        let loss = if objective == TrainingObjective::SigmoidCrossEntropy { entropy } else { squared_error * 0.5 };
        (loss.reduce_sum(), squared_error)
    }

    #[inline(always)]
    unsafe fn compute_softmax_loss<M: SimdBackend>(self, backend: M, uses_cross_entropy: bool) -> (f32, SimdVector<M>) {
        let mut max_logit = backend.splat_f32(f32::MIN);
        for vector_index in 0..self.vector_count {
            max_logit = max_logit.max(self.mask_padding(
                backend,
                vector_index,
                self.load_logits(backend, vector_index),
                f32::MIN,
            ));
        }
        let max_logit = max_logit.reduce_max();
        let (mut total, mut target_logit) = (backend.splat_f32(0.0), backend.splat_f32(0.0));
        for vector_index in 0..self.vector_count {
            let logit_vector = self.load_logits(backend, vector_index) - max_logit;
            target_logit = logit_vector.mul_add(self.load_target(backend, vector_index), target_logit);
            let exponential = self.mask_padding(backend, vector_index, compute_exp(backend, logit_vector), 0.0);
            backend.store_vector(self.logits.add(vector_index * M::LANES), exponential);
            total += exponential;
        }
        let total = total.reduce_sum();
        let inverse_total = 1.0 / total;
        let (mut squared_error, mut error_dot_output) = (backend.splat_f32(0.0), backend.splat_f32(0.0));
        for vector_index in 0..self.vector_count {
            let output = self.load_logits(backend, vector_index) * inverse_total;
            let error = output - self.load_target(backend, vector_index);
            squared_error = error.mul_add(error, squared_error);
            if uses_cross_entropy {
                self.store_logit_gradient(backend, vector_index, error);
            } else {
                error_dot_output = error.mul_add(output, error_dot_output);
            }
        }
        if uses_cross_entropy {
            return (compute_ln(backend, backend.splat_f32(total))[0] - target_logit.reduce_sum(), squared_error);
        }
        let error_dot_output = error_dot_output.reduce_sum();
        for vector_index in 0..self.vector_count {
            let output = self.load_logits(backend, vector_index) * inverse_total;
            self.store_logit_gradient(
                backend,
                vector_index,
                output * (output - self.load_target(backend, vector_index) - error_dot_output),
            );
        }
        (squared_error.reduce_sum() * 0.5, squared_error)
    }
}
