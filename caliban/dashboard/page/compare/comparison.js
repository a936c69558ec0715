// Compares jobs side by side: their parameters, metrics, pictures, set-up, packages and code.

/** @import { Job, Row } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { CodeDifferences } from "page/compare/code.js";
import { Gallery } from "page/compare/gallery.js";
import { useJob } from "page/job/page.js";
import { getOrCreate } from "page/lib/collections.js";
import { button, card, emptyNote, swatch } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { digitsToTellApart, number } from "page/lib/format.js";
import { Resource } from "page/lib/resource.js";

const MOST_JOBS = 10;

export class Comparison {
  /** @type {Map<number, Resource<Job>>} */
  #jobs = new Map();

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.gallery = new Gallery(workspace);
    this.code = new CodeDifferences(workspace);
  }

  /** @param {Ranking} ranking */
  view(ranking) {
    const { workspace } = this;
    const { compare } = workspace.view;
    const wanted = compare.length > 0 ? compare : workspace.selected.map(representative);
    if (wanted.length < 2) {
      return emptyNote("Tick two or more jobs in the table to compare them.");
    }
    const resources = wanted.slice(0, MOST_JOBS).map((id) =>
      useJob(
        getOrCreate(this.#jobs, id, () => new Resource()),
        workspace,
        id,
      ),
    );
    const jobs = resources.flatMap(({ value }) => value ?? []);
    const remarks = [
      wanted.length > MOST_JOBS && `These are the first ${MOST_JOBS} of the ${wanted.length} jobs.`,
      compare.length === 0 &&
        ranking.mean_over.length > 0 &&
        "Each group is represented by its best job.",
      ...new Set(resources.map(({ error }) => error?.message)),
    ];
    return h(
      "div.scroller.cards",
      {},
      remarks.map((remark) => remark && h("p.hint", {}, remark)),
      jobs.length > 0 && [
        this.#differences(jobs, ranking),
        this.gallery.view(jobs),
        this.code.view(jobs),
      ],
    );
  }

  /** @type {(jobs: Job[], ranking: Ranking) => Child} */
  #differences(jobs, ranking) {
    const { workspace } = this;
    const headings = jobs.map(({ id }) =>
      h(
        "th",
        { key: id, scope: "col" },
        button([swatch(id), `job ${id}`], () => workspace.openJob(id), { class: "link" }),
      ),
    );
    // Where the table has the job, its values are used, since they follow the chosen ranking.
    const metrics = jobs.map((job) => {
      const cells = ranking.rows.get(String(job.id))?.cells;
      const entries = Object.entries(job.metrics).map(([name, last]) => [
        name,
        cells ? cells[`metric.${name}`] : last,
      ]);
      return Object.fromEntries(entries);
    });
    return card(
      "Differences",
      h(
        "div.wide",
        { tabindex: 0 },
        h(
          "table.data.differences",
          {},
          h("thead", {}, h("tr", {}, h("td"), headings)),
          section(
            "Parameters",
            jobs.map((job) => job.params),
          ),
          section("Metrics", metrics, { keepsEqual: true }),
          section(
            "Cost",
            jobs.map((job) => job.cost),
          ),
          section(
            "Set-up",
            jobs.map((job) => job.setup),
          ),
          section(
            "Packages",
            jobs.map((job) => job.packages),
          ),
        ),
      ),
    );
  }
}

/** @param {Row} row */
function representative(row) {
  return row.setting?.jobs[0] ?? row.id;
}

/**
 * @param {string} title
 * @param {Record<string, string | number | undefined>[]} records One for each job.
 */
function section(title, records, { keepsEqual = false } = {}) {
  const rows = [...new Set(records.flatMap(Object.keys))].flatMap((name) => {
    const values = records.map((record) =>
      Object.hasOwn(record, name) ? record[name] : undefined,
    );
    if (!keepsEqual && new Set(values).size === 1) {
      return [];
    }
    const digits = digitsToTellApart(values);
    const cells = values.map((value) =>
      h("td", {}, value === undefined ? "–" : number(value, digits)),
    );
    return h("tr", { key: name }, h("th", { scope: "row" }, name), cells);
  });
  const sameness = rows.length === 0 && h("span.hint", {}, " no difference");
  const heading = h("tr.section", {}, h("th", { colspan: records.length + 1 }, title, sameness));
  return h("tbody", { "aria-label": title }, heading, rows);
}
