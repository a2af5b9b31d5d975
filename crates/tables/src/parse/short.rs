//! Fast-path parsers for unformatted decimal numbers of up to 15 characters.

const BYTE_ONES: u64 = 0x0101_0101_0101_0101;
pub(crate) const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// Parses `text` as up to 15 digits without zero padding, with an optional minus sign and decimal point. Returns
/// `(value, has_decimal_point)`. The mantissa and divisor are exact in `f64`, so the result is correctly rounded.
#[inline(always)]
pub fn parse_short_number(text: &[u8]) -> Option<(f64, bool)> {
    let is_negative = *text.first()? == b'-';
    let digits = &text[usize::from(is_negative)..];
    if digits.is_empty() || digits.len() > 15 || has_zero_padding(digits) {
        return None;
    }
    let (mantissa, decimal_count) = match digits.len() {
        ..4 => parse_digits_bytewise(digits)?,
        4..=8 => parse_digits_swar_u64(digits)?,
        _ => parse_digits_swar_u128(digits)?,
    };
    Some((
        f64::from_bits((mantissa as f64 / POWERS_OF_TEN[decimal_count]).to_bits() | u64::from(is_negative) << 63),
        decimal_count > 0,
    ))
}

/// Whether `digits` starts with `0` followed by a digit. Uses one 16-bit comparison to avoid branch misprediction.
#[inline(always)]
pub fn has_zero_padding(digits: &[u8]) -> bool {
    digits.first_chunk().is_some_and(|&pair| u16::from_be_bytes(pair) & 0xFFF0 == 0x3030)
}

/// Parses 4 to 8 bytes of `digits` with SWAR operations, without a length branch. Returns `(mantissa, decimal_count)`.
#[inline(always)]
fn parse_digits_swar_u64(digits: &[u8]) -> Option<(i64, usize)> {
    let load_half_word =
        |bytes: Option<&[u8; 4]>| bytes.map_or(0, |&bytes| u64::from(u32::from_le_bytes(bytes) ^ 0x3030_3030));
    // Pack `digits` in little-endian order, with zero padding in the low bytes.
    let (mantissa, decimal_count) = decode_digit_word(
        load_half_word(digits.last_chunk()) << 32 | load_half_word(digits.first_chunk()) << (64 - 8 * digits.len()),
    )?;
    (decimal_count != Some(0)).then_some((mantissa, decimal_count.unwrap_or(0)))
}

#[inline(always)]
fn parse_digits_swar_u128(digits: &[u8]) -> Option<(i64, usize)> {
    let load_word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes) ^ (BYTE_ONES * 0x30);
    let first = decode_digit_word(load_word(digits.first_chunk()?) << (128 - 8 * digits.len()))?;
    match (first, decode_digit_word(load_word(digits.last_chunk()?))?) {
        ((high, decimal_count), (low, None)) => {
            Some((high * 100_000_000 + low, decimal_count.map_or(0, |decimal_count| decimal_count + 8)))
        }
        ((high, None), (low, Some(decimal_count @ 1..))) => Some((high * 10_000_000 + low, decimal_count)),
        _ => None,
    }
}

/// Decodes `word`, eight ASCII bytes XORed with `b'0'`, to the mantissa and the optional count of fractional digits.
#[inline(always)]
fn decode_digit_word(word: u64) -> Option<(i64, Option<usize>)> {
    let non_digit_mask = (word.wrapping_add(BYTE_ONES * 0x76) | word) & (BYTE_ONES * 0x80);
    if non_digit_mask == 0 {
        return Some((combine_digits(word).into(), None));
    }
    let bit_offset = non_digit_mask.trailing_zeros() - 7;
    if !non_digit_mask.is_power_of_two() || (word >> bit_offset) as u8 != b'.' ^ b'0' {
        return None;
    }
    Some((combine_digits(remove_decimal_point(word, 1 << bit_offset)).into(), Some((56 - bit_offset as usize) / 8)))
}

/// Removes the byte at `point_bit` from `digits`, and shifts the lower-order bytes left by 8 bits.
#[inline(always)]
fn remove_decimal_point(digits: u64, point_bit: u64) -> u64 {
    let preceding_mask = point_bit.wrapping_sub(1);
    (digits & preceding_mask) << 8 | digits & !(preceding_mask << 8 | 0xFF)
}

