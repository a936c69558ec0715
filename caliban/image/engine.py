"""Runs Docker or Podman through its own command line, which already knows the user's set-up."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from caliban.errors import CalibanError

ENGINES = ("docker", "podman")
# The environment variables that choose which daemon a client talks to.
_ADDRESS_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
_NOT_FOUND = re.compile(r"no such (?:container|image|object)|image not known", re.IGNORECASE)
_TIMEOUT = 60


class EngineError(CalibanError):
    """The engine refused a command, or did not answer. `detail` is what it said, if anything."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Engine(NamedTuple):
    """A client and the daemon that it talks to.

    A launch stores this as JSON, so that its containers can be found again even if the user has
    since switched to another daemon.
    """

    name: str
    address: Mapping[str, str]  # The values of the variables that choose the daemon.

    @classmethod
    def find(cls, name: str, environ: Mapping[str, str]) -> "Engine":
        """The engine with the daemon that the user's own commands would reach now."""
        address = {key: environ[key] for key in _ADDRESS_VARIABLES if environ.get(key)}
        if name == "docker" and "DOCKER_HOST" not in address and "DOCKER_CONTEXT" not in address:
            address["DOCKER_CONTEXT"] = _current_docker_context(environ)
        return cls(name, address)

    def environ(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        """A copy of `base`, changed so that the client talks to this engine's daemon."""
        others = {key: value for key, value in base.items() if key not in _ADDRESS_VARIABLES}
        return {**others, **self.address}

    def run(self, *words: str, timeout: float | None = _TIMEOUT, input: str = "") -> str:
        """Run one of the engine's commands, and return its output. Raises EngineError."""
        failed = f"{self.name} {words[0]} failed"
        try:
            result = subprocess.run(
                [self.name, *words],
                env=self.environ(),
                input=input,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
            )
        except FileNotFoundError:
            raise EngineError(f"{self.name} is not installed, or not on the PATH.") from None
        except OSError as error:
            raise EngineError(f"{failed}: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise EngineError(f"{failed}: it did not answer.") from None
        if result.returncode:
            lines = result.stderr.strip().splitlines()
            detail = lines[-1].rstrip(".?") if lines else ""
            raise EngineError(f"{failed}: {detail}.", detail)
        return result.stdout

    def inspect(self, kind: str, name: str, platform: str | None = None) -> dict[str, Any] | None:
        """Describe an `image` or a `container`. None only if the engine says that it has none.

        Of an image with several variants, this describes that for `platform` if the engine has it.
        """
        try:
            found = dict(json.loads(self.run(kind, "inspect", "--", name))[0])
        except EngineError as error:
            if _NOT_FOUND.search(error.detail):
                return None
            raise
        if platform and platform_of(found) != platform:
            # Docker's containerd store describes the host's variant unless it is asked for another.
            # Other stores keep only one variant, and do not take the flag.
            with suppress(EngineError):
                output = self.run(kind, "inspect", f"--platform={platform}", "--", name)
                return dict(json.loads(output)[0])
        return found

    def is_rootless(self) -> bool:
        if self.name == "docker":
            return "rootless" in self.run("info", "--format", "{{.SecurityOptions}}")
        return self.run("info", "--format", "{{.Host.Security.Rootless}}").startswith("true")

    def check(self) -> None:
        """Raise EngineError unless the daemon answers."""
        self.run("ps", "--quiet", "--filter", "name=^$")


def platform_of(image: Mapping[str, Any]) -> str:
    """Such as `linux/amd64`, from an image's description."""
    return f"{image['Os']}/{image['Architecture']}"


def default_engine(environ: Mapping[str, str]) -> str:
    """The first engine that is installed. Whether its daemon is running makes no difference."""
    for name in ENGINES:
        if shutil.which(name, path=environ.get("PATH")):
            return name
    return ENGINES[0]


def docker_folder(environ: Mapping[str, str]) -> Path:
    """Where Docker's client keeps its settings and logins."""
    return Path(environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _current_docker_context(environ: Mapping[str, str]) -> str:
    folder = docker_folder(environ)
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((folder / "config.json").read_bytes())["currentContext"] or "default")
    return "default"
