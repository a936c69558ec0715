"""Joins `caliban.runtime` to the backend protocol, for the backends whose jobs run under a shim.

Those are the local and Slurm backends. Their jobs write straight into their own folders.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.platform.api import JobRef, Observation, Reason
from caliban.platform.replicas import FAILED_REPLICA, ReplicaGroup, ReplicatedBackend
from caliban.runtime import causes, outcome, replica_runner, replicas
from caliban.runtime.journal import JournalRecord
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import JobRequest
from caliban.runtime.usage import Usage

# Keys of a job's details. They hold the fields of `JournalRecord` that have the same names.
CHANGED_LINKS = "changed_links"
UNCHECKED_LINKS = "unchecked_links"
PARENT_FILES = "parent_files"

_LOG_PIECE_SIZE = 2**20
# If a distributed job failed for one of these reasons, one of its replicas was the cause.
_REASONS_OF_A_REPLICA = (Reason.EXIT_CODE, Reason.SIGNAL, Reason.OUT_OF_MEMORY)


class ShimBackend(ReplicatedBackend):
    supports_root = True

    @abstractmethod
    def job_request(self, job: JobRef) -> JobRequest:
        """The job as its shim knows it, without the command to spawn and its environment."""

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        """The cursor is a position in the file."""
        lead = None if replica is None else self.replicas()[0]
        try:
            with open(JobPaths(job.folder).replica_log(replica, lead), "rb") as log:
                log.seek(int(cursor or 0))
                return log.read(_LOG_PIECE_SIZE), str(log.tell())
        except FileNotFoundError:
            return b"", cursor

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        if job.output_dir.exists():
            self.job_request(job).copy_outputs(folder)

    def with_replicas(self, job: JobRef, observation: Observation) -> Observation:
        """If the job is distributed, add the states of its replicas, and which one failed it."""
        if not self.replica_group:
            return observation
        paths = JobPaths(job.folder)
        report = replicas.read_report(paths, job_has_ended=observation.status.is_terminal())
        details = {**observation.details, "replicas": report.replicas}
        if report.failure and observation.reason in _REASONS_OF_A_REPLICA:
            failure = replicas.explain(report.failure, paths, lead=self.replicas()[0])
            observation = observation._replace(reason=failure.reason, message=failure.message)
            details[FAILED_REPLICA] = report.failure.replica
        restarts = observation.restarts + report.restarts
        return observation._replace(details=details, restarts=restarts)


def final_observation(record: JournalRecord, request: JobRequest) -> Observation:
    """What the journal says about a job that has ended."""
    job_outcome = outcome.from_journal(record, request)
    returncode = record.returncode
    details = {
        "ret_code": returncode,
        CHANGED_LINKS: record.changed_links,
        UNCHECKED_LINKS: record.unchecked_links,
        PARENT_FILES: record.parent_files,
    }
    return Observation(
        status=job_outcome.status,
        reason=job_outcome.reason,
        message=job_outcome.message,
        exit_code=None if returncode is None else causes.as_exit_code(returncode),
        started=record.started,
        ended=record.ended,
        details={key: value for key, value in details.items() if value is not None},
        usage=Usage(record.cpu_time, record.peak_memory, record.gpu_memory),
    )


class Placement(NamedTuple):
    """Where one replica runs."""

    host: str  # Its address, for the other replicas.
    env: Mapping[str, str]  # Its own variables.
    prefix: Sequence[str] = ()  # The command that starts it on that host.


def distributed_command(
    group: ReplicaGroup, request: JobRequest, placements: Sequence[Placement]
) -> list[str]:
    """The command that runs `request.spawn` once for each replica. Each has one placement."""
    names = [str(replica) for replica in group.replicas()]
    replica_plans = []
    addresses = []
    for index, (name, placement) in enumerate(zip(names, placements, strict=True)):
        log = request.paths.replica_log(name, lead=names[0])
        replica_plans.append(
            replica_runner.ReplicaPlan(name, str(log), placement.env, placement.prefix)
        )
        addresses.append(f"{placement.host}:${replica_runner.PORT_VARIABLE_PREFIX}{index}")
    plan = replica_runner.Plan(
        replicas=replica_plans,
        report=str(request.paths.replica_report),
        required_successes=group.required_successes,
        restart_policy=group.restart_policy,
        max_restarts=group.max_restarts,
        grace=request.grace,
    )
    launcher = group.launcher(f"${replica_runner.INDEX_VARIABLE}", addresses)
    return [*replicas.runner_command(plan), *launcher, *request.spawn]
