//! Assigns rows to clusters. Rows in one cluster are not independent, so a confidence interval counts them once.

use rand::seq::SliceRandom;
use tables::{ColumnType, Result, Table};

use super::{group_by_timestamp, group_by_value};
use crate::config::SplitBy;
use crate::data::row_hashes::find_first_duplicates;
use crate::random::{RngStream, create_rng};

/// The number of clusters of consecutive times. The errors of a model are correlated within such a period.
const PERIOD_COUNT: usize = 50;

/// Returns a cluster index per row, below the row count: the row's group, its period, or the row that it is a copy of.
/// If `table` lacks the column of `split_by`, the clusters are those of a random split.
pub(crate) fn find_row_clusters(table: &Table, split_by: &SplitBy, feature_columns: &[usize]) -> Result<Vec<u32>> {
    let (rows, mut clusters) = (Vec::from_iter(0..table.row_count as u32), vec![0; table.row_count]);
    match split_by {
        SplitBy::Group(name) if let Ok(column) = table.find_column(name, "split.by") => {
            for (group, cluster) in group_by_value(&*table.load_values(column)?, &rows).iter().zip(0..) {
                group.iter().for_each(|&row| clusters[row as usize] = cluster);
            }
        }
        SplitBy::Time(name)
            if let Ok(column) = table.find_column(name, "split.by")
                && matches!(table.columns[column].kind, ColumnType::Date | ColumnType::Number) =>
        {
            let (period_size, mut preceding_count) = (rows.len().div_ceil(PERIOD_COUNT), 0);
            for group in group_by_timestamp(name, &*table.load_values(column)?, &rows, true)? {
                group.iter().for_each(|&row| clusters[row as usize] = (preceding_count / period_size) as u32);
                preceding_count += group.len();
            }
        }
        SplitBy::Random | SplitBy::Group(_) | SplitBy::Time(_) => return find_first_duplicates(table, feature_columns),
    }
    Ok(clusters)
}

/// Replaces each row's entry of `values` with the maximum over the row's cluster.
pub(crate) fn broadcast_cluster_maximum<T: Copy + Ord + Default>(values: &mut [T], clusters: &[u32]) {
    let mut maxima = vec![T::default(); clusters.len()];
    for (&value, &cluster) in values.iter().zip(clusters) {
        maxima[cluster as usize] = maxima[cluster as usize].max(value);
    }
    values.iter_mut().zip(clusters).for_each(|(value, &cluster)| *value = maxima[cluster as usize]);
}

/// Returns a fold index below `fold_count` for each of `rows`. The rows of a cluster share a random fold.
pub(crate) fn assign_cluster_folds(rows: &[u32], clusters: &[u32], fold_count: usize, seed: u64) -> Vec<usize> {
    let mut distinct: Vec<u32> = rows.iter().map(|&row| clusters[row as usize]).collect();
    distinct.sort_unstable();
    distinct.dedup();
    distinct.shuffle(&mut create_rng(seed, RngStream::Folds, 1));
    let mut folds = vec![0; clusters.len()];
    distinct.iter().enumerate().for_each(|(index, &cluster)| folds[cluster as usize] = index % fold_count);
    rows.iter().map(|&row| folds[clusters[row as usize] as usize]).collect()
}
