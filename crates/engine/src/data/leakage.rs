//! Detects target leakage in features.

use tables::{Column, ColumnValues, Warning, format_excerpt};

use super::MIN_RELIABLE_ROWS;
use super::encoding::compute_correlation;
use super::targets::{TargetColumns, TargetValues};

/// The sample sizes of the two detection passes. The first pass uses a small sample to exclude most columns.
const SAMPLE_SIZES: [usize; 2] = [128, 4096];

/// Returns a target leakage warning if `column` alone predicts the target almost perfectly on `rows`.
pub(crate) fn detect_target_leak(
    column: &Column,
    values: &ColumnValues,
    target_columns: &TargetColumns,
    rows: &[u32],
) -> Option<Warning> {
    let key = |row: u32| match values {
        ColumnValues::Strings(strings) => f64::from(strings.codes[row as usize]),
        _ => values.as_scalars()[row as usize],
    };
    let determines_target = |max_rows: usize| {
        let mut sample: Vec<(f64, u32)> =
            rows.iter().step_by(rows.len().div_ceil(max_rows)).map(|&row| (key(row), row)).collect();
        sample.retain(|(key, _)| key.is_finite());
        sample.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let ordered = !matches!(values, ColumnValues::Strings(_));
        sample.len() >= MIN_RELIABLE_ROWS.min(max_rows)
            && match &target_columns.values {
                TargetValues::Classes(classes) => {
                    is_class_separable(&sample, classes, ordered, max_rows == SAMPLE_SIZES[0])
                }
                TargetValues::Values(targets) => {
                    ordered && targets.iter().any(|target| is_target_correlated(&sample, target))
                }
            }
    };
    let detail = format!(
        "{} alone almost determines the target. If it is not known when a prediction is needed, leave it out with `ignore`.",
        format_excerpt(&column.name)
    );
    SAMPLE_SIZES
        .into_iter()
        .all(determines_target)
        .then(|| Warning::new("target_leak", detail).with_column(&column.name))
}

/// Returns true if the feature values in `sorted` determine `classes`, by repeated label or by one interval per class.
fn is_class_separable(sorted: &[(f64, u32)], classes: &[u32], ordered: bool, is_screening_pass: bool) -> bool {
    let class = |&(_, row): &(f64, u32)| classes[row as usize];
    let mut present_classes: Vec<u32> = sorted.iter().map(class).collect();
    present_classes.sort_unstable();
    let majority_count = present_classes.chunk_by(u32::eq).map(<[u32]>::len).max().unwrap_or(0);
    present_classes.dedup();
    let max_mismatch_count = (sorted.len() - majority_count) / 100;
    let count_class_changes = |same_value: bool| {
        sorted
            .windows(2)
            .filter(|pair| (pair[0].0 == pair[1].0) == same_value && class(&pair[0]) != class(&pair[1]))
            .count()
    };
    let distinct_count = sorted.chunk_by(|a, b| a.0 == b.0).count();
    let repeated = distinct_count * 5 <= sorted.len() || (is_screening_pass && distinct_count <= present_classes.len());
    (present_classes.len() > 1 || is_screening_pass)
        && count_class_changes(true) <= max_mismatch_count
        && (repeated || (ordered && count_class_changes(false) < present_classes.len() + max_mismatch_count))
}

/// Returns true if `target` is monotonic in the values of `sorted`, or their absolute correlation exceeds 0.999.
fn is_target_correlated(sorted: &[(f64, u32)], target: &[f64]) -> bool {
    let pairs = || sorted.iter().map(|&(x, row)| (x, target[row as usize]));
    let is_monotonic = |sign: f64| {
        pairs().zip(pairs().skip(1)).all(|(a, b)| if a.0 == b.0 { a.1 == b.1 } else { (b.1 - a.1) * sign >= 0.0 })
    };
    let (correlation, varies) = (compute_correlation(pairs()), pairs().any(|(_, y)| y != target[sorted[0].1 as usize]));
    varies && (correlation.abs() > 0.999 || is_monotonic(correlation.signum()))
}
