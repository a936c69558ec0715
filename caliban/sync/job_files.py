"""Gathers what the readers of metrics need to know about a job: its logs, and its metric files.

Where those files are on a remote platform, they are copied here first.
"""

import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from caliban._os import files
from caliban.errors import CalibanError
from caliban.metrics import inherited, readers
from caliban.metrics.readers.protocol import Ending
from caliban.metrics.sources import FrozenFile, Inheritance, JobFiles, Log
from caliban.runtime.paths import JobPaths
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import JobRecord, Selection
from caliban.sync import logs, outputs
from caliban.sync.launches import Launch, Launches

_NAMED_ARGUMENT = re.compile(r"(?:--?|\+*)(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)


@contextmanager
def gather(
    launches: Launches, job: JobRecord, is_taken_over: bool, globs: Sequence[str], ask: bool
) -> Iterator[JobFiles]:
    """The files stay where they are until the block ends.

    `is_taken_over` says that a later attempt works in its outputs. Without `ask`, only what is on
    this machine already is used. Raises CalibanError if the platform cannot be asked.
    """
    launch = launches.of(job)
    attempts = [*_earlier_attempts(launches, job), job]
    is_current = launch.has_files_here or ask
    if ask and not launch.has_files_here:
        for attempt in attempts:
            logs.refresh(launches.of(attempt), attempt)
    its_logs = [_log(launches.of(attempt), attempt) for attempt in attempts]
    found = _with_logs(launch, attempts, its_logs)
    if not is_current:
        found = found._replace(ending=Ending.NOT_YET, are_outputs_known=False)
    if is_taken_over or not job.started or not is_current:
        yield found
    elif launch.has_files_here:
        yield found._replace(outputs=launch.output_dir(job))
    else:
        with _copies(launch, job, globs) as folder:
            yield found._replace(outputs=folder)


def has_final_copies(launch: Launch, job: JobRecord) -> bool:
    """Whether a remote job's metric files are all on this machine, as they were when it ended."""
    return any(launch.job_paths(job.number).metric_copies.glob("final-*"))


@contextmanager
def gather_from_store(
    launches: Launches, job: JobRecord, is_taken_over: bool, globs: Sequence[str]
) -> Iterator[JobFiles]:
    """As `gather`, for an ended job. Raises CalibanError unless all of it is in the store."""
    launch = launches.of(job)
    attempts = [*_earlier_attempts(launches, job), job]
    for attempt in attempts:
        logs.refresh(launches.of(attempt), attempt)
    its_logs = [_log(launches.of(attempt), attempt) for attempt in attempts]
    found = _with_logs(launch, attempts, its_logs)
    if is_taken_over or not job.started or not launch.keeps_outputs:
        yield found
        return
    launch.require_code()  # It tells the job's own metric files from those of the project.
    with _copies(launch, job, globs) as folder, tempfile.TemporaryDirectory() as record:
        if job.inputs.parent:
            _download_inherited_record(launch, job, Path(record))
        inheritance = partial(_inheritance, launch, job, Path(record))
        yield found._replace(outputs=folder, inheritance=inheritance)


def _download_inherited_record(launch: Launch, job: JobRecord, folder: Path) -> None:
    from caliban.sync import inherited_records

    if not inherited_records.download(launch, launch.ref(job), folder):
        raise CalibanError(f"What job {job.id} got from its parent has not been uploaded.")


def _with_logs(launch: Launch, attempts: Sequence[JobRecord], its_logs: Sequence[Log]) -> JobFiles:
    job = attempts[-1]
    record = JobPaths(launch.output_dir(job).parent).inherited_metrics
    return JobFiles(
        logs=its_logs,
        outputs=None,
        ending=its_logs[-1].ending,
        restarts=len(attempts) - 1 + sum(attempt.restarts for attempt in attempts),
        arguments=_arguments(job),
        inheritance=partial(_inheritance, launch, job, record),
    )


def _earlier_attempts(launches: Launches, job: JobRecord) -> list[JobRecord]:
    """Those that worked in the same outputs, oldest first. Together they have one curve."""
    attempts = [job]
    while attempts[0].outputs_of is not None and attempts[0].retry_of is not None:
        with launches.history.read() as connection:
            earlier = list(queries.job_records(connection, Selection(ids=[attempts[0].retry_of])))
        if not earlier or (earlier[0].outputs_of or earlier[0].number) != job.outputs_of:
            break
        attempts.insert(0, earlier[0])
    return attempts[:-1]


def _log(launch: Launch, job: JobRecord) -> Log:
    is_copy = not launch.has_files_here or launch.is_only_in_store(job)
    if not job.status.is_terminal() or (is_copy and not logs.is_whole(launch, job)):
        ending = Ending.NOT_YET
    elif job.status is JobStatus.SUCCEEDED:
        ending = Ending.CLEAN
    else:
        ending = Ending.ABRUPT
    if is_copy:
        return Log(logs.path(launch, job), ending, has_other_copies=launch.uploads_itself)
    paths = launch.job_paths(job.number)
    return Log(paths.log, ending, paths.log_times, job.started.timestamp() if job.started else None)


def _arguments(job: JobRecord) -> dict[str, str]:
    """The values of `--name value`, `--name=value` and `name=value`, by the name in lower case."""
    values = {}
    for argument, following in zip(job.args, [*job.args[1:], ""], strict=False):
        named = _NAMED_ARGUMENT.fullmatch(argument)
        if named and (named["value"] is not None or argument.startswith("-")):
            values[named["name"]] = following if named["value"] is None else named["value"]
    values.update((name, str(value)) for name, value in job.params.items())
    return {
        spelling.lower().replace("-", "_"): value
        for name, value in values.items()
        for spelling in (name.rpartition(".")[2], name)
    }


def _inheritance(launch: Launch, job: JobRecord, record: Path) -> Inheritance:
    """`record` is the folder that says which metric files came from the job's parent."""
    return _from_project(launch, job)._replace(from_parent=inherited.load(record))


def _from_project(launch: Launch, job: JobRecord) -> Inheritance:
    if launch.snapshot is None:
        return Inheritance()
    try:
        manifest = launch.snapshot.manifest()
    except CalibanError:  # The code has been removed, and the job's folder was cleared of it.
        return Inheritance()
    frozen = {path: FrozenFile(file.size, file.digest) for path, file in manifest.files.items()}
    if not launch.has_files_here or launch.is_only_in_store(job):  # Copies come without the code.
        return Inheritance(frozen=frozen)
    return Inheritance(set(launch.ref(job).workdir(job.args).untouched()), frozen)


@contextmanager
def _copies(launch: Launch, job: JobRecord, globs: Sequence[str]) -> Iterator[Path]:
    """A folder with copies of the job's metric files.

    Each reader fetches into a folder of its own, so that none can disturb another. Once the job has
    ended, the first complete copy is renamed into place, and then never changes.
    """
    paths = launch.copy_paths(job) if launch.is_only_in_store(job) else launch.job_paths(job.number)
    names = sorted({os.path.basename(glob) for glob in globs})
    final = paths.metric_copies / f"final-{zlib.crc32(repr(names).encode()):08x}"
    if final.exists():
        yield final
        return
    if paths.metric_files_final.exists() and not names:  # An earlier version made these.
        yield paths.metric_files
        return

    paths.metric_copies.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=paths.metric_copies))
    try:
        outputs.fetch(launch, job, draft, [*readers.FETCHED, *names])
        if job.status.is_terminal():
            (draft / ".final").touch()  # An empty folder could be replaced by another's rename.
            with suppress(OSError):  # Another reader was first.
                draft.rename(final)
        yield final if final.exists() else draft
    finally:
        files.remove_tree(draft)
