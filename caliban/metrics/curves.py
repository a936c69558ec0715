"""Joins the stored segments of series into the curve that users see, and summarises it.

Stored points never change. A curve is a recipe: which segments, how many points of each, and what
serves as the step. A job that resumes from a checkpoint abandons the points after it, and the
recipe then takes fewer points of the earlier segment.
"""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from caliban.metrics.points import MEAN, Chunk, Columns, Points
from caliban.metrics.series import Mark, Segment, SourceKind, Tally
from caliban.metrics.summary import StepKind, Summary, known

_POINTS_IN_A_CHUNK = 10_000


class Stored(NamedTuple):
    """Some of the points of one segment."""

    source: str
    restart: int
    start: int  # The position of the first of them within the segment.
    columns: Columns

    @property
    def stop(self) -> int:
        return self.start + len(self.columns.values)


@dataclass
class Changes:
    """What must be stored together with a reading's new state."""

    added: dict[int, list[Stored]] = field(default_factory=lambda: defaultdict(list))  # By segment.
    dropped: list[int] = field(default_factory=list)  # Segments whose points no longer count.
    size: int = 0  # The number of points in `added`.


# Takes a segment's id and a position. Yields its points in order, from the chunk that has it.
Loader = Callable[[int, int], Iterator[Stored]]


class Part(NamedTuple):
    """One source's share of a curve."""

    kind: SourceKind
    source: str
    source_number: int  # The logs of all attempts have one name, but each has its own number.
    tally: Tally | None  # None if it only purges.
    purge_step: float | None = None  # It disowns what earlier sources have from this step on.


class Axis(NamedTuple):
    """Turns the counters that a job reported into the steps that users see."""

    kind: StepKind
    steps_per_epoch: float = 0
    first_epoch: float = 0

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> "Axis":
        """The step is the best counter that moves: the series' own, the epoch, or the last step
        that another line printed.
        """
        with_steps = [tally for tally in tallies if has_steps(tally)]
        lowest = min((tally.lowest_step for tally in with_steps), default=math.nan)
        highest = max((tally.highest_step for tally in with_steps), default=math.nan)
        marks = [mark for t in tallies for s in t.segments for mark in (s.first, s.last)]
        epochs = {mark.epoch for mark in marks if not math.isnan(mark.epoch)}
        has_own_steps = any(tally.evidence.counter for tally in with_steps)

        if len(epochs) > 1 and not (has_own_steps and lowest < highest):
            return cls(StepKind.EPOCH)
        if epochs and any(tally.steps_restart_each_epoch for tally in with_steps):
            # A script may print an epoch's number only when it ends.
            first_epoch = min(epochs) - 1 if math.isnan(marks[0].epoch) else min(epochs)
            return cls(StepKind.STEP_IN_EPOCH, highest + 1 if lowest == 0 else highest, first_epoch)
        if lowest == highest == 0 and not epochs and sum(tally.size for tally in tallies) > 1:
            return cls(StepKind.POSITION)  # MLflow gives step 0 to every point that has none.
        if has_own_steps or lowest < highest:
            return cls(StepKind.STEP)
        if epochs:
            return cls(StepKind.EPOCH)
        return cls(StepKind.STEP if with_steps else StepKind.POSITION)

    def step(self, step: float, epoch: float) -> float:
        """NaN if the point has no counter of this kind."""
        if self.kind is StepKind.POSITION:
            return math.nan
        if self.kind is StepKind.EPOCH:
            return epoch
        if self.kind is StepKind.STEP_IN_EPOCH and not math.isnan(epoch):
            return step + (epoch - self.first_epoch) * self.steps_per_epoch
        return step

    def step_at(self, mark: Mark) -> float:
        return self.step(mark.step, mark.epoch)

    def steps(self, columns: Columns) -> Sequence[float] | None:
        """None if these points have no counter of this kind. A segment has it always or never."""
        if math.isnan(self.step_at(Mark.at(columns, 0, 0))):
            return None
        if self.kind is StepKind.EPOCH:
            return columns.epochs
        if self.kind is StepKind.STEP_IN_EPOCH and columns.steps and columns.epochs:
            return list(map(self.step, columns.steps, columns.epochs))
        return columns.steps


def has_steps(tally: Tally) -> bool:
    if tally.series.guessed_counter and (tally.is_guess_refuted or tally.size == 1):
        return False
    return math.isfinite(tally.lowest_step)


class Piece(NamedTuple):
    """The first `size` points of a segment."""

    segment: int
    size: int
    # The step of points that have no counter: the last one before them, or 0.
    default_step: float


