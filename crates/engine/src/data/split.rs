//! Assigns rows to the train, validation and test splits: stratified at random, by group, or by time.

mod assignment;
mod clusters;

use foldhash::HashMap;
use rand::seq::SliceRandom;
use tables::{ColumnValues, DataError, PredefinedSplit, Result, Table, format_excerpt};

pub use self::assignment::SplitAssignment;
pub(crate) use self::assignment::{MAX_FOLDS, RowUsage, SplitRole};
pub(crate) use self::clusters::{assign_cluster_folds, broadcast_cluster_maximum, find_row_clusters};
use super::targets::TargetColumns;
use crate::config::{SplitBy, SplitSettings};
use crate::random::{RngStream, create_rng};

/// Assigns rows to splits. Stores the usable row indices, grouped by class, group value or timestamp.
pub(crate) struct RowSplitter {
    table_row_count: usize,
    seed: u64,
    grouping: RowGrouping,
    /// The rows whose split the dataset predefines, with their roles. `grouping` excludes these rows.
    predefined: Vec<(u32, SplitRole)>,
    /// Each row that is a copy, and its original, whose role the copy gets. `grouping` excludes the copies.
    copies: Vec<(u32, u32)>,
}

enum RowGrouping {
    /// The shuffled row indices of each class. A task without classes has a single stratum.
    Strata(Vec<Vec<u32>>),
    /// The rows of each group, with the groups in shuffled order.
    Groups(Vec<Vec<u32>>),
    /// Row indices grouped by equal timestamp, in descending timestamp order.
    Timestamps(Vec<Vec<u32>>),
}

impl RowSplitter {
    /// In a random split, rows with equal `clusters` are copies. `clusters` may be empty.
    pub fn new(
        table: &Table,
        target_columns: &TargetColumns,
        split: &SplitSettings,
        clusters: &[u32],
        seed: u64,
    ) -> Result<Self> {
        let mut random = create_rng(seed, RngStream::Split, 0);
        let PredefinedSplit { validation, test } = &table.predefined_split;
        let fixed = validation
            .iter()
            .map(|&row| (row, SplitRole::Validation))
            .chain(test.iter().map(|&row| (row, SplitRole::Test)));
        let mut predefined: Vec<(u32, SplitRole)> =
            fixed.filter(|(row, _)| target_columns.rows.binary_search(row).is_ok()).collect();
        predefined.sort_unstable_by_key(|&(row, _)| row);
        let is_free = |row: &u32| predefined.binary_search_by_key(row, |&(row, _)| row).is_err();
        let mut free_rows: Vec<u32> = target_columns.rows.iter().copied().filter(is_free).collect();
        if free_rows.is_empty() {
            return Err(DataError::new_invalid_value(
                "dataset",
                "Every row with a target is in the dataset's validation or test split.",
            ));
        }
        let mut copies = Vec::new();
        let grouping = match &split.by {
            SplitBy::Random => {
                let mut originals = vec![None; clusters.len()];
                free_rows.retain(|&row| {
                    let Some(&cluster) = clusters.get(row as usize) else { return true };
                    let original = *originals[cluster as usize].get_or_insert(row);
                    copies.extend((original != row).then_some((row, original)));
                    original == row
                });
                let mut strata = vec![Vec::new(); target_columns.classes.len().max(1)];
                let classes = target_columns.get_class_indices();
                free_rows
                    .iter()
                    .for_each(|&row| strata[classes.map_or(0, |classes| classes[row as usize] as usize)].push(row));
                strata.iter_mut().for_each(|rows| rows.shuffle(&mut random));
                RowGrouping::Strata(strata)
            }
            SplitBy::Group(name) => {
                let mut groups =
                    group_by_value(&*table.load_values(table.find_column(name, "split.by.group")?)?, &free_rows);
                groups.shuffle(&mut random);
                RowGrouping::Groups(groups)
            }
            SplitBy::Time(name) => RowGrouping::Timestamps(group_by_timestamp(
                name,
                &*table.load_values(table.find_column(name, "split.by.time")?)?,
                &free_rows,
                split.allow_missing_times,
            )?),
        };
        Ok(Self { table_row_count: table.row_count, seed, grouping, predefined, copies })
    }

