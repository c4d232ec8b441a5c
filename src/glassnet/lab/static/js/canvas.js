// Canvas helpers: images from pixel data, and a plot area. Text is never drawn on a canvas.

import { getRem } from "./dom.js";

const layerCache = new WeakMap(); // cache key -> OffscreenCanvas

/** Decode a base64 string to a Uint8Array. */
export function decodeBase64(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  // A plain loop is much faster than Uint8Array.from.
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/**
 * Create an image of square tiles, stacked from top to bottom.
 * @param {number} tileSize - The width and height of a tile, in pixels.
 * @param {number} tileCount
 * @param {(pixelIndex: number) => number[]} getColor - Returns [r, g, b]. Pixels are indexed row
 *   by row, from the bottom of each tile.
 * @returns {OffscreenCanvas}
 */
export function createImage(tileSize, tileCount, getColor) {
  const imageData = new ImageData(tileSize, tileSize * tileCount);
  for (let pixelIndex = 0; pixelIndex < tileSize * tileSize * tileCount; pixelIndex++) {
    const row = Math.floor(pixelIndex / tileSize);
    const flippedRow = row + tileSize - 1 - 2 * (row % tileSize);
    const offset = 4 * (flippedRow * tileSize + (pixelIndex % tileSize));
    const rgb = getColor(pixelIndex);
    for (let channel = 0; channel < 3; channel++) imageData.data[offset + channel] = rgb[channel];
    imageData.data[offset + 3] = 255;
  }
  const canvas = new OffscreenCanvas(imageData.width, imageData.height);
  canvas.getContext("2d").putImageData(imageData, 0, 0);
  return canvas;
}

/**
 * Clear `canvas`, match its resolution to the display, and scale its context to CSS pixels.
 * @returns {{context: CanvasRenderingContext2D, width: number, height: number, rem: number}}
 *   `rem` is the root font size.
 */
export function prepareCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const rem = getRem();
  // Drawing an image without pixels would throw.
  const deviceWidth = Math.max(1, Math.round(width * devicePixelRatio));
  const deviceHeight = Math.max(1, Math.round(height * devicePixelRatio));
  if (canvas.width !== deviceWidth || canvas.height !== deviceHeight) {
    canvas.width = deviceWidth;
    canvas.height = deviceHeight;
  }
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height, rem };
}

/** A 2-D plot on a canvas. The drawing methods take data coordinates. */
export class Plot {
  /**
   * Clear `canvas` and set up the coordinate system.
   * @param {HTMLCanvasElement} canvas
   * @param {number[]} xRange - [min, max].
   * @param {number[]} yRange - [min, max].
   */
  constructor(canvas, xRange, yRange) {
    Object.assign(this, prepareCanvas(canvas), { xRange, yRange });
  }

  /** Convert a data x to CSS pixels. */
  toPixelX(x) {
    const [min, max] = this.xRange;
    return (this.width * (x - min)) / (max - min);
  }

  /** Convert a data y to CSS pixels. */
  toPixelY(y) {
    const [min, max] = this.yRange;
    return (this.height * (max - y)) / (max - min);
  }

  /** Convert CSS pixels to data coordinates, [x, y]. */
  toDataPoint(pixelX, pixelY) {
    const [xMin, xMax] = this.xRange;
    const [yMin, yMax] = this.yRange;
    return [
      xMin + (pixelX / this.width) * (xMax - xMin),
      yMax - (pixelY / this.height) * (yMax - yMin),
    ];
  }

  /**
   * Draw a transparent layer that is rendered only once per `cacheKey` and canvas size.
   * @param {object} cacheKey
   * @param {() => void} renderLayer - Calls this plot's drawing methods.
   */
  drawCachedLayer(cacheKey, renderLayer) {
    const { context } = this;
    const { width, height } = context.canvas;
    let layer = layerCache.get(cacheKey);
    if (layer?.width !== width || layer.height !== height) {
      layer = new OffscreenCanvas(width, height);
      layerCache.set(cacheKey, layer);
      this.context = layer.getContext("2d");
      this.context.scale(devicePixelRatio, devicePixelRatio);
      renderLayer();
      this.context = context;
    }
    context.drawImage(layer, 0, 0, this.width, this.height);
  }

  /** Stretch `image` over the plot area, after cropping `inset` pixels from each of its edges. */
  drawImage(image, inset = 0) {
    const source = [inset, inset, image.width - 2 * inset, image.height - 2 * inset];
    this.context.drawImage(image, ...source, 0, 0, this.width, this.height);
  }

  /** Draw a polyline through the points (xs[i], ys[i]), skipping those whose y is null. */
  drawLine(xs, ys, { color, lineWidth = 2, dash = [] }) {
    const { context } = this;
    context.beginPath();
    xs.forEach((x, i) => {
      if (ys[i] !== null) context.lineTo(this.toPixelX(x), this.toPixelY(ys[i]));
    });
    context.strokeStyle = color;
    context.lineWidth = lineWidth;
    context.lineJoin = "round";
    context.setLineDash(dash);
    context.stroke();
    context.setLineDash([]);
  }

  /** Draw a circular marker at (x, y). `radius` is in rem. */
  drawMarker(x, y, { radius, fill, stroke = "white", lineWidth = 1 }) {
    const { context } = this;
    context.beginPath();
    context.arc(this.toPixelX(x), this.toPixelY(y), radius * this.rem, 0, 2 * Math.PI);
    context.fillStyle = fill;
    context.strokeStyle = stroke;
    context.lineWidth = lineWidth;
    context.fill();
    context.stroke();
  }
}
