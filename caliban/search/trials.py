"""Chooses the next trial of a TPE search, from the results that its group has so far.

A trial is one value drawn from each distribution. It has one job for each point of the rest of the
sweep, such as one for each seed.
"""

from collections.abc import Sequence
from importlib import import_module

from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.metrics.objective import Objective
from caliban.states import FINAL
from caliban.store import metrics, queries
from caliban.store.history import Connection, History
from caliban.store.records import Selection
from caliban.sweep import serialization
from caliban.sweep.points import Point, Sweep
from caliban.sweep.templates import Template
from caliban.sync import ingestion
from caliban.sync.launches import Launches


def warm_up(history: History, xgroup: str) -> None:
    """Do the slow work that a first trial needs, so that no transaction has to wait for it."""
    import_module("caliban.search.tpe")
    with history.read() as connection:
        group = Selection(xgroups=queries.xgroup_ids(connection, home.user(), xgroup))
    ingestion.refresh(Launches(history), group.having(FINAL))


def next_trial(connection: Connection, config: LaunchConfig, xgroups: Sequence[int]) -> list[Point]:
    from caliban.search import tpe

    space, seed = config.search.space, config.search.seed
    objective = Objective.from_config(config.metrics)
    assert space and objective and seed is not None, "planning a TPE search ensures these"
    sweep = Sweep(
        serialization.decode(space["grids"]),
        space["style"],
        space["script_args"],
        trials=1,
        is_in_file=config.passing.is_sweep_in_file,
        templates=[Template.from_json(stored) for stored in space.get("templates", ())],
    )
    known = metrics.results(connection, Selection(xgroups=xgroups).newest())
    return tpe.next_trial(sweep, objective, known, seed)
