//! The probe network: a small default network whose validation loss is the reference for diagnosing underfitting.
//! A reference is needed because the same loss can be a good fit on noisy data and a poor fit on clean data.

use kernels::Network;
use tables::Result;

use super::auxiliary::{AuxiliaryTraining, train_auxiliary_network};
use super::fit::FitTrainingContext;
use crate::config::{HiddenLayer, WeightInit};
use crate::network::init::create_initial_params;
use crate::network::train::TrainObserver;
use crate::random::{RngStream, create_rng, sample_rows};

const BATCH_SIZE: usize = 32;
const MAX_STEPS: usize = 2000;
const MAX_ROWS: usize = 16_384;
/// The multiply-add budget of the probe. Wider inputs get fewer steps, so that training takes tens of milliseconds.
const MULTIPLY_ADD_BUDGET: usize = 1_000_000_000;

/// Returns the probe's lowest validation loss, or `None` if the probe diverged or the user's network is automatic.
pub(crate) fn compute_probe_loss(prepared: &FitTrainingContext, observer: TrainObserver) -> Result<Option<f64>> {
    let settings = &prepared.fit.config.settings;
    if settings.automatic {
        return Ok(None);
    }
    let hidden = vec![HiddenLayer { units: 64, ..HiddenLayer::default() }; 2];
    let shape = prepared.encoded.encoding.build_shape(0.0, &hidden, prepared.head.count_output_units());
    let row_budget = (MAX_STEPS * BATCH_SIZE).min(MULTIPLY_ADD_BUDGET / shape.count_parameters()).max(BATCH_SIZE);
    let (training, validation) = prepared.fit.select_member_rows(0);
    let random = &mut create_rng(settings.seed, RngStream::Subset, 0);
    let (training, validation) =
        (sample_rows(&training, MAX_ROWS.min(row_budget), random), sample_rows(&validation, MAX_ROWS / 4, random));
    let params = create_initial_params(&shape, &hidden, &WeightInit::default(), 1.0, settings.seed);
    let result = train_auxiliary_network(
        prepared.create_run(0, &training, &validation),
        Network::new(prepared.context.instructions, shape, &params),
        AuxiliaryTraining {
            epochs: (row_budget / training.len()).min(100),
            batch_size: BATCH_SIZE,
            learning_rate: 0.005,
        },
        observer,
    )?;
    Ok(result
        .and_then(|(summary, _)| summary.history.iter().filter_map(|epoch| epoch.1).map(f64::from).reduce(f64::min)))
}
