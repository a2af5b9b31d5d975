//! Computes weight gradients, applies the optimiser step and repacks the weights, fused one block at a time.

use std::sync::atomic::AtomicU32;

use fearless_simd::prelude::*;

use super::batch::PassContext;
use super::optimizer::{OptimizerStep, ParameterBlock, StepParams};
use super::{Network, PackedLayer};
use crate::simd::matrix::{CACHE_LINE_WORDS, Matrix};
use crate::simd::tile::{
    MAX_PANEL_WIDTH, MatrixProduct, PrefetchRanges, TileBlock, TileBuffer, ZEROS, get_next_tile_height,
};
use crate::simd::{SimdBackend, SimdVector, prefetch_line_for_read, prefetch_line_for_write};

/// A layer's repacked weights, optimizer moments and gradient. Matrices that are never accessed use no physical memory.
pub(crate) struct LayerTrainState {
    /// The bf16 weights for the forward pass. Each word packs the weights of two adjacent inputs.
    pub bf16_weights: Matrix,
    /// The transposed weights for the backward pass, with one row per unit (per unit pair in bf16). Empty for the first
    /// layer unless the network has an embedding.
    pub transposed: Matrix,
    pub moments: [Matrix; 2],
    /// The gradient accumulated over the passes of a multi-pass batch.
    pub gradient: Matrix,
}

impl LayerTrainState {
    pub fn new(network: &Network, index: usize, bf16: bool) -> Self {
        let PackedLayer { layout, parameters } = &network.layers[index];
        let geometry = network.instruction_set.get_geometry();
        let transposed_row_count =
            if bf16 { layout.column_count.div_ceil(2).next_multiple_of(CACHE_LINE_WORDS) } else { layout.column_count };
        Self {
            bf16_weights: Matrix::new_panel_major(
                if bf16 { layout.get_bias_row() / 2 } else { 0 },
                layout.column_count,
                geometry.panel_width,
            ),
            transposed: Matrix::new_panel_major(
                if index > 0 || network.shape.has_embedding { transposed_row_count } else { 0 },
                layout.get_bias_row(),
                geometry.panel_width,
            ),
            moments: [parameters.zeros_like(), parameters.zeros_like()],
            gradient: parameters.zeros_like(),
        }
    }
}

/// A thread pool task that updates up to [`MAX_PANEL_WIDTH`] weight rows in one panel of one layer.
#[derive(Clone, Copy)]
pub(crate) struct UpdateTask {
    pub layer_index: usize,
    row: usize,
    row_count: usize,
    column: usize,
    width: usize,
}

impl UpdateTask {
    pub fn create_update_tasks(network: &Network) -> Vec<Self> {
        let panel_width = network.instruction_set.get_geometry().panel_width;
        let mut tasks = Vec::new();
        for (layer, PackedLayer { layout, .. }) in network.layers.iter().enumerate() {
            for column in (0..layout.column_count).step_by(panel_width) {
                let width = (layout.column_count - column).min(panel_width);
                let create_task = |row| Self {
                    layer_index: layer,
                    row,
                    row_count: (layout.input_count - row).min(MAX_PANEL_WIDTH),
                    column,
                    width,
                };
                tasks.extend((0..layout.input_count).step_by(MAX_PANEL_WIDTH).map(create_task));
            }
        }
        tasks
    }
}

/// Specifies whether a pass's gradients are accumulated, stored or applied.
#[derive(Clone, Copy)]
pub(crate) struct GradientUpdateOptions<'a> {
    /// Whether to add the gradient stored by earlier passes of this batch.
    pub accumulates: bool,
    /// The optimizer step. If `None`, the gradient is stored instead of applied.
    pub step: Option<&'a StepParams>,
    pub max_change: Option<&'a AtomicU32>,
    /// The number of leading layers whose weight gradients are only stored, because Muon needs them whole.
    pub deferred_layer_count: usize,
}

#[inline(always)]
pub(crate) fn get_parameter_block<'a>(
    pass: &PassContext,
    layer_index: usize,
    block: TileBlock,
    max_change: Option<&'a AtomicU32>,
) -> ParameterBlock<'a> {
    let (parameters, [first_moment, second_moment]) =
        (&pass.network.layers[layer_index].parameters, &pass.layer_states[layer_index].moments);
    let TileBlock { row, row_count: rows, column, width, .. } = block;
    let moments = [first_moment.get_ptr(row, column), second_moment.get_ptr(row, column)];
    ParameterBlock {
        parameters: parameters.get_ptr(row, column),
        moments,
        stride: parameters.stride,
        row_count: rows,
        width,
        max_change,
    }
}

