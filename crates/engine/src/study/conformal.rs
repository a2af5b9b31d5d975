//! Fits a regression's prediction intervals to the errors on its validation rows.

use kernels::{
    InferenceScratch, InputMatrix, InputSlot, LayerParams, Network, TrainingExamples, TrainingObjective,
    TrainingTargets,
};
use tables::{ColumnType, Result};

use super::auxiliary::{AuxiliaryTraining, train_auxiliary_network};
use super::fit::FitTrainingContext;
use crate::config::{LayerFile, SplitBy, WeightInit};
use crate::data::split::assign_cluster_folds;
use crate::model::Model;
use crate::model::intervals::{IntervalModel, TargetCalibration, compute_scale_factor};
use crate::network::init::create_initial_params;
use crate::network::train::{TrainObserver, TrainingRun};

const MAX_ROWS: usize = 16_384;
const MAX_STORED_SCORES: usize = 1000;
/// The bins of predicted values, each of which gets its own mean error.
const MAX_BIN_COUNT: usize = 8;
const MIN_BIN_SIZE: usize = 50;
/// The minimum row count of each half on which a scale network trains.
const MIN_HALF_SIZE: usize = 40;
const BATCH_SIZE: usize = 64;
const MAX_STEPS: usize = 800;
/// The multiply-add budget of a scale network. Wider inputs get fewer steps.
const MULTIPLY_ADD_BUDGET: usize = 200_000_000;
/// The maximum fraction of the squared error that is attributed to the variance between ensemble members.
const MAX_REMOVED_VARIANCE: f64 = 0.3;
/// The mean of √(error / mean error) for normally distributed errors.
const INITIAL_OUTPUT: f32 = 0.92;

/// Fits intervals to the `logits` of the validation `rows`. Returns `None` if the errors are not finite.
pub(super) fn fit_intervals(
    prepared: &FitTrainingContext,
    model: &Model,
    rows: &[u32],
    logits: &[f64],
    observer: TrainObserver,
) -> Result<Option<IntervalModel>> {
    let (target_count, all_predictions) = (prepared.head.count_outputs(), prepared.head.compute_predictions(logits));
    let (rows, predictions): (Vec<u32>, Vec<&[f64]>) =
        rows.iter().zip(all_predictions.chunks(target_count)).step_by(rows.len().div_ceil(MAX_ROWS)).unzip();
    // `relative_errors` has the shape (row count, target count).
    let (mut relative_errors, mut targets) = (vec![0.0; rows.len() * target_count], Vec::new());
    for target in 0..target_count {
        let create_pair = |(&row, predictions): (&u32, &&[f64])| {
            let actual = prepared.training_data.target_columns.get_value(row, target);
            [predictions[target], (predictions[target] - actual).abs()]
        };
        let pairs: Vec<[f64; 2]> = rows.iter().zip(&predictions).map(create_pair).collect();
        let calibration = TargetCalibration { errors: compute_binned_errors(pairs.clone()), scores: Vec::new() };
        for (index, [prediction, error]) in pairs.into_iter().enumerate() {
            relative_errors[index * target_count + target] = error / calibration.interpolate_error(prediction);
        }
        targets.push(calibration);
    }

    let (layers, outputs) = fit_scale_network(prepared, &rows, &relative_errors, observer)?
        .unwrap_or_else(|| (Vec::new(), vec![1.0; relative_errors.len()]));
    let member_variances = measure_member_variances(prepared, model, &rows);
    for (target, calibration) in targets.iter_mut().enumerate() {
        // An out-of-fold error is that of one member. Averaging removes most of the variance between the members.
        let (mut member_variance, mut squared_error) = (0.0, f64::MIN_POSITIVE);
        for (index, variances) in member_variances.chunks(target_count).enumerate() {
            let relative_spread =
                prepared.head.target_scales[target].spread / calibration.interpolate_error(predictions[index][target]);
            member_variance += variances[target] * relative_spread.powi(2);
            squared_error += relative_errors[index * target_count + target].powi(2);
        }
        let removed_fraction = (1.0 - 1.0 / model.members.len() as f64) * member_variance / squared_error;
        let ensemble_factor = (1.0 - removed_fraction.min(MAX_REMOVED_VARIANCE)).sqrt();
        let pairs = relative_errors.iter().zip(&outputs).skip(target).step_by(target_count);
        let mut scores: Vec<f32> =
            pairs.map(|(error, &output)| (ensemble_factor * error / compute_scale_factor(output)) as f32).collect();
        scores.sort_unstable_by(f32::total_cmp);
        let stored_count = scores.len().min(MAX_STORED_SCORES);
        calibration.scores =
            (1..=stored_count).map(|rank| scores[(rank * scores.len()).div_ceil(stored_count) - 1]).collect();
    }
    let intervals = IntervalModel { rows: rows.len(), targets, layers };
    Ok(intervals.validate_intervals(&prepared.encoded.encoding, target_count).is_ok().then_some(intervals))
}

