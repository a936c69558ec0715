// A report has no Python behind it to evaluate `--where`, so its filter only looks values up.

/** @import { Row } from "page/data/types.js" */
/** @import { Ranking } from "page/state/ranking.js" */

import { textOf } from "page/state/rows.js";

/** @type {(search: string) => string[]} */
const wordsOf = (search) =>
  search
    .toLowerCase()
    .replaceAll(/\s*=\s*/g, "=")
    .split(/\s+/)
    .filter(Boolean);

/** @type {(column: string) => string} */
const nameOfColumn = (column) => column.replace(/^(param|metric)\./, "").toLowerCase();

/**
 * Each word must be in one of the row's cells, or be a whole `name=value`.
 * @param {Row} row
 * @param {string} search
 */
export function matchesSearch(row, search) {
  return wordsOf(search).every((word) =>
    Object.entries(row.cells).some(([column, cell]) => {
      const text = textOf(row, column).toLowerCase();
      const start = `${nameOfColumn(column)}=`;
      if (!word.startsWith(start)) {
        return !word.includes("=") && text.includes(word);
      }
      const value = word.slice(start.length);
      const texts = column === "tag" ? text.split(",") : [text];
      return texts.includes(value) || (value !== "" && cell === Number(value));
    }),
  );
}

/**
 * Why a report cannot answer this search, if it cannot.
 * @param {Ranking} ranking
 * @param {string} search
 */
export function searchProblem(ranking, search) {
  if (/[<>!]/.test(search)) {
    return "A report finds only words and name=value. For a range, drag on an axis under Parameters.";
  }
  const names = [...new Set(["status", ...ranking.columns.map(({ id }) => nameOfColumn(id))])];
  const unknown = wordsOf(search).find(
    (word) => word.includes("=") && !names.some((name) => word.startsWith(`${name}=`)),
  );
  return unknown && `There is no column ${unknown.split("=")[0]}. There is: ${names.join(", ")}.`;
}
