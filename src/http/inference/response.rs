//! Builds an inference response: JSON, then the bytes of any binary tensors.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use engine::{Predictions, Tensor};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tables::{DataError, format_excerpt};

use super::request::{InferenceRequest, JSON_LENGTH_HEADER};
use crate::error::{Error, Result};
use crate::serving::ServedModel;

#[derive(Serialize)]
struct InferenceResponse<'a> {
    model_name: &'a str,
    model_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    parameters: Map<String, Value>,
    outputs: Vec<OutputTensor>,
}

#[derive(Serialize)]
struct OutputTensor {
    #[serde(flatten)]
    description: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
}

pub fn build_response(
    name: &str,
    served: &ServedModel,
    request: &InferenceRequest,
    predictions: &Predictions,
) -> Result<Response> {
    let specs = predictions.get_output_specs();
    let all_outputs = specs.iter().map(|spec| (spec.name.clone(), request.binary_outputs));
    let requested_outputs = if request.outputs.is_empty() { all_outputs.collect() } else { request.outputs.clone() };
    let (mut outputs, mut bytes) = (Vec::new(), Vec::new());
    for (index, (name, is_binary)) in requested_outputs.iter().enumerate() {
        let spec = specs
            .iter()
            .find(|spec| spec.name == *name && requested_outputs[..index].iter().all(|(other, _)| other != name));
        let spec = spec.ok_or_else(|| {
            let names: Vec<_> = specs.iter().map(|spec| &spec.name).collect();
            DataError::new_invalid_value(
                "outputs",
                format!("The output {} is unknown or repeated. The model has {names:?}.", format_excerpt(name)),
            )
        })?;
        let (tensor, mut description, start) =
            (predictions.to_tensor(spec), super::describe_tensor(spec, predictions.count_rows() as i64), bytes.len());
        if *is_binary {
            write_binary_tensor(&tensor, &mut bytes);
            description["parameters"] = json!({"binary_data_size": bytes.len() - start});
        }
        outputs.push(OutputTensor {
            description,
            data: (!is_binary)
                .then(|| serialize_tensor_data(&tensor))
                .transpose()
                .map_err(Error::from_internal_failure)?,
        });
    }
    let (threshold, positive) = predictions.get_threshold().unzip();
    let warnings = predictions.warnings.iter().map(|warning| warning.detail.as_str()).collect::<Vec<_>>().join(" ");
    let parameters = [("threshold", json!(threshold)), ("positive", json!(positive)), ("warnings", warnings.into())];
    let parameters = parameters
        .into_iter()
        .filter(|(_, value)| !value.is_null() && value != "")
        .map(|(key, value)| (key.into(), value));
    let response = InferenceResponse {
        model_name: name,
        model_version: served.version.to_string(),
        id: request.id.as_deref(),
        parameters: parameters.collect(),
        outputs,
    };
    let mut body = serde_json::to_vec(&response).map_err(Error::from_internal_failure)?;
    if requested_outputs.iter().all(|(_, is_binary)| !is_binary) {
        return Ok(([(CONTENT_TYPE, "application/json")], body).into_response());
    }
    let headers = [(CONTENT_TYPE, "application/octet-stream".into()), (JSON_LENGTH_HEADER, body.len().to_string())];
    body.extend(bytes);
    Ok((headers, body).into_response())
}

fn write_binary_tensor(tensor: &Tensor, out: &mut Vec<u8>) {
    match tensor {
        Tensor::Singles(bytes) => out.extend_from_slice(bytes),
        Tensor::Doubles(values) => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Tensor::Bools(flags) => out.extend(flags.iter().map(|&flag| u8::from(flag))),
        Tensor::Texts(texts) => texts.iter().flatten().for_each(|text| {
            out.extend_from_slice(&(text.len() as u32).to_le_bytes());
            out.extend_from_slice(text.as_bytes());
        }),
    }
}

fn serialize_tensor_data(tensor: &Tensor) -> serde_json::Result<Box<RawValue>> {
    match tensor {
        Tensor::Singles(bytes) => {
            to_raw_value(&bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect::<Vec<_>>())
        }
        Tensor::Doubles(values) => to_raw_value(values),
        Tensor::Bools(flags) => to_raw_value(flags),
        Tensor::Texts(texts) => to_raw_value(texts),
    }
}
