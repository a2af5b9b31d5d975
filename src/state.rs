//! The state that handlers and workers share.

pub mod job_channels;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::job_channels::JobChannels;
use crate::capacity::ResourceLimiters;
use crate::config::Config;
use crate::metrics::ServiceMetrics;
use crate::serving::ModelCache;
use crate::store::Store;
use crate::tokens::BearerTokens;

pub type AppState = Arc<AppComponents>;

pub struct AppComponents {
    pub config: Config,
    pub store: Store,
    pub models: ModelCache,
    pub jobs: JobChannels,
    pub metrics: Arc<ServiceMetrics>,
    pub capacity: ResourceLimiters,
    pub tokens: Option<BearerTokens>,
    pub shutdown: CancellationToken,
}
