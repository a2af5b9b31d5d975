//! Builds the dictionary of a string column, and infers whether the column type is category or text.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use rayon::prelude::*;

use super::categories::{find_variants, merge_variants};
use super::duplicates::find_duplicate_hashes;
use super::string_types::{InferredType, has_majority_type};
use super::{LineIndex, TypedColumn};
use crate::error::{Warning, format_excerpt};
use crate::parse::{CellFormat, ScalarType, is_missing_marker, is_region_code, normalize_text};
use crate::storage::packed::{PackedBlocks, PackedColumn};
use crate::storage::table::{ColumnType, ColumnValues, MISSING_CODE, StringArray, StringDictionary};

/// A string column is `Text` if its distinct count exceeds both this limit and half of its non-missing cell count.
const MAX_UNCONDITIONAL_CATEGORIES: usize = 100;

/// Returns the first 8 bytes, last 8 bytes and length of `text`, which uniquely identify a string of up to 16 bytes.
#[inline(always)]
fn compute_fingerprint(text: &[u8]) -> (u64, u64, usize) {
    let (first, last) = match (text.first_chunk().zip(text.last_chunk()), text.first_chunk().zip(text.last_chunk())) {
        (Some((first, last)), _) => (u64::from_le_bytes(*first), u64::from_le_bytes(*last)),
        (_, Some((first, last))) => (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()),
        _ => (text.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0),
    };
    (first, last, text.len())
}

pub(super) fn intern_strings<'a>(cells: impl ExactSizeIterator<Item = &'a str>) -> StringArray {
    let (mut code_table, mut fingerprints) =
        (HashTable::<u32>::with_capacity(cells.len()), Vec::with_capacity(cells.len()));
    let (mut dictionary, hasher) = (StringDictionary::default(), RandomState::default());
    let intern_string = |text: &str| {
        if text.is_empty() {
            return MISSING_CODE;
        }
        let (fingerprint, is_short) = (compute_fingerprint(text.as_bytes()), text.len() <= 16);
        let hash = if is_short { hasher.hash_one((fingerprint.0, fingerprint.1)) } else { hasher.hash_one(text) };
        let matches_entry = |&code: &u32| {
            fingerprints[code as usize] == fingerprint && (is_short || dictionary.get_entry(code) == text)
        };
        if let Some(&code) = code_table.find(hash, matches_entry) {
            return code;
        }
        fingerprints.push(fingerprint);
        *code_table
            .insert_unique(hash, dictionary.push_entry(text), |_| unreachable!("the table has capacity for every cell"))
            .get()
    };
    StringArray { codes: cells.map(intern_string).collect(), dictionary }
}

pub(super) fn append_strings(strings: &mut StringArray, next: &StringArray) {
    let (first_code, first_byte) = (strings.dictionary.count_entries() as u32, strings.dictionary.text.len());
    strings.codes.extend(next.codes.iter().map(|&code| code.saturating_add(first_code)));
    strings.dictionary.text.push_str(&next.dictionary.text);
    strings.dictionary.ends.extend(next.dictionary.ends.iter().map(|end| end + first_byte));
}

/// Clears `strings` and returns its last `row_count` values with a deduplicated dictionary.
pub(super) fn take_last_rows(strings: &mut StringArray, row_count: usize, base_format: &CellFormat) -> StringArray {
    let mut strings = std::mem::take(strings);
    strings.codes.drain(..strings.codes.len() - row_count);
    deduplicate_dictionary(strings, |text| is_missing_marker(text) || base_format.is_missing_text(text))
}

/// The metadata of a string column.
pub(super) struct StringColumnMetadata<'a> {
    pub name: String,
    pub declared: Option<ColumnType>,
    pub inferred_type: InferredType,
    pub base_format: &'a CellFormat,
    /// Whether a number or date column of the file uses `NA` as a missing-value marker.
    pub is_na_missing: bool,
}

