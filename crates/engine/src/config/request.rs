//! The body of a job request, before defaults are applied.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::network::{HiddenLayer, OutputActivation, WeightInit};
use super::optimizer::{LearningRateSchedule, OptimizerRequest};

/// A job request. Only `dataset` and `target` are required. Some fields apply to only one job kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = JobRequest)]
pub struct JobRequest {
    /// The dataset reference, in the form `NAME` or `NAME@REVISION`.
    pub dataset: String,
    pub(crate) target: Option<ColumnNames>,
    pub(crate) task: Option<TaskKind>,
    /// The names of columns to exclude from the features. Columns of type `text` are always excluded.
    pub(crate) ignore: Option<ColumnNames>,
    pub(crate) hidden: Option<Vec<HiddenLayer>>,
    pub(crate) output: Option<OutputActivation>,
    pub(crate) init: Option<WeightInit>,
    pub(crate) input_dropout: Option<f64>,
    /// The reference of the source model to fine-tune.
    pub from: Option<String>,
    pub(crate) epochs: Option<usize>,
    /// The number of rows per training batch, or `"full"` for full-batch training.
    #[schema(value_type = Option<Value>)]
    pub(crate) batch_size: Option<BatchSize>,
    pub(crate) optimizer: Option<OptimizerRequest>,
    pub(crate) schedule: Option<LearningRateSchedule>,
    pub(crate) loss: Option<LossFunction>,
    /// The L2 regularization coefficient λ. Adds λ/(2m) · ΣW² to the objective, where m is the training row count.
    pub(crate) l2: Option<f64>,
    pub(crate) split: Option<SplitRequest>,
    /// Whether the published model is retrained with the rows that only validated. Defaults to `automatic`.
    pub(crate) refit: Option<bool>,
    pub(crate) scaling: Option<ScalingMethod>,
    pub(crate) shuffle: Option<bool>,
    /// Whether validation and the published model use a moving average of the weights.
    pub(crate) weight_averaging: Option<bool>,
    pub(crate) stop: Option<StoppingCriteria>,
    pub(crate) keep: Option<EpochSelection>,
    pub(crate) class_weight: Option<ClassWeight>,
    /// The name of the column that contains the sample weight of each row.
    pub(crate) weight: Option<String>,
    /// Whether unset fields use the automatic network's defaults. Defaults to true if `hidden` is omitted.
    pub(crate) automatic: Option<bool>,
    /// Whether to learn embeddings for numeric and categorical features, and a scale factor for each input.
    pub(crate) embeddings: Option<bool>,
    /// The number of ensemble members of an automatic network.
    pub(crate) members: Option<usize>,
    pub(crate) seed: Option<u64>,
    pub(crate) threads: Option<usize>,
    pub(crate) precision: Option<FloatPrecision>,
    /// The reference loss that the bias/variance diagnosis treats as acceptable.
    pub(crate) expected_loss: Option<f64>,
    /// The step size of the central finite difference in a gradient check job.
    pub(crate) epsilon: Option<f64>,
    /// The number of rows in the batch of a gradient check job.
    pub(crate) rows: Option<usize>,
    /// The training set sizes, in rows, that a learning curve job evaluates.
    pub(crate) sizes: Option<Vec<usize>>,
    /// The number of random training subsets per entry of `sizes` in a learning curve job.
    pub(crate) repeats: Option<usize>,
    /// Maps each setting path of a sweep to its candidate values. A random search also accepts `{"min", "max", "log"}`.
    #[schema(value_type = Option<Object>)]
    pub(crate) grid: Option<Map<String, Value>>,
    /// The number of trials in a random search sweep.
    pub(crate) trials: Option<usize>,
    /// The number of folds in a cross-validation job.
    pub(crate) folds: Option<usize>,
}

impl JobRequest {
    /// Whether this request, read from a job's stored `settings`, was resolved by release 0.1.0.
    pub fn has_legacy_settings(&self) -> bool {
        self.refit.is_none()
    }

    pub(crate) fn get_split_by(&self) -> Option<&SplitBy> {
        self.split.as_ref()?.by.as_ref()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a column's name or a list of names")]
pub(crate) enum ColumnNames {
    One(String),
    Many(Vec<String>),
}

impl ColumnNames {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Classification,
    Multilabel,
    Regression,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LossFunction {
    CrossEntropy,
    BinaryCrossEntropy,
    SquaredError,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScalingMethod {
    Standard,
    Robust,
    Range,
    None,
    /// `robust`, then z / √(1 + (z/3)²), with the value's rank as a second input unless it is redundant.
    /// Targets get `standard`.
    Clipped,
    /// Applies `clipped` scaling, and adds the quantile rank input for every high-cardinality numeric column.
    Ranked,
    /// Standardizes all numeric features with one shared mean and standard deviation. Targets use `standard` scaling.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EpochSelection {
    Best,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FloatPrecision {
    F32,
    Bf16,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BatchSize {
    Rows(usize),
    Full,
}

impl BatchSize {
    pub fn resolve_row_count(self, row_count: usize) -> usize {
        if let Self::Rows(size) = self { size.min(row_count) } else { row_count }
    }
}

impl Serialize for BatchSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Self::Rows(rows) = self { rows.serialize(serializer) } else { "full".serialize(serializer) }
    }
}

impl<'de> Deserialize<'de> for BatchSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let rows = value.as_u64().filter(|&rows| rows > 0).map(|rows| Self::Rows(rows as usize));
        rows.or((value == "full").then_some(Self::Full))
            .ok_or_else(|| D::Error::custom("expected a number of rows from 1 up, or \"full\""))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected \"balanced\" or weights by class")]
pub(crate) enum ClassWeight {
    Named(ClassWeightPreset),
    ByClass(BTreeMap<String, f64>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClassWeightPreset {
    Balanced,
}

/// The train, validation and test fractions, which must sum to 1. An omitted fraction defaults to 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SplitRequest {
    pub train: Option<f64>,
    pub validation: Option<f64>,
    pub test: Option<f64>,
    /// If omitted, the split is by time for rows in time order, and otherwise random.
    pub by: Option<SplitBy>,
    /// Whether a time split treats rows without a time as the earliest rows, instead of rejecting them.
    pub allow_missing_times: Option<bool>,
    /// The random seed of the split assignment. If set, the split is independent of the job's `seed`.
    pub seed: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SplitBy {
    /// Splits at random, stratified by class. Copies of a row are assigned to the same split.
    Random,
    /// Rows with the same value in this column are assigned to the same split.
    Group(String),
    /// Splits chronologically by this column: the earliest rows form the training split, and the latest the test split.
    Time(String),
}

impl SplitBy {
    pub fn get_group_column(&self) -> Option<&str> {
        if let Self::Group(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoppingCriteria {
    /// The number of epochs without a lower validation loss after which training stops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patience: Option<usize>,
    /// Extends `patience` to at least this multiple of the best epoch's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relative_patience: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_sample_error: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_weight_change: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}
