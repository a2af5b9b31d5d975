//! Rejects query strings on routes that declare no query parameters. Other routes validate their own parameters.

use std::collections::HashSet;
use std::sync::LazyLock;

use axum::extract::Request;
use axum::http::Method;
use tables::{DataError, format_excerpt};

use super::observe::RequestContext;
use crate::error::Result;

/// Pairs of method and path template, as in the OpenAPI description.
static ROUTES_WITHOUT_QUERY: LazyLock<HashSet<(String, String)>> = LazyLock::new(|| {
    let description = serde_json::json!(super::build_api_router().into_openapi());
    let mut routes = HashSet::new();
    for (path, operations) in description["paths"].as_object().into_iter().flatten() {
        for (method, operation) in operations.as_object().into_iter().flatten() {
            if operation["parameters"].as_array().into_iter().flatten().all(|parameter| parameter["in"] != "query") {
                routes.insert((method.to_uppercase(), path.clone()));
            }
        }
    }
    routes
});

pub fn reject_unexpected_query(context: &RequestContext, request: &Request) -> Result<()> {
    let query = request.uri().query().unwrap_or_default();
    let Some((name, _)) = url::form_urlencoded::parse(query.as_bytes()).next() else { return Ok(()) };
    let method = if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
    if !ROUTES_WITHOUT_QUERY.contains(&(method.into(), context.route.into())) {
        return Ok(());
    }
    let detail = format!("This route takes no query parameters, but got {}.", format_excerpt(&name));
    Err(DataError::new_invalid("unknown_field", detail).with_field(name.chars().take(100).collect::<String>()).into())
}
