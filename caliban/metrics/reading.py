"""Reads on through a job's logs and metric files, from where an earlier reading left off."""

import json
import os
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from caliban.metrics import inherited, links, naming, sources
from caliban.metrics.catalog import Catalog, Job
from caliban.metrics.curves import Changes, Loader, Stored
from caliban.metrics.notices import Notice, NoticeKind, PassedOver
from caliban.metrics.points import Columns
from caliban.metrics.readers import Growth
from caliban.metrics.readers.protocol import Batch, Cursor, Ending, Found, NotMetrics, Rewritten
from caliban.metrics.series import Evidence, Series, SourceKind, Tally
from caliban.metrics.settings import ReadingSettings
from caliban.metrics.sources import Input, JobFiles
from caliban.metrics.state import SourceState
from caliban.metrics.version import VERSION

# In one source. Names with a number in them have their own limit, so that a name for each of
# thousands of samples cannot crowd out `test_acc`.
MOST_NAMES = 2000
_LONGEST_NAME = 200
_MOST_PASSED_OVER = 40  # Samples, in one source.
_FINGERPRINT_WINDOWS, _WINDOW = 16, 2**16


class Reading:
    """Call `look`, then `read_some` until it returns False, and then `catalog`.

    At any point in between, `encode()` and `take_changes()` may be stored, in one transaction.
    """

    def __init__(self, stored: bytes | None) -> None:
        state = json.loads(zlib.decompress(stored)) if stored else {}
        self.settings = ReadingSettings(**state.get("settings", {}))
        self._sources = {
            key: SourceState.decode(source) for key, source in state.get("sources", {}).items()
        }
        self._last_id: int = state.get("last_id", 0)
        self._has_ended: bool = state.get("has_ended", False)  # As of the last look.
        self._restarts: int = state.get("restarts", 0)
        self._arguments: Mapping[str, str] = state.get("arguments", {})
        self._notices = [Notice(NoticeKind(kind), text) for kind, text in state.get("notices", ())]
        self._passed_over = [PassedOver(*each) for each in state.get("passed_over", ())]
        self._waiting: list[Input] = []
        self.changes = Changes()

    def encode(self) -> bytes:
        state = {
            "settings": vars(self.settings),
            "sources": {key: source.encode() for key, source in self._sources.items()},
            "last_id": self._last_id,
            "has_ended": self._has_ended,
            "restarts": self._restarts,
            "arguments": self._arguments,
            "notices": self._notices,
            "passed_over": self._passed_over,
        }
        return zlib.compress(json.dumps(state).encode(), level=1)

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def look(self, job: JobFiles, settings: ReadingSettings) -> None:
        """Finds what there is to read, and forgets what has been rewritten or renamed.

        What a job reported in files that were removed after it had ended is kept.
        """
        had_ended = self._has_ended
        self._has_ended = had_ended or job.ending.is_over
        self.settings = settings
        if job.logs:  # Otherwise it is out of reach, and nothing new is known about it.
            self._restarts, self._arguments = job.restarts, job.arguments
        survey = sources.find(job, settings)
        self._waiting, self._passed_over = survey.inputs, survey.passed_over
        losses = [each for each in self._notices if each.kind is NoticeKind.GONE]
        self._notices = survey.notices + (losses if had_ended else _losses(job))

        found = {each.key for each in survey.inputs}
        for key, state in list(self._sources.items()):
            if key not in found and not _outlives_its_file(state, job, settings, had_ended):
                self._forget(key)
        for each in survey.inputs:
            if each.key in self._sources and self._must_start_again(each):
                self._forget(each.key)

    def _must_start_again(self, input: Input) -> bool:
        state = self._sources[input.key]
        if state.read_with != _read_with(input):
            return True
        try:
            return state.fingerprint != _fingerprint(input, state.cursor)
        except OSError:  # Reading it will fail too, and report that.
            return False

    def _forget(self, key: str) -> None:
        self._drop_points(self._sources.pop(key))

    def _drop_points(self, state: SourceState) -> None:
        for segment in state.segment_ids():
            self.changes.dropped.append(segment)
            self.changes.added.pop(segment, None)
        state.tallies.clear()

    def read_some(self) -> bool:
        """Reads about a megabyte of one source. Returns whether there is more to read."""
        if not self._waiting:
            return False
        input = self._waiting.pop(0)
        try:
            has_more = self._read(input)
        except Rewritten:
            self._forget(input.key)
            has_more = True
        except OSError as error:
            self._notices.append(sources.unreadable(input.source.name, error))
            has_more = False
        if has_more:  # It waits its turn, so that a flood of output cannot starve the files.
            self._waiting.append(input)
        return bool(self._waiting)

    def _read(self, input: Input) -> bool:
        format, source = input.format, input.source
        is_new = input.key not in self._sources
        if is_new:
            folder = "" if format.kind.is_log else posixpath.dirname(source.name)
            self._sources[input.key] = SourceState(
                source.name, format.kind, folder, format.has_telling_names, _read_with(input)
            )
        state = self._sources[input.key]
        if state.rejection or (format.growth is Growth.REPLACED and not is_new):
            return False

        batch, offset = Batch(), state.cursor.offset
        try:
            if is_new:
                _skip_inherited(input, state.cursor)
            has_more = format.read(source, state.cursor, batch)
        except NotMetrics as reason:
            self._drop_points(state)
            state.rejection, state.notices, has_more = str(reason), [], False
        else:
            self._take(batch, _own_series(input, batch), state)
        state.fingerprint = _fingerprint(input, state.cursor)
        is_stuck = format.growth is Growth.APPENDED and state.cursor.offset == offset
        return has_more and not is_stuck

    def _take(self, batch: Batch, all_found: Sequence[Found], state: SourceState) -> None:
        state.links = links.joined(state.links, batch.links)
        state.runs.update(batch.runs)
        if state.purge_step is not None:
            batch.purge(state.purge_step)
        state.purge_step = batch.purge_step
        for sample, reason in batch.passed_over.items():
            if len(state.passed_over) < _MOST_PASSED_OVER:
                state.passed_over.setdefault(sources.printable(sample), reason)
        names = Counter(map(_is_numbered, state.tallies))
        for found in all_found:
            series = _tidied(found.series)
            if series not in state.tallies:
                names[_is_numbered(series)] += 1
                if names[_is_numbered(series)] > MOST_NAMES:
                    batch.notify(NoticeKind.LIMIT, _too_many_names(state, series))
                    continue
                sample = sources.printable(found.evidence.sample)
                state.tallies[series] = Tally(series, found.evidence._replace(sample=sample))
            self._add(state.tallies[series], found.columns, state.name, batch.restart)
        for notice in batch.notices:
            notice = notice._replace(message=sources.printable(notice.message))
            if notice not in state.notices and len(state.notices) < _MOST_PASSED_OVER:
                state.notices.append(notice)

    def _add(self, tally: Tally, columns: Columns, source: str, restart: int) -> None:
        for addition in tally.add(columns, restart, self._new_id):
            stored = Stored(source, restart, addition.start, addition.columns)
            self.changes.added[addition.segment].append(stored)
        self.changes.size += len(columns.values)

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def keep(
        self, name: str, source: str, restart: int, columns: Columns, needs: Sequence[str]
    ) -> None:
        """Takes over points that an earlier Caliban stored.

        They count until all of the sources called `needs` are there to be read again.
        """
        new = SourceState(source, SourceKind.KEPT, read_with=list(needs))
        state = self._sources.setdefault(f"kept:{source}", new)
        evidence = Evidence("an earlier version of Caliban", counter="the step that it stored")
        tally = state.tallies.setdefault(Series(name), Tally(Series(name), evidence))
        self._add(tally, columns, source, restart)

    def catalog(self, load: Loader) -> Catalog:
        """The job's metrics as read so far. `load` gives the points that have been stored."""

        def load_all(segment: int, position: int) -> Iterator[Stored]:
            unsaved = self.changes.added.get(segment, [])
            if not unsaved or unsaved[0].start > position:
                yield from load(segment, position)
            yield from (each for each in unsaved if each.stop > position)

        states = [self._sources[key] for key in sorted(self._sources, key=sources.natural_order)]
        job = Job(self.settings, self._arguments, self._restarts, load_all)
        catalog = naming.catalog(states, job)
        catalog.notices[:0] = [
            *self._notices,
            *(each for state in states for each in state.notices),
        ]
        catalog.passed_over.extend(self._passed_over)
        return catalog


