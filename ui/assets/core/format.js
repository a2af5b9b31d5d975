// Display formatting of numbers, times and names.

const MISSING_PLACEHOLDER = "–";
export const formatInteger = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const fourDigitFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, useGrouping: false });
const dateTimeFormat = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "numeric",
});

export function formatNumber(value) {
  if (typeof value !== "number") return value ?? MISSING_PLACEHOLDER;
  const magnitude = Math.abs(value);
  if (magnitude !== 0 && (magnitude < 1e-4 || magnitude >= 1e12)) return value.toExponential(1);
  // Four-digit values have no thousands separator, because they are often years.
  return magnitude >= 10_000 ? formatInteger(value) : fourDigitFormat.format(value);
}

/** Formats `value` with `decimals` fraction digits, for column alignment. A value that rounds to zero has no sign. */
export const formatFixedPoint = (value, decimals = 3) =>
  value == null ? MISSING_PLACEHOLDER : Number(value.toFixed(decimals)).toFixed(decimals);

export const formatSignedNumber = (value) => `${value > 0 ? "+" : ""}${formatNumber(value)}`;
export const formatPercent = (fraction) =>
  fraction == null ? MISSING_PLACEHOLDER : `${formatFixedPoint(100 * fraction, 1)}%`;
export const formatCount = (amount, noun, plural = `${noun}s`) =>
  `${formatInteger(amount)} ${amount === 1 ? noun : plural}`;
export const formatTime = (iso) => (iso ? dateTimeFormat.format(new Date(iso)) : MISSING_PLACEHOLDER);
export const joinTextParts = (...parts) => parts.filter(Boolean).join(" · ");

/** Converts the identifier `code` to a sentence-case label, for example `good_fit` to `Good fit`. */
export const formatCode = (code) => code[0].toUpperCase() + code.slice(1).replace(/[_-]/g, " ");

export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 90) return `${seconds < 10 ? seconds.toFixed(1) : Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Formats hidden layers, for example as `2 × 64 relu → 16 tanh (dropout 0.1)`. */
export function formatLayers(hidden) {
  const groups = [];
  for (const { units, activation = "relu", dropout } of hidden) {
    const text = `${units} ${activation}${dropout ? ` (dropout ${formatNumber(dropout)})` : ""}`;
    if (groups.at(-1)?.text === text) groups.at(-1).repeatCount++;
    else groups.push({ text, repeatCount: 1 });
  }
  return (
    groups.map(({ text, repeatCount }) => (repeatCount > 1 ? `${repeatCount} × ${text}` : text)).join(" → ") || "linear"
  );
}

export function formatSetting(value) {
  if (Array.isArray(value) && value[0]?.units) return formatLayers(value);
  return typeof value === "object" ? JSON.stringify(value) : String(formatNumber(value));
}
