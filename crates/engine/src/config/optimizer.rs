//! Optimizers and learning rate schedules.

use kernels::OptimizerStep;
use serde::{Deserialize, Serialize};
use tables::Result;
use utoipa::ToSchema;

use super::{ValueBounds, reject_inapplicable_field};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OptimizerKind {
    Sgd,
    Adam,
    /// Muon for the hidden layers' weights, and Adam for all other parameters.
    Muon,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OptimizerRequest {
    pub kind: Option<OptimizerKind>,
    pub learning_rate: Option<f64>,
    /// Only for `sgd` and `muon`.
    pub momentum: Option<f64>,
    pub beta1: Option<f64>,
    pub beta2: Option<f64>,
    pub epsilon: Option<f64>,
    /// Only for `adam` and `muon`: decoupled, and applied to weights only.
    pub weight_decay: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Optimizer {
    Sgd { learning_rate: f64, momentum: f64 },
    Adam { learning_rate: f64, beta1: f64, beta2: f64, epsilon: f64, weight_decay: f64 },
    Muon { learning_rate: f64, momentum: f64, beta1: f64, beta2: f64, epsilon: f64, weight_decay: f64 },
}

impl OptimizerRequest {
    pub fn resolve_optimizer(self) -> Result<Optimizer> {
        let resolve_field = |bounds: ValueBounds, name: &str, value: Option<f64>, default| {
            bounds.check_value(&format!("optimizer.{name}"), value.unwrap_or(default))
        };
        if self.kind == Some(OptimizerKind::Sgd) {
            for (name, value) in [
                ("beta1", self.beta1),
                ("beta2", self.beta2),
                ("epsilon", self.epsilon),
                ("weight_decay", self.weight_decay),
            ] {
                reject_inapplicable_field(value.is_some(), &format!("optimizer.{name}"), "adam and muon")?;
            }
            return Ok(Optimizer::Sgd {
                learning_rate: resolve_field(ValueBounds::Positive, "learning_rate", self.learning_rate, 0.01)?,
                momentum: resolve_field(ValueBounds::BelowOne, "momentum", self.momentum, 0.0)?,
            });
        }
        let learning_rate = resolve_field(ValueBounds::Positive, "learning_rate", self.learning_rate, 0.001)?;
        let beta1 = resolve_field(ValueBounds::BelowOne, "beta1", self.beta1, 0.9)?;
        let beta2 = resolve_field(ValueBounds::BelowOne, "beta2", self.beta2, 0.999)?;
        let epsilon = resolve_field(ValueBounds::NotNegative, "epsilon", self.epsilon, 1e-8)?;
        let weight_decay = resolve_field(ValueBounds::NotNegative, "weight_decay", self.weight_decay, 0.0)?;
        if self.kind == Some(OptimizerKind::Muon) {
            let momentum = resolve_field(ValueBounds::BelowOne, "momentum", self.momentum, 0.9)?;
            return Ok(Optimizer::Muon { learning_rate, momentum, beta1, beta2, epsilon, weight_decay });
        }
        reject_inapplicable_field(self.momentum.is_some(), "optimizer.momentum", "the kind sgd or muon")?;
        Ok(Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay })
    }
}

impl Optimizer {
    pub fn get_learning_rate(self) -> f64 {
        let (Self::Sgd { learning_rate, .. } | Self::Adam { learning_rate, .. } | Self::Muon { learning_rate, .. }) =
            self;
        learning_rate
    }

    pub fn get_muon_momentum(self) -> Option<f32> {
        if let Self::Muon { momentum, .. } = self { Some(momentum as f32) } else { None }
    }

    /// Returns the number of optimizer state values (moments) per parameter.
    pub fn count_moments(self) -> usize {
        if let Self::Sgd { momentum, .. } = self { usize::from(momentum != 0.0) } else { 2 }
    }

    pub fn with_learning_rate(mut self, rate: f64) -> Self {
        let (Self::Sgd { learning_rate, .. } | Self::Adam { learning_rate, .. } | Self::Muon { learning_rate, .. }) =
            &mut self;
        *learning_rate = rate;
        self
    }

    /// Returns the optimizer coefficients for the next step, and updates `powers` (β₁ᵗ and β₂ᵗ, initially 1).
    #[inline]
    pub fn prepare_next_step(self, powers: &mut [f64; 2], decay_factor: f64) -> OptimizerStep {
        match self {
            Self::Sgd { momentum, .. } => OptimizerStep::Sgd { momentum: momentum as f32 },
            Self::Adam { beta1, beta2, epsilon, weight_decay, .. }
            | Self::Muon { beta1, beta2, epsilon, weight_decay, .. } => {
                *powers = [powers[0] * beta1, powers[1] * beta2].map(|power| if power < 1e-20 { 0.0 } else { power });
                let corrections = [1.0 / (1.0 - powers[0]), 1.0 / (1.0 - powers[1]).sqrt()].map(|value| value as f32);
                let [beta1, beta2, epsilon, weight_decay] =
                    [beta1, beta2, epsilon, weight_decay * decay_factor].map(|value| value as f32);
                OptimizerStep::Adam { beta1, beta2, epsilon, weight_decay, corrections }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LearningRateSchedule {
    Constant,
    Cosine,
    /// `cosine`, after a linear warm-up over the first 5% of the steps.
    WarmupCosine,
    /// A cyclic learning rate schedule of four cosine cycles, whose period doubles after each cycle.
    Waves,
}

impl LearningRateSchedule {
    /// The learning rate multiplier at `progress`, the completed fraction of the run from 0 to 1.
    #[inline]
    pub fn compute_rate_factor(self, progress: f64) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Cosine => 0.5 * (1.0 + (std::f64::consts::PI * progress).cos()),
            Self::WarmupCosine => Self::Cosine.compute_rate_factor(progress) * (progress / 0.05).clamp(0.02, 1.0),
            // The factor is clamped to at least 0.002, so that a single-step run still updates the weights.
            Self::Waves => (0.5 * (1.0 - (std::f64::consts::TAU * (1.0 + 15.0 * progress).log2()).cos())).max(0.002),
        }
    }
}
