//! Seeded random number generators. Each independent stream is derived from a seed, an `RngStream` and a stream index.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

#[derive(Clone, Copy)]
pub(crate) enum RngStream {
    Split = 1,
    Folds,
    Weights,
    Epoch,
    Subset,
    Trials,
    Check,
    Member,
    Shuffle,
}

pub(crate) fn create_rng(seed: u64, purpose: RngStream, stream_index: usize) -> Xoshiro256PlusPlus {
    let stream = (purpose as u64) << 56 | stream_index as u64;
    Xoshiro256PlusPlus::seed_from_u64(Xoshiro256PlusPlus::seed_from_u64(seed).next_u64() ^ stream)
}

/// Samples up to `sample_size` of `rows` without replacement, and returns the sample in ascending order.
pub(crate) fn sample_rows(rows: &[u32], sample_size: usize, rng: &mut Xoshiro256PlusPlus) -> Vec<u32> {
    let mut sampled = rows.to_vec().partial_shuffle(rng, sample_size).0.to_vec();
    sampled.sort_unstable();
    sampled
}
