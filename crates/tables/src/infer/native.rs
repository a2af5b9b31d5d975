//! Typed columns from binary formats. A column is converted to text only if an option requires text.

use rayon::prelude::*;

use super::chunk::{CellChunk, ExcludedRow, ExclusionReason};
use super::scalars::ScalarColumn;
use super::{ColumnSegment, TableBuilder};
use crate::error::Result;
use crate::parse::{
    DURATION_UNIT, PercentScaleTracker, ScalarType, format_date, format_duration, format_native_number,
    format_zoned_date, trim_cell,
};
use crate::storage::table::{ColumnType, StringDictionary};

/// A column segment decoded from a binary format. Missing values are stored as NaN or as an empty string.
#[derive(Clone)]
pub(crate) enum NativeColumn {
    Numbers(Vec<f64>),
    Float32(Vec<f32>),
    /// Exact decimal strings, with one dictionary entry per row.
    Decimals(StringDictionary),
    /// Durations in seconds.
    Durations(Vec<f64>),
    /// Unix timestamps in seconds: UTC if `zone` is `Some`, and naive local time otherwise.
    Dates {
        seconds: Vec<f64>,
        zone: Option<String>,
    },
    /// Strings, with one dictionary entry for each row.
    Text(StringDictionary),
}

impl NativeColumn {
    /// Converts `cells` to `Numbers`, or to `Decimals` if any magnitude is at least 2^53.
    pub fn from_integers(cells: Vec<Option<i128>>) -> Self {
        if cells.iter().flatten().all(|value| value.unsigned_abs() < 1 << 53) {
            return Self::Numbers(
                cells.into_iter().map(|cell| cell.map_or(f64::NAN, |value| value as i64 as f64)).collect(),
            );
        }
        Self::Decimals(cells.into_iter().map(|cell| cell.map_or(String::new(), |value| value.to_string())).collect())
    }

    pub fn into_text(self) -> StringDictionary {
        let format_all = |values: Vec<f64>, format: &dyn Fn(f64) -> String| {
            values.into_iter().map(|value| if value.is_nan() { String::new() } else { format(value) }).collect()
        };
        match self {
            Self::Numbers(values) => format_all(values, &format_native_number),
            Self::Float32(values) => {
                let shortest = values.iter().map(|value| value.to_string().parse().unwrap_or(f64::NAN));
                format_all(shortest.collect(), &format_native_number)
            }
            Self::Durations(seconds) => format_all(seconds, &format_duration),
            Self::Dates { seconds, zone: None } => format_all(seconds, &format_date),
            Self::Dates { seconds, zone: Some(zone) } => format_all(seconds, &|value| format_zoned_date(value, &zone)),
            Self::Decimals(texts) | Self::Text(texts) => texts,
        }
    }
}

impl TableBuilder<'_> {
    /// Appends `row_count` rows from `native_columns`. `unreadable_rows` lists the row indices of undecodable images.
    pub fn append_native_columns(
        &mut self,
        row_count: usize,
        native_columns: Vec<NativeColumn>,
        unreadable_rows: &[usize],
    ) -> Result<()> {
        self.row_count += row_count;
        self.context.check_shape(self.row_count, self.names.len())?;
        let mut chunk = CellChunk::default();
        if let Some(batching) = &self.context.batching {
            let echoed_columns = if batching.includes_cells { &native_columns[self.pixel_column_count..] } else { &[] };
            let texts: Vec<_> = echoed_columns.par_iter().cloned().map(NativeColumn::into_text).collect();
            for row in 0..row_count as u32 {
                for column in &texts {
                    chunk.text += column.get_entry(row);
                    chunk.end_cell();
                }
                chunk.end_row(0);
            }
            let exclude = |&index: &usize| ExcludedRow {
                index,
                original: chunk.rows[index],
                reason: ExclusionReason::UnreadableImage,
            };
            chunk.excluded_rows = unreadable_rows.iter().map(exclude).collect();
        }
        let segments = native_columns
            .into_par_iter()
            .enumerate()
            .map(|(column, native)| [self.read_native_column(column, native)]);
        self.append_segments(segments.collect());
        self.emit_batch(row_count, &[chunk])
    }

    fn read_native_column(&self, column: usize, native: NativeColumn) -> ColumnSegment {
        let (cell_format, declared) = (&self.cell_formats[column], self.get_declared_type(column));
        let can_skip_text_parsing =
            !self.context.forced_string_columns.contains(&column) && self.is_column_required(column);
        let is_number = can_skip_text_parsing && matches!(declared, None | Some(ColumnType::Number));
        let create_numbers = |mut values: Vec<f64>| {
            let mut percent_scales = PercentScaleTracker::default();
            if !cell_format.is_number_conversion_identity() {
                for value in &mut values {
                    percent_scales.record_number(*value, cell_format);
                    *value = cell_format.convert_number(*value);
                }
            }
            let mut scalars = ScalarColumn::new(ScalarType::Number, values);
            scalars.percent_scale_tracker = percent_scales;
            scalars
        };
        // On a time zone mismatch, fall back to the text parser, which reports an error for each incompatible cell.
        let is_same_time_scale = |zone: &Option<String>| match cell_format.time_zone.as_deref() {
            Some("local" | "dates") => zone.is_none(),
            Some(_) => zone.is_some(),
            None => true,
        };
        let scalars = match native {
            NativeColumn::Numbers(values) if is_number => create_numbers(values),
            NativeColumn::Float32(values) if is_number => create_numbers(values.into_iter().map(f64::from).collect()),
            NativeColumn::Durations(seconds) if is_number => {
                let mut scalars = create_numbers(seconds);
                scalars.unit = Some(DURATION_UNIT.into());
                scalars
            }
            NativeColumn::Dates { mut seconds, zone }
                if can_skip_text_parsing
                    && matches!(declared, None | Some(ColumnType::Date))
                    && is_same_time_scale(&zone) =>
            {
                seconds
                    .iter_mut()
                    .filter(|value| cell_format.is_missing_date(**value))
                    .for_each(|value| *value = f64::NAN);
                let has_time = seconds.iter().any(|value| (value % 86_400.0).abs() > 0.0);
                let mut scalars = ScalarColumn::new(ScalarType::Date, seconds);
                scalars.zone.has_time = has_time;
                scalars.zone.declared = zone;
                scalars
            }
            native => {
                let is_typed_number =
                    matches!(native, NativeColumn::Numbers(_) | NativeColumn::Float32(_) | NativeColumn::Decimals(_));
                // Release 0.1.0 widened `f32` categories to `f64` before formatting, so legacy models require the same.
                let native = match native {
                    NativeColumn::Float32(values) if cell_format.is_legacy => {
                        NativeColumn::Numbers(values.into_iter().map(f64::from).collect())
                    }
                    native => native,
                };
                return self
                    .parse_segment(native.into_text().iter_entries().map(trim_cell), column, &|_| is_typed_number);
            }
        };
        ColumnSegment::Scalars(Box::new(scalars))
    }
}
