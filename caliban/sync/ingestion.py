"""Brings jobs' stored metrics up to date with their logs and files. Whoever needs them does this.

Points are stored in the same transaction as the place that was read to, so none is stored twice. Of
two readers that race, the second finds that the first has saved, and goes on from there.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from caliban._os.waiting import Progress
from caliban.config import home
from caliban.errors import CalibanError, HistoryError
from caliban.metrics.curves import Loader, Stored
from caliban.metrics.explanation import Explanation
from caliban.metrics.notices import Notice, NoticeKind
from caliban.metrics.settings import ReadingSettings
from caliban.metrics.version import VERSION
from caliban.store import launch_hosts, metrics, old_metrics, queries
from caliban.store.history import History
from caliban.store.metrics import Advance, Outcome, StoredReading
from caliban.store.old_metrics import OldReading
from caliban.store.records import JobRecord, Selection
from caliban.sync.launches import Launch, Launches

if TYPE_CHECKING:  # The readers are imported only when there is something to read.
    from caliban.metrics.reading import Reading
    from caliban.metrics.sources import JobFiles

_JOBS_AT_ONCE = 500
_POINTS_AT_ONCE = 200_000
_NOTHING_NEW = ReadingSettings()
_STORE = "the artifact store"


@dataclass
class Shortfall:
    """Why some metrics may be missing for now. `notices` has the reasons that last."""

    behind: set[int] = field(default_factory=set)  # Jobs with more to read.
    problems: dict[str, str] = field(default_factory=dict)  # By platform.


def refresh(
    launches: Launches,
    selection: Selection,
    settings: ReadingSettings = _NOTHING_NEW,
    seconds: float = math.inf,
    ask: bool = True,
    progress: Progress | None = None,
) -> Shortfall:
    """Stores what is new. After `seconds`, the rest is left.

    The parts of `settings` that are not None are remembered for these jobs, which are read again as
    far as that takes. Without `ask`, only what is on this machine already is read.
    """
    with launches.history.read() as connection:
        choose = metrics.unread if settings == _NOTHING_NEW else queries.job_ids
        ids = choose(connection, selection)
        hosted = launch_hosts.hosted_job_ids(connection, ids)
    deadline = time.monotonic() + seconds
    refresher = _Refresher(launches, settings, deadline, ask, progress or Progress())
    if hosted:
        ids = sorted(set(ids).difference(hosted))
    refresher.progress.total = len(ids)
    for start in range(0, len(ids), _JOBS_AT_ONCE):
        refresher.read(ids[start : start + _JOBS_AT_ONCE])
    if hosted and ask:
        from caliban.hosts import readings

        unread = readings.refresh(launches.history, hosted, settings, deadline)
        refresher.shortfall.behind.update(unread.behind)
        refresher.shortfall.problems.update(unread.problems)
    if hosted and (settings.patterns or settings.files or settings.ignored):
        refresher.shortfall.problems.update(_hosts_of_colleagues(launches, hosted))
    return refresher.shortfall


def _hosts_of_colleagues(launches: Launches, hosted: Sequence[int]) -> dict[str, str]:
    """A host reads its own jobs' metrics, and only their owner can ask it to."""
    with launches.history.read() as connection:
        records = queries.launches_of(connection, Selection(ids=hosted))
    return {
        launch.host: f"Only {launch.user} can change how the metrics of their jobs there are read."
        for launch in map(launches.from_record, records)
        if launch.user != home.user()
    }


def notices(launches: Launches, selection: Selection) -> dict[int, list[Notice]]:
    """What users should know about these jobs' metrics, by job. It reads no log or metric file."""
    with launches.history.read() as connection:
        found = metrics.notices(connection, selection)
        unread = metrics.unread(connection, selection)
        jobs = list(queries.job_records(connection, Selection(ids=unread)))
    for job in jobs:
        notice = _why_out_of_reach(launches.of(job), job)
        if notice:
            found.setdefault(job.id, []).append(notice)
    return found


def explain(launches: Launches, job_id: int) -> Explanation:
    """How the job's stored metrics were found, and what was passed over. Call `refresh` first."""
    from caliban.metrics.reading import Reading

    with launches.history.read() as connection:
        stored = metrics.stored(connection, [job_id]).get(job_id, StoredReading())
    catalog = Reading(stored.state).catalog(_loader(launches.history, job_id))
    its_notices = notices(launches, Selection(ids=[job_id])).get(job_id, [])
    return Explanation.of(catalog)._replace(notices=its_notices)


