//! The input embedding stage: learned numeric and categorical embeddings, followed by a learned scale per input.
//!
//! A numeric input x is expanded to x and a linear projection of 16 features cos(2π w x + b) to 3 dimensions. The
//! parameter order is 16 frequencies w, 16 phases b, a 3 × 16 weight matrix and 3 biases. A categorical slot has 8
//! parameters per category.

use std::f32::consts::{PI, TAU};

use fearless_simd::prelude::*;

use super::batch::PassContext;
use super::optimizer::{OptimizerStep, ParameterBlock};
use super::rows::InputSlot;
use super::update::GradientUpdateOptions;
use super::{LayerParams, NetworkShape};
use crate::simd::matrix::{CACHE_LINE_WORDS, Matrix};
use crate::simd::{SimdBackend, SimdVector};

pub const FREQUENCY_COUNT: usize = 16;
pub const PERIODIC_WIDTH: usize = 3;
pub const LOOKUP_WIDTH: usize = 8;

/// The embedding parameters, stored as one matrix row with three groups: input scales, numeric embeddings and
/// categorical embeddings. Each group has a separate learning rate.
pub(crate) struct InputEmbedding {
    pub parameters: Matrix,
    /// The start offset of each slot's parameters.
    slot_offsets: Vec<usize>,
    /// The end offset of each group, aligned to a cache line.
    group_end_offsets: [usize; 3],
}

impl InputEmbedding {
    /// Creates the embedding from `values.weights`, the slot parameters in slot order, and `values.bias`, the input
    /// scales.
    pub fn new(shape: &NetworkShape, values: &LayerParams) -> Self {
        let parameter_count: usize = shape.slots.iter().map(|slot| slot.count_parameters()).sum();
        assert_eq!(
            (values.weights.len(), values.bias.len()),
            (parameter_count, shape.count_inputs()),
            "the values fit the embedding"
        );
        let (mut starts, mut ends) =
            (vec![0; shape.slots.len()], [shape.count_inputs().next_multiple_of(CACHE_LINE_WORDS); 3]);
        for (group, periodic) in [(1, true), (2, false)] {
            let mut next_offset = ends[group - 1];
            for (start, slot) in
                starts.iter_mut().zip(&shape.slots).filter(|(_, slot)| (**slot == InputSlot::Periodic) == periodic)
            {
                *start = next_offset;
                next_offset += slot.count_parameters();
            }
            ends[group] = next_offset.next_multiple_of(CACHE_LINE_WORDS);
        }
        let (mut parameters, mut remaining_weights) = (Matrix::new_row_major(1, ends[2]), &values.weights[..]);
        parameters.as_words_mut()[..values.bias.len()].copy_from_slice(&values.bias);
        for (&start, slot) in starts.iter().zip(&shape.slots) {
            parameters.as_words_mut()[start..][..slot.count_parameters()]
                .copy_from_slice(remaining_weights.split_off(..slot.count_parameters()).expect("counted above"));
        }
        Self { parameters, slot_offsets: starts, group_end_offsets: ends }
    }

    pub fn zeros_like(&self) -> Self {
        Self {
            parameters: self.parameters.zeros_like(),
            slot_offsets: self.slot_offsets.clone(),
            group_end_offsets: self.group_end_offsets,
        }
    }

    /// Converts `matrix` to `LayerParams`. `matrix` must have the layout of `parameters` and must not be written
    /// concurrently.
    pub unsafe fn unpack_params(&self, shape: &NetworkShape, matrix: &Matrix) -> LayerParams {
        let words = matrix.as_words();
        let weights = self
            .slot_offsets
            .iter()
            .zip(&shape.slots)
            .flat_map(|(&start, slot)| &words[start..][..slot.count_parameters()])
            .copied()
            .collect();
        LayerParams { weights, bias: words[..shape.count_inputs()].to_vec(), slopes: Vec::new() }
    }

