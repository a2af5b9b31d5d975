//! The matrix multiplication microkernel: accumulates a tile in registers and stores it in an L1-resident buffer.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{SimdBackend, SimdVector, prefetch_line_for_read};

const MAX_TILE_ROWS: usize = 8;
/// The maximum panel width of any backend.
pub(crate) const MAX_PANEL_WIDTH: usize = 64;

pub(crate) static ZEROS: CacheAligned<[f32; MAX_PANEL_WIDTH]> = CacheAligned([0.0; MAX_PANEL_WIDTH]);

#[repr(align(64))]
pub(crate) struct CacheAligned<T>(pub T);

/// A cache-aligned buffer for the accumulated sums of one tile.
pub(crate) struct TileBuffer(CacheAligned<MaybeUninit<[f32; MAX_TILE_ROWS * MAX_PANEL_WIDTH]>>);

impl TileBuffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self(CacheAligned(MaybeUninit::uninit()))
    }

    #[inline(always)]
    pub fn create_block(&mut self, row: usize, row_count: usize, column: usize, width: usize) -> TileBlock {
        TileBlock { sums: self.0.0.as_mut_ptr().cast(), row, row_count, column, width }
    }
}

/// A pointer to a tile's accumulated sums, with the tile's row and column range in the output matrix.
#[derive(Clone, Copy)]
pub(crate) struct TileBlock {
    sums: *mut f32,
    pub row: usize,
    pub row_count: usize,
    pub column: usize,
    /// The column count, a multiple of the vector length.
    pub width: usize,
}

impl TileBlock {
    /// Returns a block at the same position whose values are stored at `sums`.
    #[inline(always)]
    pub fn with_sums(self, sums: *mut f32) -> Self {
        Self { sums, ..self }
    }

    /// Returns a pointer to the element at `row` and `column`, which are relative to the block's origin.
    #[inline(always)]
    pub fn get_ptr(self, row: usize, column: usize) -> *mut f32 {
        self.sums.wrapping_add(row * MAX_PANEL_WIDTH + column)
    }

    /// Calls `visit` with the row and column of each vector, relative to the block's origin.
    #[inline(always)]
    pub fn for_each_vector<M: SimdBackend>(self, mut visit: impl FnMut(usize, usize)) {
        for row in 0..self.row_count {
            for vector in 0..self.width / M::LANES {
                visit(row, vector * M::LANES);
            }
        }
    }
}

/// One panel of `result[i][j] = start[j] + Σₖ left[i · left_row_stride + k · left_step] · right[k · right_step + j]`.
#[derive(Clone, Copy)]
pub(crate) struct MatrixProduct {
    pub left: *const f32,
    pub left_row_stride: usize,
    pub left_step: usize,
    pub right: *const f32,
    pub right_step: usize,
    pub start: *const f32,
    /// The length of the reduction dimension, in 32-bit words.
    pub depth: usize,
}

/// Three memory ranges that a tile prefetches incrementally, in each loop iteration. The ranges are in the outer caches
/// or in another core's cache, so demand loads would stall the multiply-add units.
#[derive(Clone, Copy)]
pub(crate) struct PrefetchRanges(pub [MemoryRange; 3]);

/// A start pointer and a length in words.
pub(crate) type MemoryRange = (*const f32, usize);

impl PrefetchRanges {
    /// Partitions the range of `word_count` words at `start` among the tiles of `rows`, and returns the subrange of
    /// `block`.
    #[inline(always)]
    pub fn split_range_for_block((start, word_count): MemoryRange, block: TileBlock, rows: &Range<usize>) -> Self {
        let words_per_row = (word_count as u32 / rows.len() as u32 + 1) as usize;
        Self([(start.wrapping_add(words_per_row * (block.row - rows.start)), words_per_row * block.row_count); 3])
    }
}

/// Evaluates `$body` with the constant `$n` equal to `$vectors`, so that loops over a row's vectors unroll.
macro_rules! with_vectors {
    ($machine:ty, $vectors:expr, $n:ident => $body:expr) => {
        match $vectors {
            1 => {
                const $n: usize = 1;
                $body
            }
            3 if <$machine>::VECTORS == 4 => {
                const $n: usize = 3;
                $body
            }
            4 if <$machine>::VECTORS == 4 => {
                const $n: usize = 4;
                $body
            }
            _ => {
                const $n: usize = 2;
                $body
            }
        }
    };
}
pub(crate) use with_vectors;

/// Returns the row count of the next tile. Only the last tile may have an odd row count, because bf16 packs row pairs.
#[inline(always)]
pub(crate) fn get_next_tile_height<M: SimdBackend>(remaining_row_count: usize, width: usize) -> usize {
    let max_height = if width == M::PANEL { 6 } else { MAX_TILE_ROWS };
    match remaining_row_count {
        1 => 1,
        // Two tiles of 4 rows have more instruction-level parallelism than tiles of 6 and 2 rows.
        8 if max_height == 6 => 4,
        _ => remaining_row_count.min(max_height) & !1,
    }
}

impl MatrixProduct {
    /// Computes the matrix product for `block`. `block.row_count` must be a value returned by [`get_next_tile_height`].
    #[inline(always)]
    pub unsafe fn compute_block<M: SimdBackend>(&self, backend: M, block: TileBlock) {
        self.compute_block_with_prefetch(backend, block, None);
    }

