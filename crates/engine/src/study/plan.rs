//! Validates a job request against its table, and resolves the feature columns and settings of a `TrainConfig`.

use std::sync::Arc;

use kernels::InstructionSet;
use tables::{DataError, Result, Table, Warning};

use super::JobKind;
use super::automatic::{self, ModelCapacity};
use super::features::FeatureSelection;
use super::resolve::{DataSummary, is_automatic_network, resolve_settings};
use super::training_data::TrainingData;
use super::warm_start::WarmStart;
use crate::config::limits::EngineLimits;
use crate::config::{JobRequest, NetworkDefinition, OutputActivation, TaskKind, TrainSettings, check_minimum};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::encoding::Feature;
use crate::data::row_weights::compute_sample_weights;
use crate::data::split::{MAX_FOLDS, SplitAssignment};
use crate::data::targets::TargetColumns;

/// The inputs to job planning that are not part of the `JobRequest`.
pub struct JobContext {
    pub table: Table,
    pub definition: NetworkDefinition,
    /// The source model for fine-tuning, specified by the request's `from` field.
    pub warm_start: Option<WarmStart>,
    /// The positive class of the network's latest version, and that version's feature names.
    pub previous: Option<(String, Vec<String>)>,
    /// Whether release 0.1.0 submitted the job. Its stored runs require that release's features, split and run count.
    pub is_legacy_job: bool,
    pub instructions: InstructionSet,
    pub limits: EngineLimits,
}

pub(crate) struct TrainConfig {
    pub settings: TrainSettings,
    /// The indices of the feature columns.
    pub columns: Vec<usize>,
    pub warnings: Vec<Warning>,
}

impl TrainConfig {
    /// Resolves the training configuration. `splits` is the assignment of `training_data` or of a cross-validation
    /// fold.
    pub fn new(
        request: &JobRequest,
        context: &JobContext,
        training_data: &TrainingData,
        splits: &Arc<SplitAssignment>,
    ) -> Result<Self> {
        let (table, target_columns) = (&context.table, &training_data.target_columns);
        let FeatureSelection { columns, ignore, mut warnings } =
            FeatureSelection::new(request, context, &training_data.targets, target_columns, &training_data.split.by)?;
        let uniform = has_uniform_features(table, &columns);
        // The time estimate of a larger capacity is valid only for one fit with the default layers and epochs.
        let has_default_cost =
            training_data.kind == JobKind::Train && request.epochs.is_none() && request.hidden.is_none();
        let budget_seconds = if has_default_cost { request.stop.and_then(|stop| stop.seconds) } else { None };
        let training_rows = splits.select_training_rows();
        let capacity = ModelCapacity::select_capacity(
            training_rows.len(),
            columns.len(),
            target_columns.count_outputs(),
            budget_seconds,
        );
        let default_member_count = if uniform { automatic::MIN_FOLDS } else { capacity.member_count };
        let member_count = resolve_member_count(request, context, default_member_count)?;
        let splits = &training_data.assign_folds(splits, member_count);
        let summary = DataSummary {
            capacity,
            targets: &training_data.targets,
            task: target_columns.task,
            output_count: target_columns.count_outputs(),
            max_input_count: columns.iter().map(|&index| Feature::estimate_max_inputs(&table.columns[index])).sum(),
            feature_count: columns.len(),
            is_uniform: uniform,
            member_count,
            training_row_count: training_rows.len(),
            has_validation: !splits.select_validation_rows().is_empty(),
            split: training_data.split.clone(),
            copy_fraction: training_data.copy_fraction,
            refit: training_data.refit,
            has_two_classes: target_columns.classes.len() == 2,
            ignore,
        };
        let settings = resolve_settings(request, context, summary)?;
        let bounded = |&row: &u32| {
            (0..target_columns.count_outputs())
                .all(|output| (0.0..=1.0).contains(&target_columns.get_value(row, output)))
        };
        if settings.task == TaskKind::Regression
            && settings.output == OutputActivation::Sigmoid
            && let Some(row) = target_columns.rows.iter().find(|row| !bounded(row))
        {
            let detail = format!(
                "Sigmoid outputs reach only targets from 0 to 1, and row {} has another. Use a linear output.",
                row + 1
            );
            return Err(DataError::new_invalid_value("output", detail).with_row(*row as usize));
        }

        let validation = splits.select_validation_rows();
        if settings.automatic && (1..MIN_RELIABLE_ROWS).contains(&validation.len()) {
            let detail = format!(
                "Only {} row(s) validate, and they also choose the epoch, so the validation scores may be far too good.",
                validation.len()
            );
            warnings.push(Warning::new("few_validation_rows", detail));
        }
        let config = Self { settings, columns, warnings };
        if config
            .compute_row_weights(table, target_columns, &training_rows)?
            .is_some_and(|weights| !validation.is_empty() && validation.iter().all(|&row| weights[row as usize] == 0.0))
        {
            return Err(DataError::new_invalid_value(
                "weight",
                "Every validation row has a weight of 0, so the validation loss cannot rank epochs. Remove the rows with a weight of 0.",
            ));
        }
        Ok(config)
    }

    pub fn compute_row_weights(
        &self,
        table: &Table,
        target_columns: &TargetColumns,
        rows: &[u32],
    ) -> Result<Option<Vec<f32>>> {
        compute_sample_weights(
            table,
            self.settings.class_weight.as_ref(),
            self.settings.weight.as_deref(),
            target_columns,
            rows,
        )
    }
}

/// Returns the ensemble size, or `None` for an explicit network.
fn resolve_member_count(request: &JobRequest, context: &JobContext, default_count: usize) -> Result<Option<usize>> {
    let inherited_count = context.warm_start.as_ref().map(|warm_start| warm_start.model.members.len());
    let member_count = check_minimum(1, "members", request.members.or(inherited_count).unwrap_or(default_count))?;
    if member_count > inherited_count.unwrap_or(MAX_FOLDS) {
        return Err(DataError::new_invalid_value(
            "members",
            format!("`members` is at most {}.", inherited_count.unwrap_or(MAX_FOLDS)),
        ));
    }
    Ok(is_automatic_network(request, context).then_some(member_count))
}

/// Returns true if `table` contains images, or `columns` has 64 or more entries, all numeric, most with similar ranges.
fn has_uniform_features(table: &Table, columns: &[usize]) -> bool {
    let range = |&index: &usize| {
        Some((table.columns[index].min.as_ref()?.as_f64()?, table.columns[index].max.as_ref()?.as_f64()?))
    };
    let Some(ranges) = columns.iter().map(range).collect::<Option<Vec<_>>>() else { return false };
    let (min, max) = ranges.iter().fold((f64::MAX, f64::MIN), |(min, max), range| (min.min(range.0), max.max(range.1)));
    let full_range_count = ranges.iter().filter(|range| range.0 == min && max - range.1 <= (max - min) / 10.0).count();
    table.image.is_some() || (columns.len() >= 64 && full_range_count * 2 > columns.len())
}
