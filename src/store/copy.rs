//! Copies a snapshot of one store into an empty store, while a service continues to use the source.

use std::collections::HashSet;

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use sqlx::any::{AnyRow, AnyTypeInfoKind};
use sqlx::{AssertSqlSafe, Column, Row, ValueRef};

use super::{Blob, Store, Transaction};
use crate::error::ServiceErrorKind;

/// The database tables in copy order: each table is listed after the tables that its foreign keys reference.
const TABLES: [&str; 10] = [
    "blobs",
    "revisions",
    "revision_counters",
    "networks",
    "version_counters",
    "versions",
    "aliases",
    "jobs",
    "runs",
    "events",
];
/// The maximum number of attempts. The copy restarts when a file is deleted before it is copied.
const MAX_ATTEMPTS: usize = 20;

impl Store {
    /// Returns the number of copied files, and an error message for each file that could not be copied.
    pub async fn copy_into_store(&self, target: &Store) -> anyhow::Result<(usize, Vec<String>)> {
        for table in TABLES {
            let first_row = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table} LIMIT 1")));
            ensure!(first_row.fetch_optional(&target.writer).await?.is_none(), "the destination is not empty");
        }
        let mut copied = HashSet::new();
        'rounds: for _ in 0..MAX_ATTEMPTS {
            let mut snapshot = self.begin_snapshot_transaction().await?;
            // Job files are copied first, because running jobs delete them soon.
            let files = sqlx::query("SELECT * FROM blobs ORDER BY CASE WHEN key LIKE 'jobs/%' THEN 0 ELSE 1 END");
            let files: Vec<_> =
                files.fetch_all(&mut *snapshot).await?.iter().map(Blob::from_row).collect::<Result<_, _>>()?;
            let mut damage_messages = Vec::new();
            for blob in &files {
                if !copied.insert(blob.key.clone()) {
                    continue;
                }
                let file = match self.download_blob(blob).await {
                    Ok(file) => file,
                    Err(error) if error.kind == ServiceErrorKind::Unavailable => return Err(error.into()),
                    Err(error) => {
                        copied.remove(&blob.key);
                        let owners = sqlx::query("SELECT key FROM blobs WHERE key = $1").bind(&blob.key);
                        if owners.fetch_optional(&self.readers).await?.is_none() {
                            continue 'rounds;
                        }
                        damage_messages.push(error.to_string());
                        continue;
                    }
                };
                target.put_file(blob.key.clone(), file.path).await?;
            }
            let mut transaction = target.begin_exclusive_transaction().await?;
            for table in TABLES {
                let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *snapshot);
                while let Some(row) = rows.try_next().await? {
                    insert_row(&mut transaction, table, &row).await.with_context(|| format!("cannot copy {table}"))?;
                }
            }
            sqlx::query("UPDATE runs SET lease_until = 0, tries = 0").execute(&mut *transaction).await?;
            if target.is_shared {
                let advance_sequence =
                    "SELECT setval(pg_get_serial_sequence('jobs', 'number'), COALESCE(MAX(number), 0) + 1) FROM jobs";
                sqlx::query(advance_sequence).execute(&mut *transaction).await?;
            }
            let referenced_keys: HashSet<_> = files.into_iter().map(|blob| blob.key).collect();
            for key in copied.difference(&referenced_keys) {
                sqlx::query("INSERT INTO loose_files (key, due) VALUES ($1, 0)")
                    .bind(key)
                    .execute(&mut *transaction)
                    .await?;
            }
            target.commit_and_sweep_files(transaction).await?;
            return Ok((referenced_keys.len() - damage_messages.len(), damage_messages));
        }
        anyhow::bail!("files were deleted faster than they could be copied; try again at a quieter time")
    }
}

/// Null columns are omitted, because a bound null would need a type.
async fn insert_row(transaction: &mut Transaction, table: &str, row: &AnyRow) -> sqlx::Result<()> {
    let is_non_null = |index: usize| row.try_get_raw(index).is_ok_and(|value| !value.is_null());
    let columns: Vec<_> = row.columns().iter().filter(|column| is_non_null(column.ordinal())).collect();
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    let placeholders: Vec<_> = (1..=names.len()).map(|position| format!("${position}")).collect();
    let sql = format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), placeholders.join(", "));
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for index in columns.iter().map(|column| column.ordinal()) {
        let kind = row.try_get_raw(index)?.type_info().kind();
        query = match kind {
            AnyTypeInfoKind::Text => query.bind(row.try_get::<String, _>(index)?),
            AnyTypeInfoKind::Double => query.bind(row.try_get::<f64, _>(index)?),
            _ => query.bind(row.try_get::<i64, _>(index)?),
        };
    }
    query.execute(&mut **transaction).await.map(drop)
}
