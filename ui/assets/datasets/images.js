// Renders sample images of a dataset from the pixel columns that are the network's input.

import { encodePath, getJson } from "../core/api.js";
import { createElement } from "../core/dom.js";

const SAMPLE_IMAGE_COUNT = 10;

function renderImage(row, { size, colour }) {
  const channels = colour ? 3 : 1;
  const getChannelValue = (_, byteIndex) =>
    byteIndex % 4 === 3 ? 255 : row[`pixel${(byteIndex >> 2) * channels + ((byteIndex % 4) % channels) + 1}`];
  const pixels = new ImageData(Uint8ClampedArray.from({ length: size * size * 4 }, getChannelValue), size);
  const canvas = createElement("canvas.thumbnail", {
    width: size,
    height: size,
    role: "img",
    "aria-label": String(row.target),
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return createElement("div.picture", canvas, createElement("span.name.cell", String(row.target)));
}

export async function renderSampleImages({ name, revision, rows, read_as }) {
  // Rows are ordered by directory, so evenly spaced offsets are needed to sample more than one class.
  const length = Math.min(SAMPLE_IMAGE_COUNT, rows);
  const fetchRow = (_, index) =>
    getJson(encodePath`/datasets/${`${name}@${revision}`}/rows?limit=1&offset=${Math.floor((index * rows) / length)}`);
  const pages = await Promise.all(Array.from({ length }, fetchRow));
  const images = pages.map((page) => renderImage(page.rows[0], read_as.picture));
  return createElement("div.row", images);
}
