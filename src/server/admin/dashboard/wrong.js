// The latest hits that differed from the origin's response, from /wrong. Hidden until there is one.

import { $, empty, h, pill, quoted, show } from "./dom.js";
import { describe, duration } from "./format.js";
import { PATIENT_MS, call } from "./link.js";
import { paced } from "./pacer.js";

/** @import {Difference, Stats} from "./api" */

const ROWS = 20;
const FIELDS_SHOWN = 6;
const WRITES_SHOWN = 3;

/** @param {Difference} difference */
function whatDiffers({ cached_status: cached, origin_status: origin, fields }) {
  if (cached !== origin) return [`The cache gave ${cached} and the origin ${origin}.`];
  const named = fields.filter(Boolean);
  const more = named.length > FIELDS_SHOWN ? ", and more." : ".";
  return named.length ? ["It differs at ", ...quoted(named.slice(0, FIELDS_SHOWN)), more] : ["The body differs."];
}

/** @param {Difference} difference */
function item(difference) {
  const { path, origin_status: status, age_seconds: age, seconds_ago: ago, writes } = difference;
  const isDenied = status === 401 || status === 403;
  const suspects = [...new Set(writes.map((write) => `${write.method} ${write.path}`))].slice(0, WRITES_SHOWN);
  const cause = suspects.length
    ? ["The likeliest cause is ", ...quoted(suspects, ", or else "), "."]
    : ["No write has passed since the fetch."];
  return h(
    "li",
    isDenied ? pill("bad", "possible leak") : pill("warn", "out of date"),
    h("code", path),
    h("span.hint", `${duration(Math.round(ago))} ago, ${duration(age)} old`),
    h("p.hint", ...whatDiffers(difference), " ", ...(isDenied ? ["Check who shares this route's entries."] : cause)),
  );
}

const loadWhenDue = paced(async () => {
  try {
    /** @type {{differences: Difference[]}} */
    const { differences } = (await call("wrong", undefined, PATIENT_MS)).json;
    show($("wrong-list"), h("ul", ...differences.slice(0, ROWS).map(item)));
  } catch (error) {
    show($("wrong-list"), empty("Not available", describe(error)));
  }
});

/** @param {Stats} stats */
export function followWrong({ routes }) {
  $("wrong").hidden = !routes.some(({ verified }) => verified.different + verified.denied);
  if (!$("wrong").hidden) loadWhenDue();
}
