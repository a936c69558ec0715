// The view: everything that the user has chosen. It lives in the URL, after the `#`.

/** @import { Axis } from "page/data/types.js" */

/**
 * A range on a numeric axis of the parallel coordinates, or some values on any other.
 * @typedef {{ column: string, range?: number[], values?: string[] }} Brush
 * @typedef {typeof DEFAULT_VIEW} View
 */

export const DEFAULT_VIEW = {
  // Which jobs there are, and how they are ranked. These mirror the flags of `caliban results`.
  groups: /** @type {number[]} */ ([]),
  where: "",
  rank: "",
  direction: /** @type {"" | "minimize" | "maximize"} */ (""),
  value: /** @type {"" | "best" | "at_best" | "last"} */ (""),
  last: 5,
  mean_over: /** @type {string[]} */ ([]),

  // The table.
  sort: "",
  descending: false,
  shown_columns: /** @type {string[]} */ ([]),
  hidden_columns: /** @type {string[]} */ ([]),
  expanded: /** @type {string[]} */ ([]),
  brushes: /** @type {Brush[]} */ ([]),

  // The selected rows: those that `select` chooses, with `on` and without `off`.
  select: /** @type {"top" | "all" | "none" | "running"} */ ("top"),
  top: 10,
  on: /** @type {string[]} */ ([]),
  off: /** @type {string[]} */ ([]),

  tab: "charts",

  // The charts.
  search: "",
  axis: /** @type {Axis} */ ("step"),
  smoothing: 0,
  log: false,
  other_scale: /** @type {string[]} */ ([]),
  ignore_outliers: false,
  zoom: /** @type {number[]} */ ([]),
  collapsed: /** @type {string[]} */ ([]),
  full_screen: "",

  // The scatter plot.
  x: "",
  y: "",

  // A job's page, and the comparison.
  job: 0,
  part: "overview",
  replica: "",
  file: "",
  frame: -1,
  compare: /** @type {number[]} */ ([]),
  diff: 0,
};

const isNumber = Number.isFinite;
const isText = (/** @type {unknown} */ item) => typeof item === "string";
const isBrush = (/** @type {Brush | null} */ item) =>
  isText(item?.column) && (Array.isArray(item?.range) || Array.isArray(item?.values));

/** @type {Record<string, (item: any) => boolean>} The lists that hold something other than text. */
const ITEM_CHECKS = { groups: isNumber, zoom: isNumber, compare: isNumber, brushes: isBrush };

/**
 * A value that cannot be read, as in a URL that was cut short, takes its default.
 * @param {string} hash
 * @returns {View}
 */
export function parseView(hash) {
  const parameters = new URLSearchParams(hash.slice(1));
  const entries = Object.entries(DEFAULT_VIEW).map(([name, fallback]) => {
    const texts = parameters.getAll(name);
    if (Array.isArray(fallback)) {
      return [name, name in ITEM_CHECKS ? texts.map(parseJson).filter(ITEM_CHECKS[name]) : texts];
    }
    const value = isText(fallback) ? texts[0] : parseJson(texts[0]);
    return [name, typeof value === typeof fallback ? value : fallback];
  });
  return Object.fromEntries(entries);
}

/**
 * Only what differs from the default is written.
 * @param {View} view
 */
export function formatView(view) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(view)) {
    if (value !== Reflect.get(DEFAULT_VIEW, name)) {
      for (const item of [value].flat()) {
        parameters.append(name, typeof item === "string" ? item : JSON.stringify(item));
      }
    }
  }
  return `#${parameters}`;
}

/** @param {string} text */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
