"""Builds a project's image outside of a launch, and runs interactive programs in it."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from caliban.client.session import Session
from caliban.compat import legacy_settings
from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.config.options import Options
from caliban.errors import CalibanError
from caliban.image import dependencies, recipe
from caliban.image import options as image_options
from caliban.image.dependencies import Step
from caliban.image.engine import Engine, EngineError
from caliban.image.entry import WORKDIR
from caliban.image.factory import ImageFactory
from caliban.image.options import ImageConfig
from caliban.image.sources import Sources
from caliban.launch import options as launch_options
from caliban.launch.plan import scan_code
from caliban.platform.job_options import JobConfig, ResourceConfig
from caliban.platform.local import container_options, gpus
from caliban.platform.local.container_options import ContainerConfig, Mount
from caliban.snapshot.program import Program, find_program
from caliban.snapshot.scan import PathAction
from caliban.snapshot.store import Snapshot, build_manifest

_USUAL_JUPYTER_PORTS = range(8888, 8988)
_ENGINE_ADVICE = "choose another with --runtime."


@dataclass(frozen=True)
class ImageRequest:
    project: Path
    flags: Options  # Parsed values, which override the settings.
    profile: str | None = None


@dataclass(frozen=True)
class BuiltImage:
    name: str | None  # None after a dry run.
    dockerfile: str


@dataclass(frozen=True)
class InteractiveContainer:
    """A container for the caller to run in its own terminal, with the live project mounted."""

    command: list[str]
    environ: dict[str, str]
    name: str
    engine: Engine

    def kill(self) -> None:
        """Call this at the end, since a container outlives a client whose terminal has closed."""
        with suppress(EngineError):
            self.engine.run("kill", self.name)


class Images:
    def __init__(self, session: Session) -> None:
        self._session = session

    def build(self, request: ImageRequest, module: str, dry_run: bool) -> BuiltImage:
        """Build an image that holds the code and runs `module`. Push it if there is a registry."""
        program = find_program(request.project, module)
        project = _Project(self._session, request, program)
        subfolder = project.scan.subfolder
        program = program._replace(subfolder=subfolder)
        sources = Sources(request.project, build_manifest(project.scan), subfolder=subfolder)
        dockerfile = recipe.as_dockerfile(project.factory.layers(sources, program))
        if dry_run:
            return BuiltImage(None, dockerfile)
        with project.frozen() as snapshot:
            registry = ImageConfig.parse(project.values).registry
            built = project.factory.make(snapshot, program, registry=registry)
        return BuiltImage(built["image"], dockerfile)

    def shell(
        self, request: ImageRequest, shell: str | None, *, bare: bool, has_terminal: bool
    ) -> InteractiveContainer:
        """With `bare`, the user's home folder is not mounted."""
        if shell is None:
            # zsh is installed only into our own images, and is of use only with the user's home.
            can_use_zsh = not bare and not ContainerConfig.parse(request.flags).image_id
            shell = "zsh" if can_use_zsh and "zsh" in os.environ.get("SHELL", "") else "bash"
        steps = [dependencies.apt_step(["zsh"])] if shell == "zsh" else []
        return self._container(
            request, "shell", [shell], steps, engine_flags=[], bare=bare, has_terminal=has_terminal
        )

    def notebook(
        self,
        request: ImageRequest,
        *,
        port: int | None,
        lab: bool,
        version: str | None,
        bare: bool,
        has_terminal: bool,
    ) -> InteractiveContainer:
        port = _first_free_port([port] if port else _USUAL_JUPYTER_PORTS)
        requirement, application = ("jupyterlab", "lab") if lab else ("notebook", "notebook")
        if version:
            requirement += f"=={version}"
        # In the container it must listen on every address. The engine publishes only loopback.
        command = ["python", "-m", "jupyter", application, "--ip=0.0.0.0", f"--port={port}"]
        return self._container(
            request,
            "notebook",
            [*command, "--no-browser", "--allow-root"],
            [Step("jupyter", f"{dependencies.PIP} {requirement}")],
            engine_flags=[f"--publish=127.0.0.1:{port}:{port}"],
            bare=bare,
            has_terminal=has_terminal,
        )

    def _container(
        self,
        request: ImageRequest,
        purpose: str,
        command: Sequence[str],
        install_steps: Sequence[Step],
        *,
        engine_flags: Sequence[str],
        bare: bool,
        has_terminal: bool,
    ) -> InteractiveContainer:
        project = _Project(self._session, request, program=None)
        engine = project.factory.engine
        config = ContainerConfig.parse(project.values)
        resources = ResourceConfig.parse(project.values)
        root, subfolder = project.scan.root, project.scan.subfolder
        container = container_options.container_spec(config, resources, os.environ, subfolder)
        job = JobConfig.parse(project.values)
        job.split_env(os.environ)  # This refuses a variable that the shell does not have.
        image = config.image_id
        if image:
            image_options.refuse_with("--image_id", image_options.ENVIRONMENT, request.flags)
            project.factory.check_engine(_ENGINE_ADVICE)
        else:
            with project.frozen() as snapshot:
                image = project.factory.make(snapshot, extra_steps=install_steps)["image"]

        linked = project.scan.paths[PathAction.LINK]
        mounts = list(container_options.project_mounts(root, linked))
        mounts.append(Mount(str(root), WORKDIR))
        variables = list(job.env)
        if not bare:
            home_inside = f"/home/{home.login_name()}"
            mounts.append(Mount(os.path.expanduser("~"), home_inside))
            # Packages in the host's ~/.local must not shadow those of the image.
            variables = [f"HOME={home_inside}", "PYTHONNOUSERSITE=1", *variables]

        name = f"caliban-{purpose}-{os.urandom(4).hex()}"
        words = [engine.name, "run", "--rm", f"--name={name}", "--interactive", *engine_flags]
        if has_terminal:
            words.append("--tty")
        if project.gpus:
            words += container_options.gpu_arguments(engine.name, project.gpus)
        words += container_options.arguments(container, engine.name, engine.is_rootless(), mounts)
        words += [f"--env={variable}" for variable in variables]
        workdir = container_options.workdir(subfolder)
        words += [f"--workdir={workdir}", f"--entrypoint={command[0]}", str(image)]
        return InteractiveContainer([*words, *command[1:]], dict(engine.environ()), name, engine)


