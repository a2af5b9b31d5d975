//! Accumulates the parsed values, format convention evidence and invalid cells of a number or date column.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::units::UnitTracker;
use super::{DecimalDefault, LineIndex, TypedColumn, centuries};
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::parse::conventions::{DateOrder, DecimalSeparator};
use crate::parse::{
    CellError, CellFormat, CellParseResult, FormatConvention, ParsedCell, PercentScaleTracker, ScalarType,
    TimeZoneEvidence, get_year, parse_short_number,
};
use crate::storage::packed::{PackedBlocks, PackedColumn};
use crate::storage::table::{ColumnType, ColumnValues};

const MAX_INVALID_EXAMPLES: usize = 5;
/// The maximum count of distinct invalid values in a numeric column. A higher count indicates an identifier column.
pub(super) const MAX_DISTINCT_INVALID_VALUES: usize = 10;
/// The maximum distinct integer count at which a column with inequalities such as `<1` or `>3` is categorical.
const MAX_LABELS_WITH_BOUNDS: usize = 5;
/// The maximum distinct positive integer count at which a column that contains `None` is categorical.
const MAX_LABELS_WITH_NONE: usize = 10;
/// The maximum length of `original_texts`, which stores non-canonical number strings for use as class labels.
const MAX_ORIGINAL_TEXTS: usize = 32;

/// The row index and text of a cell that is quoted in an error or warning message.
type ExampleCell = (usize, String);

/// The options for parsing one segment of a number or date column.
#[derive(Clone, Copy)]
pub(super) struct ScalarParseOptions<'a> {
    pub scalar: ScalarType,
    pub cell_format: &'a CellFormat,
    /// Whether the column type is declared. If false, a code (`007`) or exceeding `max_invalid_count` aborts parsing.
    pub is_declared: bool,
    pub max_invalid_count: usize,
    /// Whether to collect every invalid cell in `ScalarColumn::invalid_cells`. Enabled for prediction input.
    pub collects_invalid_cells: bool,
    /// Returns whether the cell at a row index is a native number in the file format, which implies a decimal point.
    pub is_typed_number: &'a dyn Fn(usize) -> bool,
}

pub(super) struct ScalarColumn {
    pub scalar: ScalarType,
    /// The parsed values. An ambiguous cell stores its `FormatConvention::First` value until it is resolved.
    pub values: Vec<f64>,
    /// The row index of `values[0]`. Earlier rows have been packed into `blocks` or emitted in a batch.
    row_offset: usize,
    blocks: PackedBlocks,
    /// The row index and `FormatConvention::Second` value of each unresolved ambiguous cell.
    ambiguous_cells: Vec<(usize, f64)>,
    first_ambiguous: Option<ExampleCell>,
    /// The first `ParsedCell::Only` cell for each `FormatConvention`, indexed by convention.
    evidence: [Option<ExampleCell>; 2],
    pub invalid_count: usize,
    invalid_examples: Vec<ExampleCell>,
    /// The distinct invalid cell strings, limited to [`MAX_DISTINCT_INVALID_VALUES`] + 1 entries.
    pub distinct_invalid_values: Vec<String>,
    pub invalid_cells: Vec<(ExampleCell, CellError)>,
    bound_count: usize,
    none_count: usize,
    /// The unit used to parse the cells, such as `kg`. Currency symbols and `%` are tracked in `units` instead.
    pub unit: Option<String>,
    pub zone: TimeZoneEvidence,
    /// The set of years that were parsed from two-digit year fields.
    two_digit_years: BTreeSet<i16>,
    pub has_na: bool,
    first_infinite: Option<usize>,
    original_texts: Vec<(f64, String)>,
    units: UnitTracker,
    pub percent_scale_tracker: PercentScaleTracker,
}

impl ScalarColumn {
    pub fn new(scalar: ScalarType, values: Vec<f64>) -> Self {
        Self {
            scalar,
            first_infinite: values.iter().position(|value| value.is_infinite()),
            values,
            row_offset: 0,
            blocks: PackedBlocks::default(),
            ambiguous_cells: Vec::new(),
            first_ambiguous: None,
            evidence: [None, None],
            invalid_count: 0,
            invalid_examples: Vec::new(),
            distinct_invalid_values: Vec::new(),
            invalid_cells: Vec::new(),
            bound_count: 0,
            none_count: 0,
            unit: None,
            zone: TimeZoneEvidence::default(),
            two_digit_years: BTreeSet::new(),
            has_na: false,
            original_texts: Vec::new(),
            units: UnitTracker::default(),
            percent_scale_tracker: PercentScaleTracker::default(),
        }
    }