    /// Writes the unscaled embedding of `value` to `inputs`. `slot` must be the `Periodic` or `Lookup` slot at `index`.
    #[inline(always)]
    pub unsafe fn embed_slot<M: SimdBackend>(
        &self,
        backend: M,
        index: usize,
        slot: InputSlot,
        value: f32,
        inputs: &mut [f32],
    ) {
        let slot_parameters = self.parameters.get_ptr(0, self.slot_offsets[index]);
        if let InputSlot::Lookup(category_count) = slot {
            if value >= 0.0 && (value as usize) < category_count {
                inputs[..LOOKUP_WIDTH].copy_from_slice(std::slice::from_raw_parts(
                    slot_parameters.add(value as usize * LOOKUP_WIDTH),
                    LOOKUP_WIDTH,
                ));
            }
            return;
        }
        let mut sums = [backend.splat_f32(0.0); PERIODIC_WIDTH];
        for frequency in (0..FREQUENCY_COUNT).step_by(M::LANES) {
            let (cosine, _) = compute_cos_sin(backend, slot_parameters.add(frequency), value);
            for (output, sum) in sums.iter_mut().enumerate() {
                *sum = cosine.mul_add(
                    backend.load_vector(slot_parameters.add((2 + output) * FREQUENCY_COUNT + frequency)),
                    *sum,
                );
            }
        }
        inputs[0] = value;
        for (output, sum) in sums.into_iter().enumerate() {
            inputs[1 + output] =
                sum.reduce_sum() + *slot_parameters.add((2 + PERIODIC_WIDTH) * FREQUENCY_COUNT + output);
        }
    }
}

/// Computes cos and sin of 2π w x + b, where x is `input_value` and w is a vector at `slot_parameters`, with half-angle
/// formulas. The absolute error is under 1e-6 for small w x.
#[inline(always)]
unsafe fn compute_cos_sin<M: SimdBackend>(
    backend: M,
    slot_parameters: *const f32,
    input_value: f32,
) -> (SimdVector<M>, SimdVector<M>) {
    let turns = backend
        .load_vector(slot_parameters)
        .mul_add(input_value, backend.load_vector(slot_parameters.add(FREQUENCY_COUNT)) * (1.0 / TAU));
    let half_angle = (turns - turns.round_ties_even()) * PI;
    let square = half_angle * half_angle;
    let (mut sine, mut cosine) = (backend.splat_f32(1.0), backend.splat_f32(1.0));
    for term in [10.0, 8.0, 6.0, 4.0, 2.0] {
        sine = (square * (-1.0 / (term * (term + 1.0)))).mul_add(sine, 1.0);
        cosine = (square * (-1.0 / (term * (term - 1.0)))).mul_add(cosine, 1.0);
    }
    let sine = sine * half_angle;
    ((sine * -2.0).mul_add(sine, 1.0), sine * cosine * 2.0)
}

/// The optimiser moments and the gradient of an embedding.
pub(crate) struct EmbeddingState {
    pub moments: [Matrix; 2],
    pub gradient: Matrix,
}

impl EmbeddingState {
    pub fn new(embedding: &InputEmbedding) -> Self {
        let create_zeroed_matrix = || embedding.parameters.zeros_like();
        Self { moments: [create_zeroed_matrix(), create_zeroed_matrix()], gradient: create_zeroed_matrix() }
    }
}

