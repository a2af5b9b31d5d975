//! Runs inference with a `Predictor`, which contains a model, its packed weights and its label lookup tables.

pub(crate) mod batch;
mod explain;
mod predictions;

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use kernels::{InferenceScratch, InputMatrix, InstructionSet, Network};
use tables::{ColumnType, DataError, Result};

use self::batch::FeatureBatch;
pub use self::predictions::Predictions;
use super::Model;
use crate::data::drift_bins::FeatureBins;
use crate::data::encoding::{Feature, FeatureEncoder, LabelLookup};
use crate::data::split::SplitAssignment;
use crate::network::head::DecisionOptions;

/// The number of rows per block, which is the unit of work of the inference kernels and threads.
const BLOCK_ROWS: usize = 384;
/// The minimum number of multiply-adds that amortizes starting a thread.
const PRODUCTS_PER_THREAD: usize = 50_000_000;
/// The maximum number of multiply-adds that run on the caller's thread: about 0.25 ms of computation.
const MAX_INLINE_PRODUCTS: usize = 45_000_000;
/// The cost in multiply-adds of encoding one value, and of converting one logit to a prediction.
const PRODUCTS_PER_FEATURE: usize = 200;
const PRODUCTS_PER_OUTPUT: usize = 1000;

thread_local! {
    static SCRATCH: RefCell<(InferenceScratch, Vec<f32>)> = RefCell::default();
}

pub struct Predictor {
    pub model: Arc<Model>,
    networks: Vec<Network>,
    /// The network that scales each row's prediction interval.
    scale_network: Option<Network>,
    pub(crate) instructions: InstructionSet,
    parameter_count: usize,
    /// The number of encoded feature values per row.
    width: usize,
    pub(crate) bins: Vec<FeatureBins>,
    /// For each feature, whether its numbers are used without conversion.
    pub(crate) skips_number_conversion: Vec<bool>,
    /// Maps each feature name to its feature index.
    feature_indices: HashMap<String, usize>,
    /// For each feature, the offset of its stored values in a row, and its label lookup if it is a category.
    pub(crate) feature_layouts: Vec<(usize, Option<LabelLookup>)>,
    /// The output and feature names, pre-serialized as JSON strings.
    pub(crate) quoted_names: Vec<String>,
    pub(crate) quoted_features: Vec<String>,
}

impl Predictor {
    pub fn new(model: Arc<Model>, instructions: InstructionSet) -> Self {
        let (shape, members) = model.create_inference_members();
        let networks = members.iter().map(|values| Network::new(instructions, shape.clone(), values)).collect();
        let (mut offset, quote) = (0, |name: &str| serde_json::Value::from(name).to_string());
        let create_layout = |feature: &Feature| {
            offset += feature.get_width();
            let lookup = if let FeatureEncoder::Category(category) = &feature.kind {
                Some(category.create_lookup())
            } else {
                None
            };
            (offset - feature.get_width(), lookup)
        };
        Self {
            networks,
            scale_network: model
                .intervals
                .as_ref()
                .and_then(|intervals| intervals.create_network(&model.encoding, instructions)),
            parameter_count: model.count_parameters(),
            feature_indices: model.encoding.iter_names().map(String::from).zip(0..).collect(),
            feature_layouts: model.encoding.features.iter().map(create_layout).collect(),
            quoted_names: model.head.get_output_names().iter().map(|name| quote(name)).collect(),
            quoted_features: model.encoding.iter_names().map(quote).collect(),
            bins: FeatureBins::from_features(&model.encoding.features),
            width: shape.slots.len(),
            skips_number_conversion: model
                .encoding
                .features
                .iter()
                .map(|feature| {
                    feature.get_column_type() == ColumnType::Number
                        && feature.get_cell_format().is_number_conversion_identity()
                })
                .collect(),
            instructions,
            model,
        }
    }

    pub fn count_parameters(&self) -> usize {
        self.parameter_count
    }

    /// Whether `row_count` rows cost at most `MAX_INLINE_PRODUCTS`. Such requests run on the caller's thread.
    pub fn fits_inline_budget(&self, row_count: usize) -> bool {
        let output_count = self.quoted_names.len();
        row_count
            * (self.parameter_count + self.count_features() * PRODUCTS_PER_FEATURE + output_count * PRODUCTS_PER_OUTPUT)
            <= MAX_INLINE_PRODUCTS
    }

    pub fn count_features(&self) -> usize {
        self.feature_layouts.len()
    }

    /// The row `limit` of a request, reduced for a model with many outputs in order to bound the response size.
    pub fn get_max_rows(&self, limit: usize) -> usize {
        limit.min(limit.saturating_mul(100) / self.model.head.count_outputs()).max(1)
    }

    /// Returns the index of the feature named `name`, or `None` if the model has no such feature.
    pub(crate) fn find_feature_index(&self, name: &str) -> Option<usize> {
        self.feature_indices
            .get(name)
            .or_else(|| self.feature_indices.get(&*tables::normalize_column_name(name)))
            .copied()
    }

