//! Validates the quotes of a record. `csv-core` accepts any quoting, and merges rows if a quote is not closed.

use super::splitter::CsvDialect;
use crate::error::DataError;

/// The error code that triggers a second parse with backslash escapes enabled.
pub(super) const BACKSLASH_CODE: &str = "ambiguous_quotes";

pub(super) fn has_escaped_quote(record: &[u8], dialect: CsvDialect) -> bool {
    !dialect.has_backslash_escapes && memchr::memmem::find(record, b"\\\"").is_some()
}

pub(super) fn create_quote_error(record: &[u8], dialect: CsvDialect, line: u64) -> DataError {
    if has_escaped_quote(record, dialect) {
        let detail = format!(
            "The row on line {line} has a backslash before a quote, but the file is not valid with backslash escapes or with doubled quotes. Export it with doubled quotes."
        );
        return DataError::new_invalid(BACKSLASH_CODE, detail).with_line(line);
    }
    let detail =
        format!("A quote in the row on line {line} is never closed. Close it, or double it if it is part of the text.");
    DataError::new_invalid("unclosed_quote", detail).with_line(line)
}

/// Whether `csv-core` has misparsed `record`: a quote closes in the middle of a cell after a line end or a backslash.
pub(super) fn is_record_misparsed(record: &[u8], dialect: CsvDialect) -> bool {
    let is_cell_end = |byte: &u8| [dialect.delimiter, b'\n', b'\r'].contains(byte);
    let (mut rest, mut has_backslash_before_close) = (record, false);
    while !rest.is_empty() {
        if let Some(content) = rest.strip_prefix(b"\"") {
            let length = get_quoted_length(content, dialect);
            let has_line_end = content[..length].iter().any(|byte| matches!(byte, b'\n' | b'\r'));
            has_backslash_before_close |= has_escaped_quote(&content[..content.len().min(length + 1)], dialect);
            rest = content.get(length + 1..).unwrap_or_default();
            let trailing = &rest[..rest.iter().position(is_cell_end).unwrap_or(rest.len())];
            if !trailing.trim_ascii().is_empty() && (has_line_end || has_backslash_before_close) {
                return true;
            }
        }
        let length = rest.iter().position(is_cell_end).unwrap_or(rest.len());
        if has_backslash_before_close && rest[..length].contains(&b'"') {
            return true;
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    false
}

/// Returns the number of bytes in `content` before the closing quote.
fn get_quoted_length(content: &[u8], dialect: CsvDialect) -> usize {
    let mut length = 0;
    loop {
        length += match content[length..] {
            [b'"', b'"', ..] => 2,
            [b'\\', _, ..] if dialect.has_backslash_escapes => 2,
            [] | [b'"', ..] => return length,
            _ => 1,
        };
    }
}
