//! Aligned, zeroed matrices of 32-bit words, laid out by rows or in column panels.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::ops::Deref;

use super::memory::advise_huge_pages;

/// The number of 32-bit words in a cache line.
pub(crate) const CACHE_LINE_WORDS: usize = 16;

/// The base pointer and strides of a [`Matrix`]. Kernels copy the view so that its fields remain in registers across
/// stores.
#[derive(Clone, Copy)]
pub(crate) struct MatrixView {
    start: *mut f32,
    /// The row stride, in words.
    pub stride: usize,
    panel_shift: u32,
    panel_words: usize,
}

impl MatrixView {
    /// Returns a pointer to the element at `row` and `column`. Columns are contiguous up to the end of their panel.
    #[inline(always)]
    pub fn get_ptr(self, row: usize, column: usize) -> *mut f32 {
        let panel_offset = column & ((1 << self.panel_shift) - 1);
        self.start.wrapping_add((column >> self.panel_shift) * self.panel_words + row * self.stride + panel_offset)
    }
}

/// An owned matrix. Threads write to disjoint regions concurrently, so kernels use raw pointers instead of references.
pub(crate) struct Matrix {
    view: MatrixView,
    allocation: *mut u8,
    layout: Layout,
    word_count: usize,
}

// SAFETY: the matrix owns its memory, and every access through its pointers is `unsafe`.
unsafe impl Send for Matrix {}
unsafe impl Sync for Matrix {}

impl Matrix {
    /// Allocates a row-major matrix. The row stride is an odd number of cache lines, to avoid cache set conflicts.
    pub fn new_row_major(row_count: usize, column_count: usize) -> Self {
        let stride = (column_count.div_ceil(CACHE_LINE_WORDS) | 1) * CACHE_LINE_WORDS;
        Self::allocate_panels(row_count, stride, usize::BITS - 1, 1)
    }

    /// Allocates a matrix that is stored in panels of `panel_width` columns, which is the access order of a tile.
    pub fn new_panel_major(row_count: usize, column_count: usize, panel_width: usize) -> Self {
        Self::allocate_panels(
            row_count,
            column_count.min(panel_width),
            panel_width.ilog2(),
            column_count.div_ceil(panel_width),
        )
    }

    pub fn new_empty() -> Self {
        Self::new_row_major(0, 0)
    }

    pub fn zeros_like(&self) -> Self {
        Self::allocate_from_view(self.view, self.word_count)
    }

    fn allocate_panels(row_count: usize, stride: usize, panel_shift: u32, panel_count: usize) -> Self {
        let panel_words = row_count.checked_mul(stride).expect("a matrix fits in memory");
        let word_count = panel_words.checked_mul(panel_count).expect("a matrix fits in memory");
        Self::allocate_from_view(
            MatrixView { start: std::ptr::null_mut(), stride, panel_shift, panel_words },
            word_count,
        )
    }

    fn allocate_from_view(view: MatrixView, word_count: usize) -> Self {
        // Manual alignment preserves the allocator's lazy zeroing of pages, so an unused matrix uses no physical
        // memory.
        let layout = Layout::array::<f32>(word_count + CACHE_LINE_WORDS).expect("a matrix fits in memory");
        // SAFETY: `layout` has a non-zero size and includes padding for the alignment.
        unsafe {
            let allocation = alloc_zeroed(layout);
            if allocation.is_null() {
                handle_alloc_error(layout);
            }
            advise_huge_pages(allocation, layout.size());
            let start = allocation.add(allocation.align_offset(CACHE_LINE_WORDS * 4)).cast();
            Self { view: MatrixView { start, ..view }, allocation, layout, word_count }
        }
    }

    /// Returns the matrix storage as a slice. The caller must ensure that the matrix is not written concurrently.
    pub unsafe fn as_words(&self) -> &[f32] {
        std::slice::from_raw_parts(self.view.start, self.word_count)
    }

    pub fn as_words_mut(&mut self) -> &mut [f32] {
        // SAFETY: `&mut self` guarantees exclusive access to the `word_count` allocated words.
        unsafe { std::slice::from_raw_parts_mut(self.view.start, self.word_count) }
    }
}

impl Deref for Matrix {
    type Target = MatrixView;

    #[inline(always)]
    fn deref(&self) -> &MatrixView {
        &self.view
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        // SAFETY: `allocation` was allocated in `allocate_from_view` with `layout`.
        unsafe { dealloc(self.allocation, self.layout) }
    }
}
