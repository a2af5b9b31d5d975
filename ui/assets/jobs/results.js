// Renders the result of each job kind as `overview`, which precedes the loss chart, and `details`, which follows it.

import { appendQuery, encodePath } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatCount, formatNumber, formatSetting, joinTextParts } from "../core/format.js";
import { createScoreColumns, listScores, renderMainScores, renderShiftedScores } from "../networks/measures.js";
import { renderScoreCards } from "../networks/scores.js";
import { renderBars } from "../widgets/bars.js";
import { createChart, LOSS_LEGEND, renderServerPlot } from "../widgets/chart.js";
import { renderRadioGroup } from "../widgets/forms.js";
import { renderBadge, renderCard, renderHint } from "../widgets/states.js";
import { renderDefinitionList, renderPagedItems, renderTable } from "../widgets/table.js";
import { renderDiagnosis } from "./diagnosis.js";

const createNumericColumn = (title, key) => ({ title, numeric: true, renderCell: (item) => formatNumber(item[key]) });
const VALIDATION_LOSS_COLUMN = createNumericColumn("Validation loss", "validation_loss");

function renderTrainingResult(job) {
  const { version, metrics, kept_epoch, stop_reason } = job.result;
  const model = `${job.network}@${version}`;
  const links = createElement(
    "div.row",
    createElement("a.button", { href: encodePath`/ui/networks/${model}` }, "Open the model"),
    createElement("a.button.primary", { href: encodePath`/ui/networks/${model}/predict` }, "Try a prediction"),
  );
  const { members = 1 } = job.settings;
  const weightsText = members > 1 ? `An ensemble of ${members}` : `The weights of epoch ${kept_epoch}`;
  const stopText = stop_reason !== "epochs" && `stopped by ${stop_reason}`;
  const refitText =
    job.settings.refit &&
    metrics.validation?.method === "held_out" &&
    "refitted with the validation rows after scoring";
  const title = createElement(
    "div",
    createElement("h2", `Version ${version} is ready`),
    renderHint(joinTextParts(weightsText, stopText, refitText)),
  );
  return {
    overview: createElement(
      "section.card.stack",
      createElement("div.row.spread", title, links),
      renderMainScores(metrics),
      renderDiagnosis(job),
    ),
    details: renderScoreCards(model, metrics),
  };
}

function renderSweepResult(job) {
  const { trials, best } = job.result;
  const varied = Object.keys(best.varied);
  const plot = createElement("div");
  const showSweepPlot = (name) =>
    setChildren(
      plot,
      renderServerPlot(appendQuery(encodePath`/jobs/${job.id}/plots/sweep`, { setting: name }), `Loss against ${name}`),
    );
  showSweepPlot(varied[0]);
  const isBestTrial = (trial) => trial.run === best.run;
  const columns = [
    ...varied.map((name) => ({ title: name, renderCell: (trial) => formatSetting(trial.varied[name]) })),
    createNumericColumn("Last training loss", "train_loss"),
    VALIDATION_LOSS_COLUMN,
    createNumericColumn("Kept epoch", "kept_epoch"),
    {
      title: "Outcome",
      renderCell: (trial) => (isBestTrial(trial) ? renderBadge("best") : trial.error && renderBadge("failed")),
    },
  ];
  const picker =
    varied.length > 1 &&
    renderRadioGroup(
      "Setting",
      varied.map((name) => [name, name]),
      varied[0],
      showSweepPlot,
    );
  const list = renderPagedItems(trials, 12, (visibleTrials) => renderTable(columns, visibleTrials, isBestTrial));
  const { overview, details } = renderTrainingResult(job);
  return { overview: [overview, renderCard("Trials", picker, plot, list)], details };
}

function renderLearningCurve(job) {
  const { points, baseline_loss } = job.result;
  const createLine = (tone, getLoss, dotted) => ({
    tone,
    dotted,
    points: points.map((point) => [point.rows, getLoss(point)]),
  });
  const lines = [
    createLine("guide", () => baseline_loss, false),
    createLine("first", (point) => point.train_loss, true),
    createLine("second", (point) => point.validation_loss, true),
  ];
  const getChartSpec = () => ({ x: { title: "Training rows", log: true }, y: { title: "Loss", include: [0] }, lines });
  const plot = createChart(getChartSpec, [...LOSS_LEGEND, ["guide", "Baseline"]]).element;
  const values = renderTable(
    [createNumericColumn("Rows", "rows"), createNumericColumn("Training loss", "train_loss"), VALIDATION_LOSS_COLUMN],
    points,
  );
  return {
    overview: renderCard("Would more rows help?", createElement("div.columns", plot, values), renderDiagnosis(job)),
  };
}

function renderGradientCheck({ result: { passed, relative_error, tolerance, layers } }) {
  const columns = [
    { title: "Layer", renderCell: ({ layer }) => layer },
    createNumericColumn("Relative error", "relative_error"),
    createNumericColumn("Checked", "checked"),
    createNumericColumn("Skipped", "skipped"),
  ];
  const verdict = `The relative error is ${formatNumber(relative_error)}, against a tolerance of ${formatNumber(tolerance)}.`;
  const computePoints = (getError) => layers.map((layerResult) => [layerResult.layer, getError(layerResult)]);
  const lines = [
    { tone: "guide", points: computePoints(() => tolerance) },
    { tone: "first", dotted: true, points: computePoints((layerResult) => layerResult.relative_error) },
  ];
  const axes = {
    x: { title: "Layer", isInteger: true },
    y: { title: "Relative error", log: true, include: [tolerance / 1e5] },
  };
  const plot = createChart(() => ({ ...axes, lines }), [["guide", "Tolerance"]]).element;
  const summary = createElement("p.row", renderBadge(passed ? "passed" : "failed"), verdict);
  return {
    overview: renderCard(
      "Backpropagation against finite differences",
      summary,
      createElement("div.columns", plot, renderTable(columns, layers)),
    ),
  };
}

function renderCrossValidation({ result }) {
  const { folds, mean, deviation } = result;
  const scores = listScores(mean);
  const meanScores = scores
    .slice(0, 4)
    .map(({ key, title, formatValue }) => [title, formatValue(mean[key]), `± ${formatValue(deviation[key])}`]);
  const [{ key, title, formatValue, best }] = scores;
  const plot = renderBars(
    folds.map((fold, index) => [`Fold ${index + 1}`, fold[key]]),
    formatValue,
    { fullScaleValue: best },
  );
  const columns = [
    { title: "Fold", renderCell: (_, index) => index + 1 },
    createNumericColumn("Rows", "rows"),
    ...createScoreColumns(scores),
  ];
  const byFold = [createElement("h3", `${title} by fold`), plot, renderTable(columns, folds)];
  return {
    overview: renderCard(
      `Mean scores over ${formatCount(folds.length, "fold")}`,
      renderDefinitionList(meanScores),
      renderShiftedScores(result),
      byFold,
    ),
  };
}

const RESULT_RENDERERS = {
  train: renderTrainingResult,
  sweep: renderSweepResult,
  "learning-curve": renderLearningCurve,
  "gradient-check": renderGradientCheck,
  "cross-validate": renderCrossValidation,
};

export const renderJobResult = (job) => RESULT_RENDERERS[job.kind](job);
