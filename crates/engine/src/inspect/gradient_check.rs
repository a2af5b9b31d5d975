//! Compares the gradients of the production kernels with central differences of the float64 reference network.

#[cfg(test)]
mod tests;

use kernels::{DropoutMasks, LayerParams, OptimizerStep, StepParams, Trainer, TrainingExamples};
use serde::Serialize;
use tables::Result;

use crate::network::head::OutputHead;
use crate::network::reference::{ForwardMode, ReferenceLayer, ReferenceNetwork};
use crate::network::train::{TrainObserver, check_cancelled};
use crate::random::{RngStream, create_rng, sample_rows};

/// The approximate multiply-add budget for finite differences. Parameters are sampled to stay within the budget.
pub(crate) const MULTIPLY_ADD_BUDGET: usize = 2_000_000_000;
/// The norm below which a layer's gradient error is treated as rounding noise.
const NOISE_FLOOR: f64 = 1e-6;

#[derive(Debug, Serialize)]
pub(crate) struct GradientCheckResult {
    pub passed: bool,
    pub relative_error: f64,
    pub tolerance: f64,
    pub layers: Vec<LayerCheckResult>,
}

#[derive(Debug, Serialize)]
pub(crate) struct LayerCheckResult {
    pub layer: usize,
    pub relative_error: f64,
    pub checked: usize,
    /// The number of parameters with a non-differentiable point within ε.
    pub skipped: usize,
    #[serde(skip)]
    squares: [f64; 3],
}

pub(crate) struct GradientCheck<'a> {
    pub head: &'a OutputHead,
    pub examples: &'a TrainingExamples<'a>,
    pub rows: &'a [u32],
    /// The L2 coefficient λ divided by the number of training rows.
    pub l2: f32,
    pub epsilon: f64,
    pub bf16: bool,
    pub seed: u64,
    pub budget: usize,
}

/// Computes the relative error ‖a − n‖ / (‖a‖ + ‖n‖) between the analytic gradient a and the numeric gradient n, from
/// the squared norms of a − n, a and n.
fn compute_relative_error([difference, analytic, numeric]: [f64; 3]) -> f64 {
    if difference == 0.0 { 0.0 } else { difference.sqrt() / (analytic.sqrt() + numeric.sqrt()) }
}

fn flatten_params(layer: &LayerParams) -> impl Iterator<Item = f64> {
    layer.weights.iter().chain(&layer.bias).chain(&layer.slopes).map(|&value| value.into())
}

/// Returns a mutable reference to the parameter of `layer` at `index`, in the order of [`flatten_params`].
fn get_parameter_mut(layer: &mut ReferenceLayer, index: usize) -> &mut f64 {
    let (weight_count, input_count, row_count) = (layer.weights.len(), layer.weights.ncols(), layer.bias.len());
    match index.checked_sub(weight_count) {
        None => &mut layer.weights[[index / input_count, index % input_count]],
        Some(unit) if unit < row_count => &mut layer.bias[unit],
        Some(unit) => &mut layer.slopes[unit - row_count],
    }
}

