"""Gives a claimed job what it needs besides its code, just before it is submitted.

That is a copy of its parent's outputs, its own version of the `--params_file`, and its variables.
Every step is safe to repeat, so a supervisor may be killed at any point of it.
"""

import errno
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from caliban.errors import CalibanError, HistoryError, UsageError
from caliban.image import entry
from caliban.metrics import inherited, sources
from caliban.metrics.inherited import ParentFile
from caliban.platform.api import Busy, JobRef, Rejected
from caliban.platform.output_storage import FolderStorage, OutputStorage, storage_of
from caliban.runtime.paths import JobPaths
from caliban.snapshot.inputs import record_parents_paths
from caliban.store import lineage, queries
from caliban.store.records import JobRecord, LiveJob
from caliban.sweep import templates
from caliban.sweep.inputs import Inputs
from caliban.sync import outputs, parent_outputs
from caliban.sync.launches import Launch, Launches
from caliban.sync.parent_outputs import Choice

# `--metric_file` can name a file with one of these endings after the job has run.
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt")


class Stager:
    def __init__(self, launches: Launches, launch: Launch) -> None:
        self._launches = launches
        self._history = launches.history
        self._launch = launch
        self._choices: dict[int, Choice] = {}  # By the parent's id.
        with self._history.read() as connection:
            has_inputs = lineage.has_inputs(connection, launch.id)
        self.has_work = has_inputs or launch.config.lineage.outputs_launch is not None

    def stage(self, job: LiveJob) -> JobRef | Busy | Rejected:
        """The job, ready to submit; or else why it must wait or fail."""
        if not self.has_work:
            return self._launch.ref(job)
        with self._history.read() as connection:
            record = queries.job_record(connection, job.id)
        assert record, "a job that has not ended cannot be deleted"
        try:
            if not record.inputs.parent and not self._launch.config.lineage.outputs_launch:
                return self._stage(record)
            with storage_of(self._launch.backend).kept_open():
                return self._stage(record)
        except HistoryError:
            raise
        except CalibanError as error:
            if isinstance(error, UsageError) or error.is_permanent:
                return Rejected(f"Could not start: {error}")
            return Busy(f"Waiting for its files: {error}")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return Busy(f"Waiting for space for its files: {error}")
            return Rejected(f"Could not start: its files could not be prepared ({error}).")

    def _stage(self, job: JobRecord) -> JobRef:
        launch, ref, inputs = self._launch, self._launch.ref(job), job.inputs
        if launch.config.lineage.outputs_launch:
            storage_of(launch.backend).remove_code(ref)
        # An attempt that works in the outputs of an earlier one has its parent's files already.
        if inputs.parent and not self._has_parents_files(job, ref):
            inputs = self._copy_parents_outputs(job, ref)
        if inputs.parent and launch.uploads_itself:  # This machine may be off when the job ends.
            from caliban.sync import inherited_records

            inherited_records.upload(launch, ref)
        variables = dict(inputs.variables)
        # Even with no values to set, the job's own file must replace any that its parent had.
        if inputs.file_values or (inputs.parent and launch.config.passing.params_file):
            variables |= self._deliver_params_file(ref, inputs)
        replacements = templates.picked_words(inputs.picks, launch.config.passing.arg_style)
        return ref._replace(
            spec=_with_words_replaced(ref.spec, replacements),
            extra_variables=_with_words_replaced(variables, replacements),
        )

    def _has_parents_files(self, job: JobRecord, ref: JobRef) -> bool:
        if inherited.is_recorded(_record_folder(ref)):
            return True
        if job.outputs_of is None or not self._launch.uploads_itself:
            return False
        from caliban.sync import inherited_records

        # The first attempt may have been launched from another of the user's machines.
        return inherited_records.download(self._launch, ref, _record_folder(ref))

    def _deliver_params_file(self, job: JobRef, inputs: Inputs) -> dict[str, str]:
        """Write the file, or return the variables from which the job's entry point will."""
        name = self._launch.config.passing.params_file
        assert name
        text = self._launch.params_file.edited(inputs.file_values)
        if not self._launch.has_files_here:
            return entry.file_variables(name, text)
        path = job.output_dir / self._launch.code.subfolder / name
        if not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(job.output_dir)):
            raise UsageError(f"{name} is behind a link, which leads out of the job's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text, encoding="utf-8")
        return {}

    def _copy_parents_outputs(self, job: JobRecord, ref: JobRef) -> Inputs:
        """Returns the job's inputs, with the paths that `--pick` has found."""
        with self._history.read() as connection:
            parent = queries.job_record(connection, job.parent_id or 0)
        if parent is None:
            raise UsageError("its parent has been deleted.")
        parents_launch = self._launches.of(parent)
        if parent.id not in self._choices:
            self._choices[parent.id] = parent_outputs.choose(
                parents_launch, parent, self._launch.config.lineage, self._launch.code.subfolder
            )
        choice = self._choices[parent.id]
        picks = {key: path or choice.picks[key] for key, path in job.inputs.picks.items()}
        if picks != job.inputs.picks:
            with self._history.write() as connection:
                lineage.save_picks(connection, job, picks)
        source = outputs.storage(parents_launch, parent)
        self._transfer(source, parents_launch.ref(parent), choice.paths, ref)
        if self._launch.has_files_here:
            supplied = parent_outputs.supplied_paths(parents_launch, choice)
            record_parents_paths(ref.output_dir, supplied)
        self._record_metric_files(ref)
        return job.inputs._replace(picks=picks)

    def _transfer(
        self, source: OutputStorage, parent: JobRef, paths: Sequence[str], job: JobRef
    ) -> None:
        target = storage_of(self._launch.backend)
        if source.location == target.location:
            target.copy(parent, paths, job)
        elif isinstance(source, FolderStorage):
            target.upload(parent.output_dir, paths, job)
        elif isinstance(target, FolderStorage):
            source.download(parent, paths, job.output_dir)
        else:
            with _scratch_folder(job) as folder:
                source.download(parent, paths, Path(folder))
                target.upload(Path(folder), paths, job)

    def _record_metric_files(self, job: JobRef) -> None:
        storage = storage_of(self._launch.backend)
        globs = self._launch.config.metrics.files
        listed = {
            file.path: ParentFile(file.size, file.modified)
            for file in storage.list(job)
            if file.link is None
            and (file.path.endswith(_TABLE_SUFFIXES) or sources.is_candidate(file.path, globs))
        }
        names = [name for name in listed if sources.is_candidate(name, globs)]
        if isinstance(storage, FolderStorage) or not names:
            inherited.record(_record_folder(job), listed, job.output_dir, names)
            return
        with _scratch_folder(job) as folder:
            storage.download(job, names, Path(folder))
            inherited.record(_record_folder(job), listed, Path(folder), names)


def _record_folder(job: JobRef) -> Path:
    return JobPaths(job.output_dir.parent).inherited_metrics


def _scratch_folder(job: JobRef) -> "tempfile.TemporaryDirectory[str]":
    """It is in the job's folder, since the system's may be too small for a checkpoint."""
    job.folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=".transfer-", dir=job.folder)


def _with_words_replaced(value: Any, replacements: Mapping[str, str]) -> Any:
    """Each backend keeps a job's arguments somewhere else in its spec, so this walks all of it."""
    if isinstance(value, Mapping):
        return {key: _with_words_replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_words_replaced(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value
