//! Reads a worksheet of an Excel workbook (xlsx) into a table.

mod formulas;

use std::ops::Range;

use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use foldhash::HashMap;

use self::formulas::FormulaTracker;
use super::sheet::SheetParser;
use super::source::{FileSource, SeekableReader, ZipArchiveReader};
use super::{ParsedTable, create_damaged_file_error};
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::infer::chunk::CellChunk;
use crate::infer::{DecimalDefault, ParseContext};
use crate::options::{ReadAs, ReadOptions};
use crate::parse::{format_duration, format_native_number, is_missing_marker};

type XlsxWorkbook<'a> = Xlsx<Box<dyn SeekableReader + 'a>>;

/// The exclusive upper bound, in days, of a date serial that is parsed as a duration. A spreadsheet stores a duration
/// such as 36:00 as a date serial in the first year of its epoch.
const MAX_DURATION_DAYS: f64 = 366.0;

pub(super) fn read_workbook<'a>(
    source: &FileSource,
    archive: ZipArchiveReader,
    context: &'a ParseContext,
) -> Result<ParsedTable<'a>> {
    let mut workbook: XlsxWorkbook = Xlsx::new(source.open_reader()?).map_err(create_damaged_file_error)?;
    let requested_sheet = context.options.sheet.as_ref();
    let names = workbook.sheet_names();
    if let Some(requested_sheet) = requested_sheet.filter(|requested_sheet| !names.contains(requested_sheet)) {
        return Err(DataError::new_invalid_value(
            "sheet",
            format!("The workbook has no sheet {}. Its sheets are {names:?}.", format_excerpt(requested_sheet)),
        ));
    }
    let is_candidate = |sheet: &&calamine::Sheet| {
        sheet.typ == calamine::SheetType::WorkSheet
            && (sheet.visible == SheetVisible::Visible || requested_sheet == Some(&sheet.name))
    };
    let candidates: Vec<String> =
        workbook.sheets_metadata().iter().filter(is_candidate).map(|sheet| sheet.name.clone()).collect();
    let mut previews = Vec::new();
    for name in candidates {
        previews.extend(compute_sheet_preview(&mut workbook, name)?);
    }
    // Ignore sheets with at most 10% of `max_cell_count` cells, such as a cover or notes sheet before the data.
    let max_cell_count = previews.iter().map(|sheet| sheet.cell_count).max().unwrap_or(0);
    let tables = previews.iter().filter(|sheet| sheet.cell_count * 10 > max_cell_count);
    let sheets: Vec<String> = tables.map(|sheet| sheet.name.clone()).collect();
    let name = select_sheet(&sheets, context.options)?;
    let preview = previews.iter().find(|sheet| Some(&sheet.name) == name);
    let preview = preview.ok_or_else(|| DataError::new_invalid("empty_file", "The workbook has no cells."))?;

    let (mut sheet, mut formulas) = (SheetParser::new(context, DecimalDefault::Native), FormulaTracker::new(archive)?);
    read_cells(&mut workbook, preview, context, &mut sheet, &mut formulas)?;
    let name = &preview.name;
    let read_as =
        ReadAs { format: "xlsx".into(), sheet: Some(name.clone()), sheets: sheets.clone(), ..ReadAs::default() };
    let mut parsed = sheet.finish_sheet(read_as)?;
    let excluded_lines: Vec<u64> = parsed.warnings.iter().filter_map(|warning| warning.line).collect();
    parsed.unusable = formulas.find_uncalculated_columns(&parsed.columns, &excluded_lines);
    if previews.len() > 1 && requested_sheet.is_none() {
        let others: Vec<_> = previews.iter().map(|other| &other.name).filter(|other| *other != name).collect();
        parsed.warnings.push(Warning::new(
            "other_sheets",
            format!("The sheet {} was read, and not {others:?}. Choose another with `sheet`.", format_excerpt(name)),
        ));
    }
    Ok(parsed)
}

/// Selects one of `sheets`, the names of the sheets that contain tables. The previous revision's sheet is reused only
/// if the workbook has no new sheet.
fn select_sheet<'a>(sheets: &'a [String], options: &'a ReadOptions) -> Result<Option<&'a String>> {
    let previous = options.previous.as_deref().filter(|previous| previous.read_as.sheet.is_some() && sheets.len() > 1);
    let Some(previous) = previous.filter(|_| options.sheet.is_none()) else {
        return Ok(options.sheet.as_ref().or(sheets.first()));
    };
    let (previous_sheets, hint) = (&previous.read_as.sheets, previous.hints.sheet.as_ref());
    let previous_sheet = sheets.iter().find(|&sheet| Some(sheet) == previous.read_as.sheet.as_ref());
    let has_new_sheet = !previous_sheets.is_empty() && sheets.iter().any(|sheet| !previous_sheets.contains(sheet));
    // With no hint, the first sheet is read, unless the previous revision used that sheet and a new sheet exists.
    match (hint, previous_sheet) {
        (None, _) if !has_new_sheet || previous_sheet != sheets.first() => Ok(sheets.first()),
        (Some(_), Some(sheet)) if !has_new_sheet => Ok(Some(sheet)),
        _ => {
            let detail = format!(
                "The workbook's sheets {sheets:?} differ from the previous revision's. Choose one with `sheet`."
            );
            Err(DataError::new_invalid("ambiguous_sheet", detail).with_field("sheet"))
        }
    }
}

