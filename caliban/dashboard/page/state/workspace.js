// The state that all parts of the page share: the view, the ranked rows, and the link to the server.

/** @import { Group, Row, Source } from "page/data/types.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { View } from "page/state/view.js" */

import { ConnectionError } from "page/data/server.js";
import { inHeldOrder, Memo } from "page/lib/collections.js";
import { redraw } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";
import { applyTable, tableQuery } from "page/state/ranking.js";
import { matchesSearch } from "page/state/report-search.js";
import { isInBrush, selectRows, sortRows } from "page/state/rows.js";
import { DEFAULT_VIEW, formatView, parseView } from "page/state/view.js";

const POLL_INTERVAL_MS = { active: 2000, idle: 5000 };
const URL_INTERVAL_MS = 350; // Browsers refuse a flood of changes to the URL.
const UNDER_WAY = ["QUEUED", "SUBMITTING", "SUBMITTED", "RUNNING", "UNKNOWN"];

export class Workspace {
  view = parseView(location.hash);
  /** @type {Resource<Group[]>} */
  groups = new Resource();
  /** @type {Resource<Ranking>} */
  ranking = new Resource();
  /** @type {Row[]} The rows that pass the filter, in the order in which they are shown. */
  allRows = [];
  /** @type {Row[]} Those of them that are in every brush. */
  rows = [];
  /** @type {Row[]} */
  selected = [];
  /** Whether the rows keep an order that is out of date, because the user is at work on them. */
  isOrderHeld = false;
  /** The key of the row that the pointer is on, in the table or in any chart. */
  highlighted = "";
  /** @type {string[]} Why what is shown may be out of date. */
  notices = [];
  /** @type {Error | null} */
  connectionError = null;
  /** It changes when the history does. */
  version = "";
  /** Counts the polls, for views of things that change outside the history, such as logs. */
  polls = 0;
  /** Counts the times that the server has come back, after which failed loads are tried again. */
  reconnections = 0;

  /** @type {Memo<Row[]>} */
  #sorted = new Memo();
  /** @type {Memo<void>} */
  #arrangement = new Memo();
  #orderedBy = "";
  #urlTimer = 0;
  #urlReplacedAt = -Infinity;

