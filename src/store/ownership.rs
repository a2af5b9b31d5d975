//! Tracks the owners of stored files. A file is listed in `loose_files` from before it is written until a record owns
//! it, and again from its release until its deletion. Only listed files are ever deleted, so a lost or mismatched
//! database causes no file loss.

use std::time::Duration;

use object_store::ObjectStoreExt;
use sqlx::Row;

use super::{Blob, Store, Transaction, now, run_with_timeout};
use crate::error::{Error, Result};

/// The timeout in milliseconds after which a new file with no owner is deleted as an orphan.
const GRACE_PERIOD_MS: i64 = 6 * 3600 * 1000;

/// The timeout for file deletion during a request. The remaining files are deleted by a later sweep.
pub(super) const CLEANUP_TIMEOUT: Duration = Duration::from_millis(700);

const MAX_CONCURRENT_DELETES: usize = 16;

impl Store {
    /// Reserves a new key, `PREFIX/ID.EXTENSION`. Its file is garbage-collected unless a record becomes its owner.
    pub(super) async fn reserve_blob_key(&self, prefix: &str, extension: &str) -> Result<String> {
        let key = format!("{prefix}/{}.{extension}", crate::names::generate_id());
        let insert = sqlx::query(concat!("INSERT INTO loose_files (key, due) VALUES ($1, ", now!(), " + $2)"));
        run_with_timeout(insert.bind(&key).bind(GRACE_PERIOD_MS).execute(&self.writer)).await?;
        Ok(key)
    }

    pub async fn find_blob(&self, owner: &str, role: &str) -> Result<Option<Blob>> {
        let find = sqlx::query("SELECT key, size, checksum FROM blobs WHERE owner = $1 AND role = $2");
        let row = run_with_timeout(find.bind(owner).bind(role).fetch_optional(&self.readers)).await?;
        Ok(row.as_ref().map(Blob::from_row).transpose()?)
    }

    /// Returns `result`. If `result` is an error, deletes only the `blobs` that have no owner, because a commit that
    /// returned an error may have succeeded.
    pub async fn discard_blobs_on_error<'a, T>(
        &self,
        result: Result<T>,
        blobs: impl IntoIterator<Item = &'a Blob>,
    ) -> Result<T> {
        if result.is_err() {
            self.discard_blobs(blobs).await;
        }
        result
    }

    /// Deletes each blob in `blobs` that has no owner.
    pub async fn discard_blobs<'a>(&self, blobs: impl IntoIterator<Item = &'a Blob>) {
        let keys: Vec<String> = blobs.into_iter().map(|blob| blob.key.clone()).collect();
        self.discard_keys(keys).await;
    }

    pub(super) async fn discard_keys(&self, keys: Vec<String>) {
        let cleanup = async {
            for key in keys {
                let mark_due = sqlx::query("UPDATE loose_files SET due = 0 WHERE key = $1").bind(key);
                drop(mark_due.execute(&self.writer).await);
            }
            self.sweep_due_files().await
        };
        drop(tokio::time::timeout(CLEANUP_TIMEOUT, cleanup).await);
    }

    pub(super) async fn commit_and_sweep_files(&self, transaction: Transaction) -> Result<()> {
        transaction.commit().await?;
        self.discard_keys(Vec::new()).await;
        Ok(())
    }

    /// Marks the files whose grace period has expired as due, and deletes all due files.
    pub async fn delete_orphan_files(&self) -> Result<()> {
        let mark_due = sqlx::query(concat!("UPDATE loose_files SET due = 0 WHERE due BETWEEN 1 AND ", now!()));
        mark_due.execute(&self.writer).await?;
        self.sweep_due_files().await
    }

    /// A file that cannot be deleted stays in `loose_files` for the next sweep.
    async fn sweep_due_files(&self) -> Result<()> {
        let due = sqlx::query_scalar::<_, String>("SELECT key FROM loose_files WHERE due = 0 ORDER BY key LIMIT 10000");
        let mut result = Ok(());
        // Each batch is committed separately, so that an interrupted sweep keeps its progress.
        for keys in due.fetch_all(&self.readers).await?.chunks(MAX_CONCURRENT_DELETES) {
            let deletions = futures_util::future::join_all(keys.iter().map(|key| self.delete_file(key))).await;
            let mut transaction = self.begin_concurrent_transaction().await?;
            for (key, deletion) in keys.iter().zip(deletions) {
                let delete_entry = sqlx::query("DELETE FROM loose_files WHERE key = $1").bind(key);
                match deletion {
                    Ok(()) => _ = delete_entry.execute(&mut *transaction).await?,
                    failure => result = failure,
                }
            }
            transaction.commit().await?;
        }
        Ok(result?)
    }

    async fn delete_file(&self, key: &str) -> object_store::Result<()> {
        // In a local directory, an interrupted link or write leaves a staging file under one of these names.
        for staging_path in self
            .blob_directory
            .iter()
            .flat_map(|directory| [0, 1].map(|suffix| directory.join(format!("{key}#{suffix}"))))
        {
            drop(tokio::fs::remove_file(staging_path).await);
        }
        match self.objects.delete(&key.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => result,
        }
    }
}

impl Blob {
    pub(super) fn from_row(row: &sqlx::any::AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            key: row.try_get("key")?,
            size: row.try_get::<i64, _>("size")? as u64,
            checksum: row.try_get::<i64, _>("checksum")? as u32,
        })
    }
}

/// Records the first owner of a new file.
pub(super) async fn register_blob(transaction: &mut Transaction, owner: &str, role: &str, blob: &Blob) -> Result<()> {
    let delete_entry = sqlx::query("DELETE FROM loose_files WHERE key = $1 AND due > 0").bind(&blob.key);
    if delete_entry.execute(&mut **transaction).await?.rows_affected() == 0 {
        return Err(Error::from_storage_failure(format_args!(
            "{} was garbage-collected before it had an owner",
            blob.key
        )));
    }
    add_blob_owner(transaction, owner, role, blob).await
}

/// Adds an owner to a file. All owners of a file must release it together.
pub(super) async fn add_blob_owner(transaction: &mut Transaction, owner: &str, role: &str, blob: &Blob) -> Result<()> {
    let insert = sqlx::query("INSERT INTO blobs (owner, role, key, size, checksum) VALUES ($1, $2, $3, $4, $5)");
    let insert = insert.bind(owner).bind(role).bind(&blob.key).bind(blob.size as i64).bind(i64::from(blob.checksum));
    insert.execute(&mut **transaction).await?;
    Ok(())
}

pub(super) async fn release_blobs(transaction: &mut Transaction, owner: &str) -> Result<()> {
    release_blobs_by_role(transaction, owner, "%").await
}

pub(super) async fn release_blobs_by_role(transaction: &mut Transaction, owner: &str, role: &str) -> Result<()> {
    for query in [
        "INSERT INTO loose_files (key, due) SELECT key, 0 FROM blobs WHERE owner = $1 AND role LIKE $2 ON CONFLICT DO NOTHING",
        "DELETE FROM blobs WHERE owner = $1 AND role LIKE $2",
    ] {
        sqlx::query(query).bind(owner).bind(role).execute(&mut **transaction).await?;
    }
    Ok(())
}
