// Creates a form field for each model feature. The dataset's column statistics determine the control type.

import { createElement } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { renderDatalist, renderField, renderSelect } from "../widgets/forms.js";

const PLAIN_NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

function createFeatureField(name, type, { commonest = [], distinct, min, max } = {}) {
  const knownValues = commonest.map(({ value }) => value);
  const control =
    knownValues.length === distinct
      ? renderSelect([["", "(gap)"], ...knownValues])
      : createElement("input", { placeholder: "gap" });
  const note = min == null ? type : `${formatNumber(min)} to ${formatNumber(max)}`;
  const element = renderField(name, control, note);
  if (knownValues.length < distinct) element.append(renderDatalist(control, knownValues));

  // Text that does not match `PLAIN_NUMBER` is sent as a string, which the server parses like the training file.
  const readValue = () => {
    const text = control.value.trim();
    if (text === "") return null;
    return type === "number" && PLAIN_NUMBER.test(text) && Number.isFinite(Number(text)) ? Number(text) : text;
  };
  return { name, control, element, readValue };
}

export function createRowEditor({ features, feature_types }, dataset) {
  const columns = new Map(dataset?.columns.map((column) => [column.name, column]));
  const fields = features.map((name, index) => createFeatureField(name, feature_types[index], columns.get(name)));
  return {
    element: createElement(
      "div.fields.features",
      fields.map(({ element }) => element),
    ),
    readRow: () => Object.fromEntries(fields.map(({ name, readValue }) => [name, readValue()])),
    writeRow(row) {
      for (const { name, control } of fields) control.value = row[name] ?? "";
    },
  };
}
