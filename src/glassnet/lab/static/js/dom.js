// DOM helpers. Strings are always inserted as text, never as HTML.

const renderedKeys = new WeakMap(); // element -> the key that its children were created for
const inputsBeingEdited = new WeakSet();
let cachedRem = null; // reading it would recalculate the styles in the middle of a frame

addEventListener("resize", () => (cachedRem = null));
document.addEventListener("input", ({ target }) => {
  if (target.type !== "range") inputsBeingEdited.add(target);
});
document.addEventListener("change", ({ target }) => inputsBeingEdited.delete(target), {
  capture: true,
});
document.addEventListener("focusout", ({ target }) => inputsBeingEdited.delete(target));

/** Return the first element that matches `selector`. */
export const $ = (selector) => document.querySelector(selector);

/** Return an array of all elements that match `selector`. */
export const $$ = (selector) => [...document.querySelectorAll(selector)];

/**
 * Create an element.
 * @param {string} tagName
 * @param {object} properties - DOM properties to assign.
 * @param {...(Node|string)} children
 */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/**
 * Replace the children of `parent` only if `key` has changed, which preserves the focus.
 * @param {Element} parent
 * @param {*} key - Compared as JSON with the key of the previous call.
 * @param {() => Iterable<Node|string>} createChildren
 * @returns {boolean} Whether the children were replaced.
 */
export function updateChildren(parent, key, createChildren) {
  const serializedKey = JSON.stringify(key);
  if (renderedKeys.get(parent) === serializedKey) return false;
  renderedKeys.set(parent, serializedKey);
  parent.replaceChildren(...createChildren());
  return true;
}

/**
 * Set the options of `select`, and select one.
 * @param {HTMLSelectElement} select
 * @param {Array} options - [value, label] pairs.
 * @param {string|number} selectedValue
 */
export function setOptions(select, options, selectedValue) {
  updateChildren(select, options, () => options.map(([value, label]) => new Option(label, value)));
  if (select.value !== String(selectedValue)) select.value = selectedValue;
}

/** Set the value of `input`, unless the user is editing it. */
export function setInputValue(input, value) {
  if (!inputsBeingEdited.has(input)) input.value = value;
}

/** Set the text of `element` only if it differs, which avoids a layout on every frame. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Return the root font size, in pixels. */
export function getRem() {
  cachedRem ??= parseFloat(getComputedStyle(document.documentElement).fontSize);
  return cachedRem;
}

/** Return nodes for `text` that may also wrap after an underscore, as column names need. */
export function createWrappableText(text) {
  return text.split(/(?<=_)/).flatMap((part) => [part, createElement("wbr")]);
}

/**
 * Create the key of labels that are shown as numbers, because their names do not fit.
 * @param {string} title
 * @param {string[]} names
 * @param {number} firstNumber - The number of `names[0]`.
 */
export function createNumberKey(title, names, firstNumber = 1) {
  const entries = names.map((name, index) => {
    const number = createElement("b", {}, `${firstNumber + index}\u00a0`);
    return createElement("span", {}, number, ...createWrappableText(name));
  });
  return createElement("p", { className: "hint key" }, `${title}:`, ...entries);
}

/** Make the <small> of each field under `root` the accessible description of its controls. */
export function linkExplanations(root) {
  for (const field of root.querySelectorAll(".field")) {
    for (const control of field.querySelectorAll("a, button, input, select")) {
      if (!control.title) control.ariaDescribedByElements = [field.querySelector("small")];
    }
  }
}
