//! Grid and random search. Trials share one split and are ranked on validation rows. Only the best trial is tested.

mod selection;

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tables::{DataError, Result};

pub(super) use self::selection::select_trial;
use super::fit::FitSpec;
use super::plan::{JobContext, TrainConfig};
use super::training_data::TrainingData;
use super::{JobKind, StudyPlan, check_run_count};
use crate::config::json::from_value;
use crate::config::{JobRequest, TrainSettings, check_minimum};
use crate::random::{RngStream, create_rng};

/// Fields that a sweep cannot vary, because the trials would be incomparable or identical.
const FIXED_FIELDS: [&str; 13] = [
    "dataset", "target", "task", "split", "refit", "from", "grid", "trials", "folds", "sizes", "repeats", "rows",
    "epsilon",
];

fn split_path(path: &str) -> Vec<&str> {
    path.split(['.', '[', ']']).filter(|segment| !segment.is_empty()).take(8).collect()
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum SweepAxis {
    Values(Vec<Value>),
    Range { min: serde_json::Number, max: serde_json::Number, log: Option<bool> },
}

impl SweepAxis {
    fn parse_axis(path: &str, value: &Value, is_random_search: bool) -> Result<Self> {
        let create_error = |detail: &str| {
            Err(DataError::new_invalid_value(format!("grid.{path}"), format!("`grid.{path}` {detail}.")))
        };
        if split_path(path).first().is_none_or(|first| FIXED_FIELDS.contains(first)) {
            return create_error("cannot vary: trials are trainings on the same rows and targets");
        }
        match serde_json::from_value(value.clone()) {
            Ok(Self::Values(values)) if !values.is_empty() => Ok(Self::Values(values)),
            Ok(Self::Range { min, max, log })
                if is_random_search
                    && min.as_f64() <= max.as_f64()
                    && (log != Some(true) || min.as_f64() > Some(0.0)) =>
            {
                Ok(Self::Range { min, max, log })
            }
            _ => create_error(
                r#"must be a list of values or, with `trials`, a range such as {"min": 0.001, "max": 1.0, "log": true}"#,
            ),
        }
    }

    fn count_values(&self) -> usize {
        if let Self::Values(values) = self { values.len() } else { usize::MAX }
    }

    /// Samples a value for the setting at `path`. A value from a range is rounded if the setting is an integer.
    fn sample_value(&self, path: &str, random: &mut Xoshiro256PlusPlus) -> Value {
        let (min, max, log) = match self {
            Self::Values(values) => return values[random.random_range(0..values.len())].clone(),
            Self::Range { min, max, log } => {
                (min.as_f64().unwrap_or_default(), max.as_f64().unwrap_or_default(), *log == Some(true))
            }
        };
        let fraction: f64 = random.random();
        let value = if log { min * (max / min).powf(fraction) } else { min + (max - min) * fraction };
        let is_integer = ["epochs", "batch_size", "units", "pieces", "patience", "members", "seed"]
            .iter()
            .any(|name| path.ends_with(name));
        if is_integer {
            (value.round() as i64).into()
        } else {
            format!("{value:.2e}").parse().unwrap_or(value).clamp(min, max).into()
        }
    }
}

/// Generates the hyperparameter values of each trial, with one value per sweep axis in axis order.
fn generate_trials(
    axes: &[(&String, SweepAxis)],
    trial_count: Option<usize>,
    seed: u64,
    context: &JobContext,
) -> Result<Vec<Vec<Value>>> {
    let grid_size = axes.iter().map(|(_, axis)| axis.count_values()).fold(1, usize::saturating_mul);
    let count = trial_count.map_or(grid_size, |trials| trials.min(grid_size));
    check_run_count(count, context, if trial_count.is_some() { "trials" } else { "grid" })?;
    let mut chosen: Vec<Vec<Value>> = Vec::new();
    if count == grid_size {
        chosen.push(Vec::new());
        for (_, axis) in axes {
            let SweepAxis::Values(values) = axis else { unreachable!("a range has more values than any job has runs") };
            chosen = chosen
                .iter()
                .flat_map(|start| values.iter().map(move |value| [&start[..], std::slice::from_ref(value)].concat()))
                .collect();
        }
        return Ok(chosen);
    }
    let mut random = create_rng(seed, RngStream::Trials, 0);
    // A narrow range may contain fewer than `count` distinct trials.
    for _ in 0..count * 50 {
        let trial = axes.iter().map(|(path, axis)| axis.sample_value(path, &mut random)).collect();
        if chosen.len() < count && !chosen.contains(&trial) {
            chosen.push(trial);
        }
    }
    Ok(chosen)
}

/// Sets `value` at a path such as `optimizer.learning_rate` or `hidden.0.units`. `hidden.dropout` sets all layers.
fn set_value_at_path(target: &mut Value, path: &[&str], value: &Value) -> Option<()> {
    let [segment, rest @ ..] = path else {
        *target = value.clone();
        return Some(());
    };
    match (target, segment.parse::<usize>()) {
        (Value::Array(items), Ok(index)) => set_value_at_path(items.get_mut(index)?, rest, value),
        (Value::Array(items), Err(_)) if !items.is_empty() => {
            items.iter_mut().try_for_each(|item| set_value_at_path(item, path, value))
        }
        (target @ (Value::Object(_) | Value::Null), Err(_)) => set_value_at_path(&mut target[segment], rest, value),
        _ => None,
    }
}

pub(super) fn plan_sweep(mut request: JobRequest, context: &JobContext) -> Result<StudyPlan> {
    let trial_count = request.trials.take().map(|trial_count| check_minimum(1, "trials", trial_count)).transpose()?;
    let grid = request.grid.take().filter(|grid| !grid.is_empty());
    let seed = request.seed.unwrap_or(0);
    if grid.as_ref().is_some_and(|grid| grid.contains_key("seed")) {
        request.split.get_or_insert_default().seed.get_or_insert(seed);
    }
    // `hidden` in the grid makes the trials explicit networks, as in a training request.
    if request.automatic.is_none()
        && request.hidden.is_none()
        && let Some(first) = grid.as_ref().and_then(|grid| grid.get("hidden")?.get(0))
    {
        request.hidden = serde_json::from_value(first.clone()).ok();
    }
    let training_data = TrainingData::new(JobKind::Sweep, &request, context)?;
    let base = TrainConfig::new(&request, context, &training_data, &training_data.splits)?.settings;
    if training_data.assign_folds(&training_data.splits, base.members).select_validation_rows().is_empty() {
        return Err(DataError::new_invalid_value(
            "split",
            "A sweep picks by validation loss, and there are no validation rows. Give `split.validation` a share.",
        ));
    }
    let mut grid = match (grid, trial_count) {
        (Some(grid), _) => grid,
        (None, Some(_)) => create_default_search_space(&base),
        (None, None) => {
            return Err(DataError::new_invalid(
                "missing_field",
                "A sweep needs a `grid`, or `trials` for a random search.",
            )
            .with_field("grid"));
        }
    };
    if grid.contains_key("members") && training_data.splits.select_validation_rows().is_empty() {
        return Err(DataError::new_invalid_value(
            "grid.members",
            "Out-of-fold scores come from single members. To compare ensembles, give `split.validation` a share.",
        ));
    }
    // Appends the automatically ignored columns to each `ignore` value, so that the stored grid is reproducible.
    if let Some(Value::Array(choices)) = grid.get_mut("ignore") {
        let explicit_count = request.ignore.as_ref().map_or(0, |names| names.as_slice().len());
        for choice in choices.iter_mut().filter(|_| base.ignore.len() > explicit_count) {
            let mut names =
                choice.as_array().cloned().unwrap_or_else(|| choice.as_str().map(Value::from).into_iter().collect());
            names.extend(base.ignore[explicit_count..].iter().map(|name| json!(name)));
            *choice = names.into();
        }
    }
    let axes = grid
        .iter()
        .map(|(path, values)| Ok((path, SweepAxis::parse_axis(path, values, trial_count.is_some())?)))
        .collect::<Result<Vec<_>>>()?;
    let mut request_json = json!(request);
    if grid.keys().any(|path| path.starts_with("hidden.") || path.starts_with("hidden[")) {
        (request_json["hidden"], request_json["automatic"], request_json["ignore"]) =
            (json!(base.hidden), base.automatic.into(), json!(base.ignore));
    }
    let create_fit = |values: Vec<Value>| {
        let mut trial = request_json.clone();
        for ((path, _), value) in axes.iter().zip(&values) {
            set_value_at_path(&mut trial, &split_path(path), value).ok_or_else(|| {
                DataError::new_invalid_value(format!("grid.{path}"), format!("The settings have no `{path}`."))
            })?;
        }
        let config = from_value(trial)
            .and_then(|trial| TrainConfig::new(&trial, context, &training_data, &training_data.splits));
        let config = config.map_err(|error| DataError {
            field: Some(error.field.as_ref().map_or("grid".into(), |field| format!("grid.{field}"))),
            ..error
        })?;
        Ok(FitSpec {
            varied: grid.keys().cloned().zip(values).collect(),
            ..FitSpec::new(Arc::new(config), &training_data, &training_data.splits)
        })
    };
    let fits: Vec<FitSpec> =
        generate_trials(&axes, trial_count, seed, context)?.into_iter().map(create_fit).collect::<Result<_>>()?;

    // A field that varies between trials keeps its requested value, so that these settings reproduce the trials.
    let mut settings = json!(base);
    let trial_settings: Vec<Value> = fits.iter().map(|fit| json!(fit.config.settings)).collect();
    let fields = settings.as_object_mut().expect("settings are an object");
    fields
        .iter_mut()
        .filter(|(name, value)| trial_settings.iter().any(|trial| trial[name.as_str()] != **value))
        .for_each(|(name, value)| *value = request_json[name].clone());
    // The automatic network's default `stop` depends on whether `epochs` was requested.
    if trial_settings.iter().any(|trial| trial["stop"] != trial_settings[0]["stop"]) {
        fields.insert("epochs".into(), request_json["epochs"].clone());
    }
    fields.insert("grid".into(), grid.into());
    fields.insert("trials".into(), trial_count.into());
    fields.retain(|_, value| !value.is_null());
    Ok(StudyPlan { training_data, fits, settings })
}

/// The search space of a random search without a `grid`.
fn create_default_search_space(base: &TrainSettings) -> Map<String, Value> {
    let rate = base.optimizer.get_learning_rate();
    let mut space = Map::new();
    space.insert("optimizer.learning_rate".into(), json!({"min": rate / 5.0, "max": rate * 10.0, "log": true}));
    space.insert("l2".into(), json!({"min": 0.001, "max": 30.0, "log": true}));
    if !base.hidden.is_empty() {
        space.insert("hidden.dropout".into(), json!([0.0, 0.1, 0.3]));
    }
    space
}
