// The dataset view: its columns, its first rows and the training form.

import { encodePath, getJson, requestJson } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatCount, joinTextParts } from "../core/format.js";
import { refreshView } from "../core/router.js";
import { renderDeleteButton } from "../widgets/deletion.js";

import { renderForm } from "../widgets/forms.js";
import {
  renderCard,
  renderDeferredContent,
  renderDisclosure,
  renderHeading,
  renderHint,
  renderWarnings,
} from "../widgets/states.js";
import { renderTable } from "../widgets/table.js";
import { renderColumnList } from "./columns.js";
import { renderSampleImages } from "./images.js";
import { createReadOptions } from "./read-options.js";
import { renderTrainingForm } from "./train.js";

const PREVIEW = { rows: 8, columns: 30 };

const formatRevisionReference = ({ name, revision }) => `${name}@${revision}`;

async function renderFirstRows(dataset) {
  const { rows } = await getJson(encodePath`/datasets/${formatRevisionReference(dataset)}/rows?limit=${PREVIEW.rows}`);
  const columns = dataset.columns.slice(0, PREVIEW.columns).map(({ name, type }) => ({
    title: name,
    numeric: type === "number",
    renderCell: (row) =>
      row[name] == null ? createElement("span.muted", "gap") : createElement("span.name.cell", String(row[name])),
  }));
  const isTruncated = dataset.columns.length > columns.length;
  return [
    renderTable(columns, rows),
    isTruncated && renderHint(`The first ${columns.length} of ${dataset.columns.length} columns.`),
  ];
}

function renderReparseForm(url) {
  const options = createReadOptions();
  const submitForm = () => requestJson("PATCH", url, options.readValues()).then(refreshView);
  const fields = createElement("div.fields", [...options.fields.values()]);
  return renderDisclosure(
    "Read the file differently",
    renderForm({ label: "Read again", primary: false, submitForm }, fields),
  );
}

function formatSummary({ rows, columns, revision, read_as }) {
  const source = joinTextParts(read_as.format, read_as.sheet, read_as.encoding);
  return joinTextParts(formatCount(rows, "row"), formatCount(columns.length, "column"), `revision ${revision}`, source);
}

export async function renderDatasetView(_signal, name) {
  let dataset = await getJson(encodePath`/datasets/${name}`);
  const url = encodePath`/datasets/${dataset.name}`;
  // Reparsing always uses the latest revision, which may differ from the revision in the URL.
  const isLatestRevision = !name.includes("@");
  const [header, preview] = [createElement("div.stack"), createElement("div")];
  const ignored = new Set();

  function renderDataset() {
    const newest = createElement("a.button", { href: `/ui${url}` }, "Open the newest revision");

    setChildren(
      header,
      renderHeading(dataset.name, formatSummary(dataset), !isLatestRevision && newest),
      renderWarnings(dataset.warnings),
    );
    setChildren(
      preview,
      renderDeferredContent(() => (dataset.read_as.picture ? renderSampleImages : renderFirstRows)(dataset)),
    );
  }

  async function setColumnType(column, type) {
    dataset = await requestJson("PATCH", url, { types: { [column]: type } });
    renderDataset();
    return dataset;
  }

  renderDataset();
  const getTrainingSource = () => ({ dataset: formatRevisionReference(dataset), ignore: [...ignored] });
  const columns = renderColumnList(dataset, ignored, isLatestRevision && setColumnType);
  const { picture: imageOptions } = dataset.read_as;
  const sample = renderCard(
    imageOptions ? "Pictures" : "First rows",
    preview,
    isLatestRevision && renderReparseForm(url),
  );
  return [
    header,
    imageOptions && sample,
    createElement(
      "div.columns.aside",
      renderCard("Train a model", renderTrainingForm(dataset, getTrainingSource)),
      renderCard("Columns", renderHint("Untick a column to leave it out of training."), columns),
    ),
    !imageOptions && sample,
    isLatestRevision &&
      renderDeleteButton({
        label: "Delete this dataset",
        question: `Delete ${dataset.name} with all its revisions? Its models keep working.`,
        url,
        next: "/ui/datasets",
      }),
  ];
}
