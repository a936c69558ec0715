"""Names the copy of Caliban that a host must have, and the optional parts of it."""

import hashlib
import os
from collections.abc import Container, Iterator
from enum import Enum
from functools import cache

import caliban
from caliban.config.launch import LaunchConfig
from caliban.config.launch_options import NOTIFY
from caliban.snapshot.manifest import Manifest
from caliban.states import Platform

# A host builds the jobs' environment from the first of these that a project has.
REQUIREMENTS_FILES = ("uv.lock", "requirements.txt")
# The front ends never run on a host.
_NOT_SENT = ("__pycache__", "cli", "dashboard")


class Feature(str, Enum):
    """A set of libraries that is installed on a host when a launch first needs it."""

    CORE = "core"
    NOTIFY = "notify"
    SEARCH = "search"
    KUBERNETES = "kubernetes"
    PIP = "pip"  # It builds the jobs' environment, since many systems' Pythons come without it.


def features_to_look(config: LaunchConfig) -> set[Feature]:
    """What it takes to ask about a launch's jobs."""
    return {Feature.KUBERNETES} if config.platform.upper() == Platform.KUBERNETES else set()


def features_to_run(
    config: LaunchConfig, secrets: Container[str], manifest: Manifest | None = None
) -> set[Feature]:
    """What it takes to supervise a launch and, given its code, to prepare it."""
    features = features_to_look(config)
    if config.search.space is not None:
        features.add(Feature.SEARCH)
    if NOTIFY.variable in secrets:
        features.add(Feature.NOTIFY)
    chooses_python = config.backend.python or config.backend.setup
    paths = manifest.files if manifest and not chooses_python else ()
    if any(path.endswith(REQUIREMENTS_FILES) for path in paths):
        features.add(Feature.PIP)
    return features


def own_files() -> Iterator[tuple[str, str]]:
    """The name within site-packages, and the path here, of each of Caliban's files to send."""
    package = os.path.dirname(caliban.__file__)
    for parent, folders, names in os.walk(package):
        folders[:] = sorted(name for name in folders if name not in _NOT_SENT)
        for path in (f"{parent}/{name}" for name in sorted(names) if name.endswith(".py")):
            yield f"caliban{path.removeprefix(package)}", path


@cache
def name() -> str:
    """The version and a digest of the code, so both ends of a connection run the very same code."""
    digest = hashlib.sha256()
    for file_name, path in own_files():
        with open(path, "rb") as file:
            digest.update(f"{file_name}\0".encode() + file.read() + b"\0")
    return f"{caliban.__version__}-{digest.hexdigest()[:12]}"
