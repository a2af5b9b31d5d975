//! The result of a run, which is serialized and stored until the job aggregates its runs.

use kernels::LayerParams;
use serde::{Deserialize, Serialize};
use tables::Result;

use super::packing::{encode_header, read_packed_arrays, write_packed_arrays};
use crate::network::layer_stats::GradientStats;

const FORMAT_HEADER: &[u8] = b"neurond run 1\n";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    Epochs,
    Patience,
    MaxSampleError,
    MaxWeightChange,
    Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunSummary {
    pub stop_reason: StopReason,
    pub kept_epoch: usize,
    /// The training and validation loss of each epoch.
    pub history: Vec<(f32, Option<f32>)>,
    pub first_loss: f64,
    #[serde(rename = "first_health")]
    pub initial_gradients: GradientStats,
}

impl RunSummary {
    pub fn list_train_losses(&self) -> Vec<f64> {
        self.history.iter().map(|&(train_loss, _)| train_loss.into()).collect()
    }
}

pub struct RunResult {
    /// The run summary, or the divergence error message if the run is excluded from the job's results.
    pub(crate) summary: Result<RunSummary, String>,
    pub(crate) values: Vec<LayerParams>,
}

impl RunResult {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_packed_arrays(&encode_header(FORMAT_HEADER, &self.summary, &self.values), &self.values, &mut bytes)
            .expect("a vector takes any bytes");
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        read_packed_arrays(FORMAT_HEADER, bytes).map(|(summary, values)| Self { summary, values })
    }
}
