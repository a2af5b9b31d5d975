//! Infers the type of each column from all of its cells.
//!
//! Each column segment (one per chunk) is parsed directly as numbers, dates or strings. If segment types conflict, a
//! second pass parses the column as strings and infers the column type from those strings.

mod batches;
mod categories;
mod centuries;
pub(crate) mod chunk;
pub(crate) mod duplicates;
pub(crate) mod footer;
pub(crate) mod header;
mod names;
mod native;
mod numeric_dates;
mod resolve;
mod scalars;
mod sentinels;
mod string_types;
mod strings;
pub(crate) mod totals;
mod units;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

pub(crate) use self::batches::{BatchAssumptions, BatchingContext};
pub use self::batches::{BatchVisitor, InvalidCell, RowBatch};
use self::chunk::CellChunk;
pub(crate) use self::native::NativeColumn;
pub(crate) use self::numeric_dates::convert_numeric_dates;
use self::scalars::{ScalarColumn, ScalarParseOptions};
pub(crate) use self::sentinels::mask_sentinels;
use crate::error::{Result, Warning};
use crate::options::{ExpectedColumn, ReadOptions, TableLimits};
use crate::parse::conventions::DateOrder;
use crate::parse::{CellFormat, FormatConvention, ScalarType};
use crate::storage::packed::PackedColumn;
use crate::storage::table::{ColumnType, MISSING_CODE, SentinelCount, StringArray};

/// The read options, table limits and previous-pass state used to parse a file.
pub(crate) struct ParseContext<'a> {
    pub options: &'a ReadOptions,
    pub limits: &'a TableLimits,
    pub cell_format: CellFormat,
    /// The indices of the columns to parse as strings because their segment types conflicted in a previous pass.
    pub forced_string_columns: HashSet<usize>,
    pub batching: Option<BatchingContext<'a>>,
}

impl<'a> ParseContext<'a> {
    pub fn new(options: &'a ReadOptions, limits: &'a TableLimits) -> Result<Self> {
        Ok(Self {
            options,
            limits,
            cell_format: options.to_cell_format()?,
            forced_string_columns: HashSet::default(),
            batching: None,
        })
    }

    pub fn check_shape(&self, row_count: usize, column_count: usize) -> Result<()> {
        self.limits.check_shape(row_count, column_count)?;
        let resident_row_count = if self.batching.is_some() { 1 } else { row_count };
        self.limits.check_memory((resident_row_count * column_count).saturating_mul(8), "a table, at 8 bytes a cell,")
    }
}

/// The parsed values of one column over a contiguous row range.
enum ColumnSegment {
    Blank(usize),
    Scalars(Box<ScalarColumn>),
    /// Dictionary-encoded strings. The dictionary can contain one duplicate of a value per chunk.
    Strings(StringArray),
    Conflicting,
}

impl ColumnSegment {
    fn append_segment(&mut self, next: Self) {
        match (&mut *self, next) {
            (Self::Blank(row_count), Self::Blank(added_row_count)) => *row_count += added_row_count,
            (Self::Blank(row_count), Self::Scalars(next)) => {
                let mut scalars = ScalarColumn::new(next.scalar, vec![f64::NAN; *row_count]);
                scalars.append_segment(*next);
                *self = Self::Scalars(Box::new(scalars));
            }
            (Self::Blank(row_count), Self::Strings(mut next)) => {
                next.codes.splice(0..0, std::iter::repeat_n(MISSING_CODE, *row_count));
                *self = Self::Strings(next);
            }
            (Self::Scalars(scalars), Self::Blank(added_row_count)) => {
                scalars.values.extend(std::iter::repeat_n(f64::NAN, added_row_count))
            }
            (Self::Scalars(scalars), Self::Scalars(next)) if scalars.scalar == next.scalar => {
                scalars.append_segment(*next)
            }
            (Self::Strings(strings), Self::Blank(added_row_count)) => {
                strings.codes.extend(std::iter::repeat_n(MISSING_CODE, added_row_count))
            }
            (Self::Strings(strings), Self::Strings(next)) => strings::append_strings(strings, &next),
            _ => *self = Self::Conflicting,
        }
    }
}

