//! Detects a target outlier that would dominate a regression loss, such as a typo or a missing-value sentinel.

use tables::{Warning, format_excerpt, format_number};

use super::MIN_RELIABLE_ROWS;
use super::targets::{TargetColumns, TargetValues};

/// A row is an outlier if it contributes more than this fraction of the total squared deviation from the mean.
const OUTLIER_VARIANCE_FRACTION: f64 = 0.8;

/// Returns a warning for the first of `targets` in which one value contributes most of the variance.
pub(crate) fn detect_target_outlier(target_columns: &TargetColumns, targets: &[String]) -> Option<Warning> {
    let (TargetValues::Values(columns), true) =
        (&target_columns.values, target_columns.rows.len() >= MIN_RELIABLE_ROWS)
    else {
        return None;
    };
    columns.iter().zip(target_columns.compute_means(&target_columns.rows)).zip(targets).find_map(|((values, mean), name)| {
        let compute_squared_error = |row: &u32| (values[*row as usize] - mean).powi(2);
        let row = *target_columns.rows.iter().max_by(|a, b| compute_squared_error(a).total_cmp(&compute_squared_error(b)))?;
        let variance_fraction = compute_squared_error(&row) / target_columns.rows.iter().map(compute_squared_error).sum::<f64>();
        (variance_fraction > OUTLIER_VARIANCE_FRACTION).then(|| {
            let detail = format!(
                "In row {}, the target {} is {}, which alone makes {:.0}% of its variance and will distort the network and its scores. Correct it, or declare it a missing value with the read option `missing`.",
                row + 1,
                format_excerpt(name),
                format_number(values[row as usize]),
                variance_fraction * 100.0
            );
            Warning::new("wild_target", detail).with_column(name).with_row(row as usize)
        })
    })
}
