// Loads a chart's curves, asking only for those that have changed, and only for their new points.

/** @import { CurveOptions, EncodedCurve, Row, Source } from "page/data/types.js" */

import { decodeBase64 } from "page/lib/bytes.js";
import { Resource } from "page/lib/resource.js";

/**
 * @typedef {object} Curve
 * @property {Float64Array} x
 * @property {Float64Array} y
 * @property {Float64Array | null} deviation It is null unless the curve is a mean.
 * @property {Float64Array | null} n
 * @property {number[]} restarts
 * @property {number | null} ownStart Points before this x are those of the job's parent.
 * @property {string} cursor
 *
 * @typedef {{ signature: string, curve: Curve | null }} Entry
 * @typedef {{ options: string, entries: Map<string, Entry> }} CurveSet The entries are by row key.
 */

/** @type {(row: Row) => number[]} */
const chartedJobs = (row) => row.setting?.charted ?? [row.id];

/** @type {(row: Row) => string} */
const signatureOf = (row) => `${row.key} ${chartedJobs(row)} ${row.revision}`;

export class CurveLoader {
  /** @type {Resource<CurveSet>} */
  #resource = new Resource();

  get error() {
    return this.#resource.error;
  }

  get isLoading() {
    return this.#resource.isLoading;
  }

  /**
   * The curves so far. While others load, those of another zoom or smoothing may stand in, but
   * never those of another metric or axis, and none once loading has failed.
   * @param {{ source: Source, reconnections: number }} connection
   * @param {CurveOptions} options
   * @param {Row[]} rows
   */
  use({ source, reconnections }, options, rows) {
    const revision = [options, rows.map(signatureOf), reconnections];
    const { value, error } = this.#resource.use(
      [options.metric, options.axis],
      revision,
      (previous) => loadCurves(source, options, rows, previous),
    );
    return error && value?.options !== JSON.stringify(options) ? null : value;
  }
}

/**
 * @param {Source} source
 * @param {CurveOptions} options
 * @param {Row[]} rows
 * @param {CurveSet | null} previous
 * @returns {Promise<CurveSet>}
 */
export async function loadCurves(source, options, rows, previous) {
  const optionsText = JSON.stringify(options);
  const known = previous?.options === optionsText ? previous.entries : new Map();
  /** @type {Map<string, Entry>} */
  const entries = new Map(rows.map((row) => [row.key, known.get(row.key)]));
  const changed = rows.filter((row) => entries.get(row.key)?.signature !== signatureOf(row));
  const requests = changed.map((row) => ({
    jobs: chartedJobs(row),
    is_mean: row.setting !== null,
    cursor: entries.get(row.key)?.curve?.cursor ?? null,
  }));
  const answers = requests.length > 0 ? await source.curves(options, requests) : [];
  changed.forEach((row, index) => {
    const answer = answers[index];
    const curve = answer && decode(answer, row.setting !== null, entries.get(row.key)?.curve);
    entries.set(row.key, { signature: signatureOf(row), curve });
  });
  return { options: optionsText, entries };
}

/**
 * @param {EncodedCurve} encoded
 * @param {boolean} isMean
 * @param {Curve | null | undefined} earlier
 * @returns {Curve}
 */
function decode({ kept, cursor, points, restarts, own_start }, isMean, earlier) {
  const numbers = new Float64Array(decodeBase64(points).buffer);
  const perPoint = isMean ? 4 : 2;
  /** @type {(offset: number, old: Float64Array | null | undefined) => Float64Array} */
  const column = (offset, old) => {
    const values = new Float64Array(kept + numbers.length / perPoint);
    values.set(old?.subarray(0, kept) ?? []);
    for (let index = kept; index < values.length; index++) {
      values[index] = numbers[(index - kept) * perPoint + offset];
    }
    return values;
  };
  return {
    x: column(0, earlier?.x),
    y: column(1, earlier?.y),
    deviation: isMean ? column(2, earlier?.deviation) : null,
    n: isMean ? column(3, earlier?.n) : null,
    restarts,
    ownStart: own_start,
    cursor,
  };
}

/**
 * The index of the point whose x is nearest.
 * @param {Curve} curve
 * @param {number} x
 */
export function nearestIndex(curve, x) {
  let nearest = 0;
  for (let index = 1; index < curve.x.length; index++) {
    if (Math.abs(curve.x[index] - x) < Math.abs(curve.x[nearest] - x)) {
      nearest = index;
    }
  }
  return nearest;
}
