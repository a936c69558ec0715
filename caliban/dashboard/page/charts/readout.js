// The values under the cursor: dots on the curves, and a tooltip that names each job.

/** @import { Frame } from "page/charts/canvas.js" */
/** @import { Line, Scene } from "page/charts/scene.js" */
/** @import { Axis } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */

import { nearestIndex } from "page/charts/curves.js";
import { clamp, least } from "page/lib/collections.js";
import { jobColour } from "page/lib/colours.js";
import { swatch } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { digitsToTellApart, duration, number } from "page/lib/format.js";
import { nameOf } from "page/state/rows.js";

/** @typedef {{ line: Line, index: number, x: number, y: number }} Reading */

const MOST_LISTED = 12;
const TOOLTIP_GAP = 14;

/**
 * Each curve's point that is nearest to the cursor, highest first.
 * @param {Scene} scene
 * @param {number} cursor
 * @returns {Reading[]}
 */
export function readingsAt(scene, cursor) {
  const readings = scene.lines.map((line) => {
    const index = nearestIndex(line.curve, cursor);
    return { line, index, x: line.curve.x[index], y: line.curve.y[index] };
  });
  return readings.sort((first, second) => second.y - first.y || 0);
}

/**
 * @param {Reading[]} readings
 * @param {{ scene: Scene, frame: Frame, cursor: number }} chart
 */
export function cursorMarks(readings, { scene, frame, cursor }) {
  const isInside = (/** @type {number} */ position) => position >= 0 && position <= 1;
  const dots = readings.slice(0, MOST_LISTED).map(({ line, x, y }) => {
    const [across, up] = [scene.x.position(x), scene.y.position(y)];
    const style = `left: ${frame.x(across)}px; top: ${frame.y(up)}px; background: ${jobColour(line.row.id)}`;
    return isInside(across) && isInside(up) && h("span.dot", { style });
  });
  const position = scene.x.position(cursor);
  const style = `left: ${frame.x(position)}px; top: ${frame.top}px; height: ${frame.height}px`;
  return isInside(position) && [h("span.cursor", { style }), dots];
}

/**
 * @param {Reading[]} readings
 * @param {{ axis: Axis, cursor: number, highlighted: string }} options
 */
export function readout(readings, { axis, cursor, highlighted }) {
  const place = (/** @type {number} */ x) => (axis === "time" ? duration(x) : number(x, 6));
  const nearestX = least(readings, ({ x }) => Math.abs(x - cursor))?.x ?? cursor;
  const centre = readings.findIndex(({ line }) => line.row.key === highlighted);
  const first = clamp(centre - MOST_LISTED / 2, 0, Math.max(0, readings.length - MOST_LISTED));
  const listed = readings.slice(first, first + MOST_LISTED);
  const digits = digitsToTellApart(listed.map(({ y }) => y));
  const rows = listed.map((reading) => {
    const { line, index, x, y } = reading;
    const deviation = line.curve.deviation?.[index];
    const remarks = [...remarksOn(reading), x !== nearestX && `at ${place(x)}`];
    return h(
      "div.reading",
      { class: line.row.key === highlighted && "highlighted" },
      swatch(line.row.id),
      h("span.numeric", {}, number(y, digits), deviation ? ` ± ${number(deviation, 2)}` : ""),
      h("span.clipped", {}, nameOf(line.row)),
      h("span.hint", {}, remarks.filter(Boolean).join(", ")),
    );
  });
  const others = readings.length - listed.length;
  return [
    h("h4", {}, `${axis} ${place(nearestX)}`),
    h("div.readings", {}, rows),
    others > 0 && h("p.hint", {}, `and ${others} more`),
  ];
}

/** @param {Reading} reading */
function remarksOn({ line: { row, curve }, index, x }) {
  const n = curve.n?.[index];
  return [
    n !== row.setting?.charted.length && `n=${n} here`,
    curve.ownStart !== null && x < curve.ownStart && "its parent's",
    curve.restarts.some((restart) => nearestIndex(curve, restart) === index) && "restarted",
  ];
}

/**
 * A tooltip beside a point of its parent element, on the side where the window has room.
 * @param {{ x: number, y: number }} point
 * @param {Child} content
 */
export function tooltip(point, content) {
  const onrender = (/** @type {HTMLElement} */ element) => {
    const parent = /** @type {Element} */ (element.parentElement).getBoundingClientRect();
    const right = parent.left + point.x + TOOLTIP_GAP;
    const left = right - element.offsetWidth - 2 * TOOLTIP_GAP;
    const top = parent.top + point.y + TOOLTIP_GAP;
    element.style.left = `${right + element.offsetWidth < innerWidth ? right : Math.max(0, left)}px`;
    element.style.top = `${clamp(top, 0, innerHeight - element.offsetHeight)}px`;
  };
  return h("div.tooltip", { role: "tooltip", "aria-live": "polite", onrender }, content);
}
