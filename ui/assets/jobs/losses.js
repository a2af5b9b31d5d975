// Renders a job's loss chart, with a training line and a validation line for each run.

import { createElement } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { createChart, LOSS_LEGEND } from "../widgets/chart.js";
import { renderRadioGroup } from "../widgets/forms.js";
import { DownsampledSeries } from "./trace.js";

const MAX_PLOTTED_RUNS = 20;
const SCALES = [
  [false, "Linear"],
  [true, "Log"],
];

export function createLossChart({ automatic }) {
  const runs = new Map();
  const note = createElement("p.muted");
  let log = false;

  /** Omits the follow-up runs, which refit the model or score new groups or later dates, and have no validation loss. */
  function listMainRuns() {
    const validatedRuns = [...runs.values()].filter(({ validation }) => validation.last);
    return validatedRuns.length > 0 ? validatedRuns : [...runs.values()];
  }

  const getChartSpec = () => {
    const plottedRuns = listMainRuns().slice(-MAX_PLOTTED_RUNS);
    const faint = plottedRuns.length > 1;
    return {
      x: { title: "Epoch", isInteger: true },
      y: { title: "Loss", log, include: [0] },
      lines: plottedRuns.flatMap(({ train, validation }) => [
        { points: train.points, tone: "first", faint },
        { points: validation.points, tone: "second", faint },
      ]),
    };
  };
  const plot = createChart(getChartSpec, LOSS_LEGEND);

  function formatCaption(mainRuns) {
    const [run] = mainRuns;
    if (!run) return "No epoch has ended yet.";
    if (mainRuns.length > MAX_PLOTTED_RUNS) return `The latest ${MAX_PLOTTED_RUNS} of ${mainRuns.length} runs.`;
    const calibrationNote = automatic
      ? " The model's own losses come from its kept epoch and calibration, so may be lower."
      : "";
    const linesText = run.validation.last ? "A pair of lines" : "A line";
    if (mainRuns.length > 1) return `${linesText} for each of ${mainRuns.length} runs.${calibrationNote}`;
    const validation = run.validation.last ? `, validation ${formatNumber(run.validation.last[1])}` : "";
    return `Last epoch: training ${formatNumber(run.train.last?.[1])}${validation}.`;
  }

  function redrawView() {
    const mainRuns = listMainRuns();
    const omittedCount = runs.size - mainRuns.length;
    const omittedNote =
      omittedCount > 0
        ? ` Not drawn: ${formatCount(omittedCount, "run")} without a validation loss, such as a refit.`
        : "";
    note.textContent = formatCaption(mainRuns) + omittedNote;
    plot.redrawView();
  }

  function addEvent({ run = 0, epoch, train_loss, validation_loss }) {
    if (!runs.has(run)) runs.set(run, { train: new DownsampledSeries(), validation: new DownsampledSeries() });
    runs.get(run).train.addPoint(epoch, train_loss);
    runs.get(run).validation.addPoint(epoch, validation_loss);
  }

  const scales = renderRadioGroup("Scale of the loss", SCALES, log, (isLog) => {
    log = isLog;
    redrawView();
  });
  const element = createElement(
    "section.card.stack",
    createElement("div.row.spread", createElement("h2", "Losses"), scales),
    plot.element,
    note,
  );
  return { element, addEvent, redrawView };
}
