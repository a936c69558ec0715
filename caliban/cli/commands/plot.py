"""`caliban plot`."""

from pathlib import Path

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import results as result_output
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.results import reading_settings
from caliban.config.ranking import RankingConfig
from caliban.config.typed import Config
from caliban.errors import CalibanError
from caliban.results import drawing, parameters
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_DEFAULT_CURVES = 8
_MAX_LABEL_LENGTH = 70
_MAX_WIDTH = 160
_HEIGHT = 20


class Flags(Config):
    metric: tuple[str, ...]
    where: tuple[str, ...]
    max_jobs: int | None
    log: bool
    output: str | None


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    ranking = invocation.read(RankingConfig)
    query = selection.job_query(invocation)
    selected = client.jobs.select_or_latest_group(query)
    client.results.refresh(selected, reading_settings(invocation.flags))
    table = client.results.table(selected, ranking, flags.where)
    metrics = [table.require_metric(name) for name in flags.metric] or table.metrics[:1]
    jobs = [job for job in table.in_ranking_order() if any(map(job.summary, metrics))]
    if not jobs:
        raise CalibanError("These jobs have reported no metrics, so there is nothing to draw.")

    limit = flags.max_jobs
    if limit is None:
        limit = len(selected.ids or ()) or _DEFAULT_CURVES
    drawn = {
        printable(f"job {job.id} {parameters.label(job, table.params)}")[:_MAX_LABEL_LENGTH]: job
        for job in jobs[: limit or None]
    }
    panels = {
        printable(name): {label: client.results.curve(job, name) for label, job in drawn.items()}
        for name in metrics
    }
    if flags.output:
        drawing.save_picture(Path(flags.output), panels, flags.log)
        print(f"Wrote {phrases.path(Path(flags.output))}.")
    else:
        width = min(terminal.width() or 80, _MAX_WIDTH)
        colour = terminal.has_colour()
        charts = (
            drawing.as_text(name, curves, width=width, height=_HEIGHT, colour=colour, log=flags.log)
            for name, curves in panels.items()
        )
        print("\n\n".join(charts))
    for line in result_output.folder_means(table, metrics):
        terminal.notice(line)
    if len(drawn) < len(jobs):
        which = "best" if table.objective else "first"
        terminal.notice(
            f"These are the {which} {len(drawn)} of {len(jobs):,}; --max_jobs draws more."
        )
    return 0
