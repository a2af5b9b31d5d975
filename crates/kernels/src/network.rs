//! A network's shape and parameters, stored in the layout that the tile kernels read.

pub(crate) mod activation;
pub(crate) mod batch;
pub(crate) mod dropout;
pub(crate) mod embedding;
pub(crate) mod forward;
pub(crate) mod gather;
pub(crate) mod optimizer;
pub(crate) mod rows;
pub(crate) mod sparse;
pub(crate) mod update;

use self::activation::Activation;
use self::batch::{BatchBuffers, InferenceScratch, PassContext};
use self::embedding::InputEmbedding;
use self::rows::{InputMatrix, InputSlot};
use crate::simd::matrix::{CACHE_LINE_WORDS, Matrix};
use crate::simd::{InstructionSet, TileGeometry, with_machine};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerShape {
    pub unit_count: usize,
    pub activation: Activation,
    /// Whether each SELU or Mish unit outputs z + α (f(z) − z), where z is the pre-activation and α is learned.
    pub blend: bool,
    pub dropout: f32,
}

impl LayerShape {
    /// Returns the number of learned PReLU slopes or blend coefficients α.
    #[inline(always)]
    pub fn count_slopes(&self) -> usize {
        if self.blend || self.activation == Activation::Prelu { self.unit_count } else { 0 }
    }
}

/// Multipliers of Adam's learning rate for each kind of parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LearningRateFactors {
    /// A layer's weights use the multiplier √(`fan_in` / input count). The weight decay is unaffected.
    pub fan_in: f32,
    /// The learning rate multiplier for biases and slopes.
    pub bias_and_slope: f32,
    /// The learning rate multipliers for input scales, numeric embeddings and categorical embeddings.
    pub embedding: [f32; 3],
}

/// A network's architecture. The last layer is linear and outputs the logits.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkShape {
    pub slots: Vec<InputSlot>,
    pub input_dropout: f32,
    pub layers: Vec<LayerShape>,
    /// Whether the inputs pass through an embedding stage, whose parameters follow the layer parameters.
    pub has_embedding: bool,
    pub learning_rate_factors: Option<LearningRateFactors>,
}

impl NetworkShape {
    pub fn count_inputs(&self) -> usize {
        self.slots.iter().map(|slot| slot.count_inputs()).sum()
    }

    pub fn count_outputs(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.unit_count)
    }

    /// Yields each layer with its input count.
    pub fn iter_fan_ins(&self) -> impl Iterator<Item = (usize, &LayerShape)> {
        std::iter::once(self.count_inputs()).chain(self.layers.iter().map(|layer| layer.unit_count)).zip(&self.layers)
    }

    pub fn count_parameters(&self) -> usize {
        let count_layer_parameters = |(input_count, layer): (usize, &LayerShape)| {
            input_count
                .saturating_add(1)
                .saturating_mul(layer.unit_count)
                .saturating_mul(layer.activation.count_pieces())
        };
        let embedding_parameter_count = if self.has_embedding {
            self.count_inputs() + self.slots.iter().map(|slot| slot.count_parameters()).sum::<usize>()
        } else {
            0
        };
        self.iter_fan_ins().map(count_layer_parameters).fold(embedding_parameter_count, usize::saturating_add)
    }
}

/// One layer's parameters, or their gradients, unpadded and in row-major order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LayerParams {
    /// The row-major weight matrix, with one row per unit, or one row per piece in a maxout layer.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
    /// One slope per unit of a PReLU or blended layer. Empty for other layers.
    pub slopes: Vec<f32>,
}

/// The mapping from a layer's units to the columns of its parameter matrix.
#[derive(Clone, Copy)]
pub(crate) struct LayerLayout {
    pub shape: LayerShape,
    pub input_count: usize,
    /// The unit count, padded to a multiple of the vector length.
    pub width: usize,
    /// The column stride between maxout pieces. Each piece starts on a panel boundary.
    pub piece_stride: usize,
    pub column_count: usize,
}

