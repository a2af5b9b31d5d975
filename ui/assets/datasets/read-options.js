// Form fields for the options that override the detected parsing settings of a file.

import { createElement } from "../core/dom.js";
import { readInputValue, renderField, renderNumberInput, renderSelect } from "../widgets/forms.js";

const renderChoice = (...options) => renderSelect([["", "As recognised"], ...options]);
const renderTextInput = (placeholder) => createElement("input", { placeholder });
const renderBooleanChoice = () => renderChoice(["true", "Yes"], ["false", "No"]);
const parseBoolean = (value) => value === "true";

const OPTIONS = {
  delimiter: {
    label: "Delimiter",
    createControl: () => renderChoice("comma", "semicolon", "tab", "pipe", "space", "whitespace"),
  },
  header: { label: "Has a header row", createControl: renderBooleanChoice, parseValue: parseBoolean },
  keep_rows: { label: "Keep totals and notes", createControl: renderBooleanChoice, parseValue: parseBoolean },
  decimal: { label: "Decimal mark", createControl: () => renderChoice([".", "Point: 1.5"], [",", "Comma: 1,5"]) },
  date_format: { label: "Date format", createControl: () => renderTextInput("dmy, mdy, ymd or %d/%m/%Y") },
  encoding: { label: "Encoding", createControl: () => renderTextInput("such as windows-1252") },
  missing: {
    label: "Also counts as a gap",
    createControl: () => renderTextInput("-200,unknown"),
    parseValue: (value) => value.split(","),
  },
  sheet: { label: "Workbook sheet", createControl: () => renderTextInput("its name") },
  size: { label: "Picture side", createControl: () => renderNumberInput({ step: 1, min: 1, placeholder: 32 }) },
  colour: { label: "Pictures in colour", createControl: renderBooleanChoice, parseValue: parseBoolean },
};

/** Returns `fields`, a map from option name to form field, and `readValues`, which returns the non-empty options. */
export function createReadOptions() {
  const controls = Object.entries(OPTIONS).map(([name, option]) => ({
    name,
    ...option,
    control: option.createControl(),
  }));
  const readValues = () => {
    const filledControls = controls.filter(({ control }) => readInputValue(control) !== undefined);
    return Object.fromEntries(
      filledControls.map(({ name, control, parseValue = (value) => value }) => [
        name,
        parseValue(readInputValue(control)),
      ]),
    );
  };
  return {
    readValues,
    fields: new Map(controls.map(({ name, label, control }) => [name, renderField(label, control)])),
  };
}
