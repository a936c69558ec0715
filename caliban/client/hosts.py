"""Lists, checks, imports from and forgets the machines that `--host` names."""

from dataclasses import dataclass
from pathlib import Path

from caliban.client.admin import CheckResult
from caliban.client.session import Session
from caliban.config import home, settings
from caliban.config.options import Options
from caliban.errors import CalibanError, UsageError, suggest
from caliban.hosts import importing, protocol, release, visits
from caliban.hosts.connection import connect, naming_notices, on_each, own_remote
from caliban.hosts.protocol import Gpu, Hardware
from caliban.launch import options as launch_options
from caliban.launch import plan, start
from caliban.states import UNFINISHED, JobStatus, Reason
from caliban.store import launch_hosts, mirrored_jobs, queries
from caliban.store.copying import CopyResult
from caliban.store.records import Selection
from caliban.sync import reconcile

__all__ = ["Gpu", "Hardware", "Host", "Hosts"]

_FORGOTTEN_MESSAGE = "Its host was forgotten, so how it ended is unknown."


@dataclass(frozen=True)
class Host:
    name: str
    hardware: Hardware | None  # None if it did not answer.
    problem: str | None
    jobs: dict[JobStatus, int]  # The user's, as last seen if it did not answer.


class Hosts:
    def __init__(self, session: Session) -> None:
        self._notify = session.notify
        self._launches = session.launches
        self._history = session.history

    def describe(self, project: Path) -> list[Host]:
        """Those in the history and in the settings. They are all asked at the same time."""
        launch_ids = self._launch_ids()
        in_settings = [
            name
            for names in settings.every_value(launch_options.all_options(), "host", project)
            for name in names or ()
        ]
        names = sorted(
            {*(remote.destination for remote in visits.remotes(self._history)), *in_settings}
        )
        token = self._history.token

        def ask(name: str) -> Hardware:
            connection = connect(own_remote(name, token))
            return connection.call(protocol.DescribeHardware(), naming_notices(name, self._notify))

        answers = dict(zip(names, on_each(ask, names), strict=True))
        answering = [name for name in launch_ids if isinstance(answers[name], Hardware)]
        hosted = Selection(launches=[id_ for name in answering for id_ in launch_ids[name]])
        problems = reconcile.reconcile(self._launches, hosted).unreachable
        hosts = []
        for name, answer in answers.items():
            with self._history.read() as connection:
                # By ids, since a selection of launches counts a job that was resubmitted later.
                ids = queries.job_ids(connection, Selection(launches=launch_ids.get(name, [])))
                jobs = queries.counts(connection, Selection(ids=ids).newest())
            if isinstance(answer, CalibanError):
                hosts.append(Host(name, hardware=None, problem=str(answer), jobs=jobs))
            else:
                hosts.append(Host(name, answer, problems.get(name) or answer.gpu_problem, jobs))
        return hosts

    def check(self, project: Path, flags: Options) -> list[CheckResult]:
        """Check each host that `flags` name, for the platform that they or the settings name."""
        values = launch_options.gather(project, flags)
        _, config = plan.open_backend(values, flags, project, self._notify)
        request = protocol.CheckSetUp(config.to_mapping(), str(Path.home()))
        token = self._history.token

        def ask(name: str) -> protocol.Checks:
            connection = connect(own_remote(name, token), release.features_to_look(config))
            return connection.call(request, naming_notices(name, self._notify))

        results = []
        for name, answer in zip(config.hosts, on_each(ask, config.hosts), strict=True):
            if isinstance(answer, CalibanError):
                results.append(CheckResult(f"{name} ssh", ok=False, message=str(answer)))
                continue
            results.append(CheckResult(f"{name} ssh", ok=True, message="it answers"))
            for check in answer.checks:
                results.append(CheckResult(f"{name} {check.name}", check.ok, check.message))
        return results

    def import_launches(self, destination: str, dry_run: bool) -> CopyResult:
        """Learn of the user's launches there, those that are under way included."""
        store = start.create_snapshot_store(self._history, work_dir=None)
        with store.lock():
            notify = naming_notices(destination, self._notify)
            return importing.import_launches(self._history, store, destination, dry_run, notify)

    def unfinished_jobs(self, destination: str) -> Selection:
        """Raises UsageError if the history has no launch on that host."""
        known = {remote.destination for remote in visits.remotes(self._history)}
        if destination not in known:
            advice = suggest(destination, known) or " caliban hosts lists the hosts."
            raise UsageError(f"You have never run jobs on {destination}.{advice}")
        return Selection(launches=self._launch_ids().get(destination, []), statuses=UNFINISHED)

    def forget(self, destination: str) -> None:
        """Never ask a host that is gone about its jobs again. Those that had not ended are LOST."""
        unfinished = self.unfinished_jobs(destination)
        with self._history.write() as connection:
            ids = queries.job_ids(connection, unfinished)
            mirrored_jobs.end(connection, ids, JobStatus.LOST, Reason.LOST, _FORGOTTEN_MESSAGE)
            launch_hosts.forget(connection, unfinished.launches or ())
        visits.forget(own_remote(destination, self._history.token))

    def _launch_ids(self) -> dict[str, list[int]]:
        """The user's launches, by host."""
        by_host: dict[str, list[int]] = {}
        with self._history.read() as connection:
            for launch in launch_hosts.of_user(connection, home.user()):
                by_host.setdefault(launch.destination, []).append(launch.launch_id)
        return by_host
