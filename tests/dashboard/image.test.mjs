// The real binary, with the environment that the container image gives it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { HERDLESS, launchBrowser, startRig } from "./rig.mjs";

const browser = await launchBrowser();
after(() => browser.close());

test("with the image's variables, the file's server.listen holds", async (t) => {
  const dockerfile = await readFile(new URL("../../Dockerfile", import.meta.url), "utf8");
  const env = Object.fromEntries([...dockerfile.matchAll(/^ENV (\w+)=(.*)$/gm)].map((match) => match.slice(1)));
  const check = (...args) => execFileSync(HERDLESS, ["check", "--upstream", "http://127.0.0.1:1", ...args], { env });
  assert.match(`${check()}`, /^proxy +0\.0\.0\.0:8080/);
  const example = fileURLToPath(new URL("../../config/herdless.toml", import.meta.url));
  assert.match(`${check("--config", example)}`, /^proxy +127\.0\.0\.1:8080/);

  const { sees, isHit } = await startRig(t, browser, { env });
  await isHit("/shop/1");
  await sees("#figures", "Requests1");
});
