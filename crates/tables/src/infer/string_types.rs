//! Infers whether a string column can be converted to numbers or dates, allowing for a unit suffix and a limited
//! percentage of invalid cells.

use foldhash::{HashMap, HashSet};

use super::scalars::{MAX_DISTINCT_INVALID_VALUES, ScalarColumn, ScalarParseOptions};
use crate::parse::{
    CellFormat, DURATION_UNIT, MAGNITUDE_UNIT, ParsedCell, ScalarType, is_magnitude_suffix, parse_duration,
};
use crate::storage::table::{MISSING_CODE, StringArray};

/// The maximum distinct number count at which a column with non-numeric cells is categorical, as in `0, 1, 2, 3+`.
const MAX_NUMERIC_LABELS: usize = 20;
/// The maximum percentage of invalid cells, which are read as missing values. One invalid cell is always allowed.
const MAX_INVALID_PERCENT: usize = 3;
const MAX_VERSION_COUNT: usize = 100;
const SAMPLE_ROWS: usize = 2000;

pub(super) enum InferredType {
    Scalars(Box<ScalarColumn>),
    Strings,
    /// A number or date column whose invalid cell count exceeds the limit. Stores the first invalid row index.
    TooManyInvalidCells(usize),
    /// A number column with multiple units. Stores the row index of the first cell with a conflicting unit.
    MixedUnits(usize),
}

/// Samples `strings` by yielding the first non-missing cell in each of at most [`SAMPLE_ROWS`] row intervals.
pub(super) fn sample_cells(strings: &StringArray) -> impl Iterator<Item = &str> + Clone {
    let intervals = strings.codes.chunks(strings.codes.len() / SAMPLE_ROWS + 1);
    let codes = intervals.filter_map(|interval| interval.iter().find(|&&code| code != MISSING_CODE));
    codes.map(|&code| strings.dictionary.get_entry(code))
}

/// Whether the majority of the sampled non-missing cells in `strings` parse as the type `scalar`.
pub(super) fn has_majority_type(strings: &StringArray, scalar: ScalarType, cell_format: &CellFormat) -> bool {
    let vote = |text| match cell_format.parse_cell(scalar, text, false).value {
        Ok(ParsedCell::Missing) => 0,
        Ok(ParsedCell::Code(_)) | Err(_) => -1,
        Ok(_) => 1,
    };
    sample_cells(strings).map(vote).sum::<i32>() > 0
}

/// Whether all non-missing `cells` are consecutive-year ranges such as `2008-09` or `1999-00`, not year-month dates.
pub(super) fn are_year_ranges<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let is_year_range = |text: &str| {
        let (start, end) = text.split_once(['-', '/']).filter(|(start, end)| start.len() == 4 && end.len() == 2)?;
        Some((start.parse::<u32>().ok()? + 1) % 100 == end.parse::<u32>().ok()?)
    };
    let mut non_missing = cells
        .filter(|text| CellFormat::default().parse_cell_for_inference(ScalarType::Date, text) != ParsedCell::Missing)
        .peekable();
    non_missing.peek().is_some() && non_missing.all(|text| is_year_range(text) == Some(true))
}

/// Returns the unit suffix of `text`: `kg` for `12.5 kg`.
fn get_unit_suffix(text: &str) -> Option<&str> {
    let is_unit_character = |c: char| c.is_alphabetic() || "°℃℉/²³".contains(c);
    let (number, suffix) = text.split_at(text.find(is_unit_character)?);
    let is_unit = suffix.len() <= 10 && suffix.trim_end_matches(['2', '3']).chars().all(is_unit_character);
    let is_number = || {
        matches!(
            CellFormat::default().parse_cell_for_inference(ScalarType::Number, number.trim_end()),
            ParsedCell::Unambiguous(_) | ParsedCell::Only(..) | ParsedCell::Ambiguous(..)
        )
    };
    // Exclude scientific notation such as `10e3`, where `e3` is an exponent and not a unit suffix.
    (is_unit && is_number() && text.parse::<f64>().is_err()).then_some(suffix)
}

/// Returns the magnitude suffix of `text`: `K` for `1.2K`. A suffix after a space, as in `300 K`, is a unit.
pub(super) fn get_magnitude_suffix(text: &str) -> Option<&str> {
    get_unit_suffix(text).filter(|suffix| is_magnitude_suffix(suffix) && !text.contains(' '))
}

/// Whether suffixes such as `K` in `strings` denote magnitudes, as opposed to identifier suffixes as in seat `12B`.
fn has_magnitude_suffixes(strings: &StringArray) -> bool {
    let suffixed = || strings.dictionary.iter_entries().filter(|text| get_magnitude_suffix(text).is_some());
    // Magnitude suffixes apply from 1000, so a column with such suffixes usually also has plain values of at least 100.
    let has_three_digit_value =
        || strings.dictionary.iter_entries().any(|text| text.parse().is_ok_and(|value: f64| value >= 100.0));
    suffixed().any(|text| text.contains('.'))
        || (suffixed().any(|text| !text.ends_with('B')) && (suffixed().nth(1).is_some() || has_three_digit_value()))
}