/// For each of `rows` and each target, returns the variance of the outputs of the members that trained on the row, which
/// is a low estimate of the variance on a new row. The result is empty unless `model` is a fold ensemble.
fn measure_member_variances(prepared: &FitTrainingContext, model: &Model, rows: &[u32]) -> Vec<f64> {
    let (splits, target_count) = (&prepared.fit.splits, model.head.count_outputs());
    if !splits.has_folds() || model.members.len() < 3 {
        return Vec::new();
    }
    let compute_outputs = |params: &Vec<LayerParams>| {
        let mut outputs = vec![0.0; rows.len() * target_count];
        let network = Network::new(prepared.context.instructions, model.create_shape(), params);
        network.compute_logits(&prepared.encoded.inputs, rows, &mut InferenceScratch::default(), &mut outputs);
        outputs
    };
    let member_outputs: Vec<Vec<f32>> = model.members.iter().map(compute_outputs).collect();
    let compute_variance = |index: usize| {
        let fold = splits.roles[rows[index / target_count] as usize].get_fold();
        let trained = member_outputs.iter().enumerate().filter(|&(member, _)| Some(member) != fold);
        let values: Vec<f64> = trained.map(|(_, outputs)| outputs[index].into()).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64
    };
    (0..rows.len() * target_count).map(compute_variance).collect()
}

/// Sorts `pairs` of a prediction and its absolute error into bins of equal size, and returns each bin's means.
fn compute_binned_errors(mut pairs: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    let compute_mean =
        |pairs: &[[f64; 2]], field: usize| pairs.iter().map(|pair| pair[field] / pairs.len() as f64).sum::<f64>();
    // A bin without errors must not produce an infinite score for a neighbouring prediction.
    let min_error = (0.01 * compute_mean(&pairs, 1)).max(f64::MIN_POSITIVE);
    pairs.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let bin_count = (pairs.len() / MIN_BIN_SIZE).clamp(1, MAX_BIN_COUNT);
    let bins = pairs.chunks(pairs.len().div_ceil(bin_count));
    bins.map(|bin| [bin[bin.len() / 2][0], compute_mean(bin, 1).max(min_error)]).collect()
}

