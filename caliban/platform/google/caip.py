"""The backend for AI Platform Training (CAIP).

Caliban chooses each job's id, so a request that is sent twice cannot create two jobs.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from caliban.config import home
from caliban.config.options import Options
from caliban.errors import UsageError
from caliban.platform import hardware
from caliban.platform.api import JobRef, JobStatus, Observation, Task
from caliban.platform.google import Json, command, labels, machines
from caliban.platform.google.errors import GoogleError
from caliban.platform.google.options import CAIP_OPTIONS
from caliban.platform.google.training import LEAD, PARAMETER_SERVER, TrainingBackend
from caliban.platform.remote_image import PLACEHOLDER

# For each role, how its fields' names begin in a request, as in masterType and masterConfig.
_FIELD_PREFIXES = {
    LEAD: "master",
    "worker": "worker",
    PARAMETER_SERVER: "parameterServer",
    "evaluator": "evaluator",
}
_MAX_SINGLE_LOOKUPS = 3  # To poll more jobs than this, list their whole launch.


class CaipBackend(TrainingBackend):
    title = "AI Platform"
    options = CAIP_OPTIONS
    has_separate_tpus = True

    def settle(self) -> Options:
        self.context.notify(
            "Google's shutdown date for AI Platform Training was 2025-01-31. "
            "--platform vertex is its successor."
        )
        return super().settle()

    def render(self, task: Task) -> dict[str, Any]:
        config, group, machine = self.config, self.replica_group, self._machine
        container = command.for_task(config, group, task)
        variables = config.job.split_env({}).stored
        if not container.command and (variables or config.output_uri):
            raise UsageError("AI Platform cannot give an --image_tag --env or --output_uri.")
        if group and machine.tpus:
            raise UsageError(
                "On AI Platform a TPU takes the workers' place. Use --platform vertex."
            )

        replica_config: Json = {"imageUri": config.image.image_tag or PLACEHOLDER}
        if container.command:
            replica_config["containerCommand"] = command.with_variables(
                variables, container.command
            )
        request: Json = {"region": config.region, "scaleTier": "CUSTOM", "args": container.args}
        for role, count in self._pool_sizes().items():
            if count:
                request |= self._role_fields(role, count, replica_config)
        if machine.tpus:
            request |= _tpu_fields(machine.tpus)
        if group:
            request["useChiefInTfConfig"] = True
        if config.service_account:
            request["serviceAccount"] = config.service_account
        if self._timeout:
            request["scheduling"] = {"maxRunningTime": self._timeout}
        return {
            "jobId": self._job_id_prefix,
            "labels": labels.for_task(config.naming, machine, task.params),
            "trainingInput": request,
        }

    def _role_fields(self, role: str, count: int, replica_config: Json) -> Json:
        machine = self._machine_for(role)
        if machine.gpus:
            accelerator = {
                "type": machines.gpu_name(machine.gpus),
                "count": str(machine.gpus.number),
            }
            replica_config = {**replica_config, "acceleratorConfig": accelerator}
        if self._disk_gigabytes:
            disk = {"bootDiskSizeGb": self._disk_gigabytes}
            replica_config = {**replica_config, "diskConfig": disk}
        prefix = _FIELD_PREFIXES[role]
        fields = {f"{prefix}Type": machine.type, f"{prefix}Config": replica_config}
        if role != LEAD:
            fields[f"{prefix}Count"] = str(count)
        return fields

    def _bind(self, job: JobRef) -> Json:
        """The request to send: the job's spec, with its id, image, labels and variables added."""
        request = dict(job.spec["trainingInput"])
        for prefix in _FIELD_PREFIXES.values():
            replica_config = dict(request.get(f"{prefix}Config", {}))
            if "imageUri" not in replica_config:  # This role has no replicas, or is a TPU.
                continue
            replica_config["imageUri"] = job.environment["image"]
            if replica_config.get("containerCommand"):  # A request has no field for variables.
                replica_config["containerCommand"] = command.with_variables(
                    self._job_variables(job), replica_config["containerCommand"]
                )
            request[f"{prefix}Config"] = replica_config
        return {
            "jobId": self._remote_id(job),
            "labels": labels.for_job(job),
            "trainingInput": request,
        }

    def _check_access(self, project: str) -> None:
        self.account.call_with_retries(self._jobs.list(parent=f"projects/{project}", pageSize=1))

    def _create(self, job: JobRef) -> Observation:
        request = self._jobs.create(parent=f"projects/{self._project(job)}", body=self._bind(job))
        try:
            remote_job = self.account.call(request)
        except GoogleError as error:
            if error.status != 409:
                raise
            return Observation(JobStatus.SUBMITTED)  # An earlier attempt created it.
        return self._observe(job, remote_job)

    def _poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        listed = self._list_launches(jobs)
        self.pace = max(1.0, len(listed) / 200)  # At most two pages a second.
        observations = []
        for job in jobs:
            remote_id = self._remote_id(job)
            remote_job = listed.get(remote_id) or self._get(job, remote_id)
            observations.append(self._observe(job, remote_job) if remote_job else None)
        return observations

    def _list_launches(self, jobs: Sequence[JobRef]) -> dict[str, Json]:
        """Every remote job of these jobs' launches, by id. Nothing, if the jobs are few."""
        # A job without a snapshot was imported, so its id does not begin with that of a launch.
        ours = [job for job in jobs if job.snapshot]
        if len(ours) <= _MAX_SINGLE_LOOKUPS:
            return {}
        launches = {(self._project(job), self._remote_id(job).rpartition("_")[0]) for job in ours}
        listed: dict[str, Json] = {}
        for project, launch_prefix in launches:
            pages = self.account.pages(
                self._jobs.list,
                parent=f"projects/{project}",
                filter=f"jobId:{launch_prefix}_*",
                pageSize=100,
            )
            for page in pages:
                listed |= {remote_job["jobId"]: remote_job for remote_job in page.get("jobs", ())}
        return listed

    def _observe(self, job: JobRef, remote_job: Json) -> Observation:
        remote_id = remote_job["jobId"]
        return self._observation(
            job,
            remote_job,
            remote_id=remote_id,
            error=remote_job.get("errorMessage", ""),
            console_page=f"ai-platform/jobs/{remote_id}",
        )

    def _remote_id(self, job: JobRef) -> str:
        if job.details.get("jobId"):
            return str(job.details["jobId"])
        unique_suffix = job.name.removeprefix("caliban").replace("-", "_")
        return str(job.spec.get("jobId", "caliban") + unique_suffix)

    def _resource_name(self, job: JobRef, remote_id: str) -> str:
        return f"projects/{self._project(job)}/jobs/{remote_id}"

    def _log_task_name(self, role: str, number: int) -> str:
        return f"{'master' if role == LEAD else role}-replica-{number}"

    @cached_property
    def _job_id_prefix(self) -> str:
        """An id starts with a letter, and has only letters, digits and underscores."""
        name = self.config.naming.name or f"caliban_{home.user()}"
        name = re.sub(r"\W+", "_", name, flags=re.ASCII)
        return re.sub(r"^[^A-Za-z]+", "", name)[:90] or "caliban"

    @cached_property
    def _jobs(self) -> Any:
        return self.account.api("ml", "v1").projects().jobs()


def _tpu_fields(tpus: hardware.Accelerators) -> Json:
    """AI Platform treats a TPU as the job's only worker."""
    accelerator = {"type": f"TPU_{tpus.model}", "count": str(tpus.number)}
    return {
        "workerCount": "1",
        "workerType": "cloud_tpu",
        "workerConfig": {"acceleratorConfig": accelerator, "tpuTfVersion": "1.14"},
    }
