// Small tools for lists, maps and cached values.

/**
 * The list without the item if it has it, and otherwise with it.
 * @template T
 * @param {T[]} list
 * @param {T} item
 */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

/**
 * The items of `next` in the order that `previous` had them, followed by those that are new.
 * @template T
 * @param {T[]} previous
 * @param {T[]} next
 */
export function inHeldOrder(previous, next) {
  const remaining = new Set(next);
  return [...new Set([...previous.filter((item) => remaining.has(item)), ...next])];
}

/**
 * @template K, V
 * @param {Map<K, V>} map
 * @param {K} key
 * @param {() => V} create
 */
export function getOrCreate(map, key, create) {
  const value = map.get(key) ?? create();
  map.set(key, value);
  return value;
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * The item for which `measure` is least, if that is finite.
 * @template T
 * @param {Iterable<T>} items
 * @param {(item: T) => number} measure
 */
export function least(items, measure) {
  let best;
  let bestMeasure = Infinity;
  for (const item of items) {
    const itsMeasure = measure(item);
    if (itsMeasure < bestMeasure) {
      best = item;
      bestMeasure = itsMeasure;
    }
  }
  return best;
}

/**
 * Remembers one result for as long as its inputs stay the same.
 * @template T
 */
export class Memo {
  /** @type {{ inputs: unknown[], result: T } | null} */
  #last = null;

  /**
   * @param {unknown[]} inputs They are compared by identity.
   * @param {() => T} compute
   */
  get(inputs, compute) {
    const old = this.#last?.inputs;
    const isSame =
      old?.length === inputs.length && inputs.every((input, i) => Object.is(input, old[i]));
    if (!this.#last || !isSame) {
      this.#last = { inputs, result: compute() };
    }
    return this.#last.result;
  }
}
