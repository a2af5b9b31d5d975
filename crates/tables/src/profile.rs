//! Column summary statistics, and warnings about columns and duplicate rows.

use rayon::prelude::*;

use crate::error::{Warning, format_excerpt};
use crate::infer::duplicates::find_duplicate_hashes;
use crate::infer::{TypedColumn, convert_numeric_dates, mask_sentinels};
use crate::parse::NumericDateFormat;
use crate::storage::packed::{PackedColumn, SLICE_ROWS};
use crate::storage::table::{
    CategoryFrequency, Column, ColumnType, MISSING_CODE, PredefinedSplit, StringArray, Table, TableStorage,
    to_json_number,
};

const BIN_COUNT: usize = 10;
const TOP_CATEGORY_COUNT: usize = 5;
/// The maximum number of warnings per warning code. An image dataset may have hundreds of constant columns.
const MAX_WARNINGS_PER_CODE: usize = 20;

/// Summarises each column. If `reinterprets_values` is true, first uses the column's range to mask sentinels and to
/// convert numeric dates.
pub(crate) fn summarise_columns(
    typed_columns: &mut [TypedColumn],
    reinterprets_values: bool,
    date_format: Option<NumericDateFormat>,
) -> Vec<Column> {
    let summarise_column = |typed: &mut TypedColumn| {
        let (mut column, mut range) = compute_column_summary(typed);
        if !reinterprets_values || typed.is_declared {
            return column;
        }
        if range.is_some_and(|range| mask_sentinels(typed, range)) {
            (column, range) = compute_column_summary(typed);
        }
        if convert_numeric_dates(typed, range, date_format) { compute_column_summary(typed).0 } else { column }
    };
    typed_columns.par_iter_mut().map(summarise_column).collect()
}

/// Builds a `Table` from `typed_columns`. Warns of duplicate rows and uninformative columns only if
/// `is_training_data` is true.
pub(crate) fn build_table(
    typed_columns: Vec<TypedColumn>,
    columns: Vec<Column>,
    row_count: usize,
    targets: Vec<String>,
    is_training_data: bool,
    warnings: &mut Vec<Warning>,
) -> Table {
    let duplicate_count = if is_training_data { count_duplicate_rows(&typed_columns, row_count) } else { 0 };
    let mut counts_by_code = foldhash::HashMap::<String, usize>::default();
    let mut values = Vec::new();
    for (typed, column) in typed_columns.into_iter().zip(&columns) {
        for warning in typed
            .warnings
            .into_iter()
            .chain(is_training_data.then(|| find_column_warning(column, &typed.values, row_count)).flatten())
        {
            let count = counts_by_code.entry(warning.code.clone()).or_default();
            *count += 1;
            if *count <= MAX_WARNINGS_PER_CODE {
                warnings.push(warning);
            } else if *count == MAX_WARNINGS_PER_CODE + 1 {
                warnings.push(Warning::new(&warning.code, "More columns have this warning than are listed."));
            }
        }
        values.push(typed.values);
    }
    if duplicate_count > 0 {
        let detail = format!(
            "{duplicate_count} row(s) repeat an earlier row. Duplicates in different splits inflate the scores."
        );
        warnings.push(Warning::new("duplicate_rows", detail));
    }
    Table {
        row_count,
        columns,
        targets,
        image: None,
        predefined_split: PredefinedSplit::default(),
        storage: TableStorage::InMemory(values),
    }
}

/// Returns the column's summary, and the minimum and maximum of its finite numbers or dates.
fn compute_column_summary(typed_column: &TypedColumn) -> (Column, Option<[f64; 2]>) {
    let mut column = Column {
        name: typed_column.name.clone(),
        kind: typed_column.kind,
        missing: 0,
        distinct: None,
        min: None,
        max: None,
        mean: None,
        histogram: Vec::new(),
        commonest: Vec::new(),
        spelling: typed_column.cell_format.clone(),
        unusable: typed_column.unusable_reason.clone(),
        sentinels: typed_column.sentinels.clone(),
        has_assumed_decimal_point: typed_column.has_assumed_decimal_point,
        has_two_digit_years: typed_column.has_two_digit_years,
        written: typed_column.original_texts.clone(),
    };
    let Some(strings) = typed_column.values.as_strings() else {
        let range = summarise_scalars(&typed_column.values, &mut column);
        return (column, range);
    };
    summarise_strings(strings, &mut column);
    (column, None)
}

