// The three plots over time, and the cursor that picks a moment in them.

import { $, find, h, show, svg } from "./dom.js";
import { clock, duration, percent, short } from "./format.js";
import { call } from "./link.js";
import { now } from "./totals.js";

/** @import {History} from "./api" */

/**
 * @typedef {Record<"at" | "ratio" | "requests" | "origin" | "p50" | "p99", number>} Point NaN means unknown.
 * @typedef {{ticks: number[], place: (value: number) => number}} Scale `place` gives 0 to 1, bottom to top.
 * @typedef {{id: string, title: string, series: [keyof Point, string][], filled: boolean,
 *   format: (value: number) => string, scale: (values: number[]) => Scale}} Plot
 */

/** @type {Plot[]} */
const PLOTS = [
  {
    id: "plot-ratio",
    title: "Hit ratio",
    series: [["ratio", "from cache"]],
    filled: true,
    format: percent,
    scale: () => linear([1]),
  },
  {
    id: "plot-rate",
    title: "Requests against origin calls",
    series: [["requests", "requests/s"], ["origin", "origin calls/s"]],
    filled: true,
    format: short,
    scale: linear,
  },
  {
    id: "plot-latency",
    title: "Latency",
    series: [["p50", "p50"], ["p99", "p99"]],
    filled: false,
    format: duration,
    scale: logarithmic,
  },
];

const view = {
  /** @type {Point[]} */ points: [],
  /** @type {number | null} The moment picked, or null to follow the newest. */ cursor: null,
  span: 60,
};

/** From zero, in four round steps. @param {number[]} values @returns {Scale} */
function linear(values) {
  const least = Math.max(1, ...values) / 4;
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = unit * ([1, 2, 2.5, 5].find((n) => n * unit >= least) ?? 10);
  return { ticks: [0, 1, 2, 3, 4].map((n) => n * step), place: (value) => value / (4 * step) };
}

/** In powers of ten, because hits take microseconds and misses seconds. @param {number[]} values @returns {Scale} */
function logarithmic(values) {
  const low = Math.floor(Math.log10(Math.min(1e-3, ...values)));
  const high = Math.ceil(Math.log10(Math.max(0.1, ...values)));
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
    place: (value) => (Math.log10(value) - low) / (high - low),
  };
}

/** Splits a series where it is unknown, so that gaps stay gaps. @param {Point[]} points @param {keyof Point} key */
function stretches(points, key) {
  /** @type {Point[][]} */
  const found = [[]];
  for (const point of points) {
    if (Number.isFinite(point[key])) found[found.length - 1].push(point);
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

/** @param {Plot} plot @param {number} end @param {Point | undefined} picked */
function drawPlot({ id, title, series, filled, format, scale }, end, picked) {
  const values = series.flatMap(([key]) => view.points.map((point) => point[key])).filter(Number.isFinite);
  const { ticks, place } = scale(values);
  /** @param {Point} point */
  const x = (point) => (100 - (100 * (end - point.at)) / view.span).toFixed(2);
  /** @param {number} value */
  const y = (value) => (100 - 100 * place(value)).toFixed(2);

  const paths = [["grid", ticks.map((tick) => `M0 ${y(tick)}H100`).join("")]];
  if (picked && view.cursor) paths.push(["cursor", `M${x(picked)} 0V100`]);
  for (const [key] of series) {
    for (const stretch of stretches(view.points, key)) {
      const line = `M${stretch.map((point) => `${x(point)} ${y(point[key])}`).join("L")}h0`;
      if (filled) paths.push([`area ${key}`, `${line}V100H${x(stretch[0])}Z`]);
      paths.push([`line ${key}`, line]);
    }
    if (picked && Number.isFinite(picked[key])) paths.push([`dot ${key}`, `M${x(picked)} ${y(picked[key])}h0`]);
  }

  const legend = series.map(([key, label]) => h(`li.${key}`, h("b", format(picked?.[key] ?? NaN)), ` ${label}`));
  if (picked && view.cursor) legend.push(h("li.when", clock(picked.at)));
  const idle = !view.points.some((point) => point.requests || point.origin);
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  show(
    $(id),
    h("figcaption", h("h3", title), h("ul.legend", ...legend)),
    h("div.axis.y", ...ticks.map((tick) => h("span", format(tick)))),
    svg("svg", frame, ...paths.map(([name, d]) => svg("path", { class: name, d }))),
    h("div.axis.x", h("span", `${view.span / 60} min ago`), h("span", "now")),
    idle ? h("p.empty", "Waiting for traffic") : "",
  );
}

const chosenSpan = () => Number(new FormData(find("span", HTMLFormElement)).get("seconds"));

/** The instance keeps the history, so it covers the time before the page was opened. */
export async function loadPlots() {
  const span = chosenSpan();
  /** @type {History} */
  const { points } = (await call(`history?seconds=${span}`)).json;
  if (span !== chosenSpan()) return;
  const end = now();
  view.points = points.map((point) => ({
    at: end - point.seconds_ago,
    ratio: point.hit_ratio ?? NaN,
    requests: point.requests,
    origin: point.origin_calls,
    p50: point.p50 ?? NaN,
    p99: point.p99 ?? NaN,
  }));
}

export function drawPlots() {
  const end = now();
  view.span = chosenSpan();
  view.points = view.points.filter((point) => point.at >= end - view.span);
  const picked = view.points.findLast((point) => point.at <= (view.cursor ?? Infinity));
  for (const plot of PLOTS) drawPlot(plot, end, picked);
}

/** @param {number | null} at */
function pick(at) {
  view.cursor = at;
  drawPlots();
}

export function wirePlots() {
  // If the instance does not answer, the next poll says so.
  $("span").addEventListener("change", () => loadPlots().then(drawPlots, drawPlots));
  for (const { id } of PLOTS) {
    const figure = $(id);
    figure.addEventListener("pointermove", ({ clientX }) => {
      const box = figure.querySelector("svg")?.getBoundingClientRect();
      if (box) pick(now() - (view.span * (box.right - clientX)) / box.width);
    });
    figure.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      const oldest = view.points[0]?.at ?? now();
      if (step) pick(Math.min(now(), Math.max(oldest, (view.cursor ?? now()) + (step * view.span) / 60)));
      if (key === "Escape") pick(null);
    });
    for (const type of ["pointerleave", "blur"]) figure.addEventListener(type, () => pick(null));
  }
}
