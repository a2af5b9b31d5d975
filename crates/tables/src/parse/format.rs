//! Defines `CellFormat`, the parsing configuration of a number or date column, and its cell parsing methods.
//!
//! The format is inferred at upload, stored with the model, and applied by every prediction route.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conventions::{DateOrder, DecimalSeparator};
use super::{
    CellNotation, FormatConvention, MAGNITUDE_UNIT, NumericDateFormat, ParsedCell, PercentRule, ScalarType, date,
    is_scalar_missing_marker, number, parse_boolean, parse_duration, trim_cell, zone,
};

/// The `CellFormat::unit` value for durations and times of day, which are stored as seconds.
pub const DURATION_UNIT: &str = "h:mm:ss";

/// The column-level parsing settings that cannot be inferred from a single cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CellFormat {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalSeparator>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    /// The date encoding: a `strptime` format string, `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns` or `serial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_format: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// The column's unit: a currency symbol, `%`, a suffix such as `mm`, `K/M/B`, or `h:mm:ss` (stored as seconds).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The column's time zone: a UTC offset, an IANA name, `mixed`, `local` (no offsets) or `dates` (no times).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The minimum and maximum training values, used to resolve two-digit years and percentages without a sign.
    #[serde(skip)]
    pub training_range: Option<[f64; 2]>,
    /// Whether to apply the parsing rules of release 0.1.0, for compatibility with models trained by that release.
    #[serde(skip)]
    pub is_legacy: bool,
}

/// The error from parsing a cell with its column's `CellFormat`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CellError {
    NotNumber,
    NotDate,
    UnitMismatch,
    UnexpectedOffset,
    MissingOffset,
}

impl std::fmt::Display for CellError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NotNumber => "is not a number",
            Self::NotDate => "is not a date, or is ambiguous (the form 2024-03-31 is always accepted)",
            Self::UnitMismatch => "has a different unit than the training data",
            Self::UnexpectedOffset => {
                "has a UTC offset, but the training data had none, so its time zone is unknown (send local time)"
            }
            Self::MissingOffset => "has no UTC offset, and the training data had several (add the offset)",
        })
    }
}

pub(crate) struct CellParseResult {
    /// The parsed value, which is never `ParsedCell::Invalid`.
    pub value: Result<ParsedCell, CellError>,
    pub notation: CellNotation,
}

impl CellFormat {
    /// Whether all serialized fields equal their default values.
    pub fn has_default_fields(&self) -> bool {
        *self == Self { training_range: self.training_range, is_legacy: self.is_legacy, ..Self::default() }
    }

    pub(crate) fn get_format_convention(&self, scalar: ScalarType) -> Option<FormatConvention> {
        let is_second_convention = match scalar {
            ScalarType::Number => self.decimal? == DecimalSeparator::Comma,
            ScalarType::Date => {
                self.date_order.filter(|&order| order != DateOrder::YearFirst)? == DateOrder::MonthFirst
            }
        };
        Some(if is_second_convention { FormatConvention::Second } else { FormatConvention::First })
    }

    /// Parses trimmed `text` as `scalar`. `is_type_known` enables boolean-to-number and number-to-date coercion.
    #[inline]
    pub(crate) fn parse_cell(&self, scalar: ScalarType, text: &str, is_type_known: bool) -> CellParseResult {
        let mut notation = CellNotation::default();
        let value = match scalar {
            _ if text.is_empty() || self.is_missing_text(text) => Ok(ParsedCell::Missing),
            ScalarType::Number => self.parse_number_cell(text, is_type_known, &mut notation),
            ScalarType::Date => self.parse_date_cell(text, is_type_known, &mut notation),
        };
        let value = match value {
            Err(_) if is_scalar_missing_marker(text) => Ok(ParsedCell::Missing),
            Ok(ParsedCell::Unambiguous(value) | ParsedCell::Only(_, value) | ParsedCell::Code(value))
                if value.is_nan() =>
            {
                Ok(ParsedCell::Missing)
            }
            value => value,
        };
        CellParseResult { value, notation }
    }

