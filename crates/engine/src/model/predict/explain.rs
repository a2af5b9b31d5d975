//! Attributes a row's prediction to its columns with integrated gradients from a baseline row.
//!
//! The straight path from the baseline is approximated by small steps that each change one column, and the change in
//! the output is attributed to that column. This converges to the integral, and the sum is exact for any step count.
//! The path is in the space of the first layer's inputs, where categories can be interpolated.

use kernels::{InferenceScratch, InputMatrix, InputSlot, Network, NetworkShape};
use rayon::prelude::*;
use serde_json::{Map, Value, json};
use tables::{DataError, Result};

use super::Predictions;
use super::Predictor;
use super::batch::{FeatureBatch, InputStats};
use crate::config::TaskKind;
use crate::data::encoding::Feature;

const MAX_ROWS: usize = 1000;
const MAX_CONTRIBUTIONS: usize = 2_000_000;
/// The approximate total number of integration steps per explained row, summed over all columns.
const INTEGRATION_STEPS: usize = 1024;
const MIN_ROUNDS: usize = 4;
const BLOCK_ROWS: usize = 96;

impl Predictor {
    /// Returns the explanation of each row as a JSON string.
    pub(crate) fn explain_rows(&self, feature_batch: &FeatureBatch, predictions: &Predictions) -> Result<Vec<String>> {
        let explained_output_count =
            if self.model.head.task == TaskKind::Classification { 1 } else { self.model.head.count_outputs() };
        let max_rows = (MAX_CONTRIBUTIONS / (explained_output_count * self.count_features())).clamp(1, MAX_ROWS);
        if predictions.count_rows() > max_rows {
            let detail = format!(
                "With this model, a request with `explain` has at most {max_rows} rows. Send the rest in others."
            );
            return Err(DataError::new(tables::DataErrorKind::TooLarge, "over_limit", detail).with_field("explain"));
        }
        let (model, shape) = (&self.model, self.networks[0].get_shape());
        let dense_shape =
            NetworkShape { slots: vec![InputSlot::Value; shape.count_inputs()], has_embedding: false, ..shape.clone() };
        let create_network =
            |values: &Vec<_>| Network::new(self.instructions, dense_shape.clone(), &values[..dense_shape.layers.len()]);
        let dense_networks: Vec<_> = model.create_inference_members().1.iter().map(create_network).collect();
        let baseline = self.compute_first_layer_inputs(
            &FeatureBatch::ByRow(model.encoding.features.iter().map(Feature::get_baseline_value).collect()),
            0,
        );
        let explain_row = |(row, row_outputs): (usize, &[f64])| {
            let path =
                self.integrate_path(&dense_networks, &baseline, &self.compute_first_layer_inputs(feature_batch, row));
            let explain_output = |output| self.attribute_output(&path, output);
            match model.head.task {
                TaskKind::Classification => explain_output(
                    predictions
                        .rule
                        .positive
                        .unwrap_or_else(|| predictions.rule.predict_class(&model.head, row_outputs)),
                ),
                _ if row_outputs.len() == 1 => explain_output(0),
                _ => (0..row_outputs.len()).map(explain_output).collect(),
            }
            .to_string()
        };
        Ok(predictions.output_values.par_chunks(model.head.count_outputs()).enumerate().map(explain_row).collect())
    }

    /// The first-layer inputs of each member for `row`.
    fn compute_first_layer_inputs(&self, feature_batch: &FeatureBatch, row: usize) -> Vec<Vec<f32>> {
        let mut stored = InputMatrix::new_zeroed(0, 1);
        self.encode_rows(feature_batch, row..row + 1, &mut stored, &mut InputStats::default());
        self.networks.iter().map(|network| network.compute_first_layer_inputs(&stored, 0)).collect()
    }

