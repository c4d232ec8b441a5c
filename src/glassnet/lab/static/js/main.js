// The entry point: adds the event handlers, and starts the animation loop.

import {
  dismissMessage,
  frame,
  runAnimationLoop,
  runCommand,
  scheduleRender,
  setPlaying,
  state,
  updateSettings,
  updateView,
  view,
} from "./app.js";
import { $, $$, linkExplanations } from "./dom.js";
import { bindFileControls, handleFileSettings } from "./files.js";
import { showMessage } from "./message.js";
import { clamp, formatNumber, formatWeightName } from "./numbers.js";
import { getPointCoordinates } from "./plots.js";
import { saveBackup } from "./recovery.js";
import { bindSettingsControls, parseUrlSettings } from "./settings.js";

// Space and Ctrl+Z keep their usual meaning in these.
const TEXT_INPUT_SELECTOR = "input:not([type]), input[type=number]";
const SPACE_USER_SELECTOR = `${TEXT_INPUT_SELECTOR}, input[type=checkbox], select, summary`;
const HIT_RADIUS_PX = 7; // around a weight's edge or a bias dot
const CURSOR_STEP = 0.25; // of the keyboard cursor, in data coordinates
const CURSOR_LIMIT = 2.5;
const CURSOR_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
  Enter: [0, 0],
};

linkExplanations(document);
bindSettingsControls(handleSettingsChange, () => state.hiddenLayerSizes);
bindRunControls();
bindShortcuts();
bindViewControls();
bindDiagram();
bindWeightEditors();
bindStepper();
bindOutputPointer();
bindOutputKeyboard();
bindFileControls();
bindNavigation();
addEventListener("resize", scheduleRender);
requestAnimationFrame(runAnimationLoop);

// Training and view controls

function handleSettingsChange(changes, continuesGesture) {
  if (!handleFileSettings(changes)) updateSettings(changes, continuesGesture);
}

function bindRunControls() {
  $("#play").onclick = () => setPlaying(!view.is_playing);
  $("#step").onclick = () => pauseAndRun("train_one_epoch");
  $("#reset").onclick = () => pauseAndRun("reset_run");
  $("#undo").onclick = () => pauseAndRun("undo");
  $("#redo").onclick = () => pauseAndRun("redo");
  $("#pin").onclick = () => pauseAndRun("pin_run");
  $("#find-minima").onclick = () => {
    pauseAndRun("find_minima");
    callAfterRender(() => $("#minima").scrollIntoView({ block: "nearest" }));
  };
  $("#clear-points").onclick = () => runCommand("clear_points");
  $("#close-experiment").onclick = () => updateSettings({ experiment: "" });
  $("#timeline").oninput = ({ target }) =>
    pauseAndRun("seek_timeline", { index: Number(target.value) });
}

function pauseAndRun(commandName, args) {
  // The command goes first, so that no frame without its effect is rendered as up to date.
  runCommand(commandName, args);
  setPlaying(false);
}

/** Call `callback` once, when a frame that reflects all requests so far has been rendered. */
function callAfterRender(callback) {
  const previousSettings = frame.settings; // every response has its own
  document.addEventListener("framerendered", function handleRender() {
    if (frame.stale || frame.settings === previousSettings) return;
    document.removeEventListener("framerendered", handleRender);
    callback();
  });
}

function bindShortcuts() {
  function handleSpace(event) {
    if (event.key !== " " || event.target.matches(SPACE_USER_SELECTOR)) return;
    // A focused button would be clicked on keyup. Enter still clicks it.
    event.preventDefault();
    if (event.type === "keydown" && !event.repeat) $("#play").click();
  }
  addEventListener("keydown", handleSpace);
  addEventListener("keyup", handleSpace);
  addEventListener("keydown", (event) => {
    // On a keyboard layout without Latin letters, the key's position decides.
    const isZ = /^[a-z]$/i.test(event.key) ? /z/i.test(event.key) : event.code === "KeyZ";
    const isUndoKey = (event.ctrlKey || event.metaKey) && isZ;
    if (!isUndoKey || event.target.matches(TEXT_INPUT_SELECTOR)) return;
    event.preventDefault();
    $(event.shiftKey ? "#redo" : "#undo").click();
  });
}

function bindNavigation() {
  addEventListener("hashchange", ({ newURL }) => {
    pauseAndRun("open_link", { settings: parseUrlSettings(newURL) });
  });
  addEventListener("pagehide", () => {
    if (!$("main").inert) saveBackup(frame);
  });
  $("#login").onsubmit = (event) => {
    event.preventDefault();
    const text = event.target.token.value.trim();
    const token = URL.parse(text)?.searchParams.get("token") ?? text;
    location.replace(`?${new URLSearchParams({ token })}${location.hash}`);
  };
}

function bindViewControls() {
  $("#close-message").onclick = dismissMessage;
  $("#hidden-layer").onchange = ({ target }) => updateView({ hidden_layer: Number(target.value) });
  $("#axes").onchange = () => {
    updateView({ plotted_columns: $$("#axes select").map((select) => Number(select.value)) });
  };
}

// Selecting and editing weights