impl GradientCheck<'_> {
    fn get_masks(&self) -> DropoutMasks {
        DropoutMasks { key: self.seed, strength: 1.0 }
    }

    pub fn run_gradient_check(&self, mut trainer: Trainer, observer: TrainObserver) -> Result<GradientCheckResult> {
        let (shape, before) = (trainer.get_network().get_shape().clone(), trainer.get_network().get_params());
        let analytic = self.compute_analytic_gradient(&mut trainer);
        self.compare_gradients(
            ReferenceNetwork::new(&shape, &before, self.examples.inputs, self.rows, self.get_masks()),
            &analytic,
            observer,
        )
    }

    /// Recovers the gradient, including the penalty and every fused stage, from a production SGD step. `RATE` is 2⁴⁰,
    /// so that the parameter change preserves the gradient's full precision.
    fn compute_analytic_gradient(&self, trainer: &mut Trainer) -> Vec<Vec<f64>> {
        const RATE: f32 = (1u64 << 40) as f32;
        let before = trainer.get_network().get_params();
        let step = StepParams {
            rule: OptimizerStep::Sgd { momentum: 0.0 },
            learning_rate: RATE,
            l2: self.l2,
            masks: self.get_masks(),
        };
        trainer.run_step(self.examples, self.rows, self.rows.len(), &step, &mut || true);
        let recover_gradient = |(before, after)| {
            flatten_params(before)
                .zip(flatten_params(after))
                .map(|(before, after)| (before - after) / f64::from(RATE))
                .collect()
        };
        before.iter().zip(&trainer.get_network().get_params()).map(recover_gradient).collect()
    }

    fn compare_gradients(
        &self,
        mut reference: ReferenceNetwork,
        analytic: &[Vec<f64>],
        observer: TrainObserver,
    ) -> Result<GradientCheckResult> {
        // Rounding to bf16 changes the activation branch of some units, so finite differences use the fixed bf16
        // `branches`.
        let branches = reference.compute_logits(if self.bf16 { ForwardMode::Bf16 } else { ForwardMode::Exact }).1;
        let mode = if self.bf16 { ForwardMode::FixedBranches(&branches) } else { ForwardMode::Exact };
        let cost = 2 * self.rows.len() * (analytic.iter().map(Vec::len).sum::<usize>() + 1000) * analytic.len();
        let per_layer = (self.budget / cost).clamp(12, 1000);
        let mut layers = Vec::new();
        for (index, analytic) in analytic.iter().enumerate() {
            let mut random = create_rng(self.seed, RngStream::Check, index);
            let indices: Vec<u32> = (0..analytic.len() as u32).collect();
            let (weights, biases_and_slopes) = indices.split_at(reference.layers[index].weights.len());
            let mut layer_result =
                LayerCheckResult { layer: index + 1, relative_error: 0.0, checked: 0, skipped: 0, squares: [0.0; 3] };
            for position in [
                sample_rows(weights, per_layer, &mut random),
                sample_rows(biases_and_slopes, per_layer / 3, &mut random),
            ]
            .concat()
            {
                check_cancelled(observer)?;
                let center = *get_parameter_mut(&mut reference.layers[index], position as usize);
                let [above, below] = [self.epsilon, -self.epsilon].map(|shift| {
                    *get_parameter_mut(&mut reference.layers[index], position as usize) = center + shift;
                    reference.compute_objective(self.head, self.examples, self.rows, self.l2.into(), mode)
                });
                *get_parameter_mut(&mut reference.layers[index], position as usize) = center;
                if above.1 != below.1 {
                    layer_result.skipped += 1;
                    continue;
                }
                let (analytic, numeric) = (analytic[position as usize], (above.0 - below.0) / (2.0 * self.epsilon));
                layer_result
                    .squares
                    .iter_mut()
                    .zip([analytic - numeric, analytic, numeric])
                    .for_each(|(sum, value)| *sum += value * value);
                layer_result.checked += 1;
            }
            layers.push(LayerCheckResult {
                relative_error: compute_relative_error(layer_result.squares),
                ..layer_result
            });
        }
        let tolerance = if self.bf16 { 2e-2 } else { 1e-4 };
        let overall = compute_relative_error(std::array::from_fn(|component| {
            layers.iter().map(|layer| layer.squares[component]).sum()
        }));
        // Each layer is also checked separately, because a layer with small gradients contributes little to the overall
        // error.
        let is_within_tolerance =
            |layer: &LayerCheckResult| layer.relative_error < 10.0 * tolerance || layer.squares[0].sqrt() < NOISE_FLOOR;
        let passed = overall < tolerance && layers.iter().all(|layer| layer.checked > 0 && is_within_tolerance(layer));
        Ok(GradientCheckResult { passed, relative_error: overall, tolerance, layers })
    }
}
