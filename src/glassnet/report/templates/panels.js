// Adapts a Plotly figure to the width of the page. No function here modifies its arguments.
//
// Plotly neither wraps text nor reflows subplots. So each subplot becomes a plot of its own, called
// a panel, and page.js lays out the panels, the titles and the legend as HTML.

const TICK_FONT = { family: "system-ui, sans-serif", size: 12 };
const WORD_BOUNDARY = /(?<=[ _…])/;
const LINE_HEIGHT = 16;
const NUMBER_LABEL_WIDTH = 40; // unless the range shows that more is needed
const TICK_PADDING = 10;
const MIN_TICK_COUNT = 3;
const MAX_TICK_COUNT = 12;
const COLOR_BAR_WIDTH = 80;
const MAX_ROTATED_LABEL_WIDTH = 150;
const MIN_CELL_WIDTH = 14; // of a heatmap cell that has text
const TRANSPOSED_NODE_SIZE = 22;
const SCENE_WIDTH = 640; // in a narrower 3D plot, the camera moves back

const measuringContext = document.createElement("canvas").getContext("2d");
measuringContext.font = `${TICK_FONT.size}px ${TICK_FONT.family}`;

/** Converts the escaped text of a Plotly label to plain text. */
function decodeLabel(label) {
  const markup = label.replaceAll("<br>", " ");
  return new DOMParser().parseFromString(markup, "text/html").body.textContent;
}

function measureText(text) {
  return measuringContext.measureText(text.trim()).width;
}

function estimateNumberWidth({ range = [] }) {
  const widths = range.filter(Number.isFinite).map((end) => measureText(end.toFixed(0)) * 1.2);
  return Math.min(Math.max(NUMBER_LABEL_WIDTH, ...widths), 2 * NUMBER_LABEL_WIDTH);
}

/** Splits `text` at word boundaries, and within any word wider than `maxWidth`. */
function wrapText(text, maxWidth) {
  const words = text.split(WORD_BOUNDARY);
  const pieces = words.flatMap((word) => (measureText(word) > maxWidth ? [...word] : [word]));
  const lines = [pieces.shift()];
  for (const piece of pieces) {
    if (measureText(lines.at(-1) + piece) > maxWidth) lines.push(piece);
    else lines[lines.length - 1] += piece;
  }
  return lines.map((line) => line.trim());
}

/** Returns `axis` with its tick labels wrapped, and the size in pixels of the largest label. */
function wrapTickLabels(axis, maxWidth) {
  const labels = axis.ticktext.map((label) => wrapText(decodeLabel(label), maxWidth));
  const escapeLine = (line) => line.replace(/[&<>$%]/g, (char) => `&#${char.charCodeAt(0)};`);
  const ticktext = labels.map((lines) => lines.map(escapeLine).join("<br>"));
  return {
    axis: { ...axis, ticktext, tickfont: TICK_FONT, ticklabeloverflow: "allow" },
    width: Math.max(...labels.flat().map(measureText)),
    height: LINE_HEIGHT * Math.max(...labels.map((lines) => lines.length)),
  };
}

/** Returns the smallest distance between two ticks, as a fraction of the length of `axis`. */
function getTickSpacing({ tickvals, range }) {
  if (!range || tickvals.length < 2) return 1 / tickvals.length;
  const gaps = tickvals.slice(1).map((value, index) => Math.abs(value - tickvals[index]));
  return Math.min(...gaps) / Math.abs(range[1] - range[0]);
}

/** Fits the labels of an x axis into `spacing` pixels each: wrapped, else rotated, else thinned. */
function fitHorizontalAxis(axis, spacing) {
  const words = axis.ticktext.flatMap((label) => decodeLabel(label).split(WORD_BOUNDARY));
  const upright = wrapTickLabels(axis, spacing - 6);
  if (words.every((word) => measureText(word) <= spacing - 6)) {
    return { axis: { ...upright.axis, tickangle: 0 }, depth: upright.height };
  }
  let rotated = wrapTickLabels(axis, MAX_ROTATED_LABEL_WIDTH);
  if (rotated.height > spacing) rotated = wrapTickLabels(axis, Infinity);
  const step = Math.ceil((rotated.height - 3) / spacing);
  const ticktext = rotated.axis.ticktext.map((label, index) => (index % step ? "" : label));
  return { axis: { ...rotated.axis, ticktext, tickangle: -90 }, depth: rotated.width };
}

function fitScene({ data, layout }, width) {
  const distance = Math.max(1, (SCENE_WIDTH / width) ** 0.55);
  const { camera } = layout.scene;
  const eye = Object.fromEntries(Object.entries(camera.eye).map(([k, v]) => [k, distance * v]));
  const scene = { ...layout.scene, camera: { ...camera, eye } };
  return { data, layout: { ...layout, scene, height: Math.min(layout.height, width) } };
}

