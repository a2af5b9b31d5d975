// A line chart, rendered at its displayed pixel size so that its text stays readable on small screens.

import { getBlob } from "../core/api.js";
import { createElement, createSvgElement, renderBlobImage, setChildren } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { createScale } from "./scale.js";
import { renderDeferredContent } from "./states.js";

const MARGIN = { top: 26, right: 22, bottom: 42, left: 52 };

function renderSvg({ x, y, lines }, width, height) {
  const points = lines.flatMap((line) => line.points);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const xScale = createScale(
    x,
    points.map(([value]) => value),
    MARGIN.left,
    right,
  );
  const yScale = createScale(
    y,
    points.map(([, value]) => value),
    bottom,
    MARGIN.top,
  );
  const renderLine = ({ points, tone, dotted, faint }) => {
    const pixelPoints = points
      .filter(([a, b]) => xScale.isPlottableValue(a) && yScale.isPlottableValue(b))
      .map(([a, b]) => [xScale.toPixel(a), yScale.toPixel(b)]);
    return createSvgElement(
      `g.${tone}${faint ? ".faint" : ""}`,
      createSvgElement("polyline", {
        points: pixelPoints.map(([a, b]) => `${a.toFixed(1)},${b.toFixed(1)}`).join(" "),
      }),
      (dotted || pixelPoints.length === 1) &&
        pixelPoints.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: pixelPoints.length === 1 ? 6 : 4 })),
    );
  };
  return createSvgElement(
    "svg",
    { width, height, role: "img", "aria-label": `${y.title} against ${x.title}` },
    yScale.ticks.map((tick) => [
      createSvgElement("line", { x1: MARGIN.left, x2: right, y1: yScale.toPixel(tick), y2: yScale.toPixel(tick) }),
      createSvgElement("text.end", { x: MARGIN.left - 8, y: yScale.toPixel(tick) + 4 }, formatNumber(tick)),
    ]),
    xScale.ticks.map((tick) =>
      createSvgElement("text.middle", { x: xScale.toPixel(tick), y: bottom + 18 }, formatNumber(tick)),
    ),
    createSvgElement("text", { x: 0, y: 12 }, y.title),
    createSvgElement("text.middle", { x: (MARGIN.left + right) / 2, y: height - 4 }, x.title),
    lines.map(renderLine),
  );
}

/**
 * Creates a line chart. `getChartSpec` returns `{ x, y, lines }`, and is called on each `redrawView`. An axis is
 * `{ title, log, isInteger, include }`, and a line is `{ points, tone, dotted, faint }`. `legend` is an array of
 * `[tone, name]` pairs.
 */
export function createChart(getChartSpec, legend = []) {
  const area = createElement("div.chart");
  const redrawView = () =>
    area.clientWidth && setChildren(area, renderSvg(getChartSpec(), area.clientWidth, area.clientHeight));
  new ResizeObserver(redrawView).observe(area);
  const keys = legend.map(([tone, name]) => createElement(`span.key.${tone}`, name));
  return {
    redrawView,
    element: createElement("figure", area, keys.length > 0 && createElement("figcaption.row", keys)),
  };
}

export const LOSS_LEGEND = [
  ["first", "Training"],
  ["second", "Validation"],
];

/** Loads the server-rendered plot at `url` as an image, so that the plot's labels cannot execute scripts. */
export const renderServerPlot = (url, alt) =>
  renderDeferredContent(async () => renderBlobImage(await getBlob(url), "img.plot", alt));
