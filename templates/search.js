// Finds events by a part of their short or full name, and steps through them in order of time.

/** A match is shown in a stretch this many times its length. */
const ROOM_AROUND_MATCH = 8;

class Search {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.box = element("#search", HTMLInputElement);
    this.output = element("#matches", HTMLOutputElement);
    this.buttons = [element("#previous", HTMLButtonElement), element("#next", HTMLButtonElement)];
    this.names = timeline.strips.map(({ data }) => data.names.map(([short, full]) => `${short}\n${full ?? ""}`.toLowerCase()));
    /** @type {{ strip: Strip, block: Block }[]} The matching events that have a place on the page. */
    this.matches = [];
    /** How many events match, counting those that were merged into a block. */
    this.total = 0;
    this.current = -1;
    this.box.addEventListener("input", () => {
      timeline.deselect();
      this.find();
      timeline.draw();
      if (timeline.section.getBoundingClientRect().top > 0) timeline.section.scrollIntoView();
    });
    this.box.addEventListener("keydown", (event) => event.key === "Enter" && this.step(event.shiftKey ? -1 : 1));
    this.buttons.forEach((button, index) => button.addEventListener("click", () => this.step(index ? 1 : -1)));
  }

  /** @returns {string} */
  get text() {
    return this.box.value.trim().toLowerCase();
  }

  find() {
    const { text } = this;
    [this.matches, this.total, this.current] = [[], 0, -1];
    this.timeline.strips.forEach((strip, index) => {
      const sought = [false, ...this.names[index].map((name) => name.includes(text))];
      strip.sought = text ? sought : null;
      if (!text) return;
      // The wait for another rank is the first part of a kernel, which counts once.
      const found = strip.view.events().filter((block) => sought[block.name] && strip.data.classes[block.kind][0] !== "waits for a rank");
      this.matches = this.matches.concat(found.map((block) => ({ strip, block })));
      this.total += Math.max(found.length, strip.view.counts.reduce((sum, [name, count]) => sum + (sought[name] ? count : 0), 0));
    });
    this.buttons.forEach((button) => (button.disabled = this.matches.length === 0));
    this.output.value = text && this.summary();
  }

  /** @returns {string} */
  summary() {
    const [total, placed] = [countText(this.total), countText(this.matches.length)];
    if (this.current >= 0) return `${countText(this.current + 1)} of ${placed}${total === placed ? "" : ` (${total} with those merged)`}`;
    if (this.total) return `${total} found${total === placed ? "" : `, ${placed} to step through`}`;
    const cells = [...document.querySelectorAll("td.name")].filter((cell) => cell.textContent?.toLowerCase().includes(this.text));
    if (cells.length) return "Not drawn here, but in a table below";
    return this.timeline.strips.some(({ data }) => data.lacks_names) ? "Not among the names that the page has room for" : "0 found";
  }

  /** @param {-1 | 1} way */
  step(way) {
    const { length } = this.matches;
    if (!length) return;
    this.current = this.current < 0 && way < 0 ? length - 1 : (this.current + way + length) % length;
    const { strip, block } = this.matches[this.current];
    this.timeline.select(strip, block);
    this.timeline.centre(strip, block, ROOM_AROUND_MATCH * (block.end - block.start));
    this.output.value = this.summary();
  }
}
