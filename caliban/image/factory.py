"""Makes the image that a launch needs. This is the way in to the `image` package."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from caliban.errors import CalibanError
from caliban.image import entry, recipe
from caliban.image.builder import REMOTE_PLATFORM, Builder
from caliban.image.dependencies import Step
from caliban.image.engine import ENGINES, Engine, EngineError, default_engine
from caliban.image.options import ImageConfig
from caliban.image.recipe import Layer
from caliban.image.sources import Sources
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot


class ImageFactory:
    """Plans, builds and pushes a project's images. `mode` is "cpu" or "gpu".

    It uses the engine that `config.runtime` names, or the default engine if that names none.
    """

    def __init__(
        self,
        config: ImageConfig,
        mode: str,
        environ: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        engine_name = config.runtime if config.runtime in ENGINES else default_engine(environ)
        self.engine = Engine.find(engine_name, environ)
        self.config = config
        self._mode = mode
        self._environ = environ
        self._notify = notify

    def check_engine(self, alternative: str) -> None:
        """Raise CalibanError if the engine does not answer. Its advice ends "or `alternative`"."""
        try:
            self.engine.check()
        except EngineError as error:
            advice = "Start it" if shutil.which(self.engine.name) else "Install it"
            raise CalibanError(f"{error} {advice}, or {alternative}") from error

    def layers(
        self, sources: Sources, program: Program | None = None, extra_steps: Sequence[Step] = ()
    ) -> list[Layer]:
        """Plan an image without building it. Raises UsageError.

        If there is a `program`, the last layer holds the code and starts that program.
        """
        folders = recipe.extra_folders(sources.project, self.config)
        layers = recipe.environment_layers(
            sources, self.config, self._mode, self._environ, extra_steps
        )
        if program:
            entrypoint = entry.command(program, folders)
            layers.append(recipe.code_layer(sources, self.config, entrypoint, program))
        return layers

    def make(
        self,
        snapshot: Snapshot,
        program: Program | None = None,
        *,
        extra_steps: Sequence[Step] = (),
        registry: str | None = None,
    ) -> dict[str, Any]:
        """Build an image, push it if there is a `registry`, and describe it for the history.

        Without a `program`, the image holds only the environment, and the code must be mounted.
        The description has the keys `image` (the name to run), `built` (the local image of each
        layer), and `python` and `packages` if the image has a Python.
        """
        sources = Sources.of(snapshot, self.config.secrets)
        layers = self.layers(sources, program, extra_steps)
        if program:
            recipe.report_left_out(sources, self.config, self._notify)

        builder = self.builder(snapshot, REMOTE_PLATFORM if program and registry else None)
        built = builder.build(layers, no_cache=self.config.no_cache)
        image = built[-1]
        if registry:
            image = builder.push(image, f"{registry}/{repository_name(snapshot.project.name)}")
        # The code layer installs nothing, and the description of the layer under it is cached.
        environment_image = built[-2] if program else built[-1]
        return {"image": image, "built": built, **builder.describe(environment_image)}

    def builder(self, snapshot: Snapshot, platform: str | None = None) -> Builder:
        return Builder(self.engine, snapshot.store, self._notify, platform)


def repository_name(project: str) -> str:
    """The last part of the name under which a project's images are pushed."""
    return re.sub(r"[^a-z0-9]+", "-", project.lower())[:60].strip("-") or "project"
