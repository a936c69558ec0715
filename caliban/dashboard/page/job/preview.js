// Shows one output in place. A job's files are not trusted, so none of them can run as code here.

/** @import { OutputFile, Preview, Source } from "page/data/types.js" */

import { emptyNote, whenLoaded } from "page/lib/controls.js";
import { h } from "page/lib/dom.js";
import { Resource } from "page/lib/resource.js";

const SMALL_PICTURE = 128; // A narrower one is enlarged, with sharp pixels.

/**
 * A picture, a video or a sound. An SVG file is shown as a picture, where its scripts never run.
 * @param {Source} source
 * @param {number} job
 * @param {OutputFile} file
 */
export function mediaView(source, job, file) {
  const src = source.fileUrl(job, file);
  if (!src) {
    return emptyNote("This report leaves out this file.");
  }
  if (file.kind !== "picture") {
    return h(`${file.kind}.media`, { key: file.path, src, controls: true, preload: "metadata" });
  }
  const onload = (/** @type {{ target: HTMLImageElement }} */ { target }) =>
    target.toggleAttribute("data-small", target.naturalWidth < SMALL_PICTURE);
  return h("img.media", { src, alt: file.path, onload });
}

export class TextPreview {
  /** @type {Resource<Preview>} */
  #preview = new Resource();

  /**
   * @param {Source} source
   * @param {number} job
   * @param {OutputFile} file
   */
  view(source, job, file) {
    this.#preview.use([job, file.path], file.modified, () => source.preview(job, file));
    return whenLoaded(this.#preview, (preview) => [
      content(preview, file),
      preview.is_cut && h("p.hint", {}, "This is only the start of the file."),
    ]);
  }
}

/**
 * @param {Preview} preview
 * @param {OutputFile} file
 */
function content({ text, rows }, file) {
  if (rows) {
    const [titles = [], ...body] = rows;
    return h(
      "table.data",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          titles.map((title) => h("th", {}, title)),
        ),
      ),
      h(
        "tbody",
        {},
        body.map((cells) =>
          h(
            "tr",
            {},
            cells.map((cell) => h("td", {}, cell)),
          ),
        ),
      ),
    );
  }
  if (text === null) {
    return emptyNote("This kind of file cannot be shown here.");
  }
  if (file.kind === "page") {
    return [
      // An empty sandbox gives the page an origin of its own, and no scripts, forms or pop-ups.
      h("iframe", { key: file.path, sandbox: "", srcdoc: text, title: file.path }),
      h("p.hint", {}, "Its scripts do not run here. Download it to see it in full."),
    ];
  }
  return h("pre", {}, text);
}
