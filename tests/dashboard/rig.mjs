// One herdless process, its origin and a browser tab, all on loopback and all ended with the test.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const HERDLESS = process.env.HERDLESS ?? fileURLToPath(new URL("../../target/debug/herdless", import.meta.url));
const DEADLINE_MS = 20_000;
const LISTEN = 'server.listen = "127.0.0.1:0"\n';
const CONFIG = `${LISTEN}
route = [{ path = "/shop/{id}", refresh = "10m", tags = ["shop:{id}"] }, { path = "/slow/{ms}" }]
`;

export function launchBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM to its executable");
  return chromium.launch({ executablePath, args: ["--disable-background-networking", "--disable-component-update"] });
}

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections?.());
  return `127.0.0.1:${server.address().port}`;
}

/** Resolves once herdless has logged its addresses. */
function serve(t, args, env) {
  assert.ok(existsSync(HERDLESS), `${HERDLESS} is missing: run cargo build, or set HERDLESS`);
  const child = spawn(HERDLESS, ["serve", "--log-format", "json", ...args], {
    env: { RUST_LOG: "info", ...env },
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

/** A port that hangs up on its clients, until `start` puts a Redis behind it. */
async function absentRedis(t, directory) {
  const path = join(directory, "redis.sock");
  const relay = createTcpServer((client) => {
    const redis = connect(path).on("error", () => client.destroy());
    client.on("error", () => redis.destroy()).pipe(redis).pipe(client);
  });
  return {
    url: `redis://${await listen(t, relay)}`,
    start() {
      const args = ["--port", "0", "--unixsocket", path, "--save", ""];
      const child = spawn("redis-server", args, { cwd: directory, stdio: "ignore" });
      t.after(() => child.kill("SIGKILL"));
    },
    run: (...command) => execFileSync("redis-cli", ["-s", path, ...command]),
  };
}

/**
 * Opens the dashboard of a new instance. The test fails on a script error, a request to any other
 * site, or a console error that does not match `expectedErrors`.
 */
export async function startRig(t, browser, { token, redisAway, expectedErrors, viewport, env, config } = {}) {
  const page = await browser.newPage({ viewport, hasTouch: viewport !== undefined });
  // Hooks run in this order. A page that outlived its instance would report a refused connection.
  t.after(() => page.close());

  let [counted, ordered] = [0, 0];
  const origin = createServer((request, response) => {
    if (request.url === "/me") response.setHeader("cache-control", "private");
    if (request.url === "/shop/busy") response.writeHead(429, { "retry-after": "60" });
    if (request.url === "/shop/broken") response.writeHead(500);
    if (request.method === "POST" && request.url === "/orders") ordered++;
    const body = request.url === "/count" ? `${++counted}` : request.url === "/sales" ? `{"total":${ordered}}` : "soup";
    setTimeout(() => response.end(body), Number(request.url.match(/^\/slow\/(\d+)/)?.[1] ?? 20));
  });

  const directory = await mkdtemp(join(tmpdir(), "herdless-dashboard-"));
  t.after(() => rm(directory, { recursive: true }));
  const file = join(directory, "herdless.toml");
  await writeFile(file, CONFIG + (config ?? ""));

  const args = ["--config", file, "--upstream", `http://${await listen(t, origin)}`];
  if (token) args.push("--token", token);
  const redis = redisAway && (await absentRedis(t, directory));
  if (redis) args.push("--redis", redis.url);
  let instance = await serve(t, [...args, "--admin-listen", "127.0.0.1:0"], env);
  const home = `http://${instance.admin}/`;

  const problems = [];
  page.setDefaultTimeout(DEADLINE_MS);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.url().startsWith(home) || problems.push(request.url()));
  page.on("console", (message) => {
    if (message.type() === "error" && !expectedErrors?.test(message.text())) problems.push(message.text());
  });
  t.after(async () => {
    await instance.stop(); // A failure here would skip the hook of a restarted instance.
    assert.deepEqual(problems, []);
  });
  await page.goto(home);

  return {
    page,
    startRedis: () => redis.start(),
    redis: (...command) => redis.run(...command),
    stopOrigin: () => origin.close().closeAllConnections(),
    /** Starts another instance on the same Redis, with more settings. Resolves to the port of its proxy. */
    async addInstance(more = "") {
      const own = join(await mkdtemp(join(directory, "instance-")), "herdless.toml");
      await writeFile(own, CONFIG + (config ?? "") + more);
      const { proxy } = await serve(t, [...args.with(1, own), "--admin-listen", "127.0.0.1:0"], env);
      return proxy.split(":")[1];
    },
    /** Replaces the routes and all other settings. */
    async reload(text) {
      await writeFile(file, LISTEN + text);
      execFileSync(HERDLESS, ["reload", "--admin", home]);
    },
    stop: () => instance.stop(),
    async restart() {
      instance = await serve(t, [...args, "--admin-listen", instance.admin], env);
    },
    /** Asks the proxy for `path`, and says whether the cache answered. */
    async isHit(path) {
      const response = await fetch(`http://${instance.proxy}${path}`);
      await response.text();
      return /; (hit|collapsed)/.test(response.headers.get("cache-status"));
    },
    post: (path) => fetch(`http://${instance.proxy}${path}`, { method: "POST" }).then((response) => response.text()),
    /** Waits until something visible matches `selector` and holds `text`. */
    sees: (selector, text) => page.locator(selector, { hasText: text }).first().waitFor(),
    async submit(label, value) {
      const input = page.getByLabel(label, { exact: true });
      await input.fill(value);
      await input.press("Enter");
    },
  };
}
