//! Keyword matching on column names, used if cell values are insufficient for type inference.

/// Splits `name` into lowercase tokens. `orderDate`, `order_date` and `Order date` all yield `["order", "date"]`.
pub(super) fn tokenize_column_name(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    let words = spaced.split(|character: char| !character.is_alphabetic());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Whether `name` contains an entry of `keywords` as a token, ignoring case.
pub(super) fn contains_keyword(name: &str, keywords: &[&str]) -> bool {
    // Match non-ASCII keywords as substrings, because Chinese and Japanese text has no word delimiters.
    keywords.iter().any(|word| !word.is_ascii() && name.contains(word))
        || tokenize_column_name(name).iter().any(|word| keywords.contains(&word.as_str()))
}
