"""Keeps what a job in a container wrote to `../` or `../../`, which would go with the container.

The job's folder is `/usr/app` there, so those are `/usr` and `/`. Only root can write to them, and
a job is root in its container if the engine is rootless or the user is root.
"""

import os
from contextlib import suppress
from pathlib import PurePosixPath

from caliban.image.engine import Engine, EngineError
from caliban.image.entry import WORKDIR
from caliban.runtime import parent_files
from caliban.runtime.request import CodeSource, JobRequest

_ABOVE = [str(folder) for folder in PurePosixPath(WORKDIR).parents]
_MADE_BY_ENGINES = ("/dev", "/etc", "/proc", "/run", "/sys", "/tmp", WORKDIR)


def collect(request: JobRequest) -> list[str]:
    """Copy them from the ended container to its outputs. Returns their paths from `../`."""
    if request.code is not CodeSource.COPY or "--user=0:0" not in request.spawn:
        return []
    assert request.engine
    engine = Engine(*request.engine)
    copied = []
    with suppress(EngineError, OSError):  # The container never started, or has gone.
        for path in _added_paths(engine, request):
            level = _ABOVE.index(os.path.dirname(path))
            folder = request.output_dir.joinpath(*[parent_files.FOLDER] * (level + 1))
            folder.mkdir(parents=True, exist_ok=True)
            engine.run("cp", f"{request.name}:{path}", str(folder))
            copied.append("../" * level + os.path.basename(path))
    return copied


def _added_paths(engine: Engine, request: JobRequest) -> list[str]:
    """What is new directly in those folders, apart from the places of mounts."""
    changes = engine.run("diff", request.name).splitlines()
    added = [line.removeprefix("A ") for line in changes if line.startswith("A ")]
    paths = [
        path
        for path in sorted(added)
        if os.path.dirname(path) in _ABOVE
        and path not in _MADE_BY_ENGINES
        and not request.snapshot.root.is_relative_to(path)
    ]
    if not paths:
        return []
    container = engine.inspect("container", request.name) or {}
    targets = [PurePosixPath(mount["Destination"]) for mount in container.get("Mounts", ())]
    return [path for path in paths if not any(target.is_relative_to(path) for target in targets)]
