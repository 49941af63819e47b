// The latest /stats as figures, routes, reasons, health and warnings.

import { $, bar, empty, h, notice, pill, prose, show, table } from "./dom.js";
import { clock, count, duration, percent, plural, share, size } from "./format.js";
import { hitRatio, last, now, requestsOf, restartedAt, wrongShare } from "./totals.js";

/** @import {Route, Stats} from "./api" */
/** @import {Child} from "./dom.js" */

const RESTART_NOTICE_SECONDS = 60;
const OUTCOMES = {
  memory: "Served from this instance's memory",
  redis: "Served from Redis",
  stale: "Served a stale copy",
  waited: "Waited for another request's fill",
  miss: "Fetched an entry that was missing",
  refresh: "Fetched a new copy of a stale entry",
  pass: "Relayed without caching",
  failed: "Got an error, with no copy to fall back on",
  refused: "Turned away by a guard or a limit",
  purge: "A PURGE or BAN, which the proxy carried out",
};
const COLUMNS = ["Outcomes", "Hit ratio", "Requests", "Origin calls", "Origin mean", "p50", "p99", "Time saved"];
const REDIS = {
  off: ["", "Not configured: memory only"],
  up: ["good", "Sharing entries with the fleet"],
  full: ["warn", "Out of memory: each instance fetches for itself"],
  stalled: ["warn", "Slow to answer: purges are not being heard"],
  away: ["bad", "Serving from memory and the origin"],
};
/** @type {Record<string, string>} */
const SOURCES = { redis: "Redis", peer: "an instance that has gone missing", postgres: "PostgreSQL" };
const POSTGRES = {
  up: ["good", "Purging what is committed"],
  outdated: ["warn", "Some tables do not purge as configured"],
  away: ["bad", "Its changes wait for their purges"],
};

/** @param {Stats} stats */
export function drawPanels(stats) {
  for (const draw of [drawFigures, drawRoutes, drawReasons, drawHealth]) draw(stats);
}

export function drawKey() {
  const items = Object.entries(OUTCOMES).map(([name, title]) => Object.assign(h(`li.${name}`, name), { title }));
  show($("outcomes"), ...items);
}

/** The share of wrong hits, with the routes that it covers. @param {Route[]} routes */
function wrongNote(routes) {
  const verified = routes.filter((route) => !Number.isNaN(wrongShare([route])));
  const where = verified.length === 1 ? verified[0].route : `${count(verified.length)} verified routes`;
  return verified.length ? ` · ${share(wrongShare(verified))} wrong on ${where}` : "";
}

/** @param {Stats} stats */
function drawFigures({ totals, routes }) {
  const { requests, hits: cached, refused, origin_calls: origin, origin_seconds: originSeconds, saved_seconds: saved } = totals;
  // Background refreshes and warming call the origin too, so not every hit is a call avoided.
  const avoided = Math.max(0, Math.min(cached, requests - refused - origin));
  const hits = `${count(cached)} from cache${wrongNote(routes)}`;
  const figures = [
    ["Hit ratio", percent(cached / requests), requests ? hits : "No requests yet"],
    ["Origin calls avoided", count(avoided), `${plural(origin, "call")} made`],
    ["Time saved", duration(saved), origin ? `${duration(originSeconds / origin)} per origin call` : "Nothing yet"],
    ["Requests", count(requests), "Since start"],
  ];
  const tiles = figures.map(([name, value, note]) => h("div", h("h2", name), h("b", value), h("p.hint", note)));
  show($("figures"), ...tiles);
}

/** @param {Route} route */
function wrongHits({ verified: { same, different, denied } }) {
  const all = same + different + denied;
  return all ? `${share((different + denied) / all)} of ${count(all)}` : "–";
}

/** The figure that each column of Routes is sorted by, highest first. @type {Record<string, (route: Route) => number>} */
const SORT_KEYS = {
  "Hit ratio": hitRatio,
  Requests: requestsOf,
  "Origin calls": (route) => route.origin_calls,
  "Origin mean": (route) => route.origin_seconds / route.origin_calls,
  p50: (route) => route.latency.p50 ?? 0,
  p99: (route) => route.latency.p99 ?? 0,
  "Time saved": (route) => route.saved_seconds,
  "Wrong hits": (route) => wrongShare([route]),
};
/** The column that was chosen, if one was. */
let sortedBy = "";

export function wireRoutes() {
  $("routes").addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement) || !last) return;
    sortedBy = sortedBy === target.textContent ? "" : (target.textContent ?? "");
    drawRoutes(last.stats);
    [...$("routes").querySelectorAll("button")].find(({ textContent }) => textContent === target.textContent)?.focus();
  });
}

/** @param {Stats} stats */
function drawRoutes({ routes }) {
  if (!routes.length) return show($("routes"), empty("No requests yet", "Routes appear here as traffic arrives."));
  const isVerified = !Number.isNaN(wrongShare(routes));
  // Until a column is chosen the server's order is kept, since sorting by traffic makes rows jump about.
  const figure = SORT_KEYS[sortedBy] ?? (() => 0);
  const rows = [...routes].sort((a, b) => (figure(b) || 0) - (figure(a) || 0)).map((route) => {
    const { origin_calls: origin, origin_seconds: originSeconds, saved_seconds: saved } = route;
    const requests = requestsOf(route);
    /** @type {[string, number][]} */
    const parts = Object.keys(OUTCOMES).map((outcome) => [outcome, route.outcomes[outcome]]);
    const label = parts.flatMap(([outcome, n]) => (n ? `${count(n)} ${outcome}` : [])).join(", ");
    return [
      h("code", route.route),
      bar(parts, requests, label || "No requests yet"),
      h("b", percent(hitRatio(route))),
      count(requests),
      count(origin),
      ...[originSeconds / origin, route.latency.p50 ?? NaN, route.latency.p99 ?? NaN, saved].map(duration),
      ...(isVerified ? [wrongHits(route)] : []),
    ];
  });
  const drawn = table(["Route", ...COLUMNS, ...(isVerified ? ["Wrong hits"] : [])], rows);
  for (const heading of drawn.querySelectorAll("thead th")) {
    const name = heading.textContent ?? "";
    if (name in SORT_KEYS) heading.replaceChildren(h("button", name));
    if (name === sortedBy) heading.ariaSort = "descending";
  }
  show($("routes"), drawn);
}

