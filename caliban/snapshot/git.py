"""What git knows about a folder. Nothing here writes to the repository."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from caliban.errors import UsageError


class Listing(NamedTuple):
    """Paths relative to the folder that was asked about."""

    tracked: list[str]
    ignored: list[str]  # A folder stands for all that is in it.


def list_paths(folder: Path) -> Listing | None:
    """None when no repository looks after the folder."""
    tracked = _git(folder, "ls-files", "-z", "--cached")
    if tracked is None:
        return None
    if not tracked and _git(folder, "check-ignore", "-q", "../" + folder.name) is not None:
        return None  # It lies in an ignored corner of some other project.
    ignored = _git(
        folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    return Listing(_paths(tracked), _paths(ignored or ""))


def describe(folder: Path) -> dict[str, Any] | None:
    """The commit, the branch, and whether there are uncommitted changes under the folder."""
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--", ".")
    if status is None:
        return None
    lines = status.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
    commit, branch = headers["branch.oid"], headers["branch.head"]
    return {
        "commit": None if commit == "(initial)" else commit,
        "branch": None if branch == "(detached)" else branch,
        "dirty": any(not line.startswith("#") for line in lines),
    }


def _paths(listed: str) -> list[str]:
    return [path.rstrip("/") for path in listed.split("\0") if path]


def _git(folder: Path, *arguments: str) -> str | None:
    in_repository = any((parent / ".git").exists() for parent in (folder, *folder.parents))
    if not in_repository or not shutil.which("git"):
        return None
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "LC_ALL": "C"},
    )
    if b"dubious ownership" in done.stderr:
        raise UsageError(f"git refuses to read this project:\n{os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout)
