"""`import --host`: learns of the launches that the user has made on a host from other machines.

They go on in their own histories there, and are mirrored here like any other. Their jobs get new
ids here, and keep their old ones as their numbers.
"""

import re
from dataclasses import replace

from caliban._os.files import is_plain_path
from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.hosts import code_transfer, mirror, protocol
from caliban.hosts.connection import Notify, connect, naming_errors, own_remote
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import SnapshotStore
from caliban.store import launch_hosts, mirrored_jobs, queries, recording
from caliban.store.copying import CopyResult
from caliban.store.history import History
from caliban.store.launch_hosts import HostedLaunch, Remote

# Both become the names of folders.
_TOKEN = re.compile(r"[0-9]{8}-[0-9a-f]{8}")
_HISTORY_NAME = re.compile(r"[0-9a-f]+-[\w.-]+", re.ASCII)


def import_launches(
    history: History, store: SnapshotStore, destination: str, dry_run: bool, notify: Notify
) -> CopyResult:
    """It is safe to repeat, and a later run adds what is new. Hold the store's lock."""
    new_jobs = already_here = 0
    to_mirror = []
    with naming_errors(destination):
        own = connect(own_remote(destination, history.token))
        for name in own.call(protocol.ListHistories(), notify).names:
            remote = Remote(destination, _checked(_HISTORY_NAME, name))
            for launch in connect(remote).call(protocol.ListLaunches()).launches:
                with history.read() as connection:
                    ids = queries.launch_ids(connection, _checked(_TOKEN, launch.token))
                    known = mirrored_jobs.ids_by_number(connection, ids).keys() & launch.numbers
                already_here += len(known)
                new_jobs += len(launch.numbers) - len(known)
                if not dry_run and len(known) < len(launch.numbers):
                    to_mirror += ids or [_add_launch(history, store, remote, launch)]
    with history.read() as connection:
        hosted = {each.launch_id: each for each in launch_hosts.of_user(connection, home.user())}
        records = queries.launch_records(connection, hosted.keys() & to_mirror)
    findings = mirror.look(history, [(record, hosted[record.id]) for record in records])
    if destination in findings.problems:
        raise CalibanError(f"{destination}: {findings.problems[destination]} Import again.")
    return CopyResult(new_jobs, already_here, under_way=0, container_specs=[])


def _add_launch(
    history: History, store: SnapshotStore, remote: Remote, launch: protocol.LaunchDescription
) -> int:
    digest = code_transfer.receive(connect(remote), launch.token, store)
    # The laptop keeps its files for the launch in its own home, whatever the host says.
    code = replace(CodeSpec.parse(launch.code), code=digest, work_dir=None)
    if code.subfolder and not is_plain_path(code.subfolder):
        raise CalibanError("It sent a launch whose folder leads out of its project.")
    config = replace(LaunchConfig.parse(launch.options), hosts=(remote.destination,))
    new_launch = recording.NewLaunch(
        token=launch.token,
        xgroup=launch.xgroup,
        user=home.user(),
        host=home.host(),
        home=str(home.path()),
        platform=launch.platform,
        parallel=None,
        options=config.to_mapping(),
        container_spec=code.to_mapping(),
        image=code.image,
        planned=launch.planned,
    )
    with history.write() as connection:
        launch_id = recording.insert_launch(connection, new_launch)
        launch_hosts.add(connection, HostedLaunch(launch_id, *remote, sweep=None))
    return launch_id


def _checked(pattern: re.Pattern[str], name: str) -> str:
    if not pattern.fullmatch(name):
        raise CalibanError(f"It sent the name {name!r}, which Caliban never gives.")
    return name