/// Trains a scale network on each half of `rows`, and predicts the other half with it. Returns the layers of the first
/// network and these out-of-fold outputs, or `None` if there are too few rows or training diverged.
fn fit_scale_network(
    prepared: &FitTrainingContext,
    rows: &[u32],
    relative_errors: &[f64],
    observer: TrainObserver,
) -> Result<Option<(Vec<LayerFile>, Vec<f32>)>> {
    let (seed, target_count) = (prepared.derive_seed(0), prepared.head.count_outputs());
    let folds = assign_cluster_folds(rows, &prepared.training_data.clusters, 2, seed);
    let halves =
        [0, 1].map(|half| (0..rows.len() as u32).filter(|&index| folds[index as usize] == half).collect::<Vec<_>>());
    if halves.iter().any(|half| half.len() < MIN_HALF_SIZE) {
        return Ok(None);
    }
    let shape = IntervalModel::create_shape(&prepared.encoded.encoding, target_count);
    let (inputs, params) = create_scale_inputs(prepared, rows);
    let mut targets = InputMatrix::new_zeroed(rows.len(), target_count);
    // The square root has nearly constant variance, and limits the influence of outliers.
    targets
        .get_values_mut()
        .iter_mut()
        .zip(relative_errors)
        .for_each(|(target, error)| *target = error.sqrt().min(4.0) as f32);
    let examples = TrainingExamples { inputs: &inputs, targets: &TrainingTargets::Values(targets), weights: None };
    let row_budget = (MAX_STEPS * BATCH_SIZE).min(MULTIPLY_ADD_BUDGET / shape.count_parameters());

    let (mut layers, mut outputs) = (Vec::new(), vec![0.0; relative_errors.len()]);
    for (training, held_out) in [(&halves[1], &halves[0]), (&halves[0], &halves[1])] {
        let run = TrainingRun {
            objective: TrainingObjective::LinearSquaredError,
            examples,
            training_rows: training,
            validation_rows: held_out,
            ..prepared.create_run(0, &[], &[])
        };
        let epochs = (row_budget / training.len()).clamp(1, 60);
        let settings = AuxiliaryTraining { epochs, batch_size: BATCH_SIZE, learning_rate: 0.01 };
        let network = Network::new(prepared.context.instructions, shape.clone(), &params);
        let Some((_, trained)) = train_auxiliary_network(run, network, settings, observer)? else { return Ok(None) };
        let mut half_outputs = vec![0.0; held_out.len() * target_count];
        let network = Network::new(prepared.context.instructions, shape.clone(), &trained);
        network.compute_logits(&inputs, held_out, &mut InferenceScratch::default(), &mut half_outputs);
        for (&index, row_outputs) in held_out.iter().zip(half_outputs.chunks(target_count)) {
            outputs[index as usize * target_count..][..target_count].copy_from_slice(row_outputs);
        }
        layers = trained.iter().map(LayerFile::from_layer_params).collect();
    }
    Ok(Some((layers, outputs)))
}

/// Returns the inputs of `rows` and the initial weights of a scale network, whose output starts as a constant.
fn create_scale_inputs(prepared: &FitTrainingContext, rows: &[u32]) -> (InputMatrix, Vec<LayerParams>) {
    let (encoding, width) = (&prepared.encoded.encoding, prepared.encoded.inputs.get_width());
    let mut inputs = InputMatrix::new_zeroed(rows.len(), width);
    for (values, &row) in inputs.get_values_mut().chunks_mut(width).zip(rows) {
        values.copy_from_slice(prepared.encoded.inputs.get_row(row as usize));
    }
    let shape = IntervalModel::create_shape(encoding, prepared.head.count_outputs());
    let hidden = IntervalModel::list_hidden_layers();
    let mut params = create_initial_params(&shape, &hidden, &WeightInit::default(), 1.0, prepared.derive_seed(0));
    params[1].weights.fill(0.0);
    params[1].bias.fill(INITIAL_OUTPUT);

    // The validation period of a time split does not show how errors change on later dates, so dates are masked. Their
    // weights start at 0 and get no gradient.
    let is_time_split = matches!(prepared.training_data.split.by, SplitBy::Time(_));
    let (mut value_offset, mut input_offset) = (0, 0);
    for feature in &encoding.features {
        if is_time_split && feature.get_column_type() == ColumnType::Date {
            let length = feature.get_width();
            inputs.get_values_mut().chunks_mut(width).for_each(|values| values[value_offset..][..length].fill(0.0));
            params[0]
                .weights
                .chunks_mut(shape.count_inputs())
                .for_each(|weights| weights[input_offset..][..length].fill(0.0));
        }
        value_offset += feature.get_width();
        input_offset += feature.get_slots(false).into_iter().map(InputSlot::count_inputs).sum::<usize>();
    }
    (inputs, params)
}