def _outlives_its_file(
    state: SourceState, job: JobFiles, settings: ReadingSettings, had_ended: bool
) -> bool:
    """Whether to keep the points of a source that is no longer among the job's inputs."""
    if state.kind is SourceKind.KEPT:
        return not all(map(job.has, state.read_with))
    if state.kind.is_log:
        return state.kind is SourceKind.OUTPUT or bool(settings.patterns)
    if not job.are_outputs_known:
        return True
    if job.outputs is None or job.has(state.name):
        return False
    # While the job runs, a file that vanishes from its folder has been renamed or abandoned.
    return had_ended or not os.path.exists(job.outputs)


def _losses(job: JobFiles) -> list[Notice]:
    if job.ending is Ending.NOT_YET or job.outputs is None or os.path.exists(job.outputs):
        return []
    message = "Its outputs were removed before they were read, so metrics in files may be missing."
    return [Notice(NoticeKind.GONE, message)]


def _read_with(input: Input) -> list[object]:
    source = input.source
    # A document that does not parse is reported only once the job has ended.
    is_final = input.format.growth is Growth.REPLACED and source.ending is not Ending.NOT_YET
    return [VERSION, list(source.patterns), source.is_requested, input.inherited_bytes, is_final]


def _skip_inherited(input: Input, cursor: Cursor) -> None:
    """The project's or the parent's rows are read, for the sake of a header, and thrown away."""
    if input.parents_copies and input.format.growth is Growth.QUERIED:
        inherited.skip_parents_rows(input.format, input.source, input.parents_copies[0], cursor)
    if input.inherited_bytes and input.format.growth is Growth.APPENDED:
        start = input.source._replace(end=input.inherited_bytes, ending=Ending.CLEAN)
        while input.format.read(start, cursor, Batch()):
            pass


