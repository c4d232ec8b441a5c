// The plots: output, loss curves, hidden space and cost landscape.

import { createLogAxis, renderAxes } from "./axes.js";
import { Plot, createImage, decodeBase64 } from "./canvas.js";
import {
  BLUE,
  MUTED_COLOR,
  OPTIMIZER_COLORS,
  ORANGE,
  PIN_COLORS,
  TEXT_COLOR,
  VERMILION,
  blendWithWhite,
  parseHexColor,
  sampleViridis,
} from "./colors.js";
import { formatWeightName } from "./numbers.js";

/**
 * Return the coordinates of rows in the output plot, as [xs, ys].
 * Over a single column, y is the target, or 0 if there are more than two classes.
 * @param {object} scene
 * @param {object} rows - `scene.train` or `scene.test`.
 */
export function getPointCoordinates(scene, { coordinates, targets }) {
  if (scene.axes.length === 2) return coordinates;
  return [coordinates[0], scene.classes.length > 2 ? targets.map(() => 0) : targets];
}

/**
 * Draw the rows and the network's predictions.
 * @param {HTMLCanvasElement} canvas
 * @param {object} frame
 * @param {?number[]} highlightedPoint - An [x, y] to circle.
 * @returns {Plot} For converting pointer positions to data coordinates.
 */
export function drawOutput(canvas, { scene, output }, highlightedPoint) {
  const [xAxis, yAxis] = scene.axes;
  const plot = createPlot(canvas, xAxis, yAxis ?? getOutputAxis(scene));
  // A heatmap goes below the points, and curves above them.
  if (!output.curves) plot.drawImage(createHeatmap(scene, output));
  plot.drawCachedLayer(scene, () => {
    const { train, test } = scene;
    if (test.targets.length) {
      drawPoints(plot, scene, getPointCoordinates(scene, test), test.targets, { isHollow: true });
    }
    drawPoints(plot, scene, getPointCoordinates(scene, train), train.targets);
  });
  if (output.curves) drawOutputCurves(plot, scene, output.curves);
  if (highlightedPoint) {
    const style = { radius: 0.65, fill: "transparent", stroke: TEXT_COLOR, lineWidth: 2.5 };
    plot.drawMarker(...highlightedPoint, style);
  }
  return plot;
}

/** Draw the predictions in `output` on `canvas`, without axes or rows. */
export function drawThumbnail(canvas, scene, output) {
  const plot = new Plot(canvas, scene.axes[0].range, (scene.axes[1] ?? getOutputAxis(scene)).range);
  if (output.curves) drawOutputCurves(plot, scene, output.curves);
  else plot.drawImage(createHeatmap(scene, output));
}

/** Draw a preset's rows on `canvas`, from its entry in the handshake's `thumbnails`. */
export function drawPresetThumbnail(canvas, { coordinates, targets, is_regression: isRegression }) {
  const [xs, ys] = coordinates;
  const plot = new Plot(canvas, getPaddedRange(xs, 0.14), getPaddedRange(ys, 0.14));
  const [min, max] = getPaddedRange(targets, 0);
  const radius = targets.length < 30 ? 0.22 : 0.11;
  targets.forEach((target, i) => {
    const fill = isRegression
      ? `rgb(${sampleViridis((target - min) / (max - min))})`
      : [BLUE, ORANGE][target];
    plot.drawMarker(xs[i], ys[i], { radius, fill, stroke: "transparent" });
  });
}

/** Draw the losses of the frame's run and pinned runs on `canvas`, on a log scale. */
export function drawLossCurves(canvas, { timeline, pins, epoch, scene }) {
  const series = pins.map((pin, i) => createLossSeries(pin.loss_curve, PIN_COLORS[i]));
  series.push(createLossSeries(timeline, TEXT_COLOR));
  const allEpochs = series.flatMap(({ epochs }) => epochs);
  const allLogLosses = series
    .flatMap(({ train, test }) => [...train, ...test])
    .filter((logLoss) => logLoss !== null);
  const firstEpoch = Math.min(...allEpochs);
  const xRange = [firstEpoch, Math.max(firstEpoch + 10, ...allEpochs)];
  const yAxis = { ...createLogAxis(allLogLosses), title: scene.loss_name };
  const plot = createPlot(canvas, { range: xRange }, yAxis);
  for (const { epochs, train, test, color } of series) {
    plot.drawLine(epochs, test, { color, lineWidth: 1.3, dash: [4, 3] });
    plot.drawLine(epochs, train, { color });
  }
  plot.drawLine([epoch, epoch], yAxis.range, { color: ORANGE });
}

/** Draw the training rows on `canvas`, with a hidden layer's activations as their coordinates. */
export function drawHiddenSpace(canvas, { scene, hidden_space: hiddenSpace }) {
  canvas.parentElement.hidden = !hiddenSpace;
  if (!hiddenSpace) return;
  const axisName = hiddenSpace.explained_variance === null ? "neuron" : "principal component";
  const axes = hiddenSpace.axis_ranges.map((range, i) => ({
    range,
    title: `${axisName} ${i + 1}`,
  }));
  const plot = createPlot(canvas, ...axes);
  plot.drawImage(createHeatmap(scene, hiddenSpace.heatmap));
  drawPoints(plot, scene, hiddenSpace.coordinates, scene.train.targets);
}

