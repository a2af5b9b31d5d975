//! Cross-fitted selection, which keeps a choice among candidates from improving the validation score.
//!
//! The best of several validation scores is optimistically biased. The validation rows are therefore divided into folds, and each
//! fold is predicted by the candidate that is best on the other folds.

use super::fit::FitSpec;
use super::training_data::TrainingData;
use crate::data::split::{SplitAssignment, SplitRole, assign_cluster_folds};

const FOLD_COUNT: usize = 5;

pub(super) struct CrossFitSelection {
    /// The validation rows.
    pub rows: Vec<u32>,
    /// The fold of each of `rows`.
    pub folds: Vec<usize>,
    /// For each fold, the lowest loss on the other folds and the index of its candidate.
    best_candidates: [(f64, Option<usize>); FOLD_COUNT],
}

impl CrossFitSelection {
    pub fn new(fit: &FitSpec, training_data: &TrainingData) -> Self {
        let rows = fit.splits.select_validation_rows();
        let folds = if training_data.splitter.is_by_time() {
            // Adjacent periods are correlated, so each fold is one range of time.
            let mut splits = SplitAssignment { roles: vec![SplitRole::Unused; fit.splits.roles.len()] };
            rows.iter().for_each(|&row| splits.roles[row as usize] = SplitRole::Train);
            training_data.splitter.assign_folds(&mut splits, FOLD_COUNT);
            rows.iter().map(|&row| splits.roles[row as usize].get_fold().unwrap_or(0)).collect()
        } else {
            assign_cluster_folds(&rows, &training_data.clusters, FOLD_COUNT, fit.config.settings.seed)
        };
        Self { rows, folds, best_candidates: [(f64::INFINITY, None); FOLD_COUNT] }
    }

    /// Whether every row has other rows that can select its candidate.
    pub fn has_several_folds(&self) -> bool {
        self.folds.iter().any(|&fold| fold > 0)
    }

    /// Considers the candidate `index`, which has a loss for each of `rows`.
    pub fn add_candidate(&mut self, index: usize, row_losses: &[f64]) {
        for (fold, best_candidate) in self.best_candidates.iter_mut().enumerate() {
            let other_losses = row_losses.iter().zip(&self.folds).filter(|&(_, &other)| other != fold);
            let loss = other_losses.map(|(loss, _)| loss).sum();
            if loss < best_candidate.0 {
                *best_candidate = (loss, Some(index));
            }
        }
    }

    /// Returns each fold that has a candidate with a finite loss, and the index of the best candidate so far.
    pub fn iter_best_candidates(&self) -> impl Iterator<Item = (usize, usize)> {
        self.best_candidates.iter().enumerate().filter_map(|(fold, &(_, index))| Some((fold, index?)))
    }

    /// Returns the indices into `rows` of the rows in `fold`.
    pub fn iter_fold_indices(&self, fold: usize) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(move |&index| self.folds[index] == fold)
    }
}
