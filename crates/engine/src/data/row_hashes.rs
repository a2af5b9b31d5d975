//! Identifies rows by their content, to find copies within a table and across tables.
//!
//! Hashes are stored with a model version, so the hash function must not change.

use foldhash::{HashMap, HashSet};
use tables::{ColumnValues, Result, Table, compute_category_key, fold_case};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::targets::{TargetColumns, TargetValues};

const MISSING_KEY: u64 = u64::MAX;
/// The expected count below which equal rows are no coincidence, so further columns need not refine the estimate.
const NEGLIGIBLE_COUNT: f64 = 0.05;

/// Returns a key per cell that survives another export of the table. The label `3` and the number 3 have equal keys,
/// labels are compared without case, and fractional numbers in single precision.
pub(crate) fn compute_cell_keys(values: &ColumnValues) -> Vec<u64> {
    let compute_number_key = |value: f64| match value {
        _ if value.is_nan() => MISSING_KEY,
        _ if value == value as i64 as f64 => (value + 0.0).to_bits(),
        _ => (f64::from(value as f32) + 0.0).to_bits(),
    };
    let compute_text_key = |text| {
        let key = compute_category_key(text);
        key.parse().map_or_else(|_| xxh3_64(fold_case(&key).as_bytes()), compute_number_key)
    };
    match values {
        ColumnValues::Numbers(numbers) => numbers.iter().copied().map(compute_number_key).collect(),
        ColumnValues::Dates(seconds) => seconds.iter().map(|seconds| compute_number_key(seconds.round())).collect(),
        ColumnValues::Strings(strings) => {
            let keys_by_code: Vec<u64> = strings.dictionary.iter_entries().map(compute_text_key).collect();
            strings.codes.iter().map(|&code| keys_by_code.get(code as usize).copied().unwrap_or(MISSING_KEY)).collect()
        }
    }
}

pub(crate) fn count_keys(keys: &[u64]) -> HashMap<u64, u32> {
    let mut counts = HashMap::default();
    keys.iter().for_each(|&key| *counts.entry(key).or_default() += 1);
    counts
}

pub(crate) struct RowHashes {
    /// A hash per row, independent of the order of the columns.
    pub hashes: Vec<u64>,
    /// For each row, the expected number of rows with its values if the columns were independent. Columns with few
    /// distinct values produce equal rows by coincidence.
    expected_counts: Vec<f64>,
    /// Whether each row has a value that no other row has in that column.
    has_unique_value: Vec<bool>,
}

impl RowHashes {
    pub fn new(row_count: usize) -> Self {
        Self {
            hashes: vec![0; row_count],
            expected_counts: vec![row_count as f64; row_count],
            has_unique_value: vec![false; row_count],
        }
    }

    pub fn add_column(&mut self, name: &str, values: &ColumnValues) {
        let (keys, seed) = (compute_cell_keys(values), xxh3_64(name.to_lowercase().as_bytes()));
        for (hash, key) in self.hashes.iter_mut().zip(&keys) {
            *hash = hash.wrapping_add(xxh3_64_with_seed(&key.to_le_bytes(), seed));
        }
        if self.expected_counts.iter().any(|&count| count >= NEGLIGIBLE_COUNT) {
            let counts = count_keys(&keys);
            for (row, key) in keys.iter().enumerate() {
                let count = counts[key];
                self.expected_counts[row] *= f64::from(count) / keys.len() as f64;
                self.has_unique_value[row] |= count == 1;
            }
        }
    }

    /// Whether a row of new data may have the same values as `row` by coincidence.
    pub fn may_match_by_chance(&self, row: usize) -> bool {
        self.expected_counts[row] >= NEGLIGIBLE_COUNT && !self.has_unique_value[row]
    }

    fn has_equal_rows(&self) -> bool {
        let mut seen = HashSet::default();
        !self.hashes.iter().all(|hash| seen.insert(hash))
    }
}

