//! The training and inference engine: settings, encoding, training, metrics, diagnosis and the model file.
//!
//! A request becomes a [`JobPlan`]: a list of runs of one training loop, whose results are aggregated into
//! a [`JobResult`]. This crate has no HTTP, SQL or async code.

mod codec;
mod config;
mod data;
mod inspect;
mod model;
mod network;
mod plots;
mod random;
mod study;

pub use kernels::{InstructionSet, configure_allocator, count_cores};
pub use tables::{DataError, DataErrorKind, Result, Warning};

pub use codec::json_rows::RequestRows;
pub use codec::scored_file::FileRequest;
pub use codec::tensors::{ElementType, Tensor, TensorInput, TensorSpec};
pub use config::json::{deserialize_label, from_value, parse_json};
pub use config::limits::EngineLimits;
pub use config::{JobRequest, NetworkDefinition};
pub use data::drift_bins::BinCounts;
pub use data::split::SplitAssignment;
pub use inspect::compare::{ComparisonReport, compare_models};
pub use inspect::diagnosis::TrainingDiagnosis;
pub use inspect::drift::{DriftWindow, InputDriftSummary};
pub use inspect::eval_set::{EvalModel, SplitName};
pub use inspect::evaluate::{EvaluateRequest, EvaluationReport};
pub use inspect::importance::{ImportanceReport, ImportanceRequest};
pub use inspect::metrics::EvaluationMetrics;
pub use inspect::row_record::RowRecord;
pub use model::predict::{Predictions, Predictor, create_row_limit_error};
pub use model::{Model, ModelDescription};
pub use network::head::DecisionOptions;
pub use network::train::{EpochMetrics, RunResult, RunSnapshot, TrainEvent, TrainObserver};
pub use plots::{JobPlot, ModelPlot, render_learning_curve_plot, render_loss_plot, render_sweep_plot};
pub use study::plan::JobContext;
pub use study::report::TrainedModel;
pub use study::warm_start::WarmStart;
pub use study::{JobKind, JobPlan, JobResult};
