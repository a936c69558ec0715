import { redraw } from "page/lib/dom.js";

/**
 * A value that a view needs and that takes time to load.
 * @template T
 */
export class Resource {
  /** @type {T | null} */
  value = null;
  /** @type {Error | null} */
  error = null;
  /** @type {string | null} */
  #key = null;
  #revision = "";
  /** @type {Promise<T> | null} */
  #pending = null;

  get isLoading() {
    return this.#pending !== null;
  }

  /**
   * Call it on every update of the page. It loads only when there is something new to load.
   * @param {unknown} key What the value is of. The value of another key is never shown.
   * @param {unknown} revision When this changes, the old value stays until the new one has come.
   * @param {(previous: T | null) => Promise<T>} load
   */
  use(key, revision, load) {
    const keyText = JSON.stringify(key);
    const revisionText = JSON.stringify(revision);
    if (keyText !== this.#key) {
      this.#key = keyText;
      this.value = null;
      this.error = null;
    } else if (revisionText === this.#revision || this.#pending) {
      return this;
    }
    this.#revision = revisionText;
    this.#await(load(this.value));
    return this;
  }

  /** @param {Promise<T>} promise */
  async #await(promise) {
    this.#pending = promise;
    const [outcome] = await Promise.allSettled([promise]);
    if (this.#pending !== promise) {
      return;
    }
    this.#pending = null;
    if (outcome.status === "fulfilled") {
      this.value = outcome.value;
      this.error = null;
    } else {
      this.error = outcome.reason;
    }
    redraw();
  }
}
