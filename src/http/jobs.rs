//! Handles `/jobs`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use tables::DataError;
use utoipa::IntoParams;

use super::extract::{Path, Query, validate_page_size};
use crate::error::Result;
use crate::state::AppState;
use crate::store::{Job, JobState, ResultPage};

const MAX_WAIT_SECONDS: f64 = 3600.0;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// The pagination cursor: the `next` field of the previous page.
    cursor: Option<String>,
    /// The page size, from 1 to 1000; by default 100.
    limit: Option<u32>,
    network: Option<String>,
    state: Option<JobState>,
}

/// List jobs, the newest first
#[utoipa::path(get, path = "/jobs", tag = "jobs", operation_id = "list_jobs", params(JobFilter), responses((status = 200, body = ResultPage<Job>)))]
pub async fn list_jobs(State(app): State<AppState>, Query(filter): Query<JobFilter>) -> Result<Json<ResultPage<Job>>> {
    let before = filter
        .cursor
        .map_or(Ok(i64::MAX), |cursor| cursor.parse())
        .map_err(|_| DataError::new_invalid_value("cursor", "`cursor` must be the `next` of an earlier page."))?;
    app.store
        .list_jobs(before, filter.network.as_deref(), filter.state, validate_page_size(filter.limit, 1000)?)
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Seconds to wait for the job to end, at most 3600.
    wait: Option<f64>,
}

/// Describe a job
#[utoipa::path(get, path = "/jobs/{id}", tag = "jobs", operation_id = "show_job", params(("id" = String, Path), WaitQuery), responses((status = 200, body = Job)))]
pub async fn get_job(
    State(app): State<AppState>,
    Path(id): Path<String>,
    Query(WaitQuery { wait }): Query<WaitQuery>,
) -> Result<Json<Job>> {
    let wait = Duration::try_from_secs_f64(wait.unwrap_or(0.0).min(MAX_WAIT_SECONDS))
        .map_err(|_| DataError::new_invalid_value("wait", "`wait` is a number of seconds, 0 or more."))?;
    if !wait.is_zero() {
        let mut progress = crate::jobs::subscribe_to_progress(&app, &id);
        app.shutdown
            .run_until_cancelled(tokio::time::timeout(wait, progress.wait_for(|progress| progress.ended)))
            .await;
    }
    app.store.get_job(&id).await.map(Json)
}

/// Cancel a job
#[utoipa::path(post, path = "/jobs/{id}/cancel", tag = "jobs", operation_id = "cancel_job", params(("id" = String, Path)), responses((status = 200, body = Job)))]
pub async fn cancel_job(State(app): State<AppState>, Path(id): Path<String>) -> Result<Json<Job>> {
    let job = app.store.cancel_job(&id).await?;
    app.jobs.progress_feeds.notify_change(&id);
    Ok(Json(job))
}

/// Delete an ended job and its events
///
/// The job's model is kept.
#[utoipa::path(delete, path = "/jobs/{id}", tag = "jobs", operation_id = "delete_job", params(("id" = String, Path)), responses((status = 204)))]
pub async fn delete_job(State(app): State<AppState>, Path(id): Path<String>) -> Result<StatusCode> {
    app.store.delete_job(&id).await.map(|()| StatusCode::NO_CONTENT)
}
