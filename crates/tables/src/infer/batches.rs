//! Streams a file's rows in batches, retaining only the state needed for its conventions and warnings.

use rayon::prelude::*;

use super::chunk::{CellChunk, ExclusionReason};
use super::{ColumnSegment, TableBuilder, strings};
use crate::error::Result;
use crate::parse::{CellError, FormatConvention, ScalarType};
use crate::storage::table::ColumnValues;

/// A batch of consecutive parsed rows, passed to a `BatchVisitor`.
pub struct RowBatch<'a> {
    /// The index of the batch's first row. If 0, parsing has restarted and the visitor must discard earlier batches.
    pub first_row: usize,
    pub row_count: usize,
    pub names: &'a [String],
    /// The unmodified names of the source columns, excluding image pixel columns.
    pub original_names: &'a [String],
    /// The parsed values, indexed by column. Only columns in `ReadOptions::expected` are populated.
    pub values: Vec<ColumnValues>,
    /// The cells that failed to parse as their column type. Each is stored as a missing value in `values`.
    pub invalid_cells: Vec<InvalidCell>,
    chunks: &'a [CellChunk],
}

pub struct InvalidCell {
    /// The row index within the batch.
    pub row: usize,
    pub column: usize,
    pub text: String,
    pub error: CellError,
}

impl RowBatch<'_> {
    /// Iterates over the original cells of each row. The cells are available only if `includes_cells` was set.
    pub fn iter_cells(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        let column_count = self.original_names.len();
        let rows = self.chunks.iter().flat_map(|chunk| chunk.iter_original_rows().map(move |row| (chunk, row)));
        rows.map(move |(chunk, row)| (0..column_count).map(move |column| &chunk.text[chunk.get_cell_span(row, column)]))
    }

    /// Returns the batch-relative index and `ExclusionReason` of each excluded row, in ascending row order.
    pub fn get_excluded_rows(&self) -> Vec<(usize, ExclusionReason)> {
        let (mut excluded, mut first_row) = (Vec::new(), 0);
        for chunk in self.chunks {
            excluded.extend(chunk.excluded_rows.iter().map(|row| (first_row + row.index, row.reason)));
            first_row += chunk.rows.len();
        }
        excluded
    }
}

pub type BatchVisitor<'a> = &'a mut (dyn FnMut(RowBatch) -> Result<()> + Send);

pub(crate) struct BatchingContext<'a> {
    pub visitor: &'a (dyn Fn(RowBatch) -> Result<()> + Sync),
    pub includes_cells: bool,
    /// The column names from a previous pass. `conventions` stores each column's convention from the same pass.
    pub names: Vec<String>,
    pub conventions: Vec<FormatConvention>,
}

/// The column count and format conventions that were used to parse the batches already emitted.
#[derive(Default)]
pub(crate) struct BatchAssumptions {
    pub column_count: Option<usize>,
    /// The (column index, assumed convention) pairs for columns with ambiguous cells.
    pub conventions: Vec<(usize, FormatConvention)>,
}

impl TableBuilder<'_> {
    /// In batch mode, removes the last `row_count` rows from the columns and passes the rows to the visitor.
    pub(super) fn emit_batch(&mut self, row_count: usize, chunks: &[CellChunk]) -> Result<()> {
        let Some(batching) = self.context.batching.as_ref().filter(|_| row_count > 0) else { return Ok(()) };
        let names = if batching.names.is_empty() { &self.names } else { &batching.names };
        let expected: Vec<_> = (0..self.names.len()).map(|column| self.find_expected_column(column)).collect();
        let take_column_values = |(column, segment): (usize, &mut ColumnSegment)| match segment {
            ColumnSegment::Scalars(scalars) => {
                let get_training_convention = || expected[column]?.cell_format.get_format_convention(scalars.scalar);
                let assumed_convention = batching
                    .conventions
                    .get(column)
                    .copied()
                    .or_else(get_training_convention)
                    .unwrap_or(FormatConvention::First);
                let (values, is_assumed) = scalars.take_last_rows(row_count, assumed_convention);
                let values = if scalars.scalar == ScalarType::Date {
                    ColumnValues::Dates(values)
                } else {
                    ColumnValues::Numbers(values)
                };
                (values, is_assumed.then_some((column, assumed_convention)))
            }
            ColumnSegment::Strings(strings) => {
                (ColumnValues::Strings(strings::take_last_rows(strings, row_count, &self.cell_formats[column])), None)
            }
            _ => (ColumnValues::Numbers(vec![f64::NAN; if expected[column].is_some() { row_count } else { 0 }]), None),
        };
        let (mut values, assumptions): (Vec<_>, Vec<_>) =
            self.segments.par_iter_mut().enumerate().map(take_column_values).unzip();
        values.resize_with(names.len(), || ColumnValues::Numbers(vec![f64::NAN; row_count]));
        let (first_row, mut invalid_cells) = (self.row_count - row_count, Vec::new());
        for (column, segment) in self.segments.iter_mut().enumerate() {
            if let ColumnSegment::Scalars(scalars) = segment {
                let create_invalid_cell =
                    |((row, text), error)| InvalidCell { row: row - first_row, column, text, error };
                invalid_cells.extend(scalars.invalid_cells.drain(..).map(create_invalid_cell));
            }
        }
        self.assumptions.column_count.get_or_insert(names.len());
        self.assumptions.conventions.extend(assumptions.into_iter().flatten());
        (batching.visitor)(RowBatch {
            first_row,
            row_count,
            names,
            original_names: self.original_names.as_deref().unwrap_or(&names[self.pixel_column_count..]),
            values,
            invalid_cells,
            chunks,
        })
    }
}
