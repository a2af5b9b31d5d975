// Tables and incrementally rendered lists.

import { createElement, setChildren } from "../core/dom.js";
import { renderActionButton } from "./forms.js";

/** Wraps `content` in a keyboard-focusable scroll container, so that it does not overflow the page. */
export const renderScrollArea = (content) => createElement("div.scroller", { tabindex: 0 }, content);

/** Renders a table with one row per element of `items`. Each of `columns` is `{ title, renderCell, numeric }`. */
export function renderTable(columns, items, isHighlighted = () => false) {
  const getCellAttributes = ({ numeric }) => ({ class: numeric && "numeric" });
  const head = columns.map((column) =>
    createElement("th", { scope: "col", ...getCellAttributes(column) }, column.title),
  );
  const renderRow = (item, index) =>
    createElement(
      "tr",
      { class: isHighlighted(item) && "marked" },
      columns.map((column) => createElement("td", getCellAttributes(column), column.renderCell(item, index))),
    );
  return renderScrollArea(
    createElement(
      "table",
      createElement("thead", createElement("tr", head)),
      createElement("tbody", items.map(renderRow)),
    ),
  );
}

/** Renders `initialCount` items, and four times as many on each button click. `renderItems` may be asynchronous. */
export function renderPagedItems(items, initialCount, renderItems) {
  const [list, container] = [createElement("div"), createElement("div")];
  let visibleCount = 0;
  const showMoreItems = async () => {
    const nextCount = Math.min(items.length, Math.max(initialCount, 4 * visibleCount));
    setChildren(list, await renderItems(items.slice(0, nextCount)));
    visibleCount = nextCount;
    moreButton.textContent = `Show more (${visibleCount} of ${items.length})`;
    moreButton.hidden = visibleCount === items.length;
  };
  const moreButton = renderActionButton("Loading…", container, showMoreItems, "button.quiet");
  moreButton.click();
  return createElement("div.stack", list, container, moreButton);
}

/** Renders `[name, value, ...notes]` entries. Empty notes are skipped. */
export function renderDefinitionList(pairs) {
  return createElement(
    "dl.facts",
    pairs.map(([name, value, ...notes]) =>
      createElement(
        "div",
        createElement("dt", name),
        createElement("dd", value),
        notes.filter(Boolean).map((note) => createElement("dd.muted", note)),
      ),
    ),
  );
}
