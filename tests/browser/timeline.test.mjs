// The page's timeline: moving about, evidence, the prediction, the search and the selected event.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { PHONE, finish, fixture, make, makeFrom, pixels, recording, shown, visit } from "./support.mjs";

after(finish);
const mutex = make("mutex", "analyze", recording("app_mutex"));
const blocker = make("blocker", "analyze", recording("one_blocker"));
const figures = (report) => JSON.parse(readFileSync(join(report, "report.json")));
const said = (page, selector) => page.locator(selector).innerText();

/** Where on the canvas the evidence's stall lies. */
const stall = (page) =>
  page.evaluate(`(([strip]) => {
    const [lane, start, end] = strip.marks[0];
    return { x: strip.x((start + end) / 2), y: strip.bands.find((band) => band.lane === lane).top + 12 };
  })(timeline.strips)`);

const colourAt = (page, { x, y }) =>
  page.locator("canvas").evaluate((canvas, [x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)], [x, y]);

test("it zooms and pans by button, key and mouse", () =>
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
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -400);
    await page.keyboard.up("Control");
    await page.waitForFunction((was) => document.querySelector("#view").value.split(" ")[0] < was, 1000 * whole * 0.2);
    await page.locator("canvas").press("0");
    assert.equal(await shown(page), whole);
  }));

test("the plain wheel scrolls the page", () =>
  visit(mutex, {}, async (page) => {
    await page.getByLabel("Zoom in").click();
    await page.locator("canvas").hover();
    const [length, top] = [await shown(page), await page.evaluate(() => scrollY)];
    await page.mouse.wheel(0, -200);
    await page.waitForFunction((top) => scrollY < top, top);
    assert.equal(await shown(page), length);
  }));

test("evidence stands out under its caption, with empty lanes folded", () =>
  visit(blocker, {}, async (page) => {
    await page.getByText("Whole run").click();
    await page.locator("article h3").first().click();
    assert.match(await said(page, "#caption"), /blocked[^]*cudaMallocHost|blocked[^]*cudaFreeHost/);
    const { y, height } = await page.locator("#caption").boundingBox();
    assert.ok(y >= 0 && y + height < 900);
    const point = await stall(page);
    assert.deepEqual(await colourAt(page, { ...point, y: point.y + 8 }), [0xc0, 0x3a, 0x00]);
    const folded = (await page.locator("canvas").boundingBox()).height;
    await page.getByRole("button", { name: /Show \d+ empty lane/ }).click();
    assert.ok((await page.locator("canvas").boundingBox()).height > folded);
  }));

test("the prediction states the plan's saving, and switching keeps the place", () =>
  visit(mutex, {}, async (page) => {
    const { plan, run } = figures(mutex);
    const left = plan.at(-1).after_s;
    await page.locator("#predict input").check();
    const [is, was, saved] = [...(await said(page, "#caption")).matchAll(/([\d.]+) (m?)s/g)].map(([, n, milli]) => n / (milli ? 1e3 : 1));
    for (const [stated, expected] of [[saved, run.length_s - left], [was, run.length_s], [is, left]]) {
      assert.ok(Math.abs(stated / expected - 1) < 0.01, `${stated} for ${expected}`);
    }
    await page.locator("#predict input").uncheck();
    await page.locator("#search").fill("cudaStreamSynchronize");
    await page.getByLabel("Previous match").click();
    const step = await page.evaluate("timeline.strips[0].linked[0].step");
    const [place, length] = [await said(page, "#view"), await shown(page)];
    await page.locator("#predict input").check();
    assert.equal(await shown(page), length);
    assert.ok(await page.evaluate(`(([{ view, from, to }]) => view.ofStep(${step}).some((one) => one.end > from && one.start < to))(timeline.strips)`));
    await page.locator("#predict input").uncheck();
    assert.equal(await said(page, "#view"), place);
  }));

test("the search steps through every match in order, both ways and around", () =>
  visit(blocker, {}, async (page) => {
    const { count } = figures(blocker).calls.find((call) => call.name === "cudaMallocHost");
    await page.getByLabel("Zoom in").click();
    await page.locator("#search").fill("cudamallochost");
    assert.equal(await said(page, "#matches"), `${count} found`);
    const starts = [];
    for (let match = 1; match <= count; match++) {
      await page.locator("#search").press("Enter");
      assert.equal(await said(page, "#matches"), `${match} of ${count}`);
      starts.push(await page.evaluate("timeline.strips[0].linked[0].start"));
    }
    assert.deepEqual(starts, [...new Set(starts)].sort((a, b) => a - b));
    await page.getByLabel("Next match").click();
    assert.equal(await said(page, "#matches"), `1 of ${count}`);
    await page.locator("#search").press("Shift+Enter");
    assert.equal(await said(page, "#matches"), `${count} of ${count}`);
    assert.equal(await said(page, "#full-name"), "cudaMallocHost");
    await page.locator("#search").fill("no such name");
    assert.equal(await said(page, "#matches"), "0 found");
  }));

