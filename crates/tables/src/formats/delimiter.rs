//! Detects the delimiter with one call to a CSV sniffer.
//!
//! The sniffer is not configurable: it considers spaces and slashes, penalises tables of over 50 columns, and does not
//! handle decimal commas. The sniffer's input is therefore a masked sample that retains only the candidate delimiters.

use crate::error::{DataError, Result};
use crate::options::{Delimiter, ReadOptions};
use crate::parse::{CellFormat, ParsedCell, ScalarType};

const CANDIDATE_DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const MAX_LINES: usize = 60;
const MAX_FIELDS: usize = 40;

pub(super) fn resolve_delimiter(sample: &str, options: &ReadOptions) -> Result<Delimiter> {
    if let Some(declared) = options.parse_delimiter()? {
        return Ok(declared);
    }
    let sniffed = match has_whitespace_columns(sample) {
        true => Ok(Delimiter::Whitespace),
        false => sniff_delimiter(sample).map(Delimiter::Byte),
    };
    let Some(hint) = options.get_hints().and_then(|hints| hints.parse_delimiter().ok()?) else { return sniffed };
    let is_in_most_lines = |delimiter: Delimiter| {
        let byte = if let Delimiter::Byte(byte) = delimiter { byte } else { b' ' };
        let lines = get_table_lines(sample);
        lines.iter().filter(|line| line.as_bytes().contains(&byte)).count() * 4 >= lines.len() * 3
    };
    let header = get_table_lines(sample).first().copied().unwrap_or("");
    // `detected` overrides a plausible `hint` only if the first line contains `detected` and does not contain `hint`.
    let is_in_header =
        |delimiter: Delimiter| matches!(delimiter, Delimiter::Byte(byte) if header.as_bytes().contains(&byte));
    match sniffed {
        Ok(detected) if !is_in_most_lines(hint) || (is_in_header(detected) && !is_in_header(hint)) => Ok(detected),
        _ => Ok(hint),
    }
}

/// Returns up to `MAX_LINES` leading lines of `sample` that are neither empty nor comments.
fn get_table_lines(sample: &str) -> Vec<&str> {
    let lines = sample.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let mut lines: Vec<&str> = lines.take(MAX_LINES).collect();
    // Drop the last line of a long `sample`, because that line may be truncated.
    lines.truncate(if sample.len() > 1 << 15 && lines.len() > 1 { lines.len() - 1 } else { lines.len() });
    lines
}

/// Whether the lines of `sample` have equal counts of whitespace-separated fields, with a number in each data row.
fn has_whitespace_columns(sample: &str) -> bool {
    let default_format = CellFormat::default();
    let lines: Vec<String> =
        get_table_lines(sample).iter().map(|line| line.split('"').step_by(2).collect::<Vec<_>>().join("x")).collect();
    let rows: Vec<Vec<&str>> = lines.iter().map(|line| line.split_whitespace().collect()).collect();
    let Some((first, body @ [second, ..])) = rows.split_first() else { return false };
    let count_numbers =
        |row: &[&str]| row.iter().filter(|cell| default_format.try_parse_number(cell).is_some()).count();
    // In tab-separated text, spaces are part of a cell unless they separate numbers.
    let has_spaced_cells = |line: &String| {
        let cell = line.split('\t').next().unwrap_or("").trim();
        let is_one_value = [ScalarType::Number, ScalarType::Date]
            .iter()
            .any(|&scalar| default_format.parse_cell_for_inference(scalar, cell) != ParsedCell::Invalid);
        let has_number_pair = count_numbers(&cell.split_whitespace().collect::<Vec<_>>()) >= 2;
        !line.contains([',', ';', '|']) && !is_one_value && (has_number_pair || !line.contains('\t'))
    };
    let count_tabs = |line: &String| line.matches('\t').count();
    let is_tab_separated = count_numbers(first) == 0
        && count_tabs(&lines[0]) > 0
        && lines.iter().all(|line| count_tabs(line) == count_tabs(&lines[0]));
    let has_constant_unit =
        second.len() == 2 && count_numbers(&second[1..]) == 0 && body.iter().all(|row| row.last() == second.last());
    let has_row_names = sample.starts_with('"') && first.len() + 1 == second.len();
    second.len() >= 2
        && (first.len() == second.len() || has_row_names)
        && !has_constant_unit
        && !is_tab_separated
        && lines[1..].iter().filter(|line| has_spaced_cells(line)).count() * 4 > body.len() * 3
        && body.iter().all(|row| row.len() == second.len() && count_numbers(row) > 0)
}

