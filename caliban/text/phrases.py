"""Small pieces of text that many messages share."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from caliban.states import JobStatus
from caliban.text.terminal_codes import printable

_STATUS_ORDER = "SUCCEEDED FAILED LOST STOPPED RUNNING SUBMITTED SUBMITTING UNKNOWN QUEUED".split()


def plural(count: int, noun: str) -> str:
    """As in `1 job` or `1,200 jobs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def counts(by_status: Mapping[JobStatus, int]) -> str:
    """As in `3 succeeded, 1 running`."""
    present = (status for status in map(JobStatus, _STATUS_ORDER) if by_status.get(status))
    return ", ".join(f"{by_status[status]:,} {status.lower()}" for status in present)


def listed(items: Sequence[object], most: int = 4) -> str:
    """As in `a, b, c, d and 7 more`."""
    shown = ", ".join(map(str, items[:most]))
    if len(items) > most:
        return f"{shown} and {len(items) - most:,} more"
    return shown


def alternatives(words: Sequence[str]) -> str:
    """As in `a, b or c`."""
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} or {words[-1]}"


def job_ids(ids: Sequence[int], most: int = 4) -> str:
    """As in `job 3` or `jobs 3, 5`."""
    noun = "job" if len(ids) == 1 else "jobs"
    return f"{noun} {listed(ids, most)}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"


def timestamp(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"


def size(count: float) -> str:
    """A number of bytes, in the largest unit that fits."""
    for unit in ("bytes", "kB", "MB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"


def path(location: Path) -> str:
    """The path, with `~` for the user's home folder."""
    user_home = os.path.expanduser("~")
    if user_home != "/" and location.is_relative_to(user_home):
        return printable(f"~/{location.relative_to(user_home)}")
    return printable(str(location))


def shell(words: Iterable[object]) -> str:
    """A line that a shell reads back as these words, and that is safe to print on a terminal."""
    texts = list(map(str, words))
    line = shlex.join(texts)
    return line if line.isprintable() else " ".join(map(_shell_word, texts))


def _shell_word(word: str) -> str:
    """Bash's $'...' form can spell any byte with printable characters."""
    if word.isprintable():
        return shlex.quote(word)
    pieces = []
    for character in re.sub(r"['\\]", r"\\\g<0>", word):
        if character.isprintable():
            pieces.append(character)
        else:
            pieces.extend(f"\\x{byte:02x}" for byte in os.fsencode(character))
    return f"$'{''.join(pieces)}'"


def group_flag(name: str) -> str:
    """The flag that names a group, quoted for a shell."""
    return shell([f"--xgroup={name}"] if name.startswith("-") else ["-g", name])