/// A parsed column with its resolved type, cell format and warnings.
pub(crate) struct TypedColumn {
    pub name: String,
    pub kind: ColumnType,
    pub values: PackedColumn,
    pub cell_format: CellFormat,
    pub original_texts: Vec<(f64, String)>,
    pub warnings: Vec<Warning>,
    /// Whether the `types` option or the file schema declared the column type, which disables value reinterpretation.
    pub is_declared: bool,
    /// The resolved decimal separator or date order, or `None` if no cell value depends on a convention.
    pub convention: Option<(ScalarType, FormatConvention)>,
    /// The error message for training on this column, or `None` if the column is usable.
    pub unusable_reason: Option<String>,
    pub sentinels: Vec<SentinelCount>,
    pub has_two_digit_years: bool,
    pub has_assumed_decimal_point: bool,
}

impl TypedColumn {
    fn new(name: String, kind: ColumnType, values: PackedColumn, cell_format: CellFormat) -> Self {
        Self {
            name,
            kind,
            values,
            cell_format,
            original_texts: Vec::new(),
            warnings: Vec::new(),
            is_declared: false,
            convention: None,
            unusable_reason: None,
            sentinels: Vec::new(),
            has_two_digit_years: false,
            has_assumed_decimal_point: false,
        }
    }

    /// Records `warning` and sets `unusable_reason`. Training rejects the column until its type is declared.
    pub fn mark_column_unusable(&mut self, mut warning: Warning) {
        warning.detail += " Until then, a training request must `ignore` the column.";
        self.unusable_reason = Some(warning.detail.clone());
        self.warnings.push(warning.with_column(&self.name));
    }
}

/// The fallback policy for an ambiguous number such as `1,234` if no other cell determines the decimal separator.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DecimalDefault {
    /// A typed file format: defaults to a decimal point and ignores separator evidence from other columns.
    Native,
    /// Defaults to a decimal point. Used for comma-delimited files.
    Point,
    /// Defaults to a decimal point for `1.234`, and reports `1,234` as ambiguous.
    PointIfWritten,
    /// No default separator. Used for semicolon-delimited files, where a decimal comma is likely but not certain.
    Neither,
}

/// Maps row indices to line numbers. Stores an entry only where the line numbers are not consecutive.
#[derive(Default)]
pub(crate) struct LineIndex(Vec<(usize, u64)>);

impl LineIndex {
    pub fn get_line(&self, row: usize) -> u64 {
        let preceding_entry = self.0[..self.0.partition_point(|&(start, _)| start <= row)].last();
        preceding_entry.map_or(row as u64 + 1, |&(start, line)| line + (row - start) as u64)
    }
}

/// Builds table columns incrementally from a sequence of `CellChunk` values.
pub(crate) struct TableBuilder<'a> {
    context: &'a ParseContext<'a>,
    pub names: Vec<String>,
    /// The unmodified column names, if the file has a header row.
    pub original_names: Option<Vec<String>>,
    segments: Vec<ColumnSegment>,
    /// The `CellFormat` of each column, merged from the read options and the model's training format.
    cell_formats: Vec<CellFormat>,
    /// The indices of the columns that the file schema declares as categorical.
    pub schema_categories: HashSet<usize>,
    /// The model's input columns, keyed by lowercase column name.
    expected_columns: HashMap<String, &'a ExpectedColumn>,
    pub row_count: usize,
    lines: LineIndex,
    pub decimal_default: DecimalDefault,
    pub assumptions: BatchAssumptions,
    /// The number of leading columns that store decoded image pixels and have no source cells.
    pub pixel_column_count: usize,
}

