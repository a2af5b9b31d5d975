//! The target columns: task inference and each row's target values.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tables::{
    Column, ColumnValues, DataError, MISSING_CODE, Result, Table, Warning, compute_category_key, format_excerpt,
    parse_boolean,
};

use super::encoding::{LabelLookup, sort_labels};
use crate::config::{OutputActivation, TaskKind};

const MAX_CLASSES: usize = 1000;

pub(crate) struct TargetColumns {
    pub task: TaskKind,
    /// The class labels of a classification task; empty for all other tasks.
    pub classes: Vec<String>,
    pub values: TargetValues,
    /// The indices of the rows with no missing target value.
    pub rows: Vec<u32>,
}

pub(crate) enum TargetValues {
    /// Each row's class index, or [`MISSING_CODE`] if the target is missing.
    Classes(Vec<u32>),
    /// The unscaled target values, as one vector per target column.
    Values(Vec<Vec<f64>>),
}

/// Infers the task from the target columns when the request has no `task`.
pub(crate) fn infer_task(table: &Table, targets: &[usize], output: Option<OutputActivation>) -> Result<TaskKind> {
    match (output, targets) {
        (Some(OutputActivation::Softmax), _) => return Ok(TaskKind::Classification),
        (Some(OutputActivation::Linear), _) => return Ok(TaskKind::Regression),
        (_, [_]) => {}
        _ => {
            let flags = targets
                .iter()
                .map(|&index| Ok(parse_binary_labels(&table.columns[index], &*load_target(table, index)?).is_ok()));
            return Ok(if flags.collect::<Result<Vec<_>>>()?.contains(&false) {
                TaskKind::Regression
            } else {
                TaskKind::Multilabel
            });
        }
    }
    let column = &table.columns[targets[0]];
    let ColumnValues::Numbers(numbers) = &*load_target(table, targets[0])? else { return Ok(TaskKind::Classification) };
    let mut counts = HashMap::<u64, usize>::default();
    for number in numbers.iter().filter(|number| number.is_finite()) {
        *counts.entry((number + 0.0).to_bits()).or_default() += 1;
        if counts.len() > 100 {
            return Ok(TaskKind::Regression);
        }
    }
    let distinct_count = counts.len();
    let are_integers = counts.keys().all(|&bits| f64::from_bits(bits).fract() == 0.0);
    let are_class_indices =
        (0..distinct_count).all(|index| counts.get(&(index as f64).to_bits()).is_some_and(|&count| count > 1));
    if distinct_count <= 2 || (are_class_indices && distinct_count <= 10) {
        Ok(TaskKind::Classification)
    } else if are_class_indices || (are_integers && distinct_count <= 20) {
        let detail = format!(
            "The target {} has {distinct_count} distinct whole numbers, which may be classes or a quantity. Set `task` to classification or regression.",
            format_excerpt(&column.name)
        );
        Err(DataError::new_invalid("ambiguous_task", detail).with_field("task").with_column(&column.name))
    } else {
        Ok(TaskKind::Regression)
    }
}

/// Loads the target column at `index`. Dates are invalid targets, so numbers parsed as dates are converted back.
fn load_target(table: &Table, index: usize) -> Result<Arc<ColumnValues>> {
    let (column, values) = (&table.columns[index], table.load_values(index)?);
    column.check_column_usable().map_err(|error| error.with_field("target"))?;
    let numbers =
        if let ColumnValues::Dates(dates) = &*values { column.spelling.encode_numeric_dates(dates) } else { None };
    Ok(numbers.map_or(values, |numbers| Arc::new(ColumnValues::Numbers(numbers))))
}

fn create_target_error(column: &Column, reason: impl std::fmt::Display) -> DataError {
    DataError::new_invalid("invalid_target", format!("The target {} {reason}", format_excerpt(&column.name)))
        .with_field("target")
        .with_column(&column.name)
}

