"""Carries a plan out: freezes the code, records the jobs, and starts their supervisor."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from caliban._os import files, waiting
from caliban.config import home
from caliban.config.launch_options import NOTIFY
from caliban.errors import HistoryError, UsageError
from caliban.launch import named_inputs, parents, queue_control, skip_done
from caliban.launch.plan import Plan
from caliban.search import trials
from caliban.snapshot import fingerprints, git, kinds, repositories, scan
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.scan import ProjectScan
from caliban.snapshot.store import Snapshot, SnapshotStore
from caliban.store import drafts, queries, recording
from caliban.store.history import Connection, History
from caliban.store.recording import NewLaunch
from caliban.store.specs import NewJob, SpecifiedJob
from caliban.supervisor import process
from caliban.supervisor.standby import Standby
from caliban.sweep.points import Point
from caliban.sync import layout
from caliban.sync.launches import Launch, Launches
from caliban.sync.lease import SupervisorLease

_LARGE_SWEEP = 5_000  # Recording this many jobs takes about a third of a second.


@dataclass(frozen=True)
class PreparedPlan:
    """A plan whose code is frozen, and whose environment is ready."""

    plan: Plan
    code: CodeSpec


def create_snapshot_store(history: History, work_dir: str | None) -> SnapshotStore:
    """Make the folders that a launch needs, if they do not exist."""
    folder = layout.work_folder(work_dir)
    try:
        folder.mkdir(mode=0o777 if work_dir else 0o700, parents=True, exist_ok=True)
        (folder / "jobs").mkdir(exist_ok=True)
        if work_dir and not (folder / kinds.WORK_FOLDER_MARK).exists():
            (folder / kinds.WORK_FOLDER_MARK).touch()
    except (NotADirectoryError, PermissionError, FileExistsError, FileNotFoundError) as error:
        raise UsageError(
            f"Cannot keep files in {error.filename}: {error.strerror}. Choose another --work_dir."
        ) from error
    return layout.snapshot_store(history.token, work_dir)


def prepare(history: History, plan: Plan, store: SnapshotStore) -> PreparedPlan:
    """Freeze the code and build the environment. This is slow, and records nothing.

    Keep `store` open until `start` has returned, or `gc` could remove the frozen code.
    """
    parents.check_remote_parents(Launches(history), plan)
    code = freeze(history, plan, store)
    snapshot = layout.snapshot(history.token, code)
    manifest = snapshot.manifest()
    if plan.backend.links_to_project() and _has_outward_links(plan, snapshot, manifest):
        _require_links(layout.work_folder(code.work_dir), target=plan.project)
    code = _with_fingerprints(code, plan, manifest.outputs)
    program = plan.program._replace(shared_args=plan.shared_args)
    with waiting.announced(f"preparing the jobs' environment for {plan.platform.lower()}"):
        environment = plan.backend.prepare(snapshot, program, code.environment)
    return PreparedPlan(plan, replace(code, environment=environment, env=plan.env))


def _has_outward_links(plan: Plan, snapshot: Snapshot, manifest: Manifest) -> bool:
    """Whether jobs get a link that is absolute or holds `..`. By default sshfs follows neither."""
    links = set(manifest.linked) - _own_repositories(plan, snapshot, manifest.linked)
    return bool(links) or any(".." in target.split("/") for target in manifest.aliases.values())


def _own_repositories(plan: Plan, snapshot: Snapshot, paths: Iterable[str]) -> set[str]:
    """Those of these paths that are a `.git` of which each job gets its own, and not a link."""
    shared = {
        scan.relative_path(snapshot.root, snapshot.project / path) for path in plan.config.code.link
    }
    return {path for path in paths if os.path.basename(path) == ".git"} - shared


def _require_links(folder: Path, target: Path) -> None:
    """Raises UsageError if jobs in the folder could not be linked to the project's data."""
    link = folder / f".link-{os.urandom(4).hex()}"
    try:
        link.symlink_to(target)
        link.readlink()
    except PermissionError:
        raise UsageError(
            f"Jobs need symbolic links to the project's data, and the disk of {folder} does not "
            "allow those. Use a --work_dir on another disk. If it is sshfs, you can also mount it "
            "with -o no_contain_symlinks."
        ) from None
    finally:
        link.unlink(missing_ok=True)


