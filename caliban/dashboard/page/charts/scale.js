// Scales, which place numbers along an axis and choose its ticks.

import { digitsToTellApart, duration, number } from "page/lib/format.js";

/**
 * A position runs from 0 at the start of the axis to 1 at its end.
 * @typedef {{ position: number, label: string, title?: string }} Tick
 * @typedef {object} Scale
 * @property {(value: number) => number} position
 * @property {(position: number) => number} value
 * @property {(count: number) => Tick[]} ticks About that many.
 */

const SECONDS_PER_TICK = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200,
];
const LOGARITHMIC_MULTIPLES = [[1, 2, 5], [1, 3], [1]];

/**
 * @param {number[]} range
 * @param {{ margin?: number, unit?: "whole" | "seconds" }} [options] The margin is a share of the
 *   axis that stays free at either end.
 * @returns {Scale}
 */
export function linearScale(range, { margin = 0, unit } = {}) {
  const [low, high] = widened(range);
  // Halves are used throughout, since the distance between two huge numbers would overflow.
  const halfSpan = high / 2 - low / 2;
  const used = 1 - 2 * margin;
  const position = (/** @type {number} */ value) =>
    margin + (used * (value / 2 - low / 2)) / halfSpan;
  const value = (/** @type {number} */ place) =>
    2 * (low / 2 + ((place - margin) / used) * halfSpan);
  const ticks = (/** @type {number} */ count) => {
    const step = tickStep((halfSpan / count) * 2, unit);
    const first = Math.ceil(low / step) - 1;
    const values = Array.from({ length: 2 * count + 4 }, (_, index) => (first + index) * step);
    return labelled(values, position, unit === "seconds" ? duration : undefined);
  };
  return { position, value, ticks };
}

/**
 * @param {number[]} range Both ends must be above 0.
 * @param {{ margin?: number }} [options]
 * @returns {Scale}
 */
export function logScale(range, options) {
  const exponents = linearScale(range.map(Math.log10), { ...options, unit: "whole" });
  const position = (/** @type {number} */ value) => exponents.position(Math.log10(value));
  const value = (/** @type {number} */ place) => 10 ** exponents.value(place);
  const ticks = (/** @type {number} */ count) => {
    const [low, high] = [exponents.value(0), exponents.value(1)];
    if (high - low < 1) {
      const even = linearScale([value(0), value(1)]);
      return even
        .ticks(count)
        .map((tick) => ({ ...tick, position: position(even.value(tick.position)) }));
    }
    const stride = Math.ceil((high - low) / count);
    const first = Math.floor(low / stride);
    const powers = Array.from(
      { length: count + 2 },
      (_, index) => 10 ** ((first + index) * stride),
    );
    const multiples = LOGARITHMIC_MULTIPLES.find(
      ({ length }) => length * (high - low) <= count + 1,
    ) ?? [1];
    return labelled(
      powers.flatMap((power) => multiples.map((multiple) => multiple * power)),
      position,
    );
  };
  return { position, value, ticks };
}

/**
 * The least and the greatest of the values. It is null if there are none.
 * @param {Iterable<number>} values
 */
export function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return low <= high ? [low, high] : null;
}

/** @param {number[]} range */
function widened([low, high]) {
  if (low < high) {
    return [low, high];
  }
  const room = Math.abs(low) / 10 || 1;
  return [low - room, low + room];
}

/**
 * @param {number} roughStep
 * @param {"whole" | "seconds"} [unit]
 */
function tickStep(roughStep, unit) {
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * ([1, 2, 5].find((multiple) => multiple * power * 1.4 >= roughStep) ?? 10);
  if (unit === "seconds" && step > 1) {
    const days = Math.ceil(roughStep / 86400);
    return SECONDS_PER_TICK.find((seconds) => seconds >= roughStep) ?? 86400 * days;
  }
  return unit === "whole" ? Math.max(step, 1) : step;
}

/**
 * @param {number[]} candidates
 * @param {(value: number) => number} position
 * @param {(value: number) => string} [format]
 * @returns {Tick[]}
 */
function labelled(candidates, position, format) {
  const tolerance = 1e-9;
  const values = candidates.filter((value) => Math.abs(position(value) - 0.5) <= 0.5 + tolerance);
  const digits = digitsToTellApart(values);
  const label = format ?? ((/** @type {number} */ value) => compact(value, digits));
  return values.map((value) => ({ position: position(value), label: label(value) }));
}

/** @type {(value: number, digits: number) => string} */
function compact(value, digits) {
  const size = Math.abs(value);
  if (size >= 1e6 && size < 1e9) {
    return `${number(value / 1e6, digits)}M`;
  }
  return size >= 1e4 && size < 1e6 ? `${number(value / 1e3, digits)}k` : number(value, digits);
}
