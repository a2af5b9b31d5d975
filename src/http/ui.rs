//! Serves the web UI from files embedded in the binary. Any path under `/ui` that is not an asset serves `index.html`.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::http::{HeaderValue, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::error::{Error, Result};
use crate::state::AppState;

const UI_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(rust_embed::Embed)]
#[folder = "ui"]
struct UiAssets;

pub fn build_routes() -> Router<AppState> {
    let routes = Router::new().route("/", get(async || Redirect::temporary("/ui")));
    ["/ui", "/ui/", "/ui/{*rest}"].into_iter().fold(routes, |routes, path| routes.route(path, get(serve_asset)))
}

async fn serve_asset(uri: Uri) -> Result<Response> {
    let asset = uri.path().strip_prefix("/ui/").filter(|path| path.starts_with("assets/"));
    let file = UiAssets::get(asset.unwrap_or("index.html"));
    let file = file.ok_or_else(|| Error::new_not_found_error("unknown_route", "The page has no such file."))?;
    let content_type = HeaderValue::try_from(format!("{}; charset=utf-8", file.metadata.mimetype()))
        .map_err(Error::from_internal_failure)?;
    let headers =
        [(CONTENT_SECURITY_POLICY, UI_SECURITY_POLICY), (CACHE_CONTROL, "no-cache"), (REFERRER_POLICY, "no-referrer")];
    Ok(([(CONTENT_TYPE, content_type)], headers, file.data).into_response())
}