    #[inline(always)]
    pub unsafe fn compute_block_with_prefetch<M: SimdBackend>(
        &self,
        backend: M,
        block: TileBlock,
        prefetch_ranges: Option<PrefetchRanges>,
    ) {
        let left = self.left.add(block.row * self.left_row_stride);
        if let Some(prefetch_ranges) = prefetch_ranges.filter(|_| block.row_count >= 4 && block.width == M::PANEL) {
            return with_vectors!(M, M::VECTORS, N => match block.row_count {
                4 => self.compute_tile::<M, 4, N, true>(backend, left, block.sums, &prefetch_ranges),
                _ => self.compute_tile::<M, 6, N, true>(backend, left, block.sums, &prefetch_ranges),
            });
        }
        let no_prefetch = &PrefetchRanges([(left, 0); 3]);
        with_vectors!(M, block.width / M::LANES, N => match block.row_count {
            1 => self.compute_tile::<M, 1, N, false>(backend, left, block.sums, no_prefetch),
            2 => self.compute_tile::<M, 2, N, false>(backend, left, block.sums, no_prefetch),
            4 => self.compute_tile::<M, 4, N, false>(backend, left, block.sums, no_prefetch),
            8 if N < M::VECTORS => self.compute_tile::<M, 8, N, false>(backend, left, block.sums, no_prefetch),
            _ => self.compute_tile::<M, 6, N, false>(backend, left, block.sums, no_prefetch),
        })
    }

    // This function is not inlined, so that the caller's values cannot cause the sums to spill from registers.
    #[inline(never)]
    unsafe fn compute_tile<M: SimdBackend, const ROWS: usize, const N: usize, const PREFETCH: bool>(
        &self,
        backend: M,
        left: *const f32,
        destination: *mut f32,
        prefetch_ranges: &PrefetchRanges,
    ) {
        backend.run_with_features(
            #[inline(always)]
            move || {
                let mut sums = [load_row::<M, N>(backend, self.start); ROWS];
                let (mut left, mut right) = (left, self.right);
                let mut streams = prefetch_ranges.0;
                for (_, length) in &mut streams {
                    // Converts `length` from a word count to the number of bytes per iteration.
                    *length =
                        if PREFETCH { ((*length * 4) as u32).div_ceil(self.depth as u32).min(64) as usize } else { 0 };
                }
                for _ in 0..self.depth {
                    if PREFETCH {
                        for (next, bytes) in &mut streams {
                            prefetch_line_for_read(*next);
                            *next = next.wrapping_byte_add(*bytes);
                        }
                    }
                    let right_row = load_row::<M, N>(backend, right);
                    for (row, sums) in sums.iter_mut().enumerate() {
                        add_scaled_row(backend, sums, *left.add(row * self.left_row_stride), &right_row);
                    }
                    left = left.wrapping_add(self.left_step);
                    right = right.wrapping_add(self.right_step);
                }
                for (row, sums) in sums.iter().enumerate() {
                    for (vector, &sum) in sums.iter().enumerate() {
                        backend.store_vector(destination.add(row * MAX_PANEL_WIDTH + vector * M::LANES), sum);
                    }
                }
            },
        )
    }

    /// Computes a block of one row. A single accumulator would be latency-bound, so this function uses four
    /// accumulators, and rounds differently from [`MatrixProduct::compute_block`].
    #[inline(always)]
    pub unsafe fn compute_single_row<M: SimdBackend>(&self, backend: M, block: TileBlock) {
        with_vectors!(M, block.width / M::LANES, N => {
            let mut accumulators = [[backend.splat_f32(0.0); N]; 4];
            accumulators[0] = load_row::<M, N>(backend, self.start);
            let (mut left, mut right) = (self.left, self.right);
            for _ in 0..self.depth / 4 {
                for (k, accumulator) in accumulators.iter_mut().enumerate() {
                    add_scaled_row(backend, accumulator, *left.add(k), &load_row(backend, right.add(k * self.right_step)));
                }
                (left, right) = (left.add(4), right.wrapping_add(4 * self.right_step));
            }
            for k in 0..self.depth % 4 {
                add_scaled_row(backend, &mut accumulators[0], *left.add(k), &load_row(backend, right.add(k * self.right_step)));
            }
            let [a, b, c, d] = accumulators;
            for vector in 0..N {
                backend.store_vector(block.get_ptr(0, vector * M::LANES), (a[vector] + b[vector]) + (c[vector] + d[vector]));
            }
        })
    }
}

#[inline(always)]
pub(crate) unsafe fn load_row<M: SimdBackend, const N: usize>(backend: M, source: *const f32) -> [SimdVector<M>; N] {
    let mut row = [backend.splat_f32(0.0); N];
    for (vector, value) in row.iter_mut().enumerate() {
        *value = backend.load_vector(source.add(vector * M::LANES));
    }
    row
}

#[inline(always)]
fn add_scaled_row<M: SimdBackend, const N: usize>(
    backend: M,
    sums: &mut [SimdVector<M>; N],
    word: f32,
    right_row: &[SimdVector<M>; N],
) {
    let factor = backend.splat_f32(word);
    for (sum, &value) in sums.iter_mut().zip(right_row) {
        *sum = backend.multiply_add(factor, value, *sum);
    }
}
