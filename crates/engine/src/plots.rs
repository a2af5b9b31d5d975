//! SVG plots of a job's results and of a model's metrics.

mod chart;
mod confusion;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use tables::{DataError, Result, format_number};
use utoipa::ToSchema;

use self::chart::{ChartAxis, ChartSeries, SeriesStyle, XyChart};
use crate::inspect::evaluate::EvaluationReport;
use crate::inspect::metrics::CurvePoint;
use crate::network::train::EpochMetrics;
use crate::study::results::{LearningCurvePoint, SweepTrial};

const MAX_POINTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JobPlot {
    /// The training and validation loss by epoch.
    Loss,
    LearningCurve,
    /// The loss as a function of the swept setting.
    Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ModelPlot {
    Roc,
    PrecisionRecall,
    Confusion,
    /// The observed frequency as a function of the predicted probability.
    Calibration,
    /// A scatter plot of predicted versus actual target values.
    Predicted,
}

fn create_plot_error(detail: &str) -> DataError {
    DataError::new_invalid("no_such_plot", detail)
}

/// The training and validation loss of one sweep trial or learning curve point, with its x coordinate.
struct LossPoint {
    x: f64,
    train_loss: Option<f64>,
    validation_loss: Option<f64>,
}

fn create_loss_series(mut points: Vec<LossPoint>, style: SeriesStyle) -> Vec<ChartSeries> {
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    let create_series = |name: &str, get_loss: fn(&LossPoint) -> Option<f64>| ChartSeries {
        name: name.into(),
        points: points.iter().filter_map(|point| Some((point.x, get_loss(point)?))).collect(),
        style,
    };
    vec![
        create_series("training", |point| point.train_loss),
        create_series("validation", |point| point.validation_loss),
    ]
}

/// Renders the loss per epoch as SVG. `events` contains one JSON epoch event per line.
pub fn render_loss_plot(events: &str) -> Result<String> {
    let lines = Vec::from_iter(events.lines()).into_par_iter().with_min_len(MAX_POINTS);
    let epochs: Vec<EpochMetrics> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
    let create_series = |name: &str, loss: fn(&EpochMetrics) -> Option<f64>| {
        let compute_mean_point = |group: &[EpochMetrics]| {
            Some((
                group[group.len() / 2].epoch as f64,
                group.iter().map(loss).sum::<Option<f64>>()? / group.len() as f64,
            ))
        };
        let points = epochs.chunks(epochs.len().div_ceil(MAX_POINTS).max(1)).filter_map(compute_mean_point).collect();
        ChartSeries {
            name: name.into(),
            points,
            style: if epochs.len() < 30 { SeriesStyle::LineWithMarkers } else { SeriesStyle::Line },
        }
    };
    let series = vec![
        create_series("training", |epoch| Some(epoch.train_loss)),
        create_series("validation", |epoch| epoch.validation_loss),
    ];
    XyChart {
        title: "Loss by epoch".into(),
        x: ChartAxis::new_integer("epoch"),
        y: ChartAxis::new_linear("loss"),
        series,
    }
    .render_chart()
}

pub fn render_learning_curve_plot(result: &Value) -> Result<String> {
    let points = Vec::<LearningCurvePoint>::deserialize(&result["points"])
        .map_err(|_| create_plot_error("Only a learning curve that has succeeded has this plot."))?;
    let to_loss_point = |LearningCurvePoint { rows, train_loss, validation_loss }| LossPoint {
        x: rows as f64,
        train_loss,
        validation_loss,
    };
    let series = create_loss_series(points.into_iter().map(to_loss_point).collect(), SeriesStyle::LineWithMarkers);
    let rows = series[0].points.iter().map(|point| point.0);
    XyChart {
        title: "Learning curve".into(),
        x: ChartAxis::with_ticks("training rows", rows.collect()),
        y: ChartAxis::new_linear("loss"),
        series,
    }
    .render_chart()
}

/// Renders the loss versus `setting` as SVG. If `setting` is `None`, the first key of the sweep grid is used.
pub fn render_sweep_plot(settings: &Value, result: &Value, setting: Option<&str>) -> Result<String> {
    let (Ok(trials), Some(grid)) = (Vec::<SweepTrial>::deserialize(&result["trials"]), settings["grid"].as_object())
    else {
        return Err(create_plot_error("Only a sweep that has succeeded has this plot."));
    };
    let names: Vec<&str> = grid.keys().map(String::as_str).collect();
    let name = *names
        .iter()
        .find(|&&name| setting.is_none_or(|requested| requested == name))
        .ok_or_else(|| DataError::new_invalid_value("setting", format!("The sweep varied {names:?}.")))?;
    let get_setting_value = |trial: &SweepTrial| trial.varied.get(name).cloned().unwrap_or_default();
    let create_points = |positions: Vec<f64>| {
        let to_loss_point = |(trial, x): (&SweepTrial, f64)| LossPoint {
            x,
            train_loss: trial.train_loss,
            validation_loss: trial.validation_loss,
        };
        trials.iter().zip(positions).map(to_loss_point).collect()
    };
    let style = if names.len() == 1 { SeriesStyle::LineWithMarkers } else { SeriesStyle::Markers };
    let (x, series) = match trials.iter().map(|trial| get_setting_value(trial).as_f64()).collect::<Option<Vec<f64>>>() {
        Some(values) => (
            ChartAxis::with_ticks(if name == "l2" { "λ (l2)" } else { name }, values.clone()),
            create_loss_series(create_points(values), style),
        ),
        None => {
            let mut labels: Vec<String> = Vec::new();
            let mut get_label_position = |label: String| {
                labels.extend((!labels.contains(&label)).then(|| label.clone()));
                labels.iter().position(|known| *known == label).unwrap_or_default() as f64
            };
            let positions: Vec<f64> =
                trials.iter().map(|trial| get_label_position(format_setting(&get_setting_value(trial)))).collect();
            (
                ChartAxis::new_categorical(name, labels),
                create_loss_series(create_points(positions), SeriesStyle::Markers),
            )
        }
    };
    XyChart { title: format!("Loss against {}", x.title), x, y: ChartAxis::new_linear("loss"), series }.render_chart()
}

/// Formats a setting's value compactly, for example layers as `64-32`.
fn format_setting(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => items.iter().map(format_setting).collect::<Vec<_>>().join("-"),
        Value::Object(fields) => fields.values().map(format_setting).collect::<Vec<_>>().join(" "),
        _ => value.as_f64().map_or_else(|| value.to_string(), format_number),
    }
}

