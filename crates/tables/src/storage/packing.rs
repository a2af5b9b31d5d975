//! Packs a block of column values in the narrowest lossless encoding. A tag in the first byte identifies the encoding.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::table::MISSING_CODE;
use crate::parse::POWERS_OF_TEN;

pub(crate) const BLOCK_ROWS: usize = 1 << 16;
/// The base of the decimal encoding tags: tag `DECIMAL_TAG_BASE + k` denotes integer multiples of 10⁻ᵏ stored as i32.
/// A smaller tag is the byte width of the values.
const DECIMAL_TAG_BASE: u8 = 16;

#[inline(always)]
fn decode_decimal(integer: i32, divisor: f64) -> f64 {
    // The division is unconditional so that calling loops vectorise.
    f64::from(integer) / divisor + if integer == i32::MIN { f64::NAN } else { 0.0 }
}

/// Appends `tag` and the packed `values` to `output_buffer` if `narrow` is lossless for every value. Returns true on
/// success.
#[inline(always)]
fn try_pack_values<T: Copy, const N: usize>(
    values: &[T],
    tag: u8,
    output_buffer: &mut Vec<u8>,
    narrow: impl Fn(T) -> ([u8; N], bool),
) -> bool {
    if !values.iter().take(64).all(|&value| narrow(value).1) {
        return false;
    }
    let start = output_buffer.len();
    output_buffer.resize(start + 1 + values.len() * N, tag);
    let mut is_exact = true;
    for (bytes, &value) in output_buffer[start + 1..].as_chunks_mut().0.iter_mut().zip(values) {
        let is_lossless;
        (*bytes, is_lossless) = narrow(value);
        is_exact &= is_lossless;
    }
    if !is_exact {
        output_buffer.truncate(start);
    }
    is_exact
}

pub(crate) fn pack_numbers(values: &[f64], output_buffer: &mut Vec<u8>) {
    dispatch!(Level::new(), _ => pack_in_narrowest_encoding(values, output_buffer))
}

#[inline(always)]
fn pack_in_narrowest_encoding(values: &[f64], output_buffer: &mut Vec<u8>) {
    // Adding 1.5 * 2^52 rounds to an integer in the low mantissa bits. Unlike a cast, the addition vectorises.
    let round_to_bits = |value: f64| (value + 1.5 * 2f64.powi(52)).to_bits();
    let encode_decimal = |value: f64, power: f64| {
        let integer = if value.is_nan() { i32::MIN } else { round_to_bits(value * power) as i32 };
        (integer.to_le_bytes(), value.is_nan() | (decode_decimal(integer, power) == value))
    };
    if try_pack_values(values, 1, output_buffer, |value| {
        ([round_to_bits(value) as u8], f64::from(round_to_bits(value) as u8) == value)
    }) || try_pack_values(values, 2, output_buffer, |value| {
        ((round_to_bits(value) as i16).to_le_bytes(), f64::from(round_to_bits(value) as i16) == value)
    }) {
        return;
    }
    for (tag, &power) in (DECIMAL_TAG_BASE..).zip(&POWERS_OF_TEN[..8]) {
        if try_pack_values(values, tag, output_buffer, |value| encode_decimal(value, power)) {
            return;
        }
    }
    let _ = try_pack_values(values, 4, output_buffer, |value| {
        ((value as f32).to_le_bytes(), value.is_nan() | (f64::from(value as f32) == value))
    }) || try_pack_values(values, 8, output_buffer, |value| (value.to_le_bytes(), true));
}

/// Packs `codes` as u8, u16 or u32. The type's maximum represents a missing value.
pub(crate) fn pack_codes(codes: &[u32], distinct_count: usize, output_buffer: &mut Vec<u8>) {
    let _ = try_pack_values(codes, 1, output_buffer, |code| ([code as u8], distinct_count < 256))
        || try_pack_values(codes, 2, output_buffer, |code| ((code as u16).to_le_bytes(), distinct_count < 1 << 16))
        || try_pack_values(codes, 4, output_buffer, |code| (code.to_le_bytes(), true));
}

#[inline(always)]
fn unpack_block<T: Copy + Default, const N: usize>(
    block: &[u8],
    rows: Range<usize>,
    output_buffer: &mut Vec<T>,
    read: impl Fn([u8; N]) -> T + Copy,
) {
    let values = block[1..].as_chunks().0;
    let (values, start) = (&values[rows.start..rows.end.min(values.len())], output_buffer.len());
    output_buffer.resize(start + values.len(), T::default());
    // A local copy of `read` can be allocated to registers, which enables loop vectorisation.
    dispatch!(Level::new(), _ => {
        let local_read = read;
        for (output, &bytes) in output_buffer[start..].iter_mut().zip(values) {
            *output = local_read(bytes);
        }
    })
}

/// Decodes the range `rows` of `block`, clamped to the block's length, and appends the values to `output_buffer`.
/// `block` must not be empty.
pub(crate) fn unpack_numbers(block: &[u8], rows: Range<usize>, output_buffer: &mut Vec<f64>) {
    match block[0] {
        tag @ DECIMAL_TAG_BASE.. => {
            let divisor = POWERS_OF_TEN[usize::from(tag % 16)];
            unpack_block(block, rows, output_buffer, move |bytes| decode_decimal(i32::from_le_bytes(bytes), divisor))
        }
        1 => unpack_block(block, rows, output_buffer, |[byte]| byte.into()),
        2 => unpack_block(block, rows, output_buffer, |bytes| i16::from_le_bytes(bytes).into()),
        4 => unpack_block(block, rows, output_buffer, |bytes| f32::from_le_bytes(bytes).into()),
        _ => unpack_block(block, rows, output_buffer, f64::from_le_bytes),
    }
}

pub(crate) fn unpack_codes(block: &[u8], output_buffer: &mut Vec<u32>) {
    let (rows, code) =
        (0..BLOCK_ROWS, |code: u32, missing_code: u32| if code == missing_code { MISSING_CODE } else { code });
    match block[0] {
        1 => unpack_block(block, rows, output_buffer, |[byte]| code(byte.into(), u8::MAX.into())),
        2 => unpack_block(block, rows, output_buffer, |bytes| code(u16::from_le_bytes(bytes).into(), u16::MAX.into())),
        _ => unpack_block(block, rows, output_buffer, u32::from_le_bytes),
    }
}
