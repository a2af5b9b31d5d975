// The client-side router: renders the view for the current URL, and handles internal links without a reload.

import { renderErrorNotice, renderLoadingIndicator } from "../widgets/states.js";
import { createElement, setChildren } from "./dom.js";

const main = document.querySelector("main");
let routes = [];
let viewController = new AbortController();

function markCurrentSection() {
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = location.pathname.startsWith(link.pathname) ? "page" : null;
  }
}

async function renderCurrentView(signal) {
  for (const [pattern, renderView] of routes) {
    const match = location.pathname.match(pattern);
    if (match) return renderView(signal, ...match.slice(1).map((part) => part && decodeURIComponent(part)));
  }
  throw new Error("The page has nothing at this address.");
}

function renderErrorView(problem) {
  return createElement(
    "section.card.stack",
    createElement("h1", problem.status === 404 ? "Not found" : "This cannot be shown"),
    renderErrorNotice(problem),
    createElement(
      "div.row",
      createElement("button", { onclick: refreshView }, "Try again"),
      createElement("a", { href: "/ui" }, "Go to the start"),
    ),
  );
}

/** Renders the view for the current URL. The view receives a signal that aborts on the next navigation. */
export async function refreshView() {
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  markCurrentSection();
  // The loading indicator is delayed by 200 ms, so that a fast response causes no flicker.
  const loadingTimer = setTimeout(() => signal.aborted || setChildren(main, renderLoadingIndicator()), 200);
  const view = await renderCurrentView(signal).catch(renderErrorView);
  clearTimeout(loadingTimer);
  if (signal.aborted) return;
  setChildren(main, view);
  document.title = `${main.querySelector("h1").textContent} · neurond`;
  main.focus({ preventScroll: true });
}

export async function navigateToUrl(url) {
  history.pushState(null, "", url);
  await refreshView();
  scrollTo(0, 0);
}

function handleLinkClick(event) {
  const link = event.target.closest("a[href^='/ui']");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigateToUrl(link.href);
}

export function startRouter(routeTable) {
  routes = routeTable;
  document.addEventListener("click", handleLinkClick);
  addEventListener("popstate", refreshView);
  refreshView();
}
