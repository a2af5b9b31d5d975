//! Infers the time zone of a date column from its UTC offsets, and converts timestamps to that time zone.
//!
//! A column with offsets stores UTC timestamps. A column without offsets stores naive local timestamps, which are not
//! comparable to UTC.

use std::collections::BTreeMap;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::date::{format_date, to_datetime};
use super::{CellError, CellNotation};

/// The `time_zone` value of a date-only column. UTC offsets in prediction requests are ignored for such a column.
pub(super) const DATE_ONLY_ZONE: &str = "dates";
/// The `time_zone` value of a column whose timestamps have no UTC offset.
pub(super) const LOCAL_ZONE: &str = "local";
/// The `time_zone` value of a column whose UTC offsets match no single time zone.
const MIXED_ZONE: &str = "mixed";

/// Candidate IANA time zones, one for each common combination of UTC offset and daylight saving rule.
const DAYLIGHT_SAVING_ZONES: [&str; 17] = [
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Anchorage",
    "America/Halifax",
    "America/Mexico_City",
    "America/Santiago",
    "America/Sao_Paulo",
    "Europe/London",
    "Europe/Berlin",
    "Europe/Athens",
    "Africa/Cairo",
    "Asia/Jerusalem",
    "Australia/Adelaide",
    "Australia/Sydney",
    "Pacific/Auckland",
];
const SECONDS_PER_WEEK: f64 = 7.0 * 86_400.0;
const MAX_SAMPLES: usize = 4096;

fn find_time_zone(name: &str) -> Option<TimeZone> {
    DateTimeParser::new().parse_time_zone(name).ok()
}

/// Returns the UTC offset of `zone` at `utc_seconds`, in seconds, or 0 if `zone` is unknown.
pub(super) fn get_utc_offset(zone: &str, utc_seconds: f64) -> i32 {
    let timestamp = Timestamp::from_second(utc_seconds as i64).ok();
    find_time_zone(zone).zip(timestamp).map_or(0, |(zone, timestamp)| zone.to_offset(timestamp).seconds())
}

fn format_utc_offset(seconds: i32) -> String {
    let minutes = seconds.abs() / 60;
    format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, minutes / 60, minutes % 60)
}

/// Formats `utc_seconds` as ISO 8601, with the UTC offset of `zone`.
pub(crate) fn format_zoned_date(utc_seconds: f64, zone: &str) -> String {
    let offset = get_utc_offset(zone, utc_seconds);
    let wall_clock = format_date(utc_seconds + f64::from(offset));
    let midnight = if wall_clock.contains('T') { "" } else { "T00:00:00" };
    format!("{wall_clock}{midnight}{}", format_utc_offset(offset))
}

/// Converts `wall_clock` and `utc_offset` to a timestamp of a column in `zone`. If both are `None`, UTC is assumed.
#[inline]
pub(super) fn convert_to_time_zone(
    zone: Option<&str>,
    wall_clock: f64,
    utc_offset: Option<i32>,
) -> Result<f64, CellError> {
    match (zone, utc_offset) {
        (Some(DATE_ONLY_ZONE), _) | (None | Some(LOCAL_ZONE), None) => Ok(wall_clock),
        (Some(LOCAL_ZONE), Some(_)) => Err(CellError::UnexpectedOffset),
        (_, Some(offset)) => Ok(wall_clock - f64::from(offset)),
        (Some(zone), None) => {
            let find_offset = || {
                let (zone, datetime) = (find_time_zone(zone)?, to_datetime(wall_clock)?);
                let timestamp = zone.to_timestamp(datetime).ok()?;
                Some(datetime.duration_since(Offset::UTC.to_datetime(timestamp)))
            };
            let offset: SignedDuration = find_offset().ok_or(CellError::MissingOffset)?;
            Ok(wall_clock - offset.as_secs_f64())
        }
    }
}

/// Accumulates the UTC offsets of a date column for time zone inference.
#[derive(Default)]
pub(crate) struct TimeZoneEvidence {
    /// The time zone declared in the file schema, if any.
    pub declared: Option<String>,
    pub has_time: bool,
    has_cell_without_offset: bool,
    /// Maps each (week index, UTC offset) pair to one sampled UTC timestamp.
    samples: BTreeMap<(i64, i32), f64>,
    last_key: Option<(i64, i32)>,
}

impl TimeZoneEvidence {
    #[inline]
    pub fn record_time(&mut self, utc_seconds: f64, notation: &CellNotation) {
        self.has_time |= notation.has_time;
        let Some(offset) = notation.utc_offset else {
            self.has_cell_without_offset = true;
            return;
        };
        let key = ((utc_seconds / SECONDS_PER_WEEK) as i64, offset);
        if self.last_key.replace(key) != Some(key) && self.samples.len() < MAX_SAMPLES {
            self.samples.insert(key, utc_seconds);
        }
    }

    pub fn merge_evidence(&mut self, other: Self) {
        self.declared = self.declared.take().or(other.declared);
        self.has_time |= other.has_time;
        self.has_cell_without_offset |= other.has_cell_without_offset;
        self.samples.extend(other.samples);
    }

    /// Whether the column contains both cells without a UTC offset (parsed as UTC) and cells with a nonzero offset.
    pub fn has_inconsistent_offsets(&self) -> bool {
        self.has_cell_without_offset && self.samples.keys().any(|&(_, offset)| offset != 0)
    }

    /// Infers the time zone name. Returns `None` if only some cells have an offset; cells without one default to UTC.
    pub fn infer_time_zone(self) -> Option<String> {
        if self.has_cell_without_offset && !self.samples.is_empty() {
            return None;
        }
        let mut offsets = self.samples.keys().map(|&(_, offset)| offset);
        let matches_samples =
            |zone: &&str| self.samples.iter().all(|(&(_, offset), &seconds)| get_utc_offset(zone, seconds) == offset);
        Some(match (self.declared, offsets.next()) {
            (Some(zone), _) => zone,
            (None, None) => if self.has_time { LOCAL_ZONE } else { DATE_ONLY_ZONE }.into(),
            (None, Some(first)) if offsets.all(|offset| offset == first) => format_utc_offset(first),
            (None, Some(_)) => DAYLIGHT_SAVING_ZONES.into_iter().find(matches_samples).unwrap_or(MIXED_ZONE).into(),
        })
    }
}
