//! Batches several requests into one pass that reads the weights once. The results equal those of separate requests.

use tables::Result;

use super::json_rows::RequestRows;
use crate::data::encoding::InputWarningCollector;
use crate::model::predict::Predictions;
use crate::model::predict::Predictor;
use crate::model::predict::batch::{BLOCK_ROWS, FeatureBatch};
use crate::network::head::DecisionOptions;

impl Predictor {
    /// Predicts all `requests` in one batch. The drift counts of all requests are returned in the first result.
    pub fn predict_batched_requests(
        &self,
        requests: Vec<(RequestRows, DecisionOptions)>,
    ) -> Vec<Result<Predictions<'_>>> {
        match Some(&requests)
            .filter(|requests| requests.len() > 1)
            .and_then(|requests| self.predict_requests_in_one_pass(requests))
        {
            Some(combined) => combined.into_iter().map(Ok).collect(),
            None => requests.into_iter().map(|(rows, decision)| self.predict_rows(rows, &decision, false)).collect(),
        }
    }

    /// Predicts the concatenated rows of `requests`. Returns `None` if any request has an error or an interval.
    fn predict_requests_in_one_pass(
        &self,
        requests: &[(RequestRows, DecisionOptions)],
    ) -> Option<Vec<Predictions<'_>>> {
        let (head, features) = (&self.model.head, &self.model.encoding.features);
        let rules: Vec<_> =
            requests.iter().map(|(_, decision)| head.resolve_decision_rule(decision).ok()).collect::<Option<_>>()?;
        if rules.iter().any(|rule| rule.interval.is_some()) {
            return None;
        }
        let feature_batch =
            FeatureBatch::ByRow(requests.iter().map(|(rows, _)| &rows.values[..]).collect::<Vec<_>>().concat());
        let row_count = feature_batch.count_rows(features.len());
        // A single block runs on this thread. The shared thread pool may be busy with a large batch for seconds.
        let predict_block = |first: usize| {
            let result = self.predict_range(&feature_batch, first..row_count.min(first + BLOCK_ROWS), 0, rules[0]);
            result.0.check_range(f64::MAX).is_ok().then_some(result)
        };
        let (mut combined, mut stats) = predict_block(0)?;
        for first in (BLOCK_ROWS..row_count).step_by(BLOCK_ROWS) {
            let (block_predictions, block_stats) = predict_block(first)?;
            combined.output_values.extend(block_predictions.output_values);
            combined
                .logits
                .iter_mut()
                .zip(block_predictions.logits)
                .for_each(|(logits, block_logits)| logits.extend(block_logits));
            stats.merge_stats(block_stats, 0);
        }
        let mut output_range = 0..0;
        let extract_predictions = |((rows, _), rule): (&(RequestRows, _), _)| {
            output_range =
                output_range.end..output_range.end + rows.count_cells() / features.len() * head.count_outputs();
            let mut collector = InputWarningCollector::default();
            // Checks the values in the same order as an unbatched request.
            for (block_index, values) in
                rows.values.chunks(BLOCK_ROWS * features.len()).enumerate().take_while(|_| !stats.collector.is_empty())
            {
                for (index, feature) in features.iter().enumerate() {
                    for (row, values) in (block_index * BLOCK_ROWS..).zip(values.chunks(features.len())) {
                        collector.check_values(index, feature, row, &values[index..=index]);
                    }
                }
            }
            collector.fill_unseen_texts(|feature, _| rows.get_unseen_value(feature));
            Predictions {
                predictor: self,
                first_row: 0,
                output_values: combined.output_values[output_range.clone()].to_vec(),
                half_widths: Vec::new(),
                logits: combined.logits.as_ref().map(|logits| logits[output_range.clone()].to_vec()),
                explanations: Vec::new(),
                rule,
                warnings: collector.to_warnings(features),
                counts: std::mem::take(&mut stats.counts),
            }
        };
        Some(requests.iter().zip(rules).map(extract_predictions).collect())
    }
}
