// Arranges the ranked rows for display: sorted by a column, brushed, and selected.

/** @import { Cell, Row } from "page/data/types.js" */
/** @import { Brush, View } from "page/state/view.js" */

import { compareNaturally, number } from "page/lib/format.js";

export const JOB_COLUMN = "job";

/** @type {(row: Row, column: string) => Cell | undefined} */
export const cellOf = (row, column) => (column === JOB_COLUMN ? row.id : row.cells[column]);

/**
 * @param {Row} row
 * @param {string} column
 * @param {number} [digits]
 */
export function textOf(row, column, digits) {
  const cell = cellOf(row, column);
  return row.texts[column] ?? (cell === undefined ? "" : number(cell, digits));
}

/** @param {Row} row */
export function nameOf(row) {
  if (!row.setting) {
    return `job ${row.id} ${row.label}`.trim();
  }
  const { n, charted } = row.setting;
  const size = n === 0 && charted.length > 0 ? `${charted.length} running` : `n=${n}`;
  return `${row.label || "all jobs"} (${size})`;
}

/** @type {(row: Row) => number[]} */
export const jobsOf = (row) => row.setting?.jobs ?? [row.id];

/**
 * Numbers come first, then text such as "NaN", and then empty cells, in either direction.
 * @param {Row[]} rows
 * @param {string} column
 * @param {boolean} descending
 */
export function sortRows(rows, column, descending) {
  const types = ["number", "string", "undefined"];
  return rows.toSorted((firstRow, secondRow) => {
    const first = cellOf(firstRow, column);
    const second = cellOf(secondRow, column);
    if (typeof first !== typeof second) {
      return types.indexOf(typeof first) - types.indexOf(typeof second);
    }
    const difference =
      typeof first === "number"
        ? first - Number(second)
        : compareNaturally(`${first}`, `${second}`);
    return descending ? -difference : difference;
  });
}

/** @type {(row: Row, brush: Brush) => boolean} */
export function isInBrush(row, { column, range, values }) {
  if (range) {
    const cell = cellOf(row, column);
    return typeof cell === "number" && range[0] <= cell && cell <= range[1];
  }
  return Boolean(values?.includes(textOf(row, column)));
}

/**
 * @param {Row[]} rows
 * @param {View} view
 */
export function selectRows(rows, { select, top, on, off }) {
  /** @type {(row: Row, index: number) => boolean} */
  const isChosen = (row, index) =>
    select === "all" ||
    (select === "top" && index < top) ||
    (select === "running" && row.is_running);
  const added = new Set(on);
  const removed = new Set(off);
  return rows.filter(
    (row, index) => added.has(row.key) || (isChosen(row, index) && !removed.has(row.key)),
  );
}
