"""Builds a virtual environment from a project's `uv.lock` or `requirements.txt`, once.

An environment is named by a digest of the files that say what goes in it. It never changes once it
is built, so editing the requirements does not disturb the jobs of earlier launches.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable, Mapping
from pathlib import Path

from caliban._os import files
from caliban.errors import CalibanError
from caliban.hosts.release import REQUIREMENTS_FILES
from caliban.image import dependencies
from caliban.image.sources import Sources
from caliban.snapshot.store import Snapshot

_UV_LOCK, _REQUIREMENTS = REQUIREMENTS_FILES
_PIP = (sys.executable, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input")
_LINES_SHOWN = 8


def find_or_build(
    snapshot: Snapshot, parent: Path, environ: Mapping[str, str], notify: Callable[[str], None]
) -> Path | None:
    """The environment's folder within `parent`, or None if the project declares none.

    `snapshot.project` must hold the snapshot's files. Raises CalibanError if the build fails.
    """
    sources = Sources.of(snapshot)
    declared_in = next((name for name in REQUIREMENTS_FILES if name in sources.frozen), None)
    if declared_in is None:
        return None
    folder = parent / _digest(sources)
    done = folder / "caliban-built"
    if done.exists() and (folder / "bin" / "python").exists():
        return folder
    notify(f"Building the jobs' environment from {declared_in}. Later launches reuse it.")
    files.remove_tree(folder)
    # The copy has no .git for a build backend to read a version from.
    environ = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0", **environ}
    try:
        if declared_in == _UV_LOCK:
            _sync_with_uv(folder, snapshot.project, environ)
        else:
            venv.create(folder, symlinks=True)
            install = ["--python", str(folder / "bin" / "python"), "install", "-r", _REQUIREMENTS]
            _run([*_PIP, *install], snapshot.project, environ)
    except subprocess.CalledProcessError as error:
        files.remove_tree(folder)
        last_lines = "".join(f"\n  | {line}" for line in error.output.splitlines()[-_LINES_SHOWN:])
        raise CalibanError(
            f"Could not install {declared_in}:{last_lines}\nPut that right, or name an environment "
            "that is there already, with --python PATH or --setup LINE."
        ) from None
    done.touch()
    return folder


def _digest(sources: Sources) -> str:
    """It covers the files that an image's build would need, and the Python that is built on."""
    steps = dependencies.python_steps(sources, extras=(), mode="")
    needed = {path: file.identity for step in steps for path, file in step.files.items()}
    lock = sources.frozen.get(_UV_LOCK)
    facts = [needed, lock and lock.identity, sources.subfolder, sys.base_prefix, sys.version]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _sync_with_uv(folder: Path, project: Path, environ: Mapping[str, str]) -> None:
    uv = shutil.which("uv", path=environ.get("PATH"))
    if uv is None:
        tools = Path(sys.prefix, "tools")
        uv = str(tools / "bin" / "uv")
        if not os.path.exists(uv):
            _run([*_PIP, "install", "--upgrade", f"--target={tools}", "uv"], project, environ)
    environ = {**environ, "UV_PROJECT_ENVIRONMENT": str(folder)}
    _run([uv, "sync", "--frozen", "--no-dev"], project, environ)


def _run(command: list[str], project: Path, environ: Mapping[str, str]) -> None:
    subprocess.run(
        command,
        cwd=project,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=True,
    )
