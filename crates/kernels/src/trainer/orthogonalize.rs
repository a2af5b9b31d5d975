//! The Newton-Schulz iteration, which moves every singular value of a matrix towards 1.

use fearless_simd::prelude::*;

use crate::simd::math::flush_to_zero;
use crate::simd::matrix::{Matrix, MatrixView};
use crate::simd::tile::{MatrixProduct, TileBuffer, ZEROS, get_next_tile_height};
use crate::simd::{SimdBackend, SimdVector};

const ITERATION_COUNT: usize = 5;
/// The coefficients a, b and c of the iteration X ← X (a I + b A + c A²), with A = XᵀX.
const COEFFICIENTS: [f32; 3] = [3.4445, -4.775, 2.0315];
/// Added to the Frobenius norm before the division, so that a zero matrix stays zero.
const NORM_EPSILON: f32 = 1e-7;
/// Normalized entries below this magnitude are zeroed, since their fourth powers would be subnormal.
const FLUSH_THRESHOLD: f32 = 1e-9;

/// The buffers for one matrix X. X has at least as many rows as columns, so that A is the smaller Gram matrix.
pub(super) struct Orthogonalizer {
    row_count: usize,
    column_count: usize,
    /// Each iteration reads X from one of these and writes it to the other.
    iterates: [Matrix; 2],
    gram: Matrix,
    polynomial: Matrix,
}

impl Orthogonalizer {
    pub fn new(row_count: usize, column_count: usize) -> Self {
        let create_matrix = |row_count| Matrix::new_row_major(row_count, column_count);
        Self {
            row_count,
            column_count,
            iterates: [create_matrix(row_count), create_matrix(row_count)],
            gram: create_matrix(column_count),
            polynomial: create_matrix(column_count),
        }
    }

    /// The buffer that the caller fills with X. Its padding columns must stay zero.
    pub fn get_input(&self) -> MatrixView {
        *self.iterates[0]
    }

    /// Returns the orthogonalized X. `backend` must be an f32 backend, and no other thread may use these buffers.
    #[inline(always)]
    pub unsafe fn orthogonalize_input<M: SimdBackend>(&self, backend: M) -> MatrixView {
        let [a, b, c] = COEFFICIENTS;
        let Self { row_count, column_count, .. } = *self;
        let (gram, polynomial) = (*self.gram, *self.polynomial);
        let (mut x, mut next_x) = (*self.iterates[0], *self.iterates[1]);
        self.normalize_input(backend);
        let create_product = |left: MatrixView, right: MatrixView| MatrixProduct {
            left: left.get_ptr(0, 0),
            left_row_stride: left.stride,
            left_step: 1,
            right: right.get_ptr(0, 0),
            right_step: right.stride,
            start: ZEROS.0.as_ptr(),
            depth: column_count,
        };
        for _ in 0..ITERATION_COUNT {
            let transposed_product =
                MatrixProduct { left_row_stride: 1, left_step: x.stride, depth: row_count, ..create_product(x, x) };
            self.store_product(
                backend,
                transposed_product,
                column_count,
                gram,
                #[inline(always)]
                |sum, _, _| sum,
            );
            self.store_product(
                backend,
                create_product(gram, gram),
                column_count,
                polynomial,
                #[inline(always)]
                |square, row, column| square.mul_add(c, backend.load_vector(gram.get_ptr(row, column)) * b),
            );
            self.store_product(
                backend,
                create_product(x, polynomial),
                row_count,
                next_x,
                #[inline(always)]
                |sum, row, column| backend.load_vector(x.get_ptr(row, column)).mul_add(a, sum),
            );
            std::mem::swap(&mut x, &mut next_x);
        }
        x
    }

    /// Divides X by its Frobenius norm, which bounds the singular values by 1.
    #[inline(always)]
    unsafe fn normalize_input<M: SimdBackend>(&self, backend: M) {
        let x = self.get_input();
        let mut squares = backend.splat_f32(0.0);
        for row in 0..self.row_count {
            let mut row_squares = backend.splat_f32(0.0);
            for column in (0..self.column_count).step_by(M::LANES) {
                let values = backend.load_vector(x.get_ptr(row, column));
                row_squares = values.mul_add(values, row_squares);
            }
            squares += row_squares;
        }
        let scale = 1.0 / (squares.reduce_sum().sqrt() + NORM_EPSILON);
        for row in 0..self.row_count {
            for column in (0..self.column_count).step_by(M::LANES) {
                let values = backend.load_vector(x.get_ptr(row, column)) * scale;
                backend.store_vector(x.get_ptr(row, column), flush_to_zero(backend, values, FLUSH_THRESHOLD));
            }
        }
    }

    /// Stores `finish_sum(sum, row, column)` in `output` for each vector in the first `row_count` rows of `product`.
    #[inline(always)]
    unsafe fn store_product<M: SimdBackend>(
        &self,
        backend: M,
        product: MatrixProduct,
        row_count: usize,
        output: MatrixView,
        finish_sum: impl Fn(SimdVector<M>, usize, usize) -> SimdVector<M>,
    ) {
        let padded_count = self.column_count.next_multiple_of(M::LANES);
        let mut buffer = TileBuffer::new();
        for column in (0..padded_count).step_by(M::PANEL) {
            let width = (padded_count - column).min(M::PANEL);
            let panel_product = MatrixProduct { right: product.right.add(column), ..product };
            let mut row = 0;
            while row < row_count {
                let block = buffer.create_block(row, get_next_tile_height::<M>(row_count - row, width), column, width);
                panel_product.compute_block(backend, block);
                block.for_each_vector::<M>(
                    #[inline(always)]
                    |row_offset, column_offset| {
                        let sum = backend.load_vector(block.get_ptr(row_offset, column_offset));
                        let (row, column) = (row + row_offset, column + column_offset);
                        backend.store_vector(output.get_ptr(row, column), finish_sum(sum, row, column));
                    },
                );
                row += block.row_count;
            }
        }
    }
}
