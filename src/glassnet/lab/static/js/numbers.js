// Numeric helpers and number formatting.

// With "min2", a year such as 2024 gets no thousands separator.
const DECIMAL_FORMAT = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 15,
  useGrouping: "min2",
  signDisplay: "negative",
});

/** Limit `value` to the range from `min` to `max`. */
export function clamp(value, min, max) {
  return Math.max(min, Math.min(max, value));
}

/**
 * Format a number, in exponential notation if it is very small or very large.
 * @param {?number} value - null stands for NaN and infinity, which JSON cannot represent.
 * @param {number} significantDigits
 */
export function formatNumber(value, significantDigits = 3) {
  if (value === null) return "–";
  const rounded = Number(value.toPrecision(significantDigits));
  const isModerate = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e9);
  return (isModerate ? DECIMAL_FORMAT.format(rounded) : rounded.toExponential()).replaceAll(
    "-",
    "−",
  );
}

/** Format an integer with thousands separators. */
export function formatInteger(value) {
  return value.toLocaleString("en");
}

/** Format `count` with the singular `noun` or its plural in "s". */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format `fraction` as a rounded percentage. */
export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

/** Format a weight's address, [layer, neuron, input]. Input 0 is the bias. */
export function formatWeightName([layer, neuron, input]) {
  return `layer ${layer}, neuron ${neuron}, ${input === 0 ? "bias" : `input ${input}`}`;
}
