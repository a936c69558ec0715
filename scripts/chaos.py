#!/usr/bin/env python3
"""Runs sweeps while it kills processes, races commands and causes outages. Then it checks Caliban.

The check compares Caliban's history with a log that the jobs write themselves. Run this on Linux,
with the Python that Caliban is installed in. The seed fixes the script's choices, but not their
timing. See docs/reliability.md.
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from chaos_harness import numbers
from chaos_harness.environment import Environment
from chaos_harness.injector import Injector

# The mean seconds between attempts to kill something. Slower platforms get more time, so that some
# of their jobs still run to the end.
KILL_INTERVALS = {"local": 0.25, "docker": 0.6, "kubernetes": 0.8, "slurm": 0.7, "ssh": 0.7}


def main() -> int:
    flags = parse_flags()
    folder = Path(tempfile.mkdtemp(prefix="chaos-", dir="/tmp"))  # The test bed can see /tmp.
    with ExitStack() as cleanup:
        environment = Environment(folder, cleanup)
        set_up(environment, flags)
        cleanup.callback(environment.kill_processes)
        injector = Injector(environment, flags.seed, KILL_INTERVALS[flags.where])
        injector.run(flags.kills)
        faults = find_faults(injector, environment, folder)
        print_summary(injector)
        if faults:
            shutil.copytree(environment.home, folder / "home-at-the-end", symlinks=True)
    if faults:
        print(*faults, f"The evidence is in {folder}.", sep="\n")
        return 1
    shutil.rmtree(folder)
    print("No faults.")
    return 0


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--where", choices=KILL_INTERVALS, default="local", help="where jobs run")
    parser.add_argument("--kills", type=int, default=100, help="how many processes to kill")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true", help="keep the history in PostgreSQL")
    parser.add_argument("--store", action="store_true", help="upload to the test bed's S3 server")
    parser.add_argument(
        "--small_disk", action="store_true", help="fill the home's disk at times (needs root)"
    )
    flags = parser.parse_args()
    if flags.small_disk and flags.where != "local":
        parser.error("the test bed cannot see a disk that is mounted now, so use --where local")
    if flags.postgres and flags.where == "ssh":
        parser.error("--where ssh finds its launches in an SQLite history, so drop --postgres")
    if flags.store and (not flags.postgres or flags.where == "kubernetes"):
        parser.error("--store needs --postgres, and jobs that are not on Kubernetes")
    return flags


def set_up(environment: Environment, flags: argparse.Namespace) -> None:
    if flags.where == "docker":
        environment.use_docker()
    elif flags.where == "kubernetes":
        environment.use_kubernetes()
    elif flags.where == "slurm":
        environment.use_slurm()
    elif flags.where == "ssh":
        environment.use_hosts()
    if flags.postgres:
        environment.use_postgres()
    if flags.store:
        environment.use_artifact_store()
    if flags.small_disk:
        environment.use_small_disk()


def find_faults(injector: Injector, environment: Environment, folder: Path) -> list[str]:
    final_jobs = injector.drain()
    faults = list(injector.checker.faults(environment.job_log, final_jobs))
    faults += [f"{leftover} is left" for leftover in environment.leftovers()]
    faults += numbers.faults(final_jobs, environment.environ)
    if environment.has_store:
        pruned = injector.checker.pruned_groups
        faults += numbers.store_faults(final_jobs, pruned, environment.environ, folder)
    for path in environment.supervisor_logs():
        log = path.read_text()
        if "Traceback" in log:
            faults.append(f"a background process crashed:\n{log}")
    if not environment.is_history_intact():
        faults.append("the history is damaged")
    return faults


def print_summary(injector: Injector) -> None:
    checker = injector.checker
    outcomes = Counter(job["reason"] or job["status"].lower() for job in checker.jobs.values())
    for title, counts in {
        "Kills": checker.kills,
        "Suspensions": checker.suspensions,
        "Outages": checker.outages,
        "Sweeps": checker.sweeps,
        "Jobs": outcomes,
    }.items():
        line = f"{title}: {counts.total()}"
        if counts:
            parts = ", ".join(f"{name} {count}" for name, count in counts.most_common())
            line += f" ({parts})"
        print(line)


if __name__ == "__main__":
    sys.exit(main())
