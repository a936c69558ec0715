// The live source of data: the routes of `caliban dashboard`.

/** @import { Source } from "page/data/types.js" */

const OFFLINE = "The dashboard has stopped. Start it again with caliban dashboard.";
const RESTARTED = "The dashboard was restarted. Open the new URL that it printed.";
const FORBIDDEN = 403;

/** The server cannot be reached, or it no longer accepts this page's token. */
export class ConnectionError extends Error {}

/**
 * @param {string} route
 * @param {object} [query] A list repeats its name. Empty values are left out.
 */
function url(route, query = {}) {
  const token = new URLSearchParams(location.search).get("token") ?? "";
  const parameters = new URLSearchParams({ token });
  for (const [name, value] of Object.entries(query)) {
    for (const item of [value].flat()) {
      if (item !== undefined && item !== null && item !== "") {
        parameters.append(name, String(item));
      }
    }
  }
  return `api/v2/${route}?${parameters}`;
}

/**
 * @param {string} address
 * @param {RequestInit} [options]
 */
async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new ConnectionError(OFFLINE);
  });
  if (response.status === FORBIDDEN) {
    throw new ConnectionError(RESTARTED);
  }
  const body = await response.json();
  if (!response.ok) {
    throw new Error(body.error);
  }
  return body;
}

/** @type {(route: string, query?: object) => Promise<any>} */
const get = (route, query) => request(url(route, query));

/** @type {(route: string, body: object) => Promise<any>} */
const post = (route, body) =>
  request(url(route), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/**
 * @param {boolean} isWritable
 * @returns {Source}
 */
export function serverSource(isWritable) {
  return {
    report: null,
    isWritable,
    groups: () => get("groups"),
    changes: (groups) => get("changes", { groups }),
    table: (query, since) => get("table", { ...query, since }),
    curves: (options, curves) => post("curves", { ...options, curves }),
    job: (id) => get(`jobs/${id}`),
    log: ({ job, replica }, place) => get(`jobs/${job}/log`, { replica, ...place }),
    searchLog: ({ job, replica }, text) => get(`jobs/${job}/log/matches`, { replica, text }),
    logUrl: ({ job, replica }) => url(`jobs/${job}/log/file`, { replica }),
    outputs: (job) => get(`jobs/${job}/outputs`),
    fetchOutputs: (job, { what, ...body }) => post(`jobs/${job}/outputs/fetch/${what}`, body),
    preview: (job, { path }) => get(`jobs/${job}/outputs/preview`, { path }),
    // The time is there only to make the browser load a file again after it has changed.
    fileUrl: (job, { path, modified }) => url(`jobs/${job}/outputs/file`, { path, modified }),
    codeDiff: (first, second) => get(`jobs/${first.id}/diff/${second.id}`),
    act: ({ name, ...action }) => post(`actions/${name}`, action),
  };
}