test("the search finds events that were merged", () => {
  const row = (_, frame) => `${frame === 77_777 ? "rare" : "frame"},main,${frame}.0,${frame}.5`;
  const report = makeFrom("merged", ["label,thread,start_ms,end_ms", ...Array.from({ length: 101_000 }, row)]);
  return visit(report, {}, async (page) => {
    await page.locator("#search").fill("frame");
    assert.equal(await said(page, "#matches"), "100,999 found, 200 to step through");
    await page.locator("#search").fill("rare");
    await page.locator("#search").press("Enter");
    assert.equal(await said(page, "#matches"), "1 of 1");
    assert.match(await said(page, "#details"), /rare[^]*500 µs at 77.777/);
  });
});

for (const [way, options, select] of [
  ["mouse", {}, async (page) => page.locator("canvas").click({ position: await stall(page) })],
  ["touch", PHONE, async (page) => page.locator("canvas").tap({ position: await stall(page) })],
  ["keyboard", {}, (page) => page.keyboard.press("Enter")],
]) {
  test(`an event that is selected by ${way} tells its name, its thread and who blocked it`, () =>
    visit(mutex, options, async (page) => {
      await page.getByText("Show on the timeline").first().click();
      await select(page);
      assert.equal(await said(page, "#full-name"), "pthread_mutex_lock");
      assert.match(await said(page, "#details"), /On\s+thread \d+\s+Blocked by\s+thread \d+, in cudaStreamSynchronize/);
      await page.getByRole("button", { name: "Copy" }).click();
      assert.equal(await page.evaluate(() => getSelection().toString()), "pthread_mutex_lock");
      await page.getByText("Go there").click();
      assert.equal(await said(page, "#full-name"), "cudaStreamSynchronize");
      await page.keyboard.press("ArrowLeft");
      assert.match(await said(page, "#details"), /cudaLaunchKernel[^]*Launched\s/);
      await page.keyboard.press("Escape");
      assert.ok(await page.locator("#details").isHidden());
    }));
}

test("a selected event shows its stack", () =>
  visit(make("lines", "analyze", fixture("lines/video.sqlite.xz")), {}, async (page) => {
    await page.getByText("Show on the timeline").first().click();
    await page.keyboard.press("Enter");
    assert.match(await said(page, "#details"), /lines.py:29 in blur[^]*lines.py:103 in run/);
  }));

test("the tooltip follows a zoom, and stays on the screen", () =>
  visit(mutex, { viewport: { width: 700, height: 400 } }, async (page) => {
    await page.getByText("Show on the timeline").first().click();
    const point = await stall(page);
    await page.locator("canvas").evaluate((canvas, y) => scrollBy(0, canvas.getBoundingClientRect().top + y - 395), point.y);
    await page.mouse.move((await page.locator("canvas").boundingBox()).x + point.x, 395);
    const before = await said(page, "#tip");
    assert.match(before, /pthread_mutex_lock \(blocked\)/);
    const { x, y, width, height } = await page.locator("#tip").boundingBox();
    assert.ok(x + width <= 700 && y + height <= 400);
    await page.keyboard.press("+");
    await page.keyboard.press("0");
    assert.ok((await page.locator("#tip").isHidden()) || (await said(page, "#tip")) !== before);
  }));

test("a nested range lies under the one around it", () => {
  const frame = (start) => ["frame", "infer", "encode"].map((name, depth) => `${name},main,${start + depth},${start + 9 - depth}`);
  return visit(makeFrom("nested", ["label,thread,start_s,end_s", ...[0, 10, 20].flatMap(frame)]), {}, async (page) => {
    const names = [];
    for (const key of ["Enter", "ArrowDown", "ArrowDown"]) {
      await page.locator("canvas").press(key);
      names.push(await said(page, "#full-name"));
    }
    assert.deepEqual(names, ["frame", "infer", "encode"]);
  });
});
