"""The environment variables that keep a job on the host to its own copy of the code."""

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from caliban.runtime.paths import JobPaths
from caliban.runtime.request import CodeSource, JobRequest

_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


class Isolation(NamedTuple):
    """What a launch found out about its Python. These are keys of its stored environment."""

    # The frozen folders that Python imports from, as it does after `pip install -e .`.
    import_paths: Sequence[str] = ()
    # Whether the project may be installed in some environment. See `startup/sitecustomize.py`.
    redirect_imports: bool = False
    # These tell an environment manager which environment to use, and not to change it.
    variables: Mapping[str, str] = MappingProxyType({})
    # Whether uv is to make an environment for each job, since the project's will not do.
    own_environment: bool = False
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
        if self.own_environment:
            env["UV_PROJECT_ENVIRONMENT"] = str(JobPaths(request.folder).environment)
        if self.python_folder:
            _prepend(env, "PATH", [self.python_folder])
        if request.code is not CodeSource.COPY:
            return
        for name in ("PATH", "PYTHONPATH"):
            if env.get(name):
                folders = env[name].split(os.pathsep)
                env[name] = os.pathsep.join(request.in_copy(folder) for folder in folders)
        _prepend(env, "PYTHONPATH", [str(request.workdir / path) for path in self.import_paths])
        if self.redirect_imports:
            env["CALIBAN_LIVE_CODE"] = str(request.snapshot.root)
            env["CALIBAN_FROZEN_CODE"] = str(request.workdir)
            _prepend(env, "PYTHONPATH", [_STARTUP_FOLDER])


def _prepend(env: dict[str, str], name: str, folders: list[str]) -> None:
    if not folders:
        return
    if env.get(name):
        folders = [*folders, env[name]]
    env[name] = os.pathsep.join(folders)
