// The source of data in an exported report. Python worked out every answer when it was made.

/** @import { ReportContents, Source, Table, TableQuery } from "page/data/types.js" */

import { decodeBase64 } from "page/lib/bytes.js";

/**
 * @param {string} packed Base 64 of gzipped JSON.
 * @returns {Promise<Source>}
 */
export async function reportSource(packed) {
  const compressed = new Blob([decodeBase64(packed)]).stream();
  /** @type {ReportContents} */
  const report = await new Response(compressed.pipeThrough(new DecompressionStream("gzip"))).json();
  return {
    report,
    isWritable: false,
    groups: async () => report.groups,
    changes: async () => ({ version: report.made, notices: [] }),
    table: async (query) => findTable(report.tables, query),
    curves: async ({ metric, axis, smoothing }, requests) => {
      const curves = report.curves[`${axis} ${smoothing} ${metric}`] ?? {};
      return requests.map(
        ({ jobs, is_mean }) => curves[is_mean ? `mean ${jobs}` : `${jobs}`] ?? null,
      );
    },
    job: async (id) => required(report.jobs[id], `the page of job ${id}`),
    log: async ({ job }) => required(report.logs[job], "this log"),
    searchLog: async ({ job }, text) => {
      const { lines } = required(report.logs[job], "this log");
      const matches = lines.filter(([, line]) => line.toLowerCase().includes(text.toLowerCase()));
      return { offsets: matches.map(([offset]) => offset), has_more: false };
    },
    logUrl: () => null,
    outputs: async (job) => required(report.outputs[job], "these outputs"),
    fetchOutputs: async (job) => required(report.outputs[job], "these outputs"),
    preview: async (job, { path }) => required(report.previews[`${job}/${path}`], "this file"),
    fileUrl: (job, { path }) => report.media[`${job}/${path}`] ?? null,
    codeDiff: async (first, second) =>
      required(report.code[`${first.code} ${second.code}`], "the differences of this code"),
    act: () => Promise.reject(new Error("A report cannot change jobs.")),
  };
}

/**
 * @template T
 * @param {T | undefined} value
 * @param {string} subject
 */
function required(value, subject) {
  if (value === undefined) {
    throw new Error(`This report leaves out ${subject}.`);
  }
  return value;
}

/**
 * @param {Table[]} tables
 * @param {TableQuery} query
 * @returns {Table}
 */
function findTable(tables, query) {
  const [base] = tables;
  const metric = query.maximize ?? query.minimize;
  const objective = metric ? { metric, maximize: Boolean(query.maximize) } : base.objective;
  const meanOver = query.mean_over.length > 0 ? query.mean_over : base.mean_over;
  const wanted = meanOver.filter((name) => name !== "none").toSorted();
  const match = tables.find(
    (table) =>
      table.objective?.metric === objective?.metric &&
      table.objective?.maximize === objective?.maximize &&
      JSON.stringify(table.mean_over.toSorted()) === JSON.stringify(wanted),
  );
  const table = required(match, "this ranking");
  return {
    ...table,
    since: null,
    rows: [...base.rows, ...table.rows],
    order: table.order ?? base.order,
  };
}
