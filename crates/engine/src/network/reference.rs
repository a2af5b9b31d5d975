//! A float64 reference network that shares no arithmetic with the kernels, for the gradient check and the tests.

use kernels::{
    Activation, DropoutMasks, FREQUENCY_COUNT, InputSlot, LOOKUP_WIDTH, LayerParams, NetworkShape, PERIODIC_WIDTH,
    TrainingExamples, TrainingTargets,
};
use ndarray::{Array1, Array2};

use super::head::{OutputHead, compute_softplus};

#[derive(Clone)]
pub(crate) struct ReferenceLayer {
    /// The weight matrix, of shape (unit count, input count).
    pub weights: Array2<f64>,
    pub bias: Array1<f64>,
    pub slopes: Array1<f64>,
}

/// For each hidden layer, row and unit: the active branch of a piecewise activation, or the selected maxout piece.
pub(crate) type ActivationBranches = Vec<Array2<usize>>;

/// The precision and activation branch handling of the reference forward pass.
#[derive(Clone, Copy)]
pub(crate) enum ForwardMode<'a> {
    Exact,
    /// The operands of each product are rounded to bf16.
    Bf16,
    /// Each unit uses the activation branch specified in `ActivationBranches`, regardless of its pre-activation.
    FixedBranches(&'a ActivationBranches),
}

pub(crate) struct ReferenceNetwork<'a> {
    shape: &'a NetworkShape,
    /// The dense layers, followed by the optional embedding, whose parameters are stored in `weights` as one row and
    /// whose input scales are stored in `bias`.
    pub layers: Vec<ReferenceLayer>,
    stored_rows: Vec<Vec<f32>>,
    /// The dropout multipliers of each layer's inputs.
    dropout_factors: Vec<Array2<f64>>,
}

impl<'a> ReferenceNetwork<'a> {
    pub fn new(
        shape: &'a NetworkShape,
        values: &[LayerParams],
        stored: &kernels::InputMatrix,
        rows: &[u32],
        masks: DropoutMasks,
    ) -> Self {
        let convert_to_f64 = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Array1<f64>>();
        let count_weight_rows = |index: usize| if index < shape.layers.len() { values[index].bias.len() } else { 1 };
        let create_reference_layer = |(index, values): (usize, &LayerParams)| ReferenceLayer {
            weights: convert_to_f64(&values.weights)
                .into_shape_with_order((count_weight_rows(index), values.weights.len() / count_weight_rows(index)))
                .expect("whole rows"),
            bias: convert_to_f64(&values.bias),
            slopes: convert_to_f64(&values.slopes),
        };

        let dropouts = std::iter::once(shape.input_dropout).chain(shape.layers.iter().map(|layer| layer.dropout));
        let dropout_factors = |(stage, ((input_count, _), dropout))| {
            Array2::from_shape_fn((rows.len(), input_count), |(row, unit)| {
                masks.compute_factor(dropout, stage, row, unit).into()
            })
        };
        Self {
            shape,
            layers: values.iter().enumerate().map(create_reference_layer).collect(),
            stored_rows: rows.iter().map(|&row| stored.get_row(row as usize).to_vec()).collect(),
            dropout_factors: shape.iter_fan_ins().zip(dropouts).enumerate().map(dropout_factors).collect(),
        }
    }

    /// Computes the first layer's inputs, of shape (row count, input count).
    fn compute_inputs(&self) -> Array2<f64> {
        let (embedding, mut inputs) = (self.layers.get(self.shape.layers.len()), Vec::new());
        for row in &self.stored_rows {
            let mut remaining_params = embedding.and_then(|embedding| embedding.weights.as_slice()).unwrap_or_default();
            for (&slot, &value) in self.shape.slots.iter().zip(row) {
                let (params, x) = (
                    remaining_params.split_off(..slot.count_parameters()).expect("each slot has its parameters"),
                    f64::from(value),
                );
                let wave =
                    |wave: usize| (std::f64::consts::TAU * params[wave] * x + params[FREQUENCY_COUNT + wave]).cos();
                let compute_projection = |output: usize| {
                    (0..FREQUENCY_COUNT).map(|k| wave(k) * params[(2 + output) * FREQUENCY_COUNT + k]).sum::<f64>()
                        + params[(2 + PERIODIC_WIDTH) * FREQUENCY_COUNT + output]
                };
                match slot {
                    InputSlot::Value => inputs.push(x),
                    InputSlot::OneHot(category_count) => {
                        inputs.extend((0..category_count).map(|position| f64::from(position as f64 == x)))
                    }
                    InputSlot::Periodic => {
                        inputs.extend([x].into_iter().chain((0..PERIODIC_WIDTH).map(compute_projection)))
                    }
                    InputSlot::Lookup(_) => inputs.extend(
                        (0..LOOKUP_WIDTH)
                            .map(|output| if x < 0.0 { 0.0 } else { params[x as usize * LOOKUP_WIDTH + output] }),
                    ),
                }
            }
        }
        let inputs =
            Array2::from_shape_vec((self.stored_rows.len(), self.shape.count_inputs()), inputs).expect("whole rows");
        embedding.map_or_else(|| inputs.clone(), |embedding| &inputs * &embedding.bias)
    }

