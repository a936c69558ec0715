// A scatter plot of two columns, with a dot for each row.

/** @import { Frame } from "page/charts/canvas.js" */
/** @import { Row } from "page/data/types.js" */
/** @import { Dimension, Named } from "page/parameters/dimension.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { appearance, drawAxes, fillCircle, surfaceOf } from "page/charts/canvas.js";
import { Memo } from "page/lib/collections.js";
import { h } from "page/lib/dom.js";
import { dimensionOf, numericDimension } from "page/parameters/dimension.js";
import { meritColour, OUTSIDE_BRUSH_OPACITY, RowPointer } from "page/parameters/marks.js";

const MANY_ROWS = 300;

export class Scatter {
  /** @type {Memo<Dimension[]>} */
  #dimensions = new Memo();
  /** @type {Memo<void>} */
  #painted = new Memo();
  /** @type {Frame | null} */
  #frame = null;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.pointer = new RowPointer(workspace);
  }

  /**
   * @param {Ranking} ranking
   * @param {Named[]} columns Those of x and y.
   * @param {number[][]} [steps] Points to join by a line that keeps each one's y until the next.
   */
  view(ranking, columns, steps) {
    const { allRows, rows, highlighted } = this.workspace;
    const dimensions = this.#dimensions.get([allRows, ...columns], () =>
      columns.map((column) => dimensionOf(column, allRows)),
    );
    const onrender = (/** @type {HTMLCanvasElement} */ canvas) =>
      this.#painted.get([dimensions, rows, ...appearance(canvas)], () =>
        this.#paint(canvas, ranking, dimensions, steps),
      );
    const distance = (/** @type {Row} */ row, /** @type {{ x: number, y: number }} */ point) => {
      const { x, y } = this.#place(dimensions, row);
      return Math.hypot(x - point.x, y - point.y);
    };
    const row = ranking.rows.get(highlighted);
    const ring = row && this.#place(dimensions, row);
    return h(
      "div.plot.scatter",
      {
        role: "img",
        "aria-label": `${columns[1].title} against ${columns[0].title}`,
        ...this.pointer.handlers(distance),
      },
      h("canvas", { onrender }),
      ring &&
        !Number.isNaN(ring.x + ring.y) &&
        h("span.ring", { style: `left: ${ring.x}px; top: ${ring.y}px` }),
      this.pointer.tooltip(columns),
    );
  }

  /** @type {(dimensions: Dimension[], row: Row) => { x: number, y: number }} */
  #place([across, up], row) {
    return {
      x: this.#frame?.x(across.position(row)) ?? Number.NaN,
      y: this.#frame?.y(up.position(row)) ?? Number.NaN,
    };
  }

  /** @type {(canvas: HTMLCanvasElement, ranking: Ranking, dimensions: Dimension[], steps?: number[][]) => void} */
  #paint(canvas, ranking, dimensions, steps) {
    const { allRows, rows } = this.workspace;
    const surface = surfaceOf(canvas);
    const { context } = surface;
    const frame = drawAxes(surface, dimensions[0], dimensions[1]);
    this.#frame = frame;
    if (steps) {
      const [across, up] = dimensions.map(({ column }) => numericDimension(column, allRows));
      context.strokeStyle = surface.theme.text;
      context.beginPath();
      steps.forEach(([x, y], index) => {
        const next = steps[index + 1];
        context.lineTo(frame.x(across.positionOf(x)), frame.y(up.positionOf(y)));
        context.lineTo(frame.x(next ? across.positionOf(next[0]) : 1), frame.y(up.positionOf(y)));
      });
      context.stroke();
    }
    const inBrush = new Set(rows);
    for (const row of allRows.toReversed()) {
      const { x, y } = this.#place(dimensions, row);
      context.fillStyle = meritColour(ranking, row);
      context.globalAlpha = inBrush.has(row) ? 0.85 : OUTSIDE_BRUSH_OPACITY;
      fillCircle(context, x, y, allRows.length > MANY_ROWS ? 2 : 4);
    }
  }
}
