"""Puts a small script in front of each environment manager on a job's PATH.

The scripts start `tool_guard`, which keeps the tool from changing the user's environments. Tools
that are written in Python, such as pip and conda, are stopped by `startup/sitecustomize.py`.
"""

import os
import shlex
import shutil
from functools import lru_cache
from pathlib import Path

from caliban._os import interpreter

FOLDER = "guards"  # In the launch's folder.
_TOOLS = ("uv", "poetry", "pixi", "mamba", "micromamba")


@lru_cache(maxsize=1)  # The jobs of a launch share them.
def install(launch_folder: Path, search_path: str) -> str | None:
    """Write a script for each of the tools on this PATH. Returns their folder, if there are any.

    Others get none, since scripts test for a tool's presence.
    """
    tools = [tool for tool in _TOOLS if shutil.which(tool, path=search_path)]
    if not tools:
        return None
    folder = launch_folder / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for tool in tools:
        python, *args = interpreter.command("caliban.runtime.tool_guard", tool)
        # Another node of a cluster may be running the script as this one writes it.
        draft = folder / f".{os.urandom(4).hex()}"
        draft.write_text(f'#!/bin/sh\nexec {shlex.join([python, "-I", *args])} "$@"\n')
        draft.chmod(0o755)
        draft.replace(folder / tool)
    return str(folder)


def is_guarded(program: str) -> bool:
    return os.path.basename(program) in _TOOLS
