"""Launch a sweep, wait for it, and read its results, from Python. See docs/python.md."""

import json
import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caliban.client import Client
from caliban.client import options as client_options
from caliban.client.planning import RunRequest
from caliban.client.values import JobQuery, Selection
from caliban.config.documents.text import Source
from caliban.config.flags import SHORTENABLE_RUN_FLAGS, FlagParser
from caliban.config.launch_options import PROFILE
from caliban.config.options import Option
from caliban.config.ranking import RankingConfig
from caliban.errors import CalibanError, UsageError
from caliban.results import description, parameters

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["CalibanError", "Group", "UsageError", "run"]

# These flags of `caliban run` are about printing. Here `json` is ignored, and `dry_run` refused.
_COMMAND_LINE_FLAGS = (Option("json", ""), Option("dry_run", ""))
_FOR_THE_COMMAND_LINE = "dry_run and export are for the command line. Use caliban run."


def run(
    module: str,
    sweep: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    args: Sequence[object] = (),
    *,
    project: str | os.PathLike[str] = ".",
    **flags: object,
) -> "Group":
    """Start a sweep as `caliban run --detach` would in `project`, with any of its `flags`.

    Raises UsageError for bad input, and then nothing is recorded. Notices become warnings.
    """
    if isinstance(args, str):
        raise UsageError(f"args must be a list, such as {args.split()!r}.")
    folder = Path(project).resolve()
    if not folder.is_dir():
        raise UsageError(f"The project {folder} is not a folder. Check the path.")
    values = _parse_flags(flags, folder)
    if values.get("dry_run") or values.get("export"):
        raise UsageError(_FOR_THE_COMMAND_LINE)
    request = RunRequest(
        project=folder,
        module=os.fspath(module),
        script_args=[str(arg) for arg in args],
        flags={"detach": True, **values},
        profile=values.get("profile"),
        sweep=None if sweep is None else Source("sweep", json.dumps(sweep, default=_as_json)),
    )
    with _client() as (client, notices):
        plan = client.planner.plan_run(request)
        if plan.export_path:  # A setting or a profile asks for files, and for no submission.
            raise UsageError(_FOR_THE_COMMAND_LINE)
        if plan.point_count == 0:
            if "xgroup" not in values:
                raise UsageError("The sweep has no points. Is one of its lists empty?")
            notices.append("Nothing was run, since the sweep has no points.")
            return Group(plan.xgroup)
        if plan.file_warning:
            notices.append(plan.file_warning)
        with client.launcher.prepare([plan]) as (prepared,):
            result = client.launcher.start(prepared)
        if result.hand_over_error:
            raise CalibanError(result.hand_over_error)
        launch = result.launch
    return Group(launch.xgroup if launch else plan.xgroup)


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
        with _client() as (client, _):
            progress = client.jobs.watch(self._select(client)).wait(timeout)
        if progress.unfinished and progress.is_paused:
            raise CalibanError(f"The queue of {self.name} is paused. Run: caliban resume")
        if progress.unfinished:
            raise TimeoutError(f"{progress.unfinished} jobs of {self.name} have not ended")
        return progress.all_succeeded

    def stop(self) -> None:
        """Stop its jobs, and return once they have ended."""
        with _client() as (client, _):
            client.jobs.request_stop(self._select(client))
        self.wait()

    def results(
        self,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        best: bool = False,
        at_best: str | None = None,
        last: int | None = None,
        where: Sequence[str] = (),
    ) -> "DataFrame":
        """A row for each job, best first, indexed by its id: `status`, parameters and metrics."""
        if last is not None and last < 1:
            raise UsageError("last must be a whole number, 1 or more.")
        ranking = RankingConfig(
            minimize=minimize, maximize=maximize, best=best, at_best=at_best, last=last
        )
        conditions = [where] if isinstance(where, str) else where
        with _client() as (client, notices):
            jobs = self._select(client)
            client.results.refresh(jobs)
            table = client.results.table(jobs, ranking, conditions)
            if table.is_in_doubt:
                notices.append(description.describe(table))
            notices += client.results.warnings(jobs, table)
            params = table.exported_params(table.jobs)
            rows = []
            ranked = table.in_ranking_order()
            for job in ranked:
                row: dict[str, Any] = {"status": str(job.status)}
                values = {parameters.SCRIPT: job.parameters.script, **job.parameters.values}
                row |= {table.param_column(name): values[name] for name in params if name in values}
                row |= {table.metric_column(name): v for name, v in table.values(job).items()}
                rows.append(row)
        return _data_frame(rows, index=[job.id for job in ranked]).rename_axis("id")

    def curves(self, *names: str) -> "DataFrame":
        """A row for each point of these metrics, or of all: `id`, `metric`, `step` and `value`."""
        columns: dict[str, list[Any]] = {"id": [], "metric": [], "step": [], "value": []}
        with _client() as (client, _):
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

    def _select(self, client: Client) -> Selection:
        return client.jobs.select(JobQuery(xgroups=[self.name]))


@contextmanager
def _client() -> Iterator[tuple[Client, list[str]]]:
    """A client for one call, and the list of its notices, which become warnings at the end.

    They wait until then because a warning can be set to raise, which must not cut a launch in half.
    """
    notices: list[str] = []
    try:
        with Client(notify=notices.append) as client:
            yield client, notices
    except OSError as error:  # Such as a full disk.
        raise CalibanError(str(error)) from error
    finally:
        for notice in notices:
            # The levels are this function, contextlib, the public function, and its caller.
            warnings.warn(notice, stacklevel=4)


def _parse_flags(keywords: Mapping[str, object], project: Path) -> dict[str, Any]:
    """Keyword arguments are checked by the same rules as flags. A list is a repeated flag."""
    words: deque[str] = deque()
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        words.extend(f"--{name}={item}" for item in items if item is not None)
    declared = [*client_options.of_run(), PROFILE, *_COMMAND_LINE_FLAGS]
    hint = " The script's own flags go in `sweep` or `args`."
    parser = FlagParser("run", declared, project, SHORTENABLE_RUN_FLAGS.split(), hint=hint)
    while words:
        parser.take(words.popleft(), words)
    return parser.values


def _as_json(value: Any) -> Any:
    """Lets a sweep hold paths, ranges, sets, and NumPy's arrays and numbers."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise UsageError(f"A sweep cannot pass {value!r} to a script. Use text or a number.")


def _data_frame(data: Any, index: list[int] | None = None) -> "DataFrame":
    try:
        import pandas
    except ImportError:
        raise UsageError("This needs pandas. Install Caliban with its extra `pandas`.") from None
    return pandas.DataFrame(data, index=index)
