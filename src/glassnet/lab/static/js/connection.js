// The WebSocket connection to the server. At most one request is in flight, and the response to
// each is one frame. The messages are defined in Python, so their keys are in snake_case.

const UNAUTHORIZED_CLOSE_CODE = 1008;
const RECONNECT_DELAY_MS = 700;
const SLOW_REQUEST_MS = 1000;
// While a slider is dragged, only its latest position matters.
const COALESCED_COMMANDS = ["update_settings", "seek_timeline"];

/** Queues commands, sends them in batches, and reconnects when the socket closes. */
export class Connection {
  #socket;
  #view;
  #handlers;
  #queuedCommands = [];
  #isFrameRequested = false;
  #isBusy = true;
  #slowRequestTimer;

  /**
   * Connect to the server.
   * @param {object} view - The view state. Every request carries its current contents.
   * @param {object} handlers - `onHandshake`, `onFrame`, `onDisconnect`, and `onSlowChange`, which
   *   receives whether a request has been in flight for long.
   */
  constructor(view, handlers) {
    this.#view = view;
    this.#handlers = handlers;
    this.#openSocket();
  }

  /** The server's ID for this tab. It survives a reload, so that the run resumes. */
  get tabId() {
    return sessionStorage.getItem("tabId") ?? "";
  }

  /** Whether the socket is open, with no request in flight. */
  get isIdle() {
    return !this.#isBusy;
  }

  /**
   * Queue a command, and request a frame.
   * @param {string} name - A key of `_COMMANDS` in commands.py, "undo" or "redo".
   * @param {object} args - The command's keyword arguments.
   * @param {boolean} continuesGesture - Whether to merge it into the previous undo step.
   */
  sendCommand(name, args = {}, continuesGesture = false) {
    const [lastName, lastArgs] = this.#queuedCommands.at(-1) ?? [];
    if (name === lastName && COALESCED_COMMANDS.includes(name)) Object.assign(lastArgs, args);
    else this.#queuedCommands.push([name, args, continuesGesture]);
    this.requestFrame();
  }

  /** Request a frame, as soon as no other request is in flight. */
  requestFrame() {
    this.#isFrameRequested = true;
    this.#flushQueue();
  }

  /**
   * Open `files` together, or none of them.
   * @param {File[]} files
   * @param {object} reading - The settings for reading a table.
   * @returns {Promise<{text: string, is_error: boolean}>} A message, whose text may be empty.
   */
  async uploadFiles(files, reading) {
    const query = new URLSearchParams({ tab: this.tabId, reading: JSON.stringify(reading) });
    for (const file of files) {
      query.append("name", file.name);
      query.append("size", file.size);
    }
    const response = await fetch(`upload?${query}`, { method: "POST", body: new Blob(files) });
    return response.json();
  }

  #flushQueue() {
    if (this.#isBusy || !this.#isFrameRequested) return;
    this.#socket.send(JSON.stringify({ commands: this.#queuedCommands, view: this.#view }));
    this.#queuedCommands = [];
    this.#isBusy = true;
    this.#isFrameRequested = false;
    this.#slowRequestTimer = setTimeout(() => this.#handlers.onSlowChange(true), SLOW_REQUEST_MS);
  }

  #stopSlowRequestTimer() {
    clearTimeout(this.#slowRequestTimer);
    this.#handlers.onSlowChange(false);
  }

  #openSocket() {
    this.#socket = new WebSocket(`ws://${location.host}/websocket?tab=${this.tabId}`);
    this.#socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      this.#isBusy = false;
      this.#stopSlowRequestTimer();
      if (message.tab_id) {
        sessionStorage.setItem("tabId", message.tab_id);
        this.#handlers.onHandshake(message);
      } else {
        // A frame is stale if the user changed something after its request was sent.
        message.stale = this.#isFrameRequested;
        this.#handlers.onFrame(message);
      }
      this.#flushQueue();
    };
    this.#socket.onclose = ({ code, reason }) => {
      this.#isBusy = true;
      this.#stopSlowRequestTimer();
      this.#queuedCommands = []; // the next connection may be to another session
      this.#handlers.onDisconnect({ reason, isUnauthorized: code === UNAUTHORIZED_CLOSE_CODE });
      setTimeout(() => this.#openSocket(), RECONNECT_DELAY_MS);
    };
  }
}
