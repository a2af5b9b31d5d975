//! The storage format of checkpoints and run results: a format line, a JSON line with the array lengths, then the
//! arrays as little-endian f32.

use std::io::{self, Write};

use kernels::LayerParams;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tables::{DataError, DataErrorKind, Result};

/// A snapshot of a run's state. Array serialization is deferred to `write_snapshot`, so it does not block training.
pub struct RunSnapshot {
    pub(super) header_bytes: Vec<u8>,
    pub(super) layers: Vec<LayerParams>,
}

impl RunSnapshot {
    pub fn write_snapshot(&self, writer: &mut dyn Write) -> io::Result<()> {
        write_packed_arrays(&self.header_bytes, &self.layers, writer)
    }
}

fn iter_arrays(layers: &[LayerParams]) -> impl Iterator<Item = &Vec<f32>> {
    layers.iter().flat_map(|layer| [&layer.weights, &layer.bias, &layer.slopes])
}

pub(super) fn encode_header(format: &[u8], header: &impl Serialize, layers: &[LayerParams]) -> Vec<u8> {
    let lengths: Vec<usize> = iter_arrays(layers).map(Vec::len).collect();
    [format, &serde_json::to_vec(&(header, lengths)).expect("plain data is valid JSON"), b"\n"].concat()
}

pub(super) fn write_packed_arrays(
    header_bytes: &[u8],
    layers: &[LayerParams],
    writer: &mut dyn Write,
) -> io::Result<()> {
    writer.write_all(header_bytes)?;
    iter_arrays(layers).flat_map(|array| array.chunks(1 << 12)).try_for_each(|values| {
        writer.write_all(values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().as_flattened())
    })
}

pub(super) fn read_packed_arrays<T: DeserializeOwned>(format: &[u8], bytes: &[u8]) -> Result<(T, Vec<LayerParams>)> {
    let parse_sections = || {
        let mut sections = bytes.strip_prefix(format)?.splitn(2, |&byte| byte == b'\n');
        let (header, lengths): (T, Vec<usize>) = serde_json::from_slice(sections.next()?).ok()?;
        let mut words = sections.next()?.as_chunks::<4>().0;
        let mut read_array =
            |length: usize| Some(words.split_off(..length)?.iter().map(|&word| f32::from_le_bytes(word)).collect());
        let read_layer = |&[weights, bias, slopes]: &[usize; 3]| {
            Some(LayerParams { weights: read_array(weights)?, bias: read_array(bias)?, slopes: read_array(slopes)? })
        };
        Some((header, lengths.as_chunks().0.iter().map(read_layer).collect::<Option<_>>()?))
    };
    parse_sections()
        .ok_or_else(|| DataError::new(DataErrorKind::Storage, "damaged_run", "A stored run is in an unknown format."))
}
