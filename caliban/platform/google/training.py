"""The base of the backends for Google's two training services, Vertex AI and CAIP.

They differ only in the shape of their requests, and in how a job is found again. A "remote job" is
the JSON object that the service returns for one of our jobs, and its "remote id" is its id there.
"""

import json
import math
import os
import re
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from caliban.config.options import Options
from caliban.errors import CalibanError, MissingFlagError, UsageError
from caliban.image.entry import WORKDIR
from caliban.platform import container_init, remote_image
from caliban.platform.api import (
    PROTOCOL,
    Busy,
    Context,
    JobRef,
    JobStatus,
    Observation,
    Outcome,
    Reason,
    Refused,
    Rejected,
    Unreachable,
)
from caliban.platform.google import Json, cloud_logs, machines
from caliban.platform.google.backend_base import GoogleCloudMixin
from caliban.platform.google.errors import (
    HARDWARE_QUOTA,
    HOW_TO_LOG_IN,
    GoogleError,
    LoggedOut,
    Throttled,
)
from caliban.platform.google.options import AccountConfig, TrainingConfig
from caliban.platform.output_storage import HasRemoteStorage
from caliban.platform.replicas import Replica, ReplicaGroup, ReplicatedBackend, refuse
from caliban.runtime import causes, times
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot

if TYPE_CHECKING:
    from caliban.platform.google.storage import BucketStorage

# Both services run each role in a pool of machines, and give the lead a pool of its own.
LEAD = "lead"
PARAMETER_SERVER = "ps"
POOLS = (LEAD, "worker", PARAMETER_SERVER, "evaluator")

LAG_ENV = "CALIBAN_GOOGLE_LAG"
_DEFAULT_LAG = 5
_STATUSES = {
    "RUNNING": JobStatus.RUNNING,
    "PAUSED": JobStatus.RUNNING,
    "UPDATING": JobStatus.RUNNING,
    "SUCCEEDED": JobStatus.SUCCEEDED,
    "FAILED": JobStatus.FAILED,
    "EXPIRED": JobStatus.FAILED,
    "PARTIALLY_SUCCEEDED": JobStatus.FAILED,
    "CANCELLED": JobStatus.STOPPED,
}
_WAITING_MESSAGES = {
    "QUEUED": "Queued by Google, perhaps for quota.",
    "PAUSED": "Paused by Google.",
}
_EXIT_CODE = re.compile(r"non-zero status of ([0-9]+)")
_PREEMPTED = re.compile("STOCKOUT|preempt", re.IGNORECASE)
_MINUTE = 60
_DEFAULT_TIME_LIMIT = 7 * 86400  # Seconds, for a job that names none.
_MIN_DISK_GIGABYTES = 100
_LOG_RETENTION = 30 * 86400  # Seconds for which Cloud Logging keeps entries by default.


