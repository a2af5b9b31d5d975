//! Encodes a number or a date: its scaled value, a date's phase in each calendar cycle, and a missing-value indicator.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use tables::{CellFormat, Column, ColumnType};

use super::scale::{ScaleParams, compute_correlation, compute_mean, compute_range};
use crate::config::ScalingMethod;

const SECONDS_PER_DAY: f64 = 86_400.0;
/// The periods of a year, a week and a day, in seconds.
const CYCLE_PERIODS: [f64; 3] = [365.2425 * SECONDS_PER_DAY, 7.0 * SECONDS_PER_DAY, SECONDS_PER_DAY];
pub(super) const MAX_DATE_INPUTS: usize = 2 + 2 * CYCLE_PERIODS.len();
/// Inputs are clamped to this magnitude, so that sums of their products stay finite in f32.
pub(crate) const MAX_INPUT_MAGNITUDE: f64 = 1e15;
pub(crate) const MAX_EDGES: usize = 9;
/// The number of rows sampled to estimate the frequencies of the ten histogram bins.
const HISTOGRAM_SAMPLE_ROWS: usize = 2048;
/// The rank input is omitted as redundant if its correlation with the scaled value exceeds this threshold.
const MAX_RANK_CORRELATION: f64 = 0.97;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NumericEncoder {
    pub scale: ScaleParams,
    /// Whether soft clipping, z / √(1 + (z/3)²), is applied to the scaled value z.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clipped: bool,
    /// Whether the training data had at most two distinct values. Such a feature is not embedded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub binary: bool,
    /// The value that is imputed for a missing value.
    pub mean: f64,
    /// Whether the training data had missing values. If true, the last input is a 0/1 missing-value indicator.
    pub gaps: bool,
    /// The `[min, max]` range of the feature in the training data.
    pub range: [f64; 2],
    /// Ascending quantiles. If not empty, a second input is the value's interpolated quantile rank, from −2 to 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knots: Vec<f64>,
    /// Cycle periods in seconds. Each period adds a sine input and a cosine input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycles: Vec<f64>,
    /// Whether an embedding also applies to the cycle inputs, which lets a network resolve a peak such as a holiday.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub embedded_cycles: bool,
    /// Ascending bin edges of the training histogram.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<f64>,
    /// The histogram counts of sampled training rows: one count per bin, followed by the missing-value count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<u32>,
    #[serde(default, skip_serializing_if = "CellFormat::has_default_fields")]
    pub spelling: CellFormat,
}

/// Returns quantiles of `values` and of its distinct values, to resolve both dense regions and repeated values.
fn compute_knots(values: &mut Vec<f64>) -> Vec<f64> {
    const QUANTILE_STEP_COUNT: usize = 32;
    values.sort_unstable_by(f64::total_cmp);
    let sample_quantiles = |values: &[f64]| {
        (0..=QUANTILE_STEP_COUNT)
            .filter_map(|step| values.get(values.len().saturating_sub(1) * step / QUANTILE_STEP_COUNT).copied())
            .collect::<Vec<_>>()
    };
    let mut knots = sample_quantiles(values);
    values.dedup();
    knots.extend(sample_quantiles(values));
    knots.sort_unstable_by(f64::total_cmp);
    knots.dedup();
    if knots.len() > 8 { knots } else { Vec::new() }
}

/// Returns approximate decile edges and bin counts. Edges are midpoints of values, so bins are robust to rounding.
fn compute_histogram(values: &[f64], rows: &[u32]) -> (Vec<f64>, Vec<u32>) {
    // A golden-ratio sequence samples evenly, regardless of any periodicity in the row order.
    let quasi_random_position =
        |sample_index: usize| (sample_index as f64 * 0.618_033_988_749_895).fract() * rows.len() as f64;
    let get_row_index = |sample_index: usize| {
        if rows.len() <= HISTOGRAM_SAMPLE_ROWS { sample_index } else { quasi_random_position(sample_index) as usize }
    };
    let sample_size = rows.len().min(HISTOGRAM_SAMPLE_ROWS);
    let mut sample: Vec<f64> = (0..sample_size)
        .map(|sample_index| values[rows[get_row_index(sample_index)] as usize])
        .filter(|value| value.is_finite())
        .collect();
    sample.sort_unstable_by(f64::total_cmp);
    let (mut edges, mut ends) = (Vec::new(), vec![0]);
    for decile in (1..=MAX_EDGES).filter_map(|decile| sample.get(sample.len() * decile / (MAX_EDGES + 1))) {
        let above = sample.partition_point(|value| value <= decile);
        let end = if above < sample.len() { above } else { sample.partition_point(|value| value < decile) };
        if ends.last() < Some(&end) {
            edges.push(sample[end - 1] / 2.0 + sample[end] / 2.0);
            ends.push(end);
        }
    }
    if let Some(&constant) = sample.first().filter(|_| edges.is_empty()) {
        let margin = constant.abs().max(1.0) * 1e-6;
        edges = vec![(constant - margin).max(f64::MIN), (constant + margin).min(f64::MAX)];
        ends.extend(edges.iter().map(|edge| sample.partition_point(|value| value <= edge)));
    }
    ends.extend([sample.len(), sample_size]);
    (edges, ends.windows(2).map(|pair| (pair[1] - pair[0]) as u32).collect())
}

