//! Computes per-row sample weights from the row weight column and the class weights.

use std::sync::Arc;

use tables::{ColumnValues, DataError, Result, Table, format_excerpt};

use super::encoding::LabelLookup;
use super::targets::TargetColumns;
use crate::config::{ClassWeight, ValueBounds};

/// Returns a weight per row of `table`, normalized to mean 1 over the training `rows`; `None` if unweighted.
pub(crate) fn compute_sample_weights(
    table: &Table,
    by_class: Option<&ClassWeight>,
    column: Option<&str>,
    target_columns: &TargetColumns,
    rows: &[u32],
) -> Result<Option<Vec<f32>>> {
    if by_class.is_none() && column.is_none() {
        return Ok(None);
    }
    let classes = by_class
        .map(|weights| compute_class_weights(weights, target_columns, rows))
        .transpose()?
        .zip(target_columns.get_class_indices());
    let by_row = column.map(|name| load_row_weights(table, name, &target_columns.rows)).transpose()?;
    let get_row_weight = |row: usize| {
        let class_weight = classes.as_ref().and_then(|(weights, classes)| weights.get(classes[row] as usize).copied());
        class_weight.unwrap_or(1.0) * by_row.as_ref().map_or(1.0, |values| values.as_scalars()[row])
    };
    let mean = rows.iter().map(|&row| get_row_weight(row as usize) / rows.len() as f64).sum::<f64>();
    if !mean.is_normal() {
        let field = if column.is_some() { "weight" } else { "class_weight" };
        return Err(DataError::new_invalid_value(
            field,
            "Every training row has a weight of 0, so there is nothing to learn from.",
        ));
    }
    Ok(Some((0..table.row_count).map(|row| (get_row_weight(row) / mean) as f32).collect()))
}

fn load_row_weights(table: &Table, name: &str, rows: &[u32]) -> Result<Arc<ColumnValues>> {
    let values = table.load_values(table.find_column(name, "weight")?)?;
    let create_error = |reason: String| {
        DataError::new_invalid_value("weight", format!("The weight column {} {reason}.", format_excerpt(name)))
            .with_column(name)
    };
    let ColumnValues::Numbers(weights) = &*values else { return Err(create_error("must hold numbers".into())) };
    match rows.iter().map(|&row| row as usize).find(|&row| !(0.0..f64::INFINITY).contains(&weights[row])) {
        Some(row) => {
            Err(create_error(format!("must be 0 or more in every row, and is not in row {}", row + 1)).with_row(row))
        }
        None => Ok(values),
    }
}

pub(crate) fn compute_class_weights(
    weights: &ClassWeight,
    target_columns: &TargetColumns,
    rows: &[u32],
) -> Result<Vec<f64>> {
    let ClassWeight::ByClass(explicit_weights) = weights else {
        let class_count = target_columns.classes.len() as f64;
        return Ok(target_columns
            .compute_means(rows)
            .into_iter()
            .map(|fraction| if fraction > 0.0 { 1.0 / (class_count * fraction) } else { 1.0 })
            .collect());
    };
    let (lookup, mut weights) = (LabelLookup::new(&target_columns.classes), vec![1.0; target_columns.classes.len()]);
    for (label, &weight) in explicit_weights {
        let create_unknown_class_error = || {
            let suggestion =
                tables::find_nearest_name(label, target_columns.classes.iter().map(String::as_str)).unwrap_or_default();
            DataError::new_invalid_value(
                "class_weight",
                format!("{} is not a class. The nearest is {}.", format_excerpt(label), format_excerpt(suggestion)),
            )
        };
        weights[lookup.find_label(label).ok_or_else(create_unknown_class_error)? as usize] =
            ValueBounds::NotNegative.check_value("class_weight", weight)?;
    }
    Ok(weights)
}
