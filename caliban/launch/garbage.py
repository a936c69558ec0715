"""`gc`: removes the code and images that no job refers to, and finished jobs from clusters."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from caliban._os import files
from caliban.config import home
from caliban.errors import CalibanError
from caliban.image import builder
from caliban.image.engine import Engine, EngineError
from caliban.launch import leftovers, store_garbage
from caliban.runtime.paths import JobPaths
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import SnapshotStore
from caliban.states import FINAL
from caliban.store import deletion, drafts, queries, uploads
from caliban.store import leftovers as leftover_records
from caliban.store.history import History
from caliban.store.launch_hosts import Remote
from caliban.store.records import Selection
from caliban.sync import layout, logs
from caliban.sync.launches import Launch, Launches


@dataclass
class Garbage:
    """What was removed, or would be in a dry run."""

    snapshots: int = 0
    size: int = 0  # Of the snapshots, in bytes.
    images: int = 0
    cleared_jobs: int = 0  # Finished jobs that were removed from their platform.
    environments: int = 0  # Those that hosts had built for jobs.
    job_folders: int = 0  # Those of deleted jobs, which `delete` did not remove.
    stored_size: int = 0  # In bytes, from artifact stores.
    problems: list[str] = field(default_factory=list)


def collect(launches: Launches, dry_run: bool) -> Garbage:
    history = launches.history
    garbage = Garbage()
    with history.read() as connection:
        unused_specs = deletion.unused_container_specs(connection, home.user())
        records = queries.launch_records(connection, None)
    own_specs = [record.container_spec for record in records if record.user == home.user()]
    stores = _snapshot_stores(
        history, list(map(CodeSpec.parse, (*own_specs, *unused_specs.values())))
    )
    with ExitStack() as held:
        # While we hold the stores alone, no launch is between freezing its code and recording it.
        for store in stores:
            held.enter_context(store.lock(exclusive=not dry_run))
        with history.read() as connection:
            records = queries.launch_records(connection, None)
        in_use = [CodeSpec.parse(record.container_spec) for record in records]
        _collect_code(stores, in_use, garbage, dry_run)
        _collect_images(stores, in_use, garbage, dry_run)
    # After a problem these rows are kept, since they lead the next run to the same stores.
    if not dry_run and not garbage.problems:
        with history.write() as connection:
            drafts.discard_abandoned(connection)
            deletion.delete_container_specs(connection, list(unused_specs))
    _clear_platforms(launches, garbage, dry_run)
    _collect_leftovers(history, garbage, dry_run)
    _collect_on_hosts(history, garbage, dry_run)
    return garbage


def _collect_leftovers(history: History, garbage: Garbage, dry_run: bool) -> None:
    """What deleted jobs have left here or in a store, unused code there, and copies from there."""
    with history.read() as connection:
        found = leftover_records.of_user(connection, home.user())
        stores = uploads.stores_of(connection, home.user())
    try:
        garbage.job_folders = leftovers.remove_here(history, found, dry_run)
    except OSError as error:
        garbage.problems.append(f"Some files of deleted jobs are left: {error}")
    done: list[int] = []
    for store in sorted(stores | {each.store for each in found.values() if each.store}):
        in_store = {id_: each for id_, each in found.items() if each.store == store}
        try:
            removed = store_garbage.collect(history, store, list(in_store.values()), dry_run)
        except CalibanError as error:
            garbage.problems.append(str(error))
            continue
        garbage.stored_size += removed
        done += in_store
    if not dry_run:
        files.remove_tree(layout.copies_folder(history.token))
    if done and not dry_run:
        with history.write() as connection:
            leftover_records.remove(connection, done)


def _collect_on_hosts(history: History, garbage: Garbage, dry_run: bool) -> None:
    from caliban.hosts import protocol, visits
    from caliban.hosts.connection import connect, on_each

    remotes = visits.remotes(history)
    with history.read() as connection:
        found = leftover_records.of_user(connection, home.user())
    # By each host's history, the numbers of the jobs that a colleague has deleted, by the row's id.
    deleted: dict[tuple[str | None, str | None], dict[int, int]] = defaultdict(dict)
    for row_id, leftover in found.items():
        deleted[leftover.host, leftover.host_history][row_id] = leftover.number

    def collect_on(remote: Remote) -> protocol.Collected:
        if deleted[remote] and not dry_run:
            connect(remote).call(protocol.Delete(list(deleted[remote].values())))
        return connect(remote).call(protocol.CollectGarbage(dry_run))

    replies = on_each(collect_on, remotes)
    for remote, reply in zip(remotes, replies, strict=True):
        if isinstance(reply, CalibanError):
            garbage.problems.append(f"Nothing was removed from {remote.destination}: {reply}")
            continue
        if deleted[remote] and not dry_run:
            with history.write() as connection:
                leftover_records.remove(connection, list(deleted[remote]))
        garbage.job_folders += len(deleted[remote])
        garbage.snapshots += reply.snapshots
        garbage.size += reply.size
        garbage.images += reply.images
        garbage.cleared_jobs += reply.cleared_jobs
        garbage.environments += reply.environments
        garbage.problems += [f"{remote.destination}: {problem}" for problem in reply.problems]


def _snapshot_stores(history: History, specs: Sequence[CodeSpec]) -> list[SnapshotStore]:
    """Each store once, and in a fixed order, so that two collectors cannot deadlock."""
    work_dirs = {None, *(spec.work_dir for spec in specs)}
    stores = [layout.snapshot_store(history.token, work_dir) for work_dir in work_dirs]
    by_folder = {store.root.resolve(): store for store in stores if store.root.exists()}
    return [by_folder[folder] for folder in sorted(by_folder)]


def _collect_code(
    stores: Sequence[SnapshotStore], in_use: Sequence[CodeSpec], garbage: Garbage, dry_run: bool
) -> None:
    wanted = {spec.code for spec in in_use if spec.code}
    for store in stores:
        manifests, contents = store.unused_files(wanted)
        garbage.snapshots += len(manifests)
        for path in (*manifests, *contents):
            garbage.size += path.stat().st_size
            if not dry_run:
                path.unlink()


def _collect_images(
    stores: Sequence[SnapshotStore], in_use: Sequence[CodeSpec], garbage: Garbage, dry_run: bool
) -> None:
    wanted = {name for spec in in_use for name in (spec.environment or {}).get("built", ())}
    by_engine = {name: store for store in stores for name in builder.engines_used(store)}
    for engine_name, store in by_engine.items():
        engine = Engine.find(engine_name, os.environ)
        try:
            for names in list(builder.unused_images(engine, store, wanted)):
                if not dry_run:
                    engine.run("rmi", *names)
                garbage.images += 1
        except EngineError as error:
            garbage.problems.append(f"Some images may be left: {error}")


def _clear_platforms(launches: Launches, garbage: Garbage, dry_run: bool) -> None:
    with launches.history.read() as connection:
        records = queries.launches_of(connection, Selection(user=home.user(), statuses=FINAL))
    for launch in map(launches.from_record, records):
        try:
            garbage.cleared_jobs += _clear_launch(launches.history, launch, dry_run)
        except CalibanError as error:
            problem = f"Finished jobs may be left on {launch.platform}: {error}"
            if problem not in garbage.problems:
                garbage.problems.append(problem)


def _clear_launch(history: History, launch: Launch, dry_run: bool) -> int:
    """Remove its finished jobs from a platform that would keep them, after saving their logs."""
    if not launch.is_from_this_home or not launch.backend.has_fleeting_logs:
        return 0
    finished = Selection(launches=[launch.id], user=home.user(), statuses=FINAL)
    with history.read() as connection:
        jobs = [launch.ref(job) for job in queries.job_records(connection, finished) if job.claimed]
    jobs = [job for job in jobs if not JobPaths(job.folder).cleared_mark.exists()]
    if jobs and not dry_run:
        logs.archive(launch, jobs, have_ended=True)
        launch.backend.clean_up(jobs)
        for job in jobs:
            JobPaths(job.folder).cleared_mark.touch()
    return len(jobs)
