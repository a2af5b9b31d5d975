//! Locates the table in a sheet: title rows, the header row and unit rows.

use foldhash::HashSet;

use super::chunk::{CellChunk, ChunkRowSpan};
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::options::ReadOptions;
use crate::parse::{CellFormat, ParsedCell, ScalarType, normalize_text};

/// Keywords that identify a unit row if one occurs in a number column, even in a table with one number column.
const UNIT_KEYWORDS: [&str; 20] = [
    "kg", "g", "mg", "lb", "mm", "cm", "m", "km", "s", "ms", "min", "days", "years", "°C", "%", "$", "€", "USD", "EUR",
    "float",
];
const SAMPLE_ROWS: usize = 120;
/// The name of the row-name column. Header names are trimmed, so the leading space prevents a collision.
pub(crate) const ROW_NAMES_COLUMN: &str = " row names";

pub(crate) struct TableHeader {
    pub names: Vec<String>,
    /// The header cells before deduplication, or `None` if the file has no header.
    pub original_names: Option<Vec<String>>,
    /// The number of rows up to and including the header.
    pub skipped_row_count: usize,
    /// The line numbers of the unit rows and secondary header rows that follow the header.
    pub unit_lines: Vec<u64>,
    /// Whether the first cell of each data row is a row name without a header cell, as in R's `write.table` output.
    pub has_row_names: bool,
    pub warnings: Vec<Warning>,
}

/// The result of header detection on the sampled rows. The variant payload is a row index.
#[derive(Clone, Copy)]
enum HeaderDetection {
    Found(usize),
    /// The table has only string cells, and the row at this index is assumed to be the header.
    Presumed(usize),
    /// The row at this index can be either a header or a data row.
    Ambiguous(usize),
    Absent,
}

/// The first `SAMPLE_ROWS` rows of a sheet and their majority column types, used for header detection.
struct HeaderSample<'a> {
    chunk: &'a CellChunk,
    rows: &'a [ChunkRowSpan],
    cell_format: &'a CellFormat,
    typed_columns: Vec<(usize, ScalarType)>,
    median_non_empty_count: usize,
}

