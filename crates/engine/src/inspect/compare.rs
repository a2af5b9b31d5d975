//! Compares models on the same rows, none of which trained the network that predicts it.

use serde::Serialize;
use tables::{DataError, Result, Table, Warning, compute_category_key, format_excerpt};
use utoipa::ToSchema;

use super::eval_set::{EvalModel, MatchedTable};
use super::metrics::confidence::{MarginEstimator, compute_loss_influences};
use super::metrics::{EvaluationMetrics, MetricsCalculator, ScoringMethod};
use crate::config::TaskKind;

#[derive(Serialize, ToSchema)]
pub struct ComparisonReport {
    rows: usize,
    /// The number of rows that were not scored because a model trained on them.
    excluded_rows: usize,
    /// The model with the lowest log loss or RMSE.
    best: String,
    warnings: Vec<Warning>,
    models: Vec<ComparedModel>,
}

#[derive(Serialize, ToSchema)]
struct ComparedModel {
    model: String,
    metrics: EvaluationMetrics,
    difference: LossDifference,
    /// For classifiers, the number of rows whose labels differ from those of the first model.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed_labels: Option<usize>,
}

/// A model's log loss or RMSE minus that of the best model, with a paired 95% confidence interval.
#[derive(Serialize, ToSchema)]
struct LossDifference {
    mean: f64,
    /// `null` if the rows are a single group.
    lower: Option<f64>,
    upper: Option<f64>,
}

/// One model's results on the compared rows.
struct ModelScores {
    metrics: EvaluationMetrics,
    /// Each row's influence on the log loss or the RMSE.
    influences: Vec<f64>,
    /// For each row, the sum of the hashes of its predicted labels. Empty for regression.
    label_hashes: Vec<u64>,
}

pub fn compare_models(models: &[(String, EvalModel)], table: &Table) -> Result<ComparisonReport> {
    check_same_targets(models)?;
    let matched: Vec<_> = models.iter().map(|(_, model)| MatchedTable::new(model, table)).collect::<Result<_>>()?;
    let all_rows = &matched[0].target_columns.rows;
    let is_held_out = |&row: &u32| matched.iter().all(|table| table.has_held_out_prediction(row));
    let rows: Vec<u32> = all_rows.iter().copied().filter(is_held_out).collect();
    if rows.is_empty() {
        let detail = "Every row of the dataset trained at least one of the models. Compare them on new rows.";
        return Err(DataError::new_invalid("no_held_out_rows", detail).with_field("dataset"));
    }
    let mut warnings = Vec::from_iter(matched[0].target_columns.create_missing_target_warning(table));
    let (clusters, mut scores) = (matched[0].find_clusters()?, Vec::new());
    for ((name, _), matched) in models.iter().zip(&matched) {
        let mut model_warnings = Vec::from_iter(matched.create_overlap_warning());
        scores.push(score_model(matched, &rows, &clusters, &mut model_warnings)?);
        let add_name = |warning: Warning| Warning { detail: format!("{name}: {}", warning.detail), ..warning };
        warnings.extend(model_warnings.into_iter().map(add_name));
    }

    let get_loss = |index: usize| scores[index].metrics.scores.get_comparable_loss();
    let best_index = (0..scores.len()).min_by(|&a, &b| get_loss(a).total_cmp(&get_loss(b))).unwrap_or_default();
    let calculator = MetricsCalculator::new(&models[0].1.predictor.model.head, &matched[0].target_columns, &rows);
    let estimator = MarginEstimator::new(&MetricsCalculator { clusters: &clusters, ..calculator });
    let compare_model = |(index, ModelScores { metrics, influences, label_hashes }): (usize, &ModelScores)| {
        let paired: Vec<f64> = influences.iter().zip(&scores[best_index].influences).map(|(a, b)| a - b).collect();
        let mean = get_loss(index) - get_loss(best_index);
        let margin = Some(estimator.compute_margin(&paired)).filter(|margin| margin.is_finite());
        let changed_count = label_hashes.iter().zip(&scores[0].label_hashes).filter(|(a, b)| a != b).count();
        ComparedModel {
            model: models[index].0.clone(),
            metrics: metrics.clone(),
            difference: LossDifference {
                mean,
                lower: margin.map(|margin| mean - margin),
                upper: margin.map(|margin| mean + margin),
            },
            changed_labels: (!label_hashes.is_empty()).then_some(changed_count),
        }
    };
    Ok(ComparisonReport {
        rows: rows.len(),
        excluded_rows: all_rows.len() - rows.len(),
        best: models[best_index].0.clone(),
        warnings,
        models: scores.iter().enumerate().map(compare_model).collect(),
    })
}

fn check_same_targets(models: &[(String, EvalModel)]) -> Result<()> {
    let get_targets = |model: &EvalModel| {
        let head = &model.predictor.model.head;
        (head.task, head.targets.iter().cloned().collect::<std::collections::BTreeSet<_>>())
    };
    let Some((name, _)) = models.iter().find(|(_, model)| get_targets(model) != get_targets(&models[0].1)) else {
        return Ok(());
    };
    let detail = format!(
        "{} and {} have different tasks or targets, so their scores are not comparable.",
        format_excerpt(&models[0].0),
        format_excerpt(name)
    );
    Err(DataError::new_invalid_value("models", detail))
}

fn score_model(
    matched: &MatchedTable,
    rows: &[u32],
    clusters: &[u32],
    warnings: &mut Vec<Warning>,
) -> Result<ModelScores> {
    let head = &matched.model.predictor.model.head;
    let rule = head.resolve_decision_rule(&matched.model.decision)?;
    let method =
        if rows.iter().any(|&row| matched.is_trained(row)) { ScoringMethod::OutOfFold } else { ScoringMethod::HeldOut };
    let calculator =
        MetricsCalculator { rule, clusters, method, ..MetricsCalculator::new(head, &matched.target_columns, rows) };
    let logits = matched.compute_logits(rows, method, warnings)?;
    // Labels are compared by name, because the models may have different lists of classes.
    let hash_name = |name: &String| xxhash_rust::xxh3::xxh3_64(compute_category_key(name).as_bytes());
    let name_hashes: Vec<u64> = head.get_output_names().iter().map(hash_name).collect();
    let hash_labels = |probabilities: &[f64]| match head.task {
        TaskKind::Regression => None,
        TaskKind::Classification => Some(name_hashes[rule.predict_class(head, probabilities)]),
        TaskKind::Multilabel => {
            let predicted = name_hashes.iter().zip(probabilities).filter(|&(_, &value)| rule.is_label_predicted(value));
            Some(predicted.fold(0u64, |sum, (&hash, _)| sum.wrapping_add(hash)))
        }
    };
    Ok(ModelScores {
        metrics: calculator.compute_metrics(&logits).without_threshold_curve(),
        influences: compute_loss_influences(&calculator, &logits),
        label_hashes: head.compute_predictions(&logits).chunks(head.count_outputs()).filter_map(hash_labels).collect(),
    })
}
