"""Tables that fit the terminal, and are never cut when they are piped."""

from collections.abc import Collection, Sequence

from caliban.cli.output import terminal
from caliban.text.terminal_codes import printable

_GAP = 2
_MIN_COLUMN_WIDTH = 8
_STATE_COLOURS = {
    "SUCCEEDED": "green",
    "FAILED": "red",
    "LOST": "red",
    "STOPPED": "yellow",
    "RUNNING": "cyan",
}


def paint_state(state: str) -> str:
    return terminal.paint(state, _STATE_COLOURS.get(state, ""))


def table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    never_cut: Collection[int] = (),
    droppable: int = 0,
    name_dropped: bool = False,
) -> str:
    """Lay out a table. A column headed STATE is coloured.

    If it is too wide, up to `droppable` columns are dropped from the right, and with `name_dropped`
    a last line names them. Then cells are cut short, except in the columns listed in `never_cut`.
    """
    grid = [[printable(str(cell)).strip() for cell in row] for row in (headers, *rows)]
    terminal_width = terminal.width()
    if terminal_width:
        grid = _fit(grid, terminal_width, never_cut, droppable)
    lines = _align(grid)
    dropped = headers[len(grid[0]) :]
    if dropped and name_dropped:
        lines.append(printable(f"No room for: {', '.join(dropped)}"))
    if terminal_width:  # There can be too many columns to fit, however narrow they are.
        lines = [_cut(line, terminal_width) for line in lines]
    # Colour is added last, or its codes would count towards the widths.
    lines[0] = terminal.paint(lines[0], "bold")
    if "STATE" in headers:
        for number, row in enumerate(rows, start=1):
            state = str(row[headers.index("STATE")])
            lines[number] = lines[number].replace(state, paint_state(state), 1)
    return "\n".join(lines)


def _align(grid: list[list[str]]) -> list[str]:
    columns = []
    for cells in zip(*grid, strict=True):
        width = max(map(_width, cells))
        columns.append([cell + " " * (width - _width(cell)) for cell in cells])
    return [(" " * _GAP).join(row).rstrip() for row in zip(*columns, strict=True)]


def _width(text: str) -> int:
    """How many of a terminal's columns it takes. Most tables need not load Unicode's widths."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return int(wcswidth(text))


def _fit(
    grid: list[list[str]], room: int, never_cut: Collection[int], droppable: int
) -> list[list[str]]:
    columns = list(zip(*grid, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    for _ in range(droppable):
        if _total_width(widths) > room:
            columns.pop()
            widths.pop()
    widths = [min(width, room) for width in widths]
    cuttable = [index for index in range(len(widths)) if index not in never_cut]
    while cuttable and _total_width(widths) > room:
        widest = max(cuttable, key=lambda index: widths[index])
        if widths[widest] <= _MIN_COLUMN_WIDTH:
            break
        widths[widest] -= 1
    cut_columns = map(_cut_column, columns, widths)
    return [list(row) for row in zip(*cut_columns, strict=True)]


def _total_width(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _cut_column(cells: Sequence[str], width: int) -> list[str]:
    """Values that differ only at their ends, as paths do, keep their ends."""
    header, *values = cells
    starts = [_cut(value, width) for value in values]
    ends = [_cut(value[::-1], width)[::-1] for value in values]
    is_prose = any(" " in value for value in values)
    keeps_ends = len(set(ends)) > len(set(starts)) and not is_prose
    return [_cut(header, width), *(ends if keeps_ends else starts)]


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while _width(text) >= width:
        text = text[:-1]
    return text + "\u2026"
