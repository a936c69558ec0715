"""`Job`, and the functions that choose jobs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caliban.api import _html
from caliban.api._calls import as_list, client_for_call
from caliban.client import Client
from caliban.client.values import JobQuery, Selection
from caliban.errors import UsageError
from caliban.results import job_columns
from caliban.results.description import number
from caliban.text import phrases

_MAX_METRICS_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Job:
    """One job. Its attributes are as of when it was looked up, and its methods look afresh."""

    id: int
    xgroup: str
    status: str
    reason: str | None
    params: dict[str, Any] = field(hash=False)  # All of them, as `all_params` of `--json`.
    metrics: dict[str, float] = field(hash=False)  # As `results` shows them.
    tags: tuple[str, ...]
    note: str | None
    parent: int | None
    duration: float | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None
    user: str
    host: str | None  # The machine that supervised it.

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.xgroup!r}: {self.status}>"

    def log(self) -> str:
        """What it has printed so far."""
        with client_for_call() as (client, notices):
            log = client.files.log(self.id)
            if log.problem:
                notices.append(log.problem)
            return log.path.read_bytes().decode(errors="replace") if log.path.exists() else ""

    def outputs(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """The folder that has the files which it wrote.

        With `folder`, they are copied there. That is needed if they are not on this machine.
        """
        with client_for_call() as (client, _):
            own_folder = client.jobs.get(self.id).output_dir
            if folder is None and own_folder:
                return own_folder
            if folder is None:
                raise UsageError(f"The outputs of job {self.id} are elsewhere. Give a folder.")
            target = Path(folder).absolute()
            client.files.fetch(self.id, target, dry_run=False, confirm_replace=_refuse_to_replace)
            return target

    def tag(self, name: str) -> None:
        with client_for_call() as (client, _):
            client.labels.tag(self._select_to_change(client), name)

    def untag(self, name: str) -> None:
        with client_for_call() as (client, _):
            client.labels.untag(self._select_to_change(client), name)

    def set_note(self, text: str) -> None:
        """Empty text removes the note."""
        with client_for_call() as (client, _):
            client.labels.note(self._select_to_change(client), text)

    def _select_to_change(self, client: Client) -> Selection:
        return client.jobs.select(JobQuery(ids=[self.id]), to_change=True)

    def _repr_html_(self) -> str:
        rows: list[tuple[str, object]] = [("job", self.id), ("xgroup", self.xgroup)]
        for name in ("status", "reason", "note", "parent", *job_columns.QUANTITIES):
            rows.append((name, job_columns.as_text(name, getattr(self, name))))
        rows.append(("tags", ", ".join(self.tags)))
        rows = [(name, value) for name, value in rows if value != ""]
        rows += [*self.params.items(), *((k, number(v)) for k, v in self.metrics.items())]
        return _html.table([], rows)


class JobList(list[Job]):
    """A list that Jupyter shows as a table."""

    def _repr_html_(self) -> str:
        shown = self[: _html.MAX_ROWS]
        names = dict.fromkeys(name for job in shown for name in job.params)
        params = [n for n in names if len({repr(job.params.get(n)) for job in shown}) > 1]
        metrics = list({name: None for job in shown for name in job.metrics})[:_MAX_METRICS_SHOWN]
        rows = (
            [
                job.id,
                job.status,
                *(job.params.get(name, "-") for name in params),
                *(number(job.metrics.get(name)) for name in metrics),
                ", ".join(job.tags),
            ]
            for job in shown
        )
        caption = f"The first {len(shown)} of {len(self):,}." if len(shown) < len(self) else ""
        return _html.table(["job", "status", *params, *metrics, "tags"], rows, caption)


def jobs(*selectors: int | str, where: str | Sequence[str] = ()) -> list[Job]:
    """The jobs that these ids and selectors stand for, in that order. `best:3` is best first."""
    if not selectors:
        raise UsageError('Name some jobs, as in jobs("tune/best:3") or jobs("tag:paper").')
    with client_for_call() as (client, _):
        query = JobQuery.from_words(list(map(str, selectors)), where=as_list(where))
        return look_up(client, client.jobs.ids_in_order(query))


def job(selector: int | str) -> Job:
    """The one job that an id or a selector stands for."""
    with client_for_call() as (client, _):
        query = JobQuery.from_words([str(selector)])
        return look_up(client, [client.jobs.select_one(query)])[0]


def look_up(client: Client, ids: Sequence[int]) -> JobList:
    selection = Selection(ids=sorted(ids))
    report = client.results.refresh(selection)
    table = client.results.table(selection)
    rows = {row.id: row for row in table.jobs}
    found = {}
    for each in client.jobs.iterate(selection, report):
        values = table.values(rows[each.id])
        found[each.id] = Job(
            id=each.id,
            xgroup=each.xgroup,
            status=str(each.status),
            reason=each.reason,
            params=dict(each.parameters.values),
            metrics={name: values[name] for name in table.metrics if name in values},
            tags=tuple(each.tags),
            note=each.note,
            parent=each.parent,
            user=each.user,
            host=each.host,
            **each.cost._asdict(),
        )
    return JobList(found[job_id] for job_id in ids if job_id in found)


def _refuse_to_replace(paths: list[str]) -> None:
    raise UsageError(f"That would replace {phrases.listed(paths)}. Choose another folder.")
