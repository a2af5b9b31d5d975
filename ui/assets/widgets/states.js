// Loading, empty and error states, and the layout components of views.

import { createElement, setChildren } from "../core/dom.js";
import { formatCode, formatCount } from "../core/format.js";

const MAX_VISIBLE_WARNINGS = 3;
const TONES = {
  good: ["succeeded", "good_fit", "stable", "passed"],
  warn: ["underfitting", "overfitting", "moderate"],
  bad: ["failed", "drifted"],
  live: ["running"],
};

/** Renders the backtick-quoted parts of a server message as `<code>`. */
export const renderMessage = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createElement("code", part) : part));

export const renderLoadingIndicator = (text = "Loading…") => createElement("p.loading", { role: "status" }, text);
export const renderEmptyState = (...content) => createElement("p.empty", content);
export const renderHint = (...content) => createElement("p.muted", content);
export const renderErrorNotice = (problem) =>
  createElement("p.notice.bad", { role: "alert" }, renderMessage(problem.message));
export const renderCard = (title, ...content) =>
  createElement("section.card.stack", createElement("h2", title), content);
export const renderDisclosure = (title, ...content) =>
  createElement("details", createElement("summary", title), createElement("div.stack", content));

export function renderBadge(code) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(code)) ?? "plain";
  return createElement(`span.badge.${tone}`, formatCode(code));
}

export function renderHeading(title, summary, ...actions) {
  return createElement(
    "header.heading",
    createElement("div", createElement("h1", title), renderHint(summary)),
    createElement("div.row", actions),
  );
}

export function renderWarnings(warnings) {
  if (!warnings.length) return null;
  const lines = warnings.map(({ detail }) => createElement("p", renderMessage(detail)));
  const rest = lines.splice(MAX_VISIBLE_WARNINGS);
  return createElement(
    "div.notice.warn",
    lines,
    rest.length > 0 && renderDisclosure(formatCount(rest.length, "more warning"), rest),
  );
}

/**
 * Renders the result of `loadContent` asynchronously. A failure renders an error and a retry button in this element
 * only.
 */
export function renderDeferredContent(loadContent, text) {
  const container = createElement("div.stack", renderLoadingIndicator(text));
  const renderRetryButton = () =>
    createElement(
      "div",
      createElement(
        "button",
        { onclick: () => container.replaceWith(renderDeferredContent(loadContent, text)) },
        "Try again",
      ),
    );
  loadContent().then(
    (content) => setChildren(container, content),
    (problem) => setChildren(container, renderErrorNotice(problem), renderRetryButton()),
  );
  return container;
}
