// The bar at the top: which groups are shown, how their jobs stand, and how current that is.

/** @import { Group, ReportContents } from "page/data/types.js" */
/** @import { Workspace } from "page/state/workspace.js" */

import { toggled } from "page/lib/collections.js";
import { button, checkbox, menu, searchField } from "page/lib/controls.js";
import { h, redraw } from "page/lib/dom.js";
import { counts } from "page/lib/format.js";

export class Header {
  #search = "";

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
  }

  view() {
    const { groups, ranking, source, view } = this.workspace;
    const shown = groups.value?.filter((group) => view.groups.includes(group.id)) ?? [];
    const title = shown.map((group) => group.name).join(", ") || "Groups";
    const notes = shown.flatMap((group) => group.note ?? []).join(" · ");
    const onrender = () => {
      document.title = shown.length > 0 ? `${title} · Caliban` : "Caliban";
    };
    return h(
      "header.top",
      { onrender },
      h("h1", {}, "Caliban"),
      source.report
        ? h("h2.clipped.groups", {}, title)
        : menu("groups", title, () => this.#groupList(), {
            class: "groups quiet",
            title: "Choose groups",
          }),
      ranking.value && countsBar(ranking.value.counts),
      h("span.hint.clipped.spacer", { title: notes }, notes),
      source.report ? aboutReport(source.report) : this.#liveState(),
    );
  }

  #groupList() {
    const search = this.#search.toLowerCase();
    const groups = this.workspace.groups.value ?? [];
    return [
      searchField("Find a group", this.#search, (text) => {
        this.#search = text;
        redraw();
      }),
      h("p.hint", {}, "Tick several groups to see them together."),
      groups
        .filter((group) => group.name.toLowerCase().includes(search))
        .map((group) => this.#group(group)),
    ];
  }

  /** @param {Group} group */
  #group({ id, name, counts: byStatus }) {
    const { workspace } = this;
    const shown = workspace.view.groups;
    const visit = () => {
      document.getElementById("groups")?.hidePopover();
      workspace.visitGroup(id);
    };
    return h(
      "div.group",
      { key: id },
      checkbox(null, shown.includes(id), () => workspace.go({ groups: toggled(shown, id) }), {
        "aria-label": `Include ${name}`,
        disabled: shown.length === 1 && shown[0] === id,
      }),
      button([h("strong.clipped", {}, name), countsBar(byStatus)], visit, { class: "quiet" }),
    );
  }

  #liveState() {
    const { connectionError, source } = this.workspace;
    const mode = source.isWritable ? "Live" : "Live, read-only";
    return h(
      "span.live",
      { class: connectionError && "offline" },
      connectionError ? "Offline" : mode,
    );
  }
}

/** @param {Record<string, number>} byStatus */
function countsBar(byStatus) {
  const parts = Object.entries(byStatus).map(([status, count]) =>
    h("span", { "data-status": status, style: `flex-grow: ${count}` }),
  );
  return h("span.counts", {}, h("span.bar", {}, parts), h("span.clipped", {}, counts(byStatus)));
}

/** @param {ReportContents} report */
function aboutReport({ made, omissions }) {
  const content = () => [
    h("p", {}, `This report was made on ${made}. It shows the jobs as they were then.`),
    h("h4", {}, "What it leaves out"),
    h(
      "ul",
      {},
      omissions.map((sentence) => h("li", {}, sentence)),
    ),
  ];
  return menu("about", `Report of ${made}`, content, { class: "about" });
}
