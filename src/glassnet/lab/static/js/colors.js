// The palette and color maps. Constants are CSS strings; functions work on [r, g, b] arrays.

import { clamp } from "./numbers.js";

export const TEXT_COLOR = "#1c2430";
export const MUTED_COLOR = "#566070";
export const BLUE = "#0072b2";
export const ORANGE = "#e69f00";
export const LAYER_NORM_COLOR = "#d9c7ee";
export const VERMILION = "#d55e00";
export const OPTIMIZER_COLORS = ["#e69f00", "#cc79a7", "#56b4e9"];
export const PIN_COLORS = ["#009e73", "#cc79a7", "#56b4e9", "#999933"];

const WHITE_RGB = [255, 255, 255];
const VIRIDIS_STOPS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"].map(parseHexColor);

/** Convert "#rrggbb" to [r, g, b]. */
export function parseHexColor(hex) {
  return [1, 3, 5].map((offset) => parseInt(hex.slice(offset, offset + 2), 16));
}

/** Return `rgb` as it appears over white, with an `opacity` from 0 to 1. */
export function blendWithWhite(rgb, opacity) {
  return interpolateColor(WHITE_RGB, rgb, opacity);
}

/** Return the [r, g, b] of the viridis color map at `fraction`, from 0 to 1. */
export function sampleViridis(fraction) {
  const position = clamp(fraction, 0, 0.9999) * (VIRIDIS_STOPS.length - 1);
  const index = Math.floor(position);
  return interpolateColor(VIRIDIS_STOPS[index], VIRIDIS_STOPS[index + 1], position % 1);
}

function interpolateColor(from, to, fraction) {
  return from.map((channel, i) => channel + (to[i] - channel) * fraction);
}
