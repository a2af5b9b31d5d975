//! A network's versions: immutable models, each with its training provenance.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use engine::{Model, ModelDescription, RowRecord, SplitAssignment};
use futures_util::future::OptionFuture;
use serde::Serialize;
use serde_json::Value;
use sqlx::Row;
use tables::format_excerpt;
use utoipa::ToSchema;

use super::blobs::Blob;
use super::idempotency::{RequestFingerprint, find_record};
use super::ownership::{register_blob, release_blobs};
use super::{
    RawJson, Store, Transaction, VersionAlias, get_json_column, get_time_column, jobs, networks, now, run_with_timeout,
    to_json,
};
use crate::error::{Error, Result, ServiceErrorKind};
use crate::names::{self, LATEST, PRODUCTION};

#[derive(Serialize, ToSchema)]
pub struct ModelVersion {
    #[serde(skip)]
    pub id: String,
    #[serde(skip)]
    pub revision_id: Option<String>,
    pub network: String,
    pub version: i64,
    #[serde(flatten)]
    pub description: ModelDescription,
    /// `job`, `dataset`, `settings` and `metrics` are null for an imported model.
    pub job: Option<String>,
    pub dataset: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub settings: Value,
    #[schema(value_type = Option<Object>)]
    pub metrics: Option<RawJson>,
    pub created_at: Option<String>,
}

/// A model whose files are stored, and that no record owns yet.
pub struct NewVersion {
    description: ModelDescription,
    files: Vec<(&'static str, Blob)>,
    pub provenance: Option<TrainingProvenance>,
}

pub struct TrainingProvenance {
    pub job: String,
    pub revision_id: String,
    pub settings: Value,
    pub metrics: Value,
}

impl NewVersion {
    pub fn list_blobs(&self) -> Vec<&Blob> {
        self.files.iter().map(|(_, blob)| blob).collect()
    }
}

/// The data of a network that is needed to resolve a `MODEL` reference to a version.
pub struct VersionIndex {
    pub latest: i64,
    /// The result of [`Store::has_position_conflict`] for the latest version.
    pub has_position_conflict: bool,
    pub aliases: BTreeMap<String, VersionAlias>,
}

impl VersionIndex {
    pub fn find_version_by_tag(&self, tag: Option<&str>) -> Option<(i64, Option<VersionAlias>)> {
        resolve_tag(tag, &self.aliases).map(|(version, alias)| (version.unwrap_or(self.latest), alias))
    }
}

fn parse_version_number(tag: Option<&str>) -> Option<i64> {
    tag.and_then(|tag| tag.parse::<i64>().ok().filter(|number| number.to_string() == tag))
}

/// Resolves `tag`, the text after `@`, to a version number (`None` for the latest) and the alias used, if any.
fn resolve_tag(
    tag: Option<&str>,
    aliases: &BTreeMap<String, VersionAlias>,
) -> Option<(Option<i64>, Option<VersionAlias>)> {
    let alias = aliases.get(tag.unwrap_or(PRODUCTION)).cloned();
    let requested_version = alias.as_ref().map(|alias| alias.version).or(parse_version_number(tag));
    (requested_version.is_some() || tag.is_none_or(|tag| tag == LATEST)).then_some((requested_version, alias))
}

pub(super) fn create_unknown_version_error(network: &str, tag: &str) -> Error {
    Error::new_not_found_error(
        "unknown_version",
        format!(
            "The network {} has no version or alias {}. GET /networks/{network} lists them.",
            format_excerpt(network),
            format_excerpt(tag)
        ),
    )
}

impl Store {
    /// Stores the files of a version. `training_rows` is `None` for an imported model.
    pub async fn put_model(
        &self,
        model: Arc<Model>,
        training_rows: Option<(SplitAssignment, RowRecord)>,
    ) -> Result<NewVersion> {
        let (description, parameter_count) = (model.create_description(), model.count_parameters());
        let (splits, record) = training_rows.unzip();
        let (model, splits, record) = tokio::join!(
            self.put_values("models", "json", parameter_count, move |out| model.write_json(out)),
            OptionFuture::from(
                splits.map(|splits| self.put_blob("models", "parts", move |out| out.write_all(&splits.to_bytes())))
            ),
            OptionFuture::from(
                record.map(|record| self.put_blob("models", "rows", move |out| record.write_record(out)))
            ),
        );
        let (mut version, mut first_error) = (NewVersion { description, files: Vec::new(), provenance: None }, None);
        for (role, result) in [("model", Some(model)), ("parts", splits), ("rows", record)] {
            match result {
                Some(Ok(blob)) => version.files.push((role, blob)),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => {}
            }
        }
        match first_error {
            Some(error) => self.discard_blobs_on_error(Err(error), version.list_blobs()).await,
            None => Ok(version),
        }
    }

