//! Aliases: reassignable names for versions, each with its decision threshold.

use std::collections::BTreeMap;

use engine::DecisionOptions;
use serde::Serialize;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, Executor};
use utoipa::ToSchema;

use super::{Store, Transaction, networks, run_with_timeout, versions};
use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct VersionAlias {
    pub version: i64,
    pub threshold: Option<f64>,
    pub positive: Option<String>,
}

impl VersionAlias {
    pub fn into_decision(self) -> DecisionOptions {
        DecisionOptions { threshold: self.threshold, positive: self.positive, interval: None }
    }
}

async fn fetch_aliases(
    database: impl Executor<'_, Database = Any>,
    network: &str,
) -> Result<BTreeMap<String, VersionAlias>> {
    let query = sqlx::query_as("SELECT alias, version, threshold, positive FROM aliases WHERE network = $1");
    let rows: Vec<(String, i64, Option<f64>, Option<String>)> = query.bind(network).fetch_all(database).await?;
    Ok(rows
        .into_iter()
        .map(|(name, version, threshold, positive)| (name, VersionAlias { version, threshold, positive }))
        .collect())
}

impl Store {
    pub async fn list_aliases(&self, network: &str) -> Result<BTreeMap<String, VersionAlias>> {
        run_with_timeout(fetch_aliases(&self.readers, network)).await
    }

    /// Sets the alias `name` only if its stored value still equals `expected`.
    pub async fn set_alias(
        &self,
        network: &str,
        name: &str,
        alias: &VersionAlias,
        expected: Option<&VersionAlias>,
    ) -> Result<()> {
        let mut transaction = self.begin_exclusive_transaction().await?;
        if fetch_aliases(&mut *transaction, network).await?.get(name) != expected {
            return Err(Error::new_stale_state());
        }
        let upsert = sqlx::query(
            "INSERT INTO aliases (network, alias, version, threshold, positive)
             SELECT network, $2, version, $4, $5 FROM versions WHERE network = $1 AND version = $3
             ON CONFLICT (network, alias) DO UPDATE SET version = $3, threshold = $4, positive = $5",
        );
        let upsert =
            upsert.bind(network).bind(name).bind(alias.version).bind(alias.threshold).bind(alias.positive.clone());
        change_alias(transaction, network, upsert, &alias.version.to_string()).await
    }

    pub async fn delete_alias(&self, network: &str, name: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM aliases WHERE network = $1 AND alias = $2").bind(network).bind(name);
        change_alias(self.begin_exclusive_transaction().await?, network, delete, name).await
    }
}

/// Executes `change`. If it affects no row, the error names `required_tag`, the version or alias that does not exist.
async fn change_alias(
    mut transaction: Transaction,
    network: &str,
    change: Query<'_, Any, AnyArguments>,
    required_tag: &str,
) -> Result<()> {
    if change.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(versions::create_unknown_version_error(network, required_tag));
    }
    networks::increment_change_count(&mut transaction, network).await?;
    Ok(transaction.commit().await?)
}
