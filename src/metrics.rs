//! The service's Prometheus metrics.

use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::store::JobBacklog;

/// Labels take only values defined by the server, so that no client can create more time series.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct RequestLabels {
    pub method: &'static str,
    pub route: &'static str,
    pub status: u16,
}

pub struct ServiceMetrics {
    requests: Family<RequestLabels, Histogram, fn() -> Histogram>,
    predicted_rows: Family<[(&'static str, String); 2], Counter>,
    ended_jobs: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Default for ServiceMetrics {
    fn default() -> Self {
        let requests =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.0001, 2.5, 14))) as fn() -> _);
        Self { requests, predicted_rows: Family::default(), ended_jobs: Family::default() }
    }
}

impl ServiceMetrics {
    pub fn record_request(&self, labels: &RequestLabels, duration: Duration) {
        self.requests.get_or_create(labels).observe(duration.as_secs_f64());
    }

    pub fn record_job_end(&self, state: &'static str) {
        self.ended_jobs.get_or_create(&[("state", state)]).inc();
    }

    /// Returns the predicted row counter for `network` and `version`. Valid network names need no label escaping.
    pub fn get_row_counter(&self, network: &str, version: i64) -> Counter {
        self.predicted_rows.get_or_create(&[("network", network.into()), ("version", version.to_string())]).clone()
    }

    pub fn remove_row_counter(&self, network: &str, version: i64) {
        self.predicted_rows.remove(&[("network", network.into()), ("version", version.to_string())]);
    }

    /// Encodes all metrics in the OpenMetrics text format. `backlog` is `None` if the database is unavailable.
    pub fn encode_text(&self, backlog: Option<JobBacklog>, (model_count, model_bytes): (usize, usize)) -> String {
        let mut registry = Registry::with_prefix("neurond");
        registry.register(
            "http_request_duration_seconds",
            "Time from the request headers to the response headers",
            self.requests.clone(),
        );
        registry.register("predicted_rows", "Rows that each model has predicted", self.predicted_rows.clone());
        registry.register("jobs_ended", "Jobs that this process ended", self.ended_jobs.clone());
        let mut register_gauge =
            |name: &str, help: &str, value: i64| registry.register(name, help, ConstGauge::new(value));
        register_gauge("models_loaded", "Models in the cache", model_count as i64);
        register_gauge("model_cache_bytes", "Memory used by cached models", model_bytes as i64);
        register_gauge("database_up", "Whether the database responded", backlog.is_some().into());
        if let Some(JobBacklog { queued_job_count: queued, running_job_count: running, run_count: runs }) = backlog {
            register_gauge("jobs_queued", "Jobs that no worker has begun, over all nodes", queued);
            register_gauge("jobs_running", "Jobs that have begun, over all nodes", running);
            register_gauge("queue_depth", "Runs that wait or are being done, over all nodes", runs);
        }
        let mut text = String::new();
        text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
