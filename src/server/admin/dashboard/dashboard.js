// Starts the page, and polls /stats to keep it current.

import { followAdvice, wireAdvice } from "./advice.js";
import { followCosts } from "./costs.js";
import { $, notice, show } from "./dom.js";
import { wireEffects } from "./effects.js";
import { followExplanation, wireExplain } from "./explain.js";
import { fleetTroubles, loadFleet } from "./fleet.js";
import { clock, describe, duration } from "./format.js";
import { call, locked, setLink, wireToken } from "./link.js";
import { drawKey, drawPanels, troubles, wireRoutes } from "./panels.js";
import { drawPlots, loadPlots, wirePlots } from "./plots.js";
import { followPurge, wirePurge } from "./purge.js";
import { last, now, record } from "./totals.js";
import { followWrong } from "./wrong.js";

/** @import {Stats} from "./api" */

const POLL_MS = 1000;

async function refresh() {
  try {
    const askedAt = now();
    /** @type {Stats} */
    const stats = (await call("stats")).json;
    if (locked()) return;
    record(stats);
    setLink("live", ...troubles(stats), ...fleetTroubles());
    show($("instance"), `${location.host} · v${stats.version} · up ${duration(Math.floor(stats.uptime_seconds))}`);
    drawPanels(stats);
    followAdvice(stats);
    followWrong(stats);
    followCosts();
    followPurge(stats, askedAt);
    await Promise.all([loadPlots(), loadFleet(), followExplanation()]);
  } catch (error) {
    if (locked()) return;
    const age = last ? ` These figures are from ${clock(last.at)}.` : "";
    setLink("unreachable", notice("bad", describe(error), `Still trying.${age}`));
  }
  drawPlots();
}

async function poll() {
  if (!locked()) await refresh();
  setTimeout(poll, POLL_MS);
}

wireAdvice();
wireEffects();
wireExplain();
wirePurge();
wirePlots();
wireRoutes();
wireToken();
drawKey();
setLink("connecting");
poll();