    fn parse_number_cell(
        &self,
        text: &str,
        is_type_known: bool,
        notation: &mut CellNotation,
    ) -> Result<ParsedCell, CellError> {
        let bound = if self.is_legacy { None } else { number::strip_comparison(text) };
        notation.is_bound = bound.is_some();
        let text = bound.unwrap_or(text);
        let unit = self.unit.as_deref();
        if unit == Some(DURATION_UNIT)
            && let Some(seconds) = parse_duration(text)
        {
            return Ok(ParsedCell::Unambiguous(seconds));
        }
        let suffix = unit.filter(|unit| !number::is_unit_symbol(unit));
        let digits = suffix.and_then(|suffix| text.strip_suffix(suffix)).map_or(text, str::trim_end);
        match (number::parse_number_text(digits, self.accepts_magnitudes(), notation), notation.unit) {
            (ParsedCell::Invalid, _) => {
                let boolean = self.parse_boolean_number(text).filter(|_| is_type_known);
                let has_unit_mismatch =
                    self.training_range.is_some() && suffix.is_some() && number::has_unit_suffix(text);
                boolean.map(ParsedCell::Unambiguous).ok_or(if has_unit_mismatch {
                    CellError::UnitMismatch
                } else {
                    CellError::NotNumber
                })
            }
            (_, Some(unit)) if !self.accepts_unit(unit) => Err(CellError::UnitMismatch),
            (parsed, Some(_)) => Ok(parsed.map_values(|value| self.mask_missing_value(value))),
            (parsed, None) => {
                notation.bare_number = resolve_ambiguity(
                    parsed,
                    self.get_format_convention(ScalarType::Number).or(Some(FormatConvention::First)),
                );
                Ok(parsed.map_values(|value| self.convert_number(value)))
            }
        }
    }

    /// Parses `true` as 1 and `false` as 0. Aliases such as `yes` require both `training_range` bounds to be 0 or 1.
    fn parse_boolean_number(&self, text: &str) -> Option<f64> {
        let is_literal = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        let is_binary = self.training_range.is_some_and(|range| range.iter().all(|end| [0.0, 1.0].contains(end)));
        if is_literal || is_binary { parse_boolean(text).map(f64::from) } else { None }
    }

    #[inline]
    fn parse_date_cell(
        &self,
        text: &str,
        is_type_known: bool,
        notation: &mut CellNotation,
    ) -> Result<ParsedCell, CellError> {
        let pattern = self.date_format.as_deref().filter(|format| format.contains('%'));
        let wall_clock = date::parse_date_text(text, pattern, self.date_order == Some(DateOrder::YearFirst), notation);
        let first_value = match wall_clock {
            ParsedCell::Unambiguous(value) | ParsedCell::Only(_, value) | ParsedCell::Ambiguous(value, _) => value,
            _ if is_type_known => return self.parse_numeric_date(text, notation).map(ParsedCell::Unambiguous),
            _ => return Err(CellError::NotDate),
        };
        if self.is_missing_date(first_value) {
            return Ok(ParsedCell::Missing);
        }
        let convert = |seconds: f64| match self.training_range {
            Some(range) if notation.has_two_digit_year => {
                self.convert_to_time_zone(date::resolve_century(seconds, range), notation.utc_offset)
            }
            _ => self.convert_to_time_zone(seconds, notation.utc_offset),
        };
        let converted = convert(first_value)?;
        Ok(wall_clock.map_values(
            |seconds| if seconds == first_value { converted } else { convert(seconds).unwrap_or(f64::NAN) },
        ))
    }

    fn parse_numeric_date(&self, text: &str, notation: &mut CellNotation) -> Result<f64, CellError> {
        let number: f64 = fast_float2::parse(text).map_err(|_| CellError::NotDate)?;
        if self.is_missing_number(number) {
            return Ok(f64::NAN);
        }
        let decode = |format: NumericDateFormat| Some((format, format.decode_date(number)?));
        let declared = self.get_numeric_format().and_then(decode);
        // Epoch units are ambiguous near 1970, so prefer the declared format if its result is in `training_range`.
        let is_in_training_range = |&(_, seconds): &(NumericDateFormat, f64)| {
            self.training_range.is_some_and(|[min, max]| (min..=max).contains(&seconds))
        };
        let inferred = NumericDateFormat::infer_format_from_magnitude(number).and_then(decode);
        let (format, seconds) =
            declared.filter(is_in_training_range).or(inferred).or(declared).ok_or(CellError::NotDate)?;
        notation.has_time = seconds % 86_400.0 != 0.0;
        notation.utc_offset = format.is_epoch().then_some(0);
        match format.is_epoch() {
            _ if self.is_missing_date(seconds) => Ok(f64::NAN),
            // pandas encodes naive timestamps as UTC, so epoch values require no time zone conversion.
            true => Ok(seconds),
            false => self.convert_to_time_zone(seconds, None),
        }
    }

