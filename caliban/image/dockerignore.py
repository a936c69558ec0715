"""`.dockerignore`, whose patterns are anchored at the top of the project, unlike git's."""

import posixpath
from collections.abc import Callable

from caliban.errors import UsageError

NAME = ".dockerignore"


def matcher(text: str | None) -> Callable[[str], bool]:
    """Whether a path is left out. The last pattern that matches it, or a folder above, decides."""
    if not text:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    rules = []
    for line in map(str.strip, text.split("\n")):
        pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
        if line.startswith("#") or pattern in ("", "."):
            continue
        try:
            rules.append((GitIgnoreSpec.from_lines([f"/{pattern}"]), not line.startswith("!")))
        except ValueError as error:
            raise UsageError(f"{NAME}: {error}. Correct or remove that line.") from None

    def ignores(path: str) -> bool:
        verdicts = (verdict for spec, verdict in reversed(rules) if spec.match_file(path))
        return next(verdicts, False)

    return ignores
