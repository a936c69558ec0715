"""Writes TensorBoard's event files, for cases that the recorded ones do not cover."""

import struct

import google_crc32c


def event_file(scalars, time=1798176184.0):
    """`scalars` are tuples of a tag, a step and a value."""
    records = []
    for tag, step, value in scalars:
        entry = _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value)
        records.append(record(_head(time, step) + _field(5, _field(1, entry))))
    return b"".join(records)


def tensor_event(tag, step, tensor):
    """`tensor` is an encoded `TensorProto`."""
    entry = _field(1, tag.encode()) + _field(8, tensor)
    return record(_head(1798176184.0, step % 2**64) + _field(5, _field(1, entry)))


def start_event(step, time=1798176999.0):
    """What `SummaryWriter(purge_step=step)` writes."""
    return record(_head(time, step) + _field(7, b"\x08\x01"))


def record(event):
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _head(time, step):
    return b"\x09" + struct.pack("<d", time) + b"\x10" + _varint(step)


def _field(number, data):
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _checksum(data):
    plain = google_crc32c.value(data)
    return struct.pack("<I", ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF)