    fn assign_copies(&self, splits: &mut SplitAssignment) {
        self.copies.iter().for_each(|&(copy, original)| splits.roles[copy as usize] = splits.roles[original as usize]);
    }

    fn get_row_groups(&self) -> &[Vec<u32>] {
        let (RowGrouping::Strata(row_groups) | RowGrouping::Groups(row_groups) | RowGrouping::Timestamps(row_groups)) =
            &self.grouping;
        row_groups
    }

    pub fn is_by_time(&self) -> bool {
        matches!(self.grouping, RowGrouping::Timestamps(_))
    }

    /// Assigns each row a split role. `get_usage` returns a row's usage by an earlier model: a row that trained it is
    /// never held out, and a row that selected it is never a test row. Predefined splits are not extended.
    pub fn assign_splits(&self, split: &SplitSettings, get_usage: &dyn Fn(u32) -> RowUsage) -> SplitAssignment {
        let must_train = &|row| get_usage(row) == RowUsage::Trained;
        let mut splits = SplitAssignment { roles: vec![SplitRole::Unused; self.table_row_count] };
        self.get_row_groups().iter().flatten().for_each(|&row| splits.roles[row as usize] = SplitRole::Train);
        let population = splits.clone();
        self.predefined.iter().for_each(|&(row, role)| {
            splits.roles[row as usize] = if must_train(row) { SplitRole::Train } else { role }
        });
        let get_fraction = |role: SplitRole, fraction: f64| {
            if self.predefined.iter().any(|&(_, fixed)| fixed == role) { 0.0 } else { fraction }
        };
        let split = &SplitSettings {
            validation: get_fraction(SplitRole::Validation, split.validation),
            test: get_fraction(SplitRole::Test, split.test),
            ..split.clone()
        };
        // If the eligible rows cannot fill both splits, the test fraction is scaled down proportionally.
        let rows = || self.get_row_groups().iter().flatten();
        let eligible_fraction = rows().filter(|&&row| !must_train(row)).count() as f64 / rows().count() as f64;
        let scale_factor = if eligible_fraction < (split.test + split.validation) * 0.98 {
            eligible_fraction / (split.test + split.validation)
        } else {
            1.0
        };
        self.hold_out_rows(&mut splits, &population, SplitRole::Test, split.test * scale_factor, &|row| {
            get_usage(row) != RowUsage::Unseen
        });
        self.hold_out_rows(&mut splits, &population, SplitRole::Validation, split.validation, must_train);
        splits
    }

    /// Reassigns training rows to `role`. Their count is `fraction` of the training row count of `population`.
    /// A stratified split keeps at least one training row of each class.
    pub fn hold_out_rows(
        &self,
        splits: &mut SplitAssignment,
        population: &SplitAssignment,
        role: SplitRole,
        fraction: f64,
        must_train: &dyn Fn(u32) -> bool,
    ) {
        let count_training_rows =
            |rows: &[u32]| rows.iter().filter(|&&row| population.roles[row as usize] == SplitRole::Train).count();
        if let RowGrouping::Strata(strata) = &self.grouping {
            // Rounds the cumulative count, so that per-stratum rounding errors do not accumulate in the split size.
            let (mut cumulative_count, mut held_out_count) = (0, 0);
            for rows in strata {
                cumulative_count += count_training_rows(rows);
                let training: Vec<u32> =
                    rows.iter().copied().filter(|&row| splits.roles[row as usize] == SplitRole::Train).collect();
                let quota = ((cumulative_count as f64 * fraction).round() as usize - held_out_count)
                    .min(training.len().saturating_sub(1));
                training
                    .into_iter()
                    .filter(|&row| !must_train(row))
                    .take(quota)
                    .for_each(|row| splits.roles[row as usize] = role);
                held_out_count += quota;
            }
            return self.assign_copies(splits);
        }
        let quota = self.get_row_groups().iter().map(|rows| count_training_rows(rows)).sum::<usize>() as f64 * fraction;
        let select_training_rows = |rows: &Vec<u32>| {
            rows.iter().copied().filter(|&row| splits.roles[row as usize] == SplitRole::Train).collect::<Vec<_>>()
        };
        let mut eligible: Vec<_> =
            self.get_row_groups().iter().map(select_training_rows).filter(|rows| !rows.is_empty()).collect();
        eligible.pop();
        let mut held_out_count = 0.0;
        // In a time split, held-out rows must not precede a training row of the warm-start model.
        for rows in eligible.into_iter().filter(|_| fraction > 0.0) {
            if (held_out_count == 0.0 || held_out_count + rows.len() as f64 / 2.0 <= quota)
                && !rows.iter().any(|&row| must_train(row))
            {
                rows.iter().for_each(|&row| splits.roles[row as usize] = role);
                held_out_count += rows.len() as f64;
            } else if self.is_by_time() {
                break;
            }
        }
    }

