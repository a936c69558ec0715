"""Packs Caliban and the libraries that it needs, for a host that may have no package index.

A library is taken from this machine's own installation if that copy works on the host. Otherwise
pip, on this machine, downloads one that does.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from caliban.errors import CalibanError
from caliban.hosts.release import Feature, own_files

# The libraries of each feature. Caliban's own metadata says which versions will do.
_LIBRARIES = {
    Feature.CORE: (
        "alembic docker google-crc32c pathspec psutil pyyaml requests ruamel.yaml "
        "tomli tomlkit wcwidth"
    ),
    Feature.NOTIFY: "apprise",
    Feature.SEARCH: "optuna",
    Feature.KUBERNETES: "kubernetes",
    Feature.PIP: "pip",
}
# The compiled parts of these only make them faster, so a copy without those parts works anywhere.
_WORK_WITHOUT_COMPILED_PARTS = set(
    "aiohttp charset-normalizer frozenlist google-crc32c markupsafe multidict propcache pyyaml "
    "sqlalchemy tomli yarl".split()
)
# SQLAlchemy needs the first only for asyncio, and the second only makes ruamel.yaml faster.
_NEVER_NEEDED = {"greenlet", "ruamel-yaml-clib"}
_COMPILED_SUFFIXES = (".so", ".dylib")
_OLDEST_GLIBC_MINOR = 5
_MANYLINUX_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Machine:
    """A host, as `bootstrap` describes it."""

    python: str
    system: str
    architecture: str
    libc: str
    system_version: str  # That of glibc, or of macOS.
    installed: list[str]  # The libraries that this release already has there.

    @cached_property
    def python_version(self) -> tuple[int, int]:
        return _major_and_minor(self.python)

    @cached_property
    def platforms(self) -> list[str]:
        """The platform tags of the wheels that work on it."""
        if self.system == "Darwin":
            version = _major_and_minor(self.system_version)
            return list(tags.mac_platforms(version, self.architecture))
        if self.libc != "glibc":
            return [f"musllinux_1_{minor}_{self.architecture}" for minor in (2, 1)]
        _, newest = _major_and_minor(self.system_version)
        names = []
        for minor in range(newest, _OLDEST_GLIBC_MINOR - 1, -1):
            names.append(f"manylinux_2_{minor}")
            if minor in _MANYLINUX_ALIASES:
                names.append(_MANYLINUX_ALIASES[minor])
        return [f"{name}_{self.architecture}" for name in names]

    @cached_property
    def wheel_tags(self) -> set[tags.Tag]:
        version = self.python_version
        interpreter = "cp{}{}".format(*version)
        return {
            *tags.cpython_tags(version, abis=[interpreter], platforms=self.platforms),
            *tags.compatible_tags(version, interpreter, self.platforms),
        }

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether the requirement's marker holds there."""
        environment = {
            "python_version": "{}.{}".format(*self.python_version),
            "python_full_version": self.python,
            "platform_system": self.system,
            "platform_machine": self.architecture,
            "sys_platform": self.system.lower(),
            "extra": extra,
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)


def pack(features: Collection[Feature], machine: Machine) -> bytes:
    """A gzipped tar of what to add to the host's site-packages. Raises CalibanError."""
    installed = set(map(canonicalize_name, machine.installed))
    packed = io.BytesIO()
    with (
        tempfile.TemporaryDirectory(prefix="caliban-bundle-") as downloads,
        tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3, dereference=True) as archive,
    ):
        for library in _libraries(features, machine, Path(downloads)):
            if canonicalize_name(library.name) not in installed:
                for name, path in _files(library, machine):
                    archive.add(path, name)
        if Feature.CORE in features:
            for name, path in own_files():
                archive.add(path, name)
    return packed.getvalue()


def _libraries(
    features: Collection[Feature], machine: Machine, downloads: Path
) -> Iterator[metadata.Distribution]:
    """Those that the features name, and all that they depend on."""
    # Where Caliban names a library twice, the first is what it needs to run.
    own = {
        canonicalize_name(requirement.name): requirement
        for requirement in map(Requirement, reversed(metadata.requires("caliban") or ()))
    }
    pending: deque[Requirement] = deque()
    for feature in features:
        for name in map(canonicalize_name, _LIBRARIES[feature].split()):
            requirement = own.get(name) or Requirement(name)
            if machine.needs(requirement, extra=feature.value):
                pending.append(requirement)
    seen = set(_NEVER_NEEDED)
    while pending:
        requirement = pending.popleft()
        name = canonicalize_name(requirement.name)
        if name in seen:
            continue
        seen.add(name)
        versions = requirement.specifier
        if name in own:
            versions &= own[name].specifier
        library = _usable_copy(name, versions, machine)
        library = library or _download(name, versions, machine, downloads / name)
        yield library
        pending.extend(filter(machine.needs, map(Requirement, library.requires or ())))


def _usable_copy(
    name: str, versions: SpecifierSet, machine: Machine
) -> metadata.Distribution | None:
    try:
        library = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    pythons = SpecifierSet(",".join(library.metadata.get_all("Requires-Python", [])))
    is_usable = (
        library.read_text("RECORD") is not None  # Otherwise its files cannot be listed.
        and versions.contains(library.version, prereleases=True)
        and pythons.contains("{}.{}.99".format(*machine.python_version))
        and (name in _WORK_WITHOUT_COMPILED_PARTS or _is_built_for(library, machine))
    )
    return library if is_usable else None


def _is_built_for(library: metadata.Distribution, machine: Machine) -> bool:
    lines = (library.read_text("WHEEL") or "").splitlines()
    own_tags = [line.removeprefix("Tag:").strip() for line in lines if line.startswith("Tag:")]
    return any(machine.wheel_tags & tags.parse_tag(tag) for tag in own_tags)


def _download(
    name: str, versions: SpecifierSet, machine: Machine, folder: Path
) -> metadata.Distribution:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    command += ["--no-deps", "--no-compile", "--only-binary=:all:", f"--target={folder}"]
    command += ["--implementation=cp", "--python-version={}.{}".format(*machine.python_version)]
    command += [f"--platform={platform}" for platform in machine.platforms]
    result = subprocess.run(
        [*command, f"{name}{versions}"], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise CalibanError(
            f"It needs {name} for Python {machine.python} on {machine.system} "
            f"{machine.architecture}, which pip on this machine could not download ({last_line}). "
            "Try again where this machine reaches a package index."
        )
    return next(iter(metadata.distributions(path=[str(folder)])))


def _files(library: metadata.Distribution, machine: Machine) -> Iterator[tuple[str, str]]:
    """The name within site-packages, and the path here, of each file that the host needs."""
    with_compiled_parts = _is_built_for(library, machine)
    for file in library.files or ():
        is_script = file.parts[0] == ".."
        is_foreign = not with_compiled_parts and set(file.suffixes) & set(_COMPILED_SUFFIXES)
        path = str(file.locate())
        if not is_script and not is_foreign and file.suffix != ".pyc" and os.path.isfile(path):
            yield str(file), path


def _major_and_minor(version: str) -> tuple[int, int]:
    major, minor, *_ = version.split(".")
    return int(major), int(minor)