/// Statistics computed from the first 2,000 non-empty cells of a worksheet.
struct SheetPreview {
    name: String,
    /// The index of the leftmost non-empty column.
    first_column: u32,
    cell_count: usize,
    /// For each date column, whether all serials are below `MAX_DURATION_DAYS` and at least one has a fractional day.
    has_durations: HashMap<u32, bool>,
}

/// Computes the `SheetPreview` of the sheet `name`. Returns `None` for an empty sheet.
fn compute_sheet_preview(workbook: &mut XlsxWorkbook, name: String) -> Result<Option<SheetPreview>> {
    let mut cells = workbook.worksheet_cells_reader(&name).map_err(create_damaged_file_error)?;
    let (mut first_column, mut cell_count, mut serials) = (u32::MAX, 0, HashMap::<u32, Vec<f64>>::default());
    while cell_count < 2000
        && let Some(cell) = cells.next_cell().map_err(create_damaged_file_error)?
    {
        if let DataRef::DateTime(datetime) = cell.get_value() {
            serials.entry(cell.get_position().1).or_default().push(datetime.as_f64());
        }
        if *cell.get_value() != DataRef::Empty {
            first_column = first_column.min(cell.get_position().1);
            cell_count += 1;
        }
    }
    let are_durations = |days: &[f64]| {
        days.iter().all(|days| days.abs() < MAX_DURATION_DAYS) && days.iter().any(|days| days.fract() != 0.0)
    };
    let has_durations = serials.into_iter().map(|(column, days)| (column, are_durations(&days))).collect();
    Ok((cell_count > 0).then_some(SheetPreview { name, first_column, cell_count, has_durations }))
}

/// Tracks vertically merged cell ranges. The first cell of a range stores the value for all rows of the range.
struct MergedCellTracker {
    /// The last row index of each merged range, keyed by the position of the range's top cell.
    last_row_indices: HashMap<(u32, u32), u32>,
    /// The most recent merged cell of each table column, keyed by column index.
    values_by_column: HashMap<usize, MergedCellValue>,
}

struct MergedCellValue {
    last_row: u32,
    text: String,
    is_number: bool,
}

impl MergedCellTracker {
    fn from_sheet(workbook: &mut XlsxWorkbook, name: &str) -> Result<Self> {
        let ranges = workbook.merge_cells_by_sheet_name(name).map_err(create_damaged_file_error)?;
        let multi_row_ranges = ranges.into_iter().filter(|range| range.end.0 > range.start.0);
        Ok(Self {
            last_row_indices: multi_row_ranges.map(|range| (range.start, range.end.0)).collect(),
            values_by_column: HashMap::default(),
        })
    }

    /// Appends a merged value or an empty cell to `chunk` for each of `columns` that the workbook omits in `row`.
    fn pad_row(&self, chunk: &mut CellChunk, row: u32, columns: Range<usize>) {
        for column in columns {
            let merged_value = self.values_by_column.get(&column).filter(|cell| row <= cell.last_row);
            chunk.text += merged_value.map_or("", |cell| &cell.text);
            chunk.end_typed_cell(merged_value.is_some_and(|cell| cell.is_number));
        }
    }
}

