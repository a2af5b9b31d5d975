//! Parses uploaded files and stores them as a dataset revision.
//!
//! A revision is committed only on top of the revision that supplied its options. If a concurrent request has added a
//! revision, the options are derived again, and the file is parsed again if the options differ.

mod changes;

use std::sync::Arc;

use serde_json::json;
use tables::{FileSource, ReadOptions, ReadResult};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;

pub use self::changes::OptionChanges;
use crate::error::{Error, MAX_WRITE_ATTEMPTS, Result};
use crate::names;
use crate::state::AppState;
use crate::store::{
    Blob, Dataset, DatasetReport, DatasetRevision, NewRevision, RequestFingerprint, SpooledFile, Store,
};

/// A request's file, or its `inputs` and `targets` files. Large files stay on disk until this value is dropped.
#[derive(Default)]
pub struct UploadedFiles {
    pub sources: Vec<FileSource>,
    spooled: Vec<SpooledFile>,
    pub streaming_parse: Option<StreamingParseTask>,
}

/// A parse that started while its file was still being uploaded.
pub struct StreamingParseTask {
    options: ReadOptions,
    parse_task: JoinHandle<(tables::Result<ReadResult>, OwnedSemaphorePermit)>,
}

impl StreamingParseTask {
    /// Returns `None` if another streaming parse is in progress.
    pub fn try_start_parse(app: &AppState, source: FileSource, options: ReadOptions) -> Option<Self> {
        let (limits, permit) =
            (app.config.get_table_limits(), app.capacity.streaming_parse.clone().try_acquire_owned().ok()?);
        let expected_options = options.clone();
        let parse_task =
            tokio::task::spawn_blocking(move || (tables::read_table(&[source], &expected_options, &limits), permit));
        Some(Self { options, parse_task })
    }
}

impl UploadedFiles {
    pub fn add_spooled_file(&mut self, file: SpooledFile) {
        self.sources.push(FileSource::File(file.path.to_path_buf()));
        self.spooled.push(file);
    }

