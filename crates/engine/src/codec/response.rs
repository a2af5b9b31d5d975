//! Serializes predictions directly into the bytes of a response.

use std::ops::Range;

use crate::config::TaskKind;
use crate::model::predict::{Predictions, Predictor};

impl Predictions<'_> {
    /// Appends the items of the `predictions` array. Every item except that of row 0 is preceded by a comma.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_json_rows(0..self.count_rows(), out);
    }

    pub(crate) fn write_json_rows(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        let (head, names) = (&self.predictor.model.head, &self.predictor.quoted_names);
        let write_text = |out: &mut Vec<u8>, write_text: &str| out.extend_from_slice(write_text.as_bytes());
        let write_number =
            |out: &mut Vec<u8>, value: f64| serde_json::to_writer(out, &value).expect("a vector takes any bytes");
        let write_object = |out: &mut Vec<u8>, key: &str, values: &[f64]| {
            write_text(out, key);
            for (index, (name, &value)) in names.iter().zip(values).enumerate() {
                out.push(if index == 0 { b'{' } else { b',' });
                write_text(out, name);
                out.push(b':');
                write_number(out, value);
            }
            out.push(b'}');
        };
        for row in rows {
            let row_outputs = self.get_row_outputs(row);
            write_text(out, if self.first_row + row == 0 { "{" } else { ",{" });
            match head.task {
                TaskKind::Regression if row_outputs.len() == 1 => {
                    write_text(out, "\"value\":");
                    write_number(out, row_outputs[0]);
                }
                TaskKind::Regression => write_object(out, "\"values\":", row_outputs),
                TaskKind::Multilabel => {
                    let labels: Vec<&str> = names
                        .iter()
                        .zip(row_outputs)
                        .filter(|&(_, &probability)| self.rule.is_label_predicted(probability))
                        .map(|(name, _)| name.as_str())
                        .collect();
                    write_text(out, &format!("\"labels\":[{}]", labels.join(",")));
                    write_object(out, ",\"probabilities\":", row_outputs);
                }
                TaskKind::Classification => {
                    write_text(out, "\"label\":");
                    write_text(out, &names[self.rule.predict_class(head, row_outputs)]);
                    write_object(out, ",\"probabilities\":", row_outputs);
                    if let Some(logits) = &self.logits {
                        let mut outputs = row_outputs.to_vec();
                        head.apply_activation(&logits[row * names.len()..][..names.len()], &mut outputs);
                        write_object(out, ",\"outputs\":", &outputs);
                    }
                }
            }
            for (key, bounds) in
                [",\"lower\":", ",\"upper\":"].into_iter().zip(self.compute_row_bounds(row).iter().flatten())
            {
                if let [bound] = bounds[..] {
                    write_text(out, key);
                    write_number(out, bound);
                } else {
                    write_object(out, key, bounds);
                }
            }
            if let Some(explanation) = self.explanations.get(row) {
                write_text(out, ",\"explanation\":");
                write_text(out, explanation);
            }
            out.push(b'}');
        }
    }
}

impl Predictor {
    /// Appends a JSON item with the `error` message to `out`, for the input `row` that could not be predicted.
    pub(crate) fn write_json_error(&self, row: usize, error: &str, out: &mut Vec<u8>) {
        let head = &self.model.head;
        let fields = match head.task {
            TaskKind::Regression if head.count_outputs() == 1 => r#""value":null"#,
            TaskKind::Regression => r#""values":null"#,
            TaskKind::Multilabel => r#""labels":null,"probabilities":null"#,
            TaskKind::Classification => r#""label":null,"probabilities":null"#,
        };
        let (separator, error) = (if row == 0 { "" } else { "," }, serde_json::Value::from(error));
        out.extend_from_slice(format!(r#"{separator}{{{fields},"error":{error}}}"#).as_bytes());
    }
}
