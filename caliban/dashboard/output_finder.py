"""Finds a job's outputs, and keeps copies of remote ones for as long as the dashboard runs."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from caliban.client import Client
from caliban.client.output_folder import OutputFolder
from caliban.dashboard.views import Json, outputs
from caliban.errors import CalibanError, UsageError


class _Copy(NamedTuple):
    folder: "tempfile.TemporaryDirectory[str]"  # It is removed when nothing refers to it.
    has_everything: bool


class OutputFinder:
    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}

    def folder(self, client: Client, job_id: int) -> OutputFolder:
        """Raises CalibanError if the outputs are not here, and have not been fetched."""
        folder = client.browsing.outputs(job_id) or self._copied_folder(job_id)
        if folder is None:
            raise UsageError(f"The outputs of job {job_id} have not been fetched yet.")
        return folder

    def listing(self, client: Client, job_id: int) -> Json:
        try:
            own_folder = client.browsing.outputs(job_id)
        except CalibanError as error:
            return outputs.no_listing(problem=str(error))
        if own_folder:
            return outputs.listing(own_folder)
        copied_folder = self._copied_folder(job_id)
        if copied_folder is None:
            return outputs.no_listing(fetched="nothing")
        fetched = "everything" if self._copies[job_id].has_everything else "previews"
        return outputs.listing(copied_folder) | {"fetched": fetched}

    def fetch(self, client: Client, job_id: int, everything: bool) -> None:
        """Copy the files that can be shown, or all. If that fails, an earlier copy stays."""
        folder = tempfile.TemporaryDirectory(prefix="caliban-dashboard-")
        patterns = None if everything else outputs.PATTERNS_TO_SHOW
        client.browsing.fetch_matching(job_id, Path(folder.name), patterns)
        self._copies[job_id] = _Copy(folder, everything)

    def _copied_folder(self, job_id: int) -> OutputFolder | None:
        copy = self._copies.get(job_id)
        return OutputFolder(Path(copy.folder.name).resolve()) if copy else None
