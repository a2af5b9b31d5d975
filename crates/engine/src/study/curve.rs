//! The learning curve: training and validation loss against the number of training rows.

use tables::{DataError, Result};

use super::fit::FitSpec;
use super::plan::JobContext;
use super::resolve::is_automatic_network;
use super::results::{LearningCurvePoint, LearningCurveResult};
use super::{JobKind, JobPlan, RunResultLoader, StudyPlan, check_run_count, probe};
use crate::config::{EpochSelection, JobRequest, check_minimum};
use crate::inspect::diagnosis::{LossSummary, TrainingDiagnosis};
use crate::inspect::eval_set::SplitName;
use crate::inspect::metrics::EvaluationMetrics;
use crate::network::train::TrainObserver;

const DEFAULT_POINT_COUNT: i32 = 8;

pub(super) fn plan_learning_curve(mut request: JobRequest, context: &JobContext) -> Result<StudyPlan> {
    request.keep.get_or_insert(EpochSelection::Last);
    if is_automatic_network(&request, context) {
        // All subset sizes must share the same validation rows, so folds cannot be used.
        let split = request.split.get_or_insert_default();
        if split.train.or(split.validation).is_none() {
            split.validation = Some(0.2);
        }
        request.members.get_or_insert(1);
    }
    let StudyPlan { training_data, fits, mut settings } =
        StudyPlan::plan_single_fit(JobKind::LearningCurve, &request, context)?;
    let (training, validation) = fits[0].select_member_rows(0);
    if validation.is_empty() || training_data.splits.select_validation_rows().is_empty() {
        return Err(DataError::new_invalid_value(
            "split",
            "A learning curve needs validation rows. Give `split.validation` a share.",
        ));
    }
    let (max_size, min_size) =
        (training.len() as f64, (training.len() as f64 / 100.0).max(10.0).min(training.len() as f64 / 4.0).max(1.0));
    let default_sizes = (0..DEFAULT_POINT_COUNT).map(|point| {
        (min_size * (max_size / min_size).powf(f64::from(point) / f64::from(DEFAULT_POINT_COUNT - 1))).round() as usize
    });
    let mut sizes = request.sizes.unwrap_or_else(|| default_sizes.collect());
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.first().is_none_or(|&size| size == 0) || sizes.last() > Some(&training.len()) {
        return Err(DataError::new_invalid_value(
            "sizes",
            format!("`sizes` needs row counts from 1 to {}, the number of training rows.", training.len()),
        ));
    }
    let repeat_count = check_minimum(1, "repeats", request.repeats.unwrap_or(3))?;
    check_run_count(sizes.len().saturating_mul(repeat_count), context, "repeats")?;
    let subsets = sizes.iter().flat_map(|&size| (0..repeat_count).map(move |repeat_index| (size, repeat_index)));
    let fits = subsets.map(|subset| FitSpec { subset: Some(subset), ..fits[0].clone() }).collect();
    (settings["sizes"], settings["repeats"]) = (sizes.into(), repeat_count.into());
    Ok(StudyPlan { training_data, fits, settings })
}

pub(super) fn aggregate_curve(
    job_plan: &JobPlan,
    load_result: RunResultLoader,
    observer: TrainObserver,
) -> Result<LearningCurveResult> {
    let repeat_count = job_plan
        .fits
        .iter()
        .filter(|fit| fit.subset.is_some_and(|(size, _)| Some((size, 0)) == job_plan.fits[0].subset))
        .count();
    let mut points = Vec::new();
    let mut losses =
        LossSummary { train: 0.0, validation: 0.0, best_validation: 0.0, baseline: 0.0, is_decreasing: false };
    let (mut row_count, mut last_validation) = (0, EvaluationMetrics::default());
    for first in (0..job_plan.fits.len()).step_by(repeat_count) {
        (losses.train, losses.validation) = (0.0, 0.0);
        for index in first..first + repeat_count {
            let (prepared, trained) = job_plan.assemble_fit(index, load_result, observer)?;
            let [train, validation] = [
                prepared.score_split(&trained, SplitName::Train, observer)?,
                prepared.score_split(&trained, SplitName::Validation, observer)?,
            ]
            .map(Option::unwrap_or_default);
            losses.train += train.scores.loss.unwrap_or_default() / repeat_count as f64;
            losses.validation += validation.scores.loss.unwrap_or_default() / repeat_count as f64;
            (row_count, losses.baseline) = (train.rows, validation.baseline.loss.unwrap_or_default());
            last_validation = validation;
        }
        points.push(LearningCurvePoint {
            rows: row_count,
            train_loss: Some(losses.train),
            validation_loss: Some(losses.validation),
        });
    }
    losses.best_validation = losses.validation;
    let probe_loss = || {
        probe::compute_probe_loss(&job_plan.prepare_fit(&job_plan.fits[job_plan.fits.len() - 1], observer)?, observer)
    };
    let (settings, shifted) = (&job_plan.fits[0].config.settings, job_plan.score_follow_ups(load_result, observer)?);
    let mut diagnosis = TrainingDiagnosis::from_losses(&losses, settings, row_count, &probe_loss)?;
    diagnosis.check_shifted_scores(&shifted.list_metrics(), &last_validation, settings);
    Ok(LearningCurveResult { points, baseline_loss: losses.baseline, shifted, diagnosis })
}
