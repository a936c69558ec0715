"""Shares, through the artifact store, the record of which metric files a job got from its parent.

Without that record, another home could not tell the job's own points from its parent's. See
`caliban.metrics.inherited`.
"""

from pathlib import Path

from caliban._os import files
from caliban.artifacts import outputs
from caliban.artifacts.outputs import StoredOutputs
from caliban.metrics import inherited
from caliban.platform import artifact_storage
from caliban.platform.api import JobRef
from caliban.runtime.paths import JobPaths
from caliban.sync.launches import Launch


def upload(launch: Launch, job: JobRef) -> None:
    """It does nothing if this home has no record for the job. Raises StoreError or OSError."""
    folder = JobPaths(job.output_dir.parent).inherited_metrics
    if inherited.is_recorded(folder):
        _stored(launch, job).upload(folder, outputs.describe(folder, list(files.walk(folder))))


def download(launch: Launch, job: JobRef, folder: Path) -> bool:
    """Returns whether the store has the record. Raises StoreError or OSError."""
    stored = _stored(launch, job)
    entries = stored.entries()
    if entries is None:
        return False
    # The index goes last, since it marks the record as complete.
    stored.download(sorted(entries, key=lambda entry: entry.path == inherited.INDEX), folder)
    return True


def _stored(launch: Launch, job: JobRef) -> StoredOutputs:
    return StoredOutputs(launch.bucket, artifact_storage.inherited_key(job))
