"""Finds the logins that `docker login` and `podman login` have saved. Neither need be installed."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caliban.errors import CalibanError
from caliban.image.engine import docker_folder

# These credential programs get their own tokens, and refuse to store a login.
_READ_ONLY_STORES = ("gcr", "gcloud")


@dataclass(frozen=True)
class Login:
    username: str | None  # None if the secret is an identity token, which must be exchanged.
    secret: str = field(repr=False)


# Gives a fresh login for a registry's host, or None to use the one that the user has saved.
LoginSource = Callable[[str], Login | None]


def saved_login(host: str, environ: Mapping[str, str]) -> Login | None:
    """The user's login for a registry, if any. Raises CalibanError if its helper fails."""
    from docker.errors import DockerException

    for config in _configs(environ):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of a missing helper, which is an error as well.
                entry = config.resolve_authconfig(host) or {}
        except (DockerException, KeyError, ValueError):
            # The library's message is not shown, because it can quote the helper's output.
            helper = f"docker-credential-{config.get_credential_store(host)}"
            raise CalibanError(
                f"{helper}, which holds your login for {host}, is missing or failed. Install or "
                "repair it, or remove it from Docker's config.json."
            ) from None
        fields = {key.lower(): value for key, value in entry.items()}
        if fields.get("identitytoken"):
            return Login(None, fields["identitytoken"])
        if fields.get("password"):
            return Login(fields["username"], fields["password"])
    return None


def has_helper(host: str, environ: Mapping[str, str]) -> bool:
    """Whether a program supplies the engine's logins for this host, so that it needs no other."""
    return any(
        host in config.cred_helpers or config.creds_store in _READ_ONLY_STORES
        for config in _configs(environ)
    )


def _configs(environ: Mapping[str, str]) -> Iterator[Any]:
    from docker import auth
    from docker.errors import DockerException

    paths = [docker_folder(environ) / "config.json"]
    if environ.get("REGISTRY_AUTH_FILE"):
        paths.insert(0, Path(environ["REGISTRY_AUTH_FILE"]))
    if environ.get("XDG_RUNTIME_DIR"):
        paths.append(Path(environ["XDG_RUNTIME_DIR"], "containers/auth.json"))
    paths.append(Path(f"/run/containers/{os.getuid()}/auth.json"))
    paths.append(Path.home() / ".config/containers/auth.json")
    for path in filter(os.path.isfile, paths):
        try:
            yield auth.load_config(str(path), credstore_env=dict(environ))
        except (DockerException, AttributeError, ValueError):
            raise CalibanError(f"Cannot read the logins in {path}. Repair or remove it.") from None
