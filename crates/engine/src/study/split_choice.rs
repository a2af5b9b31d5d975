//! Resolves a job's split: its fractions and, unless the request gives `by`, whether it is random or by time.

use tables::{DataError, Result, Warning, format_excerpt};

use super::JobKind;
use super::plan::JobContext;
use super::resolve::is_automatic_network;
use crate::config::{JobRequest, SplitBy, SplitRequest, SplitSettings, ValueBounds};
use crate::data::MIN_RELIABLE_ROWS;
use crate::data::time_order::find_time_column;

pub(crate) const DEFAULT_FOLD_COUNT: usize = 5;
/// The validation fraction of a chosen time split whose rows a refit learns anyway. A long period is less often an
/// unusually easy one, and tests a longer extrapolation.
const REFITTED_VALIDATION_FRACTION: f64 = 0.3;

/// `row_count` is the number of rows that have a target.
pub(crate) fn resolve_split(
    kind: JobKind,
    request: &JobRequest,
    context: &JobContext,
    row_count: usize,
    warnings: &mut Vec<Warning>,
) -> Result<SplitSettings> {
    let (mut split, automatic) = (request.split.clone().unwrap_or_default(), is_automatic_network(request, context));
    let source_split = context.warm_start.as_ref().and_then(|warm_start| warm_start.settings.as_ref()?.split.as_ref());
    if let Some(source_split) = source_split.filter(|_| split.by.is_none() && !context.is_legacy_job) {
        split.by.clone_from(&source_split.by);
        split.allow_missing_times = split.allow_missing_times.or(Some(matches!(split.by, Some(SplitBy::Time(_)))));
    }
    // A request for no validation rows is obeyed: an automatic network then validates on random folds.
    let (can_hold_out, period_count) = match kind {
        JobKind::CrossValidate => (true, request.folds.unwrap_or(DEFAULT_FOLD_COUNT) + 1),
        _ if automatic => (split.validation != Some(0.0), 3),
        _ => (split.train != Some(1.0), 3),
    };
    let may_leak = (can_hold_out || automatic) && row_count >= MIN_RELIABLE_ROWS && !context.is_legacy_job;
    if may_leak
        && !matches!(split.by, Some(SplitBy::Time(_)))
        && let Some(column) = find_time_column(&context.table, period_count)?
    {
        let name = format_excerpt(&column.name);
        let warning = if split.by.is_none() && can_hold_out {
            split.by = Some(SplitBy::Time(column.name.clone()));
            split.allow_missing_times = Some(column.missing > 0);
            if automatic && request.refit != Some(false) && split.train.or(split.validation).is_none() {
                split.validation = Some(REFITTED_VALIDATION_FRACTION * (1.0 - split.test.unwrap_or(0.0)).max(0.0));
            }
            let detail = format!(
                "The rows are in the order of {name}, so the scores are from later dates than the training rows. If new rows come from the same period, split with \"by\": \"random\"."
            );
            Warning::new("time_split", detail)
        } else {
            let detail = format!(
                "The rows are in date order, and this split trains on later dates than it validates on, which inflates the scores. Split with \"by\": {{\"time\": {name}}}."
            );
            Warning::new("time_ordered", detail)
        };
        warnings.push(warning.with_column(&column.name));
    }
    resolve_fractions(split, automatic, row_count, warnings)
}

fn resolve_fractions(
    request: SplitRequest,
    automatic: bool,
    row_count: usize,
    warnings: &mut Vec<Warning>,
) -> Result<SplitSettings> {
    let SplitRequest { mut train, mut validation, test, by, allow_missing_times, seed } = request;
    let by = by.unwrap_or(SplitBy::Random);
    // Ensemble members validate on folds of the training rows, or share the latest rows in a time split.
    if automatic && (row_count >= MIN_RELIABLE_ROWS || test.or(validation).is_some() || by != SplitBy::Random) {
        let rest = train.unwrap_or((1.0 - test.unwrap_or(0.0) - validation.unwrap_or(0.0)).max(0.0));
        let latest = if validation.is_none() && matches!(by, SplitBy::Time(_)) { rest / 5.0 } else { 0.0 };
        (train, validation) = (Some(rest - latest), validation.or(Some(latest)));
    }
    let [train, validation, test] = if train.or(validation).or(test).is_some() {
        let fraction = |name: &str, value: Option<f64>| {
            ValueBounds::UpToOne.check_value(&format!("split.{name}"), value.unwrap_or(0.0))
        };
        [fraction("train", train)?, fraction("validation", validation)?, fraction("test", test)?]
    } else if row_count < MIN_RELIABLE_ROWS && by == SplitBy::Random {
        let detail =
            format!("With only {row_count} rows, all of them train, and no score says how the model does on new rows.");
        warnings.push(Warning::new("too_few_rows", detail));
        [1.0, 0.0, 0.0]
    } else {
        [0.6, 0.2, 0.2]
    };
    if (train + validation + test - 1.0).abs() > 1e-6 || train == 0.0 {
        let detail = format!(
            "The fractions are train {train}, validation {validation} and test {test}. They must add up to 1, with train above 0."
        );
        return Err(DataError::new_invalid_value("split", detail));
    }
    Ok(SplitSettings { train, validation, test, by, allow_missing_times: allow_missing_times == Some(true), seed })
}
