//! A job's events, numbered from 1. Events are stored in batches, to reduce the write count for short epochs.

use engine::Warning;

use super::{JobState, RunClaim, Store, jobs, to_json};
use crate::error::Result;

#[derive(Default)]
pub struct EventBatch {
    /// One event per line: its name, a space and its JSON data.
    pub lines: Vec<u8>,
    pub event_count: i64,
    /// The last epoch that the events of this batch complete, or 0.
    pub epoch: usize,
    /// The number of events that the attempt is known to have stored before this batch.
    pub preceding_event_count: i64,
}

impl Store {
    /// Stores `batch` and renews the lease. An empty batch serves as a heartbeat.
    pub async fn add_events(&self, claim: &RunClaim, batch: &EventBatch, warnings: &[Warning]) -> Result<()> {
        let (mut transaction, id, epoch) =
            (self.begin_claim_transaction(claim).await?, &claim.job.id, batch.epoch as i64);
        // A commit that returned an error may still have stored the start of this batch.
        let stored = sqlx::query_scalar::<_, i64>("SELECT events FROM runs WHERE job = $1 AND run = $2");
        let duplicate_count = stored.bind(id).bind(claim.get_run_number()).fetch_one(&mut *transaction).await?
            - batch.preceding_event_count;
        let count = batch.event_count - duplicate_count;
        let extend = "UPDATE jobs SET last_event = last_event + $2, epoch = CASE WHEN epoch > $3 THEN epoch ELSE $3 END, warnings = $4 WHERE id = $1 RETURNING last_event";
        let extend = sqlx::query_scalar::<_, i64>(extend).bind(id).bind(count).bind(epoch).bind(to_json(&warnings));
        let last = extend.fetch_one(&mut *transaction).await?;
        if count > 0 {
            let lines = String::from_utf8_lossy(&batch.lines);
            let lines = lines.splitn(duplicate_count as usize + 1, '\n').last().unwrap_or_default();
            let insert = sqlx::query("INSERT INTO events (job, first_id, last_id, lines) VALUES ($1, $2, $3, $4)");
            insert.bind(id).bind(last - count + 1).bind(last).bind(lines).execute(&mut *transaction).await?;
            let advance = sqlx::query(
                "UPDATE runs SET events = events + $3, epoch = CASE WHEN epoch > $4 THEN epoch ELSE $4 END WHERE job = $1 AND run = $2",
            );
            advance.bind(id).bind(claim.get_run_number()).bind(count).bind(epoch).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Returns the job's state and the id of its last stored event.
    pub async fn get_job_progress(&self, id: &str) -> Result<(JobState, i64)> {
        let row = sqlx::query("SELECT state, last_event FROM jobs WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.readers)
            .await?
            .ok_or_else(|| jobs::create_unknown_job_error(id))?;
        Ok((jobs::get_enum_column(&row, "state")?, sqlx::Row::try_get(&row, "last_event")?))
    }

    /// Calls `visit` with the id, name and JSON of one page of the events with ids in `(after_id, last_id]`.
    /// Returns the last visited id.
    pub async fn visit_events(
        &self,
        job: &str,
        after_id: i64,
        last_id: i64,
        mut visit: impl FnMut(i64, &str, &str),
    ) -> Result<i64> {
        let query = sqlx::query_as(
            "SELECT first_id, last_id, lines FROM events WHERE job = $1 AND last_id > $2 AND last_id <= $3 AND first_id <= $2 + 1000 ORDER BY last_id LIMIT 200",
        );
        let batches: Vec<(i64, i64, String)> =
            query.bind(job).bind(after_id).bind(last_id).fetch_all(&self.readers).await?;
        for (id, line) in
            batches.iter().flat_map(|(first, _, lines)| (*first..).zip(lines.lines())).filter(|&(id, _)| id > after_id)
        {
            let (name, data) = line.split_once(' ').unwrap_or_default();
            visit(id, name, data);
        }
        batches.last().map(|&(_, last, _)| last).ok_or_else(|| jobs::create_unknown_job_error(job))
    }
}
