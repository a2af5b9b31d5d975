//! Weight initialization.

use std::f32::consts::PI;

use kernels::{
    Activation, FREQUENCY_COUNT, InferenceScratch, InputMatrix, InputSlot, InstructionSet, LayerParams, LayerShape,
    Network, NetworkShape,
};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::config::{HiddenLayer, InitKind, WeightInit};
use crate::random::{RngStream, create_rng, sample_rows};

/// Creates the initial network parameters. `init.layers` must have been validated against `shape`. `frequency_ratio` is
/// the initial scale of a periodic embedding's highest frequency relative to its lowest frequency.
pub(crate) fn create_initial_params(
    shape: &NetworkShape,
    hidden: &[HiddenLayer],
    init: &WeightInit,
    frequency_ratio: f32,
    seed: u64,
) -> Vec<LayerParams> {
    if let Some(layers) = &init.layers {
        return layers.iter().enumerate().map(|(index, layer)| layer.to_layer_params(hidden.get(index))).collect();
    }
    let layer = |(index, (input_count, layer)): (usize, (usize, &LayerShape))| {
        let mut rng = create_rng(seed, RngStream::Weights, index);
        let saturates = matches!(layer.activation, Activation::Sigmoid | Activation::Tanh | Activation::Linear);
        let weight_row_count = layer.unit_count * layer.activation.count_pieces();
        let weights = if matches!(init.kind, InitKind::He | InitKind::OnData)
            || (init.kind == InitKind::ByActivation && !saturates)
        {
            let deviation = (2.0 / input_count as f32).sqrt();
            (0..weight_row_count * input_count).map(|_| rng.sample::<f32, _>(StandardNormal) * deviation).collect()
        } else {
            let range = init.range.unwrap_or_else(|| (6.0 / (input_count + layer.unit_count) as f64).sqrt()) as f32;
            (0..weight_row_count * input_count).map(|_| (rng.random::<f32>() * 2.0 - 1.0) * range).collect()
        };
        LayerParams {
            weights,
            bias: vec![0.0; weight_row_count],
            slopes: hidden.get(index).map_or(Vec::new(), HiddenLayer::create_initial_slopes),
        }
    };
    shape
        .iter_fan_ins()
        .enumerate()
        .map(layer)
        .chain(shape.has_embedding.then(|| create_embedding_params(shape, frequency_ratio, seed)))
        .collect()
}

fn create_embedding_params(shape: &NetworkShape, frequency_ratio: f32, seed: u64) -> LayerParams {
    let (mut rng, mut weights) = (create_rng(seed, RngStream::Weights, shape.layers.len()), Vec::new());
    for &slot in &shape.slots {
        weights.extend((0..slot.count_parameters()).map(|index| match (slot, index / FREQUENCY_COUNT) {
            (InputSlot::Periodic, 0) => {
                rng.sample::<f32, _>(StandardNormal)
                    * 0.1
                    * frequency_ratio.powf(index as f32 / (FREQUENCY_COUNT - 1) as f32)
            }
            (InputSlot::Periodic, 1) => rng.random_range(-PI..PI),
            (InputSlot::Periodic, _) => rng.random_range(-1.0..1.0) / (FREQUENCY_COUNT as f32).sqrt(),
            _ => rng.sample(StandardNormal),
        }));
    }
    LayerParams { weights, bias: vec![1.0; shape.count_inputs()], slopes: Vec::new() }
}

/// Scales each unit's weights so that its pre-activation has variance 1 on a sample of `rows`, and sets its bias so
/// that the pre-activation is 0 at the mean of `MIXED_ROWS` random rows. The outputs start with a mean of 0.
pub(crate) fn apply_data_dependent_init(
    values: &mut [LayerParams],
    shape: &NetworkShape,
    inputs: &InputMatrix,
    rows: &[u32],
    seed: u64,
    instruction_set: InstructionSet,
) {
    const SAMPLE_ROWS: usize = 512;
    const MIXED_ROWS: usize = 5;
    /// The minimum standard deviation of a unit, relative to the layer's typical value. With a low count of distinct
    /// rows, a unit's weights can be nearly orthogonal to the row differences. Scaling such a unit to variance 1 would
    /// multiply dropout noise and the first updates by hundreds in each layer.
    const MIN_RELATIVE_DEVIATION: f32 = 0.25;
    let mut rng = create_rng(seed, RngStream::Weights, shape.layers.len() + 1);
    let rows = sample_rows(rows, SAMPLE_ROWS, &mut rng);
    for index in 0..shape.layers.len() {
        // Build a network truncated at layer `index`, whose logits are that layer's pre-activations.
        let unit_count = values[index].bias.len();
        let linear_layer = LayerShape { unit_count, activation: Activation::Linear, blend: false, dropout: 0.0 };
        let prefix_shape = NetworkShape {
            layers: shape.layers[..index].iter().copied().chain([linear_layer]).collect(),
            ..shape.clone()
        };
        let layer_params = LayerParams { slopes: Vec::new(), ..values[index].clone() };
        let prefix_params = [&values[..index], &[layer_params], &values[shape.layers.len()..]].concat();
        let mut pre_activations = vec![0.0; rows.len() * unit_count];
        Network::new(instruction_set, prefix_shape, &prefix_params).compute_logits(
            inputs,
            &rows,
            &mut InferenceScratch::default(),
            &mut pre_activations,
        );

        let LayerParams { weights, bias, .. } = &mut values[index];
        let fan_in = weights.len() / unit_count;
        let compute_moments = |unit: usize| {
            let unit_values = || pre_activations[unit..].iter().step_by(unit_count);
            let mean = unit_values().sum::<f32>() / rows.len() as f32;
            (mean, unit_values().map(|sum| (sum - mean).powi(2)).sum::<f32>() / rows.len() as f32)
        };
        let (means, variances): (Vec<f32>, Vec<f32>) = (0..unit_count).map(compute_moments).unzip();
        // After the first layer, the inputs and a typical unit's pre-activation both have a variance of about 1.
        let mean_variance = variances.iter().sum::<f32>() / unit_count as f32;
        let typical_deviation = if index == 0 { mean_variance.sqrt() } else { mean_variance.sqrt().max(1.0) };
        for (unit, (weights, bias)) in weights.chunks_mut(fan_in).zip(bias).enumerate() {
            let mean = means[unit];
            let deviation = variances[unit].sqrt().max(MIN_RELATIVE_DEVIATION * typical_deviation);
            let scale = if deviation > 1e-3 { 1.0 / deviation } else { 1.0 };
            weights.iter_mut().for_each(|weight| *weight *= scale);
            let pre_activation_sum: f32 =
                (0..MIXED_ROWS).map(|_| pre_activations[rng.random_range(0..rows.len()) * unit_count + unit]).sum();
            *bias = -scale * if index + 1 < shape.layers.len() { pre_activation_sum / MIXED_ROWS as f32 } else { mean };
        }
    }
}
