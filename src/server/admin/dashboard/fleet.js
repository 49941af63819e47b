// The fleet's instances and totals, from /fleet. The panel is hidden if there is no Redis.

import { $, h, notice, pill, prose, quoted, show, table } from "./dom.js";
import { count, duration, percent, plural } from "./format.js";
import { call } from "./link.js";

/** @import {Fleet, Instance, Totals} from "./api" */

const COLUMNS = ["Instance", "Config", "Version", "Up", "Hit ratio", "Requests", "Origin calls", "Purges", "Time saved"];
const NEXT_STEP = "Compare what `herdless check` prints for each config, and then run `herdless reload` where it is wrong.";

/** The instances whose config is not the one that most have. @type {Instance[]} */
let odd = [];

export async function loadFleet() {
  /** @type {Fleet} */
  const { redis, totals, instances } = (await call("fleet")).json;
  $("fleet").hidden = redis === "off";
  odd = instances.filter((instance) => instance.config_differs);

  const rows = [...new Set([...odd, ...instances])].map((instance) => [
    h("code", instance.name),
    instance.config_differs ? pill("warn", `${instance.config} differs`) : h("code", instance.config),
    instance.version,
    duration(Math.floor(instance.uptime_seconds)),
    ...figures(instance.totals),
  ]);
  const sum = [h("b", plural(instances.length, "instance")), "", "", "", ...figures(totals)];
  show($("fleet-table"), table(COLUMNS, [sum, ...rows]));
  show($("fleet-notices"), redis === "away" ? notice("warn", "Redis is away.", "Other instances are not listed.") : "");
}

/** @param {Totals} totals */
function figures({ requests, hits, origin_calls: calls, purges, saved_seconds: saved }) {
  return [h("b", percent(hits / requests)), count(requests), count(calls), count(purges), duration(saved)];
}

/** For the top of the page. */
export function fleetTroubles() {
  const names = quoted(odd.map(({ name }) => name));
  const effect = " may not cache and purge as the others do. ";
  return odd.length ? [notice("warn", "Configs differ.", ...names, effect, ...prose(NEXT_STEP))] : [];
}
