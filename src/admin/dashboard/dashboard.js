// The admin dashboard: polls /stats, draws it, and drives /explain and /purge.
// Text from the server reaches the page only as text nodes, by way of `h`.

/**
 * @typedef {{reason: string, count: number, advice: string | null}} Reason
 * @typedef {{route: string, outcomes: Record<string, number>, reasons: Reason[], origin_calls: number,
 *   origin_seconds: number, saved_seconds: number, latency: {counts: number[]}}} Route
 * @typedef {{name: string, in_flight: number, queued: number, max_concurrency: number,
 *   replicas: {url: string, breaker: "closed" | "open"}[]}} Upstream
 * @typedef {{version: string, uptime_seconds: number, connections: number, waiters: number, fills: number,
 *   purges: number, memory: {entries: number, bytes: number, capacity: number},
 *   redis: {state: keyof typeof REDIS, outages: number},
 *   purge_log: {markers: number, queued: number, cut_short: number},
 *   reload_failed: boolean, blooms: Record<string, boolean>,
 *   upstreams: Upstream[], latency_buckets: number[], routes: Route[]}} Stats
 * @typedef {{state: keyof typeof ENTRY, tier: string | null, status: number | null, age_seconds: number | null,
 *   ttl_seconds: number | null, bytes: number | null, vary: string[]}} Entry
 * @typedef {{url: string, route: string, upstream: string, key: string | null, reason: string | null,
 *   advice: string | null, settings: Record<string, string>, entry: Entry}} Explanation
 *
 * @typedef {ReturnType<typeof total> & {at: number, run: number}} Sample Totals at one moment.
 *   `run` changes at each outage or restart, and no line is drawn from one run to the next.
 * @typedef {Record<"at" | "ratio" | "requests" | "origin" | "p50" | "p99", number>} Point NaN means unknown.
 * @typedef {{ticks: number[], place: (value: number) => number}} Scale `place` gives 0 to 1, bottom to top.
 * @typedef {{id: string, title: string, series: [keyof Point, string][], filled: boolean,
 *   format: (value: number) => string, scale: (values: number[]) => Scale}} Plot
 * @typedef {Node | string} Child
 */

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const HISTORY_SECONDS = 960;
const RESTART_NOTICE_SECONDS = 60;

const CACHED = ["memory", "redis", "stale", "waited"];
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
};
const REDIS = {
  off: ["", "Not configured: memory only"],
  up: ["good", "Sharing entries with the fleet"],
  full: ["warn", "Out of memory: each instance fills for itself"],
  away: ["bad", "Serving from memory and the origin"],
};
const ENTRY = {
  fresh: ["good", "Served from the cache."],
  stale: ["warn", "The next request refreshes it."],
  missing: ["", "Nothing is stored. The next request goes to the origin."],
  purged: ["", "The next request goes to the origin."],
  unstorable: ["warn", "The origin's last answer could not be stored."],
};
const LINK = { connecting: "", live: "good", locked: "warn", unreachable: "bad" };

const state = {
  /** @type {Sample[]} */ samples: [],
  /** @type {Point[]} */ points: [],
  /** @type {{at: number, stats: Stats} | null} */ last: null,
  /** @type {number | null} The moment picked in the plots, or null to follow the newest. */ cursor: null,
  span: 60,
  run: 0,
  restartedAt: 0,
};

// Formatting

/** @param {Intl.NumberFormatOptions} options @returns {(value: number) => string} */
function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (Number.isFinite(value) ? format(value) : "–");
}

const whole = formatter({ maximumFractionDigits: 0 });
const short = formatter({ maximumSignificantDigits: 3, notation: "compact" });
const percent = formatter({ maximumFractionDigits: 1, style: "percent", roundingMode: "trunc" });
/** @param {number} n */
const count = (n) => (n < 1e7 ? whole(n) : short(n));
/** @param {number} n */
const plural = (n, one = "", many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
/** @param {number} at */
const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {number} seconds */
function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  if (seconds === 0) return "0 s";
  if (seconds < 0.0009995) return `${short(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${short(seconds * 1e3)} ms`;
  if (seconds < 60) return `${short(seconds)} s`;
  const [days, hours, minutes] = [86400, 3600, 60].map((unit) => Math.floor(seconds / unit));
  if (days) return `${whole(days)} d ${hours % 24} h`;
  return hours ? `${hours} h ${minutes % 60} min` : `${minutes} min ${Math.floor(seconds % 60)} s`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Building the page

/** @template {Element} T @param {string} id @param {new () => T} type @returns {T} */
function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`#${id} is missing`);
}

