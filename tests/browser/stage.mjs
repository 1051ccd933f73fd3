// A private installation from `forebay dev`, and a headless Chromium to look at it.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chmod, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import pg from "pg";
import { chromium } from "playwright-core";

const TARGET =
  process.env.CARGO_TARGET_DIR ?? fileURLToPath(new URL("../../target", import.meta.url));
const FOREBAY = join(TARGET, "debug", "forebay");
const BROWSERS = ["chromium", "chromium-browser", "google-chrome"];

export class Stage {
  #children = [];
  #env = { PATH: process.env.PATH };

  /** `env` is for `forebay dev` alone. */
  async start(env = {}) {
    this.dir = await mkdtemp(join(tmpdir(), "forebay-browser-"));
    // For root, Postgres runs as another user.
    await chmod(this.dir, 0o755);
    const { FOREBAY_PG_BIN, FOREBAY_REDIS_BIN } = process.env;
    this.dev = this.spawn(["dev", "--json", "--dir", this.dir], {
      FOREBAY_PG_BIN,
      FOREBAY_REDIS_BIN,
      ...env,
    });
    const urls = JSON.parse(await line(this.dev.stdout, /^\{.*/));
    Object.assign(this.#env, { DATABASE_URL: urls.database_url, REDIS_URL: urls.redis_url });
    this.redisUrl = urls.redis_url;
    this.link = urls.dashboard_url;
    this.url = new URL(this.link).origin;
    this.database = new pg.Client(urls.database_url);
    await this.database.connect();
    this.browser = await chromium.launch({
      executablePath: findBrowser(),
      args: ["--disable-gpu", "--disable-quic"],
    });
  }

  /** Runs a command to its end. */
  async run(words, env = {}) {
    const { stdout } = await promisify(execFile)(FOREBAY, words, { env: { ...this.#env, ...env } });
    return stdout.trim();
  }

  /** Starts a command that runs until the stage stops. Its `log` has its standard error so far. */
  spawn(words, env = {}) {
    const child = spawn(FOREBAY, words, {
      env: { ...this.#env, ...env },
      stdio: ["ignore", "pipe", "pipe"],
    });
    child.log = "";
    child.stderr.on("data", (text) => {
      child.log += text;
      if (/^error: /m.test(text)) process.stderr.write(text);
    });
    this.#children.push(child);
    return child;
  }

  /** Starts another dashboard, and gives the link that it prints. */
  dashboard(words, env) {
    return line(
      this.spawn(["dashboard", "--listen", "127.0.0.1:0", ...words], env).stdout,
      /http:\S+/,
    );
  }

  async sql(text, values) {
    return (await this.database.query(text, values)).rows;
  }

  async stop() {
    await this.browser?.close();
    await this.database?.end();
    for (const child of this.#children.reverse()) await end(child);
    await rm(this.dir, { recursive: true, force: true });
  }
}

export async function end(child) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill();
  await once(child, "exit");
}

function line(stream, pattern) {
  return new Promise((resolve, reject) => {
    createInterface(stream)
      .on("line", (text) => pattern.test(text) && resolve(text.match(pattern)[0]))
      .on("close", () => reject(new Error(`forebay ended without printing ${pattern}`)));
  });
}

function findBrowser() {
  const candidates = BROWSERS.flatMap((name) =>
    process.env.PATH.split(delimiter).map((dir) => join(dir, name)),
  );
  const found = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (!found) throw new Error("no Chromium is on PATH; install it, or set CHROMIUM to its program");
  return found;
}