/// Whether ambiguous cells such as `12E3` in `strings` are scientific notation, as opposed to identifiers.
fn has_scientific_notation(strings: &StringArray, cell_format: &CellFormat) -> bool {
    let StringArray { dictionary, .. } = strings;
    let mut codes = dictionary
        .iter_entries()
        .filter(|text| matches!(cell_format.parse_cell_for_inference(ScalarType::Number, text), ParsedCell::Code(_)))
        .peekable();
    dictionary.iter_entries().all(|text| cell_format.try_parse_number(text).is_some())
        && codes.peek().is_some()
        && codes.all(|text| text.contains(['e', 'E']))
        && (dictionary.text.contains('.')
            || (!dictionary.text.contains('E') && dictionary.count_entries() > MAX_NUMERIC_LABELS))
}

/// Whether every sampled cell in `strings` is a ratio of two integers that sum to 100, such as `70:30`.
fn are_percentage_ratios(strings: &StringArray) -> bool {
    let sum_parts = |text: &str| {
        let (first, second) = text.split_once(':')?;
        Some(first.parse::<u32>().ok()? as u64 + second.parse::<u32>().ok()? as u64)
    };
    sample_cells(strings).all(|text| sum_parts(text) == Some(100))
}

/// Counts the cells of each unit in a sample. Magnitude suffixes such as `K` and `M` count as one unit.
fn count_unit_occurrences(strings: &StringArray) -> HashMap<&str, usize> {
    let mut counts = HashMap::default();
    for text in sample_cells(strings) {
        let unit = match get_unit_suffix(text) {
            Some(_) if get_magnitude_suffix(text).is_some() => Some(MAGNITUDE_UNIT),
            None if parse_duration(text).is_some() => Some(DURATION_UNIT),
            suffix => suffix,
        };
        unit.into_iter().for_each(|unit| *counts.entry(unit).or_default() += 1);
    }
    counts
}

/// Infers the unit required to parse `strings` as numbers, or returns `None` if no unit applies.
fn infer_unit(strings: &StringArray, cell_format: &CellFormat) -> Option<String> {
    let units = count_unit_occurrences(strings);
    let has_unitless_majority = has_majority_type(strings, ScalarType::Number, cell_format);
    // If most cells are unitless numbers, ignore unit suffixes and consider only magnitude suffixes.
    let (unit, is_accepted) = match units.into_iter().max_by_key(|&(unit, count)| (count, unit)) {
        Some((MAGNITUDE_UNIT, _)) => (MAGNITUDE_UNIT, has_magnitude_suffixes(strings)),
        _ if has_unitless_majority => (MAGNITUDE_UNIT, has_magnitude_suffixes(strings)),
        Some((DURATION_UNIT, _)) if are_percentage_ratios(strings) => return None,
        Some((unit, count)) => (unit, count > 1 || count == sample_cells(strings).count()),
        None => return None,
    };
    is_accepted.then(|| unit.into())
}

