//! Masks conventional missing-value sentinels, such as -999 or 1900-01-01, if they are outliers in their column.

use super::TypedColumn;
use crate::error::{Warning, format_excerpt};
use crate::parse::{CellFormat, format_date, format_number};
use crate::storage::table::{ColumnType, ColumnValues, SentinelCount};

const SENTINEL_NUMBERS: &[f64] = &[
    -777.0,
    -888.0,
    -997.0,
    -998.0,
    -7777.0,
    -8888.0,
    -9998.0,
    -9999.99,
    777.0,
    888.0,
    997.0,
    998.0,
    7777.0,
    8888.0,
    9998.0,
    9999.99,
    // The NoData value of `f32` raster files (`f32::MIN`).
    -3.402_823_5e38,
    -9.0,
    -99.0,
    -99.9,
    -99.99,
    -999.0,
    -999.25,
    -999.9,
    -999.99,
    -9999.0,
    -9999.9,
    -99_999.0,
    -999_999.0,
    -9_999_999.0,
    -32_768.0,
    -2_147_483_648.0,
    99.0,
    999.0,
    999.9,
    9999.0,
    9999.9,
    99_999.0,
    999_999.0,
    9_999_999.0,
    99_999_999.0,
    999_999_999.0,
    2_147_483_647.0,
    99_991_231.0,
];
const SENTINEL_DATES: [&str; 11] = [
    "1753-01-01",
    "1899-12-30",
    "1899-12-31",
    "1900-01-01",
    "1970-01-01",
    "2099-12-31",
    "2100-01-01",
    "2999-01-01",
    "2999-12-31",
    "3000-01-01",
    "4712-12-31",
];
/// The minimum count of non-sentinel values that is required to estimate the range.
const MIN_NON_SENTINEL_COUNT: usize = 5;
const SECONDS_PER_DECADE: f64 = 3652.5 * 86_400.0;

/// Whether `value` equals `sentinel`, either exactly or after `sentinel` is rounded to `f32`.
fn matches_sentinel(value: f64, sentinel: f64) -> bool {
    value == sentinel || ((sentinel.fract() != 0.0 || sentinel < -1e30) && value == f64::from(sentinel as f32))
}

/// Replaces outlier sentinels in `column` with NaN, and returns true if any exist. `range` is the column's min and max.
pub(crate) fn mask_sentinels(column: &mut TypedColumn, range: [f64; 2]) -> bool {
    let is_date = column.kind == ColumnType::Date;
    let candidates: Vec<f64> = match is_date {
        true => SENTINEL_DATES.iter().filter_map(|date| CellFormat::default().parse_date(date).ok()).collect(),
        false => SENTINEL_NUMBERS.into(),
    };
    let find_sentinel_index = |value: f64| candidates.iter().position(|&code| matches_sentinel(value, code));
    if range.into_iter().all(|end| find_sentinel_index(end).is_none()) {
        return false;
    }
    let mut counts = vec![0usize; candidates.len()];
    let (mut min, mut max, mut non_sentinel_count) = (f64::MAX, f64::MIN, 0);
    column.values.for_each_finite(|value| {
        // A value between `min` and `max` cannot be an outlier, so the sentinel lookup is skipped.
        let code = if value > min && value < max { None } else { find_sentinel_index(value) };
        match code {
            Some(index) => counts[index] += 1,
            None => (min, max, non_sentinel_count) = (min.min(value), max.max(value), non_sentinel_count + 1),
        }
    });
    let is_outlier = |&(code, count): &(f64, usize)| {
        let (distance, width) = ((min - code).max(code - max), max - min);
        if is_date {
            distance > (2.0 * width).max(SECONDS_PER_DECADE)
        } else if code <= -99.0 {
            min >= 0.0 || distance > 2.0 * width
        } else {
            // Use a stricter threshold, because 99 or 9999 can be a valid long-tail or top-coded value.
            distance > 5.0 * width && (count > 1 || code > 99.0)
        }
    };
    let present = candidates.iter().copied().zip(counts).filter(|&(_, count)| count > 0);
    let sentinels: Vec<(f64, usize)> = present.filter(is_outlier).collect();
    if sentinels.is_empty() || non_sentinel_count < MIN_NON_SENTINEL_COUNT || min == max {
        return false;
    }
    let mask =
        |value: f64| if sentinels.iter().any(|&(code, _)| matches_sentinel(value, code)) { f64::NAN } else { value };
    column.values = column.values.map_values(mask, if is_date { ColumnValues::Dates } else { ColumnValues::Numbers });
    let format = if is_date { format_date } else { format_number };
    for (code, count) in sentinels {
        let detail = format!(
            "In column {}, {} is far from the other values ({} to {}), so its {count} cell(s) were read as missing. To keep them, set the column's type with `types`.",
            format_excerpt(&column.name),
            format(code),
            format(min),
            format(max)
        );
        column.cell_format.missing.push(format(code));
        column.sentinels.extend((!is_date).then_some(SentinelCount { value: code, count }));
        column.warnings.push(Warning::new("sentinel_values", detail).with_column(&column.name));
    }
    true
}