    fn find_spooled_file(&self, index: usize) -> Option<&SpooledFile> {
        let FileSource::File(path) = &self.sources[index] else { return None };
        self.spooled.iter().find(|file| *file.path == *path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UploadMode {
    /// Creates a dataset, and fails if the dataset name already exists.
    Create,
    CreateOrRevise,
}

pub struct UploadRequest<'a> {
    /// The dataset name. If `None`, a name is generated.
    pub name: Option<&'a str>,
    pub mode: UploadMode,
    pub changes: OptionChanges,
    pub idempotency_key: Option<&'a str>,
}

/// A file's typed columns, stored but not yet owned by a revision.
struct StoredTable {
    /// The options passed to the parser; `options` holds the effective options.
    requested: ReadOptions,
    options: ReadOptions,
    report: DatasetReport,
    columns: Blob,
}

pub async fn upload_dataset(app: &AppState, upload: UploadRequest<'_>, mut files: UploadedFiles) -> Result<Dataset> {
    let name = upload.name.map_or_else(|| format!("dataset-{}", &names::generate_id()[..10]), String::from);
    let previous = app.store.find_revision(&name).await?.filter(|_| upload.mode == UploadMode::CreateOrRevise);
    let options = upload.changes.apply_to_new_file(previous.as_ref())?;
    let (streaming_parse, files) = (files.streaming_parse.take(), Arc::new(files));
    let store_source = async |index: usize| match files.find_spooled_file(index) {
        Some(file) => app.store.put_spooled_file("datasets", "source", file).await,
        None => {
            let files = files.clone();
            app.store.put_blob("datasets", "source", move |out| files.sources[index].copy_bytes_to(out)).await
        }
    };
    // The sources are stored concurrently with parsing.
    let (sources, parse_result) = tokio::join!(
        futures_util::future::join_all((0..files.sources.len()).map(store_source)),
        parse_and_store_table(app, files.clone(), options, streaming_parse)
    );
    let mut stored: Vec<Blob> = sources.iter().flatten().cloned().collect();
    stored.extend(parse_result.iter().map(|parse_result| parse_result.columns.clone()));
    let commit = async {
        let sources = sources.into_iter().collect::<Result<Vec<_>>>()?;
        let describe_source = |source: &Blob| (source.size, source.checksum);
        let request = json!([
            format!("{:?}", upload.mode),
            upload.name,
            upload.changes,
            Vec::from_iter(sources.iter().map(describe_source))
        ]);
        let idempotency = upload.idempotency_key.map(|key| RequestFingerprint::new(key, request));
        let (mut parse_result, mut previous) = (parse_result, previous);
        // A retry with unchanged options needs no new parse, so `read_count` does not include the retry.
        let mut read_count = 1;
        while read_count <= MAX_WRITE_ATTEMPTS {
            if let Some(dataset) = app.store.find_repeated_revision(idempotency.as_ref()).await? {
                return Ok((dataset, true));
            }
            let current = parse_result?;
            let new_revision = NewRevision {
                idempotency: idempotency.as_ref(),
                ..current.to_new_revision(&name, previous.as_ref(), &sources)
            };
            match app.store.add_revision(new_revision).await {
                Err(error) if error.is_stale_state() => previous = app.store.find_revision(&name).await?,
                result => return result.map(|dataset| (dataset, false)),
            }
            let options = upload.changes.apply_to_new_file(previous.as_ref())?;
            parse_result = if upload.mode == UploadMode::Create && previous.is_some() {
                Err(Store::create_dataset_exists_error(&name))
            } else if options == current.requested {
                Ok(current)
            } else {
                read_count += 1;
                app.store.discard_blobs([&current.columns]).await;
                parse_and_store_table(app, files.clone(), options, None)
                    .await
                    .inspect(|parse_result| stored.push(parse_result.columns.clone()))
            };
        }
        Err(Error::new_stale_state())
    };
    match commit.await {
        Ok((dataset, false)) => Ok(dataset),
        repeated_or_failed => {
            app.store.discard_blobs(&stored).await;
            repeated_or_failed.map(|(dataset, _)| dataset)
        }
    }
}

/// Parses the source files of a revision again with updated read options, and stores a new revision.
pub async fn reread_dataset(
    app: &AppState,
    reference: &str,
    changes: OptionChanges,
    idempotency_key: Option<&str>,
) -> Result<Dataset> {
    let idempotency = idempotency_key.map(|key| RequestFingerprint::new(key, json!([reference, changes])));
    for _ in 0..MAX_WRITE_ATTEMPTS {
        if let Some(dataset) = app.store.find_repeated_revision(idempotency.as_ref()).await? {
            return Ok(dataset);
        }
        // `newest` is read first, so that `newest` is never newer than `source_revision`.
        let newest = app.store.get_revision(names::split_reference(reference).0).await?;
        let source_revision = app.store.get_revision(reference).await?;
        let (sources, mut files) = (app.store.list_sources(&source_revision).await?, UploadedFiles::default());
        for source in &sources {
            files.add_spooled_file(app.store.download_blob(source).await?);
        }
        let parse_result =
            parse_and_store_table(app, Arc::new(files), changes.apply_to_same_file(&source_revision)?, None).await?;
        let base_revision = parse_result.to_new_revision(&source_revision.dataset.name, Some(&newest), &sources);
        let new_revision = NewRevision { shares_sources: true, idempotency: idempotency.as_ref(), ..base_revision };
        match app
            .store
            .discard_blobs_on_error(app.store.add_revision(new_revision).await, [&parse_result.columns])
            .await
        {
            Err(error) if error.is_stale_state() => {}
            result => return result,
        }
    }
    Err(Error::new_stale_state())
}

impl StoredTable {
    fn to_new_revision<'a>(
        &'a self,
        name: &'a str,
        base: Option<&'a DatasetRevision>,
        sources: &'a [Blob],
    ) -> NewRevision<'a> {
        NewRevision {
            name,
            base_id: base.map(|base| base.id.as_str()),
            options: &self.options,
            report: &self.report,
            columns: &self.columns,
            sources,
            shares_sources: false,
            idempotency: None,
        }
    }
}

async fn parse_and_store_table(
    app: &AppState,
    files: Arc<UploadedFiles>,
    options: ReadOptions,
    streaming_parse: Option<StreamingParseTask>,
) -> Result<StoredTable> {
    let requested = options.clone();
    let (parse_result, _permit) = match streaming_parse {
        Some(streaming_parse) if streaming_parse.options == options => streaming_parse.parse_task.await?,
        // A multipart form may supply more options after its file.
        unusable_parse => {
            if let Some(streaming_parse) = unusable_parse {
                drop(streaming_parse.parse_task.await?);
            }
            let (limits, permit) = (app.config.get_table_limits(), app.capacity.tables.acquire_permit().await?);
            (tokio::task::spawn_blocking(move || tables::read_table(&files.sources, &options, &limits)).await?, permit)
        }
    };
    let ReadResult { table, read_as, options, warnings } = parse_result?;
    let report = DatasetReport { rows: table.row_count, columns: table.columns.clone(), read_as, warnings };
    let cell_count = table.row_count * table.columns.len();
    let columns = app.store.put_values("datasets", "columns", cell_count, |out| table.write_table(out)).await?;
    Ok(StoredTable { requested, options, report, columns })
}
