//! Handles `/networks/MODEL/drift`.

use axum::Json;
use axum::extract::State;
use engine::InputDriftSummary;
use serde::Serialize;
use utoipa::ToSchema;

use super::extract::Path;
use crate::error::Result;
use crate::state::AppState;

#[derive(Serialize, ToSchema)]
pub struct DriftReport {
    network: String,
    version: i64,
    #[serde(flatten)]
    drift: InputDriftSummary,
}

/// Compare recent inputs with the training data
///
/// Covers the last 5,000 or more rows that this process has predicted with the version.
#[utoipa::path(get, operation_id = "drift", path = "/networks/{name}/drift", tag = "models", params(("name" = String, Path, description = "A `MODEL`")), responses((status = 200, body = DriftReport)))]
pub async fn get_drift(State(app): State<AppState>, Path(name): Path<String>) -> Result<Json<DriftReport>> {
    let served = app.models.get_model(&app.store, &name).await?;
    Ok(Json(DriftReport { network: served.network.clone(), version: served.version, drift: served.compute_drift() }))
}
