// The tab that shows which parameters matter.

/** @import { Named } from "page/parameters/dimension.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { card, emptyNote, select } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { colourKey } from "page/parameters/marks.js";
import { ParallelCoordinates } from "page/parameters/parallel.js";
import { Scatter } from "page/parameters/scatter.js";
import { isColumnShown } from "page/runs/columns.js";
import { metricColumns, objectiveColumn } from "page/state/ranking.js";
import { JOB_COLUMN } from "page/state/rows.js";

/** @type {Named} */
const JOB = { id: JOB_COLUMN, title: "job", kind: "fact" };

export class ParametersTab {
  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.parallel = new ParallelCoordinates(workspace);
    this.scatter = new Scatter(workspace);
    this.progress = new Scatter(workspace);
  }

  /** @param {Ranking} ranking */
  view(ranking) {
    return h(
      "div.scroller.cards",
      {},
      this.#parallel(ranking),
      h("div.grid", {}, this.#scatter(ranking), importance(ranking), this.#progress(ranking)),
    );
  }

  /**
   * Its axes are the parameters that the table shows, and then the objective.
   * @param {Ranking} ranking
   */
  #parallel(ranking) {
    const { view } = this.workspace;
    const params = ranking.columns.filter(
      (column) =>
        column.kind === "param" &&
        isColumnShown(column, view) &&
        !ranking.mean_over.includes(column.name),
    );
    const score = objectiveColumn(ranking) ?? metricColumns(ranking)[0];
    const columns = score ? [...params, score] : params;
    if (columns.length < 2) {
      return card(
        "Parallel coordinates",
        emptyNote("This needs a parameter that varies, and a metric."),
      );
    }
    return card(
      ["Parallel coordinates", colourKey(ranking)],
      this.parallel.view(ranking, columns),
      h(
        "p.hint",
        {},
        "Drag along an axis to filter the table and the charts. Click a line to open it.",
      ),
    );
  }

  /** @param {Ranking} ranking */
  #scatter(ranking) {
    const { workspace } = this;
    const columns = [...ranking.columns, JOB];
    const find = (/** @type {string} */ id) => columns.find((column) => column.id === id);
    const x = find(workspace.view.x) ?? columns.find((column) => column.kind === "param") ?? JOB;
    const y = find(workspace.view.y) ?? objectiveColumn(ranking) ?? columns[0];
    const choices = columns.map(({ id, title }) => ({ value: id, label: title }));
    const title = [
      select("Vertical axis", y.id, choices, (id) => workspace.go({ y: id })),
      h("span.hint", {}, "against"),
      select("Horizontal axis", x.id, choices, (id) => workspace.go({ x: id })),
    ];
    return card(title, this.scatter.view(ranking, [x, y]));
  }

  /** @param {Ranking} ranking */
  #progress(ranking) {
    const objective = objectiveColumn(ranking);
    if (!objective || ranking.improvements.length === 0) {
      return null;
    }
    const title = [
      "Progress",
      h("span.hint.clipped", {}, `${objective.title} by job, and the best so far`),
    ];
    return card(title, this.progress.view(ranking, [JOB, objective], ranking.improvements));
  }
}

/** @param {Ranking} ranking */
function importance({ importance: shares }) {
  const bars = shares.map(([name, share]) => [
    h("span.clipped", { title: name }, name),
    h("span.meter", {}, h("span", { style: `width: ${100 * share}%` })),
    h("span.numeric", {}, `${Math.round(100 * share)}%`),
  ]);
  return card(
    ["What matters", h("span.hint.clipped", {}, "The share of the ranking that each explains")],
    shares.length > 0 ? h("div.shares", {}, bars) : emptyNote("Too few jobs are ranked to tell."),
  );
}
