//! Selects the training epoch whose weights are saved for each ensemble member.
//!
//! Selecting the best epoch on a small fold overfits that fold and biases its score. Members with small folds
//! therefore share one epoch: the candidate with the lowest total validation loss over all folds.

use std::collections::BTreeSet;

use kernels::LayerParams;
use tables::{DataError, Result};

use super::fit::FitSpec;
use crate::config::EpochSelection;
use crate::network::train::{RunResult, RunSummary};

/// The minimum validation row count per member at which epoch selection adds negligible bias to the member's score.
const LARGE_FOLD_ROWS: usize = 500;
/// Candidate epochs, in sixtieths of the run. The `waves` schedule has its minima at 4, 12 and 28.
const CANDIDATE_SIXTIETHS: [usize; 9] = [1, 2, 4, 7, 12, 18, 28, 40, 50];

/// Returns the candidate epochs other than the last epoch. If the list is empty, each member selects its own epoch.
pub(crate) fn list_candidate_epochs(fit: &FitSpec) -> Vec<usize> {
    let settings = &fit.config.settings;
    let selects_epoch = fit.get_member_count() > 1 && settings.keep == EpochSelection::Best;
    if !selects_epoch
        || !(1..LARGE_FOLD_ROWS * fit.get_member_count()).contains(&fit.splits.select_validation_rows().len())
    {
        return Vec::new();
    }
    let spread = CANDIDATE_SIXTIETHS.map(|share| (settings.epochs * share).div_ceil(60));
    // Adds earlier candidate epochs, because early stopping may terminate the run well before `epochs`.
    let early = std::iter::successors(Some(spread[0]), |&epoch| (epoch > 5).then_some(epoch / 2));
    BTreeSet::from_iter(early.chain(spread)).into_iter().collect()
}

/// The weights of all members at one epoch.
pub(crate) struct EpochCandidate {
    pub members: Vec<Vec<LayerParams>>,
    /// The members' mean training loss at that epoch.
    pub train_loss: f64,
}

pub(crate) struct MemberWeights {
    pub summaries: Vec<RunSummary>,
    /// The selected weights of each member.
    pub members: Vec<Vec<LayerParams>>,
    /// The weights at every candidate epoch; empty if each member selects its own epoch.
    pub candidates: Vec<EpochCandidate>,
}

pub(crate) fn select_member_weights(
    fit: &FitSpec,
    mut load_result: impl FnMut(usize) -> Result<RunResult>,
) -> Result<MemberWeights> {
    let load = |member| {
        let RunResult { summary, values } = load_result(member)?;
        Ok((summary.map_err(DataError::new_diverged)?, values))
    };
    let (mut summaries, values): (Vec<RunSummary>, Vec<Vec<LayerParams>>) =
        (0..fit.get_member_count()).map(load).collect::<Result<_>>()?;
    let (settings, saved_epochs) = (&fit.config.settings, list_candidate_epochs(fit));
    if saved_epochs.is_empty() {
        return Ok(MemberWeights { summaries, members: values, candidates: Vec::new() });
    }
    // A member that stopped before an epoch contributes its last epoch.
    let iter_losses =
        |epoch: usize| summaries.iter().map(move |summary| summary.history[epoch.min(summary.history.len()) - 1]);
    let create_candidate = |&epoch: &usize| {
        let get_weights = |(summary, values): (&RunSummary, &Vec<LayerParams>)| {
            let count_saved_through = |last: usize| saved_epochs.partition_point(|&saved| saved <= last);
            let layer_count = values.len() / (count_saved_through(summary.history.len()) + 1);
            values[count_saved_through(epoch.min(summary.history.len()) - 1) * layer_count..][..layer_count].to_vec()
        };
        let train_loss = iter_losses(epoch).map(|(loss, _)| f64::from(loss)).sum::<f64>() / summaries.len() as f64;
        EpochCandidate { members: summaries.iter().zip(&values).map(get_weights).collect(), train_loss }
    };
    let compute_loss = |epoch: usize| -> f64 {
        let losses = iter_losses(epoch).filter_map(|(train_loss, loss)| Some((train_loss.into(), loss?.into())));
        losses.map(|(train_loss, loss)| settings.compute_selection_loss(train_loss, loss)).sum()
    };
    let epochs: Vec<usize> = saved_epochs.iter().copied().chain([settings.epochs]).collect();
    let candidates: Vec<EpochCandidate> = epochs.iter().map(create_candidate).collect();
    let best = (0..epochs.len()).rev().min_by(|&a, &b| compute_loss(epochs[a]).total_cmp(&compute_loss(epochs[b])));
    let best = best.unwrap_or_default();
    summaries.iter_mut().for_each(|summary| summary.kept_epoch = epochs[best].min(summary.history.len()));
    Ok(MemberWeights { summaries, members: candidates[best].members.clone(), candidates })
}