def _why_out_of_reach(launch: Launch, job: JobRecord) -> Notice | None:
    if launch.is_only_in_store(job) and not launch.hosted and not job.status.is_terminal():
        message = (
            f"Its metrics are those that {job.user} has stored so far, from {launch.host}. The "
            "rest are read from the artifact store once it has ended."
        )
        return Notice(NoticeKind.ELSEWHERE, message)
    if launch.record and not launch.is_from_this_home:
        # A place in a log would mean nothing in another home's copy of it.
        message = (
            f"Its files are in {launch.record.home} on {launch.host}, and its metrics are not all "
            f"stored yet. They will be when {job.user} next runs caliban results there."
        )
        return Notice(NoticeKind.ELSEWHERE, message)
    folder = launch.job_folder(job.number)
    if launch.has_files_here and job.started and not folder.exists():
        message = f"Its folder is gone, or not mounted, so not all of it could be read: {folder}"
        return Notice(NoticeKind.GONE, message)
    return None


def _loader(history: History, job_id: int) -> Loader:
    def load(segment: int, position: int) -> Iterator[Stored]:
        # A mean reads many segments side by side, so each chunk gives its connection back.
        while True:
            with history.read() as connection:
                chunk = next(metrics.load(connection, job_id, segment, position), None)
            if chunk is None:
                return
            yield chunk
            position = chunk.stop

    return load


@dataclass
class _Job:
    record: JobRecord
    stored: StoredReading
    old: OldReading | None  # What version 0001 of the schema stored, if it is not yet converted.
    is_taken_over: bool


