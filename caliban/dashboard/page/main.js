// Starts the page. `caliban/dashboard/html.py` puts its settings in the element `#settings`.

import { App } from "page/app.js";
import { reportSource } from "page/data/report.js";
import { serverSource } from "page/data/server.js";
import { mount, redraw } from "page/lib/dom.js";
import { Workspace } from "page/state/workspace.js";

/** @type {{ is_writable: boolean, report: string | null }} */
const settings = JSON.parse(document.getElementById("settings")?.textContent ?? "");
const source = settings.report
  ? await reportSource(settings.report)
  : serverSource(settings.is_writable);

/** While this holds, a live update changes numbers but moves no row and swaps no curve. */
function isUserAtWork() {
  return (
    workspace.view.zoom.length > 0 ||
    document.querySelector("main:hover, main :focus-visible, dialog[open]") !== null ||
    Boolean(document.querySelector(".table")?.scrollTop) ||
    getSelection()?.isCollapsed === false
  );
}

const workspace = new Workspace(source, isUserAtWork);
const app = new App(workspace);
mount(/** @type {Element} */ (document.getElementById("app")), () => app.view());
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
if (!source.report) {
  document.addEventListener("visibilitychange", () => document.hidden || workspace.poll());
  workspace.pollForever();
}
