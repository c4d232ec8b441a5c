// Lists the page's problems of usability that the shared layout checks do not cover.
function findProblems() {
  const minPlotWidth = 150;
  const problems = [];
  const findVisible = (selector) =>
    [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
  const describe = (element) =>
    element.ariaLabel ?? (element.id || element.name || element.innerText);

  const controls = findVisible("a, button, input, select, summary");
  const boxes = controls.map((control) => control.getBoundingClientRect());
  controls.forEach((control, index) => {
    const explanation = control.title || control.ariaDescribedByElements?.[0].innerText;
    if (!explanation) problems.push(`no explanation: ${describe(control)}`);
    const a = boxes[index];
    const overlaps = (b) =>
      Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5 &&
      Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;
    if (boxes.slice(index + 1).some(overlaps)) problems.push(`overlaps: ${describe(control)}`);
  });
  const headerBottom = document.querySelector("header").getBoundingClientRect().bottom;
  if (headerBottom > document.querySelector("main").getBoundingClientRect().top + 0.5) {
    problems.push("the header covers the page");
  }

  for (const element of findVisible("main > *, #layers, #worked-example, #worked-example *")) {
    const isScroller =
      !element.closest("#worked-example") || getComputedStyle(element).overflowX === "auto";
    if (isScroller && element.scrollWidth > element.clientWidth + 1) {
      problems.push(`overflows sideways: ${element.id || element.className}`);
    }
  }
  for (const canvas of findVisible("figure canvas")) {
    if (canvas.clientWidth < minPlotWidth) problems.push(`too narrow: ${canvas.id}`);
    for (const ticks of canvas.parentElement.querySelectorAll(".x-ticks, .y-ticks")) {
      if (ticks.children.length < 2) problems.push(`fewer than two ticks: ${canvas.id}`);
    }
  }

  for (const formula of findVisible("math")) {
    const [first, second] = [...formula.children].map((token) => token.getBoundingClientRect());
    if (second.top >= first.bottom) problems.push("a formula has one token per line");
  }

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const { 0: word, index } of walker.currentNode.data.matchAll(/\p{L}{2,}/gu)) {
      const range = document.createRange();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      const lineTops = new Set([...range.getClientRects()].map(({ top }) => top));
      if (lineTops.size > 1) problems.push(`broken word: ${word}`);
    }
  }
  return problems;
}
