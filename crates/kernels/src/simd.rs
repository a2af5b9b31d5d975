//! The instruction sets, and the `SimdBackend` trait through which a generic kernel is compiled for each of them.

#[cfg(target_arch = "x86_64")]
pub(crate) mod bf16;
pub(crate) mod math;
pub(crate) mod matrix;
pub(crate) mod memory;
pub(crate) mod tile;

use fearless_simd::Level;
use fearless_simd::prelude::*;

pub(crate) type SimdVector<M> = <<M as SimdBackend>::Simd as Simd>::f32s;

/// A vector instruction set that this CPU supports.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) InstructionSetKind);

#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSetKind {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// Evaluates `$body` with `$machine` bound to the f32 or bf16 backend of the instruction set `$set`.
macro_rules! with_machine {
    ($set:expr, $machine:ident => $body:expr) => {
        match $set.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSetKind::Avx512(simd) => {
                let $machine = $crate::simd::F32Backend::<_, 4>(simd);
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSetKind::Avx2(simd) => {
                let $machine = $crate::simd::F32Backend::<_, 2>(simd);
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSetKind::Sse2(simd) => {
                let $machine = $crate::simd::F32Backend::<_, 2>(simd);
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::InstructionSetKind::Neon(simd) => {
                let $machine = $crate::simd::F32Backend::<_, 4>(simd);
                $body
            }
        }
    };
    ($set:expr, $bf16:expr, $machine:ident => $body:expr) => {
        match ($set.0, $bf16) {
            #[cfg(target_arch = "x86_64")]
            ($crate::simd::InstructionSetKind::Avx512(simd), true) => {
                let $machine = $crate::simd::bf16::Bf16Backend(simd);
                $body
            }
            _ => with_machine!($set, $machine => $body),
        }
    };
}
pub(crate) use with_machine;

impl InstructionSet {
    /// Returns every instruction set that this CPU supports, fastest first.
    pub fn list_available_sets() -> Vec<Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let kinds = [
            level.as_avx512().map(InstructionSetKind::Avx512),
            level.as_avx2().map(InstructionSetKind::Avx2),
            level.as_sse2().map(InstructionSetKind::Sse2),
        ];
        #[cfg(target_arch = "aarch64")]
        let kinds = [level.as_neon().map(InstructionSetKind::Neon)];
        kinds.into_iter().flatten().map(Self).collect()
    }

    pub fn detect_best_instruction_set() -> Self {
        Self::list_available_sets()[0]
    }

    pub fn get_name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSetKind::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            InstructionSetKind::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            InstructionSetKind::Sse2(_) => "sse2",
            #[cfg(target_arch = "aarch64")]
            InstructionSetKind::Neon(_) => "neon",
        }
    }

    pub fn has_bf16(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let InstructionSetKind::Avx512(_) = self.0 {
            return is_x86_feature_detected!("avx512bf16");
        }
        false
    }

    /// Runs `kernel` with this instruction set enabled. The target features apply only to code inlined into `kernel`.
    #[inline(always)]
    pub fn run_vectorized_kernel<R>(self, kernel: impl FnOnce() -> R) -> R {
        with_machine!(self, machine => machine.run_with_features(kernel))
    }

    pub(crate) fn get_geometry(self) -> TileGeometry {
        with_machine!(self, machine => machine.get_geometry())
    }
}

/// The SIMD vector length and the tile width of a backend, both measured in f32 values.
#[derive(Clone, Copy)]
pub(crate) struct TileGeometry {
    pub lane_count: usize,
    pub panel_width: usize,
}

/// A SIMD instruction set combined with a multiplication precision. Each 32-bit operand word contains `PACK` values.
pub(crate) trait SimdBackend: Copy + Send + Sync {
    type Simd: Simd;
    const LANES: usize = <SimdVector<Self>>::LEN;
    /// The number of vectors per row of a full tile, sized so that six accumulator rows and one operand row fit in
    /// registers.
    const VECTORS: usize;
    const PANEL: usize = Self::LANES * Self::VECTORS;
    const PACK: usize;

    fn get_simd(self) -> Self::Simd;

    /// Runs `kernel` with this backend's target features enabled. The features apply only to code inlined into
    /// `kernel`, so closures and small functions in this crate are `#[inline(always)]`.
    fn run_with_features<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Returns `sum` plus the products of the corresponding numbers in each word of `left` and `right`.
    fn multiply_add(self, left: SimdVector<Self>, right: SimdVector<Self>, sum: SimdVector<Self>) -> SimdVector<Self>;

    /// Converts `_first` and `_second` to bf16 and concatenates the results into one vector.
    fn pack_bf16(self, _first: SimdVector<Self>, _second: SimdVector<Self>) -> SimdVector<Self> {
        unreachable!("only bf16 backends pack")
    }

    /// Permutes the result of [`SimdBackend::pack_bf16`] so that word i contains lane i of both source vectors.
    fn interleave_lanes(self, _packed: SimdVector<Self>) -> SimdVector<Self> {
        unreachable!("only bf16 backends pack")
    }

    /// Computes `numerator / (√square · factor + epsilon)`, at a precision that matches the backend's products.
    #[inline(always)]
    fn divide_by_sqrt(
        self,
        numerator: SimdVector<Self>,
        square: SimdVector<Self>,
        factor: f32,
        epsilon: f32,
    ) -> SimdVector<Self> {
        numerator / square.sqrt().mul_add(factor, epsilon)
    }

    fn get_geometry(self) -> TileGeometry {
        TileGeometry { lane_count: Self::LANES, panel_width: Self::PANEL }
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> SimdVector<Self> {
        <SimdVector<Self>>::splat(self.get_simd(), value)
    }

    /// Returns a vector whose lane i contains `first_index + i`.
    #[inline(always)]
    fn get_lane_indices(self, first_index: usize) -> SimdVector<Self> {
        const LANE_INDICES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        <SimdVector<Self>>::from_slice(self.get_simd(), &LANE_INDICES[..Self::LANES]) + first_index as i32 as f32
    }

    #[inline(always)]
    unsafe fn load_vector(self, source: *const f32) -> SimdVector<Self> {
        <SimdVector<Self>>::from_slice(self.get_simd(), std::slice::from_raw_parts(source, Self::LANES))
    }

    #[inline(always)]
    unsafe fn store_vector(self, destination: *mut f32, value: SimdVector<Self>) {
        value.store_slice(std::slice::from_raw_parts_mut(destination, Self::LANES));
    }
}

/// A `SimdBackend` that multiplies in f32 precision.
#[derive(Clone, Copy)]
pub(crate) struct F32Backend<S, const VECTORS: usize>(pub S);

impl<S: Simd, const VECTORS: usize> SimdBackend for F32Backend<S, VECTORS> {
    type Simd = S;
    const VECTORS: usize = VECTORS;
    const PACK: usize = 1;

    #[inline(always)]
    fn get_simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn run_with_features<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.vectorize(kernel)
    }

    #[inline(always)]
    fn multiply_add(self, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        left.mul_add(right, sum)
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line_for_read(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches the cache line at `address` for writing, which invalidates its copies in other cores.
#[inline(always)]
pub(crate) fn prefetch_line_for_write(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault. The intrinsic would need an unstable target feature.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
