//! Parses an inference request: JSON, then any binary tensors. Declared sizes are checked against the body.

use std::io::Read;

use axum::body::Bytes;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, HeaderName};
use engine::{DecisionOptions, Model, Tensor, TensorInput};
use tables::{DataError, Json, Result, format_excerpt};

pub const JSON_LENGTH_HEADER: HeaderName = HeaderName::from_static("inference-header-content-length");

pub struct FramedBody {
    body: Bytes,
    json_length: Option<usize>,
    compression: Option<ContentEncoding>,
}

enum ContentEncoding {
    Gzip,
    Deflate,
}

#[derive(Default)]
pub struct InferenceRequest<'a> {
    pub id: Option<String>,
    pub inputs: Vec<TensorInput<'a>>,
    /// Each output's name, and whether it is requested in binary. An empty list means all outputs.
    pub outputs: Vec<(String, bool)>,
    pub binary_outputs: bool,
    pub decision: DecisionOptions,
}

fn create_request_error(detail: impl Into<String>) -> DataError {
    DataError::new_unreadable("invalid_request", detail)
}

/// The maximum number of items read from any array or object, except a tensor's data.
const MAX_ITEMS: usize = 100_000;

#[derive(Default)]
struct JsonObject<'a>(Vec<(Json<'a>, Json<'a>)>);

impl<'a> JsonObject<'a> {
    fn from_json(value: Json<'a>) -> Self {
        Self(value.iter_fields().take(MAX_ITEMS).collect())
    }

    fn get_field(&self, name: &str) -> Option<Json<'a>> {
        self.0
            .iter()
            .find(|(key, value)| key.to_text().is_some_and(|key| key == name) && !value.equals_literal("null"))
            .map(|&(_, value)| value)
    }

    fn get_text(&self, name: &str) -> Option<String> {
        self.get_field(name)?.to_text().map(String::from)
    }

    fn get_list(&self, name: &str) -> Option<Vec<Json<'a>>> {
        self.get_field(name).filter(|list| list.is_array()).map(|list| list.iter_items().take(MAX_ITEMS).collect())
    }

    fn get_parameters(&self) -> Self {
        self.get_field("parameters").map(Self::from_json).unwrap_or_default()
    }
}

impl FramedBody {
    pub fn new(headers: &HeaderMap, body: Bytes) -> Result<Self> {
        let length =
            headers.get(JSON_LENGTH_HEADER).map(|length| length.to_str().ok().and_then(|length| length.parse().ok()));
        let json_length = length
            .map(|length| {
                length.ok_or_else(|| create_request_error("Inference-Header-Content-Length is not a number."))
            })
            .transpose()?;
        let compression = match headers.get(CONTENT_ENCODING).map(|name| name.as_bytes()) {
            None | Some(b"identity") => None,
            Some(b"gzip") => Some(ContentEncoding::Gzip),
            Some(b"deflate") => Some(ContentEncoding::Deflate),
            Some(_) => return Err(create_request_error("The Content-Encoding must be gzip or deflate.")),
        };
        Ok(Self { body, json_length, compression })
    }

    pub fn get_uncompressed_length(&self) -> Option<usize> {
        self.compression.is_none().then_some(self.body.len())
    }

    pub fn into_decompressed_body(self, limit: u64) -> Result<Self> {
        let reader: Box<dyn Read> = match self.compression {
            None => return Ok(self),
            Some(ContentEncoding::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(&self.body[..])),
            Some(ContentEncoding::Deflate) => Box::new(flate2::bufread::ZlibDecoder::new(&self.body[..])),
        };
        let mut body = Vec::new();
        if reader.take(limit.saturating_add(1)).read_to_end(&mut body)? as u64 > limit {
            return Err(crate::http::body::create_json_limit_error(limit));
        }
        Ok(Self { body: body.into(), json_length: self.json_length, compression: None })
    }

