"""Finds the data that a launch's jobs need on this host, and says how they get it."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caliban._os.files import is_plain_path
from caliban.agent.project import on_this_host
from caliban.config.launch import LaunchConfig
from caliban.errors import UsageError
from caliban.hosts.protocol import LaunchOffer
from caliban.image.entry import WORKDIR
from caliban.launch.plan import Notify
from caliban.platform.local.container_options import Mount
from caliban.snapshot import fingerprints
from caliban.snapshot.code_spec import CodeSpec
from caliban.states import Platform
from caliban.text import phrases


@dataclass(frozen=True)
class Data:
    found: dict[str, str]  # For each linked path that this host has too, where it has it.
    fingerprints: dict[str, str]  # Of the paths of `--data`.


def find_data(
    offer: LaunchOffer, values: Mapping[str, Any], laptop_root: Path, notify: Notify
) -> Data:
    """Look for the project's linked paths where the laptop has them, as on a shared disk.

    Raises UsageError if a path of `--data` is neither there nor supplied by `--mount`.
    """
    subfolder, config = CodeSpec.parse(offer.code).subfolder, LaunchConfig.parse(values)
    if config.platform.upper() == Platform.KUBERNETES:  # Pods see none of this machine's files.
        return Data({}, {})
    mounted = {_path_in_code(target, subfolder): source for source, target, _ in values["mount"]}

    def place_of(path: str) -> str:
        return _through_mounts(path, mounted) or on_this_host(
            str(laptop_root / path), offer.laptop_home
        )

    named = {
        os.path.normpath(typed): posixpath.normpath(posixpath.join(subfolder, typed))
        for typed in config.code.data
    }
    for typed, path in named.items():
        if not os.path.exists(place_of(path)):
            example = phrases.shell([f"/PATH/THERE:{typed}"])
            raise UsageError(f"--data {typed}: it has no such path. Use --mount {example}.")

    # The laptop's list has only the paths that the laptop itself has.
    linked = {*offer.data_paths, *filter(is_plain_path, named.values())}
    wanted = [path for path in linked if not _through_mounts(path, mounted)]
    wanted = [path for path in wanted if linked.isdisjoint(map(str, Path(path).parents))]
    found = {path: place_of(path) for path in wanted if os.path.exists(place_of(path))}
    if found:
        notify(f"Linked from the project's folder there: {phrases.listed(sorted(found))}.")
    lacking = [_path_in_project(path, subfolder) for path in wanted if path not in found]
    if lacking:
        notify(_lacks(lacking))
    prints = {typed: fingerprints.of_path(Path(place_of(path))) for typed, path in named.items()}
    return Data(found, prints)


def as_mounts(found: Mapping[str, str], subfolder: str) -> list[Mount]:
    """A mount's target starts from the project's folder, and not from the top of the code."""
    paths = {_path_in_project(path, subfolder): place for path, place in found.items()}
    return [Mount(place, f"{WORKDIR}/{path}") for path, place in paths.items()]


def as_links(mounts: list[list[str]], subfolder: str, notify: Notify) -> dict[str, str]:
    """With no container to mount them in, jobs get symbolic links. Raises UsageError."""
    links = {}
    for mount in (Mount(*fields) for fields in mounts):
        if not mount.target.startswith(f"{WORKDIR}/"):
            raise UsageError(
                f"--mount: with no container, {mount.target} cannot be replaced. Name a path "
                "within the project, as in /datasets/mnist:data."
            )
        if not os.path.exists(mount.source):
            raise UsageError(f"--mount: {mount.source} does not exist there. Correct the path.")
        path = _path_in_code(mount.target, subfolder)
        if mount.access == "ro":
            notify(
                f"With no container, {path} is a link, and :ro cannot keep jobs from writing to it."
            )
        links[path] = mount.source
    nested = [path for path in links if not links.keys().isdisjoint(map(str, Path(path).parents))]
    if nested:
        raise UsageError(f"--mount: with no container, {nested[0]} cannot lie in another mount.")
    return links


def _through_mounts(path: str, mounted: Mapping[str, str]) -> str | None:
    """Where the host has a path of the code, if a mount supplies it or a folder above it."""
    for target in (Path(path), *Path(path).parents):
        if str(target) in mounted:
            return str(mounted[str(target)] / Path(path).relative_to(target))
    return None


def _lacks(paths: list[str]) -> str:
    """The paths that are most likely to be data come first."""
    paths = sorted(paths, key=lambda path: (path.startswith("."), path.count("/"), path))
    example = phrases.shell([f"/PATH/THERE:{paths[0]}"])
    return (
        f"It lacks {phrases.listed(paths, 10)}, which jobs here would be linked to. If they need "
        f"that, use --mount {example}, or --freeze to send it."
    )


def _path_in_project(path: str, subfolder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{subfolder}")


def _path_in_code(target: str, subfolder: str) -> str:
    """A mount's target, from the top of the frozen code. It starts with `..` if it is outside."""
    return posixpath.normpath(posixpath.join(subfolder, posixpath.relpath(target, WORKDIR)))
