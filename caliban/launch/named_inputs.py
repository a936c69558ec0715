"""The inputs that a launch's arguments name among the project's outputs. See `snapshot.inputs`."""

import os
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from caliban.launch.plan import Plan
from caliban.snapshot import inputs, kinds
from caliban.snapshot.inputs import Use
from caliban.snapshot.scan import PathAction, ProjectScan
from caliban.text import phrases

_POINTS_EXAMINED = 10_000


class NamedInputs(NamedTuple):
    """Paths that exist, relative to the project."""

    read: list[str]
    unknown: list[str]  # Folders that jobs may be meant to read, or to write. They start empty.
    unless_from_parent: list[
        str
    ]  # These are read, and the jobs' parents may turn out to have them.


def find(plan: Plan, outputs: Collection[str]) -> NamedInputs:
    found = NamedInputs([], [], [])
    if not outputs or plan.config.backend.in_place:
        return found
    subfolder = plan.program.subfolder
    named: dict[str, Use] = {}
    for point in islice(plan.points, _POINTS_EXAMINED):
        picked = {os.path.join(subfolder, path) for path in point.inputs.picks.values() if path}
        from_parent = set(map(os.path.normpath, picked))
        for path, use in inputs.named_outputs(outputs, subfolder, point.args).items():
            if path not in from_parent and path not in (plan.parents_paths or ()):
                named[path] = max(use, named.get(path, use))
    chosen = {os.path.normpath(path) for path in plan.config.code.output}
    for path_from_root, use in sorted(named.items()):
        path = os.path.relpath(f"/{path_from_root}", f"/{subfolder}")
        live = plan.project / path
        if use is Use.WRITES or kinds.holds_tracked_runs(path) or not os.path.exists(live):
            continue
        is_read = use is Use.READS or live.is_file()
        if is_read and plan.parents_paths is None:
            found.unless_from_parent.append(path)
        elif is_read:
            found.read.append(path)
        elif path not in chosen and any(live.glob("*")):
            found.unknown.append(path)
    return found


def notices(plan: Plan, scan: ProjectScan) -> Iterator[str]:
    outputs = scan.paths[PathAction.EMPTY] + scan.paths[PathAction.ABSENT]
    read, unknown, unless_from_parent = find(plan, outputs)
    if unless_from_parent and plan.backend.links_to_project():
        yield (
            f"A job whose parent turns out not to have {phrases.listed(unless_from_parent)} gets "
            "a copy of the project's, as that is when the job starts."
        )
    if read and plan.backend.links_to_project():
        yield (
            f"Not frozen, but copied as each job starts: {phrases.listed(read)}. If that may "
            f"change before then, add --freeze {phrases.shell(read[:1])}."
        )
    elif read:
        yield (
            f"Jobs will not find {phrases.listed(read)}, since outputs start empty on this "
            f"platform. To send that with the code, add --freeze {phrases.shell(read[:1])}."
        )
    if unknown:
        example = phrases.shell(unknown[:1])
        yield (
            f"Jobs will not find what is in {phrases.listed(unknown)}, since they may be meant to "
            f"write there. If they read it, add --freeze {example}. If not, --output {example} "
            "ends this notice."
        )
