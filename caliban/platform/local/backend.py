"""The local backend. It hands each job to a shim, and learns of it from its journal."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from caliban._os import locks
from caliban.config.options import Options
from caliban.errors import CalibanError, UsageError
from caliban.image.engine import EngineError
from caliban.image.entry import WORKDIR
from caliban.platform import host_python, replicas
from caliban.platform.api import (
    PROTOCOL,
    Busy,
    Context,
    JobRef,
    JobStatus,
    Observation,
    Outcome,
    Task,
    Unreachable,
)
from caliban.platform.local import container_options, gpus, runtimes
from caliban.platform.local.options import OPTIONS, LocalConfig
from caliban.platform.shim_backend import (
    Placement,
    ShimBackend,
    distributed_command,
    final_observation,
)
from caliban.runtime import journal, orphans, processes, termination
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import CodeSource, JobRequest
from caliban.runtime.shim_pool import ShimPool
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot

_SPARE_BYTES = 2**18  # What must be free on the disk, beyond a job's copy of the code.


class LocalBackend(ShimBackend):
    protocol = PROTOCOL
    on_this_host = True
    options = OPTIONS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # These hold open files, so they are made only when they are first needed.
        self._shims: ShimPool | None = None
        self._gpu_slots: gpus.Slots | None = None

    @cached_property
    def config(self) -> LocalConfig:
        return LocalConfig.parse(self.context.options)

    def settle(self) -> Options:
        self._check_gpus()
        self.config.warning.check("warn_signal" in self.context.flags, self.replica_group)
        runtime = self._runtime_name
        if self.replica_group and runtime != "host":
            raise replicas.refuse("--distributed", f"--runtime {runtime}", "Use --runtime host.")
        python = host_python.settle(self.config.python, runtime, self.context)
        self.config = replace(self.config, python=python)
        return {"runtime": runtime, "python": python}

    def capacity(self) -> int:
        gpus_per_worker = self._gpus_per_worker
        if not gpus_per_worker:
            return max(1, _usable_cores() // self._workers)
        pool_size = len(self._gpu_pool.devices)
        if gpus_per_worker < 1:
            return pool_size * gpus.shares_that_fit(gpus_per_worker) // self._workers
        return pool_size // (int(gpus_per_worker) * self._workers)

    def describe(self) -> str:
        where = self._runtime.describe()
        if not self._gpus_per_worker:
            return where
        pool = ",".join(self._gpu_pool.devices.values())
        return f"{where}, {self._gpus_per_worker:g} GPU each, taking turns at GPU {pool}"

    def links_to_project(self) -> bool:
        return not self.config.in_place

    def examine(self) -> str:
        runtime = self._runtime.examine()
        if self._gpu_pool.problem:
            raise CalibanError(f"{self._gpu_pool.problem} Fix the driver, or run with --nogpu.")
        return f"{runtime}; GPUs: {','.join(self._gpu_pool.devices.values()) or 'none'}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        return self._runtime.prepare(snapshot, program, recorded)

    def render(self, task: Task) -> dict[str, Any]:
        program = self.replica_group.program(task.program) if self.replica_group else task.program
        command = self._runtime.command(program)
        return {"command": [*command, *task.args], "first_arg": len(command), **self._shared_spec}

    def submit(self, jobs: Sequence[JobRef]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for index, job in enumerate(jobs):
            try:
                self._submit(job)
            except Busy as busy:  # The later jobs wait too, so that jobs start in order.
                outcomes.extend(busy for _ in jobs[index:])
                break
            outcomes.append(Observation(JobStatus.SUBMITTED))
        return outcomes

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        observations = []
        try:
            for job in jobs:
                observation = self._observe(job)
                observations.append(self.with_replicas(job, observation) if observation else None)
        except OSError as error:
            raise Unreachable(f"Cannot use the job's folder: {error}") from error
        except EngineError as error:
            raise Unreachable(str(error)) from error
        return observations

    def stop(self, jobs: Sequence[JobRef]) -> None:
        for job in jobs:
            if job.folder.exists():
                self._stop(job)

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        """A job leaves nothing here but its folders, and those belong to the history."""

    def wait(self, timeout: float) -> None:
        if self._gpu_slots:
            self._gpu_slots.leave_queue_if_idle()
        self._shim_pool().wait(timeout)

    def close(self) -> None:
        if self._gpu_slots:
            self._gpu_slots.leave_queue()
        if self._shims:
            self._shims.close()

    def job_request(self, job: JobRef) -> JobRequest:
        assert job.snapshot
        warning = self.config.warning.warning()
        return JobRequest(
            name=job.name,
            command=job.spec["command"],
            folder=job.folder,
            output_dir=job.output_dir,
            snapshot=job.snapshot,
            code=_code_source(job),
            timeout=job.spec["timeout"],
            grace=job.spec["grace"],
            engine=job.environment.get("engine"),
            mount_points=_mount_points(job),
            warn_signal=warning.signal if warning else None,
            warn_after=warning.after if warning else None,
        )

    def _submit(self, job: JobRef) -> None:
        """Hand the job to a shim, unless one has or had it already. Raises Busy."""
        paths = JobPaths(job.folder)
        try:
            job.folder.mkdir(parents=True, exist_ok=True)
            journal_descriptor = locks.acquire(paths.journal)
            if journal_descriptor is None:
                return
            try:
                if journal.read(paths).is_empty:
                    request = self.job_request(job)
                    _require_disk_space(request, journal_descriptor)
                    self._shim_pool().run(self._with_command(request, job), journal_descriptor)
            finally:
                os.close(journal_descriptor)
        except OSError as error:
            raise Busy(f"Cannot start jobs just now: {error}.") from error

    def _with_command(self, request: JobRequest, job: JobRef) -> JobRequest:
        """Claim the job's GPUs, and add what the shim must spawn. Raises Busy."""
        devices = self._claim_gpus(job)
        spawn = self._runtime.spawn(job, request, devices)
        request = request._replace(spawn=spawn.command, env=spawn.env)
        if not self.replica_group:
            return request
        placements = _place_replicas(self.replica_group, devices)
        return request._replace(spawn=distributed_command(self.replica_group, request, placements))

    def _claim_gpus(self, job: JobRef) -> list[str] | None:
        """The GPUs that the job may see. None lets it see whatever there is. Raises Busy."""
        gpus_per_worker = job.spec["gpus"]
        if gpus_per_worker is None:
            return None
        if gpus_per_worker == 0:
            return []
        if self._gpu_slots is None:
            self._gpu_slots = gpus.Slots.of_this_host(
                self._gpu_pool, self.config.gpu_busy_share, self.context.environ
            )
        return self._gpu_slots.claim(job.name, job.folder, gpus_per_worker, self._workers)

    def _observe(self, job: JobRef) -> Observation | None:
        paths = JobPaths(job.folder)
        # The lock is checked first. In the other order, a quick job could start and end between
        # the two checks, and would look as if it had never run.
        is_locked = locks.is_held(paths.journal)
        record = journal.read(paths)
        if record.is_empty:
            if not paths.jobs_root.exists():
                raise Unreachable(
                    f"{paths.jobs_root} is missing. Mount its disk; or, if it is gone for good, "
                    "create the folder to give its jobs up as lost."
                )
            return Observation(JobStatus.SUBMITTED) if is_locked else None
        if not is_locked and not record.closed:  # Its shim has died.
            orphans.advance(self.job_request(job))
            record = journal.read(paths)
        if record.closed:
            return final_observation(record, self.job_request(job))
        return Observation(JobStatus.RUNNING, started=record.started)

    def _stop(self, job: JobRef) -> None:
        paths = JobPaths(job.folder)
        # The request is written first, so a shim that is not in the journal yet will find it.
        termination.request_stop(paths, job.grace)
        record = journal.read(paths)
        if record.shim is None or record.closed:
            return
        if processes.is_alive(record.shim) and locks.is_held(paths.journal):
            with suppress(ProcessLookupError):
                os.kill(record.shim.pid, processes.WAKE_SHIM)
                os.kill(record.shim.pid, signal.SIGCONT)  # It may have been suspended.
        else:
            with suppress(EngineError):  # The next poll will report it.
                orphans.advance(self.job_request(job))

    def _check_gpus(self) -> None:
        """Raise UsageError if jobs could never get the GPUs that they ask for."""
        requested = self.config.resources.requested_gpus()
        if requested and requested > 1 and requested % 1:
            raise UsageError(f"--gpus {requested:g}: give a whole number, or a share of one GPU.")
        pool = self._gpu_pool
        if self._gpus_per_worker and not self.capacity():
            for_whom = f" for each of {self._workers} workers" if self._workers > 1 else ""
            problem = f" ({pool.problem})" if pool.problem else ""
            raise UsageError(
                f"--gpus {self._gpus_per_worker:g}{for_whom}, but the pool here has "
                f"{len(pool.devices)}{problem}. Ask for fewer, or set {gpus.VISIBLE_DEVICES}."
            )
        if pool.problem and requested != 0:
            if self._gpus_per_worker:
                effect = "GPUs that others use go unnoticed"
            else:
                effect = "jobs get no GPU slots"
            self.context.notify(f"{pool.problem.rstrip('.')}. So {effect}.")

    def _shim_pool(self) -> ShimPool:
        if self._shims is None:
            self._shims = ShimPool()
        return self._shims

    @property
    def _workers(self) -> int:
        return self.replica_group.workers if self.replica_group else 1

    @cached_property
    def _runtime_name(self) -> str:
        config = self.config
        return container_options.choose_runtime(config.container, config.resources, self.context)

    @cached_property
    def _runtime(self) -> runtimes.Runtime:
        if self._runtime_name == "host":
            return runtimes.HostRuntime(self.config, self.context)
        return runtimes.ContainerRuntime(
            self.config, self.context, self._runtime_name, has_gpus=bool(self._gpus_per_worker)
        )

    @cached_property
    def _shared_spec(self) -> dict[str, Any]:
        """The part of the spec that is the same for all of the launch's jobs."""
        env = self.config.job.split_env(self.context.environ)
        if self._gpus_per_worker is not None and gpus.VISIBLE_DEVICES in env.stored:
            raise UsageError(
                f"--env {gpus.VISIBLE_DEVICES}=... would override each job's GPU slot. "
                "Set that variable in your shell instead, to choose the pool."
            )
        return {
            "runtime": self._runtime_name,
            "env": env.stored,
            "env_from_shell": env.from_shell,
            "gpus": self._gpus_per_worker,
            "in_place": self.config.in_place,
            "timeout": self.config.job.timeout,
            "grace": self.config.grace,
            **self._runtime.spec(),
        }

    @cached_property
    def _gpus_per_worker(self) -> float | None:
        """None if the user asked for nothing and we know of no GPUs, so that none is hidden."""
        requested = self.config.resources.requested_gpus()
        if requested is not None or not self._gpu_pool.devices:
            return requested
        if self.replica_group and self.replica_group.procs_per_worker:
            return self.replica_group.procs_per_worker
        return 1

    @cached_property
    def _gpu_pool(self) -> gpus.Pool:
        return gpus.find_pool(self.context.environ)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS does not have it.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _code_source(job: JobRef) -> CodeSource:
    if "entrypoint" in job.environment:
        return CodeSource.IMAGE
    return CodeSource.PROJECT if job.spec["in_place"] else CodeSource.COPY


