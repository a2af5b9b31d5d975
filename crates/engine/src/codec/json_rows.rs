//! Parses the rows of a JSON request in one pass, without building a document tree.

use std::collections::BTreeMap;

use jiter::Jiter;
use tables::{DataError, PercentScaleTracker, Result, format_excerpt, format_number, parse_word_number};

use super::json_cursor::{JsonCursor, create_json_error};
use crate::data::encoding::FeatureEncoder;
use crate::model::predict::Predictions;
use crate::model::predict::Predictor;
use crate::model::predict::batch::FeatureBatch;
use crate::network::head::DecisionOptions;

/// The depth and path length limits for nested objects, which bound the stack depth and the time per key.
const MAX_NESTING_DEPTH: usize = 32;
const MAX_PATH_LENGTH: usize = 256;
/// The number of buffered u64 words, each a packed short number, that triggers a SIMD parse of the buffer.
const WORD_BATCH_SIZE: usize = 512;

/// Parsed request rows that are ready for prediction.
#[derive(Default)]
pub struct RequestRows {
    pub(crate) values: Vec<f64>,
    /// The first unseen value of each categorical feature.
    unseen_values: Vec<(usize, String)>,
    /// Maps the index of a percentage feature to the scales observed in its values that have no `%` suffix.
    percent_scales: BTreeMap<usize, PercentScaleTracker>,
    /// Whether at least one request row was a JSON array, whose elements map to features by index.
    pub has_arrays: bool,
}

impl Predictor {
    /// Parses one row (object or array) or a list of rows from `text`. Returns the rows and the consumed byte count.
    pub fn read_rows(&self, text: &[u8], max_rows: usize) -> Result<(RequestRows, usize)> {
        let rows = RequestRows {
            values: Vec::with_capacity((text.len() / 6).max(self.count_features())),
            ..RequestRows::default()
        };
        let words = Vec::with_capacity(rows.values.capacity().min(WORD_BATCH_SIZE + self.count_features()));
        let mut reader = RowParser {
            predictor: self,
            rows,
            row_count: 0,
            max_rows: self.get_max_rows(max_rows),
            words,
            last_object_numbers: Vec::new(),
            key_order: Vec::new(),
            path: String::new(),
        };
        let is_list =
            text.strip_prefix(b"[").is_some_and(|rest| matches!(rest.trim_ascii_start(), [b'[' | b'{' | b']', ..]));
        let mut json = JsonCursor { rest: text };
        match reader.parse_rows(&mut json, is_list) {
            Ok(()) => Ok((reader.rows, text.len() - json.rest.len())),
            Err(error) => {
                let column = error.column.as_ref().map_or(String::new(), |column| format!(".{column}"));
                Err(error.with_field(format!("inputs[{}]{column}", reader.row_count)))
            }
        }
    }

    pub fn predict_rows(
        &self,
        mut rows: RequestRows,
        decision: &DecisionOptions,
        explain: bool,
    ) -> Result<Predictions<'_>> {
        let feature_batch = FeatureBatch::ByRow(std::mem::take(&mut rows.values));
        let mut predictions =
            self.predict_batch(&feature_batch, decision, &|feature, _| rows.get_unseen_value(feature))?;
        if explain {
            predictions.explanations = self.explain_rows(&feature_batch, &predictions)?;
        }
        Ok(predictions)
    }
}

impl RequestRows {
    pub fn count_cells(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn get_unseen_value(&self, feature: usize) -> Option<String> {
        self.unseen_values.iter().find(|(other, _)| *other == feature).map(|(_, text)| text.clone())
    }

    /// Converts `value` for the feature at `index`. `text` returns the value as a string for a non-numeric feature.
    #[inline]
    pub(crate) fn convert_number(
        &mut self,
        predictor: &Predictor,
        index: usize,
        row: usize,
        value: f64,
        text: impl FnOnce() -> String,
    ) -> Result<f64> {
        match &predictor.model.encoding.features[index].kind {
            FeatureEncoder::Number(encoder) => {
                if encoder.spelling.get_percent_rule().is_some() {
                    let scales = self.percent_scales.entry(index).or_default();
                    scales.record_number(value, &encoder.spelling);
                    scales.check_consistency(&predictor.model.encoding.features[index].name)?;
                }
                Ok(encoder.spelling.convert_number(value))
            }
            _ if value.is_nan() => Ok(value),
            _ => self.convert_text(predictor, index, row, &text()),
        }
    }

    pub(crate) fn convert_text(&mut self, predictor: &Predictor, index: usize, row: usize, text: &str) -> Result<f64> {
        let feature = &predictor.model.encoding.features[index];
        match (&feature.kind, &predictor.feature_layouts[index].1) {
            (FeatureEncoder::Category(category), Some(lookup)) => {
                let position = category.find_index(lookup, text);
                if position < 0.0 && self.unseen_values.iter().all(|(other, _)| *other != index) {
                    self.unseen_values.push((index, text.into()));
                }
                Ok(position)
            }
            _ => feature.parse_cell(row, text),
        }
    }
}

struct RowParser<'a> {
    predictor: &'a Predictor,
    rows: RequestRows,
    /// The number of fully parsed rows.
    row_count: usize,
    max_rows: usize,
    /// One word per buffered value: the packed ASCII digits of an unparsed short number, or 0 if already parsed.
    words: Vec<u64>,
    /// For each feature, the 1-based row number of the last object that contained it.
    last_object_numbers: Vec<usize>,
    /// The feature indices in the key order of the previous object, used to predict the next object's key order.
    key_order: Vec<usize>,
    /// The dotted path of the current JSON key, including the keys of its parent objects.
    path: String,
}

