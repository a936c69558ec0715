"""Advice for a job that failed because it ran in a copy of the project, or with no terminal.

The advice is stored, so it quotes the log only for paths and modules that exist on this machine.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.errors import CalibanError
from caliban.snapshot.store import Snapshot
from caliban.text import phrases

# Patterns are left to `re` to compile on first use, since most commands need none of them.
_MISSING = (
    r"No such file|not found|does(?:n't| not) (?:exist|appear)|FileNotFoundError|[Cc]an't find"
    r"|[Cc]an(?:'t|not) open"
)
_DENIED_ABOVE = r"(?=.*Permission denied).*?(?<![\w/.])((?:\.\./)+)"
_PATH = r"[^\s'\"`:,()\[\]]+"
_MISSING_MODULE = r"No module named '(\w+)"
_NEEDS_INPUT = r"\bBdbQuit\b|^i?\(?[Pp]db[)>]|EOFError: EOF when reading a line"
_LEVELS_SEARCHED = 2  # How far above the project a missing module is looked for.


class Copy(NamedTuple):
    """The copy of the project that a job ran in."""

    snapshot: Snapshot
    cwd: Path
    is_in_container: bool = False


def for_failure(lines: Sequence[str], copy: Copy | None) -> str | None:
    """`lines` are the end of the job's log."""
    if any(re.search(_NEEDS_INPUT, line) for line in lines):
        return (
            "Jobs have no input, so they cannot stop in a debugger or ask a question. "
            "caliban checkout JOB writes its code to a folder, and prints the command to run there."
        )
    if copy is None:
        return None
    for line in reversed(lines):
        denied = re.match(_DENIED_ABOVE, line) if copy.is_in_container else None
        if denied:
            above = denied[1].rstrip("/")
            return (
                f"In a container it cannot write to {above}/. Write within the project instead. "
                f"Or use --root {above} to make that folder part of each job's copy."
            )
        module = re.search(_MISSING_MODULE, line)
        if module:
            return _for_module(module[1], copy.snapshot)
        if re.search(_MISSING, line):
            for path in _paths_from_project(line, copy.cwd):
                hint = _for_path(path, copy.snapshot)
                if hint:
                    return hint
    return None


def _paths_from_project(line: str, cwd: Path) -> Iterator[str]:
    for text in re.findall(_PATH, line):
        path = os.path.normpath(text.removesuffix("."))
        if os.path.isabs(path):
            yield os.path.relpath(path, cwd)
        elif "/" in path or "." in path.strip("."):  # Any other is more likely a word.
            yield path


def _for_path(path: str, snapshot: Snapshot) -> str | None:
    """`path` is relative to the project."""
    live = Path(os.path.normpath(snapshot.project / path))
    # A file that the job meant to create does not exist yet, but its folder does.
    existing = live if os.path.exists(live) else live.parent
    if not os.path.exists(existing):
        return None
    if not existing.is_relative_to(snapshot.root):
        above = Path(os.path.commonpath([existing, snapshot.root]))
        if above == above.parent or (existing != live and existing == above):
            return None
        return (
            "It missed a path outside the project (../), and each job runs in a copy of the "
            f"project. Use {_root_flag(above, snapshot)} to freeze that as well. With --in_place "
            "or an absolute path, jobs would share the live files."
        )
    try:
        outputs = snapshot.manifest().outputs
    except CalibanError:
        return None
    if not any(existing.is_relative_to(snapshot.root / output) for output in outputs):
        return None
    name = phrases.shell([os.path.relpath(existing, snapshot.project)])
    if existing == live:
        return (
            f"It missed {name}, since outputs start empty for each job. Use --freeze {name} to "
            "give each job its own copy. With --link they would share yours, and could "
            "overwrite it."
        )
    if str(existing.relative_to(snapshot.root)) in outputs:
        return None  # The job had this folder, so the project lacks the path too.
    return (
        f"It missed the folder {name}, since outputs start empty for each job. "
        f"Use --output {name} to give each job an empty one."
    )


def _for_module(module: str, snapshot: Snapshot) -> str | None:
    for above in snapshot.root.parents[:_LEVELS_SEARCHED]:
        if above in (above.parent, Path.home()):
            break
        # The last two are for a script that adds a neighbouring folder to `sys.path`.
        patterns = (f"{module}.py", f"{module}/*.py", f"*/{module}.py", f"*/{module}/__init__.py")
        found = (path for pattern in patterns for path in above.glob(pattern))
        if any(not path.is_relative_to(snapshot.root) for path in found):
            return (
                f"There is a module {module} outside the project, and each job runs in a copy of "
                f"the project. If that is the one, use {_root_flag(above, snapshot)} to freeze "
                "it too."
            )
    return None


def _root_flag(folder: Path, snapshot: Snapshot) -> str:
    return f"--root {os.path.relpath(folder, snapshot.project)}"
