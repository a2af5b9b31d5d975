//! Normalizes category values into keys for equality comparison.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::{CellNotation, ParsedCell, format_number, normalize_text, number, trim_cell};

/// Returns the canonical category key of `text`. `3`, `3.0` and `03` share a key, as do `true` and `TRUE`.
pub fn compute_category_key(text: &str) -> Cow<'_, str> {
    let text = trim_cell(text);
    if let Some(word) = ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text)) {
        return word.into();
    }
    match number::parse_number_text(text, false, &mut CellNotation::default()) {
        ParsedCell::Unambiguous(value)
        | ParsedCell::Only(_, value)
        | ParsedCell::Ambiguous(value, _)
        | ParsedCell::Code(value)
            if value.abs() < 9e15 && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,".contains(&byte)) =>
        {
            format_number(value).into()
        }
        _ => normalize_text(text),
    }
}

/// Returns `text` lowercased, NFKC-normalized and without a trailing period, for case-insensitive comparison.
pub fn fold_case(text: &str) -> String {
    let text = text.strip_suffix('.').filter(|rest| rest.ends_with(char::is_alphabetic)).unwrap_or(text);
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.nfkc().flat_map(char::to_lowercase).collect() }
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    let is_any_of = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any_of(["true", "yes", "y", "t", "1", "1.0"]) {
        Some(true)
    } else if is_any_of(["false", "no", "n", "f", "0", "0.0"]) {
        Some(false)
    } else {
        None
    }
}
