// Renders a network's version comparison, its aliases, and the download links of the selected version.

import { appendQuery, encodePath, getBlob, getJson } from "../core/api.js";
import { createElement, downloadBlob } from "../core/dom.js";
import { formatSetting, formatTime, joinTextParts } from "../core/format.js";
import { renderDeleteButton } from "../widgets/deletion.js";

import { renderActionButton } from "../widgets/forms.js";
import { renderCard, renderHint } from "../widgets/states.js";
import { renderPagedItems, renderTable } from "../widgets/table.js";
import { renderAliasCard } from "./aliases.js";
import { createScoreColumns, listScores } from "./measures.js";

const MAX_DIFFERENCES = 6;

/** Flattens `settings` to a map with dotted keys, such as `optimizer.learning_rate`. `split.by` stays one value. */
function flattenSettings({ settings }) {
  const flattenEntry = ([name, value]) =>
    value?.constructor === Object && name !== "split.by"
      ? Object.entries(value).flatMap(([inner, nested]) => flattenEntry([`${name}.${inner}`, nested]))
      : [[name, value]];
  // Versions from release 0.1.0 omit these values.
  const defaults = [
    ["split.by", "random"],
    ["refit", false],
  ];
  return new Map([...defaults, ...Object.entries(settings ?? {}).flatMap(flattenEntry)]);
}

function formatDifferences(version, previousVersion) {
  if (!version.settings) return "imported";
  if (!previousVersion?.settings) return `on ${version.dataset}`;
  const [currentSettings, previousSettings] = [flattenSettings(version), flattenSettings(previousVersion)];
  const names = [...new Set([...currentSettings.keys(), ...previousSettings.keys()])];
  const changed = names.filter(
    (name) => JSON.stringify(currentSettings.get(name)) !== JSON.stringify(previousSettings.get(name)),
  );
  const listedChanges = changed
    .slice(0, MAX_DIFFERENCES)
    .map((name) => `${name} ${formatSetting(currentSettings.get(name))}`);
  return (
    joinTextParts(
      ...listedChanges,
      changed.length > listedChanges.length && `${changed.length - listedChanges.length} more`,
    ) || "nothing"
  );
}

async function renderComparison({ network, version: currentVersion }, numbers) {
  const versions = await Promise.all(
    numbers.map((versionNumber) => getJson(encodePath`/networks/${network.name}@${versionNumber}`)),
  );
  const getValidationMetrics = ({ metrics }) => metrics?.validation;
  const renderVersionCell = ({ version }) => {
    const aliases = Object.keys(network.aliases).filter((alias) => network.aliases[alias].version === version);
    const link = createElement(
      "a",
      { href: encodePath`/ui/networks/${network.name}@${version}` },
      `Version ${version}`,
    );
    return [link, aliases.map((alias) => createElement("span.badge.good", alias))];
  };
  const columns = [
    { title: "Version", renderCell: renderVersionCell },
    ...createScoreColumns(listScores(...versions.map(getValidationMetrics)).slice(0, 4), getValidationMetrics),
    {
      title: "Changed from the one below",
      renderCell: (rowVersion, index) =>
        createElement("small.wrapped", formatDifferences(rowVersion, versions[index + 1])),
    },
    { title: "Made", renderCell: ({ created_at }) => createElement("small", formatTime(created_at)) },
  ];
  return renderTable(columns, versions, ({ version }) => version === currentVersion.version);
}

function renderDownloads({ network, model, version }) {
  const container = createElement("div");
  const hasDates = version.feature_types.includes("date");
  const renderDownloadButton = (label, url, extension) =>
    renderActionButton(label, container, async () =>
      downloadBlob(`${network.name}-${version.version}.${extension}`, await getBlob(url)),
    );
  return renderCard(
    `Download version ${version.version}`,
    renderHint(
      "Each model file holds the encoding too, so it takes raw values.",
      hasDates && " ONNX takes dates as seconds since 1970.",
    ),
    createElement(
      "div.row",
      renderDownloadButton("Weights (JSON)", encodePath`/networks/${model}/weights`, "json"),
      renderDownloadButton(
        "ONNX",
        appendQuery(encodePath`/networks/${model}/onnx`, { dates: hasDates ? "seconds" : null }),
        "onnx",
      ),
      // An imported version has no held-out predictions.
      version.settings &&
        renderDownloadButton("Held-out predictions (CSV)", encodePath`/networks/${model}/held-out`, "held-out.csv"),
    ),
    container,
  );
}

export function renderNetworkDeleteButton({ name }) {
  return renderDeleteButton({
    label: "Delete this network",
    question: `Delete ${name} with all its versions?`,
    url: encodePath`/networks/${name}`,
    next: "/ui/networks",
  });
}

export function renderVersionsTab(context) {
  const numbers = context.network.versions.map(({ version }) => version).sort((a, b) => b - a);
  const note = renderHint(
    "Validation scores. They compare fairly only between versions with the same dataset and split.",
  );
  return [
    renderCard(
      "Versions",
      note,
      renderPagedItems(numbers, 10, (visibleNumbers) => renderComparison(context, visibleNumbers)),
    ),
    renderAliasCard(context),
    renderDownloads(context),
    renderNetworkDeleteButton(context.network),
  ];
}
