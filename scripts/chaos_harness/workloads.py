"""The kinds of sweep that the harness starts."""

import random
from typing import NamedTuple

from chaos_harness.checker import Checker, Job, has_ended

_QUEUE = ("--parallel=3", "--retries=1")
_TRIALS = 4


class Sweep(NamedTuple):
    group: str
    flags: list[str]  # Of `run`, with the script.


def choose(
    chooser: random.Random,
    checker: Checker,
    recent: list[Job],
    run_flags: list[str],
    is_local: bool,
) -> Sweep:
    """Choose the next sweep, and tell the checker how many jobs to expect of it."""
    plain = [job for job in recent if job["xgroup"] in checker.plain_groups]
    parents = [job for job in plain if job["status"] == "SUCCEEDED"]
    waiting = sorted({job["xgroup"] for job in plain if not has_ended(job)} - {*checker.appended})
    odds = {
        "slow": 7,
        "endless": 1,  # These end only when they are stopped.
        # Many quick jobs take a different path through the supervisor.
        "quick": 2 if is_local else 0,
        "search": 1,
        "distributed": 1 if is_local else 0,
        "children": 2 if parents and checker.keeps_outputs else 0,
        "appended": 2 if waiting else 0,
    }
    kind = chooser.choices(list(odds), list(odds.values()))[0] if checker.sweep_sizes else "slow"
    checker.sweeps[kind] += 1
    if kind == "appended":
        group = chooser.choice(waiting)
        checker.appended[group] = 2
        return Sweep(group, ["--append", "--retries=1", *run_flags, *_grid("0,3", "0.7")])

    group = f"sweep-{len(checker.sweep_sizes)}"
    if kind == "children":
        size, flags = 2, [f"--from={chooser.choice(parents)['id']}", "--env=HAS_PARENT=1"]
        flags += ["--sweep=x=1,2"]
    elif kind == "search":
        checker.searches.add(group)
        search = [f"--trials={_TRIALS}", "--search=tpe", "--maximize=score"]
        size, flags = _TRIALS, [*_QUEUE, *run_flags, *search, *_grid("0", "0.3", "uniform(0,1)")]
    elif kind == "distributed":
        replicas = ["--distributed=torch", "--workers=2", "--restart_policy=Never"]
        size, flags = 2, [*_QUEUE, *run_flags, *replicas, *_grid("0,3", "0.8")]
    elif kind == "endless":
        size, flags = 2, [*_QUEUE, *run_flags, *_grid("0,3", "forever")]
    else:
        checker.plain_groups.add(group)
        repeats, seconds = (60, "0") if kind == "quick" else (2, "0.8")
        size, flags = (
            2 * repeats,
            [*_QUEUE, *run_flags, *_grid("0,3", seconds, f"range({repeats})")],
        )
    checker.sweep_sizes[group] = size
    return Sweep(group, flags)


def _grid(exit_codes: str, seconds: str, x: str = "0") -> list[str]:
    return [f"--sweep=exit={exit_codes}", f"--sweep=sleep={seconds}", f"--sweep=x={x}", "job.sh"]