@waiting.announced("freezing the code")
def freeze(history: History, plan: Plan, store: SnapshotStore) -> CodeSpec:
    """Put the plan's code in the store, whether that is today's or a past launch's."""
    work_dir = plan.config.work_dir_here
    if isinstance(plan.code, ProjectScan):
        code = CodeSpec(
            project=str(plan.project),
            module=plan.program.module,
            command=tuple(plan.program.command),
            file=plan.program.file,
            sweep_file=plan.sweep_file,
            code=store.freeze(plan.code).digest(),
            work_dir=work_dir,
            subfolder=plan.code.subfolder,
            git=git.describe(plan.code.root),
        )
    else:
        code = replace(plan.code, work_dir=work_dir)
        assert code.code
        store.copy_from(layout.snapshot_store(history.token, plan.code.work_dir), code.code)
        store.manifest(code.code)  # If the code is gone, this raises now rather than in each job.
    return code


def _with_fingerprints(code: CodeSpec, plan: Plan, outputs: list[str]) -> CodeSpec:
    """Add today's fingerprints of data and inputs, and say how they differ from those of `code`."""
    inputs = named_inputs.find(plan, outputs).read if plan.backend.links_to_project() else []
    updated = replace(
        code,
        data=fingerprints.of_paths(plan.project, plan.config.code.data) or None,
        inputs=fingerprints.of_paths(plan.project, inputs) or None,
    )
    today = updated.fingerprints
    for path, before in code.fingerprints.items():
        now = today.get(path, before if (plan.project / path).exists() else fingerprints.MISSING)
        if now != before:
            plan.backend.context.notify(
                f"The data in {path} has changed since then: it was {before}, and is {now}."
            )
    return updated


@waiting.announced("recording the jobs")
def start(
    history: History,
    prepared: PreparedPlan,
    check_interrupt: Callable[[], None],
    previous: Launch | None = None,
    standby: Standby | None = None,
) -> Launch | None:
    """Record the launch, whole or not at all, and start its supervisor.

    Returns None if `--skip_done` left no job to run. `check_interrupt` is called as the jobs are
    written, and may raise to abandon the launch. `previous` is the launch that the same command
    has just started, if any.
    """
    plan = following(prepared.plan, previous)
    prepared = replace(prepared, plan=plan)
    joins = previous.id if plan.joins_previous and previous and not previous.hosted else None
    # The lease is taken first, so that nobody sees the new jobs as a queue with no supervisor.
    lease = SupervisorLease(history.token, new_token())
    descriptor = lease.acquire()
    assert descriptor is not None, "nobody else knows a new token"
    launch = None
    templates = layout.git_templates(lease.launch_token, prepared.code.work_dir)
    try:
        _make_git_templates(history, prepared, templates)
        with (
            _draft(history, prepared, lease.launch_token, check_interrupt) as drafted,
            transaction(history, plan) as connection,
        ):
            if plan.submission.append and joins is None:
                joins = queue_control.launch_to_join(history, connection, plan)
            launch_id = record_launch(
                history, connection, prepared, lease.launch_token, check_interrupt, joins, drafted
            )
            if launch_id is None:
                return None
            (record,) = queries.launch_records(connection, [launch_id])
            environ = dict(plan.backend.context.environ)
            if plan.submission.notify:  # The supervisor takes it out again.
                environ[NOTIFY.variable] = plan.submission.notify
            lease.save_environment(environ)
        launch = Launch(history, record.platform, record)
        process.spawn(history, launch, descriptor, standby)
        return launch
    finally:
        if launch is None:
            lease.remove()
            files.remove_tree(templates)
            files.remove_if_empty(templates.parent)
        os.close(descriptor)


def following(plan: Plan, previous: Launch | None) -> Plan:
    """The plans of one command share one new group."""
    if plan.needs_new_xgroup and previous:
        return replace(plan, xgroup=previous.xgroup, needs_new_xgroup=False)
    return plan


def transaction(history: History, plan: Plan) -> AbstractContextManager[Connection]:
    """The transaction in which to record the plan. Slow work is done before it begins."""
    if plan.is_adaptive:
        trials.warm_up(history, plan.xgroup)
    return history.long_write() if len(plan.points) >= _LARGE_SWEEP else history.write()


