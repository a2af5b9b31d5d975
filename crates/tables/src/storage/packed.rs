//! An in-memory column. Numbers are packed during parsing, to between 1/2 and 1/8 of their `f64` size.

use std::ops::Range;
use std::sync::Arc;

use super::packing::{BLOCK_ROWS, pack_numbers, unpack_numbers};
use super::table::{ColumnValues, MISSING_CODE, StringArray, StringDictionary};

/// The number of values unpacked at a time, chosen to fit in the L1 cache.
pub(crate) const SLICE_ROWS: usize = 2048;

/// A contiguous buffer of packed blocks, each of which contains `BLOCK_ROWS` numbers or dates.
#[derive(Default)]
pub(crate) struct PackedBlocks {
    bytes: Vec<u8>,
    end_offsets: Vec<usize>,
}

impl PackedBlocks {
    /// Packs and removes all full blocks from the front of `values`. Returns the number of rows removed.
    pub fn pack_full_blocks(&mut self, values: &mut Vec<f64>) -> usize {
        for block in values.chunks_exact(BLOCK_ROWS) {
            pack_numbers(block, &mut self.bytes);
            self.end_offsets.push(self.bytes.len());
        }
        values.drain(..values.len() / BLOCK_ROWS * BLOCK_ROWS).len()
    }

    fn count_rows(&self) -> usize {
        self.end_offsets.len() * BLOCK_ROWS
    }

    fn get_block(&self, block_index: usize) -> &[u8] {
        &self.bytes
            [block_index.checked_sub(1).map_or(0, |previous| self.end_offsets[previous])..self.end_offsets[block_index]]
    }

    pub fn iter_blocks(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.end_offsets.len()).map(|block| self.get_block(block))
    }
}

pub(crate) struct PackedColumn {
    blocks: PackedBlocks,
    /// The unpacked rows after `blocks`. A string column stores all rows in this field.
    tail: Arc<ColumnValues>,
}

impl PackedColumn {
    pub fn new(blocks: PackedBlocks, tail: ColumnValues) -> Self {
        Self { blocks, tail: Arc::new(tail) }
    }

    pub fn into_parts(self) -> (PackedBlocks, Arc<ColumnValues>) {
        (self.blocks, self.tail)
    }

    pub fn count_rows(&self) -> usize {
        self.blocks.count_rows() + self.tail.count_rows()
    }

    pub fn as_strings(&self) -> Option<&StringArray> {
        if let ColumnValues::Strings(strings) = &*self.tail { Some(strings) } else { None }
    }

    /// Calls `visit` with the numbers or dates of `rows`, in order. No slice crosses a multiple of [`SLICE_ROWS`].
    pub fn for_each_slice(&self, mut rows: Range<usize>, mut visit: impl FnMut(&[f64])) {
        let (packed_row_count, mut buffer) = (self.blocks.count_rows(), Vec::new());
        while !rows.is_empty() {
            let (first, count) = (rows.start, rows.len().min(SLICE_ROWS - rows.start % SLICE_ROWS));
            if first < packed_row_count {
                let offset = first % BLOCK_ROWS;
                buffer.clear();
                unpack_numbers(self.blocks.get_block(first / BLOCK_ROWS), offset..offset + count, &mut buffer);
                visit(&buffer);
            } else {
                visit(&self.tail.as_scalars()[first - packed_row_count..][..count]);
            }
            rows.start += count;
        }
    }

    pub fn get_number(&self, row_index: usize) -> f64 {
        let mut number = f64::NAN;
        self.for_each_slice(row_index..row_index + 1, |slice| number = slice[0]);
        number
    }

    fn wrap_values(&self, values: Vec<f64>) -> ColumnValues {
        if let ColumnValues::Dates(_) = *self.tail {
            ColumnValues::Dates(values)
        } else {
            ColumnValues::Numbers(values)
        }
    }

    pub fn unpack_values(&self) -> Arc<ColumnValues> {
        if self.blocks.count_rows() == 0 {
            return self.tail.clone();
        }
        let mut values = Vec::with_capacity(self.count_rows());
        self.for_each_slice(0..self.count_rows(), |slice| values.extend(slice));
        Arc::new(self.wrap_values(values))
    }

    /// Applies `convert` to each number or date. `wrap` is the `ColumnValues` variant constructor for the result.
    pub fn map_values(&self, convert: impl Fn(f64) -> f64, wrap: fn(Vec<f64>) -> ColumnValues) -> Self {
        let (mut blocks, mut values) = (PackedBlocks::default(), Vec::new());
        self.for_each_slice(0..self.count_rows(), |slice| {
            values.extend(slice.iter().map(|&value| convert(value)));
            blocks.pack_full_blocks(&mut values);
        });
        Self::new(blocks, wrap(values))
    }

    /// Calls `visit` with each finite number or date.
    pub fn for_each_finite(&self, mut visit: impl FnMut(f64)) {
        self.for_each_slice(0..self.count_rows(), |slice| {
            slice.iter().copied().filter(|value| value.is_finite()).for_each(&mut visit)
        });
    }

    /// Returns a copy of the column without the rows at `row_indices`, which must be sorted.
    pub fn without_rows(&self, row_indices: &[usize]) -> Self {
        let mut keep_flags = (0..).map(|row| row_indices.binary_search(&row).is_err());
        let (mut blocks, mut values) = (PackedBlocks::default(), Vec::new());
        let Some(StringArray { codes, dictionary }) = self.as_strings() else {
            self.for_each_slice(0..self.count_rows(), |slice| {
                values.extend(slice.iter().filter(|_| keep_flags.next() == Some(true)));
                blocks.pack_full_blocks(&mut values);
            });
            return Self::new(blocks, self.wrap_values(values));
        };
        let (mut new_dictionary, mut new_codes) =
            (StringDictionary::default(), vec![MISSING_CODE; dictionary.count_entries()]);
        let recode = |&code: &u32| match new_codes.get_mut(code as usize) {
            Some(new_code @ &mut MISSING_CODE) => {
                *new_code = new_dictionary.push_entry(dictionary.get_entry(code));
                *new_code
            }
            Some(new_code) => *new_code,
            None => MISSING_CODE,
        };
        let codes = codes.iter().filter(|_| keep_flags.next() == Some(true)).map(recode).collect();
        Self::new(blocks, ColumnValues::Strings(StringArray { codes, dictionary: new_dictionary }))
    }
}
