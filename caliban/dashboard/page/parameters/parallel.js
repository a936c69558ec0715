// Parallel coordinates: a line for each row, through its value on each axis.

/** @import { Row } from "page/data/types.js" */
/** @import { Dimension, Named } from "page/parameters/dimension.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { appearance, surfaceOf } from "page/charts/canvas.js";
import { clamp, getOrCreate, Memo } from "page/lib/collections.js";
import { h } from "page/lib/dom.js";
import { BrushAxis } from "page/parameters/brush-axis.js";
import { dimensionOf } from "page/parameters/dimension.js";
import { meritColour, OUTSIDE_BRUSH_OPACITY, RowPointer } from "page/parameters/marks.js";

const MANY_ROWS = 300; // With more, lines are thin and faint, which is also much quicker to draw.

export class ParallelCoordinates {
  /** @type {Map<string, BrushAxis>} */
  #axes = new Map();
  /** @type {Memo<Dimension[]>} */
  #dimensions = new Memo();
  /** @type {Memo<void>} */
  #painted = new Memo();
  /** @type {Memo<void>} */
  #paintedHighlight = new Memo();
  #size = { width: 1, height: 1 };

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.pointer = new RowPointer(workspace);
  }

  /**
   * @param {Ranking} ranking
   * @param {Named[]} columns At least two.
   */
  view(ranking, columns) {
    const { workspace } = this;
    const { allRows, rows, highlighted } = workspace;
    const dimensions = this.#dimensions.get([allRows, ...columns], () =>
      columns.map((column) => dimensionOf(column, allRows)),
    );
    const paint = (/** @type {HTMLCanvasElement} */ canvas) =>
      this.#painted.get([dimensions, rows, ...appearance(canvas)], () =>
        this.#paint(canvas, ranking, dimensions),
      );
    const paintHighlight = (/** @type {HTMLCanvasElement} */ canvas) =>
      this.#paintedHighlight.get([dimensions, highlighted, ...appearance(canvas)], () =>
        this.#paintHighlight(canvas, ranking, dimensions),
      );
    const axes = dimensions.map((dimension, index) => {
      const axis = getOrCreate(this.#axes, dimension.column.id, () => new BrushAxis(workspace));
      return axis.view(dimension, index / (dimensions.length - 1));
    });
    return h(
      "div.parallel",
      {},
      h(
        "div.lines",
        { style: `min-width: calc(${dimensions.length - 1} * var(--least-axis-gap))` },
        h("canvas", { onrender: paint }),
        h("canvas.overlay", {
          onrender: paintHighlight,
          ...this.pointer.handlers((row, point) => this.#distance(dimensions, row, point)),
        }),
        axes,
        this.pointer.tooltip(columns),
      ),
    );
  }

  /** @type {(canvas: HTMLCanvasElement, ranking: Ranking, dimensions: Dimension[]) => void} */
  #paint(canvas, ranking, dimensions) {
    const { allRows, rows } = this.workspace;
    const { context, width, height, theme } = surfaceOf(canvas);
    this.#size = { width, height };
    const inBrush = new Set(rows);
    context.strokeStyle = theme.text;
    context.globalAlpha = OUTSIDE_BRUSH_OPACITY;
    for (const row of allRows.filter((each) => !inBrush.has(each))) {
      this.#stroke(context, dimensions, row);
    }
    context.lineWidth = rows.length > MANY_ROWS ? 1 : 1.6;
    context.globalAlpha = rows.length > MANY_ROWS ? 0.35 : 0.8;
    for (const row of rows.toReversed()) {
      context.strokeStyle = meritColour(ranking, row);
      this.#stroke(context, dimensions, row);
    }
  }

  /** @type {(canvas: HTMLCanvasElement, ranking: Ranking, dimensions: Dimension[]) => void} */
  #paintHighlight(canvas, ranking, dimensions) {
    const { context } = surfaceOf(canvas);
    const row = ranking.rows.get(this.workspace.highlighted);
    if (row) {
      context.lineWidth = 4;
      context.strokeStyle = meritColour(ranking, row);
      this.#stroke(context, dimensions, row);
    }
  }

  /** @type {(context: CanvasRenderingContext2D, dimensions: Dimension[], row: Row) => void} */
  #stroke(context, dimensions, row) {
    const { width, height } = this.#size;
    context.beginPath();
    let isJoined = false;
    dimensions.forEach((dimension, index) => {
      const x = (width * index) / (dimensions.length - 1);
      const y = height * (1 - dimension.position(row));
      if (isJoined) {
        context.lineTo(x, y);
      } else {
        context.moveTo(x, y);
      }
      isJoined = !Number.isNaN(y);
    });
    context.stroke();
  }

  /** @type {(dimensions: Dimension[], row: Row, point: { x: number, y: number }) => number} */
  #distance(dimensions, row, point) {
    const { width, height } = this.#size;
    const across = (point.x / width) * (dimensions.length - 1);
    const left = clamp(Math.floor(across), 0, dimensions.length - 2);
    const from = dimensions[left].position(row);
    const to = dimensions[left + 1].position(row);
    return Math.abs(height * (1 - from - (to - from) * (across - left)) - point.y);
  }
}
