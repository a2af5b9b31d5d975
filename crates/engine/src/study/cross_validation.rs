//! K-fold cross-validation. A held-out fold influences neither the scaling nor the epoch selection.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tables::{DataError, Result};

use super::fit::FitSpec;
use super::plan::{JobContext, TrainConfig};
use super::resolve::is_automatic_network;
use super::results::CrossValidationResult;
use super::split_choice::DEFAULT_FOLD_COUNT;
use super::training_data::TrainingData;
use super::{JobKind, JobPlan, RunResultLoader, StudyPlan, check_run_count};
use crate::config::{EpochSelection, JobRequest, SplitRequest};
use crate::data::split::{MAX_FOLDS, SplitAssignment, SplitRole};
use crate::inspect::eval_set::SplitName;
use crate::network::train::TrainObserver;

/// The fraction of each fold's training rows that is held out for epoch selection, if an epoch is selected.
const INNER_VALIDATION_FRACTION: f64 = 0.15;

pub(super) fn plan_cross_validation(mut request: JobRequest, context: &JobContext) -> Result<StudyPlan> {
    let fold_count = request.folds.unwrap_or(DEFAULT_FOLD_COUNT);
    if !(2..=MAX_FOLDS).contains(&fold_count) {
        return Err(DataError::new_invalid_value(
            "folds",
            format!("`folds` is {fold_count}, but must be from 2 to {MAX_FOLDS}."),
        ));
    }
    check_run_count(fold_count, context, "folds")?;
    // A test split is created only if the request sets `split.test`.
    let split = request.split.take().unwrap_or_default();
    let test = split.test.unwrap_or(0.0);
    request.split = Some(SplitRequest { train: Some(1.0 - test), validation: Some(0.0), test: Some(test), ..split });
    let training_data = TrainingData::new(JobKind::CrossValidate, &request, context)?;
    let must_train = |row: u32| training_data.was_trained(row);
    let automatic = is_automatic_network(&request, context);
    let selects_epoch = automatic
        || request.keep == Some(EpochSelection::Best)
        || request.stop.is_some_and(|stop| stop.patience.is_some())
        || (request.keep.is_none() && training_data.target_columns.rows.len() >= 30);

    // In a time split, each fold trains only on earlier rows, so the earliest period is never scored.
    let by_time = training_data.splitter.is_by_time();
    let mut fold_assignment = (*training_data.splits).clone();
    training_data.splitter.assign_folds(&mut fold_assignment, fold_count + usize::from(by_time));
    let mut fits: Vec<FitSpec> = Vec::new();
    for fold_index in 0..fold_count {
        let held_out_fold = if by_time { fold_count - 1 - fold_index } else { fold_index };
        let held_out_role = if selects_epoch { SplitRole::Test } else { SplitRole::Validation };
        let choose_role = |(role, row): (&SplitRole, u32)| match role.get_fold() {
            None => SplitRole::Unused,
            Some(fold) if by_time && fold < held_out_fold => SplitRole::Unused,
            Some(fold) if fold == held_out_fold && !must_train(row) => held_out_role,
            Some(_) => SplitRole::Train,
        };
        let mut splits = SplitAssignment { roles: fold_assignment.roles.iter().zip(0..).map(choose_role).collect() };
        if splits.select_training_rows().is_empty() || !splits.roles.contains(&held_out_role) {
            let condition = if context.warm_start.is_some() { " that the `from` model did not train on" } else { "" };
            return Err(DataError::new_invalid_value(
                "folds",
                format!("There are too few rows, groups or timestamps{condition} for {fold_count} folds."),
            ));
        }
        if automatic && !by_time {
            // Each ensemble member uses an inner fold as its validation set.
        } else if selects_epoch {
            let population = splits.clone();
            training_data.splitter.hold_out_rows(
                &mut splits,
                &population,
                SplitRole::Validation,
                INNER_VALIDATION_FRACTION,
                &must_train,
            );
        } else {
            request.keep = Some(EpochSelection::Last);
        }
        let splits = Arc::new(splits);
        let config = fits.first().map_or_else(
            || TrainConfig::new(&request, context, &training_data, &splits).map(Arc::new),
            |first| Ok(first.config.clone()),
        )?;
        fits.push(FitSpec::new(config, &training_data, &splits));
    }
    let mut settings = json!(fits[0].config.settings);
    settings["folds"] = fold_count.into();
    Ok(StudyPlan { training_data, fits, settings })
}

pub(super) fn aggregate_folds(
    job_plan: &JobPlan,
    load_result: RunResultLoader,
    observer: TrainObserver,
) -> Result<CrossValidationResult> {
    let mut folds = Vec::new();
    for (index, fit) in job_plan.fits.iter().enumerate() {
        let split_name =
            if fit.splits.roles.contains(&SplitRole::Test) { SplitName::Test } else { SplitName::Validation };
        let (prepared, trained) = job_plan.assemble_fit(index, load_result, observer)?;
        folds.push(prepared.score_split(&trained, split_name, observer)?.unwrap_or_default().without_threshold_curve());
    }
    let scores: Vec<Value> = folds.iter().map(|fold| json!(fold.scores)).collect();
    let (mut mean, mut deviation) = (Map::new(), Map::new());
    for name in scores.iter().filter_map(Value::as_object).flat_map(Map::keys) {
        let values: Vec<f64> = scores.iter().filter_map(|fold| fold[name].as_f64()).collect();
        let center = values.iter().sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|value| (value - center).powi(2)).sum::<f64>() / values.len() as f64;
        mean.insert(name.clone(), center.into());
        deviation.insert(name.clone(), variance.sqrt().into());
    }
    let shifted = job_plan.score_follow_ups(load_result, observer)?;
    Ok(CrossValidationResult { folds, mean, deviation, shifted })
}
