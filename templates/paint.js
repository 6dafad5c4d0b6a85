// Paints blocks pixel by pixel. A call to the canvas for each would take ten times as long on a full page.

/** How much of its colour a block keeps beside those that stand out. */
const DIMMED = 0.28;
/** The parts of a block's priority. Where blocks share a pixel, the one with the highest sum shows. */
const [PLAIN, URGENT, OUTSTANDING] = [1, 1, 2];
/**
 * A block wider than NARROWEST_NAMED pixels has room for its name.
 * Text is slow to draw, so only the MOST_NAMED widest blocks get theirs.
 */
const [NARROWEST_NAMED, MOST_NAMED] = [44, 150];

/** @typedef {{ block: Block, left: number, right: number, y: number, isDimmed: boolean }} Label */

/**
 * @param {string} colour Such as #0072b2.
 * @returns {number[]}
 */
function channels(colour) {
  return [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
}

/**
 * @param {number[]} colour
 * @returns {number} One pixel of an ImageData.
 */
function pixel(colour) {
  return new Uint32Array(Uint8ClampedArray.of(...colour, 255).buffer)[0];
}

/** The colours of a light or of a dark page. */
class Palette {
  /** @param {Packed} data */
  constructor(data) {
    const style = getComputedStyle(document.documentElement);
    const named = (/** @type {string} */ name) => style.getPropertyValue(name).trim();
    this.ink = named("--ink");
    this.alarm = named("--alarm");
    this.paper = named("--paper");
    const band = channels(named("--band"));
    this.colours = data.classes.map(([, both]) => both[Number(channels(this.paper)[0] < 128)]);
    const colours = this.colours.map(channels);
    this.paperPixel = pixel(channels(this.paper));
    this.bandPixel = pixel(band);
    this.full = colours.map(pixel);
    this.dimmed = colours.map((colour) => pixel(colour.map((channel, at) => DIMMED * channel + (1 - DIMMED) * band[at])));
    this.text = colours.map(([red, green, blue]) => (0.3 * red + 0.59 * green + 0.11 * blue < 125 ? "#fff" : "#000"));
    this.ranks = data.classes.map(([label]) => PLAIN + (label === "blocked" ? URGENT : 0));
  }
}

/** One frame of a strip. */
class Painter {
  /**
   * @param {Strip} strip
   * @param {Palette} palette
   * @param {ImageData} image
   */
  constructor(strip, palette, image) {
    this.strip = strip;
    this.palette = palette;
    this.marks = strip.marksInView;
    this.pixels = new Uint32Array(image.data.buffer).fill(palette.paperPixel);
    this.width = image.width;
    this.ratio = image.width / strip.width;
    this.left = Math.round(strip.gutter * this.ratio);
    /** @type {Label[]} */
    this.labels = [];
  }

  /** @returns {Label[]} The blocks to name. */
  paint() {
    for (const band of this.strip.bands) this.paintLane(band);
    return this.labels.sort((a, b) => b.right - b.left - (a.right - a.left)).slice(0, MOST_NAMED);
  }

  /** @param {Band} band */
  paintLane({ lane, top, rows, rowHeight }) {
    const { strip, palette, ratio, width } = this;
    const { from, to, sought } = strip;
    const [blocks, perTime] = [strip.view.lanes[lane], ratio / strip.scale];
    const marks = this.marks.filter((mark) => mark[0] === lane);
    const dims = sought !== null || this.marks.length > 0;
    const height = Math.round((rowHeight - (rows > 1 ? 1 : 4)) * ratio);
    // For each column of each row: the colour, how many pixels stay empty above it, and the priority.
    const colours = new Uint32Array(rows * width).fill(palette.bandPixel);
    const [empty, ranks] = [new Uint16Array(rows * width), new Uint8Array(rows * width)];
    const [first, end] = around(blocks, from, to);
    for (let at = first; at < end; at++) {
      const block = blocks[at];
      if (block.end < from) continue;
      let standsOut = sought !== null && sought[block.name];
      if (sought === null) for (const mark of marks) standsOut ||= block.end > mark[1] && block.start < mark[2];
      const rank = palette.ranks[block.kind] + (standsOut ? OUTSTANDING : 0);
      const left = Math.min(width - 1, this.left + Math.max(0, Math.floor((block.start - from) * perTime)));
      let right = Math.min(width, this.left + Math.floor((block.end - from) * perTime));
      // A sliver keeps back-to-back events apart.
      if (right - left > 4 * ratio && block.count === 1 && !strip.data.lanes[lane].gauge) right -= Math.round(ratio);
      const colour = (dims && !standsOut ? palette.dimmed : palette.full)[block.kind];
      const [above, row] = [Math.min(height - 2, Math.round((1 - block.fill) * height)), block.row * width];
      for (let column = row + left; column < row + Math.max(right, left + 1); column++) {
        if (rank < ranks[column]) continue;
        colours[column] = colour;
        empty[column] = above;
        ranks[column] = rank;
      }
      if (block.name && right - left > NARROWEST_NAMED * ratio) {
        const y = top + 2 + block.row * rowHeight + height / ratio / 2;
        this.labels.push({ block, left: left / ratio, right: right / ratio, y, isDimmed: dims && !standsOut });
      }
    }
    for (let row = 0; row < rows; row++) {
      const part = [row * width + this.left, (row + 1) * width];
      this.paintRow(colours.subarray(...part), empty.subarray(...part), Math.round((top + 2 + row * rowHeight) * ratio), height);
    }
  }

  /**
   * @param {Uint32Array} colours
   * @param {Uint16Array} empty
   * @param {number} top
   * @param {number} height
   */
  paintRow(colours, empty, top, height) {
    const line = new Uint32Array(colours.length).fill(this.palette.bandPixel);
    /** @type {number[][]} The columns whose colour begins on each line. */
    const beginning = Array.from({ length: height }, () => []);
    empty.forEach((above, column) => beginning[above].push(column));
    beginning.forEach((columns, y) => {
      for (const column of columns) line[column] = colours[column];
      this.pixels.set(line, (top + y) * this.width + this.left);
    });
  }
}
