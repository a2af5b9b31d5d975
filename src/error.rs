//! The service's error type. Only `http` maps errors to status codes.

use tables::{DataError, DataErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const STALE_STATE: &str = "concurrent_change";
/// The maximum attempts of a write that conflicts with concurrent writes. In each round, one of the writes commits.
pub const MAX_WRITE_ATTEMPTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ServiceErrorKind,
    pub details: Box<DataError>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceErrorKind {
    /// `details.kind` classifies the error.
    Input,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
    RequestTimeout,
    Overloaded,
    /// The database or the disk failed, and may recover.
    Unavailable,
    Internal,
}

impl Error {
    pub fn new(kind: ServiceErrorKind, code: &'static str, detail: impl Into<String>) -> Self {
        Self { kind, details: Box::new(DataError::new_invalid(code, detail)) }
    }

    pub fn new_not_found_error(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(ServiceErrorKind::NotFound, code, detail)
    }

    pub fn new_conflict(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(ServiceErrorKind::Conflict, code, detail)
    }

    /// Creates the conflict error for a write whose base state was modified concurrently.
    pub fn new_stale_state() -> Self {
        Self::new_conflict(STALE_STATE, "Other requests kept changing the same resource. Try again.")
    }

    pub fn is_stale_state(&self) -> bool {
        self.details.code == STALE_STATE
    }

    /// Creates a storage error. `cause` is logged but omitted from the response, since it may contain server paths.
    pub fn from_storage_failure(cause: impl std::fmt::Display) -> Self {
        tracing::error!("storage failed: {cause}");
        let is_disk_full = ["No space left", "disk is full"].iter().any(|pattern| cause.to_string().contains(pattern));
        let summary = if is_disk_full { "The server's disk is full" } else { "The server's storage failed" };
        DataError::new(
            DataErrorKind::Unavailable,
            "storage_failed",
            format!("{summary}. Try again; the server's log has the cause."),
        )
        .into()
    }

    pub fn from_internal_failure(cause: impl std::fmt::Display) -> Self {
        tracing::error!("internal error: {cause}");
        Self::new(
            ServiceErrorKind::Internal,
            "internal_error",
            "The server had an internal error. Its log has the cause.",
        )
    }

    pub fn with_field(mut self, field: &str) -> Self {
        self.details.field = Some(field.into());
        self
    }

    pub fn is_interruption(&self) -> bool {
        self.details.kind == DataErrorKind::Interrupted
    }
}

impl From<DataError> for Error {
    fn from(details: DataError) -> Self {
        let kind = if details.kind == DataErrorKind::Unavailable {
            ServiceErrorKind::Unavailable
        } else {
            ServiceErrorKind::Input
        };
        Self { kind, details: Box::new(details) }
    }
}

/// Converts a service error so that the library crates can propagate the error.
impl From<Error> for DataError {
    fn from(error: Error) -> Self {
        *error.details
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // PostgreSQL's code for a character that it cannot store.
        if error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "22021") {
            return DataError::new_invalid("invalid_name", "A name cannot hold the character NUL.").into();
        }
        Self::from_storage_failure(error)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::from_storage_failure(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_storage_failure(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::from_internal_failure(error)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.details.fmt(f)
    }
}

impl std::error::Error for Error {}

/// Runs `future` for blocking code that needs storage. `future` is spawned on the threads of `runtime`, since any
/// thread started from the calling thread would inherit a training thread's low priority.
pub fn block_on_runtime<T: Send + 'static>(
    runtime: &tokio::runtime::Handle,
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    runtime.block_on(runtime.spawn(future))?
}

/// Runs `task` on tokio's blocking pool, and converts a panic into an error.
pub async fn run_blocking_task<T: Send + 'static, E: Into<Error> + Send + 'static>(
    task: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(task).await?.map_err(Into::into)
}