/** Returns the data and layout of `panel` for a plot of `width` pixels. */
function fitPanel(panel, width) {
  if (panel.layout.scene) return fitScene(panel, width);
  const layout = { ...panel.layout };
  const isDiagram = Boolean(layout.xaxis2 ?? layout.yaxis2);
  const hasColorBar = panel.data.some((trace) => trace.colorbar);
  let areaWidth = width - layout.margin.l - layout.margin.r - (hasColorBar ? COLOR_BAR_WIDTH : 0);
  let areaHeight = 0; // the least that separates the labels of the y axis
  for (const key of ["yaxis", "yaxis2"].filter((key) => layout[key])) {
    if (!layout[key].ticktext) {
      areaWidth -= estimateNumberWidth(layout[key]) + TICK_PADDING;
      continue;
    }
    const labels = wrapTickLabels(layout[key], Math.max(60, (isDiagram ? 0.17 : 0.42) * width));
    layout[key] = labels.axis;
    areaWidth -= labels.width;
    areaHeight = Math.max(areaHeight, (labels.height + 3) / getTickSpacing(labels.axis));
  }

  const maxTickCount = areaWidth / (estimateNumberWidth(layout.xaxis) + TICK_PADDING);
  const nticks = Math.min(Math.max(Math.floor(maxTickCount), MIN_TICK_COUNT), MAX_TICK_COUNT);
  layout.xaxis = { nticks, ...layout.xaxis };
  let { data } = panel;
  let labelDepth = 0;
  for (const key of ["xaxis", "xaxis2"].filter((key) => layout[key]?.ticktext)) {
    const spacing = areaWidth * getTickSpacing(layout[key]);
    const { axis, depth } = fitHorizontalAxis(layout[key], spacing);
    layout[key] = axis;
    labelDepth += depth;
    if (spacing < MIN_CELL_WIDTH) data = data.map(({ texttemplate, ...trace }) => trace);
  }
  const height = isDiagram ? layout.height : Math.min(layout.height, Math.max(width, 260));
  const baseHeight = Math.max(height - LINE_HEIGHT, areaHeight + 3 * LINE_HEIGHT);
  layout.height = Math.ceil(baseHeight + Math.max(labelDepth, LINE_HEIGHT));
  return { data, layout };
}

/** Returns the network diagram `spec` with its layers from top to bottom, without edge labels. */
function transposeDiagram(spec) {
  const transposeTrace = ({ x, y, xaxis, yaxis, textposition, ...trace }) => ({
    ...trace,
    ...(x && { x: y, y: x }),
    ...(yaxis && { xaxis: yaxis.replace("y", "x") }),
    ...(textposition && { visible: false }), // the edge labels
    ...(trace.marker && { marker: { ...trace.marker, size: TRANSPOSED_NODE_SIZE } }),
  });
  const { xaxis, yaxis, yaxis2, ...layout } = spec.layout;
  const reverseAxis = (axis) => ({ ...axis, range: axis.range.toReversed() });
  return {
    data: spec.data.map(transposeTrace),
    frames: spec.frames?.map((frame) => ({ ...frame, data: frame.data.map(transposeTrace) })),
    layout: {
      ...layout,
      xaxis: { ...reverseAxis(yaxis), side: "top" },
      xaxis2: { ...reverseAxis(yaxis2), side: "bottom", overlaying: "x" },
      yaxis: { ...reverseAxis(xaxis), side: "left" },
      height: 200 + 90 * xaxis.tickvals.length,
    },
  };
}

/** Returns the subplot of `spec` whose axes are named with `suffix`, as a panel. */
function extractPanel(spec, suffix, isOnlyPanel) {
  const isInPanel = (axisName = "x") => isOnlyPanel || axisName.split(" ")[0] === `x${suffix}`;
  const removeSuffix = (reference) => reference?.replace(/\d+/, "");
  const selectItems = (items = []) =>
    items
      .filter(({ xref }) => isInPanel(xref))
      .map((item) => ({ ...item, xref: removeSuffix(item.xref), yref: removeSuffix(item.yref) }));

  const { sliders, updatemenus, meta, ...layout } = spec.layout;
  const annotations = selectItems(layout.annotations);
  const titles = { top: annotations.find(({ name }) => name === "title")?.text };
  for (const key of Object.keys(layout)) {
    if (!isOnlyPanel && /^[xy]axis/.test(key)) delete layout[key];
  }
  for (const letter of layout.scene ? "" : "xy") {
    const { title, domain, anchor, ...axis } = spec.layout[`${letter}axis${suffix}`] ?? {};
    // `meta` holds the title of an axis whose labels a notebook shows only on a neighbor.
    titles[letter] = title?.text || meta?.sharedTitles?.[letter];
    layout[`${letter}axis`] = { ...axis, showticklabels: true };
  }
  Object.assign(layout, {
    annotations: annotations.filter(({ name }) => name !== "title"),
    shapes: selectItems(layout.shapes),
    showlegend: false,
    margin: { l: 4, r: meta?.rightMargin ?? 12, t: 10, b: 4 },
    height: meta?.panelHeight ?? meta?.plotHeight ?? layout.height,
  });
  if (layout.coloraxis) layout.coloraxis = { ...layout.coloraxis, showscale: false };

  const traceIndices = [...spec.data.keys()].filter((index) => isInPanel(spec.data[index].xaxis));
  const data = traceIndices.map((index) => {
    const { xaxis, yaxis, ...trace } = spec.data[index];
    return isOnlyPanel ? spec.data[index] : trace;
  });
  if (data[0]?.colorbar) data[0] = { ...data[0], colorbar: { ...data[0].colorbar, x: 1.02 } };
  return { data, layout, titles, traceIndices };
}

/** Returns one panel per subplot: {data, layout, titles, traceIndices}. */
function splitIntoPanels(spec) {
  const suffixes = Object.keys(spec.layout)
    .filter((key) => key.startsWith("xaxis") && !spec.layout[key].overlaying)
    .map((key) => key.slice("xaxis".length));
  if (suffixes.length < 2) return [extractPanel(spec, "", true)];
  return suffixes.map((suffix) => extractPanel(spec, suffix, false));
}
