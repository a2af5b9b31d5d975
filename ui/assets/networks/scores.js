// Renders a model's detailed metrics for the selected split.

import { encodePath, fetchOptionalResource } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatInteger, formatNumber } from "../core/format.js";
import { renderDiagnosis } from "../jobs/diagnosis.js";
import { renderServerPlot } from "../widgets/chart.js";
import { renderRadioGroup } from "../widgets/forms.js";
import { renderCard, renderEmptyState, renderHint } from "../widgets/states.js";
import { renderPagedItems, renderTable } from "../widgets/table.js";
import { isLargeMatrix, renderConfusionMatrix } from "./confusion.js";
import {
  createScoreColumns,
  isShiftedSplit,
  listScores,
  listSplits,
  renderMainScores,
  SPLIT_NAMES,
} from "./measures.js";
import { renderThresholdCard } from "./threshold.js";

function renderBaselineComparison(metricSet) {
  const createColumn = (title, values) => ({
    title,
    numeric: true,
    renderCell: ({ key, formatValue }) => formatValue(values[key]),
  });
  const columns = [
    { title: "Score", renderCell: ({ title }) => title },
    createColumn("Model", metricSet),
    createColumn("Baseline", metricSet.baseline),
  ];
  return renderCard("Scores", renderTable(columns, listScores(metricSet)));
}

function renderBreakdown(noun, metricsByName) {
  if (!metricsByName) return null;
  const entries = Object.entries(metricsByName);
  const [[, sample]] = entries;
  const columns = [
    { title: noun, renderCell: ([name]) => createElement("span.name.cell", { title: name }, name) },
    ...createScoreColumns(listScores(sample), ([, metricSet]) => metricSet),
  ];
  if (sample.support != null)
    columns.push({ title: "Rows", numeric: true, renderCell: ([, metricSet]) => formatInteger(metricSet.support) });
  return renderCard(
    `By ${noun.toLowerCase()}`,
    renderPagedItems(entries, 10, (visibleEntries) => renderTable(columns, visibleEntries)),
  );
}

function renderSplitCards(model, split, metricSet, alias) {
  const matrix = metricSet.confusion && renderCard("Confusion matrix", renderConfusionMatrix(metricSet.confusion));
  // The plot routes reject `new_groups` and `later_dates` as `part`.
  const renderPlotCard = (name, title, alt) =>
    !isShiftedSplit(split) &&
    renderCard(title, renderServerPlot(encodePath`/networks/${model}/plots/${name}?part=${split}`, alt));
  const plot =
    matrix ??
    (metricSet.rmse != null &&
      renderPlotCard("predicted", "Predicted against actual", "Predicted against actual values"));
  const calibration =
    metricSet.calibration &&
    renderPlotCard("calibration", "Calibration", "Observed frequency against predicted probability");
  const breakdowns = [renderBreakdown("Class", metricSet.per_class), renderBreakdown("Target", metricSet.per_target)];
  const cards =
    matrix && isLargeMatrix(metricSet.confusion)
      ? [matrix, createElement("div.columns", renderBaselineComparison(metricSet), breakdowns)]
      : [createElement("div.columns", plot, renderBaselineComparison(metricSet)), breakdowns];
  return [
    metricSet.thresholds?.length > 0 && renderThresholdCard(model, metricSet, alias),
    cards,
    calibration && createElement("div.columns", calibration),
  ];
}

export function renderScoreCards(model, metrics, alias) {
  const splits = listSplits(metrics);
  const cards = createElement("div.stack.wide");
  const showSplit = (split) => setChildren(cards, renderSplitCards(model, split, metrics[split], alias));
  showSplit(splits[0]);
  const picker = renderRadioGroup(
    "Rows to score",
    splits.map((split) => [split, SPLIT_NAMES[split]]),
    splits[0],
    showSplit,
  );
  return [createElement("div.row.spread", createElement("h2", "In detail"), picker), cards];
}

export async function renderScoresTab({ model, version, alias }) {
  if (!version.metrics)
    return renderCard("Scores", renderEmptyState("This version was imported, so it has no scores from training."));
  const job = version.job && (await fetchOptionalResource(encodePath`/jobs/${version.job}`));
  const jobSummary = job && [
    renderDiagnosis(job),
    createElement("p", createElement("a", { href: encodePath`/ui/jobs/${job.id}` }, "See its losses and settings")),
  ];
  const caveat =
    alias?.threshold != null &&
    renderHint(`These are the training’s scores, without this alias’s threshold of ${formatNumber(alias.threshold)}.`);
  return [
    createElement("section.card.stack", renderMainScores(version.metrics), caveat, jobSummary),
    renderScoreCards(model, version.metrics, alias),
  ];
}
