// The API client. All requests use this module, because only a script can send the token in a header.

import { getStoredToken, promptForToken } from "./token.js";

/** An HTTP error response or a network failure. `status` is 0 if no response was received. */
export class ApiError extends Error {
  constructor({ detail, status, code, field }) {
    super(detail);
    Object.assign(this, { status, code, field });
  }
}

const createNetworkError = () => new ApiError({ status: 0, detail: "The service cannot be reached. Is it running?" });

/** A template tag that percent-encodes each value in a URL path. `@` is not encoded, as in `penguins@3`. */
export function encodePath(literals, ...names) {
  return String.raw({ raw: literals }, ...names.map((name) => encodeURIComponent(name).replaceAll("%40", "@")));
}

export function appendQuery(url, query) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return parameters.size ? `${url}?${parameters}` : url;
}

/**
 * Calls `sendWithHeaders`. On status 401 or code `predict_only`, prompts for a token and retries; other errors are
 * thrown.
 */
async function sendAuthorisedRequest(sendWithHeaders) {
  for (;;) {
    const token = getStoredToken();
    const response = await sendWithHeaders(token ? { Authorization: `Bearer ${token}` } : {}).catch((error) => {
      throw error.name === "AbortError" ? error : createNetworkError();
    });
    if (response.ok) return response;
    // The body defaults to `{}` if it is not JSON, as with an error page from a proxy.
    const body = await response.json().catch(() => ({}));
    const problem = new ApiError({
      detail: `The answer had status ${response.status}.`,
      ...body,
      status: response.status,
    });
    if (problem.status !== 401 && problem.code !== "predict_only") throw problem;
    if (token === getStoredToken()) await promptForToken(problem);
  }
}

export function sendRequest(url, options = {}) {
  return sendAuthorisedRequest((headers) => fetch(url, { ...options, headers: { ...options.headers, ...headers } }));
}

export async function requestJson(method, url, body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const response = await sendRequest(url, { method, headers, body: body && JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

export const getJson = (url) => requestJson("GET", url);
export const getBlob = async (url, options) => (await sendRequest(url, options)).blob();

/** Fetches `url`, or resolves to `null` on 404. A model's job or dataset can be deleted before the model. */
export function fetchOptionalResource(url) {
  return getJson(url).catch((problem) => (problem.status === 404 ? null : Promise.reject(problem)));
}

/**
 * Returns the item named `name` in the paginated list at `url`, or `null`. This avoids a 404, which browsers log as a
 * console error.
 */
export async function findResourceByName(url, name) {
  let cursor = null;
  do {
    const page = await getJson(appendQuery(url, { cursor }));
    const match = page.items.find((item) => item.name === name);
    if (match) return match;
    cursor = page.next;
  } while (cursor);
  return null;
}

/** Uploads `file` to `url` with `XMLHttpRequest`, because `fetch` cannot report upload progress. */
export async function uploadFile(method, url, file, { onProgress, signal }) {
  const sendWithHeaders = (headers) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = new XMLHttpRequest();
      request.open(method, url);
      for (const header of Object.entries(headers)) request.setRequestHeader(...header);
      request.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 1);
      request.onload = () => resolve(new Response(request.responseText, { status: request.status }));
      request.onerror = reject;
      request.onabort = () => reject(signal.reason);
      signal.addEventListener("abort", () => request.abort());
      request.send(file);
    });
  return (await sendAuthorisedRequest(sendWithHeaders)).json();
}
