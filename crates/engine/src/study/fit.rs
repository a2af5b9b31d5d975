//! Trains one model from a configuration and a split assignment: table encoding and run initialization.

use std::sync::Arc;

use kernels::{InputMatrix, Network, NetworkShape, TrainingExamples, TrainingTargets};
use rand::Rng;
use serde_json::{Map, Value};
use tables::{Result, Warning};

use super::plan::{JobContext, TrainConfig};
use super::training_data::TrainingData;
use super::{automatic, ensemble};
use crate::config::{InitKind, LayerFile, OutputActivation, ScalingMethod};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::encoding::FeatureEncoding;
use crate::data::leakage;
use crate::data::row_weights::compute_class_weights;
use crate::data::split::{SplitAssignment, SplitRole};
use crate::data::targets::TargetColumns;
use crate::network::head::OutputHead;
use crate::network::init::{apply_data_dependent_init, create_initial_params};
use crate::network::train::{TrainObserver, TrainingRun, check_cancelled};
use crate::random::{RngStream, create_rng, sample_rows};

const MAX_DATA_WARNINGS: usize = 10;

#[derive(Clone)]
pub(crate) struct FitSpec {
    pub config: Arc<TrainConfig>,
    pub splits: Arc<SplitAssignment>,
    /// For a learning curve: the training subset's row count and the repeat index that seeds its sampling.
    pub subset: Option<(usize, usize)>,
    /// For a sweep: this trial's value on each axis.
    pub varied: Map<String, Value>,
    /// For a follow-up fit: what it takes from the selected model.
    pub parent: Option<ParentFit>,
    /// The number of follow-up runs of the job, which share its time budget.
    pub follow_up_run_count: usize,
}

/// The choices that validation rows made for the selected model. A follow-up fit repeats them on other rows.
#[derive(Clone)]
pub(crate) struct ParentFit {
    pub splits: Arc<SplitAssignment>,
    pub head: OutputHead,
    pub temperature: Option<f64>,
    /// The last epoch of each member of the follow-up fit.
    pub last_epochs: Vec<usize>,
    /// The member count of the selected model.
    pub member_count: usize,
}

/// A table encoded as network inputs.
pub(crate) struct EncodedTable {
    pub encoding: FeatureEncoding,
    pub inputs: InputMatrix,
    pub warnings: Vec<Warning>,
    /// The duration of the encoding, in seconds.
    seconds: f64,
}

/// A `FitSpec` and its encoded table, from which the training runs of one model are created.
pub(crate) struct FitTrainingContext<'a> {
    pub fit: &'a FitSpec,
    pub context: &'a JobContext,
    pub training_data: &'a TrainingData,
    pub encoded: Arc<EncodedTable>,
    pub head: OutputHead,
    targets: TrainingTargets,
    pub weights: Option<Vec<f32>>,
}

impl FitSpec {
    pub fn new(config: Arc<TrainConfig>, training_data: &TrainingData, splits: &Arc<SplitAssignment>) -> Self {
        let splits = training_data.assign_folds(splits, config.settings.members);
        Self { config, splits, subset: None, varied: Map::new(), parent: None, follow_up_run_count: 0 }
    }

    pub fn get_member_count(&self) -> usize {
        self.parent.as_ref().map_or(self.config.settings.members.unwrap_or(1), |parent| parent.last_epochs.len())
    }

    /// Returns true if `self` and `other` produce identical feature encodings of the table.
    pub fn has_same_encoding(&self, other: &Self) -> bool {
        let (config, other_config) = (&self.config, &other.config);
        config.columns == other_config.columns
            && config.settings.scaling == other_config.settings.scaling
            && config.settings.embeddings == other_config.settings.embeddings
            && self.splits == other.splits
    }

    pub fn fit_encoding(
        &self,
        context: &JobContext,
        training_data: &TrainingData,
        warnings: &mut Vec<Warning>,
        observer: TrainObserver,
    ) -> Result<FeatureEncoding> {
        let (settings, training) = (&self.config.settings, self.splits.select_training_rows());
        let mut fitted = FeatureEncoding::fit_table(
            &context.table,
            &self.config.columns,
            &training,
            settings.scaling.unwrap_or(ScalingMethod::None),
            &mut |column, values| {
                if self.parent.is_none() && warnings.len() < MAX_DATA_WARNINGS {
                    warnings.extend(leakage::detect_target_leak(
                        column,
                        values,
                        &training_data.target_columns,
                        &training,
                    ));
                }
                check_cancelled(observer)
            },
        )?;
        let Some(warm_start) = &context.warm_start else {
            if settings.embeddings && !context.is_legacy_job {
                fitted.embed_date_cycles();
            }
            return Ok(FeatureEncoding { embedded: settings.embeddings, ..fitted });
        };
        let mut inherited = warm_start.model.encoding.clone();
        for ((feature, refitted), &column) in
            inherited.features.iter_mut().zip(&fitted.features).zip(&self.config.columns)
        {
            feature.copy_histogram(refitted);
            feature.add_sentinel_markers(&context.table.columns[column]);
        }
        Ok(inherited)
    }

