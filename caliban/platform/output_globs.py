"""The globs of `--files` and `--pick`, which choose among a job's outputs.

A glob matches the end of a path, so `*.pt` and `out/last.pt` match at any depth. `*` stays within
one name, and `**` crosses folders. A glob that matches a folder takes all that is in it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from caliban.errors import UsageError
from caliban.metrics.sources import natural_order
from caliban.platform.output_storage import StoredFile


def matching(stored: Sequence[StoredFile], globs: Iterable[str]) -> list[StoredFile]:
    """The files that any of the globs matches."""
    matchers = [_matcher(glob) for glob in globs]
    return [file for file in stored if any(matches(file.path) for matches in matchers)]


def newest_match(stored: Sequence[StoredFile], glob: str) -> str | None:
    """The matching file or folder that was written last. Of equals, the highest numbered."""
    matches = _matcher(glob)
    modified: dict[str, float] = {}
    for file in stored:
        if matches(file.path):
            path = PurePosixPath(file.path)
            outermost = next(filter(matches, map(str, [*reversed(path.parents[:-1]), path])))
            modified[outermost] = max(file.modified, modified.get(outermost, 0))
    return max(modified, key=lambda path: (modified[path], natural_order(path)), default=None)


def at_or_under(stored: Sequence[StoredFile], paths: Iterable[str]) -> list[StoredFile]:
    prefixes = tuple(f"{path}/" for path in paths)
    return [file for file in stored if f"{file.path}/".startswith(prefixes)]


def with_link_targets(stored: Sequence[StoredFile], chosen: Sequence[StoredFile]) -> list[str]:
    """The paths of the chosen files, and of the stored ones that the chosen links point at.

    The oldest comes first, since a copy in a bucket gets the time at which it was made.
    """
    targets = at_or_under(stored, [file.points_at for file in chosen if file.points_at])
    by_age = sorted({*chosen, *targets}, key=lambda file: (file.modified, natural_order(file.path)))
    return [file.path for file in by_age]


def regular_expression(glob: str) -> str:
    """One that matches the same paths, if it is searched for. Raises UsageError."""
    from pathspec import GitIgnoreSpec

    ending = glob.removeprefix("./").strip("/")
    if ending:  # Otherwise it would match every folder.
        with suppress(ValueError):
            (pattern,) = GitIgnoreSpec.from_lines([f"**/{ending}"]).patterns
            if pattern.regex:
                return str(pattern.regex.pattern)
    raise UsageError(f"{glob!r} is not a glob. Write one such as '*.pt'.")


def _matcher(glob: str) -> Callable[[str], bool]:
    pattern = re.compile(regular_expression(glob))
    return lambda path: pattern.search(path) is not None
