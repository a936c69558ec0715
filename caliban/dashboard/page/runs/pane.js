// The pane that stays in view: the filter, the ranking, the table, and the warnings about it.

/** @import { Actions } from "page/job/actions.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, emptyNote, icon, toggle, withValue } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { plural } from "page/lib/format.js";
import { ColumnMenu } from "page/runs/columns.js";
import { groupingMenu, seedShortcut } from "page/runs/grouping.js";
import { directionQuestion, rankingControls } from "page/runs/ranking-controls.js";
import { RunsTable } from "page/runs/table.js";
import { jobsOf } from "page/state/rows.js";
import { DEFAULT_VIEW } from "page/state/view.js";

export class RunsPane {
  /**
   * @param {Workspace} workspace
   * @param {Actions} actions
   */
  constructor(workspace, actions) {
    this.workspace = workspace;
    this.actions = actions;
    this.table = new RunsTable(workspace);
    this.columnMenu = new ColumnMenu(workspace);
  }

  view() {
    const { workspace } = this;
    const { value: ranking, error } = workspace.ranking;
    return h(
      "section.runs",
      { "aria-label": "Jobs" },
      h(
        "div.toolbar",
        {},
        this.#filter(),
        ranking && [groupingMenu(workspace, ranking), this.columnMenu.view(ranking)],
      ),
      ranking && rankingControls(workspace, ranking),
      directionQuestion(workspace),
      error && this.#error(error),
      ranking ? this.#ranked(ranking, Boolean(error)) : !error && emptyNote("Loading…"),
    );
  }

  #filter() {
    const { workspace } = this;
    const isReport = Boolean(workspace.source.report);
    const apply = withValue((where) => workspace.go({ where }));
    return h("input.filter", {
      type: "search",
      "aria-label": "Filter",
      placeholder: isReport ? "Find: lr=0.01 failed" : "Filter: lr<0.01 status=failed",
      spellcheck: "false",
      value: workspace.view.where,
      // Half a condition is an error, so the filter waits for Enter unless it has been emptied.
      onchange: apply,
      oninput: withValue((where) => where === "" && workspace.go({ where })),
    });
  }

  /** @param {Error} error */
  #error(error) {
    const { where, rank, direction, value, mean_over } = DEFAULT_VIEW;
    const reset = () => this.workspace.go({ where, rank, direction, value, mean_over });
    return h(
      "p.callout.problem",
      { role: "alert" },
      h("span", {}, error.message),
      button("Reset", reset),
    );
  }

  /**
   * @param {Ranking} ranking
   * @param {boolean} isOutdated Whether it is the answer to an earlier view.
   */
  #ranked(ranking, isOutdated) {
    const { workspace } = this;
    const warnings = [...workspace.notices, ...ranking.warnings];
    return h(
      "div.ranked",
      { class: isOutdated && "outdated", inert: isOutdated },
      this.#selection(ranking),
      this.table.view(ranking),
      this.#offers(),
      h(
        "footer",
        {},
        h("p.description", {}, ranking.description, " ", seedShortcut(workspace, ranking)),
        warnings.map((warning) => h("p.warning", {}, icon("warning"), h("span", {}, warning))),
      ),
    );
  }

  /** @param {Ranking} ranking */
  #selection(ranking) {
    const { workspace } = this;
    const { view, rows, selected } = workspace;
    const isPlain = view.on.length + view.off.length === 0;
    /** @type {(label: string, select: typeof view.select) => ReturnType<toggle>} */
    const choice = (label, select) =>
      toggle(label, isPlain && view.select === select, () =>
        workspace.go({ select, on: [], off: [] }),
      );
    const setTop = (/** @type {string} */ text) =>
      workspace.go({ select: "top", top: Math.max(1, Math.trunc(Number(text))), on: [], off: [] });
    const total = plural(rows.length, ranking.mean_over.length > 0 ? "setting" : "job");
    return h(
      "div.toolbar.selection",
      {},
      h(
        "span.segments",
        { role: "group", "aria-label": "Select" },
        choice("All", "all"),
        choice("None", "none"),
        choice("Running", "running"),
        choice("Top", "top"),
        h("input", {
          type: "number",
          min: 1,
          "aria-label": "How many to select",
          value: String(view.top),
          onchange: withValue(setTop),
        }),
      ),
      h("span.hint.clipped.spacer", {}, `${selected.length.toLocaleString("en")} of ${total}`),
      this.actions.menu(() => selected.flatMap(jobsOf)),
    );
  }

  /** They float over the table's end, so that nothing moves when one appears. */
  #offers() {
    const { workspace } = this;
    return h(
      "div.offers",
      {},
      workspace.view.brushes.length > 0 &&
        button("Clear ranges", () => workspace.go({ brushes: [] }), { class: "active" }),
      workspace.isOrderHeld &&
        button("Sort again", () => workspace.releaseOrder(), {
          class: "active",
          title: "The order has changed. The rows stay where they are while you work.",
        }),
    );
  }
}
