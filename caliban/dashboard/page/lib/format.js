// Numbers and names as text.

/** @import { Cell } from "page/data/types.js" */

const USUAL_DIGITS = 4;
const MOST_DIGITS = 12;

/**
 * @param {Cell} value
 * @param {number} [digits] How many are significant.
 */
export function number(value, digits = USUAL_DIGITS) {
  if (typeof value === "string" || !Number.isFinite(value)) {
    return String(value);
  }
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  const wholeDigits = Math.trunc(size).toString().length;
  return String(Number(value.toPrecision(Math.max(digits, wholeDigits))));
}

/**
 * As `number`, but a fraction keeps the zeros at its end, so that a column of them lines up.
 * @param {number} value
 * @param {number} digits
 */
export function padded(value, digits) {
  const text = number(value, digits);
  return text.includes(".") && !text.includes("e") ? value.toPrecision(digits) : text;
}

/**
 * The fewest significant digits with which different values read differently.
 * @param {(Cell | undefined)[]} values
 */
export function digitsToTellApart(values) {
  const distinct = [...new Set(values.filter((value) => typeof value === "number"))];
  let digits = USUAL_DIGITS;
  const countTexts = () => new Set(distinct.map((value) => number(value, digits))).size;
  while (digits < MOST_DIGITS && countTexts() < distinct.length) {
    digits += 1;
  }
  return digits;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) {
    return `${number(seconds)}s`;
  }
  const whole = Math.round(seconds);
  const parts = [
    { count: Math.floor(whole / 3600), unit: "h" },
    { count: Math.floor(whole / 60) % 60, unit: "m" },
    { count: whole % 60, unit: "s" },
  ];
  return parts.map(({ count, unit }) => (count ? `${count}${unit}` : "")).join("");
}

/** @type {(count: number, noun: string) => string} */
export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {Record<string, number>} byStatus */
export function counts(byStatus) {
  return Object.entries(byStatus)
    .map(([status, count]) => `${count.toLocaleString("en")} ${status.toLowerCase()}`)
    .join(", ");
}

/** Sorts `epoch 2` before `epoch 10`. */
export const compareNaturally = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Shortens texts so that they still differ. Each keeps the part where it departs from the others.
 * @param {string[]} texts They must be distinct.
 * @param {number} length
 */
export function shortenApart(texts, length) {
  const shortened = texts.map((text) => {
    if (text.length <= length) {
      return text;
    }
    const others = texts.filter((other) => other !== text);
    const shared = Math.max(0, ...others.map((other) => sharedPrefixLength(text, other)));
    if (shared < length - 1) {
      return `${text.slice(0, length - 1)}…`;
    }
    const start = Math.min(shared - Math.floor(length / 2), text.length - length + 1);
    const rest = text.slice(start);
    return rest.length < length ? `…${rest}` : `…${rest.slice(0, length - 2)}…`;
  });
  return shortened.map((text, index) => {
    const isAmbiguous = shortened.indexOf(text) !== shortened.lastIndexOf(text);
    return isAmbiguous ? `${text} (${index + 1})` : text;
  });
}

/** @type {(first: string, second: string) => number} */
function sharedPrefixLength(first, second) {
  let length = 0;
  while (length < first.length && first[length] === second[length]) {
    length += 1;
  }
  return length;
}
