"""Finds metrics in a job's output. However it is cut into pieces, the points are the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from caliban.metrics import patterns, shapes
from caliban.metrics.points import Batch, Points

LONGEST_LINE = 2**14  # A longer one is not a report.
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?")
_MAY_COUNT = re.compile(rb"0|(?i:nan|inf)|:|^\[caliban|^Traceback|(?i:config|args|param)")
_RESTART = b"[caliban: restarted"
_MOST_SHAPES = 20_000


class _Plan(NamedTuple):
    """How to read the lines of one shape."""

    shape: shapes.Shape
    fields: Callable[[bytes], Any]  # A line's step, and then its values.
    epoch: slice | None
    # Its names' own digits, which the shape hides. None if they have none.
    digits: Callable[[bytes], Any] | None
    mark: str = ""


_OTHER = _Plan(shapes.Shape([], [], None, None, "ends"), len, None, None)
_Rows = dict[Any, tuple[_Plan, bytes, list[tuple[int, bytes, Any]]]]


class Parser:
    """`state` is plain values that carry from one piece to the next, and is updated in place."""

    def __init__(self, parameters: Collection[str] = (), regexes: Sequence[str] = ()) -> None:
        self._parameters = {name.encode().translate(_ZEROS).decode() for name in parameters}
        self._regexes = list(map(patterns.compiled, regexes))
        self._plans: dict[bytes, _Plan] = {}

    def parse(self, data: bytes, state: dict[str, Any]) -> Iterator[tuple[str, Batch]]:
        """`data` is whole lines. Yields batches from `output`, and from the user's `pattern`s."""
        text = _as_seen(data)
        for number, part in enumerate(text.split(_RESTART) if _RESTART in text else [text]):
            if number:
                state.update(restart=state.get("restart", 0) + 1, epoch=None, context="")
                part = part.partition(b"\n")[2]
            yield "output", Batch(_series(self._rows(part, state)), state.get("restart", 0))
            if self._regexes:
                lines = (line for line in part.split(b"\n") if len(line) <= LONGEST_LINE)
                yield "pattern", Batch(patterns.find(self._regexes, lines), state.get("restart", 0))

    def _rows(self, text: bytes, state: dict[str, Any]) -> _Rows:
        rows: _Rows = {}
        plans, context = self._plans, state.get("context", "")
        epoch = (state.get("epoch") or "nan").encode()
        lines = zip(text.split(b"\n"), text.translate(_ZEROS).split(b"\n"), strict=True)
        for number, (line, outline) in enumerate(lines):
            if not outline:
                continue
            shape, fields, epoch_at, digits, mark = plan = plans.get(outline) or self._plan(outline)
            if context or mark:
                context, counts = _next_context(context, plan, line)
                if not counts:
                    continue
            if epoch_at:
                epoch = line[epoch_at]
            if shape.values:
                key = (outline, digits(line)) if digits else outline
                (rows.get(key) or rows.setdefault(key, (plan, line, [])))[2].append(
                    (number, epoch, fields(line))
                )
        state.update(context=context, epoch=epoch.decode())
        return rows

    def _plan(self, outline: bytes) -> _Plan:
        if len(outline) > LONGEST_LINE or not _MAY_COUNT.search(outline):
            return _OTHER
        if len(self._plans) > _MOST_SHAPES:
            self._plans.clear()
        # One character for each byte, so that places in the text are places in the line.
        text = outline.replace("\u2502".encode(), b" | ").decode("ascii", "replace")
        shape = shapes.analyse(text.replace("\ufffd", ";"), self._parameters)
        fields = itemgetter(*(slice(*span) for span in (shape.step or (0, 0), *shape.values)))
        named = [
            slice(*span) for name in shape.names for span in name if b"0" in outline[slice(*span)]
        ]
        is_traceback = outline.startswith(b"Traceback (most")
        mark = "traceback" if is_traceback else "dump" if shape.in_dump == "starts" else ""
        epoch, digits = shape.epoch and slice(*shape.epoch), itemgetter(*named) if named else None
        plan = _Plan(shape, fields, epoch, digits, mark)
        self._plans[outline] = plan
        return plan


def _next_context(context: str, plan: _Plan, line: bytes) -> tuple[str, bool]:
    """What we are in after this line, and whether the line counts."""
    if context == "traceback" and line[:1] == b" ":
        return context, False
    if context == "dump" and plan.shape.in_dump == "continues":
        return context, False
    return plan.mark, context != "traceback"


def _series(rows: _Rows) -> dict[str, Points]:
    parts = defaultdict(list)
    for plan, example, its_rows in rows.values():
        numbers, epochs, fields = zip(*its_rows, strict=True)
        printed_steps, *columns = zip(*fields, strict=True)
        steps = _numbers(printed_steps if plan.shape.step else epochs)
        for spans, column in zip(plan.shape.names, columns, strict=True):
            name = "/".join(example[slice(*span)].decode() for span in spans)
            parts[re.sub("(?:'s)? /?", "_", name)].append((numbers, steps, _numbers(column)))
    return {name: _in_order(its_parts) for name, its_parts in parts.items()}


def _numbers(texts: Sequence[bytes]) -> list[float]:
    try:
        return list(map(float, texts))
    except ValueError:
        return [float(text.replace(b",", b"")) for text in texts]


def _in_order(parts: Sequence[tuple[Sequence[int], list[float], list[float]]]) -> Points:
    if len(parts) == 1:
        return Points.of(*parts[0][1:])
    numbers: list[int] = []
    steps: list[float] = []
    values: list[float] = []
    for its_numbers, its_steps, its_values in parts:
        numbers += its_numbers
        steps += its_steps
        values += its_values
    in_order = itemgetter(*sorted(range(len(numbers)), key=numbers.__getitem__))
    return Points.of(in_order(steps), in_order(values))


def _as_seen(data: bytes) -> bytes:
    """Each line in its last state, with no colour."""
    if b"\r" in data:
        data = b"\n".join(map(last_drawing, data.split(b"\n")))
    if b"\x1b" in data:
        data = _ESCAPE.sub(b"", data)
    if b"\b" in data:
        data = b"\n".join(_erased(line) if b"\b" in line else line for line in data.split(b"\n"))
    return data


def last_drawing(line: bytes) -> bytes:
    return line.rstrip(b"\r").rpartition(b"\r")[2]


def _erased(line: bytes) -> bytes:
    kept = bytearray()
    for erased, text in re.findall(rb"(\x08*)([^\x08]+)", line):
        kept[max(0, len(kept) - len(erased)) :] = text
    return bytes(kept)
