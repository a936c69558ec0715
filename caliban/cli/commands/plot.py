"""`caliban plot`."""

from pathlib import Path

from caliban.cli import choosing, measuring, phrases, result_views, terminal
from caliban.cli.parsing import Invocation
from caliban.errors import CalibanError
from caliban.metrics.objective import Objective, require
from caliban.results import drawing
from caliban.results.table import Table
from caliban.store import metrics

_CURVES = 8
_HEIGHT = 20


def main(invocation: Invocation) -> int:
    launches, objective = choosing.open_launches(), Objective.of(invocation.flags)
    selection = choosing.select_or_latest(launches, invocation)
    measuring.bring_up_to_date(launches, selection, invocation)
    table = Table(launches, selection, objective, where=invocation["where"])
    names = invocation["metric"] or table.metrics[:1]
    for name in names:
        require(name, table.metrics)
    most = (
        (len(invocation.operands) or _CURVES)
        if invocation["max_jobs"] is None
        else invocation["max_jobs"]
    )
    jobs = [job for job in table.jobs if set(names) & set(job.summaries or ())]
    if not jobs:
        raise CalibanError("These jobs have reported no metrics, so there is nothing to draw.")
    labels = {
        job.id: terminal.printable(f"job {job.id} {result_views.label(table, job)}")[:70]
        for job in jobs[: most or None]
    }
    with launches.history.read() as connection:
        panels = {
            terminal.printable(name): {
                labels[job.id]: metrics.curve(connection, job, name) for job in jobs[: most or None]
            }
            for name in names
        }
    if invocation["output"]:
        drawing.save_picture(Path(invocation["output"]), panels, invocation["log"])
        print(f"Wrote {phrases.path(Path(invocation['output']))}.")
    else:
        how = (min(terminal.width() or 80, 160), _HEIGHT, terminal.has_colour(), invocation["log"])
        print("\n\n".join(drawing.as_text(name, curves, *how) for name, curves in panels.items()))
    if len(labels) < len(jobs):
        terminal.notice(
            f"These are the best {len(labels)} of {len(jobs):,}; --max_jobs draws more."
        )
    return 0
