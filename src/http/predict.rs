//! Predictions for rows in a JSON request. Small requests run inline, since a thread hand-off would cost more.

mod request;

use std::collections::BTreeMap;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use engine::{DecisionOptions, Predictions, RequestRows, Warning};
use futures_util::{StreamExt, stream};
use jiter::Jiter;
use serde::{Deserialize, Serialize};
use tables::DataError;
use utoipa::{IntoParams, ToSchema};

use self::request::{ParsedRequest, PredictRequest, RequestPrefix};
use super::datasets::FileBody;
use super::extract::{Path, RequestFields};
use super::{body, scoring, upload};
use crate::error::{Result, ServiceErrorKind};
use crate::serving::{INLINE_BATCH_ROWS, ServedModel};
use crate::state::AppState;

/// The maximum size of a request that is parsed inline. Parsing 64 KiB takes about 0.25 ms.
const MAX_INLINE_BYTES: usize = 64 << 10;
/// The maximum row count of an inline request that benefits from sharing a forward pass.
const MAX_INLINE_BATCHED_ROWS: usize = 4;

/// Whether a request of `byte_count` bytes and `cell_count` cells is faster to run inline than on another thread.
pub fn can_run_request_inline(served: &ServedModel, byte_count: usize, cell_count: usize) -> bool {
    byte_count <= MAX_INLINE_BYTES
        && served.predictor.fits_inline_budget(cell_count / served.predictor.count_features())
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DecisionQuery {
    /// The minimum probability for predicting the `positive` class. Overrides an alias's threshold.
    threshold: Option<f64>,
    positive: Option<String>,
    /// The coverage probability of a regression's prediction intervals, such as 0.9.
    interval: Option<f64>,
}

impl DecisionQuery {
    /// Removes `threshold`, `positive` and `interval` from `fields`, and parses them.
    pub fn take_decision_from_fields(fields: &mut RequestFields) -> Result<DecisionOptions> {
        let decision_fields =
            ["threshold", "positive", "interval"].into_iter().filter_map(|name| fields.0.shift_remove_entry(name));
        Self::parse_decision(RequestFields(decision_fields.collect()))
    }

    fn parse_decision(fields: RequestFields) -> Result<DecisionOptions> {
        fields.deserialize_fields().map(|Self { threshold, positive, interval }| DecisionOptions {
            threshold,
            positive,
            interval,
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct PredictResponse<'a> {
    network: &'a str,
    version: i64,
    warnings: &'a [Warning],
    #[serde(skip_serializing_if = "Option::is_none")]
    threshold: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    positive: Option<&'a str>,
    predictions: [Prediction; 0],
}

/// The fields present depend on the task.
#[derive(Serialize, ToSchema)]
struct Prediction {
    label: Option<String>,
    labels: Option<Vec<String>>,
    probabilities: Option<BTreeMap<String, f64>>,
    /// A sigmoid classifier's raw outputs.
    outputs: Option<BTreeMap<String, f64>>,
    value: Option<f64>,
    values: Option<BTreeMap<String, f64>>,
    /// With `interval`: the bounds of `value`, or objects by target name.
    lower: Option<serde_json::Value>,
    upper: Option<serde_json::Value>,
    /// With `explain`: `of`, `baseline`, and `contributions` by column. With several targets, a list of such objects.
    explanation: Option<serde_json::Value>,
    /// The error message for a file row that has no prediction. If set, the row's other fields are null.
    error: Option<String>,
}

impl PredictResponse<'_> {
    pub const JSON_SUFFIX: &'static [u8] = b"]}";

    /// Writes the response JSON up to its first prediction.
    pub fn write_prefix(served: &ServedModel, predictions: &Predictions, out: &mut Vec<u8>) {
        let (threshold, positive) = predictions.get_threshold().unzip();
        let response = PredictResponse {
            network: &served.network,
            version: served.version,
            warnings: &predictions.warnings,
            threshold,
            positive: positive.flatten(),
            predictions: [],
        };
        serde_json::to_writer(&mut *out, &response).expect("a vector takes any bytes");
        out.truncate(out.len() - Self::JSON_SUFFIX.len());
    }
}

/// Predict
#[utoipa::path(post, operation_id = "predict", path = "/predict", tag = "predictions", params(DecisionQuery), request_body = PredictRequest, responses((status = 200, body = PredictResponse)))]
pub async fn predict_json(State(app): State<AppState>, request: Request) -> Result<Response> {
    let query_decision = parse_query_decision(request.uri().query())?;
    let bytes = body::read_json_body(&app, request.into_body()).await?;
    build_response(&app, None, bytes, query_decision).await
}

/// Predict with this model, for rows in JSON or for a file
///
/// A file is scored in row order. The query takes a dataset's read options, and with `Accept: text/csv` the response
/// is the file's columns followed by the predictions.
#[utoipa::path(post, operation_id = "predict_with", path = "/networks/{name}/predict", tag = "predictions", params(("name" = String, Path, description = "A `MODEL`"), DecisionQuery),
    request_body(content((PredictRequest = "application/json"), (FileBody = "application/octet-stream"))),
    responses((status = 200, content((PredictResponse = "application/json"), (String = "text/csv")))))]
pub async fn predict_with_model(
    State(app): State<AppState>,
    Path(model): Path<String>,
    request: Request,
) -> Result<Response> {
    let content_type = upload::get_content_type(&request);
    if ["csv", "tab-separated", "ndjson", "jsonl", "multipart/", "image/"]
        .iter()
        .any(|pattern| content_type.contains(pattern))
    {
        return Box::pin(scoring::predict_file(app, &model, request)).await;
    }
    let (parts, body) = request.into_parts();
    let (declared_length, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
    let first_chunk = body::BodyRateGuard::default().read_chunk(&mut chunks).await?.unwrap_or_default();
    let is_request = has_request_prefix(&first_chunk);
    let is_complete = first_chunk.len() as u64 == declared_length && declared_length <= app.config.max_json_bytes;
    let body =
        if is_complete { first_chunk.into() } else { Body::from_stream(stream::iter([Ok(first_chunk)]).chain(chunks)) };
    if !is_request {
        return Box::pin(scoring::predict_file(app, &model, Request::from_parts(parts, body))).await;
    }
    if declared_length > app.config.max_json_bytes {
        return Err(body::create_json_limit_error(app.config.max_json_bytes).into());
    }
    let bytes = body::read_json_body(&app, body).await?;
    build_response(&app, Some(&model), bytes, parse_query_decision(parts.uri.query())?).await
}

/// Returns whether `start` is the prefix of a prediction request, rather than of JSON Lines or a pandas JSON table.
fn has_request_prefix(start: &[u8]) -> bool {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    if !start.starts_with(b"{") {
        return start.is_empty();
    }
    let is_table = || {
        let mut json = Jiter::new(start).with_allow_inf_nan();
        let is_index_label = |key: &str| key.starts_with(|first: char| first.is_ascii_digit());
        let key = json.next_object().ok()??;
        if ["inputs", "network", "threshold", "positive", "interval", "explain"].contains(&key) {
            return Some(false);
        } else if ["columns", "schema"].contains(&key) || is_index_label(key) {
            return Some(true);
        }
        Some(is_index_label(json.next_object().ok()??))
    };
    let has_second_object = || {
        let mut lines = start.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.next().is_some_and(|line| line.ends_with(b"}")) && lines.next().is_some_and(|line| line.starts_with(b"{"))
    };
    start.starts_with(b"{\"inputs\"") || !(has_second_object() || is_table() == Some(true))
}

fn parse_query_decision(query: Option<&str>) -> Result<DecisionOptions> {
    query.map_or(Ok(DecisionOptions::default()), |_| DecisionQuery::parse_decision(RequestFields::from_query(query)))
}

async fn build_response(
    app: &AppState,
    path_model: Option<&str>,
    text: Bytes,
    query_decision: DecisionOptions,
) -> Result<Response> {
    let text = if text.starts_with("\u{feff}".as_bytes()) { text.slice(3..) } else { text };
    match compute_response_body(app, path_model, &text, query_decision).await {
        Ok(json) => {
            let mut response = Response::new(Body::from(app.capacity.response_bodies.track_buffer(json)?));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok(response)
        }
        Err(error) if error.kind == ServiceErrorKind::Overloaded => Err(error),
        Err(error) => {
            let (is_short, needs_model) = (text.len() <= MAX_INLINE_BYTES, path_model.is_none());
            let check = move || request::validate_request(&text, needs_model);
            if is_short {
                check()?
            } else {
                Box::pin(app.capacity.predictions.run_task_with_permit(check)).await?
            }
            Err(error)
        }
    }
}

async fn compute_response_body(
    app: &AppState,
    path_model: Option<&str>,
    text: &Bytes,
    query_decision: DecisionOptions,
) -> Result<Vec<u8>> {
    let (limiter, max_rows) = (&app.capacity.predictions, app.config.get_engine_limits().max_prediction_rows);
    let start = match RequestPrefix::scan_json(&text[..text.len().min(MAX_INLINE_BYTES)], path_model) {
        None if text.len() > MAX_INLINE_BYTES => {
            let (text, path_model) = (text.clone(), path_model.map(String::from));
            Box::pin(limiter.run_task_with_permit(move || {
                Result::<_>::Ok(RequestPrefix::scan_json(&text, path_model.as_deref()).map(RequestPrefix::into_owned))
            }))
            .await?
        }
        start => start,
    };
    let start = start
        .ok_or_else(|| DataError::new_unreadable("invalid_json", "The body must be a JSON object with `inputs`."))?;
    let served = app.models.get_model(&app.store, &start.model).await?;
    if text.len() > MAX_INLINE_BYTES {
        let (start, text) = (start.into_owned(), text.clone());
        return Box::pin(limiter.run_task_with_permit(move || {
            predict_rows_to_json(&served, start.parse_request(&text, &served, max_rows, &query_decision)?)
        }))
        .await;
    }
    let parsed = start.parse_request(text, &served, max_rows, &query_decision)?;
    if parsed.explain {
        return Box::pin(limiter.run_task_with_permit(move || predict_rows_to_json(&served, parsed))).await;
    }
    let (row_count, predictor) = (parsed.rows.count_cells() / served.predictor.count_features(), &served.predictor);
    let (batcher, batch_limiter) = if !predictor.fits_inline_budget(row_count) {
        (&served.large_request_batcher, limiter)
    } else if !predictor.fits_inline_budget(INLINE_BATCH_ROWS + MAX_INLINE_BATCHED_ROWS) {
        (&served.small_request_batcher, &app.capacity.small_predictions)
    } else if row_count <= MAX_INLINE_BATCHED_ROWS {
        let process_batch = |requests| predict_batch_to_json(&served, requests);
        return served
            .small_request_batcher
            .run_batch_inline((parsed.rows, parsed.decision), row_count, process_batch)
            .await?;
    } else {
        return predict_rows_to_json(&served, parsed);
    };
    let served_clone = served.clone();
    Box::pin(batcher.run_batch_with_limiter(
        (parsed.rows, parsed.decision),
        row_count,
        batch_limiter,
        move |requests| predict_batch_to_json(&served_clone, requests),
    ))
    .await?
}

fn predict_batch_to_json(served: &ServedModel, requests: Vec<(RequestRows, DecisionOptions)>) -> Vec<Result<Vec<u8>>> {
    let results = served.predictor.predict_batched_requests(requests).into_iter();
    results.map(|predictions| Ok(serialize_predictions(served, &predictions?))).collect()
}

fn predict_rows_to_json(served: &ServedModel, request: ParsedRequest) -> Result<Vec<u8>> {
    Ok(serialize_predictions(served, &served.predictor.predict_rows(request.rows, &request.decision, request.explain)?))
}

fn serialize_predictions(served: &ServedModel, predictions: &Predictions) -> Vec<u8> {
    served.record_predictions(predictions);
    let mut out = Vec::with_capacity(512 + predictions.count_rows() * 256);
    PredictResponse::write_prefix(served, predictions, &mut out);
    predictions.write_json(&mut out);
    out.extend_from_slice(PredictResponse::JSON_SUFFIX);
    out
}
