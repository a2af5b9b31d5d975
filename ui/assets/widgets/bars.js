// A horizontal bar chart. Negative values extend to the left of a shared zero line.

import { createElement, setStyleProperties } from "../core/dom.js";
import { renderPagedItems } from "./table.js";

function renderBarList(entries, formatValue, fullScaleValue) {
  const values = entries.map(([, value]) => value);
  const min = Math.min(0, ...values);
  const span = Math.max(fullScaleValue, ...values) - min || 1;
  const renderRow = ([label, value]) => {
    const extent = { from: (Math.min(0, value) - min) / span, share: Math.abs(value) / span };
    const bar = setStyleProperties(createElement(value < 0 ? "i.negative" : "i"), extent);
    return createElement(
      "li",
      createElement("span.name", { title: label }, label),
      createElement("span.track", bar),
      createElement("span.numeric", formatValue(value)),
    );
  };
  return createElement("ul.bars", entries.map(renderRow));
}

/**
 * Renders a bar for each `[label, value]` pair in `entries`. `fullScaleValue` is the value of a full-width bar, and
 * defaults to the maximum value.
 */
export function renderBars(entries, formatValue, { fullScaleValue = 0, initialCount = 10 } = {}) {
  return renderPagedItems(entries, initialCount, (visibleEntries) =>
    renderBarList(visibleEntries, formatValue, fullScaleValue),
  );
}
