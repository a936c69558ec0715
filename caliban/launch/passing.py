"""Checks, as a launch is planned, that its values can reach the script as the user asked."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from caliban.config.documents.text import read_file
from caliban.config.launch import LaunchConfig
from caliban.errors import UsageError
from caliban.platform.api import Backend
from caliban.platform.job_options import JobConfig
from caliban.platform.output_storage import HasRemoteStorage
from caliban.snapshot.store import Snapshot
from caliban.states import Platform
from caliban.sweep.inputs import FileValue
from caliban.sweep.points import Sweep

# On a remote platform the file travels in a variable, and Vertex AI limits those to 32 kB.
_MAX_REMOTE_BYTES = 30_000
# Trying a value means writing the whole file, so a long sweep is only sampled.
_MAX_TRIED_FOR_A_KEY = 20
_MAX_TRIED = 200


def settled(
    config: LaunchConfig, backend: Backend, project: Path, frozen: Snapshot | None, sweep: Sweep
) -> LaunchConfig:
    """The configuration, with how this sweep is passed. Raises UsageError.

    `frozen` is the code that the jobs will run, if that is not today's.
    """
    _check_variables(config, sweep)
    passing = replace(
        config.passing, arg_style=sweep.passing.style, is_sweep_in_file=sweep.passing.is_in_file
    )
    config = replace(config, passing=passing)
    return with_file_checked(config, backend, project, frozen, _samples(sweep))


def with_file_checked(
    config: LaunchConfig,
    backend: Backend,
    project: Path,
    frozen: Snapshot | None,
    samples: Iterable[Mapping[str, FileValue]],
) -> LaunchConfig:
    """The configuration, with the values that its `--params_file` has now. Raises UsageError.

    `samples` are values that jobs will set in it.
    """
    if not config.passing.params_file:
        return config
    from caliban.sweep.params_file import ParamsFile

    name = _from_project(project, config.passing.params_file, config.code.subfolder(project))
    source = read_file(frozen.frozen_file(name) if frozen else project / name, name)
    file = ParamsFile(source)
    for values in islice(samples, _MAX_TRIED):
        file.edited(values)
    _check_backend(config, backend, len(source.text.encode()))
    passing = replace(config.passing, params_file=name, file_params=file.values())
    return replace(config, passing=passing)


def _from_project(project: Path, name: str, subfolder: str) -> str:
    path = os.path.relpath(project / name, project)
    if os.path.normpath(os.path.join(subfolder, path)).partition("/")[0] == "..":
        raise UsageError(
            f"--params_file {name} is outside the project, so jobs have no copy of their own. "
            "Move it in, or freeze from a folder above with --root."
        )
    return path


def _samples(sweep: Sweep) -> Iterator[Mapping[str, FileValue]]:
    """The first point's values, and then single values, so that every key is tried."""
    first = next(iter(sweep), None)
    if first:
        yield first.inputs.file_values
    tried: Counter[str] = Counter()
    for cell in sweep.distinct_cells():
        tried[cell.name] += 1
        if cell.file_value and tried[cell.name] <= _MAX_TRIED_FOR_A_KEY:
            yield {cell.name: cell.file_value}


def _check_backend(config: LaunchConfig, backend: Backend, size: int) -> None:
    has_folders_on_a_host = config.hosts and config.platform.upper() != Platform.KUBERNETES
    if backend.on_this_host or backend.shares_files or has_folders_on_a_host:
        if config.backend.in_place:
            raise UsageError("With --in_place, jobs have no copy of the --params_file. Drop one.")
        return
    if not isinstance(backend, HasRemoteStorage) or not backend.runs_entry_point():
        raise UsageError(
            "These jobs do not run your frozen code, so they cannot be given a --params_file."
        )
    if config.backend.export:
        raise UsageError("--export cannot carry a --params_file. Drop one.")
    if size > _MAX_REMOTE_BYTES:
        raise UsageError(
            f"On this platform, a --params_file can have {_MAX_REMOTE_BYTES // 1000} kB. "
            "Move the keys that you sweep to a smaller file."
        )


def _check_variables(config: LaunchConfig, sweep: Sweep) -> None:
    job = JobConfig.parse(config.other)
    fixed = {*job.stored_env, *job.names_from_shell}
    if not fixed or sweep.passing.style != "env":
        return
    inherited = (cell for template in sweep.templates for cell in template.cells)
    for cell in (*sweep.distinct_cells(), *inherited):
        if cell.variable is not None and cell.name in fixed:
            raise UsageError(f"{cell.name} is both swept and set by --env. Drop one.")