function bindDiagram() {
  const diagram = $("#diagram canvas");
  const hint = $("#diagram-hint");
  const defaultHint = hint.textContent;
  diagram.onpointermove = ({ offsetX, offsetY }) => {
    const weight = findWeightAt(offsetX, offsetY);
    diagram.style.cursor = weight ? "pointer" : "";
    hint.textContent = weight ? describeWeight(weight) : defaultHint;
  };
  diagram.onclick = ({ offsetX, offsetY }) => {
    const weight = findWeightAt(offsetX, offsetY);
    if (!weight) return;
    const otherAddress = frame.landscape.addresses.find(
      (address) => String(address) !== String(weight.address),
    );
    updateView({ weight_addresses: [weight.address, otherAddress] });
    $("#weight-editors input[type=number]").focus();
  };
}

/** Return the nearest hit target within `HIT_RADIUS_PX` of (x, y), or null. */
function findWeightAt(x, y) {
  let nearestTarget = null;
  let nearestDistance = HIT_RADIUS_PX;
  for (const target of state.hitTargets) {
    const distance = target.getDistance(x, y);
    if (distance < nearestDistance) {
      nearestTarget = target;
      nearestDistance = distance;
    }
  }
  return nearestTarget;
}

function describeWeight({ address, value }) {
  return `${formatWeightName(address)}: ${formatNumber(value, 4)}`;
}

function bindWeightEditors() {
  $("#compare-optimizers").onchange = ({ target }) =>
    updateView({ compares_optimizers: target.checked });
  $$("#weight-editors > div").forEach((editor, axisIndex) => {
    const [addressInput, valueInput] = editor.querySelectorAll("input");
    valueInput.onchange = () => {
      if (!valueInput.value) return;
      const address = frame.landscape.addresses[axisIndex];
      runCommand("set_weight", { address, value: Number(valueInput.value) });
    };
    addressInput.onchange = () => {
      const address = addressInput.value.match(/\d+/g)?.map(Number);
      if (address?.length === 3) {
        updateView({ weight_addresses: frame.landscape.addresses.with(axisIndex, address) });
      } else {
        const text = "Name a weight by its layer, neuron and input, as in 1, 2, 0.";
        showMessage(text, { isError: true });
      }
    };
  });
}

// The backpropagation stepper

function bindStepper() {
  $("#open-stepper").onclick = () => openStepper(-1);
  $("#stepper-row").onchange = ({ target }) => openStepper(Math.round(target.value));
  $("#close-stepper").onclick = () => updateView({ stepper_row: null });
  $("#apply-row-update").onclick = () => runCommand("apply_row_update", { row: frame.stepper.row });
  $("#next-stage").onclick = () => shiftStage(1);
  $("#previous-stage").onclick = () => shiftStage(-1);
}

function shiftStage(offset) {
  state.stageIndex += offset;
  scheduleRender();
}

function openStepper(row) {
  view.stepper_row = row;
  setPlaying(false);
  callAfterRender(() => {
    $("#stepper").scrollIntoView({ block: "nearest" });
    if (document.activeElement !== $("#stepper-row")) $("#next-stage").focus();
  });
}

// The output plot: drawing points, or selecting one for the stepper

function isDrawingMode() {
  return frame.settings?.data === "drawn";
}

function addPoint([x, y], continuesGesture) {
  const points = [[x, y, Number($("#draw-class").value)]];
  runCommand("add_points", { points }, continuesGesture);
}

/** Return the index of the nearest training row within 1 rem of a pixel, or null. */
function findRowAt(plot, pixelX, pixelY) {
  const [xs, ys] = getPointCoordinates(frame.scene, frame.scene.train);
  const distances = xs.map((x, i) =>
    Math.hypot(plot.toPixelX(x) - pixelX, plot.toPixelY(ys[i]) - pixelY),
  );
  const minDistance = Math.min(...distances);
  return minDistance < plot.rem ? distances.indexOf(minDistance) : null;
}

function bindOutputPointer() {
  let lastPoint = null; // the last drawn point, in pixels

  function handlePointer({ type, buttons, offsetX: x, offsetY: y }) {
    const plot = state.outputPlot;
    if (buttons !== 1 || !plot || !isDrawingMode()) return;
    // Dragging adds a point every rem. A touch keeps sending events outside of the canvas.
    const isInside = x >= 0 && x <= plot.width && y >= 0 && y <= plot.height;
    const hasMoved = lastPoint && Math.hypot(x - lastPoint.x, y - lastPoint.y) > plot.rem;
    if (type === "pointermove" && !(isInside && hasMoved)) return;
    lastPoint = { x, y };
    addPoint(plot.toDataPoint(x, y), type === "pointermove");
  }

  $("#output").onclick = ({ offsetX, offsetY }) => {
    const row = isDrawingMode() ? null : findRowAt(state.outputPlot, offsetX, offsetY);
    if (row !== null) openStepper(row);
  };
  $("#output").onpointerdown = handlePointer;
  $("#output").onpointermove = handlePointer;
}

function bindOutputKeyboard() {
  $("#output").onkeydown = (event) => {
    const direction = CURSOR_DIRECTIONS[event.key];
    if (!direction || !isDrawingMode()) return;
    event.preventDefault();
    state.keyboardCursor = (state.keyboardCursor ?? [0, 0]).map((coordinate, axisIndex) =>
      clamp(coordinate + direction[axisIndex] * CURSOR_STEP, -CURSOR_LIMIT, CURSOR_LIMIT),
    );
    if (event.key === "Enter") addPoint(state.keyboardCursor);
    scheduleRender();
  };
  $("#output").onblur = () => {
    state.keyboardCursor = null;
    scheduleRender();
  };
}
