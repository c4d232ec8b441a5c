// The message banner under the toolbar.

import { $, setText } from "./dom.js";

/**
 * Show `text` in the banner. An empty `text` hides the banner.
 * @param {string} text
 * @param {{isError?: boolean, asksForToken?: boolean}} options
 */
export function showMessage(text, { isError = false, asksForToken = false } = {}) {
  setText($("#message p"), text); // a screen reader would repeat an unchanged text that is set again
  $("#close-message").hidden = $("main").inert; // without a connection, there is nothing else to do
  $("#message").hidden = !text;
  $("#message").classList.toggle("error", isError);
  $("#login").hidden = !asksForToken;
}

/** Hide the banner. */
export function hideMessage() {
  showMessage("");
}
