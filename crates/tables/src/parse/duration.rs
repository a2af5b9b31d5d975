//! Parses and formats durations and times of day, represented as seconds.

use jiff::{Span, SpanRelativeTo, Unit};

/// Parses `text` to seconds. Accepts `4:53`, `04:53:31.5`, `4:53 PM`, `36:00:00`, `2 days 03:00:00` and `P2DT3H`.
pub(crate) fn parse_duration(text: &str) -> Option<f64> {
    if text.starts_with('P') {
        return text.parse::<Span>().ok()?.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok();
    }
    if let Some((days, rest)) = text.split_once(" day") {
        let clock = rest.trim_start_matches(['s', ',', ' ', '+']);
        let seconds = if clock.is_empty() { 0.0 } else { parse_clock_time(clock)? };
        return Some(f64::from(days.parse::<i32>().ok()?) * 86_400.0 + seconds);
    }
    match text.strip_prefix('-') {
        Some(clock) => parse_clock_time(clock).map(|seconds| -seconds),
        None => parse_clock_time(text),
    }
}

fn parse_clock_time(text: &str) -> Option<f64> {
    let clock = text.trim_end_matches(char::is_alphabetic);
    let meridiem = &text[clock.len()..];
    let (hours, rest) = clock.trim_end().split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
    let (seconds, fraction) = seconds.split_once(['.', ',']).unwrap_or((seconds, "0"));
    let is_digits = |field: &str| !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit());
    let is_sexagesimal = |field: &str| matches!(field.as_bytes(), [b'0'..=b'5', b'0'..=b'9']);
    if !(is_digits(hours) && is_sexagesimal(minutes) && is_sexagesimal(seconds) && is_digits(fraction)) {
        return None;
    }
    let hours = match (hours.parse::<u32>().ok()?, &*meridiem.to_ascii_lowercase()) {
        (hours, "") => hours,
        (hours @ 1..=12, "am") => hours % 12,
        (hours @ 1..=12, "pm") => hours % 12 + 12,
        _ => return None,
    };
    let whole_seconds = u64::from(hours) * 3600 + minutes.parse::<u64>().ok()? * 60 + seconds.parse::<u64>().ok()?;
    format!("{whole_seconds}.{fraction}").parse().ok()
}

/// Formats `seconds` as `hh:mm:ss`, with any fractional seconds. The hours may exceed 24.
pub(crate) fn format_duration(seconds: f64) -> String {
    let sign = if seconds < 0.0 { "-" } else { "" };
    let decimal = seconds.abs().to_string();
    let fraction = decimal.find('.').map_or("", |index| &decimal[index..]);
    let whole_seconds = seconds.abs() as u64;
    format!("{sign}{:02}:{:02}:{:02}{fraction}", whole_seconds / 3600, whole_seconds / 60 % 60, whole_seconds % 60)
}
