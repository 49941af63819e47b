// The Explain and Purge forms in headless Chromium, against the real binary.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { after, test } from "node:test";
import { launchBrowser, startRig } from "./rig.mjs";

const browser = await launchBrowser();
after(() => browser.close());

test("explain shows the entry, or why a request passes", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser, { expectedErrors: /400/ });
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^missing.*\/shop\/\{id\}/);

  await isHit("/shop/1");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^fresh.*Status200.*Refreshafter 10 min.*Tagsshop:1/);

  await page.getByText("Request headers", { exact: true }).click();
  await page.getByLabel("Request headers").fill("Authorization: Bearer x");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^not cached.*credentials/);
  assert.doesNotMatch(await page.locator("#explain-result > .facts").textContent(), /Status|Tier|Tags/);

  await page.getByLabel("Request headers").fill("not a header");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", "That did not work");
});

test("explain shows a token's claims, and why it is or is not live", async (t) => {
  const secret = "a secret that is long enough for HS256";
  const { page, sees, submit } = await startRig(t, browser, { config: `session.jwt.secret = "${secret}"` });
  async function explainWith(claims) {
    const signed = [{ alg: "HS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
    const signature = createHmac("sha256", secret).update(signed.join(".")).digest("base64url");
    await page.getByLabel("Request headers").fill(`Authorization: Bearer ${signed.join(".")}.${signature}`);
    await submit("URL to explain", "/shop/1");
  }
  await submit("URL to explain", "/shop/1");
  await sees(".session", /^session not livethe request has no token$/);

  await page.getByText("Request headers", { exact: true }).click();
  await explainWith({ tenant: "<b>acme</b>", admin: false, exp: 4e9 });
  await sees(".session", /^session live.*signature.*tenant"<b>acme<\/b>"/);
  await sees(".session", "adminfalse");
  await explainWith({ tenant: "acme", exp: 1 });
  await sees(".session", /^session not live.*expired.*unverified.*tenant"acme"/);
});

test("explain shows a permission check, and why it did or did not pass", async (t) => {
  const config = 'defaults.authorize = { path = "/sales", key = ["/total"] }';
  const passing = await startRig(t, browser, { config });
  await passing.submit("URL to explain", "/shop/1");
  await passing.sees(".session", /^check passedthe origin answered 2xxCheck\/salesValues\{"total":0\}$/);

  const failing = await startRig(t, browser, { config: config.replace("/total", "/role") });
  await failing.submit("URL to explain", "/shop/1");
  await failing.sees(".session", /^check not passedthe response lacks a value/);
});

test("explain says when no route matches, and when a URL is in backoff", async (t) => {
  const { sees, submit, isHit } = await startRig(t, browser);
  await submit("URL to explain", "/shpo/1");
  await sees("#explain-result", "No route matches this URL");

  await isHit("/shop/busy");
  await submit("URL to explain", "/shop/busy");
  await sees("#explain-result", /backoff.*more after a 429, for requests like the one that failed/);
});

test("explain says that the last fetch failed, and that the breaker is open", async (t) => {
  const { page, sees, submit, isHit, stopOrigin } = await startRig(t, browser);
  await isHit("/shop/broken");
  await submit("URL to explain", "/shop/broken");
  await sees("#explain-result", "The last fetch failed, with status 500.");

  stopOrigin();
  for (let id = 0; id < 10; id++) await isHit(`/shop/${id}`);
  await submit("URL to explain", "/shop/new");
  await sees("#explain-result", /breaker-open.*held back/);
  assert.doesNotMatch(await page.locator("#explain-result").textContent(), /goes to the origin/);
});

test("an explanation follows a purge and the next fetch, and its settings stay open", async (t) => {
  const { page, sees, submit, isHit } = await startRig(t, browser);
  await isHit("/shop/1");
  await submit("URL to explain", "/shop/1");
  await sees("#explain-result", /^fresh/);
  await page.getByText("Route settings").click();

  await submit("What to purge", "/shop/1");
  await sees("#explain-result", /^(purged|missing)/);
  await isHit("/shop/1");
  await sees("#explain-result", /^fresh/);
  await sees("#explain-result details[open]");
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
  for (const [by, list] of [["URL", "/shop/1, /shop/2"], ["Tag", "shop:1, shop:2"], ["URL", "/shop/2,/shop/1"]]) {
    await page.getByRole("radio", { name: by }).check();
    await submit("What to purge", list);
    await sees("#purge-result", list.replace(/, ?/, " or "));
    assert.deepEqual(await hits(), [false, false, true]);
  }
});

test("tags that are pasted on two lines, or with a space between them, are both purged", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser);
  const hits = () => Promise.all(["/shop/1", "/shop/2", "/shop/3"].map(isHit));
  const field = page.getByLabel("What to purge");
  await hits();
  await page.context().grantPermissions(["clipboard-write"]);
  await page.getByRole("radio", { name: "Tag" }).check();
  for (const [pasted, named] of [["shop:1\r\nshop:2\n", "shop:1 or shop:2 is"], ["shop:2 shop:1", "or shop:2 shop:1 is"]]) {
    await page.evaluate((text) => navigator.clipboard.writeText(text), pasted);
    await field.clear();
    await field.press("ControlOrMeta+v");
    await field.press("Enter");
    await sees("#purge-result", named);
    assert.deepEqual(await hits(), [false, false, true]);
  }
});

