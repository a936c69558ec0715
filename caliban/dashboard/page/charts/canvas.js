// What all charts that are drawn on a canvas share: a sharp surface, the theme, and a pair of axes.

/** @import { Tick } from "page/charts/scale.js" */

import { clamp } from "page/lib/collections.js";

/**
 * Lengths are in CSS pixels.
 * @typedef {{ text: string, grid: string, background: string, font: string }} Theme
 * @typedef {{ context: CanvasRenderingContext2D, width: number, height: number, theme: Theme }} Surface
 * @typedef {{ ticks: (count: number) => Tick[] }} HasTicks
 */

const PADDING = { top: 8, right: 12, bottom: 22, labelGap: 7 };
const PIXELS_PER_TICK = { x: 80, y: 40 };
const FAR_OUTSIDE = 100; // In lengths of the axis. A canvas drops lines to points much further out.

/** The rectangle within the axes, which turns positions on them into pixels and back. */
export class Frame {
  /** @param {{ left: number, top: number, width: number, height: number }} box */
  constructor({ left, top, width, height }) {
    this.left = left;
    this.top = top;
    this.width = width;
    this.height = height;
  }

  /** @param {number} position */
  x(position) {
    return this.left + clamp(position, -FAR_OUTSIDE, FAR_OUTSIDE) * this.width;
  }

  /** @param {number} position */
  y(position) {
    return this.top + (1 - clamp(position, -FAR_OUTSIDE, FAR_OUTSIDE)) * this.height;
  }

  /** @param {number} pixel */
  positionOfX(pixel) {
    return clamp((pixel - this.left) / this.width, 0, 1);
  }
}

/**
 * The style sheet gives a canvas its theme, through its text, outline and background colours.
 * @param {Element} canvas
 * @returns {Theme}
 */
export function themeOf(canvas) {
  const { color, outlineColor, backgroundColor, fontFamily } = getComputedStyle(canvas);
  return { text: color, grid: outlineColor, background: backgroundColor, font: fontFamily };
}

/**
 * When one of these changes, a canvas must be drawn again.
 * @param {HTMLCanvasElement} canvas
 */
export function appearance(canvas) {
  return [canvas, canvas.clientWidth, canvas.clientHeight, devicePixelRatio, themeOf(canvas).text];
}

/**
 * Clears a canvas, and readies it for drawing.
 * @param {HTMLCanvasElement} canvas
 * @param {{ width: number, height: number, density: number, theme: Theme }} [format]
 * @returns {Surface}
 */
export function surfaceOf(canvas, format) {
  const { width, height, density, theme } = format ?? {
    width: canvas.clientWidth,
    height: canvas.clientHeight,
    density: devicePixelRatio,
    theme: themeOf(canvas),
  };
  canvas.width = Math.round(width * density);
  canvas.height = Math.round(height * density);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(density, density);
  context.font = `11px ${theme.font}`;
  return { context, width, height, theme };
}

/**
 * Draws the grid and the labels of two axes.
 * @param {Surface} surface
 * @param {HasTicks} xAxis
 * @param {HasTicks} yAxis
 */
export function drawAxes({ context, width, height, theme }, xAxis, yAxis) {
  const innerHeight = height - PADDING.top - PADDING.bottom;
  const yTicks = yAxis.ticks(Math.max(2, Math.round(innerHeight / PIXELS_PER_TICK.y)));
  const labelWidth = Math.max(26, ...yTicks.map(({ label }) => context.measureText(label).width));
  const left = Math.ceil(labelWidth) + PADDING.labelGap;
  const frame = new Frame({
    left,
    top: PADDING.top,
    width: width - left - PADDING.right,
    height: innerHeight,
  });

  context.textAlign = "right";
  context.textBaseline = "middle";
  for (const { position, label } of yTicks) {
    context.fillStyle = theme.grid;
    context.fillRect(left, Math.round(frame.y(position)), frame.width, 1);
    context.fillStyle = theme.text;
    context.fillText(label, left - PADDING.labelGap, frame.y(position));
  }

  context.textAlign = "center";
  context.textBaseline = "top";
  let freeFrom = -Infinity;
  for (const { position, label } of xAxis.ticks(
    Math.max(2, Math.round(frame.width / PIXELS_PER_TICK.x)),
  )) {
    context.fillStyle = theme.grid;
    context.fillRect(Math.round(frame.x(position)), frame.top, 1, frame.height);
    const halfWidth = context.measureText(label).width / 2;
    const centre = Math.min(frame.x(position), width - halfWidth);
    if (centre - halfWidth >= freeFrom) {
      context.fillStyle = theme.text;
      context.fillText(label, centre, frame.y(0) + PADDING.labelGap);
      freeFrom = centre + halfWidth + PADDING.labelGap;
    }
  }
  return frame;
}

/** @type {(context: CanvasRenderingContext2D, x: number, y: number, radius: number) => void} */
export function fillCircle(context, x, y, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
}

/**
 * Where the pointer is, within the element that handles the event.
 * @param {MouseEvent} event
 */
export function pointerIn(event) {
  const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}
