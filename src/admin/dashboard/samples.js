// The totals that each poll found, and the rates and quantiles that follow from them.

/** @import {Route, Stats} from "./api" */

/**
 * @typedef {ReturnType<typeof total> & {at: number, run: number}} Sample Totals at one moment.
 *   `run` changes at each outage or restart, and no line is drawn from one run to the next.
 * @typedef {Record<"at" | "ratio" | "requests" | "origin" | "p50" | "p99", number>} Point NaN means unknown.
 */

const HISTORY_SECONDS = 960;
const CACHED = ["memory", "redis", "stale", "waited"];

/** @type {Sample[]} */
let samples = [];
let run = 0;
/** @type {{at: number, stats: Stats} | null} */
export let last = null;
export let restartedAt = 0;

export const now = () => Date.now() / 1000;
/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {Route[]} routes */
export function total(routes) {
  /** @param {(route: Route) => number} read */
  const add = (read) => sum(routes.map(read));
  return {
    requests: add((route) => sum(Object.values(route.outcomes))),
    cached: add((route) => sum(CACHED.map((outcome) => route.outcomes[outcome]))),
    refused: add((route) => route.outcomes.refused),
    origin: add((route) => route.origin_calls),
    originSeconds: add((route) => route.origin_seconds),
    saved: add((route) => route.saved_seconds),
    latency: routes[0]?.latency.counts.map((_, i) => add((route) => route.latency.counts[i])) ?? [],
  };
}

/** Interpolates inside a bucket, as Prometheus does; the overflow bucket reads as the last bound.
 * @param {number} q @param {number[]} counts @param {number[]} bounds */
export function quantile(q, counts, bounds) {
  let rank = q * sum(counts);
  for (const [i, n] of counts.entries()) {
    if (n > 0 && rank <= n) {
      const low = bounds[i - 1] ?? 0;
      return low + ((bounds[i] ?? low) - low) * (rank / n);
    }
    rank -= n;
  }
  return NaN;
}

/** Notes a gap in the samples. */
export function interrupt() {
  run++;
}

/** @param {Stats} stats */
export function record(stats) {
  const [at, totals, before] = [now(), total(stats.routes), samples.at(-1)];
  // After a long silence, a new process may already be older than the last one ever got.
  if (last && stats.uptime_seconds < Math.max(last.stats.uptime_seconds, at - last.at - 1)) {
    restartedAt = at - stats.uptime_seconds;
    interrupt();
  }
  // A reload that drops a route takes its counts away.
  if (before && (totals.requests < before.requests || totals.origin < before.origin)) interrupt();
  last = { at, stats };
  samples = samples.filter((sample) => sample.at > at - HISTORY_SECONDS);
  samples.push({ ...totals, at, run });
}

/** Turns totals into rates, each over a few samples: more of them when more time is shown.
 * @param {number} span @returns {Point[]} */
export function rates(span) {
  const bounds = last?.stats.latency_buckets ?? [];
  const reach = Math.max(3, span / 30);
  let start = 0;
  return samples.map((to, i) => {
    if (to.run !== samples[start].run) start = i;
    const from = samples[Math.max(start, i - reach)];
    const [seconds, requests] = [to.at - from.at, to.requests - from.requests];
    const latency = to.latency.map((n, bucket) => n - (from.latency[bucket] ?? 0));
    return {
      at: to.at,
      ratio: (to.cached - from.cached) / requests,
      requests: requests / seconds,
      origin: (to.origin - from.origin) / seconds,
      p50: quantile(0.5, latency, bounds),
      p99: quantile(0.99, latency, bounds),
    };
  });
}
