// Draws each figure when it nears the viewport, and again when its width or its variant changes.

const DEFAULT_PANEL_WIDTH = 300;
const IMAGE_WIDTH = 1100;
const PANEL_GAP = 16;
const RESIZE_DELAY_MILLISECONDS = 150;
const MAX_LEGEND_LINES = 8; // a longer legend starts collapsed
const LEGEND_CHARACTER_WIDTH = 8;

function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

function readChart(chartIndex) {
  return JSON.parse(document.getElementById(`chart${chartIndex}`).textContent);
}

/** Returns `traces`, which have these indices in their chart, as they are in `frame`, if any. */
function applyFrame(traces, traceIndices, frame) {
  const getChanges = (index) => frame?.data[frame.traces.indexOf(traceIndices[index])];
  return traces.map((trace, index) => ({ ...trace, ...getChanges(index) }));
}

/** Returns `content` with the `titles` of a panel around it: {top, x, y}, each optional. */
function addTitles(content, titles) {
  const labels = Object.entries(titles)
    .filter(([, text]) => text)
    .map(([position, text]) => createElement("div", `title-${position}`, decodeLabel(text)));
  return createElement("div", "titled", content, ...labels);
}

function createLegend({ data, layout }, width) {
  const entries = data
    .filter(({ showlegend, name }) => showlegend && name)
    .map(({ name, mode, line, marker }) => {
      const isLine = mode.includes("lines");
      const swatch = createElement("i", isLine ? `line ${line.dash ?? ""}` : "marker");
      swatch.style.color = line?.color ?? marker.color;
      return createElement("span", "", swatch, decodeLabel(name));
    });
  const title = layout.legend?.title?.text;
  const heading = title ? createElement("b", "", decodeLabel(title)) : "";
  const list = createElement("div", "entries", heading, ...entries);
  if (list.textContent.length * LEGEND_CHARACTER_WIDTH < MAX_LEGEND_LINES * width) return list;
  const summary = createElement("summary", "", `Legend of ${entries.length} colors`);
  return createElement("details", "", summary, list);
}

/** Returns the number of columns of at least `minWidth` pixels that fills the rows most evenly. */
function countColumns(panelCount, width, minWidth) {
  const maxColumns = Math.max(1, Math.floor((width + PANEL_GAP) / (minWidth + PANEL_GAP)));
  return Math.ceil(panelCount / Math.ceil(panelCount / maxColumns));
}

