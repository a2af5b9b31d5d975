//! Detects and removes total and subtotal rows, which are outliers that would dominate the training loss.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::TypedColumn;
use super::footer::is_total_label;
use crate::error::{Warning, format_excerpt};
use crate::storage::packed::{PackedColumn, SLICE_ROWS};
use crate::storage::table::{ColumnType, MISSING_CODE, StringArray};

/// Substrings that select candidate total rows. Each candidate is then verified against the column sums.
const LABEL_STEMS: [&str; 7] = ["total", "totaal", "gesamt", "summe", "somme", "计", "計"];
const LABEL_KEYWORDS: [&str; 2] = ["sum", "all"];
/// The maximum distinct value count of a column that is searched in full for total labels.
const MAX_DISTINCT_LABELS: usize = 1 << 16;
/// The maximum length of a total label, in bytes. A longer cell is treated as free text.
const MAX_LABEL_BYTES: usize = 60;
/// The maximum count of preceding total rows that are tried as the start of a subtotal's row range.
const MAX_NESTED_TOTALS: usize = 64;
/// The number of trailing rows searched for an unlabelled total, and the minimum row count preceding such a total.
const TAIL_ROWS: usize = 12;
/// The minimum number of preceding rows for a last row with empty label cells to be classified as a total.
const MIN_SUMMED_ROWS: usize = 3;
/// The maximum relative rounding error of a last row labelled `Total` or unlabelled. Other rows use `MAX_OTHER_ERROR`.
const MAX_FINAL_ERROR: f64 = 0.12;
const MAX_OTHER_ERROR: f64 = 0.03;

/// Removes total rows from `columns`, and returns the remaining row count.
pub(crate) fn remove_total_rows(columns: &mut [TypedColumn], row_count: usize, warnings: &mut Vec<Warning>) -> usize {
    let numbers: Vec<&PackedColumn> =
        columns.iter().filter(|column| column.kind == ColumnType::Number).map(|column| &column.values).collect();
    let labels = find_total_labels(columns);
    let mut total_rows = find_labelled_totals(&numbers, &labels);
    let is_unverified_total =
        |label: &&(usize, &str)| is_total_label(label.1) && total_rows.binary_search(label).is_err();
    let unverified_total = labels.iter().find(is_unverified_total).filter(|_| !numbers.is_empty());
    let is_total = |&row: &usize| {
        let mut cells = columns
            .iter()
            .filter_map(|column| column.values.as_strings())
            .map(|strings| strings.get_string(row))
            .peekable();
        let has_empty_label = cells.peek().is_some() && cells.all(|cell| cell.is_none());
        let max_error = if has_empty_label && row >= TAIL_ROWS { MAX_FINAL_ERROR } else { MAX_OTHER_ERROR };
        let is_last_unlabelled = has_empty_label && row + 1 == row_count;
        (row >= TAIL_ROWS || is_last_unlabelled)
            && !total_rows.iter().any(|&(total_row, _)| total_row == row)
            && is_sum_of_preceding_rows(&numbers, row, &total_rows, max_error)
    };
    let unlabelled_total = (row_count.saturating_sub(TAIL_ROWS).max(MIN_SUMMED_ROWS)..row_count).find(is_total);
    total_rows.extend(unlabelled_total.map(|row| (row, "no label")));
    total_rows.sort_unstable();
    if let Some(&(row, label)) = unverified_total.filter(|(row, _)| unlabelled_total != Some(*row)) {
        let detail = format!(
            "Rows that say {}, from data row {}, do not all add up the rows above them, and were kept. If they are totals, remove them.",
            format_excerpt(label),
            row + 1
        );
        warnings.push(Warning::new("possible_totals", detail));
    }
    let Some(&(first, label)) = total_rows.first().filter(|_| total_rows.len() < row_count) else { return row_count };
    let detail = format!(
        "{} row(s) that add up other rows were left out, from data row {} ({}). To keep them, give keep_rows=true.",
        total_rows.len(),
        first + 1,
        format_excerpt(label)
    );
    warnings.push(Warning::new("totals_row", detail));
    let removed_rows: Vec<usize> = total_rows.into_iter().map(|(row, _)| row).collect();
    for column in columns {
        column.values = column.values.without_rows(&removed_rows);
        let warning_rows = column.warnings.iter_mut().filter_map(|warning| warning.row.as_mut());
        warning_rows
            .for_each(|row| *row -= removed_rows.partition_point(|&removed_row| (removed_row as u64) < *row) as u64);
    }
    row_count - removed_rows.len()
}

