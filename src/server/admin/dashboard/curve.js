// One route's plot of hits and wrong responses against `refresh`.

import { h, svg } from "./dom.js";
import { duration, percent, share } from "./format.js";

/** @import {CurvePoint} from "./api" */

/** The right axis ends at this many times the limit on wrong responses, so the limit is on the first grid line.
 * Higher values are drawn along the top. */
const STEPS = 4;

/** Each point's place from 0 to 1, left to right, on a logarithmic axis. @param {CurvePoint[]} curve */
function places(curve) {
  const logs = curve.map((point) => Math.log(point.refresh_seconds));
  return logs.map((log) => (log - logs[0]) / (logs[logs.length - 1] - logs[0] || 1));
}

/** The index of the point that is nearest to a place. @param {CurvePoint[]} curve @param {number} place */
export function nearest(curve, place) {
  const distances = places(curve).map((other) => Math.abs(other - place));
  return distances.indexOf(Math.min(...distances));
}

/** @param {CurvePoint[]} curve @param {number} limit @param {number} index */
export const curveLegend = (curve, limit, index) =>
  h(
    "ul.legend",
    h("li.ratio", h("b", percent(curve[index].hit_ratio)), " hits"),
    h("li.wrong", h("b", share(curve[index].wrong)), " wrong"),
    h("li.allowed.wrong", `${share(limit)} allowed`),
    h("li.when", "at ", h("b", duration(curve[index].refresh_seconds))),
  );

/** The plot and its axes, with the cursor on the point at `index`.
 * @param {CurvePoint[]} curve @param {number} limit @param {number} index */
export function curvePlot(curve, limit, index) {
  const xs = places(curve).map((place) => (100 * place).toFixed(2));
  const steps = Array.from({ length: STEPS + 1 }, (_, step) => step / STEPS);
  const heights = {
    ratio: curve.map((point) => point.hit_ratio),
    wrong: curve.map((point) => Math.min(1, point.wrong / (STEPS * limit))),
  };
  /** @param {number} height */
  const y = (height) => (100 - 100 * height).toFixed(2);

  const paths = [
    ["grid", steps.map((step) => `M0 ${y(step)}H100`).join("")],
    ["limit wrong", `M0 ${y(1 / STEPS)}H100`],
    ["cursor", `M${xs[index]} 0V100`],
    ...Object.entries(heights).flatMap(([series, values]) => [
      [`line ${series}`, `M${values.map((height, i) => `${xs[i]} ${y(height)}`).join("L")}h0`],
      [`dot ${series}`, `M${xs[index]} ${y(values[index])}h0`],
    ]),
  ];
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  const [shortest, longest] = [curve[0], curve[curve.length - 1]].map((point) => duration(point.refresh_seconds));
  return [
    h("div.axis.y", ...steps.map((step) => h("span", percent(step)))),
    svg("svg", frame, ...paths.map(([name, d]) => svg("path", { class: name, d }))),
    h("div.axis.y.right.wrong", ...steps.map((step) => h("span", share(step * STEPS * limit) + (step === 1 ? "+" : "")))),
    h("div.axis.x", h("span", shortest), h("span", "refresh"), h("span", longest)),
  ];
}
