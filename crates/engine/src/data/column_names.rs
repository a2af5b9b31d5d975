//! Infers a column's role from the words of its name.

use heck::ToSnakeCase;

fn split_words(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').map(String::from).collect()
}

/// Whether `name` is that of a key, such as `id`, `orderID` or `Case No`.
pub(crate) fn is_identifier_name(name: &str) -> bool {
    let words = split_words(name);
    name.ends_with('#')
        || words[0] == "id"
        || ["id", "pid", "sid", "uid", "no", "nr", "key"].contains(&words[words.len() - 1].as_str())
}

/// Whether `name` is a common name of a column of row numbers.
pub(crate) fn is_row_counter_name(name: &str) -> bool {
    const WORDS: [&str; 12] = [
        "index", "idx", "row", "rownames", "rownum", "record", "serial", "counter", "number", "unnamed", "col1", "obs",
    ];
    is_identifier_name(name)
        || name.to_lowercase().ends_with("id")
        || split_words(name).iter().any(|word| WORDS.contains(&word.as_str()))
}

/// Whether `name` is that of an entity that may have several rows, such as a patient or a machine.
pub(crate) fn is_subject_name(name: &str) -> bool {
    const SUBJECTS: &str = "account animal author client company customer device driver employee engine firm \
        hospital household machine participant patient person player respondent school sensor shop site speaker \
        station store student subject user vehicle";
    let words = split_words(name);
    let noun = match &words[..] {
        [.., noun, suffix] if ["code", "name", "num", "number"].contains(&suffix.as_str()) => noun,
        [noun] => noun,
        _ => return is_identifier_name(name),
    };
    is_identifier_name(name) || SUBJECTS.split(' ').any(|subject| subject == noun.trim_end_matches("id"))
}

/// Whether `name` is that of a birth date, which is an attribute of a row and not its time.
pub(crate) fn is_birth_date_name(name: &str) -> bool {
    split_words(name).iter().any(|word| word.contains("birth") || ["dob", "born"].contains(&word.as_str()))
}
