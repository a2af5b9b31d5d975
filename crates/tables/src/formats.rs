//! Detects a file's format from its bytes and parses the file into a table.

mod archive;
mod arrays;
mod delimited;
mod delimiter;
mod exclusions;
mod images;
mod json;
pub(crate) mod json_value;
mod parquet;
mod partial_upload;
mod repeats;
mod sheet;
mod signatures;
mod source;
mod text;
mod workbook;

use std::sync::Mutex;

pub use self::partial_upload::PartialUpload;
pub use self::source::FileSource;
use self::text::TextSource;
use crate::error::{DataError, Result, Warning};
use crate::infer::header::ROW_NAMES_COLUMN;
use crate::infer::{BatchVisitor, BatchingContext, ParseContext, RowBatch, TableBuilder, totals};
use crate::options::{ReadAs, ReadOptions, TableLimits};
use crate::parse::{CellFormat, FormatConvention, NumericDateFormat, ScalarType};
use crate::profile;
use crate::storage::table::{PredefinedSplit, Table, create_unknown_column_error};

pub struct ReadResult {
    pub table: Table,
    pub read_as: ReadAs,
    /// The options that were applied. Reading the same file with these options reproduces `table`.
    pub options: ReadOptions,
    pub warnings: Vec<Warning>,
}

/// The output of a format reader, before column type inference is finalised.
struct ParsedTable<'a> {
    columns: TableBuilder<'a>,
    targets: Vec<String>,
    predefined_split: PredefinedSplit,
    /// The index and the warning of each column that the format reader marked as unusable.
    unusable: Vec<(usize, Warning)>,
    read_as: ReadAs,
    warnings: Vec<Warning>,
}

impl<'a> ParsedTable<'a> {
    fn from_columns(columns: TableBuilder<'a>, format: &str) -> Self {
        Self {
            columns,
            targets: Vec::new(),
            predefined_split: PredefinedSplit::default(),
            unusable: Vec::new(),
            read_as: ReadAs { format: format.into(), ..ReadAs::default() },
            warnings: Vec::new(),
        }
    }

    fn finish_table(self, options: &ReadOptions) -> Result<ReadResult> {
        let Self { columns, targets, predefined_split, unusable, mut read_as, mut warnings } = self;
        let mut row_count = columns.row_count;
        if row_count == 0 || columns.names.is_empty() {
            let hint = "If it has some, send it with `curl --data-binary @FILE`: `curl -d` strips the line ends.";
            return Err(DataError::new_invalid("no_rows", format!("The file has no data rows. {hint}")));
        }
        let mut declared_names = options.types.iter().flat_map(|types| types.keys());
        if let Some(name) =
            declared_names.find(|name| !columns.names.contains(name) && !options.inherited_types.contains(name))
        {
            return Err(create_unknown_column_error(name, columns.names.iter().map(String::as_str)).with_field("types"));
        }
        let (mut columns, is_sheet, is_upload) =
            (columns.finalize_columns(&read_as)?, read_as.header.is_some(), !options.is_scoring());
        for (index, warning) in unusable {
            let column = &mut columns[index];
            if !is_upload {
                return Err(DataError::new_invalid("unusable_column", warning.detail).with_column(&column.name));
            } else if !column.is_declared {
                column.mark_column_unusable(warning);
            }
        }
        if is_upload && columns[0].name == ROW_NAMES_COLUMN {
            columns.remove(0);
        }
        if is_sheet && is_upload && options.excludes_non_data_rows() {
            row_count = totals::remove_total_rows(&mut columns, row_count, &mut warnings);
        }
        let conventions: Vec<_> = columns.iter().filter_map(|column| column.convention).collect();
        let options = options.resolve_hints(&read_as, &conventions);
        read_as.record_options(&options);
        let has_pixels = read_as.picture.is_some() || read_as.format == "idx";
        let date_format = options.date_format.as_deref().and_then(NumericDateFormat::from_name);
        let summaries = profile::summarise_columns(&mut columns, is_upload && !has_pixels, date_format);
        let table = profile::build_table(columns, summaries, row_count, targets, is_upload, &mut warnings);
        // Suppress `constant_column` warnings for pixel columns, because border pixels are often constant.
        warnings.retain(|warning| {
            read_as.picture.is_none()
                || warning.code != "constant_column"
                || warning.column.as_deref() == Some("target")
        });
        Ok(ReadResult {
            table: Table { image: read_as.picture, predefined_split, ..table },
            read_as,
            options,
            warnings,
        })
    }
}

fn create_damaged_file_error(reason: impl std::fmt::Display) -> DataError {
    DataError::new_unreadable(
        "damaged_file",
        format!("The file is damaged, or uses a feature that cannot be read: {reason}."),
    )
}

