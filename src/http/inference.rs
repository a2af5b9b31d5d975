//! The Open Inference Protocol (KServe V2), with Triton's binary tensors and repository index.

mod request;
mod response;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::Response;
use engine::{ElementType, TensorSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use self::request::FramedBody;
use super::extract::Path;
use super::{body, health, predict};
use crate::error::{Error, Result, ServiceErrorKind};
use crate::names;
use crate::state::AppState;

#[derive(Deserialize)]
pub struct ModelPath {
    name: String,
    version: Option<String>,
}

impl ModelPath {
    fn to_reference(&self) -> String {
        self.version.as_ref().map_or_else(|| self.name.clone(), |version| format!("{}@{version}", self.name))
    }
}

fn get_datatype_name(element: ElementType) -> &'static str {
    match element {
        ElementType::Float => "FP32",
        ElementType::Text => "BYTES",
        ElementType::Bool => "BOOL",
    }
}

fn describe_tensor(spec: &TensorSpec, row_count: i64) -> Value {
    let shape: Vec<i64> = [row_count].into_iter().chain(spec.width.map(|width| width as i64)).collect();
    json!({"name": spec.name, "datatype": get_datatype_name(spec.element), "shape": shape})
}

/// The server's name and extensions
#[utoipa::path(get, path = "/v2", tag = "v2", operation_id = "v2_server", responses((status = 200, body = Object)))]
pub async fn get_server_metadata() -> Json<Value> {
    Json(json!({"name": "neurond", "version": env!("CARGO_PKG_VERSION"), "extensions": ["binary_tensor_data"]}))
}

/// Whether the process responds
#[utoipa::path(get, path = "/v2/health/live", tag = "v2", operation_id = "v2_live", security(()), responses((status = 200, body = Object)))]
pub async fn get_liveness() -> Json<Value> {
    Json(json!({"live": true}))
}

/// Whether the service is ready
#[utoipa::path(get, path = "/v2/health/ready", tag = "v2", operation_id = "v2_ready", security(()), responses((status = 200, body = Object)))]
pub async fn get_readiness(State(app): State<AppState>) -> Result<Json<Value>> {
    health::check_readiness(&app).map(|()| Json(json!({"ready": true, "live": true})))
}

/// Every version of every network
#[utoipa::path(post, path = "/v2/repository/index", tag = "v2", operation_id = "v2_index", responses((status = 200, body = Vec<Object>)))]
pub async fn list_repository(State(app): State<AppState>) -> Result<Json<Value>> {
    let entry = |(name, version): (String, i64)| json!({"name": name, "version": version.to_string(), "state": "READY", "reason": ""});
    Ok(Json(app.store.list_all_versions().await?.into_iter().map(entry).collect()))
}

async fn get_model_metadata(app: AppState, model_path: ModelPath) -> Result<Json<Value>> {
    let served = app.models.get_model(&app.store, &model_path.to_reference()).await?;
    let model = &served.predictor.model;
    let describe_all = |specs: Vec<TensorSpec>| specs.iter().map(|spec| describe_tensor(spec, -1)).collect::<Value>();
    let versions = match names::split_reference(&model_path.to_reference()).1 {
        Some(_) => vec![served.version],
        // A client may request metadata before each inference, so this must succeed while the database is down.
        None => app.store.list_version_numbers(&served.network).await.unwrap_or(vec![served.version]),
    };
    Ok(Json(json!({
        "name": model_path.name,
        "versions": versions.iter().map(i64::to_string).collect::<Value>(),
        "platform": "neurond_mlp",
        "inputs": describe_all(model.get_input_specs()),
        "outputs": describe_all(model.get_output_specs()),
        "features": model.create_description().features,
        "output_names": model.get_output_names(),
    })))
}

async fn get_model_readiness(app: AppState, model_path: ModelPath) -> Result<Json<Value>> {
    app.models
        .get_model(&app.store, &model_path.to_reference())
        .await
        .map(|_| Json(json!({"name": model_path.name, "ready": true})))
}

