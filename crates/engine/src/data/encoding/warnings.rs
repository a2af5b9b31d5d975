//! Collects warnings for input values that a model accepts but that differ from its training data.

use tables::{Warning, format_date, format_excerpt, format_number};

use super::{Feature, FeatureEncoder};

const MAX_INPUT_WARNINGS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InputWarningKind {
    UnseenValue,
    UnseenMissing,
    OutOfRange,
}

/// The first value of a feature that caused a warning of this `kind`, and the count of such values.
struct InputWarning {
    feature_index: usize,
    kind: InputWarningKind,
    row: usize,
    value: f64,
    /// The original text of a category value, set by `fill_unseen_texts`.
    text: Option<String>,
    count: usize,
}

#[derive(Default)]
pub(crate) struct InputWarningCollector(Vec<InputWarning>);

impl InputWarningCollector {
    /// Records warnings for the converted `values` of the feature at `index`. `first_row` is the row of `values[0]`.
    #[inline(always)]
    pub fn check_values(&mut self, index: usize, feature: &Feature, first_row: usize, values: &[f64]) {
        let [min, max] = feature.get_expected_range();
        if !values.iter().fold(true, |all, &value| all & (value >= min) & (value <= max)) {
            for (row, &value) in (first_row..).zip(values) {
                if let Some(kind) = feature.find_warning_kind(value) {
                    self.add_entry(InputWarning { feature_index: index, kind, row, value, text: None, count: 1 });
                }
            }
        }
    }

    #[inline(never)]
    fn add_entry(&mut self, entry: InputWarning) {
        match self.0.iter().rposition(|known| (known.feature_index, known.kind) == (entry.feature_index, entry.kind)) {
            Some(known) => self.0[known].count += entry.count,
            None if self.0.len() < MAX_INPUT_WARNINGS => self.0.push(entry),
            None => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Merges the warnings of `other` into `self`, adding `row_offset` to their row indices.
    pub fn merge_warnings(&mut self, other: Self, row_offset: usize) {
        other.0.into_iter().for_each(|entry| self.add_entry(InputWarning { row: entry.row + row_offset, ..entry }));
    }

    /// Sets the original text of each unseen category, which `get_text` returns for a feature index and a row index.
    pub fn fill_unseen_texts(&mut self, get_text: impl Fn(usize, usize) -> Option<String>) {
        let entries_without_text =
            self.0.iter_mut().filter(|entry| entry.kind == InputWarningKind::UnseenValue && entry.text.is_none());
        entries_without_text.for_each(|entry| entry.text = get_text(entry.feature_index, entry.row));
    }

    pub fn to_warnings(&self, features: &[Feature]) -> Vec<Warning> {
        self.0.iter().map(|entry| entry.to_warning(&features[entry.feature_index])).collect()
    }
}

impl InputWarningKind {
    /// The warning code, and a clause that describes `value`. `text` is the original text of a category value.
    fn describe_warning(self, feature: &Feature, value: f64, text: Option<String>) -> (&'static str, String) {
        let format_value = if let FeatureEncoder::Date(_) = feature.kind { format_date } else { format_number };
        let (name, value) =
            (format_excerpt(&feature.name), format_excerpt(&text.unwrap_or_else(|| format_value(value))));
        match self {
            Self::UnseenValue => (
                "unseen_value",
                format!("{name} is {value}, which the model does not know, so it counts as no category"),
            ),
            Self::UnseenMissing => ("unseen_gap", format!("{name} has a gap, which it never had in training")),
            Self::OutOfRange => ("out_of_range", format!("{name} is {value}, far outside its range in training")),
        }
    }
}

impl Feature {
    /// Returns the warning code and message for `value`, or `None` if `value` causes no warning.
    pub fn describe_value(
        &self,
        value: f64,
        get_text: impl FnOnce() -> Option<String>,
    ) -> Option<(&'static str, String)> {
        self.find_warning_kind(value).map(|kind| kind.describe_warning(self, value, get_text()))
    }
}

impl InputWarning {
    fn to_warning(&self, feature: &Feature) -> Warning {
        let (code, detail) = self.kind.describe_warning(feature, self.value, self.text.clone());
        let others =
            if self.count > 1 { format!(", and {} more row(s) are like it", self.count - 1) } else { String::new() };
        Warning::new(code, format!("In row {}, {detail}{others}.", self.row + 1))
            .with_column(&feature.name)
            .with_row(self.row)
    }
}
