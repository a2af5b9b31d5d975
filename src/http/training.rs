//! The routes that start a job. Each route validates the request at submission, and responds with status 202.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use engine::{JobKind, JobRequest};

use super::extract::{IdempotencyKey, JsonBytes, Path};
use crate::error::Result;
use crate::jobs::{self, JobSubmission};
use crate::state::AppState;
use crate::store::Job;

async fn start_job(
    app: AppState,
    kind: JobKind,
    network: String,
    idempotency: IdempotencyKey,
    body: JsonBytes,
) -> Result<Response> {
    let submission =
        JobSubmission { kind, network: &network, body: &body.0, idempotency_key: idempotency.key.as_deref() };
    let job = jobs::submit_job(&app, submission).await?;
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("/jobs/{}", job.id))], Json(job)).into_response())
}

macro_rules! job_route {
    ($name:ident, $kind:ident, $path:literal, $summary:literal) => {
        #[utoipa::path(post, path = $path, tag = "jobs", summary = $summary, request_body = JobRequest, responses((status = 202, body = Job)),
            params(("name" = String, Path), IdempotencyKey))]
        pub async fn $name(State(app): State<AppState>, Path(name): Path<String>, idempotency: IdempotencyKey, body: JsonBytes) -> Result<Response> {
            start_job(app, JobKind::$kind, name, idempotency, body).await
        }
    };
}

job_route!(train, Train, "/networks/{name}/train", "Train the network's next version");
job_route!(
    gradient_check,
    GradientCheck,
    "/networks/{name}/gradient-check",
    "Compare the kernels' gradients with finite differences"
);
job_route!(
    learning_curve,
    LearningCurve,
    "/networks/{name}/learning-curve",
    "Measure the losses against the number of training rows"
);
job_route!(sweep, Sweep, "/networks/{name}/sweep", "Search settings, and keep the best model as the next version");
job_route!(
    cross_validate,
    CrossValidate,
    "/networks/{name}/cross-validate",
    "Score the settings by k-fold cross-validation"
);
