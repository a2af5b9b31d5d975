//! Authorizes requests: by bearer token if one is set, else only from local programs and never from cross-site pages.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};
use tower_http::csrf::{CsrfLayer, ProtectionError};

use super::observe::RequestContext;
use crate::config::{Config, NodeRole};
use crate::error::{Error, Result, ServiceErrorKind};
use crate::state::AppState;
use crate::tokens::TokenScope;

pub fn authorize_request(app: &AppState, request: &Request, context: &RequestContext) -> Result<()> {
    if app.config.role == NodeRole::Worker && !context.route.contains("/health") && context.route != "/metrics" {
        return Err(Error::new_not_found_error(
            "worker",
            "This node is a worker. Send requests to one whose role is `api` or `all`.",
        ));
    }
    let path = request.uri().path();
    // Neither a health probe nor a browser navigation can send a token, and these routes expose no user data.
    let is_public = context.route.contains("/health") || is_static_file(path);
    let Some(tokens) = &app.tokens else {
        if !is_public && request.headers().keys().any(is_forwarding_header) {
            let detail = "The request came through a proxy, so it needs a token. Start the server with --token.";
            return Err(Error::new(ServiceErrorKind::Unauthenticated, "unauthenticated", detail));
        }
        return check_host(&app.config, request);
    };
    if is_public {
        return Ok(());
    }
    let credentials = request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    let presented_token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, presented_token)| presented_token.trim());
    match tokens.get_scope(presented_token) {
        Some(TokenScope::PredictOnly) if !context.is_prediction() && path != "/v2/" => {
            Err(Error::new(ServiceErrorKind::Forbidden, "predict_only", "This token can only predict."))
        }
        Some(_) => Ok(()),
        None => Err(Error::new(
            ServiceErrorKind::Unauthenticated,
            "unauthenticated",
            "Send the server's token as the header `Authorization: Bearer TOKEN`.",
        )),
    }
}

fn is_static_file(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("" | "openapi.yaml" | "docs" | "ui"))
}

/// Returns whether `name` is a proxy forwarding header. A local proxy connects from loopback even for remote clients.
fn is_forwarding_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("x-forwarded")
        || ["forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip"].contains(&name)
}

/// Prevents DNS rebinding: a site can make its name resolve to this machine, but cannot change the Host header.
fn check_host(config: &Config, request: &Request) -> Result<()> {
    let Some(header) = request.headers().get(HOST) else { return Ok(()) };
    let is_allowed_host = |host: &str| {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || ["localhost"]
                .into_iter()
                .chain(config.allowed_hosts.iter().map(String::as_str))
                .any(|name| name.eq_ignore_ascii_case(host))
    };
    if Authority::try_from(header.as_bytes()).is_ok_and(|authority| is_allowed_host(authority.host())) {
        return Ok(());
    }
    Err(Error::new(
        ServiceErrorKind::Forbidden,
        "host_not_allowed",
        "The Host header is not localhost or an IP address. Start the server with --allowed-hosts, or with a --token.",
    ))
}

pub fn is_from_browser(request: &Request) -> bool {
    request.headers().contains_key(ORIGIN) || request.headers().contains_key("sec-fetch-site")
}

/// Builds the CORS layer, or returns `None` if `config.cors_origins` is empty.
pub fn build_cors_layer(config: &Config) -> Option<CorsLayer> {
    let origins = AllowOrigin::list(config.cors_origins.iter().filter_map(|origin| origin.parse().ok()));
    let layer = CorsLayer::new()
        .allow_origin(origins)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request());
    (!config.cors_origins.is_empty()).then(|| layer.expose_headers(Any))
}

pub fn build_csrf_layer(config: &Config) -> CsrfLayer<fn(ProtectionError) -> Response> {
    let trust = |layer: CsrfLayer, origin| layer.add_trusted_origin(origin).expect("the flag takes only origins");
    config.cors_origins.iter().fold(CsrfLayer::new(), trust).with_rejection_response(|_| {
        Error::new(ServiceErrorKind::Forbidden, "cross_site", "Pages from other sites may not send requests here.")
            .into_response()
    })
}

pub fn add_security_headers(mut response: Response, path: &str) -> Response {
    let headers = response.headers_mut();
    // A browser would otherwise show cached user data after the token is removed.
    if !is_static_file(path) {
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'"));
    response
}
