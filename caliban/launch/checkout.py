"""`caliban checkout`: writes a job's frozen code to a folder, to be read or run by hand."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from caliban.errors import CalibanError, UsageError
from caliban.launch import moved_projects
from caliban.platform.job_options import JobConfig
from caliban.runtime.variables import Isolation
from caliban.snapshot import kinds, managers
from caliban.snapshot.program import PYTHON
from caliban.snapshot.workdir import Workdir
from caliban.store.records import JobRecord
from caliban.sync import layout
from caliban.sync.launches import Launches

_SEARCH_PATHS = ("PATH", "PYTHONPATH")


class Checkout(NamedTuple):
    files: list[str]
    links: list[str]  # To the live project's data.
    # How to run the job there.
    cwd: Path
    command: list[str]
    env: dict[str, str]


def write(
    launches: Launches,
    job: JobRecord,
    target: Path,
    *,
    folder: Path,
    dry_run: bool,
    notify: Callable[[str], None],
) -> Checkout:
    """`target` must be new or empty. Raises UsageError, or CalibanError if the code is gone.

    `folder` is where the user is. A project that is no longer where it was is looked for there.
    """
    launch = launches.require(job)
    snapshot = launch.snapshot
    if snapshot is None:
        raise CalibanError(f"Job {job.id} was not launched by Caliban, so its code is not frozen.")
    existing = next(path for path in (target, *target.parents) if os.path.lexists(path))
    if not existing.is_dir() or (existing == target and os.listdir(target)):
        raise UsageError(f"{existing} is in the way. Name a new or empty folder.")
    launch.require_code()
    code, config = launch.code, launch.config
    if launch.is_colleagues:  # Links lead to the user's own data, and the user's Python runs it.
        code, config = replace(code, environment=None), config.without_personal_options()
        snapshot = snapshot._replace(project=folder)
    elif not os.path.isdir(code.project):
        code, config = moved_projects.follow(launches.history.token, code, config, folder, notify)
        snapshot = snapshot._replace(
            project=Path(code.project),
            store_root=layout.snapshot(launches.history.token, code).store_root,
        )
    manifest = snapshot.manifest()
    # A link to .git or to an environment would let commands in the checkout change the user's own.
    links = [
        path
        for path in manifest.linked
        if os.path.exists(snapshot.root / path)
        and not kinds.belongs_to_a_tool(os.path.basename(path))
        and not kinds.is_environment(snapshot.root / path)
    ]
    if not dry_run:
        without_git = snapshot._replace(git_templates="")
        Workdir(target, without_git, manifest._replace(linked=links), job.args).fill()
        for path in manifest.files:
            os.utime(target / path)  # A job's copies have made-up times, which would mislead make.

    command = [*code.command, *job.args]
    isolation = Isolation.from_json(code.environment or {})
    if command[0] == PYTHON:
        command[0] = config.backend.python or (code.environment or {}).get("executable") or PYTHON
    env = {**JobConfig.parse(config.other).stored_env, **isolation.variables}
    env |= managers.uv_variables(isolation.uv_environment)
    # These two are added to, so their present values are the start.
    present = {name: os.environ[name] for name in _SEARCH_PATHS if os.environ.get(name)}
    env = present | env
    isolation.redirect(env, live=snapshot.root, copy=target.resolve())
    isolation.choose_python(env)
    env = {name: value for name, value in env.items() if present.get(name) != value}
    return Checkout(
        files=list(manifest.files),
        links=links,
        cwd=target / snapshot.subfolder,
        command=command,
        env=env,
    )