/// Detects the header in `chunk`, which must be the first chunk of the sheet with empty rows removed.
pub(crate) fn find_header(
    chunk: &CellChunk,
    options: &ReadOptions,
    cell_format: &CellFormat,
    allows_row_names: bool,
) -> Result<TableHeader> {
    if chunk.rows.is_empty() {
        return Err(DataError::new_invalid(
            "empty_file",
            "The file is empty. Send it as the body: curl --data-binary @FILE.",
        ));
    }
    let sample = HeaderSample::new(chunk, cell_format);
    let expected: HashSet<&str> = options.expected.iter().map(|column| column.name.as_str()).collect();
    let matching_row = sample
        .rows
        .iter()
        .position(|row| chunk.iter_cells(row).filter(|cell| expected.contains(cell)).count() * 2 > expected.len());
    let is_positional = |name: &&str| name.strip_prefix("col").is_some_and(|number| number.parse::<u32>().is_ok());
    let hint = options.get_hints().and_then(|hints| hints.header);
    let row_index = match (sample.detect_header(), options.header.or(hint)) {
        _ if options.header == Some(false) => None,
        _ if matching_row.is_some() => matching_row,
        // Treat a single row as data if all expected column names are positional (`col1`, `col2`, ...).
        (_, None) if sample.rows.len() == 1 && !expected.is_empty() && expected.iter().all(is_positional) => None,
        (HeaderDetection::Found(row_index), _) => Some(row_index),
        (_, Some(false)) | (HeaderDetection::Absent, None) => None,
        (HeaderDetection::Absent, Some(true)) => Some(sample.find_first_dense_row()),
        (HeaderDetection::Presumed(row_index), _) | (HeaderDetection::Ambiguous(row_index), Some(true)) => {
            Some(row_index)
        }
        (HeaderDetection::Ambiguous(row_index), None) => {
            let line = sample.rows[row_index].line;
            let detail =
                format!("Line {line} could be column names or data. Say which with header=true or header=false.");
            return Err(DataError::new_invalid("ambiguous_header", detail).with_line(line).with_field("header"));
        }
    };
    let Some(row_index) = row_index else {
        let width = sample
            .rows
            .iter()
            .map(|row| chunk.get_trimmed_cell_count(row).min(sample.rows[0].cell_count))
            .max()
            .unwrap_or(0);
        return Ok(TableHeader {
            names: deduplicate_column_names(std::iter::repeat_n("", width)),
            original_names: None,
            skipped_row_count: 0,
            unit_lines: Vec::new(),
            has_row_names: false,
            warnings: Vec::new(),
        });
    };
    let (row, following_rows) = (&sample.rows[row_index], &sample.rows[row_index + 1..]);
    if row_index > 0 {
        check_escaped_delimiter(chunk, row)?;
    }
    // Include trailing unnamed columns that most rows populate. Other extra cells are rejected during row validation.
    let is_used = |&width: &usize| {
        following_rows.iter().filter(|row| chunk.get_trimmed_cell_count(row) >= width).count() * 2
            > following_rows.len()
    };
    let width = (chunk.get_trimmed_cell_count(row) + 1..=row.cell_count)
        .take_while(is_used)
        .last()
        .unwrap_or(chunk.get_trimmed_cell_count(row));
    let unit_row_count = following_rows
        .iter()
        .take(2)
        .take_while(|row| options.excludes_non_data_rows() && sample.is_unit_row(row))
        .count();
    let create_warning = |code, rows: &[ChunkRowSpan], description: &str| {
        let first = rows.first()?;
        let text = format_excerpt(chunk.iter_cells(first).find(|cell| !cell.is_empty()).unwrap_or(""));
        let detail = format!(
            "{} row(s) from line {} ({text}) were left out as {description}. The header is line {}.",
            rows.len(),
            first.line,
            row.line
        );
        Some(Warning::new(code, detail).with_line(first.line))
    };
    let title_warning = create_warning("title_rows", &sample.rows[..row_index], "titles above the table");
    let warnings = title_warning
        .into_iter()
        .chain(create_warning("units_row", &following_rows[..unit_row_count], "units or further names"))
        .collect();
    let has_row_names = allows_row_names && sample.has_row_names(row_index);
    let cells = has_row_names.then_some("").into_iter().chain(chunk.iter_cells(row).take(width));
    let original_names: Vec<String> = cells.map(String::from).collect();
    let mut names = deduplicate_column_names(chunk.iter_cells(row).take(width));
    if has_row_names {
        names.insert(0, ROW_NAMES_COLUMN.into());
    }
    Ok(TableHeader {
        names,
        original_names: Some(original_names),
        skipped_row_count: row_index + 1,
        unit_lines: following_rows[..unit_row_count].iter().map(|row| row.line).collect(),
        has_row_names,
        warnings,
    })
}

/// Returns a `too_many_cells` error if a backslash precedes a delimiter in `row`, a row with excess cells.
pub(crate) fn check_escaped_delimiter(chunk: &CellChunk, row: &ChunkRowSpan) -> Result<()> {
    if !chunk.iter_cells(row).rev().skip(1).any(|cell| cell.ends_with('\\')) {
        return Ok(());
    }
    let detail = format!(
        "Line {} has a backslash before a delimiter, which is not read as an escape. Export the file with quotes around such cells.",
        row.line
    );
    Err(DataError::new_invalid("too_many_cells", detail).with_line(row.line))
}

