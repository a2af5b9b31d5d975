//! Networks: a definition under a name, with versions and aliases.

use std::collections::BTreeMap;

use engine::NetworkDefinition;
use serde::Serialize;
use sqlx::Row;
use sqlx::any::AnyRow;
use tables::format_excerpt;
use utoipa::ToSchema;

use super::{
    ResultPage, Store, Transaction, VersionAlias, get_json_column, get_time_column, now, ownership, queue,
    run_with_timeout, to_json,
};
use crate::error::{Error, Result};

#[derive(Serialize, ToSchema)]
pub struct Network {
    pub name: String,
    /// The definition that the network was created with: `hidden`, `output`, `input_dropout` and `init`.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    definition: serde_json::Map<String, serde_json::Value>,
    versions: Vec<VersionEntry>,
    aliases: BTreeMap<String, VersionAlias>,
    created_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct VersionEntry {
    version: i64,
    /// The job that trained this version; null for an imported version.
    job: Option<String>,
    created_at: Option<String>,
}

pub(super) fn create_unknown_network_error(name: &str) -> Error {
    Error::new_not_found_error(
        "unknown_network",
        format!("There is no network {}. GET /networks lists them.", format_excerpt(name)),
    )
}

pub(super) async fn check_network_exists(transaction: &mut Transaction, name: &str) -> Result<()> {
    let row =
        sqlx::query("SELECT name FROM networks WHERE name = $1").bind(name).fetch_optional(&mut **transaction).await?;
    row.map(drop).ok_or_else(|| create_unknown_network_error(name))
}

/// Signals to other nodes that the network's versions or aliases have changed.
pub(super) async fn increment_change_count(transaction: &mut Transaction, name: &str) -> Result<()> {
    sqlx::query("UPDATE version_counters SET changes = changes + 1 WHERE network = $1")
        .bind(name)
        .execute(&mut **transaction)
        .await?;
    Ok(())
}

impl Store {
    /// For each network that ever had a version, returns a counter of the changes to its versions and aliases.
    pub async fn list_change_counts(&self) -> Result<Vec<(String, i64)>> {
        Ok(sqlx::query_as("SELECT network, changes FROM version_counters").fetch_all(&self.readers).await?)
    }

    pub async fn create_network(&self, definition: &NetworkDefinition) -> Result<Network> {
        let name = &definition.name;
        let insert = concat!(
            "INSERT INTO networks (name, definition, created_at) VALUES ($1, $2, ",
            now!(),
            ") ON CONFLICT DO NOTHING"
        );
        if sqlx::query(insert).bind(name).bind(to_json(definition)).execute(&self.writer).await?.rows_affected() == 0 {
            return Err(Error::new_conflict(
                "name_taken",
                format!(
                    "A network {} exists. Choose another name, or train it again for a new version.",
                    format_excerpt(name)
                ),
            )
            .with_field("name"));
        }
        self.get_network(name).await
    }

    async fn fetch_network_row(&self, name: &str) -> Result<AnyRow> {
        let find = sqlx::query("SELECT * FROM networks WHERE name = $1").bind(name);
        run_with_timeout(find.fetch_optional(&self.readers)).await?.ok_or_else(|| create_unknown_network_error(name))
    }

    pub async fn get_definition(&self, name: &str) -> Result<NetworkDefinition> {
        get_json_column(&self.fetch_network_row(name).await?, "definition")
    }

    pub async fn get_network(&self, name: &str) -> Result<Network> {
        self.describe_network(&self.fetch_network_row(name).await?).await
    }

    async fn describe_network(&self, row: &AnyRow) -> Result<Network> {
        let name: String = row.try_get("name")?;
        let mut definition: serde_json::Map<_, _> = get_json_column(row, "definition")?;
        definition.shift_remove("name");
        let versions = sqlx::query("SELECT version, job, created_at FROM versions WHERE network = $1 ORDER BY version")
            .bind(&name)
            .fetch_all(&self.readers)
            .await?;
        let entry = |row: &AnyRow| {
            Ok(VersionEntry {
                version: row.try_get("version")?,
                job: row.try_get("job")?,
                created_at: get_time_column(row, "created_at")?,
            })
        };
        let versions = versions.iter().map(entry).collect::<Result<_>>()?;
        Ok(Network {
            definition,
            versions,
            aliases: self.list_aliases(&name).await?,
            created_at: get_time_column(row, "created_at")?,
            name,
        })
    }

    pub async fn list_networks(&self, after: &str, limit: u32) -> Result<ResultPage<Network>> {
        let rows = sqlx::query("SELECT * FROM networks WHERE name > $1 ORDER BY name LIMIT $2")
            .bind(after)
            .bind(i64::from(limit) + 1);
        let mut networks = Vec::new();
        for row in rows.fetch_all(&self.readers).await? {
            networks.push(self.describe_network(&row).await?);
        }
        Ok(ResultPage::new(networks, limit, |network| network.name.clone()))
    }

    /// Deletes network `name` and returns the cancelled job ids. `force` allows deletion despite aliases or active jobs.
    pub async fn delete_network(&self, name: &str, force: bool) -> Result<Vec<String>> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        check_network_exists(&mut transaction, name).await?;
        let aliases: Vec<String> = sqlx::query_scalar("DELETE FROM aliases WHERE network = $1 RETURNING alias")
            .bind(name)
            .fetch_all(&mut *transaction)
            .await?;
        let cancel = concat!(
            "UPDATE jobs SET state = 'cancelled', finished_at = ",
            now!(),
            " WHERE state IN ('queued', 'running') AND (network = $1 OR EXISTS ",
            "(SELECT 1 FROM versions WHERE network = $1 AND jobs.needs LIKE '%' || versions.id || '%')) RETURNING id"
        );
        let jobs: Vec<String> = sqlx::query_scalar(cancel).bind(name).fetch_all(&mut *transaction).await?;
        if let Some(alias) = aliases.first().filter(|_| !force) {
            return Err(Error::new_conflict(
                "network_in_use",
                format!(
                    "The network has the alias {}, so clients may depend on it. Add ?force=true to delete it all the same.",
                    format_excerpt(alias)
                ),
            ));
        }
        if let Some(job) = jobs.first().filter(|_| !force) {
            return Err(Error::new_conflict(
                "network_in_use",
                format!("The job {job} needs this network. Wait for it, or add ?force=true to cancel it."),
            ));
        }
        let versions: Vec<String> = sqlx::query_scalar("DELETE FROM versions WHERE network = $1 RETURNING id")
            .bind(name)
            .fetch_all(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM networks WHERE name = $1").bind(name).execute(&mut *transaction).await?;
        let release_keys =
            sqlx::query("UPDATE jobs SET idempotency_key = NULL WHERE network = $1 AND idempotency_key IS NOT NULL");
        release_keys.bind(name).execute(&mut *transaction).await?;
        increment_change_count(&mut transaction, name).await?;
        for version in &versions {
            ownership::release_blobs(&mut transaction, version).await?;
        }
        for job in &jobs {
            queue::delete_job_runs(&mut transaction, job).await?;
        }
        self.commit_and_sweep_files(transaction).await.map(|()| jobs)
    }
}
