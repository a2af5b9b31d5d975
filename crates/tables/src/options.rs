//! Read options, the detected file settings that are reported back, and input limits.

pub(crate) mod previous;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::previous::PreviousRevision;
use crate::error::{DataError, Result, format_excerpt};
use crate::parse::conventions::{DateOrder, DecimalSeparator};
use crate::parse::{CellFormat, NumericDateFormat};
use crate::storage::table::{ColumnType, ImageSpec};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delimiter {
    Byte(u8),
    /// The delimiter is any sequence of consecutive spaces and tabs.
    Whitespace,
}

impl Delimiter {
    pub fn get_name(self) -> String {
        match self {
            Self::Byte(byte) => char::from(byte).into(),
            Self::Whitespace => "whitespace".into(),
        }
    }
}

/// Options for parsing an uploaded file. Each option that is set overrides automatic detection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadOptions {
    /// The field delimiter: one character, `tab`, `comma`, `semicolon`, `pipe`, `space`, or `whitespace` for
    /// consecutive spaces and tabs.
    pub delimiter: Option<String>,
    /// The character encoding as a WHATWG label, such as `utf-8`, `windows-1252`, `gbk` or `shift_jis`.
    pub encoding: Option<String>,
    /// Whether the table has a header row of column names.
    pub header: Option<bool>,
    /// Whether to retain rows after the header that are detected as units, totals, notes or a repeated header.
    pub keep_rows: Option<bool>,
    #[param(inline)]
    pub decimal: Option<DecimalSeparator>,
    /// The date format: `dmy`, `mdy`, `ymd`, a `strptime` format such as `%d/%m/%Y`, `epoch_s`, `epoch_ms`,
    /// `epoch_us`, `epoch_ns` or `serial`.
    pub date_format: Option<String>,
    /// The name of the worksheet to read from a workbook.
    pub sheet: Option<String>,
    /// The width and height in pixels to which images are resized. The default is 32.
    pub size: Option<u32>,
    /// Whether images are stored as RGB. The default is true if any image is not greyscale.
    #[serde(alias = "color")]
    pub colour: Option<bool>,
    /// Additional missing-value markers, such as `-200`: a list, or one comma-separated string.
    #[serde(default, deserialize_with = "deserialize_string_list")]
    #[param(value_type = Option<String>)]
    pub missing: Option<Vec<String>>,
    /// Maps a column name to a column type that overrides type inference.
    #[param(value_type = Option<String>, example = r#"{"zip": "category"}"#)]
    pub types: Option<BTreeMap<String, ColumnType>>,
    /// The keys of `types` that were inherited from an earlier revision. These columns may be absent from the file.
    #[serde(skip)]
    pub inherited_types: Vec<String>,
    /// The previous revision, if this is a new file for an existing dataset.
    #[serde(skip)]
    pub previous: Option<Box<PreviousRevision>>,
    /// The model's input columns, if the file is parsed for scoring. Other columns are then not parsed.
    #[serde(skip)]
    pub expected: Vec<ExpectedColumn>,
}

/// A column's name, type and format at training time.
#[derive(Clone, Debug, PartialEq)]
pub struct ExpectedColumn {
    pub name: String,
    pub kind: ColumnType,
    /// The training-time format, which resolves ambiguous formats in the file to be scored.
    pub cell_format: CellFormat,
}

fn deserialize_string_list<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    use serde_json::Value;
    let word = |value: Value| value.as_str().map_or_else(|| value.to_string(), |word| word.trim().to_owned());
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => None,
        Value::Array(values) => Some(values.into_iter().map(word).collect()),
        value => Some(word(value).split(',').map(|word| word.trim().to_owned()).collect()),
    })
}

