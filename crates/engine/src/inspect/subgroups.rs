//! Scores a model separately for each value of a column.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::Value;
use tables::{ColumnValues, Result, Table, Warning, format_excerpt};
use utoipa::ToSchema;

use super::metrics::{EvaluationMetrics, MetricsCalculator};
use crate::data::split::group_by_value;

const MAX_SUBGROUPS: usize = 1000;
/// The maximum total cell count of the subgroups' confusion matrices.
const MAX_CONFUSION_CELLS: usize = 4_000_000;
/// The distinct value count above which a column of fractional numbers is divided into ranges.
const MAX_FRACTIONAL_VALUES: usize = 50;
const RANGE_COUNT: usize = 10;

#[derive(Serialize, ToSchema)]
pub(super) struct SubgroupMetrics {
    /// The column's value, `null` for a missing value, or a range in the form `MIN to MAX`.
    value: Value,
    rows: usize,
    metrics: EvaluationMetrics,
}

/// Returns the value and the rows of each subgroup in ascending order, with the missing values last.
fn list_subgroups(table: &Table, column: usize, rows: &[u32]) -> Result<Vec<(Value, Vec<u32>)>> {
    let values = table.load_values(column)?;
    let get_value = |row: u32| values.convert_cell_to_json(row as usize, &table.columns[column].spelling);
    let (missing_rows, present_rows): (Vec<u32>, Vec<u32>) =
        rows.iter().partition(|&&row| values.is_missing(row as usize));
    let (mut groups, scalars) = (group_by_value(&values, &present_rows), values.as_scalars());
    match &*values {
        ColumnValues::Strings(strings) => groups.sort_by_key(|rows| strings.get_string(rows[0] as usize)),
        ColumnValues::Numbers(_) | ColumnValues::Dates(_) => {
            groups.sort_by(|a, b| scalars[a[0] as usize].total_cmp(&scalars[b[0] as usize]))
        }
    }
    let is_fractional = scalars.iter().any(|value| value.fract().abs() > 0.0);
    let max_value_count = if is_fractional { MAX_FRACTIONAL_VALUES } else { MAX_SUBGROUPS };
    let mut subgroups: Vec<_> = if !scalars.is_empty() && groups.len() > max_value_count {
        let format_value = |rows: &[u32]| values.format_cell(rows[0] as usize).unwrap_or_default();
        let create_range = |groups: &[Vec<u32>]| {
            (
                format!("{} to {}", format_value(&groups[0]), format_value(&groups[groups.len() - 1])).into(),
                groups.concat(),
            )
        };
        groups.chunks(groups.len().div_ceil(RANGE_COUNT)).map(create_range).collect()
    } else {
        groups.into_iter().map(|rows| (get_value(rows[0]), rows)).collect()
    };
    subgroups.extend((!missing_rows.is_empty()).then_some((Value::Null, missing_rows)));
    Ok(subgroups)
}

/// Scores the rows of `calculator`, which are in ascending order and have `logits`, by the values of `column`.
pub(super) fn score_subgroups(
    table: &Table,
    column: usize,
    calculator: MetricsCalculator,
    logits: &[f64],
    warnings: &mut Vec<Warning>,
) -> Result<Vec<SubgroupMetrics>> {
    let (mut subgroups, output_count) =
        (list_subgroups(table, column, calculator.rows)?, calculator.head.count_outputs());
    let max_count = (MAX_CONFUSION_CELLS / (output_count * output_count)).clamp(1, MAX_SUBGROUPS);
    if subgroups.len() > max_count {
        let name = &table.columns[column].name;
        let detail = format!(
            "{} has {} values in the scored rows. `groups` has the {max_count} most frequent ones.",
            format_excerpt(name),
            subgroups.len()
        );
        warnings.push(Warning::new("too_many_groups", detail).with_column(name));
        subgroups.sort_by_key(|(_, rows)| Reverse(rows.len()));
        subgroups.truncate(max_count);
    }
    let get_logits = |row: &u32| {
        let index = calculator.rows.binary_search(row).expect("a subgroup has only scored rows");
        &logits[index * output_count..][..output_count]
    };
    let score_subgroup = |(value, rows): (Value, Vec<u32>)| {
        let logits: Vec<f64> = rows.iter().flat_map(get_logits).copied().collect();
        let metrics = MetricsCalculator { rows: &rows, ..calculator }.compute_metrics(&logits);
        SubgroupMetrics { value, rows: rows.len(), metrics: metrics.without_threshold_curve() }
    };
    Ok(subgroups.into_iter().map(score_subgroup).collect())
}