impl TargetColumns {
    /// Loads the `targets` columns. If `known_classes` is set, a label outside that list is an error.
    pub fn from_table(
        table: &Table,
        targets: &[usize],
        task: TaskKind,
        known_classes: Option<&[String]>,
    ) -> Result<Self> {
        if task == TaskKind::Classification && targets.len() > 1 {
            return Err(DataError::new_invalid_value(
                "target",
                "Classification has one target. For several 0/1 columns, set `task` to multilabel, with sigmoid outputs.",
            ));
        }
        let mut target_columns = Self {
            task,
            classes: Vec::new(),
            values: TargetValues::Values(Vec::new()),
            rows: (0..table.row_count as u32).collect(),
        };
        let mut columns = Vec::new();
        for &index in targets {
            let (column, values) = (&table.columns[index], load_target(table, index)?);
            if let ColumnValues::Numbers(numbers) = &*values
                && let Some(row) = numbers.iter().position(|number| number.is_infinite())
            {
                return Err(create_target_error(
                    column,
                    format_args!("is infinite in row {}. Correct or empty that cell.", row + 1),
                )
                .with_row(row));
            }
            target_columns.rows.retain(|&row| !values.is_missing(row as usize));
            if target_columns.rows.is_empty() {
                return Err(create_target_error(column, "leaves no row that has every target."));
            }
            match (task, &*values) {
                (_, ColumnValues::Dates(_)) => {
                    return Err(create_target_error(
                        column,
                        "holds dates. Turn them into numbers, such as days from a start.",
                    ));
                }
                (TaskKind::Classification, _) => {
                    (target_columns.classes, target_columns.values) = encode_classes(column, &values, known_classes)?
                }
                (TaskKind::Multilabel, _) => columns.push(parse_binary_labels(column, &values)?),
                (TaskKind::Regression, ColumnValues::Numbers(numbers)) => columns.push(numbers.clone()),
                (TaskKind::Regression, _) => {
                    return Err(create_target_error(
                        column,
                        "holds strings, and regression needs numbers. Use classification, with softmax outputs.",
                    ));
                }
            }
        }
        if task != TaskKind::Classification {
            target_columns.values = TargetValues::Values(columns);
        }
        Ok(target_columns)
    }

    pub fn count_outputs(&self) -> usize {
        match &self.values {
            TargetValues::Classes(_) => self.classes.len(),
            TargetValues::Values(columns) => columns.len(),
        }
    }

    /// The unscaled target value of `output` for `row`.
    #[inline]
    pub fn get_value(&self, row: u32, output: usize) -> f64 {
        match &self.values {
            TargetValues::Classes(classes) => f64::from(classes[row as usize] as usize == output),
            TargetValues::Values(columns) => columns[output][row as usize],
        }
    }

    pub fn get_class_indices(&self) -> Option<&[u32]> {
        if let TargetValues::Classes(classes) = &self.values { Some(classes) } else { None }
    }

    /// The mean target value of each output over `rows`.
    pub fn compute_means(&self, rows: &[u32]) -> Vec<f64> {
        let (mut sums, count) = (vec![0.0; self.count_outputs()], rows.len() as f64);
        match &self.values {
            TargetValues::Classes(classes) => rows.iter().for_each(|&row| sums[classes[row as usize] as usize] += 1.0),
            TargetValues::Values(columns) => {
                sums = columns.iter().map(|values| rows.iter().map(|&row| values[row as usize]).sum()).collect()
            }
        }
        sums.into_iter().map(|sum| sum / count).collect()
    }

    pub fn create_missing_target_warning(&self, table: &Table) -> Option<Warning> {
        let missing_count = table.row_count - self.rows.len();
        let first = self.rows.iter().zip(0..).position(|(&row, expected)| row != expected).unwrap_or(self.rows.len());
        (missing_count > 0).then(|| {
            Warning::new("empty_targets", format!("{missing_count} row(s) have no target and were left out."))
                .with_row(first)
        })
    }
}

