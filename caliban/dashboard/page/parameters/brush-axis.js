// One axis of the parallel coordinates. Dragging along it keeps only the rows in that range.

/** @import { Dimension } from "page/parameters/dimension.js" */
/** @import { Brush } from "page/state/view.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { clamp } from "page/lib/collections.js";
import { h } from "page/lib/dom.js";

const TICKS = 6;
const LEAST_TICK_GAP = 0.04; // This and the next two are shares of the axis.
const LEAST_DRAG = 0.015;
const KEY_STEP = 0.1;
const HELP =
  "Drag to keep a range, and click to clear it. Up and Down move its lower end, and with Shift its upper end.";

export class BrushAxis {
  /** @type {number[] | null} The positions where the drag began and where it is now. */
  #drag = null;
  /** @type {{ brush: Brush, span: number[] } | null} A brush on categories forgets its exact ends. */
  #lastSet = null;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /**
   * @param {Dimension} dimension
   * @param {number} across Its position between the left and the right edge.
   */
  view(dimension, across) {
    const { id, title } = dimension.column;
    const span = this.#span(dimension);
    const ticks = dimension
      .ticks(TICKS)
      .filter(
        (tick, index, all) =>
          index === 0 || tick.position - all[index - 1].position >= LEAST_TICK_GAP,
      );
    return h(
      "div.axis",
      {
        key: id,
        style: `left: ${100 * across}%`,
        role: "application",
        tabindex: 0,
        "aria-label": `Range of ${title}`,
        "aria-description": HELP,
        onpointerdown: (/** @type {PointerEvent} */ event) => this.#startDrag(event),
        onpointermove: (/** @type {PointerEvent} */ event) => this.#moveDrag(event, dimension),
        onpointerup: () => this.#endDrag(dimension),
        onpointercancel: () => this.#endDrag(dimension),
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#pressKey(event, dimension),
      },
      h("span.title.clipped", { title }, title),
      span &&
        h("span.brush", {
          style: `bottom: ${100 * span[0]}%; height: ${100 * (span[1] - span[0])}%`,
        }),
      ticks.map((tick) =>
        h("span.tick", { style: `bottom: ${100 * tick.position}%`, title: tick.title }, tick.label),
      ),
    );
  }

  /** @param {Dimension} dimension */
  #span(dimension) {
    const brush = this.workspace.view.brushes.find(({ column }) => column === dimension.column.id);
    if (!brush) {
      return null;
    }
    return brush.values && brush === this.#lastSet?.brush
      ? this.#lastSet.span
      : dimension.span(brush);
  }

  /** @type {(dimension: Dimension, span: number[] | null) => void} */
  #setSpan(dimension, span) {
    const others = this.workspace.view.brushes.filter(
      ({ column }) => column !== dimension.column.id,
    );
    this.#lastSet = span && { brush: dimension.brush(span[0], span[1]), span };
    this.workspace.adjust({ brushes: this.#lastSet ? [...others, this.#lastSet.brush] : others });
  }

  /** @param {PointerEvent} event */
  #startDrag(event) {
    /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
    this.#drag = [positionOf(event), positionOf(event)];
  }

  /** @type {(event: PointerEvent, dimension: Dimension) => void} */
  #moveDrag(event, dimension) {
    if (this.#drag) {
      this.#drag[1] = positionOf(event);
      this.#setSpan(dimension, spanOf(this.#drag));
    }
  }

  /** @param {Dimension} dimension */
  #endDrag(dimension) {
    if (this.#drag) {
      this.#setSpan(dimension, spanOf(this.#drag));
      this.#drag = null;
    }
  }

  /** @type {(event: KeyboardEvent, dimension: Dimension) => void} */
  #pressKey(event, dimension) {
    if (event.key === "Escape") {
      this.#setSpan(dimension, null);
    } else if (event.key === "ArrowUp" || event.key === "ArrowDown") {
      event.preventDefault();
      const span = [...(this.#span(dimension) ?? [0, 1])];
      const end = event.shiftKey ? 1 : 0;
      span[end] = clamp(span[end] + (event.key === "ArrowUp" ? KEY_STEP : -KEY_STEP), 0, 1);
      this.#setSpan(dimension, spanOf(span));
    }
  }
}

/** @param {PointerEvent} event */
function positionOf(event) {
  const { bottom, height } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  return clamp((bottom - event.clientY) / height, 0, 1);
}

/** @param {number[]} ends */
function spanOf(ends) {
  return Math.abs(ends[1] - ends[0]) < LEAST_DRAG ? null : [Math.min(...ends), Math.max(...ends)];
}
