//! Temperature scaling of an ensemble's logits, fitted on held-out rows.

use super::head::OutputHead;
use crate::data::targets::TargetColumns;

const TEMPERATURE_BOUNDS: [f64; 2] = [0.6, 50.0];
/// The approximate fraction by which averaging over a large ensemble reduces the optimal log temperature.
const ENSEMBLE_SHRINKAGE: f64 = 0.5;
/// The approximate maximum number of logits that the search evaluates. Rows are subsampled to meet this limit.
const MAX_LOGITS: usize = 200_000;
const OFFSET_ITERATION_COUNT: usize = 3;

/// The held-out rows on which a temperature is fitted.
pub(crate) struct CalibrationSet<'a> {
    pub head: &'a OutputHead,
    pub target_columns: &'a TargetColumns,
    pub rows: &'a [u32],
    pub logits: &'a [f64],
    /// A weight per table row.
    pub weights: Option<&'a [f32]>,
    /// Whether the rows are from another period than the training rows, and may have other class frequencies.
    pub may_have_shifted_classes: bool,
}

impl CalibrationSet<'_> {
    /// Returns the temperature that minimizes the loss, adjusted for an ensemble of `member_count` members.
    pub fn fit_temperature(&self, member_count: usize) -> f64 {
        let [mut low, mut high] = TEMPERATURE_BOUNDS.map(f64::ln);
        let mut offsets = vec![0.0; self.head.count_outputs()];
        // The loss is unimodal in the log temperature, so bisect on the sign of its finite-difference derivative.
        for _ in 0..11 {
            let middle = (low + high) / 2.0;
            // A shift of the class frequencies would bias the temperature. Offsets absorb it, and are then discarded.
            if self.may_have_shifted_classes {
                (0..OFFSET_ITERATION_COUNT).for_each(|_| self.improve_offsets(middle, &mut offsets));
            }
            let is_rising = self.compute_loss(middle - 1e-4, &offsets) < self.compute_loss(middle + 1e-4, &offsets);
            if is_rising { high = middle } else { low = middle }
        }
        ((low + high) / 2.0 * (1.0 - ENSEMBLE_SHRINKAGE * (1.0 - 1.0 / member_count as f64))).exp()
    }

    /// Calls `visit` with each sampled row, its weight, and its scaled and offset logits.
    fn visit_rows(&self, log_temperature: f64, offsets: &[f64], mut visit: impl FnMut(u32, f64, &[f64])) {
        let (inverse_temperature, mut scaled_logits) = ((-log_temperature).exp(), offsets.to_vec());
        let rows = self.rows.iter().zip(self.logits.chunks(offsets.len()));
        for (&row, logits) in rows.step_by(self.logits.len().div_ceil(MAX_LOGITS)) {
            for ((scaled_logit, logit), offset) in scaled_logits.iter_mut().zip(logits).zip(offsets) {
                *scaled_logit = logit * inverse_temperature + offset;
            }
            visit(row, self.weights.map_or(1.0, |weights| weights[row as usize].into()), &scaled_logits);
        }
    }

    /// Label smoothing equivalent to one misclassified row bounds the confidence on a small error-free sample.
    fn get_smoothed_target(&self, row: u32, output: usize) -> f64 {
        let smoothing = 1.0 / (self.rows.len() + 2) as f64;
        self.target_columns.get_value(row, output) * (1.0 - smoothing)
            + smoothing / self.head.count_outputs().max(2) as f64
    }

    fn compute_loss(&self, log_temperature: f64, offsets: &[f64]) -> f64 {
        let (mut loss, mut scratch) = (0.0, offsets.to_vec());
        self.visit_rows(log_temperature, offsets, |row, weight, logits| {
            loss += weight
                * self.head.compute_row_loss(logits, |output| self.get_smoothed_target(row, output), &mut scratch);
        });
        loss
    }

    /// Moves `offsets` towards the values at which the mean output equals the mean target.
    fn improve_offsets(&self, log_temperature: f64, offsets: &mut [f64]) {
        let [mut outputs, mut mean_outputs, mut mean_targets] = std::array::from_fn(|_| vec![0.0; offsets.len()]);
        let mut total_weight = f64::MIN_POSITIVE;
        self.visit_rows(log_temperature, offsets, |row, weight, logits| {
            self.head.apply_activation(logits, &mut outputs);
            total_weight += weight;
            for (index, output) in outputs.iter().enumerate() {
                mean_outputs[index] += weight * output;
                mean_targets[index] += weight * self.get_smoothed_target(row, index);
            }
        });
        mean_outputs.iter_mut().chain(&mut mean_targets).for_each(|sum| *sum /= total_weight);
        let (actual, expected) =
            (self.head.invert_prediction(&mean_outputs), self.head.invert_prediction(&mean_targets));
        offsets.iter_mut().enumerate().for_each(|(index, offset)| *offset += expected[index] - actual[index]);
    }
}
