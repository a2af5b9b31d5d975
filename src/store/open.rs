//! Opens the database and the object store, and cleans up after a killed process.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, Connection, Executor, SqlStr};

use super::postgres_url::prepare_postgres_url;
use super::{Store, objects};
use crate::config::StorageConfig;

/// The subdirectory of `files` for request bodies that are still being received or parsed.
pub(super) const SPOOL_DIRECTORY: &str = "incoming";

// The migrations are listed here because sqlx's macro would build the database drivers a second time.
const SQLITE_MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/sqlite/0001_start.sql"),
    include_str!("../../migrations/sqlite/0002_revision_counters_and_idempotency.sql"),
];
const POSTGRES_MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/postgres/0001_start.sql"),
    include_str!("../../migrations/postgres/0002_revision_counters_and_idempotency.sql"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum OpenMode {
    Serve,
    /// The source of a copy. A service may be using the source store concurrently.
    CopySource,
    /// The destination of a copy.
    CopyDestination,
}

impl Store {
    pub async fn open_storage(storage: &StorageConfig, mode: OpenMode) -> anyhow::Result<Self> {
        let (directory, is_shared) = (std::path::absolute(&storage.data_dir)?, storage.database_url.is_some());
        let (files, describe_directory_error) =
            (directory.join("files"), || format!("cannot use the data directory {}", storage.data_dir.display()));
        let lock = prepare_data_directory(&directory, mode, is_shared).with_context(describe_directory_error)?;
        sqlx::any::install_default_drivers();
        let (writer, readers) = match &storage.database_url {
            Some(url) => connect_postgres(url, mode).await.context("cannot use the database at --database-url")?,
            None => connect_sqlite(&directory, mode).await.with_context(describe_directory_error)?,
        };
        let (objects, long_timeout_objects) = match &storage.blob_url {
            Some(url) => {
                objects::open_url(url, storage.s3_ambient_credentials).await.context("cannot use the --blob-url")?
            }
            None => objects::open_directory(&files)?,
        };
        let (spool_directory, can_link_spool) = (files.join(SPOOL_DIRECTORY), storage.blob_url.is_none());
        let directory = storage.blob_url.as_ref().map_or(Some(files), |url| objects::parse_directory_url(url).ok());
        Ok(Self {
            writer,
            readers,
            objects,
            long_timeout_objects,
            blob_directory: directory,
            spool_directory,
            can_link_spool,
            is_shared,
            lease: Duration::from_secs(storage.lease_seconds),
            _lock: lock,
        })
    }
}

/// Creates and locks the data directory. Nodes that use a shared database may share one directory.
fn prepare_data_directory(directory: &Path, mode: OpenMode, is_shared: bool) -> anyhow::Result<Option<File>> {
    ensure!(
        mode != OpenMode::CopySource || is_shared || directory.join("neurond.db").exists(),
        "it holds no neurond.db"
    );
    DirBuilder::new().recursive(true).mode(0o700).create(directory.join("files").join(SPOOL_DIRECTORY))?;
    if mode != OpenMode::Serve {
        return Ok(None);
    }
    let lock = File::create(directory.join("lock"))?;
    let has_exclusive_lock = lock.try_lock().is_ok();
    if has_exclusive_lock {
        directory
            .join("files")
            .join(SPOOL_DIRECTORY)
            .read_dir()?
            .try_for_each(|body| std::fs::remove_file(body?.path()))?;
    }
    // A node that has just started holds the exclusive lock briefly.
    let try_shared_lock = |delay_ms| {
        std::thread::sleep(Duration::from_millis(delay_ms));
        lock.try_lock_shared().is_ok()
    };
    ensure!(if is_shared { (0..50).any(try_shared_lock) } else { has_exclusive_lock }, "another neurond is using it");
    Ok(Some(lock))
}

fn create_pool_options(max_connections: u32, setup_sql: &'static str) -> AnyPoolOptions {
    let options = AnyPoolOptions::new().max_connections(max_connections);
    options.after_connect(move |connection, _| Box::pin(async move { connection.execute(setup_sql).await.map(drop) }))
}

/// Applies the migration `scripts`, listed in version order, to `pool`. A released script must never change.
async fn run_migrations(scripts: &[&'static str], pool: &AnyPool) -> anyhow::Result<()> {
    let migration = |(number, script): (i64, &&'static str)| {
        Migration::new(number, "".into(), MigrationType::Simple, SqlStr::from_static(script), false)
    };
    Migrator::with_migrations((1..).zip(scripts).map(migration).collect()).run(pool).await.map_err(
        |error| match error {
            MigrateError::VersionMissing(_) => anyhow!("a later release of neurond has used it"),
            error => error.into(),
        },
    )
}

/// Returns a pool of one write connection, since SQLite allows one writer, and a pool of read connections.
async fn connect_sqlite(directory: &Path, mode: OpenMode) -> anyhow::Result<(AnyPool, AnyPool)> {
    let file =
        url::Url::from_file_path(directory.join("neurond.db")).map_err(|()| anyhow!("its path is not absolute"))?;
    let url = format!("sqlite://{}?mode=rwc", file.path());
    let options = |size| {
        create_pool_options(size, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").test_before_acquire(false)
    };
    let writer = options(1).connect(&url).await?;
    run_migrations(SQLITE_MIGRATIONS, &writer).await?;
    if mode == OpenMode::Serve {
        // The lock guarantees that no other process runs a job or writes a file, so leases and grace periods end now.
        writer.execute("UPDATE runs SET lease_until = 0; UPDATE loose_files SET due = 0").await?;
    }
    Ok((writer, options(4).connect_lazy(&url)?))
}

async fn connect_postgres(url: &str, mode: OpenMode) -> anyhow::Result<(AnyPool, AnyPool)> {
    let url = &prepare_postgres_url(url)?;
    let migration_pool = create_pool_options(1, "SET client_min_messages = warning")
        .acquire_timeout(Duration::from_secs(10))
        .connect(url)
        .await?;
    run_migrations(POSTGRES_MIGRATIONS, &migration_pool).await?;
    migration_pool.close().await;
    // A node that is paused inside a transaction must not keep its locks. Each connection is tested before use, so a
    // database that is down or unresponsive is detected within the acquire timeout.
    let setup_sql = match mode {
        OpenMode::Serve => "SET idle_in_transaction_session_timeout = '3s'",
        _ => "SET idle_in_transaction_session_timeout = 0",
    };
    let options =
        create_pool_options(4, setup_sql).acquire_timeout(Duration::from_secs(3)).idle_timeout(Duration::from_secs(30));
    // The pool's own check has no timeout, so an unresponsive connection would occupy its slot forever.
    let options = options.after_release(|connection, _| {
        let ping = tokio::time::timeout(Duration::from_secs(5), connection.ping());
        Box::pin(async { ping.await.map_err(std::io::Error::from)?.map(|()| true) })
    });
    Ok((options.clone().connect_lazy(url)?, options.connect_lazy(url)?))
}
