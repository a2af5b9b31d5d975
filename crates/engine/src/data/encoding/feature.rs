//! One input feature of a model, of any column type.

use std::sync::Arc;

use kernels::{InputSlot, LOOKUP_WIDTH};
use serde::{Deserialize, Serialize};
use tables::{
    CellError, CellFormat, Column, ColumnType, ColumnValues, DURATION_UNIT, DataError, DecimalSeparator,
    PercentScaleTracker, Result, format_date, format_excerpt,
};

use super::category::{self, CategoryEncoder};
use super::numeric::{self, NumericEncoder};
use super::warnings::InputWarningKind;
use crate::config::ScalingMethod;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub name: String,
    #[serde(flatten)]
    pub kind: FeatureEncoder,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FeatureEncoder {
    Number(NumericEncoder),
    Date(NumericEncoder),
    Category(CategoryEncoder),
}

impl Feature {
    pub(super) fn fit_column(column: &Column, values: &ColumnValues, rows: &[u32], scaling: ScalingMethod) -> Self {
        let kind = match values {
            ColumnValues::Numbers(numbers) => {
                FeatureEncoder::Number(NumericEncoder::fit_column(numbers, rows, scaling, column))
            }
            ColumnValues::Dates(dates) => {
                FeatureEncoder::Date(NumericEncoder::fit_column(dates, rows, scaling, column))
            }
            ColumnValues::Strings(strings) => {
                FeatureEncoder::Category(CategoryEncoder::fit_column(strings, rows, column))
            }
        };
        Self { name: column.name.clone(), kind }
    }

    /// An upper bound on the number of inputs that encode `column`.
    pub fn estimate_max_inputs(column: &Column) -> usize {
        usize::from(column.missing > 0)
            + match column.kind {
                ColumnType::Number => 1,
                ColumnType::Date => numeric::MAX_DATE_INPUTS,
                ColumnType::Category | ColumnType::Text => column.distinct.unwrap_or(0).min(category::MAX_CATEGORIES),
            }
    }

    pub fn get_column_type(&self) -> ColumnType {
        match self.kind {
            FeatureEncoder::Number(_) => ColumnType::Number,
            FeatureEncoder::Date(_) => ColumnType::Date,
            FeatureEncoder::Category(_) => ColumnType::Category,
        }
    }

