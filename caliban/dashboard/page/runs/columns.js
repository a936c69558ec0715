// Chooses the table's columns.

/** @import { Column } from "page/data/types.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { View } from "page/state/view.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, checkbox, menu, searchField } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";

const KINDS = { param: "Parameters", metric: "Metrics", fact: "Job" };
const MOST_LISTED = 200;

/** @type {(column: Column, view: View) => boolean} */
export function isColumnShown({ id, is_shown_by_default }, view) {
  return (
    view.shown_columns.includes(id) || (is_shown_by_default && !view.hidden_columns.includes(id))
  );
}

export class ColumnMenu {
  #search = "";

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {Ranking} ranking */
  view(ranking) {
    return menu("columns", "Columns", () => this.#content(ranking));
  }

  /** @param {Ranking} ranking */
  #content(ranking) {
    const search = this.#search.toLowerCase();
    const found = ranking.columns.filter((column) => column.title.toLowerCase().includes(search));
    const lists = Object.entries(KINDS).map(([kind, title]) => {
      const columns = found.filter((column) => column.kind === kind);
      const boxes = columns.slice(0, MOST_LISTED).map((column) => this.#checkbox(column));
      const more = columns.length > MOST_LISTED && h("p.hint", {}, "Search to find the others.");
      return columns.length > 0 && h("fieldset", {}, h("legend", {}, title), boxes, more);
    });
    return [
      searchField("Find a column", this.#search, (text) => {
        this.#search = text;
        redraw();
      }),
      lists,
      button("Reset columns", () => this.workspace.go({ shown_columns: [], hidden_columns: [] })),
    ];
  }

  /** @param {Column} column */
  #checkbox(column) {
    const { view } = this.workspace;
    const isShown = isColumnShown(column, view);
    const without = (/** @type {string[]} */ ids) => ids.filter((id) => id !== column.id);
    return checkbox(h("span.clipped", {}, column.title), isShown, () =>
      this.workspace.go({
        shown_columns: isShown ? without(view.shown_columns) : [...view.shown_columns, column.id],
        hidden_columns: isShown
          ? [...view.hidden_columns, column.id]
          : without(view.hidden_columns),
      }),
    );
  }
}