/// Returns the index and label of each row that has a total label in some cell, sorted by index.
fn find_total_labels(columns: &[TypedColumn]) -> Vec<(usize, &str)> {
    let mut labels = HashMap::default();
    for column in columns {
        let Some(StringArray { codes, dictionary }) = column.values.as_strings() else { continue };
        let is_label = |value: &str| {
            if value.len() > MAX_LABEL_BYTES {
                return false;
            }
            let value = value.to_lowercase();
            LABEL_STEMS.iter().any(|stem| value.contains(stem))
                || value.split(' ').any(|word| LABEL_KEYWORDS.contains(&word))
        };
        if dictionary.count_entries() > MAX_DISTINCT_LABELS {
            let last_rows = codes.iter().enumerate().rev().take(TAIL_ROWS).filter(|&(_, &code)| code != MISSING_CODE);
            labels.extend(
                last_rows
                    .map(|(row, &code)| (row, dictionary.get_entry(code)))
                    .filter(|(_, text)| is_total_label(text)),
            );
            continue;
        }
        let is_label: Vec<bool> = dictionary.iter_entries().map(is_label).collect();
        if is_label.contains(&true) {
            let rows = codes.iter().enumerate().filter(|&(_, &code)| code != MISSING_CODE && is_label[code as usize]);
            labels.extend(rows.map(|(row, &code)| (row, dictionary.get_entry(code))));
        }
    }
    let mut labels = Vec::from_iter(labels);
    labels.sort_unstable();
    labels
}

fn sum_range(column: &PackedColumn, rows: Range<usize>) -> f64 {
    let mut sum = 0.0;
    column.for_each_slice(rows, |slice| sum += slice.iter().filter(|value| value.is_finite()).sum::<f64>());
    sum
}

fn sum_rows(column: &PackedColumn, rows: &[(usize, &str)]) -> f64 {
    rows.iter().map(|&(row, _)| sum_range(column, row..row + 1)).sum()
}

/// Estimates the rounding step of `column` (0.01 for two decimal digits) from its first 64 rows.
fn estimate_rounding_step(column: &PackedColumn) -> f64 {
    let mut decimal_count = 0;
    let count_decimals = |value: &f64| value.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
    column.for_each_slice(0..column.count_rows().min(64), |slice| {
        decimal_count = slice.iter().map(count_decimals).fold(decimal_count, usize::max)
    });
    0.1f64.powi(decimal_count as i32)
}

/// Returns the tolerance for a `total` of `term_count` terms that were each rounded to `step`.
fn compute_rounding_tolerance(total: f64, term_count: usize, step: f64, max_relative_error: f64) -> f64 {
    // Each term has an independent rounding error with a standard deviation of 0.29 * `step`.
    let terms_error = step * (term_count as f64).sqrt();
    let total_error = if total.fract() == 0.0 { 0.5 } else { 0.05 };
    if term_count < 2 { 0.0 } else { terms_error.max(total_error).min(max_relative_error * total.abs()) }
}

fn is_sum_within_tolerance(value: f64, sum: f64, rounding_error: f64) -> bool {
    sum != 0.0 && (value - sum).abs() <= rounding_error.max(1e-3 * sum.abs())
}

/// The cumulative sum of each number column over the data rows before index `row`.
#[derive(Clone)]
struct RunningSums {
    row: usize,
    sums: Vec<f64>,
}

