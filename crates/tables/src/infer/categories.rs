//! Merges equivalent category values, such as `Male` and `male`, or `true`, `Y` and `1` in a boolean column.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::parse::{fold_case, parse_boolean};
use crate::storage::table::{MISSING_CODE, StringArray, StringDictionary};

/// Maps the dictionary code of a category spelling variant to the code of its canonical value.
#[derive(Clone, Copy)]
pub(super) struct CategoryVariant {
    pub code: usize,
    /// The dictionary code of the most frequent variant, which replaces `code` when variants are merged.
    pub canonical_code: usize,
}

/// Returns the non-canonical category variants in `strings`, and whether they can be merged without information loss.
pub(super) fn find_variants(strings: &StringArray) -> (Vec<CategoryVariant>, bool) {
    let is_boolean = has_boolean_values(&strings.dictionary);
    let counts = strings.count_codes();
    let mut groups = HashMap::<String, Vec<usize>>::default();
    for (code, text) in strings.dictionary.iter_entries().enumerate() {
        let key = if is_boolean { format!("{:?}", parse_boolean(text)) } else { fold_case(text) };
        groups.entry(key).or_default().push(code);
    }
    let get_text = |code: usize| strings.dictionary.get_entry(code as u32);
    let mut variants = Vec::new();
    for codes in groups.values() {
        let rank = |&code: &usize| (get_text(code).starts_with(char::is_alphabetic), counts[code], Reverse(code));
        let canonical_code = codes.iter().copied().max_by_key(rank).unwrap_or_default();
        let variant_codes = codes.iter().filter(|&&code| code != canonical_code);
        variants.extend(variant_codes.map(|&code| CategoryVariant { code, canonical_code }));
    }
    variants.sort_unstable_by_key(|variant| variant.code);
    let has_short_values = strings.dictionary.iter_entries().all(|text| text.len() <= 3);
    let is_distinct = |variant: &CategoryVariant| {
        let texts = [variant.code, variant.canonical_code].map(get_text);
        is_case_sensitive_value(texts[0]) || (has_short_values && texts.into_iter().any(is_mixed_case_symbol))
    };
    let can_merge = is_boolean || !variants.iter().any(is_distinct);
    (variants, can_merge)
}

/// Whether `dictionary` contains only booleans, including both values. Returns false if `Y` and `T`, or `N` and `F`,
/// both occur, because those letters are probably category codes.
fn has_boolean_values(dictionary: &StringDictionary) -> bool {
    let has_letter = |letter: &str| dictionary.iter_entries().any(|text| text.eq_ignore_ascii_case(letter));
    let has_value = |value: bool| dictionary.iter_entries().any(|text| parse_boolean(text) == Some(value));
    dictionary.iter_entries().all(|text| parse_boolean(text).is_some())
        && has_value(true)
        && has_value(false)
        && !(has_letter("y") && has_letter("t") || has_letter("n") && has_letter("f"))
}

/// Whether `text` is a single letter, a genotype such as `Aa` or `aaBB`, or a code such as `x7Kq`.
fn is_case_sensitive_value(text: &str) -> bool {
    let letters: Vec<char> = text.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase).collect();
    let is_code = text.chars().all(|c| c.is_ascii_alphanumeric()) && text.contains(|c: char| c.is_ascii_digit());
    is_code || letters.chunks(2).all(|pair| pair.iter().all(|letter| *letter == pair[0]))
}

/// Whether `text` is two letters in different cases, such as `Co` (distinct from `CO`) or `mW` (distinct from `MW`).
fn is_mixed_case_symbol(text: &str) -> bool {
    let has_mixed_case = text.contains(char::is_lowercase) && text.contains(char::is_uppercase);
    text.len() == 2 && has_mixed_case && !["No", "Ok", "Mr", "Ms", "Dr"].contains(&text)
}

pub(super) fn merge_variants(strings: StringArray, variants: &[CategoryVariant]) -> StringArray {
    let mut canonical_codes: Vec<usize> = (0..strings.dictionary.count_entries()).collect();
    variants.iter().for_each(|variant| canonical_codes[variant.code] = variant.canonical_code);
    let (mut dictionary, mut new_codes) = (StringDictionary::default(), vec![MISSING_CODE; canonical_codes.len()]);
    for (code, text) in strings.dictionary.iter_entries().enumerate().filter(|&(code, _)| canonical_codes[code] == code)
    {
        new_codes[code] = dictionary.push_entry(text);
    }
    let recode =
        |&code: &u32| canonical_codes.get(code as usize).map_or(MISSING_CODE, |&canonical| new_codes[canonical]);
    StringArray { codes: strings.codes.iter().map(recode).collect(), dictionary }
}