/// Removes the `#` from a header such as `# a b c`, which NumPy's `savetxt` writes.
pub(crate) fn strip_header_marker(chunk: &mut CellChunk) {
    let comment_count = chunk.rows.iter().take_while(|row| chunk.get_cell(row, 0) == "#").count();
    let (Some(index), Some(next)) = (comment_count.checked_sub(1), chunk.rows.get(comment_count)) else { return };
    let is_numeric = chunk.iter_cells(next).all(|cell| CellFormat::default().try_parse_number(cell).is_some());
    let is_widest = chunk.rows[comment_count..].iter().all(|row| row.cell_count < chunk.rows[index].cell_count);
    if is_numeric && is_widest && chunk.rows[index].cell_count == next.cell_count + 1 {
        chunk.rows.drain(..index);
        chunk.rows[0].first_cell += 1;
        chunk.rows[0].cell_count -= 1;
    }
}

impl<'a> HeaderSample<'a> {
    fn new(chunk: &'a CellChunk, cell_format: &'a CellFormat) -> Self {
        let rows = &chunk.rows[..chunk.rows.len().min(SAMPLE_ROWS)];
        let body = &rows[rows.len() / 2..];
        let mut non_empty_counts: Vec<_> = body.iter().map(|row| chunk.count_non_empty_cells(row)).collect();
        non_empty_counts.sort_unstable();
        let mut sample = Self {
            chunk,
            rows,
            cell_format,
            typed_columns: Vec::new(),
            median_non_empty_count: non_empty_counts[non_empty_counts.len() / 2],
        };
        for column in 0..body.iter().map(|row| row.cell_count).max().unwrap_or(0) {
            let is_majority_type = |&scalar: &ScalarType| {
                let votes = body.iter().map(|row| match sample.parse_cell(row, column, scalar) {
                    ParsedCell::Missing => 0,
                    ParsedCell::Invalid => -1,
                    _ => 1,
                });
                votes.sum::<i32>() > 0
            };
            if let Some(scalar) = [ScalarType::Number, ScalarType::Date].into_iter().find(is_majority_type) {
                sample.typed_columns.push((column, scalar));
            }
        }
        sample
    }

    fn parse_cell(&self, row: &ChunkRowSpan, column: usize, scalar: ScalarType) -> ParsedCell {
        self.cell_format.parse_cell_for_inference(scalar, self.chunk.get_cell(row, column))
    }

    /// Parses the cells of `row` in `typed_columns`. Returns the valid values and the count of invalid cells.
    fn parse_typed_cells(&self, row: &ChunkRowSpan) -> (Vec<f64>, usize) {
        let (mut values, mut text_count) = (Vec::new(), 0);
        for &(column, scalar) in &self.typed_columns {
            match self.parse_cell(row, column, scalar) {
                ParsedCell::Unambiguous(value)
                | ParsedCell::Only(_, value)
                | ParsedCell::Ambiguous(value, _)
                | ParsedCell::Code(value) => values.push(value),
                ParsedCell::Invalid => text_count += 1,
                ParsedCell::Missing => {}
            }
        }
        (values, text_count)
    }

    fn is_dense_row(&self, row: &ChunkRowSpan) -> bool {
        self.chunk.count_non_empty_cells(row) * 2 > self.median_non_empty_count
    }

    fn find_first_dense_row(&self) -> usize {
        let is_title = |row_index: usize| {
            let row = &self.rows[row_index];
            self.chunk.get_trimmed_cell_count(row) < self.median_non_empty_count
                && self.rows.get(row_index + 1).is_some_and(|next| next.line > row.line + 1)
        };
        let is_comment =
            |row: &ChunkRowSpan| ["# ", "//"].iter().any(|prefix| self.chunk.get_cell(row, 0).starts_with(prefix));
        let is_candidate =
            |row: &ChunkRowSpan| self.is_dense_row(row) && (self.median_non_empty_count == 1 || !is_comment(row));
        (0..self.rows.len()).find(|&row_index| is_candidate(&self.rows[row_index]) && !is_title(row_index)).unwrap_or(0)
    }

