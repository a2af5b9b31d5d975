// Renders the `diagnosis` of a job result, with the suggested changes to the training settings.

import { createElement } from "../core/dom.js";
import { formatNumber, formatPercent } from "../core/format.js";
import { renderActionButton } from "../widgets/forms.js";
import { renderBadge, renderDisclosure, renderHint, renderMessage } from "../widgets/states.js";
import { renderTable } from "../widgets/table.js";
import { mergeSettings, startJob } from "./start.js";

const VERDICT_DESCRIPTIONS = {
  good_fit: "The model has learned its training rows, and that carries over to new ones.",
  overfitting: "The model does much better on its training rows than on new ones.",
  underfitting: "The model has not learned its training rows well.",
  unknown: "Without validation rows, the fit cannot be judged.",
};

/** Returns the training request that applies the advice `changes` to `settings`. */
function buildAdvisedRequest(settings, changes) {
  const request = mergeSettings(settings, changes);
  // An automatic network validates on random folds if `validation` is 0, so the service must resolve both fractions
  // again for the new `split.by`.
  if (changes.split && settings.automatic && !settings.split.validation)
    request.split = { ...request.split, train: undefined, validation: undefined };
  return request;
}

function renderLayerStatistics({ gradient_norms, gradient_epoch, dead_units, saturated_units }) {
  if (!gradient_norms) return null;
  const columns = [
    { title: "Layer", renderCell: (_, index) => (index === gradient_norms.length - 1 ? "Output" : index + 1) },
    { title: "Gradient norm", numeric: true, renderCell: (norm) => formatNumber(norm) },
    { title: "Dead units", numeric: true, renderCell: (_, index) => formatPercent(dead_units?.[index]) },
    { title: "Saturated units", numeric: true, renderCell: (_, index) => formatPercent(saturated_units?.[index]) },
  ];
  const epochText = gradient_epoch === 0 ? "the initial weights" : `epoch ${gradient_epoch}`;
  return renderDisclosure(
    "Layer statistics",
    renderTable(columns, gradient_norms),
    gradient_epoch != null && renderHint(`The gradient norms are those of ${epochText}.`),
  );
}

export function renderDiagnosis({ network, kind, settings, result }) {
  const { verdict, advice } = result.diagnosis;
  // A study uses `result.best.settings`, because a learning curve's `settings` are not a valid training request.
  const base = kind === "train" ? settings : result.best?.settings;
  const container = createElement("div");
  const renderAdvice = ({ detail, settings: changes }) => {
    const applyAdvice = () => startJob(network, "train", buildAdvisedRequest(base, changes));
    const canApply = base && Object.keys(changes).length > 0;
    return createElement(
      "li",
      createElement("span", renderMessage(detail)),
      canApply && renderActionButton("Try this", container, applyAdvice),
    );
  };
  return [
    createElement("p.row", renderBadge(verdict), VERDICT_DESCRIPTIONS[verdict]),
    advice.length > 0 && createElement("ul.advice", advice.map(renderAdvice)),
    container,
    renderLayerStatistics(result.diagnosis),
  ];
}