/** Draw the cost over two weights on `canvas`, with their trajectory and current values. */
export function drawLandscape(canvas, { landscape }) {
  const axes = landscape.axis_ranges.map((range, i) => ({
    range,
    title: `${landscape.names[i]} (${formatWeightName(landscape.addresses[i])})`,
  }));
  const plot = createPlot(canvas, ...axes);
  const intensities = decodeBase64(landscape.intensities);
  const resolution = Math.sqrt(intensities.length);
  const heatmap = createImage(resolution, 1, (i) => sampleViridis(intensities[i] / 255));
  // The outermost grid points lie on the ends of the axes, so half a cell is cropped per edge.
  plot.drawImage(heatmap, 0.5);
  plot.drawLine(...landscape.trajectory, { color: "white" });
  landscape.optimizer_paths.forEach(({ points: [xs, ys] }, i) => {
    const color = OPTIMIZER_COLORS[i];
    plot.drawLine(xs, ys, { color });
    xs.forEach((x, step) => plot.drawMarker(x, ys[step], { radius: 0.17, fill: color, stroke: color }));
  });
  plot.drawMarker(...landscape.values, { radius: 0.5, fill: VERMILION, lineWidth: 2 });
}

function createPlot(canvas, xAxis, yAxis) {
  renderAxes(canvas, xAxis, yAxis); // first, because the labels determine the size of the canvas
  return new Plot(canvas, xAxis.range, yAxis.range);
}

function getPaddedRange(values, paddingFraction) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  const padding = paddingFraction * (max - min || 1);
  return [min - padding, max + padding];
}

/** Return the y-axis of an output plot over a single column. */
function getOutputAxis(scene) {
  return { range: getPaddedRange(scene.output_range, 0.08), title: getOutputTitle(scene) };
}

function getOutputTitle(scene) {
  if (scene.classes.length === 0) return scene.target_name;
  return scene.classes.length === 2 ? `probability of ${scene.classes[1]}` : "probability";
}

function getTargetColor(scene, target) {
  if (scene.classes.length) return scene.class_colors[target];
  const [min, max] = scene.output_range;
  return `rgb(${sampleViridis((target - min) / (max - min))})`;
}

function createHeatmap(scene, heatmap) {
  const intensities = decodeBase64(heatmap.intensities);
  const classCount = scene.classes.length;
  const classColors = scene.class_colors.map(parseHexColor);
  return createImage(Math.sqrt(intensities.length), 1, (i) => {
    const fraction = intensities[i] / 255;
    if (classCount === 0) return blendWithWhite(sampleViridis(fraction), 0.7);
    // 0 when all classes are equally probable, and 1 when the predicted class is certain.
    const confidence = (fraction * classCount - 1) / (classCount - 1);
    return blendWithWhite(classColors[heatmap.class_indices[i]], 0.45 * confidence);
  });
}

function createLossSeries(lossCurve, color) {
  const toLog = (loss) => (loss === null ? null : Math.log10(Math.max(loss, 1e-7)));
  return {
    epochs: lossCurve.map(([epoch]) => epoch),
    train: lossCurve.map(([, trainLoss]) => toLog(trainLoss)),
    test: lossCurve.map(([, , testLoss]) => toLog(testLoss)),
    color,
  };
}

function drawPoints(plot, scene, [xs, ys], targets, { isHollow = false } = {}) {
  const radius = targets.length < 30 ? 0.42 : 0.22;
  xs.forEach((x, i) => {
    if (x === null || ys[i] === null) return;
    const color = getTargetColor(scene, targets[i]);
    if (isHollow)
      plot.drawMarker(x, ys[i], { radius, fill: "white", stroke: color, lineWidth: 1.6 });
    else plot.drawMarker(x, ys[i], { radius, fill: color });
  });
}

function drawOutputCurves(plot, scene, curves) {
  const [min, max] = scene.axes[0].range;
  const cellCount = curves[0].length;
  const xs = curves[0].map((_, i) => min + ((i + 0.5) * (max - min)) / cellCount);
  if (scene.classes.length > 2) {
    curves.forEach((ys, i) =>
      plot.drawLine(xs, ys, { color: scene.class_colors[i], lineWidth: 2.5 }),
    );
  } else if (scene.classes.length) {
    // The decision threshold, and the probability of the second class.
    plot.drawLine([min, max], [0.5, 0.5], { color: MUTED_COLOR, lineWidth: 1, dash: [5, 4] });
    plot.drawLine(xs, curves.at(-1), { color: TEXT_COLOR, lineWidth: 3 });
  } else {
    plot.drawLine(xs, curves.at(-1), { color: VERMILION, lineWidth: 3 });
  }
}
