"""Remembers which hosts have been sent code from here, and what each was sent last.

The notes outlast the jobs, so `gc` still knows where to look after the last job has been deleted.
Each is a small file in the home, named after the host's history. Losing one costs only time.
"""

import json
from pathlib import Path

from caliban._os import files
from caliban.config import home
from caliban.store import launch_hosts
from caliban.store.history import History
from caliban.store.launch_hosts import Remote


def remotes(history: History) -> list[Remote]:
    """The hosts' histories in which the user has, or has had, jobs from this one."""
    with history.read() as connection:
        found = {launch.remote for launch in launch_hosts.of_user(connection, home.user())}
    for path in _folder().glob(f"{history.token}-*"):
        destination = _read(path).get("destination")
        if destination:
            found.add(Remote(destination, path.name))
    return sorted(found)


def last_sent(remote: Remote, project: str) -> str | None:
    """The digest of the project's snapshot that the host got last."""
    return _read(_folder() / remote.history).get(f"project {project}")


def note_sent(remote: Remote, project: str, digest: str) -> None:
    path = _folder() / remote.history
    note = _read(path) | {"destination": remote.destination, f"project {project}": digest}
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, json.dumps(note).encode())


def forget(remote: Remote) -> None:
    (_folder() / remote.history).unlink(missing_ok=True)


def _folder() -> Path:
    return home.path() / "hosts"


def _read(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # A power cut can leave the file empty.
        return {}
