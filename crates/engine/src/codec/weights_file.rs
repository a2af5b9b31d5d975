//! Reads and writes the JSON model file. Both stored and uploaded files are fully validated on read.

use std::collections::BTreeMap;
use std::io::Write;

use kernels::LayerParams;
use rayon::prelude::*;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tables::{CELL_SYNTAX, DataError, ImageSpec, Result};

use crate::config::json::{create_unknown_field_error, parse_json};
use crate::config::limits::EngineLimits;
use crate::config::{HiddenLayer, LayerFile, OutputActivation, ValueBounds};
use crate::data::encoding::{Feature, FeatureEncoding};
use crate::model::Model;
use crate::model::intervals::IntervalModel;
use crate::network::head::OutputHead;

const FORMAT_VERSION: u64 = 1;
/// The approximate number of weights per chunk for parallel formatting and parsing.
const CHUNK_SIZE: usize = 1 << 13;

#[derive(Serialize, Deserialize)]
struct ModelFileJson<'a> {
    format: u64,
    #[serde(flatten)]
    head: OutputHead,
    encoding: Vec<Feature>,
    /// The version of the cell parsing rules; `None` for a model that uses the rules of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    cell_syntax: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    picture: Option<ImageSpec>,
    hidden: Vec<HiddenLayer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing)]
    intervals: Option<IntervalModel>,
    #[serde(skip_serializing, borrow)]
    members: Vec<MemberJson<'a>>,
    /// Collects unknown fields, because `deny_unknown_fields` is incompatible with `flatten`.
    #[serde(flatten, skip_serializing)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MemberJson<'a> {
    #[serde(borrow)]
    layers: Vec<UnparsedLayer<'a>>,
    embedding: Option<EmbeddingJson>,
}

/// A layer whose weight rows are still unparsed JSON.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UnparsedLayer<'a> {
    #[serde(borrow)]
    weights: Vec<&'a RawValue>,
    bias: Vec<f32>,
    #[serde(default)]
    slopes: Vec<f32>,
}

impl UnparsedLayer<'_> {
    fn parse_weights(self, field: &str) -> Result<LayerFile> {
        let length = self.weights.first().map_or(1, |row| row.get().len());
        let rows = self
            .weights
            .par_iter()
            .with_min_len((CHUNK_SIZE * 12).div_ceil(length))
            .map(|row| parse_weight_row(row.get()));
        let create_error = || {
            DataError::new_invalid_value(
                field,
                format!("In `{field}`, `weights` must be rows of numbers that are finite in 32 bits."),
            )
        };
        Ok(LayerFile {
            weights: rows.collect::<Option<_>>().ok_or_else(create_error)?,
            bias: self.bias,
            slopes: self.slopes,
        })
    }
}

/// Parses an array of finite f32 values. `text` must be valid JSON.
fn parse_weight_row(text: &str) -> Option<Vec<f32>> {
    let (mut rest, mut row) =
        (text.strip_prefix('[')?.as_bytes().trim_ascii_start(), Vec::with_capacity(text.len() / 10));
    while rest.len() > 1 {
        let (value, length) = fast_float2::parse_partial::<f32, _>(rest).ok().filter(|(value, _)| value.is_finite())?;
        row.push(value);
        rest = rest[length..].trim_ascii_start().get(1..)?.trim_ascii_start();
    }
    Some(row)
}

