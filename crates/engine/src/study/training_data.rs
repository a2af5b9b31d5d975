//! The training data of a job: its target values and split assignment.

use std::sync::Arc;

use tables::{DataError, Result, Warning, format_excerpt};

use super::features::FeatureSelection;
use super::plan::JobContext;
use super::resolve::is_automatic_network;
use super::split_choice::resolve_split;
use super::warm_start::WarmStart;
use super::{JobKind, automatic};
use crate::config::{JobRequest, SplitBy, SplitSettings, TaskKind};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::outliers::detect_target_outlier;
use crate::data::row_hashes::estimate_copy_fraction;
use crate::data::split::{
    RowSplitter, RowUsage, SplitAssignment, SplitRole, broadcast_cluster_maximum, find_row_clusters,
};
use crate::data::targets::{TargetColumns, find_targets, infer_task};

/// The target values and split assignment of a job, shared by all trials of a sweep.
pub(crate) struct TrainingData {
    pub targets: Vec<String>,
    pub kind: JobKind,
    pub target_columns: TargetColumns,
    pub splitter: RowSplitter,
    pub split: SplitSettings,
    pub splits: Arc<SplitAssignment>,
    pub refit: bool,
    /// A cluster index per row; empty if the job holds out no rows.
    pub clusters: Vec<u32>,
    /// The fraction of new rows that are expected to be copies of training rows.
    pub copy_fraction: f64,
    /// Each row's usage by the warm-start model and its ancestors.
    pub previous_usages: Vec<RowUsage>,
    pub warnings: Vec<Warning>,
}

/// Returns each row's usage by the warm-start model. If `group_column` is set, a trained group has only trained rows.
pub(super) fn find_previous_usages(context: &JobContext, group_column: Option<&str>) -> Result<Vec<RowUsage>> {
    let table = &context.table;
    let Some(WarmStart { model, record: Some(record), .. }) = &context.warm_start else {
        return Ok(vec![RowUsage::Unseen; table.row_count]);
    };
    if context.is_legacy_job {
        // Release 0.1.0 considered only the rows that trained, and the job's stored runs depend on its split.
        let usages = record.find_usages(model, table, None)?.into_iter();
        return Ok(usages.map(|usage| if usage == RowUsage::Selected { RowUsage::Unseen } else { usage }).collect());
    }
    let mut usages = record.find_usages(model, table, group_column)?;
    if let Some(name) = group_column {
        broadcast_cluster_maximum(&mut usages, &find_row_clusters(table, &SplitBy::Group(name.into()), &[])?);
    }
    Ok(usages)
}

