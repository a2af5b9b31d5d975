//! Writes a model's held-out predictions as CSV.

use super::row_record::RowRecord;
use crate::codec::csv_writer::CsvWriter;
use crate::data::split::{SplitAssignment, SplitRole};
use crate::model::Model;
use crate::network::head::DecisionOptions;

impl Model {
    /// Returns a CSV row for each row of the training table. A row that was never held out has no prediction.
    pub fn format_held_out_csv(
        &self,
        splits: &SplitAssignment,
        record: &RowRecord,
        decision: &DecisionOptions,
    ) -> tables::Result<Vec<u8>> {
        let writer =
            CsvWriter { head: &self.head, rule: self.resolve_decision_rule(decision)?, has_warning_column: false };
        let mut out = Vec::new();
        writer.write_header(&["row".into(), "part".into()], &mut out);
        for (role, row) in splits.roles.iter().zip(0..) {
            let part = match role {
                SplitRole::Unused => "unused",
                SplitRole::Train => "train",
                SplitRole::Validation | SplitRole::Fold(_) => "validation",
                SplitRole::Test => "test",
            };
            let predictions = record.held_out.find_logits(row).map(|logits| {
                self.head.compute_predictions(&logits.iter().copied().map(f64::from).collect::<Vec<_>>())
            });
            writer.write_row([&(row + 1).to_string(), part].into_iter(), predictions.as_deref(), "", &mut out);
        }
        Ok(out)
    }
}
