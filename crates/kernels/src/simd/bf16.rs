//! Products of bf16 pairs with f32 sums, on AVX-512. `fearless_simd` has no bf16, so this module uses raw intrinsics.

use std::arch::x86_64::*;
use std::mem::transmute;

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x16};

use super::SimdBackend;

/// The bf16 backend. The `unsafe` blocks below are sound because the backend is only constructed if
/// [`super::InstructionSet::has_bf16`] is true.
#[derive(Clone, Copy)]
pub(crate) struct Bf16Backend(pub Avx512);

type Avx512Vector = f32x16<Avx512>;

impl SimdBackend for Bf16Backend {
    type Simd = Avx512;
    const VECTORS: usize = 4;
    const PACK: usize = 2;

    #[inline(always)]
    fn get_simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn run_with_features<R>(self, kernel: impl FnOnce() -> R) -> R {
        // Enables bf16 and every feature that the `Avx512` token guarantees, so that SIMD operations are inlined.
        #[inline]
        #[target_feature(enable = "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma,avx512vbmi")]
        #[target_feature(enable = "avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,fxsr")]
        #[target_feature(enable = "gfni,lzcnt,movbe,pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq,xsave")]
        #[target_feature(enable = "xsavec,xsaveopt,xsaves,avx512bf16")]
        fn run_with_bf16<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        unsafe { run_with_bf16(kernel) }
    }

    #[inline(always)]
    fn multiply_add(self, left: Avx512Vector, right: Avx512Vector, sum: Avx512Vector) -> Avx512Vector {
        unsafe {
            let left = transmute::<__m512, __m512bh>(left.into());
            let right = transmute::<__m512, __m512bh>(right.into());
            _mm512_dpbf16_ps(sum.into(), left, right).simd_into(self.0)
        }
    }

    /// Approximates `numerator / (√square · factor + epsilon)` to 13 bits, which exceeds the 8-bit precision of a bf16
    /// gradient.
    #[inline(always)]
    fn divide_by_sqrt(self, numerator: Avx512Vector, square: Avx512Vector, factor: f32, epsilon: f32) -> Avx512Vector {
        let inverse_root: Avx512Vector = unsafe { _mm512_rsqrt14_ps(square.into()).simd_into(self.0) };
        numerator * (square * factor).mul_add(inverse_root, epsilon).approximate_recip()
    }

    #[inline(always)]
    fn pack_bf16(self, first: Avx512Vector, second: Avx512Vector) -> Avx512Vector {
        unsafe { transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second.into(), first.into())).simd_into(self.0) }
    }

    #[inline(always)]
    fn interleave_lanes(self, packed: Avx512Vector) -> Avx512Vector {
        const ORDER: [u16; 32] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
            30, 15, 31,
        ];
        unsafe {
            let order = transmute::<[u16; 32], __m512i>(ORDER);
            _mm512_castsi512_ps(_mm512_permutexvar_epi16(order, _mm512_castps_si512(packed.into()))).simd_into(self.0)
        }
    }
}
