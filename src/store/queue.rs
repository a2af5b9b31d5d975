//! The worker operations on jobs. A worker claims one run of a job under a lease, and each of its writes is conditional
//! on that claim, so a run may execute twice but is recorded once. The last run of a stage enqueues the next stage.
//! The final stage is the aggregation step, which is claimed in the same way.

use std::ops::Range;

use bytes::Bytes;
use engine::Warning;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Row};
use tables::DataError;

use super::ownership::{register_blob, release_blobs, release_blobs_by_role};
use super::{Blob, Job, JobFailure, NewVersion, Store, Transaction, now, to_json, versions};
use crate::error::{Result, ServiceErrorKind};

/// The run number of a job's aggregation step.
const AGGREGATION_RUN: i64 = -1;

pub struct RunClaim {
    pub job: Job,
    pub revision_id: String,

    /// The run index; `None` for the aggregation step.
    pub run: Option<usize>,
    /// The run's last epoch that has an event.
    pub last_reported_epoch: usize,
    attempt: i64,
    /// The number of interrupted attempts since the last checkpoint.
    pub crash_count: i64,
}

impl RunClaim {
    pub(super) fn get_run_number(&self) -> i64 {
        self.run.map_or(AGGREGATION_RUN, |run| run as i64)
    }

    fn format_checkpoint_role(&self) -> String {
        format!("checkpoint {}", self.get_run_number())
    }
}

pub enum ClaimFilter<'a> {
    OnlyJob(&'a str),
    ExcludeJobs(&'a [String]),
}

pub enum JobCompletion<'a> {
    Succeeded { result: Value, warnings: &'a [Warning], version: Option<&'a NewVersion> },
    Failed(JobFailure),
}

/// Runs `query` with the claim's job and run as `$1` and `$2`.
async fn execute_run_query(transaction: &mut Transaction, claim: &RunClaim, query: &'static str) -> Result<()> {
    sqlx::query(query).bind(&claim.job.id).bind(claim.get_run_number()).execute(&mut **transaction).await?;
    Ok(())
}

/// Enqueues `runs`, or the aggregation step if `runs` is empty, unless the job still has an unfinished run.
pub(super) async fn enqueue_stage(transaction: &mut Transaction, job: &str, runs: Range<usize>) -> Result<()> {
    let insert = concat!(
        "WITH RECURSIVE numbers (run) AS (SELECT $2 UNION ALL SELECT run + 1 FROM numbers WHERE run + 1 < $3) ",
        "INSERT INTO runs (job, run) SELECT $1, run FROM numbers WHERE NOT EXISTS (SELECT 1 FROM runs WHERE job = $1)"
    );
    let (start, end) =
        if runs.is_empty() { (AGGREGATION_RUN, AGGREGATION_RUN) } else { (runs.start as i64, runs.end as i64) };
    sqlx::query(insert).bind(job).bind(start).bind(end).execute(&mut **transaction).await?;
    Ok(())
}

