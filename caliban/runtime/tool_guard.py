"""Runs uv, Poetry, pixi or mamba for a job, without letting it change the user's environments.

A command that only uses an environment gets the user's. One that installs gets an environment of
the job's own, which the job's later commands then use. Where the tool cannot be pointed elsewhere,
the command is refused. The scripts that `guards` writes start this module by name.
"""

import os
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

from caliban.runtime import guards
from caliban.runtime.startup import sitecustomize as startup
from caliban.snapshot import manager_calls
from caliban.snapshot.manager_calls import ManagerCall

_UV_SYNCING = ("run", "sync", "add", "remove", "venv")
_UV_PIP_CHANGING = ("install", "uninstall", "sync")
_POETRY_CHANGING = ("install", "sync", "add", "remove", "update")
_PIXI_CHANGING = "install i add a remove rm update upgrade reinstall clean".split()
_MAMBA_CHANGING = ("install", "remove", "uninstall", "update", "upgrade")


def main() -> None:
    name, *args = sys.argv[1:]
    folders = [folder for folder in os.get_exec_path() if not _holds_guards(folder)]
    tool = shutil.which(name, path=os.pathsep.join(folders))
    if tool is None:
        sys.stderr.write(f"{name}: command not found\n")
        sys.exit(127)
    call = manager_calls.parse(name, args)
    if startup.ENVIRONMENTS in os.environ:
        if name == "uv":
            args = _guard_uv(tool, call, args)
        elif name == "poetry":
            _guard_poetry(call)
        elif name == "pixi":
            _guard_pixi(call)
        else:
            _guard_mamba(call)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and so would the tool.
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [tool, *args])


def _holds_guards(folder: str) -> bool:
    return Path(folder).match(f"jobs/*/{guards.FOLDER}")


def _guard_uv(tool: str, call: ManagerCall, args: list[str]) -> list[str]:
    """Set uv's variables, and return its arguments."""
    if call.command == "pip" and call.target in _UV_PIP_CHANGING:
        _guard_uv_pip(tool, call, args)
    if call.command not in _UV_SYNCING:
        return args
    folder = call.folder(Path.cwd())
    found = manager_calls.uv_project(folder)
    project = found or folder
    own = project / ".venv" if _is_in_copy(project) else _own_folder(project)
    os.environ["UV_PROJECT_ENVIRONMENT"] = str(own)
    shared = _uv_environment_to_share(call, project, own)
    if call.command == "run" and shared and _runs_in_project_environment(call, args):
        # With flags and not variables, what the command starts cannot sync into that environment.
        os.environ["VIRTUAL_ENV"] = shared
        os.environ["UV_PROJECT_ENVIRONMENT"] = str(_own_folder(project))
        added = [flag for flag in ("--active", "--no-sync") if not call.has(flag)]
        after = call.command_index + 1
        return [*args[:after], *added, *args[after:]]
    uses_own = call.command != "run" or (found and _runs_in_project_environment(call, args))
    is_users_active = not startup.is_jobs_own(os.environ.get("VIRTUAL_ENV", "/"))
    if is_users_active and (uses_own or call.has("--active")):
        os.environ.pop("VIRTUAL_ENV", None)
    if uses_own:
        _drop_link(own)
    if call.command == "venv" and call.target:
        _drop_link(folder / call.target)
        _require_own(call, str(folder / call.target))
    return args


def _uv_environment_to_share(call: ManagerCall, project: Path, own: Path) -> str | None:
    """The environment that `uv run` can use as it is. None if uv is to sync the job's own."""
    if own.is_dir() and not own.is_symlink():
        return None
    active = os.environ.get("VIRTUAL_ENV")
    if call.has("--active") and active:
        return None if startup.is_jobs_own(active) else active
    shared_project = os.environ.get("CALIBAN_UV_PROJECT")
    if shared_project and project == Path(shared_project).resolve():
        return os.environ["CALIBAN_UV_ENVIRONMENT"]
    if (call.has("--no-sync") or os.environ.get("UV_NO_SYNC")) and (project / ".venv").is_dir():
        return str((project / ".venv").resolve())
    return None


