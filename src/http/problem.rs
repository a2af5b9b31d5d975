//! Errors as `application/problem+json` (RFC 9457).

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tables::{DataError, DataErrorKind};
use utoipa::ToSchema;

use crate::error::{Error, ServiceErrorKind};

#[derive(Serialize, ToSchema)]
pub struct ProblemDetails {
    title: &'static str,
    status: u16,
    /// A stable, machine-readable error code.
    code: &'static str,
    /// A description of the error and of how to correct it.
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    /// The 1-based row number, excluding the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<String>,
}

fn get_status_code(error: &Error) -> StatusCode {
    match (error.kind, error.details.kind) {
        (ServiceErrorKind::Input, DataErrorKind::Unreadable) => StatusCode::BAD_REQUEST,
        (ServiceErrorKind::Input, DataErrorKind::Invalid | DataErrorKind::Diverged) => StatusCode::UNPROCESSABLE_ENTITY,
        (ServiceErrorKind::Input, DataErrorKind::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        (ServiceErrorKind::Input, DataErrorKind::Storage) | (ServiceErrorKind::Internal, _) => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        (ServiceErrorKind::Input, DataErrorKind::Interrupted | DataErrorKind::Unavailable)
        | (ServiceErrorKind::Unavailable, _) => StatusCode::SERVICE_UNAVAILABLE,
        (ServiceErrorKind::Unauthenticated, _) => StatusCode::UNAUTHORIZED,
        (ServiceErrorKind::Forbidden, _) => StatusCode::FORBIDDEN,
        (ServiceErrorKind::NotFound, _) => StatusCode::NOT_FOUND,
        (ServiceErrorKind::MethodNotAllowed, _) => StatusCode::METHOD_NOT_ALLOWED,
        (ServiceErrorKind::Conflict, _) => StatusCode::CONFLICT,
        (ServiceErrorKind::RequestTimeout, _) => StatusCode::REQUEST_TIMEOUT,
        (ServiceErrorKind::Overloaded, _) => StatusCode::TOO_MANY_REQUESTS,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, error) = (get_status_code(&self), axum::Extension(self.clone()));
        let DataError { code, detail, field, line, row, column, .. } = *self.details;
        let problem = ProblemDetails {
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            code,
            detail,
            field,
            line,
            row,
            column,
        };
        let mut response =
            (status, error, [(CONTENT_TYPE, "application/problem+json")], axum::Json(problem)).into_response();
        match status {
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("2"))
            }
            _ => None,
        };
        response
    }
}

/// Under `/v2` an error body is `{"error": TEXT}`, and status 422 becomes 400.
pub fn to_inference_error(response: Response) -> Response {
    let Some(error) = response.extensions().get::<Error>() else { return response };
    let body = serde_json::json!({"error": error.details.detail}).to_string();
    let (mut parts, _) = response.into_parts();
    if parts.status == StatusCode::UNPROCESSABLE_ENTITY {
        parts.status = StatusCode::BAD_REQUEST;
    }
    parts.headers.remove(axum::http::header::CONTENT_LENGTH);
    parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Response::from_parts(parts, body.into())
}