@contextmanager
def _draft(
    history: History, prepared: PreparedPlan, token: str, check_interrupt: Callable[[], None]
) -> Iterator[list[SpecifiedJob] | None]:
    """For a large sweep in a new group, write a draft (see `drafts`), and yield its jobs."""
    plan = prepared.plan
    if len(plan.points) < _LARGE_SWEEP or plan.is_adaptive or not _has_new_group(history, plan):
        yield None
        return
    try:
        launch = _new_launch(prepared, token, plan.xgroup)
        yield drafts.write(history, launch, _new_jobs(plan, plan.points, check_interrupt))
    finally:
        # If the draft was published, nothing is left of it. If this fails, `gc` removes it later.
        with suppress(HistoryError), history.write() as connection:
            drafts.discard(connection, token)


def _has_new_group(history: History, plan: Plan) -> bool:
    with history.read() as connection:
        return plan.needs_new_xgroup or not queries.xgroup_ids(connection, home.user(), plan.xgroup)


def _make_git_templates(history: History, prepared: PreparedPlan, templates: Path) -> None:
    snapshot = layout.snapshot(history.token, prepared.code)
    recorded = prepared.code.git or {}
    linked = snapshot.manifest().linked
    paths = set(linked)
    if recorded.get("commit"):
        paths.add(".git")  # The top of the repository may be above what was frozen.
    for path in _own_repositories(prepared.plan, snapshot, paths):
        folder = os.path.dirname(path)
        head = {} if folder else recorded
        repositories.make_template(
            templates,
            snapshot.root,
            folder,
            commit=head.get("commit"),
            branch=head.get("branch"),
            linked=linked,
        )


def new_token() -> str:
    """A launch's name, which is unique across histories. Its jobs' names are made from it."""
    return f"{date.today():%Y%m%d}-{os.urandom(4).hex()}"


def record_launch(
    history: History,
    connection: Connection,
    prepared: PreparedPlan,
    token: str,
    check_interrupt: Callable[[], None],
    joins: int | None = None,
    drafted: list[SpecifiedJob] | None = None,
) -> int | None:
    """Write the launch and its jobs, and return its id. Returns None if it would have no jobs."""
    plan = prepared.plan
    xgroup = _unused_name(connection, plan.xgroup) if plan.needs_new_xgroup else plan.xgroup
    launch = _new_launch(prepared, token, xgroup)._replace(joins=joins)
    xgroup_ids = queries.xgroup_ids(connection, home.user(), xgroup)
    if drafted and not xgroup_ids:  # Another command may have made the group meanwhile.
        return drafts.publish(connection, launch, drafted)
    points: Iterable[Point] = plan.points
    if plan.is_adaptive:
        points = trials.next_trial(connection, plan.config, xgroup_ids)
    elif plan.skip_done and not plan.needs_new_xgroup:
        manifest = layout.snapshot(history.token, prepared.code).manifest()
        data_there = prepared.code.fingerprints if plan.config.hosts else None
        points = skip_done.remaining_points(history, connection, plan, manifest, data_there)
    return recording.record(connection, launch, _new_jobs(plan, points, check_interrupt))


def _new_launch(prepared: PreparedPlan, token: str, xgroup: str) -> NewLaunch:
    plan = prepared.plan
    return NewLaunch(
        token=token,
        xgroup=xgroup,
        user=home.user(),
        host=home.host(),
        home=str(home.path()),
        platform=plan.platform,
        parallel=plan.parallel,
        options=plan.config.to_mapping(),
        container_spec=prepared.code.to_mapping(),
        image=prepared.code.image,
        planned=len(plan.points) - plan.trial_size if plan.is_adaptive else 0,
    )


def _unused_name(connection: Connection, name: str) -> str:
    """A default name holds the time, and two launches can begin in the same second."""
    candidate = name
    for number in itertools.count(2):
        if not queries.xgroup_ids(connection, home.user(), candidate):
            break
        candidate = f"{name}-{number}"
    return candidate


def _new_jobs(
    plan: Plan, points: Iterable[Point], check_interrupt: Callable[[], None]
) -> Iterator[NewJob]:
    for index, (point, spec) in enumerate(plan.render(points)):
        check_interrupt()
        yield NewJob(
            point,
            spec,
            retry_of=plan.supersedes[index] if plan.supersedes else None,
            outputs_of=plan.outputs_of[index] if plan.outputs_of else None,
        )
