//! Parses JSON: an array of rows, one row per line (JSON Lines), or one object that contains the table.

mod layouts;
mod window;

use std::borrow::Cow;
use std::ops::Range;

use self::window::JsonBuffer;
use super::ParsedTable;
use super::json_value::Json;
use super::text::TextSource;
use crate::error::{DataError, Result, format_excerpt};
use crate::infer::chunk::CellChunk;
use crate::infer::{ParseContext, TableBuilder};
use crate::parse::normalize_column_name;

const SUPPORTED_LAYOUTS: &str =
    r#"an array of rows, a row on each line, any `orient` of pandas, or {"inputs": [[...]], "targets": [...]}"#;

pub(super) fn is_json(sample: &str) -> bool {
    let mut tokens = sample.chars().filter(|character| !character.is_whitespace());
    // The second token is also checked, because a CSV header such as `[id],[name]` starts with a bracket.
    matches!(
        (tokens.next(), tokens.next()),
        (Some('{'), Some('"' | '}' | '\'') | None) | (Some('['), Some('{' | '[' | ']') | None)
    )
}

pub(super) fn read_json<'a>(text: &TextSource, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    let (mut records, mut json) = (RecordParser::new(context), JsonBuffer::new(text.open_reader()?, *context.limits));
    let mut document_count = 0;
    while document_count == 0 || json.peek_byte()?.is_some() {
        let is_array = json.consume_byte(b'[')?;
        let mut has_more = !is_array || !json.consume_byte(b']')?;
        while has_more {
            let is_first = !is_array && document_count == 0;
            let result = json.read_value(is_first, |value, is_only_value| {
                if is_only_value { records.read_document(value) } else { records.read_row(value) }
            })?;
            result.map_err(|error| {
                if error.code == "not_a_table" && error.field.is_none() {
                    error.with_line(json.get_line_number())
                } else {
                    error
                }
            })?;
            has_more = is_array && json.consume_byte(b',')?;
            if is_array && !has_more && !json.consume_byte(b']')? {
                return Err(window::create_syntax_error("expected `,` or `]`", json.get_line_number()));
            }
        }
        document_count += 1;
    }
    records.flush_chunks()?;
    let format = if text.sample.trim_start().starts_with('[') || document_count == 1 { "json" } else { "jsonl" };
    Ok(ParsedTable { targets: records.targets, ..ParsedTable::from_columns(records.columns, format) })
}

fn parse_string(value: Json<'_>) -> Result<Cow<'_, str>> {
    value.to_text().ok_or_else(|| {
        DataError::new_unreadable("invalid_json", "The file is not valid JSON: a string has a broken escape.")
    })
}

struct CellSpan {
    range: Range<usize>,
    is_number: bool,
}

struct RecordParser<'a> {
    context: &'a ParseContext<'a>,
    columns: TableBuilder<'a>,
    column_indices: foldhash::HashMap<String, usize>,
    /// The index after the last column that was set. Key lookup checks this column first.
    next_column: usize,
    /// The text of the current row, and each column's span in that text.
    text: String,
    cells: Vec<Option<CellSpan>>,
    /// The column names used when a row is a JSON array.
    array_names: Vec<String>,
    chunks: Vec<CellChunk>,
    row_count: u64,
    targets: Vec<String>,
}

impl<'a> RecordParser<'a> {
    fn new(context: &'a ParseContext<'a>) -> Self {
        let (positions, next_column, text, cells, row_count, targets) = Default::default();
        Self {
            context,
            columns: TableBuilder::new(context),
            column_indices: positions,
            next_column,
            text,
            cells,
            array_names: Vec::new(),
            chunks: vec![CellChunk::default()],
            row_count,
            targets,
        }
    }

    fn get_or_add_column(&mut self, key: &str) -> Result<usize> {
        if self.columns.names.get(self.next_column).is_some_and(|name| name == key) {
            return Ok(self.next_column);
        }
        let (name, position) = (normalize_column_name(key), self.cells.len());
        if let Some(&position) = self.column_indices.get(&*name) {
            return Ok(position);
        }
        self.columns.add_column(if name.is_empty() { format!("col{}", position + 1) } else { name.to_string() })?;
        self.column_indices.insert(name.into_owned(), position);
        self.cells.push(None);
        Ok(position)
    }