    pub fn parse_request(&self, model: &Model, max_rows: usize) -> Result<InferenceRequest<'_>> {
        let split = self.body.split_at_checked(self.json_length.unwrap_or(self.body.len()));
        let (json, mut bytes) = split
            .ok_or_else(|| create_request_error("Inference-Header-Content-Length is more than the body's length."))?;
        let request = if self.json_length == Some(0) {
            parse_raw_request(model, bytes)?
        } else {
            let json = Json::parse_bytes(json).map(JsonObject::from_json).map_err(|error| {
                DataError::new_unreadable("invalid_json", format!("The body is not valid JSON: {error}."))
            })?;
            let inputs = json
                .get_list("inputs")
                .ok_or_else(|| create_request_error("The request needs an array of `inputs`."))?;
            let inputs = inputs
                .iter()
                .map(|input| read_input(&JsonObject::from_json(*input), &mut bytes))
                .collect::<Result<_>>()?;
            if !bytes.is_empty() {
                return Err(create_request_error(format!(
                    "The body has {} more byte(s) than its tensors declare.",
                    bytes.len()
                )));
            }
            InferenceRequest { inputs, ..read_options(&json)? }
        };
        if request.inputs.iter().any(|input| input.shape.first().is_some_and(|&rows| rows > max_rows)) {
            return Err(engine::create_row_limit_error(max_rows));
        }
        Ok(request)
    }
}

/// Parses a request with no JSON header, whose body is the model's single input matrix.
fn parse_raw_request<'a>(model: &Model, bytes: &'a [u8]) -> Result<InferenceRequest<'a>> {
    let spec = model.get_input_specs().swap_remove(0);
    let width = spec.width.unwrap_or(1);
    if !bytes.len().is_multiple_of(4 * width) {
        return Err(create_request_error(format!("With no JSON, the body must be rows of {width} FP32 values.")));
    }
    let input = TensorInput {
        name: spec.name,
        shape: vec![bytes.len() / 4 / width, width],
        tensor: Tensor::Singles(bytes.into()),
    };
    Ok(InferenceRequest { inputs: vec![input], binary_outputs: true, ..InferenceRequest::default() })
}

fn read_options<'a>(request: &JsonObject) -> Result<InferenceRequest<'a>> {
    let parameters = request.get_parameters();
    let binary_outputs = parameters.get_field("binary_data_output").is_some_and(|flag| flag.equals_literal("true"));
    let output = |output: Json| {
        let (name, output_parameters) =
            (JsonObject::from_json(output).get_text("name"), JsonObject::from_json(output).get_parameters());
        if let Some(name) = ["classification", "shared_memory_region"]
            .into_iter()
            .find(|name| output_parameters.get_field(name).is_some())
        {
            return Err(create_request_error(format!("The output parameter `{name}` is not supported.")));
        }
        let name = name.ok_or_else(|| create_request_error("Each of `outputs` needs a `name`."))?;
        Ok((
            name,
            output_parameters.get_field("binary_data").map_or(binary_outputs, |flag| flag.equals_literal("true")),
        ))
    };
    let outputs = request.get_list("outputs").into_iter().flatten().map(output).collect::<Result<_>>()?;
    let read_number = |name: &str| {
        let create_error = || create_request_error(format!("`{name}` must be a number."));
        parameters.get_field(name).map(|value| value.to_number().ok_or_else(create_error)).transpose()
    };
    let label = |value: Json| value.to_text().unwrap_or(String::from_utf8_lossy(value.as_bytes())).into_owned();
    let decision = DecisionOptions {
        threshold: read_number("threshold")?,
        positive: parameters.get_field("positive").map(label),
        interval: read_number("interval")?,
    };
    Ok(InferenceRequest { id: request.get_text("id"), inputs: Vec::new(), outputs, binary_outputs, decision })
}

