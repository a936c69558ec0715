"""Keeps what a job writes to `../` and `../../` among its outputs.

The folders above a job's outputs hold its log and the other jobs of its launch. So while a job
runs, its working folder lies two levels down in a folder of its own, and `outputs` is a link to it:

    JOB/outputs -> work/_parent/_job

When the job ends, the working folder is moved to `outputs`, and a link takes its place so that
paths which the job recorded stay valid. What it wrote to `../` is moved into the folder `_parent`
there, and what it wrote to `../../` into `_parent/_parent`. Before a retry all is moved back.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from caliban._os import files
from caliban.runtime.paths import is_own_name

FOLDER = "_parent"
_WORK = "work"
_JOB = "_job"
_WORKING_FOLDER = f"{_WORK}/{FOLDER}/{_JOB}"


def working_folder(output_dir: Path) -> Path:
    """Where the files of `output_dir` really are while the job runs."""
    return output_dir.parent / _WORKING_FOLDER


def enter(output_dir: Path) -> None:
    """Move the outputs so far to the working folder, or make an empty one. Safe to repeat."""
    job_folder = os.path.dirname(output_dir)
    working = f"{job_folder}/{_WORKING_FOLDER}"
    with suppress(FileExistsError, FileNotFoundError):
        os.symlink(_WORKING_FOLDER, output_dir)
        # It is the first attempt, as it nearly always is, so there is nothing to look for.
        for folder in (_WORK, f"{_WORK}/{FOLDER}", _WORKING_FOLDER):
            os.mkdir(f"{job_folder}/{folder}")
        return
    if os.path.islink(working):
        os.unlink(working)
    if os.path.isdir(output_dir) and not os.path.islink(output_dir):
        os.makedirs(os.path.dirname(working), exist_ok=True)
        os.rename(output_dir, working)
    else:
        os.makedirs(working, exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(_WORKING_FOLDER, output_dir)


def restore(output_dir: Path) -> None:
    """Put back what `collect` took from the folders above. Call `enter` first."""
    kept = f"{output_dir}/{FOLDER}"
    if not os.path.isdir(kept):
        return
    for level, (above, is_ours) in reversed(list(enumerate(_folders_above(output_dir)))):
        source = kept + f"/{FOLDER}" * level
        if os.path.isdir(source) and not os.path.islink(source):
            for name in os.listdir(source):
                if not is_ours(name):
                    os.rename(f"{source}/{name}", f"{above}/{name}")
            files.remove_if_empty(source)


def collect(output_dir: Path) -> list[str]:
    """Undo `enter`, and move in what the job wrote above its folder. It is safe to repeat.

    Returns the paths of what was moved, from the folder above the job's.
    """
    moved = []
    with suppress(OSError):
        _leave(output_dir)
        for level, (above, is_ours) in enumerate(_folders_above(output_dir)):
            target = f"{output_dir}" + f"/{FOLDER}" * (level + 1)
            for name in sorted(os.listdir(above)):
                if not is_ours(name):
                    os.makedirs(target, exist_ok=True)
                    os.rename(f"{above}/{name}", f"{target}/{name}")
                    moved.append("../" * level + name)
    return moved


def _leave(output_dir: Path) -> None:
    working = f"{os.path.dirname(output_dir)}/{_WORKING_FOLDER}"
    if os.path.islink(output_dir):
        os.unlink(output_dir)
        if not os.path.isdir(working):
            os.makedirs(working)  # The job has removed its own folder.
    if not os.path.exists(output_dir):
        os.rename(working, output_dir)
        os.symlink(f"../../{output_dir.name}", working)


def _folders_above(output_dir: Path) -> list[tuple[str, Callable[[str], bool]]]:
    """Each folder, the nearest first, with a test for the names in it that are not the job's."""
    job_folder = os.path.dirname(output_dir)
    return [
        (f"{job_folder}/{_WORK}/{FOLDER}", lambda name: name == _JOB),
        (f"{job_folder}/{_WORK}", lambda name: name == FOLDER),
        (job_folder, is_own_name),
    ]
