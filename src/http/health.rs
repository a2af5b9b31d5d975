//! Routes for health probes and monitoring.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::error::{Error, Result, ServiceErrorKind};
use crate::state::AppState;

/// The timeout for the job backlog query, so that a metrics scrape does not block on an unavailable database.
const BACKLOG_QUERY_TIMEOUT: Duration = Duration::from_secs(1);

/// Readiness does not depend on storage, since loaded models predict without storage access.
pub fn check_readiness(app: &AppState) -> Result<()> {
    let shutdown_error = || Error::new(ServiceErrorKind::Unavailable, "shutting_down", "The service is shutting down.");
    if app.shutdown.is_cancelled() { Err(shutdown_error()) } else { Ok(()) }
}

/// Whether the service is ready
#[utoipa::path(get, path = "/health", tag = "service", operation_id = "health", security(()), responses((status = 200, body = Object)))]
pub async fn get_readiness(State(app): State<AppState>) -> Result<Json<Value>> {
    check_readiness(&app).map(|()| Json(json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")})))
}

/// Whether the process responds
#[utoipa::path(get, operation_id = "live", path = "/health/live", tag = "service", security(()), responses((status = 200, body = Object)))]
pub async fn get_liveness() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// Metrics for Prometheus
#[utoipa::path(get, operation_id = "metrics", path = "/metrics", tag = "service", responses((status = 200, content_type = "application/openmetrics-text", body = String)))]
pub async fn get_metrics(State(app): State<AppState>) -> impl IntoResponse {
    let backlog = tokio::time::timeout(BACKLOG_QUERY_TIMEOUT, app.store.get_backlog()).await.ok().and_then(Result::ok);
    let text = app.metrics.encode_text(backlog, app.models.get_cache_usage());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