fn read_cells(
    workbook: &mut XlsxWorkbook,
    preview: &SheetPreview,
    context: &ParseContext,
    sheet: &mut SheetParser,
    formulas: &mut FormulaTracker,
) -> Result<()> {
    let (name, first_column) = (&preview.name, preview.first_column);
    let (mut merged, is_legacy) = (MergedCellTracker::from_sheet(workbook, name)?, context.options.is_legacy());
    let mut cells = workbook.worksheet_cells_reader(name).map_err(create_damaged_file_error)?;
    let (mut chunk, mut current_row, mut written_count, mut width) = (CellChunk::default(), None, 0, 0);
    loop {
        let cell = cells.next_cell_with_formula_metadata().map_err(create_damaged_file_error)?;
        if let Some(cell) = cell.as_ref().filter(|cell| cell.formula.is_some() && cell.pos.1 >= first_column) {
            formulas.record_formula(u64::from(cell.pos.0) + 1, (cell.pos.1 - first_column) as usize, &cell.value);
            // A trailing row whose formulas have no cached results is included in the row count.
            if cell.value == DataRef::Empty {
                chunk.last_empty_line = Some(u64::from(cell.pos.0) + 1);
            }
        }
        if cell.as_ref().is_some_and(|cell| cell.value == DataRef::Empty) {
            continue;
        }
        if let Some(row) = current_row.take_if(|row| cell.as_ref().is_none_or(|cell| cell.pos.0 != *row)) {
            // A workbook omits empty cells, so the row is padded to `width` to avoid a `short_rows` warning.
            width = written_count.max(width);
            merged.pad_row(&mut chunk, row, written_count..width);
            chunk.end_row(u64::from(row) + 1);
            written_count = 0;
        }
        if current_row.is_none() && (cell.is_none() || chunk.has_reached_capacity()) {
            let mut rows = std::mem::take(&mut chunk.rows);
            rows.retain(|row| chunk.get_trimmed_cell_count(row) > 0);
            sheet.push_chunks(vec![CellChunk { rows, ..std::mem::take(&mut chunk) }])?;
        }
        let Some(cell) = cell else { return Ok(()) };
        let (row, column) = cell.pos;
        let line = u64::from(row) + 1;
        let create_outside_error = || {
            DataError::new_invalid(
                "too_many_cells",
                format!("Row {line} has a cell outside the table. Move or delete it."),
            )
            .with_line(line)
        };
        let column = column
            .checked_sub(first_column)
            .map(|column| column as usize)
            .filter(|&column| column >= written_count)
            .ok_or_else(create_outside_error)?;
        context.check_shape(1, column + 1)?;
        merged.pad_row(&mut chunk, row, written_count..column);
        let start = chunk.text.len();
        let is_duration = match &cell.value {
            DataRef::DateTime(datetime) => {
                preview.has_durations.get(&cell.pos.1).copied().unwrap_or(datetime.as_f64().abs() < MAX_DURATION_DAYS)
            }
            _ => false,
        };
        let time_format = match is_legacy {
            true => TimeCellFormat::Legacy,
            false if is_duration => TimeCellFormat::Durations,
            false => TimeCellFormat::Dates,
        };
        write_cell(&cell.value, time_format, &mut chunk.text);
        let is_number = matches!(cell.value, DataRef::Int(_) | DataRef::Float(_));
        if chunk.text.len() - start > context.limits.max_cell_bytes {
            return Err(context.limits.create_cell_limit_error(line));
        }
        if let Some(&last) = merged.last_row_indices.get(&cell.pos) {
            merged
                .values_by_column
                .insert(column, MergedCellValue { last_row: last, text: chunk.text[start..].into(), is_number });
        }
        chunk.end_typed_cell(is_number);
        (current_row, written_count) = (Some(row), column + 1);
    }
}

/// The text format for the cells of a column that has a date or time format.
#[derive(Clone, Copy, PartialEq)]
enum TimeCellFormat {
    Dates,
    Durations,
    /// The format for a model of release 0.1.0, which parsed `[h]:mm` as a number of days.
    Legacy,
}

fn write_cell(value: &DataRef, time_format: TimeCellFormat, text: &mut String) {
    match value {
        DataRef::SharedString(string) => *text += string,
        DataRef::String(string) | DataRef::DateTimeIso(string) | DataRef::DurationIso(string) => *text += string,
        DataRef::Int(number) => *text += &number.to_string(),
        DataRef::Float(number) => *text += &format_native_number(*number),
        DataRef::Bool(boolean) => *text += if *boolean { "true" } else { "false" },
        DataRef::DateTime(datetime) if time_format == TimeCellFormat::Legacy && datetime.is_duration() => {
            *text += &format_native_number(datetime.as_f64())
        }
        DataRef::DateTime(datetime) if time_format == TimeCellFormat::Durations || datetime.is_duration() => {
            *text += &format_duration((datetime.as_f64() * 86_400_000.0).round() / 1000.0);
        }
        DataRef::DateTime(datetime) => {
            let (year, month, day, hour, minute, second, milli) = datetime.to_ymd_hms_milli();
            *text += &match (datetime.as_f64() < 1.0, datetime.as_f64().fract() == 0.0) {
                (true, _) => format!("{hour:02}:{minute:02}:{second:02}"),
                (_, true) => format!("{year:04}-{month:02}-{day:02}"),
                _ if milli == 0 && time_format == TimeCellFormat::Dates => {
                    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
                }
                _ => format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}"),
            };
        }
        DataRef::Error(error) => {
            *text += Some(error.to_string()).filter(|code| is_missing_marker(code)).as_deref().unwrap_or("#N/A")
        }
        DataRef::Empty => {}
    }
}
