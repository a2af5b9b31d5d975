//! Parses numbers with decimal and thousands separators, currency symbols, percent signs and accounting parentheses.

use unicode_normalization::UnicodeNormalization;

use super::{CellNotation, FormatConvention, ParsedCell};

const CURRENCIES: [&str; 14] = ["US$", "R$", "A$", "C$", "$", "€", "£", "¥", "₹", "₩", "₽", "USD", "EUR", "GBP"];
/// The `CellFormat::unit` value for numbers with magnitude suffixes, such as `1.2K` and `3M`.
pub(crate) const MAGNITUDE_UNIT: &str = "K/M/B";
/// Pairs of magnitude suffix and base-10 exponent. Entries from `UNAMBIGUOUS_MAGNITUDE_COUNT` on require a currency.
const MAGNITUDES: [(&str, i32); 13] = [
    ("K", 3),
    ("k", 3),
    ("M", 6),
    ("B", 9),
    ("bn", 9),
    ("m", 6),
    ("mn", 6),
    ("MM", 6),
    ("million", 6),
    ("b", 9),
    ("Bn", 9),
    ("billion", 9),
    ("T", 12),
];
const UNAMBIGUOUS_MAGNITUDE_COUNT: usize = 5;
/// The maximum length of a formatted number, in bytes. Longer input is rejected before allocation.
const MAX_NUMBER_LENGTH: usize = 400;

/// Parses a finite number in standard floating-point syntax.
#[inline]
fn parse_plain_number(text: &str) -> Option<ParsedCell> {
    let bytes = text.as_bytes();
    let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let value = fast_float2::parse::<f64, _>(bytes).ok().filter(|value| value.is_finite() && bytes[0] != b'+')?;
    let Some(point_index) = digits.iter().position(|&byte| byte == b'.') else {
        let is_zero_padded = digits.len() > 1 && digits[0] == b'0' && bytes[0] != b'-';
        let is_code =
            (is_zero_padded || value.abs() >= 9_007_199_254_740_992.0) && digits.iter().all(u8::is_ascii_digit);
        // Valid scientific notation has a one-digit mantissa or a signed exponent. Classify other forms as codes.
        let is_code = is_code
            || digits
                .iter()
                .position(u8::is_ascii_alphabetic)
                .is_some_and(|index| index > 1 && digits[index + 1].is_ascii_digit());
        return Some(if is_code { ParsedCell::Code(value) } else { ParsedCell::Unambiguous(value) });
    };
    let is_valid_thousands_grouping = digits.len() == point_index + 4
        && (1..=3).contains(&point_index)
        && digits[0] != b'0'
        && digits[point_index + 1..].iter().all(u8::is_ascii_digit);
    Some(if is_valid_thousands_grouping {
        ParsedCell::Ambiguous(value, (value * 1000.0).round())
    } else {
        ParsedCell::Only(FormatConvention::First, value)
    })
}

pub(crate) fn is_magnitude_suffix(suffix: &str) -> bool {
    MAGNITUDES[..UNAMBIGUOUS_MAGNITUDE_COUNT].iter().any(|(known, _)| *known == suffix)
}

/// Whether `unit` is `%` or a currency symbol, which [`parse_number_text`] parses without a `CellFormat`.
pub(super) fn is_unit_symbol(unit: &str) -> bool {
    unit == "%" || CURRENCIES.contains(&unit)
}

/// Whether `text` is a number with an alphabetic unit suffix, such as `5 cm`.
pub(super) fn has_unit_suffix(text: &str) -> bool {
    let digits = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '°').trim_end();
    !digits.is_empty() && parse_number_text(digits, false, &mut CellNotation::default()) != ParsedCell::Invalid
}

/// Strips a leading comparison operator: returns `0.5` for `<0.5` or `≥ 0.5`.
#[inline]
pub(super) fn strip_comparison(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(['<', '>', '≤', '≥'])?;
    Some(rest.strip_prefix('=').unwrap_or(rest).trim_start())
}

