//! Handles the routes that render plots as SVG.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use engine::{EvaluateRequest, JobPlot, ModelPlot};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use super::evaluate::evaluate_model;
use super::extract::{Path, Query};
use crate::error::{Error, Result, run_blocking_task};
use crate::state::AppState;

const SVG_HEADERS: [(axum::http::HeaderName, &str); 1] = [(CONTENT_TYPE, "image/svg+xml; charset=utf-8")];

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobPlotQuery {
    /// The run index for the `loss` plot of a multi-run job. By default a sweep's best run, otherwise the first run.
    run: Option<u64>,
    /// The hyperparameter for the `sweep` plot. By default the first setting in the grid.
    setting: Option<String>,
}

/// Plot a job's losses
#[utoipa::path(get, path = "/jobs/{id}/plots/{plot}", tag = "plots", operation_id = "plot_job", params(("id" = String, Path), ("plot" = inline(JobPlot), Path), JobPlotQuery),
    responses((status = 200, content_type = "image/svg+xml", body = String)))]
pub async fn plot_job(
    State(app): State<AppState>,
    Path((id, plot)): Path<(String, JobPlot)>,
    Query(query): Query<JobPlotQuery>,
) -> Result<impl IntoResponse> {
    let job = app.store.get_job(&id).await?;
    let parse = |text: &str| serde_json::from_str::<Value>(text).map_err(Error::from_internal_failure);
    let (settings, result) =
        (parse(job.settings.get())?, parse(job.result.as_ref().map_or("null", |result| result.get()))?);
    let (mut epochs, mut cursor) = (String::new(), 0);
    // An event starts with its run index, if its job has several runs.
    let expected_prefix = format!("{{\"run\":{},", query.run.or(result["best"]["run"].as_u64()).unwrap_or(0));
    let is_selected_run = |data: &str| data.starts_with(&expected_prefix) || !data.starts_with("{\"run\"");
    while plot == JobPlot::Loss && cursor < job.last_event {
        let collect_epoch = |_, name: &str, data: &str| {
            if name == "epoch" && is_selected_run(data) {
                epochs.extend([data, "\n"]);
            }
        };
        cursor = app.store.visit_events(&id, cursor, job.last_event, collect_epoch).await?;
    }
    let draw = move || match plot {
        JobPlot::Loss => engine::render_loss_plot(&epochs),
        JobPlot::LearningCurve => engine::render_learning_curve_plot(&result),
        JobPlot::Sweep => engine::render_sweep_plot(&settings, &result, query.setting.as_deref()),
    };
    Ok((SVG_HEADERS, run_blocking_task(draw).await?))
}

/// Plot a model's scores
#[utoipa::path(get, path = "/networks/{name}/plots/{plot}", tag = "plots", operation_id = "plot_model",
    params(("name" = String, Path, description = "A `MODEL`"), ("plot" = inline(ModelPlot), Path), EvaluateRequest),
    responses((status = 200, content_type = "image/svg+xml", body = String)))]
pub async fn plot_model(
    State(app): State<AppState>,
    Path((name, plot)): Path<(String, ModelPlot)>,
    Query(request): Query<EvaluateRequest>,
) -> Result<impl IntoResponse> {
    let evaluation = evaluate_model(&app, &name, request).await?.evaluation;
    Ok((SVG_HEADERS, run_blocking_task(move || evaluation.render_plot(plot)).await?))
}