    /// Parses `cells` into a column segment. Returns `None` if `cells` are not of the type `options.scalar`.
    pub fn parse_cells<'a>(
        options: ScalarParseOptions,
        mut cells: impl ExactSizeIterator<Item = &'a str>,
    ) -> Option<Self> {
        let ScalarParseOptions { scalar, cell_format, is_declared, .. } = options;
        let mut segment = Self::new(scalar, Vec::with_capacity(cells.len()));
        let has_fast_path = scalar == ScalarType::Number && cell_format.is_number_conversion_identity();
        let declared_convention = cell_format.get_format_convention(scalar);
        while let Some(text) =
            if has_fast_path { segment.parse_numbers_fast_path(&mut cells, declared_convention) } else { cells.next() }
        {
            let row = segment.values.len();
            let example = || (row, text.to_owned());
            let CellParseResult { value, notation } = cell_format.parse_cell(scalar, text, is_declared);
            let value = match value {
                Ok(ParsedCell::Unambiguous(value)) => value,
                Ok(ParsedCell::Only(convention, value)) => {
                    segment.evidence[convention as usize].get_or_insert_with(example);
                    value
                }
                Ok(ParsedCell::Ambiguous(first, _)) if (options.is_typed_number)(row) => first,
                Ok(ParsedCell::Ambiguous(first, second)) => {
                    segment.first_ambiguous.get_or_insert_with(example);
                    match declared_convention.or_else(|| segment.infer_convention()) {
                        Some(FormatConvention::First) => first,
                        Some(FormatConvention::Second) => second,
                        None => {
                            segment.ambiguous_cells.push((row, second));
                            first
                        }
                    }
                }
                Ok(ParsedCell::Missing | ParsedCell::Invalid) => {
                    segment.has_na |= text == "NA";
                    segment.none_count += usize::from(text.eq_ignore_ascii_case("none"));
                    f64::NAN
                }
                Ok(ParsedCell::Code(value)) => is_declared.then_some(value)?,
                Err(_) if segment.invalid_count >= options.max_invalid_count && !is_declared => return None,
                Err(error) => {
                    segment.invalid_count += 1;
                    segment.record_invalid_value(text);
                    if segment.invalid_examples.len() < MAX_INVALID_EXAMPLES {
                        segment.invalid_examples.push(example());
                    }
                    if options.collects_invalid_cells {
                        segment.invalid_cells.push((example(), error));
                    }
                    f64::NAN
                }
            };
            segment.values.push(value);
            if value.is_nan() {
                continue;
            }
            if scalar == ScalarType::Date {
                segment.zone.record_time(value, &notation);
                if notation.has_two_digit_year {
                    segment.two_digit_years.extend(get_year(value));
                }
                continue;
            }
            segment.first_infinite = segment.first_infinite.or(value.is_infinite().then_some(row));
            segment.bound_count += usize::from(notation.is_bound);
            segment.units.record_cell(row, text, value, notation.unit);
            notation
                .bare_number
                .into_iter()
                .for_each(|number| segment.percent_scale_tracker.record_number(number, cell_format));
            let is_non_canonical = || {
                cell_format.unit.is_some()
                    || text.starts_with('+')
                    || (text.ends_with('0') && text.contains('.'))
                    || text.contains([',', '%', 'e', 'E'])
            };
            if segment.original_texts.len() <= MAX_ORIGINAL_TEXTS
                && text.len() > 1
                && value.is_finite()
                && is_non_canonical()
            {
                segment.record_original_text(value, text);
            }
        }
        segment.units.finish_segment(&segment.values);
        Some(segment)
    }

    /// Parses unformatted numbers from `cells` and returns the first cell that requires the slow path. The function is
    /// not inlined, so that the loop state is allocated to registers.
    #[inline(never)]
    fn parse_numbers_fast_path<'a>(
        &mut self,
        cells: &mut impl Iterator<Item = &'a str>,
        declared_convention: Option<FormatConvention>,
    ) -> Option<&'a str> {
        // Use the slow path for a decimal point until it is confirmed, and for a trailing zero to record the text.
        let is_point_confirmed = self.evidence[0].is_some() && declared_convention != Some(FormatConvention::Second);
        let slow_path_suffix = if self.original_texts.len() > MAX_ORIGINAL_TEXTS { 0 } else { b'0' };
        let mut values = std::mem::take(&mut self.values);
        let slow_path_cell = cells.find(|text| match parse_short_number(text.as_bytes()) {
            Some((value, has_point))
                if !has_point || (is_point_confirmed && text.as_bytes().last() != Some(&slow_path_suffix)) =>
            {
                values.push(value);
                false
            }
            _ => true,
        });
        self.values = values;
        slow_path_cell
    }

    fn record_original_text(&mut self, value: f64, text: &str) {
        if self.original_texts.len() <= MAX_ORIGINAL_TEXTS
            && self.original_texts.iter().all(|(known, _)| *known != value)
        {
            self.original_texts.push((value, text.to_owned()));
        }
    }

    fn record_invalid_value(&mut self, text: &str) {
        if self.distinct_invalid_values.len() <= MAX_DISTINCT_INVALID_VALUES
            && self.distinct_invalid_values.iter().all(|known| known != text)
        {
            self.distinct_invalid_values.push(text.into());
        }
    }

    /// Counts the distinct non-NaN entries of `values`, up to `limit`.
    pub fn count_distinct_values(&self, limit: usize) -> usize {
        let mut distinct = HashSet::default();
        let values = self.values.iter().filter(|value| !value.is_nan());
        values.filter(|value| distinct.insert(value.to_bits())).take(limit).count()
    }

    pub fn has_non_integer_values(&self) -> bool {
        self.evidence.iter().any(Option::is_some)
            || self.values.iter().any(|value| value.is_finite() && value.fract() != 0.0)
    }

    /// Whether the cells are ordinal labels, such as `<=50K, >50K`, `1, 2, >2` or `None, 1, 2`.
    pub fn has_ordinal_labels(&self) -> bool {
        let has_low_cardinality =
            |max: usize| !self.has_non_integer_values() && self.count_distinct_values(max + 1) <= max;
        if self.bound_count > 0 {
            return self.bound_count == self.count_valid_values() || has_low_cardinality(MAX_LABELS_WITH_BOUNDS);
        }
        // Treat `None` as the lowest ordinal level only if all values are positive and occur twice on average.
        self.none_count > 1
            && has_low_cardinality(MAX_LABELS_WITH_NONE)
            && self.values.iter().all(|&value| value.is_nan() || value > 0.0)
            && self.count_valid_values() >= 2 * self.count_distinct_values(MAX_LABELS_WITH_NONE).max(1)
    }

    pub fn count_valid_values(&self) -> usize {
        self.values.iter().filter(|value| !value.is_nan()).count()
    }

    pub fn get_first_ambiguous_row(&self) -> Option<usize> {
        self.first_ambiguous.as_ref().map(|&(row, _)| row)
    }

    pub fn has_ambiguous_point(&self) -> bool {
        self.first_ambiguous.as_ref().is_some_and(|(_, text)| text.contains('.'))
    }

    pub fn has_convention_evidence(&self, convention: FormatConvention) -> bool {
        self.evidence[convention as usize].is_some()
    }

    fn infer_convention(&self) -> Option<FormatConvention> {
        [FormatConvention::First, FormatConvention::Second]
            .into_iter()
            .find(|&convention| self.has_convention_evidence(convention))
    }

    pub fn append_segment(&mut self, next: Self) {
        let offset = self.row_offset + self.values.len();
        let shift_row = |(row, text): ExampleCell| (row + offset, text);
        self.values.extend(next.values);
        self.ambiguous_cells.extend(next.ambiguous_cells.into_iter().map(|(row, value)| (row + offset, value)));
        self.first_ambiguous = self.first_ambiguous.take().or(next.first_ambiguous.map(shift_row));
        for (evidence, next_evidence) in self.evidence.iter_mut().zip(next.evidence) {
            *evidence = evidence.take().or(next_evidence.map(shift_row));
        }
        self.invalid_count += next.invalid_count;
        self.invalid_examples.extend(next.invalid_examples.into_iter().map(shift_row));
        self.invalid_examples.truncate(MAX_INVALID_EXAMPLES);
        next.distinct_invalid_values.iter().for_each(|word| self.record_invalid_value(word));
        self.invalid_cells.extend(next.invalid_cells.into_iter().map(|(cell, error)| (shift_row(cell), error)));
        self.bound_count += next.bound_count;
        self.unit = self.unit.take().or(next.unit);
        self.zone.merge_evidence(next.zone);
        self.two_digit_years.extend(next.two_digit_years);
        self.has_na |= next.has_na;
        self.percent_scale_tracker.merge_scales(next.percent_scale_tracker);
        self.units.merge_units(next.units, offset);
        self.first_infinite = self.first_infinite.or(next.first_infinite.map(|row| row + offset));
        next.original_texts.iter().for_each(|(value, text)| self.record_original_text(*value, text));
        if let Some(convention) = self.infer_convention() {
            self.apply_convention(convention);
        }
    }

    /// Packs `values` into `blocks` if `ambiguous_cells` is empty. Unresolved ambiguous values must remain mutable.
    pub fn pack_values(&mut self) {
        if self.ambiguous_cells.is_empty() {
            self.row_offset += self.blocks.pack_full_blocks(&mut self.values);
        }
    }

    /// Removes and returns the last `row_count` values, and whether any value depends on `assumed_convention`.
    pub fn take_last_rows(&mut self, row_count: usize, assumed_convention: FormatConvention) -> (Vec<f64>, bool) {
        let convention = self.infer_convention();
        let is_assumed = convention.is_none() && !self.ambiguous_cells.is_empty();
        self.apply_convention(convention.unwrap_or(assumed_convention));
        let mut values = std::mem::take(&mut self.values);
        self.row_offset += values.len();
        values.drain(..values.len() - row_count);
        (values, is_assumed)
    }

    fn apply_convention(&mut self, convention: FormatConvention) {
        for (row, second) in self.ambiguous_cells.drain(..).filter(|_| convention == FormatConvention::Second) {
            self.values[row - self.row_offset] = second;
        }
    }

    /// Resolves ambiguous cells and builds the `TypedColumn`. `file_convention` is the fallback inferred from the file.
    pub fn finalize_column(
        mut self,
        name: String,
        base_format: &CellFormat,
        file_convention: Option<FormatConvention>,
        decimal_default: DecimalDefault,
        lines: &LineIndex,
    ) -> Result<TypedColumn> {
        self.percent_scale_tracker.check_consistency(&name)?;
        let is_number = self.scalar == ScalarType::Number;
        let (code, field, subject, suggested_options) = match self.scalar {
            ScalarType::Number => {
                ("ambiguous_decimal", "decimal", "the decimal mark", "decimal=point or decimal=comma")
            }
            ScalarType::Date => {
                ("ambiguous_date", "date_format", "the order of day and month", "date_format=dmy or date_format=mdy")
            }
        };
        let format_example =
            |(row, text): &ExampleCell| format!("{} on line {}", format_excerpt(text), lines.get_line(*row));
        let create_error = |example: &ExampleCell, detail: String| {
            DataError::new_invalid(code, detail)
                .with_field(field)
                .with_column(&name)
                .with_line(lines.get_line(example.0))
        };
        let column = format_excerpt(&name);
        let day_or_month_first = self.evidence.iter().flatten().chain(&self.first_ambiguous).next();
        if let (ScalarType::Date, Some(DateOrder::YearFirst), Some(example)) =
            (self.scalar, base_format.date_order, day_or_month_first)
        {
            return Err(create_error(
                example,
                format!("In column {column}, {} does not fit date_format=ymd.", format_example(example)),
            ));
        }
        match (base_format.get_format_convention(self.scalar), &self.evidence) {
            (None, [Some(first_example), Some(second_example)]) => {
                let detail = format!(
                    "In column {column}, {} and {} disagree on {subject}. Correct the file, or give {suggested_options}.",
                    format_example(first_example),
                    format_example(second_example)
                );
                return Err(create_error(first_example.max(second_example), detail));
            }
            (Some(FormatConvention::First), [_, Some(example)])
            | (Some(FormatConvention::Second), [Some(example), _])
                if !is_number || self.first_ambiguous.is_some() =>
            {
                return Err(create_error(
                    example,
                    format!(
                        "In column {column}, {} does not fit the `{field}` that was given.",
                        format_example(example)
                    ),
                ));
            }
            _ => {}
        }
        let has_convention = self.infer_convention().is_some() || self.first_ambiguous.is_some();
        let mut has_assumed_decimal_point = false;
        let mut convention =
            base_format.get_format_convention(self.scalar).or(self.infer_convention()).or(file_convention);
        if let (None, Some(example)) = (convention, &self.first_ambiguous) {
            let has_default_point = matches!(decimal_default, DecimalDefault::Native | DecimalDefault::Point)
                || (decimal_default == DecimalDefault::PointIfWritten && example.1.contains('.'));
            if !(is_number && has_default_point) {
                let detail = format!(
                    "In column {column}, {} can be read in two ways, and no other cell settles {subject}. Give {suggested_options}.",
                    format_example(example)
                );
                return Err(create_error(example, detail));
            }
            convention = Some(FormatConvention::First);
            has_assumed_decimal_point = true;
        }
        self.apply_convention(convention.unwrap_or(FormatConvention::First));

        let mut warnings = Vec::new();
        if let Some((row, _)) = self.invalid_examples.first() {
            let cells = self.invalid_examples.iter().map(format_example).collect::<Vec<_>>().join(", ");
            let type_name = if is_number { "numbers" } else { "dates" };
            let detail = format!(
                "{} cell(s) of column {column} are not {type_name} and were read as missing values: {cells}. Correct them, or set the column's type with `types`.",
                self.invalid_count
            );
            warnings.push(
                Warning::new("unreadable_cells", detail)
                    .with_column(&name)
                    .with_row(*row)
                    .with_line(lines.get_line(*row)),
            );
        }
        if let Some(row) = self.first_infinite {
            let detail = format!(
                "Column {column} has an infinite value on line {}. In a feature it counts as a missing value.",
                lines.get_line(row)
            );
            warnings.push(
                Warning::new("infinite_values", detail).with_column(&name).with_row(row).with_line(lines.get_line(row)),
            );
        }
        let mut cell_format = CellFormat { missing: base_format.missing.clone(), ..CellFormat::default() };
        if self.distinct_invalid_values.len() <= MAX_DISTINCT_INVALID_VALUES {
            // Store invalid values as missing-value markers, so that prediction requests parse them as training did.
            cell_format.missing.extend(self.distinct_invalid_values.into_iter().filter(|word| word.len() <= 64));
        }
        let mut conflict = None;
        let values = if is_number {
            cell_format.decimal = match convention {
                Some(FormatConvention::Second) => Some(DecimalSeparator::Comma),
                // Store `DecimalSeparator::Point` only if the file format has no default decimal separator.
                Some(FormatConvention::First) if decimal_default == DecimalDefault::Neither => {
                    Some(DecimalSeparator::Point)
                }
                _ => None,
            };
            cell_format.unit = self.units.get_unit().map(String::from).or(self.unit);
            if let Some((row, unit_description)) =
                self.units.describe_mixed_units(|row, text| format_example(&(row, text.into())))
            {
                let detail = format!(
                    "In column {column}, {unit_description}. Convert the values to one unit, or set the column's type to number with `types` to use them as they are."
                );
                conflict = Some(Warning::new("mixed_units", detail).with_row(row).with_line(lines.get_line(row)));
                cell_format.unit = None;
            }
            PackedColumn::new(self.blocks, ColumnValues::Numbers(self.values))
        } else {
            let order = convention.map(|convention| [DateOrder::DayFirst, DateOrder::MonthFirst][convention as usize]);
            cell_format.date_order = base_format.date_order.or(order);
            cell_format.date_format = base_format.date_format.clone();
            if self.zone.has_inconsistent_offsets() {
                let detail = format!(
                    "Column {column} has times with and without a UTC offset. Add the offsets, or set the column's type to date with `types` to read the others as UTC."
                );
                conflict = Some(Warning::new("mixed_offsets", detail));
            }
            cell_format.time_zone = self.zone.infer_time_zone();
            centuries::resolve_column_centuries(
                PackedColumn::new(self.blocks, ColumnValues::Dates(self.values)),
                &self.two_digit_years,
                &name,
            )
        };
        let kind = if is_number { ColumnType::Number } else { ColumnType::Date };
        let mut typed = TypedColumn { warnings, ..TypedColumn::new(name, kind, values, cell_format) };
        typed.has_assumed_decimal_point = has_assumed_decimal_point;
        typed.has_two_digit_years = !self.two_digit_years.is_empty();
        typed.original_texts =
            if self.original_texts.len() <= MAX_ORIGINAL_TEXTS { self.original_texts } else { Vec::new() };
        typed.convention = convention.filter(|_| has_convention).map(|convention| (self.scalar, convention));
        conflict.into_iter().for_each(|warning| typed.mark_column_unusable(warning));
        Ok(typed)
    }
}
