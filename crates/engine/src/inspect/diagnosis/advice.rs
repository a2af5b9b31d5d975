//! Suggests settings that reduce overfitting or underfitting.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tables::format_excerpt;
use utoipa::ToSchema;

use super::LossSummary;
use crate::config::{HiddenLayer, SplitBy, SplitSettings, TrainSettings};
use crate::inspect::metrics::EvaluationMetrics;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TuningRecommendation {
    pub code: String,
    pub detail: String,
    /// The recommended field overrides for the next training request.
    #[schema(value_type = Object)]
    pub settings: Value,
}

pub(super) fn create_recommendation(code: &str, detail: String, settings: Value) -> TuningRecommendation {
    TuningRecommendation { code: code.into(), detail, settings }
}

/// Rounds `value` to two significant digits.
pub(super) fn round_to_two_significant_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

pub(super) fn create_layer_overrides(
    settings: &TrainSettings,
    transform_layer: impl Fn(HiddenLayer) -> HiddenLayer,
) -> Value {
    let mut changes = json!({"hidden": settings.hidden.iter().copied().map(transform_layer).collect::<Vec<_>>()});
    if settings.automatic {
        changes["automatic"] = true.into();
    }
    changes
}

pub(super) fn recommend_overfitting_fixes(
    losses: &LossSummary,
    settings: &TrainSettings,
    row_count: usize,
) -> Vec<TuningRecommendation> {
    let l2 = round_to_two_significant_digits((settings.l2 * 3.0).max(row_count as f64 * 0.003));
    let description = format!(
        "The validation loss ends at {:.3}, far above the training loss of {:.3}.",
        losses.validation, losses.train
    );
    let mut suggestions = Vec::new();
    if let Some(max_dropout) =
        settings.hidden.iter().map(|layer| layer.dropout).reduce(f64::max).filter(|&max_dropout| max_dropout < 0.6)
    {
        let dropout = round_to_two_significant_digits((max_dropout + 0.2).clamp(0.4, 0.7));
        let detail = format!("Set `dropout` to {dropout} in the hidden layers.");
        suggestions.push(create_recommendation(
            "more_dropout",
            detail,
            create_layer_overrides(settings, |layer| HiddenLayer { dropout, ..layer }),
        ));
    }
    suggestions.push(create_recommendation("more_l2", format!("Raise `l2` to {l2}, or sweep it."), json!({"l2": l2})));
    suggestions[0].detail.insert_str(0, &format!("{description} "));
    suggestions.push(create_recommendation(
        "more_rows",
        "Train on more rows, or leave out weak features with `ignore`.".into(),
        json!({}),
    ));
    suggestions
}

pub(super) fn recommend_underfitting_fixes(
    losses: &LossSummary,
    settings: &TrainSettings,
) -> Vec<TuningRecommendation> {
    let mut suggestions = Vec::new();
    if settings.l2 > 0.0 {
        let l2 = round_to_two_significant_digits(settings.l2 / 100.0);
        suggestions.push(create_recommendation(
            "less_l2",
            format!("The penalty may hold the weights too small. Lower `l2` to {l2}."),
            json!({"l2": l2}),
        ));
    }
    if settings.hidden.iter().any(|layer| layer.dropout > 0.3) {
        suggestions.push(create_recommendation(
            "less_dropout",
            "Lower `dropout` to 0.1.".into(),
            create_layer_overrides(settings, |layer| HiddenLayer { dropout: layer.dropout.min(0.1), ..layer }),
        ));
    }
    let epochs = (settings.epochs * 3).clamp(100, 100_000.max(settings.epochs));
    let more_epochs =
        create_recommendation("more_epochs", format!("Raise `epochs` to {epochs}."), json!({"epochs": epochs}));
    let units = settings.hidden.iter().map(|layer| layer.units * 2).fold(64, usize::max).min(2048);
    let layers = vec![HiddenLayer { units, ..HiddenLayer::default() }; settings.hidden.len().clamp(2, 4)];
    let description = format!(
        "Both losses are high: {:.3} in training and {:.3} in validation, where the baseline has {:.3}.",
        losses.train, losses.best_validation, losses.baseline
    );
    let larger_network = create_recommendation(
        "larger_network",
        format!("{description} Set `hidden` to {} ReLU layers of {units} units.", layers.len()),
        json!({"hidden": layers}),
    );
    suggestions.extend(if losses.is_decreasing {
        [more_epochs, larger_network]
    } else {
        [larger_network, more_epochs]
    });
    if settings.optimizer.get_learning_rate() < 3e-4 {
        let detail = "The steps may be too small. Raise `optimizer.learning_rate` to 0.001.".into();
        suggestions.insert(
            0,
            create_recommendation(
                "higher_rate",
                detail,
                json!({"optimizer": settings.optimizer.with_learning_rate(0.001)}),
            ),
        );
    }
    suggestions.push(create_recommendation(
        "more_features",
        "Add features that say more about the target.".into(),
        json!({}),
    ));
    suggestions
}

/// Recommends the split `by`, on whose held-out rows the model has the worse `metrics`.
pub(super) fn recommend_split(
    by: &SplitBy,
    settings: &TrainSettings,
    metrics: &EvaluationMetrics,
    validation: &EvaluationMetrics,
) -> Option<TuningRecommendation> {
    let (code, rows, column) = match by {
        SplitBy::Group(column) => ("split_by_group", "new values", column),
        SplitBy::Time(column) => ("split_by_time", "the latest dates", column),
        SplitBy::Random => return None,
    };
    let detail = format!(
        "On {rows} of {}, the {} is {:.3}, where validation has {:.3} and the baseline {:.3}. Expect that score on such rows, and split by this column to tune for them.",
        format_excerpt(column),
        if metrics.scores.log_loss.is_some() { "log loss" } else { "RMSE" },
        metrics.scores.get_comparable_loss(),
        validation.scores.get_comparable_loss(),
        metrics.baseline.get_comparable_loss()
    );
    let is_by_time = matches!(by, SplitBy::Time(_));
    let mut split = SplitSettings { by: by.clone(), allow_missing_times: is_by_time, ..settings.split.clone() };
    if is_by_time && split.validation == 0.0 {
        // A time split has no folds, so it needs validation rows.
        split.validation = split.train / 5.0;
        split.train -= split.validation;
    }
    Some(create_recommendation(code, detail, json!({"split": split})))
}
