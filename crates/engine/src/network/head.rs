//! A model's output head: converts logits to probabilities, labels and regression values, and computes the loss.

use kernels::{InputMatrix, TrainingObjective, TrainingTargets};
use serde::{Deserialize, Serialize};
use tables::{DataError, Result, compute_category_key, format_excerpt};

use crate::config::objective::resolve_objective;
use crate::config::{
    LossFunction, OutputActivation, ScalingMethod, TaskKind, TrainSettings, ValueBounds, reject_inapplicable_field,
};
use crate::data::encoding::{LabelLookup, ScaleParams};
use crate::data::targets::{TargetColumns, TargetValues};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OutputHead {
    pub task: TaskKind,
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The positive class, if there are two classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub positive: Option<String>,
    pub output: OutputActivation,
    pub loss: LossFunction,
    /// The scaling parameters (center and spread) of each regression target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub target_scales: Vec<ScaleParams>,
    /// The mean training target of each output, which is the baseline's constant prediction.
    pub baseline: Vec<f64>,
    /// The training weight of each class, if the classes were weighted. The predicted label maximizes weight ×
    /// probability.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub class_weights: Vec<f64>,
    /// For each regression target, whether its predictions are clamped at 0. Empty if none are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub non_negative: Vec<bool>,
    /// Whether the output layer has one sigmoid unit for two classes. Its logit z is that of the second class, and the
    /// first class has the logit −z.
    #[serde(skip)]
    pub has_single_output: bool,
}

/// The options that convert a model's outputs to labels and intervals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecisionOptions {
    pub threshold: Option<f64>,
    pub positive: Option<String>,
    /// The coverage probability of a prediction interval.
    pub interval: Option<f64>,
}

impl DecisionOptions {
    /// Returns these options with each `None` field replaced by the corresponding value in `defaults`.
    pub fn with_defaults(self, defaults: &Self) -> Self {
        // If the positive class is swapped, the equivalent threshold is 1 - threshold.
        let is_opposite_class = self.positive.is_some()
            && defaults.positive.is_some()
            && self.positive.as_deref().map(compute_category_key)
                != defaults.positive.as_deref().map(compute_category_key);
        let inherited = defaults.threshold.map(|threshold| if is_opposite_class { 1.0 - threshold } else { threshold });
        Self {
            threshold: self.threshold.or(inherited),
            positive: self.positive.or_else(|| defaults.positive.clone()),
            interval: self.interval.or(defaults.interval),
        }
    }
}

/// [`DecisionOptions`] that have been validated against a model.
#[derive(Clone, Copy)]
pub(crate) struct DecisionRule {
    pub threshold: Option<f64>,
    pub positive: Option<usize>,
    pub interval: Option<f64>,
}

impl OutputHead {
    pub fn from_training_targets(settings: &TrainSettings, target_columns: &TargetColumns, rows: &[u32]) -> Self {
        let baseline = target_columns.compute_means(rows);
        let scaling =
            settings.scaling.filter(|_| settings.output == OutputActivation::Linear).unwrap_or(ScalingMethod::None);
        let scaling = if matches!(scaling, ScalingMethod::Clipped | ScalingMethod::Ranked) {
            ScalingMethod::Standard
        } else {
            scaling
        };
        let fit_target_scale = |output| {
            let scale = ScaleParams::fit_values(
                scaling,
                &mut rows.iter().map(|&row| target_columns.get_value(row, output)).collect::<Vec<_>>(),
            );
            ScaleParams { spread: if scale.spread == 0.0 { 1.0 } else { scale.spread }, ..scale }
        };
        Self {
            task: target_columns.task,
            targets: settings.target.as_slice().to_vec(),
            classes: target_columns.classes.clone(),
            positive: (target_columns.classes.len() == 2)
                .then(|| target_columns.classes[usize::from(baseline[1] <= baseline[0])].clone()),
            output: settings.output,
            loss: settings.loss,
            target_scales: (0..target_columns.count_outputs())
                .filter(|_| target_columns.task == TaskKind::Regression)
                .map(fit_target_scale)
                .collect(),
            baseline,
            class_weights: Vec::new(),
            non_negative: Vec::new(),
            has_single_output: settings.has_single_output,
        }
    }

