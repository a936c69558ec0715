"""Decides what a job will find at each path of the project. Nothing is written.

For each path, the first of these rules that applies decides:

1. Caliban's own folders, and clutter such as `__pycache__`, are left out altogether.
2. A path that the caller names, as with `--link` or `--freeze`, is treated as the caller says.
3. Credentials are linked.
4. The runs of MLflow and W&B are never given to a job, and W&B's settings always are.
5. Output folders and metric files start empty, unless git tracks them or they lie among data.
6. Ignored paths, tools' folders, virtual environments and unreadable files are linked.
7. Large files, and large folders with no source code in them, are taken for data and linked.
8. Everything else is frozen.
"""

import os
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from caliban.errors import UsageError
from caliban.snapshot import kinds
from caliban.snapshot.ignores import IGNORE_FILE, IgnoreRules, with_parents

# Above these sizes, a file or folder is taken for data.
LARGE_FILE = 32 * 2**20
LARGE_FOLDER_BYTES = 100 * 2**20
LARGE_FOLDER_FILES = 5_000
# The most that one snapshot may hold.
MAX_BYTES = 2 * 2**30
MAX_FILES = 100_000


class PathAction(Enum):
    """What is done with a path of the project, to make a job's working folder."""

    FREEZE = auto()  # Each job gets a copy of the file as it is now.
    ENTER = auto()  # Each job gets the folder, and each entry in it has its own action.
    ALIAS = auto()  # A symbolic link within the project. It will point into the job's own copy.
    LINK = auto()  # Each job gets a symbolic link to this path in the live project.
    SECRET = auto()  # A credential. It is linked too, and is never stored or put in an image.
    EMPTY = auto()  # An output folder. Each job gets an empty one.
    ABSENT = auto()  # An output file. Jobs do not get it.


_ACTIONS = {"--link": PathAction.LINK, "--data": PathAction.LINK, "--output": PathAction.EMPTY}


@dataclass
class ProjectScan:
    """The result of a scan: for each action, the sorted paths that it applies to."""

    root: Path  # The folder that was scanned, which the paths are relative to.
    subfolder: str = ""  # With `--root`, the path from there down to the project.
    paths: dict[PathAction, list[str]] = field(
        default_factory=lambda: {action: [] for action in PathAction}
    )
    # The folders that start empty because of their names alone, and could as well be data.
    possible_data: list[str] = field(default_factory=list)

    def from_project(self, path: str) -> str:
        """One of its paths, as it is written from the project's folder."""
        return os.path.relpath(f"/{path}", f"/{self.subfolder}") if self.subfolder else path


def scan_project(
    project: Path,
    *,
    subfolder: str = "",
    keep: Collection[str] = (),
    freeze: Collection[str] = (),
    link: Collection[str] = (),
    data: Collection[str] = (),
    output: Collection[str] = (),
    secrets: Collection[Path] = (),
    leave_out: Collection[Path] = (),
) -> ProjectScan:
    """Choose an action for every path of the project, or of the folder that `subfolder` is in.

    The files in `keep` are frozen even if they are ignored or large. `freeze`, `link`, `data` and
    `output` are the values of those flags. `secrets` are files that are known to hold credentials,
    and `leave_out` are Caliban's own folders. These last two may lie outside the project.

    Raises UsageError if a flag is wrong, a folder cannot be read, or the project is too large.
    """
    root = project.parents[subfolder.count("/")] if subfolder else project
    flags = {"--link": link, "--data": data, "--output": output, "--freeze": freeze}
    named = _paths_of_flags(root, project, flags)
    overrides = dict.fromkeys(
        _those_inside(root, [project / path for path in keep]), PathAction.FREEZE
    )
    overrides |= {path: _ACTIONS[flag] for path, flag in named.items() if flag in _ACTIONS}
    for path in _those_inside(root, [project / path for path in secrets]):
        overrides[path] = PathAction.SECRET
    scanner = _Scanner(
        ProjectScan(root, subfolder),
        overrides,
        forced={path for path, flag in named.items() if flag == "--freeze"},
        left_out=_those_inside(root, [(project / folder).resolve() for folder in leave_out]),
    )
    try:
        return scanner.scan()
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. Add it to {IGNORE_FILE}."
        ) from error


