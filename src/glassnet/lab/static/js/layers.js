// The HTML of the network diagram: each layer's controls, neurons, labels and gradient.

import {
  $,
  createElement,
  createNumberKey,
  createWrappableText,
  setInputValue,
  setText,
  updateChildren,
} from "./dom.js";
import { clamp, formatNumber } from "./numbers.js";

const LAYOUTS = ["horizontal", "vertical", "vertical without-badges"]; // by preference
const MAX_SHORT_NAME_LENGTH = 2; // of a name that fits above a neuron in the vertical layout
const GRADIENT_BAR_DECADES = 7; // a full bar is 1, and an empty one is 1e-7

let layoutKey = "";

/**
 * Update the layers.
 * @param {object} frame
 * @param {?object} stage - The stepper's stage, from `renderStepper`.
 * @param {object} limits - From the handshake.
 * @param {object} handlers
 * @param {(layerIndex: number, getNewSize: Function) => void} handlers.onResize - `getNewSize`
 *   maps the layer's current size to the new one.
 * @param {(layerIndex: number) => void} handlers.onNextPage
 */
export function renderLayers(frame, stage, limits, handlers) {
  const { layers } = frame.network;
  const container = $("#layers");
  updateChildren(container, layers.length, () =>
    layers.map((_, layerIndex) => createLayer(layerIndex, layers.length, limits, handlers)),
  );
  const namesByLayer = layers.map((_, layerIndex) => getVisibleNames(frame, layerIndex));
  layers.forEach((layer, layerIndex) => {
    const element = container.children[layerIndex];
    renderControls(element, layer);
    renderNeurons(element, layer, namesByLayer[layerIndex], layerIndex === 0, Boolean(stage));
    if (stage) renderBadges(element, layer, layerIndex, frame.stepper, stage);
    if (layerIndex > 0) renderGradient(element, frame.gradients.magnitudes[layerIndex - 1]);
  });
  renderKeys(layers, namesByLayer);

  const visibleRanges = layers.map((layer) => [layer.size, layer.first_neuron]);
  const key = JSON.stringify([visibleRanges, namesByLayer, Boolean(stage), innerWidth]);
  if (key !== layoutKey) selectLayout(container, layers);
  layoutKey = key;
}

function selectLayout(container, layers) {
  const maxNeuronCount = Math.max(...layers.map((layer) => layer.visible_count));
  container.style.setProperty("--max-neurons", maxNeuronCount);
  container.style.setProperty("--layer-count", layers.length);
  for (const layout of LAYOUTS) {
    container.className = layout;
    if (container.scrollWidth <= container.clientWidth) return;
  }
}

/** Return the names of a layer's visible neurons; none for a hidden layer or a regression. */
function getVisibleNames({ scene, network }, layerIndex) {
  const { first_neuron: first, visible_count: count, size } = network.layers[layerIndex];
  if (layerIndex === 0) return scene.input_names.slice(first, first + count);
  if (layerIndex < network.layers.length - 1) return [];
  // The single output of two classes is the probability of the second.
  return scene.classes.slice(-size).slice(first, first + count);
}

function hasLongNames(names) {
  return names.some((name) => name.length > MAX_SHORT_NAME_LENGTH);
}

function renderControls(element, { size, first_neuron: first, visible_count: count }) {
  const pager = element.querySelector(".pager");
  pager.hidden = count === size;
  setText(pager, `${first + 1}–${first + count} ▸`);
  pager.title = `Show the next of the ${size} neurons`;
  const sizeInput = element.querySelector("input");
  if (sizeInput) setInputValue(sizeInput, size);
}

