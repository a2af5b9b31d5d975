//! A trained model: the feature encoding, the output head and the weights of each ensemble member.

pub(crate) mod intervals;
pub(crate) mod predict;

use std::borrow::Cow;

use kernels::{InputSlot, LayerParams, NetworkShape};
use serde::{Deserialize, Serialize};
use tables::{ColumnType, Result, Warning, format_excerpt};
use utoipa::ToSchema;

use self::intervals::IntervalModel;
use crate::config::{HiddenLayer, OutputActivation, TaskKind};
use crate::data::encoding::{Feature, FeatureEncoding};
use crate::network::head::{DecisionOptions, DecisionRule, OutputHead};

#[derive(Clone)]
pub struct Model {
    pub(crate) encoding: FeatureEncoding,
    pub(crate) head: OutputHead,
    pub(crate) hidden: Vec<HiddenLayer>,
    /// The calibration temperature that divides the ensemble's mean logits; `None` unless the network is automatic.
    pub(crate) temperature: Option<f64>,
    /// The parameters of each ensemble member: its layers, followed by its embedding if the model has one.
    pub(crate) members: Vec<Vec<LayerParams>>,
    /// The prediction intervals of a regression that had validation rows.
    pub(crate) intervals: Option<IntervalModel>,
}

/// The model metadata that a client needs to build a prediction request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelDescription {
    pub task: TaskKind,
    /// The feature names, in the element order required for a row sent as a JSON array.
    pub features: Vec<String>,
    pub feature_types: Vec<ColumnType>,
    pub targets: Vec<String>,
    pub classes: Vec<String>,
    pub positive: Option<String>,
    pub hidden: Vec<HiddenLayer>,
    pub output: OutputActivation,
    pub members: usize,
    pub parameters: usize,
}

impl ModelDescription {
    /// Returns true if `self` has the same input and output schema as `other`.
    pub fn can_replace_model(&self, other: &Self) -> bool {
        (&self.features, &self.feature_types, &self.classes, &self.targets)
            == (&other.features, &other.feature_types, &other.classes, &other.targets)
    }

    /// Whether `self` and `other` have the same feature count but different feature names or order.
    pub fn has_feature_order_conflict(&self, other: &Self) -> bool {
        self.features.len() == other.features.len() && self.features != other.features
    }

    /// Whether requests for `previous` would be silently misinterpreted, which [`Model::align_feature_order`] prevents.
    pub fn needs_alignment(&self, previous: &Self) -> bool {
        let sorted = |names: &[String]| names.iter().cloned().collect::<std::collections::BTreeSet<_>>();
        let is_reversed = self.classes == previous.classes && self.positive != previous.positive;
        (self.features != previous.features || is_reversed) && sorted(&self.features) == sorted(&previous.features)
    }
}

impl Model {
    pub(crate) fn create_shape(&self) -> NetworkShape {
        self.encoding.build_shape(0.0, &self.hidden, self.head.count_output_units())
    }

    /// Returns the shape and the members of the networks that compute this model's logits. They have an output unit for
    /// each class, and their output biases cancel the effect of class weights on the probabilities.
    pub(crate) fn create_inference_members(&self) -> (NetworkShape, Cow<'_, [Vec<LayerParams>]>) {
        let shape = self.encoding.build_shape(0.0, &self.hidden, self.head.count_outputs());
        let (offsets, mut members) = (self.head.compute_logit_offsets(), Cow::from(&self.members));
        if self.head.has_single_output || !offsets.is_empty() {
            for member in members.to_mut() {
                let LayerParams { weights, bias, .. } = &mut member[self.hidden.len()];
                if self.head.has_single_output {
                    *weights = weights.iter().map(|weight| -weight).chain(weights.iter().copied()).collect();
                    *bias = vec![-bias[0], bias[0]];
                }
                for (bias, offset) in bias.iter_mut().zip(&offsets) {
                    *bias += (offset * self.temperature.unwrap_or(1.0)) as f32;
                }
            }
        }
        (shape, members)
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.temperature.is_some()
    }

    /// The total parameter count of all members.
    pub fn count_parameters(&self) -> usize {
        self.create_shape().count_parameters() * self.members.len()
    }

