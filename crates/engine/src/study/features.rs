//! Selects the columns of a table that become a model's features.

use std::cell::LazyCell;

use tables::{ColumnType, DataError, Result, Warning, format_excerpt};

use super::plan::JobContext;
use super::resolve::has_explicit_weights;
use crate::config::{JobRequest, SplitBy};
use crate::data::column_names::is_identifier_name;
use crate::data::row_counter::is_row_counter;
use crate::data::row_hashes::find_first_duplicates;
use crate::data::targets::{TargetColumns, find_targets};

pub(crate) struct FeatureSelection {
    /// The indices of the feature columns.
    pub columns: Vec<usize>,
    /// The request's `ignore`, followed by the row counters.
    pub ignore: Vec<String>,
    pub warnings: Vec<Warning>,
}

impl FeatureSelection {
    pub fn new(
        request: &JobRequest,
        context: &JobContext,
        targets: &[String],
        target_columns: &TargetColumns,
        split_by: &SplitBy,
    ) -> Result<Self> {
        let ignore = request.ignore.as_ref().map_or(Vec::new(), |names| names.as_slice().to_vec());
        let columns = list_eligible_columns(request, context, targets, split_by, &ignore)?;
        let mut selection = Self { columns, ignore, warnings: Vec::new() };
        let has_fixed_features =
            context.warm_start.is_some() || context.is_legacy_job || has_explicit_weights(request, context);
        if !has_fixed_features {
            selection.remove_row_counters(context, targets, target_columns)?;
        }
        Ok(selection)
    }

    fn remove_row_counters(
        &mut self,
        context: &JobContext,
        targets: &[String],
        target_columns: &TargetColumns,
    ) -> Result<()> {
        let all_columns = [self.columns.clone(), find_targets(&context.table, targets)?].concat();
        let distinct_count = LazyCell::new(|| {
            let originals = find_first_duplicates(&context.table, &all_columns)?;
            Ok(originals.into_iter().zip(0..).filter(|(original, row)| original == row).count())
        });
        let mut candidates = self.columns.clone();
        candidates.sort_by_key(|&index| !is_identifier_name(&context.table.columns[index].name));
        for index in candidates {
            let (name, is_only_feature) = (&context.table.columns[index].name, self.columns.len() == 1);
            // The only feature may be a quantity with consecutive values, such as x in a table of a function.
            if (is_only_feature && !is_identifier_name(name))
                || !is_row_counter(&context.table, index, target_columns, &|| Result::clone(&distinct_count))?
            {
                continue;
            }
            let problem = format!("{} is a row identifier", format_excerpt(name));
            if is_only_feature {
                let detail = format!("{problem}, and no other column is left as a feature.");
                return Err(DataError::new_invalid("no_features", detail).with_field("dataset").with_column(name));
            }
            self.warnings
                .push(Warning::new("row_counter", format!("{problem}, so it is not a feature.")).with_column(name));
            self.columns.retain(|&other| other != index);
            self.ignore.push(name.clone());
        }
        Ok(())
    }
}

fn list_eligible_columns(
    request: &JobRequest,
    context: &JobContext,
    targets: &[String],
    split_by: &SplitBy,
    ignore: &[String],
) -> Result<Vec<usize>> {
    let table = &context.table;
    let mut excluded = vec![false; table.columns.len()];
    let group = if let SplitBy::Group(name) = split_by { Some(name) } else { None };
    for (field, name) in
        ignore.iter().map(|name| ("ignore", name)).chain(request.weight.iter().map(|name| ("weight", name)))
    {
        excluded[table.find_column(name, field)?] = true;
    }
    if let Some(name) = &request.weight {
        table.columns[table.find_column(name, "weight")?]
            .check_column_usable()
            .map_err(|error| error.with_field("weight"))?;
    }
    if let Some(warm_start) = &context.warm_start {
        let columns = warm_start.model.encoding.find_columns(table)?;
        columns.iter().try_for_each(|&index| table.columns[index].check_column_usable())?;
        return match columns.iter().find(|&&index| ignore.contains(&table.columns[index].name)) {
            Some(&index) => Err(DataError::new_invalid_value(
                "ignore",
                format!(
                    "A fine-tuned model keeps its features, and {} is one.",
                    format_excerpt(&table.columns[index].name)
                ),
            )),
            None => Ok(columns),
        };
    }
    for name in targets.iter().chain(group) {
        excluded[table.find_column(name, "target")?] = true;
    }
    for (column, _) in table.columns.iter().zip(&excluded).filter(|&(_, &is_excluded)| !is_excluded) {
        column.check_column_usable().map_err(|error| error.with_field("ignore"))?;
    }
    let columns: Vec<_> = (0..excluded.len())
        .filter(|&index| !excluded[index] && table.columns[index].kind != ColumnType::Text)
        .collect();
    if columns.is_empty() {
        let detail = "No column is left to learn from. Text columns are not features; to use one, set its type to category with the dataset's `types`.";
        return Err(DataError::new_invalid("no_features", detail).with_field("dataset"));
    }
    Ok(columns)
}
