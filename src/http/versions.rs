//! A network's versions as files: export, import and deletion.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use engine::{DataError, Model, Warning};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::body;
use super::extract::{IdempotencyKey, Path, Query};
use crate::error::{Result, run_blocking_task};
use crate::jobs;
use crate::state::AppState;
use crate::store::{ModelVersion, RequestFingerprint, run_with_timeout};

/// Export a model's weights as JSON
#[utoipa::path(get, operation_id = "weights", path = "/networks/{name}/weights", tag = "models", params(("name" = String, Path, description = "A `MODEL`")), responses((status = 200, body = Object)))]
pub async fn export_weights(State(app): State<AppState>, Path(name): Path<String>) -> Result<impl IntoResponse> {
    let ((version, _), _permit) =
        (app.store.resolve_version(&name).await?, app.capacity.tables.acquire_permit().await?);
    Ok((
        [(CONTENT_TYPE, "application/json")],
        app.capacity.response_bodies.track_buffer(app.store.read_model_file(&version).await?.into())?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OnnxOptions {
    /// Required to export a model with date columns. The exported model takes dates as float64 seconds since 1970.
    #[param(inline)]
    dates: Option<OnnxDateEncoding>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum OnnxDateEncoding {
    Seconds,
}

/// Export a model as ONNX, including its feature encoding and the alias's threshold
#[utoipa::path(get, operation_id = "onnx", path = "/networks/{name}/onnx", tag = "models", params(("name" = String, Path, description = "A `MODEL`"), OnnxOptions),
    responses((status = 200, content_type = "application/octet-stream", body = super::datasets::FileBody)))]
pub async fn export_onnx(
    State(app): State<AppState>,
    Path(name): Path<String>,
    Query(options): Query<OnnxOptions>,
) -> Result<impl IntoResponse> {
    let served = app.models.get_model(&app.store, &name).await?;
    let export = move || served.predictor.model.to_onnx(&served.network, &served.decision, options.dates.is_some());
    app.capacity.response_bodies.track_buffer(app.capacity.tables.run_task_with_permit(export).await?)
}

#[derive(Serialize, ToSchema)]
pub struct ImportResponse {
    #[serde(flatten)]
    version: ModelVersion,
    warnings: Vec<Warning>,
}

/// Import a weights file as the next version
#[utoipa::path(post, path = "/networks/{name}/versions", tag = "models", operation_id = "import_version",
    params(("name" = String, Path), IdempotencyKey), request_body = Object, responses((status = 201, body = ImportResponse)))]
pub async fn import_version(
    State(app): State<AppState>,
    Path(name): Path<String>,
    IdempotencyKey { key }: IdempotencyKey,
    body: Body,
) -> Result<(StatusCode, Json<ImportResponse>)> {
    app.store.get_definition(&name).await?;
    let (table_limits, limits) = (app.config.get_table_limits(), app.config.get_engine_limits());
    let create_limit_error = |limit| match limit == table_limits.max_file_bytes {
        true => table_limits.create_byte_limit_error(),
        false => DataError::new_over_limit(
            "the bytes of a weights file, a quarter of that on memory,",
            limit,
            "max-memory-bytes",
        ),
    };
    let bytes = body::read_body(
        &app,
        body,
        table_limits.max_file_bytes.min(table_limits.max_memory_bytes / 2),
        create_limit_error,
    )
    .await?;
    let _permit = app.capacity.tables.acquire_permit().await?;
    let network = name.clone();
    let parse = move || {
        let idempotency = key.map(|key| {
            RequestFingerprint::new(&key, serde_json::json!([network, bytes.len(), crc32fast::hash(&bytes)]))
        });
        Model::from_json(&bytes, &limits).map(|model| (model, idempotency))
    };
    let (model, idempotency) = run_blocking_task(parse).await?;
    let (number, warning) = jobs::import_model(&app, &name, model, idempotency).await?;
    let (version, _) = app.store.resolve_version(&format!("{name}@{number}")).await?;
    Ok((StatusCode::CREATED, Json(ImportResponse { version, warnings: warning.into_iter().collect() })))
}

/// Delete a version
///
/// The version number is never reused.
#[utoipa::path(delete, path = "/networks/{name}/versions/{version}", tag = "models", operation_id = "delete_version",
    params(("name" = String, Path), ("version" = i64, Path)), responses((status = 204)))]
pub async fn delete_version(
    State(app): State<AppState>,
    Path((name, version)): Path<(String, i64)>,
) -> Result<StatusCode> {
    let _change_guard = app.models.begin_model_update(&name);
    run_with_timeout(app.store.delete_version(&name, version)).await?;
    app.models.unload_versions(&name, |other| other == version);
    Ok(StatusCode::NO_CONTENT)
}