    pub fn get_cell_format(&self) -> &CellFormat {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => &encoder.spelling,
            FeatureEncoder::Category(category) => &category.spelling,
        }
    }

    /// Restores the cell format fields that a weights file does not store per feature. `is_legacy` marks release 0.1.0.
    pub fn restore_cell_format(&mut self, is_legacy: bool) {
        match &mut self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                encoder.spelling.is_legacy = is_legacy;
                encoder.attach_training_range();
            }
            FeatureEncoder::Category(category) => category.spelling.is_legacy = is_legacy,
        }
    }

    pub fn get_slots(&self, embedded: bool) -> Vec<InputSlot> {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                let first = if embedded && !encoder.binary { InputSlot::Periodic } else { InputSlot::Value };
                let cycle_count = if encoder.embedded_cycles { encoder.cycles.len() } else { 0 };
                std::iter::repeat_n(first, 1 + usize::from(!encoder.knots.is_empty()) + 2 * cycle_count)
                    .chain(std::iter::repeat(InputSlot::Value))
                    .take(encoder.get_width())
                    .collect()
            }
            FeatureEncoder::Category(category) if embedded && category.count_inputs() > LOOKUP_WIDTH => {
                vec![InputSlot::Lookup(category.count_inputs())]
            }
            FeatureEncoder::Category(category) => vec![InputSlot::OneHot(category.count_inputs())],
        }
    }

    /// Returns the number of encoded values that this feature stores per row.
    pub fn get_width(&self) -> usize {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => encoder.get_width(),
            FeatureEncoder::Category(_) => 1,
        }
    }

    /// Converts `values` to this feature's numbers, dates or category indices. A dataset's `column` may have another
    /// type or format than in training. If `column` is `None`, `values` were parsed with this feature's format.
    pub fn convert_column(&self, column: Option<&Column>, values: Arc<ColumnValues>) -> Result<Arc<ColumnValues>> {
        column.map_or(Ok(()), Column::check_column_usable)?;
        column.map_or(Ok(()), |column| self.check_column_format(column))?;
        let converted = match (&self.kind, &*values, column) {
            (FeatureEncoder::Category(category), ..) => Some(category.find_indices(column, &values)),
            (FeatureEncoder::Number(_) | FeatureEncoder::Date(_), _, None) => None,
            (FeatureEncoder::Number(_), ColumnValues::Numbers(numbers), Some(column)) => {
                self.convert_numbers(numbers, column)?
            }
            (FeatureEncoder::Date(_), ColumnValues::Dates(dates), Some(column)) => self.convert_dates(dates, column)?,
            (FeatureEncoder::Number(_), ColumnValues::Dates(dates), Some(column))
                if let Some(numbers) = column.spelling.encode_numeric_dates(dates) =>
            {
                Some(self.convert_numbers(&numbers, column)?.unwrap_or(numbers))
            }
            (FeatureEncoder::Number(_) | FeatureEncoder::Date(_), _, Some(_)) => {
                let parse = |row| self.parse_cell(row, &values.format_cell(row).unwrap_or_default());
                Some((0..values.count_rows()).map(parse).collect::<Result<_>>()?)
            }
        };
        Ok(converted.map_or(values, |numbers| Arc::new(ColumnValues::Numbers(numbers))))
    }

    /// Returns an error if parsing `column` at upload discarded information that this feature's cell format requires.
    fn check_column_format(&self, column: &Column) -> Result<()> {
        let problem = match &self.kind {
            FeatureEncoder::Category(category)
                if column.kind == ColumnType::Number && category.create_lookup().has_duplicate_numeric_labels() =>
            {
                "was read as numbers, but the model distinguishes labels such as 3.1 and 3.10. Set its type to category with `types`"
            }
            FeatureEncoder::Number(encoder)
                if column.has_assumed_decimal_point && encoder.spelling.decimal == Some(DecimalSeparator::Comma) =>
            {
                "has ambiguous numbers such as 1,234, and the model's training data had decimal commas. Give the dataset decimal=point or decimal=comma"
            }
            FeatureEncoder::Number(_) | FeatureEncoder::Date(_) | FeatureEncoder::Category(_) => return Ok(()),
        };
        let detail = format!("Column {} {problem}.", format_excerpt(&self.name));
        Err(DataError::new_invalid("invalid_value", detail).with_column(&self.name))
    }

    /// Converts `numbers` to this feature's cell format. Returns `None` if `column` needs no conversion.
    fn convert_numbers(&self, numbers: &[f64], column: &Column) -> Result<Option<Vec<f64>>> {
        let (cell_format, unit) = (self.get_cell_format(), column.spelling.unit.as_deref());
        // Release 0.1.0 parsed durations in the time unit of the source file.
        if let Some(unit) =
            unit.filter(|&unit| !cell_format.accepts_unit(unit) || (cell_format.is_legacy && unit == DURATION_UNIT))
        {
            let detail = format!(
                "Column {} has the unit {}, unlike the model's training data.",
                format_excerpt(&self.name),
                format_excerpt(unit)
            );
            return Err(DataError::new_invalid("invalid_value", detail).with_column(&self.name));
        }
        let restored = self.find_masked_value(column)?;
        if cell_format.is_number_conversion_identity() && restored.is_none() {
            return Ok(None);
        }
        let mut percent_scales = PercentScaleTracker::default();
        let convert = |&value: &f64| match value {
            _ if value.is_nan() => restored.unwrap_or(value),
            _ if unit.is_some() => cell_format.mask_missing_value(value),
            _ => {
                percent_scales.record_number(value, cell_format);
                cell_format.convert_number(value)
            }
        };
        let converted = numbers.iter().map(convert).collect();
        percent_scales.check_consistency(&self.name).map(|()| Some(converted))
    }

    /// Whether `value` is within the training range, and therefore not a sentinel for this feature.
    fn is_in_training_range(&self, value: f64) -> bool {
        let FeatureEncoder::Number(NumericEncoder { range: [min, max], spelling, .. }) = &self.kind else {
            return false;
        };
        (*min..=*max).contains(&spelling.mask_missing_value(value))
    }

    /// Returns the sentinel value that was masked as missing in `column` but is within the training range, if any.
    fn find_masked_value(&self, column: &Column) -> Result<Option<f64>> {
        match column.sentinels.iter().find(|sentinel| self.is_in_training_range(sentinel.value)) {
            Some(sentinel) if sentinel.count != column.missing => {
                let detail = format!(
                    "In column {}, {} was read as missing, but it is a value for the model. Set the column's type to number with `types`.",
                    format_excerpt(&self.name),
                    sentinel.value
                );
                Err(DataError::new_invalid("invalid_value", detail).with_column(&self.name))
            }
            sentinel => Ok(sentinel.map(|sentinel| sentinel.value)),
        }
    }

    /// Adds the sentinels of `column` to the missing-value markers when fine-tuning, so that inference also masks them.
    pub fn add_sentinel_markers(&mut self, column: &Column) {
        let values = column.sentinels.iter().map(|sentinel| sentinel.value);
        let markers: Vec<String> =
            values.filter(|&value| !self.is_in_training_range(value)).map(|value| value.to_string()).collect();
        if let FeatureEncoder::Number(NumericEncoder { spelling, .. }) = &mut self.kind {
            spelling.missing.retain(|marker| !markers.contains(marker));
            spelling.missing.extend(markers);
        }
    }

    /// Converts `dates` to this feature's cell format. Returns `None` if `column` needs no conversion.
    fn convert_dates(&self, dates: &[f64], column: &Column) -> Result<Option<Vec<f64>>> {
        let (cell_format, source) = (self.get_cell_format(), &column.spelling);
        let has_same_scale = cell_format.is_legacy
            || (cell_format.time_zone == source.time_zone && cell_format.missing == source.missing);
        if has_same_scale && !column.has_two_digit_years {
            return Ok(None);
        }
        let convert = |(row, &seconds): (usize, &f64)| {
            let seconds = if column.has_two_digit_years { cell_format.resolve_century(seconds) } else { seconds };
            if has_same_scale {
                return Ok(seconds);
            }
            cell_format
                .convert_date(seconds, source)
                .map_err(|error| self.create_cell_error(row, &format_date(seconds), error))
        };
        dates.iter().enumerate().map(convert).collect::<Result<_>>().map(Some)
    }

    /// Parses a number or a date with the cell format of the training file.
    pub fn parse_cell(&self, row: usize, text: &str) -> Result<f64> {
        let value = match &self.kind {
            FeatureEncoder::Date(encoder) => encoder.spelling.parse_date(text),
            FeatureEncoder::Number(_) | FeatureEncoder::Category(_) => self.get_cell_format().parse_number(text),
        };
        value.map_err(|error| self.create_cell_error(row, text, error))
    }

    pub fn describe_cell_error(&self, text: &str, error: CellError) -> String {
        format!("{} is {}, which {error}", format_excerpt(&self.name), format_excerpt(text))
    }

    pub fn create_cell_error(&self, row: usize, text: &str, error: CellError) -> DataError {
        let hint = if error == CellError::NotNumber { " Send null for a missing value." } else { "" };
        let detail = format!("In row {}, {}.{hint}", row + 1, self.describe_cell_error(text, error));
        DataError::new_invalid("invalid_value", detail).with_column(&self.name).with_row(row)
    }

    /// Returns the `[min, max]` range of feature values that are accepted without an input warning.
    #[inline]
    pub fn get_expected_range(&self) -> [f64; 2] {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => encoder.get_expected_range(),
            FeatureEncoder::Category(_) => [0.0, f64::MAX],
        }
    }

    /// Returns the warning kind for `value`, which is a number, a date, a category index, or NaN if missing.
    pub(super) fn find_warning_kind(&self, value: f64) -> Option<InputWarningKind> {
        let (had_missing, out_of_range_kind) = match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                (encoder.gaps, InputWarningKind::OutOfRange)
            }
            FeatureEncoder::Category(category) => (category.gaps, InputWarningKind::UnseenValue),
        };
        let [min, max] = self.get_expected_range();
        if value.is_finite() {
            (value < min || value > max).then_some(out_of_range_kind)
        } else {
            (!had_missing).then_some(InputWarningKind::UnseenMissing)
        }
    }

    /// Returns the baseline value: the training mean of a numeric feature, or the mode of a categorical feature.
    pub fn get_baseline_value(&self) -> f64 {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => encoder.mean,
            FeatureEncoder::Category(category) => category.get_mode_index(),
        }
    }

    /// Encodes each of `values` at the start of a row of `output`, whose row stride is `width`.
    #[inline(always)]
    pub fn encode_values(&self, values: &[f64], output: &mut [f32], width: usize) {
        match &self.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                encoder.encode_values(values, output, width)
            }
            FeatureEncoder::Category(category) => {
                values.iter().enumerate().for_each(|(row, &value)| output[row * width] = category.encode_index(value))
            }
        }
    }

    /// Replaces the training histogram with that of `other`.
    pub fn copy_histogram(&mut self, other: &Self) {
        match (&mut self.kind, &other.kind) {
            (FeatureEncoder::Number(target), FeatureEncoder::Number(source))
            | (FeatureEncoder::Date(target), FeatureEncoder::Date(source)) => {
                (target.edges, target.counts) = (source.edges.clone(), source.counts.clone());
            }
            (FeatureEncoder::Category(target), FeatureEncoder::Category(source)) => target.copy_counts(source),
            // The column type differs from the training type, so the histogram bins are not comparable.
            (FeatureEncoder::Number(_) | FeatureEncoder::Date(_) | FeatureEncoder::Category(_), _) => {}
        }
    }
}
