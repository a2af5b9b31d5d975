// The dataset upload flow. It prompts the user only on a name conflict or an error, such as an ambiguous format.

import { appendQuery, encodePath, findResourceByName, uploadFile } from "../core/api.js";
import { createElement, setChildren } from "../core/dom.js";
import { formatPercent } from "../core/format.js";
import { navigateToUrl } from "../core/router.js";
import { renderDropzone } from "../widgets/dropzone.js";
import { renderField, renderForm } from "../widgets/forms.js";
import { renderCard, renderDisclosure, renderErrorNotice } from "../widgets/states.js";
import { createReadOptions } from "./read-options.js";

const MAX_NAME_LENGTH = 64;

function deriveDatasetName(file) {
  const stem = file.name.normalize("NFC").replace(/(\.[a-z0-9]+)?(\.gz)?$/i, "");
  const sanitised = stem.replace(/[^\p{Alphabetic}\p{M}\p{N}_.-]+/gu, "-").replace(/^[-.]+|-+$/g, "");
  return [...sanitised].slice(0, MAX_NAME_LENGTH).join("") || "dataset";
}

/** Runs the upload steps for `file`. Each step replaces the content of `container`. */
function runUploadFlow(file, container, signal) {
  const options = createReadOptions();
  const name = createElement("input", { value: deriveDatasetName(file), required: true });
  const showStep = (...content) => {
    setChildren(container, renderCard(file.name, content));
    container.querySelector("input, select, button").focus();
  };

  function promptForRevision() {
    const existingName = name.value;
    const reviseButton = createElement(
      "button.primary",
      { onclick: () => startUpload(existingName) },
      "Add as a new revision",
    );
    showStep(
      createElement(
        "p",
        "A dataset named ",
        createElement("strong", existingName),
        " exists. Its earlier revisions and their models will stay.",
      ),
      createElement("div", reviseButton),
      renderForm(
        { label: "Upload under this name", primary: false, submitForm: startUpload },
        createElement("div.fields", renderField("Or another name", name)),
      ),
    );
  }

  function promptForReadOptions(problem, revisedName) {
    const relevantField = options.fields.get(problem.field);
    const others = [...options.fields.values()].filter((other) => other !== relevantField);
    const fields = [
      createElement("div.fields", relevantField, renderField("Name", name)),
      renderDisclosure("Read options", createElement("div.fields", others)),
    ];
    showStep(
      renderErrorNotice(problem),
      renderForm({ label: "Upload again", submitForm: () => startUpload(revisedName) }, fields),
    );
  }

  /** Uploads `file`. `revisedName` is the existing dataset for which the user has confirmed a new revision. */
  async function startUpload(revisedName) {
    const [bar, status] = [
      createElement("progress", { "aria-label": "Upload" }),
      createElement("span.muted", "Sending…"),
    ];
    const onProgress = (fraction) => {
      if (fraction < 1) bar.value = fraction;
      else bar.removeAttribute("value");
      status.textContent = fraction < 1 ? `${formatPercent(fraction)} sent` : "Reading the file…";
    };
    const cancel = new AbortController();
    showStep(
      bar,
      createElement("div.row.spread", status, createElement("button", { onclick: () => cancel.abort() }, "Cancel")),
    );
    const uploadOptions = { onProgress, signal: AbortSignal.any([signal, cancel.signal]) };
    try {
      const isRevision = revisedName === name.value;
      // Checks for a name conflict first, to avoid uploading a large file that would be rejected.
      if (!isRevision && (await findResourceByName("/datasets", name.value))) return promptForRevision();
      const dataset = isRevision
        ? await uploadFile(
            "PUT",
            appendQuery(encodePath`/datasets/${revisedName}`, options.readValues()),
            file,
            uploadOptions,
          )
        : await uploadFile(
            "POST",
            appendQuery("/datasets", { name: name.value, ...options.readValues() }),
            file,
            uploadOptions,
          );
      await navigateToUrl(encodePath`/ui/datasets/${dataset.name}`);
    } catch (problem) {
      if (uploadOptions.signal.aborted) setChildren(container);
      else promptForReadOptions(problem, revisedName);
    }
  }

  startUpload();
}

export function renderUploader(signal) {
  const transfers = createElement("div.stack");
  const onFile = (file) => {
    const container = createElement("div");
    setChildren(transfers, container);
    runUploadFlow(file, container, signal);
  };
  const formats = "CSV, Excel, JSON, Parquet, NumPy, or a zip of pictures";
  return [renderDropzone("Drop a file here, or choose one", formats, onFile), transfers];
}
