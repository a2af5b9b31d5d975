//! The client operations on jobs: submit, read, cancel and delete.

use engine::{JobKind, Warning};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::Row;
use sqlx::any::AnyRow;
use tables::format_excerpt;
use utoipa::ToSchema;

use super::idempotency::{RequestFingerprint, find_record};
use super::{RawJson, ResultPage, Store, Transaction, get_json_column, get_time_column, networks, now, queue, to_json};
use crate::error::{Error, Result, ServiceErrorKind};
use crate::names::generate_id;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobFailure {
    pub code: String,
    pub detail: String,
}

#[derive(Serialize, ToSchema)]
pub struct Job {
    pub id: String,
    pub kind: JobKind,
    pub network: String,
    pub state: JobState,
    /// Every setting that the job uses. Sending these settings as a request repeats the job.
    #[schema(value_type = Object)]
    pub settings: RawJson,
    /// The number of networks that the job trains: members, trials, folds or points.
    pub runs: usize,
    /// The highest epoch that any run has finished.
    pub epoch: i64,
    pub warnings: Vec<Warning>,
    pub error: Option<JobFailure>,
    /// The fields depend on `kind`. For training: `version`, `stop_reason`, `kept_epoch`, `metrics` and `diagnosis`.
    #[schema(value_type = Option<Object>)]
    pub result: Option<RawJson>,
    pub created_at: Option<String>,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    #[serde(skip)]
    pub last_event: i64,
    #[serde(skip)]
    number: i64,
}

/// Returns the serde name of a unit variant.
fn to_variant_name(value: impl Serialize) -> String {
    to_json(&value).trim_matches('"').into()
}

pub(super) fn get_enum_column<T: serde::de::DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    serde_json::from_value(row.try_get::<String, _>(column)?.into()).map_err(Error::from_storage_failure)
}

impl Job {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            kind: get_enum_column(row, "kind")?,
            network: row.try_get("network")?,
            state: get_enum_column(row, "state")?,
            settings: get_json_column(row, "settings")?,
            runs: row.try_get::<i64, _>("runs")? as usize,
            epoch: row.try_get("epoch")?,
            warnings: get_json_column(row, "warnings")?,
            error: get_json_column(row, "error")?,
            result: get_json_column(row, "result")?,
            created_at: get_time_column(row, "created_at")?,
            started_at: get_time_column(row, "started_at")?,
            finished_at: get_time_column(row, "finished_at")?,
            last_event: row.try_get("last_event")?,
            number: row.try_get("number")?,
        })
    }
}

/// Counts of unfinished jobs and runs.
pub struct JobBacklog {
    pub queued_job_count: i64,
    pub running_job_count: i64,
    pub run_count: i64,
}

pub struct NewJob<'a> {
    pub kind: JobKind,
    pub network: &'a str,
    pub revision_id: &'a str,
    /// The ids of the versions that the job fine-tunes from, and of their revisions.
    pub ancestry: &'a [String],
    pub settings: &'a Value,
    pub warnings: &'a [Warning],
    pub run_count: usize,
    /// The number of runs in the job's first stage.
    pub initial_run_count: usize,
    pub idempotency: Option<&'a RequestFingerprint>,
}

pub(super) fn create_unknown_job_error(id: &str) -> Error {
    Error::new_not_found_error("unknown_job", format!("There is no job {}. GET /jobs lists them.", format_excerpt(id)))
}

/// Fails with `code` if an unfinished job depends on the revision or version `id`. The message names `resource_kind`.
pub(super) async fn check_resource_unused_by_jobs(
    transaction: &mut Transaction,
    id: &str,
    resource_kind: &str,
    code: &'static str,
) -> Result<()> {
    let dependent_job_query =
        "SELECT id FROM jobs WHERE state IN ('queued', 'running') AND needs LIKE '%' || $1 || '%' LIMIT 1";
    match sqlx::query_scalar::<_, String>(dependent_job_query).bind(id).fetch_optional(&mut **transaction).await? {
        Some(job) => Err(Error::new_conflict(
            code,
            format!("The job {job} needs this {resource_kind}. Wait for it, or cancel it."),
        )),
        None => Ok(()),
    }
}

impl Store {
    /// Finds the job that an earlier request with the same idempotency key created.
    pub async fn find_repeated_job(&self, idempotency: Option<&RequestFingerprint>) -> Result<Option<Job>> {
        find_record(&self.readers, "jobs", idempotency).await?.as_ref().map(Job::from_row).transpose()
    }

