//! Trains the small networks that a job needs during aggregation. They report no epochs and have no checkpoints.

use kernels::{LayerParams, Network};
use tables::Result;

use crate::config::{
    BatchSize, EpochSelection, FloatPrecision, LearningRateSchedule, OptimizerRequest, StoppingCriteria, TrainSettings,
};
use crate::network::train::{RunResult, RunSummary, TrainEvent, TrainObserver, TrainingRun};

pub(super) struct AuxiliaryTraining {
    pub epochs: usize,
    pub batch_size: usize,
    pub learning_rate: f64,
}

/// Trains `network` with Adam on the examples and rows of `run`. Returns the summary and the best epoch's weights, or
/// `None` if training diverged.
pub(super) fn train_auxiliary_network(
    run: TrainingRun,
    network: Network,
    AuxiliaryTraining { epochs, batch_size, learning_rate }: AuxiliaryTraining,
    observer: TrainObserver,
) -> Result<Option<(RunSummary, Vec<LayerParams>)>> {
    let settings = &TrainSettings {
        epochs,
        batch_size: BatchSize::Rows(batch_size),
        optimizer: OptimizerRequest::default().resolve_optimizer()?.with_learning_rate(learning_rate),
        schedule: LearningRateSchedule::Cosine,
        l2: 0.0,
        shuffle: true,
        weight_averaging: false,
        stop: StoppingCriteria::default(),
        keep: EpochSelection::Best,
        threads: 1,
        copy_fraction: 0.0,
        precision: FloatPrecision::F32,
        ..run.settings.clone()
    };
    let run =
        TrainingRun { settings, time_budget_seconds: None, candidate_epochs: Vec::new(), last_epoch: epochs, ..run };
    match run.train_network(network, None, &|_| observer(TrainEvent::Heartbeat)) {
        Ok(RunResult { summary, values }) => Ok(summary.ok().map(|summary| (summary, values))),
        Err(error) if error.is_divergence() => Ok(None),
        Err(error) => Err(error),
    }
}
