"""`Group`, and the list of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from caliban.api import _html
from caliban.api._calls import as_list, client_for_call
from caliban.api._jobs import Job, look_up
from caliban.client import Client
from caliban.client.values import JobQuery, Selection
from caliban.config.ranking import RankingConfig
from caliban.errors import CalibanError, UsageError
from caliban.results import description, parameters, sheet
from caliban.results.table import Table
from caliban.text import phrases

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_METRICS_SHOWN = 8


class Group:
    """One of your experiment groups, by its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Group({self.name!r})"

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for its jobs to end, and return whether all of them succeeded.

        Raises TimeoutError after `timeout` seconds, and leaves them running.
        """
        with client_for_call() as (client, _):
            progress = client.jobs.watch(self._select(client)).wait(timeout)
            if timeout is None:
                client.uploads.finish(self._select(client))
        if progress.unfinished and progress.is_paused:
            raise CalibanError(f"The queue of {self.name} is paused. Run: caliban resume")
        if progress.unfinished:
            raise TimeoutError(f"{progress.unfinished} jobs of {self.name} have not ended")
        return progress.all_succeeded

    def stop(self) -> None:
        """Stop its jobs, and return once they have ended."""
        with client_for_call() as (client, _):
            client.jobs.request_stop(self._select(client))
        self.wait()

    def jobs(self, where: str | Sequence[str] = ()) -> list[Job]:
        """The newest attempt at each of its experiments, best first."""
        with client_for_call() as (client, _):
            jobs = self._select(client)
            client.results.refresh(jobs)
            table = client.results.table(jobs, where=as_list(where))
            return look_up(client, [job.id for job in table.in_ranking_order()])

    def best(self) -> Job:
        """Its top successful job. Raises UsageError if `results` would name no winner."""
        with client_for_call() as (client, _):
            query = JobQuery(selectors=["best"], xgroups=[self.name])
            return look_up(client, client.jobs.ids_in_order(query)[:1])[0]

    @property
    def note(self) -> str | None:
        with client_for_call() as (client, _):
            records = client.jobs.groups(self._select(client), last=1)
        return records[0].note if records else None

    def set_note(self, text: str) -> None:
        """Empty text removes the note."""
        with client_for_call() as (client, _):
            client.labels.note_groups(self._select(client), text)

    def results(
        self,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        best: bool = False,
        at_best: str | None = None,
        last: int | None = None,
        where: Sequence[str] = (),
        mean_over: str | Sequence[str] = (),
    ) -> "DataFrame":
        """A row for each job, best first, indexed by its id: `status`, parameters and metrics.

        With `mean_over`, a row for each setting of the other parameters, with `n`, `failed`, and
        each metric's mean and deviation.
        """
        if last is not None and last < 1:
            raise UsageError("last must be a whole number, 1 or more.")
        ranking = RankingConfig(
            minimize=minimize,
            maximize=maximize,
            best=best,
            at_best=at_best,
            last=last,
            mean_over=tuple(as_list(mean_over)),
        )
        with client_for_call() as (client, notices):
            jobs = self._select(client)
            client.results.refresh(jobs)
            table = client.results.table(jobs, ranking, as_list(where))
            if table.is_in_doubt:
                notices.append(description.describe(table))
            notices += client.results.warnings(jobs, table)
            return _settings_frame(table) if mean_over and table.mean_over else _jobs_frame(table)

    def curves(self, *names: str) -> "DataFrame":
        """A row for each point of these metrics, or of all: `id`, `metric`, `step` and `value`."""
        columns: dict[str, list[Any]] = {"id": [], "metric": [], "step": [], "value": []}
        with client_for_call() as (client, _):
            jobs = self._select(client)
            client.results.refresh(jobs)
            table = client.results.table(jobs)
            for name in [table.require_metric(name) for name in names] or table.metrics:
                for job in table.jobs:
                    points = client.results.curve(job, name)
                    columns["id"] += [job.id] * len(points.steps)
                    columns["metric"] += [name] * len(points.steps)
                    columns["step"] += points.steps
                    columns["value"] += points.values
        return _data_frame(columns)

    def _repr_html_(self) -> str:
        with client_for_call() as (client, _):
            jobs = self._select(client)
            client.results.refresh(jobs)
            table = client.results.table(jobs)
            usual = sheet.usual_headings(table, table.metrics[:_MAX_METRICS_SHOWN])
            columns = sheet.of_table(table, list(dict.fromkeys([sheet.ID, *usual])), _html.MAX_ROWS)
            summary = f"{self.name}: {phrases.counts(client.jobs.counts(jobs.newest()))}."
            caption = [summary, description.describe(table), *client.results.warnings(jobs, table)]
        headings = [column.heading for column in columns]
        return _html.table(headings, sheet.as_rows(columns), " ".join(caption))

    def _select(self, client: Client) -> Selection:
        return client.jobs.select(JobQuery(xgroups=[self.name]))


class _GroupList(list[Group]):
    """A list that Jupyter shows as a table."""

    def _repr_html_(self) -> str:
        with client_for_call() as (client, _):
            names = [group.name for group in self[-_html.MAX_ROWS :]]
            selection = client.jobs.select(JobQuery(xgroups=names))
            records = client.jobs.groups(selection, last=len(names)) if names else []
        rows = (
            [
                each.name,
                phrases.counts(each.counts),
                phrases.timestamp(each.created),
                each.note or "",
            ]
            for each in records
        )
        caption = f"The newest {len(names)} of {len(self):,}." if len(names) < len(self) else ""
        return _html.table(["group", "jobs", "created", "note"], rows, caption)


def groups() -> list[Group]:
    """Your groups, oldest first."""
    with client_for_call() as (client, _):
        return _GroupList(map(Group, dict.fromkeys(client.labels.group_names())))


def _jobs_frame(table: Table) -> "DataFrame":
    params = table.exported_params(table.jobs)
    rows = []
    ranked = table.in_ranking_order()
    for job in ranked:
        row: dict[str, Any] = {"status": str(job.status)}
        values = {parameters.SCRIPT: job.parameters.script, **job.parameters.values}
        row |= {table.param_column(name): values[name] for name in params if name in values}
        row |= {table.metric_column(name): value for name, value in table.values(job).items()}
        rows.append(row)
    return _data_frame(rows, index=[job.id for job in ranked]).rename_axis("id")


def _settings_frame(table: Table) -> "DataFrame":
    params = [name for name in table.exported_params(table.jobs) if name not in table.mean_over]
    rows = []
    for setting in table.settings:
        values = {parameters.SCRIPT: setting.parameters.script, **setting.parameters.values}
        row = {table.param_column(name): values[name] for name in params if name in values}
        row |= {"n": len(setting.succeeded), "failed": setting.failed_count}
        for name in table.metrics:
            mean, std = setting.spread(name) or (None, None)
            row |= {
                f"{table.metric_column(name)}_mean": mean,
                f"{table.metric_column(name)}_std": std,
            }
        rows.append(row)
    return _data_frame(rows)


def _data_frame(data: Any, index: list[int] | None = None) -> "DataFrame":
    try:
        import pandas
    except ImportError:
        raise UsageError("This needs pandas. Install Caliban with its extra `pandas`.") from None
    return pandas.DataFrame(data, index=index)
