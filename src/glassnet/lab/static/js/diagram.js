// The canvas of the network diagram: an activation map per neuron, and an edge per weight.

import { createImage, decodeBase64, prepareCanvas } from "./canvas.js";
import {
  BLUE,
  LAYER_NORM_COLOR,
  MUTED_COLOR,
  ORANGE,
  TEXT_COLOR,
  blendWithWhite,
  parseHexColor,
} from "./colors.js";
import { $, $$ } from "./dom.js";
import { clamp } from "./numbers.js";

// Maps an intensity byte to [r, g, b]: from blue through white to orange.
const DIVERGING_COLOR_MAP = Array.from({ length: 256 }, (_, intensity) =>
  blendWithWhite(parseHexColor(intensity < 128 ? BLUE : ORANGE), Math.abs(intensity - 127.5) / 135),
);

/**
 * Draw the network, at the positions of the neurons that `renderLayers` has laid out.
 * @param {HTMLCanvasElement} canvas
 * @param {object} frame
 * @param {?object} stage - The stepper's stage, from `renderStepper`.
 * @returns {{address: number[], value: number, getDistance: Function}[]} A hit target for each
 *   weight and bias drawn. `getDistance(x, y)` is the distance from a point, in CSS pixels.
 */
export function drawDiagram(canvas, frame, stage) {
  const renderer = new DiagramRenderer(canvas, frame, stage);
  renderer.drawLayerNorms();
  renderer.drawEdges();
  renderer.drawResidualConnections();
  renderer.drawNeurons();
  return renderer.hitTargets;
}

/** The state of one `drawDiagram` call. A `slot` is an index into a layer's visible neurons. */
class DiagramRenderer {
  hitTargets = [];

  constructor(canvas, frame, stage) {
    const { context, rem } = prepareCanvas(canvas);
    this.context = context;
    this.rem = rem;
    this.frame = frame;
    this.stage = stage;
    this.layers = frame.network.layers;
    this.selectedAddresses = frame.landscape.addresses.map(String);
    this.isVertical = $("#layers").classList.contains("vertical");
    const origin = canvas.getBoundingClientRect();
    this.boxes = $$("#layers .layer").map((layer) =>
      [...layer.querySelectorAll(".activation-map")].map((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return new DOMRect(x - origin.x, y - origin.y, width, height);
      }),
    );
  }

  drawEdges() {
    this.layers.forEach((layer, layerIndex) => {
      layer.weights?.forEach((row, toSlot) => {
        row.forEach((value, fromSlot) => this.#drawEdge(layerIndex, fromSlot, toSlot, value));
      });
    });
    this.context.globalAlpha = 1;
  }

  drawLayerNorms() {
    const { context } = this;
    const padding = 0.3 * this.rem;
    context.beginPath();
    this.layers.forEach((layer, layerIndex) => {
      if (!layer.layer_norm) return;
      const { left, top } = this.boxes[layerIndex][0];
      const { right, bottom } = this.boxes[layerIndex].at(-1);
      const [width, height] = [right - left + 2 * padding, bottom - top + 2 * padding];
      context.roundRect(left - padding, top - padding, width, height, padding);
    });
    context.fillStyle = LAYER_NORM_COLOR;
    context.fill();
  }

  /** Draw an arc into each neuron of a residual layer, if the neuron at its start is visible. */
  drawResidualConnections() {
    const { context, boxes, stage } = this;
    context.save();
    context.setLineDash([5, 3]);
    context.strokeStyle = TEXT_COLOR;
    context.lineWidth = 2;
    this.layers.forEach((layer, layerIndex) => {
      if (!layer.residual) return;
      const slotOffset = layer.first_neuron - this.layers[layerIndex - 1].first_neuron;
      context.globalAlpha = stage && stage.layerIndex !== layerIndex ? 0.25 : 1;
      context.beginPath();
      boxes[layerIndex].forEach((to, slot) => {
        const from = boxes[layerIndex - 1][slot + slotOffset];
        if (from) this.#addArc(from, to);
      });
      context.stroke();
    });
    context.restore();
  }

  /** Add an arc beside the edge between two neurons to the current path. */
  #addArc(from, to) {
    const [x0, y0, x1, y1] = this.#getEndpoints(from, to);
    const [dx, dy] = this.isVertical ? [0.3 * from.width, 0] : [0, -0.3 * from.width];
    const controlPoint = [(x0 + x1) / 2 + 2.5 * dx, (y0 + y1) / 2 + 2.5 * dy];
    this.context.moveTo(x0 + dx, y0 + dy);
    this.context.quadraticCurveTo(...controlPoint, x1 + dx, y1 + dy);
  }

