//! Passes events and checkpoints from a run's training thread to async tasks, and stop requests in the other direction.
//! Training never blocks on storage or on a reader.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use engine::{EpochMetrics, RunSnapshot, TrainEvent, Warning};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::error::Result;
use crate::state::AppState;
use crate::store::{EventBatch, RunClaim, run_with_timeout};
use crate::sync::lock_ignoring_poison;

#[derive(Default)]
pub struct EventBuffer {
    /// The run index, if the job has several runs.
    run: Option<usize>,
    /// The last epoch for which an earlier attempt stored an event.
    last_stored_epoch: usize,
    pending: Mutex<EventBatch>,
    /// A batch that could not be stored yet. Holding this lock keeps batches in order.
    unsent: tokio::sync::Mutex<EventBatch>,
    stopped: AtomicBool,
    on_stop: Notify,
    /// Whether the run will resume later, and therefore takes a checkpoint before stopping.
    suspended: AtomicBool,
    checkpoint_due: AtomicBool,
    /// The latest snapshot, and the time taken to create it.
    checkpoint: Mutex<Option<(RunSnapshot, Duration)>>,
    on_checkpoint: Notify,
}

#[derive(Serialize)]
struct RunEventPayload<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<usize>,
    #[serde(flatten)]
    data: T,
}

impl EventBuffer {
    pub fn new(claim: &RunClaim) -> Self {
        Self {
            run: claim.run.filter(|_| claim.job.runs > 1),
            last_stored_epoch: claim.last_reported_epoch,
            ..Self::default()
        }
    }

    /// Signals the run to stop at its next event.
    pub fn request_stop(&self) {
        self.stopped.store(true, SeqCst);
        self.on_stop.notify_one();
    }

    /// Signals the run to save a checkpoint and stop.
    pub fn request_suspension(&self) {
        self.suspended.store(true, SeqCst);
        self.request_stop();
    }

    pub async fn run_future_until_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            output = future => Some(output),
            () = self.on_stop.notified() => None,
        }
    }

    /// Returns whether training should continue.
    pub fn handle_event(&self, event: TrainEvent) -> bool {
        match event {
            TrainEvent::Epoch(data @ EpochMetrics { epoch, .. }) if epoch > self.last_stored_epoch => {
                self.push_event("epoch", data, epoch)
            }
            TrainEvent::Progress { epoch, fraction } if epoch > self.last_stored_epoch => {
                self.push_event("progress", serde_json::json!({"epoch": epoch, "fraction": fraction}), 0);
            }
            TrainEvent::Resumable { checkpoint, is_last: last }
                if [&self.checkpoint_due, &self.suspended][usize::from(last)].load(SeqCst) =>
            {
                self.checkpoint_due.store(false, SeqCst);
                let (started, snapshot) = (Instant::now(), checkpoint());
                *lock_ignoring_poison(&self.checkpoint) = Some((snapshot, started.elapsed()));
                self.on_checkpoint.notify_one();
            }
            _ => {}
        }
        !self.is_stopped()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn push_event(&self, name: &str, data: impl Serialize, finished_epoch: usize) {
        let batch = &mut *lock_ignoring_poison(&self.pending);
        batch.lines.extend_from_slice(name.as_bytes());
        batch.lines.push(b' ');
        serde_json::to_writer(&mut batch.lines, &RunEventPayload { run: self.run, data })
            .expect("a vector takes any bytes");
        batch.lines.push(b'\n');
        batch.event_count += 1;
        batch.epoch = batch.epoch.max(finished_epoch);
    }

    /// Requests a checkpoint at `deadline`, and returns once the run has produced it.
    pub async fn request_checkpoint(&self, deadline: Instant) {
        tokio::time::sleep_until(deadline).await;
        self.checkpoint_due.store(true, SeqCst);
        self.on_checkpoint.notified().await;
    }

    pub fn take_checkpoint(&self) -> Option<(RunSnapshot, Duration)> {
        lock_ignoring_poison(&self.checkpoint).take()
    }

    pub fn has_pending_events(&self) -> bool {
        lock_ignoring_poison(&self.pending).event_count > 0
    }

    /// Stores all buffered events.
    pub async fn flush_events(&self, app: &AppState, claim: &RunClaim, warnings: &[Warning]) -> Result<()> {
        let mut unsent = self.unsent.lock().await;
        let new_events = std::mem::take(&mut *lock_ignoring_poison(&self.pending));
        unsent.lines.extend(new_events.lines);
        unsent.event_count += new_events.event_count;
        unsent.epoch = unsent.epoch.max(new_events.epoch);
        run_with_timeout(app.store.add_events(claim, &unsent, warnings)).await?;
        *unsent = EventBatch {
            preceding_event_count: unsent.preceding_event_count + unsent.event_count,
            ..EventBatch::default()
        };
        app.jobs.progress_feeds.notify_change(&claim.job.id);
        Ok(())
    }
}
