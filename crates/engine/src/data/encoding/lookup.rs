//! Maps a category or class label, in any accepted string representation, to its index.

use foldhash::HashMap;
use tables::{compute_category_key, fold_case, parse_boolean};

#[derive(Default)]
pub(crate) struct LabelLookup {
    exact: HashMap<String, u32>,
    by_key: HashMap<String, u32>,
    /// The index for each case-folded label; `None` if multiple labels differ only in case.
    by_folded_case: HashMap<String, Option<u32>>,
    /// The indices of the false and true labels; `None` unless the label set is exactly one boolean pair.
    booleans: Option<[u32; 2]>,
    /// Whether trailing zeros are significant in label matching. True if labels such as `3.1` and `3.10` both exist.
    keeps_trailing_zeros: bool,
}

impl LabelLookup {
    pub fn new(labels: &[String]) -> Self {
        // Iterates in reverse, so that the first of two labels with the same key takes precedence.
        let iter_indexed_labels = || labels.iter().enumerate().rev().map(|(position, label)| (label, position as u32));
        let mut by_folded_case = HashMap::default();
        for (label, position) in iter_indexed_labels() {
            by_folded_case.entry(fold_case(label)).and_modify(|known| *known = None).or_insert(Some(position));
        }
        let find_boolean = |value: bool| iter_indexed_labels().find(|(label, _)| parse_boolean(label) == Some(value));
        let booleans = find_boolean(false).zip(find_boolean(true)).filter(|_| labels.len() == 2);
        Self {
            exact: iter_indexed_labels().map(|(label, position)| (label.clone(), position)).collect(),
            by_key: iter_indexed_labels()
                .map(|(label, position)| (compute_category_key(label).into_owned(), position))
                .collect(),
            by_folded_case,
            booleans: booleans.map(|((_, false_position), (_, true_position))| [false_position, true_position]),
            keeps_trailing_zeros: false,
        }
    }

    /// Returns true if two distinct labels, such as `3.1` and `3.10`, parse to the same numeric value.
    pub fn has_duplicate_numeric_labels(&self) -> bool {
        self.keeps_trailing_zeros
    }

    /// Builds a lookup for `labels`. `is_legacy` disables synonym matching, to preserve release 0.1.0 predictions.
    pub fn from_feature_labels(labels: &[String], is_legacy: bool) -> Self {
        let lookup = Self::new(labels);
        match is_legacy {
            true => Self { exact: lookup.exact, by_key: lookup.by_key, ..Self::default() },
            false => Self { keeps_trailing_zeros: lookup.by_key.len() < lookup.exact.len(), ..lookup },
        }
    }

    pub fn find_label(&self, text: &str) -> Option<u32> {
        self.find_exact_or_numeric_match(text).or_else(|| self.find_synonym(text))
    }

    /// Returns the index of the label that equals `text` as a string or as a parsed number.
    #[inline]
    pub fn find_exact_or_numeric_match(&self, text: &str) -> Option<u32> {
        let find_by_key = || {
            let key = compute_category_key(text);
            let has_trailing_zero = text.trim_end().ends_with('0') && key.contains('.') && !key.ends_with('0');
            if self.keeps_trailing_zeros && has_trailing_zero { None } else { self.by_key.get(&*key) }
        };
        self.exact.get(text).or_else(|| self.exact.get(text.trim())).or_else(find_by_key).copied()
    }

    /// Matches `text` case-insensitively if the match is unique, or as a synonym of true or false.
    pub fn find_synonym(&self, text: &str) -> Option<u32> {
        let find_boolean = || Some(self.booleans?[usize::from(parse_boolean(text.trim())?)]);
        self.by_folded_case.get(&fold_case(text.trim())).copied().flatten().or_else(find_boolean)
    }
}
