// What the page's forms have in common.

import { $, find, notice } from "./dom.js";
import { describe } from "./format.js";

/** @import {Child} from "./dom.js" */
/** @typedef {(name: string) => string} Fields */

/** Runs one submission at a time, and shows its result or error under the form.
 * @param {string} id @param {(field: Fields) => Promise<Child[]>} action */
export function onSubmit(id, action) {
  const form = find(id, HTMLFormElement);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const data = new FormData(form);
    const result = await action((name) => String(data.get(name) ?? "").trim()).catch((error) => [
      notice("bad", "That did not work.", describe(error)),
    ]);
    form.ariaBusy = null;
    $(`${id}-result`).replaceChildren(...result);
  });
}
