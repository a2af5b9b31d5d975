//! Finds duplicates among millions of hashes. The hashes are first partitioned into buckets that fit in a per-core
//! cache, so the time per hash does not grow with the hash count.

use hashbrown::HashTable;
use rayon::prelude::*;

/// The number of hashes that each parallel task computes and partitions.
const CHUNK_SIZE: usize = 1 << 15;
const HASHES_PER_BUCKET: usize = 1 << 13;
const MAX_BUCKETS: usize = 512;

/// Returns the duplicate hashes among `item_count` items, excluding each first occurrence.
/// `fill_hashes(start, output)` must write the hashes of the items from index `start` to `output`.
pub(crate) fn find_duplicate_hashes(item_count: usize, fill_hashes: impl Fn(usize, &mut [u64]) + Sync) -> Vec<u64> {
    let bucket_count = (item_count / HASHES_PER_BUCKET).next_power_of_two().min(MAX_BUCKETS);
    // `HashTable` uses the lowest and the highest bits, so the bucket index uses the middle bits.
    let get_bucket_index = |hash: u64| (hash >> 32) as usize & (bucket_count - 1);
    let partition_chunk = |hashes: &mut Vec<u64>, (chunk_index, partitioned): (usize, &mut [u64])| {
        hashes.resize(partitioned.len(), 0);
        fill_hashes(chunk_index * CHUNK_SIZE, hashes);
        let mut starts = vec![0u32; bucket_count + 1];
        hashes.iter().for_each(|&hash| starts[get_bucket_index(hash)] += 1);
        (1..=bucket_count).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        for &hash in hashes.iter() {
            starts[get_bucket_index(hash)] -= 1;
            partitioned[starts[get_bucket_index(hash)] as usize] = hash;
        }
        starts
    };
    let mut partitioned = vec![0; item_count];
    let starts: Vec<_> =
        partitioned.par_chunks_mut(CHUNK_SIZE).enumerate().map_init(Vec::new, partition_chunk).collect();
    let find_bucket_duplicates = |seen: &mut HashTable<u64>, bucket: usize| {
        let mut duplicates = Vec::new();
        seen.clear();
        for (chunk, starts) in partitioned.chunks(CHUNK_SIZE).zip(&starts) {
            for &hash in &chunk[starts[bucket] as usize..starts[bucket + 1] as usize] {
                match seen.find(hash, |&other| other == hash) {
                    Some(_) => duplicates.push(hash),
                    None => _ = seen.insert_unique(hash, hash, |&hash| hash),
                }
            }
        }
        duplicates
    };
    (0..bucket_count)
        .into_par_iter()
        .map_init(|| HashTable::with_capacity(2 * item_count / bucket_count), find_bucket_duplicates)
        .flatten_iter()
        .collect()
}
