//! Extracts a table from the rows of delimited text or of a worksheet.

use super::ParsedTable;
use super::exclusions::RowExclusions;
use super::repeats::RepeatedHeaderDetector;
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::infer::chunk::{CellChunk, ChunkRowSpan, ExclusionReason};
use crate::infer::{DecimalDefault, ParseContext, TableBuilder, footer, header};
use crate::options::ReadAs;

pub(super) struct SheetParser<'a> {
    context: &'a ParseContext<'a>,
    columns: TableBuilder<'a>,
    /// Whether the table has a header row, or `None` until the first chunk has been read.
    has_header: Option<bool>,
    /// The last two chunks, which are buffered because they may contain the footer.
    pending_chunks: Vec<CellChunk>,
    repeated_headers: Option<RepeatedHeaderDetector>,
    short_row_count: usize,
    first_short_line: u64,
    exclusions: RowExclusions,
    /// The line number of the last line that contains only delimiters.
    last_empty_line: Option<u64>,
    /// Whether a header with one cell fewer than the data rows may indicate a column of row names.
    pub allows_row_names: bool,
    warnings: Vec<Warning>,
}

impl<'a> SheetParser<'a> {
    pub fn new(context: &'a ParseContext<'a>, decimal_default: DecimalDefault) -> Self {
        let mut columns = TableBuilder::new(context);
        columns.decimal_default = decimal_default;
        Self {
            context,
            columns,
            has_header: None,
            pending_chunks: Vec::new(),
            repeated_headers: None,
            short_row_count: 0,
            first_short_line: 0,
            exclusions: RowExclusions::new(decimal_default != DecimalDefault::Native),
            last_empty_line: None,
            allows_row_names: false,
            warnings: Vec::new(),
        }
    }

    /// Appends the rows of `chunks` to the table. `chunks` must contain no empty rows.
    pub fn push_chunks(&mut self, chunks: Vec<CellChunk>) -> Result<()> {
        self.last_empty_line = chunks.iter().map(|chunk| chunk.last_empty_line).fold(self.last_empty_line, Option::max);
        let mut chunks: Vec<CellChunk> =
            self.pending_chunks.drain(..).chain(chunks).filter(|chunk| !chunk.rows.is_empty()).collect();
        if let (None, Some(first)) = (self.has_header, chunks.first_mut()) {
            self.read_header(first)?;
        }
        self.pending_chunks = chunks.split_off(chunks.len().saturating_sub(2));
        self.process_chunks(chunks)
    }

    fn read_header(&mut self, chunk: &mut CellChunk) -> Result<()> {
        if let Some(row) = chunk.rows.iter().find(|row| {
            row.cell_count > self.context.limits.max_column_count
                && chunk.get_trimmed_cell_count(row) > self.context.limits.max_column_count
        }) {
            let mut error =
                self.context.check_shape(1, row.cell_count).expect_err("the row is too wide").with_line(row.line);
            error.detail += " If the file has line ends, send it with `curl --data-binary`: `curl -d` strips them.";
            return Err(error);
        }
        header::strip_header_marker(chunk);
        let table_header =
            header::find_header(chunk, self.context.options, &self.context.cell_format, self.allows_row_names)?;
        table_header.names.into_iter().try_for_each(|name| self.columns.add_column(name))?;
        let table = &chunk.rows[table_header.skipped_row_count.saturating_sub(1)..];
        let is_spaced =
            |pair: &[ChunkRowSpan]| pair[1].line == self.exclusions.get_next_line_number(chunk, &pair[0]) + 1;
        self.exclusions.is_double_spaced = table.len() > 2 && table.windows(2).take(20).all(is_spaced);
        if let Some(header) = table_header.skipped_row_count.checked_sub(1).map(|index| chunk.rows[index]) {
            self.exclusions.next_line = Some(self.exclusions.get_next_line_number(chunk, &header));
            let cells = (0..self.columns.names.len() - usize::from(table_header.has_row_names))
                .map(|column| chunk.text[chunk.get_cell_span(&header, column)].to_owned());
            self.columns.original_names =
                Some(table_header.has_row_names.then(String::new).into_iter().chain(cells).collect());
        }
        chunk.rows.drain(..table_header.skipped_row_count);
        self.exclusions
            .reasons_by_line
            .extend(table_header.unit_lines.iter().map(|&line| (line, ExclusionReason::Units)));
        self.has_header = Some(table_header.original_names.is_some());
        self.repeated_headers = table_header
            .original_names
            .filter(|_| self.context.options.excludes_non_data_rows())
            .and_then(RepeatedHeaderDetector::from_header);
        self.warnings = table_header.warnings;
        Ok(())
    }

