// Advice, costs and verified hits in headless Chromium, against the real binary.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { launchBrowser, startRig } from "./rig.mjs";

const browser = await launchBrowser();
after(() => browser.close());

const SHADOW = "defaults.shadow = true";

/** Enough requests, over a long enough time, to advise on each path. */
async function browse(isHit, paths) {
  for (let round = 0; round < 70; round++) {
    await Promise.all([...paths.map((path) => isHit(path.replace("N", round))), sleep(50)]);
  }
}

test("shadowed traffic gets a verdict and a plot for each route, and TOML to copy", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser, { config: SHADOW });
  await sees("#figures", "No requests yet");
  assert.ok(await page.locator("#advice").isHidden());

  await browse(isHit, ["/shop/1?ref=N", "/count", "/me"]);
  await isHit("/slow/1");
  await sees("#advice-basis", "211 shadowed requests");
  await sees("#advice .card", /^\/shop\/\{id\}refresh [\d.]+ s.*0% wrong.*ref never changed a response/);
  await sees("#advice .card", /^\/countdo not cache.*too often wrong/);
  await sees("#advice .card", /^\/medo not cache.*forbids storing.*"force"/);
  await sees("#advice .card", /^\/slow\/\{ms\}too little seen/);

  const plot = page.locator('figure[data-route="/shop/{id}"]');
  for (const series of ["ratio", "wrong"]) {
    assert.match(await plot.locator(`.line.${series}`).getAttribute("d"), /^M0.00 [\d. L]+L100.00 [\d.]+h0$/);
  }
  await plot.locator("svg").hover({ position: { x: 1, y: 50 } });
  await sees('figure[data-route="/shop/{id}"] .when', "at 100 ms");
  await plot.press("ArrowRight");
  await sees('figure[data-route="/shop/{id}"] .when', "at 200 ms");

  await page.getByRole("radio", { name: "5%" }).check();
  await page.locator("#advice-toml", { hasText: "at most 5.00%" }).waitFor({ state: "attached" });
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.getByRole("button", { name: "Copy" }).click();
  await sees("#advice-copied", "Copied");
  assert.match(await page.evaluate("navigator.clipboard.readText()"), /path = "\/shop\/\{id\}"(\n.+)*\nrefresh = /);
});

test("advice and costs fit a phone, and without a clipboard the TOML is selected", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser, { config: SHADOW, viewport: { width: 390, height: 700 } });
  const long = "long".repeat(15);
  await browse(isHit, [`/shop/${long}?${long}=N`]);
  await sees("#advice figure");
  await sees("#parameters", long);

  await page.evaluate("delete Navigator.prototype.clipboard");
  await page.getByRole("button", { name: "Copy" }).click();
  assert.match(await page.evaluate("getSelection().toString()"), /^# Advised from/);

  for (const element of await page.locator("#advice :is(.pill, .axis, pre), #costs td, #parameters td").all()) {
    const box = await element.boundingBox();
    assert.ok(box.x + box.width <= 390, await element.textContent());
  }
  assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), 390);
});

test("the costliest URL and the parameter with most values come first, and no value is shown", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  await isHit("/slow/1500");
  for (let n = 0; n < 5; n++) await isHit(`/shop/1?page=${n % 2}&token=secret${n}`);

  await sees("#costs tbody tr:first-child", /^\/slow\/150011[\d.]+ s$/);
  await sees("#parameters tbody tr:first-child", "token/shop/{id}5");
  assert.doesNotMatch(await page.locator("main").textContent(), /secret/);
});

test("a parameter is listed only where it splits the cache, and figures from a sample are marked", async (t) => {
  const { page, sees, isHit, post, reload } = await startRig(t, browser);
  await reload('route = [{ path = "/search", cache = false }]');
  for (let n = 0; n < 5; n++) await Promise.all([isHit(`/search?q=${n}`), post(`/orders?nonce=${n}`)]);
  await isHit("/shop/1?page=1");
  await sees("#parameters", "page");
  assert.equal(await page.locator("#parameters tbody tr").count(), 1);
  assert.doesNotMatch(await page.locator("#costs").textContent(), /≈/);

  // A busy machine may never reach the rate at which the instance samples.
  await page.route("**/top?*", async (route) => {
    await route.fulfill({ json: { ...(await (await route.fetch()).json()), sampled: true } });
  });
  await sees("#costs", /\/search≈5≈5≈/);
  await sees("#parameters", "≥1");
  await page.unrouteAll({ behavior: "wait" });
});