impl TrainingData {
    pub fn new(kind: JobKind, request: &JobRequest, context: &JobContext) -> Result<Self> {
        let JobContext { table, warm_start, .. } = context;
        let head = warm_start.as_ref().map(|warm_start| &warm_start.model.head);
        let default_targets = head.map_or(&table.targets, |head| &head.targets);
        let targets = request.target.as_ref().map_or(&default_targets[..], |names| names.as_slice()).to_vec();
        let columns = find_targets(table, &targets)?;
        let output = request.output.or(context.definition.output);
        let task =
            request.task.or(head.map(|head| head.task)).map_or_else(|| infer_task(table, &columns, output), Ok)?;
        if let Some(head) = head.filter(|head| head.task != task || head.targets != targets) {
            return Err(DataError::new_invalid_value(
                "from",
                format!("A fine-tuned model keeps its task and its targets, {:?}.", head.targets),
            ));
        }
        let target_columns = TargetColumns::from_table(table, &columns, task, head.map(|head| &head.classes[..]))?;
        let mut warnings: Vec<_> = target_columns.create_missing_target_warning(table).into_iter().collect();
        if task == TaskKind::Regression {
            warnings.extend(detect_target_outlier(&target_columns, &targets));
        }
        let automatic = is_automatic_network(request, context);
        let split = resolve_split(kind, request, context, target_columns.rows.len(), &mut warnings)?;
        let has_predefined_split =
            !(table.predefined_split.validation.is_empty() && table.predefined_split.test.is_empty());
        let clusters = if automatic
            || kind == JobKind::CrossValidate
            || split.validation + split.test > 0.0
            || has_predefined_split
        {
            let features = FeatureSelection::new(request, context, &targets, &target_columns, &split.by)?;
            find_row_clusters(table, &split.by, &features.columns)?
        } else {
            Vec::new()
        };
        let copy_clusters = if split.by == SplitBy::Random && !context.is_legacy_job { &clusters[..] } else { &[] };
        let copy_fraction = estimate_copy_fraction(copy_clusters, &target_columns);
        let seed = split.seed.or(request.seed).unwrap_or(0);
        let splitter = RowSplitter::new(table, &target_columns, &split, copy_clusters, seed)?;
        let mut previous_usages = find_previous_usages(context, split.by.get_group_column())?;
        if !copy_clusters.is_empty() {
            broadcast_cluster_maximum(&mut previous_usages, copy_clusters);
        }
        let splits = splitter.assign_splits(&split, &|row| previous_usages[row as usize]);
        if warm_start
            .as_ref()
            .is_some_and(|warm_start| warm_start.record.as_ref().is_none_or(|record| record.is_incomplete))
        {
            let detail = "The rows that the earlier model trained on are unknown, so the job could not check that they stay out of validation and test.";
            warnings.push(Warning::new("overlap_unchecked", detail));
        }
        for (name, fraction, rows) in [
            ("validation", split.validation, splits.select_validation_rows()),
            ("test", split.test, splits.select_rows(|role| role == SplitRole::Test)),
        ] {
            if fraction > 0.0 && rows.is_empty() {
                let cause = if previous_usages.iter().any(|&usage| usage != RowUsage::Unseen) {
                    ", as the earlier model has seen those that it would take"
                } else {
                    ""
                };
                warnings.push(Warning::new("empty_part", format!("The split leaves no rows for {name}{cause}.")));
            }
        }
        let is_all_seen =
            || splits.select_training_rows().iter().all(|&row| previous_usages[row as usize] == RowUsage::Trained);
        if split.validation == 0.0 && automatic && is_all_seen() {
            let detail = "The folds have no rows for validation, as the earlier model trained on all of them.";
            warnings.push(Warning::new("empty_part", detail));
        }
        if task == TaskKind::Classification && head.is_none() {
            let absent = target_columns
                .classes
                .iter()
                .zip(target_columns.compute_means(&splits.select_training_rows()))
                .find(|&(_, fraction)| fraction == 0.0);
            warnings.extend(absent.map(|(class, _)| {
                Warning::new(
                    "untrained_class",
                    format!("The split leaves no training rows of the class {}.", format_excerpt(class)),
                )
            }));
        }
        Ok(Self {
            targets,
            kind,
            target_columns,
            splitter,
            split,
            splits: Arc::new(splits),
            refit: request.refit.unwrap_or(automatic && !context.is_legacy_job),
            copy_fraction,
            clusters,
            previous_usages,
            warnings,
        })
    }

    /// Whether the warm-start model trained on `row`, which therefore cannot be held out.
    pub fn was_trained(&self, row: u32) -> bool {
        self.previous_usages[row as usize] == RowUsage::Trained
    }

    /// Assigns each ensemble member a validation fold, unless `splits` already has validation rows.
    pub fn assign_folds(&self, splits: &Arc<SplitAssignment>, member_count: Option<usize>) -> Arc<SplitAssignment> {
        let Some(member_count) = member_count.filter(|_| {
            splits.select_validation_rows().is_empty()
                && splits.select_training_rows().len() >= MIN_RELIABLE_ROWS / 2
                && self.target_columns.rows.len() >= MIN_RELIABLE_ROWS
                && !self.splitter.is_by_time()
        }) else {
            return splits.clone();
        };
        let mut fold_assignment = (**splits).clone();
        self.splitter.assign_folds(&mut fold_assignment, member_count.max(automatic::MIN_FOLDS));
        for (row, role) in fold_assignment.roles.iter_mut().enumerate() {
            let was_trained = self.was_trained(row as u32);
            if role.get_fold().is_some_and(|fold| fold >= member_count || was_trained) {
                *role = SplitRole::Train;
            }
        }
        // If all rows are in one group, member 0 would have no training rows.
        if fold_assignment.roles.iter().any(|&role| matches!(role, SplitRole::Train | SplitRole::Fold(1..))) {
            Arc::new(fold_assignment)
        } else {
            splits.clone()
        }
    }
}
