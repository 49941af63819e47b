// The Explain form, whose answer is kept current for a while.

import { $, h, notice, pill, prose, show } from "./dom.js";
import { clock, count, duration, size } from "./format.js";
import { onSubmit } from "./forms.js";
import { call } from "./link.js";
import { now } from "./totals.js";

/** @import {Backoff, Check, Explanation, Session} from "./api" */
/** @import {Fields} from "./forms.js" */

const ENTRY = {
  fresh: ["good", "Served from the cache."],
  stale: ["warn", "The next request refreshes it."],
  missing: ["", "Nothing is stored. The next request goes to the origin."],
  purged: ["", "The next request goes to the origin."],
  unstorable: ["warn", "The origin's last response could not be stored."],
};
const TAGS_SHOWN = 100;
/** Explaining a request checks its token, which extends a sliding session. So a forgotten tab must stop asking. */
const FOLLOW_SECONDS = 120;

/** The question whose answer is on the page. @type {{query: URLSearchParams, until: number} | null} */
let shown = null;

/** A list of the values that are set. @param {Record<string, string | number | null>} values */
function facts(values) {
  const set = Object.entries(values).filter(([, value]) => value);
  const list = h("dl.facts", ...set.flatMap(([name, value]) => [h("dt", name), h("dd", h("code", `${value}`))]));
  // The times change each second, and a screen reader would read them out each time.
  return Object.assign(list, { ariaLive: "off" });
}

/** @param {Backoff} backoff */
function describeBackoff({ status, seconds, everyone }) {
  const held = everyone ? "every request" : "requests like the one that failed";
  return `${duration(seconds)} more after a ${status}, for ${held}`;
}

/** Whether the request's token is live, and its claims. @param {Session} session */
function describeSession({ live, why, claims }) {
  const named = typeof claims === "object" && !Array.isArray(claims);
  const pairs = named ? Object.entries(claims ?? {}) : [["claims", claims]];
  return h(
    "div.session",
    h("p.verdict", pill(live ? "good" : "warn", live ? "session live" : "session not live"), h("span", ...prose(why))),
    pairs.length && !live ? h("p.hint", "The token says this of itself, unverified:") : "",
    pairs.length ? facts(Object.fromEntries(pairs.map(([name, value]) => [name, JSON.stringify(value)]))) : "",
  );
}

/** The result of the route's permission check. @param {Check} check */
function describeCheck({ path, passed, why, values }) {
  return h(
    "div.session",
    h("p.verdict", pill(passed ? "good" : "warn", passed ? "check passed" : "check not passed"), h("span", ...prose(why))),
    facts({ Check: path, Values: values === null ? null : JSON.stringify(values) }),
  );
}

/** @param {URLSearchParams} query */
async function ask(query) {
  /** @type {Explanation} */
  const explanation = (await call(`explain?${query}`)).json;
  const { url, route, matched, upstream, key, reason, advice, settings, session, authorize, entry } = explanation;
  const [tone, meaning] = key ? ENTRY[entry.state] : ["warn", "This request does not use the cache."];
  const { age_seconds: age, refresh_seconds: refresh, ttl_seconds: ttl, bytes, backoff, failed_status: failed, limit } = entry;
  const hidden = entry.tags.length - TAGS_SHOWN;
  const details = h("details", h("summary", "Route settings"), facts(settings));
  details.toggleAttribute("open", $("explain-result").querySelector("details[open]") !== null);
  return [
    h("p.verdict", pill(tone, key ? entry.state : "not cached"), h("span", key && (reason || failed) ? "" : meaning)),
    reason ? notice("warn", reason, ...prose(advice)) : "",
    failed && !backoff ? notice("warn", "The last fetch failed,", `with status ${failed}.`) : "",
    limit ? notice("warn", `Fresh for only ${duration(limit.seconds)},`, `because ${limit.meaning}.`) : "",
    matched ? "" : notice("", "No route matches this URL.", ...prose("It gets the settings in `[defaults]`.")),
    facts({
      URL: url,
      Route: route,
      Upstream: upstream,
      Key: key,
      Backoff: backoff && describeBackoff(backoff),
      Tier: entry.tier,
      Status: entry.status,
      Age: age === null ? null : duration(age),
      Refresh: refresh === null ? null : `after ${duration(refresh)}`,
      Expires: ttl === null ? null : ttl < 0 ? "never" : `in ${duration(ttl)}`,
      Size: bytes === null ? null : size(bytes),
      Vary: entry.vary.join(", "),
      "Keyed headers": entry.keyed_headers.join(", "),
      Tags: entry.tags.slice(0, TAGS_SHOWN).join(", ") + (hidden > 0 ? `, and ${count(hidden)} more` : ""),
      "As of": clock(now()),
    }),
    session ? describeSession(session) : "",
    authorize ? describeCheck(authorize) : "",
    details,
  ];
}

/** @param {Fields} field */
async function explain(field) {
  const headers = field("headers").split("\n").map((header) => header.trim()).filter(Boolean);
  const query = new URLSearchParams([["url", field("url")], ...headers.map((header) => ["header", header])]);
  shown = null;
  const answer = await ask(query);
  shown = { query, until: now() + FOLLOW_SECONDS };
  return answer;
}

/** Asks again for the answer on the page. If that fails, the answer stays, with the time at which it held. */
export async function followExplanation() {
  const question = shown;
  if (!question || now() > question.until) return;
  const answer = await ask(question.query).catch(() => null);
  if (answer && question === shown) show($("explain-result"), ...answer);
}

/** Follows the answer on the page anew, because something may have changed it. */
export function resumeExplanation() {
  if (shown) shown.until = now() + FOLLOW_SECONDS;
}

export const wireExplain = () => onSubmit("explain", explain);
