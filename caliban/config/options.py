"""Options, and the parsers of their values. One declaration makes both a flag and a setting."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

Options = Mapping[str, Any]
_MAX_NOTE_LENGTH = 10_000


class Section:
    """The titles under which `--help` groups flags, in the order in which it shows them."""

    SWEEP = "Sweeps"
    FOLLOW_UP = "Going on from earlier jobs"
    SEARCH = "Metrics and search"
    QUEUE = "Queueing, retries and time limits"
    RESOURCES = "Hardware"
    FILES = "Code, data and outputs"
    ENVIRONMENT = "The jobs' environment"
    IMAGE = "Container images"
    DISTRIBUTED = "Distributed training"
    PLACEMENT = "Clusters and accounts"
    LABELS = "Names and labels"


class Option(NamedTuple):
    """One flag or setting.

    `parse` turns the user's text into a value that JSON can hold, or raises ValueError saying
    what it expected. An option with no `parse` is a switch.
    """

    name: str
    help: str
    parse: Callable[[str], Any] | None = None
    metavar: str = ""
    default: Any = None
    short: str = ""
    repeatable: bool = False
    # Whether a repeatable option's values are added to those from a source of lower priority, such
    # as a settings file under a flag. Otherwise they replace them.
    accumulates: bool = False
    # Options that conflict with this one. Setting it resets those from sources of lower priority.
    rivals: tuple[str, ...] = ()
    # An environment variable that also sets it.
    variable: str = ""
    # Reads a setting that may be a list or an object. With no `parse`, the option has no flag.
    from_json: Callable[[Any], Any] | None = None
    # The title under which `run --help` lists the flag. For a plug-in, the default is its name.
    section: str = ""

    @property
    def is_flag(self) -> bool:
        """Whether it can be given on the command line, and not only in a settings file."""
        return self.parse is not None or self.from_json is None

    @property
    def fallback(self) -> Any:
        """The value when nobody gives one."""
        if self.repeatable:
            return []
        is_switch = self.is_flag and self.parse is None
        return bool(self.default) if is_switch else self.default


def text(value: str) -> str:
    if not value:
        raise ValueError("expected some text")
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("expected UTF-8 text")
    return value


# A parser takes one argument, as plug-ins expect, so the base folder cannot be passed to it.
_base_folder: ContextVar[str] = ContextVar("base_folder", default="")


@contextmanager
def paths_relative_to(folder: Path) -> Iterator[None]:
    """Make `path`, and every parser that calls it, resolve relative paths against `folder`.

    This holds until the block ends, and only in the calling thread.
    """
    token = _base_folder.set(str(folder))
    try:
        yield
    finally:
        _base_folder.reset(token)


def path(value: str) -> str:
    """An absolute path. Outside `paths_relative_to`, it starts from the working folder."""
    return os.path.abspath(os.path.join(_base_folder.get(), os.path.expanduser(text(value))))


def tag(value: str) -> str:
    if not re.fullmatch(r"(?![0-9-]+$)[^\s,/:=<>!-][^\s,/:=<>!]{0,99}", text(value)):
        raise ValueError(
            "expected a name such as paper or v2.1, of up to 100 characters, that is not a number "
            "and has no spaces and none of , / : = < > !"
        )
    return value


def note(value: str) -> str:
    """It may be empty."""
    if len(value) > _MAX_NOTE_LENGTH:
        raise ValueError(f"expected at most {_MAX_NOTE_LENGTH:,} characters")
    return text(value) if value else value


def count(value: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", value):
        raise ValueError("expected a whole number from 0 to 999999999")
    return int(value)


def positive_count(value: str) -> int:
    if count(value) == 0:
        raise ValueError("expected a whole number, 1 or more")
    return int(value)


def number(value: str) -> float:
    try:
        amount = float(value)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError("expected a number, 0 or more")
    return amount


def positive_number(value: str) -> float:
    amount = number(value)
    if amount == 0:
        raise ValueError("expected a number above zero")
    return amount


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd]|$)"


def duration(value: str) -> float:
    """Seconds, from `90`, `90s`, `30m`, `1h30m` or `2d`."""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", value):
        raise ValueError("expected a duration such as 90s, 30m or 2h")
    parts = re.findall(_DURATION_PART, value)
    return sum(float(amount) * _SECONDS[unit or "s"] for amount, unit in parts)


def positive_duration(value: str) -> float:
    seconds = duration(value)
    if seconds == 0:
        raise ValueError("expected a duration above zero, such as 90s, 30m or 2h")
    return seconds


_BYTES = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def size(value: str) -> int:
    """Bytes, from `512M` or `8G`. The units are binary, as they are to Docker and Slurm."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([KMGT])I?B?", value.upper())
    if not match or not float(match[1]):
        raise ValueError("expected a size such as 512M or 8G")
    return math.ceil(float(match[1]) * _BYTES[match[2]])


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    """A parser of text that matches a regular expression, which `expected` describes in words."""

    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {expected}")
        return value

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    """A parser that accepts one of the choices, in any case."""

    def parse(value: str) -> str:
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    return parse
