// The measurements of layout_checks.py. A label is {text, element, corners}, in viewport pixels.

const TOLERANCE_PIXELS = 1;
// A text box includes leading above and below the glyphs, in which two labels may overlap.
const LEADING_FRACTION = 0.18;

function getCorners({ x, y, width, height }, matrix = new DOMMatrix()) {
  const top = y + LEADING_FRACTION * height;
  const bottom = y + (1 - LEADING_FRACTION) * height;
  const corners = [[x, top], [x + width, top], [x + width, bottom], [x, bottom]];
  return corners.map((corner) => new DOMPoint(...corner).matrixTransform(matrix));
}

function getLabels(root) {
  const labels = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const element = node.parentElement;
    const text = node.textContent.trim();
    const isVisible = element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    // Plotly measures text in an off-screen element.
    if (!text || !isVisible || element.closest("#js-plotly-tester")) continue;
    if (element instanceof SVGElement) {
      const corners = getCorners(element.getBBox(), element.getScreenCTM());
      labels.push({ text, element, corners });
    } else {
      const range = document.createRange();
      range.selectNode(node);
      for (const box of range.getClientRects()) {
        if (box.width) labels.push({ text, element, corners: getCorners(box) });
      }
    }
  }
  return labels;
}

function getAncestors(element) {
  return element ? [element, ...getAncestors(element.parentElement)] : [];
}

/** Returns the element within which labels must not overlap: an overlay or a scroller. */
function getLayer(element) {
  return getAncestors(element).find((ancestor) => {
    const { position, overflowX } = getComputedStyle(ancestor);
    return ["fixed", "sticky"].includes(position) || ["auto", "scroll"].includes(overflowX);
  });
}

/** Tests two rectangles, which may be rotated, with the separating axis theorem. */
function isOverlapping(first, second) {
  return [first, second].every(([a, b, c]) =>
    [Math.atan2(b.y - a.y, b.x - a.x), Math.atan2(c.y - b.y, c.x - b.x)].every((angle) => {
      const project = ({ x, y }) => x * Math.cos(angle) + y * Math.sin(angle);
      const [u, v] = [first.map(project), second.map(project)];
      const low = Math.max(Math.min(...u), Math.min(...v));
      const high = Math.min(Math.max(...u), Math.max(...v));
      return high - low > TOLERANCE_PIXELS;
    }),
  );
}

function findOverlappingLabels(root) {
  // The parts of one formula or one SVG text, such as subscripts, may overlap by design.
  const getUnit = ({ element }) => element.closest("math, text") ?? {};
  const layers = Map.groupBy(getLabels(root), ({ element }) => getLayer(element));
  const overlaps = [];
  for (const labels of layers.values()) {
    for (const label of labels) {
      label.top = Math.min(...label.corners.map(({ y }) => y));
      label.bottom = Math.max(...label.corners.map(({ y }) => y));
    }
    labels.sort((first, second) => first.top - second.top);
    for (const [index, label] of labels.entries()) {
      for (let next = index + 1; labels[next]?.top < label.bottom; next++) {
        const other = labels[next];
        if (isOverlapping(label.corners, other.corners) && getUnit(label) !== getUnit(other)) {
          overlaps.push([label.text, other.text]);
        }
      }
    }
  }
  return overlaps;
}

/** Returns the box that `element` clips its content to, or null. */
function getClipBox(element) {
  const { overflowX, clipPath } = getComputedStyle(element);
  const clipId = /#([^")]+)/.exec(clipPath)?.[1];
  const clipRect = clipId && document.getElementById(clipId)?.querySelector("rect");
  if (clipRect) {
    const { x, y, width, height } = clipRect;
    const { e: left, f: top } = element.getScreenCTM();
    const [dx, dy] = [x.baseVal.value, y.baseVal.value];
    return new DOMRect(left + dx, top + dy, width.baseVal.value, height.baseVal.value);
  }
  const isClipping = ["hidden", "clip"].includes(overflowX) || element.tagName === "svg";
  return isClipping ? element.getBoundingClientRect() : null;
}

function isClipped({ element, corners }) {
  const isOutside = (box) =>
    corners.some(
      ({ x, y }) =>
        Math.max(box.left - x, x - box.right, box.top - y, y - box.bottom) > TOLERANCE_PIXELS,
    );
  for (const ancestor of getAncestors(element)) {
    // The reader can scroll to a label in a scroller.
    if (["auto", "scroll"].includes(getComputedStyle(ancestor).overflowX)) return false;
    const box = getClipBox(ancestor);
    if (box && isOutside(box)) return true;
  }
  return corners.some(({ x }) => x + scrollX < -TOLERANCE_PIXELS);
}

function findClippedLabels(root) {
  return getLabels(root).filter(isClipped).map(({ text }) => text);
}
