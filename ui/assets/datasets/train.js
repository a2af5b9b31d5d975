// Renders the form that submits a training job. Only the target column is required.

import { findResourceByName, requestJson } from "../core/api.js";
import { createElement } from "../core/dom.js";
import { startJob } from "../jobs/start.js";
import { readInputValue, renderField, renderForm, renderSelect } from "../widgets/forms.js";
import { renderDisclosure } from "../widgets/states.js";
import { createSettingsEditor } from "./settings.js";

const TASKS = [
  ["", "Infer from the target"],
  ["classification", "Classification: one of several classes"],
  ["regression", "Regression: a quantity"],
  ["multilabel", "Multilabel: several yes-or-no columns"],
];

function createTargetPicker(columns) {
  const names = columns.map(({ name }) => name);
  // Preselects the column named `target`, which array and image datasets contain.
  const firstSelect = renderSelect([["", "Choose a column…"], ...names], "target", { required: true });
  const pickers = createElement("div.stack", renderField("Target", firstSelect, "The column to predict."));
  const addTarget = () => {
    const extraSelect = renderSelect([["", "None"], ...names]);
    pickers.append(renderField("Also predict", extraSelect));
    extraSelect.focus();
  };
  return {
    pickers,
    addButton: createElement("button.quiet", { type: "button", onclick: addTarget }, "+ Predict another column too"),
    readTargets: () => [...pickers.querySelectorAll("select")].map(({ value }) => value).filter(Boolean),
  };
}

/**
 * Renders the training form for `dataset`. `getTrainingSource` returns the current values of the request fields
 * `dataset` and `ignore`, which can change while the form is open.
 */
export function renderTrainingForm(dataset, getTrainingSource) {
  const { pickers, addButton, readTargets } = createTargetPicker(dataset.columns);
  const network = createElement("input", {
    value: new URLSearchParams(location.search).get("network") ?? dataset.name,
    required: true,
  });
  const task = renderSelect(TASKS);
  const taskField = renderField("Task", task);
  const settings = createSettingsEditor();

  async function submitForm() {
    const [name, target, { dataset, ignore }] = [readInputValue(network), readTargets(), getTrainingSource()];
    const request = {
      dataset,
      target,
      ignore: ignore.filter((column) => !target.includes(column)),
      task: readInputValue(task),
      ...settings.readValues(),
    };
    if (!(await findResourceByName("/networks", name))) await requestJson("POST", "/networks", { name });
    await startJob(name, "train", request).catch((problem) => {
      if (problem.field === "task") {
        pickers.after(taskField);
        task.focus();
      }
      throw problem;
    });
  }

  return renderForm(
    { label: "Train", submitForm },
    pickers,
    renderField("Network", network, "An existing network gets a new version."),
    renderDisclosure("Layers and settings", taskField, settings.fields, addButton),
  );
}
