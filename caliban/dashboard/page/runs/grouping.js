// Chooses which jobs are averaged together. Grouping by some parameters is `--mean_over` the rest.

/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { toggled } from "page/lib/collections.js";
import { button, checkbox, menu } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";

const NO_MEAN = "none";
const SEED = /(^|[._-])seed$/i;

/** @type {(workspace: Workspace, names: string[]) => void} */
function averageOver(workspace, names) {
  // An empty list would follow the group's saved ranking, which may average.
  workspace.go({ mean_over: names.length > 0 ? names : [NO_MEAN], on: [], off: [], expanded: [] });
}

/**
 * @param {Workspace} workspace
 * @param {Ranking} ranking
 */
export function groupingMenu(workspace, { groupable, mean_over: rankedOver }) {
  const chosen = workspace.view.mean_over;
  const over = chosen.length > 0 ? chosen.filter((name) => name !== NO_MEAN) : rankedOver;
  const isGrouped = over.length > 0;
  const othersThan = (/** @type {string[]} */ names) =>
    groupable.filter((name) => !names.includes(name));
  const by = isGrouped ? othersThan(over) : [];

  /** @type {(title: string, ticked: string[], choose: (names: string[]) => void) => ReturnType<h>} */
  const list = (title, ticked, choose) =>
    h(
      "fieldset",
      {},
      h("legend", {}, title),
      groupable.map((name) =>
        checkbox(h("span.clipped", { title: name }, name), ticked.includes(name), () =>
          choose(toggled(ticked, name)),
        ),
      ),
    );
  const content = () => {
    if (groupable.length === 0) {
      return h("p.hint", {}, "No parameter varies between these jobs.");
    }
    return [
      h(
        "div.side-by-side",
        {},
        list("Group by", by, (names) =>
          averageOver(workspace, names.length > 0 ? othersThan(names) : []),
        ),
        list("Average over", over, (names) => averageOver(workspace, names)),
      ),
      h(
        "p.hint",
        {},
        "Each group shows the mean of its successful jobs, with one standard deviation.",
      ),
      button("Show single jobs", () => averageOver(workspace, []), { disabled: !isGrouped }),
    ];
  };
  return menu("grouping", "Group by", content, { class: isGrouped && "active" });
}

/**
 * Offers to average over a seed, since the first of single jobs may only have been lucky.
 * @param {Workspace} workspace
 * @param {Ranking} ranking
 */
export function seedShortcut(workspace, { groupable, mean_over }) {
  const seed = groupable.find((name) => SEED.test(name));
  if (!seed || mean_over.length > 0) {
    return null;
  }
  return button(`Average over ${seed}`, () => averageOver(workspace, [seed]), { class: "link" });
}