    /// Converts the local time `wall_clock`, with optional `utc_offset`, to a timestamp for `self.time_zone`.
    #[inline]
    fn convert_to_time_zone(&self, wall_clock: f64, utc_offset: Option<i32>) -> Result<f64, CellError> {
        zone::convert_to_time_zone(self.time_zone.as_deref(), wall_clock, utc_offset)
    }

    /// Whether values in `unit` are compatible with `self.unit`.
    pub fn accepts_unit(&self, unit: &str) -> bool {
        match (self.unit.as_deref(), unit) {
            // If the training data had no `%` unit, accept `%` only if `training_range` is within [-2, 2].
            (None | Some(MAGNITUDE_UNIT), "%") => {
                self.training_range.is_none_or(|range| range.iter().all(|end| end.abs() <= 2.0))
            }
            (_, MAGNITUDE_UNIT) => self.accepts_magnitudes(),
            (None | Some(MAGNITUDE_UNIT), _) => number::is_unit_symbol(unit),
            (Some(column_unit), _) => column_unit == unit,
        }
    }

    /// Whether a suffix such as `K` is parsed as a magnitude: true if `self.unit` is `MAGNITUDE_UNIT` or a currency.
    fn accepts_magnitudes(&self) -> bool {
        self.unit.as_deref().is_some_and(|unit| unit == MAGNITUDE_UNIT || (unit != "%" && number::is_unit_symbol(unit)))
    }

    /// Parses `text` for type inference. Returns `Invalid` for an inequality such as `<18`, which can be a label.
    pub(crate) fn parse_cell_for_inference(&self, scalar: ScalarType, text: &str) -> ParsedCell {
        match self.parse_cell(scalar, text, false) {
            CellParseResult { value: Ok(parsed), notation } if !notation.is_bound => parsed,
            _ => ParsedCell::Invalid,
        }
    }

    #[inline]
    pub fn is_missing_text(&self, text: &str) -> bool {
        self.missing.iter().any(|word| word == text)
    }

    /// Whether `value` equals a missing-value marker. -200 also matches -200.0, and -999.9 matches its nearest f32.
    #[inline]
    fn is_missing_number(&self, value: f64) -> bool {
        let matches = |marker: f64| marker == value || f64::from(marker as f32) == value && marker.fract() != 0.0;
        self.missing.iter().any(|word| word.parse().is_ok_and(matches))
    }

    /// Whether `seconds` is in `self.missing` or outside `VALID_DATE_RANGE`, as database min/max date sentinels are.
    #[inline]
    pub(crate) fn is_missing_date(&self, seconds: f64) -> bool {
        let is_marker = |word: &String| {
            date::parse_date_text(word, None, false, &mut CellNotation::default()) == ParsedCell::Unambiguous(seconds)
        };
        !self.is_legacy && (!date::VALID_DATE_RANGE.contains(&seconds) || self.missing.iter().any(is_marker))
    }

    #[inline]
    pub fn mask_missing_value(&self, value: f64) -> f64 {
        if self.is_missing_number(value) { f64::NAN } else { value }
    }

    /// Returns the markers in `self.missing` parsed as numbers, or as dates in Unix seconds.
    pub fn get_missing_values(&self) -> Vec<f64> {
        let parse_date = |word: &str| {
            resolve_ambiguity(date::parse_date_text(word, None, false, &mut CellNotation::default()), None)
        };
        let parse = |word: &String| word.parse().ok().or_else(|| parse_date(word).filter(|_| !self.is_legacy));
        self.missing.iter().filter_map(parse).collect()
    }

    pub fn get_percent_rule(&self) -> Option<PercentRule> {
        if self.unit.as_deref() == Some("%") { self.training_range.map(PercentRule::new) } else { None }
    }

    /// Whether [`CellFormat::convert_number`] is the identity function, so that the call may be skipped.
    pub fn is_number_conversion_identity(&self) -> bool {
        self.missing.is_empty() && self.get_percent_rule().is_none()
    }

