//! Evaluates a stored model on a table.

use serde::{Deserialize, Serialize};
use tables::{Result, Table, Warning};
use utoipa::{IntoParams, ToSchema};

use super::eval_set::{EvalModel, EvalSet, MatchedTable, SplitName};
use super::metrics::{EvaluationMetrics, MetricsCalculator, ScoringMethod};
use super::subgroups::{SubgroupMetrics, score_subgroups};
use crate::config::ValueBounds;
use crate::data::row_weights::compute_sample_weights;
use crate::network::head::DecisionOptions;

const MAX_SAMPLE_ROWS: usize = 1500;

#[derive(Clone, Debug, Default, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EvaluateRequest {
    /// The dataset to evaluate the model on. Defaults to the model's training dataset.
    pub dataset: Option<String>,
    /// The split of the model's training dataset to evaluate. Defaults to `validation`.
    #[param(inline)]
    pub part: Option<SplitName>,
    /// A column of the dataset. The rows with each of its values are also scored separately.
    pub by: Option<String>,
    /// The weight of recall relative to precision in the F-score. Defaults to 1.
    pub beta: Option<f64>,
    pub threshold: Option<f64>,
    #[serde(default, deserialize_with = "crate::config::json::deserialize_label")]
    pub positive: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct EvaluationReport {
    pub part: SplitName,
    /// The number of rows that were not scored because the model trained on them.
    excluded_rows: usize,
    #[serde(flatten)]
    pub metrics: EvaluationMetrics,
    /// The metrics for each value of the column `by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<SubgroupMetrics>>,
    pub warnings: Vec<Warning>,
    /// Actual and predicted values of the first target, for a sample of rows.
    #[serde(skip)]
    pub(crate) sample: Vec<(f64, f64)>,
}

impl EvalModel {
    pub fn evaluate_table(&self, table: &Table, request: &EvaluateRequest) -> Result<EvaluationReport> {
        let head = &self.predictor.model.head;
        let decision =
            DecisionOptions { threshold: request.threshold, positive: request.positive.clone(), interval: None };
        let rule = head.resolve_decision_rule(&decision.with_defaults(&self.decision))?;
        let beta = ValueBounds::Positive.check_value("beta", request.beta.unwrap_or(1.0))?;
        let subgroup_column = request.by.as_ref().map(|name| table.find_column(name, "by")).transpose()?;
        let matched = MatchedTable::new(self, table)?;
        let target_columns = &matched.target_columns;
        let EvalSet { split, rows, method, excluded_count, mut warnings } = matched.select_rows(request.part, true)?;
        let weights = match (&self.splits, &self.settings) {
            (Some(splits), Some(settings)) if split.is_weighted() => compute_sample_weights(
                table,
                settings.class_weight.as_ref(),
                settings.weight.as_deref(),
                target_columns,
                &splits.select_training_rows(),
            )?,
            _ => None,
        };
        let logits = matched.compute_logits(&rows, method, &mut warnings)?;
        let clusters = &if method == ScoringMethod::TrainingRows { Vec::new() } else { matched.find_clusters()? };
        let weights = weights.as_deref();
        let calculator = MetricsCalculator { head, target_columns, rows: &rows, weights, rule, beta, clusters, method };
        let mut metrics = calculator.compute_metrics(&logits);
        metrics.best_threshold.take_if(|_| split == SplitName::Test);
        let groups = subgroup_column
            .map(|column| score_subgroups(table, column, calculator, &logits, &mut warnings))
            .transpose()?;

        let sample_rows =
            rows.iter().zip(logits.chunks(head.count_outputs())).step_by(rows.len().div_ceil(MAX_SAMPLE_ROWS));
        let sample = sample_rows
            .map(|(&row, logits)| (target_columns.get_value(row, 0), head.compute_predictions(logits)[0]))
            .collect();
        Ok(EvaluationReport { part: split, excluded_rows: excluded_count, metrics, groups, warnings, sample })
    }
}