    /// Validates that the fields of a deserialized `OutputHead` are consistent with its `task` and output count.
    pub fn check_consistency(&self) -> Result<()> {
        resolve_objective(self.task, self.output, self.loss)?;
        let is_classifier = self.task == TaskKind::Classification;
        let has_unique_names = |names: &[String]| names.iter().collect::<foldhash::HashSet<_>>().len() == names.len();
        let expected_scale_count = if self.task == TaskKind::Regression { self.targets.len() } else { 0 };
        let rules = [
            (
                "targets",
                has_unique_names(&self.targets)
                    && (self.targets.len() == 1 || (!is_classifier && self.targets.len() > 1)),
            ),
            (
                "classes",
                has_unique_names(&self.classes)
                    && if is_classifier { self.classes.len() >= 2 } else { self.classes.is_empty() },
            ),
            (
                "positive",
                self.positive.as_ref().map_or(self.classes.len() != 2, |positive| {
                    self.classes.len() == 2 && self.classes.contains(positive)
                }),
            ),
            (
                "target_scales",
                self.target_scales.len() == expected_scale_count
                    && self.target_scales.iter().all(|scale| scale.spread > 0.0),
            ),
            ("baseline", self.baseline.len() == self.count_outputs()),
            (
                "class_weights",
                [0, self.classes.len()].contains(&self.class_weights.len())
                    && self
                        .class_weights
                        .iter()
                        .all(|&weight| ValueBounds::NotNegative.check_value("", weight).is_ok()),
            ),
            ("non_negative", [0, expected_scale_count].contains(&self.non_negative.len())),
        ];
        let violation = rules.into_iter().find(|(_, is_satisfied)| !is_satisfied);
        violation.map_or(Ok(()), |(field, _)| {
            Err(DataError::new_invalid_value(field, format!("`{field}` does not fit the model's task and outputs.")))
        })
    }

    pub fn get_objective(&self) -> TrainingObjective {
        resolve_objective(self.task, self.output, self.loss).expect("checked when the head was made")
    }

    /// Returns the name of each output.
    pub fn get_output_names(&self) -> &[String] {
        if self.task == TaskKind::Classification { &self.classes } else { &self.targets }
    }

    pub fn count_outputs(&self) -> usize {
        self.get_output_names().len()
    }

    /// The unit count of the output layer.
    pub fn count_output_units(&self) -> usize {
        self.count_outputs() - usize::from(self.has_single_output)
    }

    /// Returns the offset of each logit that cancels the effect of `class_weights` on the probabilities. Training with
    /// weights multiplies the odds of each class by its weight.
    pub fn compute_logit_offsets(&self) -> Vec<f64> {
        // A class with the weight 0 is never learned, so its probability cannot be corrected.
        let max_weight = self.class_weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let weights: Vec<f64> =
            self.class_weights.iter().map(|&weight| if weight > 0.0 { weight } else { max_weight }).collect();
        let frequencies: Vec<f64> = self.baseline.iter().map(|frequency| frequency.clamp(1e-9, 1.0)).collect();
        let total_frequency: f64 = frequencies.iter().sum();
        let total_weight: f64 = weights.iter().zip(&frequencies).map(|(weight, frequency)| weight * frequency).sum();
        let compute_offset = |(weight, frequency): (&f64, &f64)| {
            // A sigmoid unit separates its class from the other classes, so it depends on their mean weight.
            let reference_weight = match self.output {
                OutputActivation::Sigmoid => (total_weight - weight * frequency) / (total_frequency - frequency),
                OutputActivation::Softmax | OutputActivation::Linear => total_weight,
            };
            (reference_weight.max(f64::MIN_POSITIVE) / weight).ln()
        };
        weights.iter().zip(&frequencies).map(compute_offset).collect()
    }

