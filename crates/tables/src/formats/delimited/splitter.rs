//! Splits a segment of delimited text into cells: in place if quotes only enclose whole cells, else with `csv-core`.

use csv_core::{ReadRecordResult, ReaderBuilder};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::quotes::{create_quote_error, has_escaped_quote, is_record_misparsed};
use crate::error::Result;
use crate::infer::chunk::{CellChunk, ChunkRowSpan};
use crate::options::TableLimits;

#[derive(Clone, Copy)]
pub(super) struct CsvDialect {
    pub delimiter: u8,
    /// Whether `\"` is an escaped quote within a quoted cell, as in Spark and MySQL exports.
    pub has_backslash_escapes: bool,
}

/// A sequence of complete lines of text, with the line number of the first line.
pub(super) struct TextSegment {
    pub bytes: Vec<u8>,
    pub line: u64,
}

/// A segment parsed on the assumption that its first byte is outside quotes. The assumption is verified only after
/// the preceding segments are parsed.
pub(super) struct ParsedSegment {
    /// The input bytes, or `None` if they were moved into `chunk`.
    bytes: Option<Vec<u8>>,
    chunk: CellChunk,
    /// The prefix of the segment's last row if that row is incomplete, or the parse error.
    incomplete_row: Result<Option<TextSegment>>,
}

impl ParsedSegment {
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or(self.chunk.text.as_bytes())
    }

    /// Returns the complete non-empty rows, and the start of an incomplete row.
    pub fn into_parts(self) -> Result<(CellChunk, Option<TextSegment>)> {
        Ok((self.chunk, self.incomplete_row?))
    }
}

pub(super) fn parse_segment(segment: TextSegment, dialect: CsvDialect, limits: &TableLimits) -> ParsedSegment {
    let has_quotes = memchr::memchr(b'"', &segment.bytes).is_some();
    let mut chunk =
        CellChunk { text: into_text(segment.bytes), separator_bytes: 1, has_quotes, ..CellChunk::default() };
    let is_split = !dialect.has_backslash_escapes
        && split_cells_in_place(&mut chunk, segment.line, dialect.delimiter, limits).is_some();
    let (incomplete_row, bytes) = match is_split {
        true => (Ok(None), None),
        false => {
            let segment = TextSegment { bytes: std::mem::take(&mut chunk).text.into_bytes(), line: segment.line };
            (parse_with_csv_core(&segment, dialect, limits, &mut chunk), Some(segment.bytes))
        }
    };
    let mut rows = std::mem::take(&mut chunk.rows);
    // A row of one zero-length cell results only from `""`, which is a missing value in a one-column table.
    let is_blank = |row: &ChunkRowSpan| {
        chunk.get_trimmed_cell_count(row) == 0 && (row.cell_count > 1 || !chunk.get_cell_span(row, 0).is_empty())
    };
    let last_empty_line =
        rows.extract_if(.., |row| is_blank(row)).filter(|row| row.cell_count > 1).map(|row| row.line).max();
    ParsedSegment { bytes, chunk: CellChunk { rows, last_empty_line, ..chunk }, incomplete_row }
}

fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).expect("decoded text, cut only at ASCII bytes")
}

/// The quote parser state that is propagated between consecutive 64-byte blocks.
#[derive(Default)]
struct QuoteState {
    /// A mask with all bits set if the previous block ended inside quotes, and 0 otherwise.
    quoted_mask: u64,
    /// `is_in_cell` is true if the previous block's last byte was part of a cell. `follows_closing_quote` is true if
    /// that byte was a closing quote.
    is_in_cell: bool,
    follows_closing_quote: bool,
}

impl QuoteState {
    /// Clears the bits of `delimiter_mask` that are within quotes. Returns `None` if a quote pair does not enclose
    /// exactly one single-line cell.
    #[inline(always)]
    fn mask_quoted_delimiters(&mut self, quote_mask: u64, delimiter_mask: u64, newline_mask: u64) -> Option<u64> {
        let quoted_mask =
            [1, 2, 4, 8, 16, 32].iter().fold(quote_mask, |parity, shift| parity ^ parity << shift) ^ self.quoted_mask;
        let (delimiter_mask, opening, closing) =
            (delimiter_mask & !quoted_mask, quote_mask & quoted_mask, quote_mask & !quoted_mask);
        let (starts, after_closing) =
            (delimiter_mask << 1 | u64::from(!self.is_in_cell), closing << 1 | u64::from(self.follows_closing_quote));
        *self = Self {
            quoted_mask: 0u64.wrapping_sub(quoted_mask >> 63),
            is_in_cell: delimiter_mask >> 63 == 0,
            follows_closing_quote: closing >> 63 == 1,
        };
        ((opening & !starts) | (after_closing & !delimiter_mask) | (newline_mask & quoted_mask) == 0)
            .then_some(delimiter_mask)
    }
}

