// Maps data values to pixels, and computes axis ticks.

function computeLinearTicks(min, max, targetTickCount, minStep) {
  const rawStep = Math.max((max - min) / targetTickCount, minStep);
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rawStep);
  const first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

function computeLogTicks(min, max, targetTickCount) {
  const [from, to] = [Math.log10(min), Math.log10(max)];
  if (to - from < 1) return computeLinearTicks(min, max, targetTickCount, 0).filter((tick) => tick > 0);
  if (to - from > 3) return computeLinearTicks(from, to, targetTickCount, 1).map((exponent) => 10 ** exponent);
  const decades = computeLinearTicks(Math.floor(from), to, Infinity, 1);
  return decades
    .flatMap((exponent) => [10 ** exponent, 3 * 10 ** exponent])
    .filter((tick) => tick >= min && tick <= max);
}

/** Creates a scale that maps a domain covering `values` and `include` to the pixel range `start` to `end`. */
export function createScale({ log = false, isInteger = false, include = [] }, values, start, end) {
  const isPlottableValue = (value) => Number.isFinite(value) && (!log || value > 0);
  const plottableValues = [...values, ...include].filter(isPlottableValue);
  const min = plottableValues.length ? plottableValues.reduce((a, b) => Math.min(a, b)) : 1;
  const dataMax = plottableValues.reduce((a, b) => Math.max(a, b), min);
  const max = dataMax > min ? dataMax : min + (Math.abs(min) || 1);
  const transformValue = log ? Math.log10 : (value) => value;
  const targetTickCount = Math.max(4, Math.abs(end - start) / (end > start ? 70 : 40));
  return {
    isPlottableValue,
    toPixel: (value) =>
      start +
      ((end - start) * (transformValue(value) - transformValue(min))) / (transformValue(max) - transformValue(min)),
    ticks: log
      ? computeLogTicks(min, max, targetTickCount)
      : computeLinearTicks(min, max, targetTickCount, isInteger ? 1 : 0),
  };
}
