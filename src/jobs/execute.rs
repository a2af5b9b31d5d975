//! Executes a job on this worker: each core claims the job's runs sequentially, and finally the aggregation.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::attempt::{PreparedJob, STORAGE_RETRY_DELAY, run_attempt};
use crate::error::ServiceErrorKind;
use crate::state::AppState;
use crate::store::{ClaimFilter, JobCompletion, JobFailure, RunClaim, run_with_timeout};

pub async fn execute_job(app: AppState, first_claim: RunClaim) {
    let (id, concurrency, prepared) = (
        first_claim.job.id.clone(),
        first_claim.job.runs.clamp(1, engine::count_cores()),
        Arc::<PreparedJob>::default(),
    );
    let claim_next = async || match app.shutdown.is_cancelled() {
        true => None,
        false => run_with_timeout(app.store.claim_run(ClaimFilter::OnlyJob(&id))).await.ok().flatten(),
    };
    let (mut attempts, mut next_claim) = (JoinSet::new(), Some(first_claim));
    loop {
        // The end of a run may enqueue a stage with several runs, so every idle core claims again.
        while let Some(claim) = next_claim.take() {
            let (app, prepared) = (app.clone(), prepared.clone());
            attempts.spawn(async move { run_attempt_and_record_failure(&app, Arc::new(claim), &prepared).await });
            if attempts.len() < concurrency {
                next_claim = claim_next().await;
            }
        }
        if attempts.join_next().await.is_none() {
            return;
        }
        app.jobs.progress_feeds.notify_change(&id);
        next_claim = claim_next().await;
    }
}

/// Runs one attempt at `claim`. If the attempt fails, releases the claim or records the failure.
async fn run_attempt_and_record_failure(app: &AppState, claim: Arc<RunClaim>, prepared: &Arc<PreparedJob>) {
    // The attempt runs in a separate task, so that a panic fails only this job.
    let join_result = tokio::spawn(run_attempt(app.clone(), claim.clone(), prepared.clone())).await;
    let Err(error) = join_result.unwrap_or_else(|panic| Err(panic.into())) else { return };
    let (job, mut should_wait) = (&claim.job.id, error.kind == ServiceErrorKind::Unavailable);
    loop {
        if should_wait {
            tracing::warn!(job, "the job waits for the storage");
            app.shutdown.run_until_cancelled(tokio::time::sleep(STORAGE_RETRY_DELAY)).await;
        }
        // If the job was cancelled or claimed by another worker, the claim is invalid and neither write has an effect.
        let recorded = if error.kind == ServiceErrorKind::Unavailable || error.is_interruption() {
            run_with_timeout(app.store.release_claim(&claim)).await
        } else {
            tracing::info!(job, "the job failed: {error}");
            let failure = JobFailure { code: error.details.code.into(), detail: error.details.detail.clone() };
            run_with_timeout(app.store.end_job(&claim, JobCompletion::Failed(failure)))
                .await
                .map(|_| app.metrics.record_job_end("failed"))
        };
        should_wait = recorded.is_err_and(|error| error.kind == ServiceErrorKind::Unavailable);
        if !should_wait || app.shutdown.is_cancelled() {
            return;
        }
    }
}