    /// Predicts all rows. `get_text` returns the original text of a category value, by feature index and row index.
    pub(crate) fn predict_batch(
        &self,
        feature_batch: &FeatureBatch,
        decision: &DecisionOptions,
        get_text: &dyn Fn(usize, usize) -> Option<String>,
    ) -> Result<Predictions<'_>> {
        let (predictions, mut stats) = self.predict_range(
            feature_batch,
            0..feature_batch.count_rows(self.count_features()),
            0,
            self.model.resolve_decision_rule(decision)?,
        );
        predictions.check_range(f64::MAX)?;
        stats.collector.fill_unseen_texts(get_text);
        Ok(Predictions {
            warnings: stats.collector.to_warnings(&self.model.encoding.features),
            counts: stats.counts,
            ..predictions
        })
    }

    /// Returns the logits of `rows`, averaged over all ensemble members, or the out-of-fold logits if `folds` is set.
    pub(crate) fn compute_logits(
        &self,
        inputs: &InputMatrix,
        rows: &[u32],
        folds: Option<&SplitAssignment>,
        check_cancelled: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Vec<f64>> {
        let output_count = self.model.head.count_outputs();
        let mut logits = vec![0.0; rows.len() * output_count];
        let fill = |rows: &[u32], logits: &mut [f64]| {
            rows.chunks(BLOCK_ROWS).zip(logits.chunks_mut(BLOCK_ROWS * output_count)).try_for_each(|(rows, logits)| {
                check_cancelled().map(|()| self.fill_logits(inputs, rows, folds, logits))
            })
        };
        let thread_count = (rows.len() * self.parameter_count / PRODUCTS_PER_THREAD).clamp(1, kernels::count_cores());
        if thread_count == 1 {
            fill(rows, &mut logits)?;
        } else {
            let rows_per_thread = rows.len().div_ceil(thread_count);
            std::thread::scope(|scope| {
                let thread_chunks = rows.chunks(rows_per_thread).zip(logits.chunks_mut(rows_per_thread * output_count));
                let threads: Vec<_> = thread_chunks.map(|(rows, logits)| scope.spawn(|| fill(rows, logits))).collect();
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })?;
        }
        match logits.iter().position(|logit| !logit.is_finite()) {
            Some(index) => Err(create_overflow_error(rows[index / output_count] as usize)),
            None => Ok(logits),
        }
    }

    /// Fills `logits` with the result of [`Predictor::compute_logits`], on this thread.
    pub(crate) fn fill_logits(
        &self,
        inputs: &InputMatrix,
        rows: &[u32],
        folds: Option<&SplitAssignment>,
        logits: &mut [f64],
    ) {
        let output_count = logits.len() / rows.len();
        // Writes `logits` first: a read and then a write of a new page cause two page faults, and the second stalls all
        // cores.
        logits.fill(0.0);
        let inverse_temperature = 1.0 / self.model.temperature.unwrap_or(1.0);
        let member_weight = inverse_temperature / self.networks.len() as f64;
        SCRATCH.with_borrow_mut(|(scratch, member_logits)| {
            for (member, network) in self.networks.iter().enumerate() {
                let Some(folds) = folds.filter(|_| self.networks.len() > 1) else {
                    member_logits.resize(logits.len(), 0.0);
                    network.compute_logits(inputs, rows, scratch, member_logits);
                    logits
                        .iter_mut()
                        .zip(&*member_logits)
                        .for_each(|(sum, &logit)| *sum += f64::from(logit) * member_weight);
                    continue;
                };
                let fold = |row: u32| folds.roles[row as usize].get_fold();
                let (indices, held_out): (Vec<usize>, Vec<u32>) = rows
                    .iter()
                    .copied()
                    .enumerate()
                    .filter(|&(_, row)| fold(row).is_none_or(|fold| fold == member))
                    .unzip();
                member_logits.resize(held_out.len() * output_count, 0.0);
                network.compute_logits(inputs, &held_out, scratch, member_logits);
                for (index, member_logits) in indices.into_iter().zip(member_logits.chunks(output_count)) {
                    let weight = if fold(rows[index]).is_some() { inverse_temperature } else { member_weight };
                    logits[index * output_count..]
                        .iter_mut()
                        .zip(member_logits)
                        .for_each(|(sum, &logit)| *sum += f64::from(logit) * weight);
                }
            }
        });
    }
}

pub(crate) fn create_overflow_error(row: usize) -> DataError {
    let detail = format!("The values of row {} are too large for the network to give a finite prediction.", row + 1);
    DataError::new_invalid("out_of_range", detail).with_row(row)
}

pub fn create_row_limit_error(max_rows: usize) -> DataError {
    let mut error =
        DataError::new_over_limit("the rows of a prediction with this model", max_rows, "max-prediction-rows");
    error.detail += " A file may have more.";
    error
}

pub(crate) fn create_missing_feature_error(source: &str, name: &str) -> DataError {
    let detail =
        format!("{source} lacks the feature {}. Send null if its value is not known.", tables::format_excerpt(name));
    DataError::new_invalid("missing_feature", detail).with_column(name)
}
