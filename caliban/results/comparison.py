"""What differs between two jobs."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caliban.errors import JobDeletedError
from caliban.results.table import Table
from caliban.snapshot.store import Snapshot
from caliban.store.records import JobRecord
from caliban.sync.launches import Launch, Launches

_MAX_DIFFED_BYTES = 2**18
Pairs = dict[str, tuple[Any, Any]]  # For each name, the first job's value and the second's.


@dataclass(frozen=True)
class Comparison:
    """`metrics` has every metric. The other parts have only what differs."""

    jobs: tuple[int, int]
    params: Pairs
    setup: Pairs
    packages: Pairs
    metrics: Pairs
    code: dict[str, list[str]]  # The lines of a unified diff, by the file's path.


def compare(launches: Launches, first: JobRecord, second: JobRecord, table: Table) -> Comparison:
    """`table` holds both jobs."""
    rows = {row.id: row for row in table.jobs}
    for job in (first, second):
        if job.id not in rows:
            raise JobDeletedError(job.id)
    row, other_row = rows[first.id], rows[second.id]
    launch, other_launch = launches.require(first), launches.require(second)
    return Comparison(
        jobs=(first.id, second.id),
        params=_differences(row.parameters.values, other_row.parameters.values),
        setup=_differences(setup(launch, first), setup(other_launch, second)),
        packages=_differences(
            launch.code_of(first).package_versions, other_launch.code_of(second).package_versions
        ),
        metrics={
            name: (table.value(row, name), table.value(other_row, name)) for name in table.metrics
        },
        code=code_differences(launch, other_launch),
    )


def setup(launch: Launch, job: JobRecord) -> dict[str, Any]:
    return {
        "status": str(job.status),
        "platform": str(job.platform),
        "script": launch.code.module or None,
        "parent": job.parent_id,
        "like": job.like_id,
        **{f"pick {key}": path for key, path in job.inputs.picks.items()},
        "script_args": job.script_args,
        "env": list(launch.config.backend.env) if launch.record else None,
        "image": job.container,
        "commit": launch.code.git["commit"] if launch.code.git else None,
        "root": launch.config.code.root,
        **{f"data {path}": value for path, value in launch.code.fingerprints.items()},
    }


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Pairs:
    return {
        name: (first.get(name), second.get(name))
        for name in {**first, **second}
        if first.get(name) != second.get(name)
    }


def code_differences(launch: Launch, other_launch: Launch) -> dict[str, list[str]]:
    """The lines of a unified diff, by the file's path. Empty if either launch recorded no code."""
    first, second = launch.snapshot, other_launch.snapshot
    if first is None or second is None or first.digest == second.digest:
        return {}
    launch.require_code()
    other_launch.require_code()
    changed = _differences(first.manifest().files, second.manifest().files)
    diffs = {}
    for path, (old, new) in sorted(changed.items()):
        if any(file and file.size > _MAX_DIFFED_BYTES for file in (old, new)):
            diffs[path] = ["It is too large to compare."]
            continue
        before = _content(first, old.digest) if old else b""
        after = _content(second, new.digest) if new else b""
        if b"\0" in before or b"\0" in after:
            diffs[path] = ["It is not text."]
            continue
        lines = difflib.unified_diff(_lines(before), _lines(after), lineterm="")
        diffs[path] = list(lines)[2:]  # The first two lines would name the files.
    return diffs


def _content(snapshot: Snapshot, digest: str) -> bytes:
    return Path(snapshot.store.content_path(digest)).read_bytes()


def _lines(content: bytes) -> list[str]:
    return content.decode(errors="replace").splitlines()
