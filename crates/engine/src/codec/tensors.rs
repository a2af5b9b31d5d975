//! The tensor interface of a model, used by the Open Inference Protocol and ONNX.

use std::borrow::Cow;

use tables::{ColumnType, DataError, Result, format_excerpt, format_number};

use super::json_rows::RequestRows;
use crate::config::TaskKind;
use crate::model::Model;
use crate::model::predict::Predictions;
use crate::model::predict::Predictor;
use crate::model::predict::batch::{FeatureBatch, convert_f32_to_f64};
use crate::network::head::DecisionOptions;

/// The name of the single input tensor of a model whose features are all numeric.
const MATRIX_INPUT_NAME: &str = "input";
/// The names of the output tensors of a prediction interval.
const BOUND_NAMES: [&str; 2] = ["lower", "upper"];

#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Float,
    Text,
    Bool,
}

/// The specification of an input or output tensor. The first dimension is the row count.
pub struct TensorSpec {
    pub name: String,
    pub element: ElementType,
    /// The size of the second dimension; `None` for a one-dimensional tensor.
    pub width: Option<usize>,
}

pub enum Tensor<'a> {
    /// The tensor elements as little-endian f32 bytes.
    Singles(Cow<'a, [u8]>),
    Doubles(Vec<f64>),
    /// The elements of a string tensor, where `None` represents a missing value.
    Texts(Vec<Option<Cow<'a, str>>>),
    Bools(Vec<bool>),
}

impl Tensor<'_> {
    /// The total number of elements.
    pub fn count_elements(&self) -> usize {
        match self {
            Self::Singles(bytes) => bytes.len() / 4,
            Self::Doubles(values) => values.len(),
            Self::Texts(texts) => texts.len(),
            Self::Bools(flags) => flags.len(),
        }
    }
}

pub struct TensorInput<'a> {
    pub name: String,
    /// The dimension sizes, whose product is the element count of `tensor`.
    pub shape: Vec<usize>,
    pub tensor: Tensor<'a>,
}

impl Model {
    pub(crate) fn has_matrix_input(&self) -> bool {
        self.encoding.features.iter().all(|feature| feature.get_column_type() == ColumnType::Number)
    }

    pub fn get_input_specs(&self) -> Vec<TensorSpec> {
        let features = &self.encoding.features;
        if self.has_matrix_input() {
            return vec![TensorSpec {
                name: MATRIX_INPUT_NAME.into(),
                element: ElementType::Float,
                width: Some(features.len()),
            }];
        }
        let element = |kind| if kind == ColumnType::Number { ElementType::Float } else { ElementType::Text };
        features
            .iter()
            .map(|feature| TensorSpec {
                name: feature.name.clone(),
                element: element(feature.get_column_type()),
                width: Some(1),
            })
            .collect()
    }

    pub fn get_output_specs(&self) -> Vec<TensorSpec> {
        let create_spec =
            |name: &str, element| TensorSpec { name: name.into(), element, width: Some(self.head.count_outputs()) };
        match self.head.task {
            TaskKind::Regression => vec![create_spec("value", ElementType::Float)],
            TaskKind::Multilabel => {
                vec![create_spec("probabilities", ElementType::Float), create_spec("label", ElementType::Bool)]
            }
            TaskKind::Classification => {
                vec![
                    create_spec("probabilities", ElementType::Float),
                    TensorSpec { width: None, ..create_spec("label", ElementType::Text) },
                ]
            }
        }
    }

    /// Returns the column names of the `probabilities` or `value` output tensor.
    pub fn get_output_names(&self) -> &[String] {
        self.head.get_output_names()
    }
}

fn create_shape_error(input: &TensorInput, expected: &str) -> DataError {
    let detail =
        format!("The input {} has the shape {:?}, but must have {expected}.", format_excerpt(&input.name), input.shape);
    DataError::new_invalid("wrong_shape", detail)
}

impl Predictor {
    /// Whether `inputs` is a single matrix tensor, whose columns map to features by position.
    pub fn is_matrix_input(&self, inputs: &[TensorInput]) -> bool {
        matches!(inputs, [input] if input.name == MATRIX_INPUT_NAME) && self.model.has_matrix_input()
    }

