//! Detects optimization problems: vanishing gradients, dead or saturated units, an unstable loss and a local minimum.

use serde_json::json;

use super::GradientMeasurement;
use super::advice::{
    TuningRecommendation, create_layer_overrides, create_recommendation, round_to_two_significant_digits,
};
use crate::config::{Activation, HiddenLayer, ScalingMethod, TrainSettings};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::encoding::compute_mean;
use crate::network::layer_stats::ActivationStats;

/// The ratio of the first layer's gradient norm to the last layer's below which gradients are reported as vanishing.
const VANISHING_GRADIENT_RATIO: f64 = 2e-3;
/// The corresponding ratio for a network with sigmoid or tanh layers that underfits.
const STALLED_GRADIENT_RATIO: f64 = 0.03;
const DEAD_UNIT_FRACTION: f64 = 0.4;
const SATURATED_FRACTION: f64 = 0.7;
/// The maximum width of a layer at which local minima are common.
const MAX_NARROW_UNITS: usize = 4;

fn reduce_learning_rate(settings: &TrainSettings) -> f64 {
    round_to_two_significant_digits(settings.optimizer.get_learning_rate() / 10.0)
}

fn can_saturate(layer: &HiddenLayer) -> bool {
    matches!(layer.activation, Activation::Sigmoid | Activation::Tanh)
}

pub(super) fn detect_vanishing_gradients(
    gradients: &GradientMeasurement,
    settings: &TrainSettings,
    is_poor_fit: bool,
) -> Option<TuningRecommendation> {
    let [first, _, .., last] = gradients.norms[..] else { return None };
    let is_stalled = is_poor_fit && settings.hidden.iter().any(can_saturate);
    if first >= last * if is_stalled { STALLED_GRADIENT_RATIO } else { VANISHING_GRADIENT_RATIO } {
        return None;
    }
    let mut overrides = create_layer_overrides(settings, |layer| {
        if can_saturate(&layer) { HiddenLayer { activation: Activation::Relu, ..layer } } else { layer }
    });
    if settings.init.is_some() {
        overrides["init"] = json!({"kind": "he"});
    }
    let detail = format!(
        "The gradients vanish: at epoch {}, their norm is {last:.1e} at the output and {first:.1e} in the first layer. Set `activation` to relu with `init` he, or use fewer layers.",
        gradients.epoch
    );
    Some(create_recommendation("vanishing_gradients", detail, overrides))
}

/// Unscaled inputs are reported for any fit. Otherwise, saturation is reported only if `is_poor_fit`, because the units
/// of a network that separates its classes saturate too.
pub(super) fn detect_saturated_units(
    activations: &ActivationStats,
    settings: &TrainSettings,
    has_large_inputs: bool,
    is_poor_fit: bool,
) -> Option<TuningRecommendation> {
    let (layer, fraction) =
        activations.saturated_fractions.iter().enumerate().find(|&(_, &fraction)| fraction >= SATURATED_FRACTION)?;
    let symptom = format!(
        "The units of hidden layer {} are saturated: {:.0}% of their activations have almost no gradient.",
        layer + 1,
        fraction * 100.0
    );
    let rate = reduce_learning_rate(settings);
    let (remedy, overrides) = if has_large_inputs && layer == 0 && settings.scaling == Some(ScalingMethod::None) {
        ("Scale the inputs: set `scaling` to standard.".into(), json!({"scaling": "standard"}))
    } else if is_poor_fit {
        let remedy = format!("Lower `optimizer.learning_rate` to {rate}, or start from smaller weights.");
        (remedy, json!({"optimizer": settings.optimizer.with_learning_rate(rate)}))
    } else {
        return None;
    };
    Some(create_recommendation("saturated_units", format!("{symptom} {remedy}"), overrides))
}

/// Whether the training loss of a long run fell by under 3% in its last fifth.
pub(super) fn has_plateau(train: &[f64]) -> bool {
    train.len() >= 100 && train[train.len() - 1] > 0.97 * train[train.len() * 4 / 5]
}

/// Applies to a network that underfits with a training loss on a plateau.
pub(super) fn detect_local_minimum(loss: f64, settings: &TrainSettings) -> Option<TuningRecommendation> {
    let is_narrow = settings.hidden.iter().any(|layer| layer.units <= MAX_NARROW_UNITS);
    let seed = settings.seed.wrapping_add(1);
    let mut overrides = json!({"seed": seed});
    if settings.init.as_ref()?.layers.is_some() {
        overrides["init"] = json!({"kind": "by_activation"});
    }
    let detail = format!(
        "The training loss stopped falling at {loss:.3}, which suggests a local minimum. Try another `seed`, such as {seed}, or more units."
    );
    (is_narrow && settings.l2 == 0.0).then(|| create_recommendation("local_minimum", detail, overrides))
}

pub(super) fn detect_dead_units(
    activations: &ActivationStats,
    settings: &TrainSettings,
) -> Option<TuningRecommendation> {
    let (layer, dead_fraction) =
        activations.dead_fractions.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let rate = reduce_learning_rate(settings);
    let mut overrides = create_layer_overrides(settings, |layer| {
        if layer.activation == Activation::Relu {
            HiddenLayer { activation: Activation::LeakyRelu, ..layer }
        } else {
            layer
        }
    });
    overrides["optimizer"] = json!(settings.optimizer.with_learning_rate(rate));
    let detail = format!(
        "{:.0}% of the ReLU units in hidden layer {} are dead: they are 0 on every row. Lower `optimizer.learning_rate` to {rate}, or set `activation` to leaky_relu.",
        dead_fraction * 100.0,
        layer + 1
    );
    (dead_fraction >= DEAD_UNIT_FRACTION && (activations.row_count >= MIN_RELIABLE_ROWS || dead_fraction == 1.0))
        .then(|| create_recommendation("dead_units", detail, overrides))
}

pub(super) fn detect_unstable_loss(
    train: &[f64],
    initial_loss: f64,
    baseline: f64,
    settings: &TrainSettings,
) -> Option<TuningRecommendation> {
    let second_half = &train[train.len() / 2..];
    let increases: Vec<f64> =
        second_half.windows(2).map(|pair| pair[1] - pair[0]).filter(|&change| change > 0.0).collect();
    let oscillates = increases.len() >= 2
        && increases.len() * 4 >= second_half.len()
        && compute_mean(&increases) > (0.05 * compute_mean(second_half)).max(0.02 * baseline);
    let explodes = train.iter().any(|&loss| loss > 3.0 * initial_loss.max(baseline));
    let (code, symptom) = if oscillates {
        ("oscillating_loss", "oscillates from epoch to epoch")
    } else {
        ("exploding_loss", "explodes to over 3 times its initial value")
    };
    let rate = reduce_learning_rate(settings);
    let detail =
        format!("The training loss {symptom}. Lower `optimizer.learning_rate` to {rate}, or set `schedule` to cosine.");
    (oscillates || explodes)
        .then(|| create_recommendation(code, detail, json!({"optimizer": settings.optimizer.with_learning_rate(rate)})))
}
