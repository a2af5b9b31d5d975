//! SIMD implementations of the exponential, logarithm and sigmoid functions.

use fearless_simd::prelude::*;

use super::{SimdBackend, SimdVector};

/// The argument below which `compute_exp` returns exactly 0, to avoid subnormal numbers in later operations.
const EXP_FLOOR: f32 = -60.0;

/// Returns `(s, q)` with eˣ = s · (1 + q), where s is a power of two. For x ≤ 88, the relative error is under 3e-7.
#[inline(always)]
fn decompose_exp<M: SimdBackend>(backend: M, x: SimdVector<M>) -> (SimdVector<M>, SimdVector<M>) {
    // Adding 1.5 · 2²³ rounds to an integer, which is stored in the low bits with the exponent bias added.
    const ROUNDING_OFFSET: f32 = 12_582_912.0 + 127.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDING_OFFSET);
    let exponent = shifted - ROUNDING_OFFSET;
    let reduced_argument = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, x));
    let square = reduced_argument * reduced_argument;
    let low = reduced_argument.mul_add(1.0 / 6.0, 0.5);
    let high = square.mul_add(1.0 / 720.0, reduced_argument.mul_add(1.0 / 120.0, 1.0 / 24.0));
    let q = square.mul_add(high, low).mul_add(square, reduced_argument);
    let underflows = x.simd_lt(EXP_FLOOR);
    let scale = <SimdVector<M>>::from_bits(shifted.to_bits() << 23);
    (underflows.select(backend.splat_f32(0.0), scale), underflows.select(backend.splat_f32(0.0), q))
}

#[inline(always)]
pub(crate) fn compute_exp<M: SimdBackend>(backend: M, x: SimdVector<M>) -> SimdVector<M> {
    let (scale, q) = decompose_exp(backend, x);
    scale.mul_add(q, scale)
}

/// Computes eˣ − 1 without cancellation for small x.
#[inline(always)]
pub(crate) fn compute_expm1<M: SimdBackend>(backend: M, x: SimdVector<M>) -> SimdVector<M> {
    let (scale, q) = decompose_exp(backend, x);
    scale.mul_add(q, scale - 1.0)
}

/// Computes ln x for x ≥ 1. The absolute error is under 2e-7 plus one rounding of the result.
#[inline(always)]
pub(crate) fn compute_ln<M: SimdBackend>(backend: M, x: SimdVector<M>) -> SimdVector<M> {
    // x = 2ᵉ · f with f in [√½, √2), and ln f = 2 atanh((f − 1) / (f + 1)).
    let exponent = (x.to_bits() - std::f32::consts::FRAC_1_SQRT_2.to_bits()) >> 23;
    let fraction = <SimdVector<M>>::from_bits(x.to_bits() - (exponent << 23));
    let exponent = <SimdVector<M>>::from_bits(exponent | 8_388_608f32.to_bits()) - 8_388_608.0;
    let s = (fraction - 1.0) / (fraction + 1.0);
    let square = s * s;
    let series =
        backend.splat_f32(2.0 / 7.0).mul_add(square, 2.0 / 5.0).mul_add(square, 2.0 / 3.0).mul_add(square, 2.0);
    exponent.mul_add(std::f32::consts::LN_2, series * s)
}

/// Computes the logistic function and its derivative.
#[inline(always)]
pub(crate) fn compute_sigmoid<M: SimdBackend>(backend: M, x: SimdVector<M>) -> (SimdVector<M>, SimdVector<M>) {
    let exp_negative_abs = compute_exp(backend, -x.abs());
    let upper = backend.splat_f32(1.0) / (exp_negative_abs + 1.0);
    let lower = exp_negative_abs * upper;
    (x.simd_lt(0.0).select(lower, upper), lower * upper)
}

/// Zeroes values of magnitude below `threshold`, whose products would be subnormal and slow. NaN is preserved.
#[inline(always)]
pub(crate) fn flush_to_zero<M: SimdBackend>(backend: M, x: SimdVector<M>, threshold: f32) -> SimdVector<M> {
    x.abs().simd_lt(threshold).select(backend.splat_f32(0.0), x)
}
