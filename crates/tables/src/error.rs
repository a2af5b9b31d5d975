//! Errors and warnings about user input. An error aborts the operation; a warning does not.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Result<T, E = DataError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataErrorKind {
    /// The bytes are not valid in the expected format.
    Unreadable,
    /// The input can be parsed, but is invalid or ambiguous.
    Invalid,
    /// Training diverged: the loss or the weights increased without bound.
    Diverged,
    TooLarge,
    /// A file in the server's storage is corrupt.
    Storage,
    /// A storage operation failed, and may succeed on retry.
    Unavailable,
    /// The caller cancelled the operation.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct DataError {
    pub kind: DataErrorKind,
    pub code: &'static str,
    /// The error message, with the corrective action.
    pub detail: String,
    pub field: Option<String>,
    pub line: Option<u64>,
    pub column: Option<String>,
    /// The 1-based row number, excluding the header.
    pub row: Option<u32>,
}

impl DataError {
    pub fn new(kind: DataErrorKind, code: &'static str, detail: impl Into<String>) -> Self {
        Self { kind, code, detail: detail.into(), field: None, line: None, column: None, row: None }
    }

    pub fn new_unreadable(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(DataErrorKind::Unreadable, code, detail)
    }

    pub fn new_invalid(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(DataErrorKind::Invalid, code, detail)
    }

    /// Creates the error for an invalid value in the request's `field`.
    pub fn new_invalid_value(field: impl Into<String>, detail: impl Into<String>) -> Self {
        Self::new_invalid("invalid_value", detail).with_field(field)
    }

    /// Creates the error for a `quantity` that exceeds `limit`. `flag` is the command-line flag that sets `limit`.
    pub fn new_over_limit(quantity: &str, limit: impl std::fmt::Display, flag: &str) -> Self {
        let detail = format!("The limit on {quantity} is {limit}. The server's --{flag} changes it.");
        Self::new(DataErrorKind::TooLarge, "over_limit", detail)
    }

    pub fn new_diverged(detail: impl Into<String>) -> Self {
        Self::new(DataErrorKind::Diverged, "diverged", detail)
    }

    pub fn is_divergence(&self) -> bool {
        self.kind == DataErrorKind::Diverged
    }

    pub fn new_interrupted() -> Self {
        Self::new(DataErrorKind::Interrupted, "interrupted", "The work was stopped.")
    }

    pub fn with_field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn with_line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Sets `row` to the 1-based number of the 0-based `row_index`.
    pub fn with_row(self, row_index: usize) -> Self {
        Self { row: Some(row_index as u32 + 1), ..self }
    }

    pub fn with_column(self, column: impl Into<String>) -> Self {
        Self { column: Some(column.into()), ..self }
    }
}

impl std::fmt::Display for DataError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for DataError {}

/// Unwraps a `DataError` that a reader wrapped in an I/O error. Maps other OS errors to `storage_failed`, and all
/// remaining errors to `damaged_file`.
impl From<std::io::Error> for DataError {
    fn from(error: std::io::Error) -> Self {
        // `InvalidInput` is the only OS error that the upload can cause, by a seek to a corrupt offset.
        let is_os_error = error.raw_os_error().is_some() && error.kind() != std::io::ErrorKind::InvalidInput;
        error.downcast().unwrap_or_else(|error| match is_os_error {
            true => Self::new(
                DataErrorKind::Unavailable,
                "storage_failed",
                format!("The server's storage failed: {error}."),
            ),
            false => Self::new_unreadable("damaged_file", format!("The file is damaged or cut short: {error}.")),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub code: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// The 1-based row number, excluding the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<u64>,
    /// The line number in the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

impl Warning {
    pub fn new(code: &str, detail: impl Into<String>) -> Self {
        Self { code: code.into(), detail: detail.into(), column: None, row: None, line: None }
    }

    pub fn with_column(self, column: impl Into<String>) -> Self {
        Self { column: Some(column.into()), ..self }
    }

    /// Sets `row` to the 1-based number of the 0-based `row_index`.
    pub fn with_row(self, row_index: usize) -> Self {
        Self { row: Some(row_index as u64 + 1), ..self }
    }

    pub fn with_line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }
}

/// Quotes `text` and truncates it to 60 characters, for use in a message.
pub fn format_excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Returns the entry of `known_names` with the highest Jaro-Winkler similarity to `unknown_name`.
pub fn find_nearest_name<'a>(unknown_name: &str, known_names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalize = |text: &str| text.chars().take(64).flat_map(char::to_lowercase).collect::<String>();
    let unknown_name = normalize(unknown_name);
    let scored = known_names.into_iter().map(|name| (strsim::jaro_winkler(&unknown_name, &normalize(name)), name));
    scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, name)| name)
}
