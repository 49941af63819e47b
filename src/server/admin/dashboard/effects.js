// A picture of which writes purge which routes: solid lines for changes that were seen, dashed ones for doubt.

import { $, h, show, svg } from "./dom.js";
import { percent, plural } from "./format.js";

/** @import {WriteAdvice} from "./api" */

/** The busiest writes are drawn. The TOML has them all. */
const MOST_WRITES = 24;

const view = {
  /** @type {WriteAdvice[]} */ writes: [],
  /** @type {string | undefined} The write or route whose lines stand out. */ picked: undefined,
};

/** @param {WriteAdvice} write */
const nameOf = ({ method, host, path }) => `${method} ${host ?? ""}${path}`;

/** @param {WriteAdvice} write */
function summary({ requests, purges, purges_everything: everything, gain }) {
  const doubts = purges.filter(({ changes }) => !changes).length;
  const effect = everything ? "purges everything" : `${purges.length - doubts} seen, ${doubts} in doubt`;
  return `${plural(requests, "write")} · ${effect}${gain >= 0.001 ? ` · more could gain ${percent(gain)} hits` : ""}`;
}

/** @param {string} name @param {string} note */
function end(name, note) {
  const item = Object.assign(h("li", h("code", name), h("span.hint", note)), { tabIndex: 0, title: name });
  item.dataset.name = name;
  return item;
}

function draw() {
  const { writes, picked } = view;
  const routes = [...new Set(writes.flatMap(({ purges }) => purges.map(({ route }) => route)))].sort();
  const rows = Math.max(writes.length, routes.length);
  /** Both lists are centred. @param {number} index @param {number} length */
  const y = (index, length) => index + (rows - length + 1) / 2;
  const lines = writes.flatMap((write, index) =>
    write.purges.map(({ route, tag, changes }) => {
      const [from, to] = [y(index, writes.length), y(routes.indexOf(route), routes.length)];
      const emphasis = picked === undefined ? "" : [nameOf(write), route].includes(picked) ? "picked" : "faint";
      const why = changes ? `${plural(changes, "change")} seen` : "kept out of doubt";
      const shape = { class: `${changes ? "seen" : "doubt"} ${emphasis}`, d: `M0 ${from}C50 ${from} 50 ${to} 100 ${to}` };
      return svg("path", shape, svg("title", {}, `${nameOf(write)} purges ${tag ?? "all"} of ${route}: ${why}`));
    }),
  );
  /** @param {string} name */
  const purgers = (name) => writes.filter(({ purges }) => purges.some(({ route }) => route === name)).length;
  show($("effects-writes"), ...writes.map((write) => end(nameOf(write), summary(write))));
  show($("effects-lines"), svg("svg", { viewBox: `0 0 100 ${rows}`, preserveAspectRatio: "none" }, ...lines));
  show($("effects-routes"), ...routes.map((name) => end(name, `purged by ${plural(purgers(name), "kind")} of write`)));
}

/** @param {WriteAdvice[]} writes Busiest first. */
export function drawEffects(writes) {
  view.writes = writes.slice(0, MOST_WRITES).sort((a, b) => (a.path + a.method).localeCompare(b.path + b.method));
  $("effects").hidden = !writes.length;
  draw();
}

export function wireEffects() {
  for (const type of ["pointerover", "pointerleave", "focusin", "focusout"]) {
    $("effects").addEventListener(type, ({ target }) => {
      view.picked = target instanceof Element && type !== "focusout" ? target.closest("li")?.dataset.name : undefined;
      draw();
    });
  }
}
