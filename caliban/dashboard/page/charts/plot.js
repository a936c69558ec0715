// The canvas of a line chart, with the pointer and the keys that move its cursor and zoom it.

/** @import { Frame } from "page/charts/canvas.js" */
/** @import { Scene } from "page/charts/scene.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { appearance, pointerIn, surfaceOf } from "page/charts/canvas.js";
import { drawScene } from "page/charts/draw-scene.js";
import { cursorMarks, readingsAt, readout, tooltip } from "page/charts/readout.js";
import { clamp, least, Memo } from "page/lib/collections.js";
import { h, redraw } from "page/lib/dom.js";

/**
 * The cursor that all charts share. Only its owner shows a tooltip, which is at `point`.
 * @typedef {{ x: number, owner: Plot, point: { x: number, y: number } }} Cursor
 * @typedef {{ cursor: Cursor | null }} HasCursor
 */

const LEAST_DRAG = 6; // In pixels, as is the next.
const HOVER_DISTANCE = 12;
const CURSOR_STEPS = 40;
const HELP =
  "Drag, or press + and -, to zoom. Double-click, or press 0, to see all. Arrow keys move the cursor.";

export class Plot {
  /** @type {Frame | null} */
  #frame = null;
  /** @type {{ from: number, to: number } | null} In pixels. */
  #drag = null;
  /** @type {Memo<void>} */
  #painted = new Memo();

  /**
   * @param {Workspace} workspace
   * @param {HasCursor} shared
   */
  constructor(workspace, shared) {
    this.workspace = workspace;
    this.shared = shared;
  }

  /**
   * @param {string} metric
   * @param {Scene} scene
   */
  view(metric, scene) {
    const { workspace } = this;
    const onrender = (/** @type {HTMLCanvasElement} */ canvas) =>
      this.#painted.get([scene, workspace.highlighted, ...appearance(canvas)], () => {
        this.#frame = drawScene(surfaceOf(canvas), scene, workspace.highlighted);
      });
    return h(
      "div.plot",
      {
        role: "application",
        tabindex: 0,
        "aria-label": `Chart of ${metric}`,
        "aria-description": HELP,
        onpointerdown: (/** @type {PointerEvent} */ event) => this.#startDrag(event),
        onpointermove: (/** @type {PointerEvent} */ event) => this.#movePointer(event, scene),
        onpointerup: () => this.#endDrag(scene),
        onpointercancel: () => this.#leave(),
        onpointerleave: () => this.#leave(),
        onblur: () => this.#leave(),
        ondblclick: () => workspace.go({ zoom: [] }),
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#pressKey(event, scene),
      },
      h("canvas", { onrender }),
      this.#frame && this.#overlay(scene, this.#frame),
    );
  }

  /** @type {(scene: Scene, frame: Frame) => import("page/lib/dom.js").Child} */
  #overlay(scene, frame) {
    const { cursor } = this.shared;
    const { view, highlighted } = this.workspace;
    if (this.#drag && Math.abs(this.#drag.to - this.#drag.from) >= LEAST_DRAG) {
      const { from, to } = this.#drag;
      const across = `left: ${Math.min(from, to)}px; width: ${Math.abs(to - from)}px`;
      return h("span.range", {
        style: `${across}; top: ${frame.top}px; height: ${frame.height}px`,
      });
    }
    if (!cursor) {
      return null;
    }
    const readings = readingsAt(scene, cursor.x);
    return [
      cursorMarks(readings, { scene, frame, cursor: cursor.x }),
      cursor.owner === this &&
        tooltip(
          cursor.point,
          readout(readings, { axis: view.axis, cursor: cursor.x, highlighted }),
        ),
    ];
  }

  /** @param {PointerEvent} event */
  #startDrag(event) {
    if (event.button === 0) {
      /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
      this.#drag = { from: pointerIn(event).x, to: pointerIn(event).x };
    }
  }

  /** @type {(event: PointerEvent, scene: Scene) => void} */
  #movePointer(event, scene) {
    const frame = this.#frame;
    if (!frame) {
      return;
    }
    const point = pointerIn(event);
    const x = scene.x.value(frame.positionOfX(point.x));
    this.shared.cursor = { x, owner: this, point };
    if (this.#drag) {
      this.#drag.to = clamp(point.x, frame.x(0), frame.x(1));
    } else {
      const distance = (/** @type {{ y: number }} */ { y }) =>
        Math.abs(frame.y(scene.y.position(y)) - point.y);
      const near = readingsAt(scene, x).filter((reading) => distance(reading) < HOVER_DISTANCE);
      this.workspace.highlight(least(near, distance)?.line.row.key ?? "");
    }
    redraw();
  }

  /** @param {Scene} scene */
  #endDrag(scene) {
    const [drag, frame] = [this.#drag, this.#frame];
    this.#drag = null;
    if (drag && frame && Math.abs(drag.to - drag.from) >= LEAST_DRAG) {
      const ends = [Math.min(drag.from, drag.to), Math.max(drag.from, drag.to)];
      this.#zoomTo(
        scene,
        ends.map((pixel) => frame.positionOfX(pixel)),
      );
    }
  }

  /** @type {(scene: Scene, positions: number[]) => void} */
  #zoomTo(scene, positions) {
    const [low, high] = positions.map((position) =>
      Number(scene.x.value(position).toPrecision(10)),
    );
    if (low < high) {
      this.workspace.go({ zoom: [low, high] });
    }
  }

  #leave() {
    this.#drag = null;
    if (this.shared.cursor?.owner === this) {
      this.shared.cursor = null;
      this.workspace.highlight("");
    }
    redraw();
  }

  /** @type {(event: KeyboardEvent, scene: Scene) => void} */
  #pressKey(event, scene) {
    const here = this.shared.cursor ? scene.x.position(this.shared.cursor.x) : 0.5;
    const zoomBy = (/** @type {number} */ factor) =>
      this.#zoomTo(scene, [here - here * factor, here + (1 - here) * factor]);
    /** @type {Record<string, () => void>} */
    const commands = {
      ArrowLeft: () => this.#placeCursor(scene, here - 1 / CURSOR_STEPS),
      ArrowRight: () => this.#placeCursor(scene, here + 1 / CURSOR_STEPS),
      Home: () => this.#placeCursor(scene, 0),
      End: () => this.#placeCursor(scene, 1),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      0: () => this.workspace.go({ zoom: [] }),
    };
    if (event.key in commands && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      commands[event.key]();
    }
  }

  /** @type {(scene: Scene, position: number) => void} */
  #placeCursor(scene, position) {
    const inside = clamp(position, 0, 1);
    const point = { x: this.#frame?.x(inside) ?? 0, y: 0 };
    this.shared.cursor = { x: scene.x.value(inside), owner: this, point };
    redraw();
  }
}
