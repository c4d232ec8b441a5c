// The axes of a plot, as HTML around its canvas, so that titles wrap and ticks never collide.

import {
  createElement,
  createNumberKey,
  createWrappableText,
  getRem,
  updateChildren,
} from "./dom.js";
import { clamp, formatNumber } from "./numbers.js";

const PART_NAMES = ["y-title", "y-ticks", "x-ticks", "x-title", "axis-keys"];
const FONT_SIZE_REM = 0.86; // as in base.css
const LINE_HEIGHT_REM = 1.2;
const MIN_LABEL_GAP_REM = 0.4;
const MAX_Y_CATEGORY_WIDTH_REM = 6;
const MAX_TICK_COUNT = 7;

const measuringContext = new OffscreenCanvas(1, 1).getContext("2d");

/**
 * @typedef {object} Axis
 * @property {number[]} range - [min, max].
 * @property {string} [title]
 * @property {string[]} [categories] - The labels of the values 0, 1, 2 and so on.
 * @property {Array[]} [tick_choices] - Lists of [value, label], from the densest to the sparsest.
 */

/**
 * Update the titles and ticks in the <figure> around `canvas`.
 * @param {HTMLCanvasElement} canvas
 * @param {Axis} xAxis
 * @param {Axis} yAxis
 */
export function renderAxes(canvas, xAxis, yAxis) {
  const figure = canvas.parentElement;
  if (figure.children.length === 1) {
    figure.append(...PART_NAMES.map((className) => createElement("div", { className })));
  }
  const [, yTitle, yTicks, xTicks, xTitle, keys] = figure.children;
  const rem = getRem();
  measuringContext.font = `${FONT_SIZE_REM * rem}px system-ui, sans-serif`;
  renderTitle(yTitle, yAxis.title && `↑\u00a0${yAxis.title}`);
  renderTitle(xTitle, xAxis.title && `${xAxis.title}\u00a0→`);

  const height = canvas.clientHeight;
  const yLabels = selectLabels(yAxis, height, {
    getSize: () => LINE_HEIGHT_REM * rem,
    isAllowed: (label) =>
      !yAxis.categories || getTextWidth(label) <= MAX_Y_CATEGORY_WIDTH_REM * rem,
    minGap: 0,
  });
  renderLabels(yTicks, yLabels, ({ end }) => ({ top: `${height - end}px` }));
  const xLabels = selectLabels(xAxis, canvas.clientWidth, {
    getSize: getTextWidth,
    isAllowed: () => true,
    minGap: MIN_LABEL_GAP_REM * rem,
  });
  renderLabels(xTicks, xLabels, ({ start }) => ({ left: `${start}px` }));

  const numberedAxes = [
    ["x-axis", xAxis.categories, xLabels],
    ["y-axis", yAxis.categories, yLabels],
  ].filter(([, names, labels]) => names?.some((name, i) => labels[i]?.text !== name));
  updateChildren(keys, numberedAxes, () =>
    numberedAxes.map(([title, names]) => createNumberKey(title, names)),
  );
}

/** Return an axis that spans `logValues`, which are base-10 logarithms, with two ticks or more. */
export function createLogAxis(logValues) {
  // The ends are on the scale 0.1, 0.3, 1, 3, 10.
  const getValue = (halfDecade) => (halfDecade % 2 ? 3 : 1) * 10 ** Math.floor(halfDecade / 2);
  const low = Math.floor(2 * Math.min(0, ...logValues));
  const high = Math.max(low + 1, Math.ceil(2 * Math.max(-7, ...logValues) + 0.05));
  const createTicks = (step) =>
    getMultiples([low, high], step).map((halfDecade) => {
      const value = getValue(halfDecade);
      return [Math.log10(value), formatNumber(value)];
    });
  return {
    range: [low, high].map((halfDecade) => Math.log10(getValue(halfDecade))),
    tick_choices: [1, 2, 4, 6, 10, 20, 40].map(createTicks),
  };
}

function renderTitle(element, title = "") {
  updateChildren(element, title, () => (title ? createWrappableText(title) : []));
}

function renderLabels(element, labels, getStyle) {
  const texts = labels.map(({ text }) => text);
  updateChildren(element, texts, () => texts.map((text) => createElement("span", {}, text)));
  labels.forEach((label, i) => Object.assign(element.children[i].style, getStyle(label)));
}

function getTextWidth(text) {
  return measuringContext.measureText(text).width;
}

/**
 * Return the densest choice of ticks that fits in `length` pixels, or else the two outermost ticks.
 * @returns {{text: string, start: number, end: number}[]} In pixels from the low end of the axis.
 */
function selectLabels(axis, length, { getSize, isAllowed, minGap }) {
  const [min, max] = axis.range;
  const positionLabel = ([value, text]) => {
    const size = getSize(text);
    const start = Math.round(
      clamp((length * (value - min)) / (max - min) - size / 2, 0, length - size),
    );
    return { text, start, end: start + size };
  };
  const isFitting = (labels) =>
    labels.every(({ text, start }, i) => isAllowed(text) && !(start < labels[i - 1]?.end + minGap));
  const choices = getTickChoices(axis).map((ticks) => ticks.map(positionLabel));
  const usableChoices = choices.filter((labels) => labels.length >= 2 || axis.categories);
  const sparsest = usableChoices.at(-1) ?? [];
  return (
    usableChoices.find(isFitting) ?? sparsest.filter((_, i) => i % (sparsest.length - 1) === 0)
  );
}

function getTickChoices({ range, categories, tick_choices: tickChoices }) {
  if (tickChoices) return tickChoices;
  if (categories) {
    const numbers = categories.map((_, index) => [index, String(index + 1)]);
    return [[...categories.entries()], numbers, numbers.filter(([index]) => index % 2 === 0)];
  }
  const [min, max] = range;
  const magnitude = 10 ** Math.floor(Math.log10((max - min) / MAX_TICK_COUNT));
  return [1, 2, 5, 10, 20, 50]
    .map((factor) => getMultiples(range, factor * magnitude))
    .filter((values) => values.length <= MAX_TICK_COUNT)
    .map((values) => values.map((value) => [value, formatNumber(value, 12)]));
}

function getMultiples([min, max], step) {
  const first = Math.ceil(min / step);
  const length = Math.floor(max / step) - first + 1;
  return Array.from({ length }, (_, i) => (first + i) * step);
}
