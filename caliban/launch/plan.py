"""A plan is all that a launch will do. A dry run prints it, and a real run records it.

Making a plan writes nothing and does not open the history.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caliban.compat import legacy_settings
from caliban.config import home, settings
from caliban.config.launch import CodeConfig, LaunchConfig, SubmissionConfig
from caliban.config.launch_options import NOTIFY
from caliban.config.options import Options
from caliban.errors import MissingFlagError, UsageError
from caliban.launch import options as launch_options
from caliban.platform import registry
from caliban.platform.api import Backend, Context, Task
from caliban.platform.job_options import JobConfig
from caliban.snapshot import kinds, scan
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.program import Program
from caliban.snapshot.scan import ProjectScan
from caliban.sweep.points import Point, Sweep

Notify = Callable[[str], None]
# If every trial of a TPE search ran at once, none could learn from another.
_DEFAULT_PARALLEL_TRIALS = 4


@dataclass(frozen=True)
class Plan:
    xgroup: str
    config: LaunchConfig
    backend: Backend
    project: Path
    program: Program
    points: Sweep | Sequence[Point]
    # Today's code, to be frozen; or that of a past launch, to be run again.
    code: ProjectScan | CodeSpec
    sweep_file: str | None = None
    skip_done: bool = False
    ignore_changes: bool = False  # Whether `skip_done` also counts jobs that had other code.
    # The user named no group, so `xgroup` is a suggestion that must not join an existing one.
    needs_new_xgroup: bool = False
    # For a resubmission, the job that each point is a new attempt at.
    supersedes: Sequence[int] = ()
    # For `--keep_outputs`, the number of the job in whose output folder each point goes on.
    outputs_of: Sequence[int] = ()
    submission: SubmissionConfig = field(default_factory=SubmissionConfig, repr=False)
    # One command has made several plans, and this one joins the queue of the one before it.
    joins_previous: bool = False
    # The files and folders that every job gets from its parent, from the frozen root. None if that
    # is not known yet, because a parent has not ended or its outputs are on another machine.
    parents_paths: frozenset[str] | None = frozenset()

    def __post_init__(self) -> None:
        # Rendering one task refuses, before anything is recorded, what the backend cannot run.
        self.backend.render(Task(self.program, []))
        if self.submission.notify:
            _check_notification_url(self.submission.notify)
        flags = self.backend.context.flags
        if self.config.retry_on and not self.config.retries and "retry_on" in flags:
            raise MissingFlagError("--retry_on goes with --retries N. Add that.", "retries")

    @property
    def platform(self) -> str:
        """As the history spells it."""
        return self.config.platform.upper()

    @property
    def env(self) -> dict[str, str]:
        """The variables of `--env K=V`."""
        return JobConfig.parse(self.config.other).stored_env

    @property
    def parallel(self) -> int | None:
        """How many jobs run at once. None means all of them."""
        return parallel_limit(self.config, self.backend, self.trial_size)

    @property
    def is_adaptive(self) -> bool:
        """Whether its points are chosen as results come in. If so, `points` only counts them."""
        return self.config.search.space is not None

    @property
    def shared_args(self) -> list[str]:
        """The arguments that were typed after `--`."""
        first = next(iter(self.points), None)
        return first.script_args if first else []

    @property
    def trial_size(self) -> int:
        return self.points.trial_size if isinstance(self.points, Sweep) else len(self.points)

    def render(self, points: Iterable[Point]) -> Iterator[tuple[Point, dict[str, Any]]]:
        """Each point, with the spec that the backend will be given for it."""
        for point in points:
            yield point, self.backend.render(Task(self.program, point.args, point.params))


def parallel_limit(config: LaunchConfig, backend: Backend, trial_size: int) -> int | None:
    """How many of a launch's jobs run at once. None means all of them."""
    requested = config.parallel
    limit = backend.capacity() if isinstance(requested, str) else requested  # "auto"
    if limit:
        return limit
    if backend.on_this_host:
        return 1
    if config.search.space is not None:
        return _DEFAULT_PARALLEL_TRIALS * trial_size
    return None