fn create_unknown_format_error() -> DataError {
    signatures::create_unsupported_error(None)
}

pub fn read_table(sources: &[FileSource], options: &ReadOptions, limits: &TableLimits) -> Result<ReadResult> {
    let mut context = ParseContext::new(options, limits)?;
    loop {
        let parsed = parse_sources(sources, &context)?;
        let conflicting_columns = parsed.columns.find_conflicting_columns();
        if conflicting_columns.is_empty() {
            return parsed.finish_table(options);
        }
        drop(parsed);
        context.forced_string_columns.extend(conflicting_columns);
    }
}

/// Streams the `expected` columns of a file to `visit`. Returns the names of all columns, and the warnings.
pub fn read_table_in_batches(
    sources: &[FileSource],
    options: &ReadOptions,
    limits: &TableLimits,
    includes_cells: bool,
    visit: BatchVisitor,
) -> Result<(Vec<String>, Vec<Warning>)> {
    let (mut names, mut conventions) = (Vec::new(), Vec::new());
    let visit = Mutex::new(visit);
    let visit = &|batch: RowBatch| visit.lock().expect("a panic ends the reading")(batch);
    loop {
        let batching = BatchingContext { visitor: visit, includes_cells, names, conventions };
        let context = ParseContext { batching: Some(batching), ..ParseContext::new(options, limits)? };
        let mut parsed = parse_sources(sources, &context)?;
        let assumptions = std::mem::take(&mut parsed.columns.assumptions);
        let ReadResult { table, warnings, .. } = parsed.finish_table(options)?;
        let convention = |cell_format: &CellFormat| {
            cell_format
                .get_format_convention(ScalarType::Number)
                .or(cell_format.get_format_convention(ScalarType::Date))
        };
        conventions = table
            .columns
            .iter()
            .map(|column| convention(&column.spelling).unwrap_or(FormatConvention::First))
            .collect();
        names = table.columns.into_iter().map(|column| column.name).collect();
        if assumptions.column_count == Some(names.len())
            && assumptions
                .conventions
                .iter()
                .all(|&(column, assumed_convention)| conventions[column] == assumed_convention)
        {
            return Ok((names, warnings));
        }
    }
}

fn parse_sources<'a>(sources: &[FileSource], context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    match sources {
        [source] => read_file(source, context, false),
        _ => catch_parser_panic(|| arrays::read_arrays(sources, context)),
    }
}

/// Detects the format of `source` and parses the file. `is_nested` is true if the file was extracted from a zip.
fn read_file<'a>(source: &FileSource, context: &'a ParseContext, is_nested: bool) -> Result<ParsedTable<'a>> {
    let start = source.read_prefix(context.limits)?;
    signatures::check_signature(&start)?;
    let mut parsed = if arrays::is_array_file(&start) {
        catch_parser_panic(|| arrays::read_arrays(std::slice::from_ref(source), context))?
    } else if start.starts_with(b"PAR1\x15") {
        catch_parser_panic(|| parquet::read_parquet(source, context))?
    } else if start.starts_with(b"PK\x03\x04") {
        catch_parser_panic(|| archive::read_archive(source, context, is_nested))?
    } else if images::has_image_signature(&start) {
        catch_parser_panic(|| images::read_single_image(source, context))?
    } else {
        read_text(source, context)?
    };
    if source.is_gzip()? {
        parsed.read_as.compression = Some("gzip".into());
    }
    Ok(parsed)
}

/// Third-party parsers may panic on a corrupt file. Converts such a panic into a `damaged_file` error.
fn catch_parser_panic<'a>(read: impl FnOnce() -> Result<ParsedTable<'a>>) -> Result<ParsedTable<'a>> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(create_damaged_file_error("its structure is inconsistent")))
}

fn read_text<'a>(source: &FileSource, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    let text = TextSource::new(source, context)?;
    signatures::check_text_format(&text.sample)?;
    if let Some((first, rest)) = text.sample.trim_start().split_once('\n')
        && ["```", "//", "/*", "#"].iter().any(|prefix| first.starts_with(prefix))
        && json::is_json(rest)
        && !rest.trim().is_empty()
    {
        return Err(DataError::new_unreadable(
            "invalid_json",
            "The JSON comes after a comment or a code fence, which JSON does not have. Remove those lines.",
        )
        .with_line(1));
    }
    let mut parsed = if json::is_json(&text.sample) {
        json::read_json(&text, context)?
    } else {
        delimited::read_delimited(&text, context)?
    };
    parsed.read_as.encoding = Some(text.get_encoding().name().into());
    Ok(parsed)
}
