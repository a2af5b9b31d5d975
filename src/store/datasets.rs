//! Datasets and their revisions. A revision stores its typed columns and the source files they were parsed from.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use tables::{Column, ReadAs, ReadOptions, Table, Warning, format_excerpt};
use utoipa::ToSchema;

use super::blobs::Blob;
use super::idempotency::{RequestFingerprint, find_record};
use super::ownership::{add_blob_owner, register_blob, release_blobs};
use super::{ResultPage, Store, get_json_column, get_time_column, jobs, now, to_json};
use crate::error::{Error, Result, run_blocking_task};
use crate::names;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct DatasetReport {
    pub rows: usize,
    pub columns: Vec<Column>,
    pub read_as: ReadAs,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, ToSchema)]
pub struct Dataset {
    pub name: String,
    pub revision: i64,
    #[serde(flatten)]
    pub report: DatasetReport,
    pub created_at: Option<String>,
}

pub struct DatasetRevision {
    /// A unique id that is never reused.
    pub id: String,
    pub options: ReadOptions,
    pub dataset: Dataset,
}

impl DatasetRevision {
    pub fn format_reference(&self) -> String {
        format!("{}@{}", self.dataset.name, self.dataset.revision)
    }

    fn from_row(row: &AnyRow) -> Result<Self> {
        let dataset = Dataset {
            name: row.try_get("dataset")?,
            revision: row.try_get("revision")?,
            report: get_json_column(row, "report")?,
            created_at: get_time_column(row, "created_at")?,
        };
        Ok(Self { id: row.try_get("id")?, options: get_json_column(row, "options")?, dataset })
    }
}

pub struct NewRevision<'a> {
    pub name: &'a str,
    /// The id of the revision that must still be the newest; `None` if the dataset must not exist.
    pub base_id: Option<&'a str>,
    pub options: &'a ReadOptions,
    pub report: &'a DatasetReport,
    pub columns: &'a Blob,
    pub sources: &'a [Blob],
    /// Whether the sources belong to an earlier revision too.
    pub shares_sources: bool,
    pub idempotency: Option<&'a RequestFingerprint>,
}

fn create_unknown_dataset_error(reference: &str) -> Error {
    Error::new_not_found_error(
        "unknown_dataset",
        format!("There is no dataset {}. GET /datasets lists them.", format_excerpt(reference)),
    )
}

impl Store {
    pub fn create_dataset_exists_error(name: &str) -> Error {
        Error::new_conflict(
            "name_taken",
            format!(
                "A dataset {} exists. Choose another name, or add a revision with PUT /datasets/{name}.",
                format_excerpt(name)
            ),
        )
        .with_field("name")
    }

    /// Finds the revision that an earlier request with the same idempotency key created.
    pub async fn find_repeated_revision(&self, idempotency: Option<&RequestFingerprint>) -> Result<Option<Dataset>> {
        let row = find_record(&self.readers, "revisions", idempotency).await?;
        Ok(row.as_ref().map(DatasetRevision::from_row).transpose()?.map(|revision| revision.dataset))
    }

    pub async fn add_revision(&self, new_revision: NewRevision<'_>) -> Result<Dataset> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        let newest = sqlx::query_scalar("SELECT id FROM revisions WHERE dataset = $1 ORDER BY revision DESC LIMIT 1");
        let newest_id: Option<String> = newest.bind(new_revision.name).fetch_optional(&mut *transaction).await?;
        if newest_id.as_deref() != new_revision.base_id
            || find_record(&mut *transaction, "revisions", new_revision.idempotency).await?.is_some()
        {
            return Err(Error::new_stale_state());
        }
        let increment_counter = "INSERT INTO revision_counters (dataset, last) VALUES ($1, 1) ON CONFLICT (dataset) DO UPDATE SET last = revision_counters.last + 1 RETURNING last";
        let revision: i64 =
            sqlx::query_scalar(increment_counter).bind(new_revision.name).fetch_one(&mut *transaction).await?;
        let id = names::generate_id();
        let row = sqlx::query(concat!(
            "INSERT INTO revisions (dataset, revision, id, options, report, idempotency_key, request_checksum, created_at) ",
            "VALUES ($1, $2, $3, $4, $5, $6, $7, ",
            now!(),
            ") RETURNING created_at"
        ))
        .bind(new_revision.name)
        .bind(revision)
        .bind(&id)
        .bind(to_json(new_revision.options))
        .bind(to_json(new_revision.report))
        .bind(new_revision.idempotency.map(|idempotency| idempotency.key.clone()))
        .bind(new_revision.idempotency.map_or(0, |idempotency| i64::from(idempotency.checksum)))
        .fetch_one(&mut *transaction)
        .await?;
        register_blob(&mut transaction, &id, "columns", new_revision.columns).await?;
        for (index, source) in new_revision.sources.iter().enumerate() {
            let role = format!("source {index}");
            match new_revision.shares_sources {
                true => add_blob_owner(&mut transaction, &id, &role, source).await?,
                false => register_blob(&mut transaction, &id, &role, source).await?,
            }
        }
        transaction.commit().await?;
        Ok(Dataset {
            name: new_revision.name.into(),
            revision,
            report: new_revision.report.clone(),
            created_at: get_time_column(&row, "created_at")?,
        })
    }

