"""Decides which host gets which job of a sweep. Nothing here reads or changes anything."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# A job that waits for a GPU wherever it goes would otherwise be moved for ever.
MAX_MOVES = 4


@dataclass(frozen=True)
class Load:
    """One host's share of a sweep."""

    capacity: int | None  # How many jobs it runs at once. None means all.
    in_flight: int
    queued: int
    movable: Sequence[int]  # The ids of the queued jobs that another host could run, oldest first.
    is_blocked: bool  # Its queue waits for something other than a slot, such as a free GPU.

    @property
    def free_slots(self) -> int:
        """Negative if it has more jobs than it can run at once."""
        return (self.capacity or self.in_flight + self.queued) - self.in_flight - self.queued

    @property
    def surplus(self) -> list[int]:
        """The jobs that it cannot start now, and that it would start last."""
        count = self.queued if self.is_blocked else max(0, -self.free_slots)
        return list(self.movable[::-1][:count])


@dataclass(frozen=True)
class Move:
    source: int  # Both are positions in the list of loads.
    target: int
    job_ids: list[int]


def deal(capacities: Sequence[int | None]) -> Iterator[int]:
    """The position of the host for each job in turn, in proportion to the hosts' capacities.

    The sweep's first jobs are spread over all of the hosts, so that they also start first.
    """
    weights = [capacity or 1 for capacity in capacities]
    # Each entry has the round in which a host's next job would start, and how many jobs it has.
    turns = [(0, 0, position) for position in range(len(weights))]
    while True:
        _, count, position = turns[0]
        yield position
        heapq.heapreplace(turns, ((count + 1) // weights[position], count + 1, position))


def moves(loads: Sequence[Load]) -> list[Move]:
    """Fill the free slots of idle hosts, each from the host with the longest wait."""
    surpluses = [load.surplus for load in loads]
    planned = []
    for target, load in enumerate(loads):
        wanted = 0 if load.is_blocked else load.free_slots
        while wanted > 0 and any(surpluses):
            source = max(
                range(len(loads)),
                key=lambda index: len(surpluses[index]) / (loads[index].capacity or 1),
            )
            taken, surpluses[source] = surpluses[source][:wanted], surpluses[source][wanted:]
            planned.append(Move(source, target, sorted(taken)))
            wanted -= len(taken)
    return planned
