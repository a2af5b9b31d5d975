//! The histogram bins in which feature values are counted for drift monitoring.

use super::encoding::{Feature, FeatureEncoder, MAX_EDGES};

/// The maximum count of per-category bins. Rarer categories share one bin, because sampling noise inflates the PSI.
const MAX_CATEGORY_BINS: usize = 20;

/// The histogram bins of one feature. The last bin counts missing values.
pub(crate) struct FeatureBins {
    pub(crate) start_index: usize,
    binning: BinningScheme,
    /// The training row count of each bin; all 0 if the model file has no counts.
    pub(crate) training_counts: Vec<u32>,
}

enum BinningScheme {
    Edges([f64; MAX_EDGES]),
    /// The bin of each category index. The second-to-last bin counts unseen values.
    Categories(Vec<u8>),
}

impl FeatureBins {
    pub fn from_features(features: &[Feature]) -> Vec<Self> {
        let mut end = 0;
        let create_bins = |feature: &Feature| {
            let (binning, training_counts) = match &feature.kind {
                FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                    let edges = std::array::from_fn(|edge| encoder.edges.get(edge).copied().unwrap_or(f64::INFINITY));
                    let training_counts = Some(encoder.counts.clone()).filter(|counts| !counts.is_empty());
                    (BinningScheme::Edges(edges), training_counts.unwrap_or(vec![0; encoder.edges.len() + 2]))
                }
                FeatureEncoder::Category(category) => {
                    Self::create_category_bins(&category.counts, category.values.len())
                }
            };
            end += training_counts.len();
            Self { start_index: end - training_counts.len(), binning, training_counts }
        };
        features.iter().map(create_bins).collect()
    }

    fn create_category_bins(counts: &[u32], value_count: usize) -> (BinningScheme, Vec<u32>) {
        let count = |index: usize| counts.get(index).copied().unwrap_or(0);
        let mut by_frequency: Vec<usize> = (0..value_count).collect();
        by_frequency.sort_by_key(|&value| std::cmp::Reverse(count(value)));
        let (mut bins, mut training_counts) =
            (vec![0; value_count], vec![0u32; value_count.min(MAX_CATEGORY_BINS + 1)]);
        for (rank, value) in by_frequency.into_iter().enumerate() {
            let bin = rank.min(MAX_CATEGORY_BINS);
            (bins[value], training_counts[bin]) = (bin as u8, training_counts[bin].saturating_add(count(value)));
        }
        training_counts.extend([count(value_count), count(value_count + 1)]);
        (BinningScheme::Categories(bins), training_counts)
    }

    pub fn get_end_index(&self) -> usize {
        self.start_index + self.training_counts.len()
    }

    #[inline(always)]
    pub fn count_values(&self, values: &[f64], counts: &mut [u32]) {
        let counts = &mut counts[self.start_index..self.get_end_index()];
        let missing_bin = counts.len() - 1;
        match &self.binning {
            BinningScheme::Edges(edges) => {
                let bin = |value: f64| {
                    let exceeded_count = edges.iter().map(|&edge| usize::from(value > edge)).sum();
                    if value.is_finite() { exceeded_count } else { missing_bin }
                };
                if let &[value] = values {
                    return counts[bin(value)] += 1;
                }
                // Each bin has a one-byte counter, so that the loop vectorizes.
                for values in values.chunks(u8::MAX.into()) {
                    let (mut low, mut high) = (0u64, 0u64);
                    for bin in values.iter().map(|&value| bin(value)) {
                        let one = 1 << (bin % 8 * 8);
                        (low, high) = (low + if bin < 8 { one } else { 0 }, high + if bin < 8 { 0 } else { one });
                    }
                    let bytes = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
                    counts.iter_mut().zip(bytes).for_each(|(count, other)| *count += u32::from(other));
                }
            }
            BinningScheme::Categories(bins) => values.iter().for_each(|&position| {
                counts[if position >= 0.0 {
                    bins[position as usize].into()
                } else {
                    missing_bin - usize::from(position < 0.0)
                }] += 1;
            }),
        }
    }
}

/// The drift histogram counts accumulated over a set of input rows.
#[derive(Clone, Default)]
pub struct BinCounts {
    pub(crate) row_count: u64,
    pub(crate) bins: Vec<u32>,
}

impl BinCounts {
    pub fn get_row_count(&self) -> u64 {
        self.row_count
    }

    pub(crate) fn add_counts(&mut self, other: &Self) {
        self.row_count += other.row_count;
        self.bins.resize(other.bins.len().max(self.bins.len()), 0);
        self.bins.iter_mut().zip(&other.bins).for_each(|(count, other)| *count = count.wrapping_add(*other));
    }
}
