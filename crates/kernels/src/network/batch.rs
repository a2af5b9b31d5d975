//! Batch buffers for the activations and gradients of the forward and backward passes.

use fearless_simd::prelude::*;

use super::activation::Activation;
use super::dropout::{DropoutMasks, LayerDropoutMask};
use super::rows::InputMatrix;
use super::update::LayerTrainState;
use super::{Network, PackedLayer, sparse};
use crate::simd::matrix::{CACHE_LINE_WORDS, Matrix, MatrixView};
use crate::simd::tile::{MAX_PANEL_WIDTH, TileBlock};
use crate::simd::{SimdBackend, SimdVector};

/// A matrix of shape (row count, unit count), stored in the layouts required by the matrix product kernel.
pub(crate) struct BatchMatrix {
    /// The row-major layout, for products that reduce over units. In bf16, each word packs two adjacent units.
    pub by_row: Matrix,
    /// The layout for bf16 products that reduce over rows. Each word packs one unit's values from two adjacent rows.
    row_pairs: Matrix,
}

impl BatchMatrix {
    fn new(row_count: usize, column_count: usize, bf16: bool) -> Self {
        let column_count = column_count.next_multiple_of(CACHE_LINE_WORDS);
        match bf16 {
            true => Self {
                by_row: Matrix::new_row_major(row_count, column_count / 2),
                row_pairs: Matrix::new_panel_major(row_count / 2, column_count, MAX_PANEL_WIDTH),
            },
            false => Self { by_row: Matrix::new_row_major(row_count, column_count), row_pairs: Matrix::new_empty() },
        }
    }

    /// Returns the matrix view for products that reduce over rows: `row_pairs` in bf16, otherwise `by_row`.
    #[inline(always)]
    pub fn get_row_reduction_view<M: SimdBackend>(&self) -> MatrixView {
        if M::PACK == 2 { *self.row_pairs } else { *self.by_row }
    }

    /// Stores `value(row, column)` for each vector of `block`, with indices relative to the block's origin. In bf16 the
    /// block starts on an even row, and an odd last row is paired with zeros.
    #[inline(always)]
    pub unsafe fn write_block<M: SimdBackend>(
        &self,
        backend: M,
        block: TileBlock,
        value: impl Fn(usize, usize) -> SimdVector<M>,
    ) {
        let stride = self.by_row.stride;
        let origin = self.by_row.get_ptr(block.row, block.column / M::PACK);
        if M::PACK == 1 {
            return block.for_each_vector::<M>(
                #[inline(always)]
                |row, column| backend.store_vector(origin.add(row * stride + column), value(row, column)),
            );
        }
        let (pairs, pair_stride) = (self.row_pairs.get_ptr(block.row / 2, block.column), self.row_pairs.stride);
        let half_lane_count = M::LANES / 2;
        for pair in 0..block.row_count.div_ceil(2) {
            let row = pair * 2;
            for vector in 0..block.width / M::LANES {
                let column = vector * M::LANES;
                let second = if row + 1 < block.row_count { value(row + 1, column) } else { backend.splat_f32(0.0) };
                let packed = backend.pack_bf16(value(row, column), second);
                let destination = origin.add(row * stride + vector * half_lane_count);
                destination.copy_from_nonoverlapping(packed.as_slice().as_ptr(), half_lane_count);
                destination
                    .add(stride)
                    .copy_from_nonoverlapping(packed.as_slice().as_ptr().add(half_lane_count), half_lane_count);
                backend.store_vector(pairs.add(pair * pair_stride + column), backend.interleave_lanes(packed));
            }
        }
    }
}

/// One layer's activations and gradients for a batch.
pub(crate) struct LayerActivations {
    pub input: BatchMatrix,
    /// The gradient of the loss with respect to the layer's pre-activations.
    pub delta: BatchMatrix,
    /// The derivative of each output with respect to its pre-activation, including dropout. Unused by ReLU.
    pub derivative: Matrix,
    /// For PReLU and blended layers, the derivative of the output with respect to the slope, which the backward pass
    /// overwrites with the loss gradient. For maxout layers, the argmax piece index.
    pub auxiliary: Matrix,
}

pub(crate) struct BatchBuffers {
    /// The maximum row count, rounded up to an even number because bf16 values are packed in pairs.
    pub capacity: usize,
    /// The input rows after one-hot expansion and embedding, before the learned input scales are applied.
    pub expanded: Matrix,
    /// The gradient of the loss with respect to the first layer's inputs. Only used with an embedding.
    pub input_gradient: Matrix,
    pub activations: Vec<LayerActivations>,
    pub logits: Matrix,
    pub sparse: sparse::SparseScratch,
    /// The weighted loss and the squared error Σ(target − output)² of each row.
    pub scores: Matrix,
}

