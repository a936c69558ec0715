"""The Slurm backend."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from caliban.config.options import Options
from caliban.errors import UsageError, suggest
from caliban.image.engine import ENGINES
from caliban.platform import host_python, replicas
from caliban.platform.api import (
    FOUND_ENVIRONMENT,
    PROTOCOL,
    Busy,
    Context,
    JobRef,
    JobStatus,
    Observation,
    Outcome,
    Refused,
    Task,
    Unreachable,
)
from caliban.platform.shim_backend import ShimBackend
from caliban.platform.slurm import script, status
from caliban.platform.slurm.client import ArrayTask, Slurm, TaskKey
from caliban.platform.slurm.node_request import NodeRequest
from caliban.platform.slurm.options import (
    OPTIONS,
    SBATCH_ARG,
    SlurmConfig,
    sbatch_arguments,
    srun_command,
)
from caliban.platform.slurm.tickets import Ticket
from caliban.runtime import journal, termination
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import CodeSource, JobRequest
from caliban.runtime.variables import Isolation
from caliban.snapshot.program import PYTHON, Program
from caliban.snapshot.store import Snapshot

_NO_ARRAYS = (
    "This cluster has job arrays switched off (MaxArraySize is 0), and Caliban submits every job "
    "in one. Ask its administrators to allow them."
)


class SlurmBackend(ShimBackend):
    protocol = PROTOCOL
    options = OPTIONS
    shares_files = True
    pace = 2.0

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._client: Slurm | None = None
        self._max_array_size = 0  # Zero until Slurm has been asked.

    @cached_property
    def config(self) -> SlurmConfig:
        return SlurmConfig.parse(self.context.options)

    def settle(self) -> Options:
        runtime = self._runtime
        needs_image = runtime != "host"
        if runtime in ENGINES or needs_image != bool(self.config.container_image):
            raise UsageError(
                "On Slurm, a container takes --runtime apptainer or pyxis, and --container_image."
            )
        if runtime == "pyxis" and self.replica_group:
            raise replicas.refuse("--distributed", "--runtime pyxis", "Use apptainer.")
        self.config.warning.check("warn_signal" in self.context.flags, self.replica_group)
        settled: dict[str, Any] = {}
        default_signal = self.context.environ.get("SBATCH_SIGNAL")
        if default_signal and not self.config.timeout_warning():
            # The node must know of it, or a script that saves and exits would seem to succeed.
            sbatch_args = (*self.config.sbatch_args, [f"--signal={default_signal}"])
            self.config = replace(self.config, sbatch_args=sbatch_args)
            settled[SBATCH_ARG.name] = list(sbatch_args)
        warning = self.config.timeout_warning()
        if warning:
            warning.check_reaches(self.replica_group)
        python = host_python.settle(self.config.python, runtime, self.context)
        self.config = replace(self.config, python=python)
        return {**settled, "runtime": runtime, "python": python}

    def describe(self) -> str:
        partition = self.config.partition
        return f"on Slurm, in {partition}" if partition else "on Slurm"

    def links_to_project(self) -> bool:
        return True

    def examine(self) -> str:
        return f"the cluster {Slurm(self.context.environ).cluster_name} answers"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        environ = self.context.environ
        slurm = Slurm(environ)
        self._check_submission(slurm, snapshot)
        self._check_apptainer(snapshot)

        environment = {"cluster": slurm.cluster_name, "slurm_conf": environ.get("SLURM_CONF")}
        if self.config.container_image:
            environment["image"] = self._container_image
            return environment
        python = self.config.python
        return environment | host_python.prepare(
            snapshot,
            program,
            python=python,
            environ={**environ, **self.config.job.stored_env},
            notify=self.context.notify,
            # Set-up lines may give jobs another Python than the one here.
            is_known_here=bool(python) or not self.config.setup,
        )

    def render(self, task: Task) -> dict[str, Any]:
        program = self.replica_group.program(task.program) if self.replica_group else task.program
        env = self.config.job.split_env(self.context.environ)
        command = [*program.command, *task.args]
        if command[0] == PYTHON and self.config.python:
            command[0] = self.config.python
        return {
            "command": command,
            "sbatch": self._sbatch_args,
            "env": env.stored,
            "env_from_shell": env.from_shell,
            "setup": list(self.config.setup),
            "runtime": self._runtime,
            "container_image": self._container_image,
            "timeout": self.config.job.timeout,
            "grace": self.config.grace,
        }

    def submit(self, jobs: Sequence[JobRef]) -> list[Outcome]:
        try:
            if not self._max_array_size:
                self._max_array_size = self._slurm(jobs[0]).max_array_size
            # A job that has a ticket was submitted before.
            outcomes = self._submit_in_arrays([job for job in jobs if not Ticket.find(job.folder)])
        except OSError as error:
            raise Unreachable(f"Cannot write to the jobs' folders: {error}") from error
        return [outcomes.get(job.name, Observation(JobStatus.SUBMITTED)) for job in jobs]

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        try:
            jobs_root = JobPaths(jobs[0].folder).jobs_root
            if not jobs_root.exists():
                raise Unreachable(f"{jobs_root} is missing. Look from a machine that has it.")
            tickets = [Ticket.find(job.folder) for job in jobs]
            tasks = self._find_tasks(jobs, tickets)
            return [
                self._observe(job, ticket, tasks.get(ticket.task)) if ticket else None
                for job, ticket in zip(jobs, tickets, strict=True)
            ]
        except OSError as error:
            raise Unreachable(f"Cannot use the jobs' folders: {error}") from error

    def stop(self, jobs: Sequence[JobRef]) -> None:
        keys = []
        for job in jobs:
            ticket = Ticket.find(job.folder)
            if ticket:
                # Slurm has its own grace period. This makes the shim keep to ours.
                with suppress(OSError):  # With a full disk, Slurm's will have to do.
                    termination.request_stop(JobPaths(job.folder), job.grace)
                keys.append(ticket.task)
        if not keys:
            return
        slurm = self._slurm(jobs[0])
        queue = slurm.queue({key.array for key in keys})
        tasks = [queue[key] for key in keys if key in queue]
        live_ids = [task.id for task in tasks if not status.is_final(task)]
        if live_ids:
            slurm.cancel(live_ids)

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        for job in jobs:
            ticket = Ticket.find(job.folder)
            if ticket:
                ticket.slurm_output.unlink(missing_ok=True)

    def job_request(self, job: JobRef) -> JobRequest:
        assert job.snapshot
        warning = self.config.timeout_warning()
        return JobRequest(
            name=job.name,
            command=job.spec["command"],
            folder=job.folder,
            output_dir=job.output_dir,
            snapshot=job.snapshot,
            code=CodeSource.COPY,
            timeout=job.spec["timeout"],
            grace=job.spec["grace"],
            warn_signal=warning.signal if warning else None,
            warn_after=warning.after if warning else None,
        )

    def _check_submission(self, slurm: Slurm, snapshot: Snapshot) -> None:
        """Raises UsageError if Slurm would refuse the jobs, however long they waited."""
        if not slurm.max_array_size:
            raise UsageError(_NO_ARRAYS)
        try:
            with suppress(Busy):
                arguments = ["--test-only", *self._sbatch_args]
                slurm.submit(arguments, "#!/bin/sh\n", snapshot.store_root)
        except Refused as error:
            raise UsageError(f"{error}{self._gpu_type_advice(slurm)}") from error

    def _gpu_type_advice(self, slurm: Slurm) -> str:
        wanted = self.config.resources.gpu_type_as_typed
        known = slurm.gpu_types() if wanted else []
        if not wanted or not known or wanted in known:
            return ""
        return f". Its types of GPU are {', '.join(known)}.{suggest(wanted.lower(), known)}"

    def _check_apptainer(self, snapshot: Snapshot) -> None:
        """Raises UsageError if the program or the image is missing, and no set-up can add it."""
        image = self._container_image
        if self._runtime != "apptainer" or not image or self.config.setup:
            return
        if not shutil.which("apptainer", path=self.context.environ.get("PATH")):
            raise UsageError(
                "There is no apptainer on the PATH. Add it, or have the nodes load it, as in "
                "--setup 'module load apptainer'."
            )
        if "://" not in image and not (snapshot.project / image).exists():
            raise UsageError(
                f"There is no image at {image}. Name a .sif file, or a URL such as docker://{image}."
            )

    def _submit_in_arrays(self, jobs: Sequence[JobRef]) -> dict[str, Outcome]:
        """Submit the jobs in as few arrays as Slurm accepts. Returns the outcomes by job name."""
        if not self._max_array_size:
            return {job.name: Refused(_NO_ARRAYS) for job in jobs}
        outcomes: dict[str, Outcome] = {}
        remaining = list(jobs)
        while array := remaining[: self._max_array_size]:
            try:
                outcomes.update(self._submit_array(array))
            except (Busy, Refused) as error:
                if isinstance(error, Busy) and len(array) > 1:
                    self._max_array_size = len(array) // 2  # There may be room for a smaller one.
                    continue
                outcomes[remaining[0].name] = error
                for job in remaining[1:]:
                    outcomes[job.name] = Busy(str(error))
                break
            remaining = remaining[len(array) :]
        return outcomes

    def _submit_array(self, jobs: Sequence[JobRef]) -> dict[str, Outcome]:
        # A new name for each try, so that a task of an earlier try cannot take this try's ticket.
        name = f"{jobs[0].name}-{os.urandom(2).hex()}"
        tickets = []
        for position, job in enumerate(jobs):
            job.folder.mkdir(parents=True, exist_ok=True)
            self._node_request(job).write()
            ticket = Ticket(job.folder, TaskKey(name, position))
            ticket.issue()
            tickets.append(ticket)

        launch_folder = JobPaths(jobs[0].folder).launch_folder
        escaped_folder = str(launch_folder).replace("%", "%%")
        arguments = [
            f"--job-name={name}",
            f"--array=0-{len(jobs) - 1}",
            "--export=ALL",
            "--requeue",
            f"--output={escaped_folder}/%x-%a.out",  # This is `JobPaths.slurm_output`.
            "--open-mode=append",
            *jobs[0].spec["sbatch"],
        ]
        slurm = self._slurm(jobs[0])
        try:
            array_id = slurm.submit(arguments, script.for_array(jobs, name), launch_folder)
        except (Busy, Refused):
            for ticket in tickets:
                ticket.withdraw()
            raise
        outcomes: dict[str, Outcome] = {}
        for position, job in enumerate(jobs):
            details = {"slurm_id": f"{array_id}_{position}"}
            outcomes[job.name] = Observation(JobStatus.SUBMITTED, details=details)
        return outcomes

    def _node_request(self, job: JobRef) -> NodeRequest:
        resources = self.config.resources
        prefix = script.container_prefix(job, resources)
        env = {
            **script.container_variables(job, resources),
            **job.variables(),
            **job.spec["env"],
            "CALIBAN_OUTPUT_DIR": str(job.output_dir),
        }
        return NodeRequest(
            job=self.job_request(job)._replace(spawn=[*prefix, *job.spec["command"]], env=env),
            replica_group=self.replica_group,
            srun=srun_command(resources),
            isolation=Isolation.from_json(job.environment),
            python=self._python_to_describe(job, prefix),
        )

    def _python_to_describe(self, job: JobRef, prefix: list[str]) -> list[str]:
        """The command that starts the job's Python, if only its node can say what that has."""
        # pyxis would import the whole image a second time.
        if "packages" in job.environment or self._runtime == "pyxis":
            return []
        return [*prefix, self.config.python or PYTHON]

    def _find_tasks(
        self, jobs: Sequence[JobRef], tickets: Sequence[Ticket | None]
    ) -> dict[TaskKey, ArrayTask]:
        """What Slurm knows of the tasks of these jobs, each of which may have a ticket.

        The queue is asked first. The accounting database lags, and does not show a requeue, so it
        is asked only how the tasks that have left the queue ended.
        """
        submitted = [(job, ticket) for job, ticket in zip(jobs, tickets, strict=True) if ticket]
        if not submitted:
            return {}
        slurm = self._slurm(jobs[0])
        queued = slurm.queue({ticket.task.array for _, ticket in submitted})
        missing = [job for job, ticket in submitted if ticket.task not in queued]
        if not missing:
            return queued
        cluster = jobs[0].environment.get("cluster")
        if cluster != slurm.cluster_name:
            raise Unreachable(f"These jobs are on the cluster {cluster}. Look from there.")

        # If the reply to its submission was lost, a job may have no id. Its files must do then.
        array_ids = {
            job.details["slurm_id"].partition("_")[0]
            for job in missing
            if "slurm_id" in job.details and not journal.read(JobPaths(job.folder)).is_success
        }
        accounted = slurm.accounting(array_ids)
        ended = {key: task for key, task in accounted.items() if status.is_final(task)}
        return ended | queued

    def _observe(self, job: JobRef, ticket: Ticket, task: ArrayTask | None) -> Observation | None:
        record = journal.read(JobPaths(job.folder))
        observation: Observation | None
        if task and not status.is_final(task):
            observation = status.of_live_task(task, record)
        elif task is None and ticket.withdraw():
            return None  # It never started, and now it never will.
        else:
            request = self.job_request(job)
            observation = status.of_ended_task(task, record, request, ticket.slurm_output)
            if not record.is_empty and not record.closed:  # Its shim did not get to do this.
                request.clear_workdir()
        if observation is None:
            return None
        if self.replica_group or self._runtime == "pyxis":
            # srun starts such a job's processes elsewhere, so its shim has measured only srun.
            observation = observation._replace(usage=None)
        details = dict(observation.details)
        if task:
            details["slurm_id"] = task.id
        if record.environment:
            details[FOUND_ENVIRONMENT] = record.environment
        return self.with_replicas(job, observation._replace(details=details))

    def _slurm(self, job: JobRef) -> Slurm:
        """The client for the cluster that the job's launch was made for."""
        if self._client is None:
            environ = dict(self.context.environ)
            if job.environment.get("slurm_conf"):
                environ["SLURM_CONF"] = job.environment["slurm_conf"]
            self._client = Slurm(environ)
        return self._client

    @cached_property
    def _runtime(self) -> str:
        """A setting of docker or podman is meant for local runs, so here it is passed over."""
        runtime = self.config.runtime
        if runtime is None or (runtime in ENGINES and "runtime" not in self.context.flags):
            return "host"
        return runtime

    @cached_property
    def _container_image(self) -> str | None:
        """A file is named by its absolute path, because a job does not start in the project."""
        image = self.config.container_image
        project = self.context.project
        if image and project and os.path.exists(project / image):
            return os.path.normpath(project / image)
        return image

    @cached_property
    def _sbatch_args(self) -> list[str]:
        return sbatch_arguments(self.config, self.replica_group)
