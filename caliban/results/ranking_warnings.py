"""The ways in which a ranking could mislead, as sentences for the user."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from caliban.errors import CalibanError
from caliban.launch import skip_done
from caliban.metrics import vocabulary
from caliban.metrics.objective import Objective
from caliban.metrics.summary import StepKind, Summary, last_value
from caliban.metrics.vocabulary import Role, Split
from caliban.results import rows
from caliban.results.rows import Row
from caliban.results.table import Table
from caliban.states import JobStatus, Reason
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.reuse import digest
from caliban.sync.launches import Launches
from caliban.text import phrases

# Jobs are said to be at very different steps when one has gone this many times as far as another.
_UNEVEN_PROGRESS = 1.5
# Each of these tells only half of the story, so it is no surprise if another job wins by it.
_ONE_SIDED_MEASURES = {"precision", "prec", "recall", "sensitivity", "specificity"}


def warnings(launches: Launches, selection: Selection, table: Table) -> list[str]:
    found = [f"No job reported {name}, so they are not ranked by it." for name in table.unreported]
    found += _diverged(table)
    if not table.is_filtered:
        found += _hidden_successes(launches, selection, table)
    for check in (
        _mixed_code,
        _repeats_left_out_of_means,
        _losers_left_out_of_means,
        _missing_objective,
        _uneven_comparison,
        _best_values_from_different_steps,
        _tie,
        _other_winner_by_another_metric,
    ):
        found += check(table)
    return found


def _diverged(table: Table) -> Iterator[str]:
    """A job can exit with success though its loss has become NaN."""
    losses = [name for name in table.metrics if vocabulary.higher_is_better(name) is False]

    def has_diverged(job: Row) -> bool:
        values = (last_value(job.result.summaries, name) for name in losses)
        return any(value is not None and not math.isfinite(value) for value in values)

    ids = [job.id for job in table.jobs if job.status is JobStatus.SUCCEEDED and has_diverged(job)]
    if ids:
        yield f"Ended with a loss that is not finite: {phrases.job_ids(ids)}."


def _hidden_successes(launches: Launches, selection: Selection, table: Table) -> Iterator[str]:
    """A success that a later attempt replaces is named, unless it was simply repeated."""
    with launches.history.read() as connection:
        succeeded = queries.job_ids(connection, selection.having([JobStatus.SUCCEEDED]))
        hidden = Selection(ids=sorted(set(succeeded) - {job.id for job in table.jobs}))
        never_resubmitted = set(queries.job_ids(connection, hidden.newest()))
    repeated = {job.experiment for job in table.jobs if job.status is JobStatus.SUCCEEDED}
    ids = [
        job.id
        for job in rows.load(launches, hidden)
        if job.id in never_resubmitted or job.experiment not in repeated
    ]
    if ids:
        yield f"Succeeded, but left out for a later attempt: {phrases.job_ids(ids)}."


def _mixed_code(table: Table) -> Iterator[str]:
    jobs = table.ranked() if table.objective else table.jobs
    if table.mean_over:
        averaged = {job.id for setting in table.settings for job in setting.jobs}
        jobs = [job for job in jobs if job.id in averaged]
    best_by_snapshot = {job.launch.code.code: job for job in reversed(jobs) if job.launch}
    if len(best_by_snapshot) < 2:
        return
    not_code = skip_done.files_that_are_not_code(each.code.sweep_file for each in table.launches)
    example_by_code = {}
    for job in sorted(best_by_snapshot.values(), key=lambda job: job.id):
        assert job.launch and job.launch.snapshot
        with suppress(CalibanError):  # The code may be in somebody else's home.
            manifest, subfolder = job.launch.snapshot.manifest(), job.launch.code.subfolder
            example_by_code[digest(skip_done.code_of(manifest, subfolder, not_code, []))] = job.id
    ids = sorted(example_by_code.values())
    if len(ids) > 1:
        yield (
            f"These jobs ran {len(ids)} versions of the code. See: caliban diff {ids[0]} {ids[-1]}"
        )


def _repeats_left_out_of_means(table: Table) -> Iterator[str]:
    if not table.mean_over:
        return
    averaged = {job.id for setting in table.settings for job in setting.jobs}
    ids = sorted(job.id for job in table.jobs if job.id not in averaged)
    if ids:
        yield (
            "Where the same parameters ran more than once, only the newest job is averaged. "
            f"Left out: {phrases.job_ids(ids)}."
        )


def _losers_left_out_of_means(table: Table) -> Iterator[str]:
    if not table.mean_over:
        return
    ids = sorted(
        job.id
        for setting in table.settings
        for job in setting.jobs
        if setting.succeeded and job.result.reason == Reason.EARLY_STOPPED
    )
    if ids:
        yield (
            "Some means may be too good, because they leave out jobs that were stopped early for "
            f"doing worse: {phrases.job_ids(ids)}."
        )


def _missing_objective(table: Table) -> Iterator[str]:
    if table.objective is None:
        return
    metric = table.objective.metric
    ids = [
        job.id
        for job in table.jobs
        if job.status is JobStatus.SUCCEEDED and table.value(job, metric) is None
    ]
    if ids:
        yield f"Succeeded with no {metric}, and so not ranked: {phrases.job_ids(ids)}."


def _uneven_comparison(table: Table) -> Iterator[str]:
    """Stopped jobs are left out of these checks, as they rank below the rest."""
    if table.objective is None:
        return
    jobs = (job for job in table.ranked() if job.status is not JobStatus.STOPPED)
    pairs = ((job, job.summary(table.objective.metric)) for job in jobs)
    compared = [(job, summary) for job, summary in pairs if summary]
    yield from _uneven_progress(compared)
    yield from _uneven_folds(table.objective.metric, compared)


def _uneven_progress(compared: list[tuple[Row, Summary]]) -> Iterator[str]:
    """Epochs are compared where all jobs have them, since a batch size changes the step count."""
    has_epochs = all(summary.last_epoch is not None for _, summary in compared)
    progress_by_unit: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for job, summary in compared:
        if has_epochs and summary.last_epoch is not None:
            progress_by_unit["epoch"].append((summary.last_epoch, job.id))
        elif summary.step_kind is StepKind.POSITION:
            progress_by_unit["report"].append((summary.size, job.id))
        else:
            unit = "epoch" if summary.step_kind is StepKind.EPOCH else "step"
            progress_by_unit[unit].append((summary.last_step, job.id))
    for unit, progress in progress_by_unit.items():
        (least, behind), (most, ahead) = min(progress), max(progress)
        if most + 1 >= _UNEVEN_PROGRESS * (least + 1) and most > least:
            yield (
                f"These jobs got to very different points: job {behind} at "
                f"{unit} {least:,.10g}, and job {ahead} at {unit} {most:,.10g}."
            )


def _uneven_folds(metric: str, compared: list[tuple[Row, Summary]]) -> Iterator[str]:
    counts = {len(summary.mean_of) or 1: job.id for job, summary in compared}
    if len(counts) > 1:
        fewest, most = min(counts), max(counts)
        yield (
            f"{metric} is a mean of {most} folders in job {counts[most]}, "
            f"but of {fewest} in job {counts[fewest]}."
        )


def _best_values_from_different_steps(table: Table) -> Iterator[str]:
    if not table.config.best or table.objective is None:
        return
    directions = {name: table.higher_is_better(name) for name in table.metrics}
    for job in table.ranked():
        best_steps = set()
        for name, maximize in directions.items():
            summary = job.summary(name)
            if summary and maximize is not None:
                best_steps.add(summary.best_step(maximize))
        if len(best_steps - {None}) > 1:
            yield (
                "Each value is that metric's own best, so a row may be one that no checkpoint had. "
                f"--at_best {table.objective.metric} shows them all as of one step."
            )
            return


def _tie(table: Table) -> Iterator[str]:
    trials = [trial for trial in table.trials() if not trial.was_cut_short]
    tied = [trial.jobs[0].id for trial in trials if trial.cost == trials[0].cost]
    if len(tied) > 1:
        subject = "the settings of jobs" if table.mean_over else "jobs"
        yield f"First place is a tie between {subject} {phrases.listed(tied)}."


def _other_winner_by_another_metric(table: Table) -> Iterator[str]:
    """Whether accuracy, F1 or the loss matters most depends on the task, which we cannot know."""
    trials = table.trials()
    if not table.is_default_objective or table.objective is None or not trials:
        return
    objective = table.objective.metric
    finished = [trial for trial in trials if not trial.was_cut_short]
    seen_measures = {vocabulary.measure(objective), *_ONE_SIDED_MEASURES}
    for name in table.metrics:
        if (
            not _could_be_the_objective(name, objective)
            or vocabulary.measure(name) in seen_measures
        ):
            continue
        seen_measures.add(vocabulary.measure(name))  # Its other variants would only repeat it.
        rival = Objective(name, bool(vocabulary.higher_is_better(name)))
        costs = [
            statistics.fmean([rival.cost(table.value(job, name)) for job in trial.jobs])
            for trial in finished
        ]
        if costs and min(costs) < costs[0]:
            winner = finished[costs.index(min(costs))].jobs[0].id
            flag = "--maximize" if rival.maximize else "--minimize"
            yield (
                f"Caliban chose {objective} to rank by. By {name}, job {winner} would come first: "
                f"{phrases.shell([flag, name])}"
            )
            return


def _could_be_the_objective(name: str, objective: str) -> bool:
    """A score or a loss of the objective's split could be.

    So could a score that names no split, where we fell back on a loss.
    """
    role, split = vocabulary.role(name), vocabulary.split(name)
    if split is vocabulary.split(objective):
        return role in (Role.SCORE, Role.LOSS)
    return role is Role.SCORE and split is Split.NONE and vocabulary.role(objective) is Role.LOSS
