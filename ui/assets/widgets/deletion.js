// A button that deletes a resource after confirmation.

import { requestJson } from "../core/api.js";
import { createElement } from "../core/dom.js";
import { navigateToUrl } from "../core/router.js";
import { renderActionButton } from "./forms.js";

/** Renders a button that deletes the API resource at `url` after confirmation, then navigates to `next`. */
export function renderDeleteButton({ label, question, url, next }) {
  const container = createElement("div");
  const deleteResource = async () => {
    if (!confirm(question)) return;
    await requestJson("DELETE", url);
    await navigateToUrl(next);
  };
  return createElement("div.stack", container, renderActionButton(label, container, deleteResource, "button.quiet"));
}
