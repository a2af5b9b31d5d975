//! Assembles the results of a fit's runs into a calibrated model, and scores that model.

use std::sync::Arc;

use kernels::{InferenceScratch, LayerParams, Network};
use tables::Result;

use super::cross_fit::CrossFitSelection;
use super::ensemble::{self, EpochCandidate, MemberWeights};
use super::fit::FitTrainingContext;
use crate::config::{OutputActivation, SplitBy, TaskKind};
use crate::data::MIN_RELIABLE_ROWS;
use crate::inspect::eval_set::SplitName;
use crate::inspect::metrics::{EvaluationMetrics, MetricsCalculator, ScoringMethod};
use crate::model::Model;
use crate::model::predict::Predictor;
use crate::network::calibration::CalibrationSet;
use crate::network::train::{RunResult, RunSummary, TrainObserver, check_cancelled};
use crate::random::{RngStream, create_rng, sample_rows};

/// A model whose members have all finished training.
pub(super) struct TrainedFit {
    pub predictor: Predictor,
    pub summaries: Vec<RunSummary>,
    /// The logits of the validation rows, each from the members that did not train on the row.
    pub validation_logits: Vec<f64>,
}

/// Rounds `logits` to the precision in which they are stored, so that a later evaluation gives the same scores.
pub(super) fn round_logits(mut logits: Vec<f64>) -> Vec<f64> {
    logits.iter_mut().for_each(|logit| *logit = f64::from(*logit as f32));
    logits
}

