"""How fast each format of metrics is read, and in how much memory."""

import csv
import json
import random
import sqlite3
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from benchmarks.bench import Bench, show
from caliban._os.interpreter import tune
from caliban.metrics.readers.protocol import Ending
from caliban.metrics.reading import Reading
from caliban.metrics.settings import ReadingSettings
from caliban.metrics.sources import JobFiles, Log
from script_support import CALIBAN

_MEGABYTES = 10
_LOG = "log"
_draw = random.Random(0).random


class Format(NamedTuple):
    file: str
    record: Callable[[int], str | bytes]  # Takes the step.
    header: str = ""
    baseline: Callable[[Path], None] | None = None  # Merely parses the file.


def _pairs(step: int) -> str:
    prefix = f"2026-01-02 10:{step // 60 % 60:02}:{step % 60:02},123 INFO"
    line = f"{prefix} step={step} loss={3 * _draw():.4f} acc={_draw():.4f} lr=0.001\n"
    return line if step % 4 else f"{line}{prefix} Loaded the next shard of data, number {step}\n"


def _wide_object(step: int) -> str:
    norms = {f"grad_norm/layer_{layer}": _draw() for layer in range(100)}
    return json.dumps({"step": step, "loss": _draw(), **norms}) + "\n"


def _narrow_object(step: int) -> str:
    return json.dumps({"step": step, "loss": _draw(), "acc": _draw()}) + "\n"


def _bar(step: int) -> str:
    epoch, batch = divmod(step, 500)
    filled = "\u2588" * (batch // 50)
    return (
        f"\rEpoch {epoch}: {batch // 5:3}%|{filled:10}| {batch}/500 "
        f"[00:{batch // 10:02}<00:10, {9 + _draw():.2f}it/s, v_num=0, loss={_draw():.3f}]"
    )


def _box(step: int) -> str:
    names = "ep_len_mean ep_rew_mean approx_kl entropy_loss loss value_loss".split()
    rows = [f"|    {name:20} | {_draw():<12.3g} |\n" for name in names]
    rule = "-" * 42 + "\n"
    return f"{rule}{''.join(rows)}|    total_timesteps      | {step:<12} |\n{rule}"


def _prose(step: int) -> str:
    words = "the a model data of with sample story once upon time king and ran 7 days".split()
    sentence = " ".join(words[int(_draw() * len(words))] for _ in range(20))
    return f"{sentence}.\n" if step % 100 else f"step={step} loss={_draw():.4f}\n"


def _event(number: int) -> bytes:
    def checksum(data: bytes) -> bytes:
        plain = google_crc32c.value(data)
        return struct.pack("<I", ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    step, tag = (
        number // 4,
        (b"train/loss", b"train/accu", b"train/norm", b"train/rate")[number % 4],
    )
    varint = bytes([step & 0x7F | 0x80, step >> 7 & 0x7F | 0x80, step >> 14 & 0x7F])
    summary = b"\x2a\x13\x0a\x11\x0a\x0a" + tag + b"\x15" + struct.pack("<f", _draw())
    event = b"\x09" + struct.pack("<d", 1.8e9 + step) + b"\x10" + varint + summary
    length = struct.pack("<Q", len(event))
    return length + checksum(length) + event + checksum(event)


def _json_loads(path: Path) -> None:
    with open(path) as file:
        for line in file:
            json.loads(line)


def _csv_reader(path: Path) -> None:
    with open(path, newline="") as file:
        for _ in csv.reader(file):
            pass


FORMATS = {
    "printed pairs": Format(_LOG, _pairs),
    "printed JSON, 100 wide": Format(_LOG, _wide_object, baseline=_json_loads),
    "printed JSON, 3 wide": Format(_LOG, _narrow_object, baseline=_json_loads),
    "printed columns": Format(
        _LOG,
        lambda step: f"{step:<10}{_draw():<12.6f}{_draw():<12.6f}{_draw():<10.6f}00:07     \n",
        header="epoch     train_loss  valid_loss  accuracy  time    \n",
    ),
    "printed boxes": Format(_LOG, _box),
    "progress bars": Format(_LOG, _bar),
    "prose, no two lines alike": Format(_LOG, _prose),
    "JSON lines, 100 wide": Format("metrics.jsonl", _wide_object, baseline=_json_loads),
    "JSON lines, 3 wide": Format("metrics.jsonl", _narrow_object, baseline=_json_loads),
    "CSV": Format(
        "metrics.csv",
        lambda step: f"{step // 1000},{step},{_draw()},{_draw()}\n",
        header="epoch,step,loss,acc\n",
        baseline=_csv_reader,
    ),
    "TensorBoard": Format("events.out.tfevents.1", _event),
}


def _records(format: Format) -> Iterator[bytes]:
    yield format.header.encode()
    for record in map(format.record, count()):
        yield record if isinstance(record, bytes) else record.encode()


def _write(format: Format, folder: Path, megabytes: int) -> Path:
    folder.mkdir()
    records = _records(format)
    with open(folder / format.file, "wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(next(records))
    return folder / format.file


def _read(path: Path) -> None:
    """Does all that ingestion does, short of writing to the history."""
    reading = Reading(None)
    log = Log(path.with_name(_LOG), Ending.CLEAN)
    reading.look(JobFiles([log], path.parent, Ending.CLEAN), ReadingSettings())
    has_more = True
    while has_more:
        has_more = reading.read_some()
        for chunks in reading.take_changes().added.values():
            for chunk in chunks:
                chunk.columns.encode()
    assert reading.catalog(lambda segment, position: iter(())).metrics


def _cpu_seconds(work: Callable[[Path], None], path: Path) -> float:
    """The best of three, in processor time, which other processes disturb less."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work(path)
        times.append(time.process_time() - began)
    return min(times)


def formats(bench: Bench) -> None:
    """Reading 10 MB of each format of metrics, in processor time"""
    tune()  # As every command does.
    for number, (name, format) in enumerate(FORMATS.items()):
        path = _write(format, bench.project.with_name(f"format-{number}"), _MEGABYTES)
        seconds = _cpu_seconds(_read, path)
        note = f"{_MEGABYTES / seconds:.0f} MB/s"
        if format.baseline:
            note += f", {seconds / _cpu_seconds(format.baseline, path):.1f}x merely parsing it"
        show(name, seconds, note)


def reading_memory(bench: Bench) -> None:
    """The peak memory of reading and storing 10 MB, and 100 MB, of some formats"""
    (bench.project / "print.sh").write_text('cat "$1"')
    (bench.project / "write.sh").write_text('cp "$1" .')
    for number, name in enumerate(
        ("printed pairs", "printed JSON, 100 wide", "CSV", "TensorBoard")
    ):
        script = "print.sh" if FORMATS[name].file == _LOG else "write.sh"
        for megabytes in (_MEGABYTES, 10 * _MEGABYTES):
            path = _write(
                FORMATS[name], bench.project.with_name(f"{number}-{megabytes}"), megabytes
            )
            bench.measure(CALIBAN, "run", script, "--", str(path))
            (job,) = bench.json("status", "last")
            # `run` has stored the metrics already. With no reading stored, they are read again.
            with closing(sqlite3.connect(bench.home / "history.db")) as history, history:
                history.execute("DELETE FROM metric_points")
                history.execute("DELETE FROM metric_readings")
            bench.report(f"{name}, {megabytes} MB", CALIBAN, "metrics", str(job["id"]))
            path.unlink()
