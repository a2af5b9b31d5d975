//! Records the rows that a model and its ancestors have seen, and the model's predictions for its held-out rows.
//!
//! The record is stored with a version, so later scores can exclude the training rows after their dataset is deleted.

mod file;

use foldhash::{HashMap, HashSet};
use tables::{ColumnType, Result, Table};

use crate::config::{JobRequest, SplitBy};
use crate::data::row_hashes::{RowHashes, compute_cell_keys};
use crate::data::split::{RowUsage, SplitAssignment, SplitRole};
use crate::model::Model;
use crate::model::predict::Predictor;

#[derive(Clone, Copy)]
struct RecordedRow {
    /// The hash of the row's features.
    hash: u64,
    usage: RowUsage,
    /// Whether a new row may have the same values by coincidence.
    may_match_by_chance: bool,
}

/// The logits of rows from networks that did not train on them.
#[derive(Default)]
pub(crate) struct HeldOutLogits {
    /// The row indices, in ascending order.
    rows: Vec<u32>,
    logits: Vec<f32>,
}

impl HeldOutLogits {
    /// Merges `parts`, each of which has row indices and `output_count` logits per row.
    pub fn from_parts(parts: &[(&[u32], &[f64])], output_count: usize) -> Self {
        let mut entries: Vec<(&u32, &[f64])> =
            parts.iter().flat_map(|(rows, logits)| rows.iter().zip(logits.chunks(output_count))).collect();
        entries.sort_by_key(|&(row, _)| row);
        Self {
            rows: entries.iter().map(|&(&row, _)| row).collect(),
            logits: entries.iter().flat_map(|(_, logits)| logits.iter().map(|&logit| logit as f32)).collect(),
        }
    }

    pub fn find_logits(&self, row: u32) -> Option<&[f32]> {
        let index = self.rows.binary_search(&row).ok()?;
        let output_count = self.logits.len() / self.rows.len();
        Some(&self.logits[index * output_count..][..output_count])
    }
}

/// The values of a group column that occur in training rows.
struct TrainedGroups {
    column: String,
    keys: Vec<u64>,
}

pub struct RowRecord {
    /// The rows of the training table in order, followed by the rows that only an ancestor has seen.
    rows: Vec<RecordedRow>,
    table_row_count: usize,
    trained_groups: Option<TrainedGroups>,
    pub(crate) held_out: HeldOutLogits,
    /// Whether the training rows of an ancestor are unknown.
    pub(crate) is_incomplete: bool,
}

/// The training of a model, from which its `RowRecord` is created.
pub(crate) struct RecordSource<'a> {
    pub model: &'a Model,
    pub table: &'a Table,
    pub splits: &'a SplitAssignment,
    /// Whether the model also trained on the validation rows.
    pub is_refitted: bool,
    pub group_column: Option<&'a str>,
    pub is_fine_tuned: bool,
    /// The record of the source model of a fine-tuning, if it has one.
    pub ancestor: Option<&'a RowRecord>,
}

fn hash_rows(model: &Model, table: &Table) -> Result<RowHashes> {
    let mut row_hashes = RowHashes::new(table.row_count);
    for (feature, index) in model.encoding.features.iter().zip(model.encoding.find_columns(table)?) {
        let mut values = table.load_values(index)?;
        // Another upload of the same rows may have other read options, so numbers are converted to the model's format.
        if matches!(feature.get_column_type(), ColumnType::Number | ColumnType::Date) {
            values = feature.convert_column(Some(&table.columns[index]), values)?;
        }
        row_hashes.add_column(&feature.name, &values);
    }
    Ok(row_hashes)
}

impl RowRecord {
    pub(crate) fn new(source: RecordSource, held_out: HeldOutLogits) -> Result<Self> {
        let row_hashes = hash_rows(source.model, source.table)?;
        let hashes = &row_hashes.hashes;
        let create_row = |(row, role): (usize, &SplitRole)| {
            let usage = match role {
                SplitRole::Unused | SplitRole::Test => RowUsage::Unseen,
                SplitRole::Validation if !source.is_refitted => RowUsage::Selected,
                SplitRole::Validation | SplitRole::Train | SplitRole::Fold(_) => RowUsage::Trained,
            };
            RecordedRow { hash: hashes[row], usage, may_match_by_chance: row_hashes.may_match_by_chance(row) }
        };
        let mut rows: Vec<_> = source.splits.roles.iter().enumerate().map(create_row).collect();
        let ancestor = source.ancestor;
        if let Some(ancestor) = ancestor {
            let mut unmatched = ancestor.rows.clone();
            for (row, index) in rows.iter_mut().zip(ancestor.match_hashes(hashes)) {
                if let Some(index) = index {
                    row.usage = row.usage.max(ancestor.get_usage(index));
                    unmatched[index as usize].usage = RowUsage::Unseen;
                }
            }
            rows.extend(unmatched.into_iter().filter(|row| row.usage != RowUsage::Unseen));
        }
        let list_trained_groups = |column: &str| {
            let keys = compute_cell_keys(&*source.table.load_values(source.table.find_column(column, "split.by")?)?);
            let trained = keys.into_iter().zip(&rows).filter(|(_, row)| row.usage == RowUsage::Trained);
            let mut keys: Vec<u64> = trained.map(|(key, _)| key).collect();
            keys.extend(ancestor.map_or(&[][..], |ancestor| ancestor.get_trained_group_keys(column)));
            keys.sort_unstable();
            keys.dedup();
            Result::<_>::Ok(TrainedGroups { column: column.into(), keys })
        };
        Ok(Self {
            trained_groups: source.group_column.map(list_trained_groups).transpose()?,
            rows,
            table_row_count: hashes.len(),
            held_out,
            is_incomplete: source.is_fine_tuned && ancestor.is_none_or(|record| record.is_incomplete),
        })
    }

