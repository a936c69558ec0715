"""Reads jobs' metrics, and ranks and compares the jobs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from caliban._os import waiting
from caliban.client import job_views
from caliban.client.notices import sync_notices
from caliban.client.session import Session
from caliban.config.launch import MetricsConfig
from caliban.config.options import Options
from caliban.config.ranking import RankingConfig
from caliban.errors import UsageError
from caliban.metrics.explanation import Explanation
from caliban.metrics.objective import resolve
from caliban.metrics.points import Chunk, Points
from caliban.metrics.settings import ReadingSettings
from caliban.results import comparison, description, ranking_warnings, rows
from caliban.results.comparison import Comparison
from caliban.results.rows import Row
from caliban.results.table import Table
from caliban.states import UNFINISHED, JobStatus
from caliban.store import metrics, queries, rankings
from caliban.store.records import Selection
from caliban.sync import ingestion
from caliban.sync.reconcile import SyncReport, reconcile_unless_busy
from caliban.text import phrases

_AS_REMEMBERED = ReadingSettings()
_NO_PREFERENCE = RankingConfig()
_MAX_READING_NOTICES = 5


def reading_settings(flags: Options) -> ReadingSettings:
    """The settings that these flags change. For a flag that is absent, jobs keep what they have."""
    config = MetricsConfig.parse(flags)
    return ReadingSettings(
        patterns=config.patterns or None, files=config.files or None, ignored=config.ignored or None
    )


@dataclass(frozen=True)
class Winners:
    """The best jobs, best first; or else the `problem` that keeps any from being named."""

    ids: list[int] = field(default_factory=list)
    basis: str = ""  # As in "the last val_acc, highest first".
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None


class Results:
    """Tables are made from the stored metrics. Call `refresh` first to bring those up to date."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._notify = session.notify
        self._launches = session.launches
        self._history = session.history

    def refresh(self, jobs: Selection, settings: ReadingSettings = _AS_REMEMBERED) -> SyncReport:
        """Update the jobs' states and metrics, and give notice of whatever could not be updated."""
        report = reconcile_unless_busy(self._launches, jobs)
        self._session.catch_up_with_uploads()
        notices = sync_notices(report)
        if not report.skipped_for_long_write or settings != _AS_REMEMBERED:
            notices += self.read_metrics(jobs, settings)
        for notice in notices:
            self._notify(notice)
        return report

    def read_metrics(
        self, jobs: Selection, settings: ReadingSettings = _AS_REMEMBERED, seconds: float = math.inf
    ) -> list[str]:
        """Store what is new in the jobs' logs and files. Returns notices of what is left unread."""
        with waiting.with_progress("reading the jobs' logs and files for metrics") as progress:
            shortfall = ingestion.refresh(
                self._launches, jobs, settings, seconds, progress=progress
            )
        notices = [
            f"Metrics from {platform} may be missing: {problem}"
            for platform, problem in shortfall.problems.items()
        ]
        if shortfall.behind:
            unread = phrases.plural(len(shortfall.behind), "log")
            notices.append(f"{unread} unread; caliban results reads all.")
        return notices

    def read_local_metrics(self, jobs: Selection, seconds: float) -> None:
        """Spend a moment on the files that are on this machine. It waits for nothing else."""
        if not self._history.is_long_write_running():
            ingestion.refresh(self._launches, jobs, seconds=seconds, ask=False)

    def table(
        self, jobs: Selection, ranking: RankingConfig = _NO_PREFERENCE, where: Sequence[str] = ()
    ) -> Table:
        """Rank the newest attempts. What `ranking` leaves open comes from the group's saved one."""
        return self._table(jobs, ranking, self._saved_ranking(jobs), where)

    def winners(self, jobs: Selection, count: int, where: Sequence[str] = ()) -> Winners:
        """The jobs of the top `count` trials that have wholly succeeded, as `table` ranks them."""
        table = self.table(jobs, where=where)
        if not any(job.status is JobStatus.SUCCEEDED for job in table.jobs):
            return Winners(problem="No job that could be ranked has succeeded yet.")
        if table.objective is None:
            advice = "caliban results --maximize METRIC --save remembers how to rank a group."
            return Winners(problem=f"{description.describe(table)} {advice}")
        trials = [
            trial
            for trial in table.trials()
            if all(job.status is JobStatus.SUCCEEDED for job in trial.jobs)
        ]
        if not trials:
            return Winners(problem=f"No job has succeeded with a finite {table.objective.metric}.")
        warnings = self.warnings(jobs, table)
        unfinished = sum(job.status in UNFINISHED for job in table.jobs)
        if unfinished:
            warnings.append(f"The best may yet change: {unfinished:,} of the jobs have not ended.")
        ids = [job.id for trial in trials[:count] for job in trial.jobs]
        return Winners(ids, description.basis(table), warnings)

    def matching(self, jobs: Selection, where: Sequence[str]) -> list[int]:
        """The ids of the jobs that meet the conditions, with values as `table` has them."""
        loaded = rows.load(self._launches, jobs)
        if not loaded:
            return []
        table = Table(loaded, self.chunks, _NO_PREFERENCE, self._saved_ranking(jobs), where)
        return sorted(job.id for job in table.jobs)

    def save_ranking(
        self, groups: Selection, ranking: RankingConfig, where: Sequence[str] = ()
    ) -> Table:
        """Remember a ranking for these groups, in place of any other, and return its table."""
        if not groups.xgroups:
            raise UsageError("There is no group to save a ranking for. Run some jobs first.")
        table = self._table(groups, ranking, _NO_PREFERENCE, where)  # This refuses unknown names.
        checked = replace(table.config, mean_over=tuple(table.mean_over))
        with self._history.write() as connection:
            rankings.save(connection, groups.xgroups, checked.to_mapping())
        return table

    def warnings(self, jobs: Selection, table: Table) -> list[str]:
        """Why the table's ranking could mislead, and which metrics could not be read."""
        shown = {job.id for job in table.jobs}
        return [
            *ranking_warnings.warnings(self._launches, jobs, table),
            *self._reading_notices(jobs, shown),
        ]

    def rows(self, jobs: Selection) -> list[Row]:
        """Every selected job with its metrics in brief, oldest first."""
        return rows.load(self._launches, jobs)

    def curve(self, job: Row, name: str) -> Points:
        with self._history.read() as connection:
            return metrics.curve(connection, job.result, name)

    def chunks(self, job: Row, name: str) -> Iterator[Chunk]:
        """A curve in pieces, with each piece's source. Use this where there may be millions."""
        summary = job.summary(name)
        if summary:
            with self._history.read() as connection:
                yield from metrics.chunks(connection, job.id, summary)

    def explain(self, job_id: int) -> Explanation:
        return ingestion.explain(self._launches, job_id)

    def compare(self, first_id: int, second_id: int) -> Comparison:
        first = job_views.require_record(self._history, first_id)
        second = job_views.require_record(self._history, second_id)
        table = self._table(Selection(ids=[first_id, second_id]), _NO_PREFERENCE, _NO_PREFERENCE)
        return comparison.compare(self._launches, first, second, table)

    def _table(
        self,
        jobs: Selection,
        ranking: RankingConfig,
        saved: RankingConfig,
        where: Sequence[str] = (),
    ) -> Table:
        loaded = rows.load_newest(self._launches, jobs)
        asked_for = filter(None, (ranking.minimize, ranking.maximize, ranking.at_best))
        missing = [name for name in asked_for if not _is_reported(name, loaded)]
        if missing:  # The readers may have taken it for a setting that the script printed.
            ingestion.refresh(self._launches, jobs, ReadingSettings(wanted=missing))
            loaded = rows.load_newest(self._launches, jobs)
        return Table(loaded, self.chunks, ranking, saved, where)

    def _saved_ranking(self, jobs: Selection) -> RankingConfig:
        """Several groups follow their saved rankings only if those agree."""
        with self._history.read() as connection:
            xgroup_ids = jobs.xgroups or queries.xgroup_ids_of(connection, jobs)
            saved = {RankingConfig.parse(each) for each in rankings.load(connection, xgroup_ids)}
        saved.discard(_NO_PREFERENCE)
        if len(saved) > 1:
            self._notify("These groups have different saved rankings, so none of them is used.")
        if len(saved) != 1:
            return _NO_PREFERENCE
        ranking = saved.pop()
        # Someone who names jobs wants a row for each.
        return ranking if jobs.ids is None else replace(ranking, mean_over=())

    def _reading_notices(self, jobs: Selection, shown: set[int]) -> list[str]:
        """One line for each problem, with all the jobs that have it."""
        ids_by_message = defaultdict(list)
        for job_id, notices in sorted(ingestion.notices(self._launches, jobs).items()):
            if job_id in shown:
                for notice in notices:
                    ids_by_message[notice.message].append(job_id)
        lines = [
            f"{phrases.job_ids(ids).capitalize()}: {message}"
            for message, ids in ids_by_message.items()
        ]
        if len(lines) <= _MAX_READING_NOTICES:
            return lines
        more = phrases.plural(len(lines) - _MAX_READING_NOTICES, "more notice")
        return [*lines[:_MAX_READING_NOTICES], f"{more}; caliban metrics JOB shows a job's."]


def _is_reported(name: str, loaded: Sequence[Row]) -> bool:
    return any(row.summary(resolve(name, row.result.summaries or ())) for row in loaded)
