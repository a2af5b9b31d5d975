//! Decomposes a job into training runs, and aggregates their results.
//!
//! A job has up to three stages: its initial runs, the runs of its follow-up fits, and the aggregation. The runs of a
//! stage are independent of each other.

mod assembly;
pub(crate) mod automatic;
mod auxiliary;
mod conformal;
mod cross_fit;
mod cross_validation;
mod curve;
pub(crate) mod ensemble;
mod features;
pub(crate) mod fit;
mod follow_up;
mod memory;
pub(crate) mod plan;
pub(crate) mod probe;
pub(crate) mod report;
pub(crate) mod resolve;
pub(crate) mod results;
mod split_choice;
mod sweep;
pub(crate) mod training_data;
pub(crate) mod warm_start;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tables::{DataError, Result, Warning};
use utoipa::ToSchema;

use self::assembly::TrainedFit;
use self::fit::{EncodedTable, FitSpec, FitTrainingContext};
use self::follow_up::FollowUp;
use self::plan::{JobContext, TrainConfig};
use self::report::TrainedModel;
use self::results::{StudyResult, SweepOutcome, SweepResult};
use self::training_data::TrainingData;
use crate::config::{BatchSize, FloatPrecision, JobRequest, ValueBounds, check_minimum, reject_inapplicable_field};
use crate::inspect::gradient_check::{GradientCheck, GradientCheckResult, MULTIPLY_ADD_BUDGET};
use crate::network::train::{RunResult, TrainObserver};
use crate::random::{RngStream, create_rng, sample_rows};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JobKind {
    Train,
    GradientCheck,
    LearningCurve,
    Sweep,
    CrossValidate,
}

/// A validated job request.
pub struct JobPlan {
    context: JobContext,
    training_data: TrainingData,
    fits: Vec<FitSpec>,
    /// The fit index and member index of each initial run.
    runs: Vec<(usize, usize)>,
    follow_ups: Vec<FollowUp>,
    /// The follow-up index and member index of each follow-up run. These runs are numbered after the initial runs.
    follow_up_runs: Vec<(usize, usize)>,
    settings: Value,
    /// The most recently encoded table and its fit. Fits that share an encoding are adjacent.
    encoded: Mutex<Option<(FitSpec, Arc<EncodedTable>)>>,
    selected: Mutex<Option<Arc<SelectedFit>>>,
    data_warnings: Mutex<Option<Vec<Warning>>>,
}

pub struct JobResult {
    result: StudyResult,
    /// The model to publish.
    pub model: Option<TrainedModel>,
}

impl JobResult {
    /// The `result` field of the job.
    pub fn to_json(&self) -> Value {
        json!(self.result)
    }
}

/// The fit that a job publishes and that its follow-up fits repeat.
struct SelectedFit {
    index: usize,
    trained: TrainedFit,
    sweep: Option<SweepOutcome>,
}

/// Loads the result of the run with the given index.
pub type RunResultLoader<'a> = &'a mut dyn FnMut(usize) -> Result<RunResult>;

/// The `FitSpec` list of a job, and the resolved settings that reproduce the job.
struct StudyPlan {
    training_data: TrainingData,
    fits: Vec<FitSpec>,
    settings: Value,
}

impl StudyPlan {
    fn plan_single_fit(kind: JobKind, request: &JobRequest, context: &JobContext) -> Result<Self> {
        let training_data = TrainingData::new(kind, request, context)?;
        let config = Arc::new(TrainConfig::new(request, context, &training_data, &training_data.splits)?);
        Ok(Self {
            settings: json!(config.settings),
            fits: vec![FitSpec::new(config, &training_data, &training_data.splits)],
            training_data,
        })
    }

    fn plan_gradient_check(mut request: JobRequest, context: &JobContext) -> Result<Self> {
        const MAX_ROWS: usize = 1024;
        let row_count = check_minimum(
            1,
            "rows",
            request.rows.unwrap_or(if request.batch_size == Some(BatchSize::Rows(1)) { 1 } else { 16 }),
        )?;
        if row_count > MAX_ROWS {
            return Err(DataError::new_invalid_value(
                "rows",
                format!("A gradient check takes at most {MAX_ROWS} rows."),
            ));
        }
        request.precision =
            request.precision.filter(|&precision| precision == FloatPrecision::Bf16).or(Some(FloatPrecision::F32));
        request.batch_size = Some(BatchSize::Rows(row_count));
        let mut study_plan = Self::plan_single_fit(JobKind::GradientCheck, &request, context)?;
        study_plan.settings["rows"] = row_count.into();
        study_plan.settings["epsilon"] =
            ValueBounds::Positive.check_value("epsilon", request.epsilon.unwrap_or(1e-4))?.into();
        Ok(study_plan)
    }
}

fn check_run_count(run_count: usize, context: &JobContext, field: &str) -> Result<()> {
    if run_count > context.limits.max_runs {
        Err(DataError::new_over_limit("the runs of a job", context.limits.max_runs, "max-runs").with_field(field))
    } else {
        Ok(())
    }
}

