// Renders the forms that submit a study job based on the training settings of a model version.

import { createElement } from "../core/dom.js";
import { startJob } from "../jobs/start.js";
import { renderPagedList } from "../lists.js";
import {
  parseJson,
  readInputValue,
  renderField,
  renderForm,
  renderNumberInput,
  renderSelect,
} from "../widgets/forms.js";
import { renderCard, renderDeferredContent, renderEmptyState, renderHint } from "../widgets/states.js";

const SWEEPS = {
  l2: "0, 0.1, 1, 10",
  "optimizer.learning_rate": "0.0003, 0.001, 0.003, 0.01",
  "hidden.units": "8, 32, 128",
  "hidden.dropout": "0, 0.1, 0.3",
  "hidden.activation": '"relu", "tanh", "sigmoid"',
  batch_size: "16, 64, 256",
};

function createSweepFields() {
  const values = createElement("input", { value: SWEEPS.l2, required: true, spellcheck: "false" });
  const suggestValues = () => {
    values.value = SWEEPS[varied.value];
  };
  const varied = renderSelect(Object.keys(SWEEPS), "l2", { onchange: suggestValues });
  return {
    fields: [renderField("Setting", varied), renderField("Values", values)],
    buildRequest: () => ({ grid: { [varied.value]: parseJson(`[${values.value}]`, "Each value") } }),
  };
}

/** Creates the form field and the request builder for a study whose only parameter is the integer `name`. */
function createCountField(label, name, attributes) {
  const input = renderNumberInput({ step: 1, min: 1, ...attributes });
  return { fields: renderField(label, input), buildRequest: () => ({ [name]: readInputValue(input) }) };
}

/**
 * Returns the `split` and `members` overrides for a learning curve, which requires a validation split. An ensemble has
 * no such split, so the server defaults (a validation split and one member) are used.
 */
function getLearningCurveOverrides({ split }) {
  const { by, seed, allow_missing_times } = split;
  return { split: split.validation ? split : { by, seed, allow_missing_times }, members: undefined };
}

export function renderStudiesTab({ network, version }) {
  const jobs = renderCard(
    "Jobs of this network",
    renderDeferredContent(() => renderPagedList("jobs", { network: network.name, limit: 8 })),
  );
  if (!version.settings)
    return [
      renderCard("Studies", renderEmptyState("This version was imported, so it has no settings to study.")),
      jobs,
    ];

  // Omits `threads`, `precision` and `keep`, which are specific to one training job. A study has its own defaults, such
  // as full precision for a gradient check.
  const settings = { ...version.settings, threads: undefined, precision: undefined, keep: undefined };
  const renderStudyCard = (kind, title, purpose, { fields, buildRequest }) => {
    const changes = kind === "learning-curve" ? getLearningCurveOverrides(settings) : {};
    const submitForm = () => startJob(network.name, kind, { ...settings, ...changes, ...buildRequest() });
    const label = `Run the ${title.toLowerCase()}`;
    return renderCard(
      title,
      renderHint(purpose),
      renderForm({ label, submitForm, primary: false }, createElement("div.fields", fields)),
    );
  };
  const repeats = createCountField("Draws at each size", "repeats", { placeholder: 3 });
  const folds = createCountField("Folds", "folds", { placeholder: 5, min: 2 });
  const rows = createCountField("Rows in the batch", "rows", { placeholder: 16 });
  return [
    renderHint(`Each study starts from the settings of version ${version.version}, on ${version.dataset}.`),
    createElement(
      "div.columns",
      renderStudyCard(
        "sweep",
        "Sweep",
        "Trains with each value, and keeps the best as a new version.",
        createSweepFields(),
      ),
      renderStudyCard(
        "learning-curve",
        "Learning curve",
        "Trains on more and more rows, to show whether more would help.",
        repeats,
      ),
      renderStudyCard("cross-validate", "Cross-validation", "Shows how much the scores depend on the split.", folds),
      renderStudyCard("gradient-check", "Gradient check", "Compares backpropagation with finite differences.", rows),
    ),
    jobs,
  ];
}
