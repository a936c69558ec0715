"""Decides what to build: a list of layers, each of which is built on top of the one before.

The Dockerfiles use only features that Docker 20.10's builders and Buildah all have.
"""

import fnmatch
import json
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from caliban.errors import UsageError
from caliban.image import dependencies, dockerfile, dockerignore
from caliban.image.dependencies import Step
from caliban.image.entry import WORKDIR
from caliban.image.options import ImageConfig
from caliban.image.sources import File, Files, Sources, is_inside, is_under, text_file
from caliban.snapshot import kinds, probe
from caliban.snapshot.program import Program
from caliban.text import phrases

_CONDA_BASE = "docker.io/condaforge/miniforge3:latest"
# Any user must be able to write to the working folder, and `python` must exist.
_PREPARE = (
    f"mkdir -p {WORKDIR} && chmod 777 {WORKDIR} && "
    "if ! command -v python && command -v python3; "
    "then ln -s $(command -v python3) /usr/local/bin/python; fi"
)


@dataclass(frozen=True)
class Layer:
    """One run of the engine's `build` command."""

    title: str  # Completes the notice "Building an image with ...".
    instructions: str  # A Dockerfile. It has no FROM line if it is built on the previous layer.
    files: Files  # The build context.
    # The identity of each file that can affect the result. A change here causes a new build.
    inputs: Mapping[str, str]
    bases: Sequence[str] = ()  # The images that its FROM lines name.
    # A larger build context to retry with, for a project that needs all of its code to install.
    fallback: Files | None = None


def environment_layers(
    sources: Sources,
    config: ImageConfig,
    mode: str,
    environ: Mapping[str, str],
    extra_steps: Sequence[Step] = (),
) -> list[Layer]:
    """The layers that hold everything except the code. `mode` is "cpu" or "gpu"."""
    steps = [Step("prepare", _PREPARE)]
    packages = config.apt_packages_for(mode)
    if packages:
        steps.append(dependencies.apt_step(packages))

    if config.dockerfile:
        if config.base_image or config.extras:
            other = "--base_image" if config.base_image else "--extras"
            raise UsageError(f"--dockerfile and {other} disagree. Say it in the Dockerfile.")
        return [
            _dockerfile_layer(sources, config, config.dockerfile),
            _steps_layer(sources, [*steps, *extra_steps], base=None),
        ]

    conda_step = dependencies.conda_step(sources)
    if conda_step:
        steps.append(conda_step)
    steps += dependencies.python_steps(sources, config.extras, mode)
    steps += extra_steps
    base = config.base_image_for(mode)
    if not base:
        base = _CONDA_BASE if conda_step else _slim_python(sources, environ)
    return [_steps_layer(sources, steps, base)]


def code_layer(
    sources: Sources, config: ImageConfig, entrypoint: Sequence[str], program: Program
) -> Layer:
    """The layer that holds the frozen code and the folders of `--dir`."""
    files = code_files(sources, config, program)
    lines = ["COPY code/ ./", f"ENTRYPOINT {json.dumps(list(entrypoint))}", "CMD []"]
    # COPY fails if its source does not exist, so the folder needs at least one file.
    context = _in_folder("code", files or {".keep": text_file("")})
    return Layer(
        title="the code", instructions="\n".join(lines), files=context, inputs=_identities(files)
    )


def code_files(sources: Sources, config: ImageConfig, program: Program | None) -> dict[str, File]:
    """The frozen code and the folders of `--dir`, by their paths within `WORKDIR`."""
    files = sources.without_ignored(sources.frozen)
    files |= sources.named(extra_folders(sources.project, config))
    if program and program.file and program.file not in files:
        raise UsageError(f"{dockerignore.NAME} leaves {program.file} out of the image. Correct it.")
    return sources.placed(files)


def extra_folders(project: Path, config: ImageConfig) -> list[str]:
    """The folders of `--dir`, relative to the project. Raises UsageError if one is not in it."""
    folders = []
    for name in config.dirs:
        folder = relative(project, name)
        if not (project / folder).is_dir() or not (is_inside(folder) or folder == "."):
            raise UsageError(f"--dir {name}: name a folder inside the project, {project}.")
        folders.append(folder)
    return folders


