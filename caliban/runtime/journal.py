"""A job's journal: a file that says what has happened to the job.

Each line is a JSON object with some of the fields of `JournalRecord`. Lines are only ever appended,
and a later line overrules an earlier one. This is a stored format, so keys may only be added.

Two file locks go with it:

- The journal's lock is held by whoever is responsible for the job: first the process that submits
  it, and then its shim. The open file that holds the lock is also the one that is written to.
- The log's lock belongs to the job's own standard output, so it lasts as long as the job's
  processes do, even if the shim dies.
"""

import json
import os
from enum import Enum
from typing import Any, NamedTuple

from caliban.runtime.paths import JobPaths
from caliban.runtime.processes import ProcessIdentity

_SHIM_KEY = "keeper"  # The name under which the field `shim` is stored.


class EndedFor(str, Enum):
    """Why Caliban ended a job that had not ended by itself."""

    STOP = "stop"
    TIMEOUT = "timeout"


class JournalRecord(NamedTuple):
    """One line of a journal, or all of its lines merged. None means "not recorded".

    Times are seconds since the epoch.
    """

    # These are written before anything is spawned. Without them, the job never ran.
    shim: ProcessIdentity | None = None
    started: float | None = None
    engine: Any = None  # For a job in a container, the fields of its `image.engine.Engine`.
    submitter: int | None = None  # The pid of the process that adopts the job if its shim dies.

    # The process that the shim spawned: the job's first, or the container engine's client.
    process: ProcessIdentity | None = None
    error: str | None = None  # Why the job could not start.
    ending: EndedFor | None = None  # Written before the first signal is sent.
    kill_at: float | None = None  # When SIGKILL is due, for whoever takes over from the shim.

    returncode: int | None = None  # Negative if a signal ended the job.
    ended: float | None = None
    killed_for_memory: bool | None = None
    # Whether the shim had received SIGTERM by then. Slurm sends that to all of a job's processes.
    was_signalled: bool | None = None
    was_warned: bool | None = None  # Whether the script was told that its time is nearly up.
    # How the engine's client exited, which need not be how the container did.
    client_returncode: int | None = None
    # What the job used, in seconds and bytes. See `usage`.
    cpu_time: float | None = None
    peak_memory: int | None = None
    gpu_memory: int | None = None
    # Nothing of the job is left running, and the code is cleared from its working folder.
    closed: bool | None = None
    # The linked paths of the project that changed while the job ran, relative to the project.
    changed_links: list[str] | None = None
    unchecked_links: list[str] | None = None  # Those that were too large to examine in full.
    # What the job wrote to `../`. See `parent_files`.
    parent_files: list[str] | None = None

    # On Slurm: how often the job was requeued before this run, and where this run is.
    restarts: int | None = None
    node: str | None = None
    # The `python` version and the `packages` of a job whose Python is known only on its node.
    environment: dict[str, Any] | None = None

    @property
    def is_empty(self) -> bool:
        return self == _EMPTY

    @property
    def is_success(self) -> bool:
        """Whether the job exited with 0 of its own accord, and not because it was told to end."""
        return self.returncode == 0 and not (self.ending or self.was_signalled or self.was_warned)


_EMPTY = JournalRecord()


def read(paths: JobPaths) -> JournalRecord:
    """All that the journal says so far. The record is empty if there is no journal."""
    try:
        with open(paths.journal, "rb", buffering=0) as file:
            text = file.readall().decode(errors="replace")
    except FileNotFoundError:
        return _EMPTY
    values: dict[str, Any] = {}
    for line in text.split("\n"):
        if line.endswith("}"):
            try:
                values.update(json.loads(line))
            except ValueError:
                continue  # A full disk or a power cut left only part of this line.
    return _decode(values)


def append(descriptor: int, record: JournalRecord) -> None:
    """Add a line to the journal that is open as `descriptor`. Raises OSError."""
    values = {name: value for name, value in record._asdict().items() if value is not None}
    if record.shim:
        values[_SHIM_KEY] = values.pop("shim")
    # The newline goes first, so that an incomplete line cannot spoil the one after it.
    line = b"\n" + json.dumps(values).encode()
    if os.write(descriptor, line) < len(line):
        raise OSError("the journal could not be written in full")


def _decode(values: dict[str, Any]) -> JournalRecord:
    """Keys that a later release has added are ignored."""
    fields = {name: value for name, value in values.items() if name in JournalRecord._fields}
    if values.get(_SHIM_KEY):
        fields["shim"] = ProcessIdentity(*values[_SHIM_KEY])
    if values.get("process"):
        fields["process"] = ProcessIdentity(*values["process"])
    if values.get("ending"):
        fields["ending"] = EndedFor(values["ending"])
    return JournalRecord(**fields)
