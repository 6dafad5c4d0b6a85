// Zooming, panning, searching and following links. Several runs share one scale.

/**
 * @template {HTMLElement} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
function element(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`The page has no ${selector}`);
  return found;
}

class Timeline {
  /** @param {Packed[]} runs */
  constructor(runs) {
    this.strips = runs.map((run) => new Strip(run));
    this.whole = Math.max(1000, ...runs.map(({ span }) => span[1] - span[0]));
    /** The stretch shown, from each run's own start. */
    this.from = 0;
    this.length = this.whole;
    /** @type {Evidence | null} */
    this.evidence = null;
    this.section = element("#timeline", HTMLElement);
    this.search = element("#search", HTMLInputElement);
    this.predict = element("#predict input", HTMLInputElement);
    this.section.hidden = false;
    element("#predict", HTMLElement).hidden = !runs.some((run) => run.predicted);
    element("#canvases", HTMLElement).append(...this.strips.map((strip) => strip.canvas));
    this.addLegend(runs[0]);
    this.strips.forEach((strip) => this.listenTo(strip));
    this.listenToTools();
    new ResizeObserver(() => this.draw()).observe(this.section);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  /** @param {Packed} run */
  addLegend(run) {
    const used = new Set(this.strips.flatMap((strip) => strip.recorded.flat().map((block) => block.kind)));
    for (const [label, colour] of run.classes.filter((_, kind) => used.has(kind))) {
      const key = Object.assign(document.createElement("span"), { className: "key", textContent: label });
      key.style.setProperty("--series", colour);
      element("#legend", HTMLElement).append(key);
    }
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  show(from, length) {
    this.length = Math.min(this.whole, Math.max(200, length));
    this.from = Math.min(this.whole - this.length, Math.max(0, from));
    this.draw();
  }

  /**
   * @param {number} factor
   * @param {number} [at] The share of the width that stays in place.
   */
  zoom(factor, at = 0.5) {
    const length = Math.max(200, this.length * factor);
    this.show(this.from + (this.length - length) * at, length);
  }

  draw() {
    for (const strip of this.strips) {
      const from = strip.data.span[0] + this.from;
      strip.view = { from, to: from + this.length, sought: this.search.value.toLowerCase() };
      strip.draw();
    }
    const merged = this.strips[0].data.is_merged ? " Short events are merged, except around the findings." : "";
    const start = timeText(this.strips[0].view.from, this.length / 100);
    element("#view", HTMLOutputElement).value = `${timeText(this.length)} from ${start}.${merged}`;
  }

  /** @param {number} finding */
  showEvidence(finding) {
    const [strip] = this.strips;
    this.evidence = strip.data.evidence[finding];
    strip.marks = this.evidence?.marks ?? [];
    this.predict.checked = false;
    this.switchView();
    this.section.scrollIntoView();
    strip.canvas.focus({ preventScroll: true });
  }

  /** Shows the recording or the prediction, and stays with the evidence if that is in view. */
  switchView() {
    for (const strip of this.strips) {
      strip.lanes = (this.predict.checked && strip.predicted) || strip.recorded;
      strip.linked = [];
    }
    if (!this.evidence) return this.draw();
    const [start, end] = this.evidence.window;
    const from = (this.predict.checked ? this.evidence.predicted_start : null) ?? start;
    this.show(from - this.strips[0].data.span[0], end - start);
  }

  /** @param {boolean} advance Go to the next match. */
  find(advance) {
    const sought = this.search.value.toLowerCase();
    const isMatch = (/** @type {Block} */ block) => sought !== "" && block.name.toLowerCase().includes(sought);
    const matches = this.strips.flatMap(({ lanes, data }) =>
      lanes.flat().filter(isMatch).map((block) => [(block.start + block.end) / 2 - data.span[0], block.end - block.start]),
    );
    element("#matches", HTMLOutputElement).value = sought && `${matches.length} found`;
    matches.sort((a, b) => a[0] - b[0]);
    const next = matches.find(([middle]) => middle > this.from + this.length * 0.501) ?? matches[0];
    if (advance && next) this.show(next[0] - 4 * next[1], 8 * next[1]);
    else this.draw();
  }

  listenToTools() {
    /** @type {Record<string, () => void>} */
    const actions = { in: () => this.zoom(0.5), out: () => this.zoom(2), all: () => this.showAll() };
    for (const button of this.section.querySelectorAll("button")) {
      button.addEventListener("click", actions[button.dataset.action ?? ""]);
    }
    this.predict.addEventListener("change", () => this.switchView());
    this.search.addEventListener("input", () => this.find(false));
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.find(true));
  }

  showAll() {
    this.evidence = null;
    this.show(0, this.whole);
  }

  /** @param {Strip} strip */
  listenTo(strip) {
    const { canvas } = strip;
    const pan = (/** @type {number} */ share) => this.show(this.from + share * this.length, this.length);
    const share = (/** @type {number} */ x) => Math.max(0, x - strip.gutter) / (canvas.clientWidth - strip.gutter);
    /** @type {Record<string, () => void>} */
    const keys = {
      ArrowLeft: () => pan(-0.2),
      ArrowRight: () => pan(0.2),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.showAll(),
    };
    canvas.addEventListener("keydown", (event) => {
      if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / canvas.clientWidth);
      else this.zoom(Math.exp(event.deltaY / 400), share(event.offsetX));
    }, { passive: false });

    /** @type {Map<number, number>} Where each pressed pointer was last. */
    const pressed = new Map();
    let travelled = 0;
    canvas.addEventListener("pointerdown", (event) => {
      pressed.set(event.pointerId, event.offsetX);
      canvas.setPointerCapture(event.pointerId);
      travelled = 0;
    });
    canvas.addEventListener("pointermove", (event) => {
      const last = pressed.get(event.pointerId);
      if (last === undefined) return this.describe(strip, event);
      const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
      pressed.set(event.pointerId, event.offsetX);
      travelled += Math.abs(event.offsetX - last);
      if (other === undefined) this.show(this.from - (event.offsetX - last) * strip.scale, this.length);
      else this.zoom((Math.abs(last - other) + 1) / (Math.abs(event.offsetX - other) + 1), share(other));
    });
    canvas.addEventListener("pointerup", (event) => {
      pressed.delete(event.pointerId);
      if (travelled < 4) this.follow(strip, event);
    });
    canvas.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
    canvas.addEventListener("mouseleave", () => (element("#tip", HTMLElement).hidden = true));
  }

  /**
   * Links the clicked launch or kernel with the other, and brings both into view.
   * @param {Strip} strip
   * @param {PointerEvent} event
   */
  follow(strip, event) {
    const step = strip.blockAt(event.offsetX, event.offsetY)?.step;
    strip.linked = step ? strip.lanes.flat().filter((block) => block.step === step) : [];
    this.describe(strip, event);
    const starts = strip.linked.map((block) => block.start);
    const [first, last] = [Math.min(...starts), Math.max(...starts)];
    if (first >= strip.view.from && last <= strip.view.to) return this.draw();
    const length = Math.max(this.length, 1.5 * (last - first));
    this.show((first + last - length) / 2 - strip.data.span[0], length);
  }

  /**
   * @param {Strip} strip
   * @param {PointerEvent} event
   */
  describe(strip, event) {
    const [tip, block] = [element("#tip", HTMLElement), strip.blockAt(event.offsetX, event.offsetY)];
    tip.hidden = !block;
    if (!block) return;
    const [kind] = strip.data.classes[block.kind];
    const what = block.count > 1 ? `${block.count} events, drawn as ${kind}` : block.name ? `${block.name} (${kind})` : kind;
    const others = strip.linked.includes(block) ? strip.linked.filter((other) => other !== block).slice(0, 3) : [];
    tip.textContent = [
      kind === "load" ? `load ${Math.round(100 * block.fill)}%` : what,
      `${timeText(block.end - block.start)} at ${timeText(block.start, strip.scale)}`,
      ...others.map((other) => `↔ ${other.name} on ${strip.data.lanes[other.lane]}`),
    ].join("\n");
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }
}
