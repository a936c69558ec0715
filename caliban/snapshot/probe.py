"""Asks the jobs' own Python what it has installed, and where in the project it imports from."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from caliban.errors import CalibanError

# This runs in the user's interpreter, which may be old and need not have Caliban installed. It
# prints one last line of JSON, with the facts that `Report` holds.
SCRIPT = r"""
import sys
if sys.path[0] == "":
    del sys.path[0]  # The project's files must not hide the standard library's.
import json, os

class Package:
    # Importing importlib.metadata would take longer than all the rest of this script.
    def __init__(self, folder, name):
        self.folder, self.path = folder, os.path.join(folder, name)

    def locate_file(self, name):
        return self.folder

    def read_text(self, name):
        is_one_file = name == "PKG-INFO" and os.path.isfile(self.path)
        path = self.path if is_one_file else os.path.join(self.path, name)
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()

def distributions():
    for folder in sys.path:
        try:
            if os.path.isfile(folder) or folder.endswith(".egg"):
                from importlib import metadata
                yield from metadata.distributions(path=[folder])
                continue
            for name in os.listdir(folder):
                if name.lower().endswith((".dist-info", ".egg-info")):
                    yield Package(folder, name)
        except (ImportError, OSError):
            continue

def read_header(package):
    # This is many times faster than package.metadata, which parses the whole description.
    text = package.read_text("METADATA") or package.read_text("PKG-INFO")
    header = {}
    for line in text.split("\n\n")[0].splitlines():
        if ": " in line:
            key, value = line.split(": ", 1)
            header.setdefault(key, value)
    return header

def editable_source(package):
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        from urllib.parse import unquote, urlparse
        return os.path.realpath(unquote(urlparse(origin["url"]).path))
    # Older setuptools installs by putting the project's own folder on the path.
    folder = str(package.locate_file(""))
    if not folder.endswith("-packages") and package.read_text("SOURCES.txt"):
        return os.path.realpath(folder)

def import_roots(package, name):
    from importlib import util
    modules = package.read_text("top_level.txt") or name.replace("-", "_")
    for module in modules.split():
        spec = util.find_spec(module)
        if spec:
            for location in spec.submodule_search_locations or [spec.origin]:
                yield os.path.dirname(os.path.realpath(location))

packages, editable, roots = {}, {}, list(sys.path)
for package in distributions():
    try:
        header = read_header(package)
        packages.setdefault(header["Name"], header["Version"])
        source = editable_source(package)
        if source:
            editable[header["Name"]] = source
            roots.extend(import_roots(package, header["Name"]))
    except Exception:
        continue  # One broken installation must not hide the other packages.
roots = [os.path.realpath(root) for root in roots if os.path.isdir(root)]

def named_by_path_files():
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            for name in os.listdir(folder):
                if name.endswith(".pth") and os.path.isfile(os.path.join(folder, name)):
                    with open(os.path.join(folder, name), errors="replace") as file:
                        for line in filter(str.strip, file):
                            yield os.path.realpath(os.path.join(folder, line.strip()))

try:
    path_files = set(named_by_path_files()).intersection(roots)
except (OSError, ValueError):
    path_files = ()
path_files = sorted(path for path in path_files if "-packages/" not in path + "/")
version = "%d.%d.%d" % sys.version_info[:3]
report = {"python": version, "packages": packages, "roots": roots, "editable": editable}
print("\n" + json.dumps(dict(report, executable=sys.executable, path_files=path_files)))
"""
_TIMEOUT_SECONDS = 600  # An environment manager may have to install the packages first.


class Report(NamedTuple):
    """What an interpreter says about itself."""

    version: str
    executable: str | None
    packages: dict[str, str]  # The version of each.
    roots: list[str]  # The folders that imports come from.
    editable: dict[str, str]  # The source folder of each package that is installed as editable.
    path_files: list[str]  # The folders outside any environment that `.pth` files add.

    def folders_among(self, root: Path, folders: Collection[str]) -> list[str]:
        """Those of `root` and its `folders` that imports come from, relative to `root`."""
        known = {".", *folders}
        paths = dict.fromkeys(os.path.relpath(folder, root) for folder in self.roots)
        return [path for path in paths if path in known]


def ask(python: Sequence[str], folder: Path, environ: Mapping[str, str]) -> Report:
    """`python` is the command that starts an interpreter. Raises CalibanError with no answer."""
    try:
        # The script is piped in, since some managers pass their arguments through a shell.
        result = subprocess.run(
            [*python, "-"],
            cwd=_folder_to_run_in(folder),
            env={**environ, "PYTHONDONTWRITEBYTECODE": "1"},
            input=SCRIPT.encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        report = _parse_report(result.stdout.decode(errors="replace"))
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise CalibanError(f"{' '.join(python)} did not list its packages") from error
    return Report(
        version=report["python"],
        executable=report["executable"],
        packages=report["packages"],
        roots=report["roots"],
        editable=report["editable"],
        path_files=report["path_files"],
    )


def read_packages(output: str) -> dict[str, Any]:
    """The version and packages that SCRIPT printed in a container. Raises ValueError."""
    report = _parse_report(output)
    return {"python": report["python"], "packages": report["packages"]}


def find_python(environ: Mapping[str, str]) -> str | None:
    """The absolute path of `python`, or else of `python3`, on the PATH of `environ`."""
    for name in ("python", "python3"):
        path = shutil.which(name, path=environ.get("PATH"))
        if path:
            return os.path.abspath(path)
    return None


def python_version(project: Path, environ: Mapping[str, str]) -> str:
    """The version of the user's Python, such as 3.12, or of Caliban's own if they have none."""
    python = find_python(environ) or sys.executable
    result = subprocess.run(
        [python, "-ISc", "import sys; print('%d.%d' % sys.version_info[:2])"],
        cwd=_folder_to_run_in(project),
        env=environ,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise CalibanError(f"{python} does not run. Repair it, or name a --base_image.")
    return result.stdout.strip()


def _folder_to_run_in(project: Path) -> Path:
    # Tools such as pyenv choose the interpreter by the folder. But the project of an old snapshot
    # may no longer exist.
    return project if project.is_dir() else Path("/")


def _parse_report(output: str) -> dict[str, Any]:
    # Only the last line counts, since start-up hooks such as sitecustomize may print as well.
    return dict(json.loads(output.strip().rpartition("\n")[2]))
