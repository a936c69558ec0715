"""The Vertex AI backend.

Google chooses a job's id, so a request that is sent twice creates two jobs. Three things guard
against that:

1. Each job carries Caliban's name for it in a label, by which it can be found.
2. Before a request is sent, a receipt file is written to the job's folder. If the reply is lost, we
   keep looking for the job until even a slow list would have shown it, and only then send it again.
3. If a duplicate shows up all the same, it is cancelled.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from caliban._os import files
from caliban.config.options import Options
from caliban.errors import CalibanError, UsageError
from caliban.platform import hardware
from caliban.platform.api import (
    Busy,
    Context,
    JobRef,
    JobStatus,
    Observation,
    Reason,
    Refused,
    Task,
)
from caliban.platform.google import Json, command, labels, machines
from caliban.platform.google.errors import GoogleError, LoggedOut, OverQuota, Throttled
from caliban.platform.google.options import VERTEX_OPTIONS, VertexConfig
from caliban.platform.google.training import POOLS, TrainingBackend
from caliban.platform.remote_image import PLACEHOLDER
from caliban.runtime.paths import JobPaths

_LISTED_FIELDS = "name,labels,state,error,createTime,startTime,endTime,updateTime"
# A job that was sent is looked for during this many times Google's usual lag.
_SEARCH_TIME_IN_LAGS = 12
_QUOTA_RETRY_IN_LAGS = 6  # Each try counts towards the quota on submissions.
_LIVE_STATES = ("QUEUED", "PENDING", "RUNNING", "CANCELLING")
_MAX_USER_VARIABLES = 90  # Google allows 100, and Caliban sets some itself.
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*")


class VertexBackend(TrainingBackend):
    title = "Vertex AI"
    options = VERTEX_OPTIONS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The next two are readings of `time.monotonic`.
        self._last_known_to_hold_quota = -math.inf
        self._next_try_for_quota = -math.inf
        self._quota_message = ""

    @cached_property
    def config(self) -> VertexConfig:
        return VertexConfig.parse(self.context.options)

    def settle(self) -> Options:
        settled = super().settle()
        if machines.is_spot_only(self._machine) and not (self.config.spot or self.config.force):
            self.context.notify(f"Google may not sell {self._machine.type} on demand. Add --spot.")
        return settled

    def render(self, task: Task) -> dict[str, Any]:
        config = self.config
        container = self._container(task)
        # Vertex AI tells the pools' roles by their positions, so one that is unused stays, empty.
        pools = [
            self._pool(role, count, container) if count else {}
            for role, count in self._pool_sizes().items()
        ]
        while not pools[-1]:
            pools.pop()
        # By default Google runs a failed script again and again. Only a spot job needs that.
        scheduling: Json = {"strategy": "SPOT"} if config.spot else {"disableRetries": True}
        if self._timeout:
            scheduling["timeout"] = self._timeout
        job_spec: Json = {"workerPoolSpecs": pools, "scheduling": scheduling}
        if config.service_account:
            job_spec["serviceAccount"] = config.service_account
        return {
            "displayName": (config.naming.name or "caliban")[:90],
            "labels": labels.for_task(config.naming, self._machine, task.params),
            "jobSpec": job_spec,
        }

    def _container(self, task: Task) -> Json:
        variables = self.config.job.split_env({}).stored
        if len(variables) > _MAX_USER_VARIABLES:
            raise UsageError(f"Vertex AI takes at most {_MAX_USER_VARIABLES} variables from --env.")
        # A request cannot carry an empty value or an unusual name, so the command sets those.
        in_request = {}
        in_command = {}
        for name, value in variables.items():
            if value and _VARIABLE_NAME.fullmatch(name):
                in_request[name] = value
            else:
                in_command[name] = value
        words, args = command.for_task(self.config, self.replica_group, task)
        if in_command and not words:
            raise UsageError(
                f"Vertex AI cannot give an --image_tag the variable {min(in_command)}."
            )
        container = {
            "imageUri": self.config.image.image_tag or PLACEHOLDER,
            "command": command.with_variables(in_command, words),
            "args": args,
            "env": _env(in_request),
        }
        return {key: value for key, value in container.items() if value}

    def _pool(self, role: str, count: int, container: Json) -> Json:
        machine = self._machine_for(role)
        spec: Json = {"machineType": machine.type}
        if machine.gpus:
            spec["acceleratorType"] = machines.gpu_name(machine.gpus)
            spec["acceleratorCount"] = machine.gpus.number
        elif machine.tpus and machine.tpus.model in ("V2", "V3"):
            spec["acceleratorType"] = f"TPU_{machine.tpus.model}"
            spec["acceleratorCount"] = machine.tpus.number
        elif machine.tpus:
            # The user has been warned about a size that we do not know. Google will judge it.
            with suppress(UsageError):
                spec["tpuTopology"] = hardware.tpu_topology(machine.tpus)
        pool = {"replicaCount": str(count), "machineSpec": spec, "containerSpec": container}
        if self._disk_gigabytes:
            pool["diskSpec"] = {"bootDiskType": "pd-ssd", "bootDiskSizeGb": self._disk_gigabytes}
        return pool

    def _bind(self, job: JobRef) -> Json:
        """The request to send: the job's spec, with its name, image, labels and variables added."""
        job_spec = dict(job.spec["jobSpec"])
        job_spec["workerPoolSpecs"] = [
            self._bind_pool(job, pool) if pool else {} for pool in job_spec["workerPoolSpecs"]
        ]
        name = job.spec["displayName"] + job.name.removeprefix("caliban")
        return {"displayName": name, "labels": labels.for_job(job), "jobSpec": job_spec}

    def _bind_pool(self, job: JobRef, pool: Json) -> Json:
        container = dict(pool["containerSpec"])
        user_env = container.get("env", [])
        job_variables = self._job_variables(job)
        for variable in user_env:  # The user's value wins.
            job_variables.pop(variable["name"], None)
        container["imageUri"] = job.environment["image"]
        container["env"] = _env(job_variables) + user_env
        return {**pool, "containerSpec": container}

    def _check_access(self, project: str) -> None:
        request = self._jobs.list(parent=self._parent(project), pageSize=1, readMask="name")
        self.account.call_with_retries(request)

    def _create(self, job: JobRef) -> Observation:
        receipt = _receipt(job)
        if receipt.exists():
            (observation,) = self._poll([job])
            if observation:
                return observation
        if time.monotonic() < self._next_try_for_quota:
            raise Busy(self._quota_message, Reason.OVER_QUOTA)
        job.folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(receipt, b"")
        try:
            remote_job = self.account.call(
                self._jobs.create(parent=self._parent(self._project(job)), body=self._bind(job))
            )
        except OverQuota as error:
            receipt.unlink()
            raise self._wait_or_give_up(job, error) from error
        except (GoogleError, Throttled, LoggedOut):  # After these, certainly nothing was created.
            receipt.unlink()
            raise
        files.write_atomically(receipt, _id_of(remote_job).encode())
        self._last_known_to_hold_quota = time.monotonic()
        return self._observe(job, remote_job)

    def _wait_or_give_up(self, job: JobRef, error: OverQuota) -> Busy | Refused:
        """Waiting for hardware helps only while Caliban's own jobs are holding some of it."""
        states = " OR ".join(f'state="JOB_STATE_{state}"' for state in _LIVE_STATES)
        pages = self.account.pages(
            self._jobs.list,
            parent=self._parent(self._project(job)),
            filter=f"labels.{labels.LAUNCH}:* AND ({states})",
            pageSize=1,
            readMask="name",
        )
        now = time.monotonic()
        if any(page.get("customJobs") for page in pages):
            self._last_known_to_hold_quota = now
        # A new job takes a while to appear in the list, and an ended one to give its quota back.
        if now - self._last_known_to_hold_quota > _SEARCH_TIME_IN_LAGS * self._lag:
            return Refused(
                f"{error} No job of Caliban's is using that quota, so waiting would not help. Ask "
                "for less, try another --region, or have the quota raised: "
                "https://console.cloud.google.com/iam-admin/quotas"
            )
        self._next_try_for_quota = now + _QUOTA_RETRY_IN_LAGS * self._lag
        self._quota_message = f"Waiting for other jobs to give back their quota. {error}"
        return Busy(self._quota_message, Reason.OVER_QUOTA)

    def _poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        listed = defaultdict(list)  # Remote jobs, by Caliban's name.
        page_count = 0
        for project, launch in {(self._project(job), job.launch) for job in jobs}:
            if len(jobs) == 1:
                label_filter = f"labels.{labels.JOB}={jobs[0].name}"
            else:
                label_filter = f"labels.{labels.LAUNCH}={launch}"
            pages = self.account.pages(
                self._jobs.list,
                parent=self._parent(project),
                filter=label_filter,
                pageSize=1000,
                readMask=_LISTED_FIELDS,
            )
            for page in pages:
                page_count += 1
                for remote_job in page.get("customJobs", ()):
                    listed[remote_job["labels"][labels.JOB]].append(remote_job)
        # Two calls a second are a fifth of the project's usual quota.
        self.pace = max(1.0, page_count / 2)
        return [self._resolve(job, listed[job.name]) for job in jobs]

    def _resolve(self, job: JobRef, candidates: list[Json]) -> Observation | None:
        """Observe a job, given the listed remote jobs that carry its name, and cancel duplicates.

        The real one is the one whose id we know. If we know none, it is the oldest.
        """
        candidates.sort(key=lambda remote_job: (remote_job["createTime"], remote_job["name"]))
        by_id = {_id_of(remote_job): remote_job for remote_job in candidates}
        real_id = self._known_id(job) or next(iter(by_id), None)
        for remote_id, remote_job in by_id.items():
            if remote_id != real_id and not self._observe(job, remote_job).status.is_terminal():
                with suppress(CalibanError):  # The next poll tries again.
                    self._cancel(job, remote_id)

        if real_id in by_id:
            return self._observe(job, by_id[real_id])
        if self._was_sent_recently(job):  # The list may simply not show it yet.
            if real_id:
                return Observation(JobStatus.SUBMITTED)
            return Observation(JobStatus.SUBMITTING, message="Finding out whether it was created.")
        unlisted = self._get(job, real_id) if real_id else None
        return self._observe(job, unlisted) if unlisted else None

    def _was_sent_recently(self, job: JobRef) -> bool:
        try:
            sent_at = _receipt(job).stat().st_mtime
        except FileNotFoundError:
            return False
        return time.time() - sent_at < _SEARCH_TIME_IN_LAGS * self._lag

    def _observe(self, job: JobRef, remote_job: Json) -> Observation:
        remote_id = _id_of(remote_job)
        return self._observation(
            job,
            remote_job,
            remote_id=remote_id,
            error=remote_job.get("error", {}).get("message", ""),
            console_page=f"vertex-ai/locations/{self.config.region}/training/{remote_id}",
        )

    def _known_id(self, job: JobRef) -> str | None:
        """The remote id, if the history or the receipt has it."""
        return job.details.get("jobId") or files.read_end(_receipt(job), 100).decode() or None

    def _remote_id(self, job: JobRef) -> str | None:
        known_id = self._known_id(job)
        if known_id:
            return known_id
        (observation,) = self.poll([job])
        return observation.details.get("jobId") if observation else None

    def _resource_name(self, job: JobRef, remote_id: str) -> str:
        return f"{self._parent(self._project(job))}/customJobs/{remote_id}"

    def _log_task_name(self, role: str, number: int) -> str:
        return f"workerpool{POOLS.index(role)}-{number}"

    def _parent(self, project: str) -> str:
        return f"projects/{project}/locations/{self.config.region}"

    @cached_property
    def _jobs(self) -> Any:
        api = self.account.api("aiplatform", "v1", self.config.region)
        return api.projects().locations().customJobs()


def _receipt(job: JobRef) -> Path:
    """A file that is empty while a request's outcome is unknown, and then holds the remote id."""
    return JobPaths(job.folder).submission_receipt


def _id_of(remote_job: Json) -> str:
    return str(remote_job["name"].rpartition("/")[2])


def _env(variables: dict[str, str]) -> list[Json]:
    """Vertex AI expands $(NAME) in a value, and reads $$ as $."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()]
