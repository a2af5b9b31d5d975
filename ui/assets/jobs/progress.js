// Renders a job's progress bar and estimated remaining time.

import { createElement } from "../core/dom.js";
import { formatDuration, formatInteger, joinTextParts } from "../core/format.js";

/** The sliding window for the progress rate, in milliseconds. Replayed events or an outage skew only one window. */
const RATE_WINDOW_MS = 8000;
const MIN_WINDOW_MS = 1500;

export function createProgressMeter({ kind, settings, runs }) {
  const bar = createElement("progress", { "aria-label": "Progress" });
  const text = createElement("span.muted", "Waiting for the first results…");
  const epochsByRun = new Map();
  // A follow-up run, such as a refit, stops at the kept epoch of the run that it repeats.
  const hasFollowUpRuns = kind === "train" && runs > (settings.members ?? 1);
  const mayStopEarly = hasFollowUpRuns || Object.keys(settings.stop ?? {}).length > 0;
  let samples = [];

  function addEvent({ run = 0, epoch, fraction = 1 }) {
    epochsByRun.set(run, epoch - 1 + fraction);
  }

  function formatRemainingTime(completion) {
    const now = performance.now();
    if (completion !== samples.at(-1)?.completion) samples.push({ at: now, completion });
    // Retains at least two samples, because an epoch may be longer than `RATE_WINDOW_MS`.
    samples = samples.filter(({ at }, index) => now - at < RATE_WINDOW_MS || index >= samples.length - 2);
    const [first, last] = [samples[0], samples.at(-1)];
    if (last.at - first.at < MIN_WINDOW_MS || last.completion <= first.completion) return null;
    const seconds = ((1 - completion) * (last.at - first.at)) / (last.completion - first.completion) / 1000;
    const bounded = Math.min(seconds, settings.stop?.seconds ?? Infinity);
    return `${mayStopEarly ? "at most" : "about"} ${formatDuration(bounded)} left`;
  }

  function redrawView() {
    const completedEpochs = [...epochsByRun.values()];
    if (!completedEpochs.length) return;
    // A sweep over `epochs` has no `settings.epochs`, so the maximum observed epoch is used.
    const epochs = settings.epochs ?? Math.max(...completedEpochs);
    bar.value = completedEpochs.reduce((sum, done) => sum + done) / (runs * epochs);
    text.textContent = joinTextParts(
      runs > 1 && `Run ${completedEpochs.length} of ${runs}`,
      `Epoch ${formatInteger(Math.ceil(completedEpochs.at(-1)))} of ${formatInteger(epochs)}`,
      formatRemainingTime(bar.value),
    );
  }

  return { bar, text, addEvent, redrawView };
}
