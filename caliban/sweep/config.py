"""Parses an experiment config, and `--sweep` flags, into grids of axes."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from caliban.config.documents import bare, jsonc
from caliban.config.documents.text import Document, KeyPath, Source
from caliban.errors import UsageError, suggest
from caliban.sweep.distributions import KINDS, Distribution
from caliban.sweep.values import MultipleArgs

MAX_JOBS = 1_000_000
_NAME = re.compile(r"[^\s,\[\]\0\ud800-\udfff]+")
_NAME_RULE = "A key is not empty, and has no space, comma or square bracket."
# No process can be given an argument that holds a NUL or a lone surrogate.
_FORBIDDEN_CHARACTER = re.compile("[\0\ud800-\udfff]")


class Axis(NamedTuple):
    """One key and its values, or several keys whose values change together, as in "[a,b]".

    Each row has one value for each name.
    """

    names: tuple[str, ...]
    rows: Sequence[Sequence[Any]]


# The jobs of a grid are the product of its axes.
Grid = list[Axis]


def is_stdin(config: str) -> bool:
    """Whether this value of `--experiment_config` means standard input, and not a file."""
    return config.lower() == "stdin"


def parse_grids(
    source: Source | None,
    axes: Sequence[str] = (),
    notify: Callable[[str], None] = lambda message: None,
) -> list[Grid]:
    """The grids of an experiment config, with each of the `axes` applied to all of them.

    `axes` are the values of `--sweep`, such as "lr=0.1,0.01". The config is JSON or YAML, as the
    suffix of `source.name` says, or else as its text looks. `notify` is told of what was
    probably not meant. Raises UsageError.
    """
    grids: list[Grid] = [[]]
    if source:
        document = _parse_document(source)
        grids = list(_ConfigReader(document).grids())
        for key in dict.fromkeys(document.repeated_keys):
            notify(
                f"{source.name} has the key {key!r} twice, and only the last counts. "
                "To run all of its values, put them in one list."
            )
    for flag in axes:
        axis = _parse_axis(flag)
        if any(_has_open_bracket(value) for (value,) in axis.rows):
            notify(
                f"--sweep {flag} is split at every comma, and passes its brackets on. "
                "Drop them, or write \\, for a comma within one value."
            )
        grids = [_with_axis(grid, axis) for grid in grids]
    return grids


def _has_open_bracket(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return any(value.count(left) > value.count(right) for left, right in ("()", "[]", "{}"))


def _parse_document(source: Source) -> Document:
    if _is_json(source):
        return jsonc.parse(source)
    from caliban.config.documents import yaml_text

    return yaml_text.parse(source)


def _is_json(source: Source) -> bool:
    suffix = Path(source.name).suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        return suffix == ".json"
    first_line = re.search(r"^[^\S\n]*([^\s#].*)", source.text, re.MULTILINE)
    if not first_line:
        return True
    # JSON starts with a comment, a brace or a bracket. But "[a,b]:" starts a compound key in YAML.
    return bool(re.match(r"/|\{|\[(?![^\[\]{}]*\]\s*:)", first_line[1]))


def _parse_axis(flag: str) -> Axis:
    """Parse the value of one `--sweep`: `KEY=A,B,C`, `KEY=range(A,B)` or a distribution."""
    name, _, values_text = flag.partition("=")
    if not values_text:
        raise UsageError(f"--sweep {flag!r} has no values. Write it like --sweep lr=0.1,0.01.")
    if not _NAME.fullmatch(name):
        raise UsageError(f"--sweep {flag!r} has a bad key. {_NAME_RULE}")
    range_call = re.fullmatch(r"range\((.*)\)", values_text)
    if range_call:
        try:
            return Axis((name,), _range_rows(range_call[1].split(",")))
        except ValueError as error:
            raise UsageError(f"--sweep {flag!r}: {error}.") from None
    call = re.fullmatch(rf"({'|'.join(KINDS)})\((.*)\)", values_text)
    if call:
        kind, arguments = call.groups()
        texts = _split_at_commas(arguments) if arguments.strip() else []
        try:
            distribution = Distribution.checked(kind, [bare.read(text.strip()) for text in texts])
        except ValueError as error:
            raise UsageError(f"--sweep {flag!r}: {error}.") from None
        return Axis((name,), [(distribution,)])

    texts = _split_at_commas(values_text)
    # Without this check, a misspelt distribution would be split into several plain values.
    other_call = re.fullmatch(r"(\w+)\([^()]*\)", values_text)
    if other_call and len(texts) > 1:
        advice = suggest(other_call[1].lower(), KINDS)
        if advice:
            raise UsageError(f"--sweep {flag!r}: {other_call[1]} is not a distribution.{advice}")
    return Axis((name,), [(bare.read(text),) for text in texts])


def _range_rows(arguments: Sequence[Any]) -> list[tuple[int]]:
    """The numbers of Python's `range` with these arguments. Raises ValueError."""
    texts = [str(argument).strip() for argument in arguments]
    if not 1 <= len(texts) <= 3 or not all(re.fullmatch("-?[0-9]{1,18}", t) for t in texts):
        raise ValueError("range takes one to three whole numbers, as in range(1,6) for 1 to 5")
    bounds = list(map(int, texts))
    if bounds[2:] == [0]:
        raise ValueError("the step of a range cannot be 0")
    numbers = range(*bounds)
    if not numbers:
        raise ValueError("this range is empty, since a range stops before its second number")
    if len(numbers) > MAX_JOBS:
        raise ValueError(f"this range has more than {MAX_JOBS:,} numbers, which is the limit")
    return [(number,) for number in numbers]


