//! Detects mixed units in a number column: multiple currencies, or both percentages and unitless numbers.

#[derive(Default)]
pub(super) struct UnitTracker {
    /// The (unit symbol, row index, cell text) of the first occurrence of each unit.
    first_occurrences: Vec<(&'static str, usize, String)>,
    /// The count of nonzero percentage cells. Zero is unit-independent, so `has_non_percentages` also excludes zeros.
    percentage_count: usize,
    has_non_percentages: bool,
}

impl UnitTracker {
    pub fn record_cell(&mut self, row: usize, text: &str, value: f64, unit: Option<&'static str>) {
        let Some(symbol) = unit.filter(|_| value.abs() > 0.0) else { return };
        self.percentage_count += usize::from(symbol == "%");
        self.record_first_occurrence(symbol, row, text);
    }

    fn record_first_occurrence(&mut self, symbol: &'static str, row: usize, text: &str) {
        if self.first_occurrences.iter().all(|(known, ..)| *known != symbol) {
            self.first_occurrences.push((symbol, row, text.into()));
        }
    }

    /// Sets `has_non_percentages` from `values`, which must include cells not passed to [`UnitTracker::record_cell`].
    pub fn finish_segment(&mut self, values: &[f64]) {
        self.has_non_percentages = values.iter().filter(|value| value.abs() > 0.0).nth(self.percentage_count).is_some();
    }

    pub fn merge_units(&mut self, other: Self, row_offset: usize) {
        self.has_non_percentages |= other.has_non_percentages;
        other
            .first_occurrences
            .into_iter()
            .for_each(|(symbol, row, text)| self.record_first_occurrence(symbol, row + row_offset, &text));
    }

    pub fn get_unit(&self) -> Option<&'static str> {
        self.first_occurrences.first().map(|(unit, ..)| *unit)
    }

    /// Returns the row index and description of a unit conflict, if any. `format_cell(row, text)` formats each cell.
    pub fn describe_mixed_units(&self, format_cell: impl Fn(usize, &str) -> String) -> Option<(usize, String)> {
        match &self.first_occurrences[..] {
            [(_, first_row, text), (_, second_row, second_text), ..] => Some((
                *second_row,
                format!(
                    "{} and {} have different units",
                    format_cell(*first_row, text),
                    format_cell(*second_row, second_text)
                ),
            )),
            [("%", row, text)] if self.has_non_percentages => Some((
                *row,
                format!("{} was divided by 100, but other cells have no percent sign", format_cell(*row, text)),
            )),
            _ => None,
        }
    }
}