pub(super) fn finalize_string_column(
    strings: StringArray,
    column: StringColumnMetadata,
    lines: &LineIndex,
) -> TypedColumn {
    let StringColumnMetadata { name, declared, inferred_type, base_format, is_na_missing } = column;
    let is_na_missing = is_na_missing && !strings.dictionary.iter_entries().any(is_region_code);
    let is_missing =
        |text: &str| is_missing_marker(text) || base_format.is_missing_text(text) || (is_na_missing && text == "NA");
    let mut strings = deduplicate_dictionary(strings, is_missing);
    let (distinct_count, non_missing_count) =
        (strings.dictionary.count_entries(), strings.codes.iter().filter(|&&code| code != MISSING_CODE).count());
    let is_text = distinct_count > MAX_UNCONDITIONAL_CATEGORIES && distinct_count * 2 > non_missing_count;
    let kind = declared.unwrap_or(if is_text { ColumnType::Text } else { ColumnType::Category });

    let find_row = |code: usize| strings.codes.iter().position(|&other| other as usize == code).unwrap_or(0);
    let create_warning = |code: &str, row: usize, problem: &str| {
        let (cell, line) = (format_excerpt(strings.get_string(row).unwrap_or("")), lines.get_line(row));
        let detail = format!("In column {}, {cell} on line {line} {problem}", format_excerpt(&name));
        Warning::new(code, detail).with_column(&name).with_row(row).with_line(line)
    };
    let mut warnings = Vec::new();
    let mut conflict = match inferred_type {
        InferredType::TooManyInvalidCells(row) => Some(create_warning(
            "mixed_column",
            row,
            "is one of too many words among numbers or dates. Correct them, list them in `missing`, or set the column's type with `types`.",
        )),
        InferredType::MixedUnits(row) => Some(create_warning(
            "mixed_units",
            row,
            "has a different unit than other cells. Convert the values to one unit, or set the column's type with `types`.",
        )),
        InferredType::Strings | InferredType::Scalars(_) => None,
    };
    if declared.is_none() && conflict.is_none() && has_majority_type(&strings, ScalarType::Number, base_format) {
        let first_non_numeric_code =
            strings.dictionary.iter_entries().position(|text| base_format.try_parse_number(text).is_none());
        let problem =
            "is among numbers, so the column was read as strings. To read numbers, set its type with `types`.";
        warnings.push(create_warning("mixed_column", find_row(first_non_numeric_code.unwrap_or(0)), problem));
    }
    if strings.dictionary.text.contains('\u{fffd}') {
        let mut rows = (0..strings.codes.len())
            .filter(|&row| strings.get_string(row).is_some_and(|text| text.contains('\u{fffd}')));
        let problem = "has bytes that are not text in the file's encoding. Give the right `encoding`.";
        let warning = create_warning("undecodable_text", rows.next().unwrap_or(0), problem);
        match kind == ColumnType::Category && rows.count() * 30 > non_missing_count {
            true => conflict = conflict.or(Some(warning)),
            false => warnings.push(warning),
        }
    }
    if declared.is_none() && kind == ColumnType::Category {
        let (variants, can_merge) = find_variants(&strings);
        if let Some(first) = variants.first() {
            let canonical = format_excerpt(strings.dictionary.get_entry(first.canonical_code as u32));
            let (code, problem) = match can_merge {
                true => (
                    "merged_values",
                    format!(
                        "was read as {canonical}. To keep such spellings apart, set the column's type to category with `types`."
                    ),
                ),
                false => (
                    "similar_values",
                    format!("and {canonical} are different categories. If they mean the same, spell them alike."),
                ),
            };
            warnings.push(create_warning(code, find_row(first.code), &problem));
            if can_merge {
                strings = merge_variants(strings, &variants);
            }
        }
    }
    let cell_format = CellFormat { missing: base_format.missing.clone(), ..CellFormat::default() };
    let values = PackedColumn::new(PackedBlocks::default(), ColumnValues::Strings(strings));
    let mut typed = TypedColumn { warnings, ..TypedColumn::new(name, kind, values, cell_format) };
    conflict.into_iter().for_each(|warning| typed.mark_column_unusable(warning));
    typed
}

/// Deduplicates `dictionary` and remaps `codes`. Case variants of `true` and `false` map to their first occurrence.
fn deduplicate_dictionary(
    StringArray { mut codes, mut dictionary }: StringArray,
    is_missing: impl Fn(&str) -> bool + Sync,
) -> StringArray {
    if let Cow::Owned(_) = normalize_text(&dictionary.text) {
        dictionary = dictionary.iter_entries().map(normalize_text).collect();
    }
    let get_key = |code: u32| {
        let text = dictionary.get_entry(code);
        ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text)).unwrap_or(text)
    };
    let (hasher, code_range) = (RandomState::default(), 0..dictionary.count_entries() as u32);
    let hash = |&code: &u32| hasher.hash_one(get_key(code));
    let fill_hashes = |first: usize, hashes: &mut [u64]| {
        (first as u32..).zip(hashes).for_each(|(code, output)| *output = hash(&code))
    };
    let mut duplicate_hashes = HashSet::default();
    find_duplicate_hashes(code_range.len(), fill_hashes).into_iter().for_each(|hash| _ = duplicate_hashes.insert(hash));
    if duplicate_hashes.is_empty()
        && !code_range.clone().into_par_iter().with_min_len(1 << 14).any(|code| is_missing(dictionary.get_entry(code)))
    {
        return StringArray { codes, dictionary };
    }
    // `first_codes` stores the first dictionary code of each duplicated value, which avoids copying strings.
    let (mut first_codes, mut merged) = (HashTable::<u32>::new(), StringDictionary::default());
    let mut new_codes: Vec<u32> = Vec::with_capacity(dictionary.count_entries());
    for code in code_range {
        let (code_hash, text) = (hash(&code), dictionary.get_entry(code));
        let first = match duplicate_hashes.contains(&code_hash) {
            true => *first_codes.entry(code_hash, |&first| get_key(first) == get_key(code), hash).or_insert(code).get(),
            false => code,
        };
        new_codes.push(match first == code {
            false => new_codes[first as usize],
            true if is_missing(text) => MISSING_CODE,
            true => merged.push_entry(text),
        });
    }
    codes.iter_mut().for_each(|code| *code = new_codes.get(*code as usize).copied().unwrap_or(MISSING_CODE));
    StringArray { codes, dictionary: merged }
}
