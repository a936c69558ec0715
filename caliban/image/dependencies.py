"""The steps that install a project's dependencies, from the files that declare them.

A step is given only the files that it needs, so that an edit to any other costs no build.
"""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from caliban.errors import UsageError, suggest
from caliban.image import dockerignore
from caliban.image.sources import File, Files, Sources, written

CONDA_FILES = ("environment.yml", "environment.yaml")
_CONDA_PREFIX = "/opt/caliban-conda"
# Newer Debian and Ubuntu bases refuse to install outside a virtual environment unless told to.
PIP = "PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir"
_PROJECT_FILES = re.compile(r"setup\.(py|cfg)|pyproject\.toml|requirements([^/]*|/[^/]*)\.(txt|in)")
# What packaging tools read beside those, for a description or a version.
_INCIDENTAL = re.compile(
    r"(?i)(README|LICEN[CS]E|CHANGE|HISTORY|NOTICE|AUTHORS|MANIFEST)[^/]*"
    r"|(.*/)?(__init__\.py|__about__\.py|_*version_*(\.py|\.txt)?|versioneer\.py)"
)
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
_THE_PROJECT = re.compile(r"(?:(?:-e|--editable)[ =]*)?\./?(?:\[([\w, .-]*)\])?")
_PATH = re.compile(r"(?:(?:-[ef]|--editable|--find-links)[ =]*)?(?:file:(?!/))?([^\s\[;]+)")
_NO_FILES: Files = MappingProxyType({})


class Step(NamedTuple):
    name: str
    command: str
    files: Files = _NO_FILES
    # Files that must be there, but whose content cannot change what is installed.
    incidental: Files = _NO_FILES
    fallback: Files = _NO_FILES  # More of those, to try again with if the step fails.
    afterwards: Sequence[str] = ()  # Further instructions.


def apt(packages: Sequence[str]) -> Step:
    install = f"apt-get install --yes --no-install-recommends {shlex.join(sorted(packages))}"
    clean = "rm -rf /var/lib/apt/lists/*"
    return Step("apt", f"apt-get update && DEBIAN_FRONTEND=noninteractive {install} && {clean}")


def conda(sources: Sources) -> Iterator[Step]:
    for name in CONDA_FILES:
        if (text := sources.text(name)) is None:
            continue
        requirements = _Requirements(sources)
        for entry in re.findall(r"(?m)^\s*- +['\"]?([^#'\"\n]+)", text):
            requirements.follow(entry.strip(), "")
        create = (
            "conda=$(command -v micromamba || command -v mamba || command -v conda)"
            f" || {{ echo '{name} needs a base image with conda.'; exit 1; }}; "
            f'CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$conda" env create'
            f' --prefix {_CONDA_PREFIX} --file {name} && "$conda" clean --all --yes'
        )
        yield Step(
            "conda",
            create,
            {**requirements.files, name: written(text)},
            requirements.editable | (_skeleton(sources) if requirements.wants_project else {}),
            afterwards=[f"ENV PATH={_CONDA_PREFIX}/bin:$PATH CONDA_PREFIX={_CONDA_PREFIX}"],
        )
        return


def python(sources: Sources, extras: Sequence[str], mode: str) -> Iterator[Step]:
    requirements = _Requirements(sources)
    requirements.read("requirements.txt")
    if "requirements.txt" in requirements.files:
        # It goes first, since it often says where the project's own dependencies come from.
        command = f"{PIP} -r requirements.txt"
        yield Step("requirements", command, requirements.files, requirements.editable)
    yield from _project(sources, [*extras, *requirements.extras], mode, requirements.wants_project)


def _project(sources: Sources, extras: list[str], mode: str, wanted: bool) -> Iterator[Step]:
    pyproject = _toml(sources, "pyproject.toml")
    project, has_setup = _project_table(pyproject), sources.text("setup.py") is not None
    is_dynamic = any("dependencies" in field for field in project.get("dynamic", ()))
    is_package = wanted or has_setup or is_dynamic or "build-system" in pyproject
    if _poetry(pyproject).get("package-mode") is False:
        is_package = False
        needs_poetry = not project and _poetry(pyproject).get("dependencies")
        if needs_poetry and not sources.text("requirements.txt"):
            raise UsageError(
                "Only Poetry can read these dependencies. Run: poetry export -o requirements.txt"
            )
    optional = project.get("optional-dependencies", {})
    if not is_package or (project and not is_dynamic):
        for extra in set(extras) - optional.keys():
            advice = suggest(extra, optional) or " Declare it in pyproject.toml, or drop it."
            raise UsageError(f"The project has no extra {extra!r}.{advice}")
    if mode in optional or (has_setup and not project):
        extras = list(dict.fromkeys([mode, *extras]))
    if lock := project and _toml(sources, "uv.lock"):
        yield _locked(sources, lock, extras)
    elif project and not is_package:
        needs = [*project.get("dependencies", ()), *(n for e in extras for n in optional[e])]
        if needs:
            listed = {"dependencies.txt": written("\n".join(map(str, needs)))}
            yield Step("dependencies", f"{PIP} -r dependencies.txt", listed)
    if is_package:
        # Editable, so that its commands and imports lead to whatever code the job is given.
        chosen = f"[{','.join(extras)}]" if extras else ""
        target = "--no-deps -e ." if lock else f"-e '.{chosen}'"
        version = "SETUPTOOLS_SCM_PRETEND_VERSION=0"  # There is no .git to read one from.
        declared = {p: f for p, f in sources.frozen.items() if _PROJECT_FILES.fullmatch(p)}
        command = f"{version} {PIP} --use-pep517 {target}"
        ignores = dockerignore.matcher(sources.text(dockerignore.NAME))
        whole = {path: file for path, file in sources.frozen.items() if not ignores(path)}
        yield Step("project", command, declared, _skeleton(sources), whole)


