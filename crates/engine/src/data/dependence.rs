//! Finds columns that make rows dependent: a subject with several rows, or a date with which the target changes.
//!
//! Both tests are a one-way analysis of variance of the target, grouped by the column.

use tables::{Column, ColumnType, ColumnValues, Result, Table};

use super::MIN_RELIABLE_ROWS;
use super::column_names::is_subject_name;
use super::row_counter::get_integer_span;
use super::split::group_by_value;
use super::targets::TargetColumns;
use super::time_order::list_time_columns;

/// The minimum group count of a column that is named as a subject, of one that is ignored or has serial codes, and
/// of any other column.
const MIN_SUBJECT_COUNT: usize = 5;
const MIN_LIKELY_SUBJECT_COUNT: usize = 10;
const MIN_UNNAMED_SUBJECT_COUNT: usize = 20;
/// The minimum fraction of the target's variance that a subject explains, a subject whose column may be a
/// quantity, and a date.
const MIN_SUBJECT_EFFECT: f64 = 0.1;
const MIN_NUMERIC_SUBJECT_EFFECT: f64 = 0.5;
const MIN_DATE_EFFECT: f64 = 0.01;
/// The minimum distance of the F statistic from 1, in standard deviations under the null hypothesis.
const MIN_Z_SCORE: f64 = 6.0;
const PERIOD_COUNT: usize = 24;
const MAX_TESTED_OUTPUTS: usize = 8;
/// In a wider table, a numeric column is tested only if it is named as a subject.
const MAX_SCANNED_COLUMNS: usize = 100;

/// Tests columns against the targets of a set of rows.
pub(crate) struct DependenceTest<'a> {
    table: &'a Table,
    rows: &'a [u32],
    /// For each tested output, a target value per table row.
    outputs: Vec<Vec<f64>>,
}

impl<'a> DependenceTest<'a> {
    pub fn new(table: &'a Table, target_columns: &TargetColumns, rows: &'a [u32]) -> Self {
        let standardize_output = |(output, mean): (usize, f64)| {
            let compute_deviation = |row: u32| target_columns.get_value(row, output) - mean;
            let variance = rows.iter().map(|&row| compute_deviation(row).powi(2)).sum::<f64>() / rows.len() as f64;
            // Clipping keeps an outlier or a very rare class from dominating the statistic.
            (0..table.row_count as u32).map(|row| (compute_deviation(row) / variance.sqrt()).clamp(-3.0, 3.0)).collect()
        };
        let means = target_columns.compute_means(rows).into_iter().enumerate();
        let is_frequent =
            |&(_, mean): &(usize, f64)| target_columns.classes.is_empty() || mean * rows.len() as f64 >= 5.0;
        Self {
            table,
            rows,
            outputs: means.filter(is_frequent).take(MAX_TESTED_OUTPUTS).map(standardize_output).collect(),
        }
    }