/// Accumulates the embedding's gradient after the backward pass, and applies `sink.step` if it is set.
#[inline(never)]
pub(crate) unsafe fn update_embedding<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    embedding: &InputEmbedding,
    state: &EmbeddingState,
    sink: GradientUpdateOptions,
) {
    backend.run_with_features(
        #[inline(always)]
        || {
            let (parameters, gradient) = (embedding.parameters.get_ptr(0, 0), state.gradient.get_ptr(0, 0));
            if !sink.accumulates {
                gradient.write_bytes(0, embedding.group_end_offsets[2]);
            }
            let (upstream, unscaled) = (*pass.batch.input_gradient, *pass.batch.expanded);
            for row in 0..pass.row_count {
                for input in (0..pass.network.layers[0].layout.input_count).step_by(M::LANES) {
                    let scaled_gradient = backend.load_vector(upstream.get_ptr(row, input));
                    backend.store_vector(
                        gradient.add(input),
                        scaled_gradient.mul_add(
                            backend.load_vector(unscaled.get_ptr(row, input)),
                            backend.load_vector(gradient.add(input)),
                        ),
                    );
                    backend.store_vector(
                        upstream.get_ptr(row, input),
                        scaled_gradient * backend.load_vector(parameters.add(input)),
                    );
                }
            }
            let mut first_input = 0;
            for (index, (&slot, &start)) in pass.network.shape.slots.iter().zip(&embedding.slot_offsets).enumerate() {
                match slot {
                    InputSlot::Periodic => {
                        add_periodic_gradient(backend, pass, first_input, parameters.add(start), gradient.add(start))
                    }
                    InputSlot::Lookup(category_count) => {
                        for row in 0..pass.row_count {
                            let value = *pass.inputs.get_row_ptr(pass.order[row]).add(index);
                            for output in
                                (0..LOOKUP_WIDTH).filter(|_| value >= 0.0 && (value as usize) < category_count)
                            {
                                *gradient.add(start + value as usize * LOOKUP_WIDTH + output) +=
                                    *upstream.get_ptr(row, first_input + output);
                            }
                        }
                    }
                    InputSlot::Value | InputSlot::OneHot(_) => {}
                }
                first_input += slot.count_inputs();
            }
            let Some(step) = sink.step else { return };
            let rates = if let OptimizerStep::Adam { .. } = step.rule {
                pass.network.shape.learning_rate_factors.map_or([1.0; 3], |rates| rates.embedding)
            } else {
                [1.0; 3]
            };
            for ((start, end), rate) in
                [0].into_iter().chain(embedding.group_end_offsets).zip(embedding.group_end_offsets).zip(rates)
            {
                let moments = [state.moments[0].get_ptr(0, start), state.moments[1].get_ptr(0, start)];
                let block = ParameterBlock {
                    parameters: parameters.add(start),
                    moments,
                    stride: M::LANES,
                    row_count: (end - start) / M::LANES,
                    width: M::LANES,
                    max_change: sink.max_change,
                };
                block.apply_step(
                    backend,
                    &crate::network::optimizer::StepParams {
                        learning_rate: step.learning_rate * rate,
                        l2: 0.0,
                        ..*step
                    },
                    #[inline(always)]
                    |row, _| backend.load_vector(gradient.add(start + row * M::LANES)),
                );
            }
        },
    )
}

/// Adds the gradient of one periodic slot's parameters. The slot's inputs start at index `first_input`.
#[inline(always)]
unsafe fn add_periodic_gradient<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    first_input: usize,
    slot_parameters: *const f32,
    gradient: *mut f32,
) {
    let (upstream, unscaled) = (*pass.batch.input_gradient, *pass.batch.expanded);
    for frequency in (0..FREQUENCY_COUNT).step_by(M::LANES) {
        let mut sums = [backend.splat_f32(0.0); 2 + PERIODIC_WIDTH];
        for row in 0..pass.row_count {
            let (input_value, output_gradient) =
                (*unscaled.get_ptr(row, first_input), upstream.get_ptr(row, first_input + 1));
            let ((cosine, sine), mut cosine_gradient) =
                (compute_cos_sin(backend, slot_parameters.add(frequency), input_value), backend.splat_f32(0.0));
            for output in 0..PERIODIC_WIDTH {
                sums[2 + output] = cosine.mul_add(*output_gradient.add(output), sums[2 + output]);
                cosine_gradient = backend
                    .load_vector(slot_parameters.add((2 + output) * FREQUENCY_COUNT + frequency))
                    .mul_add(*output_gradient.add(output), cosine_gradient);
            }
            let angle_gradient = -sine * cosine_gradient;
            sums[0] = angle_gradient.mul_add(TAU * input_value, sums[0]);
            sums[1] += angle_gradient;
        }
        for (parameter_row, sum) in sums.into_iter().enumerate() {
            let destination = gradient.add(parameter_row * FREQUENCY_COUNT + frequency);
            backend.store_vector(destination, backend.load_vector(destination) + sum);
        }
    }
    for output in 0..PERIODIC_WIDTH {
        *gradient.add((2 + PERIODIC_WIDTH) * FREQUENCY_COUNT + output) +=
            (0..pass.row_count).map(|row| *upstream.get_ptr(row, first_input + 1 + output)).sum::<f32>();
    }
}
