// Opens reports from disk in Chromium. Needs `cargo build`, and chromium on the PATH or in CHROMIUM.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import MarkdownIt from "markdown-it";
import { chromium } from "playwright-core";

const root = resolve(import.meta.dirname, "../..");
const binary = resolve(root, process.env.CARGO_TARGET_DIR ?? "target", "debug/trace-lens");
const folder = mkdtempSync(join(tmpdir(), "trace-lens-pages-"));
const recording = (name) => join(root, `fixtures/recorded/${name}.sqlite.xz`);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

function make(name, ...command) {
  execFileSync(binary, [...command, "--out", join(folder, name)]);
  return join(folder, name);
}

/** Runs `body` on a report's page, and fails on any console message, error, dialog or request. */
async function visit(report, options, body) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options });
  const url = pathToFileURL(join(report, "report.html")).href;
  const trouble = [];
  for (const event of ["console", "pageerror", "dialog"]) page.on(event, (what) => trouble.push(`${event}: ${what.text?.() ?? what}`));
  page.on("request", (request) => request.url() === url || request.url().startsWith("data:") || trouble.push(request.url()));
  await page.goto(url);
  await body(page);
  await page.close();
  assert.deepEqual(trouble, []);
}

/** The length of the stretch in view, in seconds. */
async function shown(page) {
  const [number, unit] = (await page.locator("#view").evaluate((view) => view.value)).split(" ");
  return number * { s: 1, ms: 1e-3, µs: 1e-6, ns: 1e-9 }[unit];
}

const pixels = (page) => page.locator("canvas").first().evaluate((canvas) => canvas.toDataURL());
const mutex = make("mutex", "analyze", recording("app_mutex"));

test("the timeline zooms and pans by button, key and mouse", () =>
  visit(mutex, {}, async (page) => {
    await page.getByText("Whole run").click();
    const whole = await shown(page);
    await page.getByLabel("Zoom in").click();
    await page.locator("canvas").press("+");
    assert.ok(Math.abs((await shown(page)) / whole - 0.25) < 0.01);
    const before = await pixels(page);
    await page.locator("canvas").press("ArrowRight");
    assert.notEqual(await pixels(page), before);
    await page.locator("canvas").hover();
    await page.mouse.wheel(0, -400);
    await page.waitForFunction((was) => document.querySelector("#view").value.split(" ")[0] < was, 1000 * whole * 0.2);
    await page.locator("canvas").press("0");
    assert.equal(await shown(page), whole);
  }));

test("a finding leads to its evidence, a kernel to its launch, and the switch to the prediction", () =>
  visit(mutex, {}, async (page) => {
    await page.locator("article h3").first().click();
    // One turn behind the mutex takes 3 ms.
    assert.ok((await shown(page)) > 0.003 && (await shown(page)) < 0.03);
    const { width, height } = await page.locator("canvas").boundingBox();
    const tips = [];
    for (let y = 36; y < height - 24; y += 24) {
      await page.locator("canvas").click({ position: { x: width * 0.56, y } });
      tips.push(await page.locator("#tip").innerText());
    }
    assert.match(tips.join(), /pthread_mutex_lock \(blocked\)/);
    assert.match(tips.join(), /↔ cudaLaunchKernel on thread/);
    const recorded = await pixels(page);
    await page.locator("#predict input").check();
    assert.notEqual(await pixels(page), recorded);
  }));

test("a search counts its matches, and a table sorts", () =>
  visit(mutex, {}, async (page) => {
    const { calls } = JSON.parse(readFileSync(join(mutex, "report.json")));
    await page.locator("#search").fill("streamsync");
    const syncs = calls.find((call) => call.name === "cudaStreamSynchronize").count;
    assert.equal(await page.locator("#matches").innerText(), `${syncs} found`);
    const counts = async () => {
      await page.locator("#calls").getByRole("button", { name: "Count" }).click();
      return (await page.locator("#calls td:nth-child(2)").allInnerTexts()).map((text) => Number(text.replaceAll(",", "")));
    };
    const ascending = calls.map((call) => call.count).sort((a, b) => a - b);
    assert.deepEqual(await counts(), ascending.toReversed());
    assert.deepEqual(await counts(), ascending);
  }));

test("the findings read on a dark phone with scripts off", () =>
  visit(mutex, { javaScriptEnabled: false, colorScheme: "dark", viewport: { width: 360, height: 700 } }, async (page) => {
    assert.match(await page.locator("article").first().innerText(), /pthread_mutex_lock[^]*Fix:/);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    assert.match(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), /^rgb\(\d\d, /);
  }));

test("a finding opens to its tree of stacks, which fits a phone", () =>
  visit(make("lines", "analyze", join(root, "fixtures/lines/video.sqlite.xz")), { viewport: { width: 360, height: 700 } }, async (page) => {
    const finding = page.locator("article").first();
    assert.doesNotMatch(await finding.innerText(), /lines.py:103 in run/);
    await finding.getByText("Stacks").click();
    assert.match(await finding.locator(".stacks").innerText(), /lines.py:103 in run[^]*lines.py:29 in blur/);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  }));

test("a comparison has both timelines", () =>
  visit(make("both", "compare", recording("sync_each"), recording("sync_each_cured")), {}, async (page) => {
    assert.match(await page.locator("h1").innerText(), /Faster.*over-sync/);
    assert.equal(await page.locator("canvas").count(), 2);
  }));

test("hostile names are plain text in the page and in the post", async () => {
  const name = "</script><img src=x onerror=alert(1)> `a`|**b** [c](//d) e.com www.f.example 推論";
  const rows = [9, 1, 1, 1].map((length, row) => `"${name}",main,${row * 10}.0,${row * 10 + length}.0`);
  writeFileSync(join(folder, "times.csv"), ["label,thread,start_s,end_s", ...rows].join("\n"));
  const report = make("hostile", "analyze", join(folder, "times.csv"));
  await visit(report, {}, async (page) => {
    assert.equal(await page.locator("#ranges td").first().innerText(), name);
    await page.locator("#search").fill("onerror");
    assert.equal(await page.locator("#matches").innerText(), "4 found");
  });
  const post = new MarkdownIt({ html: true, linkify: true }).render(readFileSync(join(report, "post.md"), "utf8"));
  assert.ok(post.includes("&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt; `a`|**b** [c]"));
  assert.doesNotMatch(post, /<img|<a |<script/);
});
