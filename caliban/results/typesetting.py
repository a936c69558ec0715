"""A sheet of results as a Markdown or LaTeX table, in which users' text stays text."""

import math
import re
from collections.abc import Callable, Sequence

from caliban.results import sheet
from caliban.results.description import number
from caliban.results.means import Spread
from caliban.results.sheet import Cell, SheetColumn
from caliban.text.terminal_codes import printable

# An underscore between two letters or digits means nothing in Markdown, and names are full of them.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&$~#!:@]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these three would be read as options of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "\u00b1": r"$\pm$",
}


def markdown(columns: Sequence[SheetColumn]) -> str:
    grid = _grid(columns, _escape_markdown, lambda parts: " \u00b1 ".join(parts))
    rule = [
        "-" * (len(heading) - 1) + (":" if column.is_numeric else "-")
        for heading, column in zip(grid[0], columns, strict=True)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (grid[0], rule, *grid[1:]))


def latex(columns: Sequence[SheetColumn], caption: str) -> str:
    """A `tabular` with the rules of the package booktabs. `caption` goes in a comment."""
    header, *rows = (" & ".join(row) + r" \\" for row in _grid(columns, _escape_latex, _as_math))
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    lines = [
        f"% {printable(caption)}",
        r"% This needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _grid(
    columns: Sequence[SheetColumn],
    escape: Callable[[str], str],
    join_numbers: Callable[[list[str]], str],
) -> list[Sequence[str]]:
    """The headings and then the rows, padded so that the source lines up too."""
    padded = []
    for column in columns:
        decimals = _decimals(column)
        texts = [escape(printable(column.heading))]
        for cell in column.cells:
            if cell is None or isinstance(cell, str) or column.quantity:
                texts.append(escape(printable(sheet.as_text(column, cell))))
            else:
                texts.append(join_numbers([_written(each, decimals) for each in _numbers(cell)]))
        width = max(3, *map(len, texts))
        padded.append([t.rjust(width) if column.is_numeric else t.ljust(width) for t in texts])
    return list(zip(*padded, strict=True))


def _numbers(cell: Cell) -> list[float]:
    """A value; or a mean and then its deviation, if it has one."""
    if not isinstance(cell, Spread):
        return [cell] if isinstance(cell, int | float) else []
    return [cell.mean] if cell.std is None or math.isnan(cell.std) else [cell.mean, cell.std]


def _decimals(column: SheetColumn) -> int | None:
    """How many decimals every number of the column gets. None if some need an exponent.

    Means get as many as show two digits of the smallest deviation, since more would be noise.
    """
    values = [numbers[0] for numbers in map(_numbers, column.cells) if numbers]
    texts = [number(value) for value in values if math.isfinite(value)]
    if not texts or any("e" in text for text in texts):
        return None
    decimals = max(len(text.partition(".")[2]) for text in texts)
    spreads = (cell for cell in column.cells if isinstance(cell, Spread))
    deviations = [cell.std for cell in spreads if cell.std and math.isfinite(cell.std)]
    if not deviations:
        return decimals
    return min(max(0, 1 - math.floor(math.log10(min(deviations)))), max(decimals, 5))


def _written(value: float, decimals: int | None) -> str:
    return (
        number(value) if decimals is None or not math.isfinite(value) else f"{value:.{decimals}f}"
    )


def _as_math(numbers: list[str]) -> str:
    text = r" \pm ".join(numbers).replace("NaN", r"\mathrm{NaN}").replace("inf", r"\infty")
    text = re.sub(r"e([-+][0-9]+)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)
    return f"${text}$"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    escaped = "".join(_LATEX_REPLACEMENTS.get(character, character) for character in text)
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.
