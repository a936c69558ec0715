"""The project's image repository in Artifact Registry."""

import time
from collections.abc import Callable
from typing import Any

from caliban.errors import CalibanError
from caliban.platform.google.account import Account
from caliban.platform.google.errors import GoogleError

_REPOSITORY = "caliban"
_CREATION_TIMEOUT = 120  # Seconds.


def prepare_repository(
    account: Account, project: str, region: str, notify: Callable[[str], None]
) -> str:
    """Create the repository if it is missing, and return the image prefix."""
    locations = account.api("artifactregistry", "v1").projects().locations()
    parent = f"projects/{project}/locations/{region}"
    request = locations.repositories().get(name=f"{parent}/repositories/{_REPOSITORY}")
    repository = account.get_or_none(request)
    if repository is None:
        notify(f"Creating the image repository {_REPOSITORY} in {region}.")
        _create_repository(account, locations, parent)
        repository = account.call_with_retries(request)
    default_prefix = f"{region}-docker.pkg.dev/{project.replace(':', '/')}/{_REPOSITORY}"
    return str(repository.get("registryUri") or default_prefix)


def _create_repository(account: Account, locations: Any, parent: str) -> None:
    request = locations.repositories().create(
        parent=parent, repositoryId=_REPOSITORY, body={"format": "DOCKER"}
    )
    try:
        operation = account.call(request)
    except GoogleError as error:
        if error.status == 409:  # Another launch has just created it.
            return
        raise
    deadline = time.monotonic() + _CREATION_TIMEOUT
    while not operation.get("done") and time.monotonic() < deadline:
        time.sleep(0.5)
        operation = account.call_with_retries(locations.operations().get(name=operation["name"]))
    if "error" in operation:
        raise CalibanError(f"Google said: {operation['error'].get('message')}")