class TrainingBackend(GoogleCloudMixin, ReplicatedBackend, HasRemoteStorage):
    protocol = PROTOCOL
    supports_root = True
    outputs_flag = "--output_uri gs://..."
    pace = 1.0
    title: ClassVar[str]  # The name of the service, for messages.
    has_separate_tpus: ClassVar[bool] = False  # Whether a TPU is a machine of its own.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Both hold readings of `time.monotonic`.
        self._recent_submissions: deque[float] = deque()
        self._cancelled_at: dict[str, float] = {}  # By remote id.

    @cached_property
    def config(self) -> TrainingConfig:
        return TrainingConfig.parse(self.context.options)

    @property
    def account_config(self) -> AccountConfig:
        return self.config.account

    def settle(self) -> Options:
        from_shell = self.config.job.names_from_shell
        if from_shell:
            raise UsageError(
                f"{self.title} shows a job's variables to the whole project, so it cannot carry "
                f"--env {from_shell[0]}. Have the job read Secret Manager, with --service_account."
            )
        if "cloud_key" in self.context.flags:
            self.config.image.existing_cloud_key()
        if self.config.image.image_tag and "warn_signal" in self.context.flags:
            raise refuse("--warn_signal", "An --image_tag", "Use --container_image.")
        self.config.warning.check("warn_signal" in self.context.flags, self.replica_group)
        settled = dict(remote_image.settle(self.config.image, self.context))
        settled["project_id"] = self._configured_project()
        # This same instance goes on to prepare the launch, so it must see the settled values.
        self.config = type(self.config).parse({**self.context.options, **settled})
        return settled

    def adapt_replica_group(self, group: ReplicaGroup) -> ReplicaGroup:
        replicas = self.config.replicas
        if replicas.restart_policy is not None:
            unsupported = f"--restart_policy {replicas.restart_policy}"
        elif replicas.max_restarts is not None:
            unsupported = f"--max_restarts {replicas.max_restarts}"
        elif replicas.success_policy not in (None, "lead"):
            unsupported = f"--success_policy {replicas.success_policy}"
        else:
            return group
        raise refuse(unsupported, self.title, "Drop it, or use --platform gke.")

    def keeps_outputs(self) -> bool:
        return bool(self.config.output_uri)

    def describe(self) -> str:
        project = self.config.account.project_id
        return f"on {self.title} ({project}, {self.config.region}, {self._machine.type})"

    def examine(self) -> str:
        project = self._configured_project()
        self._check_access(project)
        return f"{self.title} answers for {project}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        self._check_access(self._configured_project())  # Do this before the slow build.
        image = self.config.image
        if recorded or image.image_tag:
            return dict(recorded or {"image": image.image_tag})
        return remote_image.publish(
            image,
            self.context,
            snapshot,
            program,
            gpus=self._machine.gpus,
            registry=self.prepare_google_registry(image.registry, self.config.region),
            login=self.registry_login,
        )

    def submit(self, jobs: Sequence[JobRef]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for job in jobs:
            outcome = self._submit_one(job)
            outcomes.append(outcome)
            if isinstance(outcome, Busy | Refused):
                # The other jobs would fare no better, so they go back to the queue unsent.
                busy = outcome if isinstance(outcome, Busy) else Busy(str(outcome))
                outcomes += [busy for _ in jobs[len(outcomes) :]]
                break
        return outcomes

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        try:
            return self._poll(jobs)
        except GoogleError as error:
            raise Unreachable(str(error)) from error

    def stop(self, jobs: Sequence[JobRef]) -> None:
        for job in jobs:
            remote_id = self._remote_id(job)
            if remote_id:
                self._cancel(job, remote_id)

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        remote_id = self._remote_id(job)
        if not remote_id:
            return b"", cursor
        place = self._place_in_pools(replica)
        source = cloud_logs.LogSource(
            project=self._project(job),
            job_id=remote_id,
            task_name=self._log_task_name(place.role, place.number),
            created=job.details.get("created") or time.time() - _LOG_RETENTION,
            ended=job.details.get("ended"),
        )
        return cloud_logs.read(self.account, source, cursor, self._lag)

    def log_is_whole(self, job: JobRef, cursor: str | None) -> bool:
        return cloud_logs.is_whole(cursor, job.details.get("ended"))

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        if not self._output_uri(job):
            raise CalibanError(f"Job {job.id} had no --output_uri, so its files ended with it.")
        self.fetch_matching(job, folder, ["*"])

    def fetch_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        if self.config.output_uri:
            self.output_storage().fetch(job, folder, patterns)

    def output_storage(self) -> "BucketStorage":
        from caliban.platform.google.storage import BucketStorage

        assert self.config.output_uri
        return BucketStorage(self.account, self.config.output_uri)

    def runs_entry_point(self) -> bool:
        return not self.config.image.image_tag

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        """Does nothing: a finished job costs nothing, and its record belongs to the project."""

    @property
    @abstractmethod
    def _jobs(self) -> Any:
        """The collection of jobs in the service's API."""

    @abstractmethod
    def _check_access(self, project: str) -> None:
        """Make a cheap call, which raises if the user cannot use the service in this project."""

    @abstractmethod
    def _create(self, job: JobRef) -> Observation:
        """Create the remote job, unless an earlier attempt did. May raise Busy or Refused."""

    @abstractmethod
    def _poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        """Like `poll`, but may raise GoogleError."""

    @abstractmethod
    def _remote_id(self, job: JobRef) -> str | None:
        """None if the job is not known to have been created."""

    @abstractmethod
    def _resource_name(self, job: JobRef, remote_id: str) -> str:
        """The full name of a remote job in the service's API."""

    @abstractmethod
    def _log_task_name(self, role: str, number: int) -> str:
        """Cloud Logging's name for one machine of a pool."""

    def _pool_sizes(self) -> dict[str, int]:
        """How many machines each of `POOLS` has, in that order."""
        group = self.replica_group
        if not group:
            return {**dict.fromkeys(POOLS, 0), LEAD: 1}
        return {
            LEAD: 1,
            "worker": group.workers - 1,
            PARAMETER_SERVER: group.parameter_servers,
            "evaluator": group.evaluators,
        }

    def _place_in_pools(self, replica_name: str | None) -> Replica:
        """The pool of one of our replicas, and its number there. None stands for the lead."""
        if not replica_name or not self.replica_group:
            return Replica(LEAD, 0)
        replicas = self.replica_group.replicas()
        lead = replicas[0]
        replica = replicas[self.replicas().index(replica_name)]
        if replica == lead:
            return Replica(LEAD, 0)
        if replica.role == lead.role:  # The lead has left this pool, so the others move up by one.
            return Replica(replica.role, replica.number - 1)
        return replica

    def _machine_for(self, role: str) -> machines.Machine:
        return machines.PARAMETER_SERVER_MACHINE if role == PARAMETER_SERVER else self._machine

    def _submit_one(self, job: JobRef) -> Outcome:
        recent = self._recent_submissions
        while recent and recent[0] < time.monotonic() - _MINUTE:
            recent.popleft()
        rate = self.config.submit_rate
        if len(recent) >= rate:
            return Busy(f"Keeping to {rate:g} submissions a minute.", Reason.OVER_QUOTA)
        try:
            observation = self._create(job)
        except (Busy, Refused) as outcome:
            return outcome
        except Throttled as error:
            return Busy(f"Waiting for Google's quota of calls. {error}", Reason.OVER_QUOTA)
        except LoggedOut as error:
            return Busy(str(error))
        except GoogleError as error:
            return Refused(str(error)) if error.affects_all_jobs else Rejected(str(error))
        except Unreachable as error:
            message = f"Finding out whether it was created: {error}"
            observation = Observation(JobStatus.SUBMITTING, message=message)
        recent.append(time.monotonic())
        return observation

    def _get(self, job: JobRef, remote_id: str) -> Json | None:
        return self.account.get_or_none(self._jobs.get(name=self._resource_name(job, remote_id)))

    def _cancel(self, job: JobRef, remote_id: str) -> None:
        cancelled_at = self._cancelled_at.get(remote_id)
        if cancelled_at is not None and time.monotonic() - cancelled_at < _MINUTE:
            return  # Asking again so soon would only use up the quota.
        request = self._jobs.cancel(name=self._resource_name(job, remote_id), body={})
        try:
            self.account.call_with_retries(request)
        except GoogleError as error:
            # These three mean that the job has already ended, and then its own result stands.
            if error.status not in (400, 404, 409):
                raise
        self._cancelled_at[remote_id] = time.monotonic()

    def _observation(
        self, job: JobRef, remote_job: Json, *, remote_id: str, error: str, console_page: str
    ) -> Observation:
        """Translate a remote job. `error` is the service's explanation, if the job failed."""
        state = remote_job.get("state", "").removeprefix("JOB_STATE_")
        created = times.seconds(remote_job.get("createTime"))
        started = times.seconds(remote_job.get("startTime"))
        ended = times.seconds(remote_job.get("endTime"))
        status = _status(state, has_started=bool(started))
        details = {"jobId": remote_id, "project_id": self._project(job), "created": created}
        if status.is_terminal():
            details["ended"] = ended or times.seconds(remote_job.get("updateTime")) or created
        url = f"https://console.cloud.google.com/{console_page}?project={self._project(job)}"
        observation = Observation(status, started=started, ended=ended, url=url, details=details)

        if status is JobStatus.SUCCEEDED:
            return observation._replace(exit_code=0)
        if status is JobStatus.FAILED:
            return _with_failure(observation, state, error)
        if status is JobStatus.STOPPED:
            # Google reports a job that reached its time limit as cancelled.
            timeout = self.config.job.timeout
            if started and ended and ended - started >= (timeout or _DEFAULT_TIME_LIMIT):
                message = "Ran past its --timeout."
                if not timeout:
                    message = (
                        "Ran past Google's default limit of seven days. Give a longer --timeout."
                    )
                return observation._replace(
                    status=JobStatus.FAILED, reason=Reason.TIMEOUT, message=message
                )
            return observation._replace(reason=Reason.STOPPED, message="Cancelled.")
        if state in _WAITING_MESSAGES:
            return observation._replace(reason=Reason.PENDING, message=_WAITING_MESSAGES[state])
        return observation

    def _job_variables(self, job: JobRef) -> dict[str, str]:
        """The environment variables that Caliban itself gives the job."""
        uri = self._output_uri(job)
        # Both services mount every bucket under /gcs.
        output_dir = uri.replace("gs://", "/gcs/") if uri else WORKDIR
        return {**job.variables(), "CALIBAN_OUTPUT_DIR": output_dir}

    def _output_uri(self, job: JobRef) -> str | None:
        if not self.config.output_uri:
            return None
        return f"{self.config.output_uri.rstrip('/')}/{job.output_key}"

    def _project(self, job: JobRef) -> str:
        return str(job.details.get("project_id") or self.config.account.project_id)

    def _configured_project(self) -> str:
        """The project that the options, the key file or gcloud's login name. This calls no API."""
        if self.config.account.project_id:
            return self.config.account.project_id
        key = self.config.image.existing_cloud_key()
        if key:
            with suppress(OSError, ValueError, KeyError, TypeError):
                return str(json.loads(Path(key).read_bytes())["project_id"])
            advice = f"The key {key} names none."
        else:
            try:
                return self.account.project(None)
            except LoggedOut:
                advice = HOW_TO_LOG_IN
            except UsageError:
                advice = "Or give your login one: gcloud config set project ID"
        raise MissingFlagError(
            f"Say which Google Cloud project: --project_id ID, or set PROJECT_ID. {advice}",
            "project_id",
        )

    @property
    def _timeout(self) -> str | None:
        """`--timeout`, in the form that Google's APIs take."""
        return f"{math.ceil(self.config.job.timeout)}s" if self.config.job.timeout else None

    @property
    def _disk_gigabytes(self) -> int | None:
        """`--disk`, as the size of the boot disk. Google's gigabytes are binary."""
        disk = self.config.resources.disk
        return max(_MIN_DISK_GIGABYTES, math.ceil(disk / 2**30)) if disk else None

    @cached_property
    def _machine(self) -> machines.Machine:
        return machines.choose(self.config, self.context.notify, self.has_separate_tpus)

    @cached_property
    def _lag(self) -> float:
        """How many seconds Google may take to show a new job or log entry in a list."""
        return float(os.environ.get(LAG_ENV) or _DEFAULT_LAG)


def _status(state: str, has_started: bool) -> JobStatus:
    """A state that we do not know is never taken for a final one."""
    if state == "CANCELLING" and has_started:
        return JobStatus.RUNNING
    return _STATUSES.get(state, JobStatus.SUBMITTED)


def _with_failure(observation: Observation, state: str, error: str) -> Observation:
    """Add the reason, the message and the exit code, all taken from Google's explanation."""
    match = _EXIT_CODE.search(error)
    exit_code = int(match[1]) if match else None
    ending = container_init.ending_of(exit_code)
    if ending:
        reason, message = container_init.EXPLANATIONS[ending]
        return observation._replace(reason=reason, message=message)
    if HARDWARE_QUOTA.search(error):
        reason = Reason.OVER_QUOTA
    elif _PREEMPTED.search(error):
        reason = Reason.EVICTED
    elif re.search("out.of.memory", error, re.IGNORECASE):
        reason = Reason.OUT_OF_MEMORY
    elif exit_code:
        reason, _ = causes.explain(causes.as_returncode(exit_code), b"")
    elif re.search("timeout|timed out|deadline", error, re.IGNORECASE):
        reason = Reason.TIMEOUT
    else:
        reason = Reason.PLATFORM_ERROR
    explanation = " ".join(error.partition("To find out more")[0].split())
    message = explanation or f"Google says {state}."
    return observation._replace(reason=reason, message=message, exit_code=exit_code)
