//! The limits that the server sets on a job and on a prediction request.

use kernels::NetworkShape;
use tables::{DataError, Result};

#[derive(Clone, Copy, Debug)]
pub struct EngineLimits {
    pub max_parameters: usize,
    pub max_layers: usize,
    pub max_epochs: usize,
    /// The maximum run count of one sweep, learning curve or cross-validation.
    pub max_runs: usize,
    /// The maximum row count of one JSON prediction request.
    pub max_prediction_rows: usize,
    /// The maximum estimated memory of a job, in bytes.
    pub max_memory_bytes: u64,
    /// The maximum thread count of one run.
    pub max_threads: usize,
}

impl Default for EngineLimits {
    fn default() -> Self {
        Self {
            max_parameters: 50_000_000,
            max_layers: 100,
            max_epochs: 1_000_000,
            max_runs: 1000,
            max_prediction_rows: 100_000,
            max_memory_bytes: u64::MAX,
            max_threads: kernels::count_cores(),
        }
    }
}

impl EngineLimits {
    pub(crate) fn check_parameter_count(&self, shape: &NetworkShape, member_count: usize) -> Result<()> {
        if shape.count_parameters().saturating_mul(member_count) > self.max_parameters {
            return Err(DataError::new_over_limit("a model's parameters", self.max_parameters, "max-parameters")
                .with_field("hidden"));
        }
        Ok(())
    }
}
