"""Says what a table's jobs are ranked by, in the same words wherever the table is shown."""

import math
from collections.abc import Sequence

from caliban.metrics.summary import mean_of
from caliban.results import parameters
from caliban.results.means import Spread
from caliban.results.table import Table, Trial
from caliban.text import phrases

_MAX_CANDIDATES = 8


def describe(table: Table) -> str:
    """One sentence on what the jobs are ranked by, or on why they are not."""
    if table.objective is None:
        return _no_winner(table)
    sentence = f"By {basis(table)}."
    if table.at_best == table.objective.metric and len(table.metrics) > 1:
        sentence += " The other metrics are as of that step."
    if table.follows_saved:
        sentence += " This follows the saved ranking."
    return sentence


def folder_means(table: Table, metrics: Sequence[str]) -> list[str]:
    """A sentence for each of these metrics that is a mean of several folders."""
    lines = []
    for name in metrics:
        parts = next(filter(None, (mean_of(job.result.summaries, name) for job in table.jobs)), ())
        if parts:
            lines.append(f"{name} is the mean of {phrases.listed(parts)}.")
    return lines


def basis(table: Table) -> str:
    """As in "the last val_acc, highest first". The table must have an objective."""
    assert table.objective
    metric = table.objective.metric
    if table.at_best == metric:
        value = f"the best {metric}"
    elif table.at_best:
        value = f"{metric} as of the best {table.at_best}"
    elif table.config.last:
        value = f"the mean of the last {table.config.last} values of {metric}"
    else:
        value = f"the best {metric}" if table.config.best else f"the last {metric}"
    if table.mean_over:
        value += f", averaged over {' and '.join(table.mean_over)}"
    return f"{value}, {'highest' if table.objective.maximize else 'lowest'} first"


def best_trial(table: Table) -> str | None:
    """As in `job 4, val_acc 0.97, lr=0.1`. None if nothing can be ranked yet."""
    trials = table.trials()
    if not trials or table.objective is None:
        return None
    jobs = trials[0].jobs
    outcome = f"{table.objective.metric} {score(table, trials[0])}"
    if table.mean_over:
        subject = phrases.job_ids(sorted(job.id for job in jobs))
        outcome += f" (the mean over {' and '.join(table.mean_over)})"
    else:
        subject = f"job {jobs[0].id}"
        if len(jobs) > 1:
            outcome += f" (the mean of its trial's {len(jobs)})"
    label = parameters.label(
        jobs[0], [name for name in table.params if name not in table.mean_over]
    )
    return ", ".join(filter(None, (subject, outcome, label)))


def score(table: Table, trial: Trial) -> str:
    assert table.objective
    return number(-trial.cost if table.objective.maximize else trial.cost)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if math.isnan(value):
        return "NaN"
    if 1e5 <= abs(value) < 1e9:  # These are usually counts, which read badly with an exponent.
        return f"{value:.0f}"
    return f"{value:.5g}"


def spread(value: Spread | None) -> str:
    if value is None:
        return "-"
    if not value.std or math.isnan(value.std):
        return number(value.mean)
    return f"{number(value.mean)} \u00b1 {value.std:.2g}"


def _no_winner(table: Table) -> str:
    if not table.metrics:
        return "No metrics were found."
    if not table.candidates:
        return "No winner: no metric tells the jobs apart. Choose with --minimize or --maximize."
    if len(table.candidates) == 1:
        (name,) = table.candidates
        return (
            f"No winner: it is not clear whether a lower or a higher {name} is better. Give "
            f"{phrases.shell(['--minimize', name])} or {phrases.shell(['--maximize', name])}."
        )
    return (
        "No winner: it is not clear what should rank the jobs. Give --minimize or --maximize one "
        f"of: {phrases.listed(table.candidates, _MAX_CANDIDATES)}."
    )