/** One `<figure>`. While its plots are complete, it has the attribute `data-rendered-chart`. */
class FigureView {
  #panels = [];
  #frames = [];
  #frameMilliseconds = 0;
  #playbackTimer = null;
  #pendingWork = Promise.resolve();
  #resizeTimer = null;
  #layout = {}; // the chartIndex and the width that the panels were created for
  #wasReached = false; // whether it has been near the viewport
  #config = {
    displaylogo: false,
    scrollZoom: false,
    modeBarButtons: [
      [{ name: "Download as PNG", icon: Plotly.Icons.camera, click: () => this.#downloadImage() }],
    ],
  };

  constructor(figure) {
    this.figure = figure;
    this.slider = figure.querySelector(".playback input");
    this.playButton = figure.querySelector(".playback button");
    this.slider.addEventListener("input", () => {
      this.#pause();
      this.#enqueue(() => this.#drawFrame());
    });
    this.playButton.addEventListener("click", () => this.#togglePlayback());
    for (const button of figure.querySelectorAll(".variant-buttons button")) {
      button.addEventListener("click", () => {
        for (const sibling of button.parentNode.children) sibling.ariaPressed = sibling === button;
        this.#render();
      });
    }
    new ResizeObserver(() => this.#handleResize()).observe(figure);
    const handleIntersection = (entries, observer) => {
      if (!entries.at(-1).isIntersecting) return;
      observer.disconnect();
      this.#wasReached = true;
      this.#render();
    };
    new IntersectionObserver(handleIntersection, { rootMargin: "600px" }).observe(figure);
    this.#render();
  }

  #handleResize() {
    if (this.figure.clientWidth === this.#layout.width) return;
    delete this.figure.dataset.renderedChart;
    clearTimeout(this.#resizeTimer);
    this.#resizeTimer = setTimeout(() => this.#render(), RESIZE_DELAY_MILLISECONDS);
  }

  /** Runs `task` after the earlier ones, because Plotly draws asynchronously. */
  #enqueue(task) {
    this.#pendingWork = this.#pendingWork.then(task).catch(reportError);
    return this.#pendingWork;
  }

  /** Lays out the selected variant. Once the reader has reached it, also draws it. */
  #render() {
    this.#pause();
    delete this.figure.dataset.renderedChart;
    this.#enqueue(async () => {
      const variant = this.#getSelectedVariant();
      const layout = { chartIndex: variant.chartIndex, width: this.figure.clientWidth };
      if (JSON.stringify(layout) !== JSON.stringify(this.#layout)) this.#layOut(variant);
      this.#layout = layout;
      if (!this.#wasReached) return;
      if (!this.#panels[0].plot.data) await this.#drawFrame();
      this.figure.dataset.renderedChart = variant.chartIndex;
    });
  }

  #getSelectedVariant() {
    const pressedButtons = this.figure.querySelectorAll("[aria-pressed=true]");
    const pressedLabels = Array.from(pressedButtons, (button) => button.textContent);
    const variants = JSON.parse(this.figure.dataset.variants);
    return variants.find(({ labels }) => labels.every((label, i) => label === pressedLabels[i]));
  }

  /** Creates the text of `variant` and an empty plot of the final size for each panel. */
  #layOut({ chartIndex, title, caption, provenance }) {
    const select = (selector) => this.figure.querySelector(selector);
    const container = select(".plots");
    let spec = readChart(chartIndex);
    const { minDiagramWidth, panelWidth, frameMilliseconds } = spec.layout.meta;
    if (container.clientWidth < minDiagramWidth) spec = transposeDiagram(spec);
    select("h3").textContent = title;
    select(".caption").textContent = caption;
    select(".provenance").textContent = provenance;
    select(".legend").replaceChildren(createLegend(spec, container.clientWidth));

    this.#frames = spec.frames ?? [];
    this.#frameMilliseconds = frameMilliseconds;
    select(".playback").hidden = !this.#frames.length;
    this.slider.max = this.#frames.length - 1;
    this.slider.value = this.slider.max;

    for (const { plot } of this.#panels) Plotly.purge(plot);
    const panels = splitIntoPanels(spec);
    // A title that all panels share is shown once.
    const sharedTitles = {};
    for (const letter of "xy") {
      const titles = new Set(panels.map((panel) => panel.titles[letter]));
      if (titles.size === 1) [sharedTitles[letter]] = titles;
    }
    const plots = panels.map(() => createElement("div", "plot"));
    const cells = panels.map(({ titles: { top, x, y } }, index) =>
      addTitles(plots[index], { top, x: !sharedTitles.x && x, y: !sharedTitles.y && y }),
    );
    const grid = createElement("div", "panel-grid", ...cells);
    const minWidth = panelWidth ?? DEFAULT_PANEL_WIDTH;
    const columnCount = countColumns(panels.length, container.clientWidth, minWidth);
    grid.style.setProperty("--columns", columnCount);
    container.replaceChildren(addTitles(grid, sharedTitles));

    // The height of a plot determines how its y title wraps, and so its width.
    for (const [index, plot] of plots.entries()) {
      plot.style.height = `${panels[index].layout.height}px`;
    }
    for (const title of container.querySelectorAll(".title-y")) {
      title.style.maxHeight = `${title.parentNode.firstChild.offsetHeight}px`;
    }
    this.#panels = panels.map((panel, index) => {
      const plot = plots[index];
      const fitted = fitPanel(panel, plot.clientWidth);
      plot.style.height = `${fitted.layout.height}px`;
      return { ...panel, ...fitted, plot };
    });
  }

  /** Draws the frame that the slider selects. */
  async #drawFrame() {
    const frame = this.#frames[this.slider.value];
    this.figure.querySelector(".playback output").value = frame ? `epoch ${frame.name}` : "";
    for (const { plot, data, layout, traceIndices } of this.#panels) {
      layout.width = plot.clientWidth;
      await Plotly.react(plot, applyFrame(data, traceIndices, frame), layout, this.#config);
    }
  }

  /** Saves the current frame as one image. The panels lack their titles, so it is drawn anew. */
  #downloadImage() {
    const { data, layout, frames } = readChart(this.#layout.chartIndex);
    const { sliders, updatemenus, ...staticLayout } = layout;
    const traces = applyFrame(data, [...data.keys()], frames?.[this.slider.value]);
    const options = { width: IMAGE_WIDTH, height: layout.height, filename: "chart" };
    Plotly.downloadImage({ data: traces, layout: staticLayout }, options);
  }

  #togglePlayback() {
    if (this.#playbackTimer) return this.#pause();
    this.playButton.textContent = "Pause";
    const isAtEnd = () => this.slider.value === this.slider.max;
    const scheduleFrame = (frameIndex, delay) => {
      const timer = setTimeout(async () => {
        this.slider.value = frameIndex;
        await this.#enqueue(() => this.#drawFrame());
        if (this.#playbackTimer !== timer) return;
        if (isAtEnd()) this.#pause();
        else scheduleFrame(frameIndex + 1, this.#frameMilliseconds);
      }, delay);
      this.#playbackTimer = timer;
    };
    scheduleFrame(isAtEnd() ? 0 : this.slider.valueAsNumber + 1, 0);
  }

  #pause() {
    clearTimeout(this.#playbackTimer);
    this.#playbackTimer = null;
    this.playButton.textContent = "▶ Play";
  }
}

for (const figure of document.querySelectorAll("figure[data-variants]")) new FigureView(figure);
