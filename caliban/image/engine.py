"""A container engine, driven through its own command line, which knows the user's set-up."""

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
# These choose which daemon a client talks to.
_ADDRESS = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
_ABSENT = re.compile(r"no such (?:container|image|object)|image not known", re.IGNORECASE)
_TIMEOUT = 60


class EngineError(CalibanError):
    """The engine refused, or did not answer."""


class Engine(NamedTuple):
    """Plain values, so that a job can remember which daemon has it."""

    name: str
    address: Mapping[str, str]

    @classmethod
    def find(cls, name: str, environ: Mapping[str, str]) -> "Engine":
        """The daemon that the user's own commands would reach now."""
        address = {key: environ[key] for key in _ADDRESS if environ.get(key)}
        if name == "docker" and not address.keys() & {"DOCKER_HOST", "DOCKER_CONTEXT"}:
            address["DOCKER_CONTEXT"] = _docker_context(environ)
        return cls(name, address)

    def environ(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        return {key: value for key, value in base.items() if key not in _ADDRESS} | {**self.address}

    def run(self, *words: str, timeout: float | None = _TIMEOUT, input: str = "") -> str:
        """The command's standard output. Raises EngineError."""
        try:
            done = subprocess.run(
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
        except (OSError, subprocess.TimeoutExpired) as error:
            said = getattr(error, "strerror", None) or "it did not answer"
            raise EngineError(f"{self.name} {words[0]} failed: {said}.") from None
        if done.returncode:
            said = " ".join(done.stderr.strip().splitlines()[-1:]).rstrip(".?")
            raise EngineError(f"{self.name} {words[0]} failed: {said}.")
        return done.stdout

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        """An `image` or a `container`. None only if the engine says that it has no such thing."""
        try:
            return dict(json.loads(self.run(kind, "inspect", "--", name))[0])
        except EngineError as error:
            if _ABSENT.search(str(error)):
                return None
            raise

    def is_rootless(self) -> bool:
        field = ".SecurityOptions" if self.name == "docker" else ".Host.Security.Rootless"
        return bool(re.search("rootless|^true", self.run("info", "--format", f"{{{{{field}}}}}")))

    def check(self) -> None:
        self.run("ps", "--quiet", "--filter", "name=^$")


def default_engine(environ: Mapping[str, str]) -> str:
    """It depends on what is installed, and never on what is running."""
    installed = (name for name in ENGINES if shutil.which(name, path=environ.get("PATH")))
    return next(installed, ENGINES[0])


def _docker_context(environ: Mapping[str, str]) -> str:
    folder = Path(environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((folder / "config.json").read_bytes())["currentContext"] or "default")
    return "default"
