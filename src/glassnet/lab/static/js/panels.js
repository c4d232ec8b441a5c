// The text around the plots: the toolbar, readouts, the legend, the scores and the diagnosis.

import { OPTIMIZER_COLORS } from "./colors.js";
import {
  $,
  $$,
  createElement,
  createWrappableText,
  setInputValue,
  setOptions,
  setText,
  updateChildren,
} from "./dom.js";
import { formatCount, formatInteger, formatNumber, formatPercent } from "./numbers.js";

const MAX_UNCOUNTED_CLASSES = 6; // the legend of more classes may scroll, so it counts them

/** Update the text and the selectors of every panel from `frame`. */
export function renderPanels(frame) {
  const [trainLoss, testLoss] = frame.losses;
  setText($("#train-loss"), formatNumber(trainLoss));
  setText($("#test-loss"), formatNumber(testLoss));
  updateChildren($("#dataset-notes"), frame.scene.notes, () => frame.scene.notes.map(createHint));
  renderToolbar(frame);
  renderOutputPanel(frame);
  renderHiddenSpacePanel(frame);
  renderLandscapePanel(frame.landscape, frame.scene);
  renderScores(frame.scores);
  setText($("#diagnosis-rows"), `on the ${frame.scene.test.row_count ? "test" : "training"} rows`);
  updateChildren($("#diagnosis"), frame.diagnosis, () => createFindings(frame.diagnosis));
}

function createHint(text) {
  return createElement("p", { className: "hint" }, ...createWrappableText(text));
}

/** Format how many of the training rows a view uses. */
function formatTrainingRows(rowCount, scene) {
  const total = formatCount(scene.train.row_count, "training row");
  return rowCount < scene.train.row_count ? `${formatInteger(rowCount)} of ${total}` : total;
}

function renderToolbar(frame) {
  setText($("#epoch"), formatInteger(frame.epoch));
  setText(
    $("#discard-notice"),
    frame.discard_notice && `${frame.discard_notice} Undo restores it.`,
  );
  for (const action of ["undo", "redo"]) {
    const button = $(`#${action}`);
    const destination = frame[action];
    button.dataset.title ??= button.title;
    button.disabled = !destination;
    button.title = button.dataset.title;
    if (!destination) continue;
    const datasetName = $(
      `[name=data][value=${destination.data}]`,
    ).parentElement.textContent.trim();
    button.title += `: go to ${datasetName} at epoch ${formatInteger(destination.epoch)}`;
  }
}

function renderOutputPanel({ scene, settings, output }) {
  const columnOptions = [...scene.column_names.entries()];
  $$("#axes select").forEach((select, axisIndex) => {
    setOptions(select, columnOptions, scene.plotted_columns[axisIndex]);
    select.hidden = columnOptions.length < 3;
  });
  const classSelect = $("#draw-class");
  const classOptions = scene.classes.map((name, index) => [index, `draw ${name}`]);
  setOptions(classSelect, classOptions, Math.min(classSelect.value, scene.classes.length - 1));
  $("#output").classList.toggle("drawing", settings.data === "drawn");
  const legendKey = [scene.classes, scene.target_name, scene.output_range, scene.test.row_count];
  updateChildren($("#legend"), legendKey, () => createLegend(scene));

  const sentences = [];
  if (settings.data === "drawn") sentences.push("Click or drag to draw.");
  if (scene.column_names.length > 2) {
    sentences.push("The background holds the other columns at typical values.");
  }
  const drawnCount = scene.train.targets.length + scene.test.targets.length;
  const rowCount = scene.train.row_count + scene.test.row_count;
  if (drawnCount < rowCount) {
    sentences.push(`${formatInteger(drawnCount)} of ${formatCount(rowCount, "row")} are drawn.`);
  }
  if (output.curves?.length < scene.classes.length) {
    sentences.push(`Only the first ${output.curves.length} classes have a curve.`);
  }
  setText($("#output-hint"), sentences.join(" "));
}

function createLegend(scene) {
  const createEntry = (color, label) => {
    const marker = createElement("i", { style: `color: ${color}` }, "●\u00a0");
    return createElement("span", {}, marker, ...createWrappableText(label));
  };
  const entries = scene.classes.map((name, i) => createEntry(scene.class_colors[i], name));
  if (!scene.classes.length) {
    const [low, high] = scene.output_range.map((value) => formatNumber(value));
    entries.push(createEntry("#440154", `${scene.target_name} = ${low}`));
    entries.push(createEntry("#d9c400", high));
  }
  if (scene.classes.length > MAX_UNCOUNTED_CLASSES)
    entries.unshift(`${scene.classes.length} classes:`);
  if (scene.test.row_count) entries.unshift(createElement("span", {}, "○\u00a0test row"));
  return entries;
}

