"""Finds which of a project's linked paths changed while a job ran.

A linked folder can be a data set of millions of files, and this is done after every job. So only a
limited number of entries are looked at, nearest the top first and small folders before large ones.
The result names the linked paths that were not examined to the end.
"""

import os
import stat
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from caliban.snapshot import kinds

# A longer job gets a longer look, which then still takes less than a hundredth of its time.
MIN_ENTRIES = 1_000
MAX_ENTRIES = 20_000
_ENTRIES_PER_SECOND = 500
LARGE_FOLDER_ENTRIES = 100
_MAX_REPORTED = 20
# These mark an environment, or one of Caliban's own folders, where the job's log is written.
_MARKS_OF_SKIPPED_FOLDERS = {"pyvenv.cfg", "conda-meta", kinds.WORK_FOLDER_MARK, "history.db"}


class LinkedWrites(NamedTuple):
    changed: list[str]
    unchecked: list[str]  # The linked paths in which more may have changed.


def changed_since(
    root: Path, linked: Iterable[str], since_ns: int, job_seconds: float = 0
) -> LinkedWrites:
    """Paths are relative to `root`. `since_ns` should be a time that the filesystem gave."""
    budget = min(max(MIN_ENTRIES, int(job_seconds * _ENTRIES_PER_SECOND)), MAX_ENTRIES)
    return _Search(root, since_ns, budget).run(list(linked))


class _Search:
    def __init__(self, root: Path, since_ns: int, budget: int) -> None:
        self._root = root
        self._since_ns = since_ns
        self._budget = budget  # How many more entries may be looked at or listed.
        self._pending: deque[str] = deque()
        self._large_folders: deque[str] = deque()
        self._changed_files: list[str] = []
        self._changed_folders: list[str] = []

    def run(self, linked: list[str]) -> LinkedWrites:
        self._pending.extend(linked)
        too_large = []
        while self._budget > 0 and (self._pending or self._large_folders):
            try:
                if self._pending:
                    self._examine(self._pending.popleft())
                    continue
                folder = self._large_folders.popleft()
                names = self._names_in(folder, self._budget + 1)
                if len(names) > self._budget:
                    too_large.append(folder)
                    self._budget = 0
                else:
                    self._add(folder, names)
            except OSError:
                continue  # It is gone, or cannot be read.
        # A folder is named only if nothing that was found in it explains its change.
        found = [*self._changed_files, *self._changed_folders]
        explained = {os.path.dirname(path) for path in found}
        changed = sorted(path for path in found if path not in explained)
        left = {*self._pending, *self._large_folders, *too_large}
        while parents := {os.path.dirname(path) for path in left} - left:
            left |= parents
        unchecked = [path for path in linked if path in left]
        return LinkedWrites(changed[:_MAX_REPORTED], unchecked[:_MAX_REPORTED])

    def _examine(self, path: str) -> None:
        if kinds.belongs_to_a_tool(os.path.basename(path)):
            return
        self._budget -= 1
        status = os.stat(f"{self._root}/{path}")
        # The change time also moves for a file that was renamed, or copied with its old time.
        has_changed = status.st_ctime_ns >= self._since_ns
        if not stat.S_ISDIR(status.st_mode):
            if has_changed and stat.S_ISREG(status.st_mode):
                self._changed_files.append(path)
            return
        names = self._names_in(path, LARGE_FOLDER_ENTRIES + 1)
        if not _MARKS_OF_SKIPPED_FOLDERS.isdisjoint(names):
            return
        # Importing a module from the folder changes it too, by adding bytecode.
        if has_changed and "__pycache__" not in names:
            self._changed_folders.append(path)
        if len(names) > LARGE_FOLDER_ENTRIES:
            self._budget -= len(names)
            self._large_folders.append(path)
        else:
            self._add(path, names)

    def _add(self, folder: str, names: list[str]) -> None:
        self._pending.extend(f"{folder}/{name}" for name in names if not kinds.is_clutter(name))

    def _names_in(self, folder: str, most: int) -> list[str]:
        with os.scandir(f"{self._root}/{folder}") as entries:
            return [entry.name for entry in islice(entries, most)]
