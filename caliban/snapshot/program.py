"""Turns the MODULE of `caliban run MODULE` into a command.

MODULE can be a script, a dotted Python module, an executable file, or a program on the PATH.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.errors import UsageError, suggest

PYTHON = "python"
# How files that the kernel can run begin: a #! line, ELF, and two kinds of Mach-O.
_EXECUTABLE_HEADERS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Program(NamedTuple):
    """How to start the user's code from the top of the project, on any platform."""

    module: str  # MODULE, as the user wrote it.
    command: list[str]  # If its first word has no slash, the platform looks that up on its PATH.
    file: str | None  # The project's file that it runs. None for a program on the PATH.
    # With `--root`, the project's path within the frozen code. The command starts there.
    subfolder: str = ""
    # The arguments that were typed after `--`. In `caliban run uv -- run train.py`, they say what
    # really runs. They are set only for `Backend.prepare`.
    shared_args: Sequence[str] = ()


def find_program(project: Path, module: str) -> Program:
    """Raises UsageError if `module` is outside the project, is a folder, or is a missing script.

    A name that matches nothing in the project is taken for a program on the PATH. That is not
    checked here, since the job may run in an image or on another machine.
    """
    path, source = possible_files(module)
    if os.path.isabs(module) or path.partition("/")[0] == "..":
        raise UsageError(
            f"{module} is not a path from the project's folder. Change to the folder that holds "
            "all of your code, and name the script from there."
        )
    if os.path.isfile(project / path):
        return Program(module=module, command=_file_command(project, module, path), file=path)
    if os.path.isfile(project / source):
        return Program(module=module, command=[PYTHON, "-m", path.replace("/", ".")], file=source)
    if os.path.isdir(project / path):
        raise UsageError(f"{module} is a folder. Name a script in it, such as {path}/train.py.")
    if not module or "/" in module or re.search(r"\.(py|sh)$", module):
        raise missing_program(project, module)
    return Program(module=module, command=[module], file=None)


def possible_files(module: str) -> tuple[str, str]:
    """The file that MODULE names as a script, and the one that it names as a dotted module."""
    path = os.path.normpath(module)
    return path, path.replace(".", "/").strip("/") + ".py"


def missing_program(project: Path, module: str) -> UsageError:
    """The error for a MODULE that cannot be found. It suggests a file with a similar name."""
    folder = os.path.dirname(module)
    neighbours = [os.path.join(folder, path.name) for path in (project / folder).glob("*")]
    advice = suggest(module, neighbours)
    if not advice:
        advice = " Caliban's flags go before it, and the script's after --."
    return UsageError(
        f"{module!r} is not a script or module in {project}, nor a program on the PATH.{advice}"
    )


def _file_command(project: Path, module: str, path: str) -> list[str]:
    if path.endswith(".py"):
        return [PYTHON, module]
    if os.access(project / path, os.X_OK):
        with open(project / path, "rb") as file:
            first_line = file.readline(256)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            raise UsageError(f"{module} has Windows line ends, which break #!. Save it with LF.")
        if first_line.startswith(_EXECUTABLE_HEADERS):
            return [f"./{path}"]
    return ["/bin/bash", module]