def open_backend(
    values: Options,
    flags: Collection[str],
    project: Path,
    notify: Notify,
    environ: Mapping[str, str] | None = None,
) -> tuple[Backend, LaunchConfig]:
    """The backend for a new launch, and the configuration to store with it.

    `values` may hold the options of every platform. `flags` names those that were typed as flags.
    Jobs start from the variables in `environ`, which are by default this process's.
    """
    requested = LaunchConfig.parse(values)
    backend_class: type[Backend]
    if requested.hosts:
        from caliban.hosts.backend import HostBackend

        backend_class = HostBackend
    else:
        backend_class = registry.load(requested.platform)
    declared = (*LaunchConfig.declared_options(), *launch_options.of_platform(requested))
    own_values = {option.name: values.get(option.name, option.fallback) for option in declared}
    own_values = legacy_settings.apply(own_values, project, os.environ, notify)
    if "dir" in own_values:
        own_values["dir"] = [_from_project(project, path) for path in own_values["dir"]]
    subfolder = CodeConfig.parse(own_values).subfolder(project)
    own_values["root"] = "/".join(".." for _ in Path(subfolder).parts) or None
    if subfolder and not backend_class.supports_root:
        raise UsageError("This platform cannot start jobs in a subfolder. Drop --root.")
    backend = backend_class(Context(own_values, environ or _jobs_environ(), notify, flags, project))
    # The backend's context holds this very mapping, so it sees the settled values too.
    own_values.update(backend.settle())
    config = LaunchConfig.parse(own_values)
    if config.backend.runtime not in (None, "host"):
        legacy_settings.warn_of_local_mlflow(os.environ, notify)
    return backend, config


def scan_code(project: Path, program: Program | None, config: LaunchConfig) -> ProjectScan:
    """Decide what jobs will find at each path of the project."""
    # A folder that --dir puts in the image is input, even if it has a name such as checkpoints.
    inputs = [path for path in config.backend.dir if kinds.has_output_name(Path(path).name)]
    own_folders = [home.path()]
    if config.work_dir_here:
        own_folders += [Path(config.work_dir_here), Path(config.work_dir_here, "caliban")]
    must_freeze = (program.file if program else None, config.passing.params_file)
    data = config.code.data
    if config.hosts:  # The data may be on the host alone, which checks for it.
        data = tuple(path for path in data if (project / path).exists())
    return scan.scan_project(
        project,
        subfolder=config.code.subfolder(project),
        freeze=config.code.freeze,
        data=data,
        keep=[path for path in must_freeze if path],
        link=[*config.code.link, *inputs],
        output=config.code.output,
        secrets=_credential_files(project, config),
        leave_out=own_folders,
    )


def _check_notification_url(url: str) -> None:
    try:
        import apprise
    except ImportError:
        raise UsageError("--notify needs Apprise. Install Caliban's extra `notify`.") from None
    import logging

    logging.getLogger("apprise").disabled = True  # It would print the URL, which is a secret.
    if not apprise.Apprise().add(url):
        raise UsageError(
            "--notify is not a URL that Apprise knows. Write one such as ntfy://TOPIC, "
            "slack://TOKEN/CHANNEL or mailto://USER:PASSWORD@HOST."
        )


def _jobs_environ() -> dict[str, str]:
    environ = dict(os.environ)
    environ.pop(NOTIFY.variable, None)
    # A Jupyter kernel sets this for its own plots. A job whose Python lacks that module would fail
    # as it imported Matplotlib.
    if environ.get("MPLBACKEND", "").startswith("module://matplotlib_inline"):
        del environ["MPLBACKEND"]
    return environ


def _from_project(project: Path, path: str) -> str:
    """The path relative to the project. One that is outside it stays as typed, to be refused."""
    absolute = Path(os.path.normpath(project / path))
    return str(absolute.relative_to(project)) if absolute.is_relative_to(project) else path


def _credential_files(project: Path, config: LaunchConfig) -> list[Path]:
    paths = [
        os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"),
        *os.environ.get("KUBECONFIG", "").split(os.pathsep),
        config.backend.cloud_key,
    ]
    # One of these settings holds a database's password, and the other a service's token.
    has_secret = config.compat.mlflow_config is not None
    if has_secret or settings.project_file_mentions(project, NOTIFY.name):
        paths.append(settings.PROJECT_FILE)
    return [Path(path) for path in paths if path]
