//! Conformal prediction intervals for regression.
//!
//! An interval is the prediction ± an error scale × a quantile of the calibration scores. The error scale is a function
//! of the prediction, multiplied by a factor that a small network computes from the row's features. A calibration score
//! is the absolute error of a held-out row divided by its error scale.

use kernels::{InstructionSet, Network, NetworkShape};
use serde::{Deserialize, Serialize};
use tables::{DataError, Result, format_number};

use crate::config::{HiddenLayer, LayerFile, build_network_shape};
use crate::data::encoding::FeatureEncoding;

const HIDDEN_UNIT_COUNT: usize = 32;
/// The bounds of the scale network's output, which limit its extrapolation.
const OUTPUT_BOUNDS: [f64; 2] = [0.35, 3.0];

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IntervalModel {
    /// The number of calibration rows.
    pub rows: usize,
    pub targets: Vec<TargetCalibration>,
    /// The scale network, with one output per target. Empty if there were too few calibration rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerFile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TargetCalibration {
    /// Pairs of a prediction and the mean absolute error at that prediction, by increasing prediction.
    pub errors: Vec<[f64; 2]>,
    /// Evenly spaced order statistics of the calibration scores, ending with the maximum.
    pub scores: Vec<f32>,
}

/// Returns the rank of the calibration score that bounds a new row's score with a probability of at least `level`.
fn compute_score_rank(row_count: usize, level: f64) -> usize {
    (((row_count as f64 + 1.0) * level - 1e-9).ceil() as usize).max(1)
}

/// Returns an error unless `intervals` can give an interval with the coverage probability `level`.
pub(super) fn check_level(intervals: Option<&IntervalModel>, level: f64) -> Result<()> {
    let detail = match intervals {
        _ if !(level > 0.0 && level < 1.0) => {
            format!("`interval` is {}, but must be above 0 and below 1, such as 0.9.", format_number(level))
        }
        None => "The model has no prediction intervals, because it had no validation rows or was trained by release 0.1.0. Train it again with validation rows.".into(),
        Some(&IntervalModel { rows, .. }) if compute_score_rank(rows, level) > rows => format!(
            "`interval` is {level}, which needs at least {:.0} validation rows, and the model had {rows}.",
            (level / (1.0 - level) - 1e-6).ceil()
        ),
        Some(_) => return Ok(()),
    };
    Err(DataError::new_invalid_value("interval", detail))
}

/// Converts an output of the scale network, which predicts the square root of a relative error, to a factor.
pub(crate) fn compute_scale_factor(output: f32) -> f64 {
    // Unlike `clamp`, `min` replaces a NaN from overflowing inputs.
    let bounded_output = f64::from(output).min(OUTPUT_BOUNDS[1]);
    bounded_output.max(OUTPUT_BOUNDS[0]).powi(2)
}

impl TargetCalibration {
    /// Interpolates the mean absolute error at `prediction`. It is constant beyond the first and the last pair.
    pub fn interpolate_error(&self, prediction: f64) -> f64 {
        let index = self.errors.partition_point(|&[knot, _]| knot < prediction);
        let ([low, low_error], [high, high_error]) =
            (self.errors[index.saturating_sub(1)], self.errors[index.min(self.errors.len() - 1)]);
        if high > low { low_error + (high_error - low_error) * ((prediction - low) / (high - low)) } else { low_error }
    }
}

impl IntervalModel {
    pub fn list_hidden_layers() -> [HiddenLayer; 1] {
        [HiddenLayer { units: HIDDEN_UNIT_COUNT, ..HiddenLayer::default() }]
    }

    pub fn create_shape(encoding: &FeatureEncoding, target_count: usize) -> NetworkShape {
        build_network_shape(encoding.list_slots(false), 0.0, &Self::list_hidden_layers(), target_count)
    }

    pub(super) fn create_network(&self, encoding: &FeatureEncoding, instructions: InstructionSet) -> Option<Network> {
        let params: Vec<_> = self.layers.iter().map(|layer| layer.to_layer_params(None)).collect();
        (!params.is_empty())
            .then(|| Network::new(instructions, Self::create_shape(encoding, self.targets.len()), &params))
    }

    /// Validates intervals for a model with `target_count` regression targets.
    pub fn validate_intervals(&self, encoding: &FeatureEncoding, target_count: usize) -> Result<()> {
        let is_valid = |TargetCalibration { errors, scores }: &TargetCalibration| {
            !errors.is_empty()
                && errors.is_sorted_by_key(|&[prediction, _]| prediction)
                && errors.iter().all(|&[prediction, error]| prediction.is_finite() && (0.0..f64::MAX).contains(&error))
                && (1..=self.rows).contains(&scores.len())
                && scores.is_sorted()
                && scores.iter().all(|score| (0.0..f32::MAX).contains(score))
        };
        if target_count == 0 || self.targets.len() != target_count || !self.targets.iter().all(is_valid) {
            let detail = "`intervals` needs an entry of `targets` for each regression target, with sorted `errors` and `scores`.";
            return Err(DataError::new_invalid_value("intervals", detail));
        }
        if self.layers.is_empty() {
            return Ok(());
        }
        LayerFile::validate_layers(&self.layers, &Self::create_shape(encoding, target_count), "intervals.layers")
    }

    /// Returns the half width of the interval around `prediction`, for a `level` that `check_level` accepts.
    pub(super) fn compute_half_width(&self, target: usize, level: f64, prediction: f64, scale_factor: f64) -> f64 {
        let calibration = &self.targets[target];
        let position = compute_score_rank(self.rows, level) as f64 * calibration.scores.len() as f64 / self.rows as f64;
        let score = calibration.scores[(position.ceil() as usize).min(calibration.scores.len()) - 1];
        f64::from(score) * calibration.interpolate_error(prediction) * scale_factor
    }
}
