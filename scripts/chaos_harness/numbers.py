"""Checks the stored metrics, each group's winner, and what reached the artifact store.

Each job prints a score that follows from its id, so the right answers are known without Caliban.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from unittest import mock

from caliban import api
from caliban.errors import CalibanError
from chaos_harness.checker import Job


def score_of(job_id: int) -> int:
    """The job's script works out the same. No two of the first 100,000 jobs tie."""
    return job_id * 7919 % 100_003


def faults(jobs: list[Job], environ: Mapping[str, str]) -> Iterator[str]:
    by_group = defaultdict(list)
    for job in jobs:
        by_group[job["xgroup"]].append(job)
    with mock.patch.dict(os.environ, environ, clear=True):
        for name, members in by_group.items():
            yield from _of_group(name, members)


def _of_group(name: str, jobs: list[Job]) -> Iterator[str]:
    finished = [
        job["id"] for job in jobs if job["exit_code"] in (0, 3) and job["status"] != "STOPPED"
    ]
    for job in api.jobs(*finished) if finished else ():
        if job.metrics.get("score") != score_of(job.id):
            yield f"job {job.id} printed the score {score_of(job.id)}, and has {job.metrics}"
    newest = {job["experiment_id"]: job for job in jobs if not job["superseded"]}
    succeeded = [job["id"] for job in newest.values() if job["status"] == "SUCCEEDED"]
    if succeeded:
        right, named = max(succeeded, key=score_of), api.job(f"{name}/best").id
        if named != right:
            yield f"the winner of {name} is job {right}, and job {named} was named"


def store_faults(
    jobs: list[Job], pruned_groups: set[str], environ: Mapping[str, str], folder: Path
) -> Iterator[str]:
    """A colleague on another machine must find the log and outputs of each job that succeeded."""
    colleague = {"CALIBAN_USER": "colleague", "CALIBAN_HOME": str(folder / "colleague")}
    succeeded = [job for job in jobs if job["status"] == "SUCCEEDED"]
    with mock.patch.dict(os.environ, {**environ, **colleague}, clear=True):
        for job in api.jobs(*(job["id"] for job in succeeded)) if succeeded else ():
            try:
                is_right = f"score={score_of(job.id)}\n" in job.log()
                if job.xgroup not in pruned_groups:
                    outputs = job.outputs(folder / "fetched" / str(job.id))
                    is_right &= str(job.id) in (outputs / "ids.txt").read_text().split()
            except (CalibanError, OSError) as error:
                yield f"job {job.id} is not all in the store: {error}"
            else:
                if not is_right:
                    yield f"the store has the wrong files for job {job.id}"
