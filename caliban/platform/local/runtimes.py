"""The two ways to run a local job: as a process on the host, or in a container."""

import math
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from caliban.errors import CalibanError, UsageError
from caliban.image import options as image_options
from caliban.image.engine import Engine, EngineError
from caliban.image.entry import WORKDIR
from caliban.platform import host_python
from caliban.platform.api import Busy, Context, JobRef
from caliban.platform.local import container_options
from caliban.platform.local.container_options import OUTPUTS, ContainerSpec, Mount
from caliban.platform.local.gpus import VISIBLE_DEVICES
from caliban.platform.local.options import LocalConfig
from caliban.runtime import guards
from caliban.runtime.request import CodeSource, JobRequest
from caliban.runtime.variables import Isolation
from caliban.snapshot import probe
from caliban.snapshot.program import PYTHON, Program, missing_program
from caliban.snapshot.store import Snapshot

if TYPE_CHECKING:
    from caliban.image.factory import ImageFactory

_SECONDS_BETWEEN_ENGINE_CHECKS = 2.0


class Spawn(NamedTuple):
    """The process that a shim starts."""

    command: list[str]
    env: dict[str, str]


class Runtime(ABC):
    """The part of the local backend that depends on `--runtime`."""

    def __init__(self, config: LocalConfig, context: Context) -> None:
        self._config = config
        self._context = context

    @abstractmethod
    def describe(self) -> str:
        """As `Backend.describe`."""

    @abstractmethod
    def examine(self) -> str:
        """As `Backend.examine`."""

    @abstractmethod
    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """As `Backend.prepare`."""

    @abstractmethod
    def command(self, program: Program) -> list[str]:
        """The command to store for the program. Raises UsageError."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The keys that this runtime adds to each job's spec. Raises UsageError."""

    @abstractmethod
    def spawn(self, job: JobRef, request: JobRequest, devices: list[str] | None) -> Spawn:
        """`devices` are the job's GPUs, or None if it may use any that it finds. Raises Busy."""


class HostRuntime(Runtime):
    def __init__(self, config: LocalConfig, context: Context) -> None:
        super().__init__(config, context)
        self._located: dict[str, str] = {}

    def describe(self) -> str:
        where = "on the host, in the project folder" if self._config.in_place else "on the host"
        return f"{where} (--runtime changes that)"

    def examine(self) -> str:
        return f"jobs use {self._locate(PYTHON)}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        environ = self._context.environ
        return host_python.prepare(
            snapshot,
            program,
            python=self._config.python,
            environ={**environ, **self._config.job.split_env(environ).stored},
            notify=self._context.notify,
        )

    def command(self, program: Program) -> list[str]:
        return [self._locate(program.command[0]), *program.command[1:]]

    def spec(self) -> dict[str, Any]:
        if image_options.CLOUD_KEY.name in self._context.flags:
            self._config.container.image.existing_cloud_key()  # This refuses a missing file.
        return {}

    def spawn(self, job: JobRef, request: JobRequest, devices: list[str] | None) -> Spawn:
        env = {**self._context.environ, **job.variables()}
        cloud_key = self._config.container.image.cloud_key
        if cloud_key:
            env[image_options.CLOUD_KEY.variable] = cloud_key
        env.update(job.spec["env"])
        Isolation.from_json(job.environment).apply(env, request)
        if devices and VISIBLE_DEVICES not in self._context.environ:
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # So that CUDA numbers them as nvidia-smi does.
        if devices is not None:
            env[VISIBLE_DEVICES] = ",".join(devices)
        program, *args = job.spec["command"]
        if os.path.isabs(program) and guards.is_guarded(program):
            name = os.path.basename(program)
            program = shutil.which(name, path=env.get("PATH")) or program
        elif request.code is CodeSource.COPY and os.path.isabs(program):
            # It may have been found in a folder of the project that is on the PATH.
            folder, name = os.path.split(program)
            program = os.path.join(request.in_copy(folder), name)
        return Spawn([program, *args], env)

    def _locate(self, program_name: str) -> str:
        """Search the PATH only once, since a sweep may have very many jobs."""
        if program_name not in self._located:
            self._located[program_name] = _find_on_path(
                program_name, self._config.python, self._context
            )
        return self._located[program_name]


def _find_on_path(program_name: str, python: str | None, context: Context) -> str:
    """`python` is the value of `--python`. The programs beside it come before those on the PATH."""
    environ = context.environ
    if program_name == PYTHON:
        python = python or probe.find_python(environ)
        if not python:
            raise UsageError("There is no python or python3 on the PATH. Activate one.")
        return python
    if "/" in program_name:
        return program_name
    path = shutil.which(program_name, path=os.path.dirname(python)) if python else None
    path = path or shutil.which(program_name, path=environ.get("PATH"))
    if not path:
        if context.project:
            raise missing_program(context.project, program_name)
        raise UsageError(f"There is no program {program_name!r} on the PATH.")
    return os.path.abspath(path)


