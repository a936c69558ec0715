// The facts about one job.

/** @import { Job } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, card, statusLabel } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { number, plural } from "page/lib/format.js";

const DIGITS = 8;

/**
 * @param {Workspace} workspace
 * @param {Job} job
 */
export function overview(workspace, job) {
  const isFailure = job.status === "FAILED" || job.status === "LOST";
  const showLog = () => workspace.go({ part: "log" });
  const metrics = Object.entries(job.metrics).map(([name, value]) => [name, number(value, DIGITS)]);
  const links = job.links.map((href) => [
    "link",
    h("a", { href, target: "_blank", rel: "noreferrer" }, href),
  ]);
  const packages = Object.entries(job.packages);
  return h(
    "div.scroller.cards",
    {},
    job.message &&
      h(
        "p.callout.cause",
        { class: isFailure && "problem" },
        h("span", {}, job.message),
        isFailure && button("See the log", showLog),
      ),
    job.note && card("Note", h("p.note-text", {}, job.note)),
    card("Command", h("pre.command", {}, job.command)),
    h(
      "div.columns",
      {},
      facts("Parameters", Object.entries(job.params)),
      facts("Metrics", metrics),
      facts("Cost", Object.entries(job.cost)),
      facts(
        "Lineage",
        job.lineage.map(({ relation, id }) => [relation, relative(workspace, job, id)]),
      ),
      facts("Where and what", [...Object.entries(job.about), ...links]),
      facts(
        "History",
        job.history.map(([status, time]) => [statusLabel(status), time]),
      ),
    ),
    packages.length > 0 &&
      h("details.card", {}, h("summary", {}, plural(packages.length, "package")), pairs(packages)),
  );
}

/** @type {(workspace: Workspace, job: Job, id: number) => Child} */
function relative(workspace, job, id) {
  const compare = () => workspace.go({ tab: "compare", compare: [id, job.id] });
  return [
    button(`job ${id}`, () => workspace.openJob(id), { class: "link" }),
    " · ",
    button("compare", compare, { class: "link" }),
  ];
}

/** @type {(title: string, entries: Child[][]) => Child} */
const facts = (title, entries) => entries.length > 0 && card(title, pairs(entries));

/** @type {(entries: Child[][]) => Child} */
const pairs = (entries) =>
  h(
    "dl",
    {},
    entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
