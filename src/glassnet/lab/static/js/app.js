// The page's state, its connection to the server, and the loop that trains and renders.

import { Connection } from "./connection.js";
import { drawDiagram } from "./diagram.js";
import { $, $$, setOptions } from "./dom.js";
import { renderExperiments } from "./experiments.js";
import { renderGalleries } from "./galleries.js";
import { renderLayers } from "./layers.js";
import { hideMessage, showMessage } from "./message.js";
import { renderPanels } from "./panels.js";
import {
  drawHiddenSpace,
  drawLandscape,
  drawLossCurves,
  drawOutput,
  drawPresetThumbnail,
  getPointCoordinates,
} from "./plots.js";
import { describeLoss, loadBackup, saveBackup } from "./recovery.js";
import { formatUrlFragment, parseUrlSettings, renderSettings } from "./settings.js";
import { renderStepper } from "./stepper.js";

const UNLIMITED_EPOCHS = 1e9; // the server stops at the end of its time slice
const EXPERIMENT_STEP_SECONDS = 4; // at most, if the engine keeps up

/** The user's selections, which every request carries. Mirrors `ViewState` in frames.py. */
export const view = {
  plotted_columns: [],
  first_neurons: {},
  hidden_layer: 0,
  weight_addresses: [],
  compares_optimizers: false,
  stepper_row: null,
  is_playing: false,
};

/** The latest value of every part of a frame. The server omits parts that need no update. */
export const frame = {};

/** State that only the page has. */
export const state = {
  handshake: {},
  hiddenLayerSizes: [], // includes changes that the server has not confirmed yet
  rejectedUpload: null, // {files, reading}, kept for another attempt with other reading settings
  stageIndex: 0, // of the stepper
  keyboardCursor: null, // [x, y] in the output plot, for drawing with the keyboard
  hitTargets: [], // from the last `drawDiagram`
  outputPlot: null, // from the last `drawOutput`
};

export const connection = new Connection(view, {
  onHandshake: handleHandshake,
  onFrame: handleFrame,
  onDisconnect: handleDisconnect,
  onSlowChange: (isSlow) => ($("#busy-notice").hidden = !isSlow),
});

let needsRender = false;
let renderedFrame = {};
let trainingClockMs = 0; // all epochs that were due up to this time have been requested
let stopEpoch = null; // set during an experiment's step
let lostBackup = null; // set from the handshake of a replacement session until its first frame

/** Request the epochs that are due and render any new frame, on every animation frame. */
export function runAnimationLoop() {
  requestAnimationFrame(runAnimationLoop);
  requestDueEpochs();
  if (needsRender) renderFrame();
}

/** Render the current frame again, if there is one, on the next animation frame. */
export function scheduleRender() {
  needsRender = Boolean(frame.scene);
}

/** Start or pause the training. Starting closes the stepper. */
export function setPlaying(isPlaying) {
  view.is_playing = isPlaying;
  stopEpoch = null;
  $("#play").textContent = isPlaying ? "❚❚ Pause" : "▶ Play";
  $("#play").classList.remove("pulsing");
  if (isPlaying) {
    view.stepper_row = null;
    // Make the first epoch due immediately.
    trainingClockMs = performance.now() - 1000 / getEpochsPerSecond();
    dismissMessage();
  } else {
    connection.requestFrame();
  }
}

/** Send a command that the user gave, which makes the current message obsolete. */
export function runCommand(name, args, continuesGesture) {
  dismissMessage();
  connection.sendCommand(name, args, continuesGesture);
}

/** Hide the message, and forget the files that it rejected. A lost connection stays on show. */
export function dismissMessage() {
  if ($("main").inert) return;
  hideMessage();
  state.rejectedUpload = null;
  scheduleRender();
}

/** Send `changes`, a subset of the settings, to the server. */
export function updateSettings(changes, continuesGesture) {
  state.hiddenLayerSizes = changes.hidden ?? state.hiddenLayerSizes;
  runCommand("update_settings", changes, continuesGesture);
}

/** Assign `changes` to `view`, and request a frame that reflects them. */
export function updateView(changes) {
  Object.assign(view, changes);
  connection.requestFrame();
}

function handleHandshake(handshake) {
  state.handshake = handshake;
  const activationOptions = handshake.activations.map((name) => [name, name.replace("_", " ")]);
  setOptions($("[name=activation]"), activationOptions, "tanh");
  for (const link of $$("a[data-filename]")) {
    link.href = `download/${link.dataset.filename}?tab=${connection.tabId}`;
  }
  for (const [name, thumbnail] of Object.entries(handshake.thumbnails)) {
    drawPresetThumbnail($(`[name=data][value=${name}] + canvas`), thumbnail);
  }
  $("main").inert = false;
  hideMessage();

  lostBackup = handshake.is_resumed ? null : loadBackup();
  if (lostBackup?.drawnPoints.length) {
    connection.sendCommand("add_points", { points: lostBackup.drawnPoints });
  }
  // The address that a restarted server prints has no fragment.
  const url = location.hash || !lostBackup ? location.href : lostBackup.url;
  connection.sendCommand("open_link", { settings: parseUrlSettings(url) }, true);
}

