"""`--skip_done`: the points that a group has done, or is doing, with the same code."""

from collections.abc import Callable

from caliban import home, settings
from caliban.errors import CalibanError
from caliban.launch import layout
from caliban.launch.plan import Plan
from caliban.snapshot.manifest import Manifest
from caliban.states import UNFINISHED, JobStatus
from caliban.store import queries
from caliban.store.history import Connection, History
from caliban.store.records import LaunchRecord, Selection
from caliban.store.reuse import digest
from caliban.sweep.points import Point


def still_to_do(
    history: History, connection: Connection, plan: Plan, manifest: Manifest
) -> Callable[[Point], bool]:
    group = Selection(
        xgroups=queries.xgroup_ids(connection, home.user(), plan.xgroup),
        statuses=(JobStatus.SUCCEEDED, *UNFINISHED),
    )
    earlier = queries.launches_of(connection, group)
    sweep_files = (plan.sweep_file, *(launch.container_spec["sweep_file"] for launch in earlier))
    not_code = {settings.PROJECT_FILE, *filter(None, sweep_files)}
    code = manifest.code(not_code)

    def has_this_code(launch: LaunchRecord) -> bool:
        spec = launch.container_spec
        if (spec["command"][:1], spec["file"]) != (plan.program.command[:1], plan.program.file):
            return False
        try:
            return layout.snapshot(history.token, spec).manifest().code(not_code) == code
        except CalibanError:  # Its code is gone, so it cannot be shown to be the same.
            return False

    same = group._replace(launches=[launch.id for launch in earlier if has_this_code(launch)])
    done = set(map(digest, queries.args_of(connection, same)))
    return lambda point: digest(point.args) not in done