for (const prefix of ["https://staging.example.com/", "/%2F"]) {
  test(`the prefix ${prefix} needs the same confirmation as everything`, async (t) => {
    const { page, sees, submit } = await startRig(t, browser);
    await page.getByRole("radio", { name: "Prefix" }).check();
    await submit("What to purge", prefix);
    await sees("#confirm b", "Hosts are not told apart");
    await page.getByRole("button", { name: "Purge everything" }).click();
    await sees("#purge-result", "Every entry is gone, for every host");
  });
}

test("the question stays after a double tap, whichever of its buttons the second tap lands on", async (t) => {
  const { page, sees, isHit } = await startRig(t, browser, { viewport: { width: 390, height: 700 } });
  await isHit("/shop/1");
  await page.getByRole("radio", { name: "All" }).check();
  // The page's clock stands still, so the taps are quick however busy the machine is.
  await page.clock.pauseAt(Date.now() + 60_000);

  await page.getByRole("button", { name: "Purge", exact: true }).tap();
  for (const name of ["Purge everything", "Cancel"]) {
    const { x, y, width, height } = await page.getByRole("button", { name }).boundingBox();
    await page.touchscreen.tap(x + width / 2, y + height / 2);
  }
  await page.clock.resume();

  await sees("#confirm button:enabled", "Purge everything");
  assert.ok(await isHit("/shop/1"));
});

test("a purge that looks like a pattern is refused", async (t) => {
  const { sees, submit } = await startRig(t, browser);
  for (const pattern of ["/shop/*", "/shop/*/menu", "/shop/{id}"]) {
    await submit("What to purge", pattern);
    await sees("#purge-result", "no wildcards");
    await submit("What to purge", "/shop?select=*");
    await sees("#purge-result", "Purged.");
  }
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

test("while Redis is away the page says so, and a purge shows as queued until it is back", async (t) => {
  const { sees, submit, startRedis } = await startRig(t, browser, { redisAway: true });
  await sees("#notices", "Redis is away");
  await submit("What to purge", "/shop/1");
  await sees("#purge-result", "Queued");
  await sees("#health", /\d queued/);

  startRedis();
  await sees("#purge-result", /^Purged/);
});

test("a queued purge that a restart has lost is not shown as done", async (t) => {
  const { sees, submit, stop, restart } = await startRig(t, browser, { redisAway: true, expectedErrors: /net::ERR_/ });
  await sees("#instance", /up ([3-9]|\d\d) s/);
  await submit("What to purge", "/shop/1");
  await sees("#purge-result", "Queued");

  await stop();
  await restart();
  await sees("#purge-result", "Purge again");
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
