//! A cursor over JSON text, with fast paths for numbers and expected keys. All other tokens are parsed by `jiter`.

use jiter::{Jiter, JiterError};
use tables::{DataError, Result, has_zero_padding, parse_short_number};

#[derive(Clone, Copy)]
pub(crate) struct JsonCursor<'a> {
    pub rest: &'a [u8],
}

#[cold]
pub(crate) fn create_json_error() -> DataError {
    DataError::new_unreadable("invalid_json", "The rows are not valid JSON.")
}

/// Returns the number of leading bytes of `word` in the ASCII range `-` to `9`.
#[inline(always)]
fn count_number_bytes(word: &[u8; 8]) -> usize {
    const BYTE_ONES: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(*word);
    ((word.wrapping_add(BYTE_ONES * 0x46) | word.wrapping_sub(BYTE_ONES * 0x2D)) & (BYTE_ONES * 0x80)).trailing_zeros()
        as usize
        / 8
}

/// Returns true if `byte` is a comma, a space or a closing bracket, and false if `byte` can be part of a number.
#[inline(always)]
fn is_number_terminator(byte: u8) -> bool {
    byte <= b',' || byte | 0x20 == b'}'
}

impl<'a> JsonCursor<'a> {
    /// Skips whitespace and returns the next byte without consuming it, or 0 at the end of the input.
    #[inline(always)]
    pub fn peek_byte(&mut self) -> u8 {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn consume_byte(&mut self, expected: u8) -> bool {
        let found = self.peek_byte() == expected;
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    #[inline(always)]
    pub fn expect_byte(&mut self, expected: u8) -> Result<()> {
        if self.consume_byte(expected) { Ok(()) } else { Err(create_json_error()) }
    }

    /// Consumes a comma or `closing_byte` after an element. Returns whether another element follows.
    #[inline(always)]
    pub fn has_more_elements(&mut self, closing_byte: u8) -> Result<bool> {
        if let [b',', b' ', rest @ ..] | [b',', rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(true);
        }
        if self.consume_byte(b',') { Ok(true) } else { self.expect_byte(closing_byte).map(|()| false) }
    }

    #[inline(always)]
    pub fn consume_text(&mut self, text: &[u8]) -> bool {
        self.peek_byte();
        let Some((start, rest)) = self.rest.split_at_checked(text.len()) else { return false };
        // For keys of 4 to 16 bytes, comparing the first and last chunks is faster than a function call.
        let is_same = match text.len() {
            4..=8 => start.first_chunk::<4>() == text.first_chunk() && start.last_chunk::<4>() == text.last_chunk(),
            9..=16 => start.first_chunk::<8>() == text.first_chunk() && start.last_chunk::<8>() == text.last_chunk(),
            _ => start == text,
        };
        if is_same {
            self.rest = rest;
        }
        is_same
    }

    /// Packs a candidate number of up to eight characters into a u64, for [`tables::parse_word_number`].
    #[inline(always)]
    pub fn read_number_word(&mut self) -> Option<u64> {
        let window: &[u8; 9] = self.rest.first_chunk()?;
        let length = count_number_bytes(window.first_chunk()?);
        if length == 0 || !is_number_terminator(window[length]) {
            return None;
        }
        self.rest = &self.rest[length..];
        Some(u64::from_le_bytes(*window.first_chunk()?) << (64 - 8 * length))
    }

    /// Parses a number of up to 24 characters that has no exponent.
    #[inline(always)]
    pub fn read_number(&mut self) -> Option<f64> {
        let window: &[u8; 25] = self.rest.first_chunk()?;
        let extend_length = |length: usize, word| if length == 8 { 8 + word } else { length };
        let words = window.as_chunks().0;
        let length = extend_length(
            count_number_bytes(&words[0]),
            extend_length(count_number_bytes(&words[1]), count_number_bytes(&words[2])),
        );
        // The sign is stripped first, to avoid a branch in the parser.
        let negative = window[0] == b'-';
        let digits = window.get(negative.into()..length)?;
        // The number parser accepts `.5`, `5.` and `05`, which are invalid in JSON.
        if !digits.first()?.is_ascii_digit()
            || digits.ends_with(b".")
            || has_zero_padding(digits)
            || !is_number_terminator(window[length])
        {
            return None;
        }
        let value: f64 =
            parse_short_number(digits).map(|(value, _)| value).or_else(|| fast_float2::parse(digits).ok())?;
        self.rest = &self.rest[length..];
        Some(f64::from_bits(value.to_bits() | u64::from(negative) << 63))
    }

    /// Runs `slow_path` on a copy, so that the address of `self` does not escape and `self` can stay in registers.
    #[inline(always)]
    pub fn run_with_cursor_copy<T>(&mut self, slow_path: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let result = slow_path(&mut copy);
        *self = copy;
        result
    }

    pub fn parse_with_jiter<T>(&mut self, read: impl FnOnce(&mut Jiter<'a>) -> Result<T, JiterError>) -> Result<T> {
        let mut json = Jiter::new(self.rest).with_allow_inf_nan();
        let value = read(&mut json).map_err(|_| create_json_error())?;
        self.rest = &self.rest[json.current_index()..];
        Ok(value)
    }
}
