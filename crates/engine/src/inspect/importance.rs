//! Permutation importance: the increase in a model's loss when the values of one feature column are permuted.

use kernels::InputMatrix;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tables::{DataError, Result, Table, Warning};
use utoipa::{IntoParams, ToSchema};

use super::eval_set::{EvalModel, EvalSet, MatchedTable, SplitName};
use crate::data::split::SplitAssignment;
use crate::random::{RngStream, create_rng, sample_rows};

/// The minimum and maximum sample size in rows. Within these bounds, `MULTIPLY_ADD_BUDGET` determines the size.
const ROW_COUNT_BOUNDS: [usize; 2] = [200, 5000];
const MULTIPLY_ADD_BUDGET: usize = 300_000_000_000;
const MAX_REPEATS: usize = 20;

#[derive(Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportanceRequest {
    /// The dataset to compute permutation importance on. Defaults to the model's training dataset.
    pub dataset: Option<String>,
    /// The split of the model's training dataset to evaluate. Defaults to `validation`.
    #[param(inline)]
    part: Option<SplitName>,
    /// The number of shuffles of each column, from 1 to 20 (default 3).
    repeats: Option<usize>,
    seed: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct ImportanceReport {
    part: SplitName,
    rows: usize,
    /// The model's loss on the unpermuted rows.
    loss: f64,
    /// The columns, sorted by `importance` in descending order.
    columns: Vec<ColumnImportance>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, ToSchema)]
struct ColumnImportance {
    name: String,
    /// The mean increase in the loss when this column is permuted.
    importance: f64,
    /// The standard deviation of the loss increase across the permutations.
    deviation: f64,
}

impl EvalModel {
    pub fn compute_importance(&self, table: &Table, request: &ImportanceRequest) -> Result<ImportanceReport> {
        let (predictor, head) = (&self.predictor, &self.predictor.model.head);
        let (repeat_count, seed) = (request.repeats.unwrap_or(3), request.seed.unwrap_or(0));
        if !(1..=MAX_REPEATS).contains(&repeat_count) {
            return Err(DataError::new_invalid_value("repeats", format!("`repeats` must be from 1 to {MAX_REPEATS}.")));
        }
        let matched = MatchedTable::new(self, table)?;
        let (EvalSet { split, rows, mut warnings, .. }, target_columns) =
            (matched.select_rows(request.part, false)?, &matched.target_columns);
        let folds = self.splits.as_ref().filter(|_| split == SplitName::Validation);
        let allows_refit = self.settings.as_ref().is_some_and(|settings| settings.refit == Some(true));
        if allows_refit && folds.is_some_and(|splits| splits.has_validation_only_rows(predictor.model.members.len())) {
            let detail =
                "The model was refitted on these rows, so their loss is too low. Give a `dataset` with new rows.";
            warnings.push(Warning::new("trained_rows", detail));
        }
        let max_rows = (MULTIPLY_ADD_BUDGET / predictor.count_parameters() / predictor.count_features() / repeat_count)
            .clamp(ROW_COUNT_BOUNDS[0], ROW_COUNT_BOUNDS[1]);
        let rows = sample_rows(&rows, max_rows, &mut create_rng(seed, RngStream::Subset, 0));
        let inputs = predictor.model.encoding.encode_table(table, Some(&rows), &mut warnings, &|| Ok(()))?;
        let (width, indices) = (inputs.get_width(), Vec::from_iter(0..rows.len() as u32));
        let folds =
            folds.map(|splits| SplitAssignment { roles: rows.iter().map(|&row| splits.roles[row as usize]).collect() });
        let compute_mean_loss = |inputs: &InputMatrix| {
            let (mut logits, mut scratch) =
                (vec![0.0; rows.len() * head.count_outputs()], vec![0.0; head.count_outputs()]);
            predictor.fill_logits(inputs, &indices, folds.as_ref(), &mut logits);
            let row_loss = |(&row, logits)| {
                head.compute_row_loss(
                    logits,
                    |output| head.scale_target(output, target_columns.get_value(row, output)),
                    &mut scratch,
                )
            };
            rows.iter().zip(logits.chunks(head.count_outputs())).map(row_loss).sum::<f64>() / rows.len() as f64
        };
        let unshuffled = compute_mean_loss(&inputs);
        let compute_column_importance = |shuffled: &mut InputMatrix, index: usize| {
            let (feature, start) = (&predictor.model.encoding.features[index], predictor.feature_layouts[index].0);
            let span = start..start + feature.get_width();
            let (mut order, mut random) = (indices.clone(), create_rng(seed, RngStream::Shuffle, index));
            let copy_permuted_column = |shuffled: &mut InputMatrix, order: &[u32]| {
                let rows = shuffled.get_values_mut().chunks_mut(width).zip(order);
                rows.for_each(|(row, &source_row)| {
                    row[span.clone()].copy_from_slice(&inputs.get_row(source_row as usize)[span.clone()])
                });
            };
            let measure_increase = |_| {
                order.shuffle(&mut random);
                copy_permuted_column(shuffled, &order);
                compute_mean_loss(shuffled) - unshuffled
            };
            let increases: Vec<f64> = (0..repeat_count).map(measure_increase).collect();
            copy_permuted_column(shuffled, &indices);
            let importance = increases.iter().sum::<f64>() / repeat_count as f64;
            let variance = increases.iter().map(|increase| (increase - importance).powi(2)).sum::<f64>()
                / (repeat_count - 1).max(1) as f64;
            ColumnImportance { name: feature.name.clone(), importance, deviation: variance.sqrt() }
        };
        let mut columns: Vec<_> = (0..predictor.count_features())
            .into_par_iter()
            .map_init(|| inputs.clone(), compute_column_importance)
            .collect();
        columns.sort_by(|a, b| b.importance.total_cmp(&a.importance));
        Ok(ImportanceReport { part: split, rows: rows.len(), loss: unshuffled, columns, warnings })
    }
}