def _runs_in_project_environment(call: ManagerCall, args: list[str]) -> bool:
    """A script that lists its own dependencies is synced even with --no-sync."""
    if call.has("--isolated", "--no-project", "--no-active") or call.target == "-":
        return False
    folder = Path(call.value("--directory") or "")
    scripts = [arg for arg in args if arg == call.target or arg.endswith(".py")][:1]
    return not any(manager_calls.lists_own_dependencies(folder / script) for script in scripts)


def _guard_uv_pip(tool: str, call: ManagerCall, args: list[str]) -> None:
    options = {arg.partition("=")[0] for arg in args}
    if options & {"--target", "-t", "--prefix", "--dry-run", "--help", "-h"}:
        return
    find = [tool, "python", "find", "--no-project"]
    if "--system" in options:
        find.append("--system")
    python = manager_calls.option_value(args, "--python", "-p") or os.environ.get("UV_PYTHON")
    if python:
        find.append(python)
    found = subprocess.run(find, cwd=call.value("--directory"), capture_output=True, text=True)
    environment = os.path.realpath(os.path.dirname(os.path.dirname(found.stdout.strip())))
    if not found.returncode and startup.is_jobs_own(environment):
        return
    # Scripts often ask for what is installed already, and that does no harm.
    words = [arg for arg in args if arg not in ("-q", "-qq", "--quiet")]
    trial = subprocess.run([tool, *words, "--dry-run"], capture_output=True, text=True)
    if "Would make no changes" not in trial.stderr:
        sys.exit(trial.stderr + startup.refusal(environment))


def _guard_poetry(call: ManagerCall) -> None:
    own = _own_folder(Path("poetry"))
    active = os.environ.get("VIRTUAL_ENV")
    if active and startup.is_jobs_own(active):
        return
    if call.command in _POETRY_CHANGING or own.is_dir():
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
            os.environ.pop(name, None)
        os.environ["POETRY_VIRTUALENVS_CREATE"] = "true"
        os.environ["POETRY_VIRTUALENVS_IN_PROJECT"] = "false"
        os.environ["POETRY_VIRTUALENVS_PATH"] = str(own)


def _guard_pixi(call: ManagerCall) -> None:
    words = call.words() if call.command == "run" else sys.argv
    start = Path(manager_calls.option_value(words, "--manifest-path", "-m") or "").resolve()
    candidates = (folder / ".pixi" for folder in (start, *start.parents))
    environments = next(filter(Path.is_dir, candidates), None)
    if environments and call.command in _PIXI_CHANGING:
        _drop_link(environments)
        if environments.exists() and not _is_in_copy(environments):
            sys.exit(startup.refusal(str(environments)))
    if environments is None or (_is_in_copy(environments) and not environments.is_symlink()):
        for name in ("PIXI_NO_INSTALL", "PIXI_FROZEN"):
            os.environ.pop(name, None)


def _guard_mamba(call: ManagerCall) -> None:
    command = call.target if call.command == "env" else call.command
    if command not in _MAMBA_CHANGING:
        return
    name = manager_calls.option_value(sys.argv, "--name", "-n")
    prefix = manager_calls.option_value(sys.argv, "--prefix", "-p")
    if name:
        sys.exit(startup.refusal(name))
    _require_own(call, prefix or os.environ.get("CONDA_PREFIX") or "/")


def _require_own(call: ManagerCall, environment: str) -> None:
    if not call.has("--help", "-h") and not startup.is_jobs_own(environment):
        sys.exit(startup.refusal(environment))


def _is_in_copy(path: Path) -> bool:
    """Whether it lies in the job's own folder. The path itself may be a link that leads out."""
    real_path = path.parent.resolve() / path.name
    return real_path.is_relative_to(Path(os.environ["CALIBAN_OUTPUT_DIR"]).resolve())


def _own_folder(project: Path) -> Path:
    return Path(os.environ[startup.ENVIRONMENTS], f"{zlib.crc32(os.fsencode(project)):08x}")


def _drop_link(path: Path) -> None:
    """Remove the job's link to the user's environment, so that the tool makes a new one there."""
    if path.is_symlink() and _is_in_copy(path):
        path.unlink(missing_ok=True)
