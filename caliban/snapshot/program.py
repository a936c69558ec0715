"""What MODULE names: a script, a module, an executable file, or a program on the PATH."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from caliban.errors import UsageError, suggest

PYTHON = "python"
_BINARY_MARKS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Program(NamedTuple):
    """How to start the user's code from the top of the project, on any platform."""

    module: str  # As typed.
    command: list[str]  # A first word with no slash is for the platform to find on its PATH.
    file: str | None  # The project's file that this runs, if it runs one.


def find_program(project: Path, module: str) -> Program:
    path = os.path.normpath(module)
    if os.path.isabs(module) or path.partition("/")[0] == "..":
        raise UsageError(
            f"{module} is not a path from the project's folder. Change to the folder that holds "
            "all of your code, and name the script from there."
        )
    if os.path.isfile(project / path):
        return Program(module, _file_command(project, module, path), path)
    dotted = path.replace("/", ".")
    source = dotted.replace(".", "/").strip("/") + ".py"
    if os.path.isfile(project / source):
        return Program(module, [PYTHON, "-m", dotted], source)
    if os.path.isdir(project / path):
        raise UsageError(f"{module} is a folder. Name a script in it, such as {path}/train.py.")
    if not module or "/" in module or re.search(r"\.(py|sh)$", module):
        raise missing_program(project, module)
    return Program(module, [module], None)


def missing_program(project: Path, module: str) -> UsageError:
    folder = os.path.dirname(module)
    near = [os.path.join(folder, path.name) for path in (project / folder).glob("*")]
    return UsageError(
        f"{module!r} is not a script or module in {project}, nor a program on the PATH."
        + (suggest(module, near) or " Our flags go before it, and the script's after --.")
    )


def _file_command(project: Path, module: str, path: str) -> list[str]:
    if path.endswith(".py"):
        return [PYTHON, module]
    if os.access(project / path, os.X_OK):
        with open(project / path, "rb") as file:
            first_line = file.readline(256)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            raise UsageError(f"{module} has Windows line ends, which break #!. Save it with LF.")
        if first_line.startswith(_BINARY_MARKS):
            return [f"./{path}"]
    return ["/bin/bash", module]
