// Turns a column of the table into an axis, of numbers or of categories.

/** @import { Tick } from "page/charts/scale.js" */
/** @import { Row } from "page/data/types.js" */
/** @import { Brush } from "page/state/view.js" */

import { extent, linearScale, logScale } from "page/charts/scale.js";
import { clamp } from "page/lib/collections.js";
import { shortenApart } from "page/lib/format.js";
import { cellOf, sortRows, textOf } from "page/state/rows.js";

/**
 * @typedef {{ id: string, title: string, kind: string }} Named
 * @typedef {object} Dimension
 * @property {Named} column
 * @property {(row: Row) => number} position It is NaN if the row has no place on the axis.
 * @property {(count: number) => Tick[]} ticks
 * @property {(low: number, high: number) => Brush} brush What lies between two positions.
 * @property {(brush: Brush) => number[] | null} span The positions that a brush covers.
 * @typedef {Dimension & { positionOf: (value: number) => number }} NumericDimension
 */

const MARGIN = 0.05;
const MOST_NAMED_NUMBERS = 8; // A parameter with no more values than this has a tick for each.
const LEAST_RATIO_FOR_LOG = 20;
const LONGEST_LABEL = 18;
const MOST_CATEGORY_TICKS = 24;

/** @type {(column: Named, rows: Row[]) => Dimension} */
export function dimensionOf(column, rows) {
  const cells = rows.map((row) => cellOf(row, column.id));
  const isNumeric = column.kind === "metric" || cells.every((cell) => typeof cell !== "string");
  return isNumeric ? numericDimension(column, rows) : categoryDimension(column, rows);
}

/** @type {(column: Named, rows: Row[]) => NumericDimension} */
export function numericDimension(column, rows) {
  /** @type {Map<number, Row>} */
  const examples = new Map();
  for (const row of rows) {
    const cell = cellOf(row, column.id);
    if (typeof cell === "number") {
      examples.set(cell, row);
    }
  }
  const range = extent(examples.keys()) ?? [0, 1];
  const isLog =
    column.kind !== "fact" && range[0] > 0 && range[1] / range[0] >= LEAST_RATIO_FOR_LOG;
  const unit = [...examples.keys()].every(Number.isInteger) ? "whole" : undefined;
  const scale = isLog
    ? logScale(range, { margin: MARGIN })
    : linearScale(range, { margin: MARGIN, unit });
  const namesEach = column.kind === "param" && examples.size <= MOST_NAMED_NUMBERS;
  const namedTicks = () =>
    [...examples]
      .map(([value, row]) => ({ position: scale.position(value), label: textOf(row, column.id) }))
      .sort((first, second) => first.position - second.position);
  const valueAt = (/** @type {number} */ position) => Number(scale.value(position).toPrecision(10));
  return {
    column,
    positionOf: scale.position,
    position: (row) => {
      const cell = cellOf(row, column.id);
      return typeof cell === "number" ? scale.position(cell) : Number.NaN;
    },
    ticks: namesEach ? namedTicks : scale.ticks,
    brush: (low, high) => ({ column: column.id, range: [valueAt(low), valueAt(high)] }),
    span: (brush) => brush.range?.map((value) => clamp(scale.position(value), 0, 1)) ?? null,
  };
}

/** @type {(column: Named, rows: Row[]) => Dimension} */
function categoryDimension(column, rows) {
  const present = rows.filter((row) => cellOf(row, column.id) !== undefined);
  const texts = [
    ...new Set(sortRows(present, column.id, false).map((row) => textOf(row, column.id))),
  ];
  const positions = new Map(texts.map((text, index) => [text, (index + 0.5) / texts.length]));
  const positionOf = (/** @type {string} */ text) => positions.get(text) ?? Number.NaN;
  const stride = Math.ceil(texts.length / MOST_CATEGORY_TICKS);
  const titles = texts.filter((_, index) => index % stride === 0);
  const labels = shortenApart(titles, LONGEST_LABEL);
  const ticks = titles.map((title, index) => ({
    position: positionOf(title),
    label: labels[index],
    title,
  }));
  const reach = 0.35 / texts.length;
  return {
    column,
    position: (row) => positionOf(textOf(row, column.id)),
    ticks: () => ticks,
    brush: (low, high) => ({
      column: column.id,
      values: texts.filter((text) => low <= positionOf(text) && positionOf(text) <= high),
    }),
    span: (brush) => {
      const ends = extent(brush.values?.map(positionOf).filter(Number.isFinite) ?? []);
      return ends && [ends[0] - reach, ends[1] + reach];
    },
  };
}
