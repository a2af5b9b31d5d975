//! Decodes a Parquet column into values of its logical type, one batch of rows at a time.

use arrow_buffer::i256;
use arrow_schema::{DataType as ArrowType, TimeUnit as ArrowUnit};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::schema::types::ColumnDescriptor;

use crate::error::{DataError, Result};
use crate::formats::create_damaged_file_error;
use crate::infer::{NativeColumn, ParseContext};
use crate::storage::table::StringDictionary;

/// The descriptor and Arrow type of a leaf column in a Parquet schema.
pub(super) struct LeafColumn<'a> {
    pub descriptor: &'a ColumnDescriptor,
    /// The type in the Arrow schema that pandas and Polars embed. Only that schema identifies durations, categories and
    /// time zones.
    pub arrow_type: Option<&'a ArrowType>,
}

/// Reads the values of `row_count` rows. In a list column, a row has a variable count of values, and the repetition
/// level is 0 at the start of each row.
fn read_cells<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    column: &ColumnDescriptor,
    row_count: usize,
    repetition_levels: &mut Vec<i16>,
) -> Result<impl Iterator<Item = Option<T::T>> + use<T>> {
    let (mut levels, mut values, max_definition_level) = (Vec::new(), Vec::new(), column.max_def_level());
    let result = reader.read_records(row_count, Some(&mut levels), Some(repetition_levels), &mut values);
    if result.map_err(create_damaged_file_error)?.0 != row_count {
        return Err(create_damaged_file_error("a column is shorter than the others"));
    }
    let mut values = values.into_iter();
    Ok((0..row_count.max(levels.len())).map(move |index| {
        if max_definition_level == 0 || levels[index] == max_definition_level { values.next() } else { None }
    }))
}

pub(super) fn read_column_values(
    reader: &mut ColumnReader,
    leaf: &LeafColumn,
    row_count: usize,
    context: &ParseContext,
) -> Result<NativeColumn> {
    let (column, mut repetition_levels) = (leaf.descriptor, Vec::new());
    let levels = &mut repetition_levels;
    let is_unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let values = match reader {
        ColumnReader::DoubleColumnReader(reader) => NativeColumn::Numbers(
            read_cells(reader, column, row_count, levels)?.map(|cell| cell.unwrap_or(f64::NAN)).collect(),
        ),
        ColumnReader::FloatColumnReader(reader) => NativeColumn::Float32(
            read_cells(reader, column, row_count, levels)?.map(|cell| cell.unwrap_or(f32::NAN)).collect(),
        ),
        ColumnReader::Int96ColumnReader(reader) => {
            let cells = read_cells(reader, column, row_count, levels)?;
            let seconds =
                cells.map(|cell| cell.map_or(f64::NAN, |timestamp| timestamp.to_micros() as f64 / 1e6)).collect();
            // Spark and Hive store INT96 in UTC. If `leaf.arrow_type` is set, that type determines the time zone.
            NativeColumn::Dates { seconds, zone: get_time_zone(leaf, leaf.arrow_type.is_none()) }
        }
        ColumnReader::Int32ColumnReader(reader) => {
            let widen = |value: i32| if is_unsigned { (value as u32).into() } else { value.into() };
            convert_integers(leaf, read_cells(reader, column, row_count, levels)?.map(|cell| cell.map(widen)), context)
        }
        ColumnReader::Int64ColumnReader(reader) => {
            let widen = |value: i64| if is_unsigned { (value as u64).into() } else { value.into() };
            convert_integers(leaf, read_cells(reader, column, row_count, levels)?.map(|cell| cell.map(widen)), context)
        }
        ColumnReader::BoolColumnReader(reader) => {
            let cells = read_cells(reader, column, row_count, levels)?;
            NativeColumn::Text(
                cells.map(|cell| cell.map_or("", |value| if value { "true" } else { "false" })).collect(),
            )
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            convert_byte_arrays(column, read_cells(reader, column, row_count, levels)?.collect(), context)?
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            let cells = read_cells(reader, column, row_count, levels)?;
            convert_byte_arrays(column, cells.map(|cell| cell.map(Into::into)).collect(), context)?
        }
    };
    Ok(if column.max_rep_level() > 0 { format_lists(values, &repetition_levels) } else { values })
}

/// Formats each row's items as a JSON array.
fn format_lists(items: NativeColumn, repetition_levels: &[i16]) -> NativeColumn {
    let is_text = matches!(items, NativeColumn::Text(_) | NativeColumn::Dates { .. } | NativeColumn::Durations(_));
    let (texts, mut lists) = (items.into_text(), Vec::<Vec<String>>::new());
    for (text, &level) in texts.iter_entries().zip(repetition_levels) {
        lists.extend((level == 0).then(Vec::new));
        if let Some(list) = lists.last_mut().filter(|_| !text.is_empty()) {
            list.push(if is_text { serde_json::Value::from(text).to_string() } else { text.into() });
        }
    }
    NativeColumn::Text(lists.iter().map(|list| format!("[{}]", list.join(","))).collect())
}

fn get_time_zone(leaf: &LeafColumn, is_utc: bool) -> Option<String> {
    match leaf.arrow_type {
        Some(ArrowType::Timestamp(_, Some(zone))) if &**zone != "UTC" => Some(zone.to_string()),
        _ => is_utc.then(|| "+00:00".into()),
    }
}