/// Combines one digit per byte into an integer. The most significant digit is in the lowest byte.
#[inline(always)]
fn combine_digits(digits: u64) -> i32 {
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    ((quads & 0xFFFF) * 10_000 + (quads >> 32)) as i32
}

/// Parses up to eight ASCII bytes in `b'-'..=b'9'`, stored in the high bytes of the zero-padded `word`. Returns NaN for
/// an invalid JSON number. The function is branchless to allow auto-vectorization.
#[inline(always)]
pub fn parse_word_number(word: u64) -> f64 {
    // The masks use the lowest bit of each byte. `-`, `.` and `/` are 0x2D, 0x2E and 0x2F, and digits start at 0x30.
    let (characters, digit_mask) = (word >> 5 & BYTE_ONES, word >> 4 & BYTE_ONES);
    let symbol_mask = characters ^ digit_mask;
    let (minus, point) = (symbol_mask & !(word >> 1), symbol_mask & !word);
    let digits = word & ((digit_mask << 4) - digit_mask);
    let leading_zero = digit_mask & digit_mask.wrapping_neg() & !((digits + BYTE_ONES * 0x0F) >> 4);
    let invalid_mask = (symbol_mask ^ minus ^ point)
        | minus & (characters << 8 | !(digit_mask >> 8))
        | point & (point.wrapping_sub(1) | !(digit_mask << 8 & digit_mask >> 8))
        | leading_zero & digit_mask >> 8;

    let mantissa = combine_digits(if point == 0 { digits } else { remove_decimal_point(digits, point) });
    let power = |byte_mask: u64, power: f64| if point & byte_mask == 0 { 1.0 } else { power };
    let divisor = power(0x00FF_00FF_00FF_00FF, 1e1) * power(0xFFFF_0000_FFFF, 1e2) * power(0xFFFF_FFFF, 1e4);
    let sign = if minus == 0 { 1.0 } else { -1.0 };
    f64::from(mantissa) / divisor * if invalid_mask == 0 { sign } else { f64::NAN }
}

#[inline(always)]
fn parse_digits_bytewise(digits: &[u8]) -> Option<(i64, usize)> {
    let (mut mantissa, mut point_count, mut decimal_count, mut has_invalid_byte) = (0i64, 0, 0, false);
    for &byte in digits {
        let (digit, is_point) = (byte.wrapping_sub(b'0'), byte == b'.');
        mantissa = if is_point { mantissa } else { mantissa.wrapping_mul(10).wrapping_add(digit.into()) };
        decimal_count += point_count;
        point_count += usize::from(is_point);
        has_invalid_byte |= digit > 9 && !is_point;
    }
    (!has_invalid_byte && (point_count == 0 || (point_count == 1 && decimal_count > 0)))
        .then_some((mantissa, decimal_count))
}

#[cfg(test)]
mod tests {
    use super::{parse_short_number, parse_word_number};

    #[test]
    fn short_number_parser_matches_std() {
        let mut accepted_count = 0;
        for seed in 0..300_000u64 {
            let mut bits = u128::from(seed).wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835) >> 8;
            let mut next = || {
                bits /= 23;
                char::from(b"01234567890123456789.-:"[(bits % 23) as usize])
            };
            let text: String = (0..1 + seed % 17).map(|_| next()).collect();
            if let Some((value, has_point)) = parse_short_number(text.as_bytes()) {
                assert_eq!((text.parse(), text.contains('.')), (Ok(value), has_point), "{text}");
                accepted_count += 1;
            }
        }
        assert!(accepted_count > 80_000);
    }

    #[test]
    fn word_number_parser_matches_json_grammar() {
        for length in 1..=8 {
            for code in 0..6usize.pow(length) {
                let text: Vec<u8> = (0..length).map(|index| b"-./049"[code / 6usize.pow(index) % 6]).collect();
                let actual = parse_word_number(text.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56));
                let expected = serde_json::from_slice(&text).ok().map(f64::to_bits);
                assert_eq!((!actual.is_nan()).then_some(actual.to_bits()), expected, "{}", text.escape_ascii());
            }
        }
    }
}
