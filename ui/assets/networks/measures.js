// Defines the labels and display order of the metrics that the API returns.

import { createElement } from "../core/dom.js";
import { formatCount, formatFixedPoint, formatNumber, formatPercent } from "../core/format.js";
import { renderHint } from "../widgets/states.js";
import { renderDefinitionList } from "../widgets/table.js";

const SCORES = [
  { key: "accuracy", title: "Accuracy", formatValue: formatPercent, best: 1 },
  { key: "f_score", title: "F-score", formatValue: formatFixedPoint },
  { key: "roc_auc", title: "ROC AUC", formatValue: formatFixedPoint },
  { key: "log_loss", title: "Log loss", formatValue: formatFixedPoint },
  { key: "precision", title: "Precision", formatValue: formatPercent },
  { key: "recall", title: "Recall", formatValue: formatPercent },
  { key: "average_precision", title: "Average precision", formatValue: formatFixedPoint },
  { key: "brier", title: "Brier score", formatValue: formatFixedPoint },
  { key: "rmse", title: "RMSE", formatValue: formatNumber },
  { key: "mae", title: "MAE", formatValue: formatNumber },
  { key: "r2", title: "R²", formatValue: formatFixedPoint },
  { key: "wape", title: "WAPE", formatValue: formatPercent },
  { key: "loss", title: "Loss", formatValue: formatFixedPoint },
];

export const SPLIT_NAMES = {
  validation: "Validation",
  test: "Test",
  new_groups: "New groups",
  later_dates: "Later dates",
  train: "Training",
};

/** Describes the splits that hold out rows by a `column`, to measure the scores under a distribution shift. */
const SHIFTED_SPLIT_DESCRIPTIONS = {
  new_groups: (column) => ["Expect these scores for values of ", column, " that the model has never seen."],
  later_dates: (column) => ["Expect these scores for rows whose ", column, " is later than in the training rows."],
};

export const isShiftedSplit = (split) => split in SHIFTED_SPLIT_DESCRIPTIONS;

/** Returns the split names in `metrics`. Validation is first, because model selection biases test scores. */
export const listSplits = (metrics) => Object.keys(SPLIT_NAMES).filter((split) => metrics?.[split]);

/** Returns the `SCORES` entries that are present in at least one of `metricSets`. */
export const listScores = (...metricSets) =>
  SCORES.filter(({ key }) => metricSets.some((splitMetrics) => splitMetrics?.[key] != null));

export function createScoreColumns(scores, getMetrics = (item) => item) {
  return scores.map(({ key, title, formatValue }) => ({
    title,
    numeric: true,
    renderCell: (item) => formatValue(getMetrics(item)?.[key]),
  }));
}

/** Renders the first four scores in `metricSet`, each with its confidence interval, if any, and its baseline value. */
function renderScoreTiles(metricSet) {
  const mainScores = listScores(metricSet).filter(({ key }) => !["precision", "recall", "loss"].includes(key));
  const tiles = mainScores.slice(0, 4).map(({ key, title, formatValue }) => {
    const interval = metricSet.confidence_intervals?.[key];
    return [
      title,
      formatValue(metricSet[key]),
      interval && `95% CI ${formatValue(interval.lower)} to ${formatValue(interval.upper)}`,
      `baseline ${formatValue(metricSet.baseline[key])}`,
    ];
  });
  return renderDefinitionList(tiles);
}

/** Renders `new_groups` and `later_dates`, if present in `metrics`, which may also be a cross-validation result. */
export function renderShiftedScores(metrics) {
  const renderSplit = (split) => {
    const { column, rows } = metrics[split];
    return createElement(
      "div.stack",
      { role: "group", "aria-label": SPLIT_NAMES[split] },
      createElement("h3", SPLIT_NAMES[split]),
      renderScoreTiles(metrics[split]),
      renderHint(
        `On ${formatCount(rows, "held-out row")}. `,
        SHIFTED_SPLIT_DESCRIPTIONS[split](createElement("code", column)),
      ),
    );
  };
  return listSplits(metrics).filter(isShiftedSplit).map(renderSplit);
}

/** Renders the main scores of the first split in `metrics`, followed by those on new groups and later dates. */
export function renderMainScores(metrics) {
  const split = listSplits(metrics).find((name) => !isShiftedSplit(name));
  const splitMetrics = metrics[split];
  const baselinePrediction = splitMetrics.rmse == null ? "class shares" : "mean";
  const rows = formatCount(splitMetrics.rows, `${SPLIT_NAMES[split].toLowerCase()} row`);
  return createElement(
    "div.stack",
    renderScoreTiles(splitMetrics),
    renderHint(`On ${rows}. The baseline always answers with the training rows’ ${baselinePrediction}.`),
    renderShiftedScores(metrics),
  );
}
