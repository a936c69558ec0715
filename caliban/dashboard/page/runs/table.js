// The table of jobs. Only the rows in sight are in the page, so its length costs nothing.

/** @import { Column, Row } from "page/data/types.js" */
/** @import { Child, Properties } from "page/lib/dom.js" */
/** @import { Ranking } from "page/state/ranking.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { clamp, Memo, toggled } from "page/lib/collections.js";
import { jobColour } from "page/lib/colours.js";
import { button, emptyNote, icon, statusLabel } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { digitsToTellApart, number, padded, plural, shortenApart } from "page/lib/format.js";
import { isColumnShown } from "page/runs/columns.js";
import { objectiveColumn } from "page/state/ranking.js";
import { searchProblem } from "page/state/report-search.js";
import { JOB_COLUMN, nameOf, textOf } from "page/state/rows.js";

/**
 * @typedef {{ row: Row, isMember: boolean }} Line A row, or one job of an expanded setting.
 * @typedef {{ column: Column, width: number, digits: number, short: Map<string, string> }} Layout
 */

const ROW_HEIGHT = 30;
const SPARE_ROWS = 12;
const SAMPLED_ROWS = 100; // Widths and digits are chosen to suit this many of the first rows.
const CHARACTER_WIDTH = 7.8;
const CELL_PADDING = 22;
const LONGEST_TEXT = 26;
const FIXED_WIDTHS = { select: 32, place: 34, job: 58, setting: 76, state: 92 };

export class RunsTable {
  #firstInSight = 0;
  /** @type {number | null} The line that the keyboard has moved to, until it gets the focus. */
  #lineToFocus = null;
  #lastFocusedKey = "";
  /** @type {Memo<Line[]>} */
  #lines = new Memo();
  /** @type {Memo<Layout[]>} */
  #layouts = new Memo();
  /** @type {Memo<Set<Row>>} */
  #selected = new Memo();
  /** @type {Map<string, number>} */
  #widths = new Map();
  #widthsQuery = "";

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {Ranking} ranking */
  view(ranking) {
    const { rows, view } = this.workspace;
    const lines = this.#lines.get([rows, view.expanded], () => this.#expand(ranking));
    const layoutInputs = [ranking, lines, view.shown_columns, view.hidden_columns];
    const layouts = this.#layouts.get(layoutInputs, () => this.#layOut(ranking, lines));
    const isGrouped = ranking.mean_over.length > 0;

    const count = Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const first = clamp(this.#firstInSight - SPARE_ROWS, 0, Math.max(0, lines.length - count));
    const rendered = lines.slice(first, first + count);
    // Tab stops at only one row, or it would take thousands of presses to get past the table.
    const tabStop =
      rendered.find(({ row }) => row.key === this.#lastFocusedKey) ??
      lines[Math.min(this.#firstInSight, lines.length - 1)];
    const { select, place, job, setting, state } = FIXED_WIDTHS;
    const placeWidth = place + Math.max(0, String(lines.length).length - 2) * CHARACTER_WIDTH;
    const widths = [
      select,
      placeWidth,
      isGrouped ? setting : job,
      state,
      ...layouts.map(({ width }) => width),
    ];
    return h(
      "div.table",
      {
        role: "table",
        "aria-label": "Ranked jobs",
        "aria-rowcount": lines.length + 1,
        style: [
          `--columns: ${widths.join("px ")}px 1fr`,
          `--row-height: ${ROW_HEIGHT}px`,
          `--id-offset: ${select + placeWidth}px`,
        ].join(";"),
        onscroll: (/** @type {{ target: Element }} */ { target }) => this.#noteScroll(target),
        onkeydown: (/** @type {KeyboardEvent & { target: Element }} */ event) =>
          this.#moveFocus(event, lines.length),
        onpointerleave: () => this.workspace.highlight(""),
        onrender: (/** @type {HTMLElement} */ element) => this.#restoreFocus(element),
      },
      this.#header(layouts, isGrouped),
      h(
        "div.rows",
        {
          role: "rowgroup",
          style: `height: ${lines.length * ROW_HEIGHT}px; padding-top: ${first * ROW_HEIGHT}px`,
        },
        rendered.map((line, index) =>
          this.#line(ranking, layouts, line, {
            index: first + index,
            tabindex: line === tabStop ? 0 : -1,
          }),
        ),
      ),
      lines.length === 0 && this.#whyEmpty(ranking),
    );
  }

  /** @param {Ranking} ranking */
  #whyEmpty(ranking) {
    const { groups, source, view } = this.workspace;
    if (groups.value?.every((group) => !view.groups.includes(group.id))) {
      return emptyNote(
        "This group is gone, or is not among this dashboard's. Choose another above.",
      );
    }
    return emptyNote((source.report && searchProblem(ranking, view.where)) || "No jobs match.");
  }

  /** @param {Ranking} ranking */
  #expand(ranking) {
    const { rows, view } = this.workspace;
    return rows.flatMap((row) => {
      const ids = view.expanded.includes(row.key) ? (row.setting?.jobs ?? []) : [];
      const members = ids.flatMap((id) => ranking.rows.get(String(id)) ?? []);
      return [
        { row, isMember: false },
        ...members.map((member) => ({ row: member, isMember: true })),
      ];
    });
  }