/// Splits `chunk.text` into cells without copying. Returns `None` if a quote pair does not enclose a whole cell, or
/// if a cell may exceed `limits.max_cell_bytes`.
fn split_cells_in_place(chunk: &mut CellChunk, line: u64, delimiter: u8, limits: &TableLimits) -> Option<()> {
    dispatch!(Level::new(), simd => split_cells_in_place_simd(simd, chunk, line, delimiter, limits))
}

#[inline(always)]
fn split_cells_in_place_simd<S: Simd>(
    simd: S,
    chunk: &mut CellChunk,
    mut line: u64,
    delimiter: u8,
    limits: &TableLimits,
) -> Option<()> {
    let input = chunk.text.as_bytes();
    let (blocks, rest) = input.as_chunks::<64>();
    let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0xFF));
    let (mut bounds, mut first, mut quotes) = (Vec::with_capacity(input.len() / 6), 0, QuoteState::default());
    bounds.push(0);
    for (block, start) in blocks.iter().chain([&last]).zip((0..).step_by(64)) {
        let block = u8x64::from_slice(simd, block);
        let mut row_ends = (block.simd_eq(b'\n') | block.simd_eq(b'\r')).to_bitmask();
        let (mut cell_ends, previous_bound_count) = (row_ends | block.simd_eq(delimiter).to_bitmask(), bounds.len());
        if chunk.has_quotes {
            cell_ends = quotes.mask_quoted_delimiters(block.simd_eq(b'"').to_bitmask(), cell_ends, row_ends)?;
        }
        // Extract 12 bounds per iteration, because an exact loop's exit branch is mispredicted in most blocks.
        let mut remaining_ends = cell_ends;
        while remaining_ends != 0 {
            bounds.extend([(); 12].map(|()| {
                let end = start + remaining_ends.trailing_zeros() as usize + 1;
                remaining_ends &= remaining_ends.wrapping_sub(1);
                end
            }));
        }
        bounds.truncate(previous_bound_count + cell_ends.count_ones() as usize);
        while row_ends != 0 {
            let next = previous_bound_count + (cell_ends & (row_ends - 1) & !row_ends).count_ones() as usize;
            let (row_bounds, end) = (&bounds[first..=next], bounds[next]);
            let is_too_long = |cell: &[usize]| cell[1] - cell[0] - 1 > limits.max_cell_bytes;
            if end - row_bounds[0] > limits.max_cell_bytes && row_bounds.windows(2).any(is_too_long) {
                return None;
            }
            if end - row_bounds[0] > 1 {
                chunk.rows.push(ChunkRowSpan { first_cell: first, cell_count: next - first, line });
            }
            line += u64::from(!input[end - 1..].starts_with(b"\r\n"));
            (first, row_ends) = (next, row_ends & (row_ends - 1));
        }
    }
    chunk.bounds = bounds;
    Some(())
}

