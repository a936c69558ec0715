"""A recorded launch, which leads from a job's row to its configuration, backend and files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from caliban.compat import legacy_settings
from caliban.config import home
from caliban.config.documents.text import read_file
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError, JobDeletedError
from caliban.platform import registry
from caliban.platform.api import FOUND_ENVIRONMENT, Backend, Context, JobRef
from caliban.platform.job_options import JobConfig
from caliban.platform.output_storage import storage_of
from caliban.runtime.paths import JobPaths
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import Snapshot
from caliban.states import DEFAULT_GRACE
from caliban.store import launch_hosts, queries
from caliban.store.history import History
from caliban.store.launch_hosts import HostedLaunch
from caliban.store.records import JobOutline, JobRecord, LaunchRecord, LiveJob
from caliban.sync import layout
from caliban.sync.lease import SupervisorLease
from caliban.text.terminal_codes import printable

if TYPE_CHECKING:
    from caliban.artifacts.bucket import Bucket
    from caliban.sweep.params_file import ParamsFile


class Launch:
    """One `run` or `resubmit`.

    A job that was imported from Google's Caliban, or made through `caliban.history`, was never
    launched by us. It gets a `Launch` whose `record` is None, and whose `id` is 0.
    """

    def __init__(
        self,
        history: History,
        platform: str,
        record: LaunchRecord | None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._history = history
        self._environ = environ
        self.platform = platform
        self.record = record
        self.id = record.id if record else 0
        self.xgroup = record.xgroup if record else ""
        self.user = record.user if record else home.user()
        self.token = record.token if record else history.token
        self.config = LaunchConfig.parse(record.options if record else {})
        self.code = CodeSpec.parse(record.container_spec if record else {})
        # In a shared history, other people's launches keep their files in their own homes.
        self.is_from_this_home = not record or history.is_in_home or _is_this_home(record)
        self.history_token = history.token
        self.lease = SupervisorLease(history.token, self.token)

    @property
    def is_colleagues(self) -> bool:
        """If so, the paths and credentials that it recorded are not ours to use."""
        return not self.is_from_this_home and self.user != home.user()

    @cached_property
    def work_dir(self) -> str | None:
        """That of `folder`. What we copy of another home's remote jobs goes in our own home."""
        return self.code.work_dir if self.is_from_this_home or self.has_files_here else None

    @cached_property
    def folder(self) -> Path:
        return layout.launch_folder(self.token, self.work_dir)

    @cached_property
    def bucket(self) -> "Bucket":
        """Its artifact store. Only for a launch that has one."""
        from caliban.artifacts.bucket import Bucket

        assert self.config.artifacts.store
        return Bucket(self.config.artifacts.store)

    @property
    def uploads_itself(self) -> bool:
        """Whether its jobs keep their files in the artifact store, with no help from here."""
        if not self.config.artifacts.store or not self.keeps_outputs:
            return False
        return storage_of(self.backend).location == self.bucket.url

    def is_only_in_store(self, job: JobRecord) -> bool:
        """Whether the job's log and outputs must be read from the artifact store."""
        if not self.config.artifacts.store or not job.claimed:
            return False
        if self.has_files_here:
            return job.started is not None and not os.path.exists(self.job_folder(job.number))
        return not self.is_from_this_home

    def copy_paths(self, job: JobRecord) -> JobPaths:
        """Where this home keeps what it has downloaded of such a job."""
        return JobPaths(layout.copies_folder(self.history_token) / self.token / str(job.number))

    @cached_property
    def hosted(self) -> HostedLaunch | None:
        """For a launch that was made with `--host`, where it runs."""
        if not self.config.hosts:
            return None
        with self._history.read() as connection:
            return launch_hosts.get(connection, self.id)

    @property
    def host(self) -> str:
        """The machine that its supervisor runs on."""
        if self.hosted:
            return self.hosted.destination
        return self.record.host if self.record else home.host()

    @cached_property
    def backend(self) -> Backend:
        """Raises CalibanError if the platform's plug-in is missing or broken."""
        backend_class = registry.load(self.platform)
        defaults = {option.name: option.fallback for option in backend_class.options}
        project = Path(self.code.project) if self.record else None
        config = self.config.without_personal_options() if self.is_colleagues else self.config
        options = defaults | config.to_mapping()
        context = Context(options, self._environ, project=project)
        if self.hosted:
            from caliban.hosts.backend import HostBackend

            return HostBackend(context, self.hosted)
        return backend_class(context)

    @cached_property
    def snapshot(self) -> Snapshot | None:
        if self.record is None:
            return None
        code = self.code
        may_download = self.config.artifacts.store or not self.is_from_this_home
        if may_download and not self.has_code_here:
            code = replace(code, work_dir=None)  # That is where `require_code` puts it.
        templates = layout.git_templates(self.token, code.work_dir)
        return layout.snapshot(self.history_token, code)._replace(git_templates=str(templates))

    @property
    def has_code_here(self) -> bool:
        """Whether its frozen code is where the launch put it."""
        store = layout.snapshot_store(self.history_token, self.code.work_dir)
        return store.has_manifest(self.code.code or "")

    def require_code(self) -> None:
        """Download its frozen code if this machine lacks it. Raises CalibanError."""
        if self.snapshot is None or self.snapshot.store.has_manifest(self.snapshot.digest):
            return
        if self.config.artifacts.store:
            from caliban.artifacts.code import StoredCode

            code = StoredCode(self.bucket, self.history_token)
            code.download(self.snapshot.digest, self.snapshot.store)
        elif not self.is_from_this_home:
            raise self._elsewhere(f"The frozen code of {printable(self.xgroup)} is")

    def _elsewhere(self, subject: str) -> CalibanError:
        assert self.record
        place = printable(f"{self.code.work_dir or self.record.home} on {self.record.host}")
        return CalibanError(
            f"{subject} in {place}, out of reach from here. Jobs that are launched with an "
            "--artifact_store share their code, logs and outputs with the whole team."
        )

    @cached_property
    def params_file(self) -> "ParamsFile":
        """Its frozen `--params_file`. Raises CalibanError if that is gone."""
        from caliban.sweep.params_file import ParamsFile

        name = self.config.passing.params_file
        assert name and self.snapshot
        return ParamsFile(read_file(self.snapshot.frozen_file(name), name))

    @cached_property
    def env(self) -> dict[str, str]:
        """The variables of `--env K=V`."""
        return JobConfig.parse(self.config.other).stored_env

    @cached_property
    def _uses_mlflow(self) -> bool:
        return legacy_settings.uses_mlflow(self.config)

    @property
    def is_from_here(self) -> bool:
        """Whether it was launched on this host, from this home, to be supervised here."""
        return not self.hosted and self.host == home.host() and self.is_from_this_home

    @cached_property
    def has_files_here(self) -> bool:
        """Whether its jobs write their logs and outputs straight into `folder`."""
        if self.record is None:
            return False
        try:
            return self.backend.on_this_host or self.backend.shares_files
        except CalibanError:  # Its plug-in has been removed.
            return False

    @property
    def keeps_outputs(self) -> bool:
        if self.record is None:
            return False
        try:
            return self.backend.keeps_outputs()
        except CalibanError:  # Its plug-in has been removed.
            return False

    @property
    def can_be_polled(self) -> bool:
        """Whether this process can find out the state of its jobs.

        A local job can be checked only on its own host. A job that reports through files, as on
        Slurm, can be checked only from the home that holds those files.
        """
        if self.backend.on_this_host:
            return self.is_from_here
        return self.is_from_this_home or not self.backend.shares_files

    @property
    def supervisor_log(self) -> Path:
        return self.folder / "supervisor.log"

    def notification_receipt(self, occasion: str) -> Path:
        """Exists once a message has been sent for `--notify`. It holds any error in sending it."""
        return self.folder / f"notified.{occasion}"

    def notification_receipts(self) -> list[Path]:
        return sorted(self.folder.glob("notified.*"))

    @property
    def outputs_token(self) -> str:
        """The token of the launch in whose folder its jobs' outputs are."""
        return self.config.lineage.outputs_launch or self.token

    def job_folder(self, number: int) -> Path:
        return self.folder / str(number)

    def job_paths(self, number: int) -> JobPaths:
        return JobPaths(self.job_folder(number))

    def require_folder(self, job: JobRecord) -> None:
        """Raises CalibanError if the job should have a folder here, and has none."""
        folder = self.job_folder(job.number)
        if not self.has_files_here or not job.started or os.path.exists(folder):
            return
        if self.record and not self.is_from_this_home:
            raise self._elsewhere(f"The files of job {job.id} are")
        raise CalibanError(f"The folder of job {job.id} is gone, or not mounted: {folder}")

    def code_of(self, job: JobRecord) -> CodeSpec:
        """`code`, with what was learnt about the environment only where this job ran."""
        found = job.details.get(FOUND_ENVIRONMENT)
        if not found:
            return self.code
        return replace(self.code, environment={**(self.code.environment or {}), **found})

    def output_dir(self, job: LiveJob | JobRecord) -> Path:
        """A retry, or an attempt with `--keep_outputs`, works in that of the first attempt."""
        if job.outputs_of is None:
            return self.job_paths(job.number).outputs
        folder = layout.launch_folder(self.outputs_token, self.work_dir)
        return JobPaths(folder / str(job.outputs_of)).outputs

    def ref(self, job: LiveJob | JobRecord) -> JobRef:
        """The job as its backend sees it."""
        return JobRef(
            id=job.id,
            name=f"caliban-{self.token}-{job.number}",
            xgroup=self.xgroup,
            attempt=job.attempt,
            spec=job.spec,
            environment=self.code.environment or {},
            snapshot=self.snapshot,
            folder=self.job_folder(job.number),
            output_dir=self.output_dir(job),
            grace=DEFAULT_GRACE if job.stop_grace is None else job.stop_grace,
            details=job.details,
            mlflow=self._uses_mlflow,
            is_colleagues=self.is_colleagues,
        )


