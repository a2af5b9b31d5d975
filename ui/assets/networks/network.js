// The network view, which displays the selected version in tabs.

import { encodePath, getJson } from "../core/api.js";
import { createElement } from "../core/dom.js";
import { formatCode, formatCount, formatLayers, joinTextParts } from "../core/format.js";
import { navigateToUrl } from "../core/router.js";
import { renderPagedList } from "../lists.js";
import { renderSelect } from "../widgets/forms.js";
import { renderCard, renderEmptyState, renderHeading } from "../widgets/states.js";
import { renderColumnsTab } from "./columns.js";
import { renderPredictTab } from "./predict.js";
import { renderScoresTab } from "./scores.js";
import { renderStudiesTab } from "./studies.js";
import { renderNetworkDeleteButton, renderVersionsTab } from "./versions.js";

const TAB_RENDERERS = {
  scores: renderScoresTab,
  predict: renderPredictTab,
  columns: renderColumnsTab,
  studies: renderStudiesTab,
  versions: renderVersionsTab,
};

const buildTabUrl = (model, tab) => encodePath`/ui/networks/${model}` + (tab === "scores" ? "" : `/${tab}`);

async function renderUntrainedView(network) {
  const emptyState = renderEmptyState(
    "To train it, open a ",
    createElement("a", { href: "/ui/datasets" }, "dataset"),
    " and give this network’s name.",
  );
  const jobs = await renderPagedList("jobs", { network: network.name });
  return [
    renderHeading(network.name, "No version yet."),
    createElement("section.card", emptyState),
    renderCard("Jobs", jobs),
    renderNetworkDeleteButton(network),
  ];
}

function formatSummary({ targets, features, hidden, members, parameters }) {
  const purpose = `Predicts ${targets.join(", ")} from ${formatCount(features.length, "column")}`;
  return joinTextParts(
    purpose,
    formatLayers(hidden),
    members > 1 && formatCount(members, "member"),
    formatCount(parameters, "parameter"),
  );
}

function renderVersionPicker({ name, versions, aliases }, selectedReference, tab) {
  const options = [
    ...Object.entries(aliases).map(([alias, { version }]) => [alias, `${alias} (version ${version})`]),
    ...versions
      .map(({ version }) => version)
      .sort((a, b) => b - a)
      .map((version) => [String(version), `Version ${version}`]),
  ];
  return renderSelect(options, selectedReference, {
    "aria-label": "Version in view",
    onchange: ({ target }) => navigateToUrl(buildTabUrl(`${name}@${target.value}`, tab)),
  });
}

export async function renderNetworkView(_signal, requestedModel, tab = "scores") {
  const [name, requestedReference] = requestedModel.split("@");
  const network = await getJson(encodePath`/networks/${name}`);
  if (!network.versions.length) return renderUntrainedView(network);

  // A name without `@` resolves as in the API: to `production` if that alias exists, else to `latest`.
  const reference = requestedReference ?? (network.aliases.production ? "production" : "latest");
  const version = await getJson(encodePath`/networks/${name}@${reference}`);
  // `selectedReference` preserves the alias name, so that predictions use the alias's threshold.
  const selectedReference = reference === "latest" ? String(version.version) : reference;
  const renderTabLink = (tabName) =>
    createElement(
      "a",
      { href: buildTabUrl(requestedModel, tabName), "aria-current": tabName === tab && "page" },
      formatCode(tabName),
    );
  const dataset = version.dataset?.replace(/@\d+$/, "");
  const retrainLink =
    dataset && createElement("a.button", { href: encodePath`/ui/datasets/${dataset}?network=${name}` }, "New version");
  return [
    renderHeading(name, formatSummary(version), renderVersionPicker(network, selectedReference, tab), retrainLink),
    createElement("nav.tabs", { "aria-label": "Views of the network" }, Object.keys(TAB_RENDERERS).map(renderTabLink)),
    await TAB_RENDERERS[tab]({
      network,
      version,
      alias: network.aliases[selectedReference],
      model: `${name}@${selectedReference}`,
    }),
  ];
}
