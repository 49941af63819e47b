// One herdless process, its origin and a browser tab, all on loopback and all ended with the test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const HERDLESS = process.env.HERDLESS ?? fileURLToPath(new URL("../../target/debug/herdless", import.meta.url));
const DEADLINE_MS = 20_000;

export function launchBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM to its executable");
  return chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-component-update"] });
}

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `127.0.0.1:${server.address().port}`;
}

/** Resolves once herdless has logged its addresses. */
function serve(t, args) {
  assert.ok(existsSync(HERDLESS), `${HERDLESS} is missing: run cargo build, or set HERDLESS`);
  const child = spawn(HERDLESS, ["serve", "--log-format", "json", "--listen", "127.0.0.1:0", ...args], {
    env: { RUST_LOG: "info" },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const closed = new Promise((resolve) => child.on("close", resolve));
  const stop = () => {
    child.kill("SIGKILL");
    return closed;
  };
  t.after(stop);

  return new Promise((resolve, reject) => {
    const log = [];
    const fail = () => reject(new Error(`herdless did not start:\n${log.join("\n")}`));
    closed.then(fail);
    setTimeout(fail, DEADLINE_MS).unref();
    child.on("error", reject);
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"message":"listening"')) resolve({ ...JSON.parse(line), stop });
    });
  });
}

/**
 * Opens the dashboard of a new instance. The test fails on a script error, a request to any other
 * site, or a console error that does not match `expectedErrors`.
 */
export async function startRig(t, browser, { token, redisAway, expectedErrors, viewport } = {}) {
  const origin = createServer((request, response) => {
    if (request.url === "/me") response.setHeader("cache-control", "private");
    setTimeout(() => response.end("soup"), 20);
  });
  const hangsUp = createServer().on("connection", (socket) => socket.destroy());

  const directory = await mkdtemp(join(tmpdir(), "herdless-dashboard-"));
  t.after(() => rm(directory, { recursive: true }));
  const config = join(directory, "herdless.toml");
  await writeFile(config, '[[route]]\npath = "/shop/{id}"\nrefresh = "10m"\ntags = ["shop:{id}"]\n');

  const args = ["--config", config, "--upstream", `http://${await listen(t, origin)}`];
  if (token) args.push("--token", token);
  if (redisAway) args.push("--redis", `redis://${await listen(t, hangsUp)}`);
  let instance = await serve(t, [...args, "--admin-listen", "127.0.0.1:0"]);
  const home = `http://${instance.admin}/`;

  const page = await browser.newPage({ viewport });
  const problems = [];
  page.setDefaultTimeout(DEADLINE_MS);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.url().startsWith(home) || problems.push(request.url()));
  page.on("console", (message) => {
    if (message.type() === "error" && !expectedErrors?.test(message.text())) problems.push(message.text());
  });
  t.after(async () => {
    await page.close();
    await instance.stop(); // A failure here would skip the hook of a restarted instance.
    assert.deepEqual(problems, []);
  });
  await page.goto(home);

  return {
    page,
    stop: () => instance.stop(),
    async restart() {
      instance = await serve(t, [...args, "--admin-listen", instance.admin]);
    },
    /** Asks the proxy for `path`, and says whether the cache answered. */
    async isHit(path) {
      const response = await fetch(`http://${instance.proxy}${path}`);
      await response.text();
      return /; (hit|collapsed)/.test(response.headers.get("cache-status"));
    },
    /** Waits until something visible matches `selector` and holds `text`. */
    sees: (selector, text) => page.locator(selector, { hasText: text }).first().waitFor(),
    async submit(label, value) {
      const input = page.getByLabel(label, { exact: true });
      await input.fill(value);
      await input.press("Enter");
    },
  };
}
