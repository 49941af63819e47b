// The latest /stats: sums of its figures, and whether they count from a restart.

/** @import {Route, Stats} from "./api" */

const CACHED = ["memory", "redis", "stale", "waited"];

/** @type {{at: number, stats: Stats} | null} */
export let last = null;
export let restartedAt = 0;

export const now = () => Date.now() / 1000;
/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {Route} route */
export const requestsOf = ({ outcomes }) => sum(Object.values(outcomes));
/** @param {Route} route */
export const hitRatio = (route) => sum(CACHED.map((outcome) => route.outcomes[outcome])) / requestsOf(route);

/** The share of fresh hits that are wrong, on the routes that have verified some, or NaN if none has.
 * Routes may verify at different rates, so each counts by its hits. @param {Route[]} routes */
export function wrongShare(routes) {
  let [hits, wrong] = [0, 0];
  for (const { outcomes, verified: { same, different, denied } } of routes) {
    if (!(same + different + denied)) continue;
    hits += outcomes.memory + outcomes.redis;
    wrong += ((outcomes.memory + outcomes.redis) * (different + denied)) / (same + different + denied);
  }
  return wrong / hits;
}

/** @param {Stats} stats */
export function record(stats) {
  const at = now();
  // After a long silence, a new process may already be older than the last one ever got.
  if (last && stats.uptime_seconds < Math.max(last.stats.uptime_seconds, at - last.at - 1)) {
    restartedAt = at - stats.uptime_seconds;
  }
  last = { at, stats };
}
