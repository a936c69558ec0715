"""What a job is given besides its code and its arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class FileValue(NamedTuple):
    """A value for a `--params_file`. Which form is used depends on what the file has there."""

    param: Any  # As JSON.
    text: str  # As the user wrote it.


class Parent(NamedTuple):
    """The job with whose outputs a job starts, as it was when that job was planned.

    It has its own copy of the parent's parameters, since the parent may be deleted.
    """

    id: int
    params: Mapping[str, Any]
    spelling: Mapping[str, str]
    # The parent had not ended then, so its child waits for it, and runs only if it succeeds.
    must_succeed: bool


class Inputs(NamedTuple):
    """Most jobs have none of these. The history stores those that a job has, as JSON."""

    variables: Mapping[str, str] = {}  # Sweep values, for `--arg_style env`.
    file_values: Mapping[str, FileValue] = {}  # Sweep values, for `--params_file`.
    parent: Parent | None = None
    # For each key of `--pick`, the path that it matched. None until the parent has been looked at.
    picks: Mapping[str, str | None] = {}
    like: int | None = None  # The job that `--like` took for a model.

    def to_json(self) -> dict[str, Any]:
        stored = {name: value for name, value in self._asdict().items() if value}
        if self.parent:
            stored["parent"] = self.parent._asdict()
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "Inputs":
        """Keys that a later release has added are ignored."""
        if not stored:
            return NO_INPUTS
        values = {name: stored[name] for name in cls._fields if name in stored}
        if "file_values" in values:
            values["file_values"] = {k: FileValue(*v) for k, v in stored["file_values"].items()}
        if "parent" in values:
            values["parent"] = Parent(*(stored["parent"][name] for name in Parent._fields))
        return cls(**values)


NO_INPUTS = Inputs()


def pick_placeholder(key: str) -> str:
    """Stands for the path in a job's arguments until its parent's outputs can be looked at."""
    return f"caliban-pick:{key}"
