//! Resolves the century of two-digit years from the distribution of dates in a column.

use std::collections::BTreeSet;

use super::names::contains_keyword;
use crate::parse::{get_year, shift_years};
use crate::storage::packed::PackedColumn;
use crate::storage::table::ColumnValues;

/// If all dates are more than `MAX_YEARS_AHEAD` years in the future, the dates are shifted to the previous century.
const MAX_YEARS_AHEAD: i16 = 10;
/// Column name keywords that indicate future dates and disable the century shift.
const FUTURE_DATE_KEYWORDS: [&str; 8] =
    ["maturity", "matures", "expiry", "expires", "expiration", "due", "until", "deadline"];

/// Subtracts 100 years from future `dates` if the shift narrows their range, or if the column `name` indicates birth
/// dates. `years` is the set of two-digit years, parsed as 1969..=2068.
pub(super) fn resolve_column_centuries(dates: PackedColumn, years: &BTreeSet<i16>, name: &str) -> PackedColumn {
    let (Some(&min_year), Some(&max_year)) = (years.first(), years.last()) else { return dates };
    if contains_keyword(name, &FUTURE_DATE_KEYWORDS) {
        return dates;
    }
    let current_year = get_year(jiff::Timestamp::now().as_second() as f64).unwrap_or(max_year);
    let pivot_year = if contains_keyword(name, &["born", "birth", "birthdate", "birthday", "dob"])
        || min_year > current_year + MAX_YEARS_AHEAD
    {
        Some(current_year + 1)
    } else {
        // Select the pivot year at the largest interval between consecutive years, which minimizes the date range.
        let intervals = years.iter().zip(years.iter().skip(1)).map(|(&earlier, &later)| (later - earlier, later));
        let future = intervals.filter(|&(_, later)| later > current_year);
        let longest = future.max_by_key(|&(length, later)| (length, -later));
        longest.filter(|&(length, _)| length >= min_year + 100 - max_year).map(|(_, later)| later)
    };
    let Some(pivot_year) = pivot_year.filter(|&year| year <= max_year) else { return dates };
    let requires_shift =
        |seconds: f64| get_year(seconds).is_some_and(|year| year >= pivot_year && years.contains(&year));
    dates.map_values(
        |seconds| if requires_shift(seconds) { shift_years(seconds, -100) } else { seconds },
        ColumnValues::Dates,
    )
}
