// Paints one run's lanes on its canvas.

const LANE_HEIGHT = 24;
const AXIS_HEIGHT = 24;
const STALL = "blocked";

/** One run on the page. */
class Strip {
  /** @param {Packed} data */
  constructor(data) {
    this.data = data;
    this.recorded = unpack(data.recorded, data.names);
    this.predicted = data.predicted && unpack(data.predicted, data.names);
    this.lanes = this.recorded;
    /** @type {Mark[]} */
    this.marks = [];
    /** @type {Block[]} A launch and the work that it launched. */
    this.linked = [];
    /** The stretch shown, and the part of a name that is sought. */
    this.view = { from: 0, to: 1, sought: "" };
    this.canvas = document.createElement("canvas");
    this.canvas.tabIndex = 0;
    this.canvas.setAttribute("aria-label", `${data.title} timeline. Arrow keys pan, plus and minus zoom.`);
    this.canvas.style.height = `${AXIS_HEIGHT + LANE_HEIGHT * (data.lanes.length + 1)}px`;
  }

  /** @returns {number} The room for the lanes' names. */
  get gutter() {
    return Math.min(130, this.canvas.clientWidth / 4);
  }

  /** @returns {number} Nanoseconds for each pixel. */
  get scale() {
    return (this.view.to - this.view.from) / (this.canvas.clientWidth - this.gutter);
  }

  /**
   * @param {number} time
   * @returns {number}
   */
  x(time) {
    return Math.min(this.canvas.clientWidth + 4, Math.max(this.gutter, this.gutter + (time - this.view.from) / this.scale));
  }

  /**
   * The shortest block at a point of the canvas.
   * @param {number} x
   * @param {number} y
   * @returns {Block | undefined}
   */
  blockAt(x, y) {
    const time = this.view.from + (x - this.gutter) * this.scale;
    const lane = x < this.gutter ? [] : (this.lanes[Math.floor((y - AXIS_HEIGHT) / LANE_HEIGHT)] ?? []);
    const exact = [...touching(lane, time, time)];
    const near = exact.length ? exact : [...touching(lane, time - 2 * this.scale, time + 2 * this.scale)];
    return near.sort((a, b) => a.end - a.start - (b.end - b.start))[0];
  }

  draw() {
    const { canvas } = this;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    const pen = canvas.getContext("2d");
    if (!pen || !canvas.clientWidth) return;
    const style = getComputedStyle(canvas);
    const [ink, band, alarm] = ["--ink", "--band", "--alarm"].map((name) => style.getPropertyValue(name));
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineWidth: 2 });
    this.drawAxis(pen, ink);
    this.lanes.forEach((blocks, lane) => {
      const top = AXIS_HEIGHT + lane * LANE_HEIGHT;
      pen.fillStyle = band;
      pen.fillRect(this.gutter, top + 2, canvas.clientWidth, LANE_HEIGHT - 4);
      pen.fillStyle = ink;
      pen.fillText(this.data.lanes[lane], 0, top + LANE_HEIGHT / 2, this.gutter - 6);
      this.drawBlocks(pen, blocks, top);
    });
    this.drawMarks(pen, ink, alarm);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {string} ink
   */
  drawAxis(pen, ink) {
    const least = 110 * this.scale;
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((one) => one >= least) ?? least;
    pen.fillStyle = ink;
    pen.fillText(this.data.title, 0, AXIS_HEIGHT / 2, this.gutter - 6);
    for (let tick = Math.ceil(this.view.from / step); tick * step <= this.view.to; tick++) {
      pen.fillRect(this.x(tick * step), 4, 1, AXIS_HEIGHT - 4);
      pen.fillText(timeText(tick * step, step), this.x(tick * step) + 4, AXIS_HEIGHT / 2);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Block[]} blocks
   * @param {number} top
   */
  drawBlocks(pen, blocks, top) {
    const { from, to, sought } = this.view;
    let [paintedTo, stallTo] = [0, 0];
    for (const block of touching(blocks, from, to)) {
      const [label, colour] = this.data.classes[block.kind];
      const [left, right] = [Math.max(this.x(block.start), stallTo), this.x(block.end)];
      const matches = sought !== "" && block.name.toLowerCase().includes(sought);
      // Many blocks can share a pixel. The first paints it, but a stall or a match always shows.
      if (right - left < 1 && right < paintedTo && label !== STALL && !matches) continue;
      const height = Math.max(2, block.fill * (LANE_HEIGHT - 4));
      const width = Math.max(1, right - left - (right - left > 4 && block.count === 1 ? 1 : 0));
      Object.assign(pen, { fillStyle: colour, globalAlpha: sought && !matches ? 0.2 : 1 });
      pen.fillRect(left, top + LANE_HEIGHT - 2 - height, width, height);
      paintedTo = left + width;
      if (label === STALL) stallTo = left + 1;
      if (width > 40 && block.name && block.fill === 1) {
        pen.fillStyle = ["kernel", "CUDA call", STALL].includes(label) ? "#fff" : "#000";
        pen.fillText(block.name.slice(0, (width - 8) / 7), left + 3, top + LANE_HEIGHT / 2, width - 6);
      }
    }
    pen.globalAlpha = 1;
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {string} ink
   * @param {string} alarm
   */
  drawMarks(pen, ink, alarm) {
    /** @type {(lane: number, start: number, end: number) => void} */
    const outline = (lane, start, end) => {
      if (end < this.view.from || start > this.view.to) return;
      pen.strokeRect(this.x(start), AXIS_HEIGHT + lane * LANE_HEIGHT + 1, this.x(end) - this.x(start), LANE_HEIGHT - 2);
    };
    const marks = this.lanes === this.recorded ? this.marks : [];
    marks.forEach(([lane, start, end], index) => {
      pen.strokeStyle = index ? ink : alarm;
      outline(lane, start, end);
    });
    const caption = marks.map(([lane, , , label]) => `${this.data.lanes[lane]}: ${label}`).join("  ←  ");
    pen.fillStyle = alarm;
    pen.fillText(caption, 0, this.canvas.clientHeight - LANE_HEIGHT / 2, this.canvas.clientWidth);
    pen.strokeStyle = ink;
    this.linked.forEach((block) => outline(block.lane, block.start, block.end));
    pen.beginPath();
    this.linked.forEach((block) => pen.lineTo(this.x(block.start), AXIS_HEIGHT + (block.lane + 0.5) * LANE_HEIGHT));
    pen.stroke();
  }
}
