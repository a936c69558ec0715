"""A job's outputs: what kind each file is, and the start of those that are text."""

import csv
import io
from collections.abc import Mapping
from enum import Enum
from itertools import chain, islice
from pathlib import PurePosixPath

from caliban.client.output_folder import OutputEntry, OutputFolder
from caliban.dashboard.views import Json
from caliban.text import phrases

_MAX_FILES = 20_000
_PREVIEW_BYTES = 2**18
_PAGE_BYTES = 2**23  # HTML often has its pictures built in.
_PREVIEW_ROWS = 200
_PREVIEW_COLUMNS = 60


class Kind(str, Enum):
    PICTURE = "picture"
    AUDIO = "audio"
    VIDEO = "video"
    TABLE = "table"
    PAGE = "page"
    TEXT = "text"
    OTHER = "other"  # It is shown as text if it turns out to be that.


class Fetched(str, Enum):
    """How much of a remote job's outputs has been copied to this machine."""

    NOTHING = "nothing"
    PREVIEWS = "previews"
    EVERYTHING = "everything"


# Only these are ever sent as what they are. A browser takes any other file for bytes to save.
_MEDIA_TYPES = {
    ".avif": "image/avif",
    ".bmp": "image/bmp",
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".mp3": "audio/mpeg",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".mov": "video/mp4",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
}
_MEDIA_KINDS = {"image": Kind.PICTURE, "audio": Kind.AUDIO, "video": Kind.VIDEO}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_KINDS = {
    **{suffix: _MEDIA_KINDS[name.partition("/")[0]] for suffix, name in _MEDIA_TYPES.items()},
    **dict.fromkeys(_DELIMITERS, Kind.TABLE),
    **dict.fromkeys([".htm", ".html"], Kind.PAGE),
    **dict.fromkeys(".json .jsonl .log .md .toml .txt .yaml .yml".split(), Kind.TEXT),
}
PATTERNS_TO_SHOW = [f"*{suffix}" for suffix in _KINDS]


def kind_of(path: str) -> Kind:
    return _KINDS.get(_suffix(path), Kind.OTHER)


def media_type(path: str) -> str:
    return _MEDIA_TYPES.get(_suffix(path), "application/octet-stream")


def listing(
    folder: OutputFolder,
    *,
    most: int = _MAX_FILES,
    remote: Mapping[str, OutputEntry] = {},
    fetched: Fetched | None = None,
) -> Json:
    """`remote` has the files that are still only on the job's platform, by their paths."""
    here = (entry for entry in folder.entries() if entry.path not in remote)
    entries = (entry for entry in chain(here, remote.values()) if _fits_in_a_url(entry.path))
    files = [
        {
            "path": entry.path,
            "size": phrases.size(entry.size),
            "modified": entry.modified,
            "kind": kind_of(entry.path),
            "is_remote": entry.path in remote,
        }
        for entry in islice(entries, most)
    ]
    problem = None
    if next(entries, None):
        problem = f"Only the first {most:,} files are listed. caliban fetch copies them all."
    return {"files": files, "fetched": fetched, "problem": problem}


def no_listing(*, problem: str | None = None, fetched: Fetched | None = None) -> Json:
    return {"files": [], "fetched": fetched, "problem": problem}


def preview(folder: OutputFolder, path: str) -> Json:
    """The start of a file as text, or as the rows of a table. It has neither if it is binary."""
    kind = kind_of(path)
    with folder.open(path) as file:
        data = file.read(_PAGE_BYTES if kind is Kind.PAGE else _PREVIEW_BYTES)
        is_cut = bool(file.read(1))
    if b"\0" in data:
        return {"text": None, "rows": None, "is_cut": False}
    text = data.decode("utf-8-sig", errors="replace")
    as_text = {"text": text, "rows": None, "is_cut": is_cut}
    if kind is not Kind.TABLE:
        return as_text
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=_DELIMITERS[_suffix(path)]))
    except csv.Error:
        return as_text
    whole_rows = rows[:-1] if is_cut else rows
    shown = [row[:_PREVIEW_COLUMNS] for row in whole_rows[:_PREVIEW_ROWS]]
    return {"text": None, "rows": shown, "is_cut": is_cut or shown != rows}


def _fits_in_a_url(path: str) -> bool:
    """Python reads the bytes of a name that is not valid UTF-8 as surrogates."""
    return not any("\ud800" <= character <= "\udfff" for character in path)


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()
