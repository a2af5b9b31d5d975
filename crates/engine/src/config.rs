//! Training settings: a user's [`JobRequest`], and the resolved and validated [`TrainSettings`].

pub(crate) mod json;
pub(crate) mod limits;
mod network;
pub(crate) mod objective;
pub(crate) mod optimizer;
pub(crate) mod request;

use serde::Serialize;
use tables::{DataError, Result};

pub use self::network::NetworkDefinition;
pub(crate) use self::network::{
    Activation, HiddenLayer, InitKind, LayerFile, OutputActivation, WeightInit, build_network_shape,
};
pub(crate) use self::optimizer::{LearningRateSchedule, Optimizer, OptimizerRequest};
pub use self::request::JobRequest;
pub(crate) use self::request::{
    BatchSize, ClassWeight, EpochSelection, FloatPrecision, LossFunction, ScalingMethod, SplitBy, SplitRequest,
    StoppingCriteria, TaskKind,
};

/// The resolved settings of a run. Their JSON form is a request that reproduces the run.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct TrainSettings {
    pub dataset: String,
    pub target: request::ColumnNames,
    pub task: TaskKind,
    pub ignore: Vec<String>,
    pub automatic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<usize>,
    pub embeddings: bool,
    pub hidden: Vec<HiddenLayer>,
    pub output: OutputActivation,
    pub input_dropout: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init: Option<WeightInit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub epochs: usize,
    pub batch_size: BatchSize,
    pub optimizer: Optimizer,
    pub schedule: LearningRateSchedule,
    pub loss: LossFunction,
    pub l2: f64,
    pub split: SplitSettings,
    pub refit: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaling: Option<ScalingMethod>,
    pub shuffle: bool,
    pub weight_averaging: bool,
    pub stop: StoppingCriteria,
    pub keep: EpochSelection,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_weight: Option<ClassWeight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    pub seed: u64,
    pub threads: usize,
    pub precision: FloatPrecision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_loss: Option<f64>,
    /// Whether dropout and weight decay are annealed to zero during the second half of the run.
    #[serde(skip)]
    pub anneals_regularization: bool,
    /// Whether schedule progress is the maximum of the elapsed fraction of `stop.seconds` and the fraction of steps.
    #[serde(skip)]
    pub schedules_by_time: bool,
    /// Whether a classifier of two classes has one sigmoid unit in its output layer.
    #[serde(skip)]
    pub has_single_output: bool,
    /// The fraction of new rows that are expected to be copies of training rows.
    #[serde(skip)]
    pub copy_fraction: f64,
}

impl TrainSettings {
    /// The expected loss on new rows, which selects the kept epoch. Validation rows are never copies of training rows,
    /// and a new copy has the training loss.
    pub fn compute_selection_loss(&self, train_loss: f64, validation_loss: f64) -> f64 {
        validation_loss + self.copy_fraction * (train_loss - validation_loss)
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SplitSettings {
    pub train: f64,
    pub validation: f64,
    pub test: f64,
    pub by: SplitBy,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_missing_times: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
}

/// The valid range of a numeric field. A valid value must also be finite in f32.
#[derive(Clone, Copy)]
pub(crate) enum ValueBounds {
    Any,
    Positive,
    NotNegative,
    BelowOne,
    UpToOne,
}

impl ValueBounds {
    pub fn check_value(self, field: &str, value: f64) -> Result<f64> {
        let as_f32 = value as f32;
        let (is_valid, rule) = match self {
            Self::Any => (true, "a number of ordinary size"),
            Self::Positive => (as_f32 > 0.0, "above 0"),
            Self::NotNegative => (value >= 0.0, "0 or more"),
            Self::BelowOne => ((0.0..1.0).contains(&as_f32), "at least 0 and below 1"),
            Self::UpToOne => ((0.0..=1.0).contains(&value), "from 0 to 1"),
        };
        let is_changed_by_rounding =
            !as_f32.is_finite() || (f64::from(as_f32) != value && [0.0, 1.0].contains(&as_f32));
        let rule = if is_changed_by_rounding {
            format!("{rule} when rounded to 32 bits, which makes it {as_f32}")
        } else {
            rule.into()
        };
        let create_error = || {
            DataError::new_invalid_value(
                field,
                format!("`{field}` is {}, but must be {rule}.", tables::format_number(value)),
            )
        };
        (is_valid && as_f32.is_finite()).then_some(value).ok_or_else(create_error)
    }
}

pub(crate) fn check_minimum(min: usize, field: &str, value: usize) -> Result<usize> {
    if value >= min {
        Ok(value)
    } else {
        Err(DataError::new_invalid_value(field, format!("`{field}` is {value}, but must be at least {min}.")))
    }
}

/// Returns an error for `field` if `is_present`. `applies_to` names the case in which the field is valid.
pub(crate) fn reject_inapplicable_field(is_present: bool, field: &str, applies_to: &str) -> Result<()> {
    if is_present {
        Err(DataError::new_invalid_value(field, format!("`{field}` applies only to {applies_to}. Leave it out.")))
    } else {
        Ok(())
    }
}
