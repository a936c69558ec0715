"""Turns dataclasses into frames of bytes, and back.

A frame is two lengths, a compressed JSON document, and the raw bytes that the document points into.
A frame with both lengths zero is a heartbeat: the sender is alive, and still working.

Decoding checks every value against the dataclass's annotations. So the code that uses a message can
rely on its types, whatever the other machine has sent.
"""

import json
import struct
import types
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

_T = TypeVar("_T")
_LENGTHS = struct.Struct(">II")
HEARTBEAT = _LENGTHS.pack(0, 0)
_MAX_BYTES = 2**30
# An argument of an agent that has just been installed. Python must compile it as it starts, so it
# sends heartbeats meanwhile.
FIRST_START = "--first-start"


class BadFrame(ValueError):
    """The bytes are not a frame, or its values are not those of the expected message."""


class Frame(NamedTuple):
    kind: str  # The name of the message's class.
    document: Any
    blob: bytes

    def decode(self, message_class: type[_T]) -> _T:
        """Raises BadFrame."""
        try:
            message: _T = _decode(message_class, self.document, self.blob)
        except (ValueError, TypeError, KeyError, OverflowError, OSError) as error:
            raise BadFrame(f"this is no {message_class.__name__}: {error}") from error
        return message


def encode(message: object) -> bytes:
    """The frame for a dataclass instance."""
    blob = bytearray()

    def as_json(value: Any) -> Any:
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, datetime):
            return value.timestamp()  # The two machines may be in different time zones.
        if isinstance(value, bytes):
            blob.extend(value)
            return [len(blob) - len(value), len(blob)]
        raise TypeError(f"cannot send a {type(value).__name__}")

    document = zlib.compress(
        json.dumps([type(message).__name__, message], default=as_json).encode()
    )
    return _LENGTHS.pack(len(document), len(blob)) + document + blob


def read(read_exactly: Callable[[int], bytes]) -> Frame | None:
    """The next frame, or None for a heartbeat. Raises BadFrame."""
    document_size, blob_size = _LENGTHS.unpack(read_exactly(_LENGTHS.size))
    if document_size == 0:
        return None
    if document_size + blob_size > _MAX_BYTES:
        raise BadFrame("the frame is too long")
    compressed = read_exactly(document_size)
    blob = read_exactly(blob_size)
    try:
        kind, document = json.loads(zlib.decompressobj().decompress(compressed, _MAX_BYTES))
    except (ValueError, TypeError, RecursionError, zlib.error) as error:
        raise BadFrame(str(error)) from error
    return Frame(str(kind), document, blob)


def _decode(annotation: Any, value: Any, blob: bytes) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return value
    if origin in (Union, types.UnionType):  # Messages use only the form `X | None`.
        return None if value is None else _decode(arguments[0], value, blob)
    if origin is list:
        return [_decode(arguments[0], item, blob) for item in _checked(list, value)]
    if origin is dict:
        key_type, item_type = arguments  # JSON has turned any numeric key into text.
        items = _checked(dict, value).items()
        return {key_type(key): _decode(item_type, item, blob) for key, item in items}
    if isinstance(annotation, type) and is_dataclass(annotation):
        members = _checked(dict, value)
        hints = _field_types(annotation).items()
        decoded = {name: _decode(hint, members[name], blob) for name, hint in hints}
        return annotation(**decoded)
    return _decode_scalar(annotation, value, blob)


def _decode_scalar(annotation: type, value: Any, blob: bytes) -> Any:
    if annotation is bytes:
        start, end = _checked(list, value)
        return blob[start:end]
    if annotation is datetime:
        return datetime.fromtimestamp(value)
    if issubclass(annotation, Enum):
        return annotation(value)
    if annotation is float and type(value) is int:
        return float(value)
    return _checked(annotation, value)


def _checked(expected: type[_T], value: Any) -> _T:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, and got {type(value).__name__}")
    return value


@cache
def _field_types(message_class: type) -> dict[str, Any]:
    hints = get_type_hints(message_class)
    return {field.name: hints[field.name] for field in fields(message_class)}
