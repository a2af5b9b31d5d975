//! Executes one attempt at a claimed run or at a job's aggregation, and stores the attempt's events and checkpoints.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use engine::{DataError, JobPlan, JobRequest, RunResult, RunSnapshot, Warning, parse_json};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::event_buffer::EventBuffer;
use super::prepare::build_job_plan;
use super::publish::publish_job_result;
use crate::error::{Error, Result, ServiceErrorKind, block_on_runtime};
use crate::state::AppState;
use crate::store::{RunClaim, run_with_timeout};

pub const STORAGE_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_CRASHES: i64 = 3;
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(4);
/// The delay of the first checkpoint after a crash. An early checkpoint shows that this run did not cause the crash.
const CHECKPOINT_DELAY_AFTER_CRASH: Duration = Duration::from_millis(100);
/// The minimum ratio of a run's training time to the time that it is paused for a checkpoint.
const MIN_TRAIN_TO_CHECKPOINT_RATIO: u32 = 100;

/// A job's validated plan and its memory reservation, shared by all attempts at the job on this worker.
#[derive(Default)]
pub struct PreparedJob {
    plan: OnceCell<JobPlan>,
    memory_permit: OnceCell<OwnedSemaphorePermit>,
}

struct JobAttempt {
    app: AppState,
    claim: Arc<RunClaim>,
    prepared: Arc<PreparedJob>,
    event_buffer: EventBuffer,
}

pub async fn run_attempt(app: AppState, claim: Arc<RunClaim>, prepared: Arc<PreparedJob>) -> Result<()> {
    if claim.crash_count >= MAX_CRASHES {
        let detail = format!(
            "The job was interrupted {MAX_CRASHES} times without making progress. It may need more memory than the server has."
        );
        return Err(DataError::new_invalid("crashed", detail).into());
    }
    let (mut progress, event_buffer) = (super::subscribe_to_progress(&app, &claim.job.id), EventBuffer::new(&claim));
    let attempt = Arc::new(JobAttempt { app: app.clone(), claim, prepared, event_buffer });
    let done = CancellationToken::new();
    let main = async {
        let _done = done.drop_guard_ref();
        attempt.execute_claim().await
    };
    let stop = async {
        tokio::select! {
            () = app.shutdown.cancelled() => attempt.event_buffer.request_suspension(),
            () = async { drop(progress.wait_for(|progress| progress.ended).await) } => attempt.event_buffer.request_stop(),
            () = done.cancelled() => {}
        }
    };
    tokio::join!(main, stop, attempt.run_heartbeat(&done)).0
}

impl JobAttempt {
    async fn execute_claim(self: &Arc<Self>) -> Result<()> {
        let preparing =
            async { self.reserve_memory(self.prepared.plan.get_or_try_init(|| self.build_plan()).await?).await };
        self.event_buffer.run_future_until_stopped(preparing).await.ok_or_else(DataError::new_interrupted)??;
        let Some(run) = self.claim.run else { return self.finalize_job(None).await };
        let run_result = self.train_run(run).await;
        // Flush events on success and on failure: a finished run is never repeated, and the events explain a failure.
        self.retry_storage_write(|| self.flush_events()).await?;
        let (run_result, store) = (run_result?, &self.app.store);
        let bytes = Bytes::from(run_result.to_bytes());
        if self.claim.job.runs == 1 {
            match self.finalize_job(Some(run_result)).await {
                // Store the run result below, so that aggregation can be retried without retraining.
                Err(error) if error.kind == ServiceErrorKind::Unavailable => {}
                finalize_result => return finalize_result,
            }
        }
        let plan = self.prepared.plan.get().expect("the plan was built above");
        let finish = |bytes: Bytes| async move {
            let blob = store.put_blob("jobs", "run", move |out| out.write_all(&bytes)).await?;
            store
                .discard_blobs_on_error(
                    run_with_timeout(store.finish_run(&self.claim, &blob, plan.list_next_runs(run))).await,
                    [&blob],
                )
                .await
        };
        self.retry_storage_write(|| finish(bytes.clone())).await
    }

    /// Retries `write`, whose failure would lose the run's result, for as long as the claim is valid.
    async fn retry_storage_write<F: Future<Output = Result<()>>>(&self, write: impl Fn() -> F) -> Result<()> {
        loop {
            match write().await {
                Err(error) if error.kind == ServiceErrorKind::Unavailable && !self.event_buffer.is_stopped() => {
                    tokio::time::sleep(STORAGE_RETRY_DELAY).await
                }
                result => return result,
            }
        }
    }

    async fn build_plan(&self) -> Result<JobPlan> {
        let (app, job) = (&self.app, &self.claim.job);
        let table = app.store.find_table(&self.claim.revision_id).await?.ok_or_else(DataError::new_interrupted)?;
        let request: JobRequest = parse_json(job.settings.get().as_bytes())?;
        let is_legacy_job = request.has_legacy_settings();
        let (plan, _) = build_job_plan(app, job.kind, &job.network, request, table, is_legacy_job).await?;
        if plan.count_runs() != self.claim.job.runs {
            return Err(Error::from_internal_failure(format_args!(
                "job {} has other runs than when it was submitted",
                job.id
            )));
        }
        Ok(plan)
    }

