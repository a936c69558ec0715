"""Finds the files in which a job reports metrics, and tells them from the project's own."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.metrics import inherited, readers
from caliban.metrics.inherited import ParentFile
from caliban.metrics.notices import Notice, NoticeKind, PassedOver
from caliban.metrics.points import OUTPUT
from caliban.metrics.readers import Format
from caliban.metrics.readers.protocol import PIECE, Ending, Source
from caliban.metrics.settings import ReadingSettings

MOST_FILES = 2000
_NEVER_SEARCHED = frozenset([".git", "__pycache__", "node_modules", "site-packages"])
_CHECKPOINT_STATE = re.compile(r"(?P<run>(?:[^/]*/)*?)(?:checkpoint-\d+/)?trainer_state\.json")


class Log(NamedTuple):
    """The log of one attempt."""

    path: Path
    ending: Ending
    times: Path | None = None
    started: float | None = None
    has_other_copies: bool = False  # Another reader's copy of it may differ in places.


class FrozenFile(NamedTuple):
    size: int
    digest: str  # Its SHA-256.


class Inheritance(NamedTuple):
    """What was in the job's folder before it started, by path."""

    untouched: Collection[str] = ()  # The job is known not to have written these.
    frozen: Mapping[str, FrozenFile] = {}
    from_parent: Mapping[str, ParentFile] = {}


class JobFiles(NamedTuple):
    """Where a job reports, and what else bears on reading that."""

    logs: Sequence[Log]  # Of each attempt that has worked in its outputs, with its own last.
    outputs: Path | None  # None if it has none, as when a retry has taken them over.
    ending: Ending
    are_outputs_known: bool = True  # False if they are on a platform that could not be asked.
    restarts: int = 0  # How often it was started again in those outputs.
    arguments: Mapping[str, str] = {}  # Its parameters, which scripts often print.
    inheritance: Callable[[], Inheritance] = Inheritance  # Called only if it has metric files.

    def has(self, name: str) -> bool:
        """Whether its log, or the file with this path within its outputs, is there to be read."""
        if name == OUTPUT:
            return bool(self.logs) and os.path.exists(self.logs[-1].path)
        if self.outputs is None or not self.are_outputs_known:
            return False
        return os.path.exists(self.outputs / name)


class Input(NamedTuple):
    """A source, and how to read it."""

    key: str  # Unique within the job.
    format: Format
    source: Source
    inherited_bytes: int = 0  # The project's own copy had these, so they are not the job's.
    parents_copies: Sequence[Path] = ()  # The parent's files that this one may have carried on.
    has_other_copies: bool = False  # As in `Log`.


class Survey(NamedTuple):
    inputs: list[Input]
    passed_over: list[PassedOver]
    notices: list[Notice]


def find(job: JobFiles, settings: ReadingSettings) -> Survey:
    survey = Survey([], [], [])
    for number, log in enumerate(job.logs):
        size = _size(log.path)
        if not size:
            continue
        source = Source(log.path, OUTPUT, size, log.ending, times=log.times, started=log.started)
        printed = Input(
            f"{OUTPUT}:{number}", readers.OUTPUT, source, has_other_copies=log.has_other_copies
        )
        survey.inputs.append(printed)
        if settings.patterns:
            source = source._replace(patterns=settings.patterns)
            key = f"pattern:{number}"
            survey.inputs.append(printed._replace(key=key, format=readers.PATTERNS, source=source))
    if job.outputs is not None and job.are_outputs_known:
        _add_files(survey, job, job.outputs, settings.files or ())
    return survey


