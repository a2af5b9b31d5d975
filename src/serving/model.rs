//! A loaded model as request handlers use it, and the statistics of its prediction traffic.

use std::sync::{Arc, Mutex};

use engine::{DataError, DecisionOptions, DriftWindow, InputDriftSummary, Predictions, Predictor, RequestRows};
use prometheus_client::metrics::counter::Counter;

use super::batcher::RequestBatcher;
use crate::error::Result;
use crate::sync::lock_ignoring_poison;

/// The loaded model version that a `MODEL` reference resolves to.
pub struct ServedModel {
    pub network: String,
    pub version: i64,
    /// The alias's threshold and positive class.
    pub decision: DecisionOptions,
    /// Whether the reference is a bare name whose versions have different features at the same array index.
    pub(super) rejects_arrays: bool,
    pub predictor: Arc<Predictor>,
    pub(super) traffic: Arc<TrafficStats>,
    pub small_request_batcher: PredictionBatcher,
    pub large_request_batcher: PredictionBatcher,
}

/// The output for each request is its JSON response body.
type PredictionBatcher = RequestBatcher<(RequestRows, DecisionOptions), Result<Vec<u8>>>;

/// A version's prediction statistics, which are kept when the version is evicted from the cache.
pub(super) struct TrafficStats {
    pub drift_window: Mutex<DriftWindow>,
    pub row_counter: Counter,
}

impl ServedModel {
    /// Validates a request that supplies features by position.
    pub fn check_positional_input(&self) -> Result<(), DataError> {
        if !self.rejects_arrays {
            return Ok(());
        }
        let Self { network, version, .. } = self;
        let detail = format!(
            "The versions of {network} have different features at the same positions, so an array is ambiguous. Name a version or an alias, such as {network}@{version}, or send the features by name."
        );
        Err(DataError::new_invalid("ambiguous_array", detail).with_field("inputs"))
    }

    pub fn record_predictions(&self, predictions: &Predictions) {
        if predictions.counts.get_row_count() > 0 {
            self.traffic.row_counter.inc_by(predictions.counts.get_row_count());
            lock_ignoring_poison(&self.traffic.drift_window).add_counts(&predictions.counts);
        }
    }

    pub fn compute_drift(&self) -> InputDriftSummary {
        let drift_window = lock_ignoring_poison(&self.traffic.drift_window).clone();
        self.predictor.compute_drift(drift_window)
    }
}
