// The dashboard's list of instances.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, startRig } from "./rig.mjs";

const browser = await launchBrowser();
after(() => browser.close());

test("without Redis there is no fleet to show", async (t) => {
  const { page, sees } = await startRig(t, browser);
  await page.waitForResponse("**/fleet");
  await sees("#link", "live");
  assert.ok(await page.locator("#fleet").isHidden());
});

test("the fleet's totals are shown, with a warning while Redis is away", async (t) => {
  const { sees, isHit, startRedis } = await startRig(t, browser, { redisAway: true });
  await sees("#fleet-notices", "Redis is away");
  await sees("#notices", "Purges from Redis cannot be heard");
  startRedis();
  await sees("#health", "Sharing entries");
  for (let i = 0; i < 4; i++) await isHit("/shop/1");
  await sees("#fleet-table", /1 instance75%41/);
});

test("of three instances only the odd one is marked, first, and all their figures fit a phone", async (t) => {
  const options = { redisAway: true, viewport: { width: 320, height: 700 } };
  const { page, sees, startRedis, addInstance } = await startRig(t, browser, options);
  startRedis();
  await addInstance();
  const port = await addInstance('defaults.refresh = "7s"');

  await sees("#notices .notice", new RegExp(`^Configs differ\\. \\S+:${port} may not.*herdless check`));
  await sees("#fleet-table tbody", new RegExp(`^3 instances[^:]*:${port}\\w+ differs(?!.*differs)`));
  const rightEdges = (cells) => cells.map((cell) => cell.getBoundingClientRect().right);
  assert.ok(Math.max(...(await page.locator("#fleet-table td").evaluateAll(rightEdges))) <= 320);
});

test("the notice of a full Redis goes once it has room, though nothing is written", { timeout: 60_000 }, async (t) => {
  const { page, sees, isHit, startRedis, redis } = await startRig(t, browser, { redisAway: true });
  startRedis();
  await sees("#health", "Sharing entries");
  redis("CONFIG", "SET", "maxmemory", "1");
  const notice = page.locator("#notices", { hasText: "Redis is full" });
  for (let id = 0; !(await notice.count()); id++) await isHit(`/shop/${id}`);

  redis("CONFIG", "SET", "maxmemory", "0");
  await notice.waitFor({ state: "detached" });
});