function renderNeurons(element, layer, names, isInputLayer, hasBadges) {
  const createNeuron = (_, slot) => {
    const body = createElement("div", { className: "neuron-body" });
    body.append(createElement("div", { className: "activation-map" }));
    if (hasBadges) body.append(createElement("div", { className: "badge" }));
    const parts = [body];
    if (names.length) {
      parts.push(
        createElement("span", { className: "neuron-name" }, ...createWrappableText(names[slot])),
        createElement("b", { className: "neuron-number" }, layer.first_neuron + slot + 1),
      );
    }
    return createElement(
      "div",
      { className: "neuron-cell" },
      ...(isInputLayer ? parts.reverse() : parts),
    );
  };
  element.classList.toggle("has-long-names", hasLongNames(names));
  const key = [layer.first_neuron, layer.visible_count, names, hasBadges];
  updateChildren(element.querySelector(".neurons"), key, () =>
    Array.from({ length: layer.visible_count }, createNeuron),
  );
}

/** Label each neuron with its activation, or with its delta once the backward pass reaches it. */
function renderBadges(element, layer, layerIndex, { activations, deltas }, stage) {
  const isReached = stage.isBackward || layerIndex <= stage.layerIndex;
  const showsDelta = stage.isBackward && layerIndex > 0 && layerIndex >= (stage.layerIndex ?? 0);
  element.querySelectorAll(".badge").forEach((badge, slot) => {
    const neuronIndex = layer.first_neuron + slot;
    const text = showsDelta
      ? `δ ${formatNumber(deltas[layerIndex][0][neuronIndex], 2)}`
      : formatNumber(activations[layerIndex][neuronIndex]);
    badge.classList.toggle("delta", showsDelta);
    setText(badge, isReached ? text : "");
  });
}

function renderGradient(element, magnitude) {
  const [text, bar] = element.querySelector(".gradient").children;
  setText(text, formatNumber(magnitude, 1));
  const fraction = clamp(1 + Math.log10(magnitude) / GRADIENT_BAR_DECADES, 0, 1);
  bar.style.setProperty("--fill", `${Math.round(100 * fraction)}%`);
}

function renderKeys(layers, namesByLayer) {
  const keys = [
    ["Inputs", namesByLayer[0], layers[0].first_neuron + 1],
    ["Outputs", namesByLayer.at(-1), layers.at(-1).first_neuron + 1],
  ].filter(([, names]) => hasLongNames(names));
  updateChildren($("#diagram-keys"), keys, () => keys.map((key) => createNumberKey(...key)));
}

function createLayer(layerIndex, layerCount, limits, { onResize, onNextPage }) {
  let controls;
  if (layerIndex === 0) controls = ["inputs"];
  else if (layerIndex === layerCount - 1) controls = ["output"];
  else controls = createSizeControls(layerIndex, limits, onResize);
  const pager = createElement("button", {
    className: "pager",
    onclick: () => onNextPage(layerIndex),
  });
  const gradient = layerIndex === 0 ? ["signal δ"] : [createElement("span"), createElement("i")];
  return createElement(
    "div",
    { className: "layer" },
    createElement("div", { className: "layer-controls" }, ...controls, pager),
    createElement("div", { className: "neurons" }),
    createElement("div", { className: "gradient" }, ...gradient),
  );
}

function createSizeControls(layerIndex, limits, onResize) {
  const layerName = `hidden layer ${layerIndex}`;
  const sizeInput = createElement("input", {
    type: "number",
    min: 1,
    max: limits.max_layer_size,
    ariaLabel: `Neurons in ${layerName}`,
    title: `The number of neurons in ${layerName}`,
    onchange: () => onResize(layerIndex, () => Number(sizeInput.value)),
  });
  const createButton = (textContent, ariaLabel, increment) =>
    createElement("button", {
      textContent,
      ariaLabel,
      title: `${ariaLabel}, and restart`,
      onclick: () => onResize(layerIndex, (size) => size + increment),
    });
  const decrementButton = createButton("−", `Remove a neuron from ${layerName}`, -1);
  const incrementButton = createButton("+", `Add a neuron to ${layerName}`, 1);
  return [sizeInput, createElement("span", {}, decrementButton, incrementButton)];
}
