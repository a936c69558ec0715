// What `--writable` allows: tags, notes, stopping and resubmitting. Each step asks first.

/** @import { Action, Job } from "page/data/types.js" */
/** @import { Child } from "page/lib/dom.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { button, closeDialog, dialog, iconButton, menu } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { plural } from "page/lib/format.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} fields
 * @property {string} verb The label of the button that goes ahead.
 * @property {boolean} [isDestructive]
 * @property {(form: FormData) => Action} action
 */

const MOST_NAMED = 12;
const OUTCOME_LIFETIME_MS = 6000;

export class Actions {
  /** @type {string[]} What the last action did. */
  outcome = [];
  /** @type {Question | null} */
  #question = null;
  #problem = "";
  #isBusy = false;
  #outcomeTimer = 0;

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {Job} job */
  tags(job) {
    const { isWritable } = this.workspace.source;
    return job.tags.map((tag) =>
      h(
        "span.tag",
        { key: tag },
        tag,
        isWritable &&
          iconButton("close", `Remove the tag ${tag}`, () => this.#ask(untag([job.id], tag))),
      ),
    );
  }

  /** @param {Job} job */
  buttons({ id, note, has_ended }) {
    return (
      this.workspace.source.isWritable && [
        button("Tag", () => this.#ask(tag([id]))),
        button("Note", () => this.#ask(writeNote([id], note ?? ""))),
        has_ended
          ? button("Resubmit", () => this.#ask(resubmit([id])))
          : button("Stop", () => this.#ask(stop([id]))),
      ]
    );
  }

  /** @param {() => number[]} selectedJobs */
  menu(selectedJobs) {
    const content = () => {
      const jobs = selectedJobs();
      const questions = {
        "Tag…": tag,
        "Remove a tag…": untag,
        "Stop…": stop,
        "Resubmit…": resubmit,
      };
      return [
        h("p.hint", {}, `For the ${plural(jobs.length, "selected job")}:`),
        Object.entries(questions).map(([label, question]) =>
          button(label, () => this.#ask(question(jobs)), {
            class: "quiet item",
            disabled: jobs.length === 0,
          }),
        ),
      ];
    };
    return this.workspace.source.isWritable && menu("actions", "Actions", content);
  }

  dialog() {
    const question = this.#question;
    if (!question) {
      return null;
    }
    const onsubmit = (/** @type {SubmitEvent & { target: HTMLFormElement }} */ event) => {
      event.preventDefault();
      this.#perform(question.action(new FormData(event.target)));
    };
    return dialog(
      { class: "question", "aria-label": question.title, onclose: () => this.#ask(null) },
      h(
        "form",
        { onsubmit },
        h("h2", {}, question.title),
        question.fields,
        this.#problem && h("p.callout.problem", { role: "alert" }, this.#problem),
        h(
          "div.toolbar",
          {},
          h("span.hint.spacer", {}, this.#isBusy && "Working…"),
          button("Cancel", closeDialog, {
            disabled: this.#isBusy,
            autofocus: question.isDestructive,
          }),
          h(
            "button",
            { class: question.isDestructive ? "danger" : "primary", disabled: this.#isBusy },
            question.verb,
          ),
        ),
      ),
    );
  }

  /** @param {Question | null} question */
  #ask(question) {
    this.#question = question;
    this.#problem = "";
    redraw();
  }

  /** @param {Action} action */
  async #perform(action) {
    this.#isBusy = true;
    redraw();
    try {
      this.#announce(await this.workspace.source.act(action));
      closeDialog();
    } catch (error) {
      this.#problem = /** @type {Error} */ (error).message;
    }
    this.#isBusy = false;
    redraw();
    await this.workspace.poll();
  }

  /** @param {string[]} sentences */
  #announce(sentences) {
    this.outcome = sentences;
    clearTimeout(this.#outcomeTimer);
    this.#outcomeTimer = setTimeout(() => {
      this.outcome = [];
      redraw();
    }, OUTCOME_LIFETIME_MS * sentences.length);
  }
}

/** @param {number[]} jobs */
function subject(jobs) {
  return jobs.length === 1 ? `job ${jobs[0]}` : plural(jobs.length, "job");
}

/** @param {number[]} jobs */
function named(jobs) {
  const more = jobs.length > MOST_NAMED ? ` and ${jobs.length - MOST_NAMED} more` : "";
  return jobs.length > 1 && h("p.hint", {}, `Jobs ${jobs.slice(0, MOST_NAMED).join(", ")}${more}.`);
}

/** @param {string} value */
const tagField = (value) => h("input", { name: "tag", "aria-label": "Tag", required: true, value });

/** @type {(jobs: number[]) => Question} */
const tag = (jobs) => ({
  title: `Tag ${subject(jobs)}`,
  fields: [named(jobs), tagField("")],
  verb: "Add the tag",
  action: (form) => ({ name: "tag", jobs, tag: String(form.get("tag")), remove: false }),
});

/** @type {(jobs: number[], name?: string) => Question} */
const untag = (jobs, name = "") => ({
  title: `Remove a tag from ${subject(jobs)}?`,
  fields: [
    named(jobs),
    tagField(name),
    h("p", {}, "A job with no tag is no longer passed over by delete and prune."),
  ],
  verb: "Remove the tag",
  isDestructive: true,
  action: (form) => ({ name: "tag", jobs, tag: String(form.get("tag")), remove: true }),
});

/** @type {(jobs: number[], text: string) => Question} */
const writeNote = (jobs, text) => ({
  title: `The note of ${subject(jobs)}`,
  fields: h("textarea", { name: "text", "aria-label": "Note", rows: 5, value: text }),
  verb: "Save the note",
  action: (form) => ({ name: "note", jobs, text: String(form.get("text")) }),
});

/** @type {(jobs: number[]) => Question} */
const stop = (jobs) => ({
  title: `Stop ${subject(jobs)}?`,
  fields: [
    named(jobs),
    h(
      "p",
      {},
      "Work since the last checkpoint is lost. Jobs that have ended are left as they are.",
    ),
  ],
  verb: `Stop ${subject(jobs)}`,
  isDestructive: true,
  action: () => ({ name: "stop", jobs }),
});

/** @type {(jobs: number[]) => Question} */
const resubmit = (jobs) => ({
  title: `Run ${subject(jobs)} again?`,
  fields: [
    named(jobs),
    h("p", {}, "Each new attempt takes the place of the old one in the ranking."),
    h(
      "label.check",
      {},
      h("input", { type: "checkbox", name: "same_code" }),
      "Use the recorded code, not today's",
    ),
  ],
  verb: `Resubmit ${subject(jobs)}`,
  isDestructive: true,
  action: (form) => ({ name: "resubmit", jobs, same_code: form.has("same_code") }),
});