impl<'a> TableBuilder<'a> {
    pub fn new(context: &'a ParseContext<'a>) -> Self {
        Self {
            context,
            names: Vec::new(),
            original_names: None,
            segments: Vec::new(),
            cell_formats: Vec::new(),
            schema_categories: HashSet::default(),
            expected_columns: context
                .options
                .expected
                .iter()
                .map(|column| (column.name.to_lowercase(), column))
                .collect(),
            row_count: 0,
            lines: LineIndex::default(),
            decimal_default: DecimalDefault::Native,
            assumptions: BatchAssumptions::default(),
            pixel_column_count: 0,
        }
    }

    /// Adds a column named `name`, with missing values in all existing rows.
    pub fn add_column(&mut self, name: String) -> Result<()> {
        self.context.check_shape(self.row_count, self.names.len() + 1)?;
        self.names.push(name);
        self.segments.push(ColumnSegment::Blank(self.row_count));
        let option_format = &self.context.cell_format;
        let cell_format = match self.find_expected_column(self.names.len() - 1) {
            // For `decimal` and day/month order, evidence in the file has precedence over `training_format`.
            Some(ExpectedColumn { cell_format: training_format, .. }) => CellFormat {
                decimal: option_format.decimal,
                date_order: option_format
                    .date_order
                    .or(training_format.date_order.filter(|&order| order == DateOrder::YearFirst)),
                date_format: option_format.date_format.clone().or_else(|| training_format.date_format.clone()),
                missing: [&option_format.missing[..], &training_format.missing].concat(),
                ..training_format.clone()
            },
            None => option_format.clone(),
        };
        self.cell_formats.push(cell_format);
        Ok(())
    }