class _Refresher:
    def __init__(
        self,
        launches: Launches,
        settings: ReadingSettings,
        deadline: float,
        ask: bool,
        progress: Progress,
    ) -> None:
        self._launches = launches
        self._history = launches.history
        self._settings = settings
        self._deadline = deadline
        self._ask = ask
        self._unsaved: list[Advance] = []
        self._unsaved_points = 0
        self._converted: set[int] = set()  # Jobs whose old rows go when they are saved.
        self.shortfall = Shortfall()
        self.progress = progress  # In jobs.

    def read(self, ids: Sequence[int]) -> None:
        if time.monotonic() > self._deadline:
            self.shortfall.behind.update(ids)
            return
        with self._history.read() as connection:
            stored = metrics.stored(connection, ids)
            old = old_metrics.stored(connection, [each for each in ids if each not in stored])
            taken_over = metrics.taken_over(connection, ids)
            jobs = [
                _Job(
                    job, stored.get(job.id, StoredReading()), old.get(job.id), job.id in taken_over
                )
                for job in queries.job_records(connection, Selection(ids=ids))
                if job.claimed and job.launch_id
            ]
        # Those that have been read least come first, so that a flood of output starves none.
        for job in sorted(jobs, key=lambda job: job.stored.revision):
            if time.monotonic() > self._deadline:
                self.shortfall.behind.add(job.record.id)
                continue
            self._read_job(job)
            self.progress.done += 1
            if self._unsaved_points > _POINTS_AT_ONCE:
                self._save()
        self._save()

    def _read_job(self, job: _Job) -> None:
        from caliban.metrics.readers.protocol import Ending
        from caliban.metrics.reading import Reading
        from caliban.metrics.sources import JobFiles
        from caliban.sync import job_files

        launch = self._launches.of(job.record)
        reading = Reading(job.stored.state)
        settings = self._settings_of(job, launch, reading)
        if self._ask and job.record.status.is_terminal() and launch.is_only_in_store(job.record):
            self._read_from_store(job, reading, settings)
            return
        if _why_out_of_reach(launch, job.record):
            # Nothing can be read, but what is stored can be converted, or named by new settings.
            if job.old or (job.stored.state and settings != reading.settings):
                nothing = JobFiles([], None, Ending.NOT_YET, are_outputs_known=False)
                self._read_files(job, reading, nothing, settings)
            return

        ask = self._ask and launch.platform not in self.shortfall.problems
        gather = partial(job_files.gather, self._launches, job.record, job.is_taken_over)
        with ExitStack() as stack:
            try:
                files = stack.enter_context(gather(settings.files or (), ask))
            except HistoryError:
                raise
            except CalibanError as error:
                self.shortfall.problems[launch.platform] = str(error)
                files = stack.enter_context(gather(settings.files or (), ask=False))
            self._read_to_end(job, reading, files, settings)

    def _read_from_store(self, job: _Job, reading: "Reading", settings: ReadingSettings) -> None:
        from caliban.artifacts.bucket import StoreError
        from caliban.sync import job_files

        if _STORE in self.shortfall.problems:
            return
        globs = settings.files or ()
        try:
            with job_files.gather_from_store(
                self._launches, job.record, job.is_taken_over, globs
            ) as files:
                self._read_to_end(job, reading, files, settings)
        except HistoryError:
            raise
        except StoreError as error:
            self.shortfall.problems[_STORE] = str(error)
        except CalibanError:  # It has not all been uploaded, which `notices` tells.
            return

    def _read_to_end(
        self, job: _Job, reading: "Reading", files: "JobFiles", settings: ReadingSettings
    ) -> None:
        from caliban.metrics.reading import Reading

        while not self._read_files(job, reading, files, settings):
            with self._history.read() as connection:  # Another reader is ahead.
                stored = metrics.stored(connection, [job.record.id]).get(job.record.id)
            if stored is None or (stored.is_complete and self._settings == _NOTHING_NEW):
                return
            job.stored, job.old, reading = stored, None, Reading(stored.state)

    def _settings_of(self, job: _Job, launch: Launch, reading: "Reading") -> ReadingSettings:
        if job.stored.state:
            return self._settings.over(reading.settings)
        config = launch.config.metrics
        objective = config.minimize or config.maximize
        at_launch = ReadingSettings(
            patterns=job.old.patterns if job.old else config.patterns,
            files=config.files,
            ignored=config.ignored,
            wanted=[objective] if objective else [],
        )
        return self._settings.over(at_launch)

    def _read_files(
        self, job: _Job, reading: "Reading", files: "JobFiles", settings: ReadingSettings
    ) -> bool:
        """Returns False if it stopped because another reader had saved first."""
        job_id, revision = job.record.id, job.stored.revision
        if job.old:
            self._keep_old_points(job_id, job.old, reading, files)
        reading.look(files, settings)
        has_more = True
        while has_more:
            has_more = reading.read_some()
            if time.monotonic() > self._deadline:
                break
            if has_more and reading.changes.size > _POINTS_AT_ONCE:
                state, changes = reading.encode(), reading.take_changes()
                self._unsaved.append(Advance(job_id, revision, state, changes, None, False))
                if job_id not in self._save():
                    return False
                revision += 1

        if has_more:
            self.shortfall.behind.add(job_id)
        is_complete = files.ending.is_over and not has_more
        state = reading.encode()
        if StoredReading(revision, state, is_complete, VERSION) != job.stored:
            catalog = reading.catalog(_loader(self._history, job_id))
            summaries = {name: metric.summary for name, metric in catalog.metrics.items()}
            outcome = Outcome(summaries, catalog.notices, catalog.links)
            changes = reading.take_changes()
            self._unsaved.append(Advance(job_id, revision, state, changes, outcome, is_complete))
            self._unsaved_points += changes.size
        return True

    def _keep_old_points(
        self, job_id: int, old: OldReading, reading: "Reading", files: "JobFiles"
    ) -> None:
        """Old points are kept if any source of their kind is gone. The rest are read again."""
        self._converted.add(job_id)
        with self._history.read() as connection:
            for kind, sources in old_metrics.sources_by_kind(connection, job_id).items():
                if all(map(files.has, sources)):
                    continue
                for chunk in old_metrics.chunks(connection, job_id, kind):
                    if old.kinds.get(chunk.name) == kind:
                        reading.keep(
                            chunk.name, chunk.source, chunk.restart, chunk.columns, sources
                        )

    def _save(self) -> set[int]:
        if not self._unsaved:
            return set()
        with self._history.write() as connection:
            saved = metrics.save(connection, self._unsaved)
            if self._converted & saved:
                old_metrics.remove(connection, list(self._converted & saved))
        self._converted -= saved
        self._unsaved, self._unsaved_points = [], 0
        return saved