/// Computes the gradient of the parameters in `task` over `row_count` batch rows, and stores or applies it according to
/// `sink`. Must be called after the backward pass.
#[inline(never)]
pub(crate) unsafe fn run_update_task<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    task: UpdateTask,
    next_task: Option<&UpdateTask>,
    row_count: usize,
    sink: GradientUpdateOptions,
) {
    backend.run_with_features(
        #[inline(always)]
        || {
            let layout = &pass.network.layers[task.layer_index].layout;
            let activations = &pass.batch.activations[task.layer_index];
            let (input, delta) =
                (activations.input.get_row_reduction_view::<M>(), activations.delta.get_row_reduction_view::<M>());
            let product = MatrixProduct {
                left: input.get_ptr(0, task.row),
                left_row_stride: 1,
                left_step: input.stride,
                right: delta.get_ptr(0, task.column),
                right_step: delta.stride,
                start: ZEROS.0.as_ptr(),
                depth: row_count.div_ceil(M::PACK),
            };
            let mut buffer = TileBuffer::new();
            let steps = sink
                .step
                .map(|step| step.split_step_for_layer(pass.network.shape.learning_rate_factors, layout.input_count));
            let is_deferred = task.layer_index < sink.deferred_layer_count;
            let weight_step = if is_deferred { None } else { steps.as_ref().map(|[weights, _]| weights) };
            let sink = GradientUpdateOptions { step: weight_step, ..sink };
            let mut row_offset = 0;
            while row_offset < task.row_count {
                let mut block = buffer.create_block(
                    row_offset,
                    get_next_tile_height::<M>(task.row_count - row_offset, task.width),
                    task.column,
                    task.width,
                );
                let mut target_block = block;
                target_block.row += task.row;
                let ParameterBlock { parameters, moments, stride, .. } =
                    get_parameter_block(pass, task.layer_index, target_block, None);
                let is_adam = matches!(sink.step, Some(StepParams { rule: OptimizerStep::Adam { .. }, .. }));
                let starts = if is_adam { [parameters, moments[0], moments[1]] } else { [parameters; 3] }
                    .map(<*mut f32>::cast_const);
                if pass.network.prefetch_tiles {
                    prefetch_block_lines::<M>(pass, task, next_task, target_block, product.depth);
                }
                product.compute_block_with_prefetch(
                    backend,
                    block,
                    pass.network
                        .prefetch_tiles
                        .then_some(PrefetchRanges(starts.map(|start| (start, block.row_count * stride)))),
                );
                block.row = target_block.row;
                apply_gradient(backend, pass, task.layer_index, block, sink);
                row_offset += block.row_count;
            }
            if task.row == 0 {
                let sink = GradientUpdateOptions { step: steps.as_ref().map(|[_, bias_step]| bias_step), ..sink };
                let one = if M::PACK == 2 { f32::from_bits(0x3F80_3F80) } else { 1.0 };
                let block = buffer.create_block(layout.get_bias_row(), 1, task.column, task.width);
                MatrixProduct { left: &one, left_row_stride: 0, left_step: 0, ..product }.compute_block(backend, block);
                apply_gradient(backend, pass, task.layer_index, block, sink);
                if layout.shape.count_slopes() > 0 {
                    let block = buffer.create_block(layout.get_slope_row(), 1, task.column, task.width);
                    block.for_each_vector::<M>(
                        #[inline(always)]
                        |_, column_offset| {
                            let mut sum = backend.splat_f32(0.0);
                            for row in 0..row_count {
                                sum += backend
                                    .load_vector(activations.auxiliary.get_ptr(row, task.column + column_offset));
                            }
                            backend.store_vector(block.get_ptr(0, column_offset), sum);
                        },
                    );
                    apply_gradient(backend, pass, task.layer_index, block, sink);
                }
            }
            if sink.step.is_some() {
                repack_weights_inline(backend, pass.network, pass.layer_states, task);
            }
        },
    )
}

/// Issues write prefetches for the repacked copies of `block`, which are cached by other cores, and read prefetches for
/// a subrange of the inputs of `next_task`, which were written by other cores.
#[inline(always)]
fn prefetch_block_lines<M: SimdBackend>(
    pass: &PassContext,
    task: UpdateTask,
    next_task: Option<&UpdateTask>,
    block: TileBlock,
    depth: usize,
) {
    if M::PACK == 1 {
        return;
    }
    let (state, row_offset) = (&pass.layer_states[task.layer_index], block.row - task.row);
    let paired = state.bf16_weights.get_ptr(block.row / 2, block.column);
    (0..block.row_count / 2 * state.bf16_weights.stride)
        .step_by(CACHE_LINE_WORDS)
        .for_each(|word| prefetch_line_for_write(paired.wrapping_add(word)));
    if task.layer_index > 0 {
        let transposed = state.transposed.get_ptr((task.column + row_offset) / 2, task.row);
        (0..block.row_count / 2 * state.transposed.stride)
            .step_by(CACHE_LINE_WORDS)
            .for_each(|word| prefetch_line_for_write(transposed.wrapping_add(word)));
    }
    if let Some(next) = next_task.filter(|next| next.layer_index != task.layer_index || next.column == 0) {
        let input = pass.batch.activations[next.layer_index].input.get_row_reduction_view::<M>().get_ptr(0, next.row);
        (row_offset * depth..(row_offset + block.row_count) * depth)
            .step_by(CACHE_LINE_WORDS)
            .for_each(|word| prefetch_line_for_read(input.wrapping_add(word)));
    }
}

