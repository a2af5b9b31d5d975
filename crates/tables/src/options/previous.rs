//! Inheritance of read options between dataset revisions. When a new file is uploaded, the previous file's options
//! (`delimiter`, `encoding`, `header`, `decimal`, a date order and `sheet`) are converted to hints, which apply only
//! if detection is ambiguous for the new file.

use super::{ReadAs, ReadOptions, parse_date_order};
use crate::parse::conventions::DateOrder;
use crate::parse::{CellFormat, FormatConvention, ScalarType};

#[derive(Clone, Debug, PartialEq)]
pub struct PreviousRevision {
    /// The file-specific options of the previous revision. All other options are unset.
    pub(crate) hints: ReadOptions,
    pub(crate) read_as: ReadAs,
}

impl PreviousRevision {
    pub(crate) fn get_convention(&self, scalar: ScalarType) -> Option<FormatConvention> {
        let date_order = self.hints.date_format.as_deref().and_then(parse_date_order);
        CellFormat { decimal: self.hints.decimal, date_order, ..CellFormat::default() }.get_format_convention(scalar)
    }

    pub(crate) fn has_same_dialect(&self, read_as: &ReadAs) -> bool {
        self.read_as.format == read_as.format && self.read_as.delimiter == read_as.delimiter
    }
}

impl ReadOptions {
    /// Merges `self`, the options for a new file, with `previous` and `read_as` from the dataset's latest revision.
    pub fn inherit_options(self, mut previous: Self, read_as: ReadAs) -> Self {
        let is_date_order = |format: &mut String| {
            !format.contains('%')
                && matches!(parse_date_order(format), Some(DateOrder::DayFirst | DateOrder::MonthFirst))
        };
        let hints = Self {
            delimiter: previous.delimiter.take(),
            encoding: previous.encoding.take(),
            header: previous.header.take(),
            decimal: previous.decimal.take(),
            date_format: previous.date_format.take_if(is_date_order),
            sheet: previous.sheet.take(),
            ..Self::default()
        };
        Self { previous: Some(Box::new(PreviousRevision { hints, read_as })), ..self.with_fallback(previous) }
    }

    pub(crate) fn get_hints(&self) -> Option<&Self> {
        self.previous.as_ref().map(|previous| &previous.hints)
    }

    /// Returns the options to store with a revision: `self`, plus each hint that is consistent with `read_as`.
    /// `conventions` lists the number and date conventions that were used to parse the file's columns.
    pub(crate) fn resolve_hints(&self, read_as: &ReadAs, conventions: &[(ScalarType, FormatConvention)]) -> Self {
        let options = Self { previous: None, ..self.clone() };
        let Some(previous) = &self.previous else { return options };
        let matches_hint = |scalar: ScalarType| {
            let hint = previous.get_convention(scalar);
            let mut used = conventions.iter().copied().filter(|(kind, _)| *kind == scalar);
            let is_unused = used.clone().next().is_none();
            used.any(|(_, convention)| Some(convention) == hint)
                || (is_unused && (scalar == ScalarType::Date || previous.has_same_dialect(read_as)))
        };
        let mut hints = previous.hints.clone();
        let delimiter = hints.parse_delimiter().ok().flatten().map(|delimiter| delimiter.get_name());
        let encoding = hints.parse_encoding().ok().flatten().map(|encoding| encoding.name());
        hints.delimiter.take_if(|_| delimiter != read_as.delimiter);
        hints.encoding.take_if(|_| encoding != read_as.encoding.as_deref());
        hints.header.take_if(|header| Some(*header) != read_as.header);
        hints.sheet.take_if(|sheet| Some(&*sheet) != read_as.sheet.as_ref());
        hints.decimal.take_if(|_| !matches_hint(ScalarType::Number));
        hints.date_format.take_if(|_| !matches_hint(ScalarType::Date));
        options.with_fallback(hints)
    }
}
