// Stores the access token in `sessionStorage`. The token is sent only in the `Authorization` header.

import { createElement } from "./dom.js";

const STORAGE_KEY = "neurond-token";
const forgetButton = document.getElementById("forget-token");
let pendingPrompt = null;

export const getStoredToken = () => sessionStorage.getItem(STORAGE_KEY);

/** Opens the token dialog, and resolves when a token is submitted. Concurrent calls share one dialog. */
export function promptForToken(problem) {
  pendingPrompt ??= new Promise((resolve, reject) => {
    const input = createElement("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(STORAGE_KEY, input.value.trim());
      forgetButton.hidden = false;
      dialog.close("entered");
    };
    const onclose = () => {
      dialog.remove();
      pendingPrompt = null;
      if (dialog.returnValue) resolve();
      else reject(problem);
    };
    const errorMessage = problem.status === 403 ? problem.message : "That token was not accepted.";
    const dialog = createElement(
      "dialog.card",
      { onclose, "aria-label": "Access token" },
      createElement(
        "form.stack",
        { onsubmit },
        createElement("h2", "This service needs a token"),
        createElement("p.muted", "It is kept in this tab until you close it."),
        getStoredToken() != null && createElement("p.notice.bad", { role: "alert" }, errorMessage),
        createElement("label.field", createElement("span", "Token"), input),
        createElement("button.primary", "Continue"),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
  return pendingPrompt;
}

forgetButton.hidden = getStoredToken() == null;
forgetButton.addEventListener("click", () => {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
});
