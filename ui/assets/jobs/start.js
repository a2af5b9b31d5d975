// Merges job settings, submits a job request, and navigates to the job view.

import { encodePath, requestJson } from "../core/api.js";
import { navigateToUrl } from "../core/router.js";

const MERGED_GROUPS = ["optimizer", "stop", "split"];

const isPlainObject = (value) => value?.constructor === Object;

/** Returns `settings` with `changes` applied. `MERGED_GROUPS` are merged per field; other keys are replaced. */
export function mergeSettings(settings, changes) {
  const groups = MERGED_GROUPS.filter((name) => isPlainObject(settings[name]) && isPlainObject(changes[name]));
  const merged = groups.map((name) => [name, { ...settings[name], ...changes[name] }]);
  return { ...settings, ...changes, ...Object.fromEntries(merged) };
}

export async function startJob(network, kind, request) {
  const job = await requestJson("POST", encodePath`/networks/${network}/${kind}`, request);
  await navigateToUrl(encodePath`/ui/jobs/${job.id}`);
}