#[inline(never)]
unsafe fn apply_gradient<M: SimdBackend>(
    backend: M,
    pass: &PassContext,
    layer_index: usize,
    block: TileBlock,
    sink: GradientUpdateOptions,
) {
    backend.run_with_features(
        #[inline(always)]
        move || {
            let sums = *pass.layer_states[layer_index].gradient;
            let origin = sums.get_ptr(block.row, block.column);
            if sink.accumulates {
                block.for_each_vector::<M>(
                    #[inline(always)]
                    |row_offset, column_offset| {
                        backend.store_vector(
                            block.get_ptr(row_offset, column_offset),
                            backend.load_vector(block.get_ptr(row_offset, column_offset))
                                + backend.load_vector(origin.add(row_offset * sums.stride + column_offset)),
                        )
                    },
                );
            }
            match sink.step {
                Some(step) => get_parameter_block(pass, layer_index, block, sink.max_change).apply_step(
                    backend,
                    step,
                    #[inline(always)]
                    |row_offset, column_offset| backend.load_vector(block.get_ptr(row_offset, column_offset)),
                ),
                None => block.for_each_vector::<M>(
                    #[inline(always)]
                    |row_offset, column_offset| {
                        backend.store_vector(
                            origin.add(row_offset * sums.stride + column_offset),
                            backend.load_vector(block.get_ptr(row_offset, column_offset)),
                        )
                    },
                ),
            }
        },
    )
}

/// Repacks the weights of `task` into the layouts that the forward and backward passes read.
#[inline(never)]
pub(crate) unsafe fn repack_weights<M: SimdBackend>(
    backend: M,
    network: &Network,
    layer_states: &[LayerTrainState],
    task: UpdateTask,
) {
    backend.run_with_features(
        #[inline(always)]
        || repack_weights_inline(backend, network, layer_states, task),
    )
}

#[inline(always)]
unsafe fn repack_weights_inline<M: SimdBackend>(
    backend: M,
    network: &Network,
    layer_states: &[LayerTrainState],
    task: UpdateTask,
) {
    let weights = *network.layers[task.layer_index].parameters;
    let (origin, stride) = (weights.get_ptr(task.row, task.column), weights.stride);
    if M::PACK == 2 {
        let paired = layer_states[task.layer_index].bf16_weights.get_ptr(task.row / 2, task.column);
        for pair in 0..task.row_count.div_ceil(2) {
            for column in (0..task.width).step_by(M::LANES) {
                let source = origin.add(2 * pair * stride + column);
                backend.store_vector(
                    paired.add(pair * stride + column),
                    backend.interleave_lanes(
                        backend.pack_bf16(backend.load_vector(source), backend.load_vector(source.add(stride))),
                    ),
                );
            }
        }
    }
    if task.layer_index == 0 && !network.shape.has_embedding {
        return;
    }
    let transposed = *layer_states[task.layer_index].transposed;
    for row in (0..task.row_count).step_by(M::LANES) {
        for column in (0..task.width).step_by(M::LANES * M::PACK) {
            let mut square = [backend.splat_f32(0.0); CACHE_LINE_WORDS];
            for (line, words) in square.iter_mut().enumerate().take(M::LANES) {
                let source = origin.add((row + line) * stride + column);
                *words = backend.load_vector(source);
                if M::PACK == 2 {
                    let second = if column + M::LANES < task.width {
                        backend.load_vector(source.add(M::LANES))
                    } else {
                        backend.splat_f32(0.0)
                    };
                    *words = backend.pack_bf16(*words, second);
                }
            }
            let destination = transposed.get_ptr((task.column + column) / M::PACK, task.row + row);
            for (line, &words) in transpose_square_matrix::<M>(square).iter().enumerate().take(M::LANES) {
                backend.store_vector(destination.add(line * transposed.stride), words);
            }
        }
    }
}

/// Transposes the `LANES` × `LANES` matrix in `square` using log₂ `LANES` perfect shuffles.
#[inline(always)]
fn transpose_square_matrix<M: SimdBackend>(
    mut square: [SimdVector<M>; CACHE_LINE_WORDS],
) -> [SimdVector<M>; CACHE_LINE_WORDS] {
    for _ in 0..M::LANES.ilog2() {
        let before = square;
        for line in 0..M::LANES / 2 {
            (square[2 * line], square[2 * line + 1]) = before[line].interleave(before[line + M::LANES / 2]);
        }
    }
    square
}
