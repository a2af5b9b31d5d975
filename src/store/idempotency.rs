//! Finds the job, revision or version that an earlier request with the same `Idempotency-Key` created.
//!
//! The key is stored with that record, and can be reused after the record is deleted.

use serde_json::Value;
use sqlx::any::AnyRow;
use sqlx::{Any, AssertSqlSafe, Executor, Row};
use tables::DataError;

use crate::error::Result;

#[derive(Clone)]
pub struct RequestFingerprint {
    pub key: String,
    /// CRC-32 of the request.
    pub checksum: u32,
    /// The checksum that release 0.1.0 stored for the same request.
    pub legacy_checksum: Option<u32>,
}

impl RequestFingerprint {
    /// Computes the fingerprint of `request`, which must contain every input to the result. Key order is ignored.
    pub fn new(key: &str, mut request: Value) -> Self {
        request.sort_all_objects();
        Self { key: key.into(), checksum: crc32fast::hash(request.to_string().as_bytes()), legacy_checksum: None }
    }
}

pub(super) async fn find_record(
    database: impl Executor<'_, Database = Any>,
    table: &'static str,
    idempotency: Option<&RequestFingerprint>,
) -> Result<Option<AnyRow>> {
    let Some(RequestFingerprint { key, checksum, legacy_checksum }) = idempotency else { return Ok(None) };
    let query = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table} WHERE idempotency_key = $1")));
    let Some(row) = query.bind(key).fetch_optional(database).await? else { return Ok(None) };
    let stored = row.try_get::<i64, _>("request_checksum")? as u32;
    if stored != *checksum && Some(stored) != *legacy_checksum {
        let detail = "This Idempotency-Key came with another request. Use a new key for a new request.";
        return Err(DataError::new_invalid("idempotency_key_reused", detail).into());
    }
    Ok(Some(row))
}
