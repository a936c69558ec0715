// The page of one job.

/** @import { Job, Row } from "page/data/types.js" */
/** @import { Actions } from "page/job/actions.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { ChartGrid } from "page/charts/grid.js";
import { LogViewer } from "page/job/log.js";
import { OutputBrowser } from "page/job/outputs.js";
import { overview } from "page/job/overview.js";
import { Memo } from "page/lib/collections.js";
import { iconButton, statusLabel, swatch, tabs, whenLoaded } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";

const PARTS = [
  { value: "overview", label: "Overview" },
  { value: "curves", label: "Curves" },
  { value: "log", label: "Log" },
  { value: "outputs", label: "Outputs" },
];

/**
 * Keeps a job's details up to date.
 * @param {Resource<Job>} resource
 * @param {Workspace} workspace
 * @param {number} id
 */
export function useJob(resource, { source, version, polls, reconnections }, id) {
  // The version covers only the groups that are shown, and the job may be in another.
  const isUnderWay = resource.value?.has_ended === false;
  return resource.use(id, [version, reconnections, isUnderWay && polls], () => source.job(id));
}

export class JobPage {
  /** @type {Resource<Job>} */
  #job = new Resource();
  /** @type {Memo<LogViewer>} */
  #log = new Memo();
  /** @type {Memo<OutputBrowser>} */
  #outputs = new Memo();
  /** @type {Memo<Row[]>} */
  #rows = new Memo();

  /**
   * @param {Workspace} workspace
   * @param {Actions} actions
   */
  constructor(workspace, actions) {
    this.workspace = workspace;
    this.actions = actions;
    this.charts = new ChartGrid(workspace);
  }

  view() {
    const { workspace } = this;
    const resource = useJob(this.#job, workspace, workspace.view.job);
    return whenLoaded(resource, (job) => [
      this.#heading(job),
      resource.error && h("p.callout.problem", { role: "alert" }, resource.error.message),
      tabs("Parts of the job", workspace.view.part, PARTS, (part) => workspace.go({ part })),
      h("div.tab", { key: `${job.id} ${workspace.view.part}` }, this.#part(job)),
    ]);
  }

  /** @param {Job} job */
  #heading(job) {
    return h(
      "header.toolbar.job",
      {},
      h("h2", {}, swatch(job.id), `Job ${job.id}`),
      statusLabel(job.status),
      this.actions.tags(job),
      h("span.spacer"),
      this.actions.buttons(job),
      iconButton("close", "Close the job", () => this.workspace.go({ tab: "charts", job: 0 })),
    );
  }

  /** @param {Job} job */
  #part(job) {
    const { workspace } = this;
    switch (workspace.view.part) {
      case "curves":
        return this.charts.view(
          Object.keys(job.metrics),
          this.#rows.get([job], () => [asRow(job)]),
        );
      case "log": {
        const name = { job: job.id, replica: workspace.view.replica || (job.failed_replica ?? "") };
        return this.#log
          .get([name.job, name.replica], () => new LogViewer(workspace, name))
          .view(job);
      }
      case "outputs":
        return this.#outputs.get([job.id], () => new OutputBrowser(workspace, job.id)).view(job);
      default:
        return overview(workspace, job);
    }
  }
}

/**
 * The table may have no row for the job, as when a later attempt has replaced it.
 * @param {Job} job
 * @returns {Row}
 */
function asRow({ id, status, params, metrics, revision }) {
  const label = Object.entries(params)
    .map(([name, text]) => `${name}=${text}`)
    .join(" ");
  const cells = Object.fromEntries(
    Object.entries(metrics).map(([name, value]) => [`metric.${name}`, value]),
  );
  return {
    key: String(id),
    id,
    label,
    status,
    is_running: status === "RUNNING",
    setting: null,
    cells,
    texts: {},
    revision,
  };
}