    /// Assigns the training rows to `fold_count` folds. In a time split, fold 0 has the latest timestamps.
    pub fn assign_folds(&self, splits: &mut SplitAssignment, fold_count: usize) {
        let is_training_row = |row: &u32| splits.roles[*row as usize] == SplitRole::Train;
        let mut row_groups: Vec<Vec<u32>> =
            self.get_row_groups().iter().map(|rows| rows.iter().copied().filter(is_training_row).collect()).collect();
        row_groups.retain(|rows| !rows.is_empty());
        let total: usize = row_groups.iter().map(Vec::len).sum();
        let mut assign_fold = |rows: &[u32], fold: usize| {
            rows.iter().for_each(|&row| splits.roles[row as usize] = SplitRole::Fold(fold as u8))
        };
        match self.grouping {
            RowGrouping::Strata(_) => {
                let mut random = create_rng(self.seed, RngStream::Folds, 0);
                row_groups.iter_mut().for_each(|rows| rows.shuffle(&mut random));
                row_groups
                    .iter()
                    .flatten()
                    .enumerate()
                    .for_each(|(index, &row)| assign_fold(&[row], index % fold_count));
            }
            RowGrouping::Groups(_) => {
                row_groups.sort_by_key(|rows| std::cmp::Reverse(rows.len()));
                let mut sizes = vec![0; fold_count];
                for rows in &row_groups {
                    let smallest = (0..fold_count).min_by_key(|&fold| sizes[fold]).unwrap_or(0);
                    sizes[smallest] += rows.len();
                    assign_fold(rows, smallest);
                }
            }
            RowGrouping::Timestamps(_) => {
                let mut preceding_rows = 0;
                for rows in &row_groups {
                    assign_fold(rows, preceding_rows * fold_count / total);
                    preceding_rows += rows.len();
                }
            }
        }
        self.assign_copies(splits);
    }
}

/// Groups `rows` by equal `values`, in order of first occurrence. Each missing value forms a single-row group.
pub(crate) fn group_by_value(values: &ColumnValues, rows: &[u32]) -> Vec<Vec<u32>> {
    let (mut groups, mut positions) = (Vec::<Vec<u32>>::new(), HashMap::default());
    for &row in rows {
        let key = match values {
            ColumnValues::Strings(strings) => strings.codes[row as usize].into(),
            _ => (values.as_scalars()[row as usize] + 0.0).to_bits(),
        };
        let position =
            if values.is_missing(row as usize) { groups.len() } else { *positions.entry(key).or_insert(groups.len()) };
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(row);
    }
    groups
}

fn group_by_timestamp(name: &str, values: &ColumnValues, rows: &[u32], allow_missing: bool) -> Result<Vec<Vec<u32>>> {
    let create_error = |reason: String| {
        DataError::new_invalid_value("split.by.time", format!("The time column {} {reason}.", format_excerpt(name)))
            .with_column(name)
    };
    let (ColumnValues::Numbers(times) | ColumnValues::Dates(times)) = values else {
        return Err(create_error("must hold numbers or dates".into()));
    };
    if let Some(&row) = rows.iter().find(|&&row| !allow_missing && times[row as usize].is_nan()) {
        return Err(create_error(format!("is empty in row {}, so the row cannot be ordered by time", row + 1))
            .with_row(row as usize));
    }
    let mut rows = rows.to_vec();
    // `max` replaces NaN, so that a row without a time is among the earliest.
    let get_time = |row: u32| times[row as usize].max(f64::NEG_INFINITY);
    rows.sort_by(|&a, &b| get_time(b).total_cmp(&get_time(a)));
    Ok(rows.chunk_by(|&a, &b| get_time(a) == get_time(b)).map(<[u32]>::to_vec).collect())
}
