//! The training loop, shared by single runs, sweeps, folds, learning curves and ensembles.

mod checkpoint;
mod packing;
mod result;
mod session;

use std::time::Instant;

use kernels::{LayerParams, Network, Trainer, TrainerOptions, TrainingExamples, TrainingObjective};
use serde::{Deserialize, Serialize};
use tables::{DataError, DataErrorKind, Result};

use self::checkpoint::Checkpoint;
pub use self::packing::RunSnapshot;
pub use self::result::RunResult;
pub(crate) use self::result::{RunSummary, StopReason};
use super::layer_stats::GradientStats;
use crate::config::{FloatPrecision, TrainSettings};

/// The loss growth factor above which a run counts as diverged, even if the loss is finite.
const DIVERGENCE_FACTOR: f64 = 1e4;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EpochMetrics {
    pub epoch: usize,
    pub train_loss: f64,
    pub validation_loss: Option<f64>,
    /// The duration of the epoch, in seconds.
    pub seconds: f64,
}

pub enum TrainEvent<'a> {
    Epoch(EpochMetrics),
    /// Reports the completed `fraction` of `epoch` while a long epoch is running.
    Progress {
        epoch: usize,
        fraction: f64,
    },
    /// The run can be resumed from the snapshot that `checkpoint` creates. `is_last` is true if the run was
    /// interrupted.
    Resumable {
        checkpoint: &'a dyn Fn() -> RunSnapshot,
        is_last: bool,
    },
    /// An event without data, which only polls for cancellation.
    Heartbeat,
}

/// Receives training events, and returns false to interrupt the run.
pub type TrainObserver<'a> = &'a (dyn Fn(TrainEvent) -> bool + Sync);

pub(crate) fn check_cancelled(observer: TrainObserver) -> Result<()> {
    if observer(TrainEvent::Heartbeat) { Ok(()) } else { Err(DataError::new_interrupted()) }
}

pub(crate) struct TrainingRun<'a> {
    pub settings: &'a TrainSettings,
    pub objective: TrainingObjective,
    pub examples: TrainingExamples<'a>,
    pub training_rows: &'a [u32],
    pub validation_rows: &'a [u32],
    pub seed: u64,
    /// The time limit of this run in seconds, allocated from the job's `stop.seconds`.
    pub time_budget_seconds: Option<f64>,
    /// The epochs whose weights the run retains for later selection, in addition to the last epoch.
    pub candidate_epochs: Vec<usize>,
    /// The epoch after which the run ends. The learning rate schedule always spans `settings.epochs`.
    pub last_epoch: usize,
}

/// The serializable progress of a training run at a step boundary.
#[derive(Serialize, Deserialize)]
struct TrainingState {
    step: u64,
    /// The number of rows processed in the current epoch.
    rows_done: usize,
    /// The powers β₁ᵗ and β₂ᵗ for Adam's bias correction, where t is the step count.
    powers: [f64; 2],
    /// The initial loss, measured on a sample of the training rows before the first step.
    first_loss: f64,
    #[serde(rename = "first_health")]
    initial_gradients: GradientStats,
    history: Vec<(f32, Option<f32>)>,
    /// The lowest selection loss, and its epoch.
    best: Option<(f64, usize)>,
    /// Whether the checkpoint includes averaged parameters.
    #[serde(default)]
    is_averaged: bool,
}

struct TrainingSession<'a> {
    run: &'a TrainingRun<'a>,
    observer: TrainObserver<'a>,
    trainer: Trainer,
    batch_size: usize,
    state: TrainingState,
    /// The moving average of the parameters, if `weight_averaging` is set.
    averaged_network: Option<Network>,
    best_network: Option<Network>,
    /// The concatenated parameters saved at each completed epoch in `candidate_epochs`.
    candidate_params: Vec<LayerParams>,
    /// The elapsed time of the run before its checkpoint, in seconds.
    previous_seconds: f64,
    start_time: Instant,
    last_report_time: Instant,
    /// The elapsed fraction of the time budget of an automatic network, used as a lower bound on schedule progress.
    time_fraction: f64,
}

