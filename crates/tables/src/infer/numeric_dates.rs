//! Detects number columns that encode dates as Unix timestamps, `YYYYMMDD` integers or spreadsheet serial numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::TypedColumn;
use super::names::{contains_keyword, tokenize_column_name};
use crate::error::{Warning, format_excerpt};
use crate::parse::{CellNotation, NumericDateFormat, TimeZoneEvidence};
use crate::storage::packed::{PackedBlocks, PackedColumn};
use crate::storage::table::{ColumnType, ColumnValues, StringArray};

const DATE_KEYWORDS: [&str; 9] = ["date", "datum", "fecha", "dob", "birthdate", "birthday", "when", "日期", "日付"];
const TIME_KEYWORDS: [&str; 13] = [
    "time",
    "timestamp",
    "datetime",
    "ts",
    "dt",
    "epoch",
    "day",
    "created",
    "updated",
    "modified",
    "born",
    "时间",
    "日時",
];
/// Keywords that classify a column name such as `steps_per_day` or `year_to_date_sales` as a quantity, not a date.
const QUANTITY_KEYWORDS: [&str; 9] = ["per", "to", "elapsed", "duration", "total", "amount", "price", "sales", "count"];
const SUBSECOND_KEYWORDS: [&str; 3] = ["ms", "us", "ns"];
const IDENTIFIER_KEYWORDS: [&str; 11] =
    ["id", "no", "nr", "number", "code", "zip", "zipcode", "postcode", "order", "invoice", "ticket"];
/// The range of Unix timestamps, in seconds, for the years 1990 to 2040.
const RECENT_TIMESTAMP_RANGE: RangeInclusive<f64> = 6.31e8..=2.21e9;
/// The range of spreadsheet serial dates for the years 2000 to 2035.
const RECENT_SERIAL_RANGE: RangeInclusive<f64> = 36_526.0..=49_310.0;
/// The range of spreadsheet serial dates (1954 to 2064) accepted if the column name contains a date keyword.
const EXTENDED_SERIAL_RANGE: RangeInclusive<f64> = 20_000.0..=60_000.0;
/// The minimum distinct value count for inferring dates from calendar intervals, which limits false positives.
const MIN_DISTINCT_COUNT: usize = 12;

/// Converts `column` to dates if its numbers encode dates, and returns whether it was converted. `range` is the
/// column's minimum and maximum, and `declared_format` is the `date_format` option.
pub(crate) fn convert_numeric_dates(
    column: &mut TypedColumn,
    range: Option<[f64; 2]>,
    declared_format: Option<NumericDateFormat>,
) -> bool {
    let nanoseconds = column.values.as_strings().and_then(parse_epoch_nanoseconds);
    let (numbers, range) = match (&nanoseconds, range) {
        (Some((numbers, range)), _) => (numbers, *range),
        (None, Some(range)) if column.kind == ColumnType::Number && column.cell_format.unit.is_none() => {
            (&column.values, range)
        }
        _ => return false,
    };
    let inferred_format = NumericDateFormat::infer_format_from_magnitude(range[0].abs().max(range[1].abs()));
    let matches_format = |format: &NumericDateFormat| match *format {
        _ if declared_format == Some(*format) => true,
        NumericDateFormat::Serial => has_serial_dates(&column.name, numbers, range),
        NumericDateFormat::YearMonthDay => has_yyyymmdd_dates(&column.name, numbers),
        NumericDateFormat::Epoch { ticks_per_second } => {
            has_unix_timestamps(&column.name, numbers, range, ticks_per_second)
        }
    };
    let Some(format) = inferred_format.filter(matches_format) else {
        if is_range_within_bounds(range, &RECENT_SERIAL_RANGE) && range[0] < range[1] && numbers.count_rows() >= 20 {
            let detail = format!(
                "Column {} was read as numbers. If they are a spreadsheet's serial dates, set its type to date with `types`.",
                format_excerpt(&column.name)
            );
            column.warnings.push(Warning::new("serial_dates", detail).with_column(&column.name));
        }
        return false;
    };
    let dates = numbers.map_values(|number| format.decode_date(number).unwrap_or(f64::NAN), ColumnValues::Dates);
    let mut zone = TimeZoneEvidence::default();
    let utc_offset = format.is_epoch().then_some(0);
    dates.for_each_finite(|seconds| {
        zone.record_time(
            seconds,
            &CellNotation { utc_offset, has_time: seconds % 86_400.0 != 0.0, ..CellNotation::default() },
        )
    });
    column.kind = ColumnType::Date;
    column.values = dates;
    column.original_texts.clear();
    column.cell_format.decimal = None;
    column.cell_format.date_format = Some(format.get_name().into());
    column.cell_format.time_zone = zone.infer_time_zone();
    true
}

fn is_range_within_bounds(range: [f64; 2], bounds: &RangeInclusive<f64>) -> bool {
    range.iter().all(|end| bounds.contains(end))
}

/// Parses `strings` as epoch nanoseconds, which exceed `f64` precision. Returns the values and their `[min, max]`.
fn parse_epoch_nanoseconds(strings: &StringArray) -> Option<(PackedColumn, [f64; 2])> {
    let parse = |text: &str| if (17..=20).contains(&text.len()) { text.parse::<i64>().ok() } else { None };
    let values_by_code: Vec<i64> = strings.dictionary.iter_entries().map(parse).collect::<Option<_>>()?;
    let range = [*values_by_code.iter().min()? as f64, *values_by_code.iter().max()? as f64];
    let numbers =
        strings.codes.iter().map(|&code| values_by_code.get(code as usize).map_or(f64::NAN, |&number| number as f64));
    Some((PackedColumn::new(PackedBlocks::default(), ColumnValues::Numbers(numbers.collect())), range))
}

