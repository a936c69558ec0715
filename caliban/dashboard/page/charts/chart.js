// The card of one metric. It loads its curves only while it is in sight.

/** @import { CurveSet } from "page/charts/curves.js" */
/** @import { HasCursor } from "page/charts/plot.js" */
/** @import { Scene } from "page/charts/scene.js" */
/** @import { CurveOptions, Row } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { themeOf } from "page/charts/canvas.js";
import { CurveLoader, loadCurves } from "page/charts/curves.js";
import { Plot } from "page/charts/plot.js";
import { savePicture, saveTable } from "page/charts/saving.js";
import { buildScene } from "page/charts/scene.js";
import { Memo, toggled } from "page/lib/collections.js";
import { button, closeDialog, emptyNote, iconButton, toggle } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { plural } from "page/lib/format.js";

const POINTS = { card: 1000, fullScreen: 4000, all: 0 };

export class Chart {
  #curves = new CurveLoader();
  #unsmoothed = new CurveLoader();
  /** @type {Memo<Scene | null>} */
  #scene = new Memo();
  /** @type {Element | null} */
  #element = null;
  #isInSight = false;
  #savingProblem = "";
  #observer = new IntersectionObserver((entries) => {
    this.#isInSight = entries[entries.length - 1].isIntersecting;
    redraw();
  });

  /**
   * @param {Workspace} workspace
   * @param {HasCursor} shared
   * @param {{ metric: string, isFullScreen: boolean }} options
   */
  constructor(workspace, shared, { metric, isFullScreen }) {
    this.workspace = workspace;
    this.metric = metric;
    this.isFullScreen = isFullScreen;
    this.plot = new Plot(workspace, shared);
  }

  /** @param {Row[]} rows */
  view(rows) {
    const scene = this.#isInSight ? this.#load(rows) : null;
    const isBusy = this.#curves.isLoading || this.#unsmoothed.isLoading;
    const notes = [...(scene?.notes ?? []), ...this.#missing(rows, scene), this.#savingProblem];
    return h(
      "figure.chart",
      {
        key: this.metric,
        "data-metric": this.metric,
        "aria-busy": isBusy,
        onrender: (/** @type {Element} */ element) => this.#observe(element),
      },
      h(
        "figcaption",
        {},
        h("h3.clipped", { title: this.metric }, this.metric),
        this.#tools(rows, scene),
      ),
      scene
        ? this.plot.view(this.metric, scene)
        : this.#isInSight && emptyNote(this.#whyEmpty(rows)),
      h("p.note.clipped", { title: notes.join(" ") }, notes.join(" ")),
    );
  }

  /** @returns {CurveOptions} */
  get #options() {
    const { axis, smoothing, zoom } = this.workspace.view;
    const points = this.isFullScreen ? POINTS.fullScreen : POINTS.card;
    return { metric: this.metric, axis, smoothing, window: zoom, points };
  }

  get #isLog() {
    const { log, other_scale } = this.workspace.view;
    return log !== other_scale.includes(this.metric);
  }

  /** @param {Element} element */
  #observe(element) {
    if (element !== this.#element) {
      this.#element = element;
      this.#observer.disconnect();
      this.#observer.observe(element);
    }
  }

  /** @param {Row[]} rows */
  #load(rows) {
    const { workspace } = this;
    const { axis, zoom, smoothing, ignore_outliers } = workspace.view;
    const curves = this.#curves.use(workspace, this.#options, rows);
    // A mean has its band behind it instead.
    const jobs = smoothing > 0 ? rows.filter((row) => !row.setting) : [];
    const unsmoothed = this.#unsmoothed.use(workspace, { ...this.#options, smoothing: 0 }, jobs);
    return this.#scene.get([curves, unsmoothed, rows, zoom, this.#isLog, ignore_outliers], () => {
      const lines = rows.flatMap((row) => {
        const curve = curveOf(curves, row);
        return curve ? [{ row, curve, unsmoothed: curveOf(unsmoothed, row) }] : [];
      });
      const options = { axis, zoom, log: this.#isLog, ignoreOutliers: ignore_outliers };
      return lines.length > 0 ? buildScene(lines, options) : null;
    });
  }

  /** @type {(rows: Row[], scene: Scene | null) => string[]} */
  #missing(rows, scene) {
    const { source, view } = this.workspace;
    if (!scene || this.#curves.isLoading || view.zoom.length > 0) {
      return [];
    }
    const drawn = new Set(scene.lines.map((line) => line.row));
    const count = rows.filter((row) => !drawn.has(row) && this.#isReportedBy(row)).length;
    const reason = source.report ? "not in this report" : `with no ${view.axis}s`;
    return count > 0 ? [`Not drawn: ${plural(count, "curve")} ${reason}.`] : [];
  }

  /** @param {Row} row */
  #isReportedBy(row) {
    return `metric.${this.metric}` in row.cells;
  }

  /** @param {Row[]} rows */
  #whyEmpty(rows) {
    const { source, view } = this.workspace;
    if (this.#curves.isLoading) {
      return "Loading…";
    }
    if (this.#curves.error) {
      return this.#curves.error.message;
    }
    if (!rows.some((row) => this.#isReportedBy(row))) {
      return "No selected job has reported this.";
    }
    if (source.report) {
      return `This report has no such curves by ${view.axis}.`;
    }
    return view.zoom.length > 0
      ? "No points are in this range."
      : `These points have no ${view.axis}.`;
  }

  /** @type {(rows: Row[], scene: Scene | null) => Child} */
  #tools(rows, scene) {
    const { workspace, metric } = this;
    const flipScale = () =>
      workspace.go({ other_scale: toggled(workspace.view.other_scale, metric) });
    const save = () => {
      const canvas = this.#element?.querySelector("canvas");
      if (scene && canvas) {
        savePicture(this.#options, scene, themeOf(canvas));
      }
    };
    return h(
      "span.tools",
      {},
      toggle("log", this.#isLog, flipScale, { class: "quiet", title: `Log scale for ${metric}` }),
      button("PNG", save, { class: "quiet", title: `Save a picture of ${metric}` }),
      button("CSV", () => this.#saveTable(rows), {
        class: "quiet",
        title: `Save the points of ${metric}`,
      }),
      this.isFullScreen
        ? iconButton("close", "Leave full screen", closeDialog)
        : iconButton("expand", `Show ${metric} in full screen`, () =>
            workspace.go({ full_screen: metric }),
          ),
    );
  }

  /** @param {Row[]} rows */
  async #saveTable(rows) {
    const options = { ...this.#options, points: POINTS.all };
    try {
      saveTable(options, rows, await loadCurves(this.workspace.source, options, rows, null));
      this.#savingProblem = "";
    } catch (error) {
      this.#savingProblem = /** @type {Error} */ (error).message;
    }
    redraw();
  }
}

/**
 * A row's curve, if it has any points.
 * @param {CurveSet | null} curves
 * @param {Row} row
 */
function curveOf(curves, row) {
  const curve = curves?.entries.get(row.key)?.curve;
  return curve?.x.length ? curve : null;
}
