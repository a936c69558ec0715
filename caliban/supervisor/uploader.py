"""The uploader: a background process that copies launches' files to their artifact store.

It is apart from the supervisor, so that a store which is slow or down holds up no queue. It sends
the code first, then logs as they grow, and each job's outputs once it has ended.

The history records what has arrived, and every upload is safe to repeat. So the process can be
killed at any moment, and the next command that looks at jobs starts another. It exits once no job
is running and it has tried everything.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from caliban.artifacts import logs as stored_logs
from caliban.artifacts.bucket import StoreError, StoreForbidden
from caliban.artifacts.code import StoredCode
from caliban.artifacts.logs import StoredLog
from caliban.errors import CalibanError, HistoryError, HistoryOffline
from caliban.platform import artifact_storage, output_globs
from caliban.platform.artifact_storage import ArtifactStorage
from caliban.platform.output_storage import FolderStorage, storage_of
from caliban.states import JobStatus
from caliban.store import metrics, queries
from caliban.store import uploads as upload_records
from caliban.store.history import History
from caliban.store.records import JobRecord, Selection
from caliban.sync import background, ingestion, inherited_records, logs, uploads
from caliban.sync.launches import Launch, Launches
from caliban.sync.parent_outputs import PRUNED
from caliban.sync.reconcile import reconcile

# In seconds.
_ROUND_INTERVAL = 0.5
_PLATFORM_INTERVAL = 20.0  # Between polls of a platform that no supervisor is polling.
_MAX_RETRY_DELAY = 60.0
_MAX_TIME_WITHOUT_ANSWERS = 3600.0  # After that, it leaves a silent platform to a later command.
_NOT_SAVED_BY_POD = "the outputs ended with a pod that did not upload them. Its log may say why."
_ONLY_EARLIER_OUTPUTS = "The store has only the files that the pod started with."


def main() -> None:
    """Each argument is a launch's id and the descriptor of its lock, as in `12:5`."""
    pairs = [argument.split(":") for argument in sys.argv[1:]]
    descriptors = {int(launch_id): int(descriptor) for launch_id, descriptor in pairs}
    uploaders = background.when_online(lambda: _connect(list(descriptors)))
    while uploaders:
        for uploader in list(uploaders):
            with suppress(HistoryOffline):
                if not uploader.run_round():
                    uploaders.remove(uploader)
                    os.close(descriptors[uploader.launch.id])
        if uploaders:
            time.sleep(_ROUND_INTERVAL)


def _connect(launch_ids: list[int]) -> list["LaunchUploader"]:
    launches = Launches(History.open())
    with launches.history.read() as connection:
        records = queries.launch_records(connection, launch_ids)
    return [LaunchUploader(launches, launches.from_record(record)) for record in records]


