// The frame of the page: the header, the table of runs, and the tabs beside it.

/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { ChartGrid } from "page/charts/grid.js";
import { Comparison } from "page/compare/comparison.js";
import { Header } from "page/header.js";
import { Actions } from "page/job/actions.js";
import { JobPage } from "page/job/page.js";
import { clamp, Memo } from "page/lib/collections.js";
import { emptyNote, tabs, whenLoaded } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { ParametersTab } from "page/parameters/tab.js";
import { RunsPane } from "page/runs/pane.js";
import { metricColumns } from "page/state/ranking.js";

const SPLIT = { least: 20, usual: 40, most: 80, step: 2 }; // The table's share of the width, in %.

export class App {
  #split = SPLIT.usual;
  /** @type {Memo<unknown>} */
  #revealedJob = new Memo();

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.actions = new Actions(workspace);
    this.header = new Header(workspace);
    this.runs = new RunsPane(workspace, this.actions);
    this.charts = new ChartGrid(workspace);
    this.parameters = new ParametersTab(workspace);
    this.comparison = new Comparison(workspace);
    this.job = new JobPage(workspace, this.actions);
  }

  view() {
    this.workspace.update();
    return [this.header.view(), this.#main(), this.#notices(), this.actions.dialog()];
  }

  #main() {
    const { groups, view } = this.workspace;
    if (view.groups.length === 0) {
      const hint = ["There are no jobs yet. Start some with ", h("code", {}, "caliban run"), "."];
      return whenLoaded(groups, () => emptyNote(hint));
    }
    // On a narrow screen, a job's page opens below the table, where it would go unnoticed.
    const job = view.tab === "job" && view.job;
    const onrender = (/** @type {Element} */ details) =>
      this.#revealedJob.get([job], () => job && details.scrollIntoView());
    return h(
      "main",
      { style: `--split: ${this.#split}%` },
      this.runs.view(),
      this.#splitter(),
      h("section.details", { "aria-label": "Details", onrender }, this.#tabs(), this.#tabContent()),
    );
  }

  #tabs() {
    const { view } = this.workspace;
    const choices = [
      { value: "charts", label: "Charts" },
      { value: "parameters", label: "Parameters" },
      { value: "compare", label: "Compare" },
    ];
    if (view.job) {
      choices.push({ value: "job", label: `Job ${view.job}` });
    }
    return tabs("Views", view.tab, choices, (tab) => this.workspace.go({ tab, compare: [] }));
  }

  #tabContent() {
    const { view, ranking } = this.workspace;
    const content =
      view.tab === "job" ? this.job.view() : whenLoaded(ranking, (value) => this.#ofRows(value));
    return h("div.tab", { key: view.tab }, content);
  }

  /** @param {Ranking} ranking */
  #ofRows(ranking) {
    switch (this.workspace.view.tab) {
      case "parameters":
        return this.parameters.view(ranking);
      case "compare":
        return this.comparison.view(ranking);
      default: {
        const metrics = metricColumns(ranking).map((column) => column.name);
        return this.charts.view(metrics, this.workspace.selected);
      }
    }
  }

  #splitter() {
    const moveTo = (/** @type {number} */ split) => {
      this.#split = clamp(split, SPLIT.least, SPLIT.most);
      redraw();
    };
    /** @type {Record<string, number>} */
    const steps = { ArrowLeft: -SPLIT.step, ArrowRight: SPLIT.step };
    return h("div.splitter", {
      role: "separator",
      tabindex: 0,
      "aria-label": "Width of the table",
      "aria-orientation": "vertical",
      "aria-valuenow": Math.round(this.#split),
      onkeydown: (/** @type {KeyboardEvent} */ event) =>
        moveTo(this.#split + (steps[event.key] ?? 0)),
      onpointerdown: (/** @type {PointerEvent & { target: Element }} */ event) => {
        event.preventDefault();
        event.target.setPointerCapture(event.pointerId);
      },
      onpointermove: (/** @type {PointerEvent & { target: Element }} */ event) => {
        if (event.target.hasPointerCapture(event.pointerId)) {
          moveTo((100 * event.clientX) / innerWidth);
        }
      },
    });
  }

  /** They float above the page, so that nothing moves when one appears. */
  #notices() {
    const { connectionError } = this.workspace;
    return h(
      "div.toasts",
      { role: "status" },
      connectionError && h("p.toast.problem", {}, connectionError.message),
      this.actions.outcome.map((sentence) => h("p.toast", {}, sentence)),
    );
  }
}
