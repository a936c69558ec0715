"""Finds the Python of jobs that run with no container, and what it would import live."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from caliban.errors import CalibanError, UsageError
from caliban.platform.api import Context
from caliban.runtime.variables import Isolation
from caliban.snapshot import managers, probe
from caliban.snapshot.managers import ManagedEnvironment
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot
from caliban.snapshot.workdir import Workdir
from caliban.text import phrases

_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def settle(python: str | None, runtime: str, context: Context) -> str | None:
    """Check `--python`, and return the value to store for it. Raises UsageError."""
    if not python:
        return None
    if runtime == "host":
        return _resolve(python, context.project, context.environ)
    if "python" in context.flags:
        raise UsageError("--python is for jobs on the host, and these run in containers. Drop it.")
    return None


def _resolve(python: str, project: Path | None, environ: Mapping[str, str]) -> str:
    """The absolute path of the interpreter that `--python` names.

    Links are not followed, since a virtual environment's `python` is a link that leads out of it.
    """
    path = os.path.normpath(os.path.join(project or "", os.path.expanduser(python)))
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    elif "/" not in python:
        path = python
    found = shutil.which(path, path=environ.get("PATH"))
    if not found:
        raise UsageError(
            f"--python {python}: there is no such interpreter. Name one, such as "
            ".venv/bin/python, or the folder of its environment."
        )
    return os.path.abspath(found)


def prepare(
    snapshot: Snapshot,
    program: Program,
    *,
    python: str | None,
    environ: Mapping[str, str],
    notify: Callable[[str], None],
    is_known_here: bool = True,
) -> dict[str, Any]:
    """Describe the jobs' Python, and how to keep them apart from the live project.

    The result is for `Backend.prepare`. `python` is the resolved value of `--python`. Pass
    `is_known_here=False` if jobs may get another Python than this machine would give them.
    """
    managed = managers.plan(snapshot, program, environ)
    if python and managed.python:
        notify(f"These jobs run through {managed.python[0]}, which may not use --python {python}.")
    if managed.notice:
        notify(managed.notice)
    report = None
    if is_known_here:
        try:
            interpreter = managers.python_of_script(snapshot.project, program) or python
            report = _ask_python(snapshot, managed, interpreter, environ)
        except CalibanError as error:
            notify(f"{error}, so they are not recorded.")

    manifest = snapshot.manifest()
    import_paths = report.folders_among(snapshot.root, manifest.folders) if report else []
    if import_paths and managers.replaces_pythonpath(snapshot.project, program):
        notify(
            "The script replaces PYTHONPATH, so jobs may import the live project. "
            "Add to it instead, as in PYTHONPATH=.:$PYTHONPATH."
        )
    is_installable = any(os.path.basename(path) in _PACKAGING_FILES for path in manifest.files)
    isolation = Isolation(
        redirect_imports=bool(import_paths) or is_installable,
        variables=managed.variables,
        guard_environments=True,
        links_environment=any(os.path.basename(path) == ".venv" for path in manifest.linked),
        uv_environment=managed.uv_environment,
        uv_project=managed.uv_project,
        python_folder=os.path.dirname(python) if python else None,
    )
    if report is None:
        return isolation.to_json()
    _name_live_packages(report, snapshot.root, {".", *manifest.folders}, notify)
    return {
        "python": report.version,
        "executable": report.executable,
        "packages": report.packages,
        "import_paths": import_paths,
        **isolation.to_json(),
    }


def _ask_python(
    snapshot: Snapshot, managed: ManagedEnvironment, python: str | None, environ: Mapping[str, str]
) -> probe.Report | None:
    """None if there is no Python. Raises CalibanError if it does not answer."""
    environ = {**environ, **managed.variables, **managers.uv_variables(managed.uv_environment)}
    if managed.python is None:
        python = python or probe.find_python(environ)
        if not python:
            return None
        return probe.ask([python], snapshot.project, environ)._replace(executable=python)
    if not managed.is_per_job:
        return probe.ask(managed.python, snapshot.project, environ)
    import tempfile

    # The only way to learn what each job will install is to do as a job does.
    with tempfile.TemporaryDirectory(dir=snapshot.store_root) as folder:
        copy = Path(folder, "code").resolve()
        Workdir(copy, snapshot, snapshot.manifest(), args=()).fill()
        environ["UV_PROJECT_ENVIRONMENT"] = f"{folder}/environment"
        report = probe.ask(managed.python, copy / snapshot.subfolder, environ)
    outside = {name: path for name, path in report.editable.items() if not _is_in(path, copy)}
    return report._replace(executable=None, editable=outside, path_files=[])


def _name_live_packages(
    report: probe.Report, root: Path, frozen: set[str], notify: Callable[[str], None]
) -> None:
    live = [
        f"{name} ({phrases.path(Path(folder))})"
        for name, folder in sorted(report.editable.items())
        # Caliban itself is often installed from a clone, and is no part of an experiment.
        if name != "caliban" and os.path.relpath(folder, root) not in frozen
    ]
    live += [
        phrases.path(Path(folder))
        for folder in report.path_files
        if os.path.relpath(folder, root) not in frozen
        and not Path(__file__).is_relative_to(Path(folder, "caliban"))
        and not any(_is_in(folder, Path(source)) for source in report.editable.values())
    ]
    if live:
        notify(
            f"Not frozen, as editable installs from other folders: {phrases.listed(live)}. Jobs "
            "will see later edits there. --root freezes a folder beside the project, and --freeze "
            "one that is ignored."
        )


def _is_in(path: str, folder: Path) -> bool:
    return Path(path).is_relative_to(folder)