class Track(NamedTuple):
    """One run's curve. A recipe has one track, or one for each run that it is a mean of."""

    axis: Axis
    pieces: list[Piece]

    @classmethod
    def decode(cls, stored: Sequence[Any]) -> "Track":
        (kind, *scale), pieces = stored
        return cls(Axis(StepKind(kind), *scale), [Piece(*piece) for piece in pieces])


class Curve(NamedTuple):
    summary: Summary
    first_value: float
    # How often its steps go back without a restart that would explain it.
    unexplained_setbacks: int = 0


def join(parts: Sequence[Part], was_restarted: bool, load: Loader) -> Curve | None:
    """One curve from series that follow one another. None if all of their points were abandoned."""
    tallies = [part.tally for part in parts if part.tally]
    axis = Axis.of(tallies)
    segments, cutoffs, setbacks = _cutoffs(parts, axis, was_restarted)
    kept = [
        _before(cutoff, each, axis, load) for each, cutoff in zip(segments, cutoffs, strict=True)
    ]
    remaining = [segment for segment in kept if segment]
    if not remaining:
        return None

    pieces: list[Piece] = []
    marks: list[
        tuple[Mark | None, ...]
    ] = []  # Each segment's low, high and last, with their steps.
    size, default_step = 0, 0.0
    for segment in remaining:
        pieces.append(Piece(segment.id, segment.size, default_step))
        its_marks = (segment.low, segment.high, segment.last)
        marks.append(tuple(_on_axis(mark, axis, size, default_step) for mark in its_marks))
        size += segment.size
        if not math.isnan(axis.step_at(segment.last)):
            default_step = axis.step_at(segment.last)
    lows, highs, lasts = ([mark for mark in column if mark] for column in zip(*marks, strict=True))
    low = min(lows, key=lambda mark: mark.value, default=None)
    high = max(highs, key=lambda mark: mark.value, default=None)
    summary = _summary(parts[-1].kind.value, size, lasts[-1], low, high, axis.kind)
    recipe = [Track(axis, pieces)]
    return Curve(summary._replace(recipe=recipe), remaining[0].first.value, setbacks)


class _Cutoffs(NamedTuple):
    segments: list[Segment]
    steps: list[float]  # For each segment, the step from which its points were abandoned.
    unexplained_setbacks: int


def _cutoffs(parts: Sequence[Part], axis: Axis, was_restarted: bool) -> _Cutoffs:
    segments: list[Segment] = []
    cutoffs: list[float] = []
    first_step = last_step = math.nan
    last_run: object = None
    setbacks = 0
    for part in parts:
        if part.purge_step is not None:
            cutoffs = [min(cutoff, part.purge_step) for cutoff in cutoffs]
            last_step = math.nan
        if part.tally is None:
            continue
        for segment in part.tally.segments:
            step = axis.step_at(segment.first)
            is_new_run = (part.source_number, segment.restart) != last_run
            if step < last_step or (step == last_step and is_new_run):
                # A log has a line wherever its job restarted. A file has none, but steps that go
                # back only part of the way mean that a checkpoint was loaded.
                is_resumed = is_new_run if part.kind.is_log else was_restarted or step > first_step
                if is_resumed and not part.tally.is_unordered and part.kind is not SourceKind.KEPT:
                    cutoffs = [min(cutoff, step) for cutoff in cutoffs]
                elif step <= first_step < last_step:
                    setbacks += 1
            if not math.isnan(step):
                first_step = step if math.isnan(first_step) else first_step
                last_step, last_run = (
                    axis.step_at(segment.last),
                    (part.source_number, segment.restart),
                )
            segments.append(segment)
            cutoffs.append(math.inf)
    return _Cutoffs(segments, cutoffs, setbacks)


def _before(cutoff: float, segment: Segment, axis: Axis, load: Loader) -> Segment | None:
    """The part of a segment that comes before this step."""
    if not axis.step_at(segment.last) >= cutoff:
        return segment
    if axis.step_at(segment.first) >= cutoff:
        return None
    kept = Segment(segment.id, segment.restart, size=0, first=segment.first, last=segment.first)
    for stored in load(segment.id, 0):
        steps = axis.steps(stored.columns) or ()
        count = next((index for index, step in enumerate(steps) if step >= cutoff), len(steps))
        if count:
            kept.extend(stored.columns.between(0, count))
        if count < len(steps):
            break
    return kept


def _on_axis(mark: Mark | None, axis: Axis, offset: int, default_step: float) -> Mark | None:
    """The mark with the step that users see. `offset` points come before its segment."""
    if mark is None:
        return None
    if axis.kind is StepKind.POSITION:
        return mark._replace(step=float(offset + mark.position))
    step = axis.step_at(mark)
    return mark._replace(step=default_step if math.isnan(step) else step)


