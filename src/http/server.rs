//! Accepts connections. `axum::serve` has neither a timeout for headers nor a cap on connections.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower_layer::Layer;
use tower_service::Service;
use tracing::Instrument;

use super::observe::RequestContext;
use super::{auth, body, predict, problem, query};
use crate::capacity::MAX_CONNECTIONS;
use crate::error::Error;
use crate::state::AppState;

/// The timeout for reading request headers, which is also the idle timeout of a connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// The timeout after which a client that reads no response bytes is disconnected and its response is freed.
#[cfg(target_os = "linux")]
const TCP_USER_TIMEOUT_MS: u32 = 60_000;

pub async fn serve_http(app: AppState, listener: TcpListener) {
    let entry_service = EntryService { router: super::build_router(app.clone()), app: app.clone() };
    match auth::build_cors_layer(&app.config) {
        Some(cors) => accept_connections(&app, listener, cors.layer(entry_service)).await,
        None => accept_connections(&app, listener, entry_service).await,
    }
}

async fn accept_connections(
    app: &AppState,
    listener: TcpListener,
    service: impl Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
) {
    let (connections, graceful) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let accept = async || (connections.clone().acquire_owned().await, listener.accept().await);
    while let Some((connection_permit, accepted)) = app.shutdown.run_until_cancelled(accept()).await {
        let Ok((socket, _)) = accepted else {
            // The likely cause is file descriptor exhaustion; an immediate retry would busy-loop.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, TCP_USER_TIMEOUT_MS);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service.clone()));
        let connection = graceful.watch(connection);
        tokio::spawn(async move {
            let _ = connection.await;
            drop(connection_permit);
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Wraps the router, so that requests that match no route are also authorized and counted.
#[derive(Clone)]
struct EntryService {
    app: AppState,
    router: Router,
}

impl Service<Request<Incoming>> for EntryService {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let (context, uri, app) = (RequestContext::from_request(&request), request.uri().clone(), self.app.clone());
        let request = body::with_drain_on_drop(request);
        let validation = auth::authorize_request(&app, &request, &context)
            .and_then(|()| query::reject_unexpected_query(&context, &request));
        // The router's layers cost a tenth of a small prediction, and only browser requests need them.
        let is_direct =
            context.route == "/predict" && request.method() == Method::POST && !auth::is_from_browser(&request);
        let routed = validation.map(|()| {
            if is_direct {
                Either::Left(request)
            } else {
                Either::Right(self.router.call(request).instrument(context.create_span()))
            }
        });
        Box::pin(async move {
            let response = match routed {
                Err(error) => error.into_response(),
                Ok(Either::Left(request)) => {
                    let result =
                        AssertUnwindSafe(predict::predict_json(State(app.clone()), request)).catch_unwind().await;
                    result
                        .unwrap_or_else(|_| Err(Error::from_internal_failure("a prediction panicked")))
                        .into_response()
                }
                // A client disconnect drops this future, which must not cancel a write between two of its steps.
                Ok(Either::Right(routed)) if context.is_write() => {
                    tokio::spawn(routed).await.unwrap_or_else(|error| Ok(Error::from(error).into_response()))?
                }
                Ok(Either::Right(routed)) => routed.await?,
            };
            let mut response = auth::add_security_headers(
                if uri.path().starts_with("/v2") { problem::to_inference_error(response) } else { response },
                uri.path(),
            );
            context.finish_request(&app, uri.path(), &mut response);
            Ok(response)
        })
    }
}
