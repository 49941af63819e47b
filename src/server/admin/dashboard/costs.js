// The URLs that cost the origin most and the parameters with most values, from /top.

import { $, empty, h, prose, show, table } from "./dom.js";
import { count, describe, duration } from "./format.js";
import { PATIENT_MS, call } from "./link.js";
import { paced } from "./pacer.js";

/** @import {Top} from "./api" */

const ROWS = 8;

/** @param {Top} top */
function draw({ seconds, urls, parameters }) {
  const costs = urls.map((url) => [
    h("code", url.path),
    count(url.requests),
    count(url.origin_calls),
    h("b", duration(url.origin_seconds)),
  ]);
  const spreads = parameters.map(({ name, route, distinct }) => [
    h("code", name),
    h("code", route),
    h("b", count(distinct)),
  ]);
  show($("costs-span"), urls.length ? `In the last ${duration(Math.ceil(seconds))}` : "");
  show(
    $("costs"),
    costs.length
      ? table(["Path", "Requests", "Origin calls", "Origin time"], costs)
      : empty("No requests yet", "The paths that keep the origin busiest appear here."),
  );
  show(
    $("parameters"),
    spreads.length
      ? table(["Parameter", "Route", "Values"], spreads)
      : empty("Nothing to report", "Query parameters that are part of a key appear here."),
    spreads.length ? h("p.hint", ...prose("If one never changes the answer, list it in `key.ignore_query`.")) : "",
  );
}

export const followCosts = paced(async () => {
  try {
    draw((await call(`top?limit=${ROWS}`, undefined, PATIENT_MS)).json);
  } catch (error) {
    for (const id of ["costs", "parameters"]) show($(id), empty("Not available", describe(error)));
  }
});