def relative_path(project: Path, path: str | Path) -> str | None:
    """The path relative to the project, or None if it is the project itself or lies outside it."""
    inner = os.path.relpath(project / path, project)
    if inner.partition("/")[0] in (".", ".."):
        return None
    return inner


def _paths_of_flags(root: Path, project: Path, flags: dict[str, Collection[str]]) -> dict[str, str]:
    """The flag that names each path. Raises UsageError."""
    named: dict[str, str] = {}
    for flag, value in ((flag, value) for flag, values in flags.items() for value in values):
        path = relative_path(root, project / value)
        is_data_elsewhere = path is None and flag == "--data" and os.path.isabs(value)
        is_above_project = project.is_relative_to(os.path.normpath(project / value))
        if is_above_project or (path is None and not is_data_elsewhere):
            raise UsageError(
                f"{flag} {value}: name a path inside the project, {project}. "
                "For one beside it, add --root with a folder that holds both."
            )
        if flag != "--output" and not (project / value).exists():
            raise UsageError(f"{flag} {value}: there is no such path. Create it first.")
        if path is None:
            continue
        earlier = named.setdefault(path, flag)
        if _ACTIONS.get(earlier) is not _ACTIONS.get(flag):
            raise UsageError(f"{value} is given to both {earlier} and {flag}. Choose one.")
    return named


def _those_inside(project: Path, paths: Collection[Path]) -> set[str]:
    candidates = (relative_path(project, path) for path in paths)
    return {path for path in candidates if path is not None}


class _Folder(NamedTuple):
    """A folder to be listed, with what its entries take over from the folders above."""

    path: str
    ignore_rules: IgnoreRules
    # A linked or empty folder is still entered if the caller has named a path inside it. This is
    # then the folder's own action, which its other entries get.
    inherited_action: PathAction | None = None
    # Whether it is an output folder or lies in one. Those are entered if git tracks files in them.
    in_output: bool = False
    in_data: bool = False  # Whether it is a folder such as `data`, or lies in one.
    is_forced: bool = False  # Whether `--freeze` names it, or a folder above it.
    is_top: bool = False  # Whether it is the project, or with `--root` a folder above that.
    has_scripts: bool = False


class _Entry(NamedTuple):
    """A path and the action that was chosen for it."""

    path: str
    action: PathAction
    size: int = 0  # It is known only for files that were considered for freezing.
    folder: _Folder | None = None  # Set if the action is ENTER.
    is_possibly_data: bool = False


class _Sample(NamedTuple):
    """Entries from all levels of a folder. Unless the folder is large, these are all of them."""

    entries: list[_Entry]
    is_large: bool

    def has_source_code(self) -> bool:
        return any(
            entry.action is PathAction.FREEZE and kinds.is_source(entry.path)
            for entry in self.entries
        )


