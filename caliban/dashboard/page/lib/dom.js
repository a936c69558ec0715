// Views describe the page as a tree of plain values, and this module changes only what differs.
//
// So a live update leaves focus, selected text and scroll positions alone. Text is only ever set as
// text, so nothing that a job or a user wrote can become markup.

/**
 * Besides attributes and event handlers such as `onclick`, there are two special properties. `key`
 * identifies an element among its siblings, and `onrender` gets the element after each update.
 * @typedef {Record<string, any>} Properties
 * @typedef {{ tag: string, properties: Properties, children: Child[] }} Description
 * @typedef {Description | string | number | false | null | undefined | Children} Child
 * @typedef {{ [index: number]: Child, length: number }} Children JSDoc cannot nest `Child[]`.
 * @typedef {{ node: Element | Text, description: Description | string, children: Mounts }} Mount
 * @typedef {Map<string, Mount>} Mounts
 */

const SVG_TAGS = new Set(["svg", "path"]);
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @type {(() => void) | undefined} */
let update;
let isUpdateScheduled = false;

/**
 * Describes an element.
 * @param {string} selector A tag and its classes, as in `button.quiet`.
 * @param {Properties} [properties]
 * @param {...Child} children
 * @returns {Description}
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = [...classes, properties.class].filter(Boolean).join(" ");
  return { tag, properties: { ...properties, class: className || null }, children };
}

/**
 * Shows a view in an element, now and after each `redraw`.
 * @param {Element} root
 * @param {() => Child} view
 */
export function mount(root, view) {
  /** @type {Mounts} */
  let mounts = new Map();
  update = () => {
    /** @type {(() => void)[]} */
    const hooks = [];
    mounts = updateChildren(root, mounts, [view()], hooks);
    for (const hook of hooks) {
      hook();
    }
  };
  update();
}

/** Updates the page once the present event has been handled. Repeated calls cost nothing more. */
export function redraw() {
  if (isUpdateScheduled) {
    return;
  }
  isUpdateScheduled = true;
  queueMicrotask(() => {
    isUpdateScheduled = false;
    update?.();
  });
}

/**
 * @param {Element} parent
 * @param {Mounts} previous
 * @param {Child[]} children
 * @param {(() => void)[]} hooks
 */
function updateChildren(parent, previous, children, hooks) {
  const wanted = collect(children, "", new Map());
  for (const [key, { node }] of previous) {
    if (!wanted.has(key)) {
      node.remove();
    }
  }
  /** @type {Mounts} */
  const mounts = new Map();
  let next = parent.firstChild;
  for (const [key, description] of wanted) {
    const child = updateNode(previous.get(key), description, hooks);
    mounts.set(key, child);
    if (child.node === next) {
      next = next.nextSibling;
    } else {
      parent.insertBefore(child.node, next);
    }
  }
  return mounts;
}

/**
 * Flattens the children. One that has no key is identified by its position, in which an absent
 * sibling still counts.
 * @param {Child[]} children
 * @param {string} path
 * @param {Map<string, Description | string>} found
 */
function collect(children, path, found) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) {
      collect(child, `${path}${index}/`, found);
    } else if (typeof child === "string" || typeof child === "number") {
      found.set(`${path}${index}`, String(child));
    } else if (child && "tag" in child) {
      found.set(`${path}${child.tag}:${child.properties.key ?? index}`, child);
    }
  });
  return found;
}

/**
 * @param {Mount | undefined} previous
 * @param {Description | string} description
 * @param {(() => void)[]} hooks
 * @returns {Mount}
 */
function updateNode(previous, description, hooks) {
  if (typeof description === "string") {
    const node = previous?.node ?? document.createTextNode(description);
    if (node.nodeValue !== description) {
      node.nodeValue = description;
    }
    return { node, description, children: new Map() };
  }
  const { tag, properties } = description;
  const element = /** @type {HTMLElement} */ (previous?.node ?? createElement(tag));
  const old = typeof previous?.description === "object" ? previous.description.properties : {};
  const oldChildren = previous?.children ?? new Map();
  const children = updateChildren(element, oldChildren, description.children, hooks);
  for (const name of Object.keys({ ...old, ...properties })) {
    // What the user has typed in a field stays until the view gives the field another value.
    const isControlled = name === "checked" || (name === "value" && tag === "select");
    if (isControlled || properties[name] !== old[name]) {
      setProperty(element, name, properties[name]);
    }
  }
  if (properties.onrender) {
    hooks.push(() => properties.onrender(element));
  }
  return { node: element, description, children };
}

/** @param {string} tag */
function createElement(tag) {
  return SVG_TAGS.has(tag)
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {any} value
 */
function setProperty(element, name, value) {
  if (name === "key" || name === "onrender") {
    return;
  }
  if (name.startsWith("on") || name === "value" || name === "checked") {
    if (Reflect.get(element, name) !== value) {
      Reflect.set(element, name, value ?? null);
    }
  } else if (value === null || value === undefined) {
    element.removeAttribute(name);
  } else if (typeof value === "boolean" && !name.startsWith("aria-")) {
    element.toggleAttribute(name, value);
  } else {
    element.setAttribute(name, String(value));
  }
}
