"""Describes and checks this host, and deletes what the laptop no longer needs on it."""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import caliban
from caliban._os import files
from caliban.agent import login, logout, planning
from caliban.agent.project import ProjectFolder
from caliban.agent.session import Session, reach_platforms
from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.hosts import protocol
from caliban.launch import deletion, garbage, plan
from caliban.platform.local import gpus
from caliban.platform.local.options import GPU_BUSY_SHARE
from caliban.snapshot.code_spec import CodeSpec
from caliban.states import FINAL
from caliban.store import deletion as stored_deletion
from caliban.store import queries
from caliban.store.records import Selection
from caliban.sync import layout, reconcile
from caliban.text import phrases

_MIN_FREE_BYTES = 100 * 10**6


def delete(session: Session, request: protocol.Delete) -> protocol.Done:
    if session.has_history():
        finished = Selection(ids=request.numbers, statuses=FINAL)
        with session.history.read() as connection:
            reach_platforms(queries.launches_of(connection, finished))
        deletion.delete_jobs(session.launches, finished)
    return protocol.Done()


def collect_garbage(session: Session, request: protocol.CollectGarbage) -> protocol.Collected:
    if not session.has_history():
        return protocol.Collected()
    login.adopt()
    environments = _collect_projects(session, request.dry_run)
    collected = garbage.collect(session.launches, request.dry_run)
    reconcile.remove_finished_leases(session.launches)
    return protocol.Collected(
        snapshots=collected.snapshots,
        size=collected.size,
        images=collected.images,
        cleared_jobs=collected.cleared_jobs,
        environments=environments,
        problems=collected.problems,
    )


def _collect_projects(session: Session, dry_run: bool) -> int:
    """Remove the projects and environments that no launch uses. Returns how many environments."""
    history = session.history
    with history.read() as connection:
        unused = stored_deletion.unused_container_specs(connection, home.user()).values()
        stored = [record.container_spec for record in queries.launch_records(connection, None)]
    count = 0
    for work_dir in {None, *(CodeSpec.parse(spec).work_dir for spec in (*unused, *stored))}:
        # While the store is held alone, no launch is between its preparation and its recording.
        with layout.snapshot_store(history.token, work_dir).lock(exclusive=True):
            projects = session.projects_folder(layout.work_folder(work_dir))
            for folder, environments in _unused_folders(session, projects):
                count += environments
                if not dry_run:
                    files.remove_tree(folder)
    return count


def _unused_folders(session: Session, projects: Path) -> Iterator[tuple[Path, int]]:
    """Each folder to remove, with the number of environments in it."""
    with session.history.read() as connection:
        launches = list(map(session.launches.from_record, queries.launch_records(connection, None)))
    pythons = {launch.config.backend.python for launch in launches}
    in_use = {
        ProjectFolder.with_root(launch.snapshot.root).folder
        for launch in launches
        if launch.snapshot
    }
    for folder in list(projects.resolve().glob("*")):
        environments = list(ProjectFolder(folder, name="").environments.glob("*"))
        if folder not in in_use:
            yield folder, len(environments)
            continue
        for environment in environments:
            if str(environment / "bin" / "python") not in pythons:
                yield environment, 1


def describe_hardware(request: protocol.DescribeHardware) -> protocol.Hardware:
    environ = login.environment() or os.environ
    pool = gpus.find_pool(environ)
    free = gpus.Slots.of_this_host(pool, GPU_BUSY_SHARE.default, environ).free_devices()
    described = [
        protocol.Gpu(number, pool.names.get(number, "GPU"), is_free=number in free)
        for number in pool.devices
    ]
    return protocol.Hardware(os.cpu_count() or 1, described, pool.problem)


def check_set_up(request: protocol.CheckSetUp) -> protocol.Checks:
    values = planning.local_values(request.options, request.laptop_home)
    config = LaunchConfig.parse(values)

    def check_platform() -> str:
        notices: list[str] = []
        environ = planning.jobs_environ(config, {}, Path.home(), notices.append)
        own_values: dict[str, object] = {**values, "mount": [], "root": None}
        backend, _ = plan.open_backend(own_values, (), Path.home(), notices.append, environ)
        return " ".join([f"{backend.examine()}", *notices])

    # Each check returns what it found, or raises an error that says what to do.
    checks: dict[str, Callable[[], str]] = {
        "caliban": _check_runtime,
        "disk": lambda: _check_disk(layout.work_folder(config.code.work_dir)),
        "logout": _check_logout,
        f"platform {config.platform.lower()}": check_platform,
    }
    results = []
    for name, check in checks.items():
        try:
            results.append(protocol.Check(name, ok=True, message=check()))
        except (CalibanError, OSError) as error:
            results.append(protocol.Check(name, ok=False, message=str(error)))
    return protocol.Checks(results)


def _check_runtime() -> str:
    where = phrases.path(Path(sys.prefix))
    return f"{caliban.__version__} on Python {platform.python_version()}, in {where}"


def _check_disk(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    found = f"{phrases.path(folder)}, {phrases.size(free_bytes)} free"
    if free_bytes < _MIN_FREE_BYTES:
        raise CalibanError(f"{found}. Free some space, or use --work_dir on another disk.")
    return found


def _check_logout() -> str:
    warning = logout.warning()
    if warning:
        raise CalibanError(warning)
    return "your processes outlive your session"
