//! Handles `/compare`.

use axum::Json;
use axum::extract::State;
use engine::{ComparisonReport, DataError};
use serde::Deserialize;
use utoipa::ToSchema;

use super::extract::JsonBody;
use crate::error::Result;
use crate::provenance::load_eval_model;
use crate::state::AppState;

const MAX_MODELS: usize = 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareRequest {
    /// From 2 to 20 `MODEL` references with the same task and targets.
    models: Vec<String>,
    /// A dataset with the features and the targets of all models.
    dataset: String,
}

/// Compare models on the same held-out rows
#[utoipa::path(post, operation_id = "compare", path = "/compare", tag = "models", request_body = CompareRequest,
    responses((status = 200, body = ComparisonReport)))]
pub async fn compare_models(
    State(app): State<AppState>,
    JsonBody(request): JsonBody<CompareRequest>,
) -> Result<Json<ComparisonReport>> {
    if !(2..=MAX_MODELS).contains(&request.models.len()) {
        let detail = format!("`models` has {} entries, but must have from 2 to {MAX_MODELS}.", request.models.len());
        return Err(DataError::new_invalid_value("models", detail).into());
    }
    let revision = app.store.get_revision(&request.dataset).await.map_err(|error| error.with_field("dataset"))?;
    let mut models = Vec::new();
    for name in request.models {
        let (version, alias) = app.store.resolve_version(&name).await.map_err(|error| error.with_field("models"))?;
        models.push((name, load_eval_model(&app, &version, alias, &revision.id).await?));
    }
    let table = app.store.open_table(&revision).await?;
    app.capacity.tables.run_task_with_permit(move || engine::compare_models(&models, &table)).await.map(Json)
}