    /// Recreates the record of a version of release 0.1.0, which stored none, from its training table.
    pub fn from_legacy_version(
        predictor: &Predictor,
        table: &Table,
        splits: &SplitAssignment,
        settings: &JobRequest,
        ancestor: Option<&Self>,
    ) -> Result<Self> {
        let (model, rows) = (&*predictor.model, splits.select_rows(SplitRole::is_held_out));
        let inputs = model.encoding.encode_table(table, None, &mut Vec::new(), &|| Ok(()))?;
        let logits = predictor.compute_logits(&inputs, &rows, Some(splits), &|| Ok(()))?;
        let group_column = settings.get_split_by().and_then(SplitBy::get_group_column);
        let is_fine_tuned = settings.from.is_some();
        Self::new(
            RecordSource { model, table, splits, is_refitted: false, group_column, is_fine_tuned, ancestor },
            HeldOutLogits::from_parts(&[(&rows, &logits)], model.head.count_outputs()),
        )
    }

    pub(crate) fn get_usage(&self, index: u32) -> RowUsage {
        self.rows[index as usize].usage
    }

    fn get_trained_group_keys(&self, column: &str) -> &[u64] {
        self.trained_groups.as_ref().filter(|groups| groups.column == column).map_or(&[], |groups| &groups.keys)
    }

    /// Returns the usage of each row of `table`. All rows of a value of `group_column` that trained count as trained.
    pub(crate) fn find_usages(
        &self,
        model: &Model,
        table: &Table,
        group_column: Option<&str>,
    ) -> Result<Vec<RowUsage>> {
        let get_usage = |index: Option<u32>| index.map_or(RowUsage::Unseen, |index| self.get_usage(index));
        let mut usages: Vec<RowUsage> = self.match_rows(model, table)?.into_iter().map(get_usage).collect();
        if let Some(column) = group_column {
            let values = table.load_values(table.find_column(column, "split.by.group")?)?;
            let trained_keys = self.get_trained_group_keys(column);
            for (row, key) in compute_cell_keys(&values).iter().enumerate() {
                if !values.is_missing(row) && trained_keys.binary_search(key).is_ok() {
                    usages[row] = RowUsage::Trained;
                }
            }
        }
        Ok(usages)
    }

    /// Returns for each row of `table` the index of the recorded row with the same features.
    pub(crate) fn match_rows(&self, model: &Model, table: &Table) -> Result<Vec<Option<u32>>> {
        Ok(self.match_hashes(&hash_rows(model, table)?.hashes))
    }

    fn match_hashes(&self, hashes: &[u64]) -> Vec<Option<u32>> {
        let mut matches = self.pair_equal_rows(hashes);
        // A row that may match by chance counts only if the table contains all the rows that the model has seen.
        let is_seen =
            |index: &u32| (*index as usize) < self.table_row_count && self.get_usage(*index) != RowUsage::Unseen;
        if matches.iter().flatten().copied().filter(is_seen).count()
            < (0..self.table_row_count as u32).filter(is_seen).count()
        {
            matches.fill(None);
        }
        // Any other row matches every one of its copies, and the copy with the highest usage has priority.
        let mut indices_by_hash = HashMap::<u64, u32>::default();
        for (row, index) in self.rows.iter().zip(0..).filter(|(row, _)| !row.may_match_by_chance) {
            let best_index = indices_by_hash.entry(row.hash).or_insert(index);
            *best_index = if row.usage > self.get_usage(*best_index) { index } else { *best_index };
        }
        hashes.iter().zip(matches).map(|(hash, paired)| indices_by_hash.get(hash).copied().or(paired)).collect()
    }

    /// Pairs each recorded row with at most one entry of `hashes`, preferably the entry at its own index.
    fn pair_equal_rows(&self, hashes: &[u64]) -> Vec<Option<u32>> {
        let has_same_index =
            |index: usize| self.rows.get(index).is_some_and(|row| hashes.get(index) == Some(&row.hash));
        let present: HashSet<u64> = hashes.iter().copied().collect();
        let mut moved_indices = HashMap::<u64, Vec<u32>>::default();
        for (index, row) in self.rows.iter().enumerate().rev() {
            if !has_same_index(index) && present.contains(&row.hash) {
                moved_indices.entry(row.hash).or_default().push(index as u32);
            }
        }
        let find_match = |(index, hash): (usize, &u64)| {
            if has_same_index(index) { Some(index as u32) } else { moved_indices.get_mut(hash)?.pop() }
        };
        hashes.iter().enumerate().map(find_match).collect()
    }
}
