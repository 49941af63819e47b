// The URLs that cost the origin most and the parameters and headers with most values, from /top.

import { $, empty, h, prose, show, table } from "./dom.js";
import { count, describe, duration } from "./format.js";
import { PATIENT_MS, call } from "./link.js";
import { paced } from "./pacer.js";

/** @import {Spread, Top} from "./api" */

const ROWS = 8;

/**
 * A table of one kind of value that splits the cache, with the setting that ignores it.
 * @param {string} kind
 * @param {Spread[]} spreads
 * @param {string} setting
 * @param {string} mark
 */
function splits(kind, spreads, setting, mark) {
  const rows = spreads.map(({ name, route, distinct }) => [h("code", name), h("code", route), h("b", mark + count(distinct))]);
  const hint = h("p.hint", ...prose(`If one never changes the response, list it in \`${setting}\`.`));
  return rows.length ? [table([kind, "Route", "Values"], rows), hint] : [];
}

/** @param {Top} top */
function draw({ seconds, sampled, urls, parameters, headers }) {
  const [about, atLeast] = sampled ? ["≈", "≥"] : ["", ""];
  const costs = urls.map((url) => [
    h("code", url.path),
    about + count(url.requests),
    about + count(url.origin_calls),
    h("b", about + duration(url.origin_seconds)),
  ]);
  const tables = [
    ...splits("Parameter", parameters, "key.ignore_query", atLeast),
    ...splits("Header", headers, "key.ignore_headers", atLeast),
  ];
  show($("costs-span"), urls.length ? `In the last ${duration(Math.ceil(seconds))}` : "", sampled ? ", estimated from a sample" : "");
  show(
    $("costs"),
    costs.length
      ? table(["Path", "Requests", "Origin calls", "Origin time"], costs)
      : empty("No requests yet", "The paths that keep the origin busiest appear here."),
  );
  show(
    $("parameters"),
    ...(tables.length
      ? tables
      : [empty("Nothing to report", "Query parameters and request headers that are part of a key appear here.")]),
  );
}

export const followCosts = paced(async () => {
  try {
    draw((await call(`top?limit=${ROWS}`, undefined, PATIENT_MS)).json);
  } catch (error) {
    for (const id of ["costs", "parameters"]) show($(id), empty("Not available", describe(error)));
  }
});
