//! Numeric date encodings: spreadsheet serial numbers, `YYYYMMDD` integers and Unix timestamps.

use super::date::{compute_midnight_timestamp, to_datetime};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// The spreadsheet serial number of 1970-01-01.
const SERIAL_AT_EPOCH: f64 = 25_569.0;
/// The range of Unix timestamps, in seconds, from 1900-01-01 to 2100-01-01.
const PLAUSIBLE_TIMESTAMP_RANGE: std::ops::Range<f64> = -2_208_988_800.0..4_102_444_800.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NumericDateFormat {
    /// A spreadsheet serial date: the number of days since 1899-12-30.
    Serial,
    /// A date encoded as a `YYYYMMDD` integer, such as 20240331.
    YearMonthDay,
    Epoch {
        ticks_per_second: f64,
    },
}

/// Maps `date_format` names to numeric date formats, in ascending order of encoded magnitude.
const FORMATS: [(&str, NumericDateFormat); 6] = [
    ("serial", NumericDateFormat::Serial),
    ("%Y%m%d", NumericDateFormat::YearMonthDay),
    ("epoch_s", NumericDateFormat::Epoch { ticks_per_second: 1.0 }),
    ("epoch_ms", NumericDateFormat::Epoch { ticks_per_second: 1e3 }),
    ("epoch_us", NumericDateFormat::Epoch { ticks_per_second: 1e6 }),
    ("epoch_ns", NumericDateFormat::Epoch { ticks_per_second: 1e9 }),
];

impl NumericDateFormat {
    pub fn from_name(name: &str) -> Option<Self> {
        FORMATS.into_iter().find(|(known, _)| *known == name).map(|(_, format)| format)
    }

    pub fn get_name(self) -> &'static str {
        FORMATS.into_iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    pub fn is_epoch(self) -> bool {
        matches!(self, Self::Epoch { .. })
    }

    /// Returns the first entry of `FORMATS` in which `number` decodes to a plausible date, or `None`.
    pub fn infer_format_from_magnitude(number: f64) -> Option<Self> {
        FORMATS.into_iter().map(|(_, format)| format).find(|format| format.is_plausible_date(number))
    }

    /// Whether `number` decodes to a year in 1900..2100 (1927..2100 for `Serial`). Epoch values near 0 are rejected.
    pub fn is_plausible_date(self, number: f64) -> bool {
        let has_min_magnitude = match self {
            Self::Serial => number >= 10_000.0,
            Self::YearMonthDay => true,
            Self::Epoch { ticks_per_second } => {
                number.abs() >= (PLAUSIBLE_TIMESTAMP_RANGE.end * ticks_per_second / 1e3).max(1e8)
            }
        };
        has_min_magnitude
            && self.decode_date(number).is_some_and(|seconds| PLAUSIBLE_TIMESTAMP_RANGE.contains(&seconds))
    }

    /// Decodes `number` to a Unix timestamp in seconds. Returns `None` if `number` is invalid in this format.
    pub fn decode_date(self, number: f64) -> Option<f64> {
        match self {
            _ if !number.is_finite() => None,
            // Round to the spreadsheet display precision of 1 ms. A serial date is accurate to about 1 microsecond.
            Self::Serial => Some(((number - SERIAL_AT_EPOCH) * SECONDS_PER_DAY * 1e3).round() / 1e3),
            Self::YearMonthDay if number.fract() != 0.0 || !(1e7..1e8).contains(&number) => None,
            Self::YearMonthDay => {
                compute_midnight_timestamp(number as u32 / 10_000, number as u32 / 100 % 100, number as u32 % 100)
            }
            Self::Epoch { ticks_per_second } => Some(number / ticks_per_second),
        }
    }

    pub fn encode_date(self, seconds: f64) -> f64 {
        match self {
            Self::Serial => seconds / SECONDS_PER_DAY + SERIAL_AT_EPOCH,
            Self::YearMonthDay => to_datetime(seconds).map_or(f64::NAN, |date| {
                f64::from(date.year()) * 10_000.0 + f64::from(date.month()) * 100.0 + f64::from(date.day())
            }),
            Self::Epoch { ticks_per_second: 1.0 } => seconds,
            Self::Epoch { ticks_per_second } => (seconds * ticks_per_second).round(),
        }
    }
}