fn read_input<'a>(input: &JsonObject<'a>, bytes: &mut &'a [u8]) -> Result<TensorInput<'a>> {
    let name = input.get_text("name").ok_or_else(|| create_request_error("Each of `inputs` needs a `name`."))?;
    let requirement_error =
        |requirement: &str| create_request_error(format!("The input {} needs {requirement}.", format_excerpt(&name)));
    let shape = input.get_list("shape").filter(|shape| shape.len() <= 8);
    let shape: Option<Vec<usize>> = shape.and_then(|shape| shape.into_iter().map(Json::to_usize).collect());
    let shape = shape.ok_or_else(|| requirement_error("a `shape` of integers"))?;
    let datatype = input.get_text("datatype").unwrap_or_default();
    if decode_binary_tensor(&datatype, &[]).is_none() {
        return Err(requirement_error("a `datatype` of the protocol, such as FP32 or BYTES"));
    }
    let tensor = match (input.get_parameters().get_field("binary_data_size"), input.get_field("data")) {
        (Some(length), _) => {
            let tensor_bytes = length.to_usize().and_then(|length| bytes.split_off(..length));
            let tensor_bytes = tensor_bytes
                .ok_or_else(|| requirement_error("as many bytes after the JSON as its `binary_data_size` says"))?;
            decode_binary_tensor(&datatype, tensor_bytes)
                .ok_or_else(|| requirement_error(&format!("whole {datatype} values, and any text in UTF-8")))?
        }
        (None, Some(data)) => parse_json_tensor(&datatype, data)
            .ok_or_else(|| requirement_error(&format!("`data` of the type {datatype}")))?,
        (None, None) => {
            return Err(requirement_error("`data` or a `binary_data_size`; shared memory is not supported"));
        }
    };
    if shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) != Some(tensor.count_elements()) {
        return Err(requirement_error(&format!(
            "as many values as its shape {shape:?} says, and has {}",
            tensor.count_elements()
        )));
    }
    Ok(TensorInput { name, shape, tensor })
}

fn parse_json_tensor<'a>(datatype: &str, data: Json<'a>) -> Option<Tensor<'a>> {
    fn flatten_cells<'a, T>(data: Json<'a>, read: impl Fn(Json<'a>) -> Option<T>) -> Option<Vec<T>> {
        let mut cells = Vec::new();
        data.flatten_arrays_into(&mut cells, &read).map(|()| cells)
    }
    Some(match datatype {
        "BYTES" => Tensor::Texts(flatten_cells(data, |cell| {
            cell.to_text().map(Some).or(cell.equals_literal("null").then_some(None))
        })?),
        "BOOL" => {
            Tensor::Bools(flatten_cells(data, |cell| Some(cell.to_number().filter(|flag| !flag.is_nan())? != 0.0))?)
        }
        "FP32" => Tensor::Singles(
            flatten_cells(data, |cell| Some((cell.to_number()? as f32).to_le_bytes()))?.into_flattened().into(),
        ),
        _ => Tensor::Doubles(flatten_cells(data, Json::to_number)?),
    })
}

fn decode_binary_tensor<'a>(datatype: &str, mut bytes: &'a [u8]) -> Option<Tensor<'a>> {
    fn decode_doubles<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> f64) -> Option<Tensor<'static>> {
        let (values, []) = bytes.as_chunks() else { return None };
        Some(Tensor::Doubles(values.iter().map(|&value| read(value)).collect()))
    }
    match datatype {
        "FP32" => bytes.len().is_multiple_of(4).then_some(Tensor::Singles(bytes.into())),
        "FP64" => decode_doubles(bytes, f64::from_le_bytes),
        "FP16" => decode_doubles(bytes, |value| half::f16::from_le_bytes(value).into()),
        "BF16" => decode_doubles(bytes, |value| half::bf16::from_le_bytes(value).into()),
        "INT8" => decode_doubles(bytes, |value| i8::from_le_bytes(value).into()),
        "INT16" => decode_doubles(bytes, |value| i16::from_le_bytes(value).into()),
        "INT32" => decode_doubles(bytes, |value| i32::from_le_bytes(value).into()),
        "INT64" => decode_doubles(bytes, |value| i64::from_le_bytes(value) as f64),
        "UINT8" => decode_doubles(bytes, |value| u8::from_le_bytes(value).into()),
        "UINT16" => decode_doubles(bytes, |value| u16::from_le_bytes(value).into()),
        "UINT32" => decode_doubles(bytes, |value| u32::from_le_bytes(value).into()),
        "UINT64" => decode_doubles(bytes, |value| u64::from_le_bytes(value) as f64),
        "BOOL" => Some(Tensor::Bools(bytes.iter().map(|&byte| byte != 0).collect())),
        "BYTES" => {
            let mut texts = Vec::new();
            while !bytes.is_empty() {
                let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
                texts.push(Some(str::from_utf8(bytes.split_off(..length as usize)?).ok()?.into()));
            }
            Some(Tensor::Texts(texts))
        }
        _ => None,
    }
}
