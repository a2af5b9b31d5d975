//! Fuzzes number and date parsing: no input panics, and parsed values round-trip through formatting.

#![no_main]

use tables::{CellFormat, DURATION_UNIT, compute_category_key, fold_case, format_date, format_number};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let plain = CellFormat::default();
    compute_category_key(text);
    fold_case(text);
    for unit in ["%", "$", "mm", "K/M/B", DURATION_UNIT] {
        _ = CellFormat { unit: Some(unit.into()), training_range: Some([0.0, 1.0]), ..CellFormat::default() }
            .parse_number(text);
    }
    for zone in ["local", "dates", "mixed", "-07:00", "Europe/Berlin"] {
        _ = CellFormat { time_zone: Some(zone.into()), training_range: Some([0.0, 1e9]), ..CellFormat::default() }
            .parse_date(text);
    }
    if let Some(number) = plain.try_parse_number(text).filter(|number| !number.is_nan()) {
        assert_eq!(plain.try_parse_number(&format_number(number)), Some(number));
        assert!(text.parse::<f64>().ok().is_none_or(|parsed| parsed == number));
    }
    // From 1900 to 2100, where an f64 of seconds keeps microseconds.
    if let Some(date) = plain.parse_date(text).ok().filter(|date| (-2.2e9..4.1e9).contains(date)) {
        assert!((plain.parse_date(&format_date(date)).unwrap() - date).abs() < 2e-6);
    }
});