    fn process_chunks(&mut self, mut chunks: Vec<CellChunk>) -> Result<()> {
        let width = self.columns.names.len();
        for chunk in &mut chunks {
            if let Some(repeated_headers) = &mut self.repeated_headers {
                self.exclusions.reasons_by_line.extend(
                    repeated_headers
                        .find_repeated_header_lines(chunk)?
                        .into_iter()
                        .map(|line| (line, ExclusionReason::RepeatedHeader)),
                );
            }
            self.exclusions.apply_to_chunk(chunk, self.context)?;
            for row in chunk.rows.iter().filter(|row| row.cell_count > 0) {
                if row.cell_count > width && chunk.get_trimmed_cell_count(row) > width {
                    header::check_escaped_delimiter(chunk, row)?;
                    let (line, cell_count) = (row.line, chunk.get_trimmed_cell_count(row));
                    let detail = format!(
                        "Line {line} has {cell_count} cells, but the table has {width} columns; the last cell is {}. Quote cells that hold the delimiter, or give the right `delimiter`.",
                        format_excerpt(chunk.get_cell(row, cell_count - 1))
                    );
                    return Err(DataError::new_invalid("too_many_cells", detail).with_line(line));
                }
                if row.cell_count < width {
                    self.first_short_line = if self.short_row_count == 0 { row.line } else { self.first_short_line };
                    self.short_row_count += 1;
                }
            }
        }
        self.columns.append_chunks(&chunks)
    }

    pub fn finish_sheet(mut self, read_as: ReadAs) -> Result<ParsedTable<'a>> {
        if self.has_header.is_none() {
            self.read_header(&mut CellChunk::default())?;
        }
        let last_chunks = std::mem::take(&mut self.pending_chunks);
        if self.context.options.excludes_non_data_rows() {
            let footer = footer::find_footer(&last_chunks, self.columns.names.len());
            self.exclusions
                .reasons_by_line
                .extend(footer.iter().filter_map(|warning| Some((warning.line?, ExclusionReason::Footer))));
            self.warnings.extend(footer);
        }
        self.process_chunks(last_chunks)?;
        if let (true, Some(line)) = (self.context.options.is_scoring(), self.last_empty_line) {
            let mut trailing = CellChunk::default();
            self.exclusions.insert_empty_rows(&mut trailing, line + 1, self.context)?;
            self.columns.append_chunks(&[trailing])?;
        }
        self.warnings.extend(self.repeated_headers.as_ref().and_then(RepeatedHeaderDetector::get_warning));
        self.warnings.extend(self.exclusions.get_warning());
        if self.short_row_count > 0 {
            let (count, line) = (self.short_row_count, self.first_short_line);
            let detail = format!(
                "{count} row(s), the first on line {line}, have fewer cells than the table has columns. The rest were read as missing values."
            );
            self.warnings.push(Warning::new("short_rows", detail).with_line(line));
        }
        let read_as = ReadAs { header: self.has_header, ..read_as };
        Ok(ParsedTable { read_as, warnings: self.warnings, ..ParsedTable::from_columns(self.columns, "") })
    }
}
