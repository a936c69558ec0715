"""Decides which environment a launch's jobs use, if they run through uv, Poetry, pixi or conda.

A job works in a copy of the project. Left alone, uv and pixi would take that copy for the project
having moved, and reinstall it into the environment that the user works in. Poetry would not find
that environment at all, since it is named after the project's path.

Scripts are read here only to learn which Python to record. What keeps a job from changing an
environment does not depend on that: see `runtime.guards`.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from caliban.snapshot import manager_calls
from caliban.snapshot.manager_calls import ManagerCall, read_start
from caliban.snapshot.program import PYTHON, Program
from caliban.snapshot.store import Snapshot

_TIMEOUT_SECONDS = 600
# Patterns are left to `re` to compile on first use, since most commands need none of them.
_RUN_IN_SCRIPT = r"(?m)^[^#\n]*?\b(uv|poetry|pixi) +run\b"
_CHANGE_OF_FOLDER = r"(?m)^[^#\n]*?\bcd +([\w./-]+)"
_ENVIRONMENT_IN_SCRIPT = r"(?m)^[^#\n]*?([\w.][\w./-]*)/bin/(?:activate|python)"
_PYTHONPATH_REPLACED = r"(?m)^[^#\n]*?\bPYTHONPATH=(?!.*\$[{($]*PYTHONPATH)"
_MAKE_VARIABLE = r"(?m)^(\w+) *[:?]?= *(.*)"
_MAKE_RULE = r"(?m)^([\w-][^:=\n]*):(?!=)(.*)((?:\n\t.*)*)"


class ManagedEnvironment(NamedTuple):
    """How the jobs of one launch are to use their environment manager."""

    variables: dict[str, str]
    # The command that starts their Python. None if they are not known to run through a manager.
    python: list[str] | None = None
    is_per_job: bool = False  # Whether the manager makes a new environment for each job.
    notice: str | None = None
    # The user's environment that `uv run` may use as it is, and the frozen folder that it is for.
    uv_environment: str | None = None
    uv_project: str | None = None


def find_call(project: Path, program: Program) -> ManagerCall | None:
    """The manager that the program is, or that its shell script runs its commands through."""
    if program.file is None and program.command[0] in manager_calls.OPTIONS_WITH_VALUES:
        call = manager_calls.parse(program.command[0], program.shared_args)
        return call if call.command == "run" else None
    text = _shell_text(project, program)
    in_script = re.search(_RUN_IN_SCRIPT, text)
    if not in_script:
        return None
    folder = os.path.join("", *re.findall(_CHANGE_OF_FOLDER, text[: in_script.end()]))
    if in_script[1] != "pixi" and folder and (project / folder).is_dir():
        return ManagerCall(in_script[1], [["--directory", folder]])
    return ManagerCall(in_script[1])


def python_of_script(project: Path, program: Program) -> str | None:
    """The Python of an environment of the project that the job's script activates or names."""
    names = re.findall(_ENVIRONMENT_IN_SCRIPT, _shell_text(project, program))
    # `$PWD/.venv` and the like are tried without their start.
    folders = (project / part for name in names for part in (name, os.path.basename(name)))
    found = (folder / "bin/python" for folder in folders if (folder / "bin/python").exists())
    return next(map(os.path.normpath, found), None)


def plan(snapshot: Snapshot, program: Program, environ: Mapping[str, str]) -> ManagedEnvironment:
    """Decide which environment the jobs get. Nothing in the project or its environment changes."""
    call = find_call(snapshot.project, program)
    # A job may start uv or pixi in a way that we cannot see, as from Python.
    variables = _pixi_variables(snapshot, call)
    managed = _shared_uv_environment(snapshot, snapshot.project, environ)
    if call is None:
        return managed._replace(variables=variables)
    if call.name == "uv":
        managed = _plan_uv(snapshot, call, environ)
    elif call.name == "poetry":
        managed = _plan_poetry(snapshot.project, call, environ)
    else:
        run = [call.name, "run", *call.words()]
        if call.name == "conda" and not call.has("--no-capture-output", "--live-stream"):
            run.append("--no-capture-output")  # Otherwise conda passes no input on.
        managed = managed._replace(python=[*run, PYTHON])
        if call.name == "pixi" and not variables:
            notice = _per_job_notice("The project has no pixi environment", "pixi install")
            managed = managed._replace(is_per_job=True, notice=notice)
    return managed._replace(variables=variables | managed.variables)


def replaces_pythonpath(project: Path, program: Program) -> bool:
    """Whether the job's shell script sets PYTHONPATH without keeping what it held."""
    return bool(re.search(_PYTHONPATH_REPLACED, _shell_text(project, program)))


def uv_variables(environment: str | None) -> dict[str, str]:
    """What makes `uv run` use this environment as it is, outside a job."""
    return {"UV_NO_SYNC": "1", "UV_PROJECT_ENVIRONMENT": environment} if environment else {}


