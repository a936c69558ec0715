"""The rankings in a report: the default one, and others by each metric and each grouping."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.ranking import RankingConfig
from caliban.config.ranking_options import NO_MEAN
from caliban.dashboard.report.part import Part
from caliban.dashboard.views import table
from caliban.dashboard.views.table import TableView

_MAX_RANKINGS = 300
_MAX_RANKED_CELLS = 250_000  # In all rankings together, which bounds the time that they take.
_MAX_PARAMS_IN_ALL_COMBINATIONS = 4


def build(client: Client, jobs: Selection, where: Sequence[str]) -> tuple[list[TableView], bool]:
    """The views, with the default one first, and whether there was room for all that could be."""
    default = table.build(client, jobs, RankingConfig(), where, version="default")
    cells = sum(len(row["cells"]) for row in default.rows.values())
    rankings = _other_rankings(default)
    room = min(_MAX_RANKINGS, _MAX_RANKED_CELLS // max(cells, 1))
    others = [
        table.build(client, jobs, ranking, where, version=str(number))
        for number, ranking in enumerate(islice(rankings, room))
    ]
    return [default, *others], next(rankings, None) is None


def part(views: Sequence[TableView], has_all_rankings: bool) -> Part:
    default, *others = views
    omissions = [
        "Filters that compare numbers, and rankings by best or averaged values. These need "
        "caliban dashboard. Dragging on the parallel coordinates does filter."
    ]
    if not has_all_rankings or len(default.about["groupable"]) > _MAX_PARAMS_IN_ALL_COMBINATIONS:
        omissions.append("Some of the ways to rank and group the jobs.")
    return Part({"tables": [default.to_json(), *(v.to_json(default) for v in others)]}, omissions)


def _other_rankings(default: TableView) -> Iterator[RankingConfig]:
    """The likeliest to be wanted come first."""
    objectives = [
        {direction: column["name"]}
        for column in default.about["columns"]
        if column["kind"] == "metric"
        for direction in ("maximize", "minimize")
    ]
    groupings = _groupings(default.about["groupable"])
    if default.about["mean_over"]:
        groupings.insert(0, (NO_MEAN,))
    for mean_over in groupings:
        yield RankingConfig(mean_over=mean_over)
    for mean_over in [(), *groupings]:
        for objective in objectives:
            yield RankingConfig.parse({**objective, "mean_over": mean_over})


def _groupings(params: Sequence[str]) -> list[tuple[str, ...]]:
    """Values of `mean_over`. With many parameters, only "over this one" and "by this one"."""
    sizes: Sequence[int] = range(1, len(params) + 1)
    if len(params) > _MAX_PARAMS_IN_ALL_COMBINATIONS:
        sizes = (1, len(params) - 1)
    return [names for size in sizes for names in combinations(params, size)]
