// Works out the scales on which some curves are drawn, and what to say about points that cannot be.

/** @import { Curve } from "page/charts/curves.js" */
/** @import { Scale } from "page/charts/scale.js" */
/** @import { Axis, Row } from "page/data/types.js" */

import { extent, linearScale, logScale } from "page/charts/scale.js";

/**
 * @typedef {{ row: Row, curve: Curve, unsmoothed: Curve | null }} Line
 * @typedef {{ axis: Axis, zoom: number[], log: boolean, ignoreOutliers: boolean }} SceneOptions
 * @typedef {{ lines: Line[], x: Scale, y: Scale, notes: string[] }} Scene
 */

const MARGIN = 0.04;
// Values count as outliers beyond these quantiles, by this share of the distance between the two.
const OUTLIERS = { low: 0.05, high: 0.95, allowance: 0.25 };

/**
 * @param {Line[]} lines At least one must have a point.
 * @param {SceneOptions} options
 * @returns {Scene}
 */
export function buildScene(lines, { axis, zoom, log, ignoreOutliers }) {
  const curves = lines.map((line) => line.curve);
  const xRange =
    zoom.length === 2 ? zoom : (extent(curves.flatMap(({ x }) => extent(x) ?? [])) ?? [0, 1]);
  const x = linearScale(xRange, { unit: xUnit(axis, xRange) });

  const notes = [];
  const values = curves.flatMap((curve) => valuesWithin(curve, xRange));
  const finite = values.filter(Number.isFinite);
  if (finite.length < values.length) {
    notes.push("A cross marks a value that is not finite.");
  }
  const positive = log ? finite.filter((value) => value > 0) : [];
  const isLog = positive.length > 0;
  if (log && positive.length < finite.length) {
    notes.push(
      isLog
        ? "A log scale cannot show the values of 0 or less."
        : "No value is above 0, so the scale is linear.",
    );
  }

  const bandEdges = curves
    .flatMap((curve) => bandWithin(curve, xRange))
    .filter((edge) => !isLog || edge > 0);
  const drawn = (isLog ? positive : finite).concat(bandEdges);
  const yRange = (ignoreOutliers ? rangeWithoutOutliers(drawn, isLog) : extent(drawn)) ?? [0, 1];
  const y = (isLog ? logScale : linearScale)(yRange, { margin: MARGIN });
  return { lines, x, y, notes };
}

/** @type {(axis: Axis, range: number[]) => "seconds" | "whole" | undefined} */
function xUnit(axis, [low, high]) {
  if (axis === "time") {
    return "seconds";
  }
  return high - low >= 2 || high === low ? "whole" : undefined;
}

/**
 * A zoom may fall between two points, and then its line is drawn from the neighbours.
 * @type {(curve: Curve, range: number[]) => number[]}
 */
function indicesWithin({ x }, [low, high]) {
  const indices = [];
  for (let index = 0; index < x.length; index++) {
    if ((x[index + 1] ?? x[index]) >= low && (x[index - 1] ?? x[index]) <= high) {
      indices.push(index);
    }
  }
  const inside = indices.filter((index) => low <= x[index] && x[index] <= high);
  return inside.length > 1 ? inside : indices;
}

/** @type {(curve: Curve, range: number[]) => number[]} */
function valuesWithin(curve, range) {
  return indicesWithin(curve, range).map((index) => curve.y[index]);
}

/** @type {(curve: Curve, range: number[]) => number[]} */
function bandWithin(curve, range) {
  const { y, deviation } = curve;
  if (!deviation) {
    return [];
  }
  return indicesWithin(curve, range)
    .flatMap((index) => [y[index] - deviation[index], y[index] + deviation[index]])
    .filter(Number.isFinite);
}

/** @type {(values: number[], isLog: boolean) => number[] | null} */
function rangeWithoutOutliers(values, isLog) {
  const measure = isLog ? Math.log10 : Number;
  const sorted = Float64Array.from(values, measure).sort();
  const low = sorted[Math.ceil(OUTLIERS.low * (sorted.length - 1))];
  const high = sorted[Math.floor(OUTLIERS.high * (sorted.length - 1))];
  const allowance = (high - low) * OUTLIERS.allowance;
  const usual = values.filter(
    (value) => low - allowance <= measure(value) && measure(value) <= high + allowance,
  );
  return extent(usual) ?? extent(values);
}