def _project_table(pyproject: dict[str, Any]) -> dict[str, Any]:
    project = pyproject.get("project", {})
    optional = project.get("optional-dependencies", {}) if isinstance(project, dict) else None
    if not isinstance(optional, dict):
        raise UsageError("pyproject.toml: project and its optional-dependencies must be tables.")
    lists = {key: project.get(key, []) for key in ("dependencies", "dynamic")} | optional
    for key, items in lists.items():
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise UsageError(f'pyproject.toml: {key} must be a list of texts, such as ["numpy"].')
    return dict(project)


def _poetry(pyproject: dict[str, Any]) -> dict[str, Any]:
    tools = pyproject.get("tool")
    table = tools.get("poetry") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else {}


def _locked(sources: Sources, lock: dict[str, Any], extras: Sequence[str]) -> Step:
    local = (
        place
        for package in lock.get("package", ())
        for kind, place in package.get("source", {}).items()
        if kind in ("path", "directory", "editable", "virtual", "registry") and "://" not in place
    )
    flags = "".join(f" --extra {extra}" for extra in extras)
    command = (
        f"{PIP} --target /tmp/uv uv && "
        "UV_PROJECT_ENVIRONMENT=$(python -c 'import sys; print(sys.prefix)') /tmp/uv/bin/uv sync"
        f" --python $(command -v python) --frozen --inexact --no-cache --no-dev"
        f" --no-install-project{flags} && rm -r /tmp/uv"
    )
    declared = {name: written(sources.text(name) or "") for name in ("pyproject.toml", "uv.lock")}
    return Step("uv", command, {**sources.named(local), **declared})


def _skeleton(sources: Sources) -> dict[str, File]:
    """As much of the project as it takes to install it."""
    return {
        path: file
        for path, file in sources.frozen.items()
        if file.kind == "file" and (_INCIDENTAL.fullmatch(path) or _PROJECT_FILES.fullmatch(path))
    }


def _toml(sources: Sources, name: str) -> dict[str, Any]:
    if (text := sources.text(name)) is None:
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}. Correct it.") from None


class _Requirements:
    """Requirement files, with the files and folders that they name."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.files: dict[str, File] = {}
        self.editable: dict[str, File] = {}  # Code that jobs import from their own copies.
        self.wants_project = False
        self.extras: list[str] = []

    def read(self, path: str) -> None:
        if path.startswith(("../", "/")):
            raise UsageError(f"The requirements name {path}, outside the project. Copy it in.")
        if path in self.files or (text := self._sources.text(path)) is None:
            return
        self.files[path] = written(text)  # Before its includes, which may lead back to it.
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
        kept = [line for line in lines if line and self.follow(line, posixpath.dirname(path))]
        self.files[path] = written("".join(f"{line}\n" for line in kept))

    def follow(self, line: str, folder: str) -> bool:
        """Returns False for a line that names the project itself, which has a step of its own."""
        if itself := _THE_PROJECT.fullmatch(line):
            self.wants_project = True
            self.extras += re.findall(r"[\w.-]+", itself[1] or "")
            return False
        if (include := _INCLUDE.match(line)) and "://" not in line:
            self.read(posixpath.normpath(posixpath.join(folder, include[1])))
        elif (named := _PATH.match(line)) and re.search(r"^-|/|\.(whl|zip|tar\.gz)$", named[0]):
            found = self._sources.named([named[1], posixpath.join(folder, named[1])])
            for path, file in found.items():
                is_code = line.startswith(("-e", "--editable")) and path in self._sources.frozen
                is_code = is_code and not _PROJECT_FILES.fullmatch(posixpath.basename(path))
                (self.editable if is_code else self.files)[path] = file
        return True
