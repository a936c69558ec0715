"""Scalars from TensorBoard's event files.

TensorBoard's own reader is a large install that cannot resume from an offset, and the few fields
that hold a scalar are easily read. A file is a run of records. Each has a length, the length's
checksum, an `Event` in the encoding of protocol buffers, and the event's checksum.
"""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, repeat
from operator import eq
from typing import Any, NamedTuple

from google_crc32c import value as crc32c

from caliban.metrics.notices import NoticeKind
from caliban.metrics.points import Columns
from caliban.metrics.readers import protobuf, text
from caliban.metrics.readers.protocol import PIECE, Batch, Cursor, Source
from caliban.metrics.series import Evidence, Series

_HEAD = struct.Struct("<QI")
_HEAD_SIZE, _CHECKSUM_SIZE = _HEAD.size, 4
_DOUBLE, _FLOAT = struct.Struct("<d"), struct.Struct("<f")

# The numbers of the fields that we read, in each of TensorFlow's messages.
_EVENT_TIME, _EVENT_STEP, _EVENT_SUMMARY, _EVENT_SESSION_LOG = 1, 2, 5, 7
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_BYTES, _TENSOR_FLOATS, _TENSOR_DOUBLES = 1, 4, 5, 6
_TENSOR_INTS, _TENSOR_INT64S, _TENSOR_HALVES = 7, 10, 13
_SESSION_STATUS, _SESSION_START = 1, 1
# The format of one number, by TensorFlow's `DataType`. A bfloat16 is the upper half of a float.
_BFLOAT16 = 14
_TENSOR_FORMATS = {
    1: _FLOAT,
    2: _DOUBLE,
    3: struct.Struct("<i"),
    4: struct.Struct("<B"),
    5: struct.Struct("<h"),
    6: struct.Struct("<b"),
    9: struct.Struct("<q"),
    _BFLOAT16: struct.Struct("<H"),
    17: struct.Struct("<H"),
    19: struct.Struct("<e"),
}

# Lightning writes `hp_metric` as a placeholder, and both it and Transformers write their epoch.
_NOT_METRICS = ("", "hp_metric", "epoch", "train/epoch")
_MALFORMED = (ValueError, IndexError, TypeError, struct.error)
_TELLTALE = 1234.5

# Nearly every event is a time, a step, and a summary that ends in one plain value. Such events are
# read by the column, which is several times as fast as reading their fields.
_PLAIN_EVENT = re.compile(
    rb"\x09(.{8})(?:\x10([\x80-\xff]{0,4}[\0-\x7f]))?(\x2a.+\x15)(.{4})", re.DOTALL
)


class _Event(NamedTuple):
    time: float
    step: float
    scalars: list[tuple[bytes, float]]  # Each has a tag and a value.
    starts_a_session: bool


def read(source: Source, cursor: Cursor, batch: Batch) -> bool:
    if cursor.memory.get("is_damaged"):
        return False
    records, has_more = _next_records(source, cursor, batch)
    events = _intact_events(records)
    if len(events) < len(records):
        batch.notify_of_damage(source)

    matches = list(map(_PLAIN_EVENT.fullmatch, events))
    rows_by_summary: dict[bytes, list[int]] = defaultdict(list)
    for row, match in enumerate(matches):
        rows_by_summary[match[3] if match else b""].append(row)
    other_rows = []
    for summary, rows in rows_by_summary.items():
        tag = _tag_of(summary)
        if tag is None:
            other_rows += rows
        else:
            _add(batch, tag, _plain_columns(filter(None, map(matches.__getitem__, rows))), rows)
    _add_other_events(batch, source, {row: events[row] for row in sorted(other_rows)})
    return has_more


def _next_records(source: Source, cursor: Cursor, batch: Batch) -> tuple[list[bytes], bool]:
    """The next whole records, each without its head, and whether more follow."""
    data = text.read_bytes(source, cursor.offset)
    is_last = cursor.offset + len(data) >= source.end or not data
    records: list[bytes] = []
    sizes: dict[bytes, int] = {}  # By the heads that have been checked. Most records share a few.
    at, end = 0, len(data)
    while at + _HEAD_SIZE <= end:
        start = at + _HEAD_SIZE
        head = data[at:start]
        if head not in sizes:
            length, checksum = _HEAD.unpack(head)
            if [checksum] != _masked_checksums([head[:8]]):
                # Without its length, there is no telling where the next record starts.
                batch.notify_of_damage(source)
                cursor.memory["is_damaged"] = True
                cursor.offset += start
                return records, False
            sizes[head] = length + _CHECKSUM_SIZE
        stop = start + sizes[head]
        if stop > end:
            # A record that is larger than a piece is an image or a graph, and is skipped unread.
            if stop - at > PIECE and cursor.offset + stop <= source.end:
                at = stop
            break
        records.append(data[start:stop])
        at = stop

    cursor.offset += at
    has_more = at > 0 and not is_last
    if not has_more and cursor.offset < source.end and source.ending.is_over:
        message = f"The last record of {source.name} was cut short, and was left out."
        batch.notify(NoticeKind.HALF_WRITTEN, message)
    return records, has_more


