//! The user-facing definition of a network.

use kernels::{InputSlot, LayerParams, LayerShape, NetworkShape};
use serde::{Deserialize, Serialize};
use tables::{DataError, Result};
use utoipa::ToSchema;

use super::limits::EngineLimits;
use super::{ValueBounds, check_minimum, reject_inapplicable_field};

/// A network definition. `hidden` specifies the architecture; if it is omitted, the architecture is automatic.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkDefinition {
    /// The network name: at most 64 Unicode letters, digits, `-`, `_` or `.` characters.
    pub name: String,
    /// The hidden layers, in forward order. An empty list `[]` defines a linear model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hidden: Option<Vec<HiddenLayer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<OutputActivation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) input_dropout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) init: Option<WeightInit>,
}

impl NetworkDefinition {
    pub fn from_name(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Validates every field that does not depend on the data, and fills in each layer's defaults.
    pub fn into_validated_definition(mut self, limits: &EngineLimits) -> Result<Self> {
        self.hidden = self.hidden.map(|hidden| HiddenLayer::validate_layers(&hidden, limits)).transpose()?;
        ValueBounds::BelowOne.check_value("input_dropout", self.input_dropout.unwrap_or(0.0))?;
        self.init = self.init.map(WeightInit::into_validated_weight_init).transpose()?;
        if let Some(hidden) = &self.hidden {
            let explicit_layers = self.init.as_ref().and_then(|init| init.layers.as_deref()).unwrap_or_default();
            let input_count =
                explicit_layers.first().and_then(|layer| layer.weights.first()).map_or(1, |row| row.len().max(1));
            let shape = build_network_shape(
                vec![InputSlot::OneHot(input_count)],
                0.0,
                hidden,
                explicit_layers.last().map_or(1, |layer| layer.bias.len().max(1)),
            );
            limits.check_parameter_count(&shape, 1)?;
            if let Some(layers) = self.init.as_ref().and_then(|init| init.layers.as_ref()) {
                LayerFile::validate_layers(layers, &shape, "init.layers")?;
            }
        }
        Ok(self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[default]
    Relu,
    Sigmoid,
    Tanh,
    LeakyRelu,
    Prelu,
    Maxout,
    Selu,
    Mish,
    Gelu,
    Linear,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputActivation {
    Softmax,
    Sigmoid,
    Linear,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HiddenLayer {
    pub units: usize,
    #[serde(default)]
    pub activation: Activation,
    #[serde(default)]
    pub dropout: f64,
    /// The negative slope of `leaky_relu` (default 0.01), or the initial slope of `prelu` (default 0.25).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slope: Option<f64>,
    /// The number of pieces of `maxout` (default 2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pieces: Option<usize>,
    /// For `selu` and `mish`: each unit outputs z + α (f(z) − z), where α is learned and starts at 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blend: bool,
}

impl HiddenLayer {
    const MAX_PIECES: usize = 64;

    pub(crate) fn validate_layers(layers: &[Self], limits: &EngineLimits) -> Result<Vec<Self>> {
        if layers.len() > limits.max_layers {
            return Err(
                DataError::new_over_limit("hidden layers", limits.max_layers, "max-layers").with_field("hidden")
            );
        }
        layers
            .iter()
            .enumerate()
            .map(|(index, layer)| layer.into_validated_layer(&|name| format!("hidden[{index}].{name}")))
            .collect()
    }

    fn into_validated_layer(self, format_field_path: &dyn Fn(&str) -> String) -> Result<Self> {
        check_minimum(1, &format_field_path("units"), self.units)?;
        ValueBounds::BelowOne.check_value(&format_field_path("dropout"), self.dropout)?;
        let slope = match self.activation {
            Activation::LeakyRelu => Some(0.01),
            Activation::Prelu => Some(0.25),
            _ => None,
        };
        let pieces = (self.activation == Activation::Maxout).then_some(2);
        reject_inapplicable_field(
            self.slope.is_some() && slope.is_none(),
            &format_field_path("slope"),
            "leaky_relu and prelu",
        )?;
        reject_inapplicable_field(self.pieces.is_some() && pieces.is_none(), &format_field_path("pieces"), "maxout")?;
        reject_inapplicable_field(
            self.blend && !matches!(self.activation, Activation::Selu | Activation::Mish),
            &format_field_path("blend"),
            "selu and mish",
        )?;
        if self.pieces.is_some_and(|pieces| !(2..=Self::MAX_PIECES).contains(&pieces)) {
            return Err(DataError::new_invalid_value(
                format_field_path("pieces"),
                format!("A maxout unit has from 2 to {} pieces.", Self::MAX_PIECES),
            ));
        }
        let slope = self
            .slope
            .or(slope)
            .map(|slope| ValueBounds::Any.check_value(&format_field_path("slope"), slope))
            .transpose()?;
        Ok(Self { slope, pieces: self.pieces.or(pieces), ..self })
    }

    fn to_layer_shape(self) -> LayerShape {
        let activation = match self.activation {
            Activation::Relu => kernels::Activation::Relu,
            Activation::Sigmoid => kernels::Activation::Sigmoid,
            Activation::Tanh => kernels::Activation::Tanh,
            Activation::LeakyRelu => kernels::Activation::LeakyRelu { slope: self.slope.unwrap_or_default() as f32 },
            Activation::Prelu => kernels::Activation::Prelu,
            Activation::Maxout => kernels::Activation::Maxout { pieces: self.pieces.unwrap_or(2) },
            Activation::Selu => kernels::Activation::Selu,
            Activation::Mish => kernels::Activation::Mish,
            Activation::Gelu => kernels::Activation::Gelu,
            Activation::Linear => kernels::Activation::Linear,
        };
        LayerShape { unit_count: self.units, activation, blend: self.blend, dropout: self.dropout as f32 }
    }
}

pub(crate) fn build_network_shape(
    slots: Vec<InputSlot>,
    input_dropout: f64,
    hidden: &[HiddenLayer],
    output_count: usize,
) -> NetworkShape {
    let output =
        LayerShape { unit_count: output_count, activation: kernels::Activation::Linear, blend: false, dropout: 0.0 };
    NetworkShape {
        slots,
        input_dropout: input_dropout as f32,
        layers: hidden.iter().copied().map(HiddenLayer::to_layer_shape).chain([output]).collect(),
        has_embedding: false,
        learning_rate_factors: None,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InitKind {
    /// Uses `xavier` initialization for sigmoid, tanh, linear and output layers, and `he` for all other layers.
    #[default]
    ByActivation,
    Uniform,
    Xavier,
    He,
    /// Data-dependent initialization: random weights, shifted and scaled so that each pre-activation has variance 1 and
    /// changes sign on the training data.
    OnData,
    Given,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WeightInit {
    pub kind: InitKind,
    /// The range of the `uniform` weight initialization (default 0.05).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<f64>,
    /// The explicit parameters for `given` initialization: the hidden layers, followed by the output layer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<LayerFile>>,
}

impl WeightInit {
    pub fn into_validated_weight_init(mut self) -> Result<Self> {
        reject_inapplicable_field(
            self.range.is_some() && self.kind != InitKind::Uniform,
            "init.range",
            "the kind uniform",
        )?;
        reject_inapplicable_field(
            self.layers.is_some() && self.kind != InitKind::Given,
            "init.layers",
            "the kind given",
        )?;
        if self.kind == InitKind::Uniform {
            self.range = Some(ValueBounds::Positive.check_value("init.range", self.range.unwrap_or(0.05))?);
        }
        if self.kind == InitKind::Given && self.layers.is_none() {
            return Err(DataError::new_invalid_value(
                "init.layers",
                "The kind given needs `layers`, each with `weights` and `bias`.",
            ));
        }
        Ok(self)
    }
}

/// One layer's parameters in JSON.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LayerFile {
    /// The weight matrix, with one row per unit, or one row per linear piece in a maxout layer.
    pub weights: Vec<Vec<f32>>,
    pub bias: Vec<f32>,
    /// One slope for each unit of a PReLU or blended layer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slopes: Vec<f32>,
}

impl LayerFile {
    /// Validates the dimensions of `layers` against `shape`. A PReLU layer may omit `slopes`.
    pub fn validate_layers(layers: &[Self], shape: &NetworkShape, field: &str) -> Result<()> {
        if layers.len() != shape.layers.len() {
            let detail = format!(
                "`{field}` has {} layers, but the network has {}: the hidden ones, then the output layer.",
                layers.len(),
                shape.layers.len()
            );
            return Err(DataError::new_invalid_value(field, detail));
        }
        for (index, ((input_count, layer), layer_file)) in shape.iter_fan_ins().zip(layers).enumerate() {
            let create_error = |key: &str, requirement: String| {
                let field = format!("{field}[{index}].{key}");
                Err(DataError::new_invalid_value(&field, format!("`{field}` must have {requirement}.")))
            };
            let row_count = layer.unit_count.saturating_mul(layer.activation.count_pieces());
            let slope_count = layer.count_slopes();
            if layer_file.weights.len() != row_count || layer_file.weights.iter().any(|row| row.len() != input_count) {
                return create_error(
                    "weights",
                    format!("{row_count} rows (one for each unit) of {input_count} numbers (one for each input)"),
                );
            } else if layer_file.bias.len() != row_count {
                return create_error("bias", format!("{row_count} numbers"));
            } else if !layer_file.slopes.is_empty() && layer_file.slopes.len() != slope_count {
                return create_error("slopes", format!("{slope_count} numbers"));
            } else if !layer_file
                .weights
                .iter()
                .flatten()
                .chain(&layer_file.bias)
                .chain(&layer_file.slopes)
                .all(|value| value.is_finite())
            {
                return create_error("weights", "only numbers that are finite in 32 bits".into());
            }
        }
        Ok(())
    }

    pub fn from_layer_params(LayerParams { weights, bias, slopes }: &LayerParams) -> Self {
        let weights = weights.chunks(weights.len() / bias.len()).map(<[f32]>::to_vec).collect();
        Self { weights, bias: bias.clone(), slopes: slopes.clone() }
    }

    /// Converts this layer to `LayerParams`. `hidden` is the layer's definition, or `None` for the output layer.
    pub fn to_layer_params(&self, hidden: Option<&HiddenLayer>) -> LayerParams {
        let slopes = if self.slopes.is_empty() {
            hidden.map_or(Vec::new(), HiddenLayer::create_initial_slopes)
        } else {
            self.slopes.clone()
        };
        LayerParams { weights: self.weights.concat(), bias: self.bias.clone(), slopes }
    }
}

impl HiddenLayer {
    pub(crate) fn create_initial_slopes(&self) -> Vec<f32> {
        vec![self.slope.unwrap_or(1.0) as f32; self.to_layer_shape().count_slopes()]
    }
}