    /// Predicts from a single matrix tensor or one tensor per feature. Tensors with other names are ignored.
    pub fn predict_tensors(&self, inputs: &[TensorInput], decision: &DecisionOptions) -> Result<Predictions<'_>> {
        let predictions = self.parse_and_predict_tensors(inputs, decision)?;
        // Output tensors have type FP32, so predictions outside the f32 range are an error.
        predictions.check_range(f32::MAX.into()).map(|()| predictions)
    }

    fn parse_and_predict_tensors(&self, inputs: &[TensorInput], decision: &DecisionOptions) -> Result<Predictions<'_>> {
        let (width, mut rows) = (self.count_features(), RequestRows::default());
        if let [input] = inputs
            && self.is_matrix_input(inputs)
        {
            let row_count = match input.shape[..] {
                [row_count, actual_width] if actual_width == width => row_count,
                [row_count] if width == 1 || row_count == width => row_count / width,
                _ => return Err(create_shape_error(input, &format!("[rows, {width}]"))),
            };
            if let Tensor::Singles(bytes) = &input.tensor {
                return self.predict_batch(&FeatureBatch::Singles(bytes.as_chunks().0), decision, &|_, _| None);
            }
            let values = (0..row_count * width).map(|element_index| {
                self.read_cell(&mut rows, &input.tensor, element_index, element_index % width, element_index / width)
            });
            rows.values = values.collect::<Result<_>>()?;
            return self.predict_rows(rows, decision, false);
        }
        let mut columns = vec![None; width];
        for input in inputs {
            if self.find_feature_index(&input.name).and_then(|index| columns[index].replace(input)).is_some() {
                return Err(DataError::new_invalid_value(
                    "inputs",
                    format!("The input {} is given twice.", format_excerpt(&input.name)),
                ));
            }
        }
        let source =
            if self.model.has_matrix_input() { "The request has no single tensor `input`, and" } else { "The request" };
        let found = columns.into_iter().zip(self.model.encoding.iter_names());
        let columns: Vec<&TensorInput> = found
            .map(|(input, name)| input.ok_or_else(|| crate::model::predict::create_missing_feature_error(source, name)))
            .collect::<Result<_>>()?;
        let row_count = columns[0].shape.first().copied().unwrap_or(0);
        if let Some(input) = columns.iter().find(|input| input.shape != [row_count] && input.shape != [row_count, 1]) {
            return Err(create_shape_error(input, &format!("[{row_count}] or [{row_count}, 1]")));
        }
        let values = (0..row_count * width).map(|element_index| {
            self.read_cell(
                &mut rows,
                &columns[element_index % width].tensor,
                element_index / width,
                element_index % width,
                element_index / width,
            )
        });
        rows.values = values.collect::<Result<_>>()?;
        self.predict_rows(rows, decision, false)
    }

    fn read_cell(
        &self,
        rows: &mut RequestRows,
        tensor: &Tensor,
        element_index: usize,
        index: usize,
        row: usize,
    ) -> Result<f64> {
        let value = match tensor {
            Tensor::Singles(bytes) => convert_f32_to_f64(
                f32::from_le_bytes(bytes.as_chunks().0[element_index]),
                self.skips_number_conversion[index],
            ),
            Tensor::Doubles(values) => values[element_index],
            Tensor::Texts(texts) => {
                return texts[element_index]
                    .as_ref()
                    .map_or(Ok(f64::NAN), |text| rows.convert_text(self, index, row, text));
            }
            Tensor::Bools(flags) => {
                return rows.convert_number(self, index, row, flags[element_index].into(), || {
                    flags[element_index].to_string()
                });
            }
        };
        rows.convert_number(self, index, row, value, || format_number(value))
    }
}

impl Predictions<'_> {
    /// Returns the model's output tensors, followed by the interval bounds if intervals were requested.
    pub fn get_output_specs(&self) -> Vec<TensorSpec> {
        let mut specs = self.predictor.model.get_output_specs();
        if self.rule.interval.is_some() {
            let width = specs[0].width;
            specs.extend(BOUND_NAMES.map(|name| TensorSpec { name: name.into(), element: ElementType::Float, width }));
        }
        specs
    }

    /// Returns the predictions as the output tensor that `spec` describes.
    pub fn to_tensor(&self, spec: &TensorSpec) -> Tensor<'_> {
        let head = &self.predictor.model.head;
        let label = |outputs| Some(head.classes[self.rule.predict_class(head, outputs)].as_str().into());
        let create_singles = |values: &[f64]| {
            let words = values.iter().map(|&value| (value as f32).clamp(f32::MIN, f32::MAX).to_le_bytes());
            Tensor::Singles(words.collect::<Vec<_>>().into_flattened().into())
        };
        match spec.element {
            ElementType::Float if let Some(side) = BOUND_NAMES.iter().position(|&name| name == spec.name) => {
                let bounds = (0..self.count_rows()).filter_map(|row| self.compute_row_bounds(row));
                create_singles(&bounds.flat_map(|mut bounds| std::mem::take(&mut bounds[side])).collect::<Vec<_>>())
            }
            ElementType::Float => create_singles(&self.output_values),
            ElementType::Text => Tensor::Texts(self.output_values.chunks(head.count_outputs()).map(label).collect()),
            ElementType::Bool => {
                Tensor::Bools(self.output_values.iter().map(|&output| self.rule.is_label_predicted(output)).collect())
            }
        }
    }
}
