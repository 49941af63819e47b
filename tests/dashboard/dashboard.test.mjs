// The dashboard in headless Chromium, against the real binary.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, startRig } from "./rig.mjs";

const browser = await launchBrowser();
after(() => browser.close());

test("traffic brings the figures, plots, routes and reasons to life", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  await sees("#figures", "No requests yet");
  await sees("#plot-ratio", "Waiting for traffic");
  await sees("#reasons", "Nothing to report");

  for (let i = 0; i < 9; i++) await isHit("/shop/1");
  await isHit("/me");

  await sees("#figures", /Hit ratio80%.*Origin calls avoided8.*Time saved[\d.]+ m?s.*Requests10/);
  const cells = await page.locator("tr", { hasText: "/shop/{id}" }).locator("td").allTextContents();
  assert.deepEqual(cells.slice(1, 4), ["88.8%", "9", "1"]);
  await sees("#reasons li", /private.*freshness/);
  await sees("#health", "breaker closed");
  for (const series of ["ratio", "requests", "origin", "p50", "p99"]) {
    assert.match(await page.locator(`.line.${series}`).first().getAttribute("d"), /^M[\d. L]+h0$/);
  }
  assert.equal(await page.getByText("Waiting for traffic").count(), 0);

  await page.locator("#plot-rate").press("ArrowLeft");
  await sees("#plot-rate .when", /\d\d/);
});

test("the token is asked for, checked, and kept for the tab until forgotten", async (t) => {
  const { page, sees, submit } = await startRig(t, browser, { token: "open-sesame", expectedErrors: /401/ });
  await submit("Admin token", "open-barley");
  await sees("#unlock", "That token was refused");
  assert.ok(await page.locator("#board").isHidden());

  await submit("Admin token", "open-sesame");
  await sees("#link", "live");
  await page.reload();
  await submit("What to purge", "/shop/1");
  await sees("#purge-result", "Purged");

  await page.getByRole("button", { name: "Forget token" }).click();
  await page.reload();
  await sees("#unlock", "needs its admin token");
});

test("explain shows the entry, or why a request passes", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser, { expectedErrors: /400/ });
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^missing.*\/shop\/\{id\}/);

  await isHit("/shop/1");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^fresh.*Status200/);

  await page.getByText("Request headers").click();
  await page.getByLabel("Request headers").fill("Authorization: Bearer x");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^not cached.*credentials/);

  await page.getByLabel("Request headers").fill("not a header");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", "That did not work");
});

test("a purge by URL, prefix or tag drops the entry, and a soft one leaves it stale", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser);
  await isHit("/shop/1");
  for (const [by, what] of Object.entries({ URL: "/shop/1", Prefix: "/shop", Tag: "shop:1" })) {
    assert.ok(await isHit("/shop/1"));
    await page.getByRole("radio", { name: by }).check();
    await submit("What to purge", what);
    await sees("#purge-result", `${what} is gone`);
    assert.ok(!(await isHit("/shop/1")), `purged by ${by}`);
  }

  await page.getByLabel("Soft").check();
  await submit("What to purge", "shop:1");
  await sees("#purge-result", "marked stale");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^stale/);
});

test("a list purges each of its members", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser);
  const hits = () => Promise.all(["/shop/1", "/shop/2", "/shop/3"].map(isHit));
  await hits();
  for (const [by, list] of Object.entries({ URL: "/shop/1, /shop/2", Tag: "shop:1, shop:2" })) {
    await page.getByRole("radio", { name: by }).check();
    await submit("What to purge", list);
    await sees("#purge-result", list.replace(",", " or"));
    assert.deepEqual(await hits(), [false, false, true]);
  }
});

test("the prefix of every path needs the same confirmation as everything", async (t) => {
  const { page, sees, submit } = await startRig(t, browser);
  await page.getByRole("radio", { name: "Prefix" }).check();
  await submit("What to purge", "https://staging.example.com/");
  await page.getByRole("button", { name: "Purge everything" }).click();
  await sees("#purge-result", "Every entry is gone, for every host");
});

test("a purge that looks like a pattern is refused", async (t) => {
  const { sees, submit } = await startRig(t, browser);
  await submit("What to purge", "/shop/*");
  await sees("#purge-result", "no wildcards");
});

test("purging everything needs a confirmation", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  await isHit("/shop/1");
  await page.getByRole("radio", { name: "All" }).check();

  await press("Purge");
  await press("Cancel");
  await sees("#purge:not([aria-busy])");
  assert.ok(await isHit("/shop/1"));

  await press("Purge");
  await press("Purge everything");
  await sees("#purge-result", "Every entry is gone");
  assert.ok(!(await isHit("/shop/1")));
});

test("while Redis is away the page says so, and a purge shows as queued", async (t) => {
  const { sees, submit } = await startRig(t, browser, { redisAway: true });
  await sees("#notices", "Redis is away");
  await submit("What to purge", "/shop/1");
  await sees("#purge-result", "Queued");
  await sees("#health", /\d queued/);
});

test("markup in a URL stays text", async (t) => {
  // Whether the instance accepts such a URL or quotes it in an error, it must come back as text.
  const { page, sees, submit } = await startRig(t, browser, { expectedErrors: /400/ });
  const url = "/shop/<img/src=x>";
  await submit("URL to explain", url);
  await sees("#explain-result", url);
  await submit("What to purge", url);
  await sees("#purge-result", url);
  assert.equal(await page.locator("img").count(), 0);
});

test("an outage and the restart after it are both announced", async (t) => {
  const { sees, stop, restart, isHit } = await startRig(t, browser, { expectedErrors: /net::ERR_/ });
  await isHit("/shop/1");
  await sees("#instance", /up ([3-9]|\d\d) s/);

  await stop();
  await sees("#link", "unreachable");
  await sees("#notices", "These figures are from");

  await restart();
  await sees("#notices", "The instance restarted");
  await sees("#figures", "No requests yet");
});

test("the page fits a phone", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser, { viewport: { width: 340, height: 700 } });
  await isHit("/me");
  await submit("URL to explain", `/shop/${"long".repeat(40)}`);
  await sees("#explain-result", "missing");
  await sees("#reasons", "private");
  assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), 340);
});
