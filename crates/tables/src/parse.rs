//! Cell parsing, shared by training files, prediction input files and prediction request values.

mod category;
pub(crate) mod conventions;
mod date;
mod duration;
mod format;
mod number;
mod numeric_date;
mod percent;
mod short;
mod zone;

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

pub use self::category::{compute_category_key, fold_case, parse_boolean};
pub use self::date::{VALID_DATE_RANGE, format_date};
pub(crate) use self::date::{get_year, shift_years};
pub(crate) use self::duration::{format_duration, parse_duration};
pub(crate) use self::format::CellParseResult;
pub use self::format::{CellError, CellFormat, DURATION_UNIT};
pub(crate) use self::number::{MAGNITUDE_UNIT, is_magnitude_suffix};
pub(crate) use self::numeric_date::NumericDateFormat;
pub use self::percent::{PercentRule, PercentScaleTracker};
pub(crate) use self::short::POWERS_OF_TEN;
pub use self::short::{has_zero_padding, parse_short_number, parse_word_number};
pub(crate) use self::zone::{TimeZoneEvidence, format_zoned_date};

/// The version of the cell parsing rules, stored in dataset and weights files. Release 0.1.0 files omit the version.
pub const CELL_SYNTAX: u32 = 2;

/// A column type whose cells are parsed to `f64` values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScalarType {
    Number,
    Date,
}

/// A format convention. `First` is a decimal point or day-first order; `Second` is a decimal comma or month-first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FormatConvention {
    First,
    Second,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ParsedCell {
    /// The cell parses to the same value under both `FormatConvention` variants.
    Unambiguous(f64),
    /// The cell parses under only the specified `FormatConvention`, so the cell is evidence for that convention.
    Only(FormatConvention, f64),
    /// The cell parses to different values under `FormatConvention::First` and `FormatConvention::Second`.
    Ambiguous(f64, f64),
    Missing,
    /// A numeric identifier that `f64` cannot round-trip: zero-padded, at least 2^53, or a part number such as `10E4`.
    Code(f64),
    Invalid,
}

impl ParsedCell {
    fn map_values(self, convert: impl Fn(f64) -> f64) -> Self {
        match self {
            Self::Unambiguous(value) => Self::Unambiguous(convert(value)),
            Self::Only(convention, value) => Self::Only(convention, convert(value)),
            Self::Ambiguous(first, second) => Self::Ambiguous(convert(first), convert(second)),
            Self::Code(value) => Self::Code(convert(value)),
            Self::Missing | Self::Invalid => self,
        }
    }
}

/// Formatting metadata of a parsed cell: unit, comparison operator, UTC offset and date format flags.
#[derive(Clone, Copy, Default)]
pub(crate) struct CellNotation {
    /// The currency symbol or `%` sign in the cell, if present.
    pub unit: Option<&'static str>,
    /// Whether the number is prefixed with a comparison operator, as in `<0.5`.
    pub is_bound: bool,
    /// The parsed value of a cell without a unit, before percentage-to-fraction conversion.
    pub bare_number: Option<f64>,
    /// The UTC offset, in seconds east of UTC.
    pub utc_offset: Option<i32>,
    /// Whether the parsed date has a nonzero time component.
    pub has_time: bool,
    pub has_two_digit_year: bool,
}

/// Trims whitespace and the NUL padding of fixed-width exports from `text`.
#[inline(always)]
pub(crate) fn trim_cell(text: &str) -> &str {
    let is_graphic = |byte: &u8| byte.is_ascii_graphic();
    if text.as_bytes().first().is_none_or(is_graphic) && text.as_bytes().last().is_none_or(is_graphic) {
        return text;
    }
    trim_padded_cell(text)
}

fn trim_padded_cell(text: &str) -> &str {
    let trimmed = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}' | '\u{200b}'));
    // The CSV parser treats quotes after a space as literal characters, so strip the quotes in `a, "b"` here.
    let unquoted = text.starts_with(' ').then(|| trimmed.strip_prefix('"')?.strip_suffix('"')).flatten();
    unquoted.filter(|inner| !inner.contains('"')).map_or(trimmed, str::trim)
}

/// Lowercase missing-value markers that apply to all column types.
pub const MISSING_MARKERS: [&str; 13] =
    ["?", "n/a", "nan", "null", "<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"];

/// Whether `text` denotes a missing value in a column of any type.
pub fn is_missing_marker(text: &str) -> bool {
    // Exclude the exact string "Nan", which is a personal name.
    text.len() <= 7 && text != "Nan" && MISSING_MARKERS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` is a missing-value marker in a number or date column. In a string column, `NA` can be a region code.
fn is_scalar_missing_marker(text: &str) -> bool {
    const WORDS: [&str; 16] =
        ["", "na", "n.a.", "nan", "-nan", "nat", "none", "nil", "missing", "-", "--", "–", "—", ".", "..", "..."];
    const PHRASES: [&str; 5] = ["unknown", "not available", "not applicable", "n/d", "0000-00-00"];
    is_missing_marker(text) || WORDS.iter().chain(&PHRASES).any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` is a region code such as `EU` or `APAC`. In a column of region codes, `NA` is not a missing value.
pub fn is_region_code(text: &str) -> bool {
    text != "NA"
        && (2..=5).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_uppercase())
        && !["TRUE", "FALSE", "YES", "NO", "MALE"].contains(&text)
}

/// Normalizes `text` to Unicode NFC and replaces U+00A0 with an ASCII space. macOS emits combining characters, and HTML
/// sources contain U+00A0.
pub(crate) fn normalize_text(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || (unicode_normalization::is_nfc(text) && !text.contains('\u{a0}')) {
        text.into()
    } else {
        text.nfc().map(|c| if c == '\u{a0}' { ' ' } else { c }).collect::<String>().into()
    }
}

/// Converts `text`, a header cell or an object key, to a trimmed, NFC-normalized column name.
pub fn normalize_column_name(text: &str) -> Cow<'_, str> {
    normalize_text(trim_cell(text))
}

/// Formats `value` from a binary format as text that round-trips and is never parsed as `ParsedCell::Code`.
pub(crate) fn format_native_number(value: f64) -> String {
    if value.is_finite() && value.abs() >= 9e15 { format!("{value:e}") } else { format_number(value) }
}

pub fn format_number(value: f64) -> String {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.abs() >= 1e21 || (value != 0.0 && value.abs() < 1e-7) => format!("{value:e}"),
        // Adding zero converts −0 to 0.
        _ => (value + 0.0).to_string(),
    }
}
