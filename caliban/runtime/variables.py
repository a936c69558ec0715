"""The environment variables that keep a job on the host to its own copy of the code."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from caliban.runtime import guards
from caliban.runtime.request import CodeSource, JobRequest

_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")
# Files get their times from a coarser clock than ours.
_CLOCK_SLACK_SECONDS = 0.01


class Isolation(NamedTuple):
    """What a launch found out about its Python. These are keys of its stored environment."""

    # The frozen folders that Python imports from, as it does after `pip install -e .`.
    import_paths: Sequence[str] = ()
    # Whether the project may be installed in some environment. See `startup/sitecustomize.py`.
    redirect_imports: bool = False
    # These tell an environment manager which environment to use, and not to change it.
    variables: Mapping[str, str] = MappingProxyType({})
    # Whether jobs are kept from changing the user's environments. See `guards`.
    guard_environments: bool = False
    links_environment: bool = False  # Whether a job's copy has a link to a `.venv`.
    # The user's environment that `uv run` may use as it is, and the frozen folder that it is for.
    uv_environment: str | None = None
    uv_project: str | None = None
    # The folder of the interpreter that `--python` names. It goes first on the PATH.
    python_folder: str | None = None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Isolation":
        return cls(**{key: values[key] for key in cls._fields if key in values})

    def to_json(self) -> dict[str, Any]:
        """Defaults are left out."""
        return {key: value for key, value in self._asdict().items() if value}

    def apply(self, env: dict[str, str], request: JobRequest) -> None:
        """Change `env` for one job."""
        env["PWD"] = str(request.cwd)
        env["CALIBAN_OUTPUT_DIR"] = str(request.workdir)
        env.update(self.variables)
        if request.code is CodeSource.COPY:
            for name in ("PATH", "PYTHONPATH"):
                if env.get(name):
                    folders = env[name].split(os.pathsep)
                    env[name] = os.pathsep.join(request.in_copy(folder) for folder in folders)
            self.redirect(env, live=request.snapshot.root, copy=request.workdir)
        self.choose_python(env)
        if self.guard_environments:
            self._guard(env, request)

    def choose_python(self, env: dict[str, str]) -> None:
        if self.python_folder:
            _prepend(env, "PATH", [self.python_folder])

    def redirect(self, env: dict[str, str], live: Path, copy: Path) -> None:
        """Make Python import from `copy` what it would import from `live`."""
        _prepend(env, "PYTHONPATH", [str(copy / path) for path in self.import_paths])
        if self.redirect_imports:
            env["CALIBAN_LIVE_CODE"] = str(live)
            env["CALIBAN_FROZEN_CODE"] = str(copy)
            _prepend(env, "PYTHONPATH", [_STARTUP_FOLDER])

    def _guard(self, env: dict[str, str], request: JobRequest) -> None:
        """The variables are read by `tool_guard` and `startup/sitecustomize.py`."""
        paths = request.paths
        env["CALIBAN_ENVIRONMENTS"] = str(paths.environment)
        env["CALIBAN_STARTED"] = f"{time.time() - _CLOCK_SLACK_SECONDS:.3f}"
        is_copy = request.code is CodeSource.COPY
        if self.links_environment or not is_copy or "UV_PROJECT_ENVIRONMENT" in env:
            # A uv that is started by its path has no guard, and would sync the user's.
            env["UV_PROJECT_ENVIRONMENT"] = f"{paths.environment}/uv"
        if not env.get("PYTHONPATH", "").startswith(_STARTUP_FOLDER):
            _prepend(env, "PYTHONPATH", [_STARTUP_FOLDER])
        if self.uv_environment and self.uv_project:
            top = request.workdir if is_copy else request.snapshot.root
            env["CALIBAN_UV_PROJECT"] = str(top / self.uv_project)
            env["CALIBAN_UV_ENVIRONMENT"] = self.uv_environment
        folder = guards.install(paths.launch_folder, env.get("PATH", ""))
        if folder:
            _prepend(env, "PATH", [folder])


def _prepend(env: dict[str, str], name: str, folders: list[str]) -> None:
    if not folders:
        return
    if env.get(name):
        folders = [*folders, env[name]]
    env[name] = os.pathsep.join(folders)
