// The controls that mirror the server's settings, and the URL fragment that stores them.

import {
  $,
  $$,
  createWrappableText,
  setInputValue,
  setOptions,
  setText,
  updateChildren,
} from "./dom.js";
import { formatCount, formatPercent } from "./numbers.js";

const NUMBER_SETTINGS = ["classes", "noise", "split", "seed", "l1", "l2", "rate", "batch"];
const BOOLEAN_SETTINGS = ["layer_norm", "residual"];
const CONTROL_SELECTOR = "main [name]"; // each control is named after its setting
const DEFAULT_LAYER_SIZE = 4;

/** Parse the settings in the fragment of `url`. */
export function parseUrlSettings(url) {
  const parameters = [...new URLSearchParams(new URL(url).hash.slice(1))];
  return Object.fromEntries(parameters.map(([name, text]) => [name, parseSetting(name, text)]));
}

/**
 * Format `settings` as a URL fragment, including the "#".
 * @param {object} settings
 * @param {string[]} tableFields - Omitted for a preset, whose link must not reveal column names.
 */
export function formatUrlFragment(settings, tableFields) {
  const entries = Object.entries(settings).filter(
    ([name, value]) => value !== "" && (settings.data === "table" || !tableFields.includes(name)),
  );
  return `#${new URLSearchParams(entries)}`.replaceAll("%2C", ",");
}

/**
 * Add the event listeners of the settings controls.
 * @param {(changes: object, continuesGesture?: boolean) => void} onChange - Receives the settings
 *   that the user changed, and whether they are from the same drag of a slider as the last ones.
 * @param {() => number[]} getHiddenLayerSizes
 */
export function bindSettingsControls(onChange, getHiddenLayerSizes) {
  for (const control of $$(CONTROL_SELECTOR)) {
    const getChanges = () => ({ [control.name]: readControl(control) });
    if (control.type !== "range") {
      control.onchange = () => onChange(getChanges());
      continue;
    }
    let isDragging = false;
    control.oninput = () => {
      onChange(getChanges(), isDragging);
      isDragging = true;
    };
    // A drag that ends where it began fires no `change`, so the next press also ends it.
    for (const type of ["change", "pointerdown"]) {
      control.addEventListener(type, () => (isDragging = false));
    }
  }
  $("#add-layer").onclick = () => {
    const sizes = getHiddenLayerSizes();
    onChange({ hidden: [...sizes, sizes.at(-1) ?? DEFAULT_LAYER_SIZE] });
  };
  $("#remove-layer").onclick = () => onChange({ hidden: getHiddenLayerSizes().slice(0, -1) });
}

/**
 * Update the settings controls.
 * @param {object} frame
 * @param {object} limits - From the handshake.
 * @param {?object} rejectedReading - If files were rejected, the reading settings to show for them.
 */
export function renderSettings(frame, limits, rejectedReading) {
  const settings = { ...frame.settings, ...rejectedReading };
  const targetOptions = frame.table_columns.map((name) => [name, name]);
  setOptions($("[name=target]"), targetOptions, settings.target);
  for (const control of $$(CONTROL_SELECTOR)) {
    // Without a table, the target has no options to select from.
    if (control.name !== "target") writeControl(control, settings[control.name]);
  }
  $("[name=classes]").max = frame.max_classes;
  setText($("[name=noise] + span"), String(settings.noise));
  setText($("[name=split] + span"), formatPercent(settings.split));
  setText($("#dataset-explanation"), $("[name=data]:checked").title);
  for (const element of $$("[data-datasets]")) {
    element.hidden = !element.dataset.datasets.split(" ").includes(settings.data);
  }
  $("#reading-options").hidden = settings.data !== "table" && !rejectedReading;
  // A saved model has its own task, columns and categories.
  for (const control of $$("[name=task], [name=ignore], [name=case]")) {
    control.disabled = frame.uses_saved_model && !rejectedReading;
  }
  $("[name=split]").disabled = !frame.scene.can_split;
  renderFeatures(frame);
  for (const name of BOOLEAN_SETTINGS) {
    setText($(`.field:has([name=${name}]) p`), frame.option_notes[name]);
    $(`#${name}-key`).hidden = !frame.network.layers.some((layer) => layer[name]);
  }
  renderOpenFile($("#table-file"), frame.table_name);
  renderOpenFile($("#model-file"), frame.model_name);
  const layerCount = settings.hidden.length;
  setText($("#layer-count"), formatCount(layerCount, "hidden layer"));
  $("#remove-layer").disabled = layerCount === 0;
  $("#add-layer").disabled = layerCount >= limits.max_hidden_layers;
}

/** Disable the inputs that the dataset cannot provide, and say which columns x₁ and x₂ are. */
function renderFeatures({ scene, settings, uses_saved_model: usesSavedModel }) {
  const names = scene.base_input_names;
  for (const checkbox of $$("[name=features]")) {
    checkbox.disabled = names.length < (checkbox.value.includes("2") ? 2 : 1);
  }
  let explanation = "What the first layer receives";
  if (usesSavedModel) explanation = "The saved model fixes the inputs";
  else if (!names.length) explanation = "These need a column of numbers";
  else if (settings.data === "table") {
    const definitions = names.map((name, i) => `x${"₁₂"[i]} is ${name}`);
    explanation = `${definitions.join(", ")}. Other columns are always inputs`;
  }
  updateChildren($("#features small"), explanation, () => createWrappableText(explanation));
}

function renderOpenFile(element, name) {
  element.hidden = !name;
  updateChildren(element.querySelector("span"), name, () => createWrappableText(name ?? ""));
}

function parseSetting(name, text) {
  const entries = text.split(",").filter(Boolean);
  if (name === "features") return entries;
  if (name === "hidden") return entries.map(Number);
  // Any other text goes to the server, which rejects it with a message.
  if (BOOLEAN_SETTINGS.includes(name) && /^(true|false)$/.test(text)) return text === "true";
  return NUMBER_SETTINGS.includes(name) ? Number(text) : text;
}

function readControl(control) {
  if (BOOLEAN_SETTINGS.includes(control.name)) return control.checked;
  if (control.name !== "features") return parseSetting(control.name, control.value);
  return $$("[name=features]:checked").map((checkbox) => checkbox.value);
}

function writeControl(control, value) {
  if (control.type === "radio") {
    control.checked = control.value === value;
  } else if (control.type === "checkbox") {
    control.checked = Array.isArray(value) ? value.includes(control.value) : value;
  } else if (control.value !== String(value)) {
    // A URL may hold a value that is not among the options.
    if (control.options && !hasOption(control, value)) control.add(new Option(value));
    setInputValue(control, value);
  }
}

function hasOption(select, value) {
  return [...select.options].some((option) => option.value === String(value));
}
