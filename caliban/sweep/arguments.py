"""Finds the named arguments in a script's command line: `--k v`, `--k=v`, `k=v` and `--k`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from caliban.sweep.values import as_number

_FLAG = re.compile(
    r"(?:--(?P<long>[^\W\d][\w.-]*)|(?P<short>-[A-Za-z][\w.-]*))(?:=(?P<value>.*))?", re.S
)
_ASSIGNMENT = re.compile(r"(?P<name>[+~]{0,2}[^\W\d][\w./@-]*)=(?P<value>.*)", re.S)


class Argument(NamedTuple):
    name: str | None  # None for a positional argument. A short flag keeps its dash.
    words: list[str]  # As they stand in the command line.
    values: list[str]


def group(args: Sequence[str]) -> list[Argument]:
    """The arguments in order, each with the words that belong to it."""
    found: list[Argument] = []
    takes_values = False  # Whether the last argument is a flag whose values may follow.
    for position, word in enumerate(args):
        if word == "--":
            return [*found, Argument(None, list(args[position:]), [])]
        flag = _FLAG.fullmatch(word)
        assignment = _ASSIGNMENT.fullmatch(word)
        if flag:
            takes_values = flag["value"] is None
            values = [] if takes_values else [flag["value"]]
            found.append(Argument(flag["long"] or flag["short"], [word], values))
        elif takes_values and _continues_flag(args[position - 1], word):
            found[-1].words.append(word)
            found[-1].values.append(word)
        elif assignment:
            takes_values = False
            found.append(Argument(assignment["name"], [word], [assignment["value"]]))
        else:
            takes_values = False
            found.append(Argument(None, [word], []))
    return found


def canonical(name: str) -> str:
    """Equal for the names that a script takes for one: `--batch-size`, and `+batch_size` too."""
    return name.removeprefix("--").lstrip("+~").replace("-", "_")


def _continues_flag(previous: str, word: str) -> bool:
    """A flag takes the word after it, and then more only while they are all numbers.

    In `--multirun lr=0.1`, that word is a parameter of its own.
    """
    if _FLAG.fullmatch(previous):
        return not _ASSIGNMENT.fullmatch(word)
    return as_number(previous) is not None and as_number(word) is not None
