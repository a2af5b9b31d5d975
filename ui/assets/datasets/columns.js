// Renders a dataset's column list, with each column's statistics, type and checkbox for inclusion in training.

import { createElement, setChildren, setStyleProperties } from "../core/dom.js";
import { formatCount, formatNumber, formatPercent, joinTextParts } from "../core/format.js";
import { renderSelect, runAction } from "../widgets/forms.js";
import { renderEmptyState } from "../widgets/states.js";
import { renderPagedItems } from "../widgets/table.js";

const TYPES = ["number", "category", "date", "text"];
const INITIAL_ITEM_COUNT = 20;

function renderHistogram({ histogram: binCounts, commonest = [] }) {
  const bins = binCounts?.map((rowCount) => ({ count: rowCount })) ?? commonest;
  const maxCount = Math.max(1, ...bins.map((bin) => bin.count));
  const renderBar = (bin) =>
    setStyleProperties(createElement("i", { title: joinTextParts(bin.value, formatCount(bin.count, "row")) }), {
      share: bin.count / maxCount,
    });
  const description = `Counts: ${bins.map((bin) => bin.count).join(", ") || "none"}`;
  return createElement(
    binCounts ? "div.histogram" : "div.histogram.categories",
    { role: "img", "aria-label": description },
    bins.map(renderBar),
  );
}

function renderColumnSummary({ min, max, mean, distinct, commonest = [], missing }, rowCount) {
  const extent =
    min == null ? commonest.map(({ value }) => value).join(", ") : `${formatNumber(min)} to ${formatNumber(max)}`;
  const details = joinTextParts(
    mean != null && `mean ${formatNumber(mean)}`,
    distinct != null && formatCount(distinct, "value"),
    missing > 0 && `${formatCount(missing, "gap")} (${formatPercent(missing / rowCount)})`,
  );
  return createElement(
    "div.summary",
    createElement("span.name", { title: extent }, extent),
    createElement("small", details),
  );
}

/**
 * Renders the columns of `dataset`. `ignored` is the set of unchecked column names. `setColumnType(name, type)`
 * resolves to the new dataset revision; if `setColumnType` is omitted, column types are read-only.
 */
export function renderColumnList(dataset, ignored, setColumnType) {
  let { columns } = dataset;
  const findColumn = (name) => columns.find((column) => column.name === name);

  function renderRow(name) {
    const column = findColumn(name);
    const container = createElement("div.whole");
    const changeType = async () => {
      const requestedType = type.value;
      // Resets the type selector to `column.type` until the update request succeeds.
      type.value = column.type;
      ({ columns } = await setColumnType(name, requestedType));
      const revised = renderRow(name);
      item.replaceWith(revised);
      revised.querySelector("select").focus();
    };
    const onchange = () => runAction(type, container, changeType);
    const type = renderSelect(TYPES, column.type, {
      "aria-label": `Type of ${name}`,
      disabled: !setColumnType,
      onchange,
    });
    const checkbox = createElement("input", {
      type: "checkbox",
      disabled: column.type === "text",
      checked: column.type !== "text" && !ignored.has(name),
      onchange: () => (checkbox.checked ? ignored.delete(name) : ignored.add(name)),
    });
    const item = createElement(
      "li",
      createElement("label.check", checkbox, createElement("strong", name)),
      type,
      renderHistogram(column),
      renderColumnSummary(column, dataset.rows),
      container,
    );
    return item;
  }

  const list = createElement("div");
  const renderMatches = (query) => {
    const names = columns.map(({ name }) => name).filter((name) => name.toLowerCase().includes(query.toLowerCase()));
    // Moves the class column before the pixel columns, because its values are the parsed directory names.
    if (dataset.read_as.picture) names.unshift(...names.splice(-1));
    const renderRows = (visibleNames) => createElement("ul.column-list", visibleNames.map(renderRow));
    setChildren(
      list,
      names.length
        ? renderPagedItems(names, INITIAL_ITEM_COUNT, renderRows)
        : renderEmptyState("No column has such a name."),
    );
  };
  renderMatches("");
  const search = { type: "search", placeholder: "Find a column", "aria-label": "Find a column" };
  return [
    columns.length > INITIAL_ITEM_COUNT &&
      createElement("input", { ...search, oninput: ({ target }) => renderMatches(target.value) }),
    list,
  ];
}
