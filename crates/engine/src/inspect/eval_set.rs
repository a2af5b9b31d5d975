//! Selects the rows of a table on which a model can be scored, and computes their logits.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tables::{DataError, Result, Table, Warning};
use utoipa::ToSchema;

use super::metrics::ScoringMethod;
use super::row_record::RowRecord;
use crate::config::{JobRequest, SplitBy, reject_inapplicable_field};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::split::{RowUsage, SplitAssignment, SplitRole, find_row_clusters};
use crate::data::targets::{TargetColumns, find_targets};
use crate::model::predict::Predictor;
use crate::network::head::DecisionOptions;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SplitName {
    Train,
    Validation,
    Test,
    All,
}

impl SplitName {
    pub(crate) fn select_rows(self, splits: &SplitAssignment) -> Vec<u32> {
        match self {
            Self::Train => splits.select_training_rows(),
            Self::Validation => splits.select_validation_rows(),
            Self::Test => splits.select_rows(|split| split == SplitRole::Test),
            Self::All => splits.select_rows(|split| split != SplitRole::Unused),
        }
    }

    /// Returns whether sample and class weights apply to this split's loss, which is true for `Train` and `Validation`.
    pub(crate) fn is_weighted(self) -> bool {
        matches!(self, Self::Train | Self::Validation)
    }

    pub(crate) fn get_scoring_method(self, splits: &SplitAssignment) -> ScoringMethod {
        match self {
            Self::Train | Self::All => ScoringMethod::TrainingRows,
            Self::Validation if splits.has_folds() => ScoringMethod::OutOfFold,
            Self::Validation | Self::Test => ScoringMethod::HeldOut,
        }
    }
}

/// A model version to score on one table, and what is known of its training.
pub struct EvalModel {
    pub predictor: Arc<Predictor>,
    pub decision: DecisionOptions,
    /// The training settings; `None` for an imported model.
    pub settings: Option<JobRequest>,
    /// `None` if the training rows are unknown.
    pub record: Option<RowRecord>,
    /// The split assignment, present only if the table is the model's training table.
    pub splits: Option<SplitAssignment>,
}

/// The rows that are selected for scoring.
pub(crate) struct EvalSet {
    pub split: SplitName,
    pub rows: Vec<u32>,
    pub method: ScoringMethod,
    /// The number of rows that are not scored because the model trained on them.
    pub excluded_count: usize,
    pub warnings: Vec<Warning>,
}

/// A model and a table whose rows have been matched with the model's `RowRecord`.
pub(crate) struct MatchedTable<'a> {
    pub model: &'a EvalModel,
    pub table: &'a Table,
    pub target_columns: TargetColumns,
    /// The index of each table row in the model's record.
    record_indices: Vec<Option<u32>>,
}

impl<'a> MatchedTable<'a> {
    pub fn new(model: &'a EvalModel, table: &'a Table) -> Result<Self> {
        let head = &model.predictor.model.head;
        let target_columns =
            TargetColumns::from_table(table, &find_targets(table, &head.targets)?, head.task, Some(&head.classes))?;
        let record_indices = match &model.record {
            None => vec![None; table.row_count],
            Some(_) if model.splits.is_some() => (0..table.row_count as u32).map(Some).collect(),
            Some(record) => record.match_rows(&model.predictor.model, table)?,
        };
        Ok(Self { model, table, target_columns, record_indices })
    }

    pub fn is_trained(&self, row: u32) -> bool {
        let entry = self.model.record.as_ref().zip(self.record_indices[row as usize]);
        entry.is_some_and(|(record, index)| record.get_usage(index) == RowUsage::Trained)
    }

    fn find_held_out_logits(&self, row: u32) -> Option<&[f32]> {
        self.model.record.as_ref()?.held_out.find_logits(self.record_indices[row as usize]?)
    }

    /// Whether there is a prediction for `row` from a network that did not train on it.
    pub fn has_held_out_prediction(&self, row: u32) -> bool {
        !self.is_trained(row) || self.find_held_out_logits(row).is_some()
    }

    pub fn create_overlap_warning(&self) -> Option<Warning> {
        let detail = "The training rows of the model or of an ancestor are unknown, so they could not be excluded.";
        let is_unknown = self.model.record.as_ref().is_none_or(|record| record.is_incomplete);
        is_unknown.then(|| Warning::new("overlap_unchecked", detail))
    }

    pub fn find_clusters(&self) -> Result<Vec<u32>> {
        let split_by = self.model.settings.as_ref().and_then(JobRequest::get_split_by).unwrap_or(&SplitBy::Random);
        find_row_clusters(self.table, split_by, &self.model.predictor.model.encoding.find_columns(self.table)?)
    }

