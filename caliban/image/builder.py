"""Builds, tags and pushes images, and skips whatever has been done before.

All images of one history are in one local repository, with two kinds of tag:

- `key-DIGEST` is a digest of a layer's inputs. If that tag exists, the layer is not built again.
- `id-DIGEST` is the id of the image itself. Jobs record this tag, so that a later build with
  `--no_cache` cannot change what they run.
"""

import hashlib
import json
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caliban._os import files
from caliban.errors import CalibanError
from caliban.image import sources
from caliban.image.dependencies import PROJECT_INSTALL_FLAG
from caliban.image.engine import ENGINES, Engine, EngineError, platform_of
from caliban.image.recipe import Layer
from caliban.image.sources import Files
from caliban.snapshot import probe
from caliban.snapshot.store import SnapshotStore

REMOTE_PLATFORM = "linux/amd64"
# Under localhost, no engine looks for an image in a public registry.
_REPOSITORY_PREFIX = "localhost/caliban/"
_LINES_SHOWN_ON_FAILURE = 30
# After a failure, BuildKit prints the output of the failed step again, in lines like these.
_REPEATED_LINE = re.compile(r"------$|[0-9]+\.[0-9]+ | > \[")
# pip's warning. The extras cpu and gpu are asked for by Caliban, so their absence is no mistake.
_UNKNOWN_EXTRA = re.compile(r"does not provide the extra ('(?![cg]pu').*')")
# How BuildKit, Buildah and Docker's older builder each announce a RUN instruction.
_RUN_STEP = re.compile(
    r"(?:#\d+ \[.*?\d+/\d+\]|STEP \d+/\d+:|Step \d+/\d+ :) RUN (?:\S+=\S* )*(.*)"
)


@dataclass
class _BuildResult:
    succeeded: bool = False
    last_command: str = ""  # Of the last RUN instruction that the engine started.
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_SHOWN_ON_FAILURE))


