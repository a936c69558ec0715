"""Reads a log in pages, from any place and in either direction, and searches it.

A place is a byte offset at which a line starts. Lines are as a person would have seen them.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from caliban.text import terminal_codes

_PAGE_BYTES = 2**17  # A longer line is divided.
_PAGE_LINES = 1000


class Line(NamedTuple):
    offset: int
    text: str


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    start: int
    end: int  # Where the next page starts.
    is_last: bool
    unfinished: str  # What follows the log's last line end, such as a progress bar.


def page_from(path: Path, start: int) -> Page:
    with _open(path) as file:
        size = file.seek(0, io.SEEK_END)
        start = file.seek(min(start, size))
        return _page(start, _split(file.read(_PAGE_BYTES))[:_PAGE_LINES], size)


def page_before(path: Path, end: int | None) -> Page:
    """With no `end`, it is the last page."""
    with _open(path) as file:
        size = file.seek(0, io.SEEK_END)
        end = size if end is None else min(end, size)
        start = file.seek(max(0, end - _PAGE_BYTES + 1))
        pieces = _split(file.read(end - start))
    if start > 0 and len(pieces) > 1:
        del pieces[0]  # It is only the end of a line.
    pieces = pieces[-_PAGE_LINES:]
    return _page(end - sum(map(len, pieces)), pieces, size)


def search(path: Path, text: str) -> Iterator[Line]:
    """The lines that have this text, in any letter case."""
    wanted = text.lower()
    offset = 0
    with _open(path) as file:
        while block := file.read(_PAGE_BYTES) + file.readline(_PAGE_BYTES):
            if wanted in _plain(block).lower():  # Most blocks need no closer look.
                lines = _lines(offset, _split(block))
                yield from (line for line in lines if wanted in line.text.lower())
            offset += len(block)


def _open(path: Path) -> BinaryIO:
    """A log that does not exist yet is empty."""
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return io.BytesIO()


def _split(data: bytes) -> list[bytes]:
    """Unlike `splitlines`, this does not take a carriage return for a line end."""
    return io.BytesIO(data).readlines()


def _page(start: int, pieces: list[bytes], size: int) -> Page:
    is_last = start + sum(map(len, pieces)) >= size
    unfinished = b""
    if pieces and not pieces[-1].endswith(b"\n"):
        if is_last:
            unfinished = pieces.pop()
        elif len(pieces) > 1:
            pieces.pop()  # The next page has that line whole.
    return Page(
        lines=list(_lines(start, pieces)),
        start=start,
        end=start + sum(map(len, pieces)),
        is_last=is_last,
        unfinished=_as_seen(unfinished),
    )


def _lines(offset: int, pieces: list[bytes]) -> Iterator[Line]:
    for piece in pieces:
        yield Line(offset, _as_seen(piece))
        offset += len(piece)


def _as_seen(line: bytes) -> str:
    return terminal_codes.last_drawn(_plain(line).removesuffix("\n"))


def _plain(data: bytes) -> str:
    text = terminal_codes.strip_escapes(data.decode(errors="replace"))
    return terminal_codes.strip_controls(text)