function renderHiddenSpacePanel({ hidden_space: hiddenSpace, settings, scene }) {
  const layerOptions = settings.hidden.map((_, i) => [i + 1, `layer ${i + 1}`]);
  setOptions($("#hidden-layer"), layerOptions, hiddenSpace?.layer);
  $("#hidden-layer").hidden = !hiddenSpace;
  let hint = "Add a hidden layer to see its space.";
  if (hiddenSpace) {
    const rows = formatTrainingRows(hiddenSpace.coordinates[0].length, scene);
    hint = `${rows}, placed by this layer's outputs.`;
    if (hiddenSpace.explained_variance !== null) {
      const percent = formatPercent(hiddenSpace.explained_variance);
      hint += ` They are projected on a plane that keeps ${percent} of their variance.`;
    }
  }
  setText($("#hidden-space-hint"), hint);
}

function renderLandscapePanel(landscape, scene) {
  $$("#weight-editors > div").forEach((editor, axisIndex) => {
    const [addressInput, valueInput] = editor.querySelectorAll("input");
    setInputValue(addressInput, landscape.addresses[axisIndex].join(", "));
    setInputValue(valueInput, Number(landscape.values[axisIndex]?.toPrecision(4)));
  });
  const [low, high] = landscape.cost_range;
  const digitCount = high < 1.01 * low ? 7 : 3; // enough to tell the two apart
  const [min, max] = [formatNumber(low, digitCount), formatNumber(high, digitCount)];
  setText(
    $("#landscape-hint"),
    `The loss plus penalties on ${formatTrainingRows(landscape.row_count, scene)}, with the other ` +
      `weights as they are now: from ${min} (dark) to ${max} (yellow), on a log scale.`,
  );
  const lines = landscape.optimizer_paths.map(formatOptimizerPath);
  updateChildren($("#optimizer-legend"), lines, () =>
    lines.map((line, i) => {
      const marker = createElement("i", { style: `color: ${OPTIMIZER_COLORS[i]}` }, "●\u00a0");
      return createElement("p", { className: "hint" }, marker, line);
    }),
  );
}

function formatOptimizerPath({ name, learning_rate: rate, costs }) {
  const label = rate === null ? name : `${name} (best rate ${rate})`;
  const [early, last] = [costs[5], costs.at(-1)].map((cost) => formatNumber(cost, 4));
  return `${label}: ${early} after 5 steps, ${last} after ${costs.length - 1}.`;
}

function renderScores({ epoch, origin, columns }) {
  const createRow = (heading, tagName, texts) => {
    const cells = texts.map((text) => createElement(tagName, {}, text));
    return createElement("tr", {}, createElement("th", {}, heading), ...cells);
  };
  const headings = columns.map(({ name }) => name);
  const rows = [
    ["rows", columns.map((column) => formatInteger(column.row_count))],
    ...Object.keys(columns[0].values).map((metric) => [
      metric,
      columns.map(({ values }) => formatNumber(values[metric] ?? null)),
    ]),
  ];
  updateChildren($("#scores"), [headings, rows], () => [
    createRow("", "th", headings),
    ...rows.map(([metric, texts]) => createRow(metric, "td", texts)),
  ]);
  const provenance =
    `This network at epoch ${formatInteger(epoch)}, started from ${origin}. ` +
    (columns.length > 1
      ? "It was never trained on a test row."
      : "Without test rows, the scores do not show how it does on new rows.");
  updateChildren($("#provenance"), provenance, () => createWrappableText(provenance));
}

function createFindings(diagnosis) {
  const createNote = (text) => createElement("p", { className: "no-findings" }, text);
  if (!diagnosis) return [createNote("Press Play. The diagnosis starts at epoch 50.")];
  const paragraphs = diagnosis.findings.map(({ trouble, evidence, remedy }) => {
    const heading = createElement("b", {}, `${trouble[0].toUpperCase()}${trouble.slice(1)}. `);
    return createElement("p", {}, heading, `${evidence} ${remedy}`);
  });
  if (!paragraphs.length) paragraphs.push(createNote("No problems found."));
  for (const [trouble, reason] of Object.entries(diagnosis.unchecked)) {
    paragraphs.push(createNote(`Not checked for ${trouble}: ${reason}.`));
  }
  return paragraphs;
}
