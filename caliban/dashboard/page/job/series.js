// Files whose names differ only in a number, such as `sample_10.png`, are the frames of one series.

/** @import { OutputFile } from "page/data/types.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { getOrCreate } from "page/lib/collections.js";
import { withValue } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { compareNaturally } from "page/lib/format.js";

/**
 * A file on its own is a series of one frame, which has no number.
 * @typedef {{ number: number | null, file: OutputFile }} Frame
 * @typedef {{ name: string, kind: OutputFile["kind"], frames: Frame[] }} Series
 */

const MEDIA = ["picture", "video", "audio"];

/** @type {(series: Series) => boolean} */
export const isMedia = (series) => MEDIA.includes(series.kind);

/**
 * @param {OutputFile[]} files
 * @returns {Series[]} Pictures, video and sound come first, and files of no known kind last.
 */
export function groupIntoSeries(files) {
  const candidates = files.map((file) => ({
    file,
    patterns: MEDIA.includes(file.kind) ? patternsOf(file.path) : [],
  }));
  /** @type {Map<string, number>} */
  const uses = new Map();
  for (const { name } of candidates.flatMap(({ patterns }) => patterns)) {
    uses.set(name, (uses.get(name) ?? 0) + 1);
  }
  /** @type {Map<string, Series>} */
  const series = new Map();
  for (const { file, patterns } of candidates) {
    // In `epoch3_sample1.png`, the first number that varies is the likeliest to count time.
    const varying = patterns.find(({ name }) => Number(uses.get(name)) > 1);
    const { name, number } = varying ?? patterns[0] ?? { name: file.path, number: null };
    getOrCreate(series, name, () => ({ name, kind: file.kind, frames: [] })).frames.push({
      number,
      file,
    });
  }
  for (const { frames } of series.values()) {
    frames.sort((first, second) => Number(first.number) - Number(second.number));
  }
  const tier = (/** @type {Series} */ each) => (isMedia(each) ? 0 : each.kind === "other" ? 2 : 1);
  return [...series.values()].sort(
    (first, second) => tier(first) - tier(second) || compareNaturally(first.name, second.name),
  );
}

/**
 * For each number in a path before its suffix, the path with `#` in its place.
 * @param {string} path
 */
function patternsOf(path) {
  const numbers = [...path.slice(0, path.lastIndexOf(".")).matchAll(/\d+/g)];
  return numbers.map(({ 0: digits, index }) => ({
    name: `${path.slice(0, index)}#${path.slice(index + digits.length)}`,
    number: Number(digits),
  }));
}

/**
 * The latest frame up to this number, or the last if the number is -1.
 * @param {Series} series
 * @param {number} number
 */
export function frameAt({ frames }, number) {
  return frames.findLast((frame) => number < 0 || frame.number === null || frame.number <= number);
}

/**
 * One slider for the frames of all these series.
 * @param {Workspace} workspace
 * @param {Series[]} series
 */
export function frameSlider(workspace, series) {
  const frames = series.flatMap((each) => each.frames);
  const numbers = [...new Set(frames.flatMap(({ number }) => number ?? []))].sort((a, b) => a - b);
  if (numbers.length < 2) {
    return null;
  }
  const { frame } = workspace.view;
  const index = Math.max(
    0,
    numbers.findLastIndex((number) => frame < 0 || number <= frame),
  );
  // At its end, the slider follows the newest frame of a running job.
  const oninput = withValue((text) =>
    workspace.adjust({ frame: Number(text) === numbers.length - 1 ? -1 : numbers[Number(text)] }),
  );
  return h(
    "label.slider.frames",
    {},
    h("input", {
      type: "range",
      "aria-label": "Frame",
      "aria-valuetext": numbers[index],
      max: numbers.length - 1,
      value: String(index),
      oninput,
    }),
    h("output", {}, numbers[index]),
  );
}