def _split_at_commas(text: str) -> list[str]:
    """A comma with a backslash before it is part of a value."""
    return [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]


def _with_axis(grid: Grid, axis: Axis) -> Grid:
    """The grid with an axis added. If the grid has an axis of that name, this takes its place."""
    (name,) = axis.names
    new_grid = []
    replaced = False
    for old in grid:
        kept = [index for index, other in enumerate(old.names) if other != name]
        if len(kept) == len(old.names):
            new_grid.append(old)
        elif kept:  # The other names of a compound key still change together.
            rows = [[row[index] for index in kept] for row in old.rows]
            new_grid.append(Axis(tuple(old.names[index] for index in kept), rows))
        elif not replaced:
            new_grid.append(axis)
            replaced = True
    if not replaced:
        new_grid.append(axis)
    return new_grid


def _is_distribution(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in KINDS


class _ConfigReader:
    """Checks a parsed config and builds its grids. Each `key_path` is for error messages."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._error = document.error

    def grids(self) -> Iterator[Grid]:
        return self._grids(self._document.value, ())

    def _grids(self, value: Any, key_path: KeyPath) -> Iterator[Grid]:
        if isinstance(value, dict):
            yield [self._axis(key, item, (*key_path, key)) for key, item in value.items()]
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._grids(item, (*key_path, index))
        else:
            raise self._error(key_path, 'Expected keys with values, such as {"lr": [0.1, 0.01]}.')

    def _axis(self, key: str, value: Any, key_path: KeyPath) -> Axis:
        compound = key.startswith("[") and key.endswith("]")
        names = tuple(name.strip() for name in key[1:-1].split(",")) if compound else (key,)
        if not all(map(_NAME.fullmatch, names)):
            advice = f'{_NAME_RULE} Keys that move together are written "[a,b]".'
            raise self._error(key_path, f"{key!r} is not a valid key. {advice}")
        if compound:
            return Axis(names, self._rows(key, names, value, key_path))
        if _is_distribution(value):
            return Axis(names, [(self._distribution(key, value, key_path),)])
        if isinstance(value, dict) and list(value) == ["range"]:
            bounds = value["range"]
            try:
                return Axis(names, _range_rows(bounds if isinstance(bounds, list) else [bounds]))
            except ValueError as error:
                raise self._error(key_path, f"For {key!r}, {error}.") from None
        if not isinstance(value, list):
            return Axis(names, [(self._value(key, value, key_path),)])
        return Axis(names, [(self._value(key, v, (*key_path, i)),) for i, v in enumerate(value)])

    def _rows(
        self, key: str, names: Sequence[str], value: Any, key_path: KeyPath
    ) -> list[list[Any]]:
        if not isinstance(value, list):
            raise self._error(
                key_path, f"{key!r} takes a list of rows, with a value for each name."
            )
        is_one_row = bool(value) and not isinstance(value[0], list)
        rows = []
        for index, row in enumerate([value] if is_one_row else value):
            row_path = key_path if is_one_row else (*key_path, index)
            if not isinstance(row, list) or len(row) != len(names):
                found = f"has {len(row)}" if isinstance(row, list) else "is not a list"
                needed = f"needs a list of {len(names)} values, one for each name"
                raise self._error(row_path, f"Row {index + 1} of {key!r} {needed}, but {found}.")
            rows.append([self._value(names[i], cell, (*row_path, i)) for i, cell in enumerate(row)])
        return rows

    def _value(self, name: str, value: Any, key_path: KeyPath) -> Any:
        if isinstance(value, str) and _FORBIDDEN_CHARACTER.search(value):
            problem = "holds a character that no program can be given, such as \\u0000. Remove it."
            raise self._error(key_path, f"A value of {name!r} {problem}")
        if not isinstance(value, dict):
            return value
        if list(value) == ["args"]:
            return self._multiple_args(name, value["args"], (*key_path, "args"))
        if _is_distribution(value):
            raise self._error(
                key_path, "A distribution must be a plain key's whole value. Move it out."
            )
        dotted = f"{name}.{next(iter(value), 'key')}"
        raise self._error(
            key_path, f'{name!r} holds an object. Use a dotted key, such as "{dotted}".'
        )

    def _distribution(self, name: str, value: dict[str, Any], key_path: KeyPath) -> Distribution:
        ((kind, items),) = value.items()
        if isinstance(items, list):
            items = [self._value(name, item, (*key_path, kind, i)) for i, item in enumerate(items)]
        try:
            return Distribution.checked(kind, items)
        except ValueError as error:
            raise self._error(key_path, f"For {name!r}, {error}.") from None

    def _multiple_args(self, name: str, items: Any, key_path: KeyPath) -> MultipleArgs:
        if not isinstance(items, list) or any(i is None or isinstance(i, dict) for i in items):
            raise self._error(key_path, '"args" takes a list of texts and numbers, such as [8, 4].')
        return MultipleArgs(
            [self._value(name, item, (*key_path, i)) for i, item in enumerate(items)]
        )
