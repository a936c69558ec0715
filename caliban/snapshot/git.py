"""Asks git about a folder. Nothing here writes to the user's repository."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from caliban.errors import UsageError


class Listing(NamedTuple):
    """The paths that git tracks and ignores, relative to the folder that was listed."""

    tracked: list[str]
    ignored: list[str]  # An ignored folder is listed without its contents.


def list_paths(folder: Path) -> Listing | None:
    """Returns None if the folder is not part of a repository, or git is not installed."""
    tracked = _git(folder, "ls-files", "-z", "--cached")
    if tracked is None:
        return None
    if not tracked and _git(folder, "check-ignore", "-q", "../" + folder.name) is not None:
        return None  # A repository above it, such as one for the home folder, ignores all of it.
    ignored = _git(
        folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    return Listing(tracked=_split_paths(tracked), ignored=_split_paths(ignored or ""))


def describe(folder: Path) -> dict[str, Any] | None:
    """The commit, the branch, and whether there are uncommitted changes under the folder.

    The history stores this as JSON. It is None outside a repository.
    """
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


class Location(NamedTuple):
    """Where a folder lies in its repository."""

    git_folder: Path  # The one that holds the objects, which linked work trees share.
    prefix: str  # The folder's path from the top of the work tree.
    commit: str


def locate(folder: Path) -> Location | None:
    """None outside a repository, and in one that has no commit yet."""
    output = _git(folder, "rev-parse", "--git-common-dir", "--show-prefix", "HEAD")
    lines = (output or "").splitlines()
    if len(lines) != len(Location._fields):
        return None
    git_folder, prefix, commit = lines
    return Location((folder / git_folder).resolve(), prefix, commit)


def references(folder: Path) -> dict[str, str]:
    """What each branch and tag points at, by its full name."""
    kinds = ("refs/heads", "refs/remotes", "refs/tags")
    output = _git(folder, "for-each-ref", "--format=%(refname) %(objectname)", *kinds) or ""
    return dict(line.split(" ") for line in output.split("\n") if line)


def trees(folder: Path, commit: str, prefix: str) -> list[str]:
    """The ids of a commit's whole tree, and of the part of it at `prefix`, which must exist."""
    return (_git(folder, "rev-parse", f"{commit}:", f"{commit}:{prefix}") or "").split()


def read_tree(git_folder: Path, tree: str) -> bool:
    """Fill the index of one of our own repositories. Returns False if it has no such tree."""
    command = [
        "git",
        f"--git-dir={git_folder}",
        "-c",
        "core.hooksPath=/dev/null",
        "read-tree",
        tree,
    ]
    environ = {**os.environ, "GIT_INDEX_FILE": str(git_folder / "index")}
    result = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    return result.returncode == 0


def _split_paths(output: str) -> list[str]:
    return [path.rstrip("/") for path in output.split("\0") if path]


def _git(folder: Path, *arguments: str) -> str | None:
    """The command's output. Returns None if it fails, or if there is no repository or no git."""
    in_repository = any((parent / ".git").exists() for parent in (folder, *folder.parents))
    if not in_repository or not folder.is_dir() or not shutil.which("git"):
        return None
    result = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "LC_ALL": "C"},
    )
    if b"dubious ownership" in result.stderr:
        raise UsageError(f"git refuses to read this project:\n{os.fsdecode(result.stderr).strip()}")
    return None if result.returncode else os.fsdecode(result.stdout)