    /// Finds the revision for `reference`: `NAME` for the newest revision, or `NAME@REVISION`.
    pub async fn find_revision(&self, reference: &str) -> Result<Option<DatasetRevision>> {
        let (name, tag) = names::split_reference(reference);
        let requested_revision = tag
            .filter(|&tag| tag != names::LATEST)
            .map_or(0, |tag| tag.parse::<i64>().ok().filter(|&number| number > 0).unwrap_or(-1));
        let query = sqlx::query(
            "SELECT * FROM revisions WHERE dataset = $1 AND (revision = $2 OR $2 = 0) ORDER BY revision DESC LIMIT 1",
        );
        query
            .bind(name)
            .bind(requested_revision)
            .fetch_optional(&self.readers)
            .await?
            .as_ref()
            .map(DatasetRevision::from_row)
            .transpose()
    }

    pub async fn get_revision(&self, reference: &str) -> Result<DatasetRevision> {
        self.find_revision(reference).await?.ok_or_else(|| create_unknown_dataset_error(reference))
    }

    /// Lists the newest revision of each dataset.
    pub async fn list_datasets(&self, after: &str, limit: u32) -> Result<ResultPage<Dataset>> {
        let rows = sqlx::query(
            "SELECT * FROM revisions AS own WHERE dataset > $1
             AND revision = (SELECT MAX(revision) FROM revisions WHERE dataset = own.dataset) ORDER BY dataset LIMIT $2",
        );
        let rows = rows.bind(after).bind(i64::from(limit) + 1).fetch_all(&self.readers).await?;
        let datasets = rows.iter().map(|row| Ok(DatasetRevision::from_row(row)?.dataset)).collect::<Result<_>>()?;
        Ok(ResultPage::new(datasets, limit, |dataset| dataset.name.clone()))
    }

    /// Opens the table of `revision_id`. Returns `None` if the revision has been deleted.
    pub async fn find_table(&self, revision_id: &str) -> Result<Option<Table>> {
        let Some(blob) = self.find_blob(revision_id, "columns").await? else { return Ok(None) };
        let reader = self.create_range_reader(&blob);
        run_blocking_task(move || Table::open_stored_table(reader, blob.size).map(Some)).await
    }

    pub async fn open_table(&self, revision: &DatasetRevision) -> Result<Table> {
        self.find_table(&revision.id).await?.ok_or_else(|| create_unknown_dataset_error(&revision.format_reference()))
    }

    /// Lists the uploaded source files of `revision`.
    pub async fn list_sources(&self, revision: &DatasetRevision) -> Result<Vec<Blob>> {
        let first = self
            .find_blob(&revision.id, "source 0")
            .await?
            .ok_or_else(|| create_unknown_dataset_error(&revision.format_reference()))?;
        Ok([first].into_iter().chain(self.find_blob(&revision.id, "source 1").await?).collect())
    }

    pub async fn delete_dataset(&self, name: &str) -> Result<()> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        let ids: Vec<String> = sqlx::query_scalar("DELETE FROM revisions WHERE dataset = $1 RETURNING id")
            .bind(name)
            .fetch_all(&mut *transaction)
            .await?;
        if ids.is_empty() {
            return Err(create_unknown_dataset_error(name));
        }
        for id in &ids {
            jobs::check_resource_unused_by_jobs(&mut transaction, id, "dataset", "dataset_in_use").await?;
            release_blobs(&mut transaction, id).await?;
        }
        self.commit_and_sweep_files(transaction).await
    }
}