class Builder:
    """Builds one history's images. Its snapshot store must be open.

    `platform` is like `linux/amd64`. By default, it is the engine's own.
    """

    def __init__(
        self,
        engine: Engine,
        store: SnapshotStore,
        notify: Callable[[str], None],
        platform: str | None = None,
    ) -> None:
        self._engine = engine
        self._notify = notify
        self._repository = _repository(store)
        self._state_folder = _state_folder(store, engine.name)
        self._log_path = self._state_folder / "last-build.log"
        self._platform = platform
        self._platform_flags = ["--platform", platform] if platform else []

    def build(self, layers: Sequence[Layer], no_cache: bool = False) -> list[str]:
        """Build each layer on the one before. Returns the `id-` name of each layer's image."""
        self._state_folder.mkdir(parents=True, exist_ok=True)
        names: list[str] = []
        for layer in layers:
            dockerfile = layer.instructions
            if names:
                dockerfile = f"FROM {names[-1]}\n{dockerfile}"
            key_name = self._key_name(layer, dockerfile)
            image = None if no_cache else self._engine.inspect("image", key_name)
            if not image:
                self._build_layer(layer, dockerfile, key_name, no_cache)
                image = self.require(key_name)
            id_name = f"{self._repository}:{_id_tag(image)}"
            if id_name not in image["RepoTags"]:
                self._engine.run("tag", key_name, id_name)
            names.append(id_name)
        return names

    def require(self, name: str) -> dict[str, Any]:
        """Inspect an image, after pulling it if necessary. Raises CalibanError if there is none."""
        image = self._engine.inspect("image", name, self._platform)
        if image and self._platform in (None, platform_of(image)):
            return image
        if not name.startswith(self._repository):
            self._notify(f"Pulling {name}.")
            self._engine.run("pull", "--quiet", *self._platform_flags, "--", name, timeout=None)
        image = self._engine.inspect("image", name, self._platform)
        if not image:
            raise CalibanError(f"{self._engine.name} no longer has the image {name}.")
        return image

    def describe(self, name: str) -> dict[str, Any]:
        """The Python version and the packages in an image, or nothing if it has no Python."""
        cache_file = self._state_folder / _tag_of(name)
        with suppress(OSError, ValueError):
            return dict(json.loads(cache_file.read_bytes()))
        run = ["run", "--rm", "--network=none", *self._platform_flags, "--entrypoint=python", name]
        try:
            description = probe.read_packages(self._engine.run(*run, "-c", probe.SCRIPT))
        except (EngineError, ValueError):
            return {}
        files.write_atomically(cache_file, json.dumps(description).encode())
        return description

    def push(self, name: str, target: str) -> str:
        """Push an image to the repository `target`, unless it is there. Returns TARGET@DIGEST."""
        pushed_name = self._find_in_registry(name, target)
        if pushed_name:
            return pushed_name
        tagged = f"{target}:{_tag_of(name)}"
        self._notify(f"Pushing the image to {target}.")
        self._engine.run("tag", name, tagged)
        try:
            self._engine.run("push", "--quiet", tagged, timeout=None)
        except EngineError as error:
            login = f"{self._engine.name} login {target.partition('/')[0]}"
            raise CalibanError(f"{error} Check the registry's name, and try: {login}") from error
        if self._engine.name == "podman":  # Podman learns the registry's digest only by pulling.
            self._engine.run("pull", "--quiet", tagged, timeout=None)
        pushed_name = self._find_in_registry(name, target)
        if not pushed_name:
            raise CalibanError(f"{target} took the image, but does not serve it. Try again.")
        return pushed_name

    def _find_in_registry(self, name: str, target: str) -> str | None:
        """TARGET@DIGEST, if the image was pushed there and the registry still has it."""
        for repo_digest in self.require(name)["RepoDigests"] or ():
            # Docker leaves its default registry out of the names that it reports.
            if target.removeprefix("docker.io/") in repo_digest:
                pushed_name = f"{target}@{repo_digest.rpartition('@')[2]}"
                with suppress(EngineError):  # The layers are local, so this downloads nothing.
                    self._engine.run("pull", "--quiet", *self._platform_flags, pushed_name)
                    return pushed_name
        return None

    def _key_name(self, layer: Layer, dockerfile: str) -> str:
        base_ids = [self.require(base)["Id"] for base in layer.bases]
        inputs = json.dumps([dockerfile, base_ids, self._platform, layer.inputs], sort_keys=True)
        return f"{self._repository}:key-{hashlib.sha256(inputs.encode()).hexdigest()[:24]}"

    def _build_layer(self, layer: Layer, dockerfile: str, tag: str, no_cache: bool) -> None:
        self._notify(f"Building an image with {layer.title}.")
        result = self._run_build(dockerfile, layer.files, tag, no_cache=no_cache)
        if not result.succeeded and layer.fallback and PROJECT_INSTALL_FLAG in result.last_command:
            self._notify("The project does not install without its code. Trying again with that.")
            result = self._run_build(dockerfile, layer.fallback, tag, no_cache=False)
        if not result.succeeded:
            lines = [f"The build failed. {self._engine.name} said, at the end of {self._log_path}:"]
            lines += [f"  | {line}" for line in result.last_lines or ["nothing"]]
            raise CalibanError("\n".join(lines))

    def _run_build(self, dockerfile: str, context: Files, tag: str, no_cache: bool) -> _BuildResult:
        command = [self._engine.name, "build", *self._platform_flags, "--force-rm", "--tag", tag]
        if no_cache:
            command.append("--no-cache")
        result = _BuildResult()
        with tempfile.TemporaryDirectory(prefix="build-", dir=self._state_folder) as scratch:
            dockerfile_path = Path(scratch, "Dockerfile")
            dockerfile_path.write_text(dockerfile + "\n", encoding="utf-8")
            context_path = Path(scratch, "context")
            context_path.mkdir()
            sources.stage(context, context_path)
            with (
                open(self._log_path, "w", encoding="utf-8") as log,
                subprocess.Popen(
                    [*command, "--file", dockerfile_path, context_path],
                    env=self._engine.environ() | {"BUILDKIT_PROGRESS": "plain"},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    encoding="utf-8",
                    errors="replace",
                ) as process,
            ):
                assert process.stdout
                for raw_line in process.stdout:
                    line = raw_line.rstrip()
                    if line:
                        log.write(line + "\n")
                        self._follow_output(line, result)
        result.succeeded = process.returncode == 0
        return result

    def _follow_output(self, line: str, result: _BuildResult) -> None:
        """Record one line of the engine's output, and tell the user if it matters."""
        if not _REPEATED_LINE.match(line):
            result.last_lines.append(line)
        step = _RUN_STEP.match(line)
        unknown_extra = _UNKNOWN_EXTRA.search(line)
        if step:
            result.last_command = step[1].partition(" && find ")[0]  # Without the clean-up.
            if "install" in result.last_command:
                self._notify(f"  {result.last_command[:76]}")
        elif unknown_extra:
            self._notify(f"The project has no extra {unknown_extra[1]}, so none was installed.")


def engines_used(store: SnapshotStore) -> list[str]:
    """The names of the engines that have built an image for this history."""
    return [name for name in ENGINES if _state_folder(store, name).exists()]


def unused_images(
    engine: Engine, store: SnapshotStore, wanted: Collection[str]
) -> Iterator[list[str]]:
    """For each of the history's images whose `id-` name is not `wanted`, yield the tags to remove.

    Those are its tags in this history's repository, and those that it was pushed under. A tag from
    another history is left alone.
    """
    repository = _repository(store)
    image_ids = engine.run("images", "--quiet", "--no-trunc", repository).split()
    for image_id in dict.fromkeys(image_ids):
        image = engine.inspect("image", image_id)
        if not image or f"{repository}:{_id_tag(image)}" in wanted:
            continue
        yield [
            name
            for name in image["RepoTags"]
            if name.startswith(f"{repository}:")
            or (name.endswith(_id_tag(image)) and not name.startswith(_REPOSITORY_PREFIX))
        ]


def _repository(store: SnapshotStore) -> str:
    return _REPOSITORY_PREFIX + store.root.name


def _state_folder(store: SnapshotStore, engine_name: str) -> Path:
    """Holds the log of the last build, and the cached description of each image."""
    return store.root / "images" / engine_name


def _id_tag(image: dict[str, Any]) -> str:
    return f"id-{image['Id'].removeprefix('sha256:')[:24]}"


def _tag_of(name: str) -> str:
    return name.rpartition(":")[2]
