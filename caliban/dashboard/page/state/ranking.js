// The page's copy of the ranked table, which the server keeps up to date by sending what changed.

/** @import { Column, Row, Table, TableQuery } from "page/data/types.js" */
/** @import { View } from "page/state/view.js" */

import { inHeldOrder } from "page/lib/collections.js";

/**
 * @typedef {Omit<Table, "rows" | "order"> & {
 *   query: string,
 *   rows: Map<string, Row>,
 *   order: string[],
 *   places: Map<string, number>,
 * }} Ranking
 */

/**
 * @param {View} view
 * @returns {TableQuery}
 */
export function tableQuery(view) {
  const { groups, where, mean_over, rank, direction, value } = view;
  /** @type {TableQuery} */
  const query = { groups, where, mean_over };
  if (rank && direction) {
    query[direction] = rank;
  }
  if (value === "best") {
    query.best = true;
  } else if (value === "last") {
    query.last = view.last;
  } else if (value === "at_best" && direction) {
    query.at_best = rank;
  }
  return query;
}

/**
 * @param {Ranking | null} previous
 * @param {Table} table
 * @param {string} query What the table is the answer to.
 * @returns {Ranking}
 */
export function applyTable(previous, table, query) {
  const rows = new Map(table.since ? previous?.rows : []);
  for (const row of table.rows) {
    rows.set(row.key, row);
  }
  const order = table.order ?? previous?.order ?? [];
  const places = new Map(order.slice(0, table.ranked).map((key, index) => [key, index + 1]));
  const isLiveUpdate = previous?.query === query;
  const columns = isLiveUpdate ? holdColumns(previous.columns, table.columns) : table.columns;
  return { ...table, query, rows, order, places, columns };
}

/**
 * A metric that appears in a running sweep goes last, so that no column or chart moves.
 * @param {Column[]} previous
 * @param {Column[]} next
 */
function holdColumns(previous, next) {
  const byId = new Map(next.map((column) => [column.id, column]));
  const ids = inHeldOrder(
    previous.map((column) => column.id),
    [...byId.keys()],
  );
  return ids.flatMap((id) => byId.get(id) ?? []);
}

/** @param {Ranking} ranking */
export function metricColumns(ranking) {
  return ranking.columns.filter((column) => column.kind === "metric");
}

/** @param {Ranking} ranking */
export function objectiveColumn(ranking) {
  return metricColumns(ranking).find((column) => column.name === ranking.objective?.metric);
}
