// The colours of data. Each can be seen on both the light and the dark background.

// There is a prime number of them, so that every second or third job has a different one too.
const JOB_COLOURS = [
  "#8a8f3c",
  "#3d7de0",
  "#ee8133",
  "#27a376",
  "#e0485a",
  "#9367d8",
  "#17a9c7",
  "#d9a514",
  "#e063b4",
  "#a26b47",
  "#74b33a",
  "#5b5fd6",
  "#f2917f",
  "#2b8a93",
  "#b8408a",
  "#7fa8e8",
  "#c2571a",
  "#5cc4a4",
  "#b99be3",
];

/** From the worst value to the best. */
const RAMP = [
  [236, 182, 84],
  [86, 184, 150],
  [58, 132, 204],
  [112, 72, 214],
];

export const UNRANKED_COLOUR = "#9aa1ad";
export const RAMP_GRADIENT = `linear-gradient(to right, ${RAMP.map((stop) => `rgb(${stop})`)})`;

/**
 * It depends on nothing but the id, so a job has the same colour in every view and on every day.
 * @param {number} id
 */
export function jobColour(id) {
  return JOB_COLOURS[id % JOB_COLOURS.length];
}

/** @param {number} merit From 0 for the worst to 1 for the best. */
export function rampColour(merit) {
  const place = merit * (RAMP.length - 1);
  const index = Math.min(Math.floor(place), RAMP.length - 2);
  const mix = (/** @type {number} */ from, /** @type {number} */ channel) =>
    Math.round(from + (RAMP[index + 1][channel] - from) * (place - index));
  return `rgb(${RAMP[index].map(mix)})`;
}
