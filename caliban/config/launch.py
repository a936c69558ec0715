"""The typed configuration of a launch.

To add an option that is stored with each launch, declare it in `launch_options.py` and add a field
for it here. It then becomes a flag of `run` and `resubmit`, and a key of the settings files.
Launches that were stored without it get its default.
"""

import os
from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from caliban.config import launch_options as declared
from caliban.config.artifacts import ArtifactConfig
from caliban.config.hosts import HOST
from caliban.config.options import Options
from caliban.config.typed import Config, nested_field, option_field
from caliban.errors import UsageError

# These name one person's files and credentials.
PERSONAL_OPTIONS = {"host", "work_dir", "cloud_key", "python", "context", "pod_template", "export"}


class SweepConfig(Config):
    """Which jobs a `run` makes. This is not stored, since the jobs themselves are."""

    xgroup: str | None = option_field(declared.XGROUP)
    experiment_config: str | None = option_field(declared.EXPERIMENT_CONFIG)
    axes: tuple[str, ...] = option_field(declared.SWEEP)
    arg_style: str = option_field(declared.ARG_STYLE)
    skip_done: bool = option_field(declared.SKIP_DONE)
    ignore_changes: bool = option_field(declared.IGNORE_CHANGES)


class FollowConfig(Config):
    """Whether a command stays with the jobs that it has started. This is not stored."""

    detach: bool = option_field(declared.DETACH)
    stop_on_exit: bool = option_field(declared.STOP_ON_EXIT)


class SubmissionConfig(Config):
    """Which queue the jobs join, and who hears of them. It is never stored: the URL is secret."""

    append: bool = option_field(declared.APPEND)
    notify: str | None = option_field(declared.NOTIFY)


class LabelConfig(Config):
    """What the launch's jobs are labelled with. Jobs that are run again do not inherit this."""

    tags: tuple[str, ...] = option_field(declared.TAG)
    note: str | None = option_field(declared.NOTE)


class PassingConfig(Config):
    """How the sweep's values reach the script."""

    params_file: str | None = option_field(declared.PARAMS_FILE)  # Relative to the project.
    arg_style: str | None = None  # Release 1.0 did not store it.
    # This is false if jobs have a `params_file` only for the values that they inherit.
    is_sweep_in_file: bool = False
    file_params: Mapping[str, Any] | None = None  # The values in `params_file`, before the sweep.


class LineageConfig(Config):
    """What jobs find of earlier jobs' outputs."""

    has_parents: bool = False
    parent_files: tuple[str, ...] = ()  # The globs of `--files`.
    picks: Mapping[str, str] | None = None  # The glob of each key of `--pick`.
    # For `--keep_outputs`: the token of the launch in whose folder the jobs' outputs are.
    outputs_launch: str | None = None


class CodeConfig(Config):
    """What jobs find in their working folders, and where those folders are."""

    link: tuple[str, ...] = option_field(declared.LINK)
    output: tuple[str, ...] = option_field(declared.OUTPUT)
    data: tuple[str, ...] = option_field(declared.DATA)
    freeze: tuple[str, ...] = option_field(declared.FREEZE)
    # It is stored relative to the project, so that it still holds after the project has moved.
    root: str | None = option_field(declared.ROOT)
    work_dir: str | None = option_field(declared.WORK_DIR)

    def subfolder(self, project: Path) -> str:
        """The path from `root` down to the project, or "" with no root. Raises UsageError."""
        if not self.root:
            return ""
        root = Path(os.path.realpath(project / self.root))
        if not project.is_relative_to(root):
            raise UsageError(f"--root {root} does not hold the project. Name a folder above it.")
        return "/".join(project.relative_to(root).parts)


class ObjectiveConfig(Config):
    """The metric that the user wants jobs ranked by, if any."""

    minimize: str | None = option_field(declared.MINIMIZE)
    maximize: str | None = option_field(declared.MAXIMIZE)

    def __post_init__(self) -> None:
        if self.minimize and self.maximize:
            raise UsageError("--minimize and --maximize disagree. Drop one.")

    @property
    def objective_name(self) -> str | None:
        return self.minimize or self.maximize