fn sniff_delimiter(sample: &str) -> Result<u8> {
    // Excel's `sep=` line declares the delimiter. Header detection later skips that line as a title row.
    if let [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] = sample.as_bytes() {
        return Ok(*delimiter);
    }
    let lines = mask_cell_text(sample);
    let sniffed = csv_nose::Sniffer::new().sniff_bytes((lines.join("\n") + "\n").as_bytes());
    let delimiter = sniffed.map_or(b',', |detected| detected.dialect.delimiter);
    check_delimiter_unambiguous(&lines, delimiter.into()).map(|()| delimiter)
}

/// Returns the lines of `sample` after any title lines, with each cell's text replaced by `x`.
fn mask_cell_text(sample: &str) -> Vec<String> {
    let unquoted = sample.split('"').step_by(2).collect::<Vec<_>>().join("x").replace("\r\n", "\n");
    let lines: Vec<&str> =
        unquoted.trim_end().split(['\n', '\r']).filter(|line| !line.starts_with("# ")).take(MAX_LINES).collect();
    let title_line_count =
        lines[..lines.len().saturating_sub(2).min(10)].iter().rposition(|line| line.trim().is_empty()).unwrap_or(0);
    let mask_line = |line: &&str| {
        let (mut masked_line, mut counts) = (String::from("x"), [0; CANDIDATE_DELIMITERS.len()]);
        let has_other_delimiter = line.contains(&CANDIDATE_DELIMITERS[1..]);
        for segment in line.split_inclusive(&CANDIDATE_DELIMITERS[1..]) {
            let is_number = has_other_delimiter
                && CellFormat::default()
                    .try_parse_number(segment.trim_end_matches(&CANDIDATE_DELIMITERS[1..]))
                    .is_some();
            for index in segment
                .chars()
                .filter(|&character| character != ',' || !is_number)
                .filter_map(|character| CANDIDATE_DELIMITERS.iter().position(|&other| other == character))
            {
                counts[index] += 1;
                masked_line.extend(
                    (counts[index] < MAX_FIELDS).then_some([CANDIDATE_DELIMITERS[index], 'x']).into_iter().flatten(),
                );
            }
        }
        masked_line
    };
    lines[title_line_count..].iter().filter(|line| !line.trim().is_empty()).map(mask_line).collect()
}

/// Returns an error if another candidate splits all `lines` into an equal cell count that exceeds the maximum cell
/// count for `delimiter`.
fn check_delimiter_unambiguous(lines: &[String], delimiter: char) -> Result<()> {
    let get_uniform_count = |candidate: char| {
        let mut counts = lines.iter().map(|line| line.matches(candidate).count());
        counts.next().filter(|&first| counts.all(|count| count == first))
    };
    let max_count = lines.iter().map(|line| line.matches(delimiter).count()).max();
    match CANDIDATE_DELIMITERS.into_iter().find(|&other| get_uniform_count(other) > max_count) {
        Some(alternative) => {
            let detail = format!(
                "The cells may be separated by {delimiter:?} or by {alternative:?}. Say which with `delimiter`: comma, semicolon, tab or pipe."
            );
            Err(DataError::new_invalid("ambiguous_delimiter", detail).with_field("delimiter"))
        }
        None => Ok(()),
    }
}
