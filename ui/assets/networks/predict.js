// The prediction tab, which submits a form row, an image or a file to the model.

import { encodePath, fetchOptionalResource, getJson, requestJson, sendRequest } from "../core/api.js";
import { createElement, downloadBlob, renderBlobImage, setChildren } from "../core/dom.js";
import { formatCount, formatInteger } from "../core/format.js";
import { renderDropzone } from "../widgets/dropzone.js";
import { renderActionButton, renderForm, runAction } from "../widgets/forms.js";
import { renderCard, renderDisclosure, renderEmptyState, renderHint } from "../widgets/states.js";
import { renderCurlCard } from "./curl.js";
import { renderPredictionCard } from "./prediction-card.js";
import { createRowEditor } from "./row-editor.js";

const MAX_VISIBLE_FIELDS = 40;
const INTERVAL_COVERAGE = 0.9;

/** Formats `value` as single-line JSON, with spaces to allow wrapping. Escaped newlines in strings are preserved. */
const formatInlineJson = (value) => JSON.stringify(value, null, 1).replace(/\n */g, " ");

async function renderRowForm({ version, dataset, url, showResult }) {
  const editor = createRowEditor(version, dataset);
  const [sourceNote, container] = [renderHint(), createElement("div")];
  let interval = version.task === "regression" ? INTERVAL_COVERAGE : undefined;

  async function populateFormFromRow(offset) {
    const { rows } = await getJson(encodePath`/datasets/${version.dataset}/rows?limit=1&offset=${offset}`);
    const targetText = version.targets.map((target) => `${target} is ${rows[0][target] ?? "a gap"}`).join(" and ");
    editor.writeRow(rows[0]);
    sourceNote.textContent = `Filled in from row ${formatInteger(offset + 1)} of ${dataset.name}, where ${targetText}.`;
  }

  async function submitForm() {
    const request = { inputs: editor.readRow(), explain: true, interval };
    try {
      const predictResponse = await requestJson("POST", url, request);
      showResult(
        renderPredictionCard(predictResponse, version.targets, { interval: request.interval }),
        renderCurlCard(url, [["-d", formatInlineJson(request)]]),
      );
    } catch (problem) {
      if (!request.interval || problem.field !== "interval") throw problem;
      // The model has no prediction intervals, so this and later requests omit `interval`.
      interval = undefined;
      await submitForm();
    }
  }

  const predictRandomRow = () => populateFormFromRow(Math.floor(Math.random() * dataset.rows)).then(submitForm);
  if (dataset) await populateFormFromRow(0);
  const { length } = version.features;
  const fields =
    length > MAX_VISIBLE_FIELDS
      ? renderDisclosure(`Edit the ${formatCount(length, "value")}`, editor.element)
      : editor.element;
  const secondaryAction = dataset && renderActionButton("Try a random row", container, predictRandomRow);
  return renderCard(
    "One row",
    sourceNote,
    renderForm({ label: "Predict", submitForm, secondaryAction }, fields, container),
  );
}

function renderFileInput({ version, dataset, url, showResult }) {
  const container = createElement("div");
  const buildFileOption = (file) => ["--data-binary", `@./${file.name}`];

  async function predictImage(file) {
    const predictResponse = await (await sendRequest(url, { method: "POST", body: file })).json();
    const image = renderBlobImage(file, "img.thumbnail", file.name);
    showResult(
      renderPredictionCard(predictResponse, version.targets, { image }),
      renderCurlCard(url, [buildFileOption(file)]),
    );
  }

  async function scoreTable(file) {
    const name = `${file.name.replace(/\.[^.]*$/, "")}-predictions.csv`;
    const response = await sendRequest(url, { method: "POST", body: file, headers: { Accept: "text/csv" } });
    const warnings = response.headers.get("Neurond-Warnings");
    downloadBlob(name, await response.blob());
    const saved = renderCard(
      "Scored",
      createElement("p", "Saved as ", createElement("strong", name), "."),
      warnings && createElement("p.notice.warn", `Warnings: ${warnings}`),
    );
    showResult(saved, renderCurlCard(url, [["-H", "Accept: text/csv"], buildFileOption(file)]));
  }

  const onFile = (file) =>
    runAction(zone, container, () => (file.type.startsWith("image/") ? predictImage : scoreTable)(file));
  const zone = dataset?.read_as.picture
    ? renderDropzone("Drop a picture, or choose one", "PNG or JPEG. A zip of them comes back as CSV.", onFile)
    : renderDropzone("Or drop a file to score", "It comes back as CSV, with a prediction for each row.", onFile);
  return [zone, container];
}

export async function renderPredictTab({ model, version }) {
  const dataset = version.dataset && (await fetchOptionalResource(encodePath`/datasets/${version.dataset}`));
  const result = createElement(
    "div.stack.wide",
    { "aria-live": "polite" },
    createElement("section.card", renderEmptyState("The prediction will appear here.")),
  );
  const showResult = (...cards) => {
    setChildren(result, cards);
    // Scrolls `result` into the viewport if necessary, because narrow layouts render it after the form.
    const { top } = result.getBoundingClientRect();
    if (top < 0 || top > innerHeight * 0.75) result.scrollIntoView();
  };
  const context = { version, dataset, showResult, url: encodePath`/networks/${model}/predict` };
  const inputs = [await renderRowForm(context), renderFileInput(context)];
  if (dataset?.read_as.picture) inputs.reverse();
  return createElement("div.columns.loose", createElement("div.stack.wide", inputs), result);
}
