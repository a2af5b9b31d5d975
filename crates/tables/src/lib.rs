//! Parses uploaded files into typed columns, and stores those columns.
//!
//! A format reader yields chunks of text cells (`formats`). Cells are parsed as numbers, dates or strings (`parse`),
//! and each column's type is inferred from all of its cells (`infer`). Invalid or ambiguous input produces a
//! [`DataError`] or a [`Warning`] that names the cell.

mod error;
mod formats;
mod infer;
mod options;
mod parse;
mod profile;
mod storage;

pub use error::{DataError, DataErrorKind, Result, Warning, find_nearest_name, format_excerpt};
pub use formats::json_value::Json;
pub use formats::{FileSource, PartialUpload, ReadResult, read_table, read_table_in_batches};
pub use infer::chunk::ExclusionReason;
pub use infer::header::deduplicate_column_names;
pub use infer::{InvalidCell, RowBatch};
pub use options::{ExpectedColumn, ReadAs, ReadOptions, TableLimits};
pub use parse::conventions::{DateOrder, DecimalSeparator};
pub use parse::{
    CELL_SYNTAX, CellError, CellFormat, DURATION_UNIT, MISSING_MARKERS, PercentRule, PercentScaleTracker,
    VALID_DATE_RANGE, compute_category_key, fold_case, format_date, format_number, has_zero_padding, is_missing_marker,
    is_region_code, normalize_column_name, parse_boolean, parse_short_number, parse_word_number,
};
pub use storage::file::RangeReader;
pub use storage::table::{
    Column, ColumnType, ColumnValues, ImageSpec, MISSING_CODE, PredefinedSplit, StringArray, StringDictionary, Table,
};
