"""Scalars from TensorBoard's event files.

TensorBoard's own reader is a large install that cannot resume from an offset, and the few fields
that hold a scalar are easily read. A file is records: a length, a checksum, an Event, a checksum.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from caliban.metrics.points import Points

_LARGEST_EVENT = 2**20  # A larger one is an image or a graph.
_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # By a tensor's type.


def read(file: BinaryIO, end: int, most: int) -> dict[str, Points]:
    """Whole records up to the offset `end`, about `most` bytes. Leaves `file` after them."""
    series: dict[str, Points] = defaultdict(Points.of)
    offset = first = file.tell()
    while offset + 12 <= end and offset - first < most:
        size = int.from_bytes(file.read(12)[:8], "little")
        if offset + size + 16 > end:
            break
        if size <= _LARGEST_EVENT:
            with suppress(ValueError, IndexError, TypeError, AttributeError, struct.error):
                for name, step, value in list(_scalars(file.read(size))):
                    series[name].steps.append(step)
                    series[name].values.append(value)
        offset = file.seek(offset + size + 16)
    file.seek(offset)
    return dict(series)


def _scalars(event: bytes) -> Iterator[tuple[str, float, float]]:
    fields = dict(_fields(event))  # 2 is its step, and 5 its summary.
    for _, entry in _fields(fields.get(5, b"")):
        parts = dict(_fields(entry))  # 1 is its tag, 2 a plain value, and 8 a tensor.
        value = _single(parts[2]) if 2 in parts else _from_tensor(dict(_fields(parts.get(8, b""))))
        name = parts.get(1, b"").decode(errors="replace")
        if value is not None and name not in ("", "hp_metric", "epoch"):
            yield name, float(fields.get(2, 0)), value


def _from_tensor(tensor: dict[int, Any]) -> float | None:
    """1 is its type and 2 its shape. 4 is its bytes, or else 5 or 6 are."""
    form, data = _FORMATS.get(tensor.get(1, 0)), tensor.get(4) or tensor.get(5) or tensor.get(6)
    if not form or not data or len(data) != struct.calcsize(form):
        return None
    return _single(data) if form == "<f" else float(struct.unpack(form, data)[0])


def _single(data: bytes) -> float:
    """Without the digits that widening it would invent."""
    return float(f"{struct.unpack('<f', data)[0]:.7g}")


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    if not isinstance(message, bytes):
        raise ValueError("not a message")
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            value, at = _varint(message, at)
            yield key >> 3, value
            continue
        size, at = _varint(message, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
        yield key >> 3, message[at : (at := at + size)]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("not a number")
