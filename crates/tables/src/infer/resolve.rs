//! Resolves the final type, decimal separator and date order of each column, after the whole file has been read.

use rayon::prelude::*;

use super::scalars::ScalarColumn;
use super::string_types::{InferredType, infer_string_column_type};
use super::strings::{self, StringColumnMetadata};
use super::{ColumnSegment, DecimalDefault, TableBuilder, TypedColumn};
use crate::error::{Result, Warning, format_excerpt};
use crate::options::ReadAs;
use crate::parse::conventions::DateOrder;
use crate::parse::{FormatConvention, ScalarType};
use crate::storage::table::{ColumnType, MISSING_CODE, StringArray};

enum InferredColumn {
    Scalars(Box<ScalarColumn>),
    Strings(StringArray, InferredType),
}

/// File-wide format conventions, inferred from all columns and used to resolve ambiguous cells.
struct FileEvidence {
    decimal: Option<FormatConvention>,
    date_order: Option<FormatConvention>,
    /// The fallback decimal separator policy if `decimal` is `None`.
    decimal_default: DecimalDefault,
    is_na_missing: bool,
}

impl TableBuilder<'_> {
    /// Resolves and returns the typed columns. Panics if a column is `ColumnSegment::Conflicting`.
    pub fn finalize_columns(mut self, read_as: &ReadAs) -> Result<Vec<TypedColumn>> {
        let segments = std::mem::take(&mut self.segments);
        let inferred: Vec<InferredColumn> =
            segments.into_par_iter().enumerate().map(|(index, segment)| self.infer_column(index, segment)).collect();
        let evidence = self.collect_evidence(&inferred);
        let finalize_column = |(index, inferred): (usize, InferredColumn)| {
            let (name, declared, base_format) =
                (self.names[index].clone(), self.get_declared_type(index), &self.cell_formats[index]);
            let mut typed = match inferred {
                InferredColumn::Scalars(scalars) => self.finalize_scalar_column(index, *scalars, &evidence, read_as)?,
                InferredColumn::Strings(strings, inferred_type) => {
                    let column = StringColumnMetadata {
                        name,
                        declared,
                        inferred_type,
                        base_format,
                        is_na_missing: evidence.is_na_missing,
                    };
                    strings::finalize_string_column(strings, column, &self.lines)
                }
            };
            typed.is_declared = declared.is_some();
            if let Some(reason) = typed.unusable_reason.take_if(|_| declared.is_some()) {
                typed.warnings.retain(|warning| warning.detail != reason);
            }
            Ok(typed)
        };
        // Collect into a `Vec` first, so that the error with the lowest column index is returned deterministically.
        inferred.into_par_iter().enumerate().map(finalize_column).collect::<Vec<_>>().into_iter().collect()
    }

    fn infer_column(&self, index: usize, segment: ColumnSegment) -> InferredColumn {
        let declared = self.get_declared_type(index);
        let create_empty =
            |scalar, row_count| InferredColumn::Scalars(Box::new(ScalarColumn::new(scalar, vec![f64::NAN; row_count])));
        match (segment, declared) {
            (ColumnSegment::Scalars(scalars), _) => InferredColumn::Scalars(scalars),
            (ColumnSegment::Strings(strings), None | Some(ColumnType::Number)) => {
                match infer_string_column_type(
                    &strings,
                    &self.cell_formats[index],
                    declared.is_some(),
                    self.preserves_original_text(index),
                ) {
                    InferredType::Scalars(scalars) => InferredColumn::Scalars(scalars),
                    inferred_type => InferredColumn::Strings(strings, inferred_type),
                }
            }
            (ColumnSegment::Strings(strings), _) => InferredColumn::Strings(strings, InferredType::Strings),
            (ColumnSegment::Blank(_), _) if self.context.options.is_scoring() => {
                InferredColumn::Strings(StringArray::default(), InferredType::Strings)
            }
            (ColumnSegment::Blank(row_count), None | Some(ColumnType::Number)) => {
                create_empty(ScalarType::Number, row_count)
            }
            (ColumnSegment::Blank(row_count), Some(ColumnType::Date)) => create_empty(ScalarType::Date, row_count),
            (ColumnSegment::Blank(row_count), Some(ColumnType::Category | ColumnType::Text)) => {
                InferredColumn::Strings(
                    StringArray { codes: vec![MISSING_CODE; row_count], ..StringArray::default() },
                    InferredType::Strings,
                )
            }
            (ColumnSegment::Conflicting, _) => unreachable!("a disputed column is read again as strings"),
        }
    }

    fn collect_evidence(&self, columns: &[InferredColumn]) -> FileEvidence {
        let scalars = columns.iter().filter_map(|column| match column {
            InferredColumn::Scalars(scalars) => Some(scalars),
            InferredColumn::Strings(..) => None,
        });
        // Return a convention for `scalar` only if the file contains evidence for exactly one convention.
        let find_convention = |scalar: ScalarType| {
            let has_evidence = |convention| {
                scalars.clone().any(|segment| segment.scalar == scalar && segment.has_convention_evidence(convention))
            };
            let (first, second) = (has_evidence(FormatConvention::First), has_evidence(FormatConvention::Second));
            (first != second).then_some(if first { FormatConvention::First } else { FormatConvention::Second })
        };
        let (decimal, decimal_default) = match (self.decimal_default, find_convention(ScalarType::Number)) {
            // Columns of a typed format can use different locales, so a decimal comma only disables the default.
            (DecimalDefault::Native, Some(FormatConvention::Second)) => (None, DecimalDefault::Neither),
            (DecimalDefault::Native, _) => (None, DecimalDefault::Native),
            (decimal_default, decimal) => (decimal, decimal_default),
        };
        FileEvidence {
            decimal,
            date_order: find_convention(ScalarType::Date),
            decimal_default,
            // For prediction input, the model's encoder determines whether `NA` is a category or a missing value.
            is_na_missing: !self.context.options.is_scoring() && scalars.clone().any(|segment| segment.has_na),
        }
    }

    fn finalize_scalar_column(
        &self,
        index: usize,
        scalars: ScalarColumn,
        file_evidence: &FileEvidence,
        read_as: &ReadAs,
    ) -> Result<TypedColumn> {
        let base_format = &self.cell_formats[index];
        let file_convention =
            if scalars.scalar == ScalarType::Number { file_evidence.decimal } else { file_evidence.date_order };
        let (fallback_convention, decimal_default) =
            self.resolve_fallback_convention(index, &scalars, file_evidence.decimal_default, read_as);
        let ambiguous_row = scalars.get_first_ambiguous_row().filter(|_| base_format.date_order.is_none());
        let mut typed = scalars.finalize_column(
            self.names[index].clone(),
            base_format,
            file_convention.or(fallback_convention),
            decimal_default,
            &self.lines,
        )?;
        let trained_order = self.find_expected_column(index).and_then(|expected| expected.cell_format.date_order);
        if let (Some(row), Some(trained), Some(file_order)) =
            (ambiguous_row, trained_order, typed.cell_format.date_order)
            && file_order != trained
        {
            let (first_field, line) =
                (if file_order == DateOrder::DayFirst { "day" } else { "month" }, self.lines.get_line(row));
            let detail = format!(
                "Some dates in this file have the {first_field} first, unlike those in training, so all of column {} was read that way, as on line {line}.",
                format_excerpt(&typed.name)
            );
            typed
                .warnings
                .push(Warning::new("other_date_order", detail).with_column(&typed.name).with_line(line).with_row(row));
        }
        Ok(typed)
    }

    /// Returns the fallback convention and decimal default for ambiguous cells in column `index`. The convention is
    /// read from the model's training format or from the previous dataset revision.
    fn resolve_fallback_convention(
        &self,
        index: usize,
        cells: &ScalarColumn,
        decimal_default: DecimalDefault,
        read_as: &ReadAs,
    ) -> (Option<FormatConvention>, DecimalDefault) {
        let previous = self.context.options.previous.as_deref();
        let previous_convention = match self.find_expected_column(index) {
            Some(expected) => expected.cell_format.get_format_convention(cells.scalar),
            None => previous.and_then(|previous| previous.get_convention(cells.scalar)),
        };
        if cells.scalar == ScalarType::Date {
            return (previous_convention, decimal_default);
        }
        let is_scoring = self.context.options.is_scoring();
        let is_new_dialect = previous.is_some_and(|previous| !previous.has_same_dialect(read_as));
        match (previous_convention, self.decimal_default) {
            // Release 0.1.0 parsed a string such as `1.234` in a typed format with a decimal point.
            (_, DecimalDefault::Native) if self.context.options.is_legacy() && cells.has_ambiguous_point() => {
                (None, decimal_default)
            }
            (None, _) if is_scoring && decimal_default != DecimalDefault::Neither => {
                (Some(FormatConvention::First), decimal_default)
            }
            _ if cells.get_first_ambiguous_row().is_none() => (None, decimal_default),
            (Some(FormatConvention::Second), format) if cells.has_ambiguous_point() => match format {
                _ if is_new_dialect && decimal_default != DecimalDefault::Neither => (None, decimal_default),
                // The comma delimiter implies a decimal point, which conflicts with the previous decimal comma.
                DecimalDefault::Point => (None, DecimalDefault::Neither),
                _ => (previous_convention, decimal_default),
            },
            _ => (previous_convention, decimal_default),
        }
    }
}