    /// Whether the cell of `row` in `column` occurs again in a later row.
    fn is_cell_repeated_in_later_rows(&self, row: &ChunkRowSpan, column: usize) -> bool {
        let cell = self.chunk.get_cell(row, column);
        !cell.is_empty()
            && self.rows.iter().any(|other| other.line > row.line && self.chunk.get_cell(other, column) == cell)
    }

    /// Detects the header of an all-string table. Returns `Ambiguous` if the candidate row's cells recur in data rows.
    fn detect_string_header(&self) -> HeaderDetection {
        let row_index = self.find_first_dense_row();
        let (row, following_rows) = (&self.rows[row_index], &self.rows[row_index + 1..]);
        let repeated_count =
            (0..row.cell_count).filter(|&column| self.is_cell_repeated_in_later_rows(row, column)).count();
        // Concatenated exports repeat the entire header row, so only a partial match is evidence of a data row.
        let count_matches = |other: &ChunkRowSpan| {
            self.chunk
                .iter_cells(row)
                .zip(self.chunk.iter_cells(other))
                .filter(|(a, b)| a == b && !a.is_empty())
                .count()
        };
        let non_empty_count = self.chunk.count_non_empty_cells(row);
        let has_partial_match = following_rows.iter().any(|other| (1..non_empty_count).contains(&count_matches(other)));
        if repeated_count * 2 >= non_empty_count.max(1) && (has_partial_match || non_empty_count == 1) {
            HeaderDetection::Ambiguous(row_index)
        } else {
            HeaderDetection::Presumed(row_index)
        }
    }

    /// Detects a header `1,2,3,4` at `row_index`: `Found` if data rows have strings or non-integers, else `Ambiguous`.
    fn detect_numbered_header(&self, row_index: usize) -> Option<HeaderDetection> {
        let is_numbered = |row: &ChunkRowSpan| {
            (1..).zip(self.chunk.iter_cells(row)).all(|(number, cell): (usize, _)| cell.parse() == Ok(number))
        };
        let (row, following_rows) = (&self.rows[row_index], &self.rows[row_index + 1..]);
        if !is_numbered(row) || following_rows.is_empty() || following_rows.iter().any(is_numbered) {
            return None;
        }
        let has_fraction = |row: &ChunkRowSpan| self.parse_typed_cells(row).0.iter().any(|value| value.fract() != 0.0);
        let has_text = |row: &ChunkRowSpan| {
            self.chunk.iter_cells(row).any(|cell| self.cell_format.try_parse_number(cell).is_none())
        };
        if row.cell_count > 1 && following_rows.iter().all(has_text)
            || row.cell_count >= 4 && following_rows.iter().all(has_fraction)
        {
            Some(HeaderDetection::Found(row_index))
        } else {
            (row.cell_count >= 4).then_some(HeaderDetection::Ambiguous(row_index))
        }
    }

    /// Whether every data row has one more cell than the header at `row_index`, and a unique first cell.
    fn has_row_names(&self, row_index: usize) -> bool {
        let (header, following_rows) = (&self.rows[row_index], &self.rows[row_index + 1..]);
        let names: HashSet<&str> = following_rows.iter().map(|row| self.chunk.get_cell(row, 0)).collect();
        following_rows.iter().all(|row| row.cell_count == header.cell_count + 1)
            && following_rows.iter().any(|row| self.chunk.get_trimmed_cell_count(row) == row.cell_count)
            && names.len() == following_rows.len()
    }

