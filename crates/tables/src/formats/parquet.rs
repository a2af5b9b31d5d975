//! Reads a Parquet file with flat columns into a table.

mod positioned;
mod values;

use arrow_schema::{DataType, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;
use rayon::prelude::*;

use self::positioned::PositionalFileReader;
use self::values::{LeafColumn, read_column_values};
use super::source::FileSource;
use super::{ParsedTable, create_damaged_file_error};
use crate::error::{DataError, Result, format_excerpt};
use crate::infer::header::deduplicate_column_names;
use crate::infer::{ParseContext, TableBuilder};

const BATCH_CELLS: usize = 1 << 20;

pub(super) fn read_parquet<'a>(source: &FileSource, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    let file: Box<dyn FileReader> = match source {
        FileSource::Bytes(bytes) => Box::new(
            SerializedFileReader::new(bytes::Bytes::copy_from_slice(bytes)).map_err(create_damaged_file_error)?,
        ),
        FileSource::File(path) => Box::new(
            SerializedFileReader::new(PositionalFileReader::open_file(path)?).map_err(create_damaged_file_error)?,
        ),
        FileSource::Uploading(path, upload) => {
            upload.wait_for_upload_end()?;
            return read_parquet(&FileSource::File(path.clone()), context);
        }
    };
    let (groups, schema) = (file.metadata().row_groups(), file.metadata().file_metadata().schema_descr().columns());
    if groups.iter().flat_map(|group| group.columns()).map(|chunk| chunk.uncompressed_size() as u128).sum::<u128>()
        > context.limits.max_file_bytes.into()
    {
        return Err(context.limits.create_byte_limit_error());
    }
    context.check_shape(
        groups.iter().map(|group| group.num_rows() as usize).fold(0, usize::saturating_add),
        schema.len(),
    )?;
    let arrow_schema = read_arrow_schema(file.metadata().file_metadata());
    let arrow_types = arrow_schema.as_ref().map(index_arrow_types).unwrap_or_default();
    let is_expected = |name: &str| context.options.expected.iter().any(|column| column.name == name);
    // pandas stores an unnamed index as `__index_level_N__`. The index labels are returned with a file's predictions.
    let should_read_column = |index: usize, name: &str| {
        let has_labels = schema[index].physical_type() == parquet::basic::Type::BYTE_ARRAY;
        !name.starts_with("__index_level_") || is_expected(name) || (has_labels && context.options.is_scoring())
    };
    let (indices, paths): (Vec<usize>, Vec<String>) = schema
        .iter()
        .map(|column| get_column_name(column))
        .enumerate()
        .filter(|(index, name)| should_read_column(*index, name))
        .unzip();
    let (mut columns, mut leaves) = (TableBuilder::new(context), Vec::new());
    for (&index, name) in indices.iter().zip(deduplicate_column_names(paths.iter().map(|path| path.trim()))) {
        let descriptor = &*schema[index];
        columns.add_column(name)?;
        if descriptor.max_rep_level() > 0 && columns.is_column_required(leaves.len()) {
            let name = &descriptor.path().parts()[0];
            let detail =
                format!("The column {} holds lists. Give each item a column of its own.", format_excerpt(name));
            return Err(DataError::new_invalid("not_a_table", detail).with_column(name));
        }
        let arrow_type = arrow_types.get(&descriptor.path().string()).copied();
        if let Some(DataType::Dictionary(..)) = arrow_type {
            columns.schema_categories.insert(leaves.len());
        }
        leaves.push(LeafColumn { descriptor, arrow_type });
    }
    let batch_rows = (BATCH_CELLS / schema.len().max(1)).clamp(16, 16_384);
    for (index, metadata) in groups.iter().enumerate() {
        let group = file.get_row_group(index).map_err(create_damaged_file_error)?;
        let mut readers = indices
            .iter()
            .map(|&column| group.get_column_reader(column).map_err(create_damaged_file_error))
            .collect::<Result<Vec<_>>>()?;
        let row_count = metadata.num_rows() as usize;
        for first in (0..row_count).step_by(batch_rows) {
            let count = batch_rows.min(row_count - first);
            let native_columns = readers
                .par_iter_mut()
                .zip(&leaves)
                .map(|(reader, leaf)| read_column_values(reader, leaf, count, context));
            columns.append_native_columns(count, native_columns.collect::<Result<_>>()?, &[])?;
        }
    }
    Ok(ParsedTable::from_columns(columns, "parquet"))
}

/// Returns the dotted schema path of `column`, without the `.list.element` and `.list.item` components.
fn get_column_name(column: &ColumnDescriptor) -> String {
    let path = column.path().string();
    if column.max_rep_level() > 0 { path.replace(".list.element", "").replace(".list.item", "") } else { path }
}

fn read_arrow_schema(metadata: &FileMetaData) -> Option<Schema> {
    let entry = metadata.key_value_metadata()?.iter().find(|entry| entry.key == "ARROW:schema")?;
    let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
    arrow_ipc::convert::try_schema_from_ipc_buffer(&bytes).ok()
}

/// Maps the path of each field in `schema`, such as `address.city`, to the field's type.
fn index_arrow_types(schema: &Schema) -> HashMap<String, &DataType> {
    let mut types = HashMap::default();
    let mut pending: Vec<_> = schema.fields().iter().map(|field| (field.name().clone(), field.data_type())).collect();
    while let Some((path, data_type)) = pending.pop() {
        match data_type {
            DataType::Struct(fields) => {
                pending.extend(fields.iter().map(|field| (format!("{path}.{}", field.name()), field.data_type())));
            }
            _ => _ = types.insert(path, data_type),
        }
    }
    types
}
