// Renders the confusion matrix. Each cell is shaded by its count divided by the row count of its true class.

import { createElement, setStyleProperties } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { renderBars } from "../widgets/bars.js";
import { renderHint } from "../widgets/states.js";
import { renderScrollArea } from "../widgets/table.js";

const MAX_FULL_SIZE_CLASSES = 8;
const MAX_GRID_CLASSES = 60;
const MAX_UNROTATED_LABEL_LENGTH = 3;

/**
 * Lists the most frequent misclassifications in `matrix`. Used if the class count exceeds `MAX_GRID_CLASSES`, because
 * the grid would be unreadable, with up to a million cells.
 */
function renderTopMisclassifications({ labels, matrix }) {
  const misclassifications = matrix.flatMap((row, trueIndex) =>
    row.flatMap((rowCount, predictedIndex) =>
      rowCount && predictedIndex !== trueIndex ? [[`${labels[trueIndex]} → ${labels[predictedIndex]}`, rowCount]] : [],
    ),
  );
  const mostFrequent = misclassifications.sort(([, a], [, b]) => b - a).slice(0, 200);
  return [
    renderHint("The commonest mistakes: the true class, then the predicted one."),
    renderBars(mostFrequent, String),
  ];
}

export const isLargeMatrix = ({ labels }) => labels.length > MAX_FULL_SIZE_CLASSES;

export function renderConfusionMatrix(confusion) {
  const { labels, matrix } = confusion;
  if (labels.length > MAX_GRID_CLASSES) return renderTopMisclassifications(confusion);
  const renderHeader = (scope, label) =>
    createElement("th", { scope, title: label }, createElement("span.name", label));
  const renderRow = (counts, trueIndex) => {
    const total = counts.reduce((sum, rowCount) => sum + rowCount) || 1;
    const renderCell = (rowCount, predictedIndex) => {
      const title = `${formatCount(rowCount, "row")} of ${labels[trueIndex]} predicted as ${labels[predictedIndex]}`;
      const kind = rowCount === 0 ? "none" : predictedIndex === trueIndex ? "right" : "wrong";
      return setStyleProperties(createElement(`td.${kind}`, { title }, rowCount), { share: rowCount / total });
    };
    return createElement("tr", renderHeader("row", labels[trueIndex]), counts.map(renderCell));
  };
  const head = createElement(
    "thead",
    createElement(
      "tr",
      createElement("td"),
      labels.map((label) => renderHeader("col", label)),
    ),
  );
  const grid = createElement("table.confusion", head, createElement("tbody", matrix.map(renderRow)));
  grid.classList.toggle("dense", isLargeMatrix(confusion));
  grid.classList.toggle(
    "turned",
    isLargeMatrix(confusion) && labels.some(({ length }) => length > MAX_UNROTATED_LABEL_LENGTH),
  );
  return [renderHint("A row for each true class, a column for each predicted one."), renderScrollArea(grid)];
}