def relative(project: Path, path: str) -> str:
    """Normalise a path that is absolute or relative to the project, and make it relative."""
    return posixpath.relpath(project / path, project)


def report_left_out(
    sources: Sources,
    config: ImageConfig,
    notify: Callable[[str], None],
    mounted: Sequence[str] = (),
) -> None:
    """Name the paths that a local job would see, but a job in the image will not.

    `mounted` are those that jobs get from a volume.
    """
    included = [*extra_folders(sources.project, config), *mounted]
    missing = [
        path
        for path in sources.linked
        if not any(is_under(path, folder) for folder in included)
        and not kinds.belongs_to_a_tool(posixpath.basename(path))
    ]
    if missing:
        paths = phrases.listed(missing, most=6)
        notify(f"Not in the image: {paths}. -d DIR adds a folder, except for credentials.")


def as_dockerfile(layers: Sequence[Layer]) -> str:
    return "\n\n".join(layer.instructions.strip() for layer in layers) + "\n"


def _slim_python(sources: Sources, environ: Mapping[str, str]) -> str:
    pinned = re.match(r"\s*(3\.[0-9]+)", sources.text(".python-version") or "")
    version = pinned[1] if pinned else probe.python_version(sources.project, environ)
    return f"docker.io/library/python:{version}-slim"


def _steps_layer(sources: Sources, steps: Sequence[Step], base: str | None) -> Layer:
    """A layer that runs the steps. Each gets its own files, which are removed after it."""
    lines = [f"FROM {base}"] if base else []
    lines += ["USER root", f"WORKDIR {WORKDIR}"]
    files: dict[str, File] = {}
    fallback_files: dict[str, File] = {}
    inputs: dict[str, str] = {}
    for step in steps:
        step_files = sources.placed({**step.incidental, **step.files})
        files |= _in_folder(step.name, step_files)
        fallback_files |= _in_folder(step.name, sources.placed(step.fallback))
        # Only the names of incidental files count: a new package changes an editable install,
        # but an edit to one does not.
        inputs |= dict.fromkeys(_in_folder(step.name, sources.placed(step.incidental)), "")
        inputs |= _identities(_in_folder(step.name, sources.placed(step.files)))
        if step_files:
            command = step.command
            if sources.subfolder:
                command = f"(cd {shlex.quote(sources.subfolder)} && {command})"
            lines.append(f"COPY {step.name}/ ./")
            lines.append(f"RUN {command} && find . -mindepth 1 -delete")
        else:
            lines.append(f"RUN {step.command}")
        lines += step.afterwards
    return Layer(
        title="the environment",
        instructions="\n".join(lines),
        files=files,
        inputs=inputs,
        bases=[base] if base else [],
        fallback=(fallback_files | files) if fallback_files else None,
    )


def _dockerfile_layer(sources: Sources, config: ImageConfig, path: str) -> Layer:
    """A layer that is built from the user's own Dockerfile."""
    path = posixpath.normpath(path)
    text = sources.text(path)
    if text is None:
        raise UsageError(f"--dockerfile {path}: there is no such file. Check the path.")
    copied = dockerfile.inputs(text)
    files = sources.without_ignored(sources.frozen | sources.named(copied))
    files |= sources.named(extra_folders(sources.project, config))
    files = {name: file for name, file in files.items() if is_inside(name)}
    # The engine must not apply .dockerignore again, because that would undo --dir.
    files.pop(dockerignore.NAME, None)
    used = {name: file for name, file in files.items() if _matches_any(name, copied)}
    return Layer(
        title=path,
        instructions=text,
        files=files,
        inputs=_identities(used),
        bases=dockerfile.bases(text),
    )


def _matches_any(path: str, patterns: Sequence[str]) -> bool:
    """Whether one of a Dockerfile's COPY sources names this path, or a folder above it."""
    return any(
        pattern == "." or fnmatch.fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in patterns
    )


def _in_folder(folder: str, files: Files) -> dict[str, File]:
    return {f"{folder}/{path}": file for path, file in files.items()}


def _identities(files: Files) -> dict[str, str]:
    return {path: f"{file.identity} {file.mode:o}" for path, file in files.items()}
