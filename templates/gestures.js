// What keys, the wheel, a mouse and fingers do on one canvas.

/**
 * A press that travels fewer than CLICK_TRAVEL pixels is a click.
 * A click picks a block within MOUSE_REACH pixels, and a tap one within FINGER_REACH.
 */
const [CLICK_TRAVEL, MOUSE_REACH, FINGER_REACH] = [5, 2, 12];

class Gestures {
  /**
   * @param {Timeline} timeline
   * @param {Strip} strip
   */
  constructor(timeline, strip) {
    this.timeline = timeline;
    this.strip = strip;
    /** @type {Map<number, number>} Where each pressed pointer was last. */
    this.pressed = new Map();
    this.travelled = 0;
    const { canvas } = strip;
    canvas.addEventListener("keydown", (event) => this.onKey(event));
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.onPress(event));
    canvas.addEventListener("pointermove", (event) => this.onMove(event));
    canvas.addEventListener("pointerup", (event) => this.onRelease(event));
    canvas.addEventListener("pointercancel", (event) => this.pressed.delete(event.pointerId));
    canvas.addEventListener("pointerleave", () => {
      timeline.pointer = null;
      timeline.describe();
    });
    addEventListener("scroll", () => timeline.describe());
  }

  /**
   * @param {number} x
   * @returns {number} How far along the lanes `x` lies, from 0 to 1.
   */
  share(x) {
    return Math.max(0, x - this.strip.gutter) / (this.strip.width - this.strip.gutter);
  }

  /** @param {Block | undefined} block */
  moveTo(block) {
    if (!block) return;
    this.timeline.select(this.strip, block);
    this.timeline.reveal(this.strip, block);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { timeline, strip } = this;
    const selected = strip.linked.at(0);
    const marked = () => strip.marksInView.map(([lane, start, end]) => nearest(strip.view.lanes[lane], (start + end) / 2)).at(0);
    /** @type {Record<string, () => void>} */
    const keys = {
      ArrowLeft: () => timeline.pan(-0.2),
      ArrowRight: () => timeline.pan(0.2),
      "+": () => timeline.zoom(0.5),
      "=": () => timeline.zoom(0.5),
      "-": () => timeline.zoom(2),
      0: () => timeline.showAll(),
      Enter: () => this.moveTo(selected ?? marked() ?? strip.across(undefined, 1)),
      ...(selected && {
        ArrowLeft: () => this.moveTo(strip.beside(selected, -1)),
        ArrowRight: () => this.moveTo(strip.beside(selected, 1)),
        ArrowUp: () => this.moveTo(strip.across(selected, -1)),
        ArrowDown: () => this.moveTo(strip.across(selected, 1)),
        Escape: () => timeline.deselect(true),
      }),
    };
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  }

  /**
   * The plain wheel is left to scroll the page. A pinch on a touchpad comes as the wheel with Ctrl.
   * @param {WheelEvent} event
   */
  onWheel(event) {
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && !event.shiftKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    if (isZoom) this.timeline.zoom(Math.exp(event.deltaY / 300), this.share(event.offsetX));
    else this.timeline.pan((event.deltaX || event.deltaY) / this.strip.width);
  }

  /** @param {PointerEvent} event */
  onPress(event) {
    if (event.button !== 0) return;
    this.pressed.set(event.pointerId, event.offsetX);
    this.strip.canvas.setPointerCapture(event.pointerId);
    this.travelled = this.pressed.size > 1 ? CLICK_TRAVEL : 0;
  }

  /** @param {PointerEvent} event */
  onMove({ pointerId, pointerType, offsetX, clientX, clientY }) {
    const { timeline, strip } = this;
    timeline.pointer = pointerType === "touch" ? null : { strip, clientX, clientY };
    const last = this.pressed.get(pointerId);
    if (last === undefined) return timeline.describe();
    const other = [...this.pressed].find(([id]) => id !== pointerId)?.[1];
    this.pressed.set(pointerId, offsetX);
    this.travelled += Math.abs(offsetX - last);
    if (other === undefined) timeline.pan((last - offsetX) / (strip.width - strip.gutter));
    else timeline.zoom((Math.abs(last - other) + 1) / (Math.abs(offsetX - other) + 1), this.share(other));
  }

  /** @param {PointerEvent} event */
  onRelease(event) {
    if (!this.pressed.delete(event.pointerId) || this.travelled >= CLICK_TRAVEL) return;
    const block = this.strip.blockAt(event.offsetX, event.offsetY, event.pointerType === "touch" ? FINGER_REACH : MOUSE_REACH);
    if (block) this.moveTo(block);
    else this.timeline.deselect(true);
  }
}