/// Whether `values` are integers or dates that are nearly all distinct. Copies of a row differ in such a column.
fn is_nearly_unique(values: &ColumnValues) -> bool {
    let (scalars, mut seen) = (values.as_scalars(), HashSet::default());
    let is_discrete =
        matches!(values, ColumnValues::Dates(_)) || scalars.iter().all(|value| value.is_nan() || value.fract() == 0.0);
    let mut repeats = scalars.iter().filter(|value| !seen.insert(value.to_bits()));
    !scalars.is_empty() && is_discrete && repeats.nth(scalars.len() / 10).is_none()
}

/// Returns for each row the index of the first row with equal values in `columns`, except any that are nearly unique.
/// A combination that is expected to repeat by coincidence is not a copy, because new rows will have it too. Such a row
/// gets its own index.
pub(crate) fn find_first_duplicates(table: &Table, columns: &[usize]) -> Result<Vec<u32>> {
    /// The minimum feature count and distinct row count of a table that was replicated as a whole.
    const MIN_REPLICATED_SIZE: (usize, usize) = (3, 30);
    let (mut row_hashes, mut column_count) = (RowHashes::new(table.row_count), 0usize);
    for &column in columns {
        let values = table.load_values(column)?;
        if is_nearly_unique(&values) {
            continue;
        }
        row_hashes.add_column(&table.columns[column].name, &values);
        column_count += 1;
        if column_count.is_power_of_two() && !row_hashes.has_equal_rows() {
            return Ok((0..table.row_count as u32).collect());
        }
    }
    let (counts, mut first_rows) = (count_keys(&row_hashes.hashes), HashMap::default());
    let min_count = counts.values().copied().min().unwrap_or(1);
    let is_replicated = column_count >= MIN_REPLICATED_SIZE.0
        && counts.len() >= MIN_REPLICATED_SIZE.1
        && min_count > 1
        && counts.values().all(|count| count % min_count == 0);
    let find_original = |((hash, &expected_count), row): ((&u64, &f64), u32)| {
        let is_coincidence = !is_replicated && expected_count >= (f64::from(counts[hash]) / 3.0).clamp(1.25, 10.0);
        if is_coincidence { row } else { *first_rows.entry(*hash).or_insert(row) }
    };
    Ok(row_hashes.hashes.iter().zip(&row_hashes.expected_counts).zip(0..).map(find_original).collect())
}

/// Estimates the probability that a new row has the features and the targets of a row in the table, from the fraction
/// of rows that have such a copy. `originals` is the result of `find_first_duplicates`, or empty.
pub(crate) fn estimate_copy_fraction(originals: &[u32], target_columns: &TargetColumns) -> f64 {
    /// A random sample always has rows that occur once. If nearly all rows repeat, the table was duplicated instead.
    const MAX_SAMPLED_FRACTION: f64 = 0.9;
    /// The table does not show whether its copies will recur in new data, or are an error of its export.
    const RECURRENCE_PROBABILITY: f64 = 0.5;
    if originals.iter().zip(0..).all(|(&original, row)| original == row) {
        return 0.0;
    }
    let compute_key = |&row: &u32| {
        let add_value = |key: u64, value: f64| xxh3_64_with_seed(&value.to_le_bytes(), key);
        let original = u64::from(originals[row as usize]);
        match &target_columns.values {
            TargetValues::Classes(classes) => add_value(original, classes[row as usize].into()),
            TargetValues::Values(columns) => {
                columns.iter().map(|values| values[row as usize]).fold(original, add_value)
            }
        }
    };
    let counts = count_keys(&target_columns.rows.iter().map(compute_key).collect::<Vec<_>>());
    let fraction =
        f64::from(counts.into_values().filter(|&count| count > 1).sum::<u32>()) / target_columns.rows.len() as f64;
    if fraction > MAX_SAMPLED_FRACTION { 0.0 } else { RECURRENCE_PROBABILITY * fraction }
}