class LaunchUploader:
    def __init__(self, launches: Launches, launch: Launch) -> None:
        self.launch = launch
        self._launches = launches
        self._history = launches.history
        self._jobs = Selection(launches=[launch.id])
        self._storage = ArtifactStorage(launch.bucket)
        self._logs: dict[str, StoredLog] = {}  # Those of running jobs, by their keys.
        self._next_log_upload: dict[int, float] = {}  # By job id.
        self._next_poll = self._next_try = self._retry_delay = 0.0
        self._last_answer = time.monotonic()

    def run_round(self) -> bool:
        """Returns whether another round is needed."""
        lock = uploads.lock_path(self.launch)
        if not lock.exists():  # The user has removed the whole home.
            return False
        self._poll_platform()
        # These are read first, so that a job which ends during the round gets another.
        with self._history.read() as connection:
            is_over = uploads.is_over(connection, self.launch)
            goes_on = not is_over and uploads.is_producing(connection, self.launch)
        goes_on &= time.monotonic() - self._last_answer < _MAX_TIME_WITHOUT_ANSWERS
        if goes_on and time.monotonic() < self._next_try:
            return True

        error = self._try_uploads()
        self._retry_delay = min(2 * self._retry_delay + 1, _MAX_RETRY_DELAY) if error else 0
        self._next_try = time.monotonic() + self._retry_delay
        if is_over and not error:
            with self._history.write() as connection:
                upload_records.set_done(connection, self.launch.id)
            if lock.stat().st_size == 0:
                lock.unlink()
        # Once it has gone, the next command starts an uploader with that command's credentials.
        return goes_on and not isinstance(error, StoreForbidden)

    def _poll_platform(self) -> None:
        """On a cluster, the supervisor exits as soon as the jobs are submitted."""
        if time.monotonic() < self._next_poll:
            return
        report = reconcile(self._launches, self._jobs, trust_supervisors=True)
        self._next_poll = time.monotonic() + _PLATFORM_INTERVAL
        if not report.stale:
            self._last_answer = time.monotonic()

    def _try_uploads(self) -> Exception | None:
        """Upload all that is due. Returns the first error, which is also stored for `status`."""
        with self._history.read() as connection:
            state = upload_records.get(connection, self.launch.id)
            ended = Selection(ids=upload_records.pending_jobs(connection, self._jobs))
            jobs = [
                *queries.job_records(connection, ended),
                *queries.job_records(connection, self._jobs.having([JobStatus.RUNNING])),
            ]
        if state is None:  # The launch has been deleted.
            return None
        errors = [] if state.has_code else [self._attempt(self._upload_code)]
        for job in jobs:
            if any(isinstance(error, StoreError) for error in errors):
                break  # The others would fail in the same way.
            has_ended = job.status.is_terminal()
            upload = self._upload_ended_job if has_ended else self._upload_running_job
            errors.append(self._attempt(partial(upload, job)))
        error = next(filter(None, errors), None)
        problem = str(error).encode(errors="backslashreplace").decode() if error else None
        if problem != state.problem:
            with self._history.write() as connection:
                upload_records.set_problem(connection, self.launch.id, problem)
        return error

    def _attempt(self, upload: Callable[[], None]) -> Exception | None:
        """Returns the error, if it failed."""
        try:
            upload()
        except HistoryError:
            raise
        except (CalibanError, OSError) as error:
            self._logs.clear()  # A write that seemed to fail may have arrived.
            return error
        return None

    def _upload_code(self) -> None:
        """See `upload_records.begin_collection` for how this keeps clear of `gc`."""
        snapshot, store = self.launch.snapshot, self.launch.bucket.url
        assert snapshot
        code = StoredCode(self.launch.bucket, self._history.token)
        with self._history.read() as connection:
            is_shared = upload_records.is_code_uploaded(connection, store, snapshot.digest)
            collection = upload_records.latest_collection(connection, store)
        if not is_shared or not code.has_manifest(snapshot.digest):
            manifest = snapshot.manifest()
            code.upload_manifest(manifest)
            with self._history.read() as connection:
                has_begun = upload_records.latest_collection(connection, store) != collection
            if collection.is_running or has_begun:
                raise CalibanError(f"A caliban gc was removing unused code from {store}.")
            code.upload_contents(manifest, snapshot.store)
        with self._history.write() as connection:
            upload_records.set_code_uploaded(connection, self.launch.id)

    def _upload_running_job(self, job: JobRecord) -> None:
        if time.monotonic() < self._next_log_upload.get(job.id, 0):
            return
        if not self.launch.uploads_itself:
            for replica in self._replicas():
                self._upload_log(job, replica)
        # Colleagues see only the metrics that are stored.
        ingestion.refresh(self._launches, Selection(ids=[job.id]), seconds=1)
        age = (datetime.now() - (job.started or job.created)).total_seconds()
        interval = max(stored_logs.upload_interval(age), 20 * self.launch.backend.pace)
        self._next_log_upload[job.id] = time.monotonic() + interval

    def _upload_ended_job(self, job: JobRecord) -> None:
        self._next_log_upload.pop(job.id, None)
        # Its metrics come first, since `--artifact_files` may leave its metric files out.
        ingestion.refresh(self._launches, Selection(ids=[job.id]))
        uploaded_logs = [self._upload_log(job, replica) for replica in self._replicas()]
        inherited_records.upload(self.launch, self.launch.ref(job))
        loss = self._upload_outputs(job) if job.started or job.outputs_of else None
        for log in uploaded_logs:
            if not log.is_whole:
                log.finish()
        with self._history.write() as connection:
            current = queries.job_record(connection, job.id)
            # If it has been pruned meanwhile, it stays due, and the next try removes those files.
            if current and current.details.get(PRUNED) == job.details.get(PRUNED):
                upload_records.set_job_uploaded(connection, job.id, loss)

    def _replicas(self) -> list[str | None]:
        return [None, *self.launch.backend.replicas()[1:]]

    def _upload_log(self, job: JobRecord, replica: str | None) -> StoredLog:
        key = artifact_storage.log_key(self.launch.ref(job), replica)
        log = self._logs.pop(key, None) or StoredLog(self.launch.bucket, key)
        if not job.status.is_terminal():
            self._logs[key] = log
        if log.is_whole:
            return log
        if self.launch.has_files_here:
            self.launch.require_folder(job)
        else:
            logs.refresh(self.launch, job, replica)
        path = logs.path(self.launch, job, replica)
        if path.exists() and path.stat().st_size > log.size:
            # A pod's own copy marks restarts in other words, so it cannot be continued from ours.
            if any(piece.writer != stored_logs.LAUNCHER for piece in log.pieces):
                log.clear()
            log.append_file(path, log.size, stored_logs.LAUNCHER)
        return log

    def _upload_outputs(self, job: JobRecord) -> str | None:
        """Returns what has been lost, if anything."""
        launch, ref = self.launch, self.launch.ref(job)
        with self._history.read() as connection:
            is_taken_over = bool(metrics.taken_over(connection, [job.id]))
        if is_taken_over or not launch.keeps_outputs:
            return None
        if launch.uploads_itself:
            if not job.started or launch.bucket.get(artifact_storage.receipt_key(ref)) is not None:
                return None
            if self._storage.of(ref).entries() is None:
                return _NOT_SAVED_BY_POD
            return f"{_NOT_SAVED_BY_POD} {_ONLY_EARLIER_OUTPUTS}"

        source = storage_of(launch.backend)
        with source.kept_open():
            stored = source.list(ref)
            globs = launch.config.artifacts.files
            chosen = output_globs.matching(stored, globs) if globs else stored
            paths = output_globs.with_link_targets(stored, chosen)
            if isinstance(source, FolderStorage):
                self._storage.upload(ref.output_dir, paths, ref)
                return None
            ref.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".upload-", dir=ref.folder) as folder:
                source.download(ref, paths, Path(folder))
                self._storage.upload(Path(folder), paths, ref)
        return None