/// Infers the type of `strings`. `is_declared` forces a number column. If `preserves_original_text` is true, a column
/// in which two distinct strings parse to the same number remains a string column.
pub(super) fn infer_string_column_type(
    strings: &StringArray,
    base_format: &CellFormat,
    is_declared: bool,
    preserves_original_text: bool,
) -> InferredType {
    let is_declared = is_declared || (!preserves_original_text && has_scientific_notation(strings, base_format));
    let format_with_unit = CellFormat { unit: infer_unit(strings, base_format), ..base_format.clone() };
    let is_date =
        || has_majority_type(strings, ScalarType::Date, base_format) && !are_year_ranges(sample_cells(strings));
    let (scalar, cell_format) = if is_declared || has_majority_type(strings, ScalarType::Number, &format_with_unit) {
        (ScalarType::Number, &format_with_unit)
    } else if is_date() {
        (ScalarType::Date, base_format)
    } else {
        return find_conflicting_unit_row(strings).map_or(InferredType::Strings, InferredType::MixedUnits);
    };
    let row_count = strings.codes.len();
    let reader = ScalarParseOptions {
        scalar,
        cell_format,
        is_declared,
        max_invalid_count: row_count / 2,
        collects_invalid_cells: false,
        is_typed_number: &|_| false,
    };
    let Some(mut scalars) =
        ScalarColumn::parse_cells(reader, (0..row_count).map(|row| strings.get_string(row).unwrap_or("")))
    else {
        return InferredType::Strings;
    };
    scalars.unit.clone_from(&cell_format.unit);
    if is_declared {
        return InferredType::Scalars(Box::new(scalars));
    }
    if cell_format.unit.as_deref() == Some(DURATION_UNIT)
        && let Some(row) = find_mixed_duration_format_row(strings)
    {
        return InferredType::MixedUnits(row);
    }
    let distinct_count = scalars.count_distinct_values(MAX_NUMERIC_LABELS + 1);
    let has_high_cardinality = distinct_count > MAX_NUMERIC_LABELS;
    let is_continuous = scalar == ScalarType::Date
        || cell_format.unit.as_deref() == Some(DURATION_UNIT)
        || scalars.has_non_integer_values();
    // Low-cardinality suffixed values such as `3G, 4G, 5G` or `36 months, 60 months` are categorical.
    let has_spaced_unit = distinct_count > 2 && sample_cells(strings).all(|text| text.contains(' '));
    let has_label_suffix = cell_format.unit.is_some() && !(is_continuous || has_high_cardinality || has_spaced_unit);
    // An integer column with many distinct invalid values contains identifiers, such as ticket numbers.
    let are_codes = !is_continuous && scalars.distinct_invalid_values.len() > MAX_DISTINCT_INVALID_VALUES;
    // A column with over `MAX_VERSION_COUNT` distinct values is numeric, even if both `0` and `0.00` occur.
    let are_versions = preserves_original_text
        && scalars.count_distinct_values(MAX_VERSION_COUNT + 1) <= MAX_VERSION_COUNT
        && has_numeric_value_collisions(strings, &scalars);
    if scalars.has_ordinal_labels() || has_label_suffix || are_codes || are_versions {
        return InferredType::Strings;
    }
    let (invalid_count, valid_count) = (scalars.invalid_count, scalars.count_valid_values());
    let is_quantity = has_high_cardinality || (is_continuous && invalid_count * 2 <= valid_count);
    let max_invalid_count = match is_quantity {
        true => ((valid_count + invalid_count) * MAX_INVALID_PERCENT / 100).max(1),
        false => valid_count / 100,
    };
    if invalid_count <= max_invalid_count {
        InferredType::Scalars(Box::new(scalars))
    } else if let Some(row) = find_conflicting_unit_row(strings) {
        InferredType::MixedUnits(row)
    } else if has_high_cardinality || (is_continuous && invalid_count * 10 <= valid_count) {
        let is_first_invalid_value =
            |&row: &usize| strings.get_string(row).is_some_and(|text| scalars.distinct_invalid_values[0] == text);
        InferredType::TooManyInvalidCells((0..row_count).find(is_first_invalid_value).unwrap_or(0))
    } else {
        InferredType::Strings
    }
}

/// Whether two distinct entries of `strings`, such as `3.1` and `3.10`, parse to the same value in `scalars`.
fn has_numeric_value_collisions(strings: &StringArray, scalars: &ScalarColumn) -> bool {
    let mut texts = HashMap::default();
    scalars.scalar == ScalarType::Number
        && scalars.values.iter().enumerate().filter(|(_, value)| value.is_finite()).any(|(row, value)| {
            let text = strings.get_string(row).filter(|text| !text.starts_with(['<', '>', '≤', '≥']));
            text.is_some_and(|text| *texts.entry(value.to_bits()).or_insert(text) != text)
        })
}

/// Returns the index of the first row whose unit differs from the first unit (`300 g` after `5 kg`), if `strings` is a
/// high-cardinality measurement column.
fn find_conflicting_unit_row(strings: &StringArray) -> Option<usize> {
    let units = count_unit_occurrences(strings);
    let sample: HashSet<&str> = sample_cells(strings).collect();
    let measurements = sample.iter().filter(|text| text.contains([' ', '.']) && get_unit_suffix(text).is_some());
    if !(2..=4).contains(&units.len()) || measurements.count() <= MAX_NUMERIC_LABELS.max(sample.len() / 2) {
        return None;
    }
    let first = sample_cells(strings).find_map(get_unit_suffix)?;
    (0..strings.codes.len())
        .find(|&row| strings.get_string(row).and_then(get_unit_suffix).is_some_and(|unit| unit != first))
}

/// Returns the index of the first `mm:ss` cell (`59:30`) in a column that also contains `h:mm:ss` cells (`1:02:03`).
fn find_mixed_duration_format_row(strings: &StringArray) -> Option<usize> {
    let count_colons = |text: &str| text.matches(':').count();
    let parse_cells = |colon_count: usize| {
        strings
            .dictionary
            .iter_entries()
            .filter(move |text| count_colons(text) == colon_count)
            .filter_map(parse_duration)
    };
    let max_with_seconds = parse_cells(2).reduce(f64::max)?;
    // Two-field cells are `mm:ss` if, parsed as `hh:mm`, they exceed 24 hours or mostly exceed `max_with_seconds`.
    let longer_count = parse_cells(1).filter(|&seconds| seconds > max_with_seconds).count();
    let has_padded_hours =
        strings.dictionary.iter_entries().any(|text| count_colons(text) == 2 && text.find(':') != Some(1));
    let has_disjoint_ranges = !has_padded_hours && longer_count * 2 > parse_cells(1).count();
    let limit = if has_disjoint_ranges { max_with_seconds } else { 86_400.0 };
    let is_minutes = |text: &str| {
        count_colons(text) == 1 && !text.ends_with(char::is_alphabetic) && parse_duration(text) > Some(limit)
    };
    (0..strings.codes.len()).find(|&row| strings.get_string(row).is_some_and(is_minutes))
}