impl FitTrainingContext<'_> {
    /// `load_result` loads the result of the member with the given index.
    pub(super) fn assemble_model(
        &self,
        load_result: impl FnMut(usize) -> Result<RunResult>,
        observer: TrainObserver,
    ) -> Result<TrainedFit> {
        let MemberWeights { summaries, members, candidates } = ensemble::select_member_weights(self.fit, load_result)?;
        let (mut model, rows) = (self.create_model(members), self.fit.splits.select_validation_rows());
        self.center_model(&mut model);
        let mut validation_logits = self.compute_raw_logits(model.clone(), &rows, observer)?;
        model.temperature = self.select_temperature(&rows, &validation_logits);
        self.calibrate_logits(&mut validation_logits, model.temperature);
        if !candidates.is_empty() {
            self.cross_fit_logits(&candidates, &mut validation_logits, observer)?;
        }
        let predictor = Predictor::new(Arc::new(model), self.context.instructions);
        Ok(TrainedFit { predictor, summaries, validation_logits: round_logits(validation_logits) })
    }

    fn create_model(&self, members: Vec<Vec<LayerParams>>) -> Model {
        let (encoding, hidden) = (self.encoded.encoding.clone(), self.fit.config.settings.hidden.clone());
        Model { encoding, head: self.head.clone(), hidden, temperature: None, members, intervals: None }
    }

    /// Returns the held-out logits of `rows`, without a temperature or a correction for class weights.
    fn compute_raw_logits(&self, mut model: Model, rows: &[u32], observer: TrainObserver) -> Result<Vec<f64>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        model.head.class_weights.clear();
        self.compute_held_out_logits(&Predictor::new(Arc::new(model), self.context.instructions), rows, observer)
    }

    fn calibrate_logits(&self, raw_logits: &mut [f64], temperature: Option<f64>) {
        let offsets = self.head.compute_logit_offsets();
        for (index, logit) in raw_logits.iter_mut().enumerate() {
            *logit =
                *logit / temperature.unwrap_or(1.0) + offsets.get(index % self.head.count_outputs()).unwrap_or(&0.0);
        }
    }

    /// Replaces each fold of `validation_logits` with logits whose epoch and temperature the other folds select.
    fn cross_fit_logits(
        &self,
        candidates: &[EpochCandidate],
        validation_logits: &mut [f64],
        observer: TrainObserver,
    ) -> Result<()> {
        let (mut cross_fit, output_count) =
            (CrossFitSelection::new(self.fit, self.training_data), self.head.count_outputs());
        if !cross_fit.has_several_folds() {
            return Ok(());
        }
        let rows = cross_fit.rows.clone();
        for (index, EpochCandidate { members, train_loss }) in candidates.iter().enumerate() {
            let mut logits = self.compute_raw_logits(self.create_model(members.clone()), &rows, observer)?;
            self.calibrate_logits(&mut logits, None);
            let calculator = self.create_calculator(SplitName::Validation, &rows);
            let mut losses = calculator.compute_row_losses(&|index| &logits[index * output_count..][..output_count]);
            losses
                .iter_mut()
                .for_each(|loss| *loss = self.fit.config.settings.compute_selection_loss(*train_loss, *loss));
            cross_fit.add_candidate(index, &losses);
        }
        let mut logits_by_candidate = vec![Vec::new(); candidates.len()];
        for (fold, best_candidate) in cross_fit.iter_best_candidates() {
            if logits_by_candidate[best_candidate].is_empty() {
                let mut model = self.create_model(candidates[best_candidate].members.clone());
                self.center_model(&mut model);
                logits_by_candidate[best_candidate] = self.compute_raw_logits(model, &rows, observer)?;
            }
            let get_logits =
                |index: usize| &logits_by_candidate[best_candidate][index * output_count..][..output_count];
            let other_indices = (0..rows.len()).filter(|&index| cross_fit.folds[index] != fold);
            let other_rows: Vec<u32> = other_indices.clone().map(|index| rows[index]).collect();
            let temperature =
                self.select_temperature(&other_rows, &other_indices.flat_map(get_logits).copied().collect::<Vec<_>>());
            for index in cross_fit.iter_fold_indices(fold) {
                let logits = &mut validation_logits[index * output_count..][..output_count];
                logits.copy_from_slice(get_logits(index));
                self.calibrate_logits(logits, temperature);
            }
        }
        Ok(())
    }

    /// Centers each member of an automatic regressor with weight averaging on its training rows.
    fn center_model(&self, model: &mut Model) {
        let settings = &self.fit.config.settings;
        if settings.automatic && settings.weight_averaging && self.head.output == OutputActivation::Linear {
            model.members.iter_mut().enumerate().for_each(|(member, params)| self.center_residuals(member, params));
        }
    }

    /// Shifts the output bias in `params` so that the mean residual on the member's training rows is 0. Averaging the
    /// weights of a nonlinear network offsets its outputs.
    fn center_residuals(&self, member: usize, params: &mut [LayerParams]) {
        const MAX_SAMPLE_ROWS: usize = 16_384;
        let rng = &mut create_rng(self.derive_seed(member), RngStream::Subset, 0);
        let rows = sample_rows(&self.fit.select_member_rows(member).0, MAX_SAMPLE_ROWS, rng);
        let shape = self.fit.create_shape(&self.encoded.encoding, self.training_data);
        let (output_layer_index, output_count) = (shape.layers.len() - 1, shape.count_outputs());
        let mut outputs = vec![0.0; rows.len() * output_count];
        let network = Network::new(self.context.instructions, shape, params);
        network.compute_logits(&self.encoded.inputs, &rows, &mut InferenceScratch::default(), &mut outputs);

        let get_weight = |row: u32| self.weights.as_ref().map_or(1.0, |weights| f64::from(weights[row as usize]));
        let total_weight = rows.iter().copied().map(get_weight).sum::<f64>().max(f64::MIN_POSITIVE);
        for (output, bias) in params[output_layer_index].bias.iter_mut().enumerate() {
            let weigh_residual = |(&row, outputs): (&u32, &[f32])| {
                let target = self.head.scale_target(output, self.training_data.target_columns.get_value(row, output));
                get_weight(row) * (target - f64::from(outputs[output]))
            };
            *bias +=
                (rows.iter().zip(outputs.chunks(output_count)).map(weigh_residual).sum::<f64>() / total_weight) as f32;
        }
    }

    /// Returns the temperature of an automatic network. That of a classifier is fitted to the `raw_logits` of `rows`.
    fn select_temperature(&self, rows: &[u32], raw_logits: &[f64]) -> Option<f64> {
        let inherited = self.context.warm_start.as_ref().and_then(|warm_start| warm_start.model.temperature);
        if let Some(parent) = &self.fit.parent {
            parent.temperature
        } else if !self.fit.config.settings.automatic {
            None
        } else if inherited.is_some() && rows.len() < MIN_RELIABLE_ROWS {
            inherited
        } else if self.head.task == TaskKind::Regression || rows.is_empty() {
            Some(1.0)
        } else {
            let member_count = if self.fit.splits.has_folds() { self.fit.get_member_count() } else { 1 };
            let calibration_set = CalibrationSet {
                head: &self.head,
                target_columns: &self.training_data.target_columns,
                rows,
                logits: raw_logits,
                weights: self.weights.as_deref(),
                may_have_shifted_classes: matches!(self.training_data.split.by, SplitBy::Time(_)),
            };
            Some(calibration_set.fit_temperature(member_count))
        }
    }

    /// Returns the logits of `rows`. A row in a fold is predicted only by the member that held it out.
    pub(super) fn compute_held_out_logits(
        &self,
        predictor: &Predictor,
        rows: &[u32],
        observer: TrainObserver,
    ) -> Result<Vec<f64>> {
        let folds = Some(&*self.fit.splits);
        predictor.compute_logits(&self.encoded.inputs, rows, folds, &|| check_cancelled(observer)).map(round_logits)
    }

    /// Creates the calculator for `rows`, which are in `split`.
    pub(super) fn create_calculator<'c>(&'c self, split: SplitName, rows: &'c [u32]) -> MetricsCalculator<'c> {
        let method = split.get_scoring_method(&self.fit.splits);
        MetricsCalculator {
            weights: self.weights.as_deref().filter(|_| split.is_weighted()),
            clusters: if method == ScoringMethod::TrainingRows { &[] } else { &self.training_data.clusters },
            method,
            ..MetricsCalculator::new(&self.head, &self.training_data.target_columns, rows)
        }
    }

    /// Returns the rows of `split` and their logits.
    pub(super) fn predict_split(
        &self,
        trained: &TrainedFit,
        split: SplitName,
        observer: TrainObserver,
    ) -> Result<(Vec<u32>, Vec<f64>)> {
        let rows = if split == SplitName::Train && self.fit.subset.is_some() {
            self.fit.select_member_rows(0).0
        } else {
            split.select_rows(&self.fit.splits)
        };
        let logits = match split {
            SplitName::Validation => trained.validation_logits.clone(),
            SplitName::Test => self.compute_held_out_logits(&trained.predictor, &rows, observer)?,
            SplitName::Train | SplitName::All => {
                trained.predictor.compute_logits(&self.encoded.inputs, &rows, None, &|| check_cancelled(observer))?
            }
        };
        Ok((rows, logits))
    }

    /// Computes the metrics on `split`. Returns `None` if `split` has no rows.
    pub(super) fn score_split(
        &self,
        trained: &TrainedFit,
        split: SplitName,
        observer: TrainObserver,
    ) -> Result<Option<EvaluationMetrics>> {
        let (rows, logits) = self.predict_split(trained, split, observer)?;
        Ok((!rows.is_empty()).then(|| self.create_calculator(split, &rows).compute_metrics(&logits)))
    }
}