/** @param {string} id */
const $ = (id) => find(id, HTMLElement);

/** Makes an element from "tag.class.class". Strings become text nodes.
 * @param {string} name @param {Child[]} children */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Gives `parent` these children, touching only what differs, so selections and tooltips outlive a poll.
 * @param {Node} parent @param {Child[]} children */
function show(parent, ...children) {
  children.forEach((child, i) => {
    const next = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[i];
    if (!old) parent.appendChild(next);
    else if (old.cloneNode().isEqualNode(next.cloneNode())) show(old, ...next.childNodes);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {string} tone @param {string} text */
const pill = (tone, text) => h(`span.pill.${tone}`, text);
/** @param {string} tone @param {string} title @param {Child[]} detail */
const notice = (tone, title, ...detail) => h(`p.notice.${tone}`, h("b", title), " ", ...detail);
/** @param {string} title @param {string} detail */
const empty = (title, detail) => h("p.empty", h("b", title), detail);
/** Advice quotes settings in backticks. @param {string | null} text */
const prose = (text) => (text ?? "").split("`").map((part, i) => (i % 2 ? h("code", part) : part));

/** @param {[tone: string, amount: number][]} parts @param {number} full @param {string} label */
function bar(parts, full, label) {
  let x = 0;
  const rects = parts.map(([tone, amount]) => {
    const width = (100 * amount) / (full || 1);
    x += width;
    return svg("rect", { class: tone, x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "bar", role: "img" }, svg("title", {}, label), ...rects);
}

// Arithmetic

const now = () => Date.now() / 1000;
/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {Route[]} routes */
function total(routes) {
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
function quantile(q, counts, bounds) {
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

/** Turns totals into rates, each over a few samples: more of them when more time is shown.
 * @param {Sample[]} samples @param {number[]} bounds @returns {Point[]} */
function rates(samples, bounds) {
  const reach = Math.max(3, state.span / 30);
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

// Plots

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
  const values = series.flatMap(([key]) => state.points.map((point) => point[key])).filter(Number.isFinite);
  const { ticks, place } = scale(values);
  /** @param {Point} point */
  const x = (point) => (100 - (100 * (end - point.at)) / state.span).toFixed(2);
  /** @param {number} value */
  const y = (value) => (100 - 100 * place(value)).toFixed(2);

  const paths = [["grid", ticks.map((tick) => `M0 ${y(tick)}H100`).join("")]];
  if (picked && state.cursor) paths.push(["cursor", `M${x(picked)} 0V100`]);
  for (const [key] of series) {
    for (const stretch of stretches(state.points, key)) {
      const line = `M${stretch.map((point) => `${x(point)} ${y(point[key])}`).join("L")}h0`;
      if (filled) paths.push([`area ${key}`, `${line}V100H${x(stretch[0])}Z`]);
      paths.push([`line ${key}`, line]);
    }
    if (picked && Number.isFinite(picked[key])) paths.push([`dot ${key}`, `M${x(picked)} ${y(picked[key])}h0`]);
  }

  const legend = series.map(([key, label]) => h(`li.${key}`, h("b", format(picked?.[key] ?? NaN)), ` ${label}`));
  if (picked && state.cursor) legend.push(h("li.when", clock(picked.at)));
  const idle = !state.points.some((point) => point.requests || point.origin);
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  show(
    $(id),
    h("figcaption", h("h3", title), h("ul.legend", ...legend)),
    h("div.axis.y", ...ticks.map((tick) => h("span", format(tick)))),
    svg("svg", frame, ...paths.map(([name, d]) => svg("path", { class: name, d }))),
    h("div.axis.x", h("span", `${state.span / 60} min ago`), h("span", "now")),
    idle ? h("p.empty", "Waiting for traffic") : "",
  );
}

function drawPlots() {
  const end = now();
  const { cursor, samples, span, last } = state;
  state.points = rates(samples, last?.stats.latency_buckets ?? []).filter((point) => point.at >= end - span);
  const picked = state.points.findLast((point) => point.at <= (cursor ?? Infinity));
  for (const plot of PLOTS) drawPlot(plot, end, picked);
}

/** @param {number | null} at */
function pick(at) {
  state.cursor = at;
  drawPlots();
}

// Figures, routes, reasons and health

/** @param {Stats} stats */
function drawFigures({ routes }) {
  const { requests, cached, refused, origin, originSeconds, saved } = total(routes);
  // Background refreshes and warming call the origin too, so not every hit is a call avoided.
  const avoided = Math.max(0, Math.min(cached, requests - refused - origin));
  const figures = [
    ["Hit ratio", percent(cached / requests), requests ? `${count(cached)} from cache` : "No requests yet"],
    ["Origin calls avoided", count(avoided), `${plural(origin, "call")} made`],
    ["Time saved", duration(saved), origin ? `${duration(originSeconds / origin)} per origin call` : "Nothing yet"],
    ["Requests", count(requests), "Since start"],
  ];
  const tiles = figures.map(([name, value, note]) => h("div", h("h2", name), h("b", value), h("p.hint", note)));
  show($("figures"), ...tiles);
}

/** @param {Stats} stats */
function drawRoutes({ routes, latency_buckets: bounds }) {
  if (!routes.length) return show($("routes"), empty("No requests yet", "Routes appear here as traffic arrives."));
  // The server's order is kept: sorting by traffic would make rows jump about.
  const rows = routes.map((route) => {
    const { requests, cached, origin, saved, latency } = total([route]);
    /** @type {[string, number][]} */
    const parts = Object.keys(OUTCOMES).map((outcome) => [outcome, route.outcomes[outcome]]);
    const label = parts.flatMap(([outcome, n]) => (n ? `${count(n)} ${outcome}` : [])).join(", ");
    const cells = [
      bar(parts, requests, label || "No requests yet"),
      h("b", percent(cached / requests)),
      count(requests),
      count(origin),
      ...[quantile(0.5, latency, bounds), quantile(0.99, latency, bounds), saved].map(duration),
    ];
    return h("tr", h("th", h("code", route.route)), ...cells.map((cell) => h("td", cell)));
  });
  const columns = ["Route", "Outcomes", "Hit ratio", "Requests", "Origin calls", "p50", "p99", "Time saved"];
  show($("routes"), h("table", h("thead", h("tr", ...columns.map((name) => h("th", name)))), h("tbody", ...rows)));
}

/** @param {Stats} stats */
function drawReasons({ routes }) {
  const items = routes
    .flatMap(({ route, reasons }) => reasons.map((reason) => ({ route, ...reason })))
    .sort((a, b) => b.count - a.count)
    .map(({ route, reason, count: n, advice }) =>
      h("li", pill("warn", reason), h("code", route), h("b", count(n)), h("p.hint", ...prose(advice))),
    );
  const nothing = empty("Nothing to report", "An answer that is not cached appears here, with the setting to change.");
  show($("reasons"), items.length ? h("ul", ...items) : nothing);
}

/** @param {Stats} stats */
function drawHealth({ redis, memory, purge_log: log, purges, upstreams, connections, fills, waiters }) {
  /** @param {string} name @param {Child[]} cells */
  const row = (name, ...cells) => h("div", h("dt", name), h("dd", ...cells));
  /** @param {(string | 0)[]} parts */
  const line = (...parts) =>
    h("span", ...parts.filter((part) => part !== 0).flatMap((part) => [" · ", h("span", part)]).slice(1));
  /** @param {number} used @param {number} limit */
  const gauge = (used, limit) => bar([["memory", used]], limit, `${percent(used / limit)} used`);
  const [tone, meaning] = REDIS[redis.state];

  show($("activity"), line(plural(connections, "connection"), plural(fills, "fill"), plural(waiters, "waiter")));
  show(
    $("health"),
    row("Redis", line(meaning, redis.outages && plural(redis.outages, "outage")), pill(tone, redis.state)),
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
function troubles({ redis, upstreams, blooms, reload_failed: reloadFailed }) {
  const [tone, meaning] = REDIS[redis.state];
  const open = upstreams.flatMap(({ replicas }) => replicas).filter(({ breaker }) => breaker === "open");
  const found = open.map(({ url }) => notice("bad", "A breaker is open.", h("code", url), " is failing."));
  if (["full", "away"].includes(redis.state)) found.push(notice(tone, `Redis is ${redis.state}.`, `${meaning}.`));
  if (reloadFailed) found.push(notice("warn", "The last reload failed.", "The log says what is wrong with the file."));
  for (const [route] of Object.entries(blooms).filter(([, loaded]) => !loaded)) {
    found.push(notice("warn", "A Bloom filter has not loaded.", "Every id gets through on ", h("code", route), "."));
  }
  if (now() - state.restartedAt < RESTART_NOTICE_SECONDS) {
    found.push(notice("warn", "The instance restarted.", `Totals count from ${clock(state.restartedAt)}.`));
  }
  return found;
}

// Talking to the instance

/** GETs `path`, or POSTs `body` to it. A 401 locks the page. @param {string} path @param {object} [body] */
async function call(path, body) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  const token = sessionStorage.getItem("herdless-token");
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("No answer from the instance");
  });
  if (response.ok) return { status: response.status, json: await response.json() };
  if (response.status === 401) lock(token !== null);
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.error ?? `The instance answered ${response.status}`);
}

/** @param {keyof typeof LINK} link @param {Child[]} notices */
function setLink(link, ...notices) {
  document.body.dataset.link = link;
  document.title = link === "live" ? "herdless" : `herdless (${link})`;
  $("unlock").hidden = link !== "locked";
  $("board").hidden = link === "locked" || !state.last;
  $("forget").hidden = sessionStorage.getItem("herdless-token") === null;
  show($("link"), pill(LINK[link], link));
  show($("notices"), ...notices);
}

const locked = () => document.body.dataset.link === "locked";

/** @param {boolean} refused */
function lock(refused) {
  sessionStorage.removeItem("herdless-token");
  state.run++;
  setLink("locked");
  show($("unlock-result"), refused ? notice("bad", "That token was refused.") : "");
  $("token").focus();
}

/** @param {Stats} stats */
function record(stats) {
  const [at, totals, before] = [now(), total(stats.routes), state.samples.at(-1)];
  // After a long silence, a new process may already be older than the last one ever got.
  if (state.last && stats.uptime_seconds < Math.max(state.last.stats.uptime_seconds, at - state.last.at - 1)) {
    state.restartedAt = at - stats.uptime_seconds;
    state.run++;
  }
  // A reload that drops a route takes its counts away.
  if (before && (totals.requests < before.requests || totals.origin < before.origin)) state.run++;
  state.last = { at, stats };
  state.samples = state.samples.filter((sample) => sample.at > at - HISTORY_SECONDS);
  state.samples.push({ ...totals, at, run: state.run });
}

async function refresh() {
  try {
    /** @type {Stats} */
    const stats = (await call("stats")).json;
    if (locked()) return;
    record(stats);
    setLink("live", ...troubles(stats));
    show($("instance"), `${location.host} · v${stats.version} · up ${duration(Math.floor(stats.uptime_seconds))}`);
    for (const draw of [drawFigures, drawRoutes, drawReasons, drawHealth]) draw(stats);
  } catch (error) {
    if (locked()) return;
    state.run++;
    const age = state.last ? ` These figures are from ${clock(state.last.at)}.` : "";
    setLink("unreachable", notice("bad", describe(error), `Still trying.${age}`));
  }
  drawPlots();
}

async function poll() {
  if (!locked()) await refresh();
  setTimeout(poll, POLL_MS);
}

/** @param {unknown} error */
const describe = (error) => (error instanceof Error ? error.message : String(error)).replace(/\.?$/, ".");

// Forms

/** @typedef {(name: string) => string} Fields */

/** A list of the values that are set. @param {Record<string, string | number | null>} values */
function facts(values) {
  const set = Object.entries(values).filter(([, value]) => value);
  return h("dl.facts", ...set.flatMap(([name, value]) => [h("dt", name), h("dd", h("code", `${value}`))]));
}

/** @param {Fields} field */
async function explain(field) {
  const headers = field("headers").split("\n").map((header) => header.trim()).filter(Boolean);
  const query = new URLSearchParams([["url", field("url")], ...headers.map((header) => ["header", header])]);
  /** @type {Explanation} */
  const { url, route, upstream, key, reason, advice, settings, entry } = (await call(`explain?${query}`)).json;
  const [tone, meaning] = key ? ENTRY[entry.state] : ["warn", "This request does not use the cache."];
  const { age_seconds: age, ttl_seconds: ttl, bytes } = entry;
  return [
    h("p.verdict", pill(tone, key ? entry.state : "not cached"), h("span", meaning)),
    reason ? notice("warn", reason, ...prose(advice)) : "",
    facts({
      URL: url,
      Route: route,
      Upstream: upstream,
      Key: key,
      Tier: entry.tier,
      Status: entry.status,
      Age: age === null ? null : duration(age),
      Expires: ttl === null ? null : ttl < 0 ? "never" : `in ${duration(ttl)}`,
      Size: bytes === null ? null : size(bytes),
      Vary: entry.vary.join(", "),
    }),
    h("details", h("summary", "Route settings"), facts(settings)),
  ];
}

async function confirmed() {
  const dialog = find("confirm", HTMLDialogElement);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "yes";
}

/** @param {Fields} field */
async function purge(field) {
  const [by, what, soft] = [field("by"), field("what"), field("soft") !== ""];
  if (by === "all" && !(await confirmed())) return [];
  const { status } = await call("purge", { [by]: by === "all" || what, soft });
  const subject = by === "all" ? ["Every entry"] : [by === "url" ? "" : `Everything with the ${by} `, h("code", what)];
  const result = [...subject, soft ? " is marked stale" : " is gone"];
  return status === 202
    ? [notice("warn", "Queued.", ...result, " on this instance. The others follow when Redis is back.")]
    : [notice("good", "Purged.", ...result, ".")];
}

/** Runs one submission at a time, and shows its result or error under the form.
 * @param {string} id @param {(field: Fields) => Promise<Child[]>} action */
function onSubmit(id, action) {
  const form = find(id, HTMLFormElement);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const data = new FormData(form);
    const result = await action((name) => String(data.get(name) ?? "").trim()).catch((error) => [
      notice("bad", "That did not work.", describe(error)),
    ]);
    form.ariaBusy = null;
    $(`${id}-result`).replaceChildren(...result);
  });
}

function readChoices() {
  const by = /** @type {HTMLInputElement} */ ($("purge").querySelector("[name=by]:checked"));
  const what = find("purge-what", HTMLInputElement);
  what.placeholder = by.dataset.example ?? "";
  what.disabled = by.value === "all";
  if (what.disabled) what.value = "";
  state.span = Number(new FormData(find("span", HTMLFormElement)).get("seconds"));
  drawPlots();
}

// Wiring

onSubmit("explain", explain);
onSubmit("purge", purge);
$("board").addEventListener("change", readChoices);
$("forget").addEventListener("click", () => lock(false));
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = find("token", HTMLInputElement);
  sessionStorage.setItem("herdless-token", input.value.trim());
  input.value = "";
  setLink("connecting");
});

for (const { id } of PLOTS) {
  const figure = $(id);
  figure.addEventListener("pointermove", ({ clientX }) => {
    const box = figure.querySelector("svg")?.getBoundingClientRect();
    if (box) pick(now() - (state.span * (box.right - clientX)) / box.width);
  });
  figure.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const oldest = state.points[0]?.at ?? now();
    if (step) pick(Math.min(now(), Math.max(oldest, (state.cursor ?? now()) + (step * state.span) / 60)));
    if (key === "Escape") pick(null);
  });
  for (const type of ["pointerleave", "blur"]) figure.addEventListener(type, () => pick(null));
}

show($("outcomes"), ...Object.entries(OUTCOMES).map(([name, title]) => Object.assign(h(`li.${name}`, name), { title })));
setLink("connecting");
readChoices();
poll();
