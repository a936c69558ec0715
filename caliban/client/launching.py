"""Starts plans, plans resubmissions, and pauses and resumes queues."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from caliban._os import waiting
from caliban.client.planning import LaunchPlan
from caliban.client.session import Session
from caliban.config import home
from caliban.config.launch import FollowConfig
from caliban.config.options import Options
from caliban.launch import queue_control, start
from caliban.launch.start import PreparedPlan
from caliban.snapshot.code_spec import CodeSpec
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import Selection
from caliban.sync.launches import Launch
from caliban.sync.reconcile import SyncReport
from caliban.text import phrases


@dataclass(frozen=True)
class LaunchInfo:
    """A launch that is in the history."""

    id: int
    xgroup: str
    host: str
    is_from_here: bool
    parallel: int | None
    launch: Launch = field(repr=False)  # For the client's own use.

    @classmethod
    def from_launch(cls, launch: Launch) -> "LaunchInfo":
        assert launch.record
        return cls(
            id=launch.id,
            xgroup=launch.xgroup,
            host=launch.host,
            is_from_here=launch.is_from_here or _is_own_hosted_launch(launch),
            parallel=launch.record.parallel,
            launch=launch,
        )

    @property
    def runs_on_this_host(self) -> bool:
        return self.launch.backend.on_this_host

    @property
    def is_hosted(self) -> bool:
        """Whether it was launched with `--host`."""
        return self.launch.hosted is not None

    @property
    def work_left_here(self) -> list[str]:
        """What this machine's supervisor must still do for jobs that run on a cluster."""
        if self.launch.hosted or self.runs_on_this_host:
            return []
        config = self.launch.config
        duties = {
            "the queue of --parallel": self.parallel and config.search.space is None,
            "--retries": config.retries,
            "--search": config.search.space,
            "--early_stop": config.search.early_stop,
            "the copies of --from": config.lineage.has_parents,
        }
        return [duty for duty, is_needed in duties.items() if is_needed]


@dataclass(frozen=True)
class StartResult:
    launch: LaunchInfo | None  # None if `--skip_done` left nothing to run.
    job_count: int
    # For a launch with recorded code: how its packages differ from the first time. None if unknown.
    package_changes: list[str] | None = None
    # With `--host`: the launches of any further hosts, and a line on what each host was given.
    siblings: Sequence[LaunchInfo] = ()
    shares: Sequence[str] = ()
    hand_over_error: str | None = None  # Set if some host may not have got its jobs.


@dataclass(frozen=True)
class Resubmission:
    jobs: Selection  # The jobs that will be run again.
    job_count: int
    plans: list[LaunchPlan]


class Launcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._launches = session.launches
        self._history = session.history

    @contextmanager
    def prepare(self, plans: Sequence[LaunchPlan]) -> Iterator[list[PreparedPlan]]:
        """Freeze the code and build the environments. This may take minutes, and records nothing.

        Pass each prepared plan to `start` before the block ends.
        """
        with ExitStack() as open_stores:
            prepared: list[PreparedPlan] = []
            for planned in plans:
                work_dir = planned.plan.config.work_dir_here
                store = start.create_snapshot_store(self._history, work_dir)
                open_stores.enter_context(store.lock())
                if planned.hosts:
                    from caliban.launch import hosted

                    prepared.append(hosted.prepare(self._history, planned.plan, store))
                else:
                    prepared.append(start.prepare(self._history, planned.plan, store))
            yield prepared

    def start(
        self,
        prepared: PreparedPlan,
        check_interrupt: Callable[[], None] = lambda: None,
        previous: LaunchInfo | None = None,
    ) -> StartResult:
        """Record the jobs and start their supervisor. It does not wait for them.

        `check_interrupt` is called as jobs are written. If it raises, nothing is recorded.
        `previous` is the launch of the plan before this one, if one request made several.
        """
        earlier = previous.launch if previous else None
        if prepared.plan.config.hosts:
            return self._start_on_hosts(prepared, check_interrupt, earlier)
        launch = start.start(
            self._history, prepared, check_interrupt, earlier, self._session.standby
        )
        return self._result(prepared, [launch] if launch else [])

    def _start_on_hosts(
        self, prepared: PreparedPlan, check_interrupt: Callable[[], None], previous: Launch | None
    ) -> StartResult:
        from caliban.launch import hosted

        assert isinstance(prepared, hosted.HostedPlan)
        shares = hosted.start_on_hosts(self._history, prepared, check_interrupt, previous)
        result = self._result(prepared, [share.launch for share in shares])
        errors = [str(share.error) for share in shares if share.error]
        if errors:
            assert result.launch
            errors.append(
                "The jobs are recorded here, and may not have arrived there. None will run twice. "
                f"To go on: caliban resume {phrases.group_flag(result.launch.xgroup)}"
            )
        return replace(
            result,
            shares=[share.description for share in shares if not share.error],
            hand_over_error="\n".join(errors) or None,
        )

    def _result(self, prepared: PreparedPlan, launches: Sequence[Launch]) -> StartResult:
        if not launches:
            return StartResult(launch=None, job_count=0)
        if prepared.plan.is_adaptive:
            job_count = len(prepared.plan.points)
        else:
            with self._history.read() as connection:
                jobs = Selection(launches=[launch.id for launch in launches])
                counts = queries.counts(connection, jobs.newest())
            job_count = sum(counts.values())
        first, *siblings = map(LaunchInfo.from_launch, launches)
        return StartResult(first, job_count, _package_changes(prepared), siblings)

    def export(self, planned: LaunchPlan) -> list[Path]:
        """Write the jobs' manifests to the plan's `export_path`, and submit nothing."""
        from caliban.launch import export

        assert planned.export_path
        return export.write(self._history, planned.plan, planned.export_path)

    @waiting.announced("checking the jobs, their projects and their platforms")
    def plan_resubmission(
        self,
        jobs: Selection,
        *,
        all_jobs: bool,
        same_code: bool,
        flags: Options,
        folder: Path,
        keep_outputs: bool = False,
    ) -> Resubmission:
        """`flags` are options of `run`, which replace the recorded ones. It writes nothing.

        A project that is no longer where it was is looked for in `folder`.
        """
        from caliban.launch import resubmit

        chosen = resubmit.choose(self._launches, jobs, all_jobs)
        plans = resubmit.plan_attempts(
            self._launches,
            chosen,
            same_code=same_code,
            keep_outputs=keep_outputs,
            flags=flags,
            folder=folder,
            notify=self._session.notify,
        )
        return Resubmission(
            jobs=Selection(ids=[job.id for job in chosen.values()]),
            job_count=len(chosen),
            plans=[LaunchPlan.from_plan(plan, FollowConfig()) for plan in plans],
        )

    def queues_of(self, jobs: Selection) -> Selection:
        """Everything that waits in the same queues as these jobs."""
        return queue_control.with_their_queues(self._launches, jobs)

    def pause(self, queues: Selection) -> None:
        """Start no more jobs from these queues. Jobs in flight go on."""
        queue_control.pause(self._launches, queues)

    def reopen(self, queues: Selection, parallel: int | str | None = None) -> list[str]:
        """Undo `pause`, and perhaps change `--parallel`. Then `resume` each of `resumable`.

        Returns a message for each host that could not be told.
        """
        return queue_control.reopen(self._launches, queues, parallel)

    def resumable(self, jobs: Selection) -> list[LaunchInfo]:
        """The launches of these jobs that need a supervisor, whether or not they have one."""
        launches = queue_control.launches_needing_a_supervisor(self._launches, jobs)
        with self._history.read() as connection:  # `reopen` may have changed their limits.
            records = queries.launch_records(connection, [launch.id for launch in launches])
        limits = {record.id: record.parallel for record in records}
        return [
            replace(LaunchInfo.from_launch(launch), parallel=limits[launch.id])
            for launch in launches
            if launch.id in limits  # Otherwise it has just been stopped and deleted.
        ]

    def paused_jobs(self, report: SyncReport) -> Selection:
        """The queued jobs that a refresh found paused, or without a supervisor."""
        ids = [launch.id for launch in (*report.paused, *report.held)]
        return Selection(launches=ids, statuses=[JobStatus.QUEUED])

    def resume(self, launch: LaunchInfo) -> bool:
        """Start a supervisor for a launch from this host. Returns False if it has one already."""
        return queue_control.resume(self._history, launch.launch, self._session.notify)


def _is_own_hosted_launch(launch: Launch) -> bool:
    return bool(launch.hosted and launch.record and launch.record.user == home.user())


def _package_changes(prepared: PreparedPlan) -> list[str] | None:
    recorded = prepared.plan.code
    if not isinstance(recorded, CodeSpec) or not recorded.environment:
        return None
    if "packages" not in (prepared.code.environment or {}):
        return None
    before, after = recorded.package_versions, prepared.code.package_versions
    changes = []
    for name in sorted(before.keys() | after.keys(), key=str.lower):
        if before.get(name) != after.get(name):
            title = "Python" if name == "python" else name
            changes.append(
                f"{title} {before.get(name) or '(none)'} -> {after.get(name) or '(none)'}"
            )
    if not changes and prepared.code.image:
        return None  # It goes without saying that the same image has the same packages.
    return changes
