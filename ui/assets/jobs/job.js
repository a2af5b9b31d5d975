// The job view: live progress while the job runs, then its result.

import { encodePath, getJson, requestJson } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatDuration, formatTime, joinTextParts } from "../core/format.js";
import { renderActionButton } from "../widgets/forms.js";
import { renderBadge, renderDisclosure, renderErrorNotice, renderHeading, renderWarnings } from "../widgets/states.js";
import { streamJobEvents } from "./events.js";
import { createLossChart } from "./losses.js";
import { createProgressMeter } from "./progress.js";
import { renderJobResult } from "./results.js";

const REDRAW_MS = 150;
const TITLES = {
  train: "Training",
  sweep: "Sweep",
  "learning-curve": "Learning curve",
  "gradient-check": "Gradient check",
  "cross-validate": "Cross-validation",
};

const hasJobEnded = ({ state }) => state !== "queued" && state !== "running";

function renderJobHeading({ kind, network, state, settings, created_at, started_at, finished_at }) {
  const durationText =
    started_at && finished_at && `took ${formatDuration((new Date(finished_at) - new Date(started_at)) / 1000)}`;
  const summary = [
    createElement("a", { href: encodePath`/ui/networks/${network}` }, network),
    ` predicts ${[settings.target].flat().join(", ")} from `,
    createElement("a", { href: encodePath`/ui/datasets/${settings.dataset}` }, settings.dataset),
    ` · ${joinTextParts(formatTime(created_at), durationText)}`,
  ];
  return renderHeading(
    `${TITLES[kind]} of ${network}`,
    summary,
    createElement("span", { role: "status" }, renderBadge(state)),
  );
}

function renderFinalState(job) {
  if (job.state === "succeeded") return renderJobResult(job);
  if (job.state === "failed") return { overview: renderErrorNotice({ message: job.error.detail }) };
  return { overview: createElement("p.notice", "This job was cancelled, and made no version.") };
}

export async function renderJobView(signal, id) {
  let job = await getJson(encodePath`/jobs/${id}`);
  const [header, overview, details, container] = [
    createElement("div.stack"),
    createElement("div.stack.wide"),
    createElement("div.stack.wide"),
    createElement("div"),
  ];
  const offlineNotice = createElement(
    "p.notice.warn",
    { role: "status", hidden: true },
    "The connection is lost. Reconnecting…",
  );
  const [losses, progress, settings] = [createLossChart(job.settings), createProgressMeter(job), createElement("pre")];
  let isRedrawDue = false;

  const updateHeading = () => setChildren(header, renderJobHeading(job), renderWarnings(job.warnings), offlineNotice);

  function renderJob() {
    updateHeading();
    settings.textContent = JSON.stringify(job.settings, null, 2);
    losses.element.hidden = job.kind === "gradient-check" || (hasJobEnded(job) && job.epoch === 0);
    if (hasJobEnded(job)) {
      const parts = renderFinalState(job);
      setChildren(overview, parts.overview);
      setChildren(details, parts.details);
    } else {
      const cancel = renderActionButton("Cancel", container, () => requestJson("POST", encodePath`/jobs/${id}/cancel`));
      setChildren(
        overview,
        createElement(
          "section.card.stack",
          progress.bar,
          createElement("div.row.spread", progress.text, cancel),
          container,
        ),
      );
    }
  }

  function redrawView() {
    isRedrawDue = false;
    losses.redrawView();
    progress.redrawView();
  }

  function onEvent(name, data) {
    if (name === "epoch") losses.addEvent(data);
    if (name === "epoch" || name === "progress") progress.addEvent(data);
    if (job.state === "queued") {
      job.state = "running";
      updateHeading();
    }
    // Redraws are throttled, because thousands of events can arrive per second.
    if (!isRedrawDue) setTimeout(redrawView, REDRAW_MS);
    isRedrawDue = true;
  }

  function onConnection(isConnected) {
    offlineNotice.hidden = isConnected;
  }

  function handleJobEnd(finishedJob) {
    redrawView();
    if (!finishedJob || hasJobEnded(job)) return;
    job = finishedJob;
    renderJob();
  }

  renderJob();
  streamJobEvents(id, { signal, onEvent, onConnection }).then(handleJobEnd, (problem) =>
    header.append(renderErrorNotice(problem)),
  );
  return [
    header,
    overview,
    losses.element,
    details,
    createElement("section.card", renderDisclosure("Settings that repeat this job", settings)),
  ];
}
