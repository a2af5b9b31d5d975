// Renders a prediction: the predicted value, the class probabilities, and each column's contribution.

import { createElement } from "../core/dom.js";
import { formatFixedPoint, formatNumber, formatPercent, formatSignedNumber } from "../core/format.js";
import { renderBars } from "../widgets/bars.js";
import { renderHint, renderWarnings } from "../widgets/states.js";
import { renderDefinitionList } from "../widgets/table.js";

const sortEntriesByMagnitude = (values) => Object.entries(values).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));

/** `interval` is the coverage probability of `lower` and `upper`, which are objects by name for several targets. */
function listPredictedValues({ label, labels, value, values, lower, upper }, targets, interval) {
  const formatInterval = (min, max) =>
    min != null && `${formatNumber(100 * interval)}% prediction interval: ${formatNumber(min)} to ${formatNumber(max)}`;
  if (values)
    return Object.entries(values).map(([target, targetValue]) => [
      target,
      formatNumber(targetValue),
      formatInterval(lower?.[target], upper?.[target]),
    ]);
  if (labels) return [["Labels", labels.join(", ") || "none"]];
  return [[targets[0], label ?? formatNumber(value), formatInterval(lower, upper)]];
}

function renderExplanation({ of, baseline, contributions }, isProbability) {
  const formatValue = isProbability
    ? (fraction) => formatSignedNumber(Number(formatFixedPoint(100 * fraction, 1)))
    : formatSignedNumber;
  const description = isProbability
    ? `For a typical row the probability is ${formatPercent(baseline)}. Each column moves it by this many percentage points.`
    : `For a typical row it is ${formatNumber(baseline)}. Each column moves it by this much.`;
  return [
    createElement("h3", isProbability ? `Why ${of}` : `What makes up ${of}`),
    renderHint(description),
    renderBars(sortEntriesByMagnitude(contributions), formatValue, { initialCount: 8 }),
  ];
}

export function renderPredictionCard(
  { predictions: [prediction], warnings, threshold, positive },
  targets,
  { image, interval },
) {
  const { probabilities, explanation = [] } = prediction;
  return createElement(
    "section.card.stack.answer",
    { "aria-label": "Prediction" },
    createElement("div.row.spread", renderDefinitionList(listPredictedValues(prediction, targets, interval)), image),
    threshold != null &&
      renderHint(`With a threshold of ${formatNumber(threshold)}${positive == null ? "" : ` for ${positive}`}.`),
    renderWarnings(warnings),
    probabilities &&
      renderBars(sortEntriesByMagnitude(probabilities), formatPercent, { fullScaleValue: 1, initialCount: 6 }),
    [explanation].flat().map((targetExplanation) => renderExplanation(targetExplanation, Boolean(probabilities))),
  );
}