def _mount_points(job: JobRef) -> list[str]:
    """The paths in the job's working folder on which `--mount` puts a folder."""
    if "container" not in job.spec:
        return []
    return [
        os.path.relpath(mount.target, WORKDIR)
        for mount in container_options.ContainerSpec.from_json(job.spec["container"]).mounts
        if mount.target.startswith(WORKDIR + "/") and os.path.isdir(mount.source)
    ]


def _place_replicas(group: replicas.ReplicaGroup, devices: list[str] | None) -> list[Placement]:
    """Divide the GPUs evenly among the workers. They come first, so other replicas get none."""
    placements = []
    for index in range(len(group.replicas())):
        env = {}
        if devices is not None:
            count = len(devices) // group.workers
            env[gpus.VISIBLE_DEVICES] = ",".join(devices[index * count : (index + 1) * count])
        placements.append(Placement(host="127.0.0.1", env=env))
    return placements


def _require_disk_space(request: JobRequest, journal_descriptor: int) -> None:
    """Raise Busy on a full disk. Otherwise the whole queue would fail there within moments."""
    # This reserves a block of the disk, which the journal's later lines will fit in.
    os.write(journal_descriptor, b"\n")
    if shutil.disk_usage(request.folder).free < request.size_of_copy() + _SPARE_BYTES:
        raise Busy(f"Waiting for space on the disk of {request.paths.jobs_root}.")
