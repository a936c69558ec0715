"""`--skip_done`: finds the points that a group has run with the same code and variables."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from caliban.config import home, settings
from caliban.errors import CalibanError
from caliban.launch import named_inputs
from caliban.launch.plan import Plan
from caliban.snapshot import arguments, fingerprints
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.ignores import IGNORE_FILE
from caliban.snapshot.manifest import FrozenFile, Manifest
from caliban.states import UNFINISHED, JobStatus
from caliban.store import queries
from caliban.store.history import Connection, History
from caliban.store.records import Selection
from caliban.store.reuse import digest
from caliban.sweep.inputs import Inputs, pick_placeholder
from caliban.sweep.points import Point
from caliban.sync import layout
from caliban.sync.launches import Launches
from caliban.text import phrases


def files_that_are_not_code(sweep_files: Iterable[str | None]) -> set[str]:
    """These choose which jobs run, so an edit to one does not change what a job does."""
    return {settings.PROJECT_FILE, *filter(None, sweep_files)}


def code_of(
    manifest: Manifest, subfolder: str, not_code: Iterable[str], args: Sequence[str]
) -> dict[str, FrozenFile | str]:
    """What counts as the code of a job with these arguments, by its path from the project."""

    def from_root(path: str) -> str:
        return os.path.normpath(os.path.join(subfolder, path))

    named = [from_root(each.path) for each in arguments.named_paths(args) if not each.is_written]
    code = manifest.code(excluding=set(map(from_root, not_code)), named=named)
    if not subfolder:
        return code
    return {os.path.relpath(f"/{path}", f"/{subfolder}"): entry for path, entry in code.items()}


def remaining_points(
    history: History,
    connection: Connection,
    plan: Plan,
    manifest: Manifest,
    data_there: Mapping[str, str] | None = None,
) -> Iterator[Point]:
    """The plan's points, less those that are done. `manifest` lists the code that they will run.

    With `--host`, `data_there` has the fingerprints of the data that the host has.
    """
    done_or_running = Selection(
        xgroups=queries.xgroup_ids(connection, home.user(), plan.xgroup),
        statuses=(JobStatus.SUCCEEDED, *UNFINISHED),
    )
    launches = map(Launches(history).from_record, queries.launches_of(connection, done_or_running))
    env, python = plan.env, plan.config.backend.python
    earlier = {
        launch.id: launch.code
        for launch in launches
        if launch.env == env and launch.config.backend.python == python
    }
    not_code = files_that_are_not_code(
        [plan.sweep_file, *(spec.sweep_file for spec in earlier.values())]
    )
    earlier = {key: spec for key, spec in earlier.items() if _runs_same_script(spec, plan)}
    same_code = list(earlier)
    if not plan.ignore_changes:
        same_code = _unchanged_launches(history, earlier, plan, manifest, not_code, data_there)
    done_jobs = queries.args_and_inputs(connection, done_or_running._replace(launches=same_code))
    done = {_identity(args, inputs) for args, inputs in done_jobs}
    return (point for point in plan.points if _identity(point.args, point.inputs) not in done)


def _identity(args: Sequence[str], inputs: Inputs) -> str:
    """Equal for jobs that are given the same things."""
    # What `--pick` passes follows from the parent, and may still be a placeholder.
    picked = tuple(filter(None, (*inputs.picks.values(), *map(pick_placeholder, inputs.picks))))
    words = [*args, *(f"{name}={value}" for name, value in sorted(inputs.variables.items()))]
    words = [word for word in words if not word.rstrip("'").endswith(picked)]
    return digest(words, inputs.file_values or None, inputs.parent.id if inputs.parent else None)


def _runs_same_script(earlier: CodeSpec, plan: Plan) -> bool:
    program = earlier.program
    return program.command[:1] == plan.program.command[:1] and program.file == plan.program.file


def _distinct_args(plan: Plan) -> list[str]:
    """The shared arguments, and each swept one that has a file name's dot or a path's slash."""
    swept = {arg for point in plan.points for arg in point.args if "." in arg or "/" in arg}
    return [*plan.shared_args, *sorted(swept)]


def _unchanged_launches(
    history: History,
    earlier: dict[int, CodeSpec],
    plan: Plan,
    manifest: Manifest,
    not_code: set[str],
    data_there: Mapping[str, str] | None,
) -> list[int]:
    """Those with today's code and data. If there are none, the user is told what has changed."""
    args = _distinct_args(plan)
    now = code_of(manifest, plan.program.subfolder, not_code, args)
    data_paths = {path for spec in earlier.values() for path in spec.fingerprints}
    data_now = fingerprints.of_paths(plan.project, data_paths) | dict(data_there or {})
    inputs = named_inputs.find(plan, manifest.outputs).read
    unchanged = []
    notice = None
    for launch_id, spec in earlier.items():
        try:
            frozen = layout.snapshot(history.token, spec).manifest()
        except CalibanError:
            continue  # Its code is gone, so nothing shows that it was the same.
        before = code_of(frozen, spec.subfolder, not_code, args)
        changes = sorted(path for path in {*before, *now} if before.get(path) != now.get(path))
        data_changes = [
            path
            for path, was in spec.fingerprints.items()
            if data_now[path] != was and (path in inputs or path in (spec.data or {}))
        ]
        unrecorded = sorted(
            set(map(os.path.normpath, plan.config.code.data)) - {*spec.fingerprints}
        )
        if changes:
            notice = (
                f"the code has changed: {phrases.listed(changes)}. "
                f"List what is not code in {IGNORE_FILE}, or add --ignore_changes."
            )
        elif data_changes:
            notice = (
                f"the data has changed: {phrases.listed(data_changes)}. "
                "To skip all the same, add --ignore_changes."
            )
        elif unrecorded:
            notice = (
                f"earlier jobs had no --data {phrases.listed(unrecorded)}, which may have changed. "
                "To skip all the same, add --ignore_changes."
            )
        else:
            unchanged.append(launch_id)
    if notice and not unchanged:
        plan.backend.context.notify(f"Nothing is skipped, since {notice}")
    return unchanged
