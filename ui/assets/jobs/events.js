// Streams a job's server-sent events. `EventSource` cannot send a token, and does not reconnect after a proxy's 502.

import { encodePath, sendRequest } from "../core/api.js";

const RETRY_MS = 1000;

function parseFrame(frame) {
  const fields = frame.split("\n").map((line) => line.match(/^(id|event|data): ?(.*)$/s));
  return Object.fromEntries(fields.filter(Boolean).map(([, name, value]) => [name, value]));
}

/** Yields an array of events for each received chunk. A frame truncated by the end of the stream is discarded. */
async function* readEventBatches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialFrame = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const frames = (partialFrame + chunk.value).split("\n\n");
    partialFrame = frames.pop();
    yield frames.map(parseFrame).filter(({ data }) => data);
  }
}

const waitForVisibilityChange = (signal) =>
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));

const isPermanentError = ({ status }) => status >= 400 && status < 500 && status !== 429;

/**
 * Streams the events of job `id` to `onEvent`, and resolves to the finished job, or to `null` when `signal` aborts.
 * After a reconnect, the stream resumes from the last event ID.
 */
export async function streamJobEvents(id, { signal, onEvent, onConnection }) {
  let lastEventId = 0;
  while (!signal.aborted) {
    // Browsers allow six connections per host across all tabs, so a hidden tab closes its connection.
    if (document.hidden) await waitForVisibilityChange(signal);
    const connection = new AbortController();
    waitForVisibilityChange(connection.signal).then(() => connection.abort());
    try {
      const options = { signal: AbortSignal.any([signal, connection.signal]) };
      const response = await sendRequest(encodePath`/jobs/${id}/events?after=${lastEventId}`, options);
      onConnection(true);
      for await (const events of readEventBatches(response)) {
        for (const { id: eventId, event, data } of events) {
          if (event === "done") return JSON.parse(data);
          onEvent(event, JSON.parse(data));
          lastEventId = eventId ?? lastEventId;
        }
      }
    } catch (problem) {
      if (isPermanentError(problem)) throw problem;
    } finally {
      connection.abort();
    }
    if (document.hidden || signal.aborted) continue;
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
  return null;
}
