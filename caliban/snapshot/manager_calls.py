"""Reads a command line of uv, Poetry, pixi or conda, and finds the project that it works on."""

import glob
import itertools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_LARGEST_SCRIPT_BYTES = 2**16

# These options of `uv run` choose what is installed, and `uv sync` takes them too.
_UV_SELECTING_OPTIONS = set(
    "--extra --no-extra --group --no-group --only-group --package --python -p --project "
    "--directory --config-file --cache-dir --index --default-index --index-url -i "
    "--extra-index-url --find-links -f".split()
)
_UV_SELECTING_SWITCHES = set(
    "--all-extras --no-dev --only-dev --no-default-groups --all-groups --all-packages --frozen "
    "--locked --offline --no-editable --no-sources --no-index --no-config".split()
)
UV_SELECTING = _UV_SELECTING_OPTIONS | _UV_SELECTING_SWITCHES
_CONDA_OPTIONS = set("--name -n --prefix -p --root-prefix -r --cwd --env -e --attach -a".split())
# The options of each manager that take a value. The first other word that is not an option is the
# command that it is to run.
OPTIONS_WITH_VALUES = {
    "uv": _UV_SELECTING_OPTIONS
    | set(
        "--with -w --with-editable --with-requirements --env-file --python-platform --color "
        "--index-strategy --keyring-provider --upgrade-package -P --resolution --prerelease "
        "--fork-strategy --exclude-newer --exclude-newer-package --reinstall-package --link-mode "
        "--config-setting -C --no-build-isolation-package --no-build-package --no-binary-package "
        "--refresh-package --allow-insecure-host --prompt".split()
    ),
    "poetry": set("--directory -C --project -P".split()),
    "pixi": set("--environment -e --manifest-path -m --workspace -w --color --auth-file".split()),
    "conda": _CONDA_OPTIONS,
    "mamba": _CONDA_OPTIONS,
    "micromamba": _CONDA_OPTIONS,
}
# These say how `uv run` is to read its command, and so do not apply to another command.
_UV_COMMAND_SWITCHES = ("--module", "-m", "--script", "-s", "--gui-script")
# Patterns are left to `re` to compile on first use, since most commands need none of them.
_PROJECT_TABLE = r"(?m)^\s*\[\s*(project|dependency-groups|tool\.uv\.workspace)\b"
_INLINE_METADATA = r"(?m)^# /// script$"


class ManagerCall(NamedTuple):
    """A command such as `uv run --extra gpu train.py`, up to what it runs."""

    name: str
    options: Sequence[Sequence[str]] = ()  # Each is an option, with its value if it has one.
    target: str | None = None  # The script or program that it runs, if that is known.
    command: str | None = "run"
    command_index: int = 0  # Where the command is among the arguments.

    def has(self, *names: str) -> bool:
        return any(option[0] in names for option in self.options)

    def value(self, *names: str) -> str | None:
        values = [option[-1] for option in self.options if option[0] in names]
        return values[-1] if values else None

    def words(self, only: set[str] | None = None) -> list[str]:
        options = [option for option in self.options if only is None or option[0] in only]
        return [word for option in options for word in option]

    def folder(self, cwd: Path) -> Path:
        """Where uv starts to look for its project."""
        folder = cwd / (self.value("--directory") or "") / (self.value("--project") or "")
        return Path(os.path.normpath(folder))


def parse(name: str, args: Sequence[str]) -> ManagerCall:
    call = ManagerCall(name, command=None)
    options = []
    words = enumerate(args)
    for index, word in words:
        if word == "--":
            continue
        if word.startswith("--") and "=" in word:
            options.append(word.split("=", 1))
        elif word in OPTIONS_WITH_VALUES[name]:
            options.append([word, next(words, (index, ""))[1]])
        elif word.startswith("-") and word != "-":
            if word not in _UV_COMMAND_SWITCHES:
                options.append([word])
        elif call.command:
            return call._replace(options=options, target=word)
        else:
            call = call._replace(command=word, command_index=index)
    return call._replace(options=options)


def option_value(args: Sequence[str], *names: str) -> str | None:
    """The value of an option that may stand anywhere, as it can in a command that runs nothing."""
    for word, following in itertools.pairwise([*args, ""]):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return None


def uv_project(folder: Path) -> Path | None:
    """The folder that holds the environment: the nearest project, or else its workspace."""
    projects = [path for path in (folder, *folder.parents) if (path / "pyproject.toml").exists()]
    # A file that only has settings for other tools does not make a project.
    if not projects or not re.search(_PROJECT_TABLE, read_start(projects[0] / "pyproject.toml")):
        return None
    return next((top for top in projects[1:] if _is_member(projects[0], top)), projects[0])


def _is_member(project: Path, workspace: Path) -> bool:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        text = (workspace / "pyproject.toml").read_text()
        table = tomllib.loads(text)["tool"]["uv"]["workspace"]
        members, excluded = (
            {path for pattern in table.get(key, ()) for path in _matches(workspace, pattern)}
            for key in ("members", "exclude")
        )
    except (OSError, LookupError, ValueError, TypeError, AttributeError):
        return False  # It is no workspace, or uv itself will say what is wrong with it.
    return project in members - excluded


def _matches(folder: Path, pattern: str) -> list[Path]:
    return [folder / path for path in glob.glob(pattern, root_dir=folder, recursive=True)]


def lists_own_dependencies(script: Path) -> bool:
    """uv does not run such a script in the project's environment."""
    return bool(re.search(_INLINE_METADATA, read_start(script)))


def read_start(path: Path) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, errors="replace") as file:
            return file.read(_LARGEST_SCRIPT_BYTES)
    except OSError:
        return ""
