"""Chooses which of a parent's outputs its children get, for `--from`, `--files` and `--pick`."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from caliban.config.launch import LineageConfig
from caliban.errors import UsageError
from caliban.platform import output_globs
from caliban.platform.output_storage import StoredFile
from caliban.store.records import JobRecord
from caliban.sync import outputs
from caliban.sync.launches import Launch
from caliban.text import phrases

PRUNED = "pruned"  # The key, in a job's details, of the globs that `prune` has removed.


class Choice(NamedTuple):
    paths: list[str]  # The files to copy.
    picks: dict[str, str | None]  # For each key of `--pick`, a path from where the child starts.


def require_outputs(launch: Launch, parent: JobRecord, lineage: LineageConfig) -> None:
    """Raises UsageError if the history shows that the job cannot be a parent."""
    if not launch.keeps_outputs:
        flag = launch.backend.outputs_flag if launch.record else ""
        advice = f" Run it again with {flag}." if flag else ""
        raise UsageError(f"The outputs of job {parent.id} are not kept.{advice}")
    if parent.status.is_terminal() and not parent.started:
        raise UsageError(f"Job {parent.id} never started, so it has no outputs. Resubmit it first.")
    if PRUNED in parent.details and not lineage.parent_files and not lineage.picks:
        raise UsageError(
            f"The outputs of job {parent.id} have been pruned ({pruned_globs(parent)}). Make them "
            f"again with caliban resubmit --same_code {parent.id}, or take what is left with "
            "--files '*'."
        )


def pruned_globs(job: JobRecord) -> str:
    return ", ".join(job.details.get(PRUNED, ()))


def choose(launch: Launch, parent: JobRecord, lineage: LineageConfig, subfolder: str) -> Choice:
    """Look at an ended job's outputs. Raises UsageError if a glob matches none of them.

    `subfolder` is where a child starts within its own outputs. Raises CalibanError or OSError if
    the platform cannot be asked.
    """
    require_outputs(launch, parent, lineage)
    stored = outputs.storage(launch, parent).list(launch.ref(parent))
    for glob in lineage.parent_files:
        if not output_globs.matching(stored, [glob]):
            raise _no_match(f"--files {glob!r}", parent, stored)
    picked = {}
    for key, glob in (lineage.picks or {}).items():
        path = output_globs.newest_match(stored, glob)
        if path is None:
            raise _no_match(f"--pick {key}={glob!r}", parent, stored)
        picked[key] = path
    chosen = (
        output_globs.matching(stored, lineage.parent_files)
        if lineage.parent_files
        else list(stored)
    )
    chosen += output_globs.at_or_under(stored, picked.values())
    return Choice(
        paths=output_globs.with_link_targets(stored, chosen),
        picks={key: _as_argument(path, subfolder) for key, path in picked.items()},
    )


def supplied_paths(launch: Launch, choice: Choice) -> set[str]:
    """The files and folders that a child gets whole from its parent, which is of this launch.

    A folder that the parent read from the project is not one. Its outputs hold only what it added.
    """
    folders = {str(above) for path in choice.paths for above in PurePosixPath(path).parents[:-1]}
    code = launch.code
    inputs = {os.path.normpath(os.path.join(code.subfolder, path)) for path in code.inputs or ()}
    return {*choice.paths, *(folders - inputs)}


def _as_argument(path: str, subfolder: str) -> str:
    relative = os.path.relpath(f"/{path}", f"/{subfolder}")
    return f"./{relative}" if relative.startswith("-") else relative


def _no_match(flag: str, parent: JobRecord, stored: Sequence[StoredFile]) -> UsageError:
    message = f"{flag} matches none of the outputs of job {parent.id}."
    if PRUNED in parent.details:
        message += f" They have been pruned ({pruned_globs(parent)})."
    if stored:
        return UsageError(f"{message} It has: {phrases.listed([f.path for f in stored], 8)}.")
    return UsageError(f"{message} It has none.")
