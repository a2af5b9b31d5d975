//! Writes a scored file as CSV: the input cells, then the predictions.

use tables::CellFormat;

use crate::config::TaskKind;
use crate::network::head::{DecisionRule, OutputHead};

/// Appends `text` and a comma to `out`. Text that a spreadsheet would evaluate is prefixed with an apostrophe.
#[inline]
fn write_cell(out: &mut Vec<u8>, text: &str) {
    // A cell of only digits, `.` and a leading `-` cannot invoke a spreadsheet function, so it is not escaped.
    if text.bytes().fold(true, |plain, byte| plain & matches!(byte, b'0'..=b'9' | b'.' | b'-'))
        && !text.get(1..).is_some_and(|rest| rest.contains('-'))
    {
        out.extend_from_slice(text.as_bytes());
        out.push(b',');
    } else {
        write_escaped_cell(out, text)
    }
}

fn write_escaped_cell(out: &mut Vec<u8>, text: &str) {
    // Leading spaces are ignored in formula detection, because a spreadsheet application may trim them.
    let unpadded = text.trim_start_matches(' ');
    let is_formula = unpadded.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && unpadded != "+"
        && CellFormat::default().try_parse_number(text).is_none();
    let quoted = text.bytes().any(|byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\n' | b'\r'));
    out.extend(quoted.then_some(b'"').into_iter().chain(is_formula.then_some(b'\'')));
    if quoted {
        out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b',');
}

fn write_line_terminator(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

pub(crate) struct CsvWriter<'a> {
    pub head: &'a OutputHead,
    pub rule: DecisionRule,
    /// Whether the output CSV has a trailing `warnings` column.
    pub has_warning_column: bool,
}

impl CsvWriter<'_> {
    /// Writes the header row: `columns` unchanged, then the output column names, with a suffix on duplicate names.
    pub fn write_header(&self, columns: &[String], out: &mut Vec<u8>) {
        let mut added = self.get_prediction_names();
        added.extend(self.has_warning_column.then(|| "warnings".into()));
        let names = tables::deduplicate_column_names(columns.iter().chain(&added).map(|name| name.trim()));
        columns.iter().chain(&names[columns.len()..]).for_each(|name| write_cell(out, name));
        write_line_terminator(out);
    }

    fn count_values_per_output(&self) -> usize {
        if self.rule.interval.is_some() { 3 } else { 1 }
    }

    fn get_prediction_names(&self) -> Vec<String> {
        let head = self.head;
        let prefixed =
            |prefix: &str| head.get_output_names().iter().map(|name| format!("{prefix}_{name}")).collect::<Vec<_>>();
        match head.task {
            TaskKind::Regression => {
                let names = ["prediction", "lower", "upper"].into_iter().take(self.count_values_per_output());
                names
                    .flat_map(|name| if head.count_outputs() == 1 { vec![name.into()] } else { prefixed(name) })
                    .collect()
            }
            TaskKind::Classification | TaskKind::Multilabel => {
                [vec!["prediction".into()], prefixed("probability")].concat()
            }
        }
    }

    /// Writes one CSV row of input cells and prediction cells. `outputs` ends with any lower and upper bounds. If it is
    /// `None`, the prediction cells are empty.
    pub fn write_row<'c>(
        &self,
        cells: impl Iterator<Item = &'c str>,
        outputs: Option<&[f64]>,
        warning: &str,
        out: &mut Vec<u8>,
    ) {
        cells.for_each(|text| write_cell(out, text));
        match outputs {
            Some(outputs) => self.write_prediction(outputs, out),
            None => out.resize(
                out.len()
                    + self.head.count_outputs() * self.count_values_per_output()
                    + usize::from(self.head.task != TaskKind::Regression),
                b',',
            ),
        }
        if self.has_warning_column {
            write_cell(out, warning);
        }
        write_line_terminator(out);
    }

    fn write_prediction(&self, outputs: &[f64], out: &mut Vec<u8>) {
        let head = self.head;
        match head.task {
            TaskKind::Classification => write_cell(out, &head.classes[self.rule.predict_class(head, outputs)]),
            TaskKind::Multilabel => {
                let labels = head
                    .targets
                    .iter()
                    .zip(outputs)
                    .filter(|&(_, &probability)| self.rule.is_label_predicted(probability));
                write_cell(out, &labels.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("|"));
            }
            TaskKind::Regression => {}
        }
        for output in outputs {
            serde_json::to_writer(&mut *out, output).expect("a vector takes any bytes");
            out.push(b',');
        }
    }
}