def _own_series(input: Input, batch: Batch) -> list[Found]:
    found = batch.found()
    if not input.parents_copies or input.format.growth is not Growth.REPLACED:
        return found
    return inherited.without_parents_points(found, input.format, input.source, input.parents_copies)


def _fingerprint(input: Input, cursor: Cursor) -> list[int]:
    """Changes if the bytes that were read do. A large file is only sampled. Raises OSError."""
    only_grows = input.format.kind.is_log and not input.has_other_copies
    if input.format.growth is Growth.QUERIED or only_grows:
        return []
    size = input.source.end if input.format.growth is Growth.REPLACED else cursor.offset
    stride = max(_WINDOW, size // _FINGERPRINT_WINDOWS)
    checksum = 0
    with open(input.source.path, "rb") as file:
        for start in [*range(0, size, stride), max(0, size - _WINDOW)]:
            file.seek(start)
            checksum = zlib.crc32(file.read(min(_WINDOW, size - start)), checksum)
        is_sampled_document = input.format.growth is Growth.REPLACED and stride > _WINDOW
        return [size, checksum, os.fstat(file.fileno()).st_mtime_ns if is_sampled_document else 0]


def _tidied(series: Series) -> Series:
    name, prefix, folder, label = (sources.printable(text)[:_LONGEST_NAME] for text in series[:4])
    return series._replace(name=name, prefix=prefix, folder=folder, label=label)


def _is_numbered(series: Series) -> bool:
    return (
        re.search(r"\d\d", series.name + series.prefix + series.folder + series.label) is not None
    )


def _too_many_names(state: SourceState, series: Series) -> str:
    which = "names with numbers in them" if _is_numbered(series) else "names"
    source = "Its output" if state.kind.is_log else state.name
    return f"{source} is over the limit of {MOST_NAMES:,} {which}. The rest were left out."
