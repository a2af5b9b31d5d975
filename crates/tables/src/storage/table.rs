//! A table: column metadata, and column values in memory or in storage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::file::StoredColumns;
use super::packed::PackedColumn;
use crate::error::{DataError, Result, find_nearest_name, format_excerpt};
use crate::parse::{CellFormat, format_date, format_number};

/// The dictionary code of a missing string. A missing number or date is NaN.
pub const MISSING_CODE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Number,
    Category,
    Date,
    /// A column of identifiers or free text, which is not used as a feature.
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    pub missing: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distinct: Option<usize>,
    /// The column's minimum: a number, or a date in ISO 8601 format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<f64>,
    /// The value counts of equal-width histogram bins from `min` to `max`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub histogram: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commonest: Vec<CategoryFrequency>,
    #[serde(default, skip_serializing_if = "CellFormat::has_default_fields")]
    pub spelling: CellFormat,
    /// The reason that a model cannot use the column as parsed, and the corrective action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<String>,
    /// The sentinel values that were parsed as missing because they are far outside the range of the other values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sentinels: Vec<SentinelCount>,
    /// Whether the file has two-digit years, whose century was inferred.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_two_digit_years: bool,
    /// Whether the separator in ambiguous cells such as `1,234` was resolved by assuming a decimal point, because no
    /// cell determines the decimal separator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_assumed_decimal_point: bool,
    /// The original text of non-canonical numbers, such as `1.0` or `+1`. Recorded only if the count of distinct values
    /// is low enough for class labels.
    #[serde(skip)]
    pub(crate) written: Vec<(f64, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SentinelCount {
    pub value: f64,
    pub count: usize,
}

impl Column {
    /// Returns an error if the column is marked `unusable`.
    pub fn check_column_usable(&self) -> Result<()> {
        let Some(reason) = &self.unusable else { return Ok(()) };
        Err(DataError::new_invalid("unusable_column", reason).with_column(&self.name))
    }

    /// Formats `value` as its original text in the file, if `written` has an entry for `value`.
    pub fn format_label(&self, value: f64) -> String {
        let entry = self.written.iter().find(|(number, _)| *number == value);
        entry.map_or_else(|| format_number(value), |(_, text)| text.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CategoryFrequency {
    pub value: String,
    pub count: usize,
}

/// A list of strings, indexed by dictionary code and stored contiguously in one allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StringDictionary {
    pub(crate) text: String,
    pub(crate) ends: Vec<usize>,
}

impl StringDictionary {
    pub fn count_entries(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get_entry(&self, code: u32) -> &str {
        let start = code.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        &self.text[start..self.ends[code as usize]]
    }

    pub fn iter_entries(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.count_entries() as u32).map(|code| self.get_entry(code))
    }

    pub(crate) fn push_entry(&mut self, value: &str) -> u32 {
        self.text.push_str(value);
        self.ends.push(self.text.len());
        self.ends.len() as u32 - 1
    }
}

impl<T: AsRef<str>> FromIterator<T> for StringDictionary {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut dictionary = Self::default();
        values.into_iter().for_each(|value| _ = dictionary.push_entry(value.as_ref()));
        dictionary
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StringArray {
    pub codes: Vec<u32>,
    pub dictionary: StringDictionary,
}

impl StringArray {
    pub fn get_string(&self, row: usize) -> Option<&str> {
        (self.codes[row] != MISSING_CODE).then(|| self.dictionary.get_entry(self.codes[row]))
    }

    /// Returns the number of occurrences of each dictionary code in `codes`.
    pub(crate) fn count_codes(&self) -> Vec<usize> {
        let mut counts = vec![0; self.dictionary.count_entries()];
        self.codes.iter().filter(|&&code| code != MISSING_CODE).for_each(|&code| counts[code as usize] += 1);
        counts
    }
}

#[derive(Clone, Debug)]
pub enum ColumnValues {
    Numbers(Vec<f64>),
    /// Unix timestamps in seconds, converted to UTC if the file specifies an offset.
    Dates(Vec<f64>),
    Strings(StringArray),
}

impl ColumnValues {
    pub fn count_rows(&self) -> usize {
        if let Self::Strings(strings) = self { strings.codes.len() } else { self.as_scalars().len() }
    }

    pub fn is_empty(&self) -> bool {
        self.count_rows() == 0
    }

    /// Returns the numbers or dates, or an empty slice for strings.
    #[inline]
    pub fn as_scalars(&self) -> &[f64] {
        match self {
            Self::Numbers(values) | Self::Dates(values) => values,
            Self::Strings(_) => &[],
        }
    }

    pub fn is_missing(&self, row: usize) -> bool {
        match self {
            Self::Numbers(values) | Self::Dates(values) => values[row].is_nan(),
            Self::Strings(strings) => strings.codes[row] == MISSING_CODE,
        }
    }

    /// Formats the cell at `row` as text. Returns `None` for a missing value.
    pub fn format_cell(&self, row: usize) -> Option<String> {
        (!self.is_missing(row)).then(|| match self {
            Self::Numbers(values) => format_number(values[row]),
            Self::Dates(values) => format_date(values[row]),
            Self::Strings(strings) => strings.dictionary.get_entry(strings.codes[row]).to_owned(),
        })
    }

    pub fn convert_cell_to_json(&self, row: usize, cell_format: &CellFormat) -> Value {
        match self {
            Self::Dates(dates) if !dates[row].is_nan() => cell_format.format_date(dates[row]).into(),
            Self::Numbers(values) if values[row].is_finite() => to_json_number(values[row]),
            _ => self.format_cell(row).into(),
        }
    }
}

/// Converts `value` to JSON. Integers are written without a fractional part.
pub(crate) fn to_json_number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() <= 9e15 { (value as i64).into() } else { value.into() }
}

pub(crate) enum TableStorage {
    InMemory(Vec<PackedColumn>),
    Stored(StoredColumns),
}

pub struct Table {
    pub row_count: usize,
    pub columns: Vec<Column>,
    /// The names of the columns that the uploaded file declares as targets.
    pub targets: Vec<String>,
    /// The image preprocessing settings, if the rows were decoded from images.
    pub image: Option<ImageSpec>,
    pub predefined_split: PredefinedSplit,
    pub(crate) storage: TableStorage,
}

/// The validation and test row indices defined by the uploaded file, such as by `val/` and `test/` directories in an
/// image archive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PredefinedSplit {
    pub validation: Vec<u32>,
    pub test: Vec<u32>,
}

impl Table {
    /// Loads the values of the column at `column_index`. A stored table loads one column at a time, to limit a job's
    /// memory usage.
    pub fn load_values(&self, column_index: usize) -> Result<Arc<ColumnValues>> {
        match &self.storage {
            TableStorage::InMemory(columns) => Ok(columns[column_index].unpack_values()),
            TableStorage::Stored(stored) => stored
                .load_column(column_index, self.columns[column_index].kind, 0..self.row_count)
                .map(|(_, values)| Arc::new(values)),
        }
    }

    /// Returns up to `limit` rows from `offset`, as objects keyed by column name.
    pub fn read_page(&self, offset: usize, limit: usize) -> Result<Vec<serde_json::Map<String, Value>>> {
        let rows = offset.min(self.row_count)..offset.saturating_add(limit).min(self.row_count);
        let mut page = vec![serde_json::Map::new(); rows.len()];
        for (index, column) in self.columns.iter().enumerate().filter(|_| !rows.is_empty()) {
            let (first, values) = match &self.storage {
                TableStorage::InMemory(columns) => (0, columns[index].unpack_values()),
                TableStorage::Stored(stored) => stored
                    .load_column(index, column.kind, rows.clone())
                    .map(|(first, values)| (first, Arc::new(values)))?,
            };
            for (object, row) in page.iter_mut().zip(rows.clone()) {
                object.insert(column.name.clone(), values.convert_cell_to_json(row - first, &column.spelling));
            }
        }
        Ok(page)
    }

    /// Returns the index of the column `name`, or an `unknown_column` error attributed to the request field `field`.
    pub fn find_column(&self, name: &str, field: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.name == name).ok_or_else(|| {
            create_unknown_column_error(name, self.columns.iter().map(|column| column.name.as_str())).with_field(field)
        })
    }
}

pub(crate) fn create_unknown_column_error<'a>(name: &str, known_names: impl IntoIterator<Item = &'a str>) -> DataError {
    let hint = find_nearest_name(name, known_names)
        .map_or(String::new(), |nearest_name| format!(" The nearest is {}.", format_excerpt(nearest_name)));
    DataError::new_invalid("unknown_column", format!("The table has no column {}.{hint}", format_excerpt(name)))
        .with_column(name)
}

/// Image preprocessing: each image is resized to a square and flattened in row-major order, as RGB or greyscale values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ImageSpec {
    pub size: u32,
    pub colour: bool,
}