async fn run_inference(app: AppState, model_path: ModelPath, request: Request) -> Result<Response> {
    let served = app.models.get_model(&app.store, &model_path.to_reference()).await?;
    let (parts, body) = request.into_parts();
    let framed = FramedBody::new(&parts.headers, body::read_json_body(&app, body).await?)?;
    // A value takes at least two bytes as text, and four as a binary tensor of floats.
    let is_inline = framed
        .get_uncompressed_length()
        .is_some_and(|bytes| predict::can_run_request_inline(&served, bytes, bytes / 4));
    let (max_bytes, max_rows) = (app.config.max_json_bytes, app.config.get_engine_limits().max_prediction_rows);
    let task = move || {
        let framed = framed.into_decompressed_body(max_bytes)?;
        let request = framed.parse_request(&served.predictor.model, served.predictor.get_max_rows(max_rows))?;
        if served.predictor.is_matrix_input(&request.inputs) {
            served.check_positional_input()?;
        }
        let predictions = served
            .predictor
            .predict_tensors(&request.inputs, &request.decision.clone().with_defaults(&served.decision))?;
        served.record_predictions(&predictions);
        response::build_response(&model_path.name, &served, &request, &predictions)
    };
    if is_inline { task() } else { app.capacity.predictions.run_task_with_permit(task).await }
}

/// Declares a model's three routes, under a path with or without a version.
macro_rules! model_routes {
    ($module:ident, [$metadata:literal, $ready:literal, $infer:literal], [$metadata_id:literal, $ready_id:literal, $infer_id:literal], $($parameter:tt),*) => {
        pub mod $module {
            use super::*;

            /// A model's inputs and outputs
            #[utoipa::path(get, path = $metadata, tag = "v2", operation_id = $metadata_id, params($($parameter),*), responses((status = 200, body = Object)))]
            pub async fn get_metadata(State(app): State<AppState>, Path(model_path): Path<ModelPath>) -> Result<Json<Value>> {
                super::get_model_metadata(app, model_path).await
            }

            /// Whether a model is ready
            #[utoipa::path(get, path = $ready, tag = "v2", operation_id = $ready_id, params($($parameter),*), responses((status = 200, body = Object)))]
            pub async fn get_readiness(State(app): State<AppState>, Path(model_path): Path<ModelPath>) -> Result<Json<Value>> {
                get_model_readiness(app, model_path).await
            }

            /// Predict, with tensors in JSON or in binary
            #[utoipa::path(post, path = $infer, tag = "v2", operation_id = $infer_id, params($($parameter),*), request_body = Object,
                responses((status = 200, content((Object = "application/json"), (String = "application/octet-stream")))))]
            pub async fn predict_tensors(State(app): State<AppState>, Path(model_path): Path<ModelPath>, request: Request) -> Result<Response> {
                super::run_inference(app, model_path, request).await
            }
        }
    };
}

model_routes!(
    bare,
    ["/v2/models/{name}", "/v2/models/{name}/ready", "/v2/models/{name}/infer"],
    ["v2_model", "v2_model_ready", "v2_infer"],
    ("name" = String, Path, description = "A `MODEL`")
);
model_routes!(
    versioned,
    [
        "/v2/models/{name}/versions/{version}",
        "/v2/models/{name}/versions/{version}/ready",
        "/v2/models/{name}/versions/{version}/infer"
    ],
    ["v2_version", "v2_version_ready", "v2_version_infer"],
    ("name" = String, Path),
    ("version" = String, Path, description = "A number or an alias")
);

pub fn create_unsupported_route_error() -> Error {
    let detail = "Under /v2 there are health, metadata, readiness, inference and the repository index. Models load by themselves, and /metrics has the statistics.";
    Error::new(ServiceErrorKind::NotFound, "unknown_route", detail)
}
