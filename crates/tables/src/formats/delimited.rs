//! Parses CSV and other delimited text. The text is split at line breaks into segments that are parsed in parallel.

mod quotes;
mod splitter;

use std::io::Read;

use rayon::prelude::*;

use self::quotes::{BACKSLASH_CODE, create_quote_error};
pub(super) use self::splitter::count_line_ends;
use self::splitter::{CsvDialect, TextSegment, parse_segment};
use super::ParsedTable;
use super::delimiter::resolve_delimiter;
use super::sheet::SheetParser;
use super::text::TextSource;
use crate::error::{DataError, Result};
use crate::infer::chunk::CellChunk;
use crate::infer::{DecimalDefault, ParseContext};
use crate::options::{Delimiter, ReadAs, TableLimits};

const SEGMENT_BYTES: u64 = 1 << 18;
/// The maximum row size in bytes, which bounds the memory used by a file with no line ends.
const MAX_ROW_BYTES: usize = 32 << 20;

pub(super) fn read_delimited<'a>(text: &TextSource, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    let delimiter = resolve_delimiter(&text.sample, context.options)?;
    match read_table_with_dialect(text, context, delimiter, false) {
        Err(error) if error.code == BACKSLASH_CODE => read_table_with_dialect(text, context, delimiter, true)
            .map_err(|other| if ["unclosed_quote", "too_many_cells"].contains(&other.code) { error } else { other }),
        result => result,
    }
}

fn read_table_with_dialect<'a>(
    text: &TextSource,
    context: &'a ParseContext,
    selected_delimiter: Delimiter,
    has_backslash_escapes: bool,
) -> Result<ParsedTable<'a>> {
    let delimiter = if let Delimiter::Byte(byte) = selected_delimiter { byte } else { b' ' };
    let dialect = CsvDialect { delimiter, has_backslash_escapes };
    let collapses_whitespace = selected_delimiter == Delimiter::Whitespace;
    let mut segments =
        SegmentReader { reader: text.open_reader()?, remainder: Vec::new(), line: 1, collapses_whitespace };
    let decimal_default = if delimiter == b';' { DecimalDefault::Neither } else { DecimalDefault::PointIfWritten };
    let mut sheet = SheetParser::new(context, decimal_default);
    // In an unquoted CSV, one extra cell per row more likely indicates a decimal comma than row names.
    sheet.allows_row_names = delimiter != b',' || text.sample.starts_with('"');
    // `incomplete_row` buffers the prefix of a row whose segment ended within a quoted field.
    let mut incomplete_row: Option<TextSegment> = None;
    let mut batch = segments.read_batch()?;
    while !batch.is_empty() {
        let mut parse_result = Ok(());
        // Read on this thread, not in the thread pool, because a read may block on the upload.
        let next = rayon::in_place_scope(|scope| {
            scope.spawn(|_| {
                parse_result = parse_segments(batch, &mut incomplete_row, dialect, context.limits)
                    .and_then(|chunks| sheet.push_chunks(chunks));
            });
            segments.read_batch()
        });
        batch = parse_result.and(next)?;
    }
    if let Some(TextSegment { line, bytes }) = incomplete_row {
        return Err(create_quote_error(&bytes, dialect, line));
    }
    let mut parsed = sheet.finish_sheet(ReadAs {
        format: "csv".into(),
        delimiter: Some(selected_delimiter.get_name()),
        ..ReadAs::default()
    })?;
    if delimiter == b',' && parsed.columns.names.len() > 1 {
        parsed.columns.decimal_default = DecimalDefault::Point;
    }
    Ok(parsed)
}

fn parse_segments(
    batch: Vec<TextSegment>,
    incomplete_row: &mut Option<TextSegment>,
    dialect: CsvDialect,
    limits: &TableLimits,
) -> Result<Vec<CellChunk>> {
    let parsed_segments: Vec<_> =
        batch.into_par_iter().map(|segment| parse_segment(segment, dialect, limits)).collect();
    let mut chunks = Vec::new();
    for mut segment in parsed_segments {
        if let Some(mut start) = incomplete_row.take() {
            start.bytes.extend_from_slice(segment.as_bytes());
            segment = parse_segment(start, dialect, limits);
        }
        let chunk;
        (chunk, *incomplete_row) = segment.into_parts()?;
        chunks.push(chunk);
    }
    Ok(chunks)
}

struct SegmentReader<R> {
    reader: R,
    remainder: Vec<u8>,
    line: u64,
    collapses_whitespace: bool,
}

/// Replaces each run of spaces and tabs outside quotes by one space, and trims leading and trailing runs of a line.
fn collapse_whitespace(bytes: &[u8]) -> Vec<u8> {
    let (mut collapsed, mut is_quoted, mut has_pending_space) = (Vec::with_capacity(bytes.len()), false, false);
    for &byte in bytes {
        let is_line_end = matches!(byte, b'\n' | b'\r');
        if matches!(byte, b' ' | b'\t') && !is_quoted {
            has_pending_space = !matches!(collapsed.last(), None | Some(b'\n' | b'\r'));
            continue;
        }
        if std::mem::take(&mut has_pending_space) && !is_line_end {
            collapsed.push(b' ');
        }
        is_quoted = (is_quoted != (byte == b'"')) && !is_line_end;
        collapsed.push(byte);
    }
    collapsed
}

impl<R: Read> SegmentReader<R> {
    /// Reads up to four segments for each thread. Returns an empty batch at the end of the text.
    fn read_batch(&mut self) -> Result<Vec<TextSegment>> {
        std::iter::from_fn(|| self.read_segment().transpose()).take(rayon::current_num_threads().min(16) * 4).collect()
    }

    fn read_segment(&mut self) -> Result<Option<TextSegment>> {
        let mut bytes = std::mem::take(&mut self.remainder);
        loop {
            bytes.reserve(SEGMENT_BYTES as usize + 1);
            if self.reader.by_ref().take(SEGMENT_BYTES).read_to_end(&mut bytes)? < SEGMENT_BYTES as usize {
                if bytes.is_empty() {
                    return Ok(None);
                }
                // 0x1a is the DOS end-of-file marker.
                bytes.pop_if(|byte| *byte == 0x1a);
                bytes.push(b'\n');
                break;
            }
            // The last byte is excluded from the search, because a final CR may be part of a CRLF.
            if let Some(end) = memchr::memrchr2(b'\n', b'\r', &bytes[..bytes.len() - 1]) {
                self.remainder = bytes.split_off(if bytes[end..].starts_with(b"\r\n") { end + 2 } else { end + 1 });
                break;
            }
            if bytes.len() > MAX_ROW_BYTES {
                let detail = format!(
                    "Line {} is over 32 MiB long. If the file has line ends, send it with `curl --data-binary`: `curl -d` strips them.",
                    self.line
                );
                return Err(
                    DataError::new(crate::error::DataErrorKind::TooLarge, "over_limit", detail).with_line(self.line)
                );
            }
        }
        let line = self.line;
        self.line += count_line_ends(&bytes, 0..bytes.len());
        let bytes = if self.collapses_whitespace { collapse_whitespace(&bytes) } else { bytes };
        Ok(Some(TextSegment { bytes, line }))
    }
}