impl LayerLayout {
    fn new(input_count: usize, shape: LayerShape, geometry: TileGeometry) -> Self {
        let width = shape.unit_count.next_multiple_of(geometry.lane_count);
        let piece_stride = shape.unit_count.next_multiple_of(geometry.panel_width);
        Self {
            shape,
            input_count,
            width,
            piece_stride,
            column_count: piece_stride * (shape.activation.count_pieces() - 1) + width,
        }
    }

    /// Returns the column count without the trailing padding.
    pub fn count_used_columns(&self) -> usize {
        self.column_count - self.width + self.shape.unit_count
    }

    pub fn count_weight_rows(&self) -> usize {
        self.shape.unit_count * self.shape.activation.count_pieces()
    }

    fn get_column_index(&self, row: usize) -> usize {
        let piece_count = self.shape.activation.count_pieces();
        row % piece_count * self.piece_stride + row / piece_count
    }

    /// Returns the index of the bias row. The parameter matrix contains one row per input, zero padding up to a
    /// multiple of `CACHE_LINE_WORDS` rows, the bias row and the slope row. Gradients and moments use the same layout.
    pub fn get_bias_row(&self) -> usize {
        self.input_count.next_multiple_of(CACHE_LINE_WORDS)
    }

    pub fn get_slope_row(&self) -> usize {
        self.get_bias_row() + 1
    }

    fn pack_params(&self, values: &LayerParams, geometry: TileGeometry) -> Matrix {
        let sizes = (values.weights.len(), values.bias.len(), values.slopes.len());
        assert_eq!(
            sizes,
            (self.count_weight_rows() * self.input_count, self.count_weight_rows(), self.shape.count_slopes()),
            "the values fit the layer"
        );
        let matrix = Matrix::new_panel_major(self.get_slope_row() + 1, self.column_count, geometry.panel_width);
        // SAFETY: `matrix` is not shared yet, and the row and column indices are in bounds.
        unsafe {
            for (row, weights) in values.weights.chunks(self.input_count).enumerate() {
                let column = self.get_column_index(row);
                weights.iter().enumerate().for_each(|(input, &weight)| *matrix.get_ptr(input, column) = weight);
                *matrix.get_ptr(self.get_bias_row(), column) = values.bias[row];
            }
            values
                .slopes
                .iter()
                .enumerate()
                .for_each(|(unit, &slope)| *matrix.get_ptr(self.get_slope_row(), unit) = slope);
        }
        matrix
    }

    /// Converts `matrix` to row-major `LayerParams`. `matrix` must have this layout and must not be written
    /// concurrently.
    pub unsafe fn unpack_params(&self, matrix: &Matrix) -> LayerParams {
        let mut weights = Vec::with_capacity(self.count_weight_rows() * self.input_count);
        let columns = (0..self.count_weight_rows()).map(|row| self.get_column_index(row));
        for column in columns.clone() {
            weights.extend((0..self.input_count).map(|input| *matrix.get_ptr(input, column)));
        }
        let bias = columns.map(|column| *matrix.get_ptr(self.get_bias_row(), column)).collect();
        LayerParams {
            weights,
            bias,
            slopes: (0..self.shape.count_slopes()).map(|unit| *matrix.get_ptr(self.get_slope_row(), unit)).collect(),
        }
    }
}

pub(crate) struct PackedLayer {
    pub layout: LayerLayout,
    pub parameters: Matrix,
}

/// A network that supports inference. Only the owning `Trainer` mutates the parameters.
pub struct Network {
    pub(crate) instruction_set: InstructionSet,
    pub(crate) shape: NetworkShape,
    /// Whether `InputMatrix` rows are passed to the first layer directly, without one-hot expansion or embedding.
    pub(crate) is_dense: bool,
    /// Whether the parameter count is large enough to benefit from prefetching in the tile kernel. `prefetch_sparse`
    /// is the equivalent flag for the sparse kernel, which is load-bound.
    pub(crate) prefetch_tiles: bool,
    pub(crate) prefetch_sparse: bool,
    pub(crate) layers: Vec<PackedLayer>,
    pub(crate) embedding: Option<InputEmbedding>,
}