    /// Sets the cell of column `key`. A nested object is flattened into columns such as `address.city`, and an array is
    /// stored as JSON text.
    fn set_cell(&mut self, key: &str, value: Json) -> Result<()> {
        let text = match value.as_bytes()[0] {
            b'{' => {
                return value
                    .iter_fields()
                    .try_for_each(|(inner, value)| self.set_cell(&format!("{key}.{}", parse_string(inner)?), value));
            }
            b'n' => "".into(),
            b'"' => parse_string(value)?,
            b'[' if value.as_bytes().len() <= self.context.limits.max_cell_bytes
                && let Ok(array) = serde_json::from_slice::<serde_json::Value>(value.as_bytes()) =>
            {
                array.to_string().into()
            }
            _ => str::from_utf8(value.as_bytes()).unwrap_or_default().into(),
        };
        if text.len() > self.context.limits.max_cell_bytes {
            return Err(self.context.limits.create_cell_limit_error(self.row_count + 1));
        }
        let (position, start) = (self.get_or_add_column(key)?, self.text.len());
        self.text += &text;
        self.next_column = position + 1;
        let is_number = matches!(value.as_bytes()[0], b'-' | b'0'..=b'9');
        match self.cells[position].replace(CellSpan { range: start..self.text.len(), is_number }) {
            Some(_) => Err(DataError::new_invalid(
                "repeated_key",
                format!("Row {} has the key {} twice.", self.row_count + 1, format_excerpt(key)),
            )
            .with_column(key)),
            None => Ok(()),
        }
    }

    fn set_fields(&mut self, object: Json) -> Result<()> {
        object.iter_fields().try_for_each(|(key, value)| self.set_cell(&parse_string(key)?, value))
    }

    fn finish_row(&mut self) -> Result<()> {
        let chunk = self.chunks.last_mut().expect("there is always an open grid");
        for cell in &mut self.cells {
            let CellSpan { range, is_number } = cell.take().unwrap_or(CellSpan { range: 0..0, is_number: false });
            chunk.text += &self.text[range];
            chunk.end_typed_cell(is_number);
        }
        self.text.clear();
        (self.row_count, self.next_column) = (self.row_count + 1, 0);
        chunk.end_row(self.row_count);
        if chunk.has_reached_capacity() {
            self.chunks.push(CellChunk::default());
        }
        if self.chunks.len() > 8 { self.flush_chunks() } else { Ok(()) }
    }

    fn flush_chunks(&mut self) -> Result<()> {
        self.columns.append_chunks(&std::mem::replace(&mut self.chunks, vec![CellChunk::default()]))
    }

    fn read_row(&mut self, row: Json) -> Result<()> {
        if row.is_array() {
            let mut names = std::mem::take(&mut self.array_names);
            self.set_array_cells(row, "inputs", &mut names)?;
            self.array_names = names;
            return self.finish_row();
        } else if !row.is_object() {
            return Err(DataError::new_invalid(
                "not_a_table",
                format!(
                    "The JSON is not a table: row {} is no object or array. Send {SUPPORTED_LAYOUTS}.",
                    self.row_count + 1
                ),
            ));
        }
        self.set_fields(row).and_then(|()| self.finish_row())
    }

    /// Reads the rows of `{"inputs": ..., "targets": ...}`.
    fn read_inputs_and_targets(&mut self, inputs: Json, targets: Option<Json>) -> Result<()> {
        let counts = targets.map(|targets| (inputs.iter_items().count(), targets.iter_items().count()));
        if let Some((inputs, targets)) = counts.filter(|(inputs, targets)| inputs != targets) {
            let detail = format!("There are {inputs} rows of inputs, but {targets} targets. Give one for each row.");
            return Err(DataError::new_invalid("not_a_table", detail).with_field("targets"));
        }
        let (mut targets, mut names) = (targets.into_iter().flat_map(Json::iter_items), [Vec::new(), Vec::new()]);
        for input in inputs.iter_items() {
            if input.is_object() {
                self.set_fields(input)?
            } else {
                self.set_array_cells(input, "inputs", &mut names[0])?
            }
            let first_target = self.cells.len();
            if let Some(target) = targets.next() {
                self.set_array_cells(target, "targets", &mut names[1])?;
            }
            self.targets.extend_from_slice(&self.columns.names[first_target..]);
            self.finish_row()?;
        }
        Ok(())
    }

    /// Sets the cells of one `row` of `field`. `row` is an array or a scalar. The first row initialises `names`.
    fn set_array_cells(&mut self, row: Json, field: &str, names: &mut Vec<String>) -> Result<()> {
        let (mut length, is_first) = (0, self.row_count == 0 && names.is_empty());
        for value in row.iter_items().chain((!row.is_array()).then_some(row)) {
            names.extend(is_first.then(|| match (field, row.is_array()) {
                ("inputs", _) => format!("col{}", length + 1),
                (_, true) => format!("target{}", length + 1),
                _ => "target".into(),
            }));
            names.get(length).map_or(Ok(()), |name| self.set_cell(name, value))?;
            length += 1;
        }
        if length == names.len() {
            return Ok(());
        }
        let detail = format!("Row {} of `{field}` is not as long as the first.", self.row_count + 1);
        Err(DataError::new_invalid("not_a_table", detail).with_field(format!("{field}[{}]", self.row_count)))
    }
}
