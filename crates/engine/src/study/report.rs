//! Produces the published model of a job, with its scores, diagnosis, intervals and row record.

use std::ops::Range;
use std::sync::PoisonError;

use kernels::Network;
use serde_json::{Value, json};
use tables::{Result, Warning};

use super::assembly::TrainedFit;
use super::fit::FitTrainingContext;
use super::follow_up::FollowUpPurpose;
use super::results::{ShiftedMetrics, ShiftedScores, SplitMetrics, TrainingResult};
use super::{JobPlan, RunResultLoader, SelectedFit, conformal, probe};
use crate::config::{SplitBy, TaskKind};
use crate::data::split::{SplitAssignment, find_row_clusters};
use crate::inspect::diagnosis::{GradientMeasurement, TrainingDiagnosis, TrainingEvidence};
use crate::inspect::eval_set::SplitName;
use crate::inspect::metrics::{EvaluationMetrics, MetricsCalculator};
use crate::inspect::row_record::{HeldOutLogits, RecordSource, RowRecord};
use crate::model::Model;
use crate::network::layer_stats::{ActivationStats, GradientStats};
use crate::network::train::{StopReason, TrainObserver, check_cancelled};

/// The input magnitude that standardized values rarely reach.
const LARGE_INPUT: f32 = 10.0;

pub struct TrainedModel {
    pub model: Model,
    /// A request that reproduces the model.
    pub settings: Value,
    pub metrics: SplitMetrics,
    pub splits: SplitAssignment,
    pub record: RowRecord,
}

