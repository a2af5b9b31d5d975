//! Submits jobs, and runs queued jobs.

mod attempt;
mod event_buffer;
mod execute;
mod prepare;
mod progress;
mod publish;

use std::collections::HashMap;

use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::timeout;

pub use self::prepare::{JobSubmission, submit_job};
pub use self::progress::subscribe_to_progress;
pub use self::publish::import_model;
use crate::config::NodeRole;
use crate::state::AppState;
use crate::store::{ClaimFilter, run_with_timeout};

/// Creates a runtime that is used only for its blocking pool, whose threads have a lower priority than request threads.
/// The runtime is separate because a thread can lower its priority, but cannot raise the priority again.
pub fn create_training_pool() -> std::io::Result<tokio::runtime::Runtime> {
    // On systems other than Linux, the nice value applies to the whole process.
    let lower_priority = || _ = cfg!(target_os = "linux").then(|| rustix::process::nice(10));
    tokio::runtime::Builder::new_current_thread().thread_name("neurond-train").on_thread_start(lower_priority).build()
}

/// Runs up to one job per core concurrently, until shutdown.
pub async fn run_worker(app: AppState) {
    let (mut running, mut job_ids_by_task) = (JoinSet::new(), HashMap::new());
    let get_task_id =
        |join_result: Result<(Id, ()), JoinError>| join_result.map_or_else(|error| error.id(), |(id, ())| id);
    while !app.shutdown.is_cancelled() && app.config.role != NodeRole::Api {
        // A busy worker waits one poll interval before it claims, so that an idle worker can claim first.
        if app.store.is_shared
            && (1..engine::count_cores()).contains(&job_ids_by_task.len())
            && let Ok(Some(join_result)) = timeout(app.store.get_poll_interval(), running.join_next_with_id()).await
        {
            job_ids_by_task.remove(&get_task_id(join_result));
            continue;
        }
        let running_job_ids: Vec<String> = job_ids_by_task.values().cloned().collect();
        if running_job_ids.len() < engine::count_cores()
            && let Ok(Some(claim)) =
                run_with_timeout(app.store.claim_run(ClaimFilter::ExcludeJobs(&running_job_ids))).await
        {
            let id = claim.job.id.clone();
            job_ids_by_task.insert(running.spawn(execute::execute_job(app.clone(), claim)).id(), id);
            continue;
        }
        tokio::select! {
            Some(join_result) = running.join_next_with_id() => drop(job_ids_by_task.remove(&get_task_id(join_result))),
            () = app.jobs.submitted.notified() => {}
            () = tokio::time::sleep(app.store.get_poll_interval()) => {}
            () = app.shutdown.cancelled() => {}
        }
    }
    while running.join_next().await.is_some() {}
}