    pub fn encode_table(
        &self,
        context: &JobContext,
        training_data: &TrainingData,
        observer: TrainObserver,
    ) -> Result<EncodedTable> {
        let (mut warnings, mut input_warnings, started) = (Vec::new(), Vec::new(), std::time::Instant::now());
        let encoding = self.fit_encoding(context, training_data, &mut warnings, observer)?;
        // The embedding sizes are known only after the encoding is fitted.
        context.limits.check_parameter_count(&self.create_shape(&encoding, training_data), self.get_member_count())?;
        let inputs = encoding.encode_table(&context.table, None, &mut input_warnings, &|| check_cancelled(observer))?;
        // Unseen values are expected in held-out rows, so `input_warnings` are reported only for a warm start.
        warnings.extend(input_warnings.into_iter().filter(|_| context.warm_start.is_some()).take(MAX_DATA_WARNINGS));
        Ok(EncodedTable { encoding, inputs, warnings, seconds: started.elapsed().as_secs_f64() })
    }

    pub fn create_shape(&self, encoding: &FeatureEncoding, training_data: &TrainingData) -> NetworkShape {
        let settings = &self.config.settings;
        NetworkShape {
            learning_rate_factors: settings.automatic.then_some(automatic::LEARNING_RATE_FACTORS),
            ..encoding.build_shape(
                settings.input_dropout,
                &settings.hidden,
                training_data.target_columns.count_outputs() - usize::from(settings.has_single_output),
            )
        }
    }

    /// Checks the sizes of `init.layers`, which depend on the encoding.
    pub fn check_explicit_weights(&self, context: &JobContext, training_data: &TrainingData) -> Result<()> {
        let Some(layers) = self.config.settings.init.as_ref().and_then(|init| init.layers.as_ref()) else {
            return Ok(());
        };
        let encoding = self.fit_encoding(context, training_data, &mut Vec::new(), &|_| true)?;
        LayerFile::validate_layers(layers, &self.create_shape(&encoding, training_data), "init.layers")
    }

    /// Returns the training rows and the validation rows of `member`.
    pub fn select_member_rows(&self, member: usize) -> (Vec<u32>, Vec<u32>) {
        let member_fold = SplitRole::Fold(member as u8);
        let mut training = self
            .splits
            .select_rows(|role| matches!(role, SplitRole::Train | SplitRole::Fold(_)) && role != member_fold);
        if let Some((size, repeat_index)) = self.subset {
            training = sample_rows(
                &training,
                size,
                &mut create_rng(self.config.settings.seed, RngStream::Subset, repeat_index),
            );
        }
        (training, self.splits.select_rows(|role| role == SplitRole::Validation || role == member_fold))
    }

    fn create_head(
        &self,
        context: &JobContext,
        target_columns: &TargetColumns,
        encoding: &FeatureEncoding,
        training: &[u32],
    ) -> OutputHead {
        let settings = &self.config.settings;
        let mut head = OutputHead::from_training_targets(settings, target_columns, training);
        if let Some(warm_start) = &context.warm_start {
            head = OutputHead { loss: head.loss, baseline: head.baseline, ..warm_start.model.head.clone() };
        }
        if let Some((positive, features)) = &context.previous {
            let known: foldhash::HashSet<&str> = features.iter().map(String::as_str).collect();
            let has_same_features =
                known.len() == encoding.features.len() && encoding.iter_names().all(|name| known.contains(name));
            if has_same_features && head.positive.is_some() && head.classes.contains(positive) {
                head.positive = Some(positive.clone());
            }
        }
        // A few rows, or weights for a hand calculation, do not show that a target cannot be negative.
        let can_clamp = settings.output == OutputActivation::Linear
            && settings.init.as_ref().is_none_or(|init| init.kind != InitKind::Given);
        let is_non_negative = |output: usize| {
            let has_evidence = match &context.warm_start {
                Some(warm_start) => warm_start.model.head.get_minimum(output) == 0.0,
                None => target_columns.rows.len() >= MIN_RELIABLE_ROWS,
            };
            can_clamp
                && has_evidence
                && target_columns.rows.iter().all(|&row| target_columns.get_value(row, output) >= 0.0)
        };
        head.non_negative = (0..head.target_scales.len()).map(is_non_negative).collect();
        if !head.non_negative.contains(&true) {
            head.non_negative.clear();
        }
        head
    }