impl NumericEncoder {
    pub fn fit_column(values: &[f64], rows: &[u32], scaling: ScalingMethod, column: &Column) -> Self {
        let mut finite_values: Vec<f64> = rows.iter().map(|&row| values[row as usize]).collect();
        finite_values.retain(|value| value.is_finite());
        let (range, mean) = (compute_range(&finite_values), compute_mean(&finite_values));
        let is_date = column.kind == ColumnType::Date;
        // A cycle is encoded if the dates span at least a quarter of its period and do not all have the same phase.
        let has_varying_phase = |period: &f64| {
            is_date
                && range[1] - range[0] >= period / 4.0
                && finite_values.iter().any(|value| (value - range[0]) % period != 0.0)
        };
        let cycles: Vec<f64> = CYCLE_PERIODS.into_iter().filter(has_varying_phase).collect();
        // Dates are Unix timestamps in seconds, so `ScalingMethod::None` is replaced with `Standard`.
        let scaling = if is_date && scaling == ScalingMethod::None { ScalingMethod::Standard } else { scaling };
        let clipped = matches!(scaling, ScalingMethod::Clipped | ScalingMethod::Ranked);
        let (edges, counts) = compute_histogram(values, rows);
        let mut encoder = Self {
            edges,
            counts,
            clipped,
            binary: finite_values.iter().all(|value| range.contains(value)),
            gaps: finite_values.len() < rows.len(),
            scale: ScaleParams::fit_values(scaling, &mut finite_values),
            knots: if clipped { compute_knots(&mut finite_values) } else { Vec::new() },
            spelling: column.spelling.clone(),
            mean,
            range,
            embedded_cycles: false,
            cycles,
        };
        encoder.attach_training_range();
        if scaling == ScalingMethod::Clipped {
            let ranked =
                encoder.knots.iter().zip(0..).map(|(&knot, rank)| (encoder.scale_values([knot])[0], f64::from(rank)));
            if compute_correlation(ranked) > MAX_RANK_CORRELATION {
                encoder.knots.clear();
            }
        }
        encoder
    }

    /// Sets `training_range`, which the cell parser uses for ambiguous values. The weights file stores only `range`.
    pub fn attach_training_range(&mut self) {
        self.spelling.training_range = (!self.spelling.is_legacy).then_some(self.range);
    }

    /// Scales `values`, applying each operation to the whole array so that the divisions are vectorized.
    #[inline(always)]
    fn scale_values<const N: usize>(&self, mut values: [f64; N]) -> [f64; N] {
        if self.scale.spread == 0.0 {
            return [0.0; N];
        }
        for value in &mut values {
            let imputed = if value.is_finite() { *value } else { self.mean };
            *value = self.scale.transform_value(imputed).clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE);
        }
        if self.clipped {
            values.iter_mut().for_each(|value| *value /= (1.0 + *value * *value / 9.0).sqrt());
        }
        values
    }

    #[inline]
    pub fn get_width(&self) -> usize {
        1 + usize::from(!self.knots.is_empty()) + 2 * self.cycles.len() + usize::from(self.gaps)
    }

    #[inline]
    pub fn get_expected_range(&self) -> [f64; 2] {
        let [min, max] = self.range;
        // A constant column has no range limit, unless scaling is disabled.
        let margin = if self.scale.spread > 0.0 { max - min } else { f64::INFINITY };
        [(min - margin).max(f64::MIN), (max + margin).min(f64::MAX)]
    }

    #[inline(always)]
    pub fn encode_values(&self, values: &[f64], output: &mut [f32], width: usize) {
        let (groups, rest) = values.as_chunks::<8>();
        for (&group, first) in groups.iter().zip((0..).step_by(8)) {
            let output = &mut output[first * width..][..=7 * width];
            self.scale_values(group)
                .into_iter()
                .enumerate()
                .for_each(|(row, value)| output[row * width] = value as f32);
        }
        (groups.len() * 8..)
            .zip(rest)
            .for_each(|(row, &value)| output[row * width] = self.scale_values([value])[0] as f32);
        if self.get_width() > 1 {
            values
                .iter()
                .zip(output.chunks_mut(width))
                .for_each(|(&value, output)| self.encode_derived_inputs(value, output));
        }
    }

    fn encode_derived_inputs(&self, value: f64, output: &mut [f32]) {
        let is_missing = !value.is_finite();
        let value = if is_missing { self.mean } else { value };

        let cycle_offset = 1 + usize::from(!self.knots.is_empty());
        if !self.knots.is_empty() {
            let interval_index = self.knots[1..self.knots.len() - 1].partition_point(|&knot| knot <= value);
            let interval_fraction = ((value - self.knots[interval_index])
                / (self.knots[interval_index + 1] - self.knots[interval_index]))
                .clamp(0.0, 1.0);
            output[1] =
                ((interval_index as f64 + interval_fraction) / (self.knots.len() - 1) as f64 * 4.0 - 2.0) as f32;
        }
        for (cycle, period) in self.cycles.iter().enumerate() {
            let (sine, cosine) =
                if is_missing { (0.0, 0.0) } else { (value.rem_euclid(*period) / period * TAU).sin_cos() };
            (output[cycle_offset + 2 * cycle], output[cycle_offset + 2 * cycle + 1]) = (sine as f32, cosine as f32);
        }
        if self.gaps {
            output[self.get_width() - 1] = f32::from(is_missing);
        }
    }
}
