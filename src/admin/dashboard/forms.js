// The explain and purge forms.

import { $, find, h, notice, pill, prose } from "./dom.js";
import { count, describe, duration, size } from "./format.js";
import { call } from "./link.js";

/** @import {Explanation} from "./api" */
/** @import {Child} from "./dom.js" */
/** @typedef {(name: string) => string} Fields */

const ENTRY = {
  fresh: ["good", "Served from the cache."],
  stale: ["warn", "The next request refreshes it."],
  missing: ["", "Nothing is stored. The next request goes to the origin."],
  purged: ["", "The next request goes to the origin."],
  unstorable: ["warn", "The origin's last answer could not be stored."],
};
const TAGS_SHOWN = 100;
/** The API's name for a list of each kind. @type {Record<string, string>} */
const LISTS = { url: "urls", prefix: "prefixes", tag: "tags" };
const WILDCARD_ADVICE = "Nothing was purged. For all below a path, purge the prefix `/path/`.";

/** A list of the values that are set. @param {Record<string, string | number | null>} values */
function facts(values) {
  const set = Object.entries(values).filter(([, value]) => value);
  return h("dl.facts", ...set.flatMap(([name, value]) => [h("dt", name), h("dd", h("code", `${value}`))]));
}

/** @param {Fields} field */
async function explain(field) {
  const headers = field("headers").split("\n").map((header) => header.trim()).filter(Boolean);
  const query = new URLSearchParams([["url", field("url")], ...headers.map((header) => ["header", header])]);
  /** @type {Explanation} */
  const { url, route, upstream, key, reason, advice, settings, entry } = (await call(`explain?${query}`)).json;
  const [tone, meaning] = key ? ENTRY[entry.state] : ["warn", "This request does not use the cache."];
  const { age_seconds: age, ttl_seconds: ttl, bytes } = entry;
  const hidden = entry.tags.length - TAGS_SHOWN;
  return [
    h("p.verdict", pill(tone, key ? entry.state : "not cached"), h("span", key && reason ? "" : meaning)),
    reason ? notice("warn", reason, ...prose(advice)) : "",
    facts({
      URL: url,
      Route: route,
      Upstream: upstream,
      Key: key,
      Tier: entry.tier,
      Status: entry.status,
      Age: age === null ? null : duration(age),
      Expires: ttl === null ? null : ttl < 0 ? "never" : `in ${duration(ttl)}`,
      Size: bytes === null ? null : size(bytes),
      Vary: entry.vary.join(", "),
      Tags: entry.tags.slice(0, TAGS_SHOWN).join(", ") + (hidden > 0 ? `, and ${count(hidden)} more` : ""),
    }),
    h("details", h("summary", "Route settings"), facts(settings)),
  ];
}

async function confirmed() {
  const dialog = find("confirm", HTMLDialogElement);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "yes";
}

/** A URL may have commas in it and a tag spaces, so each kind of list is split in its own way.
 * @param {string} by @param {string} text */
function split(by, text) {
  return text.split(by === "tag" ? "," : /,?\s+/).map((item) => item.trim()).filter(Boolean);
}

/** Hosts are not told apart, so the prefix `https://example.com/` is every entry too. @param {string} prefix */
const isRoot = (prefix) => /^(https?:\/\/[^/]*)?\/*$/i.test(prefix);

/** A purge does not know how many entries it matched, so the message does not say that any did.
 * @param {Fields} field */
async function purge(field) {
  const [by, soft] = [field("by"), field("soft") !== ""];
  const items = split(by, field("what"));
  if (by !== "all" && !items.length) return [notice("bad", "Nothing was purged.", "The list is empty.")];
  if (items.some((item) => /\*$|\{/.test(item))) {
    return [notice("bad", "There are no wildcards.", ...prose(WILDCARD_ADVICE))];
  }
  const isEverything = by === "all" || (by === "prefix" && items.some(isRoot));
  if (isEverything && !(await confirmed())) return [];
  const { status } = await call("purge", by === "all" ? { all: true, soft } : { [LISTS[by]]: items, soft });
  $("explain-result").replaceChildren();
  const named = items.flatMap((item) => [" or ", h("code", item)]).slice(1);
  const subject = isEverything ? ["Every entry"] : [`Any entry with the ${by === "url" ? "URL" : by} `, ...named];
  const result = [...subject, soft ? " is marked stale" : " is gone", by === "url" || by === "prefix" ? ", for every host" : ""];
  return [
    status === 202
      ? notice("warn", "Queued.", ...result, " on this instance. The others follow when Redis is back.")
      : notice("good", "Purged.", ...result, "."),
  ];
}

/** Runs one submission at a time, and shows its result or error under the form.
 * @param {string} id @param {(field: Fields) => Promise<Child[]>} action */
function onSubmit(id, action) {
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

function fitPurgeField() {
  const by = /** @type {HTMLInputElement} */ ($("purge").querySelector("[name=by]:checked"));
  const what = find("purge-what", HTMLInputElement);
  what.placeholder = by.dataset.example ?? "";
  what.disabled = by.value === "all";
  if (what.disabled) what.value = "";
}

export function wireForms() {
  onSubmit("explain", explain);
  onSubmit("purge", purge);
  $("purge").addEventListener("change", fitPurgeField);
  fitPurgeField();
}