fn summarise_scalars(values: &PackedColumn, column: &mut Column) -> Option<[f64; 2]> {
    let (mut min, mut max, mut sum, mut count) = (f64::MAX, f64::MIN, 0.0, 0usize);
    values.for_each_slice(0..values.count_rows(), |slice| {
        for &value in slice {
            if value.is_finite() {
                min = if value < min { value } else { min };
                max = if value > max { value } else { max };
                sum += value;
                count += 1;
            } else if value.is_nan() {
                column.missing += 1;
            }
        }
    });
    if count == 0 {
        return None;
    }
    let to_json = |value| {
        if column.kind == ColumnType::Date { column.spelling.format_date(value).into() } else { to_json_number(value) }
    };
    (column.min, column.max) = (Some(to_json(min)), Some(to_json(max)));
    column.mean = Some(sum / count as f64).filter(|mean| mean.is_finite() && column.kind == ColumnType::Number);
    // `min` and `max` are halved before subtraction, because `max - min` may overflow.
    let bin_scale = BIN_COUNT as f64 / (max / 2.0 - min / 2.0);
    let mut counts = [0; BIN_COUNT];
    values.for_each_finite(|value| {
        // The 1e-9 tolerance assigns a value on a bin's lower edge to that bin despite rounding. NaN casts to bin 0.
        let bin = ((value / 2.0 - min / 2.0) * bin_scale + 1e-9) as u8;
        counts[usize::from(bin).min(BIN_COUNT - 1)] += 1;
    });
    column.histogram = counts.into();
    Some([min, max])
}

fn summarise_strings(strings: &StringArray, column: &mut Column) {
    column.missing = strings.codes.iter().filter(|&&code| code == MISSING_CODE).count();
    column.distinct = Some(strings.dictionary.count_entries());
    if column.kind == ColumnType::Category {
        let mut ranked: Vec<_> =
            strings.count_codes().into_iter().map(std::cmp::Reverse).zip(strings.dictionary.iter_entries()).collect();
        ranked.sort_unstable();
        let frequency = |&(count, value): &(std::cmp::Reverse<usize>, &str)| CategoryFrequency {
            value: value.chars().take(200).collect(),
            count: count.0,
        };
        column.commonest = ranked.iter().take(TOP_CATEGORY_COUNT).map(frequency).collect();
    }
}

fn is_row_counter(numbers: &PackedColumn) -> bool {
    let (row_count, first) = (numbers.count_rows(), numbers.get_number(0));
    if row_count < 20 || numbers.get_number(row_count - 1) - first != (row_count - 1) as f64 {
        return false;
    }
    let (mut expected, mut is_consecutive) = ((0..).map(|row: u32| first + f64::from(row)), true);
    numbers.for_each_slice(0..row_count, |slice| {
        is_consecutive &= slice.iter().zip(&mut expected).all(|(&value, expected)| value == expected)
    });
    is_consecutive
}

fn find_column_warning(column: &Column, values: &PackedColumn, row_count: usize) -> Option<Warning> {
    let is_constant = column.distinct.map_or(column.min == column.max, |distinct| distinct == 1);
    let (code, detail) = if column.missing == row_count {
        ("empty_column", "has no values.")
    } else if column.kind == ColumnType::Text && column.unusable.is_none() {
        (
            "identifier_column",
            "looks like identifiers or free text, so it is not a feature. To use it, set its type to category with `types`.",
        )
    } else if column.kind == ColumnType::Number && is_row_counter(values) {
        ("identifier_column", "counts the rows. Leave it out of training with `ignore`.")
    } else if is_constant && column.missing == 0 && row_count > 1 {
        ("constant_column", "has the same value in every row.")
    } else {
        return None;
    };
    Some(Warning::new(code, format!("Column {} {detail}", format_excerpt(&column.name))).with_column(&column.name))
}

/// Counts duplicates by comparing a 64-bit hash of each row.
fn count_duplicate_rows(columns: &[TypedColumn], row_count: usize) -> usize {
    let update_hash = |hash: &mut u64, cell: u64| {
        let product = u128::from(*hash ^ cell ^ 0x243F_6A88_85A3_08D3) * 0x9E37_79B9_7F4A_7C15;
        *hash = (product >> 64) as u64 ^ product as u64;
    };
    // Packing does not preserve the sign of zero or NaN payloads, so both are canonicalised.
    let to_canonical_bits = |value: f64| if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    let has_unique_values = |column: &TypedColumn| {
        column.values.as_strings().is_some_and(|strings| strings.dictionary.count_entries() == row_count)
    };
    if columns.iter().any(has_unique_values) {
        return 0;
    }
    let compute_row_hashes = |first: usize, hashes: &mut [u64]| {
        hashes.fill(1);
        for (hashes, first) in hashes.chunks_mut(SLICE_ROWS).zip((first..).step_by(SLICE_ROWS)) {
            for column in columns {
                match column.values.as_strings() {
                    Some(strings) => hashes
                        .iter_mut()
                        .zip(&strings.codes[first..])
                        .for_each(|(hash, &code)| update_hash(hash, code.into())),
                    None => column.values.for_each_slice(first..first + hashes.len(), |values| {
                        hashes
                            .iter_mut()
                            .zip(values)
                            .for_each(|(hash, value)| update_hash(hash, to_canonical_bits(*value)))
                    }),
                }
            }
        }
    };
    find_duplicate_hashes(row_count, compute_row_hashes).len()
}
