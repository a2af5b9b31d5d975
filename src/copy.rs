//! `neurond backup` and `neurond migrate`, which copy all state from one store to another.

use std::path::PathBuf;

use anyhow::Context;

use crate::config::StorageConfig;
use crate::store::{OpenMode, Store};

#[derive(clap::Args)]
pub struct BackupCommand {
    /// The backup directory, which must be new. To restore the backup, pass this directory as `--data-dir`.
    destination: PathBuf,
    #[command(flatten)]
    storage: StorageConfig,
}

impl BackupCommand {
    pub async fn run_backup(self) -> anyhow::Result<()> {
        let source = Store::open_storage(&self.storage, OpenMode::CopySource).await?;
        // The backup has a temporary name until complete, so that a partial backup is never mistaken for a full one.
        let parent =
            std::path::absolute(&self.destination)?.parent().context("the destination has no parent")?.to_owned();
        let is_available =
            self.destination.read_dir().map_or(!self.destination.exists(), |mut entries| entries.next().is_none());
        anyhow::ensure!(is_available, "{} exists; name a new folder", self.destination.display());
        std::fs::create_dir_all(&parent)?;
        let temporary_directory = tempfile::TempDir::with_prefix_in(".unfinished-backup-", &parent)?;
        let target = Store::open_storage(
            &StorageConfig::from_data_directory(temporary_directory.path().join("data")),
            OpenMode::CopyDestination,
        )
        .await?;
        let (file_count, copy_errors) = source.copy_into_store(&target).await?;
        target.close_pools().await;
        std::fs::rename(temporary_directory.path().join("data"), &self.destination)?;
        std::fs::File::open(parent)?.sync_all()?;
        print_copy_report(file_count, &copy_errors, &self.destination.display().to_string())
    }
}

#[derive(clap::Args)]
#[command(mut_arg("database_url", |url| url.required(true)))]
pub struct MigrateCommand {
    #[command(flatten)]
    storage: StorageConfig,
}

impl MigrateCommand {
    pub async fn run_migration(self) -> anyhow::Result<()> {
        let local_storage = StorageConfig::from_data_directory(self.storage.data_dir.clone());
        drop(Store::open_storage(&local_storage, OpenMode::CopySource).await?);
        // `OpenMode::Serve` takes the lock, since a running service would acknowledge writes that the copy lacks.
        let source = Store::open_storage(&local_storage, OpenMode::Serve).await?;
        let (file_count, copy_errors) =
            source.copy_into_store(&Store::open_storage(&self.storage, OpenMode::CopyDestination).await?).await?;
        print_copy_report(file_count, &copy_errors, "the database and the blob store")
    }
}

fn print_copy_report(file_count: usize, copy_errors: &[String], destination: &str) -> anyhow::Result<()> {
    println!("Copied the records and {file_count} file(s) to {destination}.");
    anyhow::ensure!(copy_errors.is_empty(), "some files could not be copied:\n{}", copy_errors.join("\n"));
    Ok(())
}
