// A chart for every metric, in sections by prefix, with the controls and the legend that they share.

/** @import { Cursor } from "page/charts/plot.js" */
/** @import { Axis, Row } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { Chart } from "page/charts/chart.js";
import { Legend } from "page/charts/legend.js";
import { getOrCreate, Memo, toggled } from "page/lib/collections.js";
import {
  button,
  dialog,
  emptyNote,
  icon,
  searchField,
  toggle,
  withValue,
} from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";

/** @type {Axis[]} */
const AXES = ["step", "epoch", "time"];
const SMOOTHINGS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999];
const MOST_CURVES = 200;
const CHARTS_AT_A_TIME = 60;
const UNPREFIXED = "Metrics";

export class ChartGrid {
  /** @type {Cursor | null} */
  cursor = null;
  /** @type {Map<string, Chart>} */
  #charts = new Map();
  /** @type {Map<string, Chart>} */
  #fullScreenCharts = new Map();
  /** @type {Map<string, number>} How many charts each section lists, where more were asked for. */
  #listed = new Map();
  /** @type {Memo<Row[]>} */
  #drawn = new Memo();

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.legend = new Legend(workspace);
    this.fullScreenLegend = new Legend(workspace);
  }

  /**
   * @param {string[]} metrics
   * @param {Row[]} selected
   */
  view(metrics, selected) {
    if (metrics.length === 0) {
      return emptyNote(
        "No metrics have been reported yet. Printing a line such as loss=0.3 is enough.",
      );
    }
    const { view } = this.workspace;
    const rows = this.#drawn.get([selected], () => selected.slice(0, MOST_CURVES));
    const words = view.search.toLowerCase().split(/\s+/);
    const found = metrics.filter((metric) =>
      words.every((word) => metric.toLowerCase().includes(word)),
    );
    const search = searchField("Find a metric", view.search, (text) =>
      this.workspace.adjust({ search: text }),
    );
    return [
      h("div.toolbar.chart-controls", {}, search, this.#controls()),
      this.legend.view(rows, selected.length),
      h("div.scroller", {}, this.#sections(found, rows)),
      metrics.includes(view.full_screen) &&
        this.#fullScreen(view.full_screen, rows, selected.length),
    ];
  }

  #controls() {
    const { workspace } = this;
    const { view, source } = workspace;
    const smoothings = source.report?.smoothings ?? SMOOTHINGS;
    const axisButton = (/** @type {Axis} */ axis) =>
      toggle(axis, view.axis === axis, () => workspace.go({ axis, zoom: [] }), {
        disabled: source.report ? !source.report.axes.includes(axis) : false,
      });
    return [
      h("span.segments", { role: "group", "aria-label": "Horizontal axis" }, AXES.map(axisButton)),
      h(
        "label.slider",
        {},
        "Smoothing",
        h("input", {
          type: "range",
          "aria-label": "Smoothing",
          "aria-valuetext": view.smoothing,
          max: smoothings.length - 1,
          value: String(smoothings.findLastIndex((weight) => weight <= view.smoothing)),
          oninput: withValue((index) => workspace.adjust({ smoothing: smoothings[Number(index)] })),
        }),
        h("output", {}, view.smoothing),
      ),
      toggle("Log scale", view.log, () => workspace.go({ log: !view.log, other_scale: [] })),
      toggle("Ignore outliers", view.ignore_outliers, () =>
        workspace.go({ ignore_outliers: !view.ignore_outliers }),
      ),
    ];
  }

  /** @type {(metrics: string[], rows: Row[]) => Child} */
  #sections(metrics, rows) {
    if (rows.length === 0) {
      return emptyNote("Tick some jobs in the table to draw their curves.");
    }
    if (metrics.length === 0) {
      return emptyNote("No metric has such a name.");
    }
    const sections = groupByPrefix(metrics);
    return [...sections].map(([title, names]) =>
      this.#section(sections.size > 1 ? title : "", names, rows),
    );
  }

  /** @type {(title: string, metrics: string[], rows: Row[]) => Child} */
  #section(title, metrics, rows) {
    const { workspace } = this;
    const { collapsed } = workspace.view;
    const isOpen = !collapsed.includes(title);
    const count = this.#listed.get(title) ?? CHARTS_AT_A_TIME;
    const listMore = () => {
      this.#listed.set(title, count + CHARTS_AT_A_TIME);
      redraw();
    };
    const heading = button(
      [icon(isOpen ? "down" : "right"), title, h("span.hint", {}, metrics.length)],
      () => workspace.go({ collapsed: toggled(collapsed, title) }),
      { class: "quiet", "aria-expanded": isOpen },
    );
    const chart = (/** @type {string} */ metric) =>
      getOrCreate(
        this.#charts,
        metric,
        () => new Chart(workspace, this, { metric, isFullScreen: false }),
      );
    return h(
      "section.charts",
      { key: title || UNPREFIXED },
      title && h("h2", {}, heading),
      isOpen &&
        h(
          "div.grid",
          {},
          metrics.slice(0, count).map((metric) => chart(metric).view(rows)),
        ),
      isOpen && metrics.length > count && button(`Show more of these ${metrics.length}`, listMore),
    );
  }

  /** @type {(metric: string, rows: Row[], selectedCount: number) => Child} */
  #fullScreen(metric, rows, selectedCount) {
    const { workspace } = this;
    const create = () => new Chart(workspace, this, { metric, isFullScreen: true });
    return dialog(
      {
        key: metric,
        class: "full-screen",
        "aria-label": metric,
        onclose: () => workspace.go({ full_screen: "" }),
      },
      getOrCreate(this.#fullScreenCharts, metric, create).view(rows),
      this.fullScreenLegend.view(rows, selectedCount),
      h("div.toolbar", {}, this.#controls()),
    );
  }
}

/**
 * A prefix ends at the first slash. One that ends at an underscore counts if several names have it.
 * @param {string[]} metrics
 */
function groupByPrefix(metrics) {
  const firstWord = (/** @type {string} */ metric) => /^([^_/]+)_/.exec(metric)?.[1];
  /** @type {Map<string | undefined, number>} */
  const uses = new Map();
  for (const word of metrics.map(firstWord)) {
    uses.set(word, (uses.get(word) ?? 0) + 1);
  }
  /** @type {Map<string, string[]>} */
  const sections = new Map();
  for (const metric of metrics) {
    const word = firstWord(metric);
    const sharedWord = Number(uses.get(word)) > 1 ? word : undefined;
    const prefix = /^([^/]+)\//.exec(metric)?.[1] ?? sharedWord ?? UNPREFIXED;
    getOrCreate(sections, prefix, () => []).push(metric);
  }
  return sections;
}
