//! Encoded input rows and training targets, in the memory layout required by the kernels.

use super::embedding::{FREQUENCY_COUNT, LOOKUP_WIDTH, PERIODIC_WIDTH};
use crate::simd::matrix::CACHE_LINE_WORDS;
use crate::simd::memory::advise_huge_pages;

/// The mapping from one `InputMatrix` column to network inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputSlot {
    /// A numeric value that is passed unchanged as a single network input.
    Value,
    /// A one-hot encoding; the field is the category count. The stored value is the category index, or negative for no
    /// category, so a high-cardinality column uses the same memory as a numeric column.
    OneHot(usize),
    /// A numeric input, followed by its learned periodic embedding.
    Periodic,
    /// A learned categorical embedding; the field is the category count. The value is stored as for `OneHot`.
    Lookup(usize),
}

impl InputSlot {
    pub fn count_inputs(self) -> usize {
        match self {
            Self::Value => 1,
            Self::OneHot(category_count) => category_count,
            Self::Periodic => 1 + PERIODIC_WIDTH,
            Self::Lookup(_) => LOOKUP_WIDTH,
        }
    }

    /// Returns the number of parameters in the slot's embedding.
    pub fn count_parameters(self) -> usize {
        match self {
            Self::Value | Self::OneHot(_) => 0,
            Self::Periodic => (2 + PERIODIC_WIDTH) * FREQUENCY_COUNT + PERIODIC_WIDTH,
            Self::Lookup(category_count) => category_count * LOOKUP_WIDTH,
        }
    }
}

/// A contiguous row-major f32 matrix without padding between rows.
#[derive(Clone, Debug)]
pub struct InputMatrix {
    /// The values, padded by one cache line so that a vector load is in bounds at any index.
    values: Vec<f32>,
    width: usize,
}

impl InputMatrix {
    pub fn new_zeroed(row_count: usize, width: usize) -> Self {
        assert!(width > 0, "a row has values");
        let mut values = vec![0.0f32; row_count.checked_mul(width).expect("the rows fit in memory") + CACHE_LINE_WORDS];
        advise_huge_pages(values.as_mut_ptr().cast(), size_of_val(&values[..]));
        Self { values, width }
    }

    /// Resizes the matrix to `row_count` rows of `width` values. The contents are then unspecified.
    pub fn resize_rows(&mut self, row_count: usize, width: usize) {
        assert!(width > 0, "a row has values");
        self.values.resize(row_count.checked_mul(width).expect("the rows fit in memory") + CACHE_LINE_WORDS, 0.0);
        self.width = width;
    }

    pub fn count_rows(&self) -> usize {
        (self.values.len() - CACHE_LINE_WORDS) / self.width
    }

    pub fn get_width(&self) -> usize {
        self.width
    }

    pub fn get_row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    #[inline]
    pub fn get_values_mut(&mut self) -> &mut [f32] {
        let end = self.values.len() - CACHE_LINE_WORDS;
        &mut self.values[..end]
    }

    #[inline(always)]
    pub(crate) fn get_row_ptr(&self, row: u32) -> *const f32 {
        self.values.as_ptr().wrapping_add(row as usize * self.width)
    }

    #[inline(always)]
    pub(crate) fn check_bounds(&self, rows: &[u32]) {
        let last = rows.iter().fold(0, |last, &row| last.max(row)) as usize;
        assert!(
            rows.is_empty() || (last + 1) * self.width + CACHE_LINE_WORDS <= self.values.len(),
            "row {last} does not exist"
        );
    }
}

#[derive(Clone, Debug)]
pub enum TrainingTargets {
    /// The class index of each row.
    Classes(Vec<u32>),
    /// A target matrix of shape (row count, output count).
    Values(InputMatrix),
}

/// Training data: inputs, targets and sample weights.
#[derive(Clone, Copy)]
pub struct TrainingExamples<'a> {
    pub inputs: &'a InputMatrix,
    pub targets: &'a TrainingTargets,
    /// The weight of each row's loss.
    pub weights: Option<&'a [f32]>,
}

impl TrainingExamples<'_> {
    #[inline(always)]
    pub(crate) fn check_bounds(&self, width: usize, output_count: usize, rows: &[u32]) {
        assert_eq!(self.inputs.width, width, "the rows are as wide as the network's slots");
        self.inputs.check_bounds(rows);
        if let TrainingTargets::Values(values) = self.targets {
            assert_eq!(values.width, output_count, "each output has a target");
            values.check_bounds(rows);
        }
    }
}