impl Store {
    /// Claims the first run that is queued or whose lease has expired, from the oldest job that has such a run.
    pub async fn claim_run(&self, filter: ClaimFilter<'_>) -> Result<Option<RunClaim>> {
        let (only_job, excluded_jobs, lock) = match filter {
            ClaimFilter::OnlyJob(job) => (job, String::new(), " FOR UPDATE"),
            ClaimFilter::ExcludeJobs(jobs) => ("", jobs.join(" "), " FOR UPDATE SKIP LOCKED"),
        };
        let oldest = concat!(
            "SELECT id FROM jobs WHERE state IN ('queued', 'running') AND ($1 = '' OR id = $1) AND $2 NOT LIKE '%' || id || '%' ",
            "AND EXISTS (SELECT 1 FROM runs WHERE job = jobs.id AND lease_until < ",
            now!(),
            ") ORDER BY number LIMIT 1"
        );
        let oldest = AssertSqlSafe([oldest, if self.is_shared { lock } else { "" }].concat());
        let mut transaction = self.begin_concurrent_transaction().await?;
        let oldest = sqlx::query_scalar::<_, String>(oldest).bind(only_job).bind(excluded_jobs);
        let Some(id) = oldest.fetch_optional(&mut *transaction).await? else { return Ok(None) };
        let acquire_lease = concat!(
            "UPDATE runs SET attempt = attempt + 1, tries = tries + 1, events = 0, lease_until = ",
            now!(),
            " + $2 WHERE job = $1 ",
            "AND run = (SELECT MIN(run) FROM runs WHERE job = $1 AND lease_until < ",
            now!(),
            ") RETURNING run, epoch, attempt, tries"
        );
        let acquire_lease =
            sqlx::query_as::<_, (i64, i64, i64, i64)>(acquire_lease).bind(&id).bind(self.lease.as_millis() as i64);
        let Some((run, last_reported_epoch, attempt, tries)) = acquire_lease.fetch_optional(&mut *transaction).await?
        else {
            return Ok(None);
        };
        let start = concat!(
            "UPDATE jobs SET state = 'running', started_at = COALESCE(started_at, ",
            now!(),
            ") WHERE id = $1 RETURNING *"
        );
        let row = sqlx::query(start).bind(&id).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(RunClaim {
            job: Job::from_row(&row)?,
            revision_id: row.try_get("revision_id")?,

            run: run.try_into().ok(),
            last_reported_epoch: last_reported_epoch as usize,
            attempt,
            crash_count: tries - 1,
        }))
    }

    /// Begins a transaction and renews the lease. Fails as interrupted if the job has ended or the run was reclaimed.
    pub(super) async fn begin_claim_transaction(&self, claim: &RunClaim) -> Result<Transaction> {
        self.verify_and_renew_lease(self.begin_concurrent_transaction().await?, claim).await
    }

    async fn verify_and_renew_lease(&self, mut transaction: Transaction, claim: &RunClaim) -> Result<Transaction> {
        // Every transaction that changes a job's runs locks the job's row first.
        let lock = sqlx::query("UPDATE jobs SET state = state WHERE id = $1 AND state = 'running'");
        lock.bind(&claim.job.id).execute(&mut *transaction).await?;
        let renew = concat!(
            "UPDATE runs SET lease_until = ",
            now!(),
            " + $4 WHERE job = $1 AND run = $2 AND attempt = $3 ",
            "AND EXISTS (SELECT 1 FROM jobs WHERE id = $1 AND state = 'running')"
        );
        let renew = sqlx::query(renew).bind(&claim.job.id).bind(claim.get_run_number()).bind(claim.attempt);
        let renewed = renew.bind(self.lease.as_millis() as i64).execute(&mut *transaction).await?;
        if renewed.rows_affected() == 1 { Ok(transaction) } else { Err(DataError::new_interrupted().into()) }
    }

    /// Returns `None` for a corrupt checkpoint too: the run then restarts and reaches the same weights.
    pub async fn read_checkpoint(&self, claim: &RunClaim) -> Result<Option<Bytes>> {
        let Some(blob) = self.find_blob(&claim.job.id, &claim.format_checkpoint_role()).await? else { return Ok(None) };
        match self.read_blob(&blob).await {
            Err(error) if error.kind == ServiceErrorKind::Unavailable => Err(error),
            read => Ok(read.ok()),
        }
    }

    pub async fn set_checkpoint(&self, claim: &RunClaim, checkpoint: &Blob) -> Result<()> {
        let mut transaction = self.begin_claim_transaction(claim).await?;
        execute_run_query(&mut transaction, claim, "UPDATE runs SET tries = 1 WHERE job = $1 AND run = $2").await?;
        release_blobs_by_role(&mut transaction, &claim.job.id, &claim.format_checkpoint_role()).await?;
        register_blob(&mut transaction, &claim.job.id, &claim.format_checkpoint_role(), checkpoint).await?;
        self.commit_and_sweep_files(transaction).await
    }

    pub async fn finish_run(&self, claim: &RunClaim, run_result: &Blob, next_runs: Range<usize>) -> Result<()> {
        let (mut transaction, id) = (self.begin_claim_transaction(claim).await?, &claim.job.id);
        execute_run_query(&mut transaction, claim, "DELETE FROM runs WHERE job = $1 AND run = $2").await?;
        enqueue_stage(&mut transaction, id, next_runs).await?;
        release_blobs_by_role(&mut transaction, id, &claim.format_checkpoint_role()).await?;
        register_blob(&mut transaction, id, &format!("outcome {}", claim.get_run_number()), run_result).await?;
        self.commit_and_sweep_files(transaction).await
    }

    pub async fn read_run_result(&self, job: &str, run: usize) -> Result<Bytes> {
        self.read_blob(&self.find_blob(job, &format!("outcome {run}")).await?.ok_or_else(DataError::new_interrupted)?)
            .await
    }

    pub async fn adjust_attempt_count(&self, claim: &RunClaim, try_count: i64) -> Result<()> {
        let mut transaction = self.begin_claim_transaction(claim).await?;
        let add = sqlx::query("UPDATE runs SET tries = tries + $3 WHERE job = $1 AND run = $2");
        add.bind(&claim.job.id).bind(claim.get_run_number()).bind(try_count).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the run to the queue without counting this attempt in `tries`.
    pub async fn release_claim(&self, claim: &RunClaim) -> Result<()> {
        let mut transaction = self.begin_claim_transaction(claim).await?;
        let release =
            "UPDATE runs SET lease_until = 0, attempt = attempt + 1, tries = tries - 1 WHERE job = $1 AND run = $2";
        execute_run_query(&mut transaction, claim, release).await?;
        Ok(transaction.commit().await?)
    }

    /// Ends the job and registers its version in one transaction. Returns the version number.
    pub async fn end_job(&self, claim: &RunClaim, completion: JobCompletion<'_>) -> Result<Option<i64>> {
        let (mut transaction, mut number) =
            (self.verify_and_renew_lease(self.begin_exclusive_transaction().await?, claim).await?, None);
        let (state, result, error, warnings) = match completion {
            JobCompletion::Failed(failure) => ("failed", None, Some(to_json(&failure)), None),
            JobCompletion::Succeeded { mut result, warnings, version } => {
                if let (Some(version), Some(fields)) = (version, result.as_object_mut()) {
                    number = Some(versions::insert_version(&mut transaction, &claim.job.network, version).await?);
                    fields.shift_insert(0, "version".into(), number.into());
                }
                ("succeeded", Some(to_json(&result)), None, Some(to_json(&warnings)))
            }
        };
        let end = concat!(
            "UPDATE jobs SET state = $2, result = $3, error = $4, warnings = COALESCE($5, warnings), finished_at = ",
            now!(),
            " WHERE id = $1"
        );
        sqlx::query(end)
            .bind(&claim.job.id)
            .bind(state)
            .bind(result)
            .bind(error)
            .bind(warnings)
            .execute(&mut *transaction)
            .await?;
        delete_job_runs(&mut transaction, &claim.job.id).await?;
        self.commit_and_sweep_files(transaction).await.map(|()| number)
    }
}

/// Deletes the runs, run results and checkpoints of a job that has ended.
pub(super) async fn delete_job_runs(transaction: &mut Transaction, job: &str) -> Result<()> {
    sqlx::query("DELETE FROM runs WHERE job = $1").bind(job).execute(&mut **transaction).await?;
    release_blobs(transaction, job).await
}