  /**
   * @param {Ranking} ranking
   * @param {Line[]} lines
   * @returns {Layout[]}
   */
  #layOut(ranking, lines) {
    if (ranking.query !== this.#widthsQuery) {
      this.#widthsQuery = ranking.query;
      this.#widths.clear();
    }
    const sample = lines.slice(0, SAMPLED_ROWS).map((line) => line.row);
    const shown = ranking.columns.filter((column) => isColumnShown(column, this.workspace.view));
    return shown.map((column) => {
      const digits = digitsToTellApart(sample.map((row) => row.cells[column.id]));
      const texts = [...new Set(sample.map((row) => cellText(row, column, digits)))];
      const shortened = shortenApart(texts, LONGEST_TEXT);
      const titleLength = Math.min(column.title.length + 1, LONGEST_TEXT);
      const length = Math.max(titleLength, ...shortened.map((text) => text.length));
      // A column never narrows in a live update, or its neighbours would move back and forth.
      const width = Math.max(
        length * CHARACTER_WIDTH + CELL_PADDING,
        this.#widths.get(column.id) ?? 0,
      );
      this.#widths.set(column.id, width);
      return {
        column,
        width,
        digits,
        short: new Map(texts.map((text, index) => [text, shortened[index]])),
      };
    });
  }

  /** @type {(layouts: Layout[], isGrouped: boolean) => Child} */
  #header(layouts, isGrouped) {
    const { workspace } = this;
    const byRank = () => workspace.go({ sort: "", descending: false });
    return h(
      "div.row.heading",
      { role: "row" },
      h("span", { role: "columnheader", "aria-label": "Selected" }),
      h(
        "span.numeric.place",
        { role: "columnheader" },
        button("#", byRank, { title: "Sort by rank" }),
      ),
      this.#heading(isGrouped ? "n" : JOB_COLUMN, isGrouped ? "n" : "job"),
      this.#heading("status", "state"),
      layouts.map(({ column }) => this.#heading(column.id, column.title, column)),
    );
  }

  /** @type {(id: string, title: string, column?: Column) => Child} */
  #heading(id, title, column) {
    const { sort, descending } = this.workspace.view;
    const isSorted = sort === id;
    const onclick = () =>
      this.workspace.go({
        sort: id,
        descending: isSorted ? !descending : Boolean(column?.higher_is_better),
      });
    const order = descending ? "descending" : "ascending";
    return h(
      "span",
      {
        key: id,
        role: "columnheader",
        class: column?.kind === "metric" && "numeric",
        "aria-sort": isSorted ? order : null,
      },
      button(h("span.clipped", {}, title), onclick, { title: `Sort by ${title}` }),
    );
  }

  /** @type {(ranking: Ranking, layouts: Layout[], line: Line, place: { index: number, tabindex: number }) => Child} */
  #line(ranking, layouts, { row, isMember }, { index, tabindex }) {
    const { workspace } = this;
    const { view } = workspace;
    const objective = objectiveColumn(ranking);
    const onfocus = () => {
      this.#lastFocusedKey = row.key;
      redraw();
    };
    const cell = (/** @type {Child} */ content) => h("span", { role: "cell" }, content);
    return h(
      "div.row",
      {
        key: row.key,
        role: "row",
        class: isMember && "member",
        "aria-rowindex": index + 2,
        "aria-current": view.tab === "job" && !row.setting && view.job === row.id,
        "data-highlighted": workspace.highlighted === row.key,
        onpointerenter: () => workspace.highlight(row.key),
      },
      cell(!isMember && this.#checkbox(row, { tabindex, onfocus })),
      h("span.numeric.place", { role: "cell" }, !isMember && ranking.places.get(row.key)),
      cell(this.#opener(row, { tabindex, onfocus })),
      cell(row.status ? statusLabel(row.status) : settingState(row)),
      layouts.map(({ column, digits, short }) => {
        const text = cellText(row, column, digits);
        const classes = [
          column.kind === "metric" && "numeric",
          column === objective && "objective",
        ];
        const title = column.kind === "metric" ? row.cells[column.id] : text;
        const properties = {
          key: column.id,
          role: "cell",
          class: classes.filter(Boolean).join(" "),
          title,
        };
        return h("span", properties, short.get(text) ?? text);
      }),
    );
  }

  /** @type {(row: Row, focusing: Properties) => Child} */
  #checkbox(row, focusing) {
    const { workspace } = this;
    const { selected, view } = workspace;
    const isSelected = this.#selected.get([selected], () => new Set(selected)).has(row);
    const without = (/** @type {string[]} */ keys) => keys.filter((key) => key !== row.key);
    return h("input.colour", {
      ...focusing,
      type: "checkbox",
      checked: isSelected,
      style: `--colour: ${jobColour(row.id)}`,
      "aria-label": `Select ${nameOf(row)}`,
      onchange: () =>
        workspace.go({
          on: isSelected ? without(view.on) : [...view.on, row.key],
          off: isSelected ? [...view.off, row.key] : without(view.off),
          compare: [],
        }),
    });
  }

  /** @type {(row: Row, focusing: Properties) => Child} */
  #opener(row, focusing) {
    const { workspace } = this;
    if (!row.setting) {
      return button(row.id, () => workspace.openJob(row.id), {
        ...focusing,
        class: "link opener",
        "aria-label": `Open job ${row.id}`,
      });
    }
    const { expanded } = workspace.view;
    const isExpanded = expanded.includes(row.key);
    return button(
      [icon(isExpanded ? "down" : "right"), `n=${row.setting.n}`],
      () => workspace.go({ expanded: toggled(expanded, row.key) }),
      {
        ...focusing,
        class: "link opener",
        "aria-expanded": isExpanded,
        title: `List its ${plural(row.setting.jobs.length, "job")}`,
      },
    );
  }

  /** @param {Element} table */
  #noteScroll(table) {
    const first = Math.floor(table.scrollTop / ROW_HEIGHT);
    if (Math.abs(first - this.#firstInSight) > SPARE_ROWS / 3) {
      this.#firstInSight = first;
      redraw();
    }
  }

  /**
   * @param {KeyboardEvent & { target: Element }} event
   * @param {number} lineCount
   */
  #moveFocus(event, lineCount) {
    const page = Math.floor(innerHeight / ROW_HEIGHT / 2);
    /** @type {Record<string, number>} */
    const steps = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -page,
      PageDown: page,
      Home: -lineCount,
      End: lineCount,
    };
    const rowIndex = event.target.closest("[aria-rowindex]")?.getAttribute("aria-rowindex");
    if (rowIndex && event.key in steps) {
      event.preventDefault();
      this.#lineToFocus = clamp(Number(rowIndex) - 2 + steps[event.key], 0, lineCount - 1);
      this.#firstInSight = Math.max(0, this.#lineToFocus - page);
      redraw();
    }
  }

  /** @param {HTMLElement} table */
  #restoreFocus(table) {
    if (this.#lineToFocus !== null) {
      const row = table.querySelector(`[aria-rowindex="${this.#lineToFocus + 2}"]`);
      /** @type {HTMLElement | null | undefined} */ (row?.querySelector("input, button"))?.focus();
      this.#lineToFocus = null;
    }
    this.#noteScroll(table);
  }
}

/** @type {(row: Row, column: Column, digits: number) => string} */
function cellText(row, column, digits) {
  const deviation = row.setting?.deviations[column.id];
  const cell = row.cells[column.id];
  const isMeasurement = column.kind === "metric" && typeof cell === "number";
  const text = isMeasurement ? padded(cell, digits) : textOf(row, column.id);
  return typeof deviation === "number" && deviation > 0
    ? `${text} ± ${number(deviation, 2)}`
    : text;
}

/**
 * Tells of the jobs that a setting's mean leaves out.
 * @param {Row} row
 */
function settingState({ setting }) {
  if (!setting) {
    return null;
  }
  if (setting.failed > 0) {
    return h("span.status", { "data-status": "FAILED" }, `${setting.failed} failed`);
  }
  const others = setting.jobs.length - setting.n;
  return others > 0 ? h("span.status", {}, `${others} not done`) : statusLabel("SUCCEEDED");
}