class ContainerRuntime(Runtime):
    """The image holds only the environment, and the job's own copy of the code is mounted in it.

    The exception is an `--image_id` with an entry point, which runs the code that it holds.
    """

    def __init__(
        self, config: LocalConfig, context: Context, engine_name: str, has_gpus: bool
    ) -> None:
        super().__init__(config, context)
        self._engine_name = engine_name
        self._has_gpus = has_gpus
        self._engine_checked_at = -math.inf
        self._project_mounts: list[Mount] | None = None

    def describe(self) -> str:
        return f"in {self._engine_name} containers (--runtime host needs none)"

    def examine(self) -> str:
        self._factory.check_engine("run with no container: --runtime host")
        return f"jobs use {self._engine_name}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        from caliban.image.sources import Sources

        container = self._config.container
        if not recorded and not container.image_id:
            # Report a mistake in the project before any trouble with the engine.
            self._factory.layers(Sources.of(snapshot))
        self.examine()
        if recorded:
            image = self._recorded_image(snapshot, recorded)
        elif container.image_id:
            image = self._existing_image(snapshot, container.image_id)
        else:
            image = self._factory.make(snapshot, registry=container.image.registry)
        engine = self._factory.engine
        return {**image, "engine": engine, "rootless": engine.is_rootless()}

    def command(self, program: Program) -> list[str]:
        return program.command

    def spec(self) -> dict[str, Any]:
        spec = container_options.container_spec(
            self._config.container,
            self._config.resources,
            self._context.environ,
            self._context.subfolder,
        )
        return {"container": spec.to_json()}

    def spawn(self, job: JobRef, request: JobRequest, devices: list[str] | None) -> Spawn:
        engine = Engine(*job.environment["engine"])
        self._require_engine(engine)
        has_entrypoint = "entrypoint" in job.environment
        output_dir = OUTPUTS if has_entrypoint or job.spec["in_place"] else WORKDIR

        command = [engine.name, "run", f"--name={job.name}"]
        if devices:
            command += container_options.gpu_arguments(engine.name, devices)
        mounts = [] if has_entrypoint else self._code_mounts(job)
        mounts.append(Mount(str(job.output_dir), output_dir))
        spec = ContainerSpec.from_json(job.spec["container"])
        command += container_options.arguments(
            spec, engine.name, job.environment["rootless"], mounts
        )

        # A name alone takes its value from the client's environment, which keeps it out of `ps`.
        command += [f"--env={name}" for name in job.spec["env_from_shell"]]
        variables = {**job.variables(), **job.spec["env"], "CALIBAN_OUTPUT_DIR": output_dir}
        command += [f"--env={name}={value}" for name, value in variables.items()]

        image = _image_reference(job.environment)
        if has_entrypoint:
            command += [image, *job.spec["command"][job.spec["first_arg"] :]]
        else:
            program, *args = job.spec["command"]
            workdir = container_options.workdir(request.snapshot.subfolder)
            command += [f"--workdir={workdir}", f"--entrypoint={program}", image, *args]
        return Spawn(command, engine.environ(self._context.environ))

    def _code_mounts(self, job: JobRef) -> list[Mount]:
        """The mounts that give a job what it needs of the project folder."""
        assert job.snapshot
        project = job.snapshot.root
        if self._project_mounts is None:
            linked = job.snapshot.manifest().linked
            self._project_mounts = list(container_options.project_mounts(project, linked))
        mounts = list(self._project_mounts)
        if job.spec["in_place"]:
            mounts.append(Mount(str(project), WORKDIR))
        return mounts

    def _require_engine(self, engine: Engine) -> None:
        """Raise Busy if the engine is down, so that the job waits for it and does not fail."""
        if time.monotonic() - self._engine_checked_at <= _SECONDS_BETWEEN_ENGINE_CHECKS:
            return
        try:
            engine.check()
        except EngineError as error:
            raise Busy(f"Waiting for the engine: {error}") from error
        self._engine_checked_at = time.monotonic()

    def _recorded_image(self, snapshot: Snapshot, recorded: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            self._factory.builder(snapshot).require(_image_reference(recorded))
        except CalibanError as error:
            raise CalibanError(f"{error} Drop --same_code to build another.") from error
        return recorded

    def _existing_image(self, snapshot: Snapshot, name: str) -> dict[str, Any]:
        image = self._factory.builder(snapshot).require(name)
        description = {"image": name, "image_id": image["Id"], "built": [name]}
        entrypoint = image["Config"].get("Entrypoint")
        if entrypoint:
            self._context.notify(
                f"{name} has an entry point, so that runs with the arguments, and today's code "
                "does not. Use --base_image to run your code in it."
            )
            description["entrypoint"] = entrypoint
        return description

    @cached_property
    def _factory(self) -> "ImageFactory":
        from caliban.image.factory import ImageFactory  # Jobs on the host should not pay for this.

        config = replace(self._config.container.image, runtime=self._engine_name)
        mode = "gpu" if self._has_gpus else "cpu"
        return ImageFactory(config, mode, self._context.environ, self._context.notify)


def _image_reference(environment: Mapping[str, Any]) -> str:
    """The image's id if one was recorded, since a name can be moved to another image."""
    return str(environment.get("image_id", environment["image"]))
