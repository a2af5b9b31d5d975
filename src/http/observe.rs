//! Assigns each request an id, logs it, and records it in the metrics.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use axum::http::{HeaderName, HeaderValue, Method, Request};
use axum::response::Response;
use tracing::Span;

use crate::error::Error;
use crate::metrics::RequestLabels;
use crate::state::AppState;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

static ROUTES: LazyLock<matchit::Router<&'static str>> = LazyLock::new(|| {
    let mut routes = matchit::Router::new();
    for path in super::build_api_router().into_openapi().paths.paths.into_keys() {
        routes.insert(path.clone(), &*path.leak()).expect("the router has taken the same paths");
    }
    routes
});

pub struct RequestContext {
    id: HeaderValue,
    method: &'static str,
    /// The path template in the OpenAPI description, or `other`.
    pub route: &'static str,
    started: Instant,
}

/// Generates a request id from a per-process counter with a random initial value.
fn generate_request_id() -> HeaderValue {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1.rotate_left(8).into());
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let digits: [u8; 16] = std::array::from_fn(|index| b"0123456789abcdef"[(number >> (60 - 4 * index)) as usize % 16]);
    HeaderValue::from_bytes(&digits).expect("digits are valid in a header")
}

impl RequestContext {
    pub fn from_request<B>(request: &Request<B>) -> Self {
        let is_valid_id = |id: &&HeaderValue| {
            (1..=128).contains(&id.len())
                && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte))
        };
        let method = ["POST", "GET", "PUT", "PATCH", "DELETE"].into_iter().find(|method| request.method() == method);
        Self {
            id: request.headers().get(REQUEST_ID).filter(is_valid_id).cloned().unwrap_or_else(generate_request_id),
            method: method.unwrap_or("other"),
            route: ROUTES.at(request.uri().path()).map_or("other", |route_match| route_match.value),
            started: Instant::now(),
        }
    }

    fn get_id(&self) -> &str {
        self.id.to_str().unwrap_or_default()
    }

    /// Whether the request only reads predictions or model metadata.
    pub fn is_prediction(&self) -> bool {
        self.route.ends_with("/predict") || (self.route.starts_with("/v2") && self.route != "/v2/repository/index")
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.is_prediction()
    }

    /// Creates a span that adds the request id to every log line of the request.
    pub fn create_span(&self) -> Span {
        if self.is_prediction() { Span::none() } else { tracing::info_span!("request", request_id = self.get_id()) }
    }

    pub fn finish_request(self, app: &AppState, path: &str, response: &mut Response) {
        let (duration, status, method) = (self.started.elapsed(), response.status().as_u16(), self.method);
        app.metrics.record_request(&RequestLabels { method, route: self.route, status }, duration);
        macro_rules! log {
            ($level:ident) => {{
                let code = || response.extensions().get::<Error>().map(|error| error.details.code);
                tracing::$level!(
                    request_id = self.get_id(),
                    method,
                    path,
                    status,
                    code = code(),
                    ms = duration.as_micros() as f64 / 1e3,
                    "answered"
                )
            }};
        }
        // Logging each prediction, or each 429 under load, would cost as much as the response.
        match status {
            500.. => log!(warn),
            429 => log!(debug),
            _ if status >= 400 || self.is_write() => log!(info),
            _ => log!(debug),
        }
        response.headers_mut().insert(REQUEST_ID, self.id);
    }
}
