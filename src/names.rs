//! The names of datasets, networks and aliases, and references such as `penguins@3`.

use tables::{DataError, format_excerpt};

use crate::error::Result;

pub const MAX_NAME_LENGTH: usize = 64;
pub const LATEST: &str = "latest";
pub const PRODUCTION: &str = "production";

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric()
        || "-_.".contains(character)
        || unicode_normalization::char::is_combining_mark(character)
}

pub fn validate_name(name: &str, field: &str) -> Result<()> {
    // A name of only dots would be removed by URL path normalization.
    if name.chars().count() <= MAX_NAME_LENGTH
        && name.chars().all(is_name_character)
        && name.chars().any(|character| character != '.')
    {
        return Ok(());
    }
    let detail =
        format!("{} is not a valid name. Use 1 to 64 letters, digits, `-`, `_` and `.`.", format_excerpt(name));
    Err(DataError::new_invalid("invalid_name", detail).with_field(field).into())
}

pub fn validate_alias(alias: &str) -> Result<()> {
    if alias == LATEST || alias.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(DataError::new_invalid(
            "invalid_name",
            "An alias cannot be `latest` or a number, which already name versions.",
        )
        .with_field("alias")
        .into());
    }
    validate_name(alias, "alias")
}

/// Returns the name, and the tag after `@`.
pub fn split_reference(reference: &str) -> (&str, Option<&str>) {
    reference.split_once('@').map_or((reference, None), |(name, tag)| (name, Some(tag)))
}

pub fn generate_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
