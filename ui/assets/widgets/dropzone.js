// Accepts a file from the file chooser, or from a drop anywhere in the window. A view has at most one dropzone.

import { createElement } from "../core/dom.js";

export function renderDropzone(title, note, onFile) {
  const onchange = ({ target }) => {
    const [file] = target.files;
    // Resets the input, so that selecting the same file again fires `change`.
    target.value = "";
    if (file) onFile(file);
  };
  const input = createElement("input.unseen", { type: "file", onchange });
  const onfiledrop = ({ detail }) => onFile(detail);
  return createElement(
    "label.dropzone",
    { onfiledrop },
    input,
    createElement("strong", title),
    createElement("span.muted", note),
  );
}

function handleDragEvent(event) {
  if (!event.dataTransfer?.types.includes("Files")) return;
  // Prevents the browser's default action, which is to navigate to the dropped file.
  event.preventDefault();
  const zone = document.querySelector(".dropzone");
  zone?.classList.toggle("hovered", event.type === "dragover");
  const [file] = event.dataTransfer.files;
  if (event.type === "drop" && file) zone?.dispatchEvent(new CustomEvent("filedrop", { detail: file }));
}

for (const type of ["dragover", "dragleave", "drop"]) document.addEventListener(type, handleDragEvent);
