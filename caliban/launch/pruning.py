"""Removes ended jobs' outputs, and keeps their records, code, logs and metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from caliban.errors import CalibanError
from caliban.launch import deletion
from caliban.launch.plan import Notify
from caliban.platform import output_globs
from caliban.platform.output_storage import OutputStorage, StoredFile, storage_of
from caliban.store import labels, lineage, metrics, queries, uploads
from caliban.store.records import JobRecord, Selection
from caliban.sync import job_files, outputs
from caliban.sync.launches import Launch, Launches
from caliban.sync.parent_outputs import PRUNED

_EVERYTHING = "*"


@dataclass(frozen=True)
class Removal:
    """The files to remove from one output folder, and the attempts that worked in it."""

    jobs: Sequence[JobRecord]
    files: Sequence[StoredFile]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True)
class PrunePlan:
    removals: Sequence[Removal]
    globs: Sequence[str]
    # The ids of the jobs that are left alone, by the reason, as in "tagged".
    passed_over: dict[str, list[int]]


def plan(
    launches: Launches,
    selection: Selection,
    *,
    keep: Collection[int],
    named: Collection[int],
    globs: Sequence[str],
) -> PrunePlan:
    """What would be removed. The jobs' metrics must have been read.

    Tagged jobs are passed over unless they are among those `named` by their ids.
    """
    with launches.history.read() as connection:
        jobs = list(queries.job_records(connection, selection))
    protected = _protected(launches, selection, jobs, keep, named)
    by_folder: dict[Path, list[JobRecord]] = defaultdict(list)
    for job in jobs:
        if job.id in protected or (job.started and launches.of(job).keeps_outputs):
            by_folder[launches.of(job).output_dir(job)].append(job)
    used_by_others = deletion.outputs_of_others(launches, jobs) if jobs else {}

    removals = []
    passed_over = defaultdict(list)
    candidates = []
    for folder, attempts in by_folder.items():
        newest = attempts[-1]
        blocker = next((job for job in reversed(attempts) if job.id in protected), None)
        if blocker:
            passed_over[protected[blocker.id]].append(blocker.id)
        elif used_by_others.get(folder, 0) > newest.id:
            passed_over["sharing outputs with a later attempt"].append(newest.id)
        else:
            candidates.append(attempts)
    with _storages_kept_open(launches, [attempts[-1] for attempts in candidates]):
        for attempts in candidates:
            launch = launches.of(attempts[-1])
            stored = _storage(launch, attempts[-1]).list(launch.ref(attempts[-1]))
            files = output_globs.matching(stored, globs) if globs else stored
            if files:
                removals.append(Removal(attempts, files))
    return PrunePlan(removals, globs, dict(passed_over))


def carry_out(launches: Launches, pruning: PrunePlan, notify: Notify = lambda _: None) -> None:
    """Each job is marked before its files go, so that none is used with some of them missing."""
    with _storages_kept_open(launches, [removal.jobs[-1] for removal in pruning.removals]):
        for removal in pruning.removals:
            _remove(launches, removal, pruning.globs or [_EVERYTHING])
    _remove_from_stores(launches, pruning.removals, notify)


def _storage(launch: Launch, job: JobRecord) -> OutputStorage:
    return outputs.in_store(launch) if launch.is_only_in_store(job) else storage_of(launch.backend)


def _remove_from_stores(launches: Launches, removals: Sequence[Removal], notify: Notify) -> None:
    """Where that cannot be done now, the uploader later makes the store match what is left."""
    failed_stores = set()
    for removal in removals:
        job = removal.jobs[-1]
        launch = launches.of(job)
        store = launch.config.artifacts.store
        if not store or launch.uploads_itself or launch.is_only_in_store(job):
            continue
        with launches.history.read() as connection:
            # The uploader may be at work on it, and would not notice that parts had gone.
            is_pending = bool(uploads.pending_jobs(connection, Selection(ids=[job.id])))
        if store not in failed_stores and not is_pending:
            try:
                outputs.in_store(launch).remove(launch.ref(job), [f.path for f in removal.files])
                continue
            except CalibanError as error:
                notify(f"{error} A later command removes the files from it too.")
                failed_stores.add(store)
        with launches.history.write() as connection:
            uploads.upload_again(connection, job.id, launch.id)


@contextmanager
def _storages_kept_open(launches: Launches, jobs: Sequence[JobRecord]) -> Iterator[None]:
    with ExitStack() as stack:
        for launch in set(map(launches.of, jobs)):
            stack.enter_context(storage_of(launch.backend).kept_open())
        yield


def _remove(launches: Launches, removal: Removal, removed_globs: Sequence[str]) -> None:
    newest = removal.jobs[-1]
    with launches.history.write() as connection:
        # Time has passed while the user was asked.
        heir = queries.next_attempt(connection, newest.id)
        if newest.id in lineage.needed_parents(connection) or (heir and heir.outputs_of):
            raise CalibanError(f"A new job needs the outputs of job {newest.id}. Try again.")
        for job in removal.jobs:
            globs = dict.fromkeys([*job.details.get(PRUNED, ()), *removed_globs])
            lineage.set_details(connection, job, {PRUNED: list(globs)})
    launch = launches.of(newest)
    _storage(launch, newest).remove(launch.ref(newest), [f.path for f in removal.files])


def _protected(
    launches: Launches,
    selection: Selection,
    jobs: Sequence[JobRecord],
    keep: Collection[int],
    named: Collection[int],
) -> dict[int, str]:
    """For each job whose outputs must stay, why. Of several reasons, the last one set counts."""
    with launches.history.read() as connection:
        unread = set(metrics.unread(connection, selection))
        unread -= metrics.taken_over(connection, list(unread))  # Only their logs are read.
        needed = lineage.needed_parents(connection)
        tagged = set(labels.tagged_ids(connection, selection)) - set(named)
        not_uploaded = set(uploads.pending_jobs(connection, selection)) - set(named)
    reasons = dict.fromkeys(not_uploaded, "not yet in the artifact store, and not named by id")
    # The end of a remote job's log can come minutes late, but that is not among its outputs.
    reasons |= {
        job.id: "with metrics that could not be stored yet"
        for job in jobs
        if job.id in unread and not job_files.has_final_copies(launches.of(job), job)
    }
    reasons |= {job.id: "not ended" for job in jobs if not job.status.is_terminal()}
    reasons |= dict.fromkeys(needed, "needed by a job that has yet to start")
    reasons |= dict.fromkeys(tagged, "tagged")
    reasons |= dict.fromkeys(keep, "named by --keep")
    return reasons
