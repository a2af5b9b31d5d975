//! Default hyperparameters of the automatic network, derived from the table's size and kind.
//!
//! The network follows RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), and is trained as a fold ensemble.

mod capacity;

use kernels::LearningRateFactors;

pub(crate) use self::capacity::ModelCapacity;
use super::plan::JobContext;
use super::resolve::DataSummary;
use crate::config::optimizer::OptimizerKind;
use crate::config::*;

/// The minimum fold count, so that each member holds out at most a fifth of the rows for any member count.
pub(crate) const MIN_FOLDS: usize = 5;
/// Learning rate multipliers, relative to the rate of a layer with 256 inputs.
pub(crate) const LEARNING_RATE_FACTORS: LearningRateFactors =
    LearningRateFactors { fan_in: 256.0, bias_and_slope: 1.6, embedding: [96.0, 3.0, 16.0] };
/// The maximum feature count for embeddings, which make the first layer up to eight times as wide.
const MAX_EMBEDDED_FEATURES: usize = 256;
/// The minimum batch size for Muon, whose cost per step does not decrease with the batch size.
const MIN_MUON_BATCH_SIZE: usize = 32;
/// The row count per member above which the epoch count and the weight decay decrease.
const REFERENCE_ROW_COUNT: f64 = 16_000.0;
/// The factor by which fine-tuning reduces the learning rate.
const FINE_TUNING_RATE_FACTOR: f64 = 0.25;

/// The ratio of the highest to the lowest initial frequency of a numeric embedding. High frequencies resolve sharp
/// thresholds, but overfit if `row_count` is low. A regression target has more information per row than a class label.
pub(crate) fn compute_frequency_ratio(task: TaskKind, row_count: usize) -> f32 {
    if task == TaskKind::Regression { 30.0 } else { (row_count as f32 / 500.0).powf(1.5).clamp(1.0, 30.0) }
}

/// Returns `request` with the automatic network's default for every unset field.
pub(crate) fn apply_defaults(request: &JobRequest, summary: &DataSummary, context: &JobContext) -> JobRequest {
    let mut filled = request.clone();
    if summary.is_uniform {
        apply_image_defaults(&mut filled, summary, context);
    } else {
        apply_table_defaults(&mut filled, summary, context);
    }
    filled
}

fn apply_table_defaults(request: &mut JobRequest, summary: &DataSummary, context: &JobContext) {
    const MIN_STEP_COUNT: usize = 400;
    const MIN_PATIENCE_STEP_COUNT: usize = 70;
    let row_count = count_member_rows(summary.training_row_count);
    let is_regression = summary.task == TaskKind::Regression;

    let max_batch_size = if row_count >= 1 << 19 { 1024 } else { 512 };
    let default_batch_size = (row_count / 4).next_power_of_two().clamp(64, max_batch_size);
    let batch_size = request.batch_size.get_or_insert(BatchSize::Rows(default_batch_size)).resolve_row_count(row_count);
    let steps_per_epoch = row_count.div_ceil(default_batch_size).max(1);

    // A request that fixes `epochs` or keeps the last epoch trains for every epoch.
    let stop = request.stop.get_or_insert_default();
    if summary.has_validation
        && request.epochs.or(stop.patience).is_none()
        && request.keep != Some(EpochSelection::Last)
    {
        stop.patience = Some((MIN_PATIENCE_STEP_COUNT / steps_per_epoch).max(6));
        stop.relative_patience.get_or_insert(0.6);
    }
    let epoch_count = scale_epoch_count(summary.capacity.epoch_count, row_count);
    request.epochs.get_or_insert(epoch_count.max(MIN_STEP_COUNT / steps_per_epoch));
    request.schedule.get_or_insert(LearningRateSchedule::WarmupCosine);

    let default_kind =
        if batch_size >= MIN_MUON_BATCH_SIZE.min(row_count) { OptimizerKind::Muon } else { OptimizerKind::Adam };
    let is_muon = *request.optimizer.get_or_insert_default().kind.get_or_insert(default_kind) == OptimizerKind::Muon;
    request.weight_averaging.get_or_insert(is_muon);
    // Muon's step size does not shrink near a minimum. A table with few features reaches its minimum within a few
    // epochs, so at the full rate it would stop early with the error of that step size.
    let narrow_table_factor = (summary.feature_count as f64 / 5.0).min(1.0).powf(0.75);
    // A large table needs less regularization. At full strength, the decay of the input scales would also suppress
    // features that matter only through interactions.
    let large_table_factor = compute_large_table_factor(row_count);
    let (learning_rate, weight_decay) = match (is_muon, is_regression) {
        (true, true) => (0.018 * narrow_table_factor, 0.16 * large_table_factor),
        (true, false) => (0.01 * narrow_table_factor, 0.15 * large_table_factor),
        (false, true) => (0.0125, 0.32),
        (false, false) => (0.0025, 0.32),
    };
    apply_optimizer_defaults(request, context, learning_rate, weight_decay);

    if context.warm_start.is_none() {
        let layer = HiddenLayer {
            units: summary.capacity.unit_count,
            activation: if is_regression { Activation::Mish } else { Activation::Relu },
            blend: is_regression,
            dropout: 0.03,
            ..HiddenLayer::default()
        };
        request.hidden.get_or_insert_with(|| vec![layer; summary.capacity.layer_count]);
        request.scaling.get_or_insert(ScalingMethod::Ranked);
        request.embeddings.get_or_insert(summary.feature_count <= MAX_EMBEDDED_FEATURES);
    }
}