impl JobPlan {
    /// Validates `request` and builds the job plan, without running any training.
    pub fn new(kind: JobKind, request: JobRequest, context: JobContext) -> Result<Self> {
        for (field, is_present, applicable_kind, name) in [
            ("epsilon", request.epsilon.is_some(), JobKind::GradientCheck, "a gradient check"),
            ("rows", request.rows.is_some(), JobKind::GradientCheck, "a gradient check"),
            ("sizes", request.sizes.is_some(), JobKind::LearningCurve, "a learning curve"),
            ("repeats", request.repeats.is_some(), JobKind::LearningCurve, "a learning curve"),
            ("grid", request.grid.is_some(), JobKind::Sweep, "a sweep"),
            ("trials", request.trials.is_some(), JobKind::Sweep, "a sweep"),
            ("folds", request.folds.is_some(), JobKind::CrossValidate, "a cross-validation"),
        ] {
            reject_inapplicable_field(is_present && applicable_kind != kind, field, name)?;
        }
        let study_plan = match kind {
            JobKind::Train => StudyPlan::plan_single_fit(kind, &request, &context)?,
            JobKind::GradientCheck => StudyPlan::plan_gradient_check(request, &context)?,
            JobKind::LearningCurve => curve::plan_learning_curve(request, &context)?,
            JobKind::Sweep => sweep::plan_sweep(request, &context)?,
            JobKind::CrossValidate => cross_validation::plan_cross_validation(request, &context)?,
        };
        check_run_count(study_plan.fits.iter().map(FitSpec::get_member_count).sum(), &context, "members")?;
        let follow_ups = follow_up::plan_follow_ups(&study_plan, &context)?;
        let follow_up_runs: Vec<_> = (follow_ups.iter().enumerate())
            .flat_map(|(index, follow_up)| (0..follow_up.parent_members.len()).map(move |member| (index, member)))
            .collect();
        let StudyPlan { training_data, mut fits, settings } = study_plan;
        fits.iter_mut().for_each(|fit| fit.follow_up_run_count = follow_up_runs.len());
        fits.iter().try_for_each(|fit| fit.check_explicit_weights(&context, &training_data))?;
        let runs = fits
            .iter()
            .enumerate()
            .filter(|_| kind != JobKind::GradientCheck)
            .flat_map(|(index, fit)| (0..fit.get_member_count()).map(move |member| (index, member)))
            .collect();
        let job_plan = Self {
            context,
            training_data,
            fits,
            runs,
            follow_ups,
            follow_up_runs,
            settings,
            encoded: Mutex::default(),
            selected: Mutex::default(),
            data_warnings: Mutex::default(),
        };
        job_plan.check_memory().map(|()| job_plan)
    }

    /// The resolved settings, as a request that reproduces the job.
    pub fn get_settings(&self) -> &Value {
        &self.settings
    }

    /// Returns the job's warnings. Feature warnings are included only after the table has been encoded.
    pub fn collect_warnings(&self) -> Vec<Warning> {
        let data_warnings = self.data_warnings.lock().unwrap_or_else(PoisonError::into_inner);
        self.training_data
            .warnings
            .iter()
            .chain(&self.fits[0].config.warnings)
            .chain(data_warnings.iter().flatten())
            .cloned()
            .collect()
    }

    pub fn count_runs(&self) -> usize {
        self.runs.len() + self.follow_up_runs.len()
    }

    pub fn count_initial_runs(&self) -> usize {
        self.runs.len()
    }

    /// Returns the runs of the stage after that of `run_index`. The range is empty if the aggregation is next.
    pub fn list_next_runs(&self, run_index: usize) -> Range<usize> {
        if run_index < self.runs.len() { self.runs.len()..self.count_runs() } else { 0..0 }
    }

    fn get_first_run(&self, fit_index: usize) -> usize {
        self.runs.partition_point(|&(other, _)| other < fit_index)
    }

    fn prepare_fit<'a>(&'a self, fit: &'a FitSpec, observer: TrainObserver) -> Result<FitTrainingContext<'a>> {
        let mut cached = self.encoded.lock().unwrap_or_else(PoisonError::into_inner);
        let encoded = match cached.take().filter(|(other, _)| fit.has_same_encoding(other)) {
            Some((_, encoded)) => encoded,
            None => Arc::new(fit.encode_table(&self.context, &self.training_data, observer)?),
        };
        *cached = Some((fit.clone(), encoded.clone()));
        drop(cached);
        self.data_warnings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(|| encoded.warnings.clone());
        fit.prepare_fit(&self.context, &self.training_data, encoded)
    }

