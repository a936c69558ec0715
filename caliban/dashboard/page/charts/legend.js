// The legend that all charts share. It keeps its height, so the charts stay put as jobs are added.

/** @import { Row } from "page/data/types.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, swatch } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { nameOf } from "page/state/rows.js";

export class Legend {
  #isExpanded = false;
  #hiddenCount = 0;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /**
   * @param {Row[]} rows Those that are drawn.
   * @param {number} selectedCount
   */
  view(rows, selectedCount) {
    const { workspace } = this;
    const flip = () => {
      this.#isExpanded = !this.#isExpanded;
      redraw();
    };
    return h(
      "div.legend-bar",
      {},
      h(
        "div.legend",
        {
          class: this.#isExpanded && "expanded",
          onrender: (/** @type {HTMLElement} */ element) => this.#countHidden(element),
        },
        selectedCount > rows.length && h("strong", {}, `The first ${rows.length} are drawn.`),
        rows.map((row) => this.#entry(row)),
      ),
      (this.#isExpanded || this.#hiddenCount > 0) &&
        button(this.#isExpanded ? "Fewer" : `${this.#hiddenCount} more`, flip, {
          class: "link more",
        }),
      workspace.view.zoom.length > 0 &&
        button("Reset zoom", () => workspace.go({ zoom: [] }), { class: "active" }),
    );
  }

  /** @param {Row} row */
  #entry(row) {
    const { workspace } = this;
    return button(
      [swatch(row.id), h("span.clipped", {}, nameOf(row))],
      () => workspace.openRow(row),
      {
        key: row.key,
        class: "quiet",
        title: nameOf(row),
        tabindex: -1, // The table has the same links, and the charts come next.
        "data-highlighted": workspace.highlighted === row.key,
        onpointerenter: () => workspace.highlight(row.key),
        onpointerleave: () => workspace.highlight(""),
      },
    );
  }

  /** @param {HTMLElement} legend */
  #countHidden(legend) {
    const entries = [...legend.querySelectorAll("button")];
    const count = entries.filter((entry) => entry.offsetTop >= legend.clientHeight).length;
    if (count !== this.#hiddenCount) {
      this.#hiddenCount = count;
      redraw();
    }
  }
}