class MetricsConfig(ObjectiveConfig):
    """How the jobs' metrics are found, and which one ranks them."""

    patterns: tuple[str, ...] = option_field(declared.METRIC_PATTERN)
    files: tuple[str, ...] = option_field(declared.METRIC_FILE)
    ignored: tuple[str, ...] = option_field(declared.IGNORE_METRIC)


class SearchConfig(Config):
    """How trials are chosen, and which jobs are stopped early."""

    trials: int | None = option_field(declared.TRIALS)
    algorithm: str = option_field(declared.SEARCH)
    seed: int | None = option_field(declared.SEARCH_SEED)
    early_stop: str | None = option_field(declared.EARLY_STOP)
    # The parameters whose values are drawn from distributions.
    drawn: tuple[str, ...] = ()
    # For TPE only: the sweep as JSON, from which the supervisor chooses the later trials.
    space: Mapping[str, Any] | None = None

    @property
    def needs_one_supervisor(self) -> bool:
        """Whether what happens to one job depends on the results of the others."""
        return self.space is not None or self.early_stop is not None


class CompatConfig(Config):
    """The settings of Google's Caliban that have no flag."""

    default_mode: str | None = option_field(declared.DEFAULT_MODE)
    gcloud: Mapping[str, str] | None = option_field(declared.GCLOUD)
    mlflow_config: Mapping[str, str] | None = option_field(declared.MLFLOW_CONFIG)
    uv: bool | None = option_field(declared.UV)
    julia_version: bool | None = option_field(declared.JULIA_VERSION)
    build_time_credentials: bool | None = option_field(declared.BUILD_TIME_CREDENTIALS)


class BackendOptionsView(Config):
    """The few options that backends declare, and that code outside of them also reads.

    A field has its default on a platform that lacks the option.
    """

    env: tuple[str, ...] = ()
    dir: tuple[str, ...] = ()
    cloud_key: str | None = None
    runtime: str | None = None
    python: str | None = None
    setup: tuple[str, ...] = ()
    export: str | None = None
    in_place: bool = False


class LaunchConfig(Config):
    """All that is stored with a launch, and that a resubmission reuses."""

    platform: str = option_field(declared.PLATFORM)
    hosts: tuple[str, ...] = option_field(HOST)
    parallel: int | str | None = option_field(declared.PARALLEL)
    retries: int = option_field(declared.RETRIES)
    retry_on: tuple[str, ...] | None = option_field(declared.RETRY_ON)
    labels: LabelConfig = nested_field(LabelConfig)
    passing: PassingConfig = nested_field(PassingConfig)
    lineage: LineageConfig = nested_field(LineageConfig)
    code: CodeConfig = nested_field(CodeConfig)
    metrics: MetricsConfig = nested_field(MetricsConfig)
    search: SearchConfig = nested_field(SearchConfig)
    artifacts: ArtifactConfig = nested_field(ArtifactConfig)
    compat: CompatConfig = nested_field(CompatConfig)
    # Every other key: the backend's own options, and any that a later release has stored.
    other: Options = field(default_factory=dict)

    @classmethod
    def parse(cls, values: Options) -> "LaunchConfig":
        config = replace(super().parse(values), other={})
        known = config.to_mapping()
        return replace(config, other={key: values[key] for key in values if key not in known})

    def to_mapping(self) -> dict[str, Any]:
        values = super().to_mapping()
        del values["other"]
        return {**values, **self.other}

    @property
    def work_dir_here(self) -> str | None:
        """With `--host`, `--work_dir` names a folder there, and this machine uses its home."""
        return None if self.hosts else self.code.work_dir

    def without_personal_options(self) -> "LaunchConfig":
        """For a colleague's launch, whose paths and credentials are not to be used here."""
        stored = self.to_mapping()
        return LaunchConfig.parse({key: stored[key] for key in stored.keys() - PERSONAL_OPTIONS})

    @cached_property
    def backend(self) -> BackendOptionsView:
        return BackendOptionsView.parse(self.other)
