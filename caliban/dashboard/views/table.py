"""The table of `caliban results`, as the page shows it."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.documents.numbers import as_json
from caliban.config.ranking import RankingConfig
from caliban.dashboard.views import Json
from caliban.results import analysis, description, job_columns, parameters
from caliban.results.means import Setting
from caliban.results.parameters import HasParameters
from caliban.results.rows import Row
from caliban.results.table import Table
from caliban.states import JobStatus

_METRICS_SHOWN = 12  # At first. The user can choose others.
_MAX_FOLDER_MEANS = 3
_NUMBER_TYPES = (int, float)
_FACTS = [name for name in job_columns.NAMES if name != "status"]
_FACTS_SHOWN = ("tag", "note", "parent", "duration", "peak_memory", "gpu_memory")  # If any has one.


@dataclass(frozen=True)
class TableView:
    version: str
    rows: dict[str, Json]  # Of jobs and of settings, by key.
    order: list[str]
    about: Json  # All that is said of the table as a whole.

    def to_json(self, since: "TableView | None" = None) -> Json:
        """With `since`, the rows and the order are there only if they differ from that view's."""
        old_rows = since.rows if since else {}
        return {
            **self.about,
            "version": self.version,
            "since": since.version if since else None,
            "rows": [row for key, row in self.rows.items() if row != old_rows.get(key)],
            "order": None if since and since.order == self.order else self.order,
        }


def build(
    client: Client, jobs: Selection, ranking: RankingConfig, where: Sequence[str], version: str
) -> TableView:
    table = client.results.table(jobs, ranking, where)
    rows = {str(job.id): _job_row(table, job) for job in table.jobs}
    columns = list(_columns(table, rows))
    order = list(rows)
    if table.mean_over:
        settings = [_setting_row(table, setting) for setting in table.settings]
        rows.update((row["key"], row) for row in settings)
        order = [row["key"] for row in settings]
    counts = Counter(job.status for job in table.jobs)
    means_of_folders = description.folder_means(table, table.metrics[:_METRICS_SHOWN])
    about = {
        "ranked": len(table.trials() if table.mean_over else table.ranked()),
        "columns": columns,
        "counts": {str(status): counts[status] for status in JobStatus if counts[status]},
        "objective": table.objective._asdict() if table.objective else None,
        "follows_saved": table.follows_saved,
        "mean_over": table.mean_over,
        "groupable": [n for n in table.params if n not in (parameters.SCRIPT, parameters.ARGS)],
        "description": " ".join(
            [description.describe(table), *means_of_folders[:_MAX_FOLDER_MEANS]]
        ),
        "warnings": client.results.warnings(jobs, table),
        "importance": list(analysis.importance(table).items()),
        "improvements": _improvements(table),
    }
    return TableView(version, rows, order, about)


def _columns(table: Table, job_rows: dict[str, Json]) -> Iterator[Json]:
    """The objective comes first, so that it is in sight on the narrowest screen."""
    metrics = [
        {
            **_column("metric", name, table.metric_column(name), index < _METRICS_SHOWN),
            "higher_is_better": table.higher_is_better(name),
        }
        for index, name in enumerate(table.metrics)
    ]
    all_cells = [row["cells"] for row in job_rows.values()]
    present = set() if table.mean_over else set().union(*all_cells)
    facts = {
        name: _column("fact", name, name, is_shown=name in _FACTS_SHOWN)
        for name in _FACTS
        if name in present
    }
    yield from metrics[:1]
    for name in ("user", "xgroup"):
        if name in facts and len({cells.get(name) for cells in all_cells}) > 1:
            yield facts.pop(name) | {"is_shown_by_default": True}
    for name in sorted(table.params, key=table.mean_over.__contains__):
        yield _column("param", name, table.param_column(name), is_shown=True)
    yield from metrics[1:]
    yield from facts.values()


def _column(kind: str, name: str, title: str, is_shown: bool) -> Json:
    return {
        "id": name if kind == "fact" else f"{kind}.{name}",
        "name": name,
        "title": title,
        "kind": kind,
        "higher_is_better": None,
        "is_shown_by_default": is_shown,
    }


def _row_with_params(subject: HasParameters, names: Sequence[str]) -> Json:
    cells: Json = {}
    texts = {}
    for name in names:
        value = subject.parameters.values.get(name)
        if name in subject.parameters.values or parameters.spelling(subject, name):
            text = parameters.cell(subject, name)
            is_number = type(value) is int or (type(value) is float and math.isfinite(value))
            cells[f"param.{name}"] = value if is_number else text
            texts[f"param.{name}"] = text
    return {"label": parameters.label(subject, names), "cells": cells, "texts": texts}


def _job_row(table: Table, job: Row) -> Json:
    row = _row_with_params(job, table.params)
    cells, texts = row["cells"], row["texts"]
    for name, value in table.values(job).items():
        cells[f"metric.{name}"] = as_json(value)
    for name, fact in zip(job_columns.NAMES, job.facts.all_of(job.id) or (), strict=False):
        if isinstance(fact, _NUMBER_TYPES):
            cells[name], texts[name] = fact, job_columns.as_text(name, fact)
        elif fact:
            cells[name] = job_columns.as_text(name, fact)
    return row | {
        "key": str(job.id),
        "id": job.id,
        "status": str(job.status),
        "is_running": job.status is JobStatus.RUNNING,
        "setting": None,
        "revision": job.result.revision or 0,
    }


def _setting_row(table: Table, setting: Setting) -> Json:
    row = _row_with_params(setting, [n for n in table.params if n not in table.mean_over])
    row["cells"]["n"] = len(setting.succeeded)
    deviations = {}
    for name in table.metrics:
        spread = setting.spread(name)
        if spread:
            row["cells"][f"metric.{name}"] = as_json(spread.mean)
        if spread and spread.std is not None:
            deviations[f"metric.{name}"] = as_json(spread.std)
    identity = parameters.setting_key(setting).encode()
    return row | {
        "key": f"s{hashlib.sha256(identity).hexdigest()[:12]}",
        "id": min(job.id for job in setting.jobs),
        "status": None,
        "is_running": any(job.status is JobStatus.RUNNING for job in setting.jobs),
        "setting": {
            "jobs": [job.id for job in setting.jobs],
            "charted": sorted(job.id for job in setting.charted),
            "n": len(setting.succeeded),
            "failed": setting.failed_count,
            "deviations": deviations,
        },
        "revision": sum(job.result.revision or 0 for job in setting.charted),
    }


def _improvements(table: Table) -> list[tuple[int, float]]:
    """The job that completed each trial which beat all before it, and that trial's score."""
    if table.objective is None or table.mean_over:
        return []
    sign = -1 if table.objective.maximize else 1
    trials = (improvement.trial for improvement in analysis.improvements(table))
    return [(max(job.id for job in trial.jobs), sign * trial.cost) for trial in trials]
