// The fleet's instances and totals, from /fleet. The panel is hidden if there is no Redis.

import { $, h, notice, pill, show } from "./dom.js";
import { count, duration, percent, plural } from "./format.js";
import { call } from "./link.js";

/** @typedef {{requests: number, hits: number, origin_calls: number, purges: number, saved_seconds: number}} Totals */
/** @typedef {{name: string, version: string, config: string, uptime_seconds: number, totals: Totals}} Instance */
/** @typedef {{redis: string, configs_differ: boolean, totals: Totals, instances: Instance[]}} Fleet */
/** @import {Child} from "./dom.js" */

const COLUMNS = ["Instance", "Config", "Version", "Up", "Hit ratio", "Requests", "Origin calls", "Purges", "Time saved"];

export async function loadFleet() {
  /** @type {Fleet} */
  const { redis, configs_differ: differ, totals, instances } = (await call("fleet")).json;
  $("fleet").hidden = redis === "off";

  const rows = instances.map((instance) => {
    const config = differ ? pill("warn", instance.config) : h("code", instance.config);
    const uptime = duration(Math.floor(instance.uptime_seconds));
    return row(h("code", instance.name), [config, instance.version, uptime], instance.totals);
  });
  const sum = row(h("b", plural(instances.length, "instance")), ["", "", ""], totals);
  const head = h("tr", ...COLUMNS.map((name) => h("th", name)));
  show($("fleet-table"), h("table", h("thead", head), h("tbody", sum, ...rows)));

  const warnings = [];
  if (redis === "away") warnings.push(notice("warn", "Redis is away.", "Other instances are not listed."));
  if (differ) warnings.push(notice("warn", "Configs differ.", "The instances may not cache and purge alike."));
  show($("fleet-notices"), ...warnings);
}

/** @param {Child} name @param {Child[]} facts @param {Totals} totals */
function row(name, facts, { requests, hits, origin_calls: calls, purges, saved_seconds: saved }) {
  const figures = [h("b", percent(hits / requests)), count(requests), count(calls), count(purges), duration(saved)];
  return h("tr", h("th", name), ...[...facts, ...figures].map((cell) => h("td", cell)));
}
