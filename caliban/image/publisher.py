"""Puts a launch's image in a registry, using a container engine only if it must.

The image has two parts. Its environment is a stock image, or else is built and pushed by an engine
whenever the dependencies change. Its code is one more layer, which is added through the registry's
protocol.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from caliban._os import files
from caliban.errors import UsageError
from caliban.image import archive, entry, logins, recipe
from caliban.image.engine import EngineError
from caliban.image.entry import WORKDIR
from caliban.image.factory import ImageFactory, repository_name
from caliban.image.logins import LoginSource
from caliban.image.recipe import Layer
from caliban.image.references import Reference
from caliban.image.registry import (
    DOCKER_MANIFEST,
    OCI_MANIFEST,
    Blob,
    NoSuchImage,
    Registries,
    RegistryUnreachable,
)
from caliban.image.sources import FOLDER, Files, Sources
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot
from caliban.text import phrases

_LAYER_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.layer.v1.tar+gzip",
    DOCKER_MANIFEST: "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
_WITHOUT_AN_ENGINE = "run the code in an image that has its dependencies, with --container_image."


class Destination(NamedTuple):
    """Where to push."""

    prefix: str  # Such as ghcr.io/my-lab.
    login: LoginSource | None = None


@dataclass(frozen=True)
class _PushedEnvironment:
    """What is remembered of an environment. It is stored as JSON, with these fields as its keys."""

    image: str  # Its name in the registry, by digest.
    base_ids: dict[str, str]  # The engine's id for each image that it was built on.
    description: dict[str, Any]  # The keys `built`, `python` and `packages`, for the history.


class Publisher:
    """Publishes one snapshot. `platform` is like `linux/amd64`. Methods raise CalibanError."""

    def __init__(
        self,
        factory: ImageFactory,
        snapshot: Snapshot,
        destination: Destination,
        *,
        platform: str,
        environ: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        self._factory = factory
        self._snapshot = snapshot
        self._destination = destination
        self._platform = platform
        self._environ = environ
        self._notify = notify
        self._sources = Sources.of(snapshot, factory.config.secrets)
        self._repository = f"{destination.prefix}/{repository_name(snapshot.project.name)}"
        self._target = Reference.parse(self._repository)
        self._registries = Registries(environ, destination.login)

    def on_stock_image(self, name: str, program: Program) -> dict[str, Any]:
        """Add the code to an image. The result has `image`, and `base` for the stock image."""
        base = self._registries.pin(Reference.parse(name))
        return {"image": str(self._add_code(base, program)), "base": str(base)}

    def on_built_image(self, program: Program) -> dict[str, Any]:
        """Add the code to the project's environment. The result is as `ImageFactory.make`'s."""
        *environment_layers, code_layer = self._factory.layers(self._sources, program)
        try:
            self._registries.check_push(self._target)  # Do this before the slow build.
        except RegistryUnreachable as error:
            # The engine may run on another machine, or trust a certificate that we do not.
            self._factory.check_engine(f"check the registry's name. {error}")
            self._notify(f"{error} So {self._factory.engine.name} builds and pushes the code too.")
            return self._build_and_push([*environment_layers, code_layer], has_code=True)
        environment = self._environment(environment_layers)
        image = self._add_code(Reference.parse(environment.image), program)
        return {"image": str(image), **environment.description}

    def _environment(self, layers: Sequence[Layer]) -> _PushedEnvironment:
        """The pushed environment that these layers make. It is built only if there is none."""
        inputs = [[layer.instructions, layer.inputs] for layer in layers]
        key = json.dumps([inputs, self._platform, self._repository], sort_keys=True)
        digest = hashlib.sha256(key.encode()).hexdigest()
        record = self._snapshot.store_root / "images" / "pushed" / digest
        if not self._factory.config.no_cache:
            with suppress(OSError, ValueError, NoSuchImage):
                environment = _PushedEnvironment(**json.loads(record.read_bytes()))
                self._registries.pin(Reference.parse(environment.image))
                if not self._has_a_base_changed(environment):
                    return environment

        self._factory.check_engine(_WITHOUT_AN_ENGINE)
        description = self._build_and_push(layers, has_code=False)
        builder = self._factory.builder(self._snapshot, self._platform)
        base_ids = {base: builder.require(base)["Id"] for layer in layers for base in layer.bases}
        environment = _PushedEnvironment(description.pop("image"), base_ids, description)
        record.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(record, json.dumps(asdict(environment)).encode())
        return environment

    def _has_a_base_changed(self, environment: _PushedEnvironment) -> bool:
        """Whether the user has since pulled or built another image under a base's name."""
        for base, image_id in environment.base_ids.items():
            with suppress(EngineError):  # With no engine, there is no other image to build on.
                image = self._factory.engine.inspect("image", base, self._platform)
                if image and image["Id"] != image_id:
                    return True
        return False

    def _build_and_push(self, layers: Sequence[Layer], has_code: bool) -> dict[str, Any]:
        builder = self._factory.builder(self._snapshot, self._platform)
        built = builder.build(layers, no_cache=self._factory.config.no_cache)
        self._log_engine_in()  # Only now, because a token may not last as long as a build.
        image = builder.push(built[-1], self._repository)
        return {"image": image, "built": built, **builder.describe(built[-2 if has_code else -1])}

    def _log_engine_in(self) -> None:
        host = self._target.host
        login = self._destination.login(host) if self._destination.login else None
        if login and not logins.has_helper(host, self._environ):
            flags = (f"--username={login.username}", "--password-stdin")
            self._factory.engine.run("login", *flags, host, input=login.secret)

    def _add_code(self, base: Reference, program: Program) -> Reference:
        """Push an image that is `base` with one more layer, and return its name by digest."""
        config = self._factory.config
        code = recipe.code_files(self._sources, config, program)
        manifest = self._registries.manifest(base, self._platform)
        configuration = self._registries.configuration(base, manifest)
        made_for = f"{configuration.get('os')}/{configuration.get('architecture')}"
        if made_for != self._platform:
            raise UsageError(
                f"{base} is made for {made_for}, and the jobs' machines are {self._platform}. "
                "Choose an image for those."
            )
        self._copy_layers(base, manifest["layers"])
        layer = self._push_layer(code)

        configuration["rootfs"]["diff_ids"].append(layer.tar_digest)
        if configuration.get("history"):  # If there is one, it needs an entry for each layer.
            configuration["history"].append({"created_by": "caliban: the code"})
        configuration["config"] = {
            **(configuration.get("config") or {}),
            "Entrypoint": entry.command(
                program, recipe.extra_folders(self._sources.project, config)
            ),
            "Cmd": [],
            "WorkingDir": WORKDIR,
        }
        blob = Blob.of(json.dumps(configuration).encode())
        self._registries.push_blob(self._target, blob)

        media_type = manifest.get("mediaType", OCI_MANIFEST)
        code_layer = {
            "mediaType": _LAYER_TYPES[media_type],
            "digest": layer.digest,
            "size": layer.size,
        }
        config_type = manifest["config"]["mediaType"]
        new_manifest = {
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": {"mediaType": config_type, "digest": blob.digest, "size": blob.size},
            "layers": [*manifest["layers"], code_layer],
        }
        # Registries remove images that have no tag.
        tag = f"id-{blob.digest.removeprefix('sha256:')[:24]}"
        return self._registries.push_manifest(self._target.at(tag), new_manifest)

    def _copy_layers(self, base: Reference, layers: Sequence[Mapping[str, Any]]) -> None:
        """Make sure that the target has the base's layers."""
        if base.at(self._target.version) == self._target:
            return
        missing = [
            layer
            for layer in layers
            if not self._registries.has_blob(self._target, layer["digest"])
        ]
        if missing and base.host != self._target.host:
            size = phrases.size(sum(layer["size"] for layer in missing))
            self._notify(f"Copying {size} of the image to {self._repository}. This is done once.")
        for layer in missing:
            self._registries.copy_blob(base, self._target, layer["digest"])

    def _push_layer(self, code: Files) -> archive.Archive:
        top = WORKDIR.lstrip("/")
        placed = {f"{top}/{path}": file for path, file in archive.with_folders(code).items()}
        with tempfile.TemporaryFile(dir=self._snapshot.store_root) as file:
            layer = archive.write({top: FOLDER, **placed}, file)
            self._registries.push_blob(self._target, Blob(file, layer.digest, layer.size))
        return layer
