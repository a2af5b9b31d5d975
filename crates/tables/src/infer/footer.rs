//! Detects footer rows (totals and notes) at the end of a table.

use super::chunk::{CellChunk, ChunkRowSpan};
use crate::error::{Warning, format_excerpt};
use crate::parse::{CellFormat, ParsedCell, ScalarType};

const MAX_FOOTER_ROWS: usize = 8;
/// The number of preceding rows that a candidate row is compared with.
const CONTEXT_ROWS: usize = 20;
/// The minimum ratio of a cell to every preceding value in its column for the cell to be classified as a total.
const MIN_TOTAL_RATIO: f64 = 5.0;
const TOTAL_LABELS: [&str; 16] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "totaal",
    "totale",
    "total general",
    "total général",
    "合计",
    "总计",
    "合計",
    "総計",
];
/// Labels that identify an average row. Ignored in tables with fewer than `CONTEXT_ROWS` rows.
const AVERAGE_LABELS: [&str; 6] = ["average", "avg", "mean", "median", "mittelwert", "平均"];
/// The labels of statistics rows that follow a row of totals or averages.
const STATISTIC_LABELS: [&str; 10] =
    ["min", "max", "minimum", "maximum", "count", "sd", "std", "stdev", "std dev", "standard deviation"];

pub(crate) fn is_total_label(label: &str) -> bool {
    TOTAL_LABELS.contains(&&*label.trim_end_matches(':').to_lowercase())
}

type ChunkRow<'a> = (&'a CellChunk, &'a ChunkRowSpan);

#[derive(Clone, Copy, PartialEq)]
enum FooterKind {
    Totals,
    Note,
    /// A row that is classified as a footer only if it follows a `Totals` or `Note` row.
    Ambiguous,
}

/// Returns a warning for each footer row in `chunks`, the last chunks of the sheet.
pub(crate) fn find_footer(chunks: &[CellChunk], column_count: usize) -> Vec<Warning> {
    let rows: Vec<ChunkRow> = chunks.iter().flat_map(|chunk| chunk.rows.iter().map(move |row| (chunk, row))).collect();
    let reversed_indices = (1..rows.len()).rev().take(MAX_FOOTER_ROWS);
    let mut footer_rows: Vec<_> =
        reversed_indices.map_while(|index| classify_row(&rows[..index], rows[index], column_count)).collect();
    footer_rows.truncate(
        footer_rows.iter().rposition(|(kind, _)| *kind != FooterKind::Ambiguous).map_or(0, |last_index| last_index + 1),
    );
    footer_rows.into_iter().rev().map(|(_, warning)| warning).collect()
}

/// Whether `row`, which has a total label, is a footer without sum verification: `label_column` is numeric or dates, or
/// the values exceed `MIN_TOTAL_RATIO`. The `totals` module verifies the remaining candidates against column sums.
fn is_non_data_row(preceding_rows: &[ChunkRow], (chunk, row): ChunkRow, label_column: usize) -> bool {
    let default_format = CellFormat::default();
    let get_magnitude =
        |cell: &str| default_format.try_parse_number(cell).map(f64::abs).filter(|value| value.is_finite());
    let is_scalar = |cell: &str| {
        !cell.is_empty()
            && [ScalarType::Number, ScalarType::Date]
                .iter()
                .any(|&scalar| default_format.parse_cell_for_inference(scalar, cell) != ParsedCell::Invalid)
    };
    let context_rows = &preceding_rows[preceding_rows.len().saturating_sub(CONTEXT_ROWS)..];
    if context_rows.iter().filter(|(chunk, row)| is_scalar(chunk.get_cell(row, label_column))).count() * 2
        > context_rows.len()
    {
        return true;
    }
    let numbers = (0..row.cell_count).filter_map(|column| Some((column, get_magnitude(chunk.get_cell(row, column))?)));
    let exceeds_total_ratio = |&(column, total): &(usize, f64)| {
        let mut preceding_values =
            preceding_rows.iter().filter_map(|(chunk, row)| get_magnitude(chunk.get_cell(row, column)));
        preceding_values.all(|value| value * MIN_TOTAL_RATIO <= total)
    };
    preceding_rows.len() >= CONTEXT_ROWS / 2
        && numbers.clone().filter(exceeds_total_ratio).count() * 2 >= numbers.count().max(1)
}

/// Returns the `FooterKind` and warning for `row`, or `None` if `row` is a data row.
fn classify_row(
    preceding_rows: &[ChunkRow],
    (chunk, row): ChunkRow,
    column_count: usize,
) -> Option<(FooterKind, Warning)> {
    let default_format = CellFormat::default();
    let is_text = |cell: &str| {
        default_format.try_parse_number(cell).is_none()
            && default_format.parse_cell_for_inference(ScalarType::Date, cell) == ParsedCell::Invalid
    };
    let (column, label) = chunk.iter_cells(row).enumerate().find(|(_, cell)| !cell.is_empty())?;
    if column_count == 1
        || !is_text(label)
        || preceding_rows.iter().any(|(chunk, row)| chunk.get_cell(row, column) == label)
    {
        return None;
    }
    let name = label.trim_end_matches(':').to_lowercase();
    let is_aggregate = || {
        (is_total_label(label) && is_non_data_row(preceding_rows, (chunk, row), column))
            || (AVERAGE_LABELS.contains(&&*name) && preceding_rows.len() >= CONTEXT_ROWS)
    };
    let context_rows = &preceding_rows[preceding_rows.len().saturating_sub(CONTEXT_ROWS)..];
    let iter_first_cells = || context_rows.iter().map(|(chunk, row)| chunk.get_cell(row, 0));
    let has_colon = |cell: &str| cell.contains([':', '：']);
    let is_caption = has_colon(label) && !iter_first_cells().any(has_colon);
    let has_only_numbers = chunk.count_non_empty_cells(row) > 1 && !chunk.iter_cells(row).skip(column + 1).any(is_text);
    let kind = if has_only_numbers && is_aggregate() {
        FooterKind::Totals
    } else if has_only_numbers && STATISTIC_LABELS.contains(&&*name) {
        FooterKind::Ambiguous
    } else if chunk.count_non_empty_cells(row) > 1 {
        (is_caption && chunk.get_trimmed_cell_count(row) == 2 && column_count > 2).then_some(FooterKind::Note)?
    } else {
        let count_words = |cell: &str| cell.split_whitespace().count();
        let differs_from_data = row.cell_count == 1
            || context_rows.last().is_some_and(|(_, last)| row.line > last.line + 1)
            || iter_first_cells().filter(|cell| is_text(cell)).count() * 2 < context_rows.len()
            || (context_rows.len() == CONTEXT_ROWS
                && iter_first_cells().all(|cell| count_words(cell) < count_words(label)))
            || is_caption;
        (column == 0).then_some(if column_count > 2 && differs_from_data {
            FooterKind::Note
        } else {
            FooterKind::Ambiguous
        })?
    };
    let (code, description) = if kind == FooterKind::Totals {
        ("totals_row", "a row of totals")
    } else {
        ("footer_row", "a note below the table")
    };
    let detail = format!(
        "Line {} ({}) was left out as {description}. To keep it, give keep_rows=true.",
        row.line,
        format_excerpt(label)
    );
    Some((kind, Warning::new(code, detail).with_line(row.line)))
}
