"""Tells a job's own points from those in the metric files that it got from its parent.

Before a child starts, `record` notes what those files held. Reading the child then leaves out

- a file that it has not written to,
- the parent's rows at the start of a file that it has appended to, and
- the parent's points in a document or a database that it has carried on, such as the whole history
  that Transformers saves with each checkpoint.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban._os import files
from caliban.metrics import readers
from caliban.metrics.points import Columns
from caliban.metrics.readers import Format, Growth
from caliban.metrics.readers.protocol import (
    PIECE,
    Batch,
    Cursor,
    Ending,
    Found,
    NotMetrics,
    Source,
)

INDEX = "index.json"


class ParentFile(NamedTuple):
    """A file as it was in the child's outputs before the child started."""

    size: int
    modified: float
    digest: str | None = None  # The SHA-256 of a file that grows by appending.
    copy: str | None = None  # For a document or a database: the path of our copy of it.


def record(
    folder: Path, listed: Mapping[str, ParentFile], source: Path, names: Iterable[str]
) -> None:
    """Write the record to `folder`. Its index is written last, and `is_recorded` looks for that.

    `listed` has the size and time of every file that could be taken for metrics. `names` are those
    that will be, and `source` is a folder that holds their contents.
    """
    folder.mkdir(parents=True, exist_ok=True)
    index = dict(listed)
    for number, name in enumerate(names):
        path = source / name
        format = readers.format_of(Source(path, name, listed[name].size, Ending.CLEAN, True))
        if format is None or format.growth is Growth.APPENDED:
            index[name] = index[name]._replace(digest=_digest(path))
        else:
            shutil.copyfile(path, folder / str(number))
            index[name] = index[name]._replace(copy=str(number))
    files.write_atomically(folder / INDEX, json.dumps(index).encode())


def is_recorded(folder: Path) -> bool:
    return (folder / INDEX).exists()


def load(folder: Path) -> dict[str, ParentFile]:
    """By path within the job's outputs. It is empty for a job that has no parent."""
    if not is_recorded(folder):
        return {}
    found = {}
    for name, fields in json.loads((folder / INDEX).read_bytes()).items():
        file = ParentFile(*fields)
        if file.copy:  # The record may be from the artifact store, so it must stay in its folder.
            file = file._replace(copy=str(folder / Path(file.copy).name))
        found[name] = file
    return found


def is_untouched(path: Path, original: ParentFile) -> bool:
    try:
        status = path.stat()
    except OSError:  # Reading it will fail too, and report that.
        return False
    return status.st_size == original.size and abs(status.st_mtime - original.modified) < 1e-3


def skip_parents_rows(format: Format, source: Source, copy: Path, cursor: Cursor) -> None:
    """Move the cursor of a database past the rows that its `copy` has."""
    original = source._replace(path=copy, ending=Ending.CLEAN)
    while format.read(original, cursor, Batch()):
        pass


def without_parents_points(
    found: Sequence[Found], format: Format, source: Source, copies: Sequence[Path]
) -> list[Found]:
    """The series of a document, less those points that it has carried on from one of `copies`.

    It has carried a document on if it has all of that one's points, and more. One that only has
    the same points was written anew by a job that got the same result.
    """
    values = {each.series: list(each.columns.values) for each in found}
    total = sum(map(len, values.values()))
    carried: Mapping[object, int] = {}
    for copy in copies:
        earlier = {each.series: list(each.columns.values) for each in _read(format, source, copy)}
        is_carried_on = all(
            repr(values.get(series, [])[: len(points)]) == repr(points)  # NaN equals NaN here.
            for series, points in earlier.items()
        )
        counts = {series: len(points) for series, points in earlier.items()}
        if is_carried_on and sum(carried.values()) < sum(counts.values()) < total:
            carried = dict(counts.items())
    own = [
        each._replace(columns=_after(each.columns, carried.get(each.series, 0))) for each in found
    ]
    return [each for each in own if each.columns.values]


def _read(format: Format, source: Source, copy: Path) -> list[Found]:
    batch = Batch()
    try:
        original = source._replace(path=copy, end=copy.stat().st_size, ending=Ending.CLEAN)
        format.read(original, Cursor(), batch)
    except NotMetrics:
        return []
    return batch.found()


def _after(columns: Columns, count: int) -> Columns:
    return Columns._make(None if column is None else column[count:] for column in columns)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(PIECE):
            digest.update(piece)
    return digest.hexdigest()
