//! Copies the rows listed in `PassContext::order` from the input matrix to the first layer's input buffer.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Network;
use super::batch::PassContext;
use super::rows::InputSlot;
use crate::simd::matrix::CACHE_LINE_WORDS;
use crate::simd::tile::{MAX_PANEL_WIDTH, TileBuffer};
use crate::simd::{SimdBackend, prefetch_line_for_read};

/// The prefetch distance for rows, in cache lines.
const PREFETCH_LINES: usize = 96;

#[inline(never)]
pub(crate) unsafe fn gather_rows<M: SimdBackend>(backend: M, pass: &PassContext, rows: Range<usize>) {
    backend.run_with_features(
        #[inline(always)]
        || gather_rows_inline(backend, pass, rows),
    )
}

#[inline(always)]
pub(crate) unsafe fn gather_rows_inline<M: SimdBackend>(backend: M, pass: &PassContext, rows: Range<usize>) {
    let (inputs, input_count) = (pass.inputs, pass.network.layers[0].layout.input_count);
    let padded_input_count = input_count.next_multiple_of(M::LANES);
    let (input, mask) = (&pass.batch.activations[0].input, pass.get_input_mask(0));
    let scales = pass.network.embedding.as_ref().map(|embedding| embedding.parameters.get_ptr(0, 0));
    let line_count = inputs.get_width() / CACHE_LINE_WORDS + 2;
    let prefetch_distance = (PREFETCH_LINES as u32 / line_count as u32).max(2) as usize;
    let mut buffer = TileBuffer::new();
    for row in rows.clone().step_by(2) {
        let height = (rows.end - row).min(2);
        let mut sources = [std::ptr::null(); 2];
        for (offset, source) in sources.iter_mut().enumerate().take(height) {
            if let Some(&prefetch_row) = pass.order.get(row + offset + prefetch_distance) {
                (0..line_count).for_each(|line| {
                    prefetch_line_for_read(inputs.get_row_ptr(prefetch_row).wrapping_add(line * CACHE_LINE_WORDS))
                });
            }
            *source = inputs.get_row_ptr(pass.order[row + offset]);
            if !pass.network.is_dense {
                let expanded = pass.batch.expanded.get_ptr(row + offset, 0);
                expand_slots(backend, pass.network, *source, std::slice::from_raw_parts_mut(expanded, input_count));
                *source = expanded;
            }
        }
        for first_column in (0..padded_input_count).step_by(MAX_PANEL_WIDTH) {
            let block = buffer.create_block(
                row,
                height,
                first_column,
                (padded_input_count - first_column).min(MAX_PANEL_WIDTH),
            );
            input.write_block(
                backend,
                block,
                #[inline(always)]
                |offset, column| {
                    let column = first_column + column;
                    let mut values = backend.load_vector(sources[offset & 1].add(column));
                    if column + M::LANES > input_count {
                        // The vector extends into the next stored row, so the excess lanes are zeroed.
                        values = backend
                            .get_lane_indices(0)
                            .simd_lt((input_count - column) as i32 as f32)
                            .select(values, backend.splat_f32(0.0));
                    }
                    if let Some(scales) = scales {
                        values *= backend.load_vector(scales.add(column));
                    }
                    match mask {
                        Some(mask) => {
                            values * mask.compute_factors(backend, mask.compute_row_key(row + offset), column)
                        }
                        None => values,
                    }
                },
            );
        }
    }
}

#[inline(always)]
unsafe fn expand_slots<M: SimdBackend>(backend: M, network: &Network, stored_row: *const f32, inputs: &mut [f32]) {
    inputs.fill(0.0);
    let mut input_index = 0;
    for (index, &slot) in network.shape.slots.iter().enumerate() {
        let value = *stored_row.add(index);
        match slot {
            InputSlot::Value => inputs[input_index] = value,
            InputSlot::OneHot(category_count) if value >= 0.0 && (value as usize) < category_count => {
                inputs[input_index + value as usize] = 1.0
            }
            InputSlot::OneHot(_) => {}
            InputSlot::Periodic | InputSlot::Lookup(_) => {
                if let Some(embedding) = &network.embedding {
                    embedding.embed_slot(backend, index, slot, value, &mut inputs[input_index..])
                }
            }
        }
        input_index += slot.count_inputs();
    }
}