/** @param {Stats} stats */
function drawReasons({ routes }) {
  const items = routes
    .flatMap(({ route, reasons }) => reasons.map((reason) => ({ route, ...reason })))
    .filter((reason) => reason.since_reload)
    .sort((a, b) => b.since_reload - a.since_reload)
    .map(({ route, reason, since_reload: n, advice }) =>
      h("li", pill("warn", reason), h("code", route), h("b", count(n)), h("p.hint", ...prose(advice))),
    );
  const nothing = empty("Nothing to report", "A response that is not cached appears here, with the setting to change.");
  show($("reasons"), items.length ? h("ul", ...items) : nothing);
}

/** @param {Stats} stats */
function drawHealth({ redis, postgres, memory, purge_log: log, purges, upstreams, connections, fills, waiters }) {
  /** @param {string} name @param {Child[]} cells */
  const row = (name, ...cells) => h("div", h("dt", name), h("dd", ...cells));
  /** @param {(string | 0)[]} parts */
  const line = (...parts) =>
    h("span", ...parts.filter((part) => part !== 0).flatMap((part) => [" · ", h("span", part)]).slice(1));
  /** @param {number} used @param {number} limit */
  const gauge = (used, limit) => bar([["memory", used]], limit, `${percent(used / limit)} used`);
  const [tone, meaning] = REDIS[redis.state];

  show($("activity"), line(plural(connections, "connection"), plural(fills, "origin call"), plural(waiters, "waiter")));
  show(
    $("health"),
    row("Redis", line(meaning, redis.outages && plural(redis.outages, "outage")), pill(tone, redis.state)),
    postgres.state === "off"
      ? ""
      : row(
          "PostgreSQL",
          line(POSTGRES[postgres.state][1], postgres.lag_seconds && `${duration(postgres.lag_seconds)} behind`),
          pill(POSTGRES[postgres.state][0], postgres.state),
        ),
    memory.capacity
      ? row(
          "Memory",
          line(plural(memory.entries, "entry", "entries"), `${size(memory.bytes)} of ${size(memory.capacity)}`),
          gauge(memory.bytes, memory.capacity),
        )
      : row("Memory", line("The tier is turned off"), pill("", "off")),
    row(
      "Purge log",
      line(
        plural(purges, "purge"),
        plural(log.markers, "marker"),
        log.cut_short && `${plural(log.cut_short, "lifetime")} cut short: raise purge_log`,
      ),
      log.queued ? pill("warn", `${count(log.queued)} queued`) : pill("good", "none queued"),
    ),
    ...upstreams.map(({ name, in_flight: busy, max_concurrency: limit, queued, replicas }) =>
      row(
        "Upstream",
        line(name, `${count(busy)} of ${count(limit)} in flight`, queued && `${count(queued)} queued`),
        gauge(busy, limit),
        ...replicas.flatMap(({ url, breaker }) => [
          h("code", url),
          pill(breaker === "open" ? "bad" : "good", `breaker ${breaker}`),
        ]),
      ),
    ),
  );
}

/** Trouble goes at the top, because the health card may be out of sight. @param {Stats} stats */
export function troubles({ redis, postgres, unheard, upstreams, blooms, shadowed, reload_failed: reloadFailed }) {
  const [tone, meaning] = REDIS[redis.state];
  const open = upstreams.flatMap(({ replicas }) => replicas).filter(({ breaker }) => breaker === "open");
  const found = open.map(({ url }) => notice("bad", "A breaker is open.", h("code", url), " is failing."));
  if (tone === "warn" || tone === "bad") found.push(notice(tone, `Redis is ${redis.state}.`, `${meaning}.`));
  if (postgres.state === "outdated" || postgres.state === "away") {
    const [severity, effect] = POSTGRES[postgres.state];
    found.push(notice(severity, `PostgreSQL is ${postgres.state}.`, `${effect}: `, ...prose(postgres.problem), "."));
  }
  const sources = Object.entries(unheard).flatMap(([source, isUnheard]) => (isUnheard ? SOURCES[source] : []));
  if (sources.length) {
    const cause = `Purges from ${sources.join(" and ")} cannot be heard`;
    found.push(notice("warn", "Trust is limited.", `${cause}, so entries are fresh for at most 30 s.`));
  }
  if (shadowed.length) {
    const where = shadowed.includes("(default)") ? "" : ` on ${plural(shadowed.length, "route")}`;
    found.push(notice("", `Shadow mode is on${where}.`, "Requests go to the origin, and are recorded for the advice."));
  }
  if (reloadFailed) found.push(notice("warn", "The last reload failed.", "The log says what is wrong with the file."));
  for (const [route] of Object.entries(blooms).filter(([, loaded]) => !loaded)) {
    found.push(notice("warn", "A Bloom filter has not loaded.", "Every id gets through on ", h("code", route), "."));
  }
  if (now() - restartedAt < RESTART_NOTICE_SECONDS) {
    found.push(notice("warn", "The instance restarted.", `Totals count from ${clock(restartedAt)}.`));
  }
  return found;
}
