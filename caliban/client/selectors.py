"""Parses the words that stand for jobs, such as `17`, `12-20`, `tune/best:3` and `tag:paper`."""

import re
from dataclasses import dataclass

from caliban.errors import UsageError
from caliban.text import phrases

_NUMBER = "[0-9]{1,9}"
_RANGE = re.compile(rf"({_NUMBER})-({_NUMBER})")
# A group's name may have slashes of its own, and a tag's may not.
_WITHIN_GROUP = re.compile(
    rf"(?:(?P<xgroup>.+)/)?(?:(?P<word>best|last|all)|best:(?P<count>{_NUMBER})|tag:(?P<tag>[^/]+))",
    re.DOTALL,
)


@dataclass(frozen=True)
class Id:
    id: int


@dataclass(frozen=True)
class IdRange:
    first: int
    last: int


@dataclass(frozen=True)
class Best:
    xgroup: str | None
    count: int


@dataclass(frozen=True)
class Last:
    xgroup: str | None


@dataclass(frozen=True)
class All:
    xgroup: str | None


@dataclass(frozen=True)
class Tagged:
    xgroup: str | None
    tag: str


Selector = Id | IdRange | Best | Last | All | Tagged


def parse(word: str) -> Selector:
    """Raises UsageError."""
    if re.fullmatch(_NUMBER, word):
        return Id(int(word))
    id_range = _RANGE.fullmatch(word)
    if id_range:
        first, last = sorted(map(int, id_range.groups()))
        return IdRange(first, last)
    match = _WITHIN_GROUP.fullmatch(word)
    if not match:
        raise _not_a_selector(word)
    if match["tag"]:
        return Tagged(match["xgroup"], match["tag"])
    if match["word"] == "last":
        return Last(match["xgroup"])
    if match["word"] == "all":
        return All(match["xgroup"])
    count = int(match["count"] or 1)
    if count == 0:
        raise UsageError(f"{word} chooses no job. Give a number of 1 or more, as in best:3.")
    return Best(match["xgroup"], count)


def is_selector(word: str) -> bool:
    return bool(
        re.fullmatch(_NUMBER, word) or _RANGE.fullmatch(word) or _WITHIN_GROUP.fullmatch(word)
    )


def stands_for_one(word: str) -> bool:
    """Whether it is written to mean a single job, as `17`, `last` and `best` are."""
    selector = parse(word)
    return isinstance(selector, Id | Last) or (isinstance(selector, Best) and word.endswith("best"))


def _not_a_selector(word: str) -> UsageError:
    if word.startswith("-"):
        return UsageError(f"{word!r} follows --, but a job's arguments are fixed. Use caliban run.")
    return UsageError(
        f"{word!r} is not a job id, nor one of 12-20, best, best:3, last, tag:NAME, GROUP/best, "
        "GROUP/last and GROUP/all. If it is a group, see its jobs with "
        f"caliban status {phrases.shell(['--xgroup', word])}"
    )