    /// Applies missing-value masking (to NaN) and the percent rule to the unitless number `value`.
    #[inline]
    pub fn convert_number(&self, value: f64) -> f64 {
        let value = self.mask_missing_value(value);
        self.get_percent_rule().map_or(value, |rule| rule.to_fraction(value))
    }

    /// Shifts `seconds`, a date parsed from a two-digit year, to the century nearest to `training_range`.
    pub fn resolve_century(&self, seconds: f64) -> f64 {
        self.training_range
            .filter(|_| seconds.is_finite())
            .map_or(seconds, |range| date::resolve_century(seconds, range))
    }

    /// Converts the timestamp `seconds` from `source.time_zone` to `self.time_zone`.
    pub fn convert_date(&self, seconds: f64, source: &Self) -> Result<f64, CellError> {
        match source.time_zone.as_deref() {
            _ if seconds.is_nan() || self.is_missing_date(seconds) => Ok(f64::NAN),
            _ if source.time_zone == self.time_zone || source.get_numeric_format().is_some_and(|f| f.is_epoch()) => {
                Ok(seconds)
            }
            Some(zone::LOCAL_ZONE | zone::DATE_ONLY_ZONE) => self.convert_to_time_zone(seconds, None),
            Some(zone) => {
                let offset = zone::get_utc_offset(zone, seconds);
                self.convert_to_time_zone(seconds + f64::from(offset), Some(offset))
            }
            None => Ok(seconds),
        }
    }

    /// Formats `seconds` as ISO 8601 text that parses back to the same value in this column.
    pub(crate) fn format_date(&self, seconds: f64) -> String {
        let has_offsets =
            self.time_zone.as_deref().is_some_and(|zone| ![zone::LOCAL_ZONE, zone::DATE_ONLY_ZONE].contains(&zone));
        match has_offsets && self.get_numeric_format().is_none() {
            true => zone::format_zoned_date(seconds, "UTC").replace("+00:00", "Z"),
            false => date::format_date(seconds),
        }
    }

    fn get_numeric_format(&self) -> Option<NumericDateFormat> {
        self.date_format.as_deref().and_then(NumericDateFormat::from_name)
    }

    /// Converts `dates` back to the file's numeric encoding. Returns `None` if the date format is not numeric.
    pub fn encode_numeric_dates(&self, dates: &[f64]) -> Option<Vec<f64>> {
        let format = self.get_numeric_format()?;
        Some(dates.iter().map(|&seconds| format.encode_date(seconds)).collect())
    }

    /// Parses `text` as a cell of a number column. Returns NaN for a missing value.
    pub fn parse_number(&self, text: &str) -> Result<f64, CellError> {
        let parsed = self.parse_cell(ScalarType::Number, trim_cell(text), true).value?;
        resolve_ambiguity(parsed, self.get_format_convention(ScalarType::Number).or(Some(FormatConvention::First)))
            .ok_or(CellError::NotNumber)
    }

    /// Parses `text` as a date in Unix seconds. An ambiguous date is an error unless `date_order` is set.
    pub fn parse_date(&self, text: &str) -> Result<f64, CellError> {
        let parsed = self.parse_cell(ScalarType::Date, trim_cell(text), true).value?;
        resolve_ambiguity(parsed, self.get_format_convention(ScalarType::Date)).ok_or(CellError::NotDate)
    }

    /// Parses `text` in a column of unknown type: NaN for a missing value, `None` if it is not a number.
    pub fn try_parse_number(&self, text: &str) -> Option<f64> {
        resolve_ambiguity(
            self.parse_cell_for_inference(ScalarType::Number, trim_cell(text)),
            self.get_format_convention(ScalarType::Number).or(Some(FormatConvention::First)),
        )
    }
}

fn resolve_ambiguity(parsed: ParsedCell, convention: Option<FormatConvention>) -> Option<f64> {
    match parsed {
        ParsedCell::Unambiguous(value) | ParsedCell::Only(_, value) | ParsedCell::Code(value) => Some(value),
        ParsedCell::Ambiguous(first, second) => {
            Some(if convention? == FormatConvention::First { first } else { second })
        }
        ParsedCell::Missing => Some(f64::NAN),
        ParsedCell::Invalid => None,
    }
}