    pub async fn submit_job(&self, new_job: NewJob<'_>, max_queued_jobs: u32) -> Result<Job> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        if let Some(row) = find_record(&mut *transaction, "jobs", new_job.idempotency).await? {
            return Job::from_row(&row);
        }
        networks::check_network_exists(&mut transaction, new_job.network).await?;
        let counts = sqlx::query_as(
            "SELECT (SELECT COUNT(*) FROM jobs WHERE state = 'queued'), (SELECT COUNT(*) FROM revisions WHERE id = $1)",
        );
        let (queued, revision_count): (i64, i64) =
            counts.bind(new_job.revision_id).fetch_one(&mut *transaction).await?;
        if revision_count == 0 {
            return Err(Error::new_not_found_error("unknown_dataset", "The dataset has just been deleted.")
                .with_field("dataset"));
        }
        if queued >= i64::from(max_queued_jobs) {
            return Err(Error::new(
                ServiceErrorKind::Overloaded,
                "queue_full",
                format!(
                    "{queued} jobs are waiting, which is the limit. Try again later. The server's --max-queued-jobs changes it."
                ),
            ));
        }
        let id = generate_id();
        let row = sqlx::query(concat!(
            "INSERT INTO jobs (id, kind, network, revision_id, state, settings, warnings, idempotency_key, request_checksum, runs, needs, created_at) ",
            "VALUES ($1, $2, $3, $4, 'queued', $5, $6, $7, $8, $9, $10, ", now!(), ") RETURNING *"
        ))
        .bind(&id)
        .bind(to_variant_name(new_job.kind))
        .bind(new_job.network)
        .bind(new_job.revision_id)
        .bind(to_json(new_job.settings))
        .bind(to_json(&new_job.warnings))
        .bind(new_job.idempotency.map(|idempotency| idempotency.key.clone()))
        .bind(new_job.idempotency.map_or(0, |idempotency| i64::from(idempotency.checksum)))
        .bind(new_job.run_count as i64)
        .bind(format!("{} {}", new_job.revision_id, new_job.ancestry.join(" ")))
        .fetch_one(&mut *transaction)
        .await?;
        queue::enqueue_stage(&mut transaction, &id, 0..new_job.initial_run_count).await?;
        transaction.commit().await?;
        Job::from_row(&row)
    }

    pub async fn get_backlog(&self) -> Result<JobBacklog> {
        let counts = "SELECT (SELECT COUNT(*) FROM jobs WHERE state = 'queued'), (SELECT COUNT(*) FROM jobs WHERE state = 'running'), (SELECT COUNT(*) FROM runs)";
        let (queued, running, runs) = sqlx::query_as(counts).fetch_one(&self.readers).await?;
        Ok(JobBacklog { queued_job_count: queued, running_job_count: running, run_count: runs })
    }

    pub async fn get_job(&self, id: &str) -> Result<Job> {
        Job::from_row(
            &sqlx::query("SELECT * FROM jobs WHERE id = $1")
                .bind(id)
                .fetch_optional(&self.readers)
                .await?
                .ok_or_else(|| create_unknown_job_error(id))?,
        )
    }

    /// Lists jobs, newest first.
    pub async fn list_jobs(
        &self,
        before: i64,
        network: Option<&str>,
        state: Option<JobState>,
        limit: u32,
    ) -> Result<ResultPage<Job>> {
        let rows = sqlx::query("SELECT * FROM jobs WHERE number < $1 AND ($2 = '' OR network = $2) AND ($3 = '' OR state = $3) ORDER BY number DESC LIMIT $4")
            .bind(before)
            .bind(network.unwrap_or_default())
            .bind(state.map(to_variant_name).unwrap_or_default())
            .bind(i64::from(limit) + 1)
            .fetch_all(&self.readers)
            .await?;
        Ok(ResultPage::new(rows.iter().map(Job::from_row).collect::<Result<_>>()?, limit, |job| job.number.to_string()))
    }

    /// Cancels the job `id` immediately: every later write of the job's worker is rejected.
    pub async fn cancel_job(&self, id: &str) -> Result<Job> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        let cancel = concat!(
            "UPDATE jobs SET state = 'cancelled', finished_at = ",
            now!(),
            " WHERE id = $1 AND state IN ('queued', 'running')"
        );
        sqlx::query(cancel).bind(id).execute(&mut *transaction).await?;
        let job = Job::from_row(
            &sqlx::query("SELECT * FROM jobs WHERE id = $1")
                .bind(id)
                .fetch_optional(&mut *transaction)
                .await?
                .ok_or_else(|| create_unknown_job_error(id))?,
        )?;
        if job.state != JobState::Cancelled {
            return Err(Error::new_conflict(
                "job_ended",
                format!("The job has already {}.", to_variant_name(job.state)),
            ));
        }
        queue::delete_job_runs(&mut transaction, id).await?;
        self.commit_and_sweep_files(transaction).await.map(|()| job)
    }

    /// Deletes the job's record, but not its model.
    pub async fn delete_job(&self, id: &str) -> Result<()> {
        if sqlx::query("DELETE FROM jobs WHERE id = $1 AND state NOT IN ('queued', 'running')")
            .bind(id)
            .execute(&self.writer)
            .await?
            .rows_affected()
            > 0
        {
            return Ok(());
        }
        self.get_job(id).await?;
        Err(Error::new_conflict(
            "job_not_ended",
            format!("The job has not ended. Cancel it first: POST /jobs/{id}/cancel."),
        ))
    }
}
