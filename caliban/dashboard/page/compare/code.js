// How the code of one job differs from that of the first.

/** @import { CodeDiff, Job } from "page/data/types.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { card, select, whenLoaded } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";

/** @type {Record<string, string>} */
const LINE_CLASSES = { "+": "added", "-": "removed", "@": "hunk" };

export class CodeDifferences {
  /** @type {Resource<CodeDiff>} */
  #diff = new Resource();

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {Job[]} jobs */
  view([first, ...others]) {
    const { workspace } = this;
    const different = others.filter((job) => job.code !== first.code);
    if (different.length === 0) {
      return card(
        "Code",
        h(
          "p.hint",
          {},
          first.code ? "These jobs ran the same code." : "Their code was not recorded.",
        ),
      );
    }
    const second = different.find((job) => job.id === workspace.view.diff) ?? different[0];
    const choices = different.map(({ id }) => ({ value: String(id), label: `job ${id}` }));
    this.#diff.use([first.code, second.code], workspace.reconnections, () =>
      workspace.source.codeDiff(first, second),
    );
    return card(
      [
        "Code",
        h("span.hint", {}, `from job ${first.id} to`),
        select("Job to compare the code of", String(second.id), choices, (id) =>
          workspace.go({ diff: Number(id) }),
        ),
      ],
      whenLoaded(this.#diff, files),
    );
  }
}

/** @param {CodeDiff} diff */
function files(diff) {
  const entries = Object.entries(diff).map(([path, lines]) =>
    h(
      "details.diff",
      { key: path, open: true },
      h("summary", {}, path),
      h(
        "pre",
        {},
        lines.map((line) => h("div", { class: LINE_CLASSES[line[0]] }, line)),
      ),
    ),
  );
  return entries.length > 0 ? entries : h("p.hint", {}, "No file that they both recorded differs.");
}