/// Parses `text` as a number. If `accepts_magnitude` is true, a suffix such as `K` is valid without a currency symbol.
pub(super) fn parse_number_text(text: &str, accepts_magnitude: bool, notation: &mut CellNotation) -> ParsedCell {
    if let Some(parsed) = parse_plain_number(text) {
        return parsed;
    }
    if text.len() > MAX_NUMBER_LENGTH {
        return ParsedCell::Invalid;
    }
    // NFKC maps full-width digits and no-break spaces to ASCII. NFKC would also map 10² to 102, so 10² is rejected.
    let normalized_text: String;
    let text = if text.is_ascii() {
        text
    } else if text.chars().any(|c| c.is_numeric() && !c.is_ascii_digit() && !('０'..='９').contains(&c)) {
        return ParsedCell::Invalid;
    } else {
        normalized_text = text.nfkc().map(|c| if matches!(c, '−' | '–') { '-' } else { c }).collect();
        &normalized_text
    };
    // Accounting format represents zero as a dash adjacent to a currency symbol, such as `$ -`.
    if text.strip_prefix('-').or_else(|| text.strip_suffix('-')).is_some_and(|rest| CURRENCIES.contains(&rest.trim())) {
        return ParsedCell::Unambiguous(0.0);
    }
    let NumberAffixes { digits, sign, unit } = strip_affixes(text);
    notation.unit = unit;
    let magnitudes = match unit {
        Some("%") => &[],
        Some(_) => &MAGNITUDES[..],
        None if accepts_magnitude => &MAGNITUDES[..UNAMBIGUOUS_MAGNITUDE_COUNT],
        None => &[],
    };
    let scaled =
        magnitudes.iter().find_map(|&(suffix, exponent)| Some((digits.strip_suffix(suffix)?.trim_end(), exponent)));
    let (digits, scale_exponent) = scaled.unwrap_or((digits, if unit == Some("%") { -2 } else { 0 }));
    if digits == "∞" || digits.eq_ignore_ascii_case("inf") || digits.eq_ignore_ascii_case("infinity") {
        return ParsedCell::Unambiguous(sign * f64::INFINITY);
    }
    let parse_with_separators = |decimal_separator, thousands_separator| {
        parse_decimal_number(digits, decimal_separator, thousands_separator, scale_exponent).map(|value| sign * value)
    };
    match (parse_with_separators('.', ','), parse_with_separators(',', '.')) {
        (Some(point), Some(comma)) if point == comma => ParsedCell::Unambiguous(point),
        (Some(point), Some(comma)) => ParsedCell::Ambiguous(point, comma),
        (Some(point), None) => ParsedCell::Only(FormatConvention::First, point),
        (None, Some(comma)) => ParsedCell::Only(FormatConvention::Second, comma),
        (None, None) => ParsedCell::Invalid,
    }
}

struct NumberAffixes<'a> {
    digits: &'a str,
    sign: f64,
    /// The canonical currency symbol, or `%`.
    unit: Option<&'static str>,
}

/// Strips at most one sign and at most one currency symbol or `%` from `text`, in either order.
fn strip_affixes(mut text: &str) -> NumberAffixes<'_> {
    let (mut sign, mut unit) = (None, None);
    loop {
        let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
        let strip_currency =
            |symbol: &&'static str| Some((text.strip_prefix(symbol).or_else(|| text.strip_suffix(symbol))?, *symbol));
        if sign.is_none()
            && let Some(rest) = text.strip_prefix('-').or_else(|| text.strip_suffix('-')).or_else(bracketed)
        {
            (text, sign) = (rest.trim(), Some(-1.0));
        } else if sign.is_none()
            && let Some(rest) = text.strip_prefix('+')
        {
            (text, sign) = (rest, Some(1.0));
        } else if unit.is_none()
            && let Some((rest, symbol)) =
                text.strip_suffix('%').map(|rest| (rest, "%")).or_else(|| CURRENCIES.iter().find_map(strip_currency))
        {
            text = rest.trim();
            unit = Some(match symbol {
                "US$" | "USD" => "$",
                "EUR" => "€",
                "GBP" => "£",
                symbol => symbol,
            });
        } else {
            return NumberAffixes { digits: text, sign: sign.unwrap_or(1.0), unit };
        }
    }
}

/// Parses unsigned `digits` with `decimal_separator` and `thousands_separator`, and multiplies by 10^`scale_exponent`.
fn parse_decimal_number(
    digits: &str,
    decimal_separator: char,
    thousands_separator: char,
    scale_exponent: i32,
) -> Option<f64> {
    let (mantissa, exponent) = match digits.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (digits, 0),
    };
    let (integer_part, fraction) = mantissa.split_once(decimal_separator).unwrap_or((mantissa, ""));
    let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let groups = integer_part.split([thousands_separator, ' ', '\'', '’']);
    let group_count = groups.clone().count();
    let is_valid_group = |(index, group): (usize, &str)| {
        all_digits(group)
            && match index {
                0 => group_count == 1 || ((1..=3).contains(&group.len()) && !group.starts_with('0')),
                // Accept the two-digit groups of the Indian numbering system, as in `12,34,567`.
                _ => group.len() == 3 || (group.len() == 2 && index + 1 < group_count && integer_part.contains(',')),
            }
    };
    if !groups.clone().enumerate().all(is_valid_group)
        || !all_digits(fraction)
        || integer_part.len() + fraction.len() == 0
    {
        return None;
    }
    // Add `scale_exponent` before parsing to avoid double rounding: `42.1%` and `0.421` parse to the same `f64`.
    let mut normalized: String = groups.chain([".", fraction]).collect();
    let exponent = i32::from(exponent) + scale_exponent;
    if exponent != 0 {
        normalized += &format!("e{exponent}");
    }
    fast_float2::parse(normalized).ok()
}
