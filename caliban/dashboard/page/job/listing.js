/** @import { Fetch, Job, OutputFile, Outputs } from "page/data/types.js" */
/** @import { Series } from "page/job/series.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { groupIntoSeries } from "page/job/series.js";
import { Memo } from "page/lib/collections.js";
import { button, emptyNote } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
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

  /**
   * What stands in the place of a file that is still on the job's platform.
   * @param {OutputFile} file
   */
  remoteNote({ path, size }) {
    return emptyNote(
      `This file (${size}) is on the job's platform.`,
      h("br"),
      button("Fetch this file", () => this.fetch({ what: "file", path }), {
        disabled: this.isFetching,
      }),
    );
  }

  /** @param {Fetch} request */
  async fetch(request) {
    this.isFetching = true;
    this.fetchProblem = "";
    redraw();
    try {
      this.outputs.value = await this.workspace.source.fetchOutputs(this.jobId, request);
    } catch (error) {
      this.fetchProblem = /** @type {Error} */ (error).message;
    }
    this.isFetching = false;
    this.#fetches += 1;
    redraw();
  }
}
