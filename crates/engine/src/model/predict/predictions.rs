//! The outputs of a model for a batch of rows, before they are serialized.

use tables::{Result, Warning};

use super::{Predictor, create_overflow_error};
use crate::data::drift_bins::BinCounts;
use crate::network::head::DecisionRule;

pub struct Predictions<'a> {
    pub(crate) predictor: &'a Predictor,
    /// The index of the batch's first row in the input file.
    pub(crate) first_row: usize,
    pub(crate) output_values: Vec<f64>,
    /// The half width of the prediction interval of each output value; empty unless intervals were requested.
    pub(crate) half_widths: Vec<f64>,
    /// The logits of a classifier with sigmoid outputs, whose response includes the sigmoid values; otherwise `None`.
    pub(crate) logits: Option<Vec<f64>>,
    /// One JSON string per row; empty unless explanations were requested.
    pub(crate) explanations: Vec<String>,
    pub(crate) rule: DecisionRule,
    pub warnings: Vec<Warning>,
    /// Histogram counts for drift monitoring.
    pub counts: BinCounts,
}

impl Predictions<'_> {
    pub fn count_rows(&self) -> usize {
        self.output_values.len() / self.predictor.quoted_names.len()
    }

    /// Returns an error for the first row with an output that is NaN or whose magnitude exceeds `max`.
    pub(crate) fn check_range(&self, max: f64) -> Result<()> {
        match self.output_values.iter().position(|output| !(-max..=max).contains(output)) {
            Some(index) => Err(create_overflow_error(self.first_row + index / self.predictor.quoted_names.len())),
            None => Ok(()),
        }
    }

    pub(crate) fn get_row_outputs(&self, row: usize) -> &[f64] {
        let output_count = self.predictor.quoted_names.len();
        &self.output_values[row * output_count..][..output_count]
    }

    /// Returns the lower and the upper bounds of the intervals of `row`, if intervals were requested.
    pub(crate) fn compute_row_bounds(&self, row: usize) -> Option<[Vec<f64>; 2]> {
        let (head, outputs) = (&self.predictor.model.head, self.get_row_outputs(row));
        let half_widths = self.half_widths.get(row * outputs.len()..(row + 1) * outputs.len())?;
        let compute_bound = |sign: f64, output: usize| {
            (outputs[output] + sign * half_widths[output]).max(head.get_minimum(output)).clamp(f64::MIN, f64::MAX)
        };
        Some([-1.0, 1.0].map(|sign| (0..outputs.len()).map(|output| compute_bound(sign, output)).collect()))
    }

    /// Returns the effective decision threshold and the label of its positive class, if a threshold applies.
    pub fn get_threshold(&self) -> Option<(f64, Option<&str>)> {
        Some((self.rule.threshold?, self.rule.positive.map(|class| self.predictor.model.head.classes[class].as_str())))
    }
}
