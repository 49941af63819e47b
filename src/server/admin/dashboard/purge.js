// The Purge form, and what becomes of a purge that had to wait for Redis.

import { $, find, notice, prose, quoted, show } from "./dom.js";
import { resumeExplanation } from "./explain.js";
import { onSubmit } from "./forms.js";
import { call } from "./link.js";
import { now, restartedAt } from "./totals.js";

/** @import {Stats} from "./api" */
/** @import {Child} from "./dom.js" */
/** @import {Fields} from "./forms.js" */

/** The API's name for a list of each kind. @type {Record<string, string>} */
const LISTS = { url: "urls", prefix: "prefixes", tag: "tags" };
const WILDCARD_ADVICE = "Nothing was purged. For all below a path, purge the prefix `/path/`.";
/** For this long the question takes no answer, since the second tap of a double tap may land on one of its buttons. */
const READING_MS = 1000;

/** The purge on the page, while other instances have yet to hear of it. @type {{effect: Child[], at: number} | null} */
let queued = null;

/** @param {boolean} isByPath */
async function confirmed(isByPath) {
  const dialog = find("confirm", HTMLDialogElement);
  $("confirm-hosts").hidden = !isByPath;
  dialog.returnValue = "";
  const buttons = [...dialog.querySelectorAll("button")];
  for (const button of buttons) button.disabled = true;
  dialog.showModal();
  const reading = setTimeout(() => {
    for (const button of buttons) button.disabled = false;
    buttons[0].focus();
  }, READING_MS);
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  clearTimeout(reading);
  return dialog.returnValue === "yes";
}

/** A URL may have commas in it and a tag spaces, so each kind of list is split in its own way.
 * Nothing tells one tag with a space from two tags, so both readings are purged.
 * @param {string} by @param {string} text */
function split(by, text) {
  const items = text.split(by === "tag" ? "," : /,*\s[\s,]*|,(?=\/|https?:\/\/|$)/i).map((item) => item.trim());
  return [...new Set(items.flatMap((item) => [...item.split(/\s+/), item]))].filter(Boolean);
}

/** Hosts are not told apart and paths are decoded, so `https://example.com/` and `/%2F` are every entry too.
 * @param {string} prefix */
const isRoot = (prefix) => /^(https?:\/\/[^/]*)?(\/|%2f)*(#.*)?$/i.test(prefix);
/** A query such as `?select=*` is no pattern. @param {string} item */
const isPattern = (item) => /^[^?]*[*{]/.test(item);
/** @param {Child[]} effect */
const purged = (effect) => notice("good", "Purged.", ...effect, ".");

/** A purge does not know how many entries it matched, so the message does not say that any did.
 * @param {Fields} field */
async function purge(field) {
  queued = null;
  const [by, soft] = [field("by"), field("soft") !== ""];
  const items = split(by, field("what"));
  if (by !== "all" && !items.length) return [notice("bad", "Nothing was purged.", "The list is empty.")];
  if (items.some(isPattern)) return [notice("bad", "There are no wildcards.", ...prose(WILDCARD_ADVICE))];
  const isByPath = by === "url" || by === "prefix";
  const isEverything = by === "all" || (by === "prefix" && items.some(isRoot));
  if (isEverything && !(await confirmed(isByPath))) return [];

  const { status } = await call("purge", by === "all" ? { all: true, soft } : { [LISTS[by]]: items, soft });
  resumeExplanation();
  const named = quoted(items, " or ");
  const subject = isEverything ? ["Every entry"] : [`Any entry with the ${by === "url" ? "URL" : by} `, ...named];
  const effect = [...subject, soft ? " is marked stale" : " is gone", isByPath ? ", for every host" : ""];
  if (status !== 202) return [purged(effect)];
  queued = { effect, at: now() };
  return [notice("warn", "Queued.", ...effect, " on this instance. The others follow when Redis is back.")];
}

/** Replaces the notice of a queued purge once its fate is known. @param {Stats} stats @param {number} askedAt */
export function followPurge({ purge_log: log }, askedAt) {
  if (!queued || askedAt < queued.at || log.queued) return;
  const lost = notice("bad", "Purge again.", "The instance restarted, and the others may not have heard of this purge.");
  show($("purge-result"), restartedAt > queued.at ? lost : purged(queued.effect));
  queued = null;
}

function fitField() {
  const by = /** @type {HTMLInputElement} */ ($("purge").querySelector("[name=by]:checked"));
  const what = find("purge-what", HTMLInputElement);
  what.placeholder = by.dataset.example ?? "";
  what.disabled = by.value === "all";
  if (what.disabled) what.value = "";
}

/** A field of one line would run the lines of a pasted list together. @param {ClipboardEvent} event */
function pasteLines(event) {
  const lines = event.clipboardData?.getData("text").trim().split(/\s*[\r\n]\s*/) ?? [];
  if (lines.length < 2) return;
  event.preventDefault();
  const what = find("purge-what", HTMLInputElement);
  what.setRangeText(lines.join(", "), what.selectionStart ?? 0, what.selectionEnd ?? 0, "end");
}

export function wirePurge() {
  onSubmit("purge", purge);
  $("purge").addEventListener("change", fitField);
  $("purge-what").addEventListener("paste", pasteLines);
  fitField();
}
