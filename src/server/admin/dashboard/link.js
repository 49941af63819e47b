// Calls to the instance, the token that they carry, and whether they get through.

import { $, find, notice, pill, show } from "./dom.js";
import { last } from "./totals.js";

/** @import {Child} from "./dom.js" */

const TIMEOUT_MS = 5000;
/** For answers that are worked out from the whole traffic recording. */
export const PATIENT_MS = 60_000;
const LINK = { connecting: "", live: "good", locked: "warn", unreachable: "bad" };

/** GETs `path`, or POSTs `body` to it. A 401 locks the page. @param {string} path @param {object} [body] */
export async function call(path, body, timeoutMs = TIMEOUT_MS) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  const token = sessionStorage.getItem("herdless-token");
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => {
    throw new Error("No response from the instance");
  });
  if (response.ok) return { status: response.status, json: await response.json() };
  if (response.status === 401) lock(token !== null);
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.error ?? `The instance responded with status ${response.status}`);
}

/** @param {keyof typeof LINK} link @param {Child[]} notices */
export function setLink(link, ...notices) {
  document.body.dataset.link = link;
  document.title = link === "live" ? "herdless" : `herdless (${link})`;
  $("unlock").hidden = link !== "locked";
  $("board").hidden = link === "locked" || !last;
  $("forget").hidden = sessionStorage.getItem("herdless-token") === null;
  show($("link"), pill(LINK[link], link));
  show($("notices"), ...notices);
}

export const locked = () => document.body.dataset.link === "locked";

/** @param {boolean} refused */
function lock(refused) {
  sessionStorage.removeItem("herdless-token");
  setLink("locked");
  show($("unlock-result"), refused ? notice("bad", "That token was refused.") : "");
  $("token").focus();
}

export function wireToken() {
  $("forget").addEventListener("click", () => lock(false));
  $("unlock").addEventListener("submit", (event) => {
    event.preventDefault();
    const input = find("token", HTMLInputElement);
    sessionStorage.setItem("herdless-token", input.value.trim());
    input.value = "";
    setLink("connecting");
  });
}
