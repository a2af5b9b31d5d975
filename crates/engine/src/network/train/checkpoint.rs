//! The serialized state of a run between two steps. A resumed run yields the same weights as an uninterrupted run.
//!
//! Arrays are in canonical layout, so a machine with a different instruction set can resume the run.

use kernels::{LayerParams, Network, StepStats};

use super::packing::{RunSnapshot, encode_header, read_packed_arrays};
use super::{TrainingSession, TrainingState};

const FORMAT_HEADER: &[u8] = b"neurond checkpoint 1\n";

pub(crate) struct Checkpoint {
    pub(super) state: TrainingState,
    pub(super) step_stats: StepStats,
    pub(super) seconds: f64,
    /// The parameter sets, in order: current parameters, optimizer moments, any averaged parameters, and any
    /// best-epoch or candidate-epoch parameters.
    pub(super) parameter_sets: Vec<Vec<LayerParams>>,
}

impl Checkpoint {
    /// Deserializes a checkpoint. Returns `None`, which restarts the run, if `bytes` is invalid or its layer sizes
    /// differ from those of `network`.
    pub fn from_bytes(bytes: &[u8], network: &Network) -> Option<Self> {
        let ((state, (loss, largest_sample_error, largest_change), seconds), values) =
            read_packed_arrays(FORMAT_HEADER, bytes).ok()?;
        let get_array_lengths = |layer: &LayerParams| [layer.weights.len(), layer.bias.len(), layer.slopes.len()];
        let expected_lengths: Vec<_> = network.get_params().iter().map(get_array_lengths).collect();
        let mut values = values.into_iter();
        let sets: Vec<Vec<_>> = (0..values.len().div_ceil(expected_lengths.len()))
            .map(|_| values.by_ref().take(expected_lengths.len()).collect())
            .collect();
        let shapes_match =
            sets.iter().all(|set| set.iter().map(get_array_lengths).eq(expected_lengths.iter().copied()));
        shapes_match.then_some(Self {
            state,
            step_stats: StepStats { loss, max_sample_error: largest_sample_error, max_change: largest_change },
            seconds,
            parameter_sets: sets,
        })
    }
}

impl TrainingSession<'_> {
    pub(super) fn create_checkpoint(&self) -> RunSnapshot {
        let StepStats { loss, max_sample_error: largest_sample_error, max_change: largest_change } =
            self.trainer.get_stats();
        let header = (&self.state, (loss, largest_sample_error, largest_change), self.get_elapsed_seconds());
        let mut values = self.trainer.get_network().get_params();
        (0..self.run.settings.optimizer.count_moments())
            .for_each(|moment| values.extend(self.trainer.get_moment(moment)));
        values.extend(self.averaged_network.iter().flat_map(Network::get_params));
        values.extend(self.best_network.iter().flat_map(Network::get_params));
        values.extend_from_slice(&self.candidate_params);
        RunSnapshot { header_bytes: encode_header(FORMAT_HEADER, &header, &values), layers: values }
    }
}