    async fn reserve_memory(&self, plan: &JobPlan) -> Result<()> {
        let mut reserving = std::pin::pin!(
            self.prepared.memory_permit.get_or_init(|| self
                .app
                .capacity
                .job_memory
                .acquire_bytes(plan.estimate_memory()))
        );
        if tokio::time::timeout(Duration::from_millis(10), &mut reserving).await.is_err() {
            // A crash while this job waits for memory is caused by another job, so it is not counted.
            run_with_timeout(self.app.store.adjust_attempt_count(&self.claim, -1)).await?;
            reserving.await;
            run_with_timeout(self.app.store.adjust_attempt_count(&self.claim, 1)).await?;
        }
        Ok(())
    }

    async fn run_task_on_training_pool<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(&Self, &JobPlan) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.clone();
        let task = move || task(&attempt, attempt.prepared.plan.get().expect("the work is prepared"));
        self.app.jobs.training_pool.spawn_blocking(task).await?
    }

    /// Loads the stored result of `run_index` from a thread of the training pool.
    fn load_run_result(&self, runtime: &Handle, run_index: usize) -> engine::Result<RunResult> {
        let (app, job) = (self.app.clone(), self.claim.job.id.clone());
        RunResult::from_bytes(&block_on_runtime(
            runtime,
            async move { app.store.read_run_result(&job, run_index).await },
        )?)
    }

    async fn train_run(self: &Arc<Self>, run_index: usize) -> Result<RunResult> {
        let checkpoint = self.app.store.read_checkpoint(&self.claim).await?.map(Vec::from);
        let (training_finished, runtime) = (CancellationToken::new(), Handle::current());
        let training = async {
            let _trained = training_finished.drop_guard_ref();
            self.run_task_on_training_pool(move |attempt, plan| {
                let load_result = &mut |run| attempt.load_run_result(&runtime, run);
                Ok(plan.execute_run(run_index, checkpoint, load_result, &|event| {
                    attempt.event_buffer.handle_event(event)
                })?)
            })
            .await
        };
        tokio::join!(training, self.save_checkpoints_periodically(&training_finished)).0
    }

    async fn save_checkpoints_periodically(&self, training_finished: &CancellationToken) {
        let mut interval = if self.claim.crash_count > 0 { CHECKPOINT_DELAY_AFTER_CRASH } else { CHECKPOINT_INTERVAL };
        let mut deadline = Instant::now() + interval;
        while !training_finished.is_cancelled() {
            training_finished.run_until_cancelled(self.event_buffer.request_checkpoint(deadline)).await;
            let Some((checkpoint, snapshot_duration)) = self.event_buffer.take_checkpoint() else { continue };
            interval = (interval * 2).min(CHECKPOINT_INTERVAL).max(snapshot_duration * MIN_TRAIN_TO_CHECKPOINT_RATIO);
            deadline = Instant::now() + interval;
            tracing::debug!(job = self.claim.job.id, paused_ms = snapshot_duration.as_secs_f64() * 1e3, "checkpoint");
            // Training continues if the save fails; the error is already logged.
            drop(self.save_checkpoint(checkpoint).await);
        }
        if let Some((checkpoint, _)) = self.event_buffer.take_checkpoint() {
            drop(self.save_checkpoint(checkpoint).await);
        }
    }

    async fn save_checkpoint(&self, checkpoint: RunSnapshot) -> Result<()> {
        // The epochs before a checkpoint are never repeated, so their events are stored first.
        self.flush_events().await?;
        let store = &self.app.store;
        let blob = store.put_blob("jobs", "checkpoint", move |out| checkpoint.write_snapshot(out)).await?;
        store.discard_blobs_on_error(run_with_timeout(store.set_checkpoint(&self.claim, &blob)).await, [&blob]).await
    }

    /// Aggregates the runs and publishes the result. For a job with one run, `single_result` is passed in memory,
    /// since its model is about to be stored.
    async fn finalize_job(self: &Arc<Self>, mut single_result: Option<RunResult>) -> Result<()> {
        let runtime = Handle::current();
        let aggregation = self.run_task_on_training_pool(move |attempt, plan| {
            let mut get_run_result =
                |run| single_result.take().map_or_else(|| attempt.load_run_result(&runtime, run), Ok);
            Ok(plan.aggregate_runs(&mut get_run_result, &|event| attempt.event_buffer.handle_event(event))?)
        });
        publish_job_result(&self.app, &self.claim, aggregation.await?, self.collect_warnings()).await?;
        tracing::info!(job = self.claim.job.id, "the job succeeded");
        self.app.metrics.record_job_end("succeeded");
        Ok(())
    }

    /// Collects warnings, including submission warnings, since the stored settings do not identify default values.
    fn collect_warnings(&self) -> Vec<Warning> {
        let submission_warnings = &self.claim.job.warnings;
        let plan_warnings = self.prepared.plan.get().into_iter().flat_map(JobPlan::collect_warnings);
        submission_warnings
            .iter()
            .cloned()
            .chain(plan_warnings.filter(|warning| !submission_warnings.contains(warning)))
            .collect()
    }

    async fn flush_events(&self) -> Result<()> {
        self.event_buffer.flush_events(&self.app, &self.claim, &self.collect_warnings()).await
    }

    /// Stores events and renews the lease, until the attempt is `done`.
    async fn run_heartbeat(&self, done: &CancellationToken) {
        let (mut renewed_at, mut interval) = (Instant::now(), FLUSH_INTERVAL / 4);
        while done.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
            interval = FLUSH_INTERVAL;
            if self.event_buffer.has_pending_events() || renewed_at.elapsed() >= self.app.store.lease / 6 {
                renewed_at = Instant::now();
                if self.flush_events().await.is_err_and(|error| error.is_interruption()) {
                    return self.event_buffer.request_stop();
                }
            }
        }
    }
}
