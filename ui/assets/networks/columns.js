// Renders a model's feature importance, and the drift of its inputs relative to the training data.

import { encodePath, getJson } from "../core/api.js";
import { createElement } from "../core/dom.js";
import { formatCount, formatFixedPoint, formatNumber, formatPercent } from "../core/format.js";
import { renderBars } from "../widgets/bars.js";
import {
  renderBadge,
  renderCard,
  renderDeferredContent,
  renderEmptyState,
  renderHint,
  renderWarnings,
} from "../widgets/states.js";
import { renderPagedItems, renderTable } from "../widgets/table.js";
import { SPLIT_NAMES } from "./measures.js";

const INITIAL_ITEM_COUNT = 15;

async function renderImportance(model) {
  const { part, rows, loss, columns, warnings } = await getJson(encodePath`/networks/${model}/importance`);
  const rowCountText = formatCount(rows, `${SPLIT_NAMES[part]?.toLowerCase() ?? "dataset"} row`);
  return [
    renderHint(`How far the loss rises from ${formatNumber(loss)} when a column is shuffled among ${rowCountText}.`),

    renderBars(
      columns.map((column) => [column.name, column.importance]),
      (lossIncrease) => formatFixedPoint(lossIncrease, 4),
      { initialCount: INITIAL_ITEM_COUNT },
    ),
    renderWarnings(warnings),
  ];
}

const DRIFT_COLUMNS = [
  { title: "Column", renderCell: ({ name }) => createElement("span.name.cell", { title: name }, name) },
  { title: "Status", renderCell: ({ status }) => renderBadge(status) },
  {
    title: createElement("abbr", { title: "Population stability index" }, "PSI"),
    numeric: true,
    renderCell: ({ psi }) => formatFixedPoint(psi),
  },
  { title: "Gaps", numeric: true, renderCell: ({ gaps: missingRate }) => formatPercent(missingRate) },
  { title: "Unseen", numeric: true, renderCell: ({ unseen }) => formatPercent(unseen) },
];

async function renderDrift(model) {
  const { rows, status, columns } = await getJson(encodePath`/networks/${model}/drift`);
  if (rows === 0)
    return renderEmptyState(
      "Once this version has made predictions, their inputs are compared here with its training rows.",
    );
  const recent = formatCount(rows, "recent row");
  if (status === "unknown") return renderEmptyState(`With ${recent} predicted, there is not enough to compare yet.`);
  return [
    createElement("p.row", renderBadge(status), createElement("span.muted", `${recent} against the training rows.`)),
    renderPagedItems(columns, INITIAL_ITEM_COUNT, (visibleColumns) => renderTable(DRIFT_COLUMNS, visibleColumns)),
  ];
}

export function renderColumnsTab({ model, version }) {
  const ranking = version.dataset
    ? renderDeferredContent(() => renderImportance(model), "Shuffling each column…")
    : renderEmptyState("This version was imported, so it has no rows to shuffle.");
  return createElement(
    "div.columns.loose",
    renderCard("Feature importance", ranking),
    renderCard(
      "Drift",
      renderDeferredContent(() => renderDrift(model)),
    ),
  );
}
