// The timeline's data, as `src/view/timeline.rs` writes it, and look-ups in it. Times are nanoseconds.
"use strict";

/** @typedef {{ window: [number, number], predicted_start: number | null, marks: Mark[] }} Evidence */
/** @typedef {[lane: number, start: number, end: number, label: string]} Mark */
/**
 * @typedef {object} Packed
 * @property {string} title
 * @property {[number, number]} span
 * @property {[string, string][]} classes
 * @property {string[]} names
 * @property {string[]} lanes
 * @property {number[][]} recorded
 * @property {number[][] | null} predicted
 * @property {boolean} is_merged
 * @property {(Evidence | null)[]} evidence
 */
/**
 * @typedef {object} Block
 * @property {number} lane
 * @property {number} start
 * @property {number} end
 * @property {number} reach The latest end in its lane so far, which unlike the ends is sorted.
 * @property {number} kind
 * @property {number} fill
 * @property {string} name
 * @property {number} count
 * @property {number} step
 */

/**
 * @param {number[][]} lanes
 * @param {string[]} names
 * @returns {Block[][]}
 */
function unpack(lanes, names) {
  return lanes.map((numbers, lane) => {
    /** @type {Block[]} */
    const blocks = [];
    let [start, reach] = [0, -Infinity];
    for (let at = 0; at < numbers.length; at += 6) {
      const [after, length, look, name, count, step] = numbers.slice(at, at + 6);
      start += after;
      reach = Math.max(reach, start + length);
      const [kind, fill] = [look % 16, Math.floor(look / 16) / 100];
      blocks.push({ lane, start, end: start + length, reach, kind, fill, name: names[name - 1] ?? "", count, step });
    }
    return blocks;
  });
}

/**
 * The blocks of a lane that touch a stretch.
 * @param {Block[]} blocks
 * @param {number} from
 * @param {number} to
 * @returns {Generator<Block>}
 */
function* touching(blocks, from, to) {
  let [low, high] = [0, blocks.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = blocks[middle].reach < from ? [middle + 1, high] : [low, middle];
  }
  for (let at = low; at < blocks.length && blocks[at].start <= to; at++) {
    if (blocks[at].end >= from) yield blocks[at];
  }
}

/**
 * A time in the unit that suits it, exact to `precision` if that is given.
 * @param {number} time
 * @param {number} [precision]
 * @returns {string}
 */
function timeText(time, precision) {
  /** @type {[number, string][]} */
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, unit] = units.find(([size]) => Math.abs(time) >= size) ?? [1, "ns"];
  const decimals = Math.min(9, Math.max(0, Math.ceil(Math.log10(size / (precision ?? size)))));
  return `${precision ? (time / size).toFixed(decimals) : Number((time / size).toPrecision(3))} ${unit}`;
}
