//! Parses a JSON document that is one object: `inputs` and `targets`, a pandas `orient` layout, or a single row.
//!
//! An unnamed pandas index is not parsed as a column.

use std::borrow::Cow;

use super::{RecordParser, SUPPORTED_LAYOUTS, parse_string};
use crate::error::{DataError, Result, format_excerpt};
use crate::formats::json_value::Json;
use crate::infer::header::deduplicate_column_names;

type JsonField<'j> = (Json<'j>, Json<'j>);

fn find_field<'j>(object: Json<'j>, name: &str) -> Option<Json<'j>> {
    object.iter_fields().find(|(key, _)| key.to_text().is_some_and(|key| key == name)).map(|(_, value)| value)
}

fn create_layout_error(reason: &str) -> DataError {
    DataError::new_invalid("not_a_table", format!("The JSON is not a table: {reason}. Send {SUPPORTED_LAYOUTS}."))
}

/// Whether all keys of `object` are row numbers or dates.
fn has_index_keys(object: Json) -> bool {
    object.iter_fields().all(|(key, _)| matches!(key.as_bytes().get(1), Some(b'0'..=b'9' | b'-')))
}

/// Whether `object` has both string and non-string values, which is valid for a row but not for a column.
fn has_mixed_types(object: Json) -> bool {
    let mut is_string = object
        .iter_fields()
        .filter(|(_, value)| !value.equals_literal("null"))
        .map(|(_, value)| value.as_bytes()[0] == b'"');
    is_string.next().is_some_and(|first| is_string.any(|next| next != first))
}

impl RecordParser<'_> {
    pub(super) fn read_document(&mut self, document: Json) -> Result<()> {
        let mut fields: Vec<JsonField> =
            document.iter_fields().take(self.context.limits.max_column_count + 1).collect();
        let find_array = |name: &str| find_field(document, name).filter(|value| value.is_array());
        if let Some(inputs) = find_array("inputs") {
            let targets = find_array("targets");
            fields.retain(|(key, value)| {
                !(value.is_array() && (key.equals_literal(r#""inputs""#) || key.equals_literal(r#""targets""#)))
            });
            let Some(&(key, _)) = fields.first() else { return self.read_inputs_and_targets(inputs, targets) };
            let detail = format!(
                "The only field allowed with `inputs` is an array of `targets`, not {}.",
                format_excerpt(&parse_string(key)?)
            );
            return Err(DataError::new_invalid("unknown_field", detail).with_field(parse_string(key)?));
        }
        let contains_rows =
            |value: &Json| value.iter_items().next().is_some_and(|row| row.is_object() || row.is_array());
        if let Some(rows) = find_array("data").filter(contains_rows) {
            return self.read_data_rows(document, rows);
        }
        if fields.iter().any(|(_, value)| contains_rows(value)) {
            return Err(create_layout_error("its rows are inside another field"));
        }
        match fields.first() {
            Some(_) if fields.iter().all(|(_, value)| value.is_array()) => self.read_array_columns(&fields),
            Some(_) if fields.iter().all(|(_, value)| value.is_object()) => self.read_nested_objects(document, &fields),
            _ => self.read_row(document),
        }
    }

    /// Reads the pandas layouts `orient="split"` and `orient="table"`.
    fn read_data_rows(&mut self, document: Json, rows: Json) -> Result<()> {
        if let Some(names) = find_field(document, "columns") {
            let get_name = |name: Json| name.to_text().unwrap_or(String::from_utf8_lossy(name.as_bytes())).into_owned();
            let names: Vec<String> =
                names.iter_items().take(self.context.limits.max_column_count + 1).map(get_name).collect();
            self.array_names = deduplicate_column_names(names.iter().map(String::as_str));
        }
        let primary_key = find_field(document, "schema").and_then(|schema| find_field(schema, "primaryKey"));
        if primary_key.is_none_or(|key| key.iter_items().any(|name| !name.equals_literal(r#""index""#))) {
            return rows.iter_items().try_for_each(|row| self.read_row(row));
        }
        for row in rows.iter_items() {
            for (key, value) in row.iter_fields().filter(|(key, _)| !key.equals_literal(r#""index""#)) {
                self.set_cell(&parse_string(key)?, value)?;
            }
            self.finish_row()?;
        }
        Ok(())
    }

    /// Reads an object with one array per column, such as `{"a": [1, 2], "b": [3, 4]}`.
    fn read_array_columns(&mut self, fields: &[JsonField]) -> Result<()> {
        let row_count = fields[0].1.iter_items().count();
        if fields.iter().any(|(_, values)| values.iter_items().count() != row_count) {
            return Err(create_layout_error("its arrays differ in length"));
        }
        let mut columns = fields
            .iter()
            .map(|&(key, values)| Ok((parse_string(key)?, values.iter_items())))
            .collect::<Result<Vec<_>>>()?;
        for _ in 0..row_count {
            for (name, values) in &mut columns {
                values.next().map_or(Ok(()), |value| self.set_cell(name, value))?;
            }
            self.finish_row()?;
        }
        Ok(())
    }

    /// Reads `orient="columns"`, which is pandas' default, `orient="index"`, or one row of nested objects.
    fn read_nested_objects(&mut self, document: Json, fields: &[JsonField]) -> Result<()> {
        let first = fields[0].1;
        let has_same_keys = |other: Json| {
            other.iter_fields().map(|(key, _)| key.as_bytes()).eq(first.iter_fields().map(|(key, _)| key.as_bytes()))
        };
        let is_column_oriented = match (has_index_keys(first), has_index_keys(document)) {
            (true, false) => true,
            (false, true) => false,
            (false, false) if fields.len() == 1 || !has_same_keys(fields[1].1) => return self.read_row(document),
            _ if fields.iter().any(|(_, object)| has_mixed_types(*object)) => false,
            // Assume `orient="columns"`, pandas' default, unless the column count would exceed the row count.
            (true, true) if fields.len() <= first.iter_fields().count() => true,
            (true, true) => return Err(create_layout_error("its outer keys could name the columns or the rows")),
            (false, false) => {
                let has_strings = |object: Json| object.iter_fields().any(|(_, value)| value.as_bytes()[0] == b'"');
                if fields.iter().all(|(_, object)| has_strings(*object) == has_strings(first)) {
                    return Err(create_layout_error("its outer keys could name the columns or the rows"));
                }
                true
            }
        };
        if !is_column_oriented {
            return document.iter_fields().try_for_each(|(_, row)| self.read_row(row));
        }
        let names: Vec<Cow<str>> = fields.iter().map(|&(key, _)| parse_string(key)).collect::<Result<_>>()?;
        if fields.iter().all(|(_, column)| has_same_keys(*column)) {
            let mut columns: Vec<_> = fields.iter().map(|(_, column)| column.iter_fields()).collect();
            for _ in first.iter_fields() {
                for (name, cells) in names.iter().zip(&mut columns) {
                    cells.next().map_or(Ok(()), |(_, value)| self.set_cell(name, value))?;
                }
                self.finish_row()?;
            }
            return Ok(());
        }
        Err(create_layout_error("its columns have different index keys"))
    }
}