    /// Selects the rows of `requested_split`. The default is the validation split or, without one, the rows that the
    /// model did not train on. If `allows_stored_predictions`, a stored out-of-fold prediction can replace the model's.
    pub fn select_rows(&self, requested_split: Option<SplitName>, allows_stored_predictions: bool) -> Result<EvalSet> {
        reject_inapplicable_field(
            self.model.splits.is_none() && requested_split.is_some_and(|split| split != SplitName::All),
            "part",
            "the dataset that the model was trained on",
        )?;
        let select_split = |splits: &SplitAssignment| {
            let has_validation = !splits.select_validation_rows().is_empty();
            let split = requested_split.or(has_validation.then_some(SplitName::Validation))?;
            let (rows, method) = (split.select_rows(splits), split.get_scoring_method(splits));
            Some(EvalSet { split, rows, method, excluded_count: 0, warnings: Vec::new() })
        };
        let mut eval_set = (self.model.splits.as_ref())
            .and_then(select_split)
            .unwrap_or_else(|| self.select_unseen_rows(allows_stored_predictions));
        if eval_set.rows.is_empty() {
            return Err(DataError::new_invalid_value(
                "part",
                "The model's split has no rows in that part. An automatic network has test rows only if it was trained with `split.test`.",
            ));
        }
        if eval_set.split == SplitName::All && eval_set.method == ScoringMethod::TrainingRows {
            let detail = "These scores include rows that the model trained on, so they do not hold for new rows.";
            eval_set.warnings.push(Warning::new("trained_rows", detail));
        }
        eval_set.warnings.extend(self.target_columns.create_missing_target_warning(self.table));
        eval_set.warnings.extend(self.create_overlap_warning());
        Ok(eval_set)
    }

    fn select_unseen_rows(&self, allows_stored_predictions: bool) -> EvalSet {
        let all_rows = &self.target_columns.rows;
        let filter_rows = |predicate: &dyn Fn(u32) -> bool| {
            all_rows.iter().copied().filter(|&row| predicate(row)).collect::<Vec<_>>()
        };
        let unseen_rows = filter_rows(&|row| !self.is_trained(row));
        let held_out_rows = filter_rows(&|row| allows_stored_predictions && self.has_held_out_prediction(row));
        let (rows, method) = if unseen_rows.len() < MIN_RELIABLE_ROWS.min(held_out_rows.len()) {
            (held_out_rows, ScoringMethod::OutOfFold)
        } else if unseen_rows.is_empty() {
            (all_rows.clone(), ScoringMethod::TrainingRows)
        } else {
            (unseen_rows, ScoringMethod::HeldOut)
        };
        let (row_count, excluded_count) = (all_rows.len(), all_rows.len() - rows.len());
        let trained_count = row_count - filter_rows(&|row| !self.is_trained(row)).len();
        let consequence = match method {
            ScoringMethod::OutOfFold => "Those with an out-of-fold prediction were scored by that prediction",
            ScoringMethod::HeldOut | ScoringMethod::TrainingRows => "They were not scored",
        };
        let detail = format!(
            "{trained_count} of the {row_count} rows are equal to rows that the model trained on. {consequence}."
        );
        let warning =
            (trained_count > 0 && method != ScoringMethod::TrainingRows).then(|| Warning::new("trained_rows", detail));
        EvalSet { split: SplitName::All, rows, method, excluded_count, warnings: warning.into_iter().collect() }
    }

    /// Returns the logits of `rows`. Unless `method` is `TrainingRows`, a stored held-out prediction has priority.
    pub fn compute_logits(&self, rows: &[u32], method: ScoringMethod, warnings: &mut Vec<Warning>) -> Result<Vec<f64>> {
        let predictor = &self.model.predictor;
        let find_stored =
            |row: u32| if method == ScoringMethod::TrainingRows { None } else { self.find_held_out_logits(row) };
        let other_rows: Vec<u32> = rows.iter().copied().filter(|&row| find_stored(row).is_none()).collect();
        let inputs = predictor.model.encoding.encode_table(self.table, None, warnings, &|| Ok(()))?;
        let other_logits = predictor.compute_logits(&inputs, &other_rows, None, &|| Ok(()))?;
        let output_count = predictor.model.head.count_outputs();
        let (mut other_logits, mut logits) =
            (other_logits.chunks(output_count), Vec::with_capacity(rows.len() * output_count));
        for &row in rows {
            match find_stored(row) {
                Some(stored) => logits.extend(stored.iter().copied().map(f64::from)),
                None => logits.extend(other_logits.next().expect("there are logits for each of `other_rows`")),
            }
        }
        Ok(logits)
    }
}
