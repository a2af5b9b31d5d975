//! The epoch loop, step loop and stopping criteria of a `TrainingSession`.

use std::time::{Duration, Instant};

use kernels::{DropoutMasks, StepParams, StepStats};
use rand::Rng;
use rand::seq::SliceRandom;
use tables::{DataError, Result};

use super::{DIVERGENCE_FACTOR, EpochMetrics, StopReason, TrainEvent, TrainingRun, TrainingSession};
use crate::config::{EpochSelection, LearningRateSchedule};
use crate::random::{RngStream, create_rng};

/// The approximate number of forward-pass multiply-adds between two polls of the clock and the observer.
const MULTIPLY_ADDS_PER_POLL: usize = 10_000_000;
/// After t steps, the next step has the weight r / (t + r) in the average, which thus spans about 1 / r of the steps.
const AVERAGING_RATE: f64 = 4.0;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

impl TrainingSession<'_> {
    pub fn run_epochs(&mut self) -> Result<StopReason> {
        let mut order = self.run.training_rows.to_vec();
        loop {
            if let Some(reason) = self.run_epoch(&mut order)? {
                return Ok(reason);
            }
            self.emit_checkpoint_event()?;
        }
    }

    fn emit_checkpoint_event(&self) -> Result<()> {
        let should_continue =
            (self.observer)(TrainEvent::Resumable { checkpoint: &|| self.create_checkpoint(), is_last: false });
        if should_continue { Ok(()) } else { Err(DataError::new_interrupted()) }
    }

    pub fn get_elapsed_seconds(&self) -> f64 {
        self.previous_seconds + self.start_time.elapsed().as_secs_f64()
    }

    /// Runs the remainder of an epoch, and returns the stop reason if a stopping rule is met.
    fn run_epoch(&mut self, order: &mut [u32]) -> Result<Option<StopReason>> {
        let TrainingRun { settings, training_rows: training, validation_rows: validation, seed, .. } = *self.run;
        let (epoch, started) = (self.state.history.len() + 1, Instant::now());
        let mut rng = create_rng(seed, RngStream::Epoch, epoch);
        let mask_key = rng.next_u64();
        if settings.shuffle {
            order.copy_from_slice(training);
            order.shuffle(&mut rng);
        }
        self.run_steps(order, mask_key)?;
        let observer = self.observer;
        let validation_loss = (!validation.is_empty()).then(|| self.compute_validation_loss()).transpose()?;
        // The rest of this function cannot be interrupted, so the end of an epoch is atomic for checkpoints.
        let (row_count, step_stats) = (std::mem::take(&mut self.state.rows_done), self.trainer.get_stats());
        self.trainer.set_stats(StepStats::default());
        let train_loss = step_stats.loss / row_count as f64;

        self.state.history.push((train_loss as f32, validation_loss.map(|loss| loss as f32)));
        self.check_loss_divergence(train_loss)?;
        let scored_network = self.averaged_network.as_ref().unwrap_or(self.trainer.get_network());
        let selection_loss = validation_loss.map(|loss| settings.compute_selection_loss(train_loss, loss));
        if let Some(loss) =
            selection_loss.filter(|&loss| self.state.best.map_or(loss.is_finite(), |(best, _)| loss < best))
        {
            self.state.best = Some((loss, epoch));
            if settings.keep == EpochSelection::Best && self.run.candidate_epochs.is_empty() {
                scored_network.copy_params_into(&mut self.best_network);
            }
        }
        if self.run.candidate_epochs.contains(&epoch) {
            self.candidate_params.extend(scored_network.get_params());
        }
        self.last_report_time = Instant::now();
        let seconds = (self.last_report_time - started).as_secs_f64();
        observer(TrainEvent::Epoch(EpochMetrics { epoch, train_loss, validation_loss, seconds }));
        let (stop, is_complete) = (settings.stop, row_count == order.len());
        let reasons = [
            (
                StopReason::MaxSampleError,
                is_complete
                    && stop.max_sample_error.is_some_and(|limit| f64::from(step_stats.max_sample_error) < limit),
            ),
            (
                StopReason::MaxWeightChange,
                is_complete && stop.max_weight_change.is_some_and(|limit| f64::from(step_stats.max_change) < limit),
            ),
            (StopReason::Patience, !validation.is_empty() && self.is_patience_exceeded(epoch)),
            (StopReason::Epochs, is_complete && epoch == self.run.last_epoch),
            (StopReason::Seconds, self.check_time_expired()),
        ];
        Ok(reasons.into_iter().find(|&(_, is_met)| is_met).map(|(reason, _)| reason))
    }

    /// Computes the loss of the averaged network if there is one, and otherwise that of the trained network.
    fn compute_validation_loss(&mut self) -> Result<f64> {
        let Self { run, observer, trainer, averaged_network, .. } = self;
        averaged_network.iter_mut().for_each(|network| trainer.swap_network(network));
        let loss = trainer.compute_loss(&run.examples, run.validation_rows, &mut || observer(TrainEvent::Heartbeat));
        averaged_network.iter_mut().for_each(|network| trainer.swap_network(network));
        loss.ok_or_else(DataError::new_interrupted)
    }

    fn is_patience_exceeded(&self, epoch: usize) -> bool {
        let stop = self.run.settings.stop;
        let best_epoch = self.state.best.map_or(0, |(_, best_epoch)| best_epoch);
        let relative_patience = (stop.relative_patience.unwrap_or(0.0) * best_epoch as f64) as usize;
        stop.patience.is_some_and(|patience| epoch - best_epoch >= patience.max(relative_patience))
    }

    /// Trains on the remaining rows of `order`, or until the time budget expires.
    fn run_steps(&mut self, order: &[u32], mask_key: u64) -> Result<()> {
        let TrainingRun { settings, examples, .. } = *self.run;
        let observer = self.observer;
        let progress_per_step = 1.0 / (order.len().div_ceil(self.batch_size) * settings.epochs) as f64;
        let steps_per_poll = (MULTIPLY_ADDS_PER_POLL
            / (self.trainer.get_network().get_shape().count_parameters() + 500)
            / self.batch_size.max(8))
        .max(1);
        let l2 = (settings.l2 / order.len() as f64) as f32;
        let mut steps_until_poll = steps_per_poll;
        for batch_start in (self.state.rows_done..order.len()).step_by(self.batch_size) {
            let row_count = self.batch_size.min(order.len() - batch_start);
            let progress = (self.state.step as f64 * progress_per_step).max(self.time_fraction);
            let rate = settings.optimizer.get_learning_rate() * settings.schedule.compute_rate_factor(progress);
            let strength = if settings.anneals_regularization {
                LearningRateSchedule::Cosine.compute_rate_factor((2.0 * progress - 1.0).max(0.0))
            } else {
                1.0
            };
            let masks = DropoutMasks { key: mask_key.wrapping_add(batch_start as u64), strength: strength as f32 };
            let mut powers = self.state.powers;
            let step = StepParams {
                rule: settings.optimizer.prepare_next_step(&mut powers, strength),
                learning_rate: rate as f32,
                l2,
                masks,
            };
            if !self
                .trainer
                .run_step(&examples, &order[batch_start..], row_count, &step, &mut || observer(TrainEvent::Heartbeat))
            {
                return Err(DataError::new_interrupted());
            }
            if let Some(averaged_network) = &mut self.averaged_network {
                let fraction = AVERAGING_RATE / (self.state.step as f64 + AVERAGING_RATE);
                averaged_network.interpolate_params(self.trainer.get_network(), fraction as f32);
            }
            self.state.step += 1;
            (self.state.powers, self.state.rows_done) = (powers, batch_start + row_count);
            steps_until_poll -= 1;
            if steps_until_poll == 0 {
                steps_until_poll = steps_per_poll;
                if !self.poll_observer((batch_start + row_count) as f64 / order.len() as f64)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reports the completed `fraction` of the epoch and emits a `TrainEvent::Resumable`. Returns false if the time
    /// budget has expired.
    fn poll_observer(&mut self, fraction: f64) -> Result<bool> {
        let now = Instant::now();
        if now - self.last_report_time >= PROGRESS_INTERVAL {
            self.last_report_time = now;
            (self.observer)(TrainEvent::Progress { epoch: self.state.history.len() + 1, fraction });
        }
        self.emit_checkpoint_event().map(|()| !self.check_time_expired())
    }

    fn check_time_expired(&mut self) -> bool {
        let elapsed_fraction = self.run.time_budget_seconds.map_or(0.0, |budget| self.get_elapsed_seconds() / budget);
        self.time_fraction = if self.run.settings.schedules_by_time { elapsed_fraction.min(1.0) } else { 0.0 };
        elapsed_fraction >= 1.0
    }

    pub fn check_loss_divergence(&self, loss: f64) -> Result<()> {
        let epoch = self.state.history.len();
        if !loss.is_finite() {
            Err(self.run.create_divergence_error(epoch, "the loss is no longer finite"))
        } else if loss > DIVERGENCE_FACTOR * self.state.first_loss.max(1.0) {
            Err(self.run.create_divergence_error(
                epoch,
                &format!("the loss exploded from {:.3} to {loss:.1e}", self.state.first_loss),
            ))
        } else {
            Ok(())
        }
    }
}