impl Network {
    pub fn new(instruction_set: InstructionSet, shape: NetworkShape, values: &[LayerParams]) -> Self {
        assert_eq!(shape.layers.len() + usize::from(shape.has_embedding), values.len(), "each stage has values");
        assert!(
            shape.has_embedding
                || shape.slots.iter().all(|slot| matches!(slot, InputSlot::Value | InputSlot::OneHot(_))),
            "embeddings need their stage"
        );
        assert_eq!(shape.layers.last().map(|last| last.activation), Some(Activation::Linear), "logits are linear");
        let geometry = instruction_set.get_geometry();
        let layer = |((input_count, layer), values): ((usize, &LayerShape), &LayerParams)| {
            assert!(
                input_count > 0 && layer.unit_count > 0 && layer.activation.count_pieces() > 0,
                "no layer is empty"
            );
            assert!(
                !layer.blend || matches!(layer.activation, Activation::Selu | Activation::Mish),
                "only SELU and Mish blend"
            );
            let layout = LayerLayout::new(input_count, *layer, geometry);
            PackedLayer { parameters: layout.pack_params(values, geometry), layout }
        };
        let layers = shape.iter_fan_ins().zip(values).map(layer).collect();
        Self {
            instruction_set,
            prefetch_tiles: shape.count_parameters() > 30_000,
            prefetch_sparse: shape.count_parameters() > 200_000,
            is_dense: !shape.has_embedding && shape.slots.iter().all(|&slot| slot == InputSlot::Value),
            embedding: shape.has_embedding.then(|| InputEmbedding::new(&shape, &values[shape.layers.len()])),
            shape,
            layers,
        }
    }

    /// Returns a network of the same shape with the parameters `values`.
    pub fn with_params(&self, values: &[LayerParams]) -> Self {
        Self::new(self.instruction_set, self.shape.clone(), values)
    }

    pub fn get_shape(&self) -> &NetworkShape {
        &self.shape
    }

    pub fn get_params(&self) -> Vec<LayerParams> {
        // SAFETY: training requires an exclusive borrow of the `Trainer`, so the parameters are not written
        // concurrently.
        unsafe { self.unpack_params(self.iter_matrices()) }
    }

