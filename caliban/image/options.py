"""The options that describe a container image, and `ImageConfig`, which holds their values."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from caliban.config import options
from caliban.config.options import Option, Section, matching
from caliban.config.typed import Config, option_field
from caliban.errors import UsageError
from caliban.image.engine import ENGINES

# Google's Caliban let users name Google's Deep Learning images in this short form.
_DLVM_NAME = re.compile(
    r"dlvm:(?P<framework>pytorch|tf2?)-(?P<mode>cpu|gpu)(?:-(?P<major>[0-9]+)\.(?P<minor>[0-9]+))?"
)
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][\w.+:~=/*-]*", re.ASCII)

image_name = matching(r"[A-Za-z0-9{][\w{}.:/@-]*", "the name of an image, such as python:3.12-slim")
_extra_name = matching(r"[A-Za-z0-9][\w.-]*", "the name of one extra; repeat the flag for more")
_registry_prefix = matching(
    r"[A-Za-z0-9][\w.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*/?",
    "a lower-case prefix with no https://, such as ghcr.io/my-lab",
)


def _parse_registry(text: str) -> str:
    return _registry_prefix(text).rstrip("/")


def _parse_base_image(value: Any) -> str:
    return image_name(value if isinstance(value, str) else "")


def _parse_packages(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(map(_is_package_name, value)):
        raise ValueError('expected a list of Debian packages, such as ["git", "ffmpeg"]')
    return value


def _is_package_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_DEBIAN_PACKAGE.fullmatch(value))


def _per_mode(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Extend a parser so that it also accepts `{"cpu": VALUE, "gpu": VALUE}`."""

    def parse_setting(value: Any) -> Any:
        if not isinstance(value, dict):
            return parse(value)
        if value.keys() - {"cpu", "gpu"}:
            raise ValueError("expected only the keys cpu and gpu")
        return {mode: parse(item) for mode, item in value.items() if item is not None}

    return parse_setting


RUNTIME = Option(
    name="runtime",
    help="Run jobs directly on the host or in containers. On a remote platform, this is the engine "
    "that builds the image (default: host, or a container engine if any image option is set).",
    parse=options.one_of("host", *ENGINES, "apptainer", "pyxis"),
    metavar="host|docker|podman",
    section=Section.IMAGE,
)
# The same flag, for commands that always need a container engine.
ENGINE = Option(
    name="runtime",
    help="The container engine to use (default: docker, or podman if only that is installed).",
    parse=options.one_of(*ENGINES),
    metavar="docker|podman",
    section=Section.IMAGE,
)
CLOUD_KEY = Option(
    name="cloud_key",
    help="The key file of a Google service account. It is never copied into an image.",
    parse=options.path,
    metavar="FILE",
    variable="GOOGLE_APPLICATION_CREDENTIALS",
    section=Section.PLACEMENT,
)
REGISTRY = Option(
    name="registry",
    help="Push the image under this prefix, such as ghcr.io/my-lab.",
    parse=_parse_registry,
    metavar="PREFIX",
    section=Section.IMAGE,
)
DIR = Option(
    name="dir",
    help="Copy this folder into the image, even if it is ignored or large.",
    parse=options.text,
    metavar="DIR",
    short="-d",
    repeatable=True,
    section=Section.IMAGE,
)
BASE_IMAGE = Option(
    name="base_image",
    help="Build on top of this image (default: the official slim image of your Python version).",
    parse=image_name,
    metavar="IMAGE",
    rivals=("dockerfile", "container_image"),
    from_json=_per_mode(_parse_base_image),
    section=Section.IMAGE,
)
DOCKERFILE = Option(
    name="dockerfile",
    help="Build from this Dockerfile. Caliban adds your code to it, and no Python packages.",
    parse=options.text,
    metavar="FILE",
    rivals=("base_image", "container_image"),
    section=Section.IMAGE,
)
EXTRAS = Option(
    name="extras",
    help="Install this extra (a group of optional dependencies) of the project in the image.",
    parse=_extra_name,
    metavar="NAME",
    repeatable=True,
    section=Section.IMAGE,
)
NO_CACHE = Option(
    name="no_cache",
    help="Build the image from scratch, without the engine's cache.",
    section=Section.IMAGE,
)
APT_PACKAGES = Option(
    name="apt_packages",
    help="Debian packages to install in the image.",
    from_json=_per_mode(_parse_packages),
    section=Section.IMAGE,
)
# The options that decide what is installed in an image.
ENVIRONMENT = (BASE_IMAGE, DOCKERFILE, EXTRAS, NO_CACHE, APT_PACKAGES)
# All options that have an effect only when Caliban builds an image.
BUILDING = (*ENVIRONMENT, DIR, REGISTRY)


class ImageConfig(Config):
    """How to build an image, and where to push it.

    A settings file can give `base_image` and `apt_packages` one value for each mode, where the
    mode is "cpu" or "gpu". Read those two through `base_image_for` and `apt_packages_for`.
    """

    runtime: str | None = option_field(RUNTIME)
    base_image: str | Mapping[str, str] | None = option_field(BASE_IMAGE)
    dockerfile: str | None = option_field(DOCKERFILE)
    extras: tuple[str, ...] = option_field(EXTRAS)
    no_cache: bool = option_field(NO_CACHE)
    apt_packages: Sequence[str] | Mapping[str, Sequence[str]] | None = option_field(APT_PACKAGES)
    dirs: tuple[str, ...] = option_field(DIR)
    registry: str | None = option_field(REGISTRY)
    cloud_key: str | None = option_field(CLOUD_KEY)

    @property
    def secrets(self) -> list[str]:
        """The files that must never enter an image."""
        return [self.cloud_key] if self.cloud_key else []

    def base_image_for(self, mode: str) -> str | None:
        """The full name of the user's base image, if there is one. Raises UsageError."""
        name = self.base_image
        if isinstance(name, Mapping):
            name = name.get(mode)
        if not name:
            return None
        name = name.replace("{}", mode)
        return _expand_dlvm_name(name) if name.startswith("dlvm:") else name

    def apt_packages_for(self, mode: str) -> Sequence[str]:
        if isinstance(self.apt_packages, Mapping):
            return self.apt_packages.get(mode, ())
        return self.apt_packages or ()

    def existing_cloud_key(self) -> str | None:
        """The path of the key, if one is set. Raises UsageError if there is no such file."""
        if self.cloud_key and not os.path.isfile(self.cloud_key):
            raise UsageError(
                f"The key {self.cloud_key} does not exist. "
                f"Correct --cloud_key or {CLOUD_KEY.variable}."
            )
        return self.cloud_key


def _expand_dlvm_name(name: str) -> str:
    match = _DLVM_NAME.fullmatch(name)
    if not match:
        raise UsageError(f"The base image {name} is unknown. Write it like dlvm:pytorch-gpu-1.4.")
    image = f"gcr.io/deeplearning-platform-release/{match['framework']}-{match['mode']}"
    if match["major"]:
        image += f".{match['major']}-{match['minor']}"
    return image


def refuse_with(flag: str, excluded: Collection[Option], flags: Collection[str]) -> None:
    """Raise UsageError if `flags` names one of the options that `flag` rules out."""
    for option in excluded:
        if option.name in flags:
            raise UsageError(f"{flag} and --{option.name} disagree. Drop one.")