    /// Executes one run, resuming from `checkpoint` if given. The runs of a stage may execute in any order, in
    /// parallel, or on different machines. A follow-up run calls `load_result` for the initial runs.
    pub fn execute_run(
        &self,
        run_index: usize,
        checkpoint: Option<Vec<u8>>,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<RunResult> {
        let (fit, member) = match self.runs.get(run_index) {
            Some(&(index, member)) => (self.fits[index].clone(), member),
            None => {
                let (index, member) = self.follow_up_runs[run_index - self.runs.len()];
                (self.create_follow_up_fit(index, &*self.select_fit(load_result, observer)?), member)
            }
        };
        if member >= fit.get_member_count() {
            return Ok(RunResult { summary: Err("The best trial has fewer members.".into()), values: Vec::new() });
        }
        let prepared = self.prepare_fit(&fit, observer)?;
        let (training, validation) = fit.select_member_rows(member);
        let run = prepared.create_run(member, &training, &validation);
        match run.train_network(prepared.create_initial_network(member), checkpoint, observer) {
            // A diverged trial or follow-up need not fail the job, so the aggregation handles it.
            Err(error)
                if error.is_divergence() && (self.training_data.kind == JobKind::Sweep || fit.parent.is_some()) =>
            {
                Ok(RunResult { summary: Err(error.detail), values: Vec::new() })
            }
            result => result,
        }
    }

    pub fn aggregate_runs(&self, load_result: RunResultLoader, observer: TrainObserver) -> Result<JobResult> {
        let result = match self.training_data.kind {
            JobKind::Train | JobKind::Sweep => {
                let selected = self.select_fit(load_result, observer)?;
                let (training, model) = self.report_model(&selected, load_result, observer)?;
                let result = match selected.sweep.clone() {
                    Some(outcome) => StudyResult::Sweep(Box::new(SweepResult { training, outcome })),
                    None => StudyResult::Training(Box::new(training)),
                };
                return Ok(JobResult { result, model: Some(model) });
            }
            JobKind::GradientCheck => StudyResult::GradientCheck(self.check_gradients(observer)?),
            JobKind::LearningCurve => {
                StudyResult::LearningCurve(Box::new(curve::aggregate_curve(self, load_result, observer)?))
            }
            JobKind::CrossValidate => {
                StudyResult::CrossValidation(Box::new(cross_validation::aggregate_folds(self, load_result, observer)?))
            }
        };
        Ok(JobResult { result, model: None })
    }

    /// Returns the best trial of a sweep, or else the last fit. The result is cached for the job's later stages.
    fn select_fit(&self, load_result: RunResultLoader, observer: TrainObserver) -> Result<Arc<SelectedFit>> {
        let mut cached = self.selected.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(selected) = &*cached {
            return Ok(selected.clone());
        }
        let selected = if self.training_data.kind == JobKind::Sweep {
            sweep::select_trial(self, load_result, observer)?
        } else {
            let index = self.fits.len() - 1;
            SelectedFit { index, trained: self.assemble_fit(index, load_result, observer)?.1, sweep: None }
        };
        Ok(cached.insert(Arc::new(selected)).clone())
    }

    fn assemble_fit(
        &self,
        index: usize,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<(FitTrainingContext<'_>, TrainedFit)> {
        let (prepared, first_run) = (self.prepare_fit(&self.fits[index], observer)?, self.get_first_run(index));
        let trained = prepared.assemble_model(|member| load_result(first_run + member), observer)?;
        Ok((prepared, trained))
    }

    fn create_follow_up_fit(&self, index: usize, selected: &SelectedFit) -> FitSpec {
        self.follow_ups[index].create_fit(&self.fits[selected.index], &selected.trained)
    }

    fn assemble_follow_up(
        &self,
        index: usize,
        prepared: &FitTrainingContext,
        load_result: RunResultLoader,
        observer: TrainObserver,
    ) -> Result<TrainedFit> {
        let first_run = self.runs.len() + self.follow_up_runs.partition_point(|&(other, _)| other < index);
        prepared.assemble_model(|member| load_result(first_run + member), observer)
    }

    fn check_gradients(&self, observer: TrainObserver) -> Result<GradientCheckResult> {
        let prepared = self.prepare_fit(&self.fits[0], observer)?;
        let (settings, training) = (&prepared.fit.config.settings, prepared.fit.select_member_rows(0).0);
        let rows = sample_rows(
            &training,
            settings.batch_size.resolve_row_count(training.len()),
            &mut create_rng(settings.seed, RngStream::Subset, 0),
        );
        let run = prepared.create_run(0, &rows, &[]);
        let check = GradientCheck {
            head: &prepared.head,
            examples: &run.examples,
            rows: &rows,
            l2: (settings.l2 / training.len() as f64) as f32,
            epsilon: self.settings["epsilon"].as_f64().unwrap_or_default(),
            bf16: settings.precision == FloatPrecision::Bf16,
            seed: settings.seed,
            budget: MULTIPLY_ADD_BUDGET,
        };
        check.run_gradient_check(run.create_trainer(prepared.create_initial_network(0)), observer)
    }
}