impl TrainingRun<'_> {
    pub fn create_trainer(&self, network: Network) -> Trainer {
        let TrainSettings { stop, threads, precision, batch_size, .. } = *self.settings;
        let track_maxima = stop.max_sample_error.or(stop.max_weight_change).is_some();
        let batch_size = batch_size.resolve_row_count(self.training_rows.len());
        Trainer::new(
            network,
            TrainerOptions {
                objective: self.objective,
                batch_size,
                thread_count: threads,
                bf16: precision == FloatPrecision::Bf16,
                track_maxima,
                muon_momentum: self.settings.optimizer.get_muon_momentum(),
            },
        )
    }

    /// Creates a session that resumes from `checkpoint` if its layer sizes match, and otherwise starts from
    /// `initial_network`.
    fn start_session<'s>(
        &'s self,
        initial_network: Network,
        checkpoint: Option<Vec<u8>>,
        sample: &[u32],
        observer: TrainObserver<'s>,
    ) -> TrainingSession<'s> {
        let (started, moment_count) = (Instant::now(), self.settings.optimizer.count_moments());
        let checkpoint = checkpoint.and_then(|bytes| Checkpoint::from_bytes(&bytes, &initial_network));
        let (trainer, state, mut saved_params, previous_seconds) = match checkpoint
            .filter(|saved| saved.state.is_averaged == self.settings.weight_averaging)
            .filter(|saved| saved.parameter_sets.len() > moment_count + usize::from(self.settings.weight_averaging))
        {
            Some(Checkpoint { state, step_stats, seconds, parameter_sets: mut sets }) => {
                let mut trainer = self.create_trainer(initial_network.with_params(&sets[0]));
                (0..moment_count).for_each(|moment| trainer.set_moment(moment, &sets[1 + moment]));
                trainer.set_stats(step_stats);
                (trainer, state, sets.split_off(1 + moment_count), seconds)
            }
            None => {
                let mut trainer = self.create_trainer(initial_network);
                let first_loss = trainer.compute_loss(&self.examples, sample, &mut || true).unwrap_or_default();
                let initial_gradients =
                    GradientStats::measure_gradients(&mut trainer, &self.examples, &sample[..sample.len().min(256)]);
                let state = TrainingState {
                    step: 0,
                    rows_done: 0,
                    powers: [1.0; 2],
                    first_loss,
                    initial_gradients,
                    history: Vec::new(),
                    best: None,
                    is_averaged: self.settings.weight_averaging,
                };
                (trainer, state, Vec::new(), 0.0)
            }
        };
        let averaged_network = self.settings.weight_averaging.then(|| {
            let network = trainer.get_network();
            network.with_params(&if saved_params.is_empty() { network.get_params() } else { saved_params.remove(0) })
        });
        let (best_network, candidates) = match self.candidate_epochs.is_empty() {
            true => (saved_params.first().map(|best| trainer.get_network().with_params(best)), Vec::new()),
            false => (None, saved_params.concat()),
        };
        let batch_size = self.settings.batch_size.resolve_row_count(self.training_rows.len());
        TrainingSession {
            run: self,
            observer,
            trainer,
            batch_size,
            state,
            averaged_network,
            best_network,
            candidate_params: candidates,
            previous_seconds,
            start_time: started,
            last_report_time: started,
            time_fraction: 0.0,
        }
    }

    pub fn train_network(
        &self,
        initial_network: Network,
        checkpoint: Option<Vec<u8>>,
        observer: TrainObserver,
    ) -> Result<RunResult> {
        let sample = GradientStats::select_sample_rows(self.training_rows, self.settings.epochs);
        let mut session = self.start_session(initial_network, checkpoint, &sample, observer);
        let stop_reason = session.run_epochs().inspect_err(|error| {
            if error.kind == DataErrorKind::Interrupted {
                observer(TrainEvent::Resumable { checkpoint: &|| session.create_checkpoint(), is_last: true });
            }
        })?;

        if let Some(mut averaged_network) = session.averaged_network.take() {
            session.trainer.swap_network(&mut averaged_network);
        }
        // The recorded epoch losses precede the last update, so recompute the loss to detect divergence.
        let last_loss = session.trainer.compute_loss(&self.examples, &sample, &mut || true).unwrap_or_default();
        session.check_loss_divergence(last_loss)?;
        let TrainingSession { trainer, state, best_network, candidate_params: mut candidates, .. } = session;
        let TrainingState { first_loss, initial_gradients, .. } = state;
        let kept_epoch = state.best.filter(|_| best_network.is_some()).map_or(state.history.len(), |(_, epoch)| epoch);
        let last_network = trainer.into_network();
        let values = best_network.unwrap_or(last_network).get_params();
        let max_magnitude = values
            .iter()
            .flat_map(|layer| layer.weights.iter().chain(&layer.bias).chain(&layer.slopes))
            .fold(0, |max_bits, value| max_bits.max(value.abs().to_bits()));
        let max_magnitude = f64::from(f32::from_bits(max_magnitude));
        // Saturated outputs can mask diverging weights with a small loss, so `max_magnitude` is also checked.
        if !max_magnitude.is_finite()
            || (max_magnitude > DIVERGENCE_FACTOR
                && max_magnitude < self.settings.optimizer.get_learning_rate() * DIVERGENCE_FACTOR
                && last_loss > first_loss * 0.9)
        {
            return Err(self.create_divergence_error(state.history.len(), "the weights grew without bound"));
        }
        let summary = RunSummary { stop_reason, kept_epoch, history: state.history, first_loss, initial_gradients };
        candidates.extend(values);
        Ok(RunResult { summary: Ok(summary), values: candidates })
    }

    fn create_divergence_error(&self, epoch: usize, cause: &str) -> DataError {
        let rate = (self.settings.optimizer.get_learning_rate() / 10.0).min(0.01);
        let scaling = if self.settings.scaling == Some(crate::config::ScalingMethod::None) {
            ", or set `scaling` to standard"
        } else {
            ""
        };
        let detail = format!(
            "Training diverged in epoch {epoch}: {cause}. Lower `optimizer.learning_rate`, to {} for a start{scaling}.",
            rate as f32
        );
        DataError::new_diverged(detail).with_field("optimizer.learning_rate")
    }
}
