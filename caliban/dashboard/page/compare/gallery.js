// The same picture, video or sound from each of several jobs.

/** @import { Job } from "page/data/types.js" */
/** @import { Series } from "page/job/series.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { Listing } from "page/job/listing.js";
import { mediaView } from "page/job/preview.js";
import { frameAt, frameSlider, isMedia } from "page/job/series.js";
import { getOrCreate } from "page/lib/collections.js";
import { button, card, emptyNote, select, swatch } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";

export class Gallery {
  /** @type {Map<number, Listing>} */
  #listings = new Map();

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {Job[]} jobs */
  view(jobs) {
    const { workspace } = this;
    const listings = jobs.map(({ id }) =>
      getOrCreate(this.#listings, id, () => new Listing(workspace, id)),
    );
    const seriesOfJobs = jobs.map((job, index) => listings[index].use(job).filter(isMedia));
    const names = [...new Set(seriesOfJobs.flat().map((series) => series.name))];
    const name = names.includes(workspace.view.file) ? workspace.view.file : names[0];
    const chosen = seriesOfJobs.map((all) => all.find((series) => series.name === name));
    const choices = names.map((value) => ({ value, label: value }));
    const title = [
      "Pictures",
      name && select("Picture", name, choices, (file) => workspace.go({ file, frame: -1 })),
      frameSlider(
        workspace,
        chosen.flatMap((series) => series ?? []),
      ),
      fetchButton(listings),
    ];
    const figures = jobs.map((job, index) =>
      this.#figure(job, listings[index], chosen[index], jobs),
    );
    const problems = [...new Set(listings.map((listing) => listing.fetchProblem).filter(Boolean))];
    return card(
      title,
      problems.map((problem) => h("p.callout", { role: "alert" }, problem)),
      name
        ? h("div.gallery", {}, figures)
        : h("p.hint", {}, "There are no pictures among the outputs here."),
    );
  }

  /** @type {(job: Job, listing: Listing, series: Series | undefined, jobs: Job[]) => Child} */
  #figure(job, listing, series, jobs) {
    const { source, view } = this.workspace;
    const file = series && frameAt(series, view.frame)?.file;
    const label = Object.entries(job.params)
      .filter(([name, text]) => jobs.some((other) => other.params[name] !== text))
      .map(([name, text]) => ` ${name}=${text}`)
      .join("");
    return h(
      "figure",
      { key: job.id },
      h("figcaption.clipped", { title: label }, swatch(job.id), `job ${job.id}${label}`),
      file
        ? [
            file.is_remote ? listing.remoteNote(file) : mediaView(source, job.id, file),
            h("p.hint.clipped", {}, file.path),
          ]
        : emptyNote(
            isUnfetched(listing) ? "Its files have not been fetched." : "It has no such file.",
          ),
    );
  }
}

/** @param {Listing} listing */
function isUnfetched(listing) {
  return listing.outputs.value?.fetched === "nothing";
}

/** @param {Listing[]} listings */
function fetchButton(listings) {
  const remote = listings.filter(isUnfetched);
  const isFetching = remote.some((listing) => listing.isFetching);
  const fetchAll = () => Promise.all(remote.map((listing) => listing.fetch({ what: "previews" })));
  return (
    remote.length > 0 &&
    button(isFetching ? "Fetching…" : "Fetch from the platform", fetchAll, { disabled: isFetching })
  );
}