impl ReadOptions {
    /// Fills each unset option from `fallback`.
    pub fn with_fallback(self, fallback: Self) -> Self {
        let is_inherited = |name: &&String| self.types.as_ref().is_none_or(|types| !types.contains_key(*name));
        let inherited_types =
            fallback.types.iter().flat_map(|types| types.keys()).filter(is_inherited).cloned().collect();
        let types = match (fallback.types, self.types) {
            (Some(fallback), Some(types)) if !types.is_empty() => Some(fallback.into_iter().chain(types).collect()),
            (fallback, types) => types.or(fallback),
        };
        Self {
            delimiter: self.delimiter.or(fallback.delimiter),
            encoding: self.encoding.or(fallback.encoding),
            header: self.header.or(fallback.header),
            keep_rows: self.keep_rows.or(fallback.keep_rows),
            decimal: self.decimal.or(fallback.decimal),
            date_format: self.date_format.or(fallback.date_format),
            sheet: self.sheet.or(fallback.sheet),
            size: self.size.or(fallback.size),
            colour: self.colour.or(fallback.colour),
            missing: self.missing.or(fallback.missing),
            types,
            inherited_types,
            previous: self.previous,
            expected: self.expected,
        }
    }

    pub(crate) fn excludes_non_data_rows(&self) -> bool {
        self.keep_rows != Some(true)
    }

    /// Returns true if the file is parsed for scoring by a model, which is when `expected` is not empty.
    pub(crate) fn is_scoring(&self) -> bool {
        !self.expected.is_empty()
    }

    /// Returns true if the file is scored by a model that uses the parsing rules of release 0.1.0.
    pub(crate) fn is_legacy(&self) -> bool {
        self.expected.iter().any(|column| column.cell_format.is_legacy)
    }

    pub(crate) fn parse_delimiter(&self) -> Result<Option<Delimiter>> {
        let parse = |text: &str| match text {
            "tab" | "\\t" => Ok(Delimiter::Byte(b'\t')),
            "comma" => Ok(Delimiter::Byte(b',')),
            "semicolon" => Ok(Delimiter::Byte(b';')),
            "pipe" => Ok(Delimiter::Byte(b'|')),
            "space" => Ok(Delimiter::Byte(b' ')),
            "whitespace" => Ok(Delimiter::Whitespace),
            _ if text.len() == 1 && !text.contains(['"', '\r', '\n']) => Ok(Delimiter::Byte(text.as_bytes()[0])),
            _ => Err(DataError::new_invalid_value(
                "delimiter",
                format!("{} is not a delimiter. Give one ASCII character, or tab.", format_excerpt(text)),
            )),
        };
        self.delimiter.as_deref().map(parse).transpose()
    }

    pub(crate) fn parse_encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let find = |label: &str| {
            encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                let accepted_values = "utf-8, utf-16, windows-1252, gbk or shift_jis";
                DataError::new_invalid_value(
                    "encoding",
                    format!(
                        "{} is not a known encoding. Give a label such as {accepted_values}.",
                        format_excerpt(label)
                    ),
                )
            })
        };
        self.encoding.as_deref().map(find).transpose()
    }

    pub(crate) fn to_cell_format(&self) -> Result<CellFormat> {
        let missing = self.missing.clone().unwrap_or_default();
        let cell_format = CellFormat { decimal: self.decimal, missing, ..CellFormat::default() };
        let Some(format) = &self.date_format else { return Ok(cell_format) };
        if NumericDateFormat::from_name(format).is_some() || is_valid_date_pattern(format) {
            return Ok(CellFormat {
                date_order: infer_pattern_date_order(format),
                date_format: Some(format.clone()),
                ..cell_format
            });
        }
        let date_order = parse_date_order(format).ok_or_else(|| {
            let accepted_values =
                "dmy, mdy, ymd, epoch_s, epoch_ms, epoch_us, epoch_ns, serial, or a format such as %d/%m/%Y";
            DataError::new_invalid_value(
                "date_format",
                format!("{} is not a date format. Give {accepted_values}.", format_excerpt(format)),
            )
        })?;
        Ok(CellFormat { date_order: Some(date_order), ..cell_format })
    }
}

/// Parses `dmy`, `mdy` and `ymd`, also in forms such as `DD/MM/YYYY`.
pub(crate) fn parse_date_order(format: &str) -> Option<DateOrder> {
    let mut letters: Vec<u8> = format.to_ascii_lowercase().bytes().filter(|byte| !b"/-. ".contains(byte)).collect();
    letters.dedup();
    match &letters[..] {
        b"dmy" => Some(DateOrder::DayFirst),
        b"mdy" => Some(DateOrder::MonthFirst),
        b"ymd" => Some(DateOrder::YearFirst),
        _ => None,
    }
}

