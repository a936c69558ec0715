/** @import { LogLine, LogName, LogPage, LogPlace, Source } from "page/data/types.js" */

import { redraw } from "page/lib/dom.js";

const MOST_LINES = 3000;

/** A stretch of a log, which can grow at either end. It drops lines at the other to stay small. */
export class LogWindow {
  /** @type {LogPage | null} */
  page = null;
  /** @type {Error | null} */
  error = null;
  /** @type {Promise<LogPage> | null} */
  #pending = null;

  /**
   * @param {Source} source
   * @param {LogName} name
   */
  constructor(source, name) {
    this.source = source;
    this.name = name;
  }

  get isLoading() {
    return this.#pending !== null;
  }

  /**
   * Replaces the stretch. It takes the place of any load that is under way.
   * @param {LogPlace} place
   */
  jump(place) {
    return this.#load(place, (page) => page);
  }

  extendBackward() {
    const { page: old } = this;
    if (old && !this.isLoading) {
      this.#load({ end: old.start }, (page) => {
        const lines = [...page.lines, ...old.lines];
        const joined = {
          ...old,
          lines: lines.slice(0, MOST_LINES),
          start: page.start,
          is_first: page.is_first,
        };
        /** @type {LogLine | undefined} */
        const firstDropped = lines[MOST_LINES];
        return firstDropped
          ? { ...joined, end: firstDropped[0], is_last: false, unfinished: "" }
          : joined;
      });
    }
  }

  extendForward() {
    const { page: old } = this;
    if (old && !this.isLoading) {
      this.#load({ start: old.end }, (page) => {
        const lines = [...old.lines, ...page.lines].slice(-MOST_LINES);
        const start = lines[0]?.[0] ?? old.start;
        return { ...page, lines, start, is_first: old.is_first && start === old.start };
      });
    }
  }

  /** @type {(place: LogPlace, combine: (page: LogPage) => LogPage) => Promise<void>} */
  async #load(place, combine) {
    const promise = this.source.log(this.name, place);
    this.#pending = promise;
    const [outcome] = await Promise.allSettled([promise]);
    if (this.#pending === promise) {
      this.#pending = null;
      this.page = outcome.status === "fulfilled" ? combine(outcome.value) : this.page;
      this.error = outcome.status === "rejected" ? outcome.reason : null;
      redraw();
    }
  }
}