function handleFrame(partialFrame) {
  Object.assign(frame, partialFrame);
  needsRender = true;
  let { messages } = frame;
  if (lostBackup && !frame.stale) {
    // The server's request for a table is redundant if the page can name the file.
    const others = messages.filter((message) => message.is_error || !lostBackup.fileNames.length);
    messages = [{ text: describeLoss(lostBackup, frame) }, ...others];
    lostBackup = null;
  }
  const isError = messages.some((message) => message.is_error);
  if (messages.length) showMessage(messages.map(({ text }) => text).join(" "), { isError });
  const isFinished = stopEpoch && !frame.stale && frame.epoch >= stopEpoch;
  if (view.is_playing && (isError || isFinished)) setPlaying(false);
  // Request before rendering, so that the server trains while this frame is drawn.
  requestDueEpochs();
}

function handleDisconnect({ reason, isUnauthorized }) {
  if (!$("main").inert) saveBackup(frame);
  $("main").inert = true;
  if (!isUnauthorized) {
    showMessage(reason || "The lab's server cannot be reached. Trying again…", { isError: true });
    return;
  }
  setPlaying(false);
  const cause = connection.tabId
    ? "The lab's server was restarted, and has a new token."
    : "The lab needs its token, so that other users of this computer cannot see your files.";
  const remedy = "Paste the address that glassnet lab printed. The settings will be kept.";
  showMessage(`${cause} ${remedy}`, { asksForToken: true });
}

function getEpochsPerSecond() {
  const speed = Number($("#speed").value) || Infinity; // the option "0" is full speed
  return Math.max(speed, Math.ceil(stopEpoch / EXPERIMENT_STEP_SECONDS));
}

function requestDueEpochs() {
  if (!view.is_playing || !connection.isIdle || document.hidden) return;
  if (stopEpoch && frame.stale) return; // its epoch may be that of the previous run
  const epochsPerSecond = getEpochsPerSecond();
  const now = performance.now();
  let epochCount = UNLIMITED_EPOCHS;
  if (epochsPerSecond === Infinity) {
    trainingClockMs = now;
  } else {
    const msPerEpoch = 1000 / epochsPerSecond;
    const dueEpochs = Math.floor((now - trainingClockMs) / msPerEpoch);
    if (dueEpochs < 1) return;
    trainingClockMs = Math.max(trainingClockMs + dueEpochs * msPerEpoch, now - msPerEpoch);
    // After a stall, catch up by at most one second's epochs.
    epochCount = Math.min(dueEpochs, epochsPerSecond);
  }
  if (stopEpoch) epochCount = Math.min(epochCount, stopEpoch - frame.epoch);
  connection.sendCommand("train_epochs", { max_epochs: epochCount });
}

function startExperimentStep(index, epochs) {
  runCommand("start_experiment_step", { index });
  setPlaying(true);
  stopEpoch = epochs;
}

function resizeLayer(layerIndex, getNewSize) {
  const sizes = state.hiddenLayerSizes;
  const newSize = Math.max(1, getNewSize(sizes[layerIndex - 1]));
  updateSettings({ hidden: sizes.with(layerIndex - 1, newSize) });
}

function showNextNeurons(layerIndex) {
  // Past the end of the layer, the server wraps around to 0.
  const layer = frame.network.layers[layerIndex];
  const firstNeuron = layer.first_neuron + layer.visible_count;
  updateView({ first_neurons: { ...view.first_neurons, [layerIndex]: firstNeuron } });
}

function renderFrame() {
  needsRender = false;
  // The HTML comes first, because it determines the sizes of the canvases.
  // A stale frame would revert the controls that the user has just changed.
  if (!frame.stale) syncControls();
  const stage = renderStepper(frame.stepper, state.stageIndex);
  state.stageIndex = stage?.index ?? 0;
  renderExperiments(state.handshake.experiments, frame.settings.experiment, startExperimentStep);
  renderPanels(frame);
  renderGalleries(frame, {
    onPinClick: (index) => runCommand("remove_pin", { index }),
    onMinimumClick: (index) => runCommand("load_minimum", { index }),
  });
  renderLayers(frame, stage, state.handshake.limits, {
    onResize: resizeLayer,
    onNextPage: showNextNeurons,
  });

  state.outputPlot = drawOutput($("#output"), frame, getHighlightedPoint());
  drawLossCurves($("#losses"), frame);
  // During training, the server updates these two less often than it sends frames.
  if (!view.is_playing || renderedFrame.hidden_space !== frame.hidden_space) {
    drawHiddenSpace($("#hidden-space"), frame);
  }
  if (!view.is_playing || renderedFrame.landscape !== frame.landscape) {
    drawLandscape($("#landscape"), frame);
  }
  state.hitTargets = drawDiagram($("#diagram canvas"), frame, stage);
  renderedFrame = { ...frame };
  document.dispatchEvent(new CustomEvent("framerendered", { detail: frame }));
}

/** Update the settings controls, the timeline slider and the URL from the frame. */
function syncControls() {
  renderSettings(frame, state.handshake.limits, state.rejectedUpload?.reading);
  state.hiddenLayerSizes = frame.settings.hidden;
  if (frame.stepper && view.stepper_row === -1) view.stepper_row = frame.stepper.row;
  $("#timeline").max = frame.timeline.length - 1;
  $("#timeline").value = frame.timeline.findLastIndex(([epoch]) => epoch <= frame.epoch);
  // Without a connection, the URL may hold a new link, which the next handshake opens.
  const fragment = formatUrlFragment(
    frame.pending_settings ?? frame.settings,
    state.handshake.table_fields,
  );
  if (location.hash !== fragment && !$("main").inert) history.replaceState(null, "", fragment);
}

function getHighlightedPoint() {
  const { scene, stepper } = frame;
  if (!stepper) return state.keyboardCursor;
  return getPointCoordinates(scene, scene.train).map((values) => values[stepper.row]);
}
