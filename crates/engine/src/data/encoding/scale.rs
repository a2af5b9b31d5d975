//! Fits and applies numeric feature scaling in float64.

use serde::{Deserialize, Serialize};

use crate::config::ScalingMethod;

/// The parameters of the transform `(x − center) / spread`. If `spread` is 0 (constant column), the result is 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScaleParams {
    pub center: f64,
    pub spread: f64,
}

impl ScaleParams {
    pub const NONE: Self = Self { center: 0.0, spread: 1.0 };

    /// Fits the center and spread to `values`, which must be finite and may be reordered.
    pub fn fit_values(scaling: ScalingMethod, values: &mut [f64]) -> Self {
        let [min, max] = compute_range(values);
        let half_range = max / 2.0 - min / 2.0;
        match scaling {
            ScalingMethod::None => Self::NONE,
            _ if min == max => Self { center: min, spread: 0.0 },
            ScalingMethod::Range => Self { center: min, spread: (max - min).min(f64::MAX) },
            ScalingMethod::Standard | ScalingMethod::Shared => {
                // Deviations are divided by `half_range`, so that squaring cannot overflow.
                let (center, inverse) = (compute_mean(values), 1.0 / half_range.max(f64::MIN_POSITIVE));
                let variance = compute_sum(values, |value| ((value - center) * inverse).powi(2)) / values.len() as f64;
                Self { center, spread: (variance.sqrt() / inverse).min(f64::MAX) }
            }
            ScalingMethod::Robust | ScalingMethod::Clipped | ScalingMethod::Ranked => {
                let [low, center, high] = [0.25, 0.5, 0.75].map(|fraction| compute_quantile(values, fraction));
                Self { center, spread: if high > low { (high - low).min(f64::MAX) } else { half_range } }
            }
        }
    }

    #[inline]
    pub fn transform_value(self, value: f64) -> f64 {
        if self.spread == 0.0 { 0.0 } else { (value - self.center) / self.spread }
    }
}

/// Returns `[min, max]` of `values`, or `[0.0, 0.0]` if `values` is empty.
pub(super) fn compute_range(values: &[f64]) -> [f64; 2] {
    let first = values.first().copied().unwrap_or(0.0);
    values.iter().fold([first; 2], |[min, max], &value| {
        [if value < min { value } else { min }, if value > max { value } else { max }]
    })
}

pub(crate) fn compute_mean(values: &[f64]) -> f64 {
    let count = values.len().max(1) as f64;
    Some(compute_sum(values, |value| value) / count)
        .filter(|mean| mean.is_finite())
        .unwrap_or_else(|| compute_sum(values, |value| value / count))
}

/// Returns the Pearson correlation coefficient of `pairs`, or NaN if either variable is constant.
pub(crate) fn compute_correlation(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let count = pairs.clone().count() as f64;
    let (mean_x, mean_y) = pairs.clone().fold((0.0, 0.0), |(a, b), (x, y)| (a + x / count, b + y / count));
    let moments = |[xx, yy, xy]: [f64; 3], (x, y): (f64, f64)| {
        [xx + (x - mean_x).powi(2), yy + (y - mean_y).powi(2), xy + (x - mean_x) * (y - mean_y)]
    };
    let [xx, yy, xy] = pairs.fold([0.0; 3], moments);
    xy / (xx * yy).sqrt()
}

/// Sums `term` over `values` with eight accumulators, which the compiler vectorizes.
fn compute_sum(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (groups, rest) = values.as_chunks::<8>();
    let accumulators = groups
        .iter()
        .fold([0.0; 8], |accumulators, group| std::array::from_fn(|lane| accumulators[lane] + term(group[lane])));
    accumulators.into_iter().chain(rest.iter().map(|&value| term(value))).sum()
}

/// Returns the `fraction` quantile of `values`, using linear interpolation between adjacent order statistics.
pub(super) fn compute_quantile(values: &mut [f64], fraction: f64) -> f64 {
    let position = fraction * (values.len() - 1) as f64;
    let (_, &mut below, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    if position.fract() == 0.0 {
        below
    } else {
        below + (compute_range(above)[0] / 2.0 - below / 2.0) * 2.0 * position.fract()
    }
}