    /// The minimum prediction of the regression target `output`.
    pub fn get_minimum(&self, output: usize) -> f64 {
        if self.non_negative.get(output) == Some(&true) { 0.0 } else { f64::NEG_INFINITY }
    }

    /// Scales the target `value` to the units of the network's `output`.
    #[inline]
    pub fn scale_target(&self, output: usize, value: f64) -> f64 {
        self.target_scales.get(output).map_or(value, |scale| scale.transform_value(value))
    }

    pub fn encode_targets(&self, target_columns: &TargetColumns) -> TrainingTargets {
        match &target_columns.values {
            TargetValues::Classes(classes) if self.has_single_output => {
                let mut values = InputMatrix::new_zeroed(classes.len(), 1);
                values
                    .get_values_mut()
                    .iter_mut()
                    .zip(classes)
                    .for_each(|(value, &class)| *value = f32::from(class == 1));
                TrainingTargets::Values(values)
            }
            TargetValues::Classes(classes) => TrainingTargets::Classes(classes.clone()),
            TargetValues::Values(columns) => {
                let mut values = InputMatrix::new_zeroed(columns[0].len(), columns.len());
                for (row, values) in values.get_values_mut().chunks_mut(columns.len()).enumerate() {
                    values
                        .iter_mut()
                        .enumerate()
                        .for_each(|(output, value)| *value = self.scale_target(output, columns[output][row]) as f32);
                }
                TrainingTargets::Values(values)
            }
        }
    }

    /// Applies the output activation to one row's `logits` and writes the result to `outputs`.
    pub fn apply_activation(&self, logits: &[f64], outputs: &mut [f64]) {
        let max_logit = logits.iter().copied().fold(f64::MIN, f64::max);
        for (output, &z) in outputs.iter_mut().zip(logits) {
            *output = match self.output {
                OutputActivation::Softmax => (z - max_logit).exp(),
                OutputActivation::Sigmoid => 1.0 / (1.0 + (-z).exp()),
                OutputActivation::Linear => z,
            };
        }
        if self.output == OutputActivation::Softmax {
            normalize_sum(outputs);
        }
    }

    /// Converts one row's `logits` to probabilities or unscaled regression values, and writes them to `predictions`.
    pub fn compute_prediction(&self, logits: &[f64], predictions: &mut [f64]) {
        if self.task == TaskKind::Classification && self.output == OutputActivation::Sigmoid {
            // Normalize in log space, because all the sigmoid outputs may underflow to 0.
            let min_softplus = logits.iter().map(|&z| compute_softplus(-z)).fold(f64::MAX, f64::min);
            predictions
                .iter_mut()
                .zip(logits)
                .for_each(|(prediction, &z)| *prediction = (min_softplus - compute_softplus(-z)).exp());
            return normalize_sum(predictions);
        }
        self.apply_activation(logits, predictions);
        for (output, (prediction, scale)) in predictions.iter_mut().zip(&self.target_scales).enumerate() {
            *prediction = (*prediction * scale.spread + scale.center).max(self.get_minimum(output));
        }
    }

    /// Applies `compute_prediction` to each row of the row-major matrix `logits`.
    pub fn compute_predictions(&self, logits: &[f64]) -> Vec<f64> {
        let mut predictions = vec![0.0; logits.len()];
        let rows = logits.chunks(self.count_outputs()).zip(predictions.chunks_mut(self.count_outputs()));
        rows.for_each(|(logits, predictions)| self.compute_prediction(logits, predictions));
        predictions
    }

