//! Vectorized activation functions for hidden layers, and their derivatives.

use fearless_simd::prelude::*;
pub(crate) use math::compute_sigmoid;

use crate::simd::math::{self, compute_exp, compute_expm1};
use crate::simd::{SimdBackend, SimdVector};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Linear,
    Relu,
    LeakyRelu {
        slope: f32,
    },
    /// Leaky ReLU with a learned slope for each unit.
    Prelu,
    Maxout {
        pieces: usize,
    },
    Sigmoid,
    Tanh,
    Selu,
    Mish,
    Gelu,
}

impl Activation {
    /// Returns the number of weight rows per unit.
    pub fn count_pieces(self) -> usize {
        if let Self::Maxout { pieces } = self { pieces } else { 1 }
    }
}

/// The output vector of an activation function and the corresponding derivative vector.
type ValueAndDerivative<M> = (SimdVector<M>, SimdVector<M>);

#[inline(always)]
pub(crate) fn compute_relu<M: SimdBackend>(backend: M, pre_activation: SimdVector<M>) -> SimdVector<M> {
    // `select` propagates NaN, whereas `max` would discard NaN.
    pre_activation.simd_le(0.0).select(backend.splat_f32(0.0), pre_activation)
}

#[inline(always)]
pub(crate) fn compute_leaky_relu<M: SimdBackend>(
    backend: M,
    pre_activation: SimdVector<M>,
    slope: SimdVector<M>,
) -> ValueAndDerivative<M> {
    let derivative = pre_activation.simd_gt(0.0).select(backend.splat_f32(1.0), slope);
    (pre_activation * derivative, derivative)
}

#[inline(always)]
pub(crate) fn compute_tanh<M: SimdBackend>(backend: M, pre_activation: SimdVector<M>) -> ValueAndDerivative<M> {
    let exponential = compute_expm1(backend, pre_activation.abs() * -2.0);
    let value = (exponential / (exponential + 2.0)).copysign(pre_activation);
    (value, value.mul_add(-value, 1.0))
}

#[inline(always)]
pub(crate) fn compute_selu<M: SimdBackend>(backend: M, pre_activation: SimdVector<M>) -> ValueAndDerivative<M> {
    const SCALE: f32 = 1.050_701;
    const SCALED_ALPHA: f32 = 1.758_099_3;
    let positive = pre_activation.simd_gt(0.0);
    let negative_branch = compute_expm1(backend, pre_activation) * SCALED_ALPHA;
    (
        positive.select(pre_activation * SCALE, negative_branch),
        positive.select(backend.splat_f32(SCALE), negative_branch + SCALED_ALPHA),
    )
}

#[inline(always)]
pub(crate) fn compute_mish<M: SimdBackend>(backend: M, pre_activation: SimdVector<M>) -> ValueAndDerivative<M> {
    // tanh(ln(1 + e)) = n / (n + 2), where e = `exponential` and n = e (e + 2). Above 20 the ratio rounds to 1 in f32.
    let clamped_input = pre_activation.min(20.0);
    let exponential = compute_exp(backend, clamped_input);
    let n = exponential * (exponential + 2.0);
    let inverse = backend.splat_f32(1.0) / (n + 2.0);
    let gate = n * inverse;
    (
        pre_activation * gate,
        (exponential * inverse * 4.0 * ((exponential + 1.0) * inverse)).mul_add(clamped_input, gate),
    )
}

#[inline(always)]
pub(crate) fn compute_gelu<M: SimdBackend>(backend: M, pre_activation: SimdVector<M>) -> ValueAndDerivative<M> {
    // Approximates the standard normal tail probability with Abramowitz and Stegun 26.2.17 (absolute error < 7.5e-8).
    let density = compute_exp(backend, pre_activation * pre_activation * -0.5) * 0.398_942_3;
    let t = backend.splat_f32(1.0) / pre_activation.abs().mul_add(0.231_641_9, 1.0);
    let series = t.mul_add(1.330_274_5, -1.821_256).mul_add(t, 1.781_477_9).mul_add(t, -0.356_563_78);
    let tail = series.mul_add(t, 0.319_381_53) * t * density;
    let gate = pre_activation.simd_lt(0.0).select(tail, backend.splat_f32(1.0) - tail);
    (pre_activation * gate, pre_activation.mul_add(density, gate))
}