test("with no record, the costs say why there are none", async (t) => {
  const { sees } = await startRig(t, browser, { config: "memory.record = 0", expectedErrors: /409/ });
  await sees("#costs", "memory.record is 0");
});

test("the share of wrong hits appears once hits have been verified", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser, { config: "defaults.verify = 1" });
  for (const path of ["/shop/1", "/count"]) await isHit(path);
  await sees("#figures", "Requests2");
  assert.doesNotMatch(await page.locator("#figures, #routes").allTextContents().then(String), /wrong/i);

  for (let n = 0; n < 3; n++) await isHit("/shop/1");
  await sees("#figures", "0% wrong on /shop/{id}");
  await isHit("/count");
  await sees("#figures", "25% wrong on 2 verified routes");
  const wrongHits = (route) => page.locator("#routes tr", { hasText: route }).locator('[data-label="Wrong hits"]');
  assert.equal(await wrongHits("/shop/{id}").textContent(), "0% of 3");
  assert.equal(await wrongHits("(default)").textContent(), "100% of 1");
});

test("the picture tells a change that was seen from a purge that is kept out of doubt", async (t) => {
  const { page, sees, isHit, post } = await startRig(t, browser, { config: SHADOW });
  await sees("#notices", "Shadow mode is on.");
  await isHit("/sales");
  await sees("#advice-basis", "1 shadowed request");
  assert.ok(await page.getByRole("button", { name: "Copy" }).isDisabled());
  for (let round = 0; round < 90; round++) {
    await Promise.all([isHit("/sales"), isHit("/shop/1"), sleep(40)]);
    if (round % 6 === 0) await post("/orders");
    if (round === 40) await post("/restock");
  }

  await sees("#effects-writes li", /^POST \/orders15 writes · 1 seen, 0 in doubt/);
  await sees("#effects-writes li", /^POST \/restock1 write · purges everything/);
  assert.match(await page.locator("#effects path.seen").textContent(), /^POST \/orders purges sales of \/sales: 15 changes/);
  const dashes = (kind) => page.locator(`#effects path.${kind}`).first().evaluate((path) => globalThis.getComputedStyle(path).strokeDasharray);
  assert.deepEqual([await dashes("seen"), await dashes("doubt")], ["none", "4px, 4px"]);
  await page.locator("#effects-writes li", { hasText: "/orders" }).focus();
  assert.equal(await page.locator("#effects path.faint").count(), 2);
});

test("a card keeps its place and the focus when another route becomes busier", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser, { config: SHADOW });
  await browse(isHit, ["/shop/1"]);
  const plot = page.locator('figure[data-route="/shop/{id}"]');
  await plot.focus();
  await browse(isHit, ["/count", "/count"]);
  await sees("#advice-basis", "210 shadowed requests");

  assert.deepEqual(await page.locator("#advice-routes h3").allTextContents(), ["/shop/{id}", "/count"]);
  assert.equal(await page.evaluate("document.activeElement.dataset.route"), "/shop/{id}");
  await sees('figure[data-route="/count"] .allowed', "1% allowed");
  assert.doesNotMatch(await page.locator('figure[data-route="/count"] .line.wrong').getAttribute("d"), /-/);
});

test("a wrong hit is listed with its field and its write, and Routes sorts by a column", async (t) => {
  const { page, sees, isHit, post } = await startRig(t, browser, { config: "defaults.verify = 1" });
  await isHit("/sales");
  await post("/orders");
  await isHit("/sales");
  await sees("#wrong li", /^out of date\/sales.*It differs at \/total\. The likeliest cause is POST \/orders\./);

  for (let n = 0; n < 5; n++) await isHit("/shop/1");
  await sees("#figures", "Requests8");
  await sees("#routes tbody tr:first-child", "(default)");
  await page.getByRole("button", { name: "Requests" }).click();
  await sees("#routes tbody tr:first-child", "/shop/{id}");
});
