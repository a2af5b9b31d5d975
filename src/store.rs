//! Persistent storage: records in SQL, and immutable files in an object store.
//!
//! A file is written before its row is committed, so a record never lacks its file. The SQL is the subset common to
//! SQLite and PostgreSQL, except for how transactions begin and how a job is locked.

mod aliases;
mod blobs;
mod copy;
mod datasets;
mod events;
mod idempotency;
mod jobs;
mod networks;
mod objects;
mod open;
mod ownership;
mod postgres_url;
mod queue;
mod spool;
mod versions;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sqlx::any::AnyRow;
use sqlx::{Any, AnyPool, Executor, Row};

pub use self::aliases::VersionAlias;
pub use self::blobs::Blob;
pub use self::datasets::{Dataset, DatasetReport, DatasetRevision, NewRevision};
pub use self::events::EventBatch;
pub use self::idempotency::RequestFingerprint;
pub use self::jobs::{Job, JobBacklog, JobFailure, JobState, NewJob};
pub use self::networks::Network;
pub use self::open::OpenMode;
pub use self::queue::{ClaimFilter, JobCompletion, RunClaim};
pub use self::spool::{SpoolWriter, SpooledFile};
pub use self::versions::{ModelVersion, NewVersion, TrainingProvenance, VersionIndex};
use crate::error::{Error, Result};

/// The database's clock, in milliseconds since 1970.
macro_rules! now {
    () => {
        "(SELECT ms FROM clock)"
    };
}
use now;

type Transaction = sqlx::Transaction<'static, Any>;

pub struct Store {
    writer: AnyPool,
    readers: AnyPool,
    objects: Arc<dyn ObjectStore>,
    /// A client of the same object store with a longer timeout, for large writes on a slow connection.
    long_timeout_objects: Arc<dyn ObjectStore>,
    /// The directory of the stored files; `None` if they are in a bucket.
    blob_directory: Option<PathBuf>,
    spool_directory: PathBuf,
    /// Whether the spool directory is inside the object store, so that a hard link can store a request body.
    can_link_spool: bool,
    /// Whether the database is PostgreSQL, which other nodes may use too.
    pub is_shared: bool,
    /// The duration after which a run claim expires unless it is renewed.
    pub lease: Duration,
    _lock: Option<File>,
}

/// One page of a list, and the cursor of the next page.
#[derive(Serialize, utoipa::ToSchema)]
pub struct ResultPage<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T> ResultPage<T> {
    /// `items` must be fetched with a limit of `limit + 1`: the extra item shows that a next page exists.
    fn new(mut items: Vec<T>, limit: u32, cursor: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() > limit as usize;
        items.truncate(limit as usize);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

impl Store {
    /// Creates a temporary file for a request body. The file is deleted on drop.
    pub fn create_spool_file(&self) -> std::io::Result<tempfile::NamedTempFile> {
        tempfile::NamedTempFile::new_in(&self.spool_directory)
    }

    /// The interval at which to poll for changes that this process was not notified of.
    pub fn get_poll_interval(&self) -> Duration {
        Duration::from_millis(if self.is_shared { 200 } else { 2000 })
    }

    /// Begins a read transaction that sees one consistent snapshot.
    async fn begin_snapshot_transaction(&self) -> Result<Transaction> {
        Ok(self
            .readers
            .begin_with(if self.is_shared { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" })
            .await?)
    }

    pub async fn close_pools(self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Serializes changes to datasets, networks and the job list, so that each transaction can check and then write.
    async fn begin_exclusive_transaction(&self) -> Result<Transaction> {
        let mut transaction = self.begin_concurrent_transaction().await?;
        if self.is_shared {
            transaction.execute("SELECT pg_advisory_xact_lock(7226)").await?;
        }
        Ok(transaction)
    }

    /// Begins a transaction without the global lock, for a change that its row locks protect.
    async fn begin_concurrent_transaction(&self) -> Result<Transaction> {
        // In SQLite, a deferred transaction fails to upgrade to a write if another has written since its first read.
        Ok(self.writer.begin_with(if self.is_shared { "BEGIN" } else { "BEGIN IMMEDIATE" }).await?)
    }
}

/// Fails `call` after 30 seconds. Use it for calls that block a job, a loop or a lock: a query to an unreachable
/// database host would never return.
pub async fn run_with_timeout<T, E: Into<Error>>(call: impl Future<Output = Result<T, E>>) -> Result<T> {
    let result = tokio::time::timeout(Duration::from_secs(30), call).await;
    result
        .map(|result| result.map_err(Into::into))
        .unwrap_or_else(|_| Err(Error::from_storage_failure("no response within 30 seconds")))
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types are valid JSON")
}

fn get_json_column<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    serde_json::from_str(row.try_get::<Option<&str>, _>(column)?.unwrap_or("null")).map_err(Error::from_storage_failure)
}

/// Stored JSON that is forwarded without parsing.
pub type RawJson = Box<RawValue>;

/// Reads a column of Unix milliseconds as an ISO 8601 string.
fn get_time_column(row: &AnyRow, column: &str) -> Result<Option<String>> {
    Ok(row
        .try_get::<Option<i64>, _>(column)?
        .and_then(|time| jiff::Timestamp::from_millisecond(time).ok())
        .map(|time| time.to_string()))
}