impl BatchBuffers {
    pub fn new(network: &Network, row_count: usize, is_training: bool, bf16: bool) -> Self {
        let capacity = row_count.next_multiple_of(2);
        let get_capacity_if = |needed: bool| if needed { capacity } else { 0 };
        let panel_width = network.instruction_set.get_geometry().panel_width;
        let create_activations = |PackedLayer { layout, .. }: &PackedLayer| {
            let activation = layout.shape.activation;
            let has_auxiliary = layout.shape.count_slopes() > 0 || activation.count_pieces() > 1;
            LayerActivations {
                input: BatchMatrix::new(capacity, layout.input_count, bf16),
                delta: BatchMatrix::new(get_capacity_if(is_training), layout.column_count, bf16),
                derivative: Matrix::new_panel_major(
                    get_capacity_if(is_training && activation != Activation::Relu),
                    layout.width,
                    panel_width,
                ),
                auxiliary: Matrix::new_panel_major(
                    get_capacity_if(is_training && has_auxiliary),
                    layout.width,
                    panel_width,
                ),
            }
        };
        Self {
            capacity,
            expanded: Matrix::new_row_major(get_capacity_if(!network.is_dense), network.shape.count_inputs()),
            input_gradient: Matrix::new_row_major(
                get_capacity_if(is_training && network.shape.has_embedding),
                network.shape.count_inputs(),
            ),
            activations: network.layers.iter().map(create_activations).collect(),
            logits: Matrix::new_row_major(capacity, network.shape.count_outputs()),
            sparse: sparse::SparseScratch::new(network, get_capacity_if(!bf16)),
            scores: Matrix::new_panel_major(get_capacity_if(is_training), 2, 2),
        }
    }
}

/// Scratch memory for inference, reused between calls to avoid allocation.
#[derive(Default)]
pub struct InferenceScratch {
    batch: Option<BatchBuffers>,
    /// The cache key of `batch`: whether rows are dense, and the width of each stage.
    is_dense: bool,
    widths: Vec<usize>,
}

impl InferenceScratch {
    pub(crate) fn get_or_allocate_batch(&mut self, network: &Network, row_count: usize) -> &BatchBuffers {
        let widths = network.layers.iter().map(|layer| layer.layout.input_count).chain([network.shape.count_outputs()]);
        let is_compatible = self.is_dense == network.is_dense && self.widths.iter().copied().eq(widths.clone());
        if !is_compatible || self.batch.as_ref().is_some_and(|batch| batch.capacity < row_count) {
            *self = Self { batch: None, is_dense: network.is_dense, widths: widths.collect() };
        }
        self.batch.get_or_insert_with(|| BatchBuffers::new(network, row_count, false, false))
    }
}

/// The network, buffers and input rows of one forward pass and its optional backward pass.
#[derive(Clone, Copy)]
pub(crate) struct PassContext<'a> {
    pub network: &'a Network,
    /// The training state of each layer. Empty during inference.
    pub layer_states: &'a [LayerTrainState],
    pub batch: &'a BatchBuffers,
    /// The row indices of this pass, followed by the row indices of later passes, which are prefetched.
    pub order: &'a [u32],
    /// The number of entries of `order` that belong to this pass.
    pub row_count: usize,
    pub inputs: &'a InputMatrix,
    /// Whether the forward pass must store derivatives for a backward pass.
    pub is_training: bool,
    pub masks: DropoutMasks,
    /// The batch index of this pass's first row. Non-zero only if the batch is split into multiple passes.
    pub first_row: usize,
}

impl<'a> PassContext<'a> {
    pub fn new_inference(
        network: &'a Network,
        batch: &'a BatchBuffers,
        inputs: &'a InputMatrix,
        order: &'a [u32],
    ) -> Self {
        Self {
            network,
            layer_states: &[],
            batch,
            order,
            row_count: order.len(),
            inputs,
            is_training: false,
            masks: DropoutMasks::NONE,
            first_row: 0,
        }
    }

    /// Returns the dropout mask for the inputs of layer `index`.
    #[inline(always)]
    pub fn get_input_mask(&self, index: usize) -> Option<LayerDropoutMask> {
        let shape = &self.network.shape;
        let probability = if index == 0 { shape.input_dropout } else { shape.layers[index - 1].dropout };
        self.masks.get_stage_mask(probability, index, self.first_row)
    }
}
