//! The dataset file format: each column in checksummed blocks, then a JSON index that allows random access.
//!
//! The file ends with the index, its length (u64), its CRC-32 (u32) and [`MAGIC`]. Numbers are little-endian.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::packed::PackedColumn;
use super::packing::{BLOCK_ROWS, pack_codes, pack_numbers, unpack_codes, unpack_numbers};
use super::table::{
    Column, ColumnType, ColumnValues, ImageSpec, PredefinedSplit, StringArray, StringDictionary, Table, TableStorage,
};
use crate::error::{DataError, DataErrorKind, Result};
use crate::parse::CELL_SYNTAX;

const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"neurondT";
const TRAILER_BYTES: u64 = 20;
const BLOCKS_PER_BATCH: usize = 16;
/// The maximum size in bytes of a read that uses read-ahead. A wide table has thousands of short columns, and each
/// object store request takes milliseconds regardless of its size.
const MAX_BUFFERED_READ_BYTES: u64 = 1 << 16;
const READ_AHEAD_BYTES: u64 = 1 << 20;

/// A callback that reads a byte range from a stored file.
pub type RangeReader = Box<dyn Fn(Range<u64>) -> Result<Vec<u8>> + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct FileIndex {
    format: u32,
    rows: usize,
    columns: Vec<Column>,
    written: Vec<Vec<(f64, String)>>,
    targets: Vec<String>,
    picture: Option<ImageSpec>,
    #[serde(rename = "places")]
    locations: Vec<ColumnLocation>,
    #[serde(default)]
    predefined_split: PredefinedSplit,
    /// The version of the cell parsing rules. `None` in a file of release 0.1.0.
    cell_syntax: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct ColumnLocation {
    /// The locations of the column's contiguous blocks, each of `BLOCK_ROWS` rows.
    blocks: Vec<BlockLocation>,
    /// The dictionary's entry count and block. The block stores each entry's length (u32), then the entries' text.
    dictionary: Option<(usize, BlockLocation)>,
}

/// The start offset, end offset and CRC-32 of a block.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct BlockLocation(u64, u64, u32);

pub(crate) struct StoredColumns {
    range_reader: RangeReader,
    locations: Vec<ColumnLocation>,
    /// The offset at which the column data ends.
    end: u64,
    /// The read-ahead buffer: the most recently prefetched byte range and its contents.
    read_ahead: Mutex<(Range<u64>, Vec<u8>)>,
}

fn create_corruption_error(reason: impl std::fmt::Display) -> DataError {
    DataError::new(
        DataErrorKind::Storage,
        "damaged_dataset",
        format!("The stored dataset cannot be read: {reason}. Upload it again."),
    )
}

fn verify_checksum(bytes: &[u8], checksum: u32) -> Result<&[u8]> {
    if crc32fast::hash(bytes) == checksum {
        Ok(bytes)
    } else {
        Err(create_corruption_error("its checksum does not match"))
    }
}

impl Table {
    /// Serialises an in-memory table to `writer`. Each column is freed after it is written, to reduce peak memory.
    pub fn write_table(self, writer: &mut dyn Write) -> io::Result<()> {
        let Self {
            row_count: rows,
            columns,
            targets,
            image,
            predefined_split,
            storage: TableStorage::InMemory(packed_columns),
        } = self
        else {
            return Err(io::Error::other("the table is stored already"));
        };
        let mut position = 0;
        let mut write_block = |parts: &[&[u8]]| {
            let (start, mut checksum) = (position, crc32fast::Hasher::new());
            for part in parts {
                writer.write_all(part)?;
                checksum.update(part);
                position += part.len() as u64;
            }
            io::Result::Ok(BlockLocation(start, position, checksum.finalize()))
        };
        let (mut locations, mut buffers) = (Vec::new(), vec![Vec::new(); BLOCKS_PER_BATCH]);
        for (packed, values) in packed_columns.into_iter().map(PackedColumn::into_parts) {
            let mut blocks = packed.iter_blocks().map(|block| write_block(&[block])).collect::<io::Result<Vec<_>>>()?;
            let block_ranges: Vec<_> = (0..values.count_rows())
                .step_by(BLOCK_ROWS)
                .map(|first| first..values.count_rows().min(first + BLOCK_ROWS))
                .collect();
            for batch in block_ranges.chunks(BLOCKS_PER_BATCH) {
                let pack = |(packed, rows): (&mut Vec<u8>, &Range<usize>)| match &*values {
                    ColumnValues::Strings(strings) => {
                        pack_codes(&strings.codes[rows.clone()], strings.dictionary.count_entries(), packed)
                    }
                    _ => pack_numbers(&values.as_scalars()[rows.clone()], packed),
                };
                buffers.iter_mut().for_each(Vec::clear);
                buffers.par_iter_mut().zip(batch).for_each(pack);
                buffers[..batch.len()]
                    .iter()
                    .try_for_each(|packed| write_block(&[packed]).map(|block| blocks.push(block)))?;
            }
            let mut location = ColumnLocation { blocks, dictionary: None };
            if let ColumnValues::Strings(StringArray { dictionary, .. }) = &*values {
                let lengths: Vec<_> =
                    dictionary.iter_entries().map(|value| (value.len() as u32).to_le_bytes()).collect();
                location.dictionary = Some((
                    dictionary.count_entries(),
                    write_block(&[lengths.as_flattened(), dictionary.text.as_bytes()])?,
                ));
            }
            locations.push(location);
        }
        let number_labels = columns.iter().map(|column| column.written.clone()).collect();
        let cell_syntax = Some(CELL_SYNTAX);
        let index = FileIndex {
            format: FORMAT_VERSION,
            written: number_labels,
            rows,
            columns,
            targets,
            picture: image,
            locations,
            predefined_split,
            cell_syntax,
        };
        let BlockLocation(start, end, checksum) = write_block(&[&serde_json::to_vec(&index)?])?;
        write_block(&[&(end - start).to_le_bytes()[..], &checksum.to_le_bytes(), MAGIC]).map(drop)
    }

    /// Reads the index of a file of `file_size` bytes. Columns are loaded on demand.
    pub fn open_stored_table(read: RangeReader, file_size: u64) -> Result<Self> {
        let end = file_size.checked_sub(TRAILER_BYTES).ok_or_else(|| create_corruption_error("it is cut short"))?;
        let trailer = read(end..file_size)?;
        let (size, checksum) = (|| {
            let (size, rest) = trailer.strip_suffix(MAGIC)?.split_first_chunk()?;
            Some((u64::from_le_bytes(*size).min(end), u32::from_le_bytes(rest.try_into().ok()?)))
        })()
        .ok_or_else(|| create_corruption_error("it is cut short"))?;
        let index: FileIndex = serde_json::from_slice(verify_checksum(&read(end - size..end)?, checksum)?)
            .map_err(create_corruption_error)?;
        if index.format != FORMAT_VERSION {
            return Err(create_corruption_error(format!("its format {} is from a later release", index.format)));
        }
        let FileIndex {
            rows,
            mut columns,
            written: number_labels,
            targets,
            picture: image,
            locations,
            predefined_split,
            cell_syntax,
            ..
        } = index;
        for (column, number_labels) in columns.iter_mut().zip(number_labels) {
            column.written = number_labels;
            column.spelling.is_legacy = cell_syntax.is_none();
        }
        let stored = StoredColumns { range_reader: read, locations, end: end - size, read_ahead: Mutex::default() };
        Ok(Self { row_count: rows, columns, targets, image, predefined_split, storage: TableStorage::Stored(stored) })
    }
}

impl StoredColumns {
    /// Loads the blocks that contain the non-empty range `rows`. Returns the first loaded row's index and the values.
    pub fn load_column(
        &self,
        column_index: usize,
        kind: ColumnType,
        rows: Range<usize>,
    ) -> Result<(usize, ColumnValues)> {
        let location = &self.locations[column_index];
        let first = rows.start / BLOCK_ROWS;
        let blocks = &location.blocks[first..rows.end.div_ceil(BLOCK_ROWS)];
        let start = blocks[0].0;
        let bytes = self.read_buffered_range(start..blocks[blocks.len() - 1].1)?;
        let (mut numbers, mut codes) = (Vec::new(), Vec::new());
        for &BlockLocation(start_offset, end_offset, checksum) in blocks {
            let block =
                verify_checksum(&bytes[(start_offset - start) as usize..(end_offset - start) as usize], checksum)?;
            match location.dictionary {
                _ if block.is_empty() => return Err(create_corruption_error("a block is empty")),
                Some(_) => unpack_codes(block, &mut codes),
                None => unpack_numbers(block, 0..BLOCK_ROWS, &mut numbers),
            }
        }
        let values = match location.dictionary {
            Some((count, block)) => {
                ColumnValues::Strings(StringArray { codes, dictionary: self.load_dictionary(count, block)? })
            }
            None if kind == ColumnType::Date => ColumnValues::Dates(numbers),
            None => ColumnValues::Numbers(numbers),
        };
        Ok((first * BLOCK_ROWS, values))
    }

    fn load_dictionary(
        &self,
        entry_count: usize,
        BlockLocation(start_offset, end_offset, checksum): BlockLocation,
    ) -> Result<StringDictionary> {
        let bytes = self.read_buffered_range(start_offset..end_offset)?;
        let (lengths, text) = verify_checksum(&bytes, checksum)?.split_at(entry_count * 4);
        let ends = lengths.as_chunks().0.iter().scan(0, |end, &length| {
            *end += u32::from_le_bytes(length) as usize;
            Some(*end)
        });
        Ok(StringDictionary {
            ends: ends.collect(),
            text: String::from_utf8(text.to_vec()).map_err(create_corruption_error)?,
        })
    }

    fn read_buffered_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.end - range.start > MAX_BUFFERED_READ_BYTES {
            return self.read_exact_range(range);
        }
        let (buffered_range, bytes) = &mut *self.read_ahead.lock().unwrap_or_else(PoisonError::into_inner);
        if range.start < buffered_range.start || range.end > buffered_range.end {
            let read_range = range.start..self.end.min(range.start + READ_AHEAD_BYTES).max(range.end);
            (*bytes, *buffered_range) = (self.read_exact_range(read_range.clone())?, read_range);
        }
        Ok(bytes[(range.start - buffered_range.start) as usize..(range.end - buffered_range.start) as usize].into())
    }

    fn read_exact_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = if range.is_empty() { Vec::new() } else { (self.range_reader)(range.clone())? };
        if bytes.len() as u64 == range.end - range.start {
            Ok(bytes)
        } else {
            Err(create_corruption_error("it is cut short"))
        }
    }
}
