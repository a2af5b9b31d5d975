// Builds and renders the `curl` command equivalent to an API request.

import { createElement } from "../core/dom.js";
import { getStoredToken } from "../core/token.js";

/** Single-quotes `text` for a POSIX shell. Only embedded single quotes require escaping. */
const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Builds a `curl` command for `url` from the `[flag, value]` pairs in `options`. The command references the token only
 * as `$NEUROND_TOKEN`.
 */
function buildCommand(url, options) {
  const words = [`curl ${quoteShellArgument(location.origin + url)}`];
  if (getStoredToken()) words.push('-H "Authorization: Bearer $NEUROND_TOKEN"');
  return [...words, ...options.map(([flag, value]) => `${flag} ${quoteShellArgument(value)}`)].join(" ");
}

export function renderCurlCard(url, options) {
  const text = createElement("pre.command", { tabindex: 0 }, buildCommand(url, options));
  const status = createElement("span.muted", { role: "status" });
  async function copyCommand() {
    try {
      await navigator.clipboard.writeText(text.textContent);
      status.textContent = "Copied";
    } catch {
      // Selects the command text as a fallback: over plain HTTP, the Clipboard API is available only on localhost.
      getSelection().selectAllChildren(text);
      status.textContent = "Selected: press Ctrl+C or ⌘C";
    }
  }
  const title = createElement(
    "div.row.spread",
    createElement("h2", "The same with curl"),
    createElement("div.row", status, createElement("button", { onclick: copyCommand }, "Copy")),
  );
  return createElement("section.card.stack", title, text);
}
