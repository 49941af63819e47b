// Paces the questions that make an instance work through its whole traffic recording.

import { now } from "./totals.js";

const LEAST_PAUSE_SECONDS = 3;
/** After an answer that took a while, the pause is this many times as long. */
const PAUSE_FACTOR = 20;

/** Makes a function that starts `load` if its pause is over and the tab is in view, and does not wait for it.
 * @param {() => Promise<void>} load */
export function paced(load) {
  let due = 0;
  return () => {
    if (now() < due || document.hidden) return;
    const began = now();
    due = Infinity;
    load().finally(() => (due = now() + Math.max(LEAST_PAUSE_SECONDS, PAUSE_FACTOR * (now() - began))));
  };
}
