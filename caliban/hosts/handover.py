"""Gives a host a launch, and the jobs that it is not known to have. It is safe to repeat.

The jobs are in the laptop's history first. So if the connection is cut, they wait there, and the
next attempt offers the same jobs under the same numbers. The host takes each at most once.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from caliban.config.artifacts import ArtifactConfig
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.hosts import code_transfer, protocol, release
from caliban.hosts.connection import Connection, Notify, connect, naming_errors, naming_notices
from caliban.snapshot import kinds
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import Snapshot, SnapshotStore
from caliban.states import JobStatus
from caliban.store import mirrored_jobs, queries, queues, reserved_ids
from caliban.store.history import History
from caliban.store.launch_hosts import HostedLaunch, Remote
from caliban.store.mirrored_jobs import JobDefinition
from caliban.store.records import LaunchRecord, Selection

# The key in a launch's environment that says which host it describes.
HOST_KEY = "host"


def make_offer(
    config: LaunchConfig,
    code: CodeSpec,
    store: SnapshotStore,
    secrets: Mapping[str, str],
    *,
    shared_args: list[str],
    trial_size: int = 1,
    flags: list[str] | None = None,
) -> protocol.LaunchOffer:
    snapshot = Snapshot(store.root, code.code or "", Path(code.project), code.subfolder)
    data_paths = [
        path
        for path in snapshot.manifest().linked
        if not kinds.belongs_to_a_tool(os.path.basename(path))
        and not kinds.is_environment(snapshot.root / path)
    ]
    return protocol.LaunchOffer(
        # It is the laptop that uploads, since the host may have neither obstore nor credentials.
        options=replace(config, artifacts=ArtifactConfig()).to_mapping(),
        flags=flags or [],
        code=code.to_mapping(),
        shared_args=shared_args,
        trial_size=trial_size,
        data_paths=data_paths,
        secrets=dict(secrets),
        laptop_home=str(Path.home()),
    )


def prepare(
    remote: Remote, offer: protocol.LaunchOffer, store: SnapshotStore, notify: Notify
) -> protocol.Readiness:
    """Send the code, and have the host check the launch and build its environment."""
    code = CodeSpec.parse(offer.code)
    if (code.environment or {}).get(HOST_KEY) != remote.destination:
        # An environment that another machine recorded means nothing there.
        offer = replace(offer, code=replace(code, environment=None).to_mapping())
    notify = naming_notices(remote.destination, notify)
    with naming_errors(remote.destination):
        connection = _connect(remote, offer, store)
        _send_code(connection, offer, store, notify)
        readiness = connection.call(protocol.Prepare(offer), notify)
    return replace(readiness, environment={**readiness.environment, HOST_KEY: remote.destination})


class HandOver:
    """One attempt. Only `send` uses the network, and only it may be called from another thread."""

    def __init__(
        self,
        history: History,
        launch: LaunchRecord,
        hosted: HostedLaunch,
        store: SnapshotStore,
        secrets: Mapping[str, str],
    ) -> None:
        self._history = history
        self._remote = hosted.remote
        self._store = store
        own_jobs = Selection(launches=[launch.id])
        with history.read() as connection:
            queued = list(queries.job_records(connection, own_jobs.having([JobStatus.QUEUED])))
            # All jobs have the same shared arguments, so any of them will do.
            examples = queued[:1] or list(queries.job_records(connection, own_jobs, last=1))
            planned = sum(search.planned for search in queries.searches(connection, own_jobs))
            block = reserved_ids.block_of(connection, launch.id)
            ahead = [
                each.launch_id
                for each in queues.members(connection, launch.id)
                if each.launch_id < launch.id
            ]
            joined = queries.launch_records(connection, ahead[-1:])
        assert block, "it is set aside when a launch is recorded for a host"
        # A job that is to be stopped is never offered. The next look settles it.
        self._jobs = [job for job in queued if job.checked is None and job.stop_grace is None]
        self._request = protocol.HandOver(
            offer=make_offer(
                LaunchConfig.parse(launch.options),
                CodeSpec.parse(launch.container_spec),
                store,
                secrets,
                shared_args=examples[0].script_args if examples else [],
                trial_size=max(1, len(queued)),
            ),
            token=launch.token,
            xgroup=launch.xgroup,
            joins=joined[0].token if joined else None,
            ids=block,
            planned=planned if hosted.search_stop_grace is None else 0,
            jobs=list(map(JobDefinition.of, self._jobs)),
        )

    def send(self, notify: Notify) -> None:
        """Raises CalibanError. The host may then have the jobs or not."""
        notify = naming_notices(self._remote.destination, notify)
        offer = self._request.offer
        with naming_errors(self._remote.destination):
            connection = _connect(self._remote, offer, self._store)
            if connection.call(self._request, notify).lacks_code:
                _send_code(connection, offer, self._store, notify)
                if connection.call(self._request, notify).lacks_code:
                    raise CalibanError("The frozen code was removed there as soon as it arrived.")

    def confirm(self) -> None:
        """Record that the host has the jobs, once `send` has returned."""
        offered = {(job.id, mirrored_jobs.moves(job)) for job in self._jobs}
        with self._history.write() as connection:
            current = mirrored_jobs.live_jobs(
                connection, Selection(ids=[job.id for job in self._jobs])
            )
            ids = [job.id for job in current if (job.id, mirrored_jobs.moves(job)) in offered]
            mirrored_jobs.confirm(connection, ids, datetime.now())


def _connect(remote: Remote, offer: protocol.LaunchOffer, store: SnapshotStore) -> Connection:
    manifest = store.manifest(CodeSpec.parse(offer.code).code or "")
    return connect(
        remote, release.features_to_run(LaunchConfig.parse(offer.options), offer.secrets, manifest)
    )


def _send_code(
    connection: Connection, offer: protocol.LaunchOffer, store: SnapshotStore, notify: Notify
) -> None:
    code = CodeSpec.parse(offer.code)
    assert code.code
    work_dir = LaunchConfig.parse(offer.options).code.work_dir
    code_transfer.send(
        connection, store, code.code, project=code.project, work_dir=work_dir, notify=notify
    )
