// The home view, and the lists of datasets, networks and jobs.

import { appendQuery, encodePath, getJson } from "./core/api.js";
import { createElement, setChildren } from "./core/dom.js";
import { formatCode, formatCount, formatTime, joinTextParts } from "./core/format.js";
import { renderUploader } from "./datasets/upload.js";
import { renderActionButton } from "./widgets/forms.js";
import { renderBadge, renderCard, renderEmptyState, renderHeading, renderHint } from "./widgets/states.js";

const HOME_LIST_LIMIT = 6;

const renderEntry = (href, title, note, statusBadge) =>
  createElement(
    "li",
    createElement(
      "a",
      { href },
      createElement("span", createElement("strong", title), createElement("small", note)),
      statusBadge,
    ),
  );

const LISTS = {
  datasets: {
    emptyMessage: "No datasets yet. Drop a file to make one.",
    renderRow: ({ name, rows, columns }) =>
      renderEntry(
        encodePath`/ui/datasets/${name}`,
        name,
        joinTextParts(formatCount(rows, "row"), formatCount(columns.length, "column")),
      ),
  },
  networks: {
    emptyMessage: "No networks yet. Open a dataset and press Train.",
    renderRow: ({ name, versions, aliases }) =>
      renderEntry(
        encodePath`/ui/networks/${name}`,
        name,
        joinTextParts(formatCount(versions.length, "version"), ...Object.keys(aliases)),
      ),
  },
  jobs: {
    emptyMessage: "No jobs yet. Each training or study is one.",
    renderRow: ({ id, kind, network, state, created_at }) =>
      renderEntry(
        encodePath`/ui/jobs/${id}`,
        network,
        joinTextParts(formatCode(kind), formatTime(created_at)),
        renderBadge(state),
      ),
  },
};

export async function renderPagedList(kind, query = {}) {
  const [list, footer, container] = [createElement("ul.entries"), createElement("div.stack"), createElement("div")];
  const loadNextPage = async (cursor) => {
    const { items, next } = await getJson(appendQuery(`/${kind}`, { limit: 30, ...query, cursor }));
    list.append(...items.map(LISTS[kind].renderRow));
    setChildren(footer, next && renderActionButton("Show more", container, () => loadNextPage(next), "button.quiet"));
  };
  await loadNextPage();
  return list.children.length ? [list, container, footer] : renderEmptyState(LISTS[kind].emptyMessage);
}

const renderListView = async (kind, summary, ...before) => [
  renderHeading(formatCode(kind), summary),
  before,
  createElement("section.card.stack", await renderPagedList(kind)),
];

export const renderDatasetsView = (signal) =>
  renderListView("datasets", "Files, read into typed columns.", renderUploader(signal));
export const renderNetworksView = () => renderListView("networks", "Each training adds a version to one.");
export const renderJobsView = () => renderListView("jobs", "Trainings and studies, the newest first.");

export async function renderHomeView(signal) {
  const lists = Object.keys(LISTS).map((kind) =>
    renderPagedList(kind, { limit: HOME_LIST_LIMIT }).then((list) => renderCard(formatCode(kind), list)),
  );
  return [
    createElement(
      "header.hero",
      createElement("h1", "From a file to a model"),
      renderHint("Drop a table, pick the column to predict, and press Train."),
    ),
    renderUploader(signal),
    createElement("div.columns.three", await Promise.all(lists)),
  ];
}
