//! Detects columns that only number the rows. Such a column leaks the target if the file is sorted by the target.

use tables::{Column, ColumnType, Result, Table};

use super::MIN_RELIABLE_ROWS;
use super::column_names::{is_identifier_name, is_row_counter_name};
use super::targets::{TargetColumns, TargetValues};
use crate::config::TaskKind;

/// A counter may have one missing or repeated value in this many rows.
const MAX_DEFECT_PERIOD: usize = 20;

/// The number of integers in the column's range, if its minimum and maximum are integers.
pub(crate) fn get_integer_span(column: &Column) -> Option<usize> {
    let (min, max) = (column.min.as_ref()?.as_i64()?, column.max.as_ref()?.as_i64()?);
    usize::try_from(max - min + 1).ok().filter(|_| column.kind == ColumnType::Number)
}

/// Whether the column at `index` has distinct integers that are dense or that are named as an identifier. A regression
/// target may depend on a day counter, so its counter must also have a typical name or follow the sorted target.
/// `count_distinct_rows` is called for an identifier, whose value repeats with each copy of its row.
pub(crate) fn is_row_counter(
    table: &Table,
    index: usize,
    target_columns: &TargetColumns,
    count_distinct_rows: &dyn Fn() -> Result<usize>,
) -> Result<bool> {
    let (column, is_identifier) = (&table.columns[index], is_identifier_name(&table.columns[index].name));
    let Some(span) = get_integer_span(column).filter(|&span| span >= MIN_RELIABLE_ROWS) else { return Ok(false) };
    let compute_min_count = |row_count: usize| (row_count - row_count / MAX_DEFECT_PERIOD).max(MIN_RELIABLE_ROWS);
    if !is_identifier && !(compute_min_count(table.row_count)..=table.row_count * 2).contains(&span) {
        return Ok(false);
    }
    let values = table.load_values(index)?;
    let numbers = values.as_scalars();
    let integers = numbers.iter().filter(|number| number.fract() == 0.0);
    let distinct_count = integers.map(|number| number.to_bits()).collect::<foldhash::HashSet<_>>().len();
    if distinct_count < compute_min_count(table.row_count)
        && !(is_identifier && distinct_count >= compute_min_count(count_distinct_rows()?))
    {
        return Ok(false);
    }
    match &target_columns.values {
        TargetValues::Values(targets)
            if target_columns.task == TaskKind::Regression && !is_row_counter_name(&column.name) =>
        {
            let mut rows = target_columns.rows.clone();
            rows.sort_by(|&a, &b| numbers[a as usize].total_cmp(&numbers[b as usize]));
            Ok(targets.iter().any(|target| is_sorted_sample(rows.iter().map(|&row| target[row as usize]).collect())))
        }
        TargetValues::Values(_) | TargetValues::Classes(_) => Ok(true),
    }
}

/// Whether `values` are monotonic with irregular increments, unlike the values of a smooth function.
fn is_sorted_sample(values: Vec<f64>) -> bool {
    let increments: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let is_monotonic = values.is_sorted() || values.iter().rev().is_sorted();
    let roughness: f64 = increments.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
    is_monotonic && roughness > 0.6 * increments.iter().sum::<f64>().abs()
}
