// Editors for the layers and settings of a training request. Empty fields use the server defaults.

import { createElement } from "../core/dom.js";
import { mergeSettings } from "../jobs/start.js";
import { parseJson, readInputValue, renderField, renderNumberInput, renderSelect } from "../widgets/forms.js";

const ACTIVATIONS = ["relu", "sigmoid", "tanh", "leaky_relu", "prelu", "maxout", "selu", "mish", "gelu", "linear"];

const renderChoice = (...options) => renderSelect([["", "default"], ...options]);
const renderOptionalNumber = (attributes) => renderNumberInput({ placeholder: "default", ...attributes });
const renderOptionalInteger = (min = 1) => renderOptionalNumber({ step: 1, min });

function createLayerEditor() {
  const list = createElement("div.stack");
  const readers = new Map();
  const addLayer = () => {
    const units = renderNumberInput({ value: 32, step: 1, min: 1, required: true });
    const activation = renderSelect(ACTIVATIONS);
    const dropout = renderNumberInput({ placeholder: 0, max: 1 });
    const removeButton = createElement(
      "button.quiet",
      { type: "button", "aria-label": "Remove this layer", onclick: () => row.remove() },
      "✕",
    );
    const row = createElement(
      "div.layer",
      renderField("Units", units),
      renderField("Activation", activation),
      renderField("Dropout", dropout),
      removeButton,
    );
    readers.set(row, () => ({
      units: readInputValue(units),
      activation: activation.value,
      dropout: readInputValue(dropout),
    }));
    list.append(row);
  };
  addLayer();
  const element = createElement(
    "fieldset.stack",
    list,
    createElement("button.quiet", { type: "button", onclick: addLayer }, "+ Add a layer"),
  );
  return { element, readLayers: () => [...list.children].map((row) => readers.get(row)()) };
}

export function createSettingsEditor() {
  const editor = createLayerEditor();
  const showLayers = () => {
    editor.element.hidden = editor.element.disabled = layout.value === "";
  };
  const layout = renderSelect(
    [
      ["", "Automatic"],
      ["own", "My own layers"],
    ],
    "",
    { onchange: showLayers },
  );
  showLayers();

  const batch = createElement("input", {
    placeholder: "default",
    pattern: "[0-9]+|full",
    title: "A number of rows, or full",
  });
  // Each `settings` entry contains a label, a control, and a function that maps its value to request fields.
  const settings = [
    ["Epochs", renderOptionalInteger(), (epochs) => ({ epochs })],
    ["Batch size", batch, (size) => ({ batch_size: size === "full" ? size : Number(size) })],
    ["Optimiser", renderChoice("adam", "sgd", "muon"), (kind) => ({ optimizer: { kind } })],
    ["Learning rate", renderOptionalNumber(), (learning_rate) => ({ optimizer: { learning_rate } })],
    ["L2 penalty", renderOptionalNumber(), (l2) => ({ l2 })],
    ["Patience", renderOptionalInteger(), (patience) => ({ stop: { patience } })],
    ["Time limit (s)", renderOptionalNumber(), (seconds) => ({ stop: { seconds } })],
    ["Members", renderOptionalInteger(), (members) => ({ members })],
    ["Class weights", renderChoice("balanced"), (class_weight) => ({ class_weight })],
    ["Refit", renderChoice(["true", "yes"], ["false", "no"]), (refit) => ({ refit: refit === "true" })],
    ["Seed", renderOptionalInteger(0), (seed) => ({ seed })],
  ];
  const splitBy = renderSelect([
    ["", "Chosen by the service"],
    ["random", "Random"],
  ]);
  const jsonInput = createElement("textarea", {
    rows: 2,
    spellcheck: "false",
    placeholder: '{"split": {"by": {"time": "date"}}}',
  });

  const readValues = () => {
    const filledSettings = settings.filter(([, control]) => readInputValue(control) !== undefined);
    const fragments = filledSettings.map(([, control, buildFragment]) => buildFragment(readInputValue(control)));
    if (layout.value) fragments.push({ hidden: editor.readLayers() });
    if (splitBy.value) fragments.push({ split: { by: splitBy.value } });
    if (readInputValue(jsonInput)) fragments.push(parseJson(jsonInput.value, "Other settings"));
    return fragments.reduce(mergeSettings, {});
  };
  const fields = [
    renderField("Layers", layout, "Automatic keeps the layers of a network that was created with some."),
    editor.element,
    renderField("Split", splitBy, "The service splits by time if the rows are in date order, and otherwise at random."),
    createElement(
      "div.fields.narrow",
      settings.map(([label, control]) => renderField(label, control)),
    ),
    renderField("Other settings", jsonInput, "Any fields of a training request, as JSON."),
  ];
  return { fields, readValues };
}