    /// Yields each layer's parameter matrix, then the embedding's parameter matrix, if any.
    pub(crate) fn iter_matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.layers
            .iter()
            .map(|layer| &layer.parameters)
            .chain(self.embedding.iter().map(|embedding| &embedding.parameters))
    }

    pub(crate) fn iter_matrices_mut(&mut self) -> impl Iterator<Item = &mut Matrix> {
        self.layers
            .iter_mut()
            .map(|layer| &mut layer.parameters)
            .chain(self.embedding.iter_mut().map(|embedding| &mut embedding.parameters))
    }

    /// Converts `matrices` to row-major `LayerParams`. `matrices` must have the layouts of [`Network::iter_matrices`]
    /// and must not be written concurrently.
    pub(crate) unsafe fn unpack_params<'a>(&self, mut matrices: impl Iterator<Item = &'a Matrix>) -> Vec<LayerParams> {
        let mut values: Vec<_> =
            self.layers.iter().zip(&mut matrices).map(|(layer, matrix)| layer.layout.unpack_params(matrix)).collect();
        values.extend(
            self.embedding.iter().zip(matrices).map(|(embedding, matrix)| embedding.unpack_params(&self.shape, matrix)),
        );
        values
    }

    /// Copies the parameters into `copy`, allocating it first if it is `None`.
    pub fn copy_params_into(&self, copy: &mut Option<Self>) {
        let copy = copy.get_or_insert_with(|| {
            let create_zeroed_layer =
                |layer: &PackedLayer| PackedLayer { layout: layer.layout, parameters: layer.parameters.zeros_like() };
            Self {
                shape: self.shape.clone(),
                layers: self.layers.iter().map(create_zeroed_layer).collect(),
                embedding: self.embedding.as_ref().map(InputEmbedding::zeros_like),
                ..*self
            }
        });
        for (destination, source) in copy.iter_matrices_mut().zip(self.iter_matrices()) {
            // SAFETY: training requires an exclusive borrow of the `Trainer`, so `source` is not written concurrently.
            destination.as_words_mut().copy_from_slice(unsafe { source.as_words() });
        }
    }

    /// Moves each parameter by `fraction` of its difference to the parameter in `target`, which has the same shape.
    pub fn interpolate_params(&mut self, target: &Self, fraction: f32) {
        for (matrix, target_matrix) in self.iter_matrices_mut().zip(target.iter_matrices()) {
            // SAFETY: as in `copy_params_into`.
            for (value, target_value) in matrix.as_words_mut().iter_mut().zip(unsafe { target_matrix.as_words() }) {
                *value += fraction * (target_value - *value);
            }
        }
    }

    /// Returns the first layer's input vector for `row`, after one-hot expansion, embedding and scaling.
    pub fn compute_first_layer_inputs(&self, inputs: &InputMatrix, row: u32) -> Vec<f32> {
        let (rows, batch) = ([row], BatchBuffers::new(self, 1, false, false));
        assert_eq!(inputs.get_width(), self.shape.slots.len(), "sizes agree");
        inputs.check_bounds(&rows);
        let pass = PassContext::new_inference(self, &batch, inputs, &rows);
        // SAFETY: `batch` was allocated for this network and one row, and `row` is in bounds.
        unsafe {
            with_machine!(self.instruction_set, backend => gather::gather_rows(backend, &pass, 0..1));
            std::slice::from_raw_parts(batch.activations[0].input.by_row.get_ptr(0, 0), self.shape.count_inputs())
                .to_vec()
        }
    }

    /// Computes the f32 logits of `rows` into `logits`. Each row's result is bitwise independent of the other rows.
    pub fn compute_logits(
        &self,
        inputs: &InputMatrix,
        rows: &[u32],
        scratch: &mut InferenceScratch,
        logits: &mut [f32],
    ) {
        let output_count = self.shape.count_outputs();
        assert_eq!(logits.len(), rows.len() * output_count, "sizes agree");
        self.run_inference(inputs, rows, scratch, |batch, batch_row, index| {
            // SAFETY: `batch_row` is a row of `batch`, and has `output_count` logits.
            let row_logits = unsafe { std::slice::from_raw_parts(batch.logits.get_ptr(batch_row, 0), output_count) };
            logits[index * output_count..][..output_count].copy_from_slice(row_logits);
        });
    }

    /// Calls `visit` with the index and the activations of each hidden layer, for each of `rows`.
    pub fn visit_activations(&self, inputs: &InputMatrix, rows: &[u32], visit: &mut dyn FnMut(usize, &[f32])) {
        self.run_inference(inputs, rows, &mut InferenceScratch::default(), |batch, batch_row, _| {
            for (layer_index, (layer, next)) in self.shape.layers.iter().zip(&batch.activations[1..]).enumerate() {
                // SAFETY: `batch_row` is a row of `batch`, and the next layer has an input for each unit of `layer`.
                visit(layer_index, unsafe {
                    std::slice::from_raw_parts(next.input.by_row.get_ptr(batch_row, 0), layer.unit_count)
                });
            }
        });
    }

    /// Runs the forward pass on `rows` in chunks. Calls `read_row` for each row with the chunk's buffers, the row's
    /// index in these buffers, and its index in `rows`.
    #[inline(always)]
    fn run_inference(
        &self,
        inputs: &InputMatrix,
        rows: &[u32],
        scratch: &mut InferenceScratch,
        mut read_row: impl FnMut(&BatchBuffers, usize, usize),
    ) {
        const CHUNK_ROWS: usize = 96;
        assert_eq!(inputs.get_width(), self.shape.slots.len(), "sizes agree");
        inputs.check_bounds(rows);
        let batch = scratch.get_or_allocate_batch(self, rows.len().min(CHUNK_ROWS));
        for (chunk_index, rows) in rows.chunks(CHUNK_ROWS).enumerate() {
            let pass = PassContext::new_inference(self, batch, inputs, rows);
            // SAFETY: `batch` was allocated for this network and this row count, and `rows` are in bounds.
            unsafe {
                with_machine!(self.instruction_set, backend => {
                    gather::gather_rows(backend, &pass, 0..rows.len());
                    forward::run_forward_pass(backend, &pass, 0..rows.len());
                });
            }
            (0..rows.len()).for_each(|batch_row| read_row(batch, batch_row, chunk_index * CHUNK_ROWS + batch_row));
        }
    }
}
