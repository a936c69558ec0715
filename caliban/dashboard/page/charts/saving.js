// Saves a chart, as a picture or as a table of its points.

/** @import { Theme } from "page/charts/canvas.js" */
/** @import { CurveSet } from "page/charts/curves.js" */
/** @import { Scene } from "page/charts/scene.js" */
/** @import { CurveOptions, Row } from "page/data/types.js" */

import { surfaceOf } from "page/charts/canvas.js";
import { drawScene } from "page/charts/draw-scene.js";
import { download } from "page/lib/bytes.js";
import { jobColour } from "page/lib/colours.js";
import { nameOf } from "page/state/rows.js";

const PICTURE = {
  width: 900,
  chartHeight: 440,
  margin: 24,
  titleHeight: 32,
  lineHeight: 18,
  density: 2,
};

/**
 * @param {CurveOptions} options
 * @param {Scene} scene
 * @param {Theme} theme
 */
export function savePicture({ metric, axis, smoothing }, scene, theme) {
  const { width, chartHeight, margin, titleHeight, lineHeight, density } = PICTURE;
  const legendTop = titleHeight + chartHeight + lineHeight;
  const height = legendTop + lineHeight * (scene.lines.length + scene.notes.length) + 2 * margin;
  const canvas = document.createElement("canvas");
  const surface = surfaceOf(canvas, { width, height, density, theme });
  const { context } = surface;
  const innerWidth = width - 2 * margin;
  context.fillStyle = theme.background;
  context.fillRect(0, 0, width, height);

  context.translate(margin, margin + titleHeight);
  drawScene({ ...surface, width: innerWidth, height: chartHeight }, scene, "");
  context.translate(0, -titleHeight);

  context.textAlign = "left";
  context.textBaseline = "middle";
  context.font = `12px ${theme.font}`;
  scene.lines.forEach(({ row }, index) => {
    const y = legendTop + index * lineHeight;
    context.fillStyle = jobColour(row.id);
    context.fillRect(0, y - 1.5, lineHeight, 3);
    context.fillStyle = theme.text;
    context.fillText(nameOf(row), 1.5 * lineHeight, y, innerWidth - 1.5 * lineHeight);
  });
  scene.notes.forEach((note, index) => {
    context.fillText(note, 0, legendTop + (scene.lines.length + index) * lineHeight);
  });
  context.font = `600 16px ${theme.font}`;
  const title = `${metric} by ${axis}${smoothing ? `, smoothed by ${smoothing}` : ""}`;
  context.fillText(title, 0, titleHeight / 3, innerWidth);
  canvas.toBlob((blob) => blob && download(blob, `${metric}.png`));
}

/**
 * @param {CurveOptions} options
 * @param {Row[]} rows
 * @param {CurveSet} curves
 */
export function saveTable({ metric, axis, smoothing }, rows, curves) {
  const valueTitle = smoothing ? `${metric} (smoothed by ${smoothing})` : metric;
  const hasMeans = rows.some((row) => row.setting);
  const titles = hasMeans
    ? ["jobs", "parameters", axis, valueTitle, "std", "n"]
    : ["job", "parameters", axis, valueTitle];
  const parts = rows.map((row) => {
    const curve = curves.entries.get(row.key)?.curve;
    const start = `${row.setting?.charted.join(" ") ?? row.id},${quoted(row.label)}`;
    const lines = Array.from(curve?.x ?? [], (x, index) => {
      // A parent's points are drawn with its child's, but they are not the child's.
      if (!curve || x < (curve.ownStart ?? -Infinity)) {
        return "";
      }
      const spread =
        curve.n && curve.deviation
          ? `,${curve.n[index] > 1 ? curve.deviation[index] : ""},${curve.n[index]}`
          : "";
      return `${start},${x},${curve.y[index]}${spread}\n`;
    });
    return lines.join("");
  });
  download(new Blob([`${titles.map(quoted)}\n`, ...parts], { type: "text/csv" }), `${metric}.csv`);
}

/**
 * A spreadsheet would run text that starts like a formula, so that gets an apostrophe.
 * @param {string} text
 */
function quoted(text) {
  const safe = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
