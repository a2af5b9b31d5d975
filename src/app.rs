//! Creates the service's components, runs them, and shuts them down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::capacity::ResourceLimiters;
use crate::config::{Config, NodeRole};
use crate::metrics::ServiceMetrics;
use crate::serving::ModelCache;
use crate::state::job_channels::JobChannels;
use crate::state::{AppComponents, AppState};
use crate::store::{OpenMode, Store, run_with_timeout};
use crate::tokens::BearerTokens;
use crate::{http, jobs};

/// The drain timeout is below the ten seconds that Docker waits before sending SIGKILL.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(6);

const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

pub fn run_service(config: Config) -> anyhow::Result<()> {
    config.log.init_logging();
    engine::configure_allocator();
    // Idle threads take tasks round-robin, so with the default keep-alive of ten seconds a busy service would keep
    // its peak thread count indefinitely.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(Duration::from_millis(100))
        .build()?;
    let pool = jobs::create_training_pool()?;
    let result = runtime.block_on(serve_requests_until_shutdown(config, JobChannels::new(pool.handle().clone())));
    pool.shutdown_background();
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}

async fn serve_requests_until_shutdown(config: Config, jobs: JobChannels) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(&config.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", config.listen))?;
    let address = listener.local_addr()?;
    let store = Store::open_storage(&config.storage, OpenMode::Serve).await?;
    let metrics = Arc::<ServiceMetrics>::default();
    let app = Arc::new(AppComponents {
        tokens: BearerTokens::new(&config, address)?,
        models: ModelCache::new(&config, metrics.clone()),
        metrics,
        jobs,
        capacity: ResourceLimiters::new(&config),
        shutdown: CancellationToken::new(),
        store,
        config,
    });
    tokio::spawn(run_cleanup_loop(app.clone()));
    tokio::spawn(refresh_models_periodically(app.clone()));
    let worker = tokio::spawn(jobs::run_worker(app.clone()));
    let server = tokio::spawn(http::serve_http(app.clone(), listener));
    tracing::info!(
        "listening on http://{address}, with {} on {} core(s); the page is at /ui, and the API is described at /docs",
        app.config.get_instruction_set().get_name(),
        engine::count_cores()
    );

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    app.shutdown.cancel();
    // Without a timeout, a client that has stopped reading would block the drain indefinitely.
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, async { tokio::join!(worker, server) }).await;
    Ok(())
}

async fn refresh_models_periodically(app: AppState) {
    if app.config.role != NodeRole::Worker {
        app.models.poll_for_changes(&app.store).await;
    }
}

async fn run_cleanup_loop(app: AppState) {
    loop {
        drop(run_with_timeout(app.store.delete_orphan_files()).await);
        tokio::time::sleep(CLEANUP_INTERVAL).await;
    }
}
