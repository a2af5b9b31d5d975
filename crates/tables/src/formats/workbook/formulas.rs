//! Detects uncalculated workbook formulas. Libraries that write xlsx files store an empty or 0 cached result.

use std::collections::BTreeMap;
use std::io::Read;

use calamine::DataRef;

use crate::error::{Result, Warning, format_excerpt};
use crate::formats::create_damaged_file_error;
use crate::formats::source::ZipArchiveReader;
use crate::infer::TableBuilder;

const MAX_WORKBOOK_XML_BYTES: u64 = 16 << 20;
/// The maximum length of `empty_lines`. The value exceeds the maximum count of title and total rows in a table.
const MAX_RECORDED_LINES: usize = 256;

#[derive(Default)]
struct ColumnFormulaStats {
    formula_count: usize,
    /// The first `MAX_RECORDED_LINES` line numbers whose formula has no result.
    empty_lines: Vec<u64>,
    zero_count: usize,
    first_zero_line: Option<u64>,
}

pub(super) struct FormulaTracker {
    /// Whether a spreadsheet application calculated the workbook, so that a result of 0 is a computed value.
    is_calculated: bool,
    by_column: BTreeMap<usize, ColumnFormulaStats>,
}

impl FormulaTracker {
    pub fn new(mut archive: ZipArchiveReader) -> Result<Self> {
        let mut xml = Vec::new();
        archive
            .by_name("xl/workbook.xml")
            .map_err(create_damaged_file_error)?
            .take(MAX_WORKBOOK_XML_BYTES)
            .read_to_end(&mut xml)?;
        let contains = |text: &str| memchr::memmem::find(&xml, text.as_bytes()).is_some();
        let requests_calculation = contains(r#"fullCalcOnLoad="1""#) || contains(r#"fullCalcOnLoad="true""#);
        Ok(Self { is_calculated: contains("calcPr") && !requests_calculation, by_column: BTreeMap::new() })
    }

    pub fn record_formula(&mut self, line: u64, column_index: usize, result: &DataRef) {
        let formulas = self.by_column.entry(column_index).or_default();
        formulas.formula_count += 1;
        match result {
            DataRef::Empty if formulas.empty_lines.len() < MAX_RECORDED_LINES => formulas.empty_lines.push(line),
            DataRef::Int(0) | DataRef::Float(0.0) if !self.is_calculated => {
                formulas.zero_count += 1;
                formulas.first_zero_line.get_or_insert(line);
            }
            _ => {}
        }
    }

    /// Returns the index and a warning for each required column that has uncalculated formulas in its data rows.
    pub fn find_uncalculated_columns(self, columns: &TableBuilder, excluded_lines: &[u64]) -> Vec<(usize, Warning)> {
        let data_lines = columns.get_line_range();
        let is_data = |line: &u64| data_lines.contains(line) && !excluded_lines.contains(line);
        let create_warning = |(index, formulas): (usize, ColumnFormulaStats)| {
            let name = columns.names.get(index).filter(|_| columns.is_column_required(index))?;
            // Zero results are treated as computed values if they are under half of the column's formulas.
            let zero_line = formulas.first_zero_line.filter(|_| formulas.zero_count * 2 >= formulas.formula_count);
            let line = formulas.empty_lines.into_iter().chain(zero_line).find(is_data)?;
            let detail = format!(
                "Column {} has formulas that were saved with no result or with 0, the first in row {line}. Open the workbook in a spreadsheet and save it, or set the column's type with `types` to use it as it is.",
                format_excerpt(name)
            );
            Some((index, Warning::new("uncalculated_formulas", detail).with_line(line)))
        };
        self.by_column.into_iter().filter_map(create_warning).collect()
    }
}