impl JobPlan {
    /// Scores the held-out rows of the follow-up fits for new groups and later dates.
    pub(super) fn score_follow_ups(
        &self,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<ShiftedScores> {
        let (mut scores, mut index) = (ShiftedScores::default(), 0);
        for follow_ups in self.follow_ups.chunk_by(|a, b| a.purpose == b.purpose) {
            let indices = index..index + follow_ups.len();
            index = indices.end;
            let FollowUpPurpose::Score(by) = &follow_ups[0].purpose else { continue };
            let selected = &*self.select_fit(load_result, observer)?;
            let (rows, logits) = match self.predict_follow_ups(indices, selected, load_result, observer) {
                // The selected model does not depend on these runs, so it is still published.
                Err(error) if error.is_divergence() => {
                    let detail = format!("There is no score for the split by {}. {}", json!(by), error.detail);
                    let mut warnings = self.data_warnings.lock().unwrap_or_else(PoisonError::into_inner);
                    warnings.get_or_insert_default().push(Warning::new("follow_up_diverged", detail));
                    continue;
                }
                result => result?,
            };
            let clusters = &find_row_clusters(&self.context.table, by, &[])?;
            let calculator = MetricsCalculator::new(
                &selected.trained.predictor.model.head,
                &self.training_data.target_columns,
                &rows,
            );
            let metrics =
                MetricsCalculator { clusters, ..calculator }.compute_metrics(&logits).without_threshold_curve();
            match by {
                SplitBy::Group(column) => scores.new_groups = Some(ShiftedMetrics { column: column.clone(), metrics }),
                SplitBy::Time(column) => scores.later_dates = Some(ShiftedMetrics { column: column.clone(), metrics }),
                SplitBy::Random => unreachable!("a follow-up holds out groups or dates"),
            }
        }
        Ok(scores)
    }

    /// Returns the test rows of the follow-up fits with `indices`, and their logits.
    fn predict_follow_ups(
        &self,
        indices: Range<usize>,
        selected: &SelectedFit,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<(Vec<u32>, Vec<f64>)> {
        let (mut rows, mut logits) = (Vec::new(), Vec::new());
        for index in indices {
            let fit = self.create_follow_up_fit(index, selected);
            let prepared = self.prepare_fit(&fit, observer)?;
            let trained = self.assemble_follow_up(index, &prepared, load_result, observer)?;
            let (fit_rows, fit_logits) = prepared.predict_split(&trained, SplitName::Test, observer)?;
            rows.extend(fit_rows);
            logits.extend(fit_logits);
        }
        Ok((rows, logits))
    }

    /// Scores the model on every split. No other step of a job evaluates the published model on the test split.
    pub(super) fn report_model(
        &self,
        selected: &SelectedFit,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<(TrainingResult, TrainedModel)> {
        let shifted = self.score_follow_ups(load_result, observer)?;
        let fit = &self.fits[selected.index];
        let refit_index = self.follow_ups.iter().position(|follow_up| follow_up.purpose == FollowUpPurpose::Refit);
        let refit = refit_index.map(|index| self.create_follow_up_fit(index, selected));
        let published_context = self.prepare_fit(refit.as_ref().unwrap_or(fit), observer)?;
        let refitted = refit_index
            .map(|index| self.assemble_follow_up(index, &published_context, load_result, observer))
            .transpose()?;
        let published = refitted.as_ref().unwrap_or(&selected.trained);

        // The scores use the selected fit's split and weights, with the published model's encoding and head.
        let mut prepared = fit.prepare_fit(&self.context, &self.training_data, published_context.encoded.clone())?;
        prepared.head = published_context.head.clone();
        let (validation_rows, validation_logits) =
            (fit.splits.select_validation_rows(), &selected.trained.validation_logits);
        let (test_rows, test_logits) = prepared.predict_split(published, SplitName::Test, observer)?;
        let score_rows = |split: SplitName, rows: &[u32], logits: &[f64]| {
            (!rows.is_empty()).then(|| prepared.create_calculator(split, rows).compute_metrics(logits))
        };
        let metrics = SplitMetrics {
            train: prepared.score_split(published, SplitName::Train, observer)?.unwrap_or_default(),
            validation: score_rows(SplitName::Validation, &validation_rows, validation_logits),
            test: score_rows(SplitName::Test, &test_rows, &test_logits)
                .map(|metrics| EvaluationMetrics { best_threshold: None, ..metrics }),
            shifted,
        };
        let diagnosis = diagnose_model(&prepared, published, &selected.trained, &metrics, observer)?;

        let mut model = Model::clone(&published.predictor.model);
        if model.head.task == TaskKind::Regression && !validation_rows.is_empty() {
            model.intervals =
                conformal::fit_intervals(&prepared, &model, &validation_rows, validation_logits, observer)?;
        }
        check_cancelled(observer)?;
        let subject_column = metrics.shifted.new_groups.as_ref().map(|new_groups| new_groups.column.as_str());
        let source = RecordSource {
            model: &model,
            table: &self.context.table,
            splits: &fit.splits,
            is_refitted: refitted.is_some(),
            group_column: self.training_data.split.by.get_group_column().or(subject_column),
            is_fine_tuned: self.context.warm_start.is_some(),
            ancestor: self.context.warm_start.as_ref().and_then(|warm_start| warm_start.record.as_ref()),
        };
        let held_out = [(&validation_rows[..], &validation_logits[..]), (&test_rows, &test_logits)];
        let record = RowRecord::new(source, HeldOutLogits::from_parts(&held_out, model.head.count_outputs()))?;

        let summaries = &selected.trained.summaries;
        let early_stop =
            summaries.iter().map(|summary| summary.stop_reason).find(|&reason| reason != StopReason::Epochs);
        let result = TrainingResult {
            stop_reason: early_stop.unwrap_or(StopReason::Epochs),
            kept_epoch: summaries[0].kept_epoch,
            metrics: metrics.clone(),
            diagnosis,
        };
        let (settings, splits) = (json!(fit.config.settings), (*fit.splits).clone());
        Ok((result, TrainedModel { model, settings, metrics, splits, record }))
    }
}

/// Diagnoses the `published` model, with the loss history of the `selected` fit.
fn diagnose_model(
    prepared: &FitTrainingContext,
    published: &TrainedFit,
    selected: &TrainedFit,
    metrics: &SplitMetrics,
    observer: TrainObserver,
) -> Result<TrainingDiagnosis> {
    let (settings, inputs) = (&prepared.fit.config.settings, &prepared.encoded.inputs);
    let training = prepared.fit.select_member_rows(0).0;
    let shape = prepared.fit.create_shape(&prepared.encoded.encoding, prepared.training_data);
    let network = Network::new(prepared.context.instructions, shape, &published.predictor.model.members[0]);
    let activations =
        ActivationStats::measure_activations(&network, inputs, &SplitName::All.select_rows(&prepared.fit.splits));
    let (run, sample) =
        (prepared.create_run(0, &training, &[]), GradientStats::select_sample_rows(&training, settings.epochs));
    let norms =
        GradientStats::measure_gradients(&mut run.create_trainer(network), &run.examples, &sample).gradient_norms;
    let evidence = TrainingEvidence {
        settings,
        summary: &selected.summaries[0],
        gradients: GradientMeasurement { epoch: published.summaries[0].kept_epoch, norms },
        activations,
        has_large_inputs: sample
            .iter()
            .flat_map(|&row| inputs.get_row(row as usize))
            .any(|value| value.abs() > LARGE_INPUT),
        train: &metrics.train,
        validation: metrics.validation.as_ref(),
        shifted_metrics: metrics.shifted.list_metrics(),
    };
    TrainingDiagnosis::from_evidence(&evidence, &|| probe::compute_probe_loss(prepared, observer))
}
