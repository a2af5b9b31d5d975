//! One-hot encodes a categorical feature: one input per category, and a final input for missing values.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tables::{
    CellFormat, Column, ColumnType, ColumnValues, MISSING_CODE, StringArray, is_missing_marker, is_region_code,
};

use super::lookup::LabelLookup;

/// The maximum number of category values that are encoded as inputs. The most frequent values are kept.
pub(super) const MAX_CATEGORIES: usize = 1000;
const UNSEEN_INDEX: f64 = -1.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CategoryEncoder {
    pub values: Vec<String>,
    /// Whether the training data had missing values.
    pub gaps: bool,
    /// Training row counts: one per entry of `values`, followed by the unlisted-category and missing-value counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<u32>,
    #[serde(default, skip_serializing_if = "CellFormat::has_default_fields")]
    pub spelling: CellFormat,
}

/// Sorts numerically if all `labels` are numbers, else by code point.
pub(crate) fn sort_labels(mut labels: Vec<String>) -> Vec<String> {
    labels.sort_unstable();
    let parse_number =
        |label: &String| CellFormat::default().try_parse_number(label).filter(|parse_number| !parse_number.is_nan());
    let Some(numbers) = labels.iter().map(parse_number).collect::<Option<Vec<f64>>>() else { return labels };
    let mut pairs: Vec<_> = numbers.into_iter().zip(labels).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.into_iter().map(|(_, label)| label).collect()
}

impl CategoryEncoder {
    pub fn fit_column(strings: &StringArray, rows: &[u32], column: &Column) -> Self {
        let (mut counts, mut missing_count) = (vec![0u32; strings.dictionary.count_entries()], 0);
        for &row in rows {
            match strings.codes[row as usize] {
                MISSING_CODE => missing_count += 1,
                code => counts[code as usize] += 1,
            }
        }
        let mut seen: Vec<_> = strings.dictionary.iter_entries().zip(counts).filter(|&(_, count)| count > 0).collect();
        seen.sort_unstable_by_key(|&(value, count)| (std::cmp::Reverse(count), value));
        let other_count = seen.drain(MAX_CATEGORIES.min(seen.len())..).map(|(_, count)| count).sum();
        let values = sort_labels(seen.iter().map(|&(value, _)| value.to_owned()).collect());
        let seen: HashMap<_, _> = seen.into_iter().collect();
        let counts = values.iter().map(|value| seen[value.as_str()]).chain([other_count, missing_count]).collect();
        Self { values, gaps: missing_count > 0, counts, spelling: column.spelling.clone() }
    }

    pub fn create_lookup(&self) -> LabelLookup {
        LabelLookup::from_feature_labels(&self.values, self.spelling.is_legacy)
    }

    pub fn count_inputs(&self) -> usize {
        self.values.len() + usize::from(self.gaps)
    }

    /// Returns the category index of `text`, NaN if `text` is a missing value, or a negative number if it is unknown.
    #[inline]
    pub fn find_index(&self, lookup: &LabelLookup, text: &str) -> f64 {
        match lookup.find_exact_or_numeric_match(text) {
            Some(position) => position.into(),
            None if self.is_missing(text.trim()) => f64::NAN,
            None => lookup.find_synonym(text).map_or(UNSEEN_INDEX, f64::from),
        }
    }

    /// Whether `text` could have been parsed as a missing value in training.
    fn is_missing(&self, text: &str) -> bool {
        let is_na_missing = || self.gaps && !self.values.iter().any(|value| is_region_code(value));
        text.is_empty()
            || is_missing_marker(text)
            || self.spelling.is_missing_text(text)
            || (text == "NA" && is_na_missing())
    }

    pub fn find_indices(&self, column: Option<&Column>, values: &ColumnValues) -> Vec<f64> {
        let lookup = self.create_lookup();
        if let ColumnValues::Strings(strings) = values {
            let by_code: Vec<f64> =
                strings.dictionary.iter_entries().map(|text| self.find_index(&lookup, text)).collect();
            return strings.codes.iter().map(|&code| by_code.get(code as usize).copied().unwrap_or(f64::NAN)).collect();
        }
        let text = |row: usize| match (values, column) {
            (ColumnValues::Numbers(numbers), Some(column)) if !numbers[row].is_nan() => {
                Some(column.format_label(numbers[row]))
            }
            _ => values.format_cell(row),
        };
        let by_value = column.map(|column| self.build_value_index_map(column)).unwrap_or_default();
        let find_position = |row: usize| {
            let Some(text) = text(row) else { return f64::NAN };
            match self.find_index(&lookup, &text) {
                UNSEEN_INDEX => by_value.get(&values.as_scalars()[row].to_bits()).copied().unwrap_or(UNSEEN_INDEX),
                position => position,
            }
        };
        (0..values.count_rows()).map(find_position).collect()
    }

    /// Maps the bit pattern of a date or number in `column` to the index of its label, such as `Jan 2024` or `08:30`.
    fn build_value_index_map(&self, column: &Column) -> HashMap<u64, f64> {
        let parse = |label: &str| match column.kind {
            ColumnType::Date => column.spelling.parse_date(label),
            ColumnType::Number | ColumnType::Category | ColumnType::Text => column.spelling.parse_number(label),
        };
        let labels = self.values.iter().enumerate().rev();
        labels.filter_map(|(position, label)| Some((parse(label).ok()?.to_bits(), position as f64))).collect()
    }

    /// Returns the index of the most frequent category in the training data.
    pub fn get_mode_index(&self) -> f64 {
        let count = |&value: &usize| self.counts.get(value).copied();
        (0..self.values.len()).rev().max_by_key(count).map_or(f64::NAN, |value| value as f64)
    }

    pub fn copy_counts(&mut self, other: &Self) {
        let (lookup, other_index) = (self.create_lookup(), self.values.len());
        let indices =
            other.values.iter().map(|value| lookup.find_label(value).map_or(other_index, |position| position as usize));
        self.counts = vec![0; other_index + 2];
        indices
            .chain([other_index, other_index + 1])
            .zip(&other.counts)
            .for_each(|(index, count)| self.counts[index] += count);
    }

    #[inline]
    pub fn encode_index(&self, position: f64) -> f32 {
        match (position.is_nan(), self.gaps) {
            (false, _) => position as f32,
            (true, true) => self.values.len() as f32,
            (true, false) => UNSEEN_INDEX as f32,
        }
    }
}
