// The links to the guided experiments, and the panel of the one that is open.

import { $, createElement, linkExplanations, setText, updateChildren } from "./dom.js";

/**
 * Update the links and the panel.
 * @param {object} experiments - From the handshake, by name.
 * @param {string} currentName - The experiment that is open, or "".
 * @param {(stepIndex: number, epochs: number) => void} onStepClick
 */
export function renderExperiments(experiments, currentName, onStepClick) {
  const navigation = $("#experiment-links");
  updateChildren(navigation, Object.keys(experiments), () => [
    createElement("b", {}, "Experiments"),
    ...Object.entries(experiments).map(([name, { title, introduction }]) =>
      createElement("a", { href: `#experiment=${name}`, title: introduction }, title),
    ),
  ]);
  for (const link of navigation.querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#experiment=${currentName}`;
  }

  const experiment = experiments[currentName];
  $("#experiment-panel").hidden = !experiment;
  const container = $("#experiment-steps");
  const createStep = ({ label, claim }, stepIndex) => {
    const button = createElement("button", {}, `▶ ${stepIndex + 1}. ${label}`);
    button.onclick = () => {
      for (const other of container.querySelectorAll("button"))
        other.ariaCurrent = other === button;
      onStepClick(stepIndex, experiment.epochs);
    };
    return createElement("div", { className: "field" }, button, createElement("small", {}, claim));
  };
  const hasChanged = updateChildren(
    container,
    currentName,
    () => experiment?.steps.map(createStep) ?? [],
  );
  if (!hasChanged || !experiment) return;
  linkExplanations(container);
  setText($("#experiment-panel h2"), experiment.title);
  setText(
    $("#experiment-panel > p"),
    `${experiment.introduction} Each button trains for ${experiment.epochs} epochs.`,
  );
}
