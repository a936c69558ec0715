"""Finds a project again after its folder has been moved or renamed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.snapshot import kinds
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import Snapshot
from caliban.sync import layout
from caliban.text import phrases


def follow(
    history_token: str,
    code: CodeSpec,
    config: LaunchConfig,
    folder: Path,
    notify: Callable[[str], None],
    *,
    needs_links: bool = True,
) -> tuple[CodeSpec, LaunchConfig]:
    """A launch whose project is gone, moved to `folder` if that is the project under another name.

    Otherwise it is unchanged, and with `needs_links` the user is told which links lead nowhere.
    """
    moved_code, moved_config = _move(code, config, folder)
    if _is_same_project(folder, moved_code, layout.snapshot(history_token, moved_code)):
        notify(f"The project {code.project} is gone. It is taken to have moved here, to {folder}.")
        return moved_code, moved_config
    if needs_links:
        linked = layout.snapshot(history_token, code).manifest().linked
        lost = [path for path in linked if not kinds.belongs_to_a_tool(os.path.basename(path))]
        if lost:
            notify(
                f"The project {code.project} is gone, so the jobs' links lead nowhere: "
                f"{phrases.listed(lost)}. If it has moved, run this from its new folder."
            )
    return code, config


def _is_same_project(folder: Path, code: CodeSpec, snapshot: Snapshot) -> bool:
    """Whether a folder has the script that a launch ran, and most of the files that it froze."""
    if code.file and not (folder / code.file).is_file():
        return False
    if len(folder.parents) <= code.subfolder.count("/"):
        return False
    try:
        frozen = snapshot.manifest().files
    except CalibanError:
        return bool(code.file)
    root = snapshot.root
    return 2 * sum((root / path).exists() for path in frozen) > len(frozen)


def _move(code: CodeSpec, config: LaunchConfig, folder: Path) -> tuple[CodeSpec, LaunchConfig]:
    """The launch as if it had been made from `folder`."""

    def moved(value: Any) -> Any:
        """Paths in the project are changed, also in a mapping. Anything else is kept."""
        if isinstance(value, Mapping):
            return {key: moved(item) for key, item in value.items()}
        if not isinstance(value, str) or not Path(value).is_relative_to(code.project):
            return value
        return str(folder / os.path.relpath(value, code.project))

    config = replace(config, code=replace(config.code, work_dir=moved(config.code.work_dir)))
    if config.backend.python:
        config = replace(config, other={**config.other, "python": moved(config.backend.python)})
    work_dir, environment = moved(code.work_dir), moved(code.environment)
    return replace(code, project=str(folder), work_dir=work_dir, environment=environment), config
