"""Takes code, launches and jobs from the laptop, and gives queued jobs back."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from caliban.agent import login, planning
from caliban.agent.planning import LocalLaunch
from caliban.agent.session import AS_OFFERED, Session
from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.hosts import code_transfer, protocol
from caliban.hosts.protocol import LaunchOffer
from caliban.launch import queue_control, start
from caliban.platform.api import Task
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import SnapshotStore
from caliban.states import JobStatus
from caliban.store import mirrored_jobs, queries, recording, reserved_ids
from caliban.store.history import Connection
from caliban.store.mirrored_jobs import JobDefinition
from caliban.store.records import LaunchRecord, Selection
from caliban.supervisor import process
from caliban.supervisor.notifier import Occasion
from caliban.sync import layout
from caliban.sync.launches import Launch
from caliban.sync.lease import SupervisorLease

# A supervisor with a free slot looks at its queue at least every two seconds.
_SUPERVISOR_NOTICES_WITHIN = 5.0


@dataclass(frozen=True)
class _Prepared:
    offer: LaunchOffer
    launch: LocalLaunch

    def is_for(self, offer: LaunchOffer) -> bool:
        """The laptop adds the environment and the data's fingerprints between two requests."""
        ours, theirs = CodeSpec.parse(self.offer.code), CodeSpec.parse(offer.code)
        return (
            ours.code == theirs.code
            and ours.project == theirs.project
            and ours.command == theirs.command
            and self.offer.options == offer.options
            and self.offer.secrets == offer.secrets
        )


