"""Turns a launch that a laptop has planned into one that this machine can run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caliban.agent import environments, login, logout, project
from caliban.agent.data import as_links, as_mounts, find_data
from caliban.agent.project import ProjectFolder, on_this_host
from caliban.config.launch import LaunchConfig
from caliban.hosts.protocol import LaunchOffer
from caliban.launch import plan
from caliban.launch.plan import Notify
from caliban.platform.api import Backend, Context, Task
from caliban.platform.local import container_options
from caliban.platform.local.container_options import ContainerConfig
from caliban.platform.local.options import LocalConfig
from caliban.snapshot import managers
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import Snapshot, SnapshotStore
from caliban.states import Platform
from caliban.text import phrases


@dataclass(frozen=True)
class LocalLaunch:
    """A launch that is ready to be recorded here."""

    backend: Backend
    config: LaunchConfig
    code: CodeSpec
    parallel: int | None
    fingerprints: dict[str, str]

    @property
    def location(self) -> str:
        """Where the jobs will run, in words. Which Python they get is the first thing to know."""
        python = (self.code.environment or {}).get("executable")
        parts = []
        if not (python and self.backend.on_this_host):
            parts.append(self.backend.describe() or f"on {self.config.platform}")
        if python:
            parts.append(f"with {phrases.path(Path(python))}")
        return ", ".join(parts)


def work_dir(typed: str | None, laptop_home: str) -> str | None:
    """The folder need not exist yet, so it is its parent that decides what the user meant."""
    if typed is None:
        return None
    if typed == laptop_home:
        return str(Path.home())
    parent, name = os.path.split(typed)
    return os.path.join(on_this_host(parent, laptop_home), name)


def local_values(options: Mapping[str, Any], laptop_home: str) -> dict[str, Any]:
    """The laptop's options, with their paths as this host sees them."""
    config = LaunchConfig.parse(options)
    values = {**options, "host": None, "work_dir": work_dir(config.code.work_dir, laptop_home)}
    values["mount"] = [
        [on_this_host(source, laptop_home), *rest]
        for source, *rest in ContainerConfig.parse(options).mounts
    ]
    python = config.backend.python
    if python and "/" in python:  # As for ssh itself, a relative path starts from the home.
        values["python"] = os.path.join(Path.home(), on_this_host(python, laptop_home))
    return values


def jobs_environ(
    config: LaunchConfig, secrets: Mapping[str, str], folder: Path, notify: Notify
) -> dict[str, str]:
    """The variables that the jobs start with. Raises UsageError if a `--setup` line fails."""
    login.adopt()
    at_login = login.environment()
    if at_login is None:
        notify("Your login scripts there did not finish, so jobs lack the variables that they set.")
    environ = {**(at_login or login.without_session(os.environ)), **secrets}
    # A cluster's backend runs the lines itself, where each job runs.
    if config.backend.setup and config.platform.upper() == Platform.LOCAL:
        return login.after_setup(config.backend.setup, environ, folder)
    return environ


def prepare(
    offer: LaunchOffer, store: SnapshotStore, projects: Path, notify: Notify
) -> LocalLaunch:
    """Check the launch against this machine, and build its environment. Raises CalibanError."""
    offered = CodeSpec.parse(offer.code)
    assert offered.code
    manifest = store.manifest(offered.code)
    laptop_root = Snapshot(store.root, offered.code, Path(offered.project), offered.subfolder).root
    folder = ProjectFolder.for_laptop_folder(projects, laptop_root)
    values = local_values(offer.options, offer.laptop_home)
    config = LaunchConfig.parse(values)
    program = offered.program._replace(shared_args=offer.shared_args)
    with folder.holding(manifest, store):
        project_here = folder.root / offered.subfolder
        environ = jobs_environ(config, offer.secrets, project_here, notify)
        has_container = _has_container(values, environ)
        data = find_data(offer, values, laptop_root, notify)
        if has_container and config.platform.upper() == Platform.LOCAL:
            values["mount"] = [*as_mounts(data.found, offered.subfolder), *values["mount"]]
            links = {}
        else:
            links = data.found | as_links(values.pop("mount"), offered.subfolder, notify)
        digest = store.save_manifest(project.with_links(manifest, links))
        snapshot = Snapshot(store.root, digest, project_here, offered.subfolder)

        has_own_python = config.backend.python or config.backend.setup or has_container
        if not has_own_python and not managers.find_call(project_here, program):
            built = environments.find_or_build(snapshot, folder.environments, environ, notify)
            values["python"] = str(built) if built else None
        flags = [name for name in offer.flags if name in values]
        backend, settled = plan.open_backend(values, flags, project_here, notify, environ)
        # The rest was worked out by the laptop, such as the space that a search draws from.
        config = replace(config, other={**config.other, **settled.other})
        backend.render(Task(program, []))  # This refuses what the backend cannot run.
        environment = backend.prepare(snapshot, program, offered.environment)

    warning = logout.warning()
    if warning:
        notify(warning)
    code = replace(
        offered,
        project=str(project_here),
        code=digest,
        work_dir=config.code.work_dir,
        environment=environment,
    )
    return LocalLaunch(
        backend=backend,
        config=config,
        code=code,
        parallel=plan.parallel_limit(config, backend, offer.trial_size),
        fingerprints=data.fingerprints,
    )


def _has_container(values: Mapping[str, Any], environ: Mapping[str, str]) -> bool:
    """On a host, `--mount` alone does not ask for one."""
    config = LaunchConfig.parse(values)
    if config.platform.upper() == Platform.SLURM:
        return bool(config.backend.runtime and values["container_image"])
    if config.platform.upper() != Platform.LOCAL:
        return True
    local = LocalConfig.parse({**values, "mount": []})
    runtime = container_options.choose_runtime(
        local.container, local.resources, Context({}, environ)
    )
    return runtime != "host"
