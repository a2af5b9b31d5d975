//! Defines `CellChunk`, a buffer of text rows. All text-based readers yield chunks of about 1 MB.

use std::ops::Range;

use crate::parse::trim_cell;

#[derive(Clone, Copy)]
pub(crate) struct ChunkRowSpan {
    /// The index of the row's first cell in `CellChunk::bounds`.
    pub first_cell: usize,
    pub cell_count: usize,
    pub line: u64,
}

pub(crate) struct CellChunk {
    pub text: String,
    /// Byte offsets into `text`. Cell `i` spans `bounds[i]..bounds[i + 1] - separator_bytes`.
    pub bounds: Vec<usize>,
    pub separator_bytes: usize,
    /// Whether quoted cells in `text` include their enclosing quotes, which `get_cell_span` must strip.
    pub has_quotes: bool,
    pub rows: Vec<ChunkRowSpan>,
    /// Per-cell flags that are true if a typed format stores the cell as a number. Empty for delimited text.
    pub is_number: Vec<bool>,
    /// The line number of the last row that was skipped because it contained only delimiters.
    pub last_empty_line: Option<u64>,
    /// The non-data rows of a prediction input file, sorted by index. Their entries in `rows` have no cells.
    pub excluded_rows: Vec<ExcludedRow>,
}

/// The reason that a row after the header is excluded from the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExclusionReason {
    Empty,
    Units,
    RepeatedHeader,
    Footer,
    UnreadableImage,
}

impl std::fmt::Display for ExclusionReason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Empty => "the row is empty",
            Self::Units => "the row holds units or a second header (keep_rows=true scores it)",
            Self::RepeatedHeader => "the row repeats the header",
            Self::Footer => "the row holds totals or a note (keep_rows=true scores it)",
            Self::UnreadableImage => "the image cannot be decoded",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ExcludedRow {
    /// The index of the excluded row in `CellChunk::rows`.
    pub index: usize,
    pub original: ChunkRowSpan,
    pub reason: ExclusionReason,
}

impl Default for CellChunk {
    fn default() -> Self {
        Self {
            text: String::new(),
            bounds: vec![0],
            separator_bytes: 0,
            has_quotes: false,
            rows: Vec::new(),
            is_number: Vec::new(),
            last_empty_line: None,
            excluded_rows: Vec::new(),
        }
    }
}

impl CellChunk {
    /// Returns the trimmed cell, or an empty string if `column` is past the end of `row`.
    #[inline(always)]
    pub fn get_cell(&self, row: &ChunkRowSpan, column: usize) -> &str {
        trim_cell(&self.text[self.get_cell_span(row, column)])
    }

    /// Returns the byte range of the untrimmed cell in `text`.
    #[inline(always)]
    pub fn get_cell_span(&self, row: &ChunkRowSpan, column: usize) -> Range<usize> {
        if column >= row.cell_count {
            return 0..0;
        }
        let (start, end) =
            (self.bounds[row.first_cell + column], self.bounds[row.first_cell + column + 1] - self.separator_bytes);
        if self.has_quotes && self.text.as_bytes()[start] == b'"' { start + 1..end - 1 } else { start..end }
    }

    pub fn iter_column(&self, column: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.rows.iter().map(
            #[inline(always)]
            move |row| self.get_cell(row, column),
        )
    }

    pub fn iter_cells<'a>(
        &'a self,
        row: &'a ChunkRowSpan,
    ) -> impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator {
        (0..row.cell_count).map(|column| self.get_cell(row, column))
    }

    /// Returns the cell count of `row` without trailing empty cells. A cell of only `,` and `;` is treated as empty.
    pub fn get_trimmed_cell_count(&self, row: &ChunkRowSpan) -> usize {
        self.iter_cells(row)
            .rposition(|cell| !cell.bytes().all(|byte| matches!(byte, b',' | b';')))
            .map_or(0, |last| last + 1)
    }

    pub fn count_non_empty_cells(&self, row: &ChunkRowSpan) -> usize {
        self.iter_cells(row).take(self.get_trimmed_cell_count(row)).filter(|cell| !cell.is_empty()).count()
    }

    /// Terminates the current cell by appending `text.len()` to `bounds`.
    pub fn end_cell(&mut self) {
        self.bounds.push(self.text.len());
    }

    /// Calls [`CellChunk::end_cell`] and records `is_number` for the cell, for typed formats.
    pub fn end_typed_cell(&mut self, is_number: bool) {
        self.is_number.push(is_number);
        self.end_cell();
    }

    pub fn is_typed_number(&self, row: &ChunkRowSpan, column: usize) -> bool {
        column < row.cell_count && self.is_number.get(row.first_cell + column) == Some(&true)
    }

    /// Iterates over the source row spans, using `ExcludedRow::original` for excluded rows.
    pub fn iter_original_rows(&self) -> impl Iterator<Item = &ChunkRowSpan> {
        let mut excluded = self.excluded_rows.iter().peekable();
        let rows = self.rows.iter().enumerate();
        rows.map(move |(index, row)| excluded.next_if(|next| next.index == index).map_or(row, |next| &next.original))
    }

    /// Appends a row that consists of the cells added since the previous row.
    pub fn end_row(&mut self, line: u64) {
        let first_cell_index = self.rows.last().map_or(0, |row| row.first_cell + row.cell_count);
        self.rows.push(ChunkRowSpan {
            first_cell: first_cell_index,
            cell_count: self.bounds.len() - 1 - first_cell_index,
            line,
        });
    }

    /// Whether the estimated chunk size exceeds 512 KiB, the limit chosen to fit a per-core cache.
    pub fn has_reached_capacity(&self) -> bool {
        self.text.len() + self.bounds.len() * 2 > 1 << 19
    }
}
