//! NumPy `.npy` and IDX arrays. The first dimension indexes the rows. The other dimensions are flattened into columns.

use std::io::Read;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use rayon::prelude::*;

use super::source::FileSource;
use super::{ParsedTable, create_damaged_file_error};
use crate::error::{DataError, Result};
use crate::infer::header::deduplicate_column_names;
use crate::infer::{NativeColumn, ParseContext, TableBuilder};

const NPY_MAGIC: &[u8] = b"\x93NUMPY";
const BATCH_BYTES: usize = 1 << 20;

pub(super) fn is_array_file(file_prefix: &[u8]) -> bool {
    file_prefix.starts_with(NPY_MAGIC) || matches!(file_prefix, [0, 0, 0x08 | 0x09 | 0x0b..=0x0e, 1..=8, ..])
}

pub(super) struct NdArray {
    format: &'static str,
    kind: TypeChar,
    /// The size of one element, in bytes.
    item_bytes: usize,
    is_big_endian: bool,
    shape: Vec<usize>,
    /// Whether the array is in column-major (Fortran) order.
    is_fortran_order: bool,
    data: Vec<u8>,
}

impl NdArray {
    pub fn from_source(source: &FileSource, context: &ParseContext) -> Result<Self> {
        let (start, mut file) = (source.read_prefix(context.limits)?, source.open_decompressed_reader(context.limits)?);
        let mut array = match start[..] {
            _ if !is_array_file(&start) => {
                return Err(DataError::new_unreadable(
                    "unsupported_format",
                    "`inputs` and `targets` must each be a NumPy .npy or an IDX file.",
                ));
            }
            [0, 0, code, dimensions, ..] => {
                let mut header = vec![0; 4 + 4 * usize::from(dimensions)];
                file.read_exact(&mut header)?;
                let (kind, item_bytes) = match code {
                    0x08 => (TypeChar::Uint, 1),
                    0x09 => (TypeChar::Int, 1),
                    0x0b => (TypeChar::Int, 2),
                    0x0c => (TypeChar::Int, 4),
                    0x0d => (TypeChar::Float, 4),
                    _ => (TypeChar::Float, 8),
                };
                let shape = header.as_chunks().0[1..].iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
                Self {
                    format: "idx",
                    kind,
                    item_bytes,
                    is_big_endian: true,
                    shape,
                    is_fortran_order: false,
                    data: Vec::new(),
                }
            }
            _ => Self::read_npy_header(&mut file)?,
        };
        let column_count = array.shape.iter().skip(1).copied().fold(1, usize::saturating_mul);
        context.check_shape(array.count_rows(), column_count)?;
        let length = (array.count_rows() * column_count).saturating_mul(array.item_bytes);
        context.limits.check_memory(length, "an array")?;
        file.take((length as u64).saturating_add(1)).read_to_end(&mut array.data)?;
        if array.data.len() != length || array.shape.is_empty() {
            return Err(create_damaged_file_error(format_args!(
                "its header gives the shape {:?}, which its data does not have",
                array.shape
            )));
        }
        Ok(array)
    }

    fn read_npy_header(file: &mut dyn Read) -> Result<Self> {
        // `npyz` does not validate the declared header length, and recurses on nested brackets.
        let mut start = vec![0; 10];
        file.read_exact(&mut start)?;
        file.take(u64::from(u16::from_le_bytes([start[8], start[9]])) + if start[6] == 1 { 0 } else { 2 })
            .read_to_end(&mut start)?;
        if start.iter().filter(|byte| b"([{".contains(byte)).count() > 4
            || (start[6] != 1 && start.get(10..12) != Some(&[0, 0]))
        {
            return Err(DataError::new_invalid(
                "not_a_table",
                "The array has named fields. Save a plain array of numbers.",
            ));
        }
        let header = NpyHeader::from_reader(&start[..])?;
        let plain = if let DType::Plain(plain) = header.dtype() {
            Some((plain.type_char(), plain.num_bytes().unwrap_or(0), plain.endianness()))
        } else {
            None
        };
        match plain {
            Some(
                (kind @ (TypeChar::Bool | TypeChar::Int | TypeChar::Uint), bytes @ (1 | 2 | 4 | 8), order)
                | (kind @ TypeChar::Float, bytes @ (2 | 4 | 8), order)
                | (kind @ TypeChar::UnicodeStr, bytes @ 1.., order),
            ) => {
                let shape = header.shape().iter().map(|&size| size as usize).collect();
                Ok(Self {
                    format: "npy",
                    kind,
                    item_bytes: bytes,
                    is_big_endian: order == Endianness::Big,
                    shape,
                    is_fortran_order: header.order() == Order::Fortran,
                    data: Vec::new(),
                })
            }
            _ => Err(DataError::new_invalid(
                "not_a_table",
                format!(
                    "The array's type is {}. Save numbers, booleans or plain strings; objects are never unpickled.",
                    header.dtype().descr()
                ),
            )),
        }
    }

    pub fn is_vector(&self) -> bool {
        self.shape.len() == 1
    }

