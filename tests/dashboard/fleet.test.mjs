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

test("the fleet's totals are shown, with a warning if Redis is away or configs differ", async (t) => {
  const { page, sees, isHit, startRedis } = await startRig(t, browser, { redisAway: true });
  await sees("#fleet-notices", "Redis is away");
  await sees("#notices", "Purges from Redis cannot be heard");
  startRedis();
  await sees("#health", "Sharing entries");
  for (let i = 0; i < 4; i++) await isHit("/shop/1");
  await sees("#fleet-table", /1 instance75%41/);

  await page.route("**/fleet", async (route) => {
    const fleet = await (await route.fetch()).json();
    fleet.instances.push({ ...fleet.instances[0], name: "<b>other</b>", config: "0123456789ab" });
    await route.fulfill({ json: { ...fleet, configs_differ: true } });
  });
  await sees("#fleet-notices", "Configs differ");
  await sees("#fleet-table", "<b>other</b>");
  await page.unrouteAll({ behavior: "wait" });
});
