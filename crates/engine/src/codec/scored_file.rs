//! Scores a file in batches, so that memory usage is independent of the row count.

use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Arc;

use tables::{
    ColumnValues, DataError, ExpectedColumn, FileSource, ReadOptions, Result, RowBatch, TableLimits, Warning,
};

use super::csv_writer::CsvWriter;
use super::row_warnings::RowWarnings;
use crate::data::encoding::Feature;
use crate::model::predict::Predictions;
use crate::model::predict::Predictor;
use crate::model::predict::batch::{FeatureBatch, InputStats};
use crate::network::head::{DecisionOptions, DecisionRule};

const MAX_OUTPUTS_PER_BATCH: usize = 1 << 18;
const OVERFLOW_MESSAGE: &str = "the values are too large for the network to give a finite prediction";

pub struct FileRequest<'a> {
    pub sources: &'a [FileSource],
    pub options: ReadOptions,
    pub limits: TableLimits,
    pub decision: DecisionOptions,
    pub as_csv: bool,
}

impl Predictor {
    /// Writes the whole CSV, or the items of the JSON `predictions` array, to `out`. The result has the warnings and
    /// the drift counts, and no rows.
    pub fn score_file(&self, request: FileRequest, out: &mut File) -> Result<Predictions<'_>> {
        let FileRequest { sources, options, limits, decision, as_csv } = request;
        let (encoding, head) = (&self.model.encoding, &self.model.head);
        let (options, rule) = (self.build_read_options(options), self.model.resolve_decision_rule(&decision)?);
        let mut scorer = FileScorer {
            predictor: self,
            rule,
            csv: as_csv.then_some(CsvWriter { head, rule, has_warning_column: false }),
            has_byte_order_mark: as_csv && sources[0].has_byte_order_mark(&limits)?,
            out,
            text: Vec::new(),
            totals: FileTotals::default(),
            needs_restart: false,
        };
        let (names, mut warnings) = loop {
            let result = tables::read_table_in_batches(sources, &options, &limits, as_csv, &mut |batch| {
                scorer.score_batch(batch)
            });
            if !std::mem::take(&mut scorer.needs_restart) {
                break result?;
            }
        };
        encoding.find_columns_by_name(names.iter().map(String::as_str))?;
        let FileTotals { stats, error_count, first_error, first_cell_error } = scorer.totals;
        if let Some(error) = first_cell_error.filter(|_| stats.counts.get_row_count() == 0) {
            return Err(error);
        }
        warnings.extend(stats.collector.to_warnings(&encoding.features));
        if let Some((row, reason)) = first_error {
            let detail = format!("{error_count} row(s) have no prediction. In row {}, {reason}.", row + 1);
            warnings.push(Warning::new("unscored_rows", detail).with_row(row));
        }
        Ok(Predictions {
            warnings,
            counts: stats.counts,
            ..self.predict_range(&FeatureBatch::ByRow(Vec::new()), 0..0, 0, rule).0
        })
    }

    /// Extends `options` so that a file's columns are parsed as in training.
    fn build_read_options(&self, options: ReadOptions) -> ReadOptions {
        let expected = |feature: &Feature| ExpectedColumn {
            name: feature.name.clone(),
            kind: feature.get_column_type(),
            cell_format: feature.get_cell_format().clone(),
        };
        let (size, colour) = self.model.encoding.image.map(|image| (image.size, image.colour)).unzip();
        ReadOptions { expected: self.model.encoding.features.iter().map(expected).collect(), size, colour, ..options }
    }
}

/// The statistics and errors accumulated over all processed batches of a file.
#[derive(Default)]
struct FileTotals {
    stats: InputStats,
    /// The number of rows without a prediction.
    error_count: usize,
    first_error: Option<(usize, String)>,
    first_cell_error: Option<DataError>,
}

/// Scores an input file batch by batch, and writes one output row per input row.
struct FileScorer<'a> {
    predictor: &'a Predictor,
    rule: DecisionRule,
    /// The CSV writer; `None` for JSON output.
    csv: Option<CsvWriter<'a>>,
    /// Whether the input file has a byte order mark. The output preserves it, because Excel needs it to detect UTF-8.
    has_byte_order_mark: bool,
    out: &'a mut File,
    /// The buffer of serialized output bytes that have not been flushed to the output file.
    text: Vec<u8>,
    totals: FileTotals,
    needs_restart: bool,
}

