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
  const cells = await page.locator("#routes tr", { hasText: "/shop/{id}" }).locator("td").allTextContents();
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

test("a reload lowers no total, and leaves no notice of the settings that have gone", async (t) => {
  const { page, sees, isHit, reload } = await startRig(t, browser, { config: "defaults.shadow = true" });
  for (const path of ["/shop/1", "/shop/2", "/count"]) await isHit(path);
  await sees("#figures", "Requests3");
  await sees("#reasons", "shadow");
  await sees("#notices", "Shadow mode is on");

  await reload("");
  await sees("#reasons", "Nothing to report");
  assert.doesNotMatch(await page.locator("#notices, #routes").allTextContents().then(String), /Shadow|\/shop/);
  assert.ok(await page.locator("#advice").isHidden());
  await isHit("/me");
  await sees("#figures", "Requests4");
  await sees("#reasons", "private");
});

test("a slow route's percentiles are near its real time, beside the origin's mean", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  const began = performance.now();
  await isHit("/slow/2600");
  const took = (performance.now() - began) / 1000;
  await sees("#routes [data-label=p50]", /\d s/);

  const row = page.locator("#routes tr", { hasText: "/slow/" });
  for (const column of ["Origin mean", "p50", "p99"]) {
    const shown = parseFloat(await row.locator(`[data-label="${column}"]`).textContent());
    assert.ok(shown > 0.8 * 2.6 && shown < 1.2 * took, `${column} is ${shown} s`);
  }
});

test("the plots outlive a reload of the page", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  await isHit("/shop/1");
  await sees("#instance", /up ([6-9]|\d\d) s/);

  await page.reload();
  for (const span of ["1 min", "15 min"]) {
    await page.getByRole("radio", { name: span, exact: true }).check();
    await sees("#plot-latency .axis.x", `${span} ago`);
    await page.locator(".line.p50").first().waitFor({ state: "attached" });
    assert.equal(await page.getByText("Waiting for traffic").count(), 0);
  }
});

for (const width of [320, 390]) {
  test(`everything is in view on a phone ${width} px wide`, async (t) => {
    const options = { viewport: { width, height: 700 }, token: "sesame", expectedErrors: /401|net::ERR_/ };
    const { page, sees, submit, isHit, stop } = await startRig(t, browser, options);
    await submit("Admin token", "sesame");
    await isHit("/me");
    await submit("URL to explain", `/shop/${"long".repeat(40)}`);
    await sees("#explain-result", "missing");
    await sees("#reasons", "private");
    // This gives the header its longest text.
    await stop();
    await sees("#link", "unreachable");

    for (const element of await page.locator(".top > *, #routes button, #routes tbody tr > *").all()) {
      const box = await element.boundingBox();
      assert.ok((await element.isVisible()) && box.x + box.width <= width, await element.textContent());
    }
    assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), width);
  });
}
