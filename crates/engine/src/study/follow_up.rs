//! Follow-up fits, which run after a job has selected its model. Each repeats that model's settings and epoch counts on
//! other training rows, so it needs no validation rows.

use std::ops::Range;
use std::sync::Arc;

use tables::Result;

use super::assembly::TrainedFit;
use super::fit::{FitSpec, ParentFit};
use super::plan::JobContext;
use super::training_data::{TrainingData, find_previous_usages};
use super::{JobKind, StudyPlan};
use crate::config::{SplitBy, SplitSettings, TrainSettings};
use crate::data::dependence::DependenceTest;
use crate::data::split::{RowSplitter, RowUsage, SplitAssignment, SplitRole};

/// The fold count for scoring new groups, and the maximum run count for scoring new groups or later dates.
const SCORING_RUN_COUNT: usize = 3;
const LATER_DATES_FRACTION: f64 = 0.2;

#[derive(PartialEq)]
pub(super) enum FollowUpPurpose {
    /// Trains the published model on the training and validation rows.
    Refit,
    /// Predicts test rows that were held out by this group or time column.
    Score(SplitBy),
}

pub(super) struct FollowUp {
    pub purpose: FollowUpPurpose,
    splits: Arc<SplitAssignment>,
    /// The members of the selected model whose epoch counts the members of this fit use.
    pub parent_members: Range<usize>,
}

impl FollowUp {
    /// Creates the fit that follows `parent_fit`, whose result is `parent`.
    pub fn create_fit(&self, parent_fit: &FitSpec, parent: &TrainedFit) -> FitSpec {
        let (model, member_count) = (&parent.predictor.model, parent.summaries.len());
        // The selected trial of a sweep may have fewer members than the follow-up has runs.
        let members = self.parent_members.clone().take(member_count);
        let last_epochs = members.map(|member| parent.summaries[member % member_count].kept_epoch).collect();
        let parent = ParentFit {
            splits: parent_fit.splits.clone(),
            head: model.head.clone(),
            temperature: model.temperature,
            last_epochs,
            member_count,
        };
        FitSpec { splits: self.splits.clone(), subset: None, parent: Some(parent), ..parent_fit.clone() }
    }
}

pub(super) fn plan_follow_ups(plan: &StudyPlan, context: &JobContext) -> Result<Vec<FollowUp>> {
    let StudyPlan { training_data, fits, .. } = plan;
    let has_scores =
        training_data.kind != JobKind::GradientCheck && fits[0].splits.roles.iter().any(|role| role.is_held_out());
    if !has_scores || context.is_legacy_job {
        return Ok(Vec::new());
    }
    let merge_role = |role: &SplitRole| match role {
        SplitRole::Train | SplitRole::Validation | SplitRole::Fold(_) => SplitRole::Train,
        SplitRole::Unused | SplitRole::Test => SplitRole::Unused,
    };
    let population = SplitAssignment { roles: training_data.splits.roles.iter().map(merge_role).collect() };
    let member_count = fits.iter().map(FitSpec::get_member_count).max().unwrap_or(1);
    let planner =
        FollowUpPlanner { context, training_data, population, run_count: member_count.min(SCORING_RUN_COUNT) };
    let mut follow_ups = planner.plan_scoring_fits(&fits[0].config.settings)?;
    if training_data.refit
        && matches!(training_data.kind, JobKind::Train | JobKind::Sweep)
        && fits.iter().any(|fit| fit.splits.has_validation_only_rows(fit.get_member_count()))
    {
        let splits = Arc::new(planner.population);
        follow_ups.push(FollowUp { purpose: FollowUpPurpose::Refit, splits, parent_members: 0..member_count });
    }
    Ok(follow_ups)
}

struct FollowUpPlanner<'a> {
    context: &'a JobContext,
    training_data: &'a TrainingData,
    /// Assigns `Train` to every row that a follow-up may use.
    population: SplitAssignment,
    run_count: usize,
}

impl FollowUpPlanner<'_> {
    /// Plans the fits for each kind of dependence between rows that the job's split ignores.
    fn plan_scoring_fits(&self, settings: &TrainSettings) -> Result<Vec<FollowUp>> {
        let TrainingData { targets, target_columns, split, clusters, .. } = self.training_data;
        let mut rows = self.population.select_training_rows();
        if split.by == SplitBy::Random {
            // Copies would make any column with many values appear to determine the target.
            let mut seen = foldhash::HashSet::default();
            rows.retain(|&row| seen.insert(clusters[row as usize]));
        }
        let (mut test, mut follow_ups) = (DependenceTest::new(&self.context.table, target_columns, &rows), Vec::new());
        let mut subject_column = split.by.get_group_column();
        if subject_column.is_none()
            && let Some(column) =
                test.find_subject_column(&targets.iter().chain(&settings.weight).collect::<Vec<_>>(), &settings.ignore)?
        {
            follow_ups = self.plan_new_groups(&column.name)?;
            subject_column = Some(&column.name);
        }
        if !matches!(split.by, SplitBy::Time(_))
            && let Some(column) = test.find_trend_column(subject_column)?
        {
            follow_ups.extend(self.plan_later_dates(&column.name)?);
        }
        Ok(follow_ups)
    }

    fn create_splitter(&self, by: &SplitBy) -> Result<RowSplitter> {
        let split = SplitSettings { by: by.clone(), allow_missing_times: true, ..self.training_data.split.clone() };
        RowSplitter::new(&self.context.table, &self.training_data.target_columns, &split, &[], split.seed.unwrap_or(0))
    }

    /// Returns `None` if `splits` has no training rows or no test rows.
    fn create_scoring_fit(by: &SplitBy, splits: SplitAssignment, parent_members: Range<usize>) -> Option<FollowUp> {
        let is_valid = splits.roles.contains(&SplitRole::Train) && splits.roles.contains(&SplitRole::Test);
        is_valid.then(|| FollowUp {
            purpose: FollowUpPurpose::Score(by.clone()),
            splits: Arc::new(splits),
            parent_members,
        })
    }

    /// Plans a single network per fold of groups. Each has its own encoding, in which the held-out groups are unknown.
    fn plan_new_groups(&self, column: &str) -> Result<Vec<FollowUp>> {
        let (by, mut folds) = (SplitBy::Group(column.into()), self.population.clone());
        self.create_splitter(&by)?.assign_folds(&mut folds, SCORING_RUN_COUNT);
        let usages = find_previous_usages(self.context, Some(column))?;
        let plan_fold = |held_out_fold: usize| {
            let select_role = |(&role, &usage): (&SplitRole, &RowUsage)| match role.get_fold() {
                Some(fold) if fold == held_out_fold && usage != RowUsage::Trained => SplitRole::Test,
                Some(_) => SplitRole::Train,
                None => role,
            };
            let splits = SplitAssignment { roles: folds.roles.iter().zip(&usages).map(select_role).collect() };
            Self::create_scoring_fit(&by, splits, held_out_fold..held_out_fold + 1)
        };
        Ok((0..self.run_count).filter_map(plan_fold).collect())
    }

    fn plan_later_dates(&self, column: &str) -> Result<Option<FollowUp>> {
        let (by, mut splits) = (SplitBy::Time(column.into()), self.population.clone());
        let must_train = |row| self.training_data.was_trained(row);
        self.create_splitter(&by)?.hold_out_rows(
            &mut splits,
            &self.population,
            SplitRole::Test,
            LATER_DATES_FRACTION,
            &must_train,
        );
        Ok(Self::create_scoring_fit(&by, splits, 0..self.run_count))
    }
}
