//! Measures the gradient norms and the activations of a network's layers on a sample of rows.

use kernels::{Activation, DropoutMasks, InputMatrix, LayerParams, Network, Trainer, TrainingExamples};
use serde::{Deserialize, Serialize};

/// The derivative, relative to its maximum, below which a sigmoid or tanh unit is saturated.
const SATURATED_DERIVATIVE: f32 = 0.04;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GradientStats {
    /// The norm of each layer's weight gradient, from the first hidden layer to the output layer.
    pub gradient_norms: Vec<f64>,
}

impl GradientStats {
    /// Returns a strided sample of `rows`. The target size is `rows.len() * epoch_count / 200`, clamped to 256..=2048.
    pub fn select_sample_rows(rows: &[u32], epoch_count: usize) -> Vec<u32> {
        let sample_size = (rows.len().saturating_mul(epoch_count) / 200).clamp(256, 2048);
        rows.iter().copied().step_by(rows.len().div_ceil(sample_size)).collect()
    }

    pub fn measure_gradients(trainer: &mut Trainer, examples: &TrainingExamples, rows: &[u32]) -> Self {
        let gradients = trainer.compute_gradient(examples, rows, DropoutMasks::NONE);
        let compute_weight_norm = |layer: &LayerParams| {
            layer.weights.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().min(f64::MAX)
        };
        let layer_count = trainer.get_network().get_shape().layers.len();
        Self { gradient_norms: gradients.iter().take(layer_count).map(compute_weight_norm).collect() }
    }
}

/// Statistics with one entry per hidden layer. An entry is 0 for a layer with another activation function.
pub(crate) struct ActivationStats {
    /// The fraction of ReLU units that are 0 on every row.
    pub dead_fractions: Vec<f64>,
    /// The fraction of sigmoid or tanh activations, over all units and rows, that are saturated.
    pub saturated_fractions: Vec<f64>,
    pub row_count: usize,
}

impl ActivationStats {
    pub fn measure_activations(network: &Network, inputs: &InputMatrix, rows: &[u32]) -> Self {
        const MAX_ROWS: usize = 2048;
        let rows: Vec<u32> = rows.iter().copied().step_by(rows.len().div_ceil(MAX_ROWS)).collect();
        let (_, hidden) = network.get_shape().layers.split_last().expect("a network has an output layer");
        let mut is_dead: Vec<_> =
            hidden.iter().map(|layer| vec![layer.activation == Activation::Relu; layer.unit_count]).collect();
        let mut saturated_counts = vec![0; hidden.len()];
        network.visit_activations(inputs, &rows, &mut |layer, activations| {
            is_dead[layer].iter_mut().zip(activations).for_each(|(is_dead, &value)| *is_dead &= value == 0.0);
            let compute_relative_derivative: fn(f32) -> f32 = match hidden[layer].activation {
                Activation::Sigmoid => |value| 4.0 * value * (1.0 - value),
                Activation::Tanh => |value| 1.0 - value * value,
                _ => return,
            };
            saturated_counts[layer] +=
                activations.iter().filter(|&&value| compute_relative_derivative(value) < SATURATED_DERIVATIVE).count();
        });
        let compute_dead_fraction =
            |flags: &Vec<bool>| flags.iter().filter(|&&flag| flag).count() as f64 / flags.len() as f64;
        Self {
            dead_fractions: is_dead.iter().map(compute_dead_fraction).collect(),
            saturated_fractions: saturated_counts
                .iter()
                .zip(hidden)
                .map(|(&count, layer)| count as f64 / (layer.unit_count * rows.len()) as f64)
                .collect(),
            row_count: rows.len(),
        }
    }
}
