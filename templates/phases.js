// The strip of phases over the timeline, and the zoom to a phase from there or from the table.

/** The share of a phase's length that is shown on each side of it. */
const PHASE_MARGIN = 0.03;
/** A stretch of the strip shows its phase's name if it is at least this many pixels wide. */
const NARROWEST_PHASE = 30;

class Phases {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.strip = timeline.strips[0];
    /** @type {{ row: number, part: number } | null} The phase that was zoomed to, and which of its parts. */
    this.visit = null;
    /** @type {number | undefined} The stretch of the strip that was pressed last. */
    this.lastStretch = undefined;
    this.bar = element("#phase-strip", HTMLElement);
    this.window = element("#phase-window", HTMLElement);
    this.next = element("#next-part", HTMLButtonElement);
    this.next.addEventListener("click", () => this.visit && this.step(this.visit.row));
    this.buttons = this.strip.recorded.stretches.map(([row], index) => this.addButton(row, index));
    for (const line of document.querySelectorAll("#phases tbody tr")) this.linkRow(/** @type {HTMLTableRowElement} */ (line));
    this.bar.hidden = false;
  }

  /**
   * @param {number} row
   * @param {number} index The stretch's place in the strip.
   * @returns {HTMLButtonElement}
   */
  addButton(row, index) {
    const { label, tint } = this.strip.data.phases[row];
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: label, title: label });
    button.style.background = `rgb(${tint.join(" ")})`;
    // The Tab key stops once at each phase, and Enter steps through its parts.
    if (this.strip.recorded.stretches.findIndex(([other]) => other === row) < index) button.tabIndex = -1;
    button.addEventListener("click", () => this.step(row, index));
    this.window.before(button);
    return button;
  }

  /** @param {HTMLTableRowElement} line */
  linkRow(line) {
    const label = element(".label", HTMLElement, line);
    const button = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: label.textContent });
    label.replaceChildren(button);
    line.classList.add("linked");
    line.addEventListener("click", () => {
      this.step(line.sectionRowIndex);
      this.timeline.section.scrollIntoView();
      (this.next.hidden ? this.strip.canvas : this.next).focus({ preventScroll: true });
    });
  }

  /**
   * Zooms to the next part of a phase. A stretch of the strip leads to its own part first.
   * @param {number} row
   * @param {number} [stretch]
   */
  step(row, stretch) {
    const { view, data } = this.strip;
    const parts = view.visits[row];
    if (!parts.length) return;
    const goesOn = this.visit?.row === row && (stretch === undefined || stretch === this.lastStretch);
    const [, from, to] = stretch === undefined ? [row, -Infinity, Infinity] : view.stretches[stretch];
    const overlaps = parts.map(([start, end]) => Math.min(end, to) - Math.max(start, from));
    const first = stretch === undefined ? 0 : overlaps.indexOf(Math.max(...overlaps));
    const part = this.visit && goesOn ? (this.visit.part + 1) % parts.length : first;
    const [start, end] = parts[part];
    const margin = PHASE_MARGIN * (end - start);
    this.lastStretch = stretch;
    this.visit = { row, part };
    this.timeline.showPlainly(start - margin - data.start, end - start + 2 * margin);
  }

  /** Lays out the strip and says which phase was zoomed to, until none of its part is in view. */
  draw() {
    const { strip, timeline } = this;
    const percent = (/** @type {number} */ length) => `${(100 * length) / timeline.whole}%`;
    strip.view.stretches.forEach(([, start, end], index) => {
      const button = this.buttons[index];
      Object.assign(button.style, { left: percent(start - strip.data.start), width: percent(end - start) });
      button.classList.toggle("narrow", ((end - start) / timeline.whole) * (strip.width - strip.gutter) < NARROWEST_PHASE);
    });
    this.bar.style.marginLeft = `${strip.gutter}px`;
    Object.assign(this.window.style, { left: percent(timeline.from), width: percent(timeline.length) });
    this.window.hidden = timeline.length >= timeline.whole;
    const parts = this.visit ? strip.view.visits[this.visit.row] : [];
    if (this.visit && (parts[this.visit.part][1] < strip.from || parts[this.visit.part][0] > strip.to)) this.visit = null;
    const phase = this.visit && strip.data.phases[this.visit.row];
    const count = `${phase?.is_partial ? "the longest " : ""}${countText(parts.length)}`;
    const which = this.visit && parts.length > 1 ? `, part ${this.visit.part + 1} of ${count}` : "";
    element("#phase", HTMLOutputElement).value = phase ? phase.label + which : "";
    this.next.hidden = !which;
  }
}