fn parse_with_csv_core(
    segment: &TextSegment,
    dialect: CsvDialect,
    limits: &TableLimits,
    chunk: &mut CellChunk,
) -> Result<Option<TextSegment>> {
    let (input, delimiter) = (&segment.bytes[..], dialect.delimiter);
    let escape = dialect.has_backslash_escapes.then_some(b'\\');
    let mut reader = ReaderBuilder::new().delimiter(delimiter).escape(escape).build();
    let may_have_escapes = has_escaped_quote(input, dialect);
    let has_line_end = |cells: &[u8]| memchr::memchr2(b'\n', b'\r', cells).is_some();
    let mut text = vec![0; input.len() + 1];
    let mut bounds =
        vec![0; memchr::memchr_iter(delimiter, input).count() + count_line_ends(input, 0..input.len()) as usize + 3];
    let (mut rows, mut incomplete_row) = (Vec::new(), None);
    let (mut consumed, mut text_length, mut cells, mut line) = (0, 0, 0, segment.line);
    loop {
        let start = consumed + input[consumed..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
        if start == input.len() {
            break;
        }
        line += (consumed..start).filter(|&index| input[index] == b'\n' || input.get(index + 1) != Some(&b'\n')).count()
            as u64;
        let (result, bytes_read, bytes_written, cell_count) =
            reader.read_record(&input[start..], &mut text[text_length..], &mut bounds[cells + 1..]);
        let record = &input[start..start + bytes_read];
        let row_bounds = &mut bounds[cells..=cells + cell_count];
        row_bounds[1..].iter_mut().for_each(|end| *end += text_length);
        let open_cell_bytes = text_length + bytes_written - row_bounds[cell_count];
        if bytes_written > limits.max_cell_bytes
            && row_bounds
                .windows(2)
                .map(|cell| cell[1] - cell[0])
                .chain([open_cell_bytes])
                .any(|length| length > limits.max_cell_bytes)
        {
            let is_escaped = may_have_escapes
                && has_escaped_quote(record, dialect)
                && has_line_end(&text[text_length..][..bytes_written]);
            return Err(if is_escaped {
                create_quote_error(record, dialect, line)
            } else {
                limits.create_cell_limit_error(line)
            });
        }
        if result != ReadRecordResult::Record {
            incomplete_row = Some(TextSegment { bytes: input[start..].to_vec(), line });
            break;
        }
        // An unquoted row contains no line end other than its terminator.
        let is_unquoted = bytes_read == bytes_written + cell_count;
        if !is_unquoted
            && (may_have_escapes || has_line_end(&text[text_length..][..bytes_written]))
            && is_record_misparsed(record, dialect)
        {
            return Err(create_quote_error(record, dialect, line));
        }
        rows.push(ChunkRowSpan { first_cell: cells, cell_count, line });
        (consumed, text_length, cells) = (start + bytes_read, text_length + bytes_written, cells + cell_count);
        line += count_row_line_ends(input, start..consumed, is_unquoted);
    }
    text.truncate(text_length);
    *chunk = CellChunk { text: into_text(text), bounds, rows, ..CellChunk::default() };
    Ok(incomplete_row)
}

/// Counts the line ends in `bytes[range]`: each LF, CRLF and lone CR. A CRLF is counted at its LF.
pub(crate) fn count_line_ends(bytes: &[u8], range: std::ops::Range<usize>) -> u64 {
    let slice = &bytes[range.clone()];
    let lone_returns =
        memchr::memchr_iter(b'\r', slice).filter(|index| bytes.get(range.start + index + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', slice).count() + lone_returns.count()) as u64
}

fn count_row_line_ends(input: &[u8], row: std::ops::Range<usize>, is_unquoted: bool) -> u64 {
    if is_unquoted { u64::from(!input[row.end - 1..].starts_with(b"\r\n")) } else { count_line_ends(input, row) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_in_place_matches_csv_core() {
        const CELLS: [&str; 12] =
            ["a", "", "1.5", "é", "\"x,y\"", "\"\"", "\"é\"", " b ", "c\"", "\"d\"\"e\"", "\"f\ng\"", "\"h\"i"];
        let (mut state, mut accepted_count) = (1u64, 0);
        let mut random_below = |end: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % end) as usize
        };
        let collect_rows = |chunk: &CellChunk| -> Vec<(u64, Vec<String>)> {
            let cells = |row: &ChunkRowSpan| {
                (0..row.cell_count).map(|column| chunk.text[chunk.get_cell_span(row, column)].into()).collect()
            };
            chunk.rows.iter().map(|row| (row.line, cells(row))).collect()
        };
        for _ in 0..3000 {
            let mut text = String::new();
            for _ in 0..random_below(90) {
                let variant_count = if random_below(40) == 0 { 12 } else { 8 };
                text = text
                    + CELLS[random_below(variant_count)]
                    + [",", ",", ",", ",", "\n", "\r\n", "\r"][random_below(7)];
            }
            let segment = TextSegment { bytes: format!("{text}\n").into(), line: 1 };
            let mut actual =
                CellChunk { text: text + "\n", separator_bytes: 1, has_quotes: true, ..CellChunk::default() };
            if split_cells_in_place(&mut actual, 1, b',', &TableLimits::default()).is_some() {
                let mut expected = CellChunk::default();
                assert!(
                    parse_with_csv_core(
                        &segment,
                        CsvDialect { delimiter: b',', has_backslash_escapes: false },
                        &TableLimits::default(),
                        &mut expected
                    )
                    .unwrap()
                    .is_none()
                );
                assert_eq!(collect_rows(&actual), collect_rows(&expected), "{:?}", actual.text);
                accepted_count += 1;
            }
        }
        assert!((1500..2900).contains(&accepted_count), "{accepted_count}");
    }
}