class _Scanner:
    def __init__(
        self,
        result: ProjectScan,
        overrides: dict[str, PathAction],
        forced: set[str],
        left_out: set[str],
    ) -> None:
        self._result = result
        self._root = result.root
        self._overrides = overrides
        self._forced = forced
        # With --root, these lead down to the project. They are entered whatever they are called.
        self._project_folders = with_parents([result.subfolder])
        parents = (os.path.dirname(path) for path in (*overrides, *forced))
        self._parents_of_overrides = with_parents(parents) | self._project_folders
        self._left_out = left_out

    def scan(self) -> ProjectScan:
        scan = self._result
        frozen_bytes = 0
        for entry in self._walk(_Folder("", IgnoreRules(self._root), is_top=True)):
            scan.paths[entry.action].append(entry.path)
            if entry.is_possibly_data:
                scan.possible_data.append(entry.path)
            if entry.action is PathAction.FREEZE:
                frozen_bytes += entry.size
            if frozen_bytes > MAX_BYTES or len(scan.paths[PathAction.FREEZE]) > MAX_FILES:
                advice = "Run from the project's own folder, and list its data"
                if scan.subfolder:
                    advice = "Choose a nearer --root, or list what jobs do not need"
                raise UsageError(
                    f"{self._root} is over the limit for frozen code ({MAX_FILES:,} files, "
                    f"{MAX_BYTES // 2**30} GB). {advice} in {IGNORE_FILE}."
                )
        for paths in scan.paths.values():
            paths.sort()
        scan.possible_data.sort()
        return scan

    def _walk(self, folder: _Folder) -> Iterator[_Entry]:
        """Every entry under a folder. A subfolder that proves to be data is a single entry."""
        for entry in self._list(folder):
            if entry.folder is None:
                yield entry
                continue
            sample = self._sample(entry.folder)
            if not sample.is_large:
                yield entry
                yield from sample.entries
            elif (
                sample.has_source_code()
                or entry.path in self._parents_of_overrides
                or entry.folder.is_forced
            ):
                # The data is further down, so each subfolder is judged separately.
                yield entry
                yield from self._walk(entry.folder)
            elif entry.folder.in_output:
                yield _Entry(entry.path, PathAction.EMPTY)
            else:
                yield _Entry(entry.path, PathAction.LINK)

    def _sample(self, top: _Folder) -> _Sample:
        """List a folder breadth first, and stop early if it has too many entries.

        A data set can have millions of files, which would take minutes to list.
        """
        entries = []
        total_bytes = 0
        pending = deque([top])
        while pending:
            for entry in self._list(pending.popleft()):
                entries.append(entry)
                total_bytes += entry.size
                if entry.folder:
                    pending.append(entry.folder)
                if len(entries) > LARGE_FOLDER_FILES:
                    return _Sample(entries, is_large=True)
        return _Sample(entries, is_large=total_bytes > LARGE_FOLDER_BYTES)

    def _list(self, folder: _Folder) -> Iterator[_Entry]:
        """The entries that are directly in a folder."""
        with os.scandir(self._root / folder.path) as listing:
            # Source files come first, so that a sample of a large folder cannot miss them.
            children = sorted(listing, key=lambda child: not kinds.is_source(child.name))
        names = {child.name for child in children}
        folder = folder._replace(
            ignore_rules=folder.ignore_rules.for_folder(folder.path, names),
            has_scripts=any(name.endswith((".py", ".sh")) for name in names),
        )
        for child in children:
            path = f"{folder.path}/{child.name}" if folder.path else child.name
            if path in self._left_out or kinds.is_clutter(child.name):
                continue
            if kinds.is_work_folder(child) or kinds.is_latest_run_link(path):
                continue
            entry = self._classify(child, path, folder)
            yield entry
            if entry.action is PathAction.EMPTY and kinds.is_wandb_folder(path):
                yield from self._wandb_settings(path)

    def _wandb_settings(self, folder: str) -> Iterator[_Entry]:
        """Without its settings, a project that was set to work offline would go online."""
        settings = self._root / folder / kinds.WANDB_SETTINGS
        if settings.is_file():
            path = f"{folder}/{kinds.WANDB_SETTINGS}"
            yield _Entry(path, PathAction.FREEZE, settings.stat().st_size)

    def _classify(self, child: os.DirEntry[str], path: str, parent: _Folder) -> _Entry:
        if path in self._project_folders:
            return _Entry(
                path, PathAction.ENTER, folder=_Folder(path, parent.ignore_rules, is_top=True)
            )
        override = self._overrides.get(path)
        if override is None and (parent.is_forced or path in self._forced):
            return self._classify_forced(child, path, parent)
        action = override or self._action_by_rules(child, path, parent)
        size = child.stat().st_size if action is PathAction.FREEZE else 0
        if override is None:
            if action is PathAction.FREEZE:
                action = _action_by_content(child, size)
            if action is PathAction.LINK and parent.in_output:
                # Through a link, jobs would overwrite the results of the user's earlier runs.
                action = PathAction.EMPTY
        if action is PathAction.EMPTY and not child.is_dir():
            action = PathAction.ABSENT

        in_data = parent.in_data or (child.is_dir() and kinds.is_data_folder(child.name))
        if action is PathAction.ENTER:
            in_output = parent.in_output or _is_output(child, path, parent)
            folder = _Folder(path, parent.ignore_rules, in_output=in_output, in_data=in_data)
            return _Entry(path, PathAction.ENTER, folder=folder)
        if path in self._parents_of_overrides and child.is_dir():
            inherited = PathAction.LINK if action is PathAction.ALIAS else action
            folder = _Folder(path, parent.ignore_rules, inherited_action=inherited, in_data=in_data)
            return _Entry(path, PathAction.ENTER, folder=folder)
        is_guess = action is PathAction.EMPTY and override is None
        is_possibly_data = is_guess and _is_possibly_data(child, path, parent)
        return _Entry(path, action, size, is_possibly_data=is_possibly_data)

    def _classify_forced(self, child: os.DirEntry[str], path: str, parent: _Folder) -> _Entry:
        """`--freeze` overrules every rule but the one for credentials."""
        if kinds.has_credential_name(child.name) or parent.inherited_action is PathAction.SECRET:
            return _Entry(path, PathAction.SECRET)
        if child.is_file():
            action = PathAction.SECRET if kinds.holds_key(child) else PathAction.FREEZE
            return _Entry(path, action, child.stat().st_size)
        # A link further down is not followed, since it could lead round in a circle.
        is_plain = not (child.is_symlink() or kinds.belongs_to_a_tool(child.name))
        if child.is_dir() and (is_plain or path in self._forced):
            folder = _Folder(path, parent.ignore_rules, is_forced=True)
            return _Entry(path, PathAction.ENTER, folder=folder)
        return _Entry(path, PathAction.LINK)

    def _action_by_rules(self, child: os.DirEntry[str], path: str, parent: _Folder) -> PathAction:
        """The action that follows from a path's name and type, without reading its content."""
        is_folder = child.is_dir()
        # A folder called .env is often a virtual environment.
        if kinds.has_credential_name(child.name) and not kinds.is_environment(child):
            return PathAction.SECRET
        if kinds.holds_tracked_runs(path):
            return PathAction.EMPTY
        if kinds.is_wandb_settings(path) and child.is_file():
            return PathAction.FREEZE
        if _is_output(child, path, parent) and path not in parent.ignore_rules.tracked:
            return PathAction.EMPTY
        if parent.inherited_action:
            return parent.inherited_action
        if kinds.belongs_to_a_tool(child.name) or parent.ignore_rules.is_ignored(path, is_folder):
            return PathAction.LINK
        if child.is_symlink() and relative_path(self._root, os.path.realpath(child.path)):
            return PathAction.ALIAS
        if not os.access(child.path, os.R_OK):
            return PathAction.LINK
        if is_folder:
            if child.is_symlink() or kinds.is_environment(child):
                return PathAction.LINK
            return PathAction.ENTER
        # Sockets, pipes and devices cannot be copied.
        return PathAction.FREEZE if child.is_file() else PathAction.LINK