class _Project:
    """A project's settings and files, and the factory for its image."""

    def __init__(self, session: Session, request: ImageRequest, program: Program | None) -> None:
        self._session = session
        self._folder = request.project
        values = launch_options.gather(request.project, request.flags, request.profile)
        self.values = legacy_settings.apply(values, request.project, os.environ, session.notify)
        self._config = LaunchConfig.parse(self.values)
        self.scan = scan_code(request.project, program, self._config)
        nogpu = ResourceConfig.parse(self.values).nogpu
        self.gpus = [] if nogpu else list(gpus.find_pool(os.environ).devices.values())
        # An image with code in it may be meant for another machine's GPUs.
        is_for_gpus = not nogpu if program else bool(self.gpus)
        mode = "gpu" if is_for_gpus else "cpu"
        self.factory = ImageFactory(
            ImageConfig.parse(self.values), mode, os.environ, session.notify
        )

    @contextmanager
    def frozen(self) -> Iterator[Snapshot]:
        """The project's code, frozen and safe from `gc` until the block ends."""
        from caliban.launch import start

        self.factory.check_engine(_ENGINE_ADVICE)
        store = start.create_snapshot_store(self._session.history, self._config.code.work_dir)
        with store.lock():
            digest = store.freeze(self.scan).digest()
            yield Snapshot(store.root, digest, self._folder, self.scan.subfolder)


def _first_free_port(ports: Sequence[int]) -> int:
    for port in ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise CalibanError(f"Port {ports[-1]} is taken. Choose another with --port.")
