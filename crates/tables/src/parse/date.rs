//! Parses common date and time formats to Unix timestamps in seconds.

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, ToSpan};

use super::{CellNotation, FormatConvention, ParsedCell};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// The range of valid Unix timestamps in seconds, from year 2 through year 8999.
pub const VALID_DATE_RANGE: std::ops::Range<f64> = -62_104_060_800.0..221_845_392_000.0;

pub(super) fn to_datetime(seconds: f64) -> Option<DateTime> {
    let microseconds = seconds.is_finite().then(|| (seconds * 1e6).round() as i64)?;
    EPOCH.checked_add(SignedDuration::from_micros(microseconds)).ok()
}

/// Formats the Unix timestamp `seconds` as ISO 8601. The time component is omitted if it is 00:00:00.
pub fn format_date(seconds: f64) -> String {
    let Some(civil) = to_datetime(seconds) else { return seconds.to_string() };
    if seconds % 86_400.0 == 0.0 { civil.date().to_string() } else { civil.to_string() }
}

pub(crate) fn get_year(seconds: f64) -> Option<i16> {
    to_datetime(seconds).map(DateTime::year)
}

pub(crate) fn shift_years(seconds: f64, year_offset: i16) -> f64 {
    let shifted = to_datetime(seconds).and_then(|datetime| datetime.checked_add(year_offset.years()).ok());
    shifted.map_or(seconds, |datetime| datetime.duration_since(EPOCH).as_secs_f64())
}

/// Shifts `seconds`, a date parsed from a two-digit year, to the century nearest to the range `min..=max`.
pub(super) fn resolve_century(seconds: f64, [min, max]: [f64; 2]) -> f64 {
    let compute_distance = |date: f64| (date.clamp(min.min(max), max) - date).abs();
    let select_nearest =
        |best: f64, next: f64| if compute_distance(next) < compute_distance(best) { next } else { best };
    [-100, 100].map(|years| shift_years(seconds, years)).into_iter().fold(seconds, select_nearest)
}

/// Parses `text` as a local time, trying the `strptime` format `pattern` first. Writes any UTC offset to `notation`.
#[inline]
pub(super) fn parse_date_text(
    text: &str,
    pattern: Option<&str>,
    is_year_first: bool,
    notation: &mut CellNotation,
) -> ParsedCell {
    if let (None, [_, _, _, _, b'-', _, _, b'-', _, _]) = (pattern, text.as_bytes()) {
        let parse_field = |range: std::ops::Range<usize>| {
            text.as_bytes()[range].iter().try_fold(0, |sum, byte| Some(sum * 10 + char::from(*byte).to_digit(10)?))
        };
        return (|| compute_midnight_timestamp(parse_field(0..4)?, parse_field(5..7)?, parse_field(8..10)?))()
            .map_or(ParsedCell::Invalid, ParsedCell::Unambiguous);
    }
    if let Some(seconds) = pattern.and_then(|pattern| parse_with_pattern(text, pattern, notation)) {
        return ParsedCell::Unambiguous(seconds);
    }
    let mut cursor = DateCursor { remaining_text: text, is_year_first, notation: CellNotation::default() };
    let parsed = cursor.parse_datetime().unwrap_or(ParsedCell::Invalid);
    *notation = cursor.notation;
    parsed
}

fn parse_with_pattern(text: &str, pattern: &str, notation: &mut CellNotation) -> Option<f64> {
    let parts = jiff::fmt::strtime::parse(pattern, text).ok()?;
    let seconds = parts.to_datetime().ok()?.duration_since(EPOCH).as_secs_f64();
    notation.utc_offset = parts.offset().map(Offset::seconds);
    notation.has_time = seconds % 86_400.0 != 0.0;
    notation.has_two_digit_year = pattern.contains("%y");
    Some(seconds)
}

pub(super) fn compute_midnight_timestamp(year: u32, month: u32, day: u32) -> Option<f64> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(EPOCH.date()).as_secs() as f64)
}

#[derive(Clone, Copy)]
struct DateCursor<'a> {
    remaining_text: &'a str,
    /// Whether the first numeric field is the year, so that `21/03/04` parses as 2021-03-04.
    is_year_first: bool,
    notation: CellNotation,
}