fn encode_classes(
    column: &Column,
    values: &ColumnValues,
    known_classes: Option<&[String]>,
) -> Result<(Vec<String>, TargetValues)> {
    let create_class_limit_error = || {
        create_target_error(
            column,
            "has too many distinct values to be classes. If it is a quantity, use regression, with a linear output.",
        )
    };
    let (labels, codes): (Vec<String>, Vec<u32>) = match values {
        ColumnValues::Strings(strings) if strings.dictionary.count_entries() > MAX_CLASSES => {
            return Err(create_class_limit_error());
        }
        ColumnValues::Strings(strings) => {
            (strings.dictionary.iter_entries().map(String::from).collect(), strings.codes.clone())
        }
        ColumnValues::Numbers(numbers) | ColumnValues::Dates(numbers) => {
            let (mut labels, mut seen) = (Vec::new(), HashMap::default());
            let mut code = |number: f64| {
                let code = *seen.entry((number + 0.0).to_bits()).or_insert_with(|| {
                    labels.push(column.format_label(number));
                    labels.len() as u32 - 1
                });
                if labels.len() > MAX_CLASSES { Err(create_class_limit_error()) } else { Ok(code) }
            };
            let codes = numbers
                .iter()
                .map(|&number| if number.is_nan() { Ok(MISSING_CODE) } else { code(number) })
                .collect::<Result<_>>()?;
            (labels, codes)
        }
    };
    let classes = known_classes.map_or_else(|| sort_labels(labels.clone()), <[String]>::to_vec);
    if known_classes.is_none() && classes.len() > 50 && classes.len() * 2 > codes.len() {
        return Err(create_class_limit_error());
    }
    if let [only] = &classes[..] {
        return Err(create_target_error(
            column,
            format_args!("is {} in every row, so there is nothing to learn.", format_excerpt(only)),
        ));
    }
    let lookup = LabelLookup::new(&classes);
    let position = |(code, label): (usize, &String)| {
        lookup.find_label(label).ok_or_else(|| {
            let row = codes.iter().position(|&found| found as usize == code).unwrap_or(0);
            let detail = format!(
                "has the class {} in row {}, which the model does not know. Remove such rows, or train a new model.",
                format_excerpt(label),
                row + 1
            );
            DataError { code: "unknown_class", ..create_target_error(column, detail).with_row(row) }
        })
    };
    let positions = labels.iter().enumerate().map(position).collect::<Result<Vec<u32>>>()?;
    Ok((
        classes,
        TargetValues::Classes(
            codes.iter().map(|&code| positions.get(code as usize).copied().unwrap_or(MISSING_CODE)).collect(),
        ),
    ))
}

/// Parses `values` as binary labels (0/1, true/false or yes/no), and returns them as 0.0 and 1.0.
fn parse_binary_labels(column: &Column, values: &ColumnValues) -> Result<Vec<f64>> {
    let flags: Vec<Option<f64>> = match values {
        ColumnValues::Strings(strings) => {
            let flag = |text| parse_boolean(&compute_category_key(text)).map(f64::from);
            let by_code: Vec<_> = strings.dictionary.iter_entries().map(flag).collect();
            strings.codes.iter().map(|&code| by_code.get(code as usize).copied().unwrap_or(Some(f64::NAN))).collect()
        }
        ColumnValues::Numbers(numbers) | ColumnValues::Dates(numbers) => numbers
            .iter()
            .map(|&number| (number == 0.0 || number == 1.0 || number.is_nan()).then_some(number))
            .collect(),
    };
    let create_error = |row: usize| {
        let cell = format_excerpt(&values.format_cell(row).unwrap_or_default());
        create_target_error(
            column,
            format_args!(
                "is {cell} in row {}, but multilabel targets are 0 or 1. For classes, use classification.",
                row + 1
            ),
        )
        .with_row(row)
    };
    flags.iter().enumerate().map(|(row, flag)| flag.ok_or_else(|| create_error(row))).collect()
}

/// Returns the column index of each of `names`, which must be distinct.
pub(crate) fn find_targets(table: &Table, names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Err(DataError::new_invalid("missing_field", "The field `target` is needed: the column to predict.")
            .with_field("target"));
    }
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        return Err(DataError::new_invalid_value("target", "`target` names a column twice."));
    }
    names.iter().map(|name| table.find_column(name, "target")).collect()
}
