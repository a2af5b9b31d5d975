//! Detects repeated header rows, which occur when several exports are concatenated into one file.

use foldhash::HashSet;

use crate::error::{DataError, Result, Warning};
use crate::infer::chunk::{CellChunk, ChunkRowSpan};

pub(super) struct RepeatedHeaderDetector {
    header: Vec<String>,
    names: HashSet<String>,
    /// A lookup table that is true for each byte with which an entry of `names` can start. It filters out most rows.
    is_name_start: [bool; 256],
    repeat_count: usize,
    first_line: Option<u64>,
}

/// Strips quotes and a byte-order mark from `cell`. Each concatenated export may start with a byte-order mark.
fn strip_bom_and_quotes(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim_matches('"')
}

fn get_first_byte(cell: &str) -> usize {
    cell.bytes().next().map_or(0, usize::from)
}

impl RepeatedHeaderDetector {
    /// Returns `None` if `header` has one column or duplicate names, because a data row could then match `header`.
    pub fn from_header(header: Vec<String>) -> Option<Self> {
        let (names, mut is_name_start) = (HashSet::from_iter(header.clone()), [false; 256]);
        header
            .iter()
            .map(String::as_str)
            .chain(["\u{feff}"])
            .for_each(|name| is_name_start[get_first_byte(name)] = true);
        (names.len() == header.len() && header.len() > 1).then_some(Self {
            header,
            names,
            is_name_start,
            repeat_count: 0,
            first_line: None,
        })
    }

    /// Returns the line numbers of the rows in `chunk` that equal the header row.
    pub fn find_repeated_header_lines(&mut self, chunk: &CellChunk) -> Result<Vec<u64>> {
        let cells = |row| {
            (0..self.header.len()).map(|column| strip_bom_and_quotes(chunk.get_cell(row, column))).collect::<Vec<_>>()
        };
        let starts_with_name = |row: &&ChunkRowSpan| {
            let first = chunk.get_cell(row, 0);
            self.is_name_start[get_first_byte(first)]
                && self.names.contains(strip_bom_and_quotes(first))
                && self.names.contains(strip_bom_and_quotes(chunk.get_cell(row, 1)))
        };
        let mut lines = Vec::new();
        for row in chunk.rows.iter().filter(starts_with_name) {
            let cells = cells(row);
            if cells == self.header {
                lines.push(row.line);
            } else if cells.len() > 2
                && self.names.iter().map(String::as_str).collect::<HashSet<_>>() == HashSet::from_iter(cells)
            {
                let detail = format!(
                    "Line {} is the header again, with its columns in another order. Give all parts of the file one order, or give keep_rows=true if that line is data.",
                    row.line
                );
                return Err(DataError::new_invalid("repeated_header", detail)
                    .with_line(row.line)
                    .with_field("keep_rows"));
            }
        }
        if let Some(&line) = lines.first() {
            (self.repeat_count, self.first_line) = (self.repeat_count + lines.len(), self.first_line.or(Some(line)));
        }
        Ok(lines)
    }

    pub fn get_warning(&self) -> Option<Warning> {
        let line = self.first_line?;
        let detail =
            format!("{} row(s), the first on line {line}, repeat the header and were left out.", self.repeat_count);
        Some(Warning::new("repeated_header", detail).with_line(line))
    }
}