    /// Returns the column, other than `excluded_names`, whose repeated values best predict the target. A column that is
    /// named as a subject has priority.
    pub fn find_subject_column(
        &self,
        excluded_names: &[&String],
        ignored_names: &[String],
    ) -> Result<Option<&'a Column>> {
        let mut best = None::<((bool, f64), &Column)>;
        for (index, column) in self.table.columns.iter().enumerate() {
            let is_named = is_subject_name(&column.name);
            let is_candidate = match column.kind {
                ColumnType::Category | ColumnType::Text => column.distinct >= Some(MIN_SUBJECT_COUNT),
                ColumnType::Number => {
                    get_integer_span(column)
                        >= Some(if is_named { MIN_SUBJECT_COUNT } else { MIN_LIKELY_SUBJECT_COUNT })
                        && (is_named || self.table.columns.len() <= MAX_SCANNED_COLUMNS)
                }
                ColumnType::Date => false,
            };
            if !is_candidate || column.unusable.is_some() || excluded_names.contains(&&column.name) {
                continue;
            }
            let rank = (
                is_named,
                self.measure_subject_effect(
                    &*self.table.load_values(index)?,
                    is_named,
                    ignored_names.contains(&column.name),
                ),
            );
            if rank.1 >= MIN_SUBJECT_EFFECT && best.is_none_or(|(best_rank, _)| rank > best_rank) {
                best = Some((rank, column));
            }
        }
        Ok(best.map(|(_, column)| column))
    }

    fn measure_subject_effect(&self, values: &ColumnValues, is_named: bool, is_ignored: bool) -> f64 {
        let mut groups = group_by_value(values, self.rows);
        groups.retain(|rows| rows.len() > 1);
        let (repeated_count, max_size) =
            (groups.iter().map(Vec::len).sum::<usize>(), groups.iter().map(Vec::len).max());
        let min_group_count = if is_named {
            MIN_SUBJECT_COUNT
        } else if is_ignored || has_serial_codes(values) {
            MIN_LIKELY_SUBJECT_COUNT
        } else {
            MIN_UNNAMED_SUBJECT_COUNT
        };
        if groups.len() < min_group_count || repeated_count * 2 < self.rows.len() || max_size > Some(repeated_count / 3)
        {
            return 0.0;
        }
        let numbers = values.as_scalars();
        let may_be_quantity = !is_named && !numbers.is_empty();
        if may_be_quantity {
            groups.sort_by(|a, b| numbers[a[0] as usize].total_cmp(&numbers[b[0] as usize]));
        }
        let outputs = self.outputs.iter().filter(|output| !(may_be_quantity && is_smooth(output, &groups)));
        let effect = outputs.map(|output| measure_effect(output, &groups)).fold(0.0, f64::max);
        let has_fractions = numbers.iter().any(|number| number.fract().abs() > 0.0);
        if may_be_quantity && (has_fractions || effect < MIN_NUMERIC_SUBJECT_EFFECT) { 0.0 } else { effect }
    }

    /// Subtracts each subject's mean from the targets, so that differences between subjects do not hide a date's effect.
    fn remove_subject_effect(&mut self, name: &str) -> Result<()> {
        let groups = group_by_value(&*self.table.load_values(self.table.find_column(name, "split")?)?, self.rows);
        for output in &mut self.outputs {
            for rows in &groups {
                let mean = compute_group_mean(output, rows);
                rows.iter().for_each(|&row| output[row as usize] -= mean);
            }
        }
        Ok(())
    }

    /// Returns the date column whose periods best predict the target.
    pub fn find_trend_column(&mut self, subject_column: Option<&str>) -> Result<Option<&'a Column>> {
        if let Some(name) = subject_column.filter(|_| list_time_columns(self.table).next().is_some()) {
            self.remove_subject_effect(name)?;
        }
        let mut best = None::<(f64, &Column)>;
        for index in list_time_columns(self.table) {
            let values = self.table.load_values(index)?;
            let get_date = |row: u32| values.as_scalars()[row as usize];
            let mut rows: Vec<u32> = self.rows.iter().copied().filter(|&row| !get_date(row).is_nan()).collect();
            rows.sort_by(|&a, &b| get_date(a).total_cmp(&get_date(b)));
            // Rows with equal dates share a period, because their order in the file is unrelated to the date.
            let period_size = (rows.len() / PERIOD_COUNT).max(MIN_RELIABLE_ROWS / 3);
            let mut periods = Vec::<Vec<u32>>::new();
            for tied_rows in rows.chunk_by(|&a, &b| get_date(a) == get_date(b)) {
                match periods.last_mut().filter(|period| period.len() < period_size) {
                    Some(period) => period.extend(tied_rows),
                    None => periods.push(tied_rows.to_vec()),
                }
            }
            let effect = self.outputs.iter().map(|output| measure_effect(output, &periods)).fold(0.0, f64::max);
            if effect >= MIN_DATE_EFFECT && best.is_none_or(|(best_effect, _)| effect > best_effect) {
                best = Some((effect, &self.table.columns[index]));
            }
        }
        Ok(best.map(|(_, column)| column))
    }
}

/// Whether all labels are one prefix followed by a number, such as `M01` and `M02`.
fn has_serial_codes(values: &ColumnValues) -> bool {
    let ColumnValues::Strings(strings) = values else { return false };
    let mut prefixes =
        strings.dictionary.iter_entries().map(|label| label.trim_end_matches(|c: char| c.is_ascii_digit()));
    let first = prefixes.next().unwrap_or_default();
    prefixes.all(|prefix| prefix == first)
}

fn compute_group_mean(output: &[f64], rows: &[u32]) -> f64 {
    rows.iter().map(|&row| output[row as usize]).sum::<f64>() / rows.len() as f64
}

/// Whether adjacent `groups` have similar means, as for a quantity such as an age but not for an identifier.
fn is_smooth(output: &[f64], groups: &[Vec<u32>]) -> bool {
    let means: Vec<f64> = groups.iter().map(|rows| compute_group_mean(output, rows)).collect();
    let center = means.iter().sum::<f64>() / means.len() as f64;
    let lagged_product: f64 = means.windows(2).map(|pair| (pair[0] - center) * (pair[1] - center)).sum();
    let autocorrelation = lagged_product / means.iter().map(|mean| (mean - center).powi(2)).sum::<f64>();
    autocorrelation > (2.0 / (means.len() as f64).sqrt()).min(0.3)
}

/// Returns the fraction of the variance of `output` that `groups` explain, or 0 if the effect is not significant.
fn measure_effect(output: &[f64], groups: &[Vec<u32>]) -> f64 {
    let rows = groups.concat();
    if rows.len() < MIN_RELIABLE_ROWS || groups.len() < 3 {
        return 0.0;
    }
    let compute_variation = |rows: &[u32]| {
        let mean = compute_group_mean(output, rows);
        rows.iter().map(|&row| (output[row as usize] - mean).powi(2)).sum::<f64>()
    };
    let (total, within) = (compute_variation(&rows), groups.iter().map(|rows| compute_variation(rows)).sum::<f64>());
    let (between_degrees, within_degrees) = ((groups.len() - 1) as f64, (rows.len() - groups.len()) as f64);
    let f_statistic = (total - within) / between_degrees / (within / within_degrees);
    let z_score = (f_statistic - 1.0) / (2.0 / between_degrees + 2.0 / within_degrees).sqrt();
    // The outputs are standardized, so a variation near 0 is the rounding error of a constant target.
    if z_score >= MIN_Z_SCORE && total > 1e-9 {
        1.0 - (within / within_degrees) / (total / (rows.len() - 1) as f64)
    } else {
        0.0
    }
}
