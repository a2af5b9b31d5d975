//! Detects rows that are in time order, in the whole table or within each value of a key such as a shop.

use foldhash::HashMap;
use tables::{Column, ColumnType, Result, Table};

use super::column_names::is_birth_date_name;
use super::row_counter::get_integer_span;
use super::row_hashes::{compute_cell_keys, count_keys};

/// The minimum fraction of date changes that have the same direction. It is 0.5 for rows in random order.
const MIN_ORDERED_FRACTION: f64 = 0.9;
/// The minimum number of date changes in the whole table, and within the values of a key.
const MIN_CHANGE_COUNT: usize = 3;
const MIN_KEYED_CHANGE_COUNT: usize = 25;
const MAX_MISSING_FRACTION: f64 = 0.2;
const MAX_KEY_COLUMNS: usize = 32;

/// Returns the indices of the date columns that may be the time of a row.
pub(crate) fn list_time_columns(table: &Table) -> impl Iterator<Item = usize> {
    let is_time = |column: &Column| {
        column.kind == ColumnType::Date
            && column.unusable.is_none()
            && column.missing as f64 <= MAX_MISSING_FRACTION * table.row_count as f64
            && !is_birth_date_name(&column.name)
    };
    (0..table.columns.len()).filter(move |&index| is_time(&table.columns[index]))
}

/// Returns the date column that best orders the rows and can divide them into `period_count` periods.
pub(crate) fn find_time_column(table: &Table, period_count: usize) -> Result<Option<&Column>> {
    let mut best = None::<(f64, &Column)>;
    for index in list_time_columns(table) {
        let values = table.load_values(index)?;
        let max_tie_count = count_keys(&compute_cell_keys(&values)).into_values().max().unwrap_or(0);
        if max_tie_count as usize * period_count > table.row_count {
            continue;
        }
        let fraction = measure_order(table, values.as_scalars())?;
        if fraction >= MIN_ORDERED_FRACTION && best.is_none_or(|(best_fraction, _)| fraction > best_fraction) {
            best = Some((fraction, &table.columns[index]));
        }
    }
    Ok(best.map(|(_, column)| column))
}

/// Returns the ordered fraction of `dates` in the whole table or, if that is too low, within the best key column.
fn measure_order(table: &Table, dates: &[f64]) -> Result<f64> {
    let mut fraction = compute_ordered_fraction(dates, std::iter::repeat(0), MIN_CHANGE_COUNT);
    let is_key = |&index: &usize| match table.columns[index].kind {
        ColumnType::Category | ColumnType::Text => true,
        ColumnType::Number => get_integer_span(&table.columns[index]).is_some(),
        ColumnType::Date => false,
    };
    for index in (0..table.columns.len()).filter(is_key).take(MAX_KEY_COLUMNS) {
        if fraction >= MIN_ORDERED_FRACTION {
            break;
        }
        let keys = compute_cell_keys(&*table.load_values(index)?).into_iter();
        fraction = compute_ordered_fraction(dates, keys, MIN_KEYED_CHANGE_COUNT.max(dates.len() / 20));
    }
    Ok(fraction)
}

/// Compares each date with the previous date of the same key, and returns the fraction of changes that have the more
/// frequent direction. Returns 0 for fewer than `min_change_count` changes.
fn compute_ordered_fraction(dates: &[f64], keys: impl Iterator<Item = u64>, min_change_count: usize) -> f64 {
    let (mut previous_dates, mut increase_count, mut decrease_count) = (HashMap::default(), 0, 0);
    for (&date, key) in dates.iter().zip(keys).filter(|(date, _)| !date.is_nan()) {
        let previous_date = previous_dates.insert(key, date).unwrap_or(date);
        increase_count += usize::from(date > previous_date);
        decrease_count += usize::from(date < previous_date);
    }
    let change_count = increase_count + decrease_count;
    if change_count < min_change_count { 0.0 } else { increase_count.max(decrease_count) as f64 / change_count as f64 }
}
