//! A sliding buffer over JSON text that is resized to contain at least the next complete value.

use std::io::Read;

use crate::error::{DataError, Result};
use crate::formats::json_value::Json;
use crate::options::TableLimits;

const MIN_READ_BYTES: usize = 1 << 18;

pub(super) struct JsonBuffer<R> {
    reader: R,
    bytes: Vec<u8>,
    position: usize,
    /// The line number of the first byte in `bytes`.
    line: u64,
    is_eof: bool,
    limits: TableLimits,
}

pub(super) fn create_syntax_error(reason: impl std::fmt::Display, line: u64) -> DataError {
    DataError::new_unreadable("invalid_json", format!("The file is not valid JSON: {reason} on line {line}."))
        .with_line(line)
}

impl<R: Read> JsonBuffer<R> {
    pub fn new(reader: R, limits: TableLimits) -> Self {
        Self { reader, bytes: Vec::new(), position: 0, line: 1, is_eof: false, limits }
    }

    fn get_line_number_at(&self, index: usize) -> u64 {
        self.line + memchr::memchr_iter(b'\n', &self.bytes[..index.min(self.bytes.len())]).count() as u64
    }

    pub fn get_line_number(&self) -> u64 {
        self.get_line_number_at(self.position)
    }

    /// Doubles the buffered input, so that a value of n bytes is scanned O(log n) times.
    fn refill_buffer(&mut self) -> Result<()> {
        self.line = self.get_line_number();
        self.bytes.drain(..std::mem::take(&mut self.position));
        self.limits.check_memory(self.bytes.len(), "one JSON value")?;
        let read_size = self.bytes.len().max(MIN_READ_BYTES);
        self.is_eof = self.reader.by_ref().take(read_size as u64).read_to_end(&mut self.bytes)? < read_size;
        Ok(())
    }

    /// Returns the next non-whitespace byte.
    pub fn peek_byte(&mut self) -> Result<Option<u8>> {
        loop {
            self.position = self.bytes.len() - self.bytes[self.position..].trim_ascii_start().len();
            if self.position < self.bytes.len() || self.is_eof {
                return Ok(self.bytes.get(self.position).copied());
            }
            self.refill_buffer()?;
        }
    }

    pub fn consume_byte(&mut self, expected: u8) -> Result<bool> {
        let is_match = self.peek_byte()? == Some(expected);
        self.position += usize::from(is_match);
        Ok(is_match)
    }

    /// Calls `read` with the next value and `is_only`, which is true if `is_first` and no other value follows. A bare
    /// number may be truncated at the end of the buffer, but a number is never a valid row.
    pub fn read_value<T>(&mut self, is_first: bool, read: impl FnOnce(Json, bool) -> T) -> Result<T> {
        self.peek_byte()?;
        loop {
            match Json::parse_prefix(&self.bytes[self.position..]) {
                Ok(value) => {
                    let end = self.position + value.as_bytes().len();
                    let is_only = is_first && self.bytes[end..].trim_ascii_start().is_empty();
                    if is_only && !self.is_eof {
                        self.refill_buffer()?;
                        continue;
                    }
                    self.position = end;
                    return Ok(read(value, is_only));
                }
                // An error near the end of the buffer may be caused by truncation.
                Err(error) if !self.is_eof && self.position + error.index + 32 >= self.bytes.len() => {
                    self.refill_buffer()?
                }
                Err(error) => {
                    return Err(create_syntax_error(
                        &error.error_type,
                        self.get_line_number_at(self.position + error.index),
                    ));
                }
            }
        }
    }
}