impl DateCursor<'_> {
    fn parse_datetime(&mut self) -> Option<ParsedCell> {
        if self.parse_calendar_name(&WEEKDAYS).is_some() {
            self.skip_separators();
        }
        let start = *self;
        let Some([day_first, month_first]) = self.parse_date() else {
            *self = start;
            return self.parse_year_month().filter(|_| self.remaining_text.is_empty()).map(ParsedCell::Unambiguous);
        };
        let time = if self.remaining_text.is_empty() { 0.0 } else { self.parse_time()? };
        self.notation.has_time = time != 0.0;
        Some(match (day_first, month_first) {
            (Some(day_first_seconds), Some(month_first_seconds)) if day_first_seconds == month_first_seconds => {
                ParsedCell::Unambiguous(day_first_seconds + time)
            }
            (Some(day_first_seconds), Some(month_first_seconds)) => {
                ParsedCell::Ambiguous(day_first_seconds + time, month_first_seconds + time)
            }
            (Some(day_first_seconds), None) => ParsedCell::Only(FormatConvention::First, day_first_seconds + time),
            (None, month_first_seconds) => ParsedCell::Only(FormatConvention::Second, month_first_seconds? + time),
        })
    }

    /// Parses a month or quarter to its start timestamp: `2024-03`, `2024年3月`, `2024-Mar`, `03/2024`, `March 2024`,
    /// `2024Q1` or `Q1 2024`.
    fn parse_year_month(&mut self) -> Option<f64> {
        let parse_year =
            |cursor: &mut Self| cursor.parse_unsigned_integer(4).filter(|&(year, _)| (1600..2200).contains(&year));
        let mut year_first = *self;
        if let Some((year, _)) = parse_year(&mut year_first) {
            *self = year_first;
            let separator = self.consume_char(&['-', '/', ' ', '年']);
            let month = match (self.parse_month_name(), separator) {
                (Some(month), _) => month,
                (None, Some('-' | '/')) => self.parse_unsigned_integer(2).filter(|&(_, count)| count == 2)?.0,
                (None, Some('年')) => {
                    self.parse_unsigned_integer(2).filter(|_| self.consume_char(&['月']).is_some())?.0
                }
                (None, _) => return None,
            };
            return compute_midnight_timestamp(year, month, 1);
        }
        let month = self.parse_month_name().or_else(|| {
            self.parse_unsigned_integer(2).filter(|_| self.consume_char(&['/', '-']).is_some()).map(|(month, _)| month)
        })?;
        self.skip_separators();
        compute_midnight_timestamp(parse_year(self)?.0, month, 1)
    }

    /// Parses a month name, or a quarter such as `Q3`, which maps to the first month of the quarter.
    fn parse_month_name(&mut self) -> Option<u32> {
        if let [b'Q', quarter @ b'1'..=b'4', ..] = self.remaining_text.as_bytes() {
            self.remaining_text = &self.remaining_text[2..];
            return Some(u32::from(quarter - b'1') * 3 + 1);
        }
        self.parse_calendar_name(&MONTHS)
    }

    /// Parses a date to midnight timestamps `[day_first, month_first]`. An invalid field order yields `None`.
    fn parse_date(&mut self) -> Option<[Option<f64>; 2]> {
        if let Some(month) = self.parse_calendar_name(&MONTHS) {
            self.skip_separators();
            let day = self.parse_day()?;
            return Some([compute_midnight_timestamp(self.parse_year()?, month, day); 2]);
        }
        let mut lookahead = *self;
        let (first, digit_count) = self.parse_unsigned_integer(4)?;
        let separator = self.consume_char(&['-', '/', '.', '年']);
        let has_numeric_month = separator.is_some() && self.remaining_text.starts_with(|c: char| c.is_ascii_digit());
        // A four-digit last field disables year-first parsing, so that `finalize_column` reports the order mismatch.
        let has_long_last_field = || {
            let last_field = self.remaining_text.split(['-', '/', '.']).nth(1).unwrap_or("");
            last_field.bytes().take_while(u8::is_ascii_digit).count() == 4
        };
        if digit_count == 4 || (self.is_year_first && has_numeric_month && !has_long_last_field()) {
            let year = lookahead.parse_year()?;
            self.notation = lookahead.notation;
            let (month, _) = separator.and_then(|_| self.parse_unsigned_integer(2))?;
            self.consume_char(&[separator?, '月'])?;
            let (day, _) = self.parse_unsigned_integer(2)?;
            self.consume_char(&['日']);
            return Some([compute_midnight_timestamp(year, month, day); 2]);
        }
        let Some((second, second_digit_count)) = separator.and_then(|_| self.parse_unsigned_integer(2)) else {
            let (day, month) = (lookahead.parse_day()?, lookahead.parse_calendar_name(&MONTHS)?);
            lookahead.skip_separators();
            let year = lookahead.parse_year()?;
            *self = lookahead;
            return Some([compute_midnight_timestamp(year, month, day); 2]);
        };
        self.consume_char(&[separator?])?;
        let year = self.parse_year()?;
        if separator == Some('.') {
            // A `.` separator implies day-first order. Reject unpadded version strings such as `1.2.10`.
            let is_version = self.notation.has_two_digit_year && digit_count + second_digit_count != 4;
            return (!is_version).then(|| [compute_midnight_timestamp(year, second, first); 2]);
        }
        Some([compute_midnight_timestamp(year, second, first), compute_midnight_timestamp(year, first, second)])
    }

    /// Parses a time of day as seconds since midnight. Returns `None` if input remains after the time.
    fn parse_time(&mut self) -> Option<f64> {
        if self.consume_char(&['T']).is_none() {
            self.consume_char(&[' ', ','])?;
            self.skip_separators();
        }
        let (mut hour, _) = self.parse_unsigned_integer(2)?;
        let separator = self.consume_char(&[':', '.'])?;
        let (minute, _) = self.parse_unsigned_integer(2)?;
        let mut second = 0.0;
        if self.consume_char(&[separator]).is_some() {
            second = self.parse_unsigned_integer(2)?.0.into();
            if self.consume_char(&['.', ',']).is_some() {
                let (fraction, digit_count) = self.parse_unsigned_integer(9)?;
                second += f64::from(fraction) / 10f64.powi(digit_count as i32);
            }
        }
        self.remaining_text = self.remaining_text.trim_start();
        if let Some(meridiem_index) = ["am", "pm"].iter().position(|word| self.consume_keyword(word)) {
            hour = (hour <= 12).then_some(hour % 12 + 12 * meridiem_index as u32)?;
        }
        if self.consume_keyword("z") || self.consume_keyword("utc") || self.consume_keyword("gmt") {
            self.notation.utc_offset = Some(0);
        }
        if let Some(sign) = self.consume_char(&['+', '-']) {
            let (hours, _) = self.parse_unsigned_integer(2)?;
            self.consume_char(&[':']);
            let minutes = hours * 60 + self.parse_unsigned_integer(2).map_or(0, |(minutes, _)| minutes);
            self.notation.utc_offset = Some(minutes as i32 * if sign == '-' { -60 } else { 60 });
        }
        let is_valid = self.remaining_text.is_empty() && hour <= 24 && minute < 60 && second < 61.0;
        is_valid.then(|| f64::from(hour * 3600 + minute * 60) + second)
    }

    /// Parses the day of month in a date with a month name, and consumes any ordinal suffix and separators.
    fn parse_day(&mut self) -> Option<u32> {
        let (day, _) = self.parse_unsigned_integer(2)?;
        _ = ["st", "nd", "rd", "th"].iter().any(|suffix| self.consume_keyword(suffix));
        self.skip_separators();
        // Without this check, "Jan 2024" would parse as day 20 of January in year 24.
        (!self.remaining_text.bytes().all(|byte| byte.is_ascii_digit()) || self.remaining_text.len() == 4)
            .then_some(day)
    }

    /// Parses a four-digit or two-digit year. Two-digit years map to 1969..=2068, as in POSIX `strptime`.
    fn parse_year(&mut self) -> Option<u32> {
        match self.parse_unsigned_integer(4)? {
            (year, 4) => Some(year),
            (year, 2) => {
                self.notation.has_two_digit_year = true;
                Some(year + if year < 69 { 2000 } else { 1900 })
            }
            _ => None,
        }
    }

    /// Parses up to `max_digits` ASCII digits and returns `(value, digit_count)`.
    fn parse_unsigned_integer(&mut self, max_digits: usize) -> Option<(u32, usize)> {
        let count = self.remaining_text.bytes().take(max_digits).take_while(u8::is_ascii_digit).count();
        let value = self.remaining_text.bytes().take(count).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
        self.remaining_text = &self.remaining_text[count..];
        (count > 0).then_some((value, count))
    }

    /// Parses an entry of `names`, or a prefix of at least three letters, and returns the entry's 1-based index.
    fn parse_calendar_name(&mut self, names: &[&str]) -> Option<u32> {
        let length = self.remaining_text.bytes().take_while(u8::is_ascii_alphabetic).count();
        let (word, rest) = (length >= 3).then(|| self.remaining_text.split_at(length))?;
        let position =
            names.iter().position(|name| name.get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word)))?;
        self.remaining_text = rest;
        Some(position as u32 + 1)
    }

    fn consume_keyword(&mut self, word: &str) -> bool {
        let is_match = self.remaining_text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if is_match {
            self.remaining_text = self.remaining_text[word.len()..].trim_start();
        }
        is_match
    }

    fn consume_char(&mut self, candidates: &[char]) -> Option<char> {
        let next = self.remaining_text.chars().next().filter(|next| candidates.contains(next))?;
        self.remaining_text = &self.remaining_text[next.len_utf8()..];
        Some(next)
    }

    fn skip_separators(&mut self) {
        self.remaining_text = self.remaining_text.trim_start_matches([' ', ',', '-', '.', '/']);
    }
}
