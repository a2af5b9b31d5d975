//! Extractors that reject with the service's `Error`, and that ignore the Content-Type, as `curl -d` needs.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use engine::parse_json;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tables::DataError;
use utoipa::IntoParams;

use super::body;
use crate::error::{Error, Result};
use crate::state::AppState;

/// The bytes of a JSON body.
pub struct JsonBytes(pub Bytes);

impl FromRequest<AppState> for JsonBytes {
    type Rejection = Error;

    async fn from_request(request: Request, app: &AppState) -> Result<Self> {
        body::read_json_body(app, request.into_body()).await.map(Self)
    }
}

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<AppState> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &AppState) -> Result<Self> {
        Ok(Self(parse_json(&JsonBytes::from_request(request, app).await?.0)?))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<AppState> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, app).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| Error::new_not_found_error("unknown_route", format!("{}.", rejection.body_text())))
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct IdempotencyKey {
    /// A repeated request with the same key returns the resource that the first one created.
    #[param(rename = "Idempotency-Key", nullable = false)]
    pub key: Option<String>,
}

impl FromRequestParts<AppState> for IdempotencyKey {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &AppState) -> Result<Self> {
        let Some(header) = parts.headers.get("idempotency-key") else { return Ok(Self { key: None }) };
        match header.to_str() {
            Ok(key) if (1..256).contains(&key.len()) => Ok(Self { key: Some(key.into()) }),
            _ => {
                Err(DataError::new_invalid_value("Idempotency-Key", "An Idempotency-Key is 1 to 255 ASCII characters.")
                    .into())
            }
        }
    }
}

/// The fields of a query or a form, validated like those of a JSON body.
#[derive(Clone, Default)]
pub struct RequestFields(pub Map<String, Value>);

impl RequestFields {
    /// Fields whose values are text even when they look like numbers.
    const TEXT_FIELDS: [&str; 11] = [
        "name",
        "delimiter",
        "encoding",
        "decimal",
        "date_format",
        "sheet",
        "missing",
        "cursor",
        "network",
        "dataset",
        "positive",
    ];

    pub fn from_query(query: Option<&str>) -> Self {
        let mut fields = Self::default();
        url::form_urlencoded::parse(query.unwrap_or_default().as_bytes())
            .for_each(|(key, value)| fields.add_field(&key, &value));
        fields
    }

    pub fn add_field(&mut self, key: &str, text: &str) {
        let is_json = !Self::TEXT_FIELDS.contains(&key) || (key == "missing" && text.starts_with('['));
        let value = is_json
            .then(|| {
                serde_json::from_str(text)
                    .ok()
                    .or_else(|| text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from))
            })
            .flatten()
            .unwrap_or_else(|| text.into());
        match (self.0.get_mut(key), &value) {
            (Some(Value::String(existing)), Value::String(additional)) if key == "missing" => {
                *existing = format!("{existing},{additional}")
            }
            _ => drop(self.0.insert(key.into(), value)),
        }
    }

    pub fn deserialize_fields<T: DeserializeOwned>(self) -> Result<T> {
        Ok(engine::from_value(self.0.into())?)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<AppState> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &AppState) -> Result<Self> {
        RequestFields::from_query(parts.uri.query()).deserialize_fields().map(Self)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PaginationParams {
    /// The pagination cursor: the `next` field of the previous page.
    #[serde(default)]
    #[param(required = false)]
    pub cursor: String,
    /// The page size, from 1 to 1000; by default 100.
    pub limit: Option<u32>,
}

pub fn validate_page_size(limit: Option<u32>, max_limit: u32) -> Result<u32> {
    match limit.unwrap_or(100) {
        0 => Err(DataError::new_invalid_value("limit", "`limit` must be at least 1.").into()),
        limit if limit > max_limit => Err(DataError::new_invalid_value(
            "limit",
            format!("`limit` is at most {max_limit}. Ask for the rest in further pages."),
        )
        .into()),
        limit => Ok(limit),
    }
}