/// Whether the column `name` indicates a date or time, such as `order_date`, `timestamp` or `paid_at`.
fn is_temporal_column_name(name: &str) -> bool {
    let words = tokenize_column_name(name);
    let has_preposition_suffix = matches!(words.last().map(String::as_str), Some("at" | "on"));
    // A trailing `to`, as in `date_to`, denotes the end of a date range and not a quantity.
    let is_quantity = contains_keyword(name, &QUANTITY_KEYWORDS) && words.last().is_some_and(|word| word != "to");
    (contains_date_keyword(name) || contains_keyword(name, &TIME_KEYWORDS) || has_preposition_suffix) && !is_quantity
}

/// Whether `name` contains an entry of `DATE_KEYWORDS`, or a token with the suffix `date`, such as `orderdate`.
fn contains_date_keyword(name: &str) -> bool {
    let is_compound = |word: &String| word.ends_with("date") && !word.ends_with("idate") && word != "mandate";
    contains_keyword(name, &DATE_KEYWORDS) || tokenize_column_name(name).iter().any(is_compound)
}

/// Whether `numbers` are spreadsheet serial dates. Requires a temporal column `name` or calendar intervals, because
/// prices and postal codes have the same magnitude.
fn has_serial_dates(name: &str, numbers: &PackedColumn, range: [f64; 2]) -> bool {
    if is_temporal_column_name(name) && !contains_keyword(name, &SUBSECOND_KEYWORDS) {
        let is_date_name = contains_date_keyword(name) || name.eq_ignore_ascii_case("day");
        return is_range_within_bounds(range, if is_date_name { &EXTENDED_SERIAL_RANGE } else { &RECENT_SERIAL_RANGE });
    }
    let is_identifier = contains_keyword(name, &IDENTIFIER_KEYWORDS) || name.to_lowercase().ends_with("id");
    // Treat the column as a sequential counter if its minimum modulo 1000 is at most 1.
    let is_counter = range[0] % 1000.0 <= 1.0;
    is_range_within_bounds(range, &RECENT_SERIAL_RANGE)
        && !is_identifier
        && !is_counter
        && has_calendar_intervals(numbers)
}

/// Whether the distinct `numbers` have daily, weekly or monthly intervals. To exclude dense integer measurements,
/// `numbers` must also be sorted or have equal frequencies.
fn has_calendar_intervals(numbers: &PackedColumn) -> bool {
    let (mut counts, mut has_fraction) = (BTreeMap::<u32, usize>::new(), false);
    let (mut previous, mut increase_count, mut decrease_count) = (f64::NAN, 0usize, 0usize);
    numbers.for_each_finite(|serial| {
        *counts.entry(serial as u32).or_default() += 1;
        has_fraction |= serial.fract() != 0.0;
        increase_count += usize::from(serial > previous);
        decrease_count += usize::from(serial < previous);
        previous = serial;
    });
    let is_sorted = increase_count.min(decrease_count) * 10 <= increase_count.max(decrease_count);
    let is_balanced = counts.values().min() == counts.values().max();
    let steps = counts.keys().zip(counts.keys().skip(1)).map(|(earlier, later)| later - earlier);
    let regular_count = steps.filter(|step| matches!(step, 1 | 7 | 14 | 28..=31)).count();
    let is_regular = counts.len() >= MIN_DISTINCT_COUNT && regular_count * 4 >= counts.len() * 3;
    is_regular && !has_fraction && (is_sorted || is_balanced)
}

fn has_yyyymmdd_dates(name: &str, numbers: &PackedColumn) -> bool {
    let (mut is_valid, mut months) = (true, BTreeSet::new());
    numbers.for_each_finite(|number| {
        is_valid = is_valid && NumericDateFormat::YearMonthDay.is_plausible_date(number);
        months.extend(is_valid.then_some(number as u32 / 100));
    });
    is_valid && (months.len() > 1 || !contains_keyword(name, &IDENTIFIER_KEYWORDS))
}

/// Whether `numbers` are Unix timestamps. To exclude phone numbers, barcodes and large amounts, requires a temporal
/// column `name`, or values that are multiples of a time unit but not of a power of ten.
fn has_unix_timestamps(name: &str, numbers: &PackedColumn, range: [f64; 2], ticks_per_second: f64) -> bool {
    let is_recent = is_range_within_bounds(range.map(|end| end / ticks_per_second), &RECENT_TIMESTAMP_RANGE);
    let has_temporal_name =
        is_temporal_column_name(name) && !(ticks_per_second == 1.0 && contains_keyword(name, &SUBSECOND_KEYWORDS));
    if has_temporal_name && is_recent {
        return true;
    }
    let (mut common_divisor, mut distinct) = (0, BTreeSet::new());
    numbers.for_each_finite(|number| {
        let microseconds = (number.abs() / ticks_per_second * 1e6).round() as u64;
        common_divisor = compute_gcd(microseconds, common_divisor);
        distinct.extend((distinct.len() < MIN_DISTINCT_COUNT).then_some(microseconds));
    });
    let is_multiple_of = |seconds: u64| common_divisor.is_multiple_of(seconds * 1_000_000);
    let time_step = if has_temporal_name || is_recent { 60 } else { 86_400 };
    let has_whole_steps = is_multiple_of(time_step) && !is_multiple_of(1000);
    let has_whole_seconds = ticks_per_second > 1.0 && is_multiple_of(1) && !is_multiple_of(10);
    let is_time_aligned = has_whole_steps || (has_whole_seconds && is_recent);
    is_time_aligned && (has_temporal_name || distinct.len() >= MIN_DISTINCT_COUNT)
}

fn compute_gcd(dividend: u64, divisor: u64) -> u64 {
    if divisor == 0 { dividend } else { compute_gcd(divisor, dividend % divisor) }
}