/// For images, and for tables whose columns share one scale.
fn apply_image_defaults(request: &mut JobRequest, summary: &DataSummary, context: &JobContext) {
    const MIN_STEP_COUNT: usize = 256;
    let row_count = count_member_rows(summary.training_row_count);
    let batch_size = match row_count {
        0..65_536 => (row_count / 24).next_power_of_two().clamp(16, 128),
        65_536..524_288 => 512,
        _ => 1024,
    };
    let steps_per_epoch = row_count.div_ceil(batch_size).max(1);
    request.batch_size.get_or_insert(BatchSize::Rows(batch_size));
    request.epochs.get_or_insert(scale_epoch_count(60, row_count).max(MIN_STEP_COUNT / steps_per_epoch));
    request.schedule.get_or_insert(LearningRateSchedule::Cosine);
    apply_optimizer_defaults(request, context, 0.0015, 0.1);
    if request.stop.is_none_or(|stop| stop.patience.is_none()) {
        // On pixels, late epochs improve accuracy but increase overconfidence, which calibration then corrects.
        request.keep.get_or_insert(EpochSelection::Last);
    }
    if context.warm_start.is_none() {
        let create_layer = |units| HiddenLayer { units, dropout: 0.25, ..HiddenLayer::default() };
        request.hidden.get_or_insert_with(|| [512, 256].map(create_layer).into());
        request.input_dropout = request.input_dropout.or(context.definition.input_dropout).or(Some(0.15));
        request.scaling.get_or_insert(ScalingMethod::Shared);
        request.embeddings.get_or_insert(false);
    }
}

/// SGD keeps its own defaults, since `learning_rate` and `weight_decay` are scaled for normalized updates.
fn apply_optimizer_defaults(request: &mut JobRequest, context: &JobContext, learning_rate: f64, weight_decay: f64) {
    let optimizer = request.optimizer.get_or_insert_default();
    if optimizer.kind != Some(OptimizerKind::Sgd) {
        let rate_factor = if context.warm_start.is_some() { FINE_TUNING_RATE_FACTOR } else { 1.0 };
        optimizer.learning_rate.get_or_insert(learning_rate * rate_factor);
        optimizer.beta2.get_or_insert(0.95);
        optimizer.weight_decay.get_or_insert(weight_decay);
    }
}

/// Estimates the number of rows that one member trains on.
fn count_member_rows(training_row_count: usize) -> usize {
    training_row_count * (MIN_FOLDS - 1) / MIN_FOLDS
}

fn compute_large_table_factor(row_count: usize) -> f64 {
    (REFERENCE_ROW_COUNT / row_count.max(1) as f64).min(1.0)
}

/// Reduces `epoch_count` for a `row_count` above `REFERENCE_ROW_COUNT`, in proportion to 1 / √`row_count`.
fn scale_epoch_count(epoch_count: usize, row_count: usize) -> usize {
    let factor = compute_large_table_factor(row_count).sqrt();
    ((epoch_count as f64 * factor) as usize).max(4)
}
