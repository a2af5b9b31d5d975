//! Handles a sheet's non-data rows. An upload drops non-data rows. A file to be scored retains each non-data or
//! empty row at its index, so that the output has one row for each input row.

use std::collections::BTreeMap;

use super::delimited::count_line_ends;
use crate::error::{Result, Warning};
use crate::infer::ParseContext;
use crate::infer::chunk::{CellChunk, ChunkRowSpan, ExcludedRow, ExclusionReason};

#[derive(Default)]
pub(super) struct RowExclusions {
    /// Maps the line number of each row that is pending exclusion to the exclusion reason.
    pub reasons_by_line: BTreeMap<u64, ExclusionReason>,
    /// The line number after the last processed row, or `None` before the first row.
    pub next_line: Option<u64>,
    /// Whether line numbers include line breaks embedded in cells, as in delimited text.
    pub counts_cell_line_ends: bool,
    /// Whether every row is followed by an empty line. If true, empty lines are not counted as rows.
    pub is_double_spaced: bool,
    first_empty_line: Option<u64>,
}

impl RowExclusions {
    pub fn new(counts_cell_line_ends: bool) -> Self {
        Self { counts_cell_line_ends, ..Self::default() }
    }

    pub fn get_next_line_number(&self, chunk: &CellChunk, row: &ChunkRowSpan) -> u64 {
        // Cells can contain embedded line breaks only if `chunk.separator_bytes` is 0.
        let has_line_ends = self.counts_cell_line_ends && chunk.separator_bytes == 0;
        let cells = chunk.bounds[row.first_cell]..chunk.bounds[row.first_cell + row.cell_count];
        row.line + 1 + if has_line_ends { count_line_ends(chunk.text.as_bytes(), cells) } else { 0 }
    }

    pub fn apply_to_chunk(&mut self, chunk: &mut CellChunk, context: &ParseContext) -> Result<()> {
        if !context.options.is_scoring() {
            if !self.reasons_by_line.is_empty() {
                chunk.rows.retain(|row| self.reasons_by_line.remove(&row.line).is_none());
            }
            return Ok(());
        }
        for row in std::mem::take(&mut chunk.rows) {
            self.insert_empty_rows(chunk, row.line, context)?;
            self.next_line = Some(self.get_next_line_number(chunk, &row));
            match self.reasons_by_line.remove(&row.line) {
                Some(reason) => push_excluded_row(chunk, row, reason),
                None => chunk.rows.push(row),
            }
        }
        Ok(())
    }

    /// Appends an empty row to `chunk` for each line between the last row and `end_line`.
    pub fn insert_empty_rows(&mut self, chunk: &mut CellChunk, end_line: u64, context: &ParseContext) -> Result<()> {
        let lines = self.next_line.unwrap_or(end_line)..end_line;
        if lines.is_empty() || self.is_double_spaced {
            return Ok(());
        }
        let row_count = (lines.end - lines.start) as usize + chunk.rows.len();
        context.limits.check_shape(row_count, context.options.expected.len())?;
        let bytes_per_row = size_of::<ChunkRowSpan>() + size_of::<ExcludedRow>() + 8 * context.options.expected.len();
        context.limits.check_memory(row_count.saturating_mul(bytes_per_row), "a file's empty rows")?;
        self.first_empty_line.get_or_insert(lines.start);
        lines.for_each(|line| {
            push_excluded_row(chunk, ChunkRowSpan { first_cell: 0, cell_count: 0, line }, ExclusionReason::Empty)
        });
        Ok(())
    }

    pub fn get_warning(&self) -> Option<Warning> {
        let line = self.first_empty_line?;
        let detail = format!("Rows whose cells are all empty, the first on line {line}, have no prediction.");
        Some(Warning::new("empty_rows", detail).with_line(line))
    }
}

fn push_excluded_row(chunk: &mut CellChunk, original: ChunkRowSpan, reason: ExclusionReason) {
    chunk.excluded_rows.push(ExcludedRow { index: chunk.rows.len(), original, reason });
    chunk.rows.push(ChunkRowSpan { cell_count: 0, ..original });
}