    pub fn prepare_fit<'a>(
        &'a self,
        context: &'a JobContext,
        training_data: &'a TrainingData,
        encoded: Arc<EncodedTable>,
    ) -> Result<FitTrainingContext<'a>> {
        // A follow-up fit keeps its parent's class weights, so that their logits have the same correction.
        let splits = self.parent.as_ref().map_or(&self.splits, |parent| &parent.splits);
        let (target_columns, training) = (&training_data.target_columns, splits.select_training_rows());
        let mut head = match &self.parent {
            Some(parent) => parent.head.clone(),
            None => self.create_head(context, target_columns, &encoded.encoding, &training),
        };
        let class_weight = self.config.settings.class_weight.as_ref();
        head.class_weights =
            class_weight.map_or(Ok(Vec::new()), |weights| compute_class_weights(weights, target_columns, &training))?;
        let weights = self.config.compute_row_weights(&context.table, target_columns, &training)?;
        Ok(FitTrainingContext {
            fit: self,
            context,
            training_data,
            encoded,
            targets: head.encode_targets(target_columns),
            head,
            weights,
        })
    }
}

impl FitTrainingContext<'_> {
    pub fn derive_seed(&self, member: usize) -> u64 {
        let repeat_index = member + self.fit.subset.map_or(0, |(_, repeat_index)| repeat_index);
        if repeat_index == 0 {
            self.fit.config.settings.seed
        } else {
            create_rng(self.fit.config.settings.seed, RngStream::Member, repeat_index).next_u64()
        }
    }

    pub fn create_initial_network(&self, member: usize) -> Network {
        let settings = &self.fit.config.settings;
        let shape = self.fit.create_shape(&self.encoded.encoding, self.training_data);
        let values = match (&self.context.warm_start, &settings.init) {
            (Some(warm_start), _) => warm_start.model.members[member].clone(),
            (None, init) => {
                let init = init.as_ref().expect("a fresh start has an init");
                let training = self.fit.select_member_rows(member).0;
                let mut values = create_initial_params(
                    &shape,
                    &settings.hidden,
                    init,
                    automatic::compute_frequency_ratio(settings.task, training.len()),
                    self.derive_seed(member),
                );
                if init.kind == InitKind::OnData {
                    apply_data_dependent_init(
                        &mut values,
                        &shape,
                        &self.encoded.inputs,
                        &training,
                        self.derive_seed(member),
                        self.context.instructions,
                    );
                }
                values
            }
        };
        Network::new(self.context.instructions, shape, &values)
    }

    pub fn create_run<'r>(&'r self, member: usize, training: &'r [u32], validation: &'r [u32]) -> TrainingRun<'r> {
        // Runs execute in `rounds` sequential groups. 8% of the time budget is reserved for scoring and storage.
        let (settings, parent) = (&self.fit.config.settings, self.fit.parent.as_ref());
        let stage_sizes =
            [parent.map_or(self.fit.get_member_count(), |parent| parent.member_count), self.fit.follow_up_run_count];
        let rounds = stage_sizes.iter().map(|size| size.div_ceil(kernels::count_cores())).sum::<usize>() as f64;
        let seconds = settings.stop.seconds.map(|budget| {
            if settings.automatic { (0.92 * budget - self.encoded.seconds).max(budget / 4.0) / rounds } else { budget }
        });
        let examples =
            TrainingExamples { inputs: &self.encoded.inputs, targets: &self.targets, weights: self.weights.as_deref() };
        // If every validation weight is 0, the validation loss cannot rank epochs.
        let has_positive_weight =
            self.weights.as_ref().is_none_or(|weights| validation.iter().any(|&row| weights[row as usize] > 0.0));
        let validation = if has_positive_weight { validation } else { &[] };
        TrainingRun {
            settings,
            objective: self.head.get_objective(),
            examples,
            training_rows: training,
            validation_rows: validation,
            seed: self.derive_seed(member),
            time_budget_seconds: seconds,
            candidate_epochs: ensemble::list_candidate_epochs(self.fit),
            last_epoch: parent.map_or(settings.epochs, |parent| parent.last_epochs[member]),
        }
    }
}