  drawNeurons() {
    const { scene, network } = this.frame;
    const drawMap = this.#createMapDrawer(network, scene.axes.length === 1);
    let mapIndex = 0;
    this.layers.forEach((layer, layerIndex) => {
      this.boxes[layerIndex].forEach((box, slot) => {
        drawMap(mapIndex++, box);
        this.#drawBorder(box, this.stage?.layerIndex === layerIndex);
        const biasAddress = [layerIndex, layer.first_neuron + slot + 1, 0];
        if (layerIndex > 0) this.#drawBias(box, biasAddress, layer.biases[slot]);
      });
    });
  }

  /** Return [x0, y0, x1, y1]: the middles of the facing sides of two neurons. */
  #getEndpoints(from, to) {
    const radius = from.width / 2;
    return this.isVertical
      ? [from.left + radius, from.bottom, to.left + radius, to.top]
      : [from.right, from.top + radius, to.left, to.top + radius];
  }

  #drawEdge(layerIndex, fromSlot, toSlot, value) {
    const { context, rem, stage, boxes } = this;
    // An address counts neurons and inputs from 1; input 0 is the bias.
    const neuron = this.layers[layerIndex].first_neuron + toSlot + 1;
    const input = this.layers[layerIndex - 1].first_neuron + fromSlot + 1;
    const address = [layerIndex, neuron, input];
    const [x0, y0, x1, y1] = this.#getEndpoints(
      boxes[layerIndex - 1][fromSlot],
      boxes[layerIndex][toSlot],
    );
    const strokeEdge = (color, lineWidth, opacity) => {
      context.beginPath();
      context.moveTo(x0, y0);
      context.lineTo(x1, y1);
      context.strokeStyle = color;
      context.lineWidth = lineWidth;
      context.globalAlpha = opacity;
      context.stroke();
    };

    const thickness = Math.min(0.55 * rem, 0.4 + 0.16 * rem * Math.abs(value));
    const isSelected = this.selectedAddresses.includes(String(address));
    let opacity = isSelected ? 1 : 0.6;
    if (stage && stage.layerIndex !== layerIndex) opacity = 0.12;
    if (isSelected) strokeEdge(TEXT_COLOR, thickness + 3, 1);
    strokeEdge(getSignColor(value), thickness, opacity);

    const getDistance = (x, y) => {
      const [dx, dy] = [x1 - x0, y1 - y0];
      const fraction = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy), 0, 1);
      return Math.hypot(x - x0 - fraction * dx, y - y0 - fraction * dy);
    };
    this.hitTargets.push({ address, value, getDistance });
  }

  /** Return a function that draws one neuron's activations: a curve, or else a heatmap. */
  #createMapDrawer(network, isOneDimensional) {
    const intensities = decodeBase64(network.activation_maps);
    const resolution = network.map_resolution;
    if (isOneDimensional) {
      return (mapIndex, box) => {
        const offset = mapIndex * resolution;
        this.#drawActivationCurve(box, intensities.subarray(offset, offset + resolution));
      };
    }
    const mapCount = intensities.length / resolution ** 2;
    const atlas = createImage(resolution, mapCount, (i) => DIVERGING_COLOR_MAP[intensities[i]]);
    return (mapIndex, { left, top, width: size }) => {
      // The half-pixel inset keeps the adjacent maps from bleeding in.
      const source = [0, mapIndex * resolution + 0.5, resolution, resolution - 1];
      this.context.drawImage(atlas, ...source, left, top, size, size);
    };
  }

  #drawActivationCurve({ left, top, width: size }, intensities) {
    const { context } = this;
    context.fillStyle = "white";
    context.fillRect(left, top, size, size);
    context.beginPath();
    intensities.forEach((intensity, i) => {
      const x = left + (size * i) / (intensities.length - 1);
      const y = top + size * (0.95 - (0.9 * intensity) / 255);
      context.lineTo(x, y);
    });
    context.strokeStyle = TEXT_COLOR;
    context.lineWidth = 2;
    context.stroke();
  }

  #drawBorder({ left, top, width: size }, isHighlighted) {
    const { context } = this;
    context.strokeStyle = isHighlighted ? TEXT_COLOR : MUTED_COLOR;
    context.lineWidth = isHighlighted ? 3 : 1;
    context.strokeRect(left, top, size, size);
  }

  #drawBias({ left, bottom }, address, value) {
    const { context, rem } = this;
    const isSelected = this.selectedAddresses.includes(String(address));
    context.beginPath();
    context.arc(left, bottom, rem * Math.min(0.42, 0.2 + 0.1 * Math.abs(value)), 0, 2 * Math.PI);
    context.fillStyle = getSignColor(value);
    context.strokeStyle = isSelected ? TEXT_COLOR : "white";
    context.lineWidth = isSelected ? 2.5 : 1;
    context.fill();
    context.stroke();
    const getDistance = (x, y) => Math.hypot(x - left, y - bottom) - 0.4 * rem;
    this.hitTargets.push({ address, value, getDistance });
  }
}

function getSignColor(value) {
  return value < 0 ? BLUE : ORANGE;
}
