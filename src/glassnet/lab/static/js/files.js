// Opening files, by the button or by dropping them, and closing them.

import { connection, dismissMessage, frame, runCommand, setPlaying, state, view } from "./app.js";
import { $, $$ } from "./dom.js";
import { showMessage } from "./message.js";

/** Add the event listeners. */
export function bindFileControls() {
  const fileInput = $("#file-input");
  $("#open-file").onclick = () => fileInput.click();
  fileInput.onchange = () => {
    openFiles([...fileInput.files]);
    fileInput.value = ""; // so that selecting the same file again fires `change`
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("drag-over", type === "dragover");
      if (type === "drop") openFiles([...event.dataTransfer.files]);
    });
  }
  $("#table-file button").onclick = () => runCommand("close_table");
  $("#model-file button").onclick = () => runCommand("close_model");
}

/**
 * Handle the changes of settings that need a file instead of a command.
 * @returns {boolean} Whether `changes` were handled.
 */
export function handleFileSettings(changes) {
  if (changes.data === "table" && !frame.table_name) {
    dismissMessage();
    $("#file-input").click();
    return true;
  }
  const { files, reading } = state.rejectedUpload ?? {};
  if (!files || !Object.keys(changes).every((name) => name in reading)) return false;
  openFiles(files, { ...reading, ...changes });
  return true;
}

/** Open `files` together. `reading` holds the reading settings of a repeated attempt. */
async function openFiles(files, reading = {}) {
  if (!files.length || $("main").inert) return;
  const names = new Intl.ListFormat("en").format(files.map((file) => file.name));
  const maxBytes = state.handshake.limits.max_upload_bytes;
  if (files.reduce((total, file) => total + file.size, 0) > maxBytes) {
    const text = `Nothing was opened: the lab accepts up to ${maxBytes / 1e6} MB at a time.`;
    showMessage(text, { isError: true });
    return;
  }
  showMessage(`Reading ${names}…`);
  const { text, is_error: isError } = await connection
    .uploadFiles(files, reading)
    .catch(() => ({ text: `Nothing was opened: ${names} could not be sent.`, is_error: true }));
  showMessage(text, { isError });
  if (isError) {
    // The server has used the reading settings of a link that waits for its table, if any.
    const pending = frame.pending_settings ?? {};
    const defaults = $$("#reading-options [name]").map(({ name }) => [name, pending[name] ?? ""]);
    state.rejectedUpload = { files, reading: { ...Object.fromEntries(defaults), ...reading } };
    if (text.includes("“")) {
      // The message names a control.
      Object.assign($("#reading-options"), { hidden: false, open: true });
      $("#reading-options").scrollIntoView({ block: "nearest" });
    }
    connection.requestFrame();
  } else {
    state.rejectedUpload = null;
    view.plotted_columns = [];
    setPlaying(false);
  }
}