    fn detect_header(&self) -> HeaderDetection {
        let is_data = |row: &ChunkRowSpan| {
            let (values, text_count) = self.parse_typed_cells(row);
            values.len() > text_count && self.is_dense_row(row)
        };
        // A single line is treated as a header, so that a file stripped of its line ends fails with `no_rows`.
        let Some(first_data_index) = self.rows.iter().position(is_data).filter(|_| self.rows.len() > 1) else {
            return self.detect_string_header();
        };
        // Rank header candidates by non-empty cell count, then by a preceding empty line, then by lowest row index.
        let follows_empty_line =
            |row_index: usize| row_index > 0 && self.rows[row_index].line > self.rows[row_index - 1].line + 1;
        let text_rows = (0..first_data_index).filter(|&row_index| self.parse_typed_cells(&self.rows[row_index]).1 > 0);
        let rank = |&row_index: &usize| {
            (
                self.chunk.count_non_empty_cells(&self.rows[row_index]),
                follows_empty_line(row_index),
                std::cmp::Reverse(row_index),
            )
        };
        // A header can also start with `#`, so exclude a comment row only if another candidate is a complete header.
        let is_comment = |&row_index: &usize| {
            let row = &self.rows[row_index];
            let first = self.chunk.get_cell(row, 0);
            let is_name = first.len() > 1
                && !first.contains(' ')
                && self.chunk.get_trimmed_cell_count(row) == self.median_non_empty_count;
            first.starts_with("//") || (first.starts_with('#') && !is_name)
        };
        let is_complete = |&row_index: &usize| {
            let row = &self.rows[row_index];
            self.chunk.get_trimmed_cell_count(row) >= self.median_non_empty_count
                && self.chunk.count_non_empty_cells(row) + 1 >= self.median_non_empty_count
                && !self.has_unit_cells(row)
        };
        let uncommented = text_rows.clone().filter(|row_index| !is_comment(row_index)).max_by_key(rank);
        let best_candidate = uncommented.filter(is_complete).or_else(|| text_rows.max_by_key(rank));
        let row = &self.rows[first_data_index];
        if best_candidate.is_none_or(|row_index| !self.is_dense_row(&self.rows[row_index])) {
            if self.is_numeric_header(first_data_index) {
                return HeaderDetection::Found(first_data_index);
            } else if let Some(evidence) = self.detect_numbered_header(first_data_index) {
                return evidence;
            }
        }
        if let Some(row_index) = best_candidate {
            return HeaderDetection::Found(row_index);
        }
        let has_unnamed_index = self
            .rows
            .iter()
            .enumerate()
            .all(|(row_index, row)| self.chunk.get_cell(row, 0).is_empty() == (row_index == 0));
        let has_title = self.rows[..first_data_index]
            .iter()
            .any(|row| self.chunk.count_non_empty_cells(row) == 1 && self.parse_typed_cells(row).0.is_empty());
        if has_unnamed_index {
            HeaderDetection::Ambiguous(0)
        } else if self.parse_typed_cells(row).1 > 0 || has_title {
            HeaderDetection::Ambiguous(self.find_first_dense_row())
        } else {
            HeaderDetection::Absent
        }
    }