def _size(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _add_files(survey: Survey, job: JobFiles, outputs: Path, globs: Sequence[str]) -> None:
    names = sorted(_candidates(str(outputs), "", globs), key=natural_order)
    if not names:
        return
    inheritance = job.inheritance()
    names = _without_older_states(_without_parents(survey, outputs, names, inheritance))
    if len(names) > MOST_FILES:
        message = (
            f"Only {MOST_FILES:,} of its {len(names):,} metric files were read, which is the limit."
        )
        survey.notices.append(Notice(NoticeKind.LIMIT, message))
        names = sorted(names, key=lambda name: name.count("/"))[:MOST_FILES]
    for name in names:
        path, shown = outputs / name, printable(name)
        if path.is_symlink():
            reason = "It is a link, so other jobs may write to the same file. Use --output for it."
            survey.passed_over.append(PassedOver(shown, "", reason))
        elif name not in inheritance.untouched:
            source = Source(path, shown, _size(path), job.ending, _is_requested(name, globs))
            try:
                _add_file(survey, source, name, inheritance)
            except FileNotFoundError:  # The job has just renamed it.
                continue
            except OSError as error:
                survey.notices.append(unreadable(shown, error))


def _without_parents(
    survey: Survey, outputs: Path, names: list[str], inheritance: Inheritance
) -> list[str]:
    """Leave out the files that came from the job's parent, and that it has not written to."""
    own = []
    for name in names:
        original = inheritance.from_parent.get(name)
        if original and inherited.is_untouched(outputs / name, original):
            survey.passed_over.append(PassedOver(printable(name), "", "It is its parent's."))
        else:
            own.append(name)
    return own


def _add_file(survey: Survey, source: Source, name: str, inheritance: Inheritance) -> None:
    format = readers.format_of(source)
    if format is None or source.end == 0:
        return
    key = f"{format.kind.value}:{source.name}"
    namesakes = [
        file
        for path, file in inheritance.from_parent.items()
        if os.path.basename(path) == os.path.basename(name)
    ]
    originals = [FrozenFile(file.size, file.digest) for file in namesakes if file.digest]
    # A file that is no longer than the parent's was written anew, by a job with the same result.
    originals = [file for file in originals if file.size < source.end]
    if name in inheritance.frozen:
        originals.append(inheritance.frozen[name])
    skipped = max((file.size for file in originals if _starts_with(source.path, file)), default=0)
    if skipped < source.end:
        copies = [Path(file.copy) for file in namesakes if file.copy]
        survey.inputs.append(Input(key, format, source, skipped, copies))
    elif source.ending is not Ending.NOT_YET:
        message = (
            f"{source.name} is the same as the project's own copy, so it was not read. "
            f"If the job writes it, run with --output {source.name}."
        )
        survey.notices.append(Notice(NoticeKind.AMBIGUOUS, message))


def _candidates(folder: str, above: str, globs: Sequence[str]) -> Iterator[str]:
    """Paths within the outputs. Links to folders are never followed."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        name = above + entry.name
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _NEVER_SEARCHED and name.count("/") < 50:
                yield from _candidates(entry.path, f"{name}/", globs)
        elif is_candidate(name, globs) and entry.is_file():
            yield name


def is_candidate(name: str, globs: Sequence[str]) -> bool:
    """Whether a file with this path within a job's outputs is looked at for metrics."""
    return readers.has_known_name(name) or _is_requested(name, globs)


def _is_requested(name: str, globs: Sequence[str]) -> bool:
    """A glob matches the end of a path, so `*.csv` and `eval/*.csv` match at any depth."""
    for glob in globs:
        glob = glob.removeprefix("./").replace("**/", "*")
        if fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(name, f"*/{glob}"):
            return True
    return False


def _without_older_states(names: Sequence[str]) -> list[str]:
    """Transformers saves the whole history with each checkpoint, so only the latest is needed."""
    states = {name: _CHECKPOINT_STATE.fullmatch(name) for name in names}
    latest = {state["run"]: name for name, state in states.items() if state}
    return [name for name in names if not states[name] or name in latest.values()]


def _starts_with(path: Path, frozen: FrozenFile) -> bool:
    digest, left = hashlib.sha256(), frozen.size
    with open(path, "rb") as file:
        while piece := file.read(min(left, PIECE)):
            digest.update(piece)
            left -= len(piece)
    return digest.hexdigest() == frozen.digest


def unreadable(name: str, error: OSError) -> Notice:
    return Notice(NoticeKind.UNREADABLE, f"{name} could not be read: {error.strerror}.")


def natural_order(name: str) -> list[str | int]:
    """Sorts `version_9` before `version_10`."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def printable(text: str) -> str:
    """Text that every database can store, and that cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else "?" for each in text.replace("\t", " "))
