//! The HTTP interface: one file for each resource. The OpenAPI description is generated from the handlers.

mod aliases;
mod auth;
mod body;
mod compare;
mod datasets;
mod docs;
mod drift;
mod evaluate;
mod events;
mod extract;
mod health;
mod inference;
mod jobs;
mod networks;
mod observe;
mod plots;
mod predict;
mod problem;
mod query;
mod scoring;
mod server;
mod training;
mod ui;
mod upload;
mod versions;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, Uri};
use axum::response::IntoResponse;
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::docs::get_openapi_yaml;
pub use self::server::serve_http;
use crate::error::{Error, ServiceErrorKind};
use crate::state::AppState;

fn build_api_router() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(health::get_readiness))
        .routes(routes!(health::get_liveness))
        .routes(routes!(health::get_metrics))
        .routes(routes!(datasets::create_dataset, datasets::list_datasets))
        .routes(routes!(
            datasets::get_dataset,
            datasets::replace_dataset,
            datasets::reread_dataset,
            datasets::delete_dataset
        ))
        .routes(routes!(datasets::get_rows))
        .routes(routes!(networks::create_network, networks::list_networks))
        .routes(routes!(networks::get_network, networks::delete_network))
        .routes(routes!(training::train))
        .routes(routes!(training::gradient_check))
        .routes(routes!(training::learning_curve))
        .routes(routes!(training::sweep))
        .routes(routes!(training::cross_validate))
        .routes(routes!(versions::export_weights))
        .routes(routes!(versions::export_onnx))
        .routes(routes!(versions::import_version))
        .routes(routes!(versions::delete_version))
        .routes(routes!(aliases::set_alias, aliases::delete_alias))
        .routes(routes!(evaluate::get_evaluation))
        .routes(routes!(evaluate::get_importance))
        .routes(routes!(evaluate::export_held_out))
        .routes(routes!(compare::compare_models))
        .routes(routes!(drift::get_drift))
        .routes(routes!(predict::predict_json))
        .routes(routes!(predict::predict_with_model))
        .routes(routes!(jobs::list_jobs))
        .routes(routes!(jobs::get_job, jobs::delete_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(events::stream_events))
        .routes(routes!(plots::plot_job))
        .routes(routes!(plots::plot_model))
        .routes(routes!(inference::get_server_metadata))
        .routes(routes!(inference::get_liveness))
        .routes(routes!(inference::get_readiness))
        .routes(routes!(inference::list_repository))
        .routes(routes!(inference::bare::get_metadata))
        .routes(routes!(inference::bare::get_readiness))
        .routes(routes!(inference::bare::predict_tensors))
        .routes(routes!(inference::versioned::get_metadata))
        .routes(routes!(inference::versioned::get_readiness))
        .routes(routes!(inference::versioned::predict_tensors))
}

fn build_router(app: AppState) -> Router {
    let routes = Router::from(build_api_router())
        .route("/v2/", axum::routing::get(inference::get_server_metadata))
        .merge(docs::build_routes())
        .merge(ui::build_routes());
    let routes = routes.fallback(reject_unknown_route).method_not_allowed_fallback(reject_unsupported_method);
    // Each handler enforces its own body size limit.
    let routes = routes.layer(DefaultBodyLimit::disable()).layer(auth::build_csrf_layer(&app.config));
    routes
        .layer(CatchPanicLayer::custom(|_| Error::from_internal_failure("a handler panicked").into_response()))
        .with_state(app)
}

async fn reject_unknown_route(uri: Uri) -> Error {
    if uri.path().starts_with("/v2/") {
        return inference::create_unsupported_route_error();
    }
    Error::new_not_found_error(
        "unknown_route",
        format!("There is no route {}. /docs lists them.", tables::format_excerpt(uri.path())),
    )
}

async fn reject_unsupported_method(method: Method) -> Error {
    Error::new(
        ServiceErrorKind::MethodNotAllowed,
        "wrong_method",
        format!("This route does not take {method}. The Allow header lists the methods that it takes."),
    )
}
