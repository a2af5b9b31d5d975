// A slider over a binary classifier's precision-recall curve, with one step per threshold that the server evaluated.

import { appendQuery, encodePath } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatNumber, formatPercent } from "../core/format.js";
import { createChart } from "../widgets/chart.js";
import { renderField } from "../widgets/forms.js";
import { renderCard, renderHint } from "../widgets/states.js";
import { renderDefinitionList } from "../widgets/table.js";

export function renderThresholdCard(model, { thresholds: curve, positive, best_threshold }, alias) {
  // The curve has about 100 points, so `value` is approximated by the first point with `threshold >= value`.
  const findPointIndex = (value) => Math.min(curve.filter((point) => point.threshold < value).length, curve.length - 1);
  const activeThreshold = alias?.positive === positive ? alias.threshold : null;
  const slider = createElement("input", {
    type: "range",
    max: curve.length - 1,
    value: findPointIndex(activeThreshold ?? 0.5),
    oninput: renderSelection,
  });
  const getSelectedPoint = () => curve[slider.valueAsNumber];
  const getCoordinates = ({ recall, precision }) => [recall, precision];
  const plot = createChart(() => ({
    x: { title: "Recall", include: [0, 1] },
    y: { title: "Precision", include: [0, 1] },
    lines: [
      { tone: "first", points: curve.map(getCoordinates) },
      { tone: "second", points: [getCoordinates(getSelectedPoint())] },
    ],
  }));
  const [scores, aliasLink] = [createElement("div"), createElement("a.button", "Use in an alias")];

  function renderSelection() {
    const point = getSelectedPoint();
    slider.ariaValueText = formatNumber(point.threshold);
    aliasLink.href = appendQuery(encodePath`/ui/networks/${model}/versions`, { threshold: point.threshold, positive });
    const entries = [
      ["Threshold", formatNumber(point.threshold)],
      ["Precision", formatPercent(point.precision)],
      ["Recall", formatPercent(point.recall)],
    ];
    setChildren(scores, renderDefinitionList(entries));
    plot.redrawView();
  }

  function selectBestThreshold() {
    slider.value = findPointIndex(best_threshold);
    renderSelection();
  }

  renderSelection();
  const controls = createElement(
    "div.stack",
    renderHint(
      "A row is called ",
      createElement("strong", positive),
      " from this probability on. Lower it to miss fewer, at the cost of more false alarms.",
    ),
    renderField("Threshold", slider),
    scores,
    best_threshold == null
      ? renderHint("Choose on other rows: choosing by the test rows would spend them.")
      : createElement("div.row", createElement("button", { onclick: selectBestThreshold }, "Best F-score"), aliasLink),
  );
  return renderCard("Choose a threshold", createElement("div.columns", controls, plot.element));
}