    /// Finds the number of the version that an earlier request with the same idempotency key imported.
    pub async fn find_repeated_version(&self, idempotency: Option<&RequestFingerprint>) -> Result<Option<i64>> {
        Ok(find_record(&self.readers, "versions", idempotency).await?.map(|row| row.try_get("version")).transpose()?)
    }

    pub async fn import_version(
        &self,
        network: &str,
        new_version: &NewVersion,
        idempotency: Option<&RequestFingerprint>,
    ) -> Result<i64> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        if find_record(&mut *transaction, "versions", idempotency).await?.is_some() {
            return Err(Error::new_stale_state());
        }
        let version = insert_version(&mut transaction, network, new_version).await?;
        if let Some(RequestFingerprint { key, checksum, .. }) = idempotency {
            let record = sqlx::query(
                "UPDATE versions SET idempotency_key = $1, request_checksum = $2 WHERE network = $3 AND version = $4",
            );
            record.bind(key).bind(i64::from(*checksum)).bind(network).bind(version).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(version)
    }

    /// Resolves a `MODEL` reference to its version and the alias used, if any.
    pub async fn resolve_version(&self, reference: &str) -> Result<(ModelVersion, Option<VersionAlias>)> {
        let (name, tag) = names::split_reference(reference);
        let aliases =
            if parse_version_number(tag).is_none() { self.list_aliases(name).await? } else { BTreeMap::new() };
        if let Some((requested_version, alias)) = resolve_tag(tag, &aliases)
            && let Some(version) = self.find_version(name, requested_version).await?
        {
            return Ok((version, alias));
        }
        self.get_definition(name).await?;
        Err(match tag.filter(|&tag| tag != LATEST) {
            Some(tag) => create_unknown_version_error(name, tag),
            None => Error::new_conflict(
                "not_trained",
                format!(
                    "The network {} has no trained version yet. POST /networks/{name}/train makes one.",
                    format_excerpt(name)
                ),
            ),
        })
    }

    /// Finds version `number` of `network`, or the latest version if `number` is `None`.
    pub async fn find_version(&self, network: &str, number: Option<i64>) -> Result<Option<ModelVersion>> {
        let query = sqlx::query(
            "SELECT * FROM versions WHERE network = $1 AND version BETWEEN $2 AND $3 ORDER BY version DESC LIMIT 1",
        );
        let query = query.bind(network).bind(number.unwrap_or(0)).bind(number.unwrap_or(i64::MAX));
        let Some(row) = run_with_timeout(query.fetch_optional(&self.readers)).await? else { return Ok(None) };
        let settings: Value = get_json_column(&row, "settings")?;
        Ok(Some(ModelVersion {
            id: row.try_get("id")?,
            revision_id: row.try_get("revision_id")?,
            network: network.into(),
            version: row.try_get("version")?,
            description: get_json_column(&row, "description")?,
            job: row.try_get("job")?,
            dataset: settings["dataset"].as_str().map(String::from),
            settings,
            metrics: get_json_column(&row, "metrics")?,
            created_at: get_time_column(&row, "created_at")?,
        }))
    }

