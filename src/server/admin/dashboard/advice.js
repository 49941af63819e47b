// What shadowed traffic supports, from /advice: a card for each route, and the TOML. Hidden unless a route shadows.

import { curveLegend, curvePlot, nearest } from "./curve.js";
import { $, find, h, notice, pill, prose, quoted, show } from "./dom.js";
import { drawEffects } from "./effects.js";
import { describe, duration, percent, plural, share } from "./format.js";
import { PATIENT_MS, call } from "./link.js";
import { paced } from "./pacer.js";

/** @import {Advice, RouteAdvice, Stats} from "./api" */

const ROUTES_IN_VIEW = 9;
const SHARING = {
  anonymous: "",
  everyone: "All users got the same responses.",
  user: "Users got different responses.",
  unknown: "Whether users get the same responses is not known.",
};

const MISSING_WRITES = "So every write purges everything. Each instance must reach Redis, and have a memory.record.";

const view = {
  /** @type {string[]} Cards keep the order in which their routes first came, so that none moves. */ order: [],
  /** @type {Advice | null} */ advice: null,
  /** @type {{route: string, index: number} | null} The point picked in one plot. */ cursor: null,
};

/** @param {RouteAdvice} route */
const nameOf = ({ host, path }) => (host ?? "") + path;
const chosenLimit = () => Number(new FormData(find("limit", HTMLFormElement)).get("wrong"));

/** The point that is picked, or else the advised one, or else the first. @param {RouteAdvice} route */
function pointInView(route) {
  if (view.cursor?.route === nameOf(route)) return Math.min(view.cursor.index, route.curve.length - 1);
  return Math.max(0, route.curve.findIndex((point) => point.refresh_seconds === route.refresh_seconds));
}

/** @param {RouteAdvice} route */
function verdict(route) {
  if (route.verdict === "cache") return pill("good", `refresh ${duration(route.refresh_seconds ?? NaN)}`);
  return route.verdict === "too-little" ? pill("", "too little seen") : pill("warn", "do not cache");
}

/** @param {RouteAdvice} route */
function remarks(route) {
  const { shared_by: sharedBy, volatile, without_timings: timeless } = route;
  const ignored = [...route.ignore_query, ...route.ignore_headers];
  const seen = plural(route.requests, "request");
  if (route.verdict === "too-little") return [`${seen} so far. Advice needs more, and URLs that repeat.`];
  if (timeless) {
    const gain = `${duration(timeless.refresh_seconds)} gets ${percent(timeless.hit_ratio)} hits`;
    return [`${seen}. Each response prints new times. If those may be old, a refresh of ${gain}.`];
  }
  if (route.with_force) {
    const gain = `${duration(route.with_force.refresh_seconds)} gets ${percent(route.with_force.hit_ratio)} hits`;
    return [`${seen}. The origin forbids storing them. With `, h("code", 'freshness = "force"'), `, ${gain}.`];
  }
  if (route.verdict === "no-gain") return [`${seen}. Hits would be too few, or too often wrong.`];
  if (route.verdict === "unstorable") return [`${seen}. Most cannot be stored: `, ...prose(route.obstacle), "."];
  return [
    `${seen}. It would have saved ${duration(route.saved_seconds ?? NaN)}. `,
    ...(ignored.length ? [...quoted(ignored), " never changed a response. "] : []),
    ...(volatile.length ? [...quoted(volatile), " changed every time. "] : []),
    ...(Array.isArray(sharedBy) ? ["Users with the same ", ...quoted(sharedBy), " got the same responses."] : [SHARING[sharedBy]]),
  ];
}

/** @param {RouteAdvice} route @param {number} limit */
function card(route, limit) {
  const title = h("header", h("h3", h("code", nameOf(route))), verdict(route));
  const text = h("p.hint", ...remarks(route));
  if (!route.curve.length) return h("div.card", title, text);
  const index = pointInView(route);
  const caption = h("figcaption", curveLegend(route.curve, limit, index));
  const figure = Object.assign(h("figure", caption, ...curvePlot(route.curve, limit, index)), { tabIndex: 0 });
  figure.dataset.route = nameOf(route);
  return h("div.card", title, figure, text);
}