class Receiver:
    """Answers the requests that change launches. It remembers those that it has prepared."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # These keep `gc` from removing code between its arrival and the recording of its launch.
        self._store_locks = ExitStack()
        self._prepared: list[_Prepared] = []

    def put_code(self, request: protocol.PutCode) -> protocol.CodeReceipt:
        store = self._open_store(request.work_dir, request.laptop_home)
        if request.base and not store.has_manifest(request.base):
            return protocol.CodeReceipt(lacks_base=True)
        base = store.manifest(request.base) if request.base else None
        manifest = code_transfer.apply_changes(base, request.changes)
        code_transfer.unpack_contents(store, request.contents)
        missing = store.missing_contents(manifest)
        if not missing:
            store.save_manifest(manifest)
        return protocol.CodeReceipt(missing=missing)

    def prepare(self, request: protocol.Prepare) -> protocol.Readiness:
        try:
            launch = self._prepare(request.offer)
        except BaseException:
            self._store_locks.close()
            raise
        with self._session.history.read() as connection:
            last_id = reserved_ids.last_id(connection)
        return protocol.Readiness(
            parallel=launch.parallel,
            location=launch.location,
            environment=dict(launch.code.environment or {}),
            fingerprints=launch.fingerprints,
            last_id=last_id,
        )

    def take(self, request: protocol.HandOver) -> protocol.Acceptance:
        offer = request.offer
        with self._store_locks:
            store = self._open_store(
                LaunchConfig.parse(offer.options).code.work_dir, offer.laptop_home
            )
            launch = next((each.launch for each in self._prepared if each.is_for(offer)), None)
            if launch is None or not store.has_manifest(launch.code.code or ""):
                if not store.has_manifest(CodeSpec.parse(offer.code).code or ""):
                    return protocol.Acceptance(lacks_code=True)
                launch = self._prepare(offer)
            self._record_and_supervise(request, launch)
        return protocol.Acceptance()

    def resume(self, request: protocol.Resume) -> protocol.Resumed:
        session = self._session
        record = session.records([request.token]).get(request.token)
        if record is None:
            return protocol.Resumed(has_started=False)
        launch = session.launches.from_record(record)
        if not launch.is_from_here:
            raise CalibanError(f"The launch runs on {launch.host}, and ssh now leads to another.")
        login.adopt()
        if launch.lease.saved_environment() is None and not launch.lease.is_held():
            project = Path(launch.code.project)
            environ = planning.jobs_environ(launch.config, request.secrets, project, session.notify)
            launch.lease.save_environment(environ)
        return protocol.Resumed(queue_control.resume(session.history, launch, session.notify))

    def steer(self, request: protocol.SteerQueues) -> protocol.Done:
        launches = self._session.launches
        records = self._session.records(request.tokens).values()
        named = Selection(launches=[record.id for record in records])
        queues = queue_control.with_their_queues(launches, named)
        if request.pause:
            queue_control.pause(launches, queues)
        else:
            login.adopt()  # What `auto` comes to may depend on the variables of a login.
            limit = "auto" if request.is_parallel_auto else request.parallel
            queue_control.reopen(launches, queues, limit)
        return protocol.Done()

    def release(self, request: protocol.Release) -> protocol.Released:
        """Writers take turns, so the supervisor cannot claim a job while it is being given up."""
        queued = Selection(ids=request.numbers, statuses=[JobStatus.QUEUED])
        with self._session.history.write() as connection:
            parents = mirrored_jobs.parents(connection)
            jobs = [
                job for job in mirrored_jobs.live_jobs(connection, queued) if job.id not in parents
            ]
            mirrored_jobs.release(connection, {job.id: mirrored_jobs.moves(job) for job in jobs})
            released = mirrored_jobs.released(connection)
            # It also names those that an earlier try gave up, whose reply was lost.
            still_here = queries.job_ids(connection, Selection(ids=request.numbers))
        gone = released.keys() & set(request.numbers).difference(still_here)
        return protocol.Released({number: released[number] for number in gone})

    def _open_store(self, typed_work_dir: str | None, laptop_home: str) -> SnapshotStore:
        work_dir = planning.work_dir(typed_work_dir, laptop_home)
        store = start.create_snapshot_store(self._session.history, work_dir)
        self._store_locks.enter_context(store.lock())
        return store

    def _prepare(self, offer: LaunchOffer) -> LocalLaunch:
        typed_work_dir = LaunchConfig.parse(offer.options).code.work_dir
        store = self._open_store(typed_work_dir, offer.laptop_home)
        work_folder = layout.work_folder(planning.work_dir(typed_work_dir, offer.laptop_home))
        projects = self._session.projects_folder(work_folder)
        launch = planning.prepare(offer, store, projects, self._session.notify)
        self._prepared.insert(0, _Prepared(offer, launch))
        return launch

    def _record_and_supervise(self, request: protocol.HandOver, local: LocalLaunch) -> None:
        history = self._session.history
        lease = SupervisorLease(history.token, request.token)
        # The lease is taken first, so that nobody sees the new jobs as a queue with no supervisor.
        descriptor = lease.acquire()
        try:
            with history.write() as connection:
                new_jobs = _new_jobs(connection, request)
                record = _find_or_insert_launch(connection, request, local, bool(new_jobs))
                if record is None:
                    lease.remove()
                    return
                program = local.code.program
                specs = [
                    local.backend.render(Task(program, job.args, job.params)) for job in new_jobs
                ]
                mirrored_jobs.add(connection, record, list(zip(new_jobs, specs, strict=True)))
                if descriptor is not None:
                    lease.save_environment(local.backend.context.environ)
            if descriptor is None:
                descriptor = self._lease_if_supervisor_exits(lease, new_jobs)
                if descriptor is None:
                    return
                lease.save_environment(local.backend.context.environ)
            launch = Launch(history, record.platform, record)
            if new_jobs:  # A launch that had ended takes jobs from a busier host, and ends again.
                launch.notification_receipt(Occasion.END.value).unlink(missing_ok=True)
            process.spawn(history, launch, descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _lease_if_supervisor_exits(
        self, lease: SupervisorLease, new_jobs: Sequence[JobDefinition]
    ) -> int | None:
        """A supervisor that found its queue empty may be about to exit, without the new jobs."""
        numbers = Selection(ids=[job.number for job in new_jobs])
        deadline = time.monotonic() + _SUPERVISOR_NOTICES_WITHIN
        while new_jobs and time.monotonic() < deadline:
            descriptor = lease.acquire()
            if descriptor is not None:
                return descriptor
            with self._session.history.read() as connection:
                jobs = mirrored_jobs.live_jobs(connection, numbers)
            if any(job.status is not JobStatus.QUEUED or job.reason for job in jobs):
                break
            time.sleep(0.02)
        return None


def _new_jobs(connection: Connection, request: protocol.HandOver) -> list[JobDefinition]:
    """Those that are not here, and that have not been given up since the laptop offered them."""
    offered = Selection(ids=[job.number for job in request.jobs])
    present = set(queries.job_ids(connection, offered))
    in_this_launch = offered._replace(launches=queries.launch_ids(connection, request.token))
    if present != set(queries.job_ids(connection, in_this_launch)):
        raise CalibanError(
            "Other jobs there have the same ids, so a copy of this history is in use on another "
            "machine. Stop these jobs, and run them again."
        )
    released = mirrored_jobs.released(connection)
    return [
        job
        for job in request.jobs
        if job.number not in present and job.moves > released.get(job.number, -1)
    ]


def _find_or_insert_launch(
    connection: Connection, request: protocol.HandOver, local: LocalLaunch, has_new_jobs: bool
) -> LaunchRecord | None:
    """None if the launch is not here, and has no job to run here."""
    ids = queries.launch_ids(connection, request.token)
    if not ids and has_new_jobs:
        offer = request.offer
        as_offered = {"options": offer.options, "code": offer.code}
        launch = recording.NewLaunch(
            token=request.token,
            xgroup=request.xgroup,
            user=home.user(),
            host=home.host(),
            home=str(home.path()),
            platform=local.config.platform.upper(),
            parallel=local.parallel,
            options={**local.config.to_mapping(), AS_OFFERED: as_offered},
            container_spec=local.code.to_mapping(),
            image=local.code.image,
            planned=request.planned,
            joins=next(iter(queries.launch_ids(connection, request.joins or "")), None),
        )
        ids = [recording.insert_launch(connection, launch)]
        reserved_ids.assign(connection, ids[0], request.ids, request.planned)
        reserved_ids.set_aside_through(connection, request.ids.last)
    return next(iter(queries.launch_records(connection, ids)), None)
