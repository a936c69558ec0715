// A job's whole log. It opens at the end, follows from there, and loads more as it is scrolled.

/** @import { Job, LogMatches, LogName, LogPage } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { LogWindow } from "page/job/log-window.js";
import { button, emptyNote, select, toggle, withValue } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";

const NEAR_AN_END = 600; // Within this many pixels of an end, more is loaded.
const AT_THE_END = 4;

export class LogViewer {
  #isFollowing = true;
  #search = "";
  #matchIndex = 0;
  /** @type {Resource<LogMatches>} */
  #matches = new Resource();
  /** @type {{ offset: number, top: number } | null} A line to keep at this height in the viewer. */
  #anchor = null;
  /** @type {LogPage | null} */
  #renderedPage = null;
  /** @type {HTMLElement | null} */
  #element = null;
  #lastPoll = -1;

  /**
   * @param {Workspace} workspace
   * @param {LogName} name
   */
  constructor(workspace, name) {
    this.workspace = workspace;
    this.name = name;
    this.window = new LogWindow(workspace.source, name);
  }

  /** @param {Job} job */
  view(job) {
    this.#keepUp(job);
    const { page, error } = this.window;
    const problem = page?.problem ?? (page && error?.message);
    return [
      this.#toolbar(job),
      page ? this.#lines(page) : emptyNote(error?.message ?? "Loading…"),
      problem && h("p.callout", {}, problem),
    ];
  }

  /** @param {Job} job */
  #keepUp(job) {
    const { window: logWindow } = this;
    // A job that has just ended is read once more, for its last lines.
    const poll = job.has_ended && !logWindow.error ? Infinity : this.workspace.polls;
    if (poll === this.#lastPoll || logWindow.isLoading) {
      return;
    }
    this.#lastPoll = poll;
    if (!logWindow.page || (this.#isFollowing && !logWindow.page.is_last)) {
      logWindow.jump({});
    } else if (logWindow.page.is_last && !this.workspace.source.report) {
      if (this.#isFollowing) {
        logWindow.extendForward();
      } else {
        logWindow.page = { ...logWindow.page, is_last: false }; // Scrolling down will read on.
      }
    }
  }

  /** @param {Job} job */
  #toolbar(job) {
    const { workspace } = this;
    const href = workspace.source.logUrl(this.name);
    const replicas = job.replicas.map((replica) => ({ value: replica, label: replica }));
    const onkeydown = (/** @type {KeyboardEvent & { target: HTMLInputElement }} */ event) => {
      if (event.key === "Enter") {
        this.#find(event.target.value, event.shiftKey ? -1 : 1);
      }
    };
    const oninput = withValue((text) => text === "" && this.#find("", 0));
    return h(
      "div.toolbar",
      {},
      h("input", {
        type: "search",
        placeholder: "Search the log",
        "aria-label": "Search the log",
        onkeydown,
        oninput,
      }),
      h("span.hint.spacer.matches", { role: "status" }, this.#matchState()),
      href &&
        replicas.length > 0 &&
        select("Replica", this.name.replica || job.replicas[0], replicas, (replica) =>
          workspace.go({ replica }),
        ),
      button("Start", () => this.#goTo(0, 0)),
      toggle(job.has_ended ? "End" : "Follow", this.#isFollowing, () => this.#toggleFollowing()),
      href && h("a.button", { href, download: `job-${job.id}.log` }, "Download"),
    );
  }

  /** @returns {Child} */
  #matchState() {
    const { value, error } = this.#matches;
    if (!this.#search) {
      return null;
    }
    if (!value?.offsets.length) {
      return error?.message ?? (value ? "No line has that." : "Searching…");
    }
    return [
      `${this.#matchIndex + 1} of ${value.has_more ? "the first " : ""}${value.offsets.length}`,
      button("Previous", () => this.#find(this.#search, -1), { class: "link" }),
      button("Next", () => this.#find(this.#search, 1), { class: "link" }),
    ];
  }

  /** @type {(text: string, step: number) => void} */
  #find(text, step) {
    const found = this.#matches.value?.offsets ?? [];
    if (text === this.#search && found.length > 0) {
      this.#showMatch(found, (this.#matchIndex + step + found.length) % found.length);
    } else if (text) {
      this.#matches = new Resource();
      this.#matches.use(null, null, async () => {
        const matches = await this.workspace.source.searchLog(this.name, text);
        if (matches.offsets.length > 0 && text === this.#search) {
          this.#showMatch(matches.offsets, 0);
        }
        return matches;
      });
    }
    this.#search = text;
    redraw();
  }

  /** @type {(offsets: number[], index: number) => void} */
  #showMatch(offsets, index) {
    this.#matchIndex = index;
    this.#goTo(offsets[index], (this.#element?.clientHeight ?? 0) / 3);
  }

  /** @type {(offset: number, top: number) => Promise<void>} */
  async #goTo(offset, top) {
    this.#isFollowing = false;
    await this.window.jump({ start: offset });
    this.#anchor = { offset: Math.max(offset, this.window.page?.start ?? 0), top };
    this.#renderedPage = null;
    redraw();
  }

  #toggleFollowing() {
    this.#isFollowing = !this.#isFollowing;
    this.#renderedPage = null;
    if (this.#isFollowing) {
      this.window.jump({});
    }
    redraw();
  }

  /** @param {LogPage} page */
  #lines(page) {
    const current = this.#search ? this.#matches.value?.offsets[this.#matchIndex] : undefined;
    const line = (/** @type {number} */ offset, /** @type {string} */ text) =>
      h(
        "div",
        { key: offset, "data-offset": offset, class: offset === current && "current" },
        marked(text, this.#search),
      );
    const lines = page.lines.map(([offset, text]) => line(offset, text));
    return h(
      "div.log",
      {
        key: JSON.stringify(this.name),
        tabindex: 0,
        "aria-label": "Log",
        onscroll: (/** @type {{ target: HTMLElement }} */ { target }) =>
          this.#noteScroll(target, page),
        onrender: (/** @type {HTMLElement} */ element) => this.#restoreScroll(element, page),
      },
      page.unfinished ? [...lines, line(page.end, page.unfinished)] : lines,
      lines.length === 0 && !page.unfinished && emptyNote("The log is empty."),
    );
  }

  /** @type {(element: HTMLElement, page: LogPage) => void} */
  #restoreScroll(element, page) {
    if (page === this.#renderedPage && element === this.#element) {
      return;
    }
    this.#renderedPage = page;
    this.#element = element;
    /** @type {HTMLElement | null} */
    const anchored = element.querySelector(`[data-offset="${this.#anchor?.offset}"]`);
    const selection = getSelection();
    if (
      this.#isFollowing &&
      selection?.isCollapsed === false &&
      element.contains(selection.anchorNode)
    ) {
      this.#isFollowing = false; // The selected text must stay where it is.
      redraw();
    } else if (this.#isFollowing) {
      element.scrollTop = element.scrollHeight;
    } else if (anchored && this.#anchor) {
      element.scrollTop = anchored.offsetTop - this.#anchor.top;
    }
    this.#loadNearEnds(element, page);
  }

  /** @type {(element: HTMLElement, page: LogPage) => void} */
  #noteScroll(element, page) {
    const lines = /** @type {HTMLElement[]} */ ([...element.children]);
    const first = lines.find((line) => line.offsetTop >= element.scrollTop);
    if (first && element.scrollTop > 0) {
      this.#anchor = {
        offset: Number(first.dataset.offset),
        top: first.offsetTop - element.scrollTop,
      };
    } else if (!this.window.isLoading) {
      this.#anchor = { offset: page.start, top: lines[0].offsetTop };
    }
    const isFollowing = distanceToEnd(element) <= AT_THE_END && (page.is_last || this.#isFollowing);
    if (isFollowing !== this.#isFollowing && !(isFollowing && this.#search)) {
      this.#isFollowing = isFollowing;
      redraw();
    }
    this.#loadNearEnds(element, page);
  }

  /** @type {(element: HTMLElement, page: LogPage) => void} */
  #loadNearEnds(element, page) {
    if (this.window.error) {
      return;
    }
    if (!page.is_first && element.scrollTop < NEAR_AN_END) {
      this.window.extendBackward();
    } else if (!page.is_last && distanceToEnd(element) < NEAR_AN_END) {
      this.window.extendForward();
    }
  }
}

/** @param {HTMLElement} element */
function distanceToEnd({ scrollHeight, scrollTop, clientHeight }) {
  return scrollHeight - scrollTop - clientHeight;
}

/**
 * The text, with each occurrence of `search` marked.
 * @type {(text: string, search: string) => Child}
 */
function marked(text, search) {
  if (!search) {
    return text;
  }
  const pattern = new RegExp(`(${search.replaceAll(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 === 1 ? h("mark", {}, part) : part));
}
