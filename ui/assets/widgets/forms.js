// Form fields, and buttons that display their busy state and errors.

import { createElement, setChildren } from "../core/dom.js";
import { renderErrorNotice } from "./states.js";

let lastElementId = 0;

export function renderField(label, control, note) {
  control.id = `field-${++lastElementId}`;
  if (note) control.setAttribute("aria-describedby", `${control.id}-note`);
  const small = note && createElement("small", { id: `${control.id}-note` }, note);
  return createElement("div.field", createElement("label", { for: control.id }, label), control, small);
}

/** Renders a `<select>`. Each element of `options` is a value or a `[value, label]` pair. */
export function renderSelect(options, selectedValue, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return createElement(
    "select",
    attributes,
    pairs.map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label)),
  );
}

export const renderNumberInput = (attributes) =>
  createElement("input", { type: "number", step: "any", min: 0, ...attributes });

export function renderDatalist(input, values) {
  const id = `suggestions-${++lastElementId}`;
  input.setAttribute("list", id);
  return createElement(
    "datalist",
    { id },
    values.map((value) => createElement("option", { value })),
  );
}

/** Returns the value of `control`, or `undefined` if it is empty, so that the server default applies. */
export function readInputValue(control) {
  const text = control.value.trim();
  if (text === "") return undefined;
  return control.type === "number" ? Number(text) : text;
}

export function parseJson(text, fieldLabel) {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new Error(`${fieldLabel} must be JSON: ${cause.message}`, { cause });
  }
}

/** Runs `action` unless `control` is busy. `control` stays enabled, because disabling removes keyboard focus. */
export async function runAction(control, container, action) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  setChildren(container);
  try {
    await action();
  } catch (problem) {
    setChildren(container, renderErrorNotice(problem));
  } finally {
    control.ariaBusy = null;
  }
}

export function renderActionButton(label, container, action, selector = "button") {
  const button = createElement(
    selector,
    { type: "button", onclick: () => runAction(button, container, action) },
    label,
  );
  return button;
}

export function renderForm({ label, submitForm, primary = true, secondaryAction }, ...content) {
  const button = createElement(primary ? "button.primary" : "button", label);
  const container = createElement("div.stack");
  const onsubmit = (event) => {
    event.preventDefault();
    runAction(button, container, submitForm);
  };
  const element = createElement(
    "form.stack",
    { onsubmit },
    content,
    container,
    createElement("div.row", button, secondaryAction),
  );
  // Opens the enclosing `<details>` of an invalid control, because a browser cannot focus a collapsed control.
  element.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  return element;
}

/** Renders a segmented radio group. Each element of `options` is a `[value, label]` pair. */
export function renderRadioGroup(label, options, selectedValue, onSelect) {
  const name = `segments-${++lastElementId}`;
  const renderRadio = (value) =>
    createElement("input", { type: "radio", name, checked: value === selectedValue, onchange: () => onSelect(value) });
  const choices = options.map(([value, text]) => createElement("label", renderRadio(value), text));
  return createElement("div.segments", { role: "radiogroup", "aria-label": label }, choices);
}
