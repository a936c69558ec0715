"""The project's image repository in Artifact Registry."""

import time
from collections.abc import Callable

from caliban.errors import CalibanError
from caliban.image.engine import Engine
from caliban.platform.google.account import Account
from caliban.platform.google.errors import GoogleError

_REPOSITORY = "caliban"
_PATIENCE = 120


def ready_registry(
    account: Account, project: str, region: str, engine: Engine, notify: Callable[[str], None]
) -> str:
    """Create the repository if it is missing, log the engine in, and return the prefix."""
    locations = account.api("artifactregistry", "v1").projects().locations()
    parent = f"projects/{project}/locations/{region}"
    get = locations.repositories().get(name=f"{parent}/repositories/{_REPOSITORY}")
    try:
        repository = account.read(get)
    except GoogleError as error:
        if error.status != 404:
            raise
        notify(f"Creating the image repository {_REPOSITORY} in {region}.")
        create = locations.repositories().create
        try:
            operation = account.call(
                create(parent=parent, repositoryId=_REPOSITORY, body={"format": "DOCKER"})
            )
        except GoogleError as refusal:
            if refusal.status != 409:  # Another launch has just made it.
                raise
            operation = {"done": True}
        deadline = time.monotonic() + _PATIENCE
        while not operation.get("done") and time.monotonic() < deadline:
            time.sleep(0.5)
            operation = account.read(locations.operations().get(name=operation["name"]))
        if "error" in operation:
            raise CalibanError(f"Google said: {operation['error'].get('message')}") from None
        repository = account.read(get)
    usual = f"{region}-docker.pkg.dev/{project.replace(':', '/')}/{_REPOSITORY}"
    prefix = str(repository.get("registryUri") or usual)
    log_in(account, engine, prefix)
    return prefix


def log_in(account: Account, engine: Engine, registry: str) -> None:
    host = registry.partition("/")[0]
    engine.run(
        "login", "--username=oauth2accesstoken", "--password-stdin", host, input=account.token()
    )