def _is_output(child: os.DirEntry[str], path: str, parent: _Folder) -> bool:
    """Whether jobs are taken to write this path. Data may have such names as `output` too."""
    if not child.is_dir():
        return not parent.in_data and kinds.is_metric_file(child.name)
    if not kinds.is_output_folder(child):
        return False
    if parent.in_data:
        return kinds.is_made_by_tools(child.name)
    # One that is ignored would be linked if it were data, and a wrong guess would then cost files.
    if parent.ignore_rules.is_ignored(path, is_folder=True) or not kinds.inputs_beside(child):
        return True
    if kinds.pairs_with_inputs(child):
        return False
    # At the top of a project, `input` and `output` are as often what a script reads and writes.
    return parent.is_top or not kinds.may_hold_data(child)


def _is_possibly_data(child: os.DirEntry[str], path: str, parent: _Folder) -> bool:
    """Whether a folder that starts empty could as well be data, so that the user must be told."""
    if parent.in_output or parent.inherited_action or not kinds.is_output_folder(child):
        return False
    # Scripts write to the top of their project or beside themselves, and git ignores results.
    is_usual = parent.is_top or parent.has_scripts or parent.ignore_rules.is_ignored(path, True)
    return (not is_usual or bool(kinds.inputs_beside(child))) and kinds.may_hold_data(child)


def _action_by_content(file: os.DirEntry[str], size: int) -> PathAction:
    if size > LARGE_FILE:
        return PathAction.LINK
    return PathAction.SECRET if kinds.holds_key(file) else PathAction.FREEZE
