"""The names of images, such as `python:3.12` or `ghcr.io/my-lab/app@sha256:...`."""

import re
from typing import NamedTuple

from caliban.errors import UsageError

DOCKER_HUB = "docker.io"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_AFTER_HOST = re.compile(
    rf"(?P<repository>{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?")
_MAX_LENGTH = 500


class Reference(NamedTuple):
    host: str  # Of the registry, with its port if it has one.
    repository: str
    version: str  # A tag, or a digest.

    @classmethod
    def parse(cls, name: str) -> "Reference":
        """Fill in the defaults that Docker and Kubernetes would. Raises UsageError."""
        host, slash, rest = name.partition("/")
        if not slash or not ("." in host or ":" in host or host == "localhost"):
            host, rest = DOCKER_HUB, name
        parts = _AFTER_HOST.fullmatch(rest) if len(name) <= _MAX_LENGTH else None
        if not parts or not _HOST.fullmatch(host):
            raise UsageError(
                f"{name[:_MAX_LENGTH]!r} is not the name of an image. Write it like "
                "python:3.12-slim or ghcr.io/my-lab/env:1."
            )
        repository = parts["repository"]
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, parts["digest"] or parts["tag"] or "latest")

    @property
    def is_pinned(self) -> bool:
        """Whether it names a digest, and so always means the same image."""
        return ":" in self.version

    def at(self, version: str) -> "Reference":
        """Another tag or digest of the same repository."""
        return self._replace(version=version)

    def __str__(self) -> str:
        separator = "@" if self.is_pinned else ":"
        return f"{self.host}/{self.repository}{separator}{self.version}"