function draw() {
  if (!view.advice) return;
  const { wrong, requests, watched_seconds: watched, routes, toml } = view.advice;
  const { predicted_hit_ratio: hits, predicted_wrong: wrongs, with_force: forced } = view.advice;
  const names = routes.map(nameOf);
  view.order = [...new Set([...view.order.filter((name) => names.includes(name)), ...names])];
  const cards = view.order.map((name) => card(routes[names.indexOf(name)], wrong));
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.route : undefined;
  const rest = cards.splice(ROUTES_IN_VIEW);
  const basis = `From ${plural(requests, "shadowed request")} over ${duration(Math.round(watched))}`;
  const offer = forced ? ` With force where it is offered, ${percent(forced.hit_ratio)} and ${share(forced.wrong)}.` : "";
  show($("advice-basis"), basis, routes.length ? `. It predicts ${percent(hits)} hits and ${share(wrongs)} wrong.` : "", offer);
  find("advice-copy", HTMLButtonElement).disabled = !routes.some((route) => route.verdict !== "too-little");
  show($("advice-routes"), ...cards);
  $("advice-more").hidden = !rest.length;
  show($("advice-more-count"), plural(rest.length, "more route"));
  show($("advice-more-routes"), ...rest);
  // A card that takes another's place is a new element.
  [...$("advice").querySelectorAll("figure")].find(({ dataset }) => dataset.route === focused)?.focus({ preventScroll: true });
  // New text would undo a selection that is being made for copying.
  if (!isTomlSelected()) show($("advice-toml"), toml);
}

function isTomlSelected() {
  const selection = getSelection();
  return selection?.type === "Range" && selection.containsNode($("advice-toml"), true);
}

async function load() {
  const limit = chosenLimit();
  try {
    const { json } = await call(`advice?wrong=${limit}`, undefined, PATIENT_MS);
    if (limit !== chosenLimit()) return;
    view.advice = json;
    show($("advice-problem"), json.has_every_write ? "" : notice("warn", "Some writes are missing.", MISSING_WRITES));
    drawEffects(json.writes);
    draw();
  } catch (error) {
    show($("advice-problem"), notice("warn", "There is no new advice.", describe(error)));
  }
}

const loadWhenDue = paced(load);

/** @param {Stats} stats */
export function followAdvice({ routes, shadowed }) {
  const hasShadowed = shadowed.length > 0 && routes.some(({ reasons }) => reasons.some(({ reason }) => reason === "shadow"));
  $("advice").hidden = !hasShadowed;
  if (hasShadowed) loadWhenDue();
}

/** Moves the cursor of the plot that an event is in, or if it is in none, takes the cursor away.
 * @param {Event} event @param {(route: RouteAdvice, box: DOMRect) => number} choose */
function pick({ target }, choose) {
  const figure = target instanceof Element ? target.closest("figure") : null;
  const route = view.advice?.routes.find((other) => nameOf(other) === figure?.dataset.route);
  const box = figure?.querySelector("svg")?.getBoundingClientRect();
  const cursor = route && box ? { route: nameOf(route), index: Math.max(0, choose(route, box)) } : null;
  if (cursor?.route === view.cursor?.route && cursor?.index === view.cursor?.index) return;
  view.cursor = cursor;
  draw();
}

/** Browsers offer the clipboard only on localhost and over HTTPS. Elsewhere the text is selected instead. */
async function copy() {
  try {
    await navigator.clipboard.writeText($("advice-toml").textContent ?? "");
    show($("advice-copied"), "Copied. Read its comments before you use it.");
  } catch {
    find("advice-text", HTMLDetailsElement).open = true;
    getSelection()?.selectAllChildren($("advice-toml"));
    show($("advice-copied"), "Selected. Copy it with the keyboard.");
  }
}

export function wireAdvice() {
  const section = $("advice");
  $("limit").addEventListener("change", () => {
    getSelection()?.removeAllRanges();
    show($("advice-copied"));
    load();
  });
  $("advice-copy").addEventListener("click", copy);
  section.addEventListener("pointermove", (event) => {
    pick(event, ({ curve }, box) => nearest(curve, (event.clientX - box.left) / box.width));
  });
  section.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) pick(event, (route) => pointInView(route) + step);
  });
  for (const type of ["pointerleave", "focusout"]) {
    section.addEventListener(type, () => {
      if (!view.cursor) return;
      view.cursor = null;
      draw();
    });
  }
}
