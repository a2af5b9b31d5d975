//! Configures logging to standard error.

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args, Clone, Default)]
pub struct LogConfig {
    #[arg(long, env = "NEUROND_LOG_FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
    /// `error`, `warn`, `info` (the default), or `debug` for a line on every request.
    #[arg(long, env = "NEUROND_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogConfig {
    pub fn init_logging(&self) {
        // Debug output of dependencies may contain URLs with passwords, and user data.
        let level = self.log_level.unwrap_or(Level::INFO);
        let filter = Targets::new().with_target("neurond", level).with_default(level.min(Level::WARN));
        let layer =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}