def _intact_events(records: Sequence[bytes]) -> list[bytes]:
    events = [record[:-_CHECKSUM_SIZE] for record in records]
    written = b"".join([record[-_CHECKSUM_SIZE:] for record in records])
    checksums = struct.unpack(f"<{len(records)}I", written)
    return list(compress(events, map(eq, checksums, _masked_checksums(events))))


def _masked_checksums(messages: Iterable[bytes]) -> list[int]:
    return [((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF for crc in map(crc32c, messages)]


def _add(batch: Batch, tag: bytes, columns: Columns, rows: Sequence[int]) -> None:
    name = tag.decode(errors="replace")
    if name not in _NOT_METRICS:
        sample = f"{name}={columns.values[0]}"
        batch.add(Series(name), Evidence("TensorBoard", sample, "step"), columns, rows)


@lru_cache(4096)
def _tag_of(summary: bytes) -> bytes | None:
    """The tag of a summary that lacks only its value. None if it holds anything more."""
    value = _FLOAT.pack(_TELLTALE)
    with suppress(*_MALFORMED):
        scalars = _parsed(summary + value).scalars
        if len(scalars) == 1 and scalars[0][1] == _TELLTALE:
            return scalars[0][0]
    return None


def _plain_columns(matches: Iterable[re.Match[bytes]]) -> Columns:
    times, steps, _, values = zip(*map(re.Match.groups, matches, repeat(b"")), strict=True)
    return Columns(
        values=_without_invented_digits(struct.unpack(f"<{len(values)}f", b"".join(values))),
        steps=list(map(_step, steps)),
        times=struct.unpack(f"<{len(times)}d", b"".join(times)),
    )


@lru_cache(2**15)  # Most steps have several scalars.
def _step(varint: bytes) -> float:
    return float(protobuf.varint(varint, 0)[0]) if varint else 0.0


def _without_invented_digits(singles: tuple[float, ...]) -> list[float]:
    """Widening a single-precision 0.1 would show it as 0.10000000149."""
    return list(map(float, (("%.7g " * len(singles)) % singles).split()))


def _add_other_events(batch: Batch, source: Source, events: Mapping[int, bytes]) -> None:
    points = defaultdict(list)
    for row, data in events.items():
        try:
            event = _parsed(data)
        except _MALFORMED:
            batch.notify_of_damage(source)
            continue
        for tag, value in event.scalars:
            points[tag].append((row, value, event.step, event.time))
        if event.starts_a_session:
            batch.purge(event.step)
    for tag, its_points in points.items():
        rows, values, steps, times = zip(*its_points, strict=True)
        _add(batch, tag, Columns(values, steps, times=times), rows)


def _parsed(event: bytes) -> _Event:
    fields = dict(protobuf.fields(event))
    session = dict(protobuf.fields(fields.get(_EVENT_SESSION_LOG, b"")))
    return _Event(
        time=_DOUBLE.unpack(fields[_EVENT_TIME])[0] if _EVENT_TIME in fields else math.nan,
        step=float(protobuf.signed(fields.get(_EVENT_STEP, 0))),
        scalars=list(_values(fields.get(_EVENT_SUMMARY, b""))),
        starts_a_session=session.get(_SESSION_STATUS) == _SESSION_START,
    )


def _values(summary: bytes) -> Iterator[tuple[bytes, float]]:
    """The tag and the value of each scalar in a `Summary`."""
    for _, entry in protobuf.fields(summary):
        fields = dict(protobuf.fields(entry))
        if _VALUE_SIMPLE in fields:
            value: float | None = _unpack(_FLOAT, fields[_VALUE_SIMPLE])
        else:
            value = _from_tensor(dict(protobuf.fields(fields.get(_VALUE_TENSOR, b""))))
        if value is not None and isinstance(fields.get(_VALUE_TAG), bytes):
            yield fields[_VALUE_TAG], value


def _from_tensor(tensor: dict[int, Any]) -> float | None:
    """None unless it holds exactly one number."""
    format = _TENSOR_FORMATS.get(tensor.get(_TENSOR_TYPE, 0))
    if format is None:
        return None
    data = tensor.get(_TENSOR_BYTES) or tensor.get(_TENSOR_FLOATS) or tensor.get(_TENSOR_DOUBLES)
    varints = tensor.get(_TENSOR_INTS) or tensor.get(_TENSOR_INT64S) or tensor.get(_TENSOR_HALVES)
    if varints:  # Each holds the bits of one number, whatever its type.
        bits, end = protobuf.varint(varints, 0)
        data = bits.to_bytes(end + 8, "little")[: format.size] if end == len(varints) else None
    if data is None or len(data) != format.size:
        return None
    if tensor[_TENSOR_TYPE] == _BFLOAT16:
        return _unpack(_FLOAT, b"\0\0" + data)
    return _unpack(format, data)


def _unpack(format: struct.Struct, data: bytes) -> float:
    numbers = format.unpack(data)
    return _without_invented_digits(numbers)[0] if format is _FLOAT else float(numbers[0])
