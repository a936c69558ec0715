// Chooses what the jobs are ranked by. The server does the ranking.

/** @import { Ranking } from "page/state/ranking.js" */
/** @import { View } from "page/state/view.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, select, withValue } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { metricColumns } from "page/state/ranking.js";

/** @type {(maximize: boolean) => View["direction"]} */
const directionOf = (maximize) => (maximize ? "maximize" : "minimize");

/**
 * @param {Workspace} workspace
 * @param {Ranking} ranking
 */
export function rankingControls(workspace, ranking) {
  const { view, source } = workspace;
  const columns = metricColumns(ranking);
  if (columns.length === 0) {
    return null;
  }
  const { objective } = ranking;
  const metric = view.rank || objective?.metric || "";
  const direction = view.rank || !objective ? view.direction : directionOf(objective.maximize);

  const chooseMetric = (/** @type {string} */ rank) => {
    const higherIsBetter = columns.find((column) => column.name === rank)?.higher_is_better ?? null;
    workspace.go({
      rank,
      direction: higherIsBetter === null ? "" : directionOf(higherIsBetter),
      sort: "",
    });
  };
  const flip = () =>
    workspace.go({ rank: metric, direction: directionOf(direction === "minimize"), sort: "" });
  const choices = columns.map(({ name }) => ({ value: name, label: name }));
  return h(
    "div.toolbar.ranking",
    {},
    h("span.hint", {}, "Rank by"),
    select(
      "Rank by",
      metric,
      metric ? choices : [{ value: "", label: "Choose…" }, ...choices],
      chooseMetric,
    ),
    direction &&
      button(direction === "maximize" ? "Highest first" : "Lowest first", flip, {
        title: "Rank the other way",
      }),
    direction && !source.report && valueControls(workspace, ranking, { rank: metric, direction }),
  );
}

/**
 * Which number stands for a curve.
 * @param {Workspace} workspace
 * @param {Ranking} ranking
 * @param {Pick<View, "rank" | "direction">} objective
 */
function valueControls(workspace, ranking, objective) {
  const { view } = workspace;
  const choices = [
    { value: "", label: ranking.follows_saved ? "As saved" : "Last value" },
    { value: "best", label: "Best value" },
    { value: "at_best", label: "At best step" },
    { value: "last", label: "Mean of last" },
  ];
  const choose = (/** @type {string} */ value) =>
    workspace.go({ ...objective, value: /** @type {View["value"]} */ (value) });
  const onchange = withValue((text) =>
    workspace.go({ last: Math.max(1, Math.trunc(Number(text))) }),
  );
  return [
    select("Which value", view.value, choices, choose),
    view.value === "last" &&
      h("input", {
        type: "number",
        min: 1,
        "aria-label": "How many values",
        value: String(view.last),
        onchange,
      }),
  ];
}

/**
 * Asks which way a metric points, if its name does not say.
 * @param {Workspace} workspace
 */
export function directionQuestion(workspace) {
  const { rank, direction } = workspace.view;
  if (!rank || direction) {
    return null;
  }
  return h(
    "p.callout",
    { role: "alert" },
    h("span", {}, `Is a higher or a lower ${rank} better?`),
    button("Higher", () => workspace.go({ direction: "maximize" })),
    button("Lower", () => workspace.go({ direction: "minimize" })),
  );
}