fn convert_integers(
    leaf: &LeafColumn,
    cells: impl Iterator<Item = Option<i128>>,
    context: &ParseContext,
) -> NativeColumn {
    let column = leaf.descriptor;
    let get_ticks_per_second = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1e3,
        TimeUnit::MICROS => 1e6,
        TimeUnit::NANOS => 1e9,
    };
    match (column.logical_type_ref(), column.converted_type(), leaf.arrow_type) {
        (Some(LogicalType::Timestamp(timestamp)), ..) => NativeColumn::Dates {
            seconds: convert_ticks_to_seconds(cells, get_ticks_per_second(&timestamp.unit)),
            zone: get_time_zone(leaf, timestamp.is_adjusted_to_u_t_c),
        },
        (Some(LogicalType::Time(time)), ..) => {
            NativeColumn::Durations(convert_ticks_to_seconds(cells, get_ticks_per_second(&time.unit)))
        }
        (_, ConvertedType::TIMESTAMP_MILLIS, _) => {
            NativeColumn::Dates { seconds: convert_ticks_to_seconds(cells, 1e3), zone: get_time_zone(leaf, true) }
        }
        (_, ConvertedType::TIMESTAMP_MICROS, _) => {
            NativeColumn::Dates { seconds: convert_ticks_to_seconds(cells, 1e6), zone: get_time_zone(leaf, true) }
        }
        (_, ConvertedType::DATE, _) => NativeColumn::Dates {
            seconds: convert_ticks_to_seconds(cells.map(|cell| cell.map(|days| days * 86_400)), 1.0),
            zone: None,
        },
        (_, ConvertedType::DECIMAL, _) => format_decimals(cells.map(|cell| cell.map(i256::from_i128)), column),
        // A model of release 0.1.0 was trained on durations as raw tick counts.
        (.., Some(ArrowType::Duration(unit))) if !context.options.is_legacy() => {
            let ticks_per_second = match unit {
                ArrowUnit::Second => 1.0,
                ArrowUnit::Millisecond => 1e3,
                ArrowUnit::Microsecond => 1e6,
                ArrowUnit::Nanosecond => 1e9,
            };
            NativeColumn::Durations(convert_ticks_to_seconds(cells, ticks_per_second))
        }
        _ => NativeColumn::from_integers(cells.collect()),
    }
}

fn convert_ticks_to_seconds(cells: impl Iterator<Item = Option<i128>>, divisor: f64) -> Vec<f64> {
    cells.map(|cell| cell.map_or(f64::NAN, |value| value as f64 / divisor)).collect()
}

fn format_decimals(cells: impl Iterator<Item = Option<i256>>, column: &ColumnDescriptor) -> NativeColumn {
    let scale = column.type_scale().clamp(0, 76) as usize;
    let format = |unscaled: i256| {
        let text = unscaled.to_string();
        let (sign, digits) = text.split_at(usize::from(unscaled.is_negative()));
        let digits = format!("{digits:0>width$}", width = scale + 1);
        let (integer, fraction) = digits.split_at(digits.len() - scale);
        format!("{sign}{integer}{}{fraction}", if scale > 0 { "." } else { "" })
    };
    NativeColumn::Decimals(cells.map(|cell| cell.map(format).unwrap_or_default()).collect())
}

fn convert_byte_arrays(
    column: &ColumnDescriptor,
    cells: Vec<Option<ByteArray>>,
    context: &ParseContext,
) -> Result<NativeColumn> {
    let bytes = cells.iter().map(|cell| cell.as_ref().map(|bytes| bytes.data()));
    if column.converted_type() == ConvertedType::DECIMAL {
        if bytes.clone().flatten().any(|bytes| bytes.len() > 32) {
            return Err(create_damaged_file_error("a decimal has more than 256 bits"));
        }
        let extend_sign = |bytes: &[u8]| {
            let mut extended = [if bytes.first() >= Some(&0x80) { 0xFF } else { 0 }; 32];
            extended[32 - bytes.len()..].copy_from_slice(bytes);
            i256::from_be_bytes(extended)
        };
        return Ok(format_decimals(bytes.map(|cell| cell.map(extend_sign)), column));
    }
    if let Some(LogicalType::Float16) = column.logical_type_ref() {
        let widen = |bytes: &[u8]| Some(half::f16::from_le_bytes(bytes.try_into().ok()?).to_f64());
        return Ok(NativeColumn::Numbers(bytes.map(|cell| cell.and_then(widen).unwrap_or(f64::NAN)).collect()));
    }
    // With dictionary encoding, a small file can expand to one long value in every row.
    let lengths = || bytes.clone().flatten().map(<[u8]>::len);
    if lengths().any(|length| length > context.limits.max_cell_bytes)
        || lengths().sum::<usize>() as u64 > context.limits.max_file_bytes / 4
    {
        return Err(DataError::new_over_limit("the bytes of a cell", context.limits.max_cell_bytes, "max-cell-bytes")
            .with_column(column.name()));
    }
    // Validating UTF-8 once for all cells is much faster than once per cell.
    let (mut text, mut ends) = (Vec::with_capacity(lengths().sum()), Vec::with_capacity(cells.len()));
    for cell in bytes.clone().map(Option::unwrap_or_default) {
        text.extend_from_slice(cell);
        ends.push(text.len());
    }
    if let Ok(text) = String::from_utf8(text)
        && ends.iter().all(|&end| text.is_char_boundary(end))
    {
        return Ok(NativeColumn::Text(StringDictionary { text, ends }));
    }
    let mut texts = StringDictionary::default();
    for cell in bytes.map(Option::unwrap_or_default) {
        match str::from_utf8(cell) {
            Ok(text) => texts.push_entry(text),
            Err(_) => texts.push_entry(&cell.iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
        };
    }
    Ok(NativeColumn::Text(texts))
}
