// The galleries of pinned runs and of minima.

import { PIN_COLORS } from "./colors.js";
import { $, createElement, setText, updateChildren } from "./dom.js";
import { formatCount, formatInteger, formatNumber, formatPercent } from "./numbers.js";
import { drawThumbnail } from "./plots.js";

/**
 * Update both galleries.
 * @param {object} frame
 * @param {object} handlers - Each receives the index of the clicked card.
 * @param {(index: number) => void} handlers.onPinClick
 * @param {(index: number) => void} handlers.onMinimumClick
 */
export function renderGalleries({ scene, pins, minima, settings }, { onPinClick, onMinimumClick }) {
  const pinCards = pins.map((pin, index) => ({
    caption: formatPinCaption(pin, settings),
    output: pin.output,
    title: "Unpin this run",
    style: `border: 3px solid ${PIN_COLORS[index]}`,
    onclick: () => onPinClick(index),
  }));
  renderGallery($("#pins"), pinCards, scene);

  const minimumCards = minima.map(({ fraction, cost, output, point_type: type }, index) => ({
    caption: `${formatPercent(fraction)} of restarts\ncost ${formatNumber(cost, 2)}\n${type}`,
    output,
    title: "Start a new run from this minimum",
    onclick: () => onMinimumClick(index),
  }));
  renderGallery($("#minima"), minimumCards, scene);
  if (!minima.length) return;
  setText(
    $("#minima-hint"),
    `Trained with Adam on ${formatCount(minima[0].row_count, "training row")}. Of more than six ` +
      "minima, the five lowest and the highest are shown. Click one to continue from there.",
  );
}

/** Format how a pinned run differs from the current `settings`, and its last loss. */
function formatPinCaption(pin, settings) {
  const differences = Object.keys(settings)
    .filter(
      (name) => name !== "experiment" && String(pin.settings[name]) !== String(settings[name]),
    )
    .map((name) => `${name.replace("_", " ")} ${formatSetting(pin.settings[name])}`);
  const title = [pin.label, ...differences].filter(Boolean).join("; ") || "these settings";
  const [epoch, trainLoss, testLoss] = pin.loss_curve.at(-1);
  const loss = `${testLoss === null ? "train" : "test"} loss ${formatNumber(testLoss ?? trainLoss, 2)}`;
  return `${title}\n${loss}\nepoch ${formatInteger(epoch)}`;
}

function formatSetting(value) {
  if (typeof value === "boolean") return value ? "on" : "off";
  return String(value).replaceAll(",", ", ") || "none";
}

function renderGallery(container, cards, scene) {
  const key = [cards.map(({ caption, output }) => [caption, Boolean(output)]), scene.axes];
  updateChildren(container, key, () =>
    cards.map(({ caption, output, ...buttonProperties }) => {
      const canvas = createElement("canvas", { hidden: !output });
      // The canvas has a size only after it is attached.
      if (output) queueMicrotask(() => drawThumbnail(canvas, scene, output));
      return createElement("button", buttonProperties, canvas, caption);
    }),
  );
}
