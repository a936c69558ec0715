"""Finds the checkpoints and other inputs that a job's arguments name among the project's outputs.

Output folders start empty, so such an input is copied from the live project as each job starts.
It is not stored with the code, since it can be many gigabytes. Its fingerprint is recorded instead.
A path that the job has got from its parent, with `--from`, is not taken from the project at all.
"""

import os
import re
from collections.abc import Collection, Iterable
from enum import IntEnum
from pathlib import Path

from caliban.snapshot import arguments

# Beside a job's working folder. It has the paths that came from the job's parent, between NULs.
_PARENTS_PATHS = ".from-parent/paths"
_SAVED_STEP = r"(?i)(checkpoint|ckpt|step|global_step|epoch|iter)[-_=]?[0-9]+"


class Use(IntEnum):
    """What a job is taken to do with a folder. Where two arguments name one, the higher counts."""

    WRITES = 0
    UNKNOWN = 1  # As with `--model_dir runs/a`, which some scripts read and others write.
    READS = 2


def named_outputs(outputs: Collection[str], subfolder: str, args: Iterable[str]) -> dict[str, Use]:
    """The paths among `outputs` that the arguments name. Both are relative to the frozen root.

    A file there is always copied for the job, and a folder only if the job reads it.
    """
    if not outputs:
        return {}
    prefixes = tuple(output + "/" for output in outputs)
    named: dict[str, Use] = {}
    for argument in arguments.named_paths(args):
        path = os.path.normpath(os.path.join(subfolder, argument.path))
        if (path + "/").startswith(prefixes):
            use = _use(argument, is_inside=path.startswith(prefixes))
            named[path] = max(use, named.get(path, use))
        elif argument.is_read and _is_partly_tracked_output(path, prefixes):
            named[path] = Use.READS
    return named


def record_parents_paths(working_folder: Path, paths: Iterable[str]) -> None:
    """Call this before the job starts, so that the project's files are not mixed in with these."""
    record = working_folder.parent / _PARENTS_PATHS
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_bytes(os.fsencode("\0".join(paths)))


def parents_paths(working_folder: Path) -> set[str]:
    try:
        content = (working_folder.parent / _PARENTS_PATHS).read_bytes()
    except FileNotFoundError:
        return set()
    return set(os.fsdecode(content).split("\0"))


def _use(argument: arguments.NamedPath, is_inside: bool) -> Use:
    if argument.is_read or (is_inside and not argument.is_written):
        return Use.READS
    if argument.is_surely_written or not is_inside:
        return Use.WRITES
    # Nobody asks for results to be written into the checkpoint of one step.
    return Use.READS if re.fullmatch(_SAVED_STEP, os.path.basename(argument.path)) else Use.UNKNOWN


def _is_partly_tracked_output(path: str, output_prefixes: tuple[str, ...]) -> bool:
    """If git tracks some files of an output folder, only the others are listed as outputs."""
    if not any(prefix.startswith(path + "/") for prefix in output_prefixes):
        return False
    from caliban.snapshot import kinds  # Few jobs get here, and the others should not load it.

    return any(map(kinds.has_output_name, path.split("/")))
