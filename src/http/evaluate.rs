//! Evaluates a model: its metrics and the importance of its columns on a dataset, and its held-out predictions.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use engine::{EvalModel, EvaluateRequest, EvaluationReport, ImportanceReport, ImportanceRequest};
use tables::Table;

use super::extract::{JsonBody, Path, Query};
use crate::error::{Error, Result};
use crate::provenance::{load_eval_model, load_row_record};
use crate::state::AppState;
use crate::store::VersionAlias;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct EvaluationResponse {
    version: i64,
    #[serde(flatten)]
    pub evaluation: EvaluationReport,
}

/// Score a model on a dataset
#[utoipa::path(post, operation_id = "evaluate", path = "/networks/{name}/evaluate", tag = "models",
    params(("name" = String, Path, description = "A `MODEL`")), request_body = EvaluateRequest, responses((status = 200, body = EvaluationResponse)))]
pub async fn get_evaluation(
    State(app): State<AppState>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<EvaluateRequest>,
) -> Result<Json<EvaluationResponse>> {
    evaluate_model(&app, &name, request).await.map(Json)
}

pub async fn evaluate_model(app: &AppState, model: &str, request: EvaluateRequest) -> Result<EvaluationResponse> {
    let EvalContext { version, model, table } = EvalContext::new(app, model, request.dataset.as_ref()).await?;
    let evaluate =
        move || model.evaluate_table(&table, &request).map(|evaluation| EvaluationResponse { version, evaluation });
    app.capacity.tables.run_task_with_permit(evaluate).await
}

/// Compute the permutation importance of each column
///
/// The increase in the model's loss when a column's values are shuffled among the rows.
#[utoipa::path(get, operation_id = "importance", path = "/networks/{name}/importance", tag = "models",
    params(("name" = String, Path, description = "A `MODEL`"), ImportanceRequest), responses((status = 200, body = ImportanceReport)))]
pub async fn get_importance(
    State(app): State<AppState>,
    Path(name): Path<String>,
    Query(request): Query<ImportanceRequest>,
) -> Result<Json<ImportanceReport>> {
    let EvalContext { model, table, .. } = EvalContext::new(&app, &name, request.dataset.as_ref()).await?;
    app.capacity.tables.run_task_with_permit(move || model.compute_importance(&table, &request)).await.map(Json)
}

/// Export the held-out predictions as CSV
///
/// Each row of the training table has its number, its part, and its held-out or out-of-fold prediction if it has one.
#[utoipa::path(get, operation_id = "held_out", path = "/networks/{name}/held-out", tag = "models",
    params(("name" = String, Path, description = "A `MODEL`")), responses((status = 200, content_type = "text/csv", body = String)))]
pub async fn export_held_out(State(app): State<AppState>, Path(name): Path<String>) -> Result<impl IntoResponse> {
    let (version, alias) = app.store.resolve_version(&name).await?;
    let record = load_row_record(&app, &version, &mut Vec::new()).await?.ok_or_else(|| {
        let detail = "The version has no held-out predictions: it was imported, or release 0.1.0 trained it on a dataset that has been deleted.";
        Error::new_not_found_error("no_held_out_rows", detail)
    })?;
    let splits = app.store.read_split_assignment(&version).await?;
    let predictor = app.models.load_predictor(&app.store, &version).await?;
    let decision = alias.map(VersionAlias::into_decision).unwrap_or_default();
    let export = move || predictor.model.format_held_out_csv(&splits, &record, &decision);
    let csv = app.capacity.response_bodies.track_buffer(app.capacity.tables.run_task_with_permit(export).await?)?;
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], csv))
}

/// A model, and the table to evaluate it on.
struct EvalContext {
    version: i64,
    model: EvalModel,
    table: Table,
}

impl EvalContext {
    async fn new(app: &AppState, model: &str, requested_dataset: Option<&String>) -> Result<Self> {
        let (version, alias) = app.store.resolve_version(model).await?;
        let dataset = requested_dataset.or(version.dataset.as_ref()).ok_or_else(|| {
            tables::DataError::new_invalid("missing_field", "An imported model needs a `dataset` to be scored on.")
                .with_field("dataset")
        })?;
        let revision = app.store.get_revision(dataset).await.map_err(|error| error.with_field("dataset"))?;
        let model = load_eval_model(app, &version, alias, &revision.id).await?;
        if model.splits.is_none() && requested_dataset.is_none() {
            return Err(Error::new_not_found_error(
                "unknown_dataset",
                "The dataset that the model was trained on has been deleted. Name a `dataset`.",
            )
            .with_field("dataset"));
        }
        Ok(Self { version: version.version, model, table: app.store.open_table(&revision).await? })
    }
}
