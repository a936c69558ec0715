"""Ranks jobs. The command line, the dashboard and the Python API all show this one table."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from caliban.config.ranking import RankingConfig
from caliban.errors import UsageError, suggest
from caliban.metrics import summary as summaries
from caliban.metrics import vocabulary
from caliban.metrics.objective import Objective, choose_default, require, resolve
from caliban.metrics.summary import Summary
from caliban.results import job_columns, means, parameters
from caliban.results.filters import Condition
from caliban.results.means import Setting
from caliban.results.rows import Row
from caliban.results.values import AtBest, CurveReader, mean_of_last
from caliban.states import JobStatus


class ColumnKind(Enum):
    PARAMETER = "parameter"
    METRIC = "metric"
    JOB = "job"  # One of `job_columns.NAMES`.


class Column(NamedTuple):
    kind: ColumnKind
    name: str


class Trial(NamedTuple):
    """What competes for first place: one job, or several that are judged by their mean."""

    cost: float  # Lower is better.
    jobs: list[Row]  # Best first.

    @property
    def was_cut_short(self) -> bool:
        return any(job.status is JobStatus.STOPPED for job in self.jobs)


class Table:
    """Jobs with their parameters and metrics, filtered and ranked.

    The objective is the first of these that the jobs reported: the one in `requested`, the saved
    one, that of the newest launch which had one, and the default. If the default is in doubt,
    `objective` is None and `candidates` lists the choices.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        read_curve: CurveReader,
        requested: RankingConfig,
        saved: RankingConfig,
        where: Sequence[str] = (),
    ) -> None:
        """Raises UsageError if `requested` or `where` names something that no job has."""
        self._rows = rows
        self._read_curve = read_curve
        self._names = dict.fromkeys(name for row in rows for name in row.result.summaries or ())
        self._param_names = dict.fromkeys(name for row in rows for name in row.parameters.values)
        self._swept_names = {name for row in rows for name in row.result.params}
        self._cached_values: dict[tuple[int, str], float | None] = {}
        self._cached_costs: dict[int, float] = {}
        by_id = {row.launch.id: row.launch for row in rows if row.launch}
        self.launches = [by_id[launch_id] for launch_id in sorted(by_id)]
        self.is_search = any(launch.config.search.trials for launch in self.launches)
        self.is_filtered = bool(where)

        for name in (requested.minimize, requested.maximize, requested.at_best):
            if name:
                self.require_metric(name)
        self.config = requested.over(saved)
        self.follows_saved = self.config != requested.over(RankingConfig())
        self.is_default_objective = False
        self.mean_over = self._resolve_mean_over(strict=bool(requested.mean_over))
        self.unreported: list[str] = []  # Metrics that should have ranked the jobs, but none has.
        self.candidates: list[str] = []
        self._at_best = self._choose_selector(strict=requested.at_best is not None)
        self.objective = self._choose_objective()

        first = self.objective.metric if self.objective else None
        self.metrics = sorted(self._names, key=lambda n: (n != first, vocabulary.interest(n)))
        self.params = parameters.varying(rows)
        tests = [self._test(Condition.parse(condition)) for condition in where]
        kept = [row for row in rows if all(test(row) for test in tests)]
        self.jobs = sorted(kept, key=self._sort_key)  # Best first.

    # Names.

    def find_metric(self, name: str) -> str | None:
        """The metric that a name stands for, in any letter case or under another of its names."""
        resolved = resolve(name, self._names)
        if resolved in self._names:
            return resolved
        return self._aliases.get(resolve(name, self._aliases))

    def require_metric(self, name: str) -> str:
        if name not in self._names:
            name = name.removeprefix("metric.")
        return self.find_metric(name) or require(name, self._names)

    def has_column(self, heading: str) -> bool:
        """Whether a parameter or a metric has this very name."""
        return heading in self._param_names or heading in self._names

    def require_column(self, heading: str) -> Column:
        """The column with this heading, or one named as param.X or metric.X. Raises UsageError.

        A parameter or a metric comes before a job's own column of the same name.
        """
        columns = {name: Column(ColumnKind.JOB, name) for name in job_columns.NAMES}
        columns |= {self.metric_column(n): Column(ColumnKind.METRIC, n) for n in self._names}
        columns |= {
            self.param_column(name): Column(ColumnKind.PARAMETER, name)
            for name in self._param_names
        }
        headings = set(columns)
        columns |= {f"metric.{name}": Column(ColumnKind.METRIC, name) for name in self._names}
        columns |= {f"param.{n}": Column(ColumnKind.PARAMETER, n) for n in self._param_names}
        columns.setdefault("tags", Column(ColumnKind.JOB, "tag"))  # As `--json` has it.
        heading = resolve(heading, columns)
        if heading in columns:
            return columns[heading]
        metric = self.find_metric(heading)
        if metric:
            return Column(ColumnKind.METRIC, metric)
        known = headings - set(job_columns.NAMES) or headings
        advice = suggest(heading, job_columns.NAMES)
        if advice:
            raise UsageError(f"There is no parameter or metric {heading!r}.{advice}")
        return columns[require(heading, known, "parameter or metric")]

    def metric_column(self, name: str) -> str:
        """A metric's heading. It gives way to a swept parameter of the same name."""
        return f"metric.{name}" if name in self._swept_names or name == "status" else name

    def param_column(self, name: str) -> str:
        """A parameter's heading. One that was never swept gives way to a metric of its name."""
        is_taken = name not in self._swept_names and (name in self._names or name == "status")
        return f"param.{name}" if is_taken else name

    def exported_params(self, jobs: Sequence[Row]) -> list[str]:
        """The columns for a CSV file or a DataFrame: all swept parameters, and others that vary."""
        swept = dict.fromkeys(name for job in jobs for name in job.result.params)
        others = [name for name in self.params if name not in swept and name != parameters.ARGS]
        return [*swept, *others]

    @property
    def has_varying_args(self) -> bool:
        """Whether the jobs differ in what followed `--`."""
        return len({repr(row.result.script_args) for row in self._rows}) > 1

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {
            alias: name
            for row in self._rows
            for alias, name in summaries.aliases(row.result.summaries).items()
        }

    # Values.

    @property
    def at_best(self) -> str | None:
        """The metric at whose best step all values are taken, if there is one."""
        return self._at_best.selector.metric if self._at_best else None

    def value(self, job: Row, name: str) -> float | None:
        """The number that stands for a job's curve. None if the job has none."""
        if not self.config.chooses_value:
            return summaries.last_value(job.result.summaries, name)
        summary = job.summary(name)
        if summary is None:
            return None
        if self._at_best or self.config.last:
            return self._value_from_curve(job, name)
        maximize = self.higher_is_better(name) if self.config.best else None
        return summary.last if maximize is None else summary.best(maximize)

    def values(self, job: Row) -> dict[str, float]:
        if not self.config.chooses_value:
            return summaries.last_values(job.result.summaries)
        found = ((name, self.value(job, name)) for name in job.result.summaries or ())
        return {name: value for name, value in found if value is not None}

    def higher_is_better(self, name: str) -> bool | None:
        if self.objective and self.objective.metric == name:
            return self.objective.maximize
        return vocabulary.higher_is_better(name)

    def _value_from_curve(self, job: Row, name: str) -> float | None:
        key = (job.id, name)
        if key not in self._cached_values:
            if self._at_best:
                self._cached_values[key] = self._at_best.value(job, name)
            elif self.config.last:
                count = self.config.last
                self._cached_values[key] = mean_of_last(count, job, name, self._read_curve)
        return self._cached_values[key]

    # The ranking.

    @property
    def is_in_doubt(self) -> bool:
        """Whether there are jobs to compare and metrics to do it by, but no objective."""
        return self.objective is None and bool(self.metrics) and len(self.jobs) > 1

    def in_ranking_order(self) -> list[Row]:
        """The jobs, best first. With `mean_over`, those of the best setting come first."""
        if not self.mean_over:
            return self.jobs
        averaged = {job.id: job for setting in self.settings for job in setting.jobs}
        return [*averaged.values(), *(job for job in self.jobs if job.id not in averaged)]

    def cost(self, job: Row) -> float:
        """Lower is better. It is infinite for a job with no finite value of the objective."""
        if self.objective is None:
            return math.inf
        if job.id not in self._cached_costs:
            self._cached_costs[job.id] = self.objective.cost(self.value(job, self.objective.metric))
        return self._cached_costs[job.id]

    def ranked(self) -> list[Row]:
        """The jobs that have a place in the ranking, best first."""
        return [job for job in self.jobs if not job.has_failed and self.cost(job) < math.inf]

    @cached_property
    def settings(self) -> list[Setting]:
        """The jobs grouped for `mean_over`, best first."""
        grouped = means.group(means.newest_of_each(self.jobs), self.mean_over, self.value)
        return sorted(grouped, key=self._setting_cost)

    def trials(self) -> list[Trial]:
        """Best first. The jobs of a setting, or of one draw of a search, make one trial."""
        return self._trials

    @cached_property
    def _trials(self) -> list[Trial]:
        if self.mean_over:
            trials = [Trial(self._setting_cost(each), each.succeeded) for each in self.settings]
            return [trial for trial in trials if trial.cost < math.inf]
        drawn = sorted({name for launch in self.launches for name in launch.config.search.drawn})
        groups: dict[object, list[Row]] = defaultdict(list)
        for job in self.jobs:
            params = job.result.params
            was_drawn = drawn and all(name in params for name in drawn)
            groups[repr([params[name] for name in drawn]) if was_drawn else job.id].append(job)
        ranked = {job.id for job in self.ranked()}
        trials = [
            Trial(self._mean_cost(jobs), jobs)
            for jobs in groups.values()
            if all(job.id in ranked for job in jobs)
        ]
        return sorted(trials, key=lambda trial: (trial.was_cut_short, trial.cost))

    def _mean_cost(self, jobs: Sequence[Row]) -> float:
        """An exact mean is slow, and most trials have one job."""
        return self.cost(jobs[0]) if len(jobs) == 1 else statistics.mean(map(self.cost, jobs))

    def _setting_cost(self, setting: Setting) -> float:
        if self.objective is None:
            return math.inf
        spread = setting.spread(self.objective.metric)
        return self.objective.cost(spread.mean if spread else None)

    def _sort_key(self, job: Row) -> tuple[float, ...]:
        """A job that was stopped has a value from only part of the way, so it follows the rest."""
        cost = self.cost(job)
        return (job.has_failed, cost == math.inf, job.status is JobStatus.STOPPED, cost, job.id)

    # What the configuration means for these jobs.

    def _choose_objective(self) -> Objective | None:
        asked = Objective.from_config(self.config)
        selector = self._at_best.selector if self._at_best else None
        for objective in filter(None, (asked, selector, *self._launch_objectives())):
            name = self.find_metric(objective.metric)
            if name:
                return objective._replace(metric=name)
            if objective.metric not in self.unreported:
                self.unreported.append(objective.metric)
        # A job that failed may have died before it got to validation.
        rows = [row for row in self._rows if row.result.summaries and not row.has_failed]
        rows = rows or list(self._rows)

        def summaries_of(name: str) -> Iterator[Summary]:
            return filter(None, (row.summary(name) for row in rows))

        names = {name for row in rows for name in row.result.summaries or ()}
        default = choose_default(names, summaries_of)
        self.candidates = default.candidates
        self.is_default_objective = True
        return default.objective

    def _launch_objectives(self) -> list[Objective]:
        """Newest first."""
        configs = (launch.config.metrics for launch in reversed(self.launches))
        return list(filter(None, map(Objective.from_config, configs)))

    def _choose_selector(self, strict: bool) -> AtBest | None:
        """The metric of `--at_best`, with its direction from an objective or from its name."""
        if self.config.at_best is None:
            return None
        name = self.find_metric(self.config.at_best)
        if name is None:
            self.unreported.append(self.config.at_best)
            return None
        objectives = filter(None, (Objective.from_config(self.config), *self._launch_objectives()))
        directions = (each.maximize for each in objectives if self.find_metric(each.metric) == name)
        maximize = next(directions, vocabulary.higher_is_better(name))
        if maximize is not None:
            return AtBest(Objective(name, maximize), self._read_curve)
        if strict:
            raise UsageError(
                f"--at_best {name} must know what is better. Add --minimize or --maximize {name}."
            )
        return None

    def _resolve_mean_over(self, strict: bool) -> list[str]:
        """A saved parameter that these jobs lack is passed over, but a typed one is an error."""
        if strict:
            return [require(name, self._param_names, "parameter") for name in self.config.mean_over]
        return [name for name in self.config.mean_over if name in self._param_names]

    def _test(self, condition: Condition) -> Callable[[Row], bool]:
        kind, name = self.require_column(condition.name)
        if kind is ColumnKind.JOB:
            holds = condition.for_column(name)
            return lambda job: holds(job.fact(name))
        condition = condition.checked()
        if kind is ColumnKind.METRIC:
            return lambda job: condition.holds_for(self.value(job, name), spelling="")
        return lambda job: condition.holds_for(
            job.parameters.values.get(name), parameters.spelling(job, name)
        )