impl EvaluationReport {
    pub fn render_plot(&self, plot: ModelPlot) -> Result<String> {
        let metrics = &self.metrics;
        let create_reference_line = |name: &str, points: [(f64, f64); 2]| ChartSeries {
            name: name.into(),
            points: points.into(),
            style: SeriesStyle::ReferenceLine,
        };
        let create_curve_series = |point: fn(&CurvePoint) -> (f64, f64), start: Option<(f64, f64)>| {
            let points = metrics
                .thresholds
                .as_ref()
                .ok_or_else(|| create_plot_error("Only a model of two classes has this plot."))?;
            Result::<_>::Ok(ChartSeries {
                name: metrics.positive.clone().unwrap_or_default(),
                points: points.iter().map(point).chain(start).collect(),
                style: SeriesStyle::Line,
            })
        };
        let format_title = |title: &str, score: Option<f64>| {
            score.map_or(title.split(',').next().unwrap_or(title).into(), |score| format!("{title} {score:.3}"))
        };
        match plot {
            ModelPlot::Confusion => confusion::render_confusion_matrix(
                metrics
                    .confusion
                    .as_ref()
                    .ok_or_else(|| create_plot_error("Only a classifier has a confusion matrix."))?,
            ),
            ModelPlot::Roc => {
                let series = vec![
                    create_curve_series(|point| (point.false_positive_rate, point.recall), Some((0.0, 0.0)))?,
                    create_reference_line("chance", [(0.0, 0.0), (1.0, 1.0)]),
                ];
                XyChart {
                    title: format_title("ROC curve, area", metrics.scores.roc_auc),
                    x: ChartAxis::new_unit_interval("false positive rate"),
                    y: ChartAxis::new_unit_interval("true positive rate"),
                    series,
                }
                .render_chart()
            }
            ModelPlot::PrecisionRecall => {
                let chance = metrics.baseline.average_precision.unwrap_or_default();
                let series = vec![
                    create_curve_series(|point| (point.recall, point.precision), None)?,
                    create_reference_line("chance", [(0.0, chance), (1.0, chance)]),
                ];
                XyChart {
                    title: format_title(
                        "Precision against recall, average precision",
                        metrics.scores.average_precision,
                    ),
                    x: ChartAxis::new_unit_interval("recall"),
                    y: ChartAxis::new_unit_interval("precision"),
                    series,
                }
                .render_chart()
            }
            ModelPlot::Calibration => {
                let bins = metrics
                    .calibration
                    .as_ref()
                    .ok_or_else(|| create_plot_error("Only a classifier has this plot."))?;
                let series = vec![
                    ChartSeries {
                        name: metrics.positive.clone().unwrap_or_else(|| "model".into()),
                        points: bins.iter().map(|bin| (bin.predicted, bin.observed)).collect(),
                        style: SeriesStyle::LineWithMarkers,
                    },
                    create_reference_line("calibrated", [(0.0, 0.0), (1.0, 1.0)]),
                ];
                XyChart {
                    title: format_title("Calibration, Brier score", metrics.scores.brier),
                    x: ChartAxis::new_unit_interval("predicted probability"),
                    y: ChartAxis::new_unit_interval("observed frequency"),
                    series,
                }
                .render_chart()
            }
            ModelPlot::Predicted => {
                let r2 = metrics.scores.r2.ok_or_else(|| create_plot_error("Only a regression has this plot."))?;
                let (min, max) = self
                    .sample
                    .iter()
                    .fold((f64::MAX, f64::MIN), |(min, max), point| (min.min(point.0), max.max(point.0)));
                let series = vec![
                    ChartSeries { name: "rows".into(), points: self.sample.clone(), style: SeriesStyle::DenseScatter },
                    create_reference_line("exact", [(min, min), (max, max)]),
                ];
                XyChart {
                    title: format_title("Predicted against actual, R²", Some(r2)),
                    x: ChartAxis::new_linear("actual"),
                    y: ChartAxis::new_linear("predicted"),
                    series,
                }
                .render_chart()
            }
        }
    }
}
