// Draws curves with their bands and marks, on the screen or for a picture.

/** @import { Frame, Surface } from "page/charts/canvas.js" */
/** @import { Curve } from "page/charts/curves.js" */
/** @import { Line, Scene } from "page/charts/scene.js" */

import { drawAxes, fillCircle } from "page/charts/canvas.js";
import { nearestIndex } from "page/charts/curves.js";
import { jobColour } from "page/lib/colours.js";

const OPACITY = { faded: 0.2, unsmoothed: 0.2, band: 0.16, parent: 0.6 };
const LINE_WIDTH = { dense: 1, usual: 1.6, highlighted: 2.4 };
const DASHES = [4, 3];
const MARK_RADIUS = 3.5;

/**
 * @param {Surface} surface
 * @param {Scene} scene
 * @param {string} highlighted The key of the row to bring to the front.
 */
export function drawScene(surface, scene, highlighted) {
  const { context } = surface;
  const frame = drawAxes(surface, scene.x, scene.y);
  context.save();
  context.beginPath();
  context.rect(frame.left - MARK_RADIUS, frame.top, frame.width + 2 * MARK_RADIUS, frame.height);
  context.clip();

  const painter = new LinePainter(surface, frame, scene);
  const front = scene.lines.find((line) => line.row.key === highlighted);
  // The first line is the best job's, so it is drawn last.
  for (const line of scene.lines.toReversed()) {
    if (line !== front) {
      painter.draw(line, front ? OPACITY.faded : 1, false);
    }
  }
  if (front) {
    painter.draw(front, 1, true);
  }
  context.restore();
  return frame;
}

class LinePainter {
  /**
   * @param {Surface} surface
   * @param {Frame} frame
   * @param {Scene} scene
   */
  constructor({ context, theme }, frame, scene) {
    this.context = context;
    this.theme = theme;
    this.frame = frame;
    this.x = (/** @type {number} */ value) => frame.x(scene.x.position(value));
    /** It is NaN for a value that has no place on the scale. */
    this.y = (/** @type {number} */ value) => {
      const position = scene.y.position(value);
      return Number.isFinite(position) ? frame.y(position) : Number.NaN;
    };
  }

  /** @type {(line: Line, opacity: number, isHighlighted: boolean) => void} */
  draw({ row, curve, unsmoothed }, opacity, isHighlighted) {
    const { context } = this;
    context.strokeStyle = jobColour(row.id);
    context.fillStyle = jobColour(row.id);
    context.lineJoin = "bevel";
    context.lineWidth = LINE_WIDTH.dense;
    if (unsmoothed) {
      context.globalAlpha = opacity * OPACITY.unsmoothed;
      this.#stroke(unsmoothed, 0, unsmoothed.x.length);
    }
    context.globalAlpha = opacity * OPACITY.band;
    this.#fillBand(curve);

    // Wide lines take many times longer to draw, and would only blur a curve with a point per pixel.
    const width = curve.x.length > this.frame.width ? LINE_WIDTH.dense : LINE_WIDTH.usual;
    context.lineWidth = isHighlighted ? LINE_WIDTH.highlighted : width;
    const firstOwn = curve.ownStart === null ? 0 : nearestIndex(curve, curve.ownStart);
    if (firstOwn > 0) {
      context.globalAlpha = opacity * OPACITY.parent;
      context.setLineDash(DASHES);
      this.#stroke(curve, 0, firstOwn + 1);
      context.setLineDash([]);
    }
    context.globalAlpha = opacity;
    this.#stroke(curve, firstOwn, curve.x.length);
    this.#mark(curve);
  }

  /**
   * A value that cannot be drawn leaves a gap, and a point with no neighbour becomes a dot.
   * @type {(curve: Curve, start: number, stop: number) => void}
   */
  #stroke(curve, start, stop) {
    const { context } = this;
    const path = new Path2D();
    let runLength = 0;
    for (let index = start; index <= stop; index++) {
      const y = index < stop ? this.y(curve.y[index]) : Number.NaN;
      if (Number.isNaN(y)) {
        if (runLength === 1) {
          fillCircle(
            context,
            this.x(curve.x[index - 1]),
            this.y(curve.y[index - 1]),
            MARK_RADIUS - 1,
          );
        }
        runLength = 0;
      } else if (runLength++ === 0) {
        path.moveTo(this.x(curve.x[index]), y);
      } else {
        path.lineTo(this.x(curve.x[index]), y);
      }
    }
    context.stroke(path);
  }

  /** @param {Curve} curve */
  #fillBand({ x, y, deviation }) {
    if (!deviation) {
      return;
    }
    const indices = [...x.keys()].filter((index) => !Number.isNaN(this.y(y[index])));
    /** @type {(index: number, sign: number) => void} */
    const addEdge = (index, sign) => {
      const edge = this.y(y[index] + sign * (deviation[index] || 0));
      this.context.lineTo(this.x(x[index]), Number.isNaN(edge) ? this.frame.y(0) : edge);
    };
    this.context.beginPath();
    for (const index of indices) {
      addEdge(index, 1);
    }
    for (const index of indices.toReversed()) {
      addEdge(index, -1);
    }
    this.context.fill();
  }

  /** @param {Curve} curve */
  #mark(curve) {
    const { context } = this;
    context.lineWidth = LINE_WIDTH.usual;
    const heightAt = (/** @type {number} */ x) => this.y(curve.y[nearestIndex(curve, x)]);
    if (curve.ownStart !== null) {
      fillCircle(context, this.x(curve.ownStart), heightAt(curve.ownStart), MARK_RADIUS);
    }
    context.fillStyle = this.theme.background;
    for (const restart of curve.restarts) {
      fillCircle(context, this.x(restart), heightAt(restart), MARK_RADIUS);
      context.stroke();
    }
    curve.y.forEach((value, index) => {
      const startsGap =
        !Number.isFinite(value) && (index === 0 || Number.isFinite(curve.y[index - 1]));
      if (startsGap) {
        this.#cross(this.x(curve.x[index]), this.frame.top + 2 * MARK_RADIUS);
      }
    });
  }

  /** @type {(x: number, y: number) => void} */
  #cross(x, y) {
    const { context } = this;
    context.beginPath();
    for (const slope of [1, -1]) {
      context.moveTo(x - MARK_RADIUS, y - slope * MARK_RADIUS);
      context.lineTo(x + MARK_RADIUS, y + slope * MARK_RADIUS);
    }
    context.stroke();
  }
}
