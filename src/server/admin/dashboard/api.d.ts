// The admin API's responses, as far as the page reads them. For the type checker only.

export interface Stats {
  version: string;
  uptime_seconds: number;
  connections: number;
  waiters: number;
  fills: number;
  purges: number;
  memory: { entries: number; bytes: number; capacity: number };
  redis: { state: "off" | "up" | "full" | "stalled" | "away"; outages: number };
  postgres: { state: "off" | "up" | "outdated" | "away"; problem: string | null; lag_seconds: number };
  purge_log: { markers: number; queued: number; cut_short: number };
  unheard: Record<"redis" | "peer" | "postgres", boolean>;
  reload_failed: boolean;
  shadowed: string[];
  blooms: Record<string, boolean>;
  upstreams: Upstream[];
  totals: Omit<Totals, "purges"> & { refused: number; origin_seconds: number };
  routes: Route[];
}

export interface Totals {
  requests: number;
  hits: number;
  origin_calls: number;
  purges: number;
  saved_seconds: number;
}

export interface Fleet {
  redis: Stats["redis"]["state"];
  totals: Totals;
  instances: Instance[];
}

export interface Instance {
  name: string;
  version: string;
  config: string;
  config_differs: boolean;
  uptime_seconds: number;
  totals: Totals;
}

export interface Upstream {
  name: string;
  in_flight: number;
  queued: number;
  max_concurrency: number;
  replicas: { url: string; breaker: "closed" | "open" }[];
}

export interface Route {
  route: string;
  outcomes: Record<string, number>;
  reasons: { reason: string; count: number; since_reload: number; advice: string | null }[];
  origin_calls: number;
  origin_seconds: number;
  saved_seconds: number;
  verified: { same: number; different: number; denied: number };
  latency: { p50: number | null; p99: number | null };
}

export interface History {
  points: {
    seconds_ago: number;
    requests: number;
    origin_calls: number;
    hit_ratio: number | null;
    p50: number | null;
    p99: number | null;
  }[];
}

export interface Explanation {
  url: string;
  route: string;
  matched: boolean;
  upstream: string;
  key: string | null;
  reason: string | null;
  advice: string | null;
  settings: Record<string, string>;
  session: Session | null;
  authorize: Check | null;
  entry: Entry;
}

export interface Check {
  path: string | null;
  passed: boolean;
  why: string;
  values: unknown;
}

export interface Session {
  live: boolean;
  why: string;
  claims: unknown;
}

export interface Entry {
  state: "fresh" | "stale" | "missing" | "purged" | "unstorable";
  tier: string | null;
  status: number | null;
  age_seconds: number | null;
  refresh_seconds: number | null;
  limit: { doubt: string; meaning: string; seconds: number } | null;
  ttl_seconds: number | null;
  bytes: number | null;
  vary: string[];
  keyed_headers: string[];
  tags: string[];
  cache_requires: string[];
  backoff: Backoff | null;
  failed_status: number | null;
}

export interface Backoff {
  status: number;
  seconds: number;
  everyone: boolean;
}

export interface Advice {
  wrong: number;
  requests: number;
  watched_seconds: number;
  toml: string;
  predicted_hit_ratio: number;
  predicted_wrong: number;
  with_force: { hit_ratio: number; wrong: number } | null;
  has_every_write: boolean;
  routes: RouteAdvice[];
  writes: WriteAdvice[];
}

export interface WriteAdvice {
  method: string;
  path: string;
  host: string | null;
  requests: number;
  purges_everything: boolean;
  purges: { route: string; tag: string | null; changes: number }[];
  gain: number;
}

export interface Difference {
  path: string;
  cached_status: number;
  origin_status: number;
  age_seconds: number;
  seconds_ago: number;
  fields: string[];
  writes: { method: string; path: string }[];
}

export interface RouteAdvice {
  path: string;
  host: string | null;
  requests: number;
  verdict: "cache" | "no-gain" | "unstorable" | "too-little";
  obstacle: string | null;
  refresh_seconds: number | null;
  saved_seconds: number | null;
  shared_by: "anonymous" | "everyone" | "user" | "unknown" | string[];
  ignore_query: string[];
  ignore_headers: string[];
  volatile: string[];
  without_timings: CurvePoint | null;
  with_force: CurvePoint | null;
  curve: CurvePoint[];
}

export interface CurvePoint {
  refresh_seconds: number;
  hit_ratio: number;
  wrong: number;
}

export interface Top {
  seconds: number;
  sampled: boolean;
  urls: { path: string; requests: number; origin_calls: number; origin_seconds: number }[];
  parameters: Spread[];
  headers: Spread[];
}

export interface Spread {
  route: string;
  name: string;
  distinct: number;
}
