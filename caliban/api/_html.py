"""The tables that Jupyter shows for jobs and groups."""

from collections.abc import Iterable, Sequence
from html import escape

MAX_ROWS = 50


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """The classes keep MathJax from typesetting text that has dollar signs."""
    lines = ['<table class="tex2jax_ignore mathjax_ignore">']
    if caption:
        lines.append(f'<caption style="caption-side: bottom">{escape(caption)}</caption>')
    if headings:
        lines.append(f"<thead>{_row('th', headings)}</thead>")
    lines += ["<tbody>", *(_row("td", row) for row in rows), "</tbody></table>"]
    return "\n".join(lines)


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
