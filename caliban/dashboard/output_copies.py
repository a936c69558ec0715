"""Finds a job's outputs, and keeps copies of remote ones for as long as the dashboard runs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from caliban.client import Client
from caliban.client.output_folder import NoSuchOutputError, OutputEntry, OutputFolder
from caliban.dashboard.views import Json, outputs
from caliban.dashboard.views.outputs import Fetched, Kind
from caliban.errors import CalibanError, UsageError

# Opening a job's outputs copies no more than this. Other files wait until they are asked for.
_MAX_FILES = 1000
_MAX_FILE_BYTES = 10**7
_MAX_BYTES = 10**8


@dataclass
class _Copy:
    fetched: Fetched
    remote: dict[str, OutputEntry] = field(default_factory=dict)  # Listed, but not copied yet.
    # It is removed when nothing refers to it any more, or the process exits.
    _temporary: "tempfile.TemporaryDirectory[str]" = field(
        default_factory=lambda: tempfile.TemporaryDirectory(prefix="caliban-dashboard-")
    )

    @property
    def path(self) -> Path:
        return Path(self._temporary.name).resolve()


class OutputCopies:
    """If a fetch fails, the earlier copy of that job's outputs stays."""

    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}

    def folder(self, client: Client, job_id: int) -> OutputFolder:
        """Raises CalibanError if the outputs are not here, and have not been fetched."""
        return client.browsing.outputs(job_id) or OutputFolder(self._copy_of(job_id).path)

    def listing(self, client: Client, job_id: int) -> Json:
        try:
            own_folder = client.browsing.outputs(job_id)
        except CalibanError as error:
            return outputs.no_listing(problem=str(error))
        if own_folder:
            return outputs.listing(own_folder)
        copy = self._copies.get(job_id)
        if copy is None:
            return outputs.no_listing(fetched=Fetched.NOTHING)
        return outputs.listing(OutputFolder(copy.path), remote=copy.remote, fetched=copy.fetched)

    def fetch_previews(self, client: Client, job_id: int) -> None:
        """Copy the small files that can be shown, and list the others if the platform can."""
        copy = _Copy(Fetched.PREVIEWS)
        if client.browsing.can_list_remote(job_id):
            left = client.browsing.fetch_chosen(job_id, copy.path, _small_files_to_show)
            copy.remote = {entry.path: entry for entry in left}
        else:
            client.browsing.fetch_matching(job_id, copy.path, outputs.PATTERNS_TO_SHOW)
        self._copies[job_id] = copy

    def fetch_everything(self, client: Client, job_id: int) -> None:
        copy = _Copy(Fetched.EVERYTHING)
        client.browsing.fetch_matching(job_id, copy.path, patterns=None)
        self._copies[job_id] = copy

    def fetch_file(self, client: Client, job_id: int, path: str) -> None:
        """Add one of the listed files to the job's copy."""
        copy = self._copy_of(job_id)
        if path not in copy.remote:
            OutputFolder(copy.path).open(path).close()  # Another page may have just fetched it.
            return
        client.browsing.fetch_chosen(job_id, copy.path, lambda entries: _only(path, entries))
        copy.remote = {other: entry for other, entry in copy.remote.items() if other != path}

    def _copy_of(self, job_id: int) -> _Copy:
        if job_id not in self._copies:
            raise UsageError(f"The outputs of job {job_id} have not been fetched yet.")
        return self._copies[job_id]


def _small_files_to_show(entries: Sequence[OutputEntry]) -> list[str]:
    """The newest come first, since a series opens on its last frame."""
    paths: list[str] = []
    room = _MAX_BYTES
    for entry in sorted(entries, key=lambda entry: entry.modified, reverse=True):
        fits = entry.size <= min(room, _MAX_FILE_BYTES) and len(paths) < _MAX_FILES
        if fits and outputs.kind_of(entry.path) is not Kind.OTHER:
            paths.append(entry.path)
            room -= entry.size
    return paths


def _only(path: str, entries: Sequence[OutputEntry]) -> list[str]:
    if all(entry.path != path for entry in entries):  # It has been removed since it was listed.
        raise NoSuchOutputError(path)
    return [path]
