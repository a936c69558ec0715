"""Finds where a job's outputs can be read from: its platform, or else the artifact store."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from caliban.platform.output_storage import OutputStorage, storage_of
from caliban.store.records import JobRecord
from caliban.sync.launches import Launch
from caliban.text import phrases

if TYPE_CHECKING:
    from caliban.platform.artifact_storage import ArtifactStorage


def storage(launch: Launch, job: JobRecord) -> OutputStorage:
    """Raises CalibanError if they are out of reach from here."""
    if launch.is_only_in_store(job):
        return in_store(launch)
    launch.require_folder(job)
    return storage_of(launch.backend)


def in_store(launch: Launch) -> "ArtifactStorage":
    from caliban.platform.artifact_storage import ArtifactStorage

    return ArtifactStorage(launch.bucket)


def fetch(launch: Launch, job: JobRecord, folder: Path, patterns: Sequence[str] | None) -> None:
    """Copy at least the outputs whose names match a pattern, or else all. Raises CalibanError."""
    if launch.is_only_in_store(job) and launch.keeps_outputs:
        in_store(launch).download_matching(launch.ref(job), folder, patterns or ["*"])
    elif patterns is None:
        launch.backend.fetch_outputs(launch.ref(job), folder)
    else:
        launch.backend.fetch_matching(launch.ref(job), folder, patterns)


def partial_upload_notice(launch: Launch, job: JobRecord) -> str:
    globs = phrases.shell(launch.config.artifacts.files)
    return f"Of the outputs of job {job.id}, only these were to be uploaded: {globs}"
