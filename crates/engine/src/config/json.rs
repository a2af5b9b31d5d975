//! Deserializes request JSON, with errors that name the invalid field.

use serde::Deserialize;
use serde_json::error::Category;
use tables::{DataError, Result, find_nearest_name};

pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    // Strips the UTF-8 byte order mark that some editors prepend to JSON files.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // Path tracking is slow, so it runs only in a second parse after an error.
    serde_json::from_slice(bytes).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes));
        convert_json_error(&error, traced.err().map_or(String::new(), |traced| traced.path().to_string()))
    })
}

pub fn from_value<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|traced| convert_json_error(traced.inner(), traced.path().to_string()))
}

/// Deserializes a class label, which a client may send as a number or a boolean.
pub fn deserialize_label<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<serde_json::Value>::deserialize(deserializer)?
        .map(|value| value.as_str().map_or_else(|| value.to_string(), String::from)))
}

/// Replaces Rust type names in a serde error message with JSON terms.
fn simplify_serde_message(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let expected = match expected {
        "" => "",
        "usize" | "u64" | "u32" => ", expected a whole number, 0 or more",
        "i64" => ", expected a whole number",
        "f32" | "f64" => ", expected a number",
        _ if expected.starts_with("struct ") => ", expected an object",
        _ => &format!(", expected {expected}"),
    };
    found.replacen("unknown variant", "unknown value", 1).chars().take(200).chain(expected.chars()).collect()
}

fn format_suggestion<'a>(name: &str, known_names: impl Iterator<Item = &'a str>) -> String {
    find_nearest_name(name, known_names).map_or(String::new(), |suggestion| format!(" Did you mean `{suggestion}`?"))
}

pub(crate) fn create_unknown_field_error<'a>(name: &str, known_names: impl Iterator<Item = &'a str>) -> DataError {
    let (hint, name) = (format_suggestion(name, known_names), name.chars().take(100).collect::<String>());
    DataError::new_invalid("unknown_field", format!("There is no field `{name}`.{hint}")).with_field(name)
}

fn convert_json_error(error: &serde_json::Error, path: String) -> DataError {
    if error.is_eof() && error.column() == 0 && error.line() == 1 {
        return DataError::new_unreadable("invalid_json", "The body is empty, and this route takes a JSON object.");
    } else if error.classify() != Category::Data {
        return DataError::new_unreadable("invalid_json", format!("The body is not valid JSON: {error}."))
            .with_line(error.line() as u64);
    }
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let path = if path == "." { String::new() } else { path };
    // serde quotes names in backticks: first the invalid name, then the expected names.
    let mut names = message.split('`').skip(1).step_by(2);
    let invalid_name = names.next().unwrap_or_default();
    let known_names = names.clone().map(|name| format!("`{name}`")).collect::<Vec<_>>();
    let is_unknown_value = message.starts_with("unknown variant");
    let message = simplify_serde_message(message);
    if message.starts_with("unknown field") {
        let mut data_error = create_unknown_field_error(invalid_name, names);
        if (2..=8).contains(&known_names.len()) {
            data_error.detail += &format!(" The fields are {}.", known_names.join(", "));
        }
        data_error.with_field(path)
    } else if message.starts_with("missing field") {
        let field = if path.is_empty() { invalid_name.into() } else { format!("{path}.{invalid_name}") };
        DataError::new_invalid("missing_field", format!("The field `{field}` is needed.")).with_field(field)
    } else if path.is_empty() {
        DataError::new_invalid(
            "invalid_value",
            format!("The body is not the JSON object that this route takes: {message}."),
        )
    } else {
        let hint = if is_unknown_value { format_suggestion(invalid_name, names) } else { String::new() };
        DataError::new_invalid_value(&path, format!("`{path}`: {message}.{hint}"))
    }
}
