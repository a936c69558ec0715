// A job's outputs: a list of its files, beside the one that is chosen.

/** @import { Job, Outputs } from "page/data/types.js" */
/** @import { Series } from "page/job/series.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { Listing } from "page/job/listing.js";
import { mediaView, TextPreview } from "page/job/preview.js";
import { frameAt, frameSlider, isMedia } from "page/job/series.js";
import { button, emptyNote, searchField, whenLoaded } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { plural } from "page/lib/format.js";

const MOST_LISTED = 300;

export class OutputBrowser {
  #search = "";
  #defaultName = "";
  #text = new TextPreview();

  /**
   * @param {Workspace} workspace
   * @param {number} jobId
   */
  constructor(workspace, jobId) {
    this.workspace = workspace;
    this.listing = new Listing(workspace, jobId);
  }

  /** @param {Job} job */
  view(job) {
    const { listing } = this;
    const series = listing.use(job);
    if (listing.outputs.value?.fetched === "nothing" && !listing.wasFetchTried) {
      listing.fetch({ what: "previews" });
    }
    // The first choice is remembered, so that a new file of a running job does not replace it.
    this.#defaultName ||= series[0]?.name ?? "";
    const named = (/** @type {string} */ name) => series.find((each) => each.name === name);
    const chosen = named(this.workspace.view.file) ?? named(this.#defaultName) ?? series[0];
    return whenLoaded(listing.outputs, (outputs) => [
      this.#remoteBar(outputs),
      job.pruned.length > 0 && h("p.callout", {}, prunedText(job.pruned)),
      [outputs.problem, listing.fetchProblem].map(
        (text) => text && h("p.callout", { role: "alert" }, text),
      ),
      chosen
        ? h("div.outputs", {}, this.#list(series, chosen), this.#viewer(job, chosen))
        : !outputs.problem &&
          outputs.fetched !== "nothing" &&
          emptyNote("There are no outputs to show."),
    ]);
  }

  /** @param {Outputs} outputs */
  #remoteBar({ fetched }) {
    const { listing } = this;
    if (fetched === null) {
      return null;
    }
    const states = {
      nothing: "The outputs are on the job's platform.",
      previews: "The files to show were copied from the job's platform.",
      everything: "All the files were copied from the job's platform.",
    };
    const disabled = listing.isFetching;
    return h(
      "div.toolbar",
      {},
      h(
        "span.hint.spacer",
        {},
        listing.isFetching ? "Fetching from the job's platform…" : states[fetched],
      ),
      button(
        "Fetch again",
        () => listing.fetch({ what: fetched === "everything" ? "everything" : "previews" }),
        { disabled },
      ),
      fetched !== "everything" &&
        button("Fetch everything", () => listing.fetch({ what: "everything" }), { disabled }),
    );
  }

  /** @type {(series: Series[], chosen: Series) => Child} */
  #list(series, chosen) {
    const found = series.filter((each) =>
      titleOf(each).toLowerCase().includes(this.#search.toLowerCase()),
    );
    const entries = found.slice(0, MOST_LISTED).map((each) => {
      const size =
        each.frames.length > 1 ? plural(each.frames.length, "file") : each.frames[0].file.size;
      return button(
        [pathLabel(titleOf(each)), h("span.hint", {}, size)],
        () => this.workspace.go({ file: each.name, frame: -1 }),
        { key: each.name, class: "quiet", title: titleOf(each), "aria-current": each === chosen },
      );
    });
    const search = searchField("Find a file", this.#search, (text) => {
      this.#search = text;
      redraw();
    });
    const more =
      found.length > MOST_LISTED &&
      h("p.hint", {}, `Search to find the other ${found.length - MOST_LISTED}.`);
    return h("nav.files", { "aria-label": "Files" }, search, entries, more);
  }

  /** @type {(job: Job, series: Series) => Child} */
  #viewer(job, series) {
    const { source, view } = this.workspace;
    const { file } = frameAt(series, view.frame) ?? series.frames[0];
    const href = !file.is_remote && source.fileUrl(job.id, file);
    const content = () => {
      if (file.is_remote) {
        return this.listing.remoteNote(file);
      }
      return isMedia(series)
        ? mediaView(source, job.id, file)
        : this.#text.view(source, job.id, file);
    };
    return h(
      "div.viewer",
      {},
      h(
        "div.toolbar",
        {},
        h("strong.clipped.spacer", { title: file.path }, file.path),
        frameSlider(this.workspace, [series]),
        href && h("a.button", { href, download: file.path.split("/").at(-1) }, "Download"),
      ),
      h("div.preview", { tabindex: 0 }, content()),
    );
  }
}

/** @param {Series} series */
function titleOf({ name, frames }) {
  return frames.length > 1 ? name : frames[0].file.path;
}

/**
 * Where there is no room for all of a path, its folders are cut short before its name is.
 * @param {string} path
 */
function pathLabel(path) {
  const nameStart = Math.max(0, path.lastIndexOf("/"));
  return h(
    "span.path",
    {},
    h("span.clipped.folders", {}, path.slice(0, nameStart)),
    h("span.clipped", {}, path.slice(nameStart)),
  );
}

/** @param {string[]} globs */
function prunedText(globs) {
  const files = globs.includes("*") ? "this job's outputs" : `the files ${globs.join(" and ")}`;
  return `caliban prune has removed ${files}.`;
}
