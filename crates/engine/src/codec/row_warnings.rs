//! Collects the per-row errors and warnings of a scored file.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use tables::{CellError, ColumnValues, DataError, RowBatch};

use crate::data::encoding::Feature;

const MAX_WARNINGS_PER_ROW: usize = 3;

/// The errors and warnings of a batch, keyed by row index relative to the batch.
#[derive(Default)]
pub(crate) struct RowWarnings {
    /// Maps the index of each row that cannot be predicted to its error message.
    pub errors: BTreeMap<usize, String>,
    /// The error of the first row that has no prediction because of an invalid cell.
    pub first_cell_error: Option<DataError>,
    warnings: BTreeMap<usize, Vec<String>>,
    /// The row index and feature index of each cell that failed to parse.
    invalid_cells: HashSet<(usize, usize)>,
}

impl RowWarnings {
    /// Creates the warning collector for `batch`. `columns[i]` is the column index of `features[i]` in `batch`.
    pub fn new(batch: &RowBatch, features: &[Feature], columns: &[usize]) -> Self {
        let errors = batch.get_excluded_rows().into_iter().map(|(row, reason)| (row, reason.to_string())).collect();
        let mut row_warnings = Self { errors, ..Self::default() };
        for cells in batch.invalid_cells.chunk_by(|a, b| a.column == b.column) {
            let Some(index) = columns.iter().position(|&column| column == cells[0].column) else { continue };
            for cell in cells {
                let description = features[index].describe_cell_error(&cell.text, cell.error);
                if matches!(cell.error, CellError::NotNumber | CellError::NotDate) {
                    row_warnings.invalid_cells.insert((cell.row, index));
                    row_warnings.add_warning(cell.row, || {
                        Some(format!("unreadable_cells: {description}, and counts as missing"))
                    });
                } else {
                    let create_error =
                        || features[index].create_cell_error(batch.first_row + cell.row, &cell.text, cell.error);
                    row_warnings.first_cell_error.get_or_insert_with(create_error);
                    row_warnings.errors.entry(cell.row).or_insert(description);
                }
            }
        }
        row_warnings
    }

    fn add_warning(&mut self, row: usize, describe: impl FnOnce() -> Option<String>) {
        if self.warnings.get(&row).is_none_or(|warnings| warnings.len() < MAX_WARNINGS_PER_ROW)
            && let Some(description) = describe()
        {
            self.warnings.entry(row).or_default().push(description);
        }
    }

    /// Adds warnings for values unlike the training data. `values` are the columns converted for `features`, and
    /// `parsed` are the same columns before conversion.
    pub fn check_values(&mut self, features: &[Feature], values: &[Arc<ColumnValues>], parsed: &[Arc<ColumnValues>]) {
        for (index, feature) in features.iter().enumerate() {
            let [min, max] = feature.get_expected_range();
            let out_of_range =
                values[index].as_scalars().iter().enumerate().filter(|(_, value)| !(min..=max).contains(*value));
            for (row, &value) in out_of_range {
                if !self.invalid_cells.contains(&(row, index)) {
                    let describe = || feature.describe_value(value, || parsed[index].format_cell(row));
                    self.add_warning(row, || describe().map(|(code, description)| format!("{code}: {description}")));
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    #[inline]
    pub fn format_warnings(&self, row: usize) -> String {
        self.warnings.get(&row).map_or(String::new(), |warnings| warnings.join("; "))
    }
}