def _summary(
    kind: str, size: int, last: Mark, low: Mark | None, high: Mark | None, step_kind: StepKind
) -> Summary:
    return Summary(
        kind=kind,
        size=size,
        last=last.value,
        low=low.value if low else math.nan,
        high=high.value if high else math.nan,
        last_step=last.step,
        last_epoch=known(last.epoch),
        low_step=low.step if low else None,
        high_step=high.step if high else None,
        step_kind=step_kind,
    )


def mean(curves: Sequence[Curve], load: Loader) -> Curve | None:
    """At each step, the mean of each curve's latest value. So its last is the mean of their lasts.

    None if the points have been deleted meanwhile.
    """
    recipe = [track for curve in curves for track in curve.summary.recipe]
    total: Segment | None = None
    for chunk in _mean_chunks([Track.decode(track) for track in recipe], load):
        columns = Columns(chunk.points.values, chunk.points.steps, chunk.epochs)
        total = total or Segment.starting(0, 0, columns)
        total.extend(columns)
    if total is None:
        return None
    example = curves[0].summary
    summary = _summary(
        example.kind, total.size, total.last, total.low, total.high, example.step_kind
    )
    return Curve(summary._replace(recipe=recipe), total.first.value)


def chunks(summary: Summary, load: Loader, skip: int = 0) -> Iterator[Chunk]:
    """A metric's points in order, after the first `skip` of them."""
    tracks = [Track.decode(track) for track in summary.recipe]
    if len(tracks) == 1:
        return _track_chunks(tracks[0], load, skip)
    return _mean_chunks(tracks, load, skip)


def has_only_grown(earlier: Summary, later: Summary) -> bool:
    """Whether the later curve starts with all the values of the earlier one."""
    if len(earlier.recipe) != 1 or len(later.recipe) != 1:
        return False
    old, new = (Track.decode(summary.recipe[0]).pieces for summary in (earlier, later))
    if len(new) < len(old) or new[: len(old) - 1] != old[:-1]:
        return False
    same_place = new[len(old) - 1]
    return same_place.segment == old[-1].segment and same_place.size >= old[-1].size


def _track_chunks(track: Track, load: Loader, skip: int = 0) -> Iterator[Chunk]:
    offset = 0  # The number of points before the piece.
    for piece in track.pieces:
        wanted = max(0, skip - offset)
        for stored in load(piece.segment, wanted):
            if max(wanted, stored.start) >= piece.size:
                break
            first = max(wanted, stored.start)
            columns = stored.columns.between(first - stored.start, piece.size - stored.start)
            size = len(columns.values)
            steps = track.axis.steps(columns)
            if track.axis.kind is StepKind.POSITION:
                steps = range(offset + first, offset + first + size)
            points = Points.of(steps or repeat(piece.default_step, size), columns.values)
            yield Chunk(
                stored.source, stored.restart, points, columns.epochs, columns.times, piece.segment
            )
        offset += piece.size


class _Point(NamedTuple):
    step: float
    track: int
    value: float
    epoch: float


def _mean_chunks(tracks: Sequence[Track], load: Loader, skip: int = 0) -> Iterator[Chunk]:
    means = islice(_means(tracks, load), skip, None)
    while some := list(islice(means, _POINTS_IN_A_CHUNK)):
        steps, _, values, epochs = zip(*some, strict=True)
        yield Chunk(MEAN, 0, Points.of(steps, values), array("d", epochs))


def _means(tracks: Sequence[Track], load: Loader) -> Iterator[_Point]:
    """It starts at the first step by which every track has a point."""
    merged = heapq.merge(
        *(_points(track, number, load) for number, track in enumerate(tracks)), key=itemgetter(0)
    )
    latest: dict[int, float] = {}
    for _, at_one_step in groupby(merged, key=itemgetter(0)):
        for point in at_one_step:
            latest[point.track] = point.value
        if len(latest) == len(tracks):
            yield point._replace(value=_average(list(latest.values())))


def _average(values: Sequence[float]) -> float:
    """Without the digits that rounding invents: the mean of 0.6, 0.6 and 0.9 is 0.7."""
    return float(f"{sum(value / len(values) for value in values):.15g}")


def _points(track: Track, number: int, load: Loader) -> Iterator[_Point]:
    for chunk in _track_chunks(track, load):
        epochs = chunk.epochs or repeat(math.nan)
        yield from map(_Point, chunk.points.steps, repeat(number), chunk.points.values, epochs)