    pub fn compute_logits(&self, mode: ForwardMode) -> (Array2<f64>, ActivationBranches) {
        let (mut activations, mut branches) = (self.compute_inputs(), ActivationBranches::new());
        for (index, (layer, shape)) in self.layers.iter().zip(&self.shape.layers).enumerate() {
            activations *= &self.dropout_factors[index];
            let pre_activations = match mode {
                ForwardMode::Bf16 => activations.mapv(to_bf16).dot(&layer.weights.mapv(to_bf16).t()),
                _ => activations.dot(&layer.weights.t()),
            } + &layer.bias;
            let piece_count = shape.activation.count_pieces();
            let select_branch = |(row, unit): (usize, usize)| match shape.activation {
                Activation::Maxout { .. } => (1..piece_count).fold(0, |best, piece| {
                    if pre_activations[[row, unit * piece_count + piece]]
                        > pre_activations[[row, unit * piece_count + best]]
                    {
                        piece
                    } else {
                        best
                    }
                }),
                Activation::Relu | Activation::LeakyRelu { .. } | Activation::Prelu | Activation::Selu => {
                    usize::from(pre_activations[[row, unit]] > 0.0)
                }
                _ => 0,
            };
            let layer_branches = if let ForwardMode::FixedBranches(fixed) = mode {
                fixed[index].clone()
            } else {
                Array2::from_shape_fn((pre_activations.nrows(), shape.unit_count), select_branch)
            };
            activations = Array2::from_shape_fn(layer_branches.dim(), |(row, unit)| {
                let (z, is_positive) = (pre_activations[[row, unit * piece_count]], layer_branches[[row, unit]] == 1);
                let value = match shape.activation {
                    Activation::Maxout { .. } => {
                        pre_activations[[row, unit * piece_count + layer_branches[[row, unit]]]]
                    }
                    Activation::Relu | Activation::LeakyRelu { .. } | Activation::Prelu if is_positive => z,
                    Activation::Relu => 0.0,
                    Activation::LeakyRelu { slope } => f64::from(slope) * z,
                    Activation::Prelu => layer.slopes[unit] * z,
                    Activation::Selu => {
                        1.050_700_987_355_480_5 * if is_positive { z } else { 1.673_263_242_354_377_2 * z.exp_m1() }
                    }
                    Activation::Sigmoid => 1.0 / (1.0 + (-z).exp()),
                    Activation::Tanh => z.tanh(),
                    Activation::Mish => z * compute_softplus(z).tanh(),
                    Activation::Gelu => 0.5 * z * (1.0 + libm::erf(z / std::f64::consts::SQRT_2)),
                    Activation::Linear => z,
                };
                if shape.blend { z + layer.slopes[unit] * (value - z) } else { value }
            });
            branches.push(layer_branches);
        }
        (activations, branches)
    }

    /// Computes the mean weighted loss, plus `l2` / 2 · ΣW².
    pub fn compute_objective(
        &self,
        head: &OutputHead,
        examples: &TrainingExamples,
        rows: &[u32],
        l2: f64,
        mode: ForwardMode,
    ) -> (f64, ActivationBranches) {
        let (logits, branches) = self.compute_logits(mode);
        let mut scratch = vec![0.0; logits.ncols()];
        let compute_weighted_loss = |(logits, &row): (ndarray::ArrayView1<f64>, &u32)| {
            let row = row as usize;
            let target = |output: usize| match examples.targets {
                TrainingTargets::Classes(classes) => f64::from(classes[row] as usize == output),
                TrainingTargets::Values(values) => values.get_row(row)[output].into(),
            };
            head.compute_row_loss(&logits.to_vec(), target, &mut scratch)
                * examples.weights.map_or(1.0, |weights| weights[row].into())
        };
        let mean = logits.rows().into_iter().zip(rows).map(compute_weighted_loss).sum::<f64>() / rows.len() as f64;
        let squared_weight_sum: f64 = self.layers[..self.shape.layers.len()]
            .iter()
            .filter(|_| l2 > 0.0)
            .flat_map(|layer| &layer.weights)
            .map(|weight| weight * weight)
            .sum();
        (mean + l2 / 2.0 * squared_weight_sum, branches)
    }
}

/// Rounds `value` to the nearest bf16 value, with ties to even.
fn to_bf16(value: f64) -> f64 {
    let bits = (value as f32).to_bits();
    f32::from_bits(bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) & 0xFFFF_0000).into()
}