    fn count_rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(0)
    }

    fn count_columns(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// Reads up to eight `bytes` as an unsigned integer, in the array's byte order.
    #[inline]
    fn read_unsigned_integer(&self, bytes: &[u8]) -> u64 {
        let add = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
    }

    fn read_column(&self, column_index: usize, rows: std::ops::Range<usize>) -> NativeColumn {
        // Columns are numbered in row-major order, regardless of the file's memory layout.
        let get_fortran_index = || {
            self.shape[1..]
                .iter()
                .rev()
                .fold((column_index, 0), |(rest, sum), &size| (rest / size, sum * size + rest % size))
                .1
        };
        let (start, step) = if self.is_fortran_order {
            (get_fortran_index() * self.count_rows(), 1)
        } else {
            (column_index, self.count_columns())
        };
        let cells = rows.map(|row| &self.data[(start + row * step) * self.item_bytes..][..self.item_bytes]);
        let unused_bits = 64 - 8 * self.item_bytes.min(8) as u32;
        match (self.kind, self.item_bytes) {
            (TypeChar::UnicodeStr, _) => {
                let text = |cell: &[u8]| {
                    cell.chunks(4)
                        .filter_map(|unit| char::from_u32(self.read_unsigned_integer(unit) as u32))
                        .collect::<String>()
                };
                NativeColumn::Text(cells.map(text).collect())
            }
            (TypeChar::Float, 2) => NativeColumn::Numbers(
                cells.map(|cell| half::f16::from_bits(self.read_unsigned_integer(cell) as u16).to_f64()).collect(),
            ),
            (TypeChar::Float, 4) => NativeColumn::Float32(
                cells.map(|cell| f32::from_bits(self.read_unsigned_integer(cell) as u32)).collect(),
            ),
            (TypeChar::Float, _) => {
                NativeColumn::Numbers(cells.map(|cell| f64::from_bits(self.read_unsigned_integer(cell))).collect())
            }
            (TypeChar::Int, _) => NativeColumn::from_integers(
                cells
                    .map(|cell| Some(((self.read_unsigned_integer(cell) << unused_bits) as i64 >> unused_bits).into()))
                    .collect(),
            ),
            (_, 1) => NativeColumn::Numbers(cells.map(|cell| cell[0].into()).collect()),
            _ => NativeColumn::from_integers(cells.map(|cell| Some(self.read_unsigned_integer(cell).into())).collect()),
        }
    }
}

/// Builds a table from `sources`: an array of inputs and, optionally, an array of targets.
pub(super) fn read_arrays<'a>(sources: &[FileSource], context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    read_inputs_and_targets(
        sources.iter().map(|source| NdArray::from_source(source, context)).collect::<Result<_>>()?,
        context,
    )
}

/// Reads one-dimensional arrays as named columns.
pub(super) fn read_columns<'a>(
    named_arrays: Vec<(&str, NdArray)>,
    context: &'a ParseContext,
) -> Result<ParsedTable<'a>> {
    let (names, arrays): (Vec<&str>, Vec<NdArray>) = named_arrays.into_iter().unzip();
    if arrays.iter().any(|array| array.count_rows() != arrays[0].count_rows()) {
        return Err(DataError::new_invalid(
            "not_a_table",
            "The arrays differ in length. Give each one value for each row.",
        ));
    }
    let mut columns = TableBuilder::new(context);
    deduplicate_column_names(names.into_iter()).into_iter().try_for_each(|name| columns.add_column(name))?;
    append_array_rows(&mut columns, &arrays)?;
    Ok(ParsedTable::from_columns(columns, arrays[0].format))
}

pub(super) fn read_inputs_and_targets<'a>(arrays: Vec<NdArray>, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    let (inputs, row_count, mut columns) = (&arrays[0], arrays[0].count_rows(), TableBuilder::new(context));
    let targets = match arrays.get(1) {
        Some(targets) if targets.count_rows() != row_count => {
            return Err(DataError::new_invalid(
                "not_a_table",
                format!("There are {row_count} rows of inputs, but {} targets.", targets.count_rows()),
            )
            .with_field("targets"));
        }
        Some(targets) if targets.count_columns() == 1 => vec!["target".into()],
        targets => (1..=targets.map_or(0, NdArray::count_columns)).map(|number| format!("target{number}")).collect(),
    };
    (1..=inputs.count_columns())
        .map(|number| format!("col{number}"))
        .chain(targets.iter().cloned())
        .try_for_each(|name| columns.add_column(name))?;
    append_array_rows(&mut columns, &arrays)?;
    Ok(ParsedTable { targets, ..ParsedTable::from_columns(columns, inputs.format) })
}

/// Appends the rows of `arrays` to `columns`. All `arrays` must have the same row count.
fn append_array_rows(columns: &mut TableBuilder, arrays: &[NdArray]) -> Result<()> {
    let row_bytes: usize = arrays.iter().map(|array| array.count_columns() * array.item_bytes).sum();
    let (row_count, batch_rows) = (arrays[0].count_rows(), (BATCH_BYTES / row_bytes.max(1)).max(64));
    for first in (0..row_count).step_by(batch_rows) {
        let row_range = first..row_count.min(first + batch_rows);
        let native_columns = arrays.iter().flat_map(|array| {
            (0..array.count_columns())
                .into_par_iter()
                .map(|column| array.read_column(column, row_range.clone()))
                .collect::<Vec<_>>()
        });
        columns.append_native_columns(row_range.len(), native_columns.collect(), &[])?;
    }
    Ok(())
}
