//! Dropout masks, computed by hashing the step, stage, row and unit. The masks need no storage and no thread ordering.

use fearless_simd::prelude::*;

use crate::simd::{SimdBackend, SimdVector};

const UNIT_STEP: u32 = 0x9E37_79B9;
const HASH_MULTIPLIERS: [u32; 2] = [0x85EB_CA6B, 0xC2B2_AE35];

/// The hash key and strength that determine the dropout masks of one training step.
#[derive(Clone, Copy, Debug)]
pub struct DropoutMasks {
    /// The hash key, which is unique to each step.
    pub key: u64,
    /// The multiplier of every layer's dropout probability.
    pub strength: f32,
}

impl DropoutMasks {
    pub const NONE: Self = Self { key: 0, strength: 0.0 };

    /// Returns the dropout multiplier of `unit`: 0 if dropped, otherwise 1 / (1 − p) for the effective probability p.
    /// `stage` is 0 for the inputs and 1 for the first hidden layer. `row` is the row index in the batch.
    pub fn compute_factor(self, probability: f32, stage: usize, row: usize, unit: usize) -> f32 {
        let Some(mask) = self.get_stage_mask(probability, stage, 0) else { return 1.0 };
        let mut hash = mask.compute_row_key(row).wrapping_add((unit as u32).wrapping_mul(UNIT_STEP));
        for multiplier in HASH_MULTIPLIERS {
            hash = (hash ^ (hash >> 15)).wrapping_mul(multiplier);
        }
        if hash < mask.threshold { 0.0 } else { mask.scale }
    }

    /// Returns the dropout mask of `stage` with row offset `first_row`, or `None` if the effective probability is 0.
    #[inline(always)]
    pub(crate) fn get_stage_mask(self, probability: f32, stage: usize, first_row: usize) -> Option<LayerDropoutMask> {
        let probability = probability * self.strength;
        if probability <= 0.0 {
            return None;
        }
        Some(LayerDropoutMask {
            key: mix_bits(self.key ^ mix_bits(stage as u64 + 1)).wrapping_add(first_row as u64),
            threshold: (f64::from(probability) * 4_294_967_296.0) as u32,
            scale: 1.0 / (1.0 - probability),
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct LayerDropoutMask {
    key: u64,
    threshold: u32,
    pub scale: f32,
}

impl LayerDropoutMask {
    #[inline(always)]
    pub fn compute_row_key(self, row: usize) -> u32 {
        mix_bits(self.key.wrapping_add(row as u64)) as u32
    }

    /// Computes [`DropoutMasks::compute_factor`] for a vector of units.
    #[inline(always)]
    pub fn compute_factors<M: SimdBackend>(self, backend: M, row_key: u32, first_unit: usize) -> SimdVector<M> {
        let lanes = <M::Simd as Simd>::u32s::from_fn(
            backend.get_simd(),
            #[inline(always)]
            |lane| (lane as u32).wrapping_mul(UNIT_STEP),
        );
        let mut hash = lanes + row_key.wrapping_add((first_unit as u32).wrapping_mul(UNIT_STEP));
        for multiplier in HASH_MULTIPLIERS {
            hash = (hash ^ (hash >> 15)) * multiplier;
        }
        hash.simd_lt(self.threshold).select(backend.splat_f32(0.0), backend.splat_f32(self.scale))
    }
}

#[inline(always)]
fn mix_bits(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ (value >> 29)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 32)
}