/// Returns the entries of `labels` whose rows are sums in `numbers`. A label is rejected if any of its rows is not a
/// sum, so that rows of a class such as `Total loss` are retained.
fn find_labelled_totals<'a>(numbers: &[&PackedColumn], labels: &[(usize, &'a str)]) -> Vec<(usize, &'a str)> {
    if labels.is_empty() {
        return Vec::new();
    }
    let (mut total_rows, mut rejected_labels) = (Vec::new(), HashSet::default());
    let mut running_sums = RunningSums { row: 0, sums: vec![0.0; numbers.len()] };
    // `checkpoints` stores a snapshot of `running_sums` after each detected total row.
    let mut checkpoints = vec![running_sums.clone()];
    let steps: Vec<f64> = numbers.iter().map(|column| estimate_rounding_step(column)).collect();
    for &(row, label) in labels {
        if rejected_labels.contains(label) {
            continue;
        }
        running_sums
            .sums
            .iter_mut()
            .zip(numbers)
            .for_each(|(running_sum, column)| *running_sum += sum_range(column, running_sums.row..row));
        let cells: Vec<f64> = numbers.iter().map(|column| column.get_number(row)).collect();
        let nonzero_columns = || (0..numbers.len()).filter(|&index| cells[index].abs() > 0.0);
        // Allow rounding error only if `label` ends with a total label, which excludes labels such as `Total Recall`.
        let allows_rounding = is_total_label(label) || label.rsplit(' ').next().is_some_and(is_total_label);
        let is_final = allows_rounding && numbers.first().is_some_and(|column| row + 1 == column.count_rows());
        let max_error = if is_final { MAX_FINAL_ERROR } else { MAX_OTHER_ERROR };
        // Require a sum match in only half of the nonzero columns, because some columns contain a group ID or a mean.
        let matches_sum = |term_count: usize, get_sum: &dyn Fn(usize) -> f64| {
            let get_error = |index: usize| {
                if allows_rounding {
                    compute_rounding_tolerance(cells[index], term_count, steps[index], max_error)
                } else {
                    0.0
                }
            };
            let sum_count = nonzero_columns()
                .filter(|&index| is_sum_within_tolerance(cells[index], get_sum(index), get_error(index)))
                .count();
            let has_exact_sum = || nonzero_columns().any(|index| (cells[index] / get_sum(index) - 1.0).abs() < 1e-9);
            sum_count * 2 >= nonzero_columns().count().max(1) || (is_final && term_count > 1 && has_exact_sum())
        };
        let sum_unlabelled =
            |index: usize| sum_range(numbers[index], 0..numbers[index].count_rows()) - sum_rows(numbers[index], labels);
        let mut starts = checkpoints.iter().rev().take(MAX_NESTED_TOTALS).chain(&checkpoints[..1]);
        if starts.any(|start| matches_sum(row - start.row, &|index| running_sums.sums[index] - start.sums[index]))
            || (row == 0 && matches_sum(numbers.first().map_or(0, |column| column.count_rows() - 1), &sum_unlabelled))
        {
            total_rows.push((row, label));
            running_sums.row = row + 1;
            checkpoints.push(running_sums.clone());
        } else {
            rejected_labels.insert(label);
            running_sums.row = row;
        }
    }
    total_rows.retain(|(_, label)| !rejected_labels.contains(label));
    total_rows
}

/// Whether each nonzero value in `row` is the sum of the preceding rows not in `totals`, within the relative tolerance
/// `max_error`. `totals` must be sorted by row index.
fn is_sum_of_preceding_rows(numbers: &[&PackedColumn], row: usize, totals: &[(usize, &str)], max_error: f64) -> bool {
    let totals = &totals[..totals.partition_point(|&(total, _)| total < row)];
    let is_data = |row_index: usize| totals.binary_search_by_key(&row_index, |&(row, _)| row).is_err();
    let mut nonzero_columns =
        numbers.iter().map(|column| (column, column.get_number(row))).filter(|(_, value)| value.abs() > 0.0).peekable();
    let matches_sum = |(column, value): (&&PackedColumn, f64)| {
        let has_large_term = |first: usize| {
            let mut has_match = false;
            let is_large_term =
                |(row_index, term): (usize, &f64)| term.abs() >= value.abs() * 0.99 && is_data(row_index);
            column.for_each_slice(first..row.min(first + SLICE_ROWS), |slice| {
                has_match = (first..).zip(slice).any(is_large_term)
            });
            has_match
        };
        !(0..row).step_by(SLICE_ROWS).rev().any(has_large_term)
            && is_sum_within_tolerance(
                value,
                sum_range(column, 0..row) - sum_rows(column, totals),
                compute_rounding_tolerance(value, row, estimate_rounding_step(column), max_error),
            )
    };
    nonzero_columns.peek().is_some() && nonzero_columns.all(matches_sum)
}
