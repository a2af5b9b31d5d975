//! Selects the best trial of a sweep. Without test rows, the reported validation score is cross-fitted.

use serde_json::json;
use tables::{DataError, Result};

use crate::config::TaskKind;
use crate::data::encoding::compute_mean;
use crate::data::split::SplitRole;
use crate::inspect::eval_set::SplitName;
use crate::network::train::TrainObserver;
use crate::study::assembly::{TrainedFit, round_logits};
use crate::study::cross_fit::CrossFitSelection;
use crate::study::fit::FitSpec;
use crate::study::results::{SelectionMetric, SweepOutcome, SweepTrial, TrialError};
use crate::study::{JobPlan, RunResultLoader, SelectedFit};

/// Losses with different functions, weights or units are not comparable, so such trials are ranked by another metric.
fn select_metric(fits: &[FitSpec]) -> SelectionMetric {
    let is_regression = fits[0].config.settings.task == TaskKind::Regression;
    let describe_loss = |fit: &FitSpec| {
        let settings = &fit.config.settings;
        let target_scaling = settings.scaling.filter(|_| is_regression);
        json!([settings.loss, settings.output, settings.class_weight, settings.weight, target_scaling])
    };
    match fits.iter().all(|fit| describe_loss(fit) == describe_loss(&fits[0])) {
        true => SelectionMetric::Loss,
        false if is_regression => SelectionMetric::Rmse,
        false => SelectionMetric::LogLoss,
    }
}

pub(in crate::study) fn select_trial(
    job_plan: &JobPlan,
    load_result: RunResultLoader,
    observer: TrainObserver,
) -> Result<SelectedFit> {
    let picked_by = select_metric(&job_plan.fits);
    let mut cross_fit = CrossFitSelection::new(&job_plan.fits[0], &job_plan.training_data);
    // The predictions for each validation row from the best trial so far on the other folds.
    let mut predictions = vec![Vec::new(); cross_fit.rows.len()];
    let (mut trials, mut best) = (Vec::new(), None::<(f64, usize, TrainedFit)>);
    for (index, fit) in job_plan.fits.iter().enumerate() {
        let mut trial = SweepTrial {
            run: job_plan.get_first_run(index),
            varied: fit.varied.clone(),
            settings: json!(fit.config.settings),
            train_loss: None,
            kept_epoch: None,
            validation_loss: None,
            error: None,
        };
        match job_plan.assemble_fit(index, load_result, observer) {
            Err(error) if error.is_divergence() => {
                trial.error = Some(TrialError { code: error.code.into(), detail: error.detail })
            }
            Err(error) => return Err(error),
            Ok((prepared, trained)) => {
                let (rows, logits) = (fit.splits.select_validation_rows(), &trained.validation_logits);
                let (calculator, output_count) =
                    (prepared.create_calculator(SplitName::Validation, &rows), prepared.head.count_outputs());
                let mut row_losses =
                    calculator.compute_row_losses(&|index| &logits[index * output_count..][..output_count]);
                let last_losses = trained.summaries.iter().filter_map(|summary| summary.list_train_losses().pop());
                trial.train_loss = Some(compute_mean(&last_losses.collect::<Vec<_>>()));
                trial.kept_epoch = Some(trained.summaries[0].kept_epoch);
                trial.validation_loss = (!rows.is_empty()).then(|| compute_mean(&row_losses));
                if picked_by != SelectionMetric::Loss {
                    row_losses = calculator.compute_comparable_row_losses(logits);
                }
                if rows == cross_fit.rows {
                    cross_fit.add_candidate(index, &row_losses);
                    let selected_folds =
                        cross_fit.iter_best_candidates().filter(|&(_, best_candidate)| best_candidate == index);
                    for row_index in selected_folds.flat_map(|(fold, _)| cross_fit.iter_fold_indices(fold)) {
                        predictions[row_index] =
                            prepared.head.compute_predictions(&logits[row_index * output_count..][..output_count]);
                    }
                }
                let score = if rows.is_empty() { f64::MAX } else { compute_mean(&row_losses) };
                if best.as_ref().is_none_or(|(lowest, ..)| score < *lowest) {
                    best = Some((score, index, trained));
                }
            }
        }
        trials.push(trial);
    }
    let Some((_, index, mut trained)) = best else {
        let first_detail = trials[0].error.as_ref().map_or("", |error| &error.detail);
        return Err(DataError::new_diverged(format!("Every trial diverged. {first_detail}")));
    };
    let splits = &job_plan.fits[index].splits;
    if !splits.roles.contains(&SplitRole::Test)
        && splits.select_validation_rows() == cross_fit.rows
        && cross_fit.has_several_folds()
    {
        let head = &trained.predictor.model.head;
        let other_folds = cross_fit.iter_best_candidates().filter(|&(_, best_candidate)| best_candidate != index);
        for row_index in other_folds.flat_map(|(fold, _)| cross_fit.iter_fold_indices(fold)) {
            let logits = round_logits(head.invert_prediction(&predictions[row_index]));
            trained.validation_logits[row_index * logits.len()..][..logits.len()].copy_from_slice(&logits);
        }
    }
    Ok(SelectedFit { index, trained, sweep: Some(SweepOutcome { picked_by, best: trials[index].clone(), trials }) })
}
