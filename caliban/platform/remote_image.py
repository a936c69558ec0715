"""The image of a job on a remote platform, and the command that starts the job's script in it.

There are three kinds of image:

- One that Caliban builds from the project's dependencies, with the code in it.
- A stock image (`--container_image`), to which only the code is added.
- One that holds the code already, and starts it with its own entry point (`--image_tag`).
"""

import posixpath
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from caliban.config.options import Option, Options, Section
from caliban.config.typed import option_field
from caliban.errors import UsageError
from caliban.image import entry
from caliban.image import options as image_options
from caliban.image.engine import ENGINES, default_engine
from caliban.image.entry import WORKDIR
from caliban.image.options import ImageConfig
from caliban.image.references import Reference
from caliban.platform import hardware
from caliban.platform.api import Context
from caliban.platform.hardware import Accelerators
from caliban.platform.job_options import CONTAINER_IMAGE, SETUP
from caliban.snapshot.program import PYTHON, Program
from caliban.snapshot.store import Snapshot

if TYPE_CHECKING:
    from caliban.image.logins import LoginSource

# In a job's spec, this takes the place of a value that is known only at submission, such as the
# name of the image. Stored specs contain it, so its text must not change.
PLACEHOLDER = "caliban-unbound"
IMAGE_TAG = Option(
    name="image_tag",
    help="Run an image that is already in a registry, and build none. The image's own entry point "
    "gets the arguments.",
    parse=image_options.image_name,
    metavar="IMAGE",
    rivals=("container_image",),
    section=Section.IMAGE,
)
_SLURM_RUNTIMES = ("apptainer", "pyxis")
_PYTHON_OR_PYTHON3 = 'command -v python >/dev/null || exec python3 "$@"; exec python "$@"'
_BEFORE_SETUP = """\
caliban_command=("$@"); set --
trap 'code=$?; echo "[caliban: a --setup line exited with code $code]"; exit $code' ERR"""
_AFTER_SETUP = 'exec "${caliban_command[@]}"'


class RemoteImageConfig(ImageConfig):
    """How to build the image, or else which pushed image to use."""

    image_tag: str | None = option_field(IMAGE_TAG)
    container_image: str | None = option_field(CONTAINER_IMAGE)
    setup: tuple[str, ...] = option_field(SETUP)

    @classmethod
    def declared_options(cls) -> tuple[Option, ...]:
        """All but `--cloud_key`, which only the backends for Google Cloud take as a flag."""
        inherited = super().declared_options()
        return tuple(option for option in inherited if option is not image_options.CLOUD_KEY)


def settle(config: RemoteImageConfig, context: Context) -> Options:
    """Check the image options, and return the values to store over them. Raises UsageError."""
    flags = context.flags
    if config.runtime not in ENGINES and "runtime" in flags:
        raise UsageError(
            f"Jobs on this platform need an image, so they cannot use --runtime {config.runtime}. "
            "Use docker or podman, or drop it."
        )
    settled: dict[str, Any] = {}
    if config.runtime not in ENGINES:
        settled["runtime"] = default_engine(context.environ)

    # Slurm has the next two options as well, and a settings file may be meant for it.
    is_for_slurm = config.runtime in _SLURM_RUNTIMES
    stock_image = config.container_image
    if is_for_slurm and CONTAINER_IMAGE.name not in flags:
        stock_image = settled[CONTAINER_IMAGE.name] = None
    if SETUP.name not in flags and (is_for_slurm or not stock_image):
        settled[SETUP.name] = []

    if config.image_tag:
        excluded = [*image_options.BUILDING, CONTAINER_IMAGE, SETUP]
        image_options.refuse_with("--image_tag", excluded, flags)
        if stock_image:
            raise UsageError("The settings image_tag and container_image disagree. Drop one.")
    elif stock_image:
        image_options.refuse_with("--container_image", image_options.ENVIRONMENT, flags)
        Reference.parse(stock_image)
    elif SETUP.name in flags and config.setup:
        raise UsageError("--setup goes with --container_image here. Add that.")
    return settled


def command(config: RemoteImageConfig, program: Program, volumes: Sequence[str] = ()) -> list[str]:
    """The command that starts the script. `volumes` are the mount points in its working folder."""
    words = _starting(config, program)
    if config.setup:
        words = [
            "bash",
            "-c",
            "\n".join([_BEFORE_SETUP, *config.setup, _AFTER_SETUP]),
            "setup",
            *words,
        ]
    return entry.command(program._replace(command=words), [*config.dirs, *volumes])


def _starting(config: RemoteImageConfig, program: Program) -> list[str]:
    """The program's command, adapted to what the container may lack."""
    executable, *arguments = program.command
    if executable == PYTHON and config.container_image:
        return ["/bin/sh", "-c", _PYTHON_OR_PYTHON3, *program.command]
    if executable.startswith("./"):
        # A mounted bucket has no modes, so the job's copy of an executable may not be one.
        original = shlex.quote(posixpath.join(WORKDIR, program.subfolder))
        script = f'[ -x "$0" ] || exec {original}/"$0" "$@"; exec "$0" "$@"'
        return ["/bin/sh", "-c", script, executable, *arguments]
    return program.command


def publish(
    config: RemoteImageConfig,
    context: Context,
    snapshot: Snapshot,
    program: Program,
    *,
    gpus: Accelerators | None,
    registry: str,
    login: "LoginSource | None" = None,
    volumes: Sequence[str] = (),
    architecture: str | None = None,
) -> dict[str, Any]:
    """Push an image with the code under `registry`, and describe it as `Backend.prepare` does.

    `architecture` is that of the machines, such as `arm64`. By default their GPUs decide it.
    """
    from caliban.image import recipe
    from caliban.image.factory import ImageFactory
    from caliban.image.publisher import Destination, Publisher
    from caliban.image.sources import Sources

    recipe.report_left_out(Sources.of(snapshot, config.secrets), config, context.notify, volumes)
    publisher = Publisher(
        ImageFactory(config, "gpu" if gpus else "cpu", context.environ, context.notify),
        snapshot,
        Destination(registry, login),
        platform=f"linux/{architecture}" if architecture else hardware.image_platform(gpus),
        environ=context.environ,
        notify=context.notify,
    )
    if config.container_image:
        return publisher.on_stock_image(config.container_image, program)
    return publisher.on_built_image(program)