fn write_rows(layer: &LayerParams, out: &mut impl Write) -> std::io::Result<()> {
    let width = layer.weights.len() / layer.bias.len();
    let (chunk_size, mut buffers) = (CHUNK_SIZE.next_multiple_of(width), vec![Vec::new(); 16]);
    for (batch_index, weights) in layer.weights.chunks(chunk_size * buffers.len()).enumerate() {
        buffers.par_iter_mut().zip(weights.par_chunks(chunk_size)).try_for_each(|(text, rows)| {
            text.clear();
            rows.chunks(width).try_for_each(|row| {
                text.extend_from_slice(b",\n        ");
                serde_json::to_writer(&mut *text, row)
            })
        })?;
        for (index, text) in buffers[..weights.len().div_ceil(chunk_size)].iter().enumerate() {
            out.write_all(&text[usize::from(batch_index + index == 0)..])?;
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EmbeddingJson {
    /// One scale factor for each input of the first layer.
    scales: Vec<f32>,
    /// The parameters of all embedded features, concatenated.
    weights: Vec<f32>,
}

impl Model {
    /// Writes the model as JSON to `out`, with one weight matrix row per line and shortest round-trip float formatting.
    pub fn write_json(&self, out: &mut dyn Write) -> std::io::Result<()> {
        let file = ModelFileJson {
            format: FORMAT_VERSION,
            head: self.head.clone(),
            encoding: self.encoding.features.clone(),
            cell_syntax: (!self.encoding.features[0].get_cell_format().is_legacy).then_some(CELL_SYNTAX),
            picture: self.encoding.image,
            hidden: self.hidden.clone(),
            temperature: self.temperature,
            intervals: None,
            members: Vec::new(),
            unknown: BTreeMap::new(),
        };
        let get_separator = |index: usize| if index == 0 { "" } else { "," };
        let out = &mut std::io::BufWriter::with_capacity(1 << 16, out);
        let start = serde_json::to_vec_pretty(&file)?;
        out.write_all(&start[..start.len() - "\n}".len()])?;
        if let Some(intervals) = &self.intervals {
            write!(out, ",\n  \"intervals\": ")?;
            serde_json::to_writer(&mut *out, intervals)?;
        }
        write!(out, ",\n  \"members\": [")?;
        for (index, member) in self.members.iter().enumerate() {
            write!(out, "{}\n    {{\"layers\": [", get_separator(index))?;
            let (layers, embedding) = member.split_at(self.hidden.len() + 1);
            for (index, layer) in layers.iter().enumerate() {
                write!(out, "{}\n      {{\"weights\": [", get_separator(index))?;
                write_rows(layer, out)?;
                write!(out, "]")?;
                for (name, values) in [("bias", &layer.bias), ("slopes", &layer.slopes)]
                    .into_iter()
                    .filter(|(_, values)| !values.is_empty())
                {
                    write!(out, ",\n       \"{name}\": ")?;
                    serde_json::to_writer(&mut *out, values)?;
                }
                write!(out, "}}")?;
            }
            write!(out, "]")?;
            for LayerParams { weights, bias, .. } in embedding {
                write!(out, ",\n     \"embedding\": ")?;
                serde_json::to_writer(&mut *out, &EmbeddingJson { scales: bias.clone(), weights: weights.clone() })?;
            }
            write!(out, "}}")?;
        }
        write!(out, "]\n}}\n")?;
        out.flush()
    }

    pub fn from_json(bytes: &[u8], limits: &EngineLimits) -> Result<Self> {
        #[derive(Deserialize)]
        struct FormatVersionHeader {
            format: u64,
        }
        let check_format = |format: u64| match format {
            FORMAT_VERSION => Ok(()),
            _ => Err(DataError::new_invalid_value(
                "format",
                format!("The model is in format {format}, and this release reads format {FORMAT_VERSION}."),
            )),
        };
        // A newer format may fail to parse, in which case the version mismatch is the more useful error.
        let file: ModelFileJson = parse_json(bytes)
            .or_else(|error| check_format(parse_json::<FormatVersionHeader>(bytes)?.format).and(Err(error)))?;
        check_format(file.format)?;
        if let Some(name) = file.unknown.keys().next() {
            let optional = [
                "picture",
                "temperature",
                "classes",
                "positive",
                "target_scales",
                "cell_syntax",
                "class_weights",
                "non_negative",
                "intervals",
            ];
            return Err(create_unknown_field_error(name, optional.into_iter()));
        }
        file.head.check_consistency()?;
        let embedded = file.members.iter().any(|member| member.embedding.is_some());
        if let Some(syntax) = file.cell_syntax.filter(|&syntax| syntax != CELL_SYNTAX) {
            let detail = format!("`cell_syntax` is {syntax}, and this release reads {CELL_SYNTAX}.");
            return Err(DataError::new_invalid_value("cell_syntax", detail));
        }
        let mut encoding = FeatureEncoding { features: file.encoding, image: file.picture, embedded };
        encoding.features.iter_mut().for_each(|feature| feature.restore_cell_format(file.cell_syntax.is_none()));
        ValueBounds::Positive.check_value("temperature", file.temperature.unwrap_or(1.0))?;
        encoding.validate_features()?;
        let hidden = HiddenLayer::validate_layers(&file.hidden, limits)?;
        if let Some(intervals) = &file.intervals {
            intervals.validate_intervals(&encoding, file.head.target_scales.len())?;
        }
        let output_layer = file.members.first().and_then(|member| member.layers.last());
        let has_single_output = file.head.classes.len() == 2
            && file.head.output == OutputActivation::Sigmoid
            && output_layer.is_some_and(|layer| layer.weights.len() == 1);
        let head = OutputHead { has_single_output, ..file.head };
        let (temperature, intervals) = (file.temperature, file.intervals);
        let mut model = Self { encoding, head, hidden, temperature, members: Vec::new(), intervals };
        let shape = model.create_shape();
        limits.check_parameter_count(&shape, file.members.len())?;
        if file.members.is_empty() {
            return Err(DataError::new_invalid_value("members", "A model has at least one member."));
        }
        for (index, member) in file.members.into_iter().enumerate() {
            let field = format!("members[{index}].layers");
            let layers =
                member.layers.into_iter().map(|layer| layer.parse_weights(&field)).collect::<Result<Vec<_>>>()?;
            LayerFile::validate_layers(&layers, &shape, &field)?;
            let sizes = (shape.count_inputs(), shape.slots.iter().map(|slot| slot.count_parameters()).sum());
            if embedded
                && member
                    .embedding
                    .as_ref()
                    .is_none_or(|embedding| (embedding.scales.len(), embedding.weights.len()) != sizes)
            {
                return Err(DataError::new_invalid_value(
                    format!("members[{index}].embedding"),
                    format!("Each member's `embedding` must have {} scales and {} weights.", sizes.0, sizes.1),
                ));
            }
            let embedding = member.embedding.map(|EmbeddingJson { scales, weights }| LayerParams {
                weights,
                bias: scales,
                slopes: Vec::new(),
            });
            model.members.push(
                layers
                    .iter()
                    .enumerate()
                    .map(|(index, layer)| layer.to_layer_params(model.hidden.get(index)))
                    .chain(embedding)
                    .collect(),
            );
        }
        Ok(model)
    }
}
