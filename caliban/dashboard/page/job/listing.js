/** @import { Job, Outputs } from "page/data/types.js" */
/** @import { Series } from "page/job/series.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { groupIntoSeries } from "page/job/series.js";
import { Memo } from "page/lib/collections.js";
import { redraw } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";

/** The list of one job's outputs. Those on a remote platform are copied here when asked for. */
export class Listing {
  /** @type {Resource<Outputs>} */
  outputs = new Resource();
  isFetching = false;
  fetchProblem = "";
  #fetches = 0;
  /** @type {Memo<Series[]>} */
  #series = new Memo();

  /**
   * @param {Workspace} workspace
   * @param {number} jobId
   */
  constructor(workspace, jobId) {
    this.workspace = workspace;
    this.jobId = jobId;
  }

  get wasFetchTried() {
    return this.isFetching || this.#fetches > 0;
  }

  /** @param {Job} job */
  use(job) {
    const { source, polls, reconnections } = this.workspace;
    const revision = [job.has_ended || polls, reconnections, this.#fetches];
    const { value } = this.outputs.use(null, revision, () => source.outputs(this.jobId));
    return this.#series.get([value], () => groupIntoSeries(value?.files ?? []));
  }

  /** @param {boolean} everything Otherwise only the files that can be shown are fetched. */
  async fetch(everything) {
    this.isFetching = true;
    this.fetchProblem = "";
    redraw();
    try {
      this.outputs.value = await this.workspace.source.fetchOutputs(this.jobId, everything);
    } catch (error) {
      this.fetchProblem = /** @type {Error} */ (error).message;
    }
    this.isFetching = false;
    this.#fetches += 1;
    redraw();
  }
}