    /// Whether a positional input array for another version of the network has a different meaning for `version`.
    pub async fn has_position_conflict(&self, version: &ModelVersion) -> Result<bool> {
        let query = sqlx::query("SELECT DISTINCT description FROM versions WHERE network = $1").bind(&version.network);
        for row in run_with_timeout(query.fetch_all(&self.readers)).await? {
            if version.description.has_feature_order_conflict(&get_json_column(&row, "description")?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn list_version_numbers(&self, network: &str) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar("SELECT version FROM versions WHERE network = $1 ORDER BY version");
        Ok(query.bind(network).fetch_all(&self.readers).await?)
    }

    pub async fn list_all_versions(&self) -> Result<Vec<(String, i64)>> {
        Ok(sqlx::query_as("SELECT network, version FROM versions ORDER BY network, version")
            .fetch_all(&self.readers)
            .await?)
    }

    async fn read_version_file(&self, version: &ModelVersion, role: &str) -> Result<Bytes> {
        let deleted = || create_unknown_version_error(&version.network, &version.version.to_string());
        self.read_blob(&self.find_blob(&version.id, role).await?.ok_or_else(deleted)?).await
    }

    pub async fn read_model_file(&self, version: &ModelVersion) -> Result<Bytes> {
        self.read_version_file(version, "model").await
    }

    /// Reads the split assignment of `version`, which must have been trained by this service, not imported.
    pub async fn read_split_assignment(&self, version: &ModelVersion) -> Result<SplitAssignment> {
        Ok(SplitAssignment::from_bytes(&self.read_version_file(version, "parts").await?)?)
    }

    /// Reads the file of the row record. Returns `None` for an imported version, and for one of release 0.1.0.
    pub async fn read_row_record(&self, version: &ModelVersion) -> Result<Option<Bytes>> {
        let Some(blob) = self.find_blob(&version.id, "rows").await? else { return Ok(None) };
        self.read_blob(&blob).await.map(Some)
    }

    pub async fn delete_version(&self, network: &str, version: i64) -> Result<()> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        networks::check_network_exists(&mut transaction, network).await?;
        let alias = sqlx::query_scalar::<_, String>("SELECT alias FROM aliases WHERE network = $1 AND version = $2");
        if let Some(alias) = alias.bind(network).bind(version).fetch_optional(&mut *transaction).await? {
            return Err(Error::new_conflict(
                "version_in_use",
                format!("The alias {} points to this version. Move or delete it first.", format_excerpt(&alias)),
            ));
        }
        let id =
            sqlx::query_scalar::<_, String>("DELETE FROM versions WHERE network = $1 AND version = $2 RETURNING id");
        let id = id
            .bind(network)
            .bind(version)
            .fetch_optional(&mut *transaction)
            .await?
            .ok_or_else(|| create_unknown_version_error(network, &version.to_string()))?;
        jobs::check_resource_unused_by_jobs(&mut transaction, &id, "version", "version_in_use").await?;
        networks::increment_change_count(&mut transaction, network).await?;
        release_blobs(&mut transaction, &id).await?;
        self.commit_and_sweep_files(transaction).await
    }
}

/// Inserts a version record in `transaction`, and returns the new version number.
pub(super) async fn insert_version(
    transaction: &mut Transaction,
    network: &str,
    new_version: &NewVersion,
) -> Result<i64> {
    networks::check_network_exists(transaction, network).await?;
    let latest =
        sqlx::query("SELECT description FROM versions WHERE network = $1 ORDER BY version DESC LIMIT 1").bind(network);
    if let Some(row) = latest.fetch_optional(&mut **transaction).await?
        && new_version.description.needs_alignment(&get_json_column(&row, "description")?)
    {
        return Err(Error::new(
            ServiceErrorKind::Unavailable,
            "version_race",
            "Another node has just added a version. Try again.",
        ));
    }
    let increment_counter = "INSERT INTO version_counters (network, last) VALUES ($1, 1) ON CONFLICT (network) DO UPDATE SET last = version_counters.last + 1 RETURNING last";
    let version: i64 = sqlx::query_scalar(increment_counter).bind(network).fetch_one(&mut **transaction).await?;
    let (id, provenance) = (names::generate_id(), new_version.provenance.as_ref());
    sqlx::query(concat!(
        "INSERT INTO versions (network, version, id, description, job, revision_id, settings, metrics, created_at) ",
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, ",
        now!(),
        ")"
    ))
    .bind(network)
    .bind(version)
    .bind(&id)
    .bind(to_json(&new_version.description))
    .bind(provenance.map(|provenance| provenance.job.clone()))
    .bind(provenance.map(|provenance| provenance.revision_id.clone()))
    .bind(provenance.map(|provenance| to_json(&provenance.settings)))
    .bind(provenance.map(|provenance| to_json(&provenance.metrics)))
    .execute(&mut **transaction)
    .await?;
    networks::increment_change_count(transaction, network).await?;
    for (role, blob) in &new_version.files {
        register_blob(transaction, &id, role, blob).await?;
    }
    Ok(version)
}