    /// Whether the row at `row_index` is monotonic (years, wavelengths or indices) and over 75% of later rows are not.
    fn is_numeric_header(&self, row_index: usize) -> bool {
        let is_header_like = |row: &ChunkRowSpan| {
            let (values, text_count) = self.parse_typed_cells(row);
            let is_monotonic = values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b);
            let are_years = values.iter().all(|year| year.fract() == 0.0 && (1800.0..2200.0).contains(year));
            let are_indices =
                values.len() >= 3 && values.iter().enumerate().all(|(index, &value)| value == index as f64);
            is_monotonic
                && ((are_years && values.len() + text_count >= 2)
                    || are_indices
                    || values.len() >= 8
                    || (text_count > 0 && values.len() >= 3))
        };
        let following_rows = &self.rows[row_index + 1..];
        is_header_like(&self.rows[row_index])
            && following_rows.iter().filter(|row| is_header_like(row)).count() * 4 < following_rows.len()
    }

    /// Whether `row` contains a unit cell: only symbols, such as `$`, or a bracketed string, such as `(kg)`.
    fn has_unit_cells(&self, row: &ChunkRowSpan) -> bool {
        let is_symbol = |cell: &str| !cell.is_empty() && !cell.contains(char::is_alphanumeric);
        self.chunk.iter_cells(row).any(|cell| is_symbol(cell) || cell.starts_with(['(', '[']))
    }

    /// Whether `row` is a unit row or a secondary survey header: it has no numbers and no cell repeated in data rows.
    fn is_unit_row(&self, row: &ChunkRowSpan) -> bool {
        let (values, text_count) = self.parse_typed_cells(row);
        if !values.is_empty()
            || (0..row.cell_count)
                .any(|column| self.is_cell_repeated_in_later_rows(row, column) && !self.is_typed_column(column))
        {
            return false;
        }
        let following_rows = || self.rows.iter().filter(|other| other.line > row.line);
        let is_non_empty = |&column: &usize| !self.chunk.get_cell(row, column).is_empty();
        let labels: Vec<usize> =
            (0..row.cell_count).filter(is_non_empty).filter(|&column| !self.is_typed_column(column)).collect();
        if text_count > 0 {
            let is_text =
                |&&(column, scalar): &&(usize, ScalarType)| self.parse_cell(row, column, scalar) == ParsedCell::Invalid;
            let has_repeated_text = self
                .typed_columns
                .iter()
                .filter(is_text)
                .any(|&(column, _)| self.is_cell_repeated_in_later_rows(row, column));
            let is_unit_keyword = |&(column, _): &(usize, ScalarType)| {
                let cell = self.chunk.get_cell(row, column);
                cell.contains("Response") || UNIT_KEYWORDS.contains(&cell.trim_matches(['(', ')', '[', ']']))
            };
            let has_no_label = labels.is_empty() && self.median_non_empty_count > 2;
            return !has_repeated_text
                && (text_count >= 2 || has_no_label || self.typed_columns.iter().any(is_unit_keyword));
        }
        // `row` has no text in typed columns. Require categorical label columns and a number in every data row.
        let is_categorical = |&column: &usize| {
            let distinct: HashSet<&str> = following_rows().map(|other| self.chunk.get_cell(other, column)).collect();
            distinct.len() * 2 <= following_rows().count()
        };
        let distinct_labels: HashSet<&str> = labels.iter().map(|&column| self.chunk.get_cell(row, column)).collect();
        let is_only_row_without_numbers = following_rows().all(|other| !self.parse_typed_cells(other).0.is_empty());
        // A single label can be a rare category, so require multiple labels, a `Response` label or a unit cell.
        let is_secondary_header = |&column: &usize| self.chunk.get_cell(row, column).contains("Response");
        (labels.len() > 1 || labels.iter().any(is_secondary_header) || (!labels.is_empty() && self.has_unit_cells(row)))
            && following_rows().count() > 1
            && labels.iter().all(is_categorical)
            && (is_only_row_without_numbers || distinct_labels.len() < labels.len())
    }

    fn is_typed_column(&self, column: usize) -> bool {
        self.typed_columns.binary_search_by_key(&column, |&(typed_column, _)| typed_column).is_ok()
    }
}

/// Returns unique column names for `cells`. Empty names become `col1`, `col2`, ...; duplicates are suffixed `_2`, `_3`.
pub fn deduplicate_column_names<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<String> {
    let original_names: Vec<String> = cells.map(|cell| normalize_text(cell).into_owned()).collect();
    let reserved: HashSet<&str> = original_names.iter().map(String::as_str).collect();
    let mut name_counts = foldhash::HashMap::<String, usize>::default();
    let create_unique_name = |(index, cell): (usize, &String)| {
        let base = if cell.is_empty() { format!("col{}", index + 1) } else { cell.clone() };
        let count = name_counts.entry(base.clone()).or_default();
        if *count == 0 && (!cell.is_empty() || !reserved.contains(base.as_str())) {
            *count = 1;
            return base;
        }
        loop {
            *count = (*count + 1).max(2);
            let candidate = format!("{base}_{count}");
            if !reserved.contains(candidate.as_str()) {
                return candidate;
            }
        }
    };
    original_names.iter().enumerate().map(create_unique_name).collect()
}