def _plan_uv(
    snapshot: Snapshot, call: ManagerCall, environ: Mapping[str, str]
) -> ManagedEnvironment:
    project = snapshot.project
    run = ["uv", "run", *call.words()]
    if call.target and manager_calls.lists_own_dependencies(project / call.target):
        own = ["--no-project", "--isolated", "--with-requirements", call.target]
        return ManagedEnvironment({}, [*run, *own, PYTHON])
    python = [*run, PYTHON]
    top = manager_calls.uv_project(call.folder(project))
    if top is None or call.has("--no-project"):
        return ManagedEnvironment({}, python)
    if call.has("--isolated"):
        return ManagedEnvironment({}, python, is_per_job=True)
    shared = _shared_uv_environment(snapshot, call.folder(project), environ)._replace(python=python)
    if call.has("--no-sync", "--active") or environ.get("UV_NO_SYNC"):
        if "--no-sync" not in run and not environ.get("UV_NO_SYNC"):
            return shared._replace(python=[*run, "--no-sync", PYTHON])
        return shared if shared.uv_environment else shared._replace(is_per_job=True)

    selection = call.words(only=manager_calls.UV_SELECTING)
    if shared.uv_environment is None:
        problem = "The project has no uv environment"
    elif _output(["uv", "sync", "--check", "--inexact", *selection], project, environ) is None:
        problem = f"{os.path.relpath(shared.uv_environment, project)} is not up to date"
    else:
        return shared
    notice = _per_job_notice(problem, " ".join(["uv", "sync", *selection]))
    if not top.is_relative_to(snapshot.root):
        notice += (
            " Its lock file and any other members lie above what is frozen, so jobs cannot install "
            f"from those unless you add --root {os.path.relpath(top, project)}."
        )
    return ManagedEnvironment({}, python, is_per_job=True, notice=notice)


def _shared_uv_environment(
    snapshot: Snapshot, folder: Path, environ: Mapping[str, str]
) -> ManagedEnvironment:
    """Shares the environment of the uv project or workspace that holds `folder`, if it has one."""
    top = manager_calls.uv_project(folder)
    environment = top / (environ.get("UV_PROJECT_ENVIRONMENT") or ".venv") if top else None
    if top is None or environment is None or not environment.is_dir():
        return ManagedEnvironment({})
    if snapshot.root.is_relative_to(top) and top != snapshot.root:
        top = snapshot.project  # A job cannot see the workspace, and takes its member for the top.
    return ManagedEnvironment(
        {}, uv_environment=str(environment), uv_project=os.path.relpath(top, snapshot.root)
    )


def _plan_poetry(
    project: Path, call: ManagerCall, environ: Mapping[str, str]
) -> ManagedEnvironment:
    poetry = ["poetry", *call.words()]
    python = [*poetry, "run", PYTHON]
    environment = _output([*poetry, "env", "info", "--path"], project, environ)
    if environment:
        return ManagedEnvironment({"VIRTUAL_ENV": environment}, python)
    # Poetry would otherwise leave an empty environment in its cache for every job.
    notice = "Poetry has no environment for this project. If it should, run poetry install first."
    return ManagedEnvironment({"POETRY_VIRTUALENVS_CREATE": "false"}, python, notice=notice)


def _pixi_variables(snapshot: Snapshot, call: ManagerCall | None) -> dict[str, str]:
    """None are needed if there is no pixi environment that a job could reach."""
    folders = [snapshot.project, snapshot.root]
    manifest = call.value("--manifest-path", "-m") if call and call.name == "pixi" else None
    if manifest:
        folders += [snapshot.project / manifest, (snapshot.project / manifest).parent]
    if not any((folder / ".pixi").is_dir() for folder in folders):
        return {}
    if call and call.has("--locked"):  # pixi refuses to be given both that and "frozen".
        return {"PIXI_NO_INSTALL": "true"}
    return {"PIXI_NO_INSTALL": "true", "PIXI_FROZEN": "true"}


def _per_job_notice(problem: str, command: str) -> str:
    return f"{problem}, so each job installs its own. To share one, run {command} first."


def _shell_text(project: Path, program: Program) -> str:
    """The shell commands that a job is known to run: a script, a recipe or a `sh -c`."""
    if program.command[0] == PYTHON:
        return ""
    if program.file:
        return read_start(project / program.file)
    if program.command[0] == "make":
        return _make_recipes(project, program)
    if program.command[0] not in ("sh", "bash", "zsh"):
        return ""
    scripts = [read_start(project / arg) for arg in program.shared_args if arg.endswith(".sh")]
    return "\n".join([*program.shared_args, *scripts])


def _make_recipes(project: Path, program: Program) -> str:
    """The commands of the targets that `make` is given, and of those that they depend on."""
    text = read_start(project / "Makefile")
    for name, value in reversed(re.findall(_MAKE_VARIABLE, text)):
        text = text.replace(f"$({name})", value).replace(f"${{{name}}}", value)
    rules = {
        target: (needs.split(), recipe)
        for targets, needs, recipe in re.findall(_MAKE_RULE, text)
        for target in targets.split()
    }
    targets = [arg for arg in program.shared_args if arg in rules] or list(rules)[:1]
    for target in targets:  # The list grows as it is read.
        targets += [need for need in rules[target][0] if need in rules and need not in targets]
    return "\n".join(rules[target][1] for target in targets)


def _output(command: list[str], folder: Path, environ: Mapping[str, str]) -> str | None:
    """None if the command fails."""
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if result.returncode else os.fsdecode(result.stdout).strip()