    fn integrate_path(
        &self,
        dense_networks: &[Network],
        start_inputs: &[Vec<f32>],
        end_inputs: &[Vec<f32>],
    ) -> IntegrationPath {
        let (encoding, head, mut end) = (&self.model.encoding, &self.model.head, 0);
        let span = |feature: &Feature| {
            let start = end;
            end += feature.get_slots(encoding.embedded).into_iter().map(InputSlot::count_inputs).sum::<usize>();
            start..end
        };
        let spans: Vec<_> = encoding.features.iter().map(span).collect();
        let changed_features: Vec<usize> = (0..spans.len())
            .filter(|&index| start_inputs[0][spans[index].clone()] != end_inputs[0][spans[index].clone()])
            .collect();
        let round_count = (INTEGRATION_STEPS / changed_features.len().max(1)).max(MIN_ROUNDS).next_multiple_of(2);
        // Alternate rounds reverse the column order, to cancel the bias toward the columns that change first.
        let create_step = |round: usize, index: usize| {
            (
                changed_features[if round.is_multiple_of(2) { index } else { changed_features.len() - 1 - index }],
                (round + 1) as f32 / round_count as f32,
            )
        };
        let steps =
            (0..round_count).flat_map(|round| (0..changed_features.len()).map(move |index| create_step(round, index)));
        let steps: Vec<(usize, f32)> = [(0, 0.0)].into_iter().chain(steps).collect();

        let (output_count, member_weight) =
            (head.count_outputs(), 1.0 / (self.model.temperature.unwrap_or(1.0) * dense_networks.len() as f64));
        let (mut logits, mut member_logits) =
            (vec![0.0; steps.len() * output_count], vec![0.0; BLOCK_ROWS * output_count]);
        let (mut points, mut scratch, rows) = (
            InputMatrix::new_zeroed(BLOCK_ROWS, end),
            InferenceScratch::default(),
            Vec::from_iter(0..BLOCK_ROWS as u32),
        );
        for (network, (start_inputs, end_inputs)) in dense_networks.iter().zip(start_inputs.iter().zip(end_inputs)) {
            let mut point = start_inputs.clone();
            for (steps, logits) in steps.chunks(BLOCK_ROWS).zip(logits.chunks_mut(BLOCK_ROWS * output_count)) {
                for (&(feature, fraction), row) in steps.iter().zip(points.get_values_mut().chunks_mut(end)) {
                    spans[feature].clone().for_each(|input| {
                        point[input] = start_inputs[input] * (1.0 - fraction) + end_inputs[input] * fraction
                    });
                    row.copy_from_slice(&point);
                }
                network.compute_logits(&points, &rows[..steps.len()], &mut scratch, &mut member_logits[..logits.len()]);
                logits
                    .iter_mut()
                    .zip(&member_logits)
                    .for_each(|(sum, &logit)| *sum += f64::from(logit) * member_weight);
            }
        }
        let outputs_at_steps = head.compute_predictions(&logits);
        IntegrationPath { step_features: steps[1..].iter().map(|step| step.0).collect(), outputs_at_steps }
    }

    fn attribute_output(&self, path: &IntegrationPath, output: usize) -> Value {
        let head = &self.model.head;
        let get_output = |step: usize| path.outputs_at_steps[step * head.count_outputs() + output];
        let mut sums = vec![0.0; self.count_features()];
        path.step_features
            .iter()
            .enumerate()
            .for_each(|(step, &feature)| sums[feature] += get_output(step + 1) - get_output(step));
        let contributions: Map<_, _> =
            self.model.encoding.iter_names().zip(sums).map(|(name, sum)| (name.into(), sum.into())).collect();
        json!({"of": head.get_output_names()[output], "baseline": get_output(0), "contributions": contributions})
    }
}

struct IntegrationPath {
    /// The index of the feature that is updated at each integration step.
    step_features: Vec<usize>,
    /// The model outputs at the baseline row and after each integration step.
    outputs_at_steps: Vec<f64>,
}