/// Whether a date round-trips through formatting and parsing with the `strptime` format `pattern`.
fn is_valid_date_pattern(pattern: &str) -> bool {
    let parse_sample = || {
        let sample = jiff::civil::date(2001, 11, 23).to_zoned_datetime(jiff::tz::TimeZone::UTC).ok()?;
        let text = jiff::fmt::strtime::format(pattern, &sample).ok()?;
        jiff::fmt::strtime::parse(pattern, text).ok()?.to_date().ok()
    };
    parse_sample().is_some()
}

/// Returns the date order for cells that do not match `pattern`, or `None` if `pattern` starts with the year.
fn infer_pattern_date_order(pattern: &str) -> Option<DateOrder> {
    let fields = &pattern[pattern.find('%')?..];
    let (day, month) = (fields.find(['d', 'e'])?, fields.find(['m', 'b', 'B'])?);
    let is_year_last = fields.find(['y', 'Y'])? > day.max(month);
    is_year_last.then_some(if day < month { DateOrder::DayFirst } else { DateOrder::MonthFirst })
}

/// The settings used to parse a file: the detected values and the applied options.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReadAs {
    pub format: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
    /// The names of all workbook sheets that contain a table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sheets: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picture: Option<ImageSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalSeparator>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_rows: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, ColumnType>,
}

impl ReadAs {
    pub(crate) fn record_options(&mut self, options: &ReadOptions) {
        self.decimal = options.decimal;
        self.date_format.clone_from(&options.date_format);
        self.keep_rows = options.keep_rows;
        self.missing = options.missing.clone().unwrap_or_default();
        self.types = options.types.clone().unwrap_or_default();
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TableLimits {
    /// The maximum file size in bytes, both before and after decompression.
    pub max_file_bytes: u64,
    pub max_row_count: usize,
    pub max_column_count: usize,
    pub max_cell_bytes: usize,
    pub max_image_pixels: u64,
    /// The maximum memory for a table's cells, in bytes.
    pub max_memory_bytes: u64,
}

impl Default for TableLimits {
    fn default() -> Self {
        Self {
            max_file_bytes: 2 << 30,
            max_row_count: 100_000_000,
            max_column_count: 20_000,
            max_cell_bytes: 1 << 20,
            max_image_pixels: 64_000_000,
            max_memory_bytes: u64::MAX,
        }
    }
}

impl TableLimits {
    pub fn create_byte_limit_error(&self) -> DataError {
        DataError::new_over_limit(
            "the bytes of a file, also after decompression,",
            self.max_file_bytes,
            "max-upload-bytes",
        )
    }

    /// Checks `row_count` and `column_count` against their limits. Missing values use memory but no bytes of a sparse
    /// file, so the cell count is also checked against `max_file_bytes`.
    pub(crate) fn check_shape(&self, row_count: usize, column_count: usize) -> Result<()> {
        if row_count > self.max_row_count {
            Err(DataError::new_over_limit("a table's rows", self.max_row_count, "max-rows"))
        } else if column_count > self.max_column_count {
            Err(DataError::new_over_limit("a table's columns", self.max_column_count, "max-columns"))
        } else if (row_count as u64).saturating_mul(column_count as u64) > self.max_file_bytes / 2 {
            Err(DataError::new_over_limit(
                "a table's cells, half of that on its bytes,",
                self.max_file_bytes / 2,
                "max-upload-bytes",
            ))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_memory(&self, byte_count: usize, subject: &str) -> Result<()> {
        if byte_count as u64 > self.max_memory_bytes {
            return Err(DataError::new_over_limit(
                &format!("the memory of {subject}"),
                self.max_memory_bytes,
                "max-memory-bytes",
            ));
        }
        Ok(())
    }

    pub(crate) fn create_cell_limit_error(&self, line: u64) -> DataError {
        let mut error =
            DataError::new_over_limit("the bytes of a cell", self.max_cell_bytes, "max-cell-bytes").with_line(line);
        error.detail += &format!(" The cell is on line {line}; look for a quote that is never closed.");
        error
    }
}
