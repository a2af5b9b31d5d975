// Renders a network's alias table, and the form that assigns an alias to a version.

import { encodePath, requestJson } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { refreshView } from "../core/router.js";
import { renderDeleteButton } from "../widgets/deletion.js";

import {
  readInputValue,
  renderActionButton,
  renderDatalist,
  renderField,
  renderForm,
  renderNumberInput,
  renderSelect,
} from "../widgets/forms.js";
import { renderCard, renderHint } from "../widgets/states.js";
import { renderTable } from "../widgets/table.js";

const buildAliasUrl = (network, alias) => encodePath`/networks/${network.name}/aliases/${alias}`;

function renderAliasTable(network, aliases) {
  const renderRemoveButton = (alias) =>
    renderDeleteButton({
      label: "Remove",
      question: `Remove the alias ${alias}? Clients that ask for it by name will be refused.`,
      url: buildAliasUrl(network, alias),
      next: encodePath`/ui/networks/${network.name}/versions`,
    });
  const columns = [
    { title: "Alias", renderCell: ([alias]) => createElement("strong", alias) },
    { title: "Version", renderCell: ([, { version }]) => version },
    { title: "Threshold", renderCell: ([, { threshold }]) => formatNumber(threshold) },
    { title: "Positive class", renderCell: ([, { positive }]) => formatNumber(positive) },
    {
      title: "",
      renderCell: ([alias]) => renderRemoveButton(alias),
    },
  ];
  return renderTable(columns, [...aliases]);
}

function renderAliasForm({ network, version: currentVersion }, aliases) {
  // The threshold slider passes `threshold` and `positive` as query parameters.
  const proposed = new URLSearchParams(location.search);
  const name = createElement("input", { value: "production", required: true, oninput: prefillThreshold });
  const version = renderSelect(
    network.versions.map((entry) => entry.version).sort((a, b) => b - a),
    currentVersion.version,
  );
  const threshold = renderNumberInput({ max: 1, placeholder: "none", value: proposed.get("threshold") });
  const positive = createElement("input", { placeholder: "the version’s", value: proposed.get("positive") });
  const [note, override, container] = [
    createElement("p.muted", { role: "status" }),
    createElement("span"),
    createElement("div"),
  ];

  // Prefills the threshold field with the alias's current threshold, so that an update preserves it by default.
  function prefillThreshold() {
    const alias = aliases.get(name.value);
    if (!proposed.has("threshold")) {
      threshold.value = alias?.threshold ?? "";
      positive.value = alias?.positive ?? "";
    }
    const thresholdEffect = proposed.has("threshold") ? "will be replaced" : "moves with it, unless you change it here";
    const decision =
      alias?.threshold == null ? "" : ` Its threshold of ${formatNumber(alias.threshold)} ${thresholdEffect}.`;
    note.textContent = alias ? `${name.value} now points at version ${alias.version}.${decision}` : "";
  }

  async function setAlias(force) {
    const decision = { threshold: readInputValue(threshold) ?? null, positive: readInputValue(positive) ?? null };
    const body = { version: Number(version.value), ...decision, force };
    await requestJson("PUT", buildAliasUrl(network, readInputValue(name)), body);
    history.replaceState(null, "", location.pathname);
    await refreshView();
  }

  const submitForm = () =>
    setAlias().catch((problem) => {
      if (problem.code === "incompatible_version")
        setChildren(
          override,
          renderActionButton("Move it anyway", container, () => setAlias(true)),
        );
      throw problem;
    });

  prefillThreshold();
  const hasDecision =
    currentVersion.classes.length === 2 ||
    currentVersion.task === "multilabel" ||
    [...aliases.values()].some((alias) => alias.threshold != null);
  const decision = hasDecision && [renderField("Threshold", threshold), renderField("Positive class", positive)];
  const fields = createElement(
    "div.fields",
    { oninput: () => setChildren(override) },
    renderField("Alias", name),
    renderField("Points at version", version),
    decision,
  );
  const lists = [renderDatalist(name, [...aliases.keys()]), renderDatalist(positive, currentVersion.classes)];
  return renderForm({ label: "Set the alias", submitForm, secondaryAction: override }, fields, lists, note, container);
}

export function renderAliasCard(context) {
  const { network } = context;
  const aliases = new Map(Object.entries(network.aliases));
  return renderCard(
    "Aliases",
    renderHint(
      "Clients that ask for ",
      createElement("code", network.name),
      " get the alias production if there is one, else the latest version.",
    ),
    aliases.size > 0 && renderAliasTable(network, aliases),
    renderAliasForm(context, aliases),
  );
}
