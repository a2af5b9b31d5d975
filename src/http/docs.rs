//! Serves the OpenAPI description, and a page that displays it without internet access.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, ObjectBuilder, Ref, RefOr, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::extract::Path;
use super::problem::ProblemDetails;
use crate::error::{Error, Result};
use crate::state::AppState;

const DOCS_SECURITY_POLICY: &str =
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'";

pub fn get_openapi_yaml() -> &'static str {
    static YAML: LazyLock<String> = LazyLock::new(|| {
        let mut api = super::build_api_router().into_openapi();
        api.info = Info::new("neurond", env!("CARGO_PKG_VERSION"));
        api.info.description = Some(env!("CARGO_PKG_DESCRIPTION").into());
        let components = api.components.get_or_insert_default();
        components.schemas.insert(ProblemDetails::name().into(), ProblemDetails::schema());
        components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        api.security = Some(vec![SecurityRequirement::default(), SecurityRequirement::new("token", [""; 0])]);
        let problem = Content::new(Some(Ref::from_schema_name(ProblemDetails::name())));
        let problem =
            ResponseBuilder::new().description("What went wrong").content("application/problem+json", problem).build();
        let inference_error = ObjectBuilder::new().property("error", String::schema()).required("error");
        let inference_error = ResponseBuilder::new()
            .description("What went wrong")
            .content("application/json", Content::new(Some(inference_error)))
            .build();
        for (path, item) in &mut api.paths.paths {
            let problem = if path.starts_with("/v2") { &inference_error } else { &problem };
            for operation in
                [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".into(), RefOr::T(problem.clone()));
            }
        }
        api.to_yaml().expect("the description is valid YAML")
    });
    &YAML
}

pub fn build_routes() -> Router<AppState> {
    Router::new()
        .route("/openapi.yaml", get(async || ([(CONTENT_TYPE, "application/yaml")], get_openapi_yaml())))
        .route("/docs", get(async || serve_asset("")))
        .route("/docs/{file}", get(async |Path(file): Path<String>| serve_asset(&file)))
}

fn serve_asset(file: &str) -> Result<Response> {
    let config = utoipa_swagger_ui::Config::from("/openapi.yaml").validator_url("none").use_base_layout();
    let asset = utoipa_swagger_ui::serve(file, Arc::new(config)).map_err(Error::from_internal_failure)?;
    let asset = asset.ok_or_else(|| Error::new_not_found_error("unknown_route", "The docs page has no such file."))?;
    let body = match file {
        // The page's links are relative, and it is served without a final slash.
        "" => String::from_utf8_lossy(&asset.bytes)
            .replacen("<head>", "<head><base href=\"/docs/\">", 1)
            .into_bytes()
            .into(),
        _ => asset.bytes,
    };
    Ok(([(CONTENT_TYPE, asset.content_type.as_str()), (CONTENT_SECURITY_POLICY, DOCS_SECURITY_POLICY)], body)
        .into_response())
}
