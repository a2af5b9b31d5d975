//! Classifies numbers without a `%` sign as fractions or percentages in a column whose unit is `%`.

use super::CellFormat;
use crate::error::{DataError, Result, format_excerpt};

/// Thresholds that classify a number without `%` in a percentage column as a fraction (0.42) or a percentage (42).
pub struct PercentRule {
    /// The inclusive `[min, max]` range of values that are classified as fractions.
    pub fraction_range: [f64; 2],
    /// The inclusive range of percentages. Outside `fraction_range`, a magnitude over `max_fraction` also qualifies.
    pub percentage_range: [f64; 2],
    pub max_fraction: f64,
}

impl PercentRule {
    pub(super) fn new([min, max]: [f64; 2]) -> Self {
        let range_width = max - min;
        let (lower, upper) = (min - range_width / 10.0, max + range_width / 10.0);
        let magnitude = min.abs().max(max.abs());
        Self {
            // Extend the training range by `range_width` on each side, and clamp the extension to [-1, 1].
            fraction_range: [lower.min((min - range_width).max(-1.0)), upper.max((max + range_width).min(1.0))],
            percentage_range: [lower * 100.0, upper * 100.0],
            max_fraction: if magnitude <= 1.0 { 1.0 } else { 10.0 * magnitude },
        }
    }

    pub(super) fn to_fraction(&self, value: f64) -> f64 {
        let is_within = |[min, max]: [f64; 2]| (min..=max).contains(&value);
        let is_percentage =
            !is_within(self.fraction_range) && (is_within(self.percentage_range) || value.abs() > self.max_fraction);
        if is_percentage { value / 100.0 } else { value }
    }
}

/// Records the first value that [`PercentRule`] classified as a fraction and the first classified as a percentage.
/// If both are set, the column probably contains only percentages, and the fractions would be 100 times too large.
#[derive(Clone, Copy, Default)]
pub struct PercentScaleTracker {
    fraction: Option<f64>,
    percentage: Option<f64>,
}

impl PercentScaleTracker {
    pub fn record_number(&mut self, number: f64, cell_format: &CellFormat) {
        if let Some(rule) = cell_format.get_percent_rule()
            && cell_format.mask_missing_value(number).is_normal()
        {
            let first = if rule.to_fraction(number) == number { &mut self.fraction } else { &mut self.percentage };
            first.get_or_insert(number);
        }
    }

    pub(crate) fn merge_scales(&mut self, other: Self) {
        self.fraction = self.fraction.or(other.fraction);
        self.percentage = self.percentage.or(other.percentage);
    }

    pub fn check_consistency(&self, column_name: &str) -> Result<()> {
        let (Some(fraction), Some(percentage)) = (self.fraction, self.percentage) else { return Ok(()) };
        let detail = format!(
            "Column {} held percentages in training. Here {percentage} can only be a percentage, but {fraction} may be a fraction. Write all values with a % sign, or all as fractions.",
            format_excerpt(column_name)
        );
        Err(DataError::new_invalid("invalid_value", detail).with_column(column_name))
    }
}
