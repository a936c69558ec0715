"""The entry point of an image that holds the code.

A job works in its output folder, so that whatever it writes is kept. The entry point first copies
the code there from the image, and `clear_code` removes that copy afterwards. The image needs only
`sh` and `tar` for this.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from caliban._os import files

if TYPE_CHECKING:  # Pods have this module without the rest. See `caliban.artifacts.pod_program`.
    from caliban.snapshot.program import Program

WORKDIR = "/usr/app"  # Where the code is in a container, and where jobs start.
# A file in the job's folder that lists the code which was copied there. Once it exists the code is
# not copied again, so that a restart cannot overwrite the job's work.
CODE_LIST = ".caliban-code"
CODE_LOCK = f"{CODE_LIST}.lock"  # A folder, which the replica that copies the code makes.
# A file in the job's folder that lists what was put there before it started. The code is not copied
# over those files.
KEEP_LIST = ".caliban-keep"
_FILE_PATH = "CALIBAN_FILE_PATH"
_FILE_TEXT = "CALIBAN_FILE_TEXT"
# GKE and Vertex AI mount the GPU driver here, and leave it to the image to look there.
_FIND_GPU_DRIVER = (
    'n=/usr/local/nvidia; if [ -d $n ]; then export PATH="$PATH:$n/bin" '
    'LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$n/lib64"; fi; '
)


class CopiedCode(NamedTuple):
    """What `CODE_LIST` says about a job's folder."""

    paths: set[str]
    copied_at: float

    @classmethod
    def from_list(cls, text: str, modified: float) -> "CopiedCode":
        return cls({os.path.normpath(name) for name in text.split("\n")}, modified)

    def includes(self, path: str, modified: float, link: str | None) -> bool:
        """Whether a file or a link is still as the entry point made it, or is only bytecode."""
        if "__pycache__" in path.split("/"):
            return True
        if link is not None:
            return path in self.paths or link.startswith(f"{WORKDIR}/")
        return path in self.paths and modified < self.copied_at


def command(program: "Program", shared: Sequence[str] = ()) -> list[str]:
    """A command that runs the program with any arguments that follow.

    It runs in `CALIBAN_OUTPUT_DIR`, if that is set. The paths in `shared` hold data, so they are
    linked into that folder instead of being copied.
    """
    paths = [
        shlex.quote("./" + os.path.normpath(os.path.join(program.subfolder, path)))
        for path in shared
        if path != "."
    ]
    exclude_shared = "".join(f" --exclude={path}" for path in paths)
    link_shared = "".join(
        f'mkdir -p "$(dirname {path})"; [ -e {path} ] || ln -s {WORKDIR}/{path} {path}; '
        for path in paths
    )
    enter_folder = f'set -e; d=${{CALIBAN_OUTPUT_DIR:-{WORKDIR}}}; mkdir -p "$d"; cd "$d"; '
    # The replicas of a job share the folder. One takes the lock and copies, while the others wait.
    # They wait for two minutes at most, because the one with the lock may have been killed.
    wait_for_turn = (
        f'ready() {{ [ "$d" = {WORKDIR} ] || [ -e {CODE_LIST} ]; }}; n=0; '
        f"until ready || [ ! -w . ] || [ $n = 120 ] || mkdir {CODE_LOCK} 2>/dev/null; "
        "do sleep 1; n=$((n + 1)); done; "
    )
    copy_code = (
        f'if ! ready; then k=; [ ! -e {KEEP_LIST} ] || k="-X {KEEP_LIST}"; '
        f"(cd {WORKDIR}; find . -mindepth 1 -maxdepth 1 | tar -c{exclude_shared} -f - -T -) "
        f"| tar -xvo $k -f - >{CODE_LIST}.new; {link_shared}mv {CODE_LIST}.new {CODE_LIST}; fi; "
    )
    script = _FIND_GPU_DRIVER + enter_folder + wait_for_turn + copy_code
    if program.subfolder:
        script += f"cd {shlex.quote('./' + program.subfolder)}; "
    # The file is renamed into place, since another replica may be reading it already.
    script += (
        f'if [ -n "${_FILE_PATH}" ]; then t="${_FILE_PATH}.$HOSTNAME.$$"; '
        f'printf %s "${_FILE_TEXT}" >"$t"; mv -f "$t" "${_FILE_PATH}"; fi; '
    )
    return ["/bin/sh", "-c", script + 'exec "$@"', "job", *program.command]


def file_variables(path: str, text: str) -> dict[str, str]:
    """The variables that make `command` write a file, at this path from where the job starts."""
    return {_FILE_PATH: path, _FILE_TEXT: text}


def clear_code(folder: Path) -> None:
    """Remove the copied code from a job's folder, and leave only what the job wrote or changed.

    This also works on a download of the folder, provided that it kept the modification times.
    """
    code_list = folder / CODE_LIST
    if code_list.is_symlink() or not code_list.is_file():
        return
    code = CopiedCode.from_list(os.fsdecode(code_list.read_bytes()), code_list.stat().st_mtime)
    for name in list(files.walk(folder)):
        path = folder / name
        link = os.readlink(path) if path.is_symlink() else None
        if code.includes(name, path.lstat().st_mtime, link):
            with suppress(PermissionError):
                path.unlink()
    code_list.unlink()
    (folder / KEEP_LIST).unlink(missing_ok=True)
    files.remove_if_empty(folder / CODE_LOCK)
    for directory, _, _ in os.walk(folder, topdown=False):
        name = os.path.relpath(directory, folder)
        if name != "." and (name in code.paths or name.endswith("__pycache__")):
            files.remove_if_empty(directory)