    pub fn create_description(&self) -> ModelDescription {
        ModelDescription {
            task: self.head.task,
            features: self.encoding.iter_names().map(String::from).collect(),
            feature_types: self.encoding.features.iter().map(Feature::get_column_type).collect(),
            targets: self.head.targets.clone(),
            classes: self.head.classes.clone(),
            positive: self.head.positive.clone(),
            hidden: self.hidden.clone(),
            output: self.head.output,
            members: self.members.len(),
            parameters: self.create_shape().count_parameters() * self.members.len(),
        }
    }

    /// Returns an error if `decision` is not applicable to this model.
    pub fn check_decision(&self, decision: &DecisionOptions) -> Result<()> {
        self.resolve_decision_rule(decision).map(drop)
    }

    pub(crate) fn resolve_decision_rule(&self, decision: &DecisionOptions) -> Result<DecisionRule> {
        let rule = self.head.resolve_decision_rule(decision)?;
        rule.interval.map_or(Ok(()), |level| intervals::check_level(self.intervals.as_ref(), level))?;
        Ok(rule)
    }

    /// Reorders the features to match the `previous` version, so that array rows map to the same features.
    pub fn align_feature_order(&mut self, previous: &ModelDescription) -> Option<Warning> {
        let positions: foldhash::HashMap<&str, usize> = self.encoding.iter_names().zip(0..).collect();
        let order: Option<Vec<usize>> =
            previous.features.iter().map(|name| positions.get(name.as_str()).copied()).collect();
        let Some(order) = order.filter(|order| order.len() == positions.len()) else {
            let removed: Vec<_> =
                previous.features.iter().filter(|name| !positions.contains_key(name.as_str())).take(5).collect();
            let known: foldhash::HashSet<&str> = previous.features.iter().map(String::as_str).collect();
            let added: Vec<_> = self.encoding.iter_names().filter(|name| !known.contains(name)).take(5).collect();
            let detail = format!(
                "The features differ from the previous version's (new: {added:?}; gone: {removed:?}). Clients must send the new ones."
            );
            return Some(Warning::new("features_changed", detail));
        };
        if previous.classes == self.head.classes {
            self.head.positive.clone_from(&previous.positive);
        }
        if !order.is_sorted() {
            self.reorder_features(&order);
        }
        let mut pairs = self.encoding.features.iter().zip(&previous.feature_types);
        let (retyped, _) = pairs.find(|(feature, previous_type)| feature.get_column_type() != **previous_type)?;
        let detail = format!(
            "The feature {} has another type than in the previous version. If that is a mistake, set the dataset's `types`.",
            format_excerpt(&retyped.name)
        );
        Some(Warning::new("features_changed", detail).with_column(&retyped.name))
    }

    fn reorder_features(&mut self, order: &[usize]) {
        // Permutes `values` by feature, where each slot has `size` values.
        let permute = |values: &[f32], embedded: bool, size: fn(InputSlot) -> usize| -> Vec<f32> {
            let sizes: Vec<usize> = self
                .encoding
                .features
                .iter()
                .map(|feature| feature.get_slots(embedded).into_iter().map(size).sum())
                .collect();
            let starts: Vec<usize> =
                sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect();
            let rows = values.chunks(sizes.iter().sum::<usize>().max(1));
            rows.flat_map(|row| order.iter().flat_map(|&feature| &row[starts[feature]..][..sizes[feature]]))
                .copied()
                .collect()
        };
        for member in &mut self.members {
            member[0].weights = permute(&member[0].weights, self.encoding.embedded, InputSlot::count_inputs);
            if let Some(embedding) = member.get_mut(self.hidden.len() + 1) {
                (embedding.weights, embedding.bias) = (
                    permute(&embedding.weights, true, InputSlot::count_parameters),
                    permute(&embedding.bias, true, InputSlot::count_inputs),
                );
            }
        }
        if let Some(first_layer) = self.intervals.as_mut().and_then(|intervals| intervals.layers.first_mut()) {
            first_layer.weights.iter_mut().for_each(|row| *row = permute(row, false, InputSlot::count_inputs));
        }
        self.encoding.features = order.iter().map(|&feature| self.encoding.features[feature].clone()).collect();
    }
}
