"""Recovers how past jobs were launched, for `resubmit`, `--like` and `--from`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from caliban.compat import legacy_jobs
from caliban.config import home, settings
from caliban.config.artifacts import ARTIFACT_STORE
from caliban.config.launch import (
    PERSONAL_OPTIONS,
    CodeConfig,
    LabelConfig,
    LaunchConfig,
    SearchConfig,
)
from caliban.config.options import Options
from caliban.errors import UsageError
from caliban.image.options import BUILDING
from caliban.launch import moved_projects
from caliban.launch import options as launch_options
from caliban.launch.plan import Notify
from caliban.snapshot.code_spec import CodeSpec
from caliban.store import queries
from caliban.store.records import JobRecord
from caliban.store.reuse import digest
from caliban.sweep.points import Point
from caliban.sync.launches import Launch, Launches

# `--same_code` refuses flags that would change the recorded code or image.
_CODE_OPTIONS = {"link", "output", "freeze", "root", "data"}
_IMAGE_OPTIONS = {"runtime", "image_id", "image_tag", "container_image"}
_IMAGE_OPTIONS |= {option.name for option in BUILDING}


@dataclass
class Batch:
    """Jobs that were launched in the same way, and so can be run again as one launch."""

    xgroup: str
    config: LaunchConfig
    code: CodeSpec
    jobs: list[JobRecord] = field(default_factory=list)

    @property
    def project(self) -> Path:
        return Path(self.code.project)


def batches(
    launches: Launches,
    jobs: Iterable[JobRecord],
    *,
    same_code: bool,
    folder: Path,
    notify: Notify,
    apart_by: Callable[[JobRecord], object] = lambda job: None,
    needs_outputs: bool = False,
) -> list[Batch]:
    """One batch for each way in which the jobs were launched, and for each value of `apart_by`.

    `folder` is where the user is. A project that is no longer where it was is looked for there.
    With `needs_outputs`, jobs that several hosts shared are run again each on its own host.
    """
    by_key: dict[str, Batch] = {}
    by_launch: dict[tuple[int, object], Batch] = {}
    for job in jobs:
        launch_key = (job.launch_id or -job.id, apart_by(job))
        if launch_key not in by_launch:
            batch = _empty_batch(launches, job, same_code)
            if needs_outputs and launches.of(job).hosted:
                batch.config = replace(batch.config, hosts=(launches.of(job).host,))
            if same_code:
                _make_code_available(batch, launches.of(job))
            if job.user != home.user():
                _make_own(batch, folder)
            elif job.launch_id and not batch.project.is_dir():
                token = launches.history.token
                batch.code, batch.config = moved_projects.follow(
                    token, batch.code, batch.config, folder, notify, needs_links=same_code
                )
            code = batch.code.to_mapping() if same_code else (batch.code.project, batch.code.module)
            config = replace(batch.config, labels=LabelConfig()).to_mapping()
            key = digest(job.xgroup_id, config, code, launch_key[1])
            by_launch[launch_key] = by_key.setdefault(key, batch)
        by_launch[launch_key].jobs.append(job)
    return list(by_key.values())


def point_of(job: JobRecord) -> Point:
    return Point(job.args, job.script_args, job.params, job.spelling, job.inputs)


def _make_code_available(batch: Batch, launch: Launch) -> None:
    launch.require_code()
    if not launch.has_code_here:  # It has been downloaded into the home.
        batch.code = replace(batch.code, work_dir=None)


def _make_own(batch: Batch, folder: Path) -> None:
    """A colleague's job runs in the user's own project, with the user's own paths and keys."""
    stored = batch.config.without_personal_options().to_mapping()
    own = launch_options.gather(folder, flags={})
    stored |= {name: own[name] for name in PERSONAL_OPTIONS if own.get(name)}
    stored[ARTIFACT_STORE.name] = own[ARTIFACT_STORE.name] or batch.config.artifacts.store
    batch.config = LaunchConfig.parse(stored)
    # An image on the colleague's own machine, or a Python there, is of no use here.
    is_in_registry = "@sha256:" in (batch.code.image or "")
    environment = batch.code.environment if is_in_registry else None
    batch.code = replace(batch.code, project=str(folder), environment=environment)