impl RowParser<'_> {
    #[inline(always)]
    fn parse_rows(&mut self, json: &mut JsonCursor, is_list: bool) -> Result<()> {
        let mut has_more_items = !is_list || (json.consume_byte(b'[') && !json.consume_byte(b']'));
        while has_more_items {
            if self.row_count == self.max_rows {
                return Err(crate::model::predict::create_row_limit_error(self.max_rows));
            }
            let start = self.rows.values.len();
            self.rows.values.resize(start + self.predictor.count_features(), 0.0);
            self.words.resize(self.words.len() + self.predictor.count_features(), 0);
            if json.consume_byte(b'[') {
                self.rows.has_arrays = true;
                self.parse_array(json, start)?
            } else if json.consume_byte(b'{') {
                self.parse_object(json, start)?
            } else {
                return Err(
                    self.create_value_error("expected a row: an object by column name, or an array in feature order")
                );
            }
            self.row_count += 1;
            has_more_items = is_list && json.has_more_elements(b']')?;
            if !has_more_items || self.words.len() >= WORD_BATCH_SIZE {
                self.parse_buffered_words()?;
            }
        }
        Ok(())
    }

    fn parse_buffered_words(&mut self) -> Result<()> {
        let first = self.rows.values.len() - self.words.len();
        let (values, words) = (&mut self.rows.values[first..], &self.words[..]);
        let is_valid = self.predictor.instructions.run_vectorized_kernel(
            #[inline(always)]
            || {
                let mut is_valid = true;
                for (value, &word) in values.iter_mut().zip(words) {
                    let number = parse_word_number(word);
                    *value = if word == 0 { *value } else { number };
                    is_valid &= word == 0 || !number.is_nan();
                }
                is_valid
            },
        );
        self.words.clear();
        if is_valid { Ok(()) } else { Err(create_json_error()) }
    }

    #[cold]
    fn create_repeated_key_error(&self, feature: usize) -> DataError {
        let name = &self.predictor.model.encoding.features[feature].name;
        DataError::new_invalid(
            "repeated_key",
            format!("Row {} has the key {} twice.", self.row_count + 1, format_excerpt(name)),
        )
        .with_column(name)
        .with_row(self.row_count)
    }

    #[cold]
    fn create_value_error(&self, problem: &str) -> DataError {
        DataError::new_invalid("invalid_value", format!("In row {}: {problem}.", self.row_count + 1))
            .with_row(self.row_count)
    }

    #[inline(always)]
    fn parse_array(&mut self, json: &mut JsonCursor, start: usize) -> Result<()> {
        let (expected_count, mut actual_count, mut has_more_items) =
            (self.predictor.count_features(), 0, !json.consume_byte(b']'));
        while has_more_items {
            if actual_count < expected_count {
                self.parse_cell(json, start, actual_count)?;
            } else {
                json.run_with_cursor_copy(|json| json.parse_with_jiter(Jiter::next_skip))?;
            }
            (actual_count, has_more_items) = (actual_count + 1, json.has_more_elements(b']')?);
        }
        if actual_count == expected_count {
            return Ok(());
        }
        let names: Vec<_> = self.predictor.model.encoding.iter_names().take(20).collect();
        let detail = format!(
            "Row {} has {actual_count} values, but the model has {expected_count} features, starting with {names:?}.",
            self.row_count + 1
        );
        Err(DataError::new_invalid("wrong_width", detail).with_row(self.row_count))
    }

    #[inline(always)]
    fn parse_object(&mut self, json: &mut JsonCursor, start: usize) -> Result<()> {
        let (expected_count, mut actual_count, mut has_more_items) =
            (self.predictor.count_features(), 0, !json.consume_byte(b'}'));
        self.last_object_numbers.resize(expected_count, 0);
        while has_more_items {
            let predicted_feature = self.key_order.get(actual_count).copied().unwrap_or(actual_count);
            let is_predicted = self
                .predictor
                .quoted_features
                .get(predicted_feature)
                .is_some_and(|key| json.consume_text(key.as_bytes()));
            let feature = if is_predicted {
                Some(predicted_feature)
            } else {
                json.run_with_cursor_copy(|json| self.parse_unpredicted_key(json, actual_count))?
            };
            json.expect_byte(b':')?;
            json.peek_byte();
            match feature {
                Some(feature) => actual_count += self.parse_feature_value(json, start, feature).map(|()| 1)?,
                None => {
                    actual_count +=
                        json.run_with_cursor_copy(|json| self.parse_nested_object(json, start, MAX_NESTING_DEPTH))?
                }
            }
            has_more_items = json.has_more_elements(b'}')?;
        }
        let names = self.predictor.model.encoding.iter_names();
        match names
            .zip(&self.last_object_numbers)
            .take_while(|_| actual_count < expected_count)
            .find(|&(_, &last)| last <= self.row_count)
        {
            Some((name, _)) => {
                Err(crate::model::predict::create_missing_feature_error(&format!("Row {}", self.row_count + 1), name)
                    .with_row(self.row_count))
            }
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn parse_feature_value(&mut self, json: &mut JsonCursor, start: usize, feature: usize) -> Result<()> {
        self.parse_cell(json, start, feature)?;
        if std::mem::replace(&mut self.last_object_numbers[feature], self.row_count + 1) > self.row_count {
            return Err(self.create_repeated_key_error(feature));
        }
        Ok(())
    }

    /// Parses the value of a key that is not a feature. Returns the count of nested features, such as `address.city`.
    fn parse_nested_object(&mut self, json: &mut JsonCursor, start: usize, depth: usize) -> Result<usize> {
        if depth == 0 || self.path.len() > MAX_PATH_LENGTH || !json.consume_byte(b'{') {
            return json.parse_with_jiter(Jiter::next_skip).map(|()| 0);
        }
        self.path.push('.');
        let (prefix_length, mut actual_count, mut has_more_items) = (self.path.len(), 0, !json.consume_byte(b'}'));
        while has_more_items {
            let feature = self.parse_key(json, prefix_length)?;
            json.expect_byte(b':')?;
            json.peek_byte();
            actual_count += match feature {
                Some(feature) => self.parse_feature_value(json, start, feature).map(|()| 1)?,
                None => self.parse_nested_object(json, start, depth - 1)?,
            };
            has_more_items = json.has_more_elements(b'}')?;
        }
        Ok(actual_count)
    }

    /// Appends the next key to the first `prefix_length` bytes of `path`, and returns the feature with that name.
    fn parse_key(&mut self, json: &mut JsonCursor, prefix_length: usize) -> Result<Option<usize>> {
        self.path.truncate(prefix_length);
        json.parse_with_jiter(|json| json.next_str().map(|key| self.path += key))?;
        Ok(self.predictor.find_feature_index(&self.path))
    }

    /// Returns the index of the feature named by the next key, and stores that index in `key_order[key_index]`.
    fn parse_unpredicted_key(&mut self, json: &mut JsonCursor, key_index: usize) -> Result<Option<usize>> {
        let feature = self.parse_key(json, 0)?;
        if let Some(feature) = feature {
            self.key_order.extend(self.key_order.len()..=key_index);
            self.key_order[key_index] = feature;
        }
        Ok(feature)
    }

    #[inline(always)]
    fn parse_cell(&mut self, json: &mut JsonCursor, start: usize, index: usize) -> Result<()> {
        let plain = &self.predictor.skips_number_conversion;
        match plain[index].then(|| json.read_number_word()).flatten() {
            Some(word) => {
                let row = self.words.len() - plain.len();
                self.words[row + index] = word
            }
            None => {
                self.rows.values[start + index] = json.run_with_cursor_copy(|json| self.parse_cell_slow(json, index))?
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn parse_cell_slow(&mut self, json: &mut JsonCursor, index: usize) -> Result<f64> {
        let first = json.peek_byte();
        if let Some(value) = self.predictor.skips_number_conversion[index].then(|| json.read_number()).flatten() {
            return Ok(value);
        }
        let (predictor, row) = (self.predictor, self.row_count);
        match first {
            b'"' => {
                json.parse_with_jiter(|json| Ok(self.rows.convert_text(predictor, index, row, json.next_str()?)))?
            }
            b'n' => json.parse_with_jiter(Jiter::next_null).map(|()| f64::NAN),
            b't' | b'f' => {
                let value = json.parse_with_jiter(Jiter::next_bool)?;
                self.rows.convert_number(predictor, index, row, value.into(), || value.to_string())
            }
            b'[' | b'{' => {
                let name = format_excerpt(&predictor.model.encoding.features[index].name);
                Err(self.create_value_error(&format!("expected a number, a string or null for {name}")))
            }
            _ => {
                let (value, digits) =
                    json.parse_with_jiter(|json| Ok((json.next_float()?, json.slice_to_current(0))))?;
                // Long integer category codes lose precision in f64, so their original digits are used.
                let is_integer = || digits.iter().all(u8::is_ascii_digit);
                let text = || if is_integer() { String::from_utf8_lossy(digits).into() } else { format_number(value) };
                self.rows.convert_number(predictor, index, row, value, text)
            }
        }
    }
}
