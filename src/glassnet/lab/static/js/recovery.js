// What the page remembers of its session, for when the server has lost it, as after a restart.

import { formatCount, formatInteger } from "./numbers.js";

const STORAGE_KEY = "backup";

/** Store the settings and the drawing of `frame`, and a summary of what only the server has. */
export function saveBackup(frame) {
  if (!frame.scene) return; // this page never connected; keep the previous backup
  const backup = {
    url: location.href,
    drawnPoints: frame.drawn_points,
    epoch: frame.timeline.at(-1)[0],
    pinCount: frame.pins.length,
    fileNames: [frame.table_name, frame.model_name].filter(Boolean),
  };
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(backup));
}

/** Return the last backup of this browser tab, or null. */
export function loadBackup() {
  return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
}

/** Explain what `backup` had that `frame`, the first of a new session, lacks. */
export function describeLoss(backup, frame) {
  const formatList = (items) => new Intl.ListFormat("en").format(items);
  const lostItems = [];
  if (backup.epoch) lostItems.push(`the run at epoch ${formatInteger(backup.epoch)}`);
  if (backup.pinCount) lostItems.push(formatCount(backup.pinCount, "pinned run"));
  const openNames = [frame.table_name, frame.model_name];
  const missingNames = backup.fileNames.filter((name) => !openNames.includes(name));
  const sentences = ["The lab's server was restarted, or has forgotten this tab."];
  if (lostItems.length) sentences.push(`Lost: ${formatList(lostItems)}.`);
  sentences.push(`The settings${backup.drawnPoints.length ? " and the drawing" : ""} were kept.`);
  if (missingNames.length) sentences.push(`Open ${formatList(missingNames)} again.`);
  return sentences.join(" ");
}
