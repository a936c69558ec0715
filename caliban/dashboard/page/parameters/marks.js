// What the parallel coordinates and the scatter plots share: colour by merit, and pointing at a row.

/** @import { Row } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Named } from "page/parameters/dimension.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { pointerIn } from "page/charts/canvas.js";
import { tooltip } from "page/charts/readout.js";
import { least } from "page/lib/collections.js";
import { RAMP_GRADIENT, rampColour, UNRANKED_COLOUR } from "page/lib/colours.js";
import { swatch } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { digitsToTellApart } from "page/lib/format.js";
import { objectiveColumn } from "page/state/ranking.js";
import { nameOf, textOf } from "page/state/rows.js";

const HOVER_DISTANCE = 10;
export const OUTSIDE_BRUSH_OPACITY = 0.1;

/**
 * The colour follows the row's place, so that one far outlier does not make all others alike.
 * @type {(ranking: Ranking, row: Row) => string}
 */
export function meritColour({ places, ranked }, row) {
  const place = places.get(row.key);
  return place ? rampColour(1 - (place - 1) / Math.max(1, ranked - 1)) : UNRANKED_COLOUR;
}

/** @param {Ranking} ranking */
export function colourKey(ranking) {
  const column = objectiveColumn(ranking);
  const ends = [ranking.ranked - 1, 0].flatMap(
    (index) => ranking.rows.get(ranking.order[index]) ?? [],
  );
  if (!column || ends.length < 2) {
    return null;
  }
  const digits = digitsToTellApart(ends.map((row) => row.cells[column.id]));
  const [worst, best] = ends.map((row) => textOf(row, column.id, digits));
  const ramp = h("span.ramp", { style: `background: ${RAMP_GRADIENT}` });
  return h(
    "span.colour-key",
    {},
    h("span.clipped", {}, `${column.title}:`),
    `worst ${worst}`,
    ramp,
    `best ${best}`,
  );
}

/** Finds the row under the pointer, names it in a tooltip, and opens it on a click. */
export class RowPointer {
  /** @type {{ row: Row, point: { x: number, y: number } } | null} */
  #target = null;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {(row: Row, point: { x: number, y: number }) => number} distance In pixels. */
  handlers(distance) {
    const point = (/** @type {PointerEvent} */ event) => {
      const place = pointerIn(event);
      const row = least(this.workspace.rows, (candidate) => distance(candidate, place));
      this.#aim(row && distance(row, place) <= HOVER_DISTANCE ? { row, point: place } : null);
    };
    return {
      class: this.#target && "pointing",
      onpointermove: point,
      onpointerdown: point,
      onpointerleave: () => this.#aim(null),
      onclick: () => {
        const row = this.#target?.row;
        this.#aim(null);
        if (row) {
          this.workspace.openRow(row);
        }
      },
    };
  }

  /** @type {(columns: Named[]) => Child} */
  tooltip(columns) {
    if (!this.#target) {
      return null;
    }
    const { row, point } = this.#target;
    const measured = columns.filter((column) => column.kind === "metric");
    return tooltip(point, [
      h("h4", {}, swatch(row.id), nameOf(row)),
      measured.map(({ id, title }) =>
        h("p", {}, `${title} ${textOf(row, id, 6) || "not reported"}`),
      ),
    ]);
  }

  /** @param {{ row: Row, point: { x: number, y: number } } | null} target */
  #aim(target) {
    this.#target = target;
    this.workspace.highlight(target?.row.key ?? "");
    redraw();
  }
}
