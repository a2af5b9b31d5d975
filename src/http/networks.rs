//! Handles `/networks`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use engine::NetworkDefinition;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{JsonBody, PaginationParams, Path, Query, validate_page_size};
use crate::error::Result;
use crate::names;
use crate::state::AppState;
use crate::store::{ModelVersion, Network, ResultPage, run_with_timeout};

/// Create a network
///
/// Input and output sizes are inferred from the data when the network is trained.
#[utoipa::path(post, path = "/networks", tag = "networks", operation_id = "create_network", request_body = NetworkDefinition, responses((status = 201, body = Network)))]
pub async fn create_network(
    State(app): State<AppState>,
    JsonBody(definition): JsonBody<NetworkDefinition>,
) -> Result<(StatusCode, Json<Network>)> {
    names::validate_name(&definition.name, "name")?;
    Ok((
        StatusCode::CREATED,
        Json(app.store.create_network(&definition.into_validated_definition(&app.config.get_engine_limits())?).await?),
    ))
}

/// List networks
#[utoipa::path(get, path = "/networks", tag = "networks", operation_id = "list_networks", params(PaginationParams), responses((status = 200, body = ResultPage<Network>)))]
pub async fn list_networks(
    State(app): State<AppState>,
    Query(paging): Query<PaginationParams>,
) -> Result<Json<ResultPage<Network>>> {
    app.store.list_networks(&paging.cursor, validate_page_size(paging.limit, 1000)?).await.map(Json)
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum NetworkOrVersion {
    Network(Network),
    Version(Box<ModelVersion>),
}

/// Describe a network, or with `@` one of its versions
#[utoipa::path(get, path = "/networks/{name}", tag = "networks", operation_id = "show_network",
    params(("name" = String, Path, description = "`NAME`, `NAME@VERSION`, `NAME@latest` or `NAME@ALIAS`")), responses((status = 200, body = NetworkOrVersion)))]
pub async fn get_network(State(app): State<AppState>, Path(name): Path<String>) -> Result<Json<NetworkOrVersion>> {
    Ok(Json(match names::split_reference(&name).1 {
        None => NetworkOrVersion::Network(app.store.get_network(&name).await?),
        Some(_) => NetworkOrVersion::Version(Box::new(app.store.resolve_version(&name).await?.0)),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForceQuery {
    /// Delete the network even if it has aliases, and cancel its jobs.
    force: Option<bool>,
}

/// Delete a network with all its versions
#[utoipa::path(delete, path = "/networks/{name}", tag = "networks", operation_id = "delete_network", params(("name" = String, Path), ForceQuery), responses((status = 204)))]
pub async fn delete_network(
    State(app): State<AppState>,
    Path(name): Path<String>,
    Query(ForceQuery { force }): Query<ForceQuery>,
) -> Result<StatusCode> {
    let _change_guard = app.models.begin_model_update(&name);
    let cancelled = run_with_timeout(app.store.delete_network(&name, force == Some(true))).await?;
    cancelled.iter().for_each(|job| app.jobs.progress_feeds.notify_change(job));
    app.models.unload_versions(&name, |_| true);
    Ok(StatusCode::NO_CONTENT)
}