    /// Computes one row's loss from `logits` and the scaled targets. `outputs` is a scratch buffer.
    pub fn compute_row_loss(&self, logits: &[f64], target: impl Fn(usize) -> f64, outputs: &mut [f64]) -> f64 {
        // With a single output unit, the mirrored logit of the first class has no loss term.
        let first_output = usize::from(self.has_single_output && logits.len() == 2);
        let (logits, outputs) = (&logits[first_output..], &mut outputs[first_output..]);
        let target = |output: usize| target(first_output + output);
        let pairs = logits.iter().copied().zip((0..).map(&target));
        match self.loss {
            LossFunction::CrossEntropy => {
                let max_logit = logits.iter().copied().fold(f64::MIN, f64::max);
                let log_total = logits.iter().map(|z| (z - max_logit).exp()).sum::<f64>().ln();
                pairs.map(|(z, t)| t * (max_logit - z + log_total)).sum()
            }
            LossFunction::BinaryCrossEntropy => pairs.map(|(z, t)| compute_softplus(z) - z * t).sum(),
            LossFunction::SquaredError => {
                self.apply_activation(logits, outputs);
                outputs.iter().enumerate().map(|(output, value)| 0.5 * (target(output) - value).powi(2)).sum()
            }
        }
    }

    /// Computes logits from which `compute_prediction` gives one row's `predictions`.
    pub fn invert_prediction(&self, predictions: &[f64]) -> Vec<f64> {
        let compute_logit = |(output, &prediction): (usize, &f64)| {
            let probability = prediction.clamp(1e-15, 1.0 - 1e-15);
            match self.output {
                OutputActivation::Softmax => probability.ln(),
                OutputActivation::Sigmoid => (probability / (1.0 - probability)).ln(),
                OutputActivation::Linear => self.scale_target(output, prediction),
            }
        };
        predictions.iter().enumerate().map(compute_logit).collect()
    }

    pub fn resolve_decision_rule(&self, decision: &DecisionOptions) -> Result<DecisionRule> {
        let is_binary = self.classes.len() == 2;
        reject_inapplicable_field(
            decision.threshold.is_some() && !is_binary && self.task != TaskKind::Multilabel,
            "threshold",
            "two classes, or multilabel",
        )?;
        reject_inapplicable_field(decision.positive.is_some() && !is_binary, "positive", "a model of two classes")?;
        let threshold =
            decision.threshold.map(|threshold| ValueBounds::UpToOne.check_value("threshold", threshold)).transpose()?;
        reject_inapplicable_field(
            decision.interval.is_some() && self.task != TaskKind::Regression,
            "interval",
            "regression",
        )?;
        let find_class_index = |label: &String| {
            let class_index = self
                .classes
                .iter()
                .position(|class| class == label)
                .or_else(|| Some(LabelLookup::new(&self.classes).find_label(label)? as usize));
            class_index.ok_or_else(|| {
                DataError::new_invalid_value(
                    "positive",
                    format!("{} is not a class. The classes are {:?}.", format_excerpt(label), self.classes),
                )
            })
        };
        Ok(DecisionRule {
            threshold,
            positive: decision.positive.as_ref().or(self.positive.as_ref()).map(find_class_index).transpose()?,
            interval: decision.interval,
        })
    }
}

impl DecisionRule {
    /// Returns the predicted class index for one row's `probabilities`. Ties select the lowest index.
    pub fn predict_class(self, head: &OutputHead, probabilities: &[f64]) -> usize {
        let weigh_class = |class: usize| probabilities[class] * head.class_weights.get(class).unwrap_or(&1.0);
        match self.threshold.zip(self.positive) {
            Some((threshold, positive)) if probabilities[positive] >= threshold => positive,
            Some((_, positive)) => 1 - positive,
            None => (1..probabilities.len())
                .fold(0, |best, class| if weigh_class(class) > weigh_class(best) { class } else { best }),
        }
    }

    /// Returns whether a multilabel `probability` is at least `threshold` (default 0.5).
    pub fn is_label_predicted(self, probability: f64) -> bool {
        probability >= self.threshold.unwrap_or(0.5)
    }
}

fn normalize_sum(values: &mut [f64]) {
    let total: f64 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
}

pub(crate) fn compute_softplus(z: f64) -> f64 {
    z.max(0.0) + (-z.abs()).exp().ln_1p()
}
