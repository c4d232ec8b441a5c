// The backpropagation stepper, which shows one section of the worked example at a time.

import { $, $$, setInputValue, setText, updateChildren } from "./dom.js";
import { clamp } from "./numbers.js";

/**
 * Show one stage of the worked example, or hide the stepper.
 * @param {?object} stepper - The frame's `stepper`; null when it is closed.
 * @param {number} requestedIndex - Clamped to the existing stages.
 * @returns {?{index: number, layerIndex?: number, isBackward: boolean}} The stage shown. The
 *   weight update has no `layerIndex`.
 */
export function renderStepper(stepper, requestedIndex) {
  $("#stepper").hidden = !stepper;
  if (!stepper) return null;
  updateChildren($("#worked-example"), stepper.html, () => {
    return new DOMParser().parseFromString(stepper.html, "text/html").body.children;
  });
  const sections = $$("#worked-example section");
  const index = clamp(requestedIndex, 0, sections.length - 1);
  for (const section of sections) section.hidden = section !== sections[index];
  const { dataset } = sections[index];
  const stage = {
    index,
    layerIndex: "layerIndex" in dataset ? Number(dataset.layerIndex) : undefined,
    isBackward: "backward" in dataset,
  };
  const stageName = getStageName(stage, sections[index]);
  setText($("#stage"), `${index + 1}/${sections.length}: ${stageName}`);
  $("#row-update").hidden = stageName !== "update";
  setInputValue($("#stepper-row"), stepper.row);
  return stage;
}

function getStageName({ layerIndex, isBackward }, section) {
  if (section.querySelector(".prediction")) return "prediction";
  if (layerIndex === undefined) return "update";
  if (layerIndex === 0) return "inputs";
  return `${isBackward ? "backward" : "forward"}, layer ${layerIndex}`;
}
