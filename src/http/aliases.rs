//! Handles `/networks/NAME/aliases`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Deserializer, Serialize};
use tables::Warning;
use utoipa::ToSchema;

use super::extract::{JsonBody, Path};
use crate::aliases::{AliasChange, move_alias};
use crate::error::Result;
use crate::names;
use crate::state::AppState;
use crate::store::{VersionAlias, run_with_timeout};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AliasRequest {
    version: i64,
    /// The minimum probability for predicting the `positive` class. If omitted, the value is kept; `null` clears it.
    #[serde(default, deserialize_with = "parse_threshold")]
    #[schema(value_type = Option<f64>)]
    threshold: Option<Option<f64>>,
    /// The positive class. If omitted, the value is kept; `null` clears it.
    #[serde(default, deserialize_with = "parse_positive_class")]
    #[schema(value_type = Option<String>)]
    positive: Option<Option<String>>,
    /// Move the alias even to a version with other features or classes.
    force: Option<bool>,
}

fn parse_threshold<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fn parse_positive_class<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    engine::deserialize_label(deserializer).map(Some)
}

#[derive(Serialize, ToSchema)]
pub struct AliasResponse {
    #[serde(flatten)]
    alias: VersionAlias,
    warnings: Vec<Warning>,
}

/// Point an alias at a version
#[utoipa::path(put, path = "/networks/{name}/aliases/{alias}", tag = "models", operation_id = "set_alias",
    params(("name" = String, Path), ("alias" = String, Path)), request_body = AliasRequest, responses((status = 200, body = AliasResponse)))]
pub async fn set_alias(
    State(app): State<AppState>,
    Path((network, name)): Path<(String, String)>,
    JsonBody(request): JsonBody<AliasRequest>,
) -> Result<Json<AliasResponse>> {
    names::validate_alias(&name)?;
    let AliasRequest { version, threshold, positive, force } = request;
    let change = AliasChange { version, threshold, positive, force: force == Some(true) };
    let (alias, warning) = move_alias(&app, &network, &name, change).await?;
    Ok(Json(AliasResponse { alias, warnings: warning.into_iter().collect() }))
}

/// Delete an alias
#[utoipa::path(delete, path = "/networks/{name}/aliases/{alias}", tag = "models", operation_id = "delete_alias",
    params(("name" = String, Path), ("alias" = String, Path)), responses((status = 204)))]
pub async fn delete_alias(
    State(app): State<AppState>,
    Path((network, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let _change_guard = app.models.begin_model_update(&network);
    run_with_timeout(app.store.delete_alias(&network, &name)).await.map(|()| StatusCode::NO_CONTENT)
}