    fn find_expected_column(&self, column: usize) -> Option<&'a ExpectedColumn> {
        let name = &self.names[column];
        let case_insensitive_match = *self.expected_columns.get(&name.to_lowercase())?;
        if case_insensitive_match.name == *name {
            Some(case_insensitive_match)
        } else {
            self.context.options.expected.iter().find(|other| other.name == *name).or(Some(case_insensitive_match))
        }
    }

    fn get_declared_type(&self, column: usize) -> Option<ColumnType> {
        if !self.expected_columns.is_empty() {
            return self.find_expected_column(column).map(|expected| expected.kind);
        }
        let option_type = self.context.options.types.as_ref().and_then(|types| types.get(&self.names[column]));
        option_type.copied().or(self.schema_categories.contains(&column).then_some(ColumnType::Category))
    }

    pub fn append_chunks(&mut self, chunks: &[CellChunk]) -> Result<()> {
        for row in chunks.iter().flat_map(|chunk| &chunk.rows) {
            if self.lines.0.last().is_none_or(|&(start, line)| line + (self.row_count - start) as u64 != row.line) {
                self.lines.0.push((self.row_count, row.line));
            }
            self.row_count += 1;
        }
        self.context.check_shape(self.row_count, self.names.len())?;

        let parse_chunk = |chunk: &CellChunk| {
            let parse_column = |column: usize| {
                self.parse_segment(chunk.iter_column(column), column, &|row| {
                    chunk.is_typed_number(&chunk.rows[row], column)
                })
            };
            (0..self.names.len()).map(parse_column).collect::<Vec<_>>()
        };
        let mut segments_by_column: Vec<Vec<ColumnSegment>> =
            self.names.iter().map(|_| Vec::with_capacity(chunks.len())).collect();
        for segments in chunks.par_iter().map(parse_chunk).collect::<Vec<_>>() {
            segments_by_column.iter_mut().zip(segments).for_each(|(column, segment)| column.push(segment));
        }
        self.append_segments(segments_by_column);
        self.emit_batch(chunks.iter().map(|chunk| chunk.rows.len()).sum(), chunks)
    }

    fn append_segments(&mut self, segments_by_column: Vec<impl IntoIterator<Item = ColumnSegment> + Send>) {
        let is_upload = self.expected_columns.is_empty();
        self.segments.par_iter_mut().zip(segments_by_column).for_each(|(accumulated, segments)| {
            segments.into_iter().for_each(|segment| accumulated.append_segment(segment));
            if let (ColumnSegment::Scalars(scalars), true) = (accumulated, is_upload) {
                scalars.pack_values();
            }
        });
    }

    /// Whether `column` must be parsed. Prediction input columns that are not in `expected_columns` are skipped.
    pub fn is_column_required(&self, column: usize) -> bool {
        self.expected_columns.is_empty() || self.get_declared_type(column).is_some()
    }

    /// Whether `3.1` and `3.10` are distinct values in `column`: true for typed formats and for version column names.
    fn preserves_original_text(&self, column: usize) -> bool {
        self.decimal_default == DecimalDefault::Native
            || names::contains_keyword(&self.names[column], &["ver", "version", "release"])
    }

    fn parse_segment<'c>(
        &self,
        cells: impl ExactSizeIterator<Item = &'c str> + Clone,
        column: usize,
        is_typed_number: &dyn Fn(usize) -> bool,
    ) -> ColumnSegment {
        let (declared, cell_format) = (self.get_declared_type(column), &self.cell_formats[column]);
        if !self.is_column_required(column)
            || matches!(self.segments[column], ColumnSegment::Conflicting)
            || cells.clone().all(str::is_empty)
        {
            return ColumnSegment::Blank(cells.len());
        }
        let candidates: &[ScalarType] = match (declared, &self.segments[column]) {
            (_, ColumnSegment::Strings(_)) => &[],
            _ if self.context.forced_string_columns.contains(&column) => &[],
            (Some(ColumnType::Number), _) => &[ScalarType::Number],
            (Some(ColumnType::Date), _) => &[ScalarType::Date],
            (Some(_), _) => &[],
            // A `date_format` such as `%Y%m%d` also matches numbers, so try `ScalarType::Date` first.
            _ if cell_format.date_format.is_some() => &[ScalarType::Date, ScalarType::Number],
            _ => &[ScalarType::Number, ScalarType::Date],
        };
        let is_scoring = self.context.options.is_scoring();
        // A rejected segment is stored as strings, and `infer_string_column_type` later infers the column type.
        let is_accepted = |segment: &ScalarColumn| match (segment.scalar, declared) {
            (ScalarType::Number, Some(_)) => is_scoring || segment.invalid_count == 0,
            (ScalarType::Date, Some(_)) => true,
            _ if segment.invalid_count * 100 > segment.count_valid_values()
                || segment.distinct_invalid_values.len() > scalars::MAX_DISTINCT_INVALID_VALUES =>
            {
                false
            }
            (ScalarType::Number, None) => {
                let needs_original_text =
                    || self.preserves_original_text(column) && !(0..cells.len()).any(is_typed_number);
                let has_magnitudes = segment
                    .distinct_invalid_values
                    .iter()
                    .any(|word| string_types::get_magnitude_suffix(word).is_some());
                !segment.has_ordinal_labels()
                    && !has_magnitudes
                    && (segment.count_valid_values() == 0 || !needs_original_text())
            }
            (ScalarType::Date, None) => {
                segment.count_valid_values() > 0 && !string_types::are_year_ranges(cells.clone())
            }
        };
        let try_parse_segment = |&scalar: &ScalarType| {
            let reader = ScalarParseOptions {
                scalar,
                cell_format,
                is_declared: declared.is_some(),
                max_invalid_count: cells.len() / 100,
                collects_invalid_cells: is_scoring,
                is_typed_number,
            };
            ScalarColumn::parse_cells(reader, cells.clone()).filter(is_accepted)
        };
        match candidates.iter().find_map(try_parse_segment) {
            Some(scalars) => ColumnSegment::Scalars(Box::new(scalars)),
            None => ColumnSegment::Strings(strings::intern_strings(cells)),
        }
    }

    /// Returns the inclusive range of source line numbers that the table's rows span.
    pub fn get_line_range(&self) -> std::ops::RangeInclusive<u64> {
        self.lines.get_line(0)..=self.lines.get_line(self.row_count.saturating_sub(1))
    }

    pub fn find_conflicting_columns(&self) -> HashSet<usize> {
        (0..self.segments.len()).filter(|&column| matches!(self.segments[column], ColumnSegment::Conflicting)).collect()
    }
}
