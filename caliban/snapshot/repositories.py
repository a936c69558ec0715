"""Gives each job a git repository of its own, at the commit of its launch.

A link to the project's `.git` would report later commits, and would let a job's `git stash` or
`git checkout` change the user's work. So a launch makes a *template* for each repository in the
project: a `.git` folder with its own branches, tags and index, which only borrows the objects and
the settings of the real one. Each job gets a copy of that, which is a handful of small files.
"""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_FOLDERS = ("objects", "objects/info", "refs")
_SHA256_LENGTH = 64
# These come after the user's own settings, which may describe a work tree that a job lacks.
_SETTINGS = """\
[core]
\tbare = false
\tfsmonitor = false
\tsparseCheckout = false
\tsplitIndex = false
[gc]
\tauto = 0
"""


def make_template(
    templates: Path,
    root: Path,
    folder: str,
    commit: str | None,
    branch: str | None,
    linked: Collection[str],
) -> None:
    """Make the template for a folder of the project, whose path from `root` is `folder`.

    With no `commit`, or one that the repository lacks, the template is at the present commit.
    `linked` are the paths from `root` at which jobs have links, which git is to ignore.
    """
    # Processes that only fill working folders import this module, and do not need to run git.
    from caliban.snapshot import git

    template = templates / quote(os.path.join(folder, ".git"), safe="")
    for name in _FOLDERS:
        (template / name).mkdir(parents=True)
    (template / "HEAD").write_text("ref: refs/heads/main\n")
    source = git.locate(root / folder)
    if source is None:
        return  # The job gets an empty repository.
    _borrow(template, source.git_folder)
    _exclude(template, folder, linked)
    for candidate in filter(None, (commit, source.commit)):
        _write_config(template, source.git_folder, candidate)
        if git.read_tree(template, f"{candidate}:{source.prefix}"):
            at_branch = branch if candidate == commit else None
            refs = git.references(root / folder)
            if source.prefix:
                # The job has only this folder, so git is to take it for the commit's whole tree.
                whole, part = git.trees(root / folder, candidate, source.prefix)
                refs[f"refs/replace/{whole}"] = part
            _write_refs(template, refs, candidate, at_branch)
            return


def _borrow(template: Path, git_folder: Path) -> None:
    (template / "objects/info/alternates").write_bytes(os.fsencode(git_folder / "objects") + b"\n")
    if (git_folder / "shallow").exists():
        shutil.copyfile(git_folder / "shallow", template / "shallow")


def _exclude(template: Path, folder: str, linked: Collection[str]) -> None:
    """A pattern such as `data/` does not match a link, and may lie above what was frozen."""
    prefix = f"{folder}/" if folder else ""
    paths = [path.removeprefix(prefix) for path in linked if path.startswith(prefix)]
    patterns = [re.sub(r"([][*?\\ ])", r"\\\1", path) for path in paths if path != ".git"]
    if patterns:
        (template / "info").mkdir()
        lines = "".join(f"/{pattern}\n" for pattern in patterns)
        (template / "info/exclude").write_bytes(os.fsencode(lines))


def _write_config(template: Path, git_folder: Path, commit: str) -> None:
    # The user's settings are included and not copied, since a remote's URL may hold a password.
    path = str(git_folder / "config").replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    text = f'[include]\n\tpath = "{path}"\n{_SETTINGS}'
    if len(commit) == _SHA256_LENGTH:
        text += "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = sha256\n"
    (template / "config").write_bytes(os.fsencode(text))


def _write_refs(template: Path, refs: dict[str, str], commit: str, branch: str | None) -> None:
    head = commit
    if branch:
        refs[f"refs/heads/{branch}"] = commit
        head = f"ref: refs/heads/{branch}"
    (template / "HEAD").write_bytes(os.fsencode(head + "\n"))
    lines = "".join(f"{target} {name}\n" for name, target in refs.items())
    (template / "packed-refs").write_bytes(os.fsencode(lines))


class Template(NamedTuple):
    path: str
    folders: list[str]  # Parents before their children.
    files: list[str]

    def copy_to(self, target: str) -> None:
        """Does nothing if `target` exists, as it does when a job is restarted."""
        try:
            os.mkdir(target)
        except FileExistsError:
            return
        for name in self.folders:
            os.mkdir(f"{target}/{name}")
        for name in self.files:
            try:
                # Git replaces these files and never writes into them, so jobs can share them.
                os.link(f"{self.path}/{name}", f"{target}/{name}")
            except OSError:  # Not every filesystem has hard links.
                shutil.copyfile(f"{self.path}/{name}", f"{target}/{name}")

    def remove_copy(self, target: str) -> None:
        """Most jobs add nothing to it, and then removing it by name is several times as quick."""
        # Through a link that the job made, we could remove the files of another repository.
        folders = [target, *(f"{target}/{name}" for name in self.folders)]
        if not any(map(os.path.islink, folders)):
            with suppress(OSError):
                for name in self.files:
                    os.unlink(f"{target}/{name}")
                for folder in reversed(folders):
                    os.rmdir(folder)
                return
        shutil.rmtree(target, ignore_errors=True)


@lru_cache(maxsize=1)  # The jobs of a launch share its templates, which never change.
def list_templates(templates: str) -> dict[str, Template]:
    """The template for each `.git` that a job gets."""
    if not os.path.isdir(templates):
        return {}
    found = {}
    for folder in Path(templates).iterdir():
        template = Template(str(folder), folders=[], files=[])
        for path in sorted(folder.rglob("*")):
            names = template.folders if path.is_dir() else template.files
            names.append(str(path.relative_to(folder)))
        found[unquote(folder.name)] = template
    return found