  /**
   * @param {Source} source
   * @param {() => boolean} isUserAtWork
   */
  constructor(source, isUserAtWork) {
    this.source = source;
    this.isUserAtWork = isUserAtWork;
    addEventListener("popstate", () => {
      clearTimeout(this.#urlTimer);
      this.view = parseView(location.hash);
      this.highlighted = "";
      redraw();
    });
  }

  /**
   * Changes the view, as a step that Back undoes.
   * @param {Partial<View>} changes
   */
  go(changes) {
    this.#replaceUrl();
    if (changes.tab && changes.tab !== this.view.tab) {
      this.highlighted = "";
    }
    this.view = { ...this.view, ...changes };
    if (formatView(this.view) !== location.hash) {
      history.pushState(null, "", formatView(this.view));
    }
    redraw();
  }

  /**
   * Changes the view without a step in the browser's history, as typing and sliding do.
   * @param {Partial<View>} changes
   */
  adjust(changes) {
    this.view = { ...this.view, ...changes };
    clearTimeout(this.#urlTimer);
    const wait = this.#urlReplacedAt + URL_INTERVAL_MS - performance.now();
    this.#urlTimer = setTimeout(() => this.#replaceUrl(), wait);
    redraw();
  }

  /**
   * Each group has parameters and metrics of its own, so it gets back the view that it last had.
   * @param {number} id
   */
  visitGroup(id) {
    sessionStorage.setItem(`view ${this.view.groups}`, formatView(this.view));
    const remembered = sessionStorage.getItem(`view ${id}`);
    this.go(remembered ? parseView(remembered) : { ...DEFAULT_VIEW, groups: [id] });
  }

  /** @param {number} job */
  openJob(job) {
    this.go({ tab: "job", job, replica: "", full_screen: "" });
  }

  /** @param {Row} row */
  openRow(row) {
    if (row.setting) {
      this.go({ tab: "compare", compare: row.setting.jobs, full_screen: "" });
    } else {
      this.openJob(row.id);
    }
  }

  /** @param {string} key */
  highlight(key) {
    if (key !== this.highlighted) {
      this.highlighted = key;
      redraw();
    }
  }

  releaseOrder() {
    this.#orderedBy = "";
    this.#arrangement = new Memo();
    redraw();
  }

  /** Loads what the view needs, and arranges the rows. The page calls it before each update. */
  update() {
    const revision = [this.version, this.reconnections];
    const groups = this.groups.use(null, revision, () => this.source.groups()).value ?? [];
    if (this.view.groups.length === 0 && groups.length > 0) {
      // With the groups in the URL, a newer group cannot take the place of the one that is shown.
      const ids = groups.filter((group) => group.is_default).map((group) => group.id);
      this.view = { ...this.view, groups: ids };
      this.#replaceUrl();
    }
    if (this.view.groups.length > 0) {
      this.#loadRanking(revision);
    }
    const { sort, descending, brushes, where, select, top, on, off } = this.view;
    const inputs = [this.ranking.value, sort, descending, brushes, where, select, top, on, off];
    this.#arrangement.get(inputs, () => this.#arrangeRows());
  }

  /** Asks the server what has changed, for as long as the page is open. */
  async pollForever() {
    for (;;) {
      if (!document.hidden) {
        await this.poll();
      }
      const isActive = this.groups.value?.some(({ counts }) =>
        UNDER_WAY.some((status) => status in counts),
      );
      const interval =
        isActive === false && !this.connectionError
          ? POLL_INTERVAL_MS.idle
          : POLL_INTERVAL_MS.active;
      await new Promise((resolve) => setTimeout(resolve, interval));
    }
  }

  async poll() {
    try {
      const { version, notices } = await this.source.changes(this.view.groups);
      if (this.connectionError) {
        this.reconnections += 1;
      }
      this.version = version;
      this.notices = notices;
      this.connectionError = null;
      this.polls += 1;
    } catch (error) {
      if (error instanceof ConnectionError) {
        this.connectionError = error;
      } else {
        this.notices = [/** @type {Error} */ (error).message];
      }
    }
    if (this.isOrderHeld && !this.isUserAtWork()) {
      this.releaseOrder();
    }
    redraw();
  }

  #replaceUrl() {
    clearTimeout(this.#urlTimer);
    this.#urlReplacedAt = performance.now();
    history.replaceState(null, "", formatView(this.view));
  }

  /** @param {unknown} revision */
  #loadRanking(revision) {
    const query = tableQuery(this.view);
    const queryText = JSON.stringify(query);
    this.ranking.use(query.groups, [queryText, revision], async (previous) => {
      const table = await this.source.table(query, previous?.version ?? null);
      return applyTable(previous, table, queryText);
    });
  }

  #arrangeRows() {
    const ranking = this.ranking.value;
    const { sort, descending, brushes, where } = this.view;
    const find = (/** @type {string} */ key) => ranking?.rows.get(key) ?? [];
    const sorted = this.#sorted.get([ranking, sort, descending, where], () => {
      const rows = ranking?.order.flatMap(find) ?? [];
      const found =
        this.source.report && where ? rows.filter((row) => matchesSearch(row, where)) : rows;
      return sort ? sortRows(found, sort, descending) : found;
    });

    const orderedBy = JSON.stringify([ranking?.query, sort, descending]);
    if (orderedBy === this.#orderedBy && this.isUserAtWork()) {
      const keys = (/** @type {Row[]} */ rows) => rows.map((row) => row.key);
      this.allRows = inHeldOrder(keys(this.allRows), keys(sorted)).flatMap(find);
    } else {
      this.allRows = sorted;
    }
    this.#orderedBy = orderedBy;
    this.isOrderHeld = this.allRows.some((row, index) => row !== sorted[index]);
    this.rows = this.allRows.filter((row) => brushes.every((brush) => isInBrush(row, brush)));
    this.selected = selectRows(this.rows, this.view);
  }
}