impl FileScorer<'_> {
    fn score_batch(&mut self, mut batch: RowBatch) -> Result<()> {
        let (predictor, encoding) = (self.predictor, &self.predictor.model.encoding);
        self.text.clear();
        if batch.first_row == 0 {
            self.totals = FileTotals::default();
            self.out.set_len(0).and_then(|()| self.out.rewind())?;
        }
        // Skips the batch if a feature column is missing: a JSON key may first occur in a later row, which restarts
        // parsing.
        let Ok(columns) = encoding.find_columns_by_name(batch.names.iter().map(String::as_str)) else { return Ok(()) };
        let take_column =
            |&column: &usize| Arc::new(std::mem::replace(&mut batch.values[column], ColumnValues::Numbers(Vec::new())));
        let parsed: Vec<_> = columns.iter().map(take_column).collect();
        let read =
            encoding.features.iter().zip(&parsed).map(|(feature, values)| feature.convert_column(None, values.clone()));
        let values: Vec<_> = read.collect::<Result<_>>()?;

        let mut warnings = RowWarnings::new(&batch, &encoding.features, &columns);
        self.totals.first_cell_error = self.totals.first_cell_error.take().or(warnings.first_cell_error.take());
        if let Some(csv) = &mut self.csv {
            warnings.check_values(&encoding.features, &values, &parsed);
            if batch.first_row == 0 {
                csv.has_warning_column |= !warnings.is_empty();
                self.text.extend_from_slice(if self.has_byte_order_mark { "\u{feff}".as_bytes() } else { &[] });
                csv.write_header(batch.original_names, &mut self.text);
            }
        }
        if !warnings.is_empty() {
            self.require_warning_column()?;
        }

        let (feature_batch, mut cells, mut start) = (FeatureBatch::ByColumn(values), batch.iter_cells(), 0);
        let max_row_count = MAX_OUTPUTS_PER_BATCH.div_ceil(predictor.model.head.count_outputs());
        while start < batch.row_count {
            let next_error = warnings.errors.range(start..).next();
            if let Some((_, reason)) = next_error.filter(|&(&row, _)| row == start) {
                self.write_error(batch.first_row + start, cells.next().into_iter().flatten(), reason)?;
                start += 1;
                continue;
            }
            let end = next_error.map_or(batch.row_count, |(&row, _)| row).min(start + max_row_count);
            let (predictions, mut stats) =
                predictor.predict_range(&feature_batch, start..end, batch.first_row, self.rule);
            stats.collector.fill_unseen_texts(|feature, row| parsed[feature].format_cell(row));
            self.totals.stats.merge_stats(stats, batch.first_row);
            for (index, cells) in (0..end - start).zip(&mut cells) {
                let outputs = predictions.get_row_outputs(index);
                match &self.csv {
                    _ if outputs.iter().any(|output| !output.is_finite()) => {
                        self.write_error(batch.first_row + start + index, cells, OVERFLOW_MESSAGE)?
                    }
                    Some(csv) => {
                        let with_bounds = predictions
                            .compute_row_bounds(index)
                            .map(|[lower, upper]| [outputs, &lower, &upper].concat());
                        let outputs = with_bounds.as_deref().unwrap_or(outputs);
                        csv.write_row(cells, Some(outputs), &warnings.format_warnings(start + index), &mut self.text)
                    }
                    None => predictions.write_json_rows(index..index + 1, &mut self.text),
                }
            }
            self.out.write_all(&self.text)?;
            self.text.clear();
            start = end;
        }
        Ok(self.out.write_all(&self.text)?)
    }

    /// Enables the CSV `warnings` column. If the header was written without that column, scoring restarts.
    fn require_warning_column(&mut self) -> Result<()> {
        let Some(csv) = self.csv.as_mut().filter(|csv| !csv.has_warning_column) else { return Ok(()) };
        csv.has_warning_column = true;
        self.needs_restart = true;
        Err(DataError::new_interrupted())
    }

    fn write_error<'c>(&mut self, row: usize, cells: impl Iterator<Item = &'c str>, reason: &str) -> Result<()> {
        self.require_warning_column()?;
        self.totals.error_count += 1;
        self.totals.first_error.get_or_insert_with(|| (row, reason.into()));
        match &self.csv {
            Some(csv) => csv.write_row(cells, None, &format!("no_prediction: {reason}"), &mut self.text),
            None => self.predictor.write_json_error(row, reason, &mut self.text),
        }
        Ok(())
    }
}
