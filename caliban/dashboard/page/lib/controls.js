// The controls and small parts that several views use.

/** @import { Child, Properties } from "page/lib/dom.js" */
/** @import { Resource } from "page/lib/resource.js" */

import { clamp } from "page/lib/collections.js";
import { jobColour } from "page/lib/colours.js";
import { h, redraw } from "page/lib/dom.js";

/** Paths on a grid of 16 by 16. */
const ICONS = {
  down: "M4 6l4 4 4-4",
  right: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  expand: "M9.5 3H13v3.5M6.5 13H3V9.5M13 3L9.3 6.7M3 13l3.7-3.7",
  warning: "M8 2.5l6 10.5H2zM8 6.5v3M8 11.2v.1",
};
const MARGIN = 8;

/** @param {keyof ICONS} name */
export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: ICONS[name] }),
  );
}

/** @type {(label: Child, onclick: () => void, properties?: Properties) => Child} */
export const button = (label, onclick, properties = {}) =>
  h("button", { type: "button", onclick, ...properties }, label);

/** @type {(name: keyof ICONS, label: string, onclick: () => void) => Child} */
export const iconButton = (name, label, onclick) =>
  button(icon(name), onclick, { class: "quiet square", title: label, "aria-label": label });

/** @type {(label: string, isOn: boolean, onclick: () => void, properties?: Properties) => Child} */
export const toggle = (label, isOn, onclick, properties = {}) =>
  button(label, onclick, { "aria-pressed": isOn, ...properties });

/** @type {(label: Child, checked: boolean, onchange: () => void, properties?: Properties) => Child} */
export const checkbox = (label, checked, onchange, properties = {}) =>
  h("label.check", {}, h("input", { type: "checkbox", checked, onchange, ...properties }), label);

/**
 * A handler that passes on what a field holds.
 * @param {(value: string) => void} handle
 */
export function withValue(handle) {
  return (/** @type {{ currentTarget: HTMLInputElement }} */ event) =>
    handle(event.currentTarget.value);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {{ value: string, label: string, disabled?: boolean }[]} choices
 * @param {(value: string) => void} onchoose
 */
export function select(label, value, choices, onchoose) {
  return h(
    "select",
    { "aria-label": label, value, onchange: withValue(onchoose) },
    choices.map((choice) =>
      h(
        "option",
        { key: choice.value, value: choice.value, disabled: choice.disabled },
        choice.label,
      ),
    ),
  );
}

/** @type {(label: string, value: string, oninput: (value: string) => void) => Child} */
export const searchField = (label, value, oninput) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    oninput: withValue(oninput),
  });

/**
 * @param {string} label
 * @param {string} current
 * @param {{ value: string, label: string }[]} choices
 * @param {(value: string) => void} onchoose
 */
export function tabs(label, current, choices, onchoose) {
  return h(
    "nav.tabs",
    { "aria-label": label },
    choices.map(({ value, label: text }) =>
      button(text, () => onchoose(value), { key: value, "aria-current": value === current }),
    ),
  );
}

/** @type {Set<string>} */
const openMenus = new Set();

/**
 * A button that opens a panel below itself. The content is built only while the panel is open.
 * @param {string} id
 * @param {Child} label
 * @param {() => Child} content
 * @param {Properties} [properties]
 */
export function menu(id, label, content, properties = {}) {
  const onbeforetoggle = (/** @type {ToggleEvent} */ event) => {
    if (event.newState === "open") {
      openMenus.add(id);
    } else {
      openMenus.delete(id);
    }
    redraw();
  };
  const onrender = openMenus.has(id) ? placeBelowButton : null;
  return [
    h(
      "button",
      { type: "button", popovertarget: id, ...properties },
      h("span.clipped", {}, label),
      icon("down"),
    ),
    h(
      "div.menu",
      { id, popover: "auto", onbeforetoggle, onrender },
      openMenus.has(id) && content(),
    ),
  ];
}

/** @param {HTMLElement} panel */
function placeBelowButton(panel) {
  const anchor = /** @type {Element} */ (panel.previousElementSibling).getBoundingClientRect();
  const width = Number.parseFloat(getComputedStyle(panel).width);
  panel.style.left = `${clamp(anchor.left, MARGIN, innerWidth - width - MARGIN)}px`;
  panel.style.top = `${anchor.bottom + MARGIN / 2}px`;
  panel.style.maxHeight = `${innerHeight - anchor.bottom - 2 * MARGIN}px`;
}

/**
 * A modal dialog, which is open for as long as it is in the page.
 * @param {Properties} properties `onclose` must take it out of the page.
 * @param {...Child} content
 */
export function dialog(properties, ...content) {
  const onrender = (/** @type {HTMLDialogElement} */ element) => {
    if (!element.dataset.wasOpened) {
      element.dataset.wasOpened = "true";
      element.showModal();
    }
  };
  return h("dialog", { ...properties, onrender }, content);
}

/** Closing it, rather than removing it, gives the focus back to where it was. */
export function closeDialog() {
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog[open]"))?.close();
}

/** @param {number} id */
export function swatch(id) {
  return h("span.swatch", { style: `background: ${jobColour(id)}` });
}

/** @param {string} status */
export function statusLabel(status) {
  return h("span.status", { "data-status": status }, status.toLowerCase());
}

/** @type {(title: Child, ...content: Child[]) => Child} */
export const card = (title, ...content) => h("section.card", {}, h("h3", {}, title), content);

/** @type {(...content: Child[]) => Child} */
export const emptyNote = (...content) => h("p.empty", {}, content);

/**
 * The view of a resource's value, or else why there is none yet.
 * @template T
 * @param {Resource<T>} resource
 * @param {(value: T) => Child} view
 */
export function whenLoaded(resource, view) {
  return resource.value === null
    ? emptyNote(resource.error?.message ?? "Loading…")
    : view(resource.value);
}