def _is_this_home(record: LaunchRecord) -> bool:
    """Two people who log in under one name have homes at one path, on machines of their own."""
    is_ours = record.user == home.user() or record.host == home.host()
    return record.home == str(home.path()) and is_ours


class Launches:
    """The launches of a history. Each is read once, so that its jobs share one backend."""

    def __init__(self, history: History) -> None:
        self.history = history
        # The key is a launch's id, or the name of a platform for jobs that have no launch.
        self._cache: dict[int | str, Launch] = {}

    def of(self, job: LiveJob | JobRecord | JobOutline) -> Launch:
        """The launch that a job belongs to. It has no record if it has just been deleted."""
        key = job.launch_id or job.platform
        if key not in self._cache:
            with self.history.read() as connection:
                records = queries.launch_records(connection, [job.launch_id or 0])
            self._cache[key] = Launch(self.history, job.platform, records[0] if records else None)
        return self._cache[key]

    def require(self, job: JobRecord) -> Launch:
        """As `of`, for callers that would take a launch with no record for an imported job's."""
        launch = self.of(job)
        if job.launch_id and not launch.record:
            raise JobDeletedError(job.id)
        return launch

    def from_record(self, record: LaunchRecord) -> Launch:
        if record.id not in self._cache:
            self._cache[record.id] = Launch(self.history, record.platform, record)
        return self._cache[record.id]
