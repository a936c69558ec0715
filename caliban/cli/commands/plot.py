"""`caliban plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import results as result_output
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.results import reading_settings
from caliban.config.ranking import RankingConfig
from caliban.config.typed import Config
from caliban.errors import CalibanError
from caliban.metrics.summary import StepKind
from caliban.results import drawing, parameters
from caliban.results.curves import Axis
from caliban.results.drawing import Chart, Line
from caliban.results.rows import Row
from caliban.results.table import Table
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_DEFAULT_LINES = 8
_MAX_WIDTH = 160
_HEIGHT = 20


class Flags(Config):
    metric: tuple[str, ...]
    where: tuple[str, ...]
    max_jobs: int | None
    smooth: float
    x: str
    log: bool
    output: str | None


class Subject(NamedTuple):
    """What one line stands for: a job, or the jobs of a setting."""

    label: str
    jobs: list[Row]


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    selected = client.jobs.select_or_latest_group(selection.job_query(invocation))
    client.results.refresh(selected, reading_settings(invocation.flags))
    table = client.results.table(selected, invocation.read(RankingConfig), flags.where)
    metrics = [table.require_metric(name) for name in flags.metric] or table.metrics[:1]
    subjects = _subjects(table, metrics)
    if not subjects:
        raise CalibanError("These jobs have reported no metrics, so there is nothing to draw.")

    limit = flags.max_jobs
    if limit is None:
        limit = len(selected.ids or ()) or _DEFAULT_LINES
    drawn = subjects[: limit or None]
    charts = [_chart(client, table, metric, drawn, flags) for metric in metrics]
    if flags.output:
        drawing.save_picture(Path(flags.output), charts)
        print(f"Wrote {phrases.path(Path(flags.output))}.")
    else:
        width = min(terminal.width() or 80, _MAX_WIDTH)
        colour = terminal.has_colour()
        texts = (
            drawing.as_text(each, width=width, height=_HEIGHT, colour=colour) for each in charts
        )
        print("\n\n".join(texts))
    for line in result_output.folder_means(table, metrics):
        terminal.notice(line)
    if len(drawn) < len(subjects):
        which = "best" if table.objective else "first"
        terminal.notice(
            f"These are the {which} {len(drawn)} of {len(subjects):,}; --max_jobs draws more."
        )
    return 0


def _subjects(table: Table, metrics: Sequence[str]) -> list[Subject]:
    """Those that have any of the metrics, best first."""
    if table.mean_over:
        params = [name for name in table.params if name not in table.mean_over]
        subjects = [
            Subject(parameters.label(setting, params) or "all", setting.charted)
            for setting in table.settings
        ]
    else:
        subjects = [
            Subject(f"job {job.id} {parameters.label(job, table.params)}", [job])
            for job in table.jobs
        ]
    return [each for each in subjects if any(job.summary(m) for job in each.jobs for m in metrics)]


def _chart(
    client: Client, table: Table, metric: str, subjects: Sequence[Subject], flags: Flags
) -> Chart:
    axis = Axis(flags.x)
    lines, off_axis = [], []
    for label, jobs in subjects:
        if table.mean_over:
            mean = client.curves.mean_of(jobs, metric, axis, flags.smooth)
            line = Line(printable(f"{label} (n={mean.n.max(initial=0):.0f})"), mean)
        else:
            line = Line(printable(label), client.curves.of_job(jobs[0], metric, axis, flags.smooth))
        if len(line.curve.x):
            lines.append(line)
        else:
            off_axis += [job.id for job in jobs if job.summary(metric)]
    problem = f"The {axis.value} of {metric} is not known for {phrases.job_ids(off_axis)}."
    if not lines and off_axis:
        raise CalibanError(f"{problem} Use --x step.")
    if not lines:
        raise CalibanError(f"None of the jobs to draw has {metric}. Raise --max_jobs.")
    if off_axis:
        terminal.notice(printable(problem))
    remarks = []
    if table.mean_over:
        band = " \u00b1 deviation" if flags.output else ""
        remarks.append(f"mean{band} over {' and '.join(table.mean_over)}")
    if flags.smooth:
        remarks.append(f"smoothed by {flags.smooth:g}")
    title = f"{metric} ({', '.join(remarks)})" if remarks else metric
    return Chart(printable(title), axis, lines, flags.log, _step_name(metric, subjects))


def _step_name(metric: str, subjects: Sequence[Subject]) -> str:
    """Jobs that report only epochs have those for their steps."""
    summaries = (job.summary(metric) for subject in subjects for job in subject.jobs)
    kinds = {summary.step_kind for summary in summaries if summary}
    return "epoch" if kinds == {StepKind.EPOCH} else "step"