def _empty_batch(launches: Launches, job: JobRecord, same_code: bool) -> Batch:
    launch = launches.require(job)
    if launch.record:
        return Batch(launch.xgroup, launch.config, launch.code)
    if same_code:
        raise UsageError(f"The code of job {job.id} was never frozen. Drop --same_code.")
    with launches.history.read() as connection:
        legacy = legacy_jobs.reconstruct(job, queries.container_spec_of(connection, job))
    config = LaunchConfig.parse(launch_options.gather(legacy.project, legacy.flags))
    return Batch(job.xgroup, config, CodeSpec(project=str(legacy.project), module=legacy.module))


def recorded_code(batch: Batch, flags: Options) -> CodeSpec:
    """The code for `--same_code`. Its environment means nothing on another platform or machine."""
    if changes_platform(batch, flags) or _hosts(batch, flags) != batch.config.hosts:
        return replace(batch.code, environment=None)
    return batch.code


def option_values(batch: Batch, same_code: bool, flags: Options, notify: Notify) -> dict[str, Any]:
    """The options with which to run the batch again. Raises UsageError."""
    if not same_code and not batch.project.is_dir():
        raise UsageError(
            f"The project {batch.project} is gone. If it has moved, resubmit from its new folder. "
            "Or use --same_code for the recorded code."
        )
    values = _overlaid(batch, same_code, flags)
    if not values[ARTIFACT_STORE.name]:  # The team may have got a store since then.
        today = launch_options.gather(batch.project, flags={})
        values[ARTIFACT_STORE.name] = today[ARTIFACT_STORE.name]
    if same_code and values.get("in_place"):
        notify("These jobs ran in place. To get the recorded code, they now run in a copy of it.")
        values["in_place"] = False
    if same_code:  # On another platform, today's settings would otherwise fill this in.
        values["root"] = batch.config.code.root
    return values


def _overlaid(batch: Batch, same_code: bool, flags: Options) -> dict[str, Any]:
    """The recorded options, with the flags laid over them.

    Today's settings count in two cases. On another platform they fill in what was never set, and
    with today's code they add paths to link or to start empty.
    """
    platform = flags.get("platform", batch.config.platform).lower()
    is_moving = changes_platform(batch, flags)
    target = replace(batch.config, platform=platform, hosts=_hosts(batch, flags))
    launch_options.refuse_flags_of_other_platforms(flags, target)
    if same_code:
        fixed = _CODE_OPTIONS if is_moving else _CODE_OPTIONS | _IMAGE_OPTIONS
        conflicts = sorted(flags.keys() & fixed)
        if conflicts:
            raise UsageError(f"--same_code keeps what --{conflicts[0]} would change. Drop one.")

    declared = (*LaunchConfig.declared_options(), *launch_options.of_platform(target))
    known = {option.name: option for option in declared}
    # The search that chose these jobs is over, and their labels are their own.
    recorded = replace(batch.config, search=SearchConfig(), labels=LabelConfig()).to_mapping()
    flags = {name: value for name, value in flags.items() if name in known}
    values = {name: recorded.get(name, option.fallback) for name, option in known.items()}
    if same_code and not is_moving:
        return settings.overlay(known, values, flags)

    project = batch.project
    today = launch_options.gather(project, flags={})
    if is_moving:
        search_options = {option.name for option in SearchConfig.declared_options()}
        for name in known.keys() - search_options:
            if name == "runtime" or recorded.get(name) in (None, []):
                values[name] = today[name]
    paths = {} if same_code else _merged_paths(project, values, today, flags)
    return {**settings.overlay(known, values, flags), **paths}


def _merged_paths(project: Path, recorded: Options, today: Options, flags: Options) -> Options:
    """The values of `link` and `output`. Where sources disagree on a path, the latest wins."""
    original = CodeConfig.parse(recorded)
    still_there = tuple(path for path in original.link if (project / path).exists())
    sources = [replace(original, link=still_there), *map(CodeConfig.parse, (today, flags))]
    is_linked: dict[str, bool] = {}
    for source in sources:
        is_linked.update((os.path.normpath(path), True) for path in source.link)
        is_linked.update((os.path.normpath(path), False) for path in source.output)
    return {
        "link": [path for path, linked in is_linked.items() if linked],
        "output": [path for path, linked in is_linked.items() if not linked],
    }


def _hosts(batch: Batch, flags: Options) -> tuple[str, ...]:
    return tuple(flags.get("host", batch.config.hosts))


def changes_platform(batch: Batch, flags: Options) -> bool:
    recorded = batch.config.platform
    return str(flags.get("platform", recorded)).lower() != recorded.lower()
