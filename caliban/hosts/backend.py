"""Stands for a host's own backend on the laptop."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caliban.config.artifacts import ARTIFACT_STORE
from caliban.config.launch import LaunchConfig
from caliban.config.options import Options
from caliban.errors import CalibanError, UsageError
from caliban.hosts.options import PLATFORMS
from caliban.platform import registry
from caliban.platform.api import (
    PROTOCOL,
    Backend,
    Context,
    JobRef,
    Observation,
    Outcome,
    Task,
    Unreachable,
)
from caliban.platform.job_options import JobConfig
from caliban.platform.output_storage import HasRemoteStorage, OutputStorage, matches_any, storage_of
from caliban.states import Platform
from caliban.text import phrases

if TYPE_CHECKING:  # A dry run uses this module, and should not wait for the history's libraries.
    from caliban.hosts.connection import Connection
    from caliban.store.launch_hosts import HostedLaunch

_NOT_ON_HOSTS = {
    "in_place": "the project's folder is not there",
    "export": "only the host could write the manifests",
}


class HostBackend(Backend, HasRemoteStorage):
    """It plans without connecting, and reads logs and outputs from the host.

    All that depends on the machine, such as the jobs' Python and GPUs, is settled by the host. The
    host's supervisor submits the jobs, and `mirror` asks about them, a whole host at a time.
    """

    protocol = PROTOCOL
    supports_root = True
    outputs_flag = "--output_volume CLAIM"  # Of a host's platforms, only Kubernetes needs one.

    def __init__(self, context: Context, hosted: "HostedLaunch | None" = None) -> None:
        """`hosted` is None while the launch is being planned."""
        super().__init__(context)
        self._config = LaunchConfig.parse(context.options)
        self._hosted = hosted

    def settle(self) -> Options:
        config, flags = self._config, self.context.flags
        platform = config.platform.lower()
        if platform not in PLATFORMS:
            raise UsageError(
                f"--host goes with --platform {phrases.alternatives(PLATFORMS)}, and this run is "
                f"on {platform}. Drop one, or give --host '' if it is a setting."
            )
        for name, why in _NOT_ON_HOSTS.items():
            if name in flags and self.context.options.get(name):
                raise UsageError(f"--{name} does not go with --host, since {why}. Drop one.")
        # A setting for these, or a key from this shell's variables, is meant for runs from here.
        unset = {*_NOT_ON_HOSTS, "cloud_key"}.difference(flags) & self.context.options.keys()
        return dict.fromkeys(unset)

    def describe(self) -> str:
        hosts = self._config.hosts
        if self._config.search.needs_one_supervisor and len(hosts) > 1:
            where = f"on one of {', '.join(hosts)}, since a search stays on one host"
        else:
            where = f"on {', '.join(hosts)}"
        if self._config.platform.upper() == Platform.LOCAL:
            return where
        return f"{where}, with --platform {self._config.platform}"

    def replicas(self) -> list[str]:
        return self._backend_there.replicas()

    def keeps_outputs(self) -> bool:
        return self._backend_there.keeps_outputs()

    def output_storage(self) -> OutputStorage:
        from caliban.hosts.storage import HostStorage

        return HostStorage(self)

    def runs_entry_point(self) -> bool:
        there = self._backend_there
        return isinstance(there, HasRemoteStorage) and there.runs_entry_point()

    @property
    def storage_location(self) -> Hashable:
        """It is equal for two launches if one's jobs can go on in the other's outputs."""
        hosts = (self._hosted.destination,) if self._hosted else self._config.hosts
        is_imported = self._hosted is not None and self._hosted.is_imported
        return hosts, is_imported, storage_of(self._backend_there).location

    def render(self, task: Task) -> dict[str, Any]:
        return portable_spec([*task.program.command, *task.args], self._job_config)

    def submit(self, jobs: Sequence[JobRef]) -> Sequence[Outcome]:
        raise AssertionError("a launch on a host has no supervisor here")

    def poll(self, jobs: Sequence[JobRef]) -> Sequence[Observation | None]:
        raise AssertionError("a launch on a host is mirrored, and never polled")

    def stop(self, jobs: Sequence[JobRef]) -> None:
        raise AssertionError("the mirror delivers requests to stop")

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        """The cursor is a position in the host's file."""
        from caliban.hosts import protocol

        offset = int(cursor or 0)
        with self.connection() as connection:
            piece = connection.call(protocol.ReadLog(job_number(job), replica, offset))
        data = zlib.decompress(piece.compressed)
        return data, str(offset + len(data))

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        from caliban.hosts import outputs

        with self.connection() as connection:
            outputs.download(connection, job_number(job), job.folder, folder)

    def fetch_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        storage = self.output_storage()
        paths = [file.path for file in storage.list(job) if matches_any(file.path, patterns)]
        storage.download(job, paths, folder)

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        """Delete the jobs from the host, with their files."""
        from caliban.hosts import protocol

        assert self._hosted
        if self._hosted.is_forgotten:
            return
        try:
            with self.connection() as connection:
                connection.call(protocol.Delete([job_number(job) for job in jobs]))
        except Unreachable as error:
            forget = f"caliban hosts --forget {self._hosted.destination}"
            raise Unreachable(
                f"{error} Try again later. If it is gone for good: {forget}"
            ) from error

    @contextmanager
    def connection(self) -> "Iterator[Connection]":
        """An error within the block is given the host's name."""
        from caliban.hosts import connection, release

        assert self._hosted
        destination = self._hosted.destination
        if self._hosted.is_forgotten:
            raise CalibanError(f"You have had {destination} forgotten, so it is no longer asked.")
        with connection.naming_errors(destination):
            yield connection.connect(self._hosted.remote, release.features_to_look(self._config))

    @cached_property
    def _job_config(self) -> JobConfig:
        config = JobConfig.parse(self.context.options)
        config.split_env(self.context.environ)  # This refuses a variable that the shell lacks.
        return config

    @cached_property
    def _backend_there(self) -> Backend:
        """Only for the answers that follow from the options alone.

        The host is never told of an artifact store, so its pods do not upload to one.
        """
        options = {**self.context.options, ARTIFACT_STORE.name: None}
        return registry.load(self._config.platform)(self.context._replace(options=options))


def portable_spec(command: list[str], config: JobConfig) -> dict[str, Any]:
    """A job's spec as the laptop has it. Each host makes its own from this."""
    return {"command": command, "env": config.stored_env, "env_from_shell": config.names_from_shell}


def job_number(job: JobRef) -> int:
    """What the host calls the job. It is not the job's id here if the job was imported."""
    return int(job.folder.name)
