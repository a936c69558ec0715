"""Plans new attempts at past jobs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from caliban.compat import legacy_jobs
from caliban.config import settings
from caliban.config.launch import CodeConfig, LaunchConfig, SearchConfig
from caliban.config.options import Options
from caliban.errors import UsageError
from caliban.image.options import BUILDING
from caliban.launch import moved_projects
from caliban.launch import options as launch_options
from caliban.launch.plan import Notify, Plan, open_backend, scan_code
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.program import find_program
from caliban.snapshot.scan import ProjectScan
from caliban.states import FINAL, UNSUCCESSFUL
from caliban.store import queries
from caliban.store.records import JobRecord, Selection
from caliban.store.reuse import digest
from caliban.sweep.points import Point
from caliban.sync.launches import Launches

# `--same_code` refuses flags that would change the recorded code or image.
_CODE_OPTIONS = {"link", "output", "freeze", "root", "data"}
_IMAGE_OPTIONS = {"runtime", "image_id", "image_tag", *(option.name for option in BUILDING)}


@dataclass
class _Batch:
    """Jobs that were launched in the same way, and so can be resubmitted as one launch."""

    xgroup: str
    config: LaunchConfig
    code: CodeSpec
    # By the id of the attempt that the new one will supersede.
    jobs: dict[int, JobRecord] = field(default_factory=dict)


def choose(launches: Launches, selection: Selection, all_jobs: bool) -> dict[int, JobRecord]:
    """The jobs to run again, by the id of the attempt that each new one will supersede.

    Jobs that are named by id are always chosen. From a group, only those that did not succeed are,
    unless `all_jobs` is set.
    """
    with launches.history.read() as connection:
        if selection.ids is None:
            if all_jobs:
                wanted = selection.newest().having(FINAL)
            else:
                wanted = selection.newest().having(UNSUCCESSFUL)._replace(stopped_early=False)
            return {job.id: job for job in queries.job_records(connection, wanted)}
        chosen = {}
        for job in queries.job_records(connection, selection):
            newest = queries.newest_attempt(connection, job.id)
            if not queries.any_job(connection, Selection(ids=[newest], statuses=FINAL)):
                subject = f"Job {newest}"
                if newest != job.id:
                    subject += f", the newest attempt at job {job.id},"
                raise UsageError(f"{subject} has not ended. Wait for it or stop it first.")
            chosen[newest] = job
        return chosen


def plan_attempts(
    launches: Launches,
    chosen: Mapping[int, JobRecord],
    *,
    same_code: bool,
    flags: Options,
    folder: Path,
    notify: Notify,
) -> list[Plan]:
    """One plan for each way in which the jobs were launched. `flags` replace recorded options.

    `folder` is where the user is. A project that is no longer where it was is looked for there.
    """
    batches: dict[str, _Batch] = {}
    by_launch: dict[int, _Batch] = {}
    for newest, job in chosen.items():
        batch = by_launch.get(job.launch_id or 0)
        if batch is None:
            batch = _empty_batch(launches, job, same_code)
            if job.launch_id and not os.path.isdir(batch.code.project):
                batch.code, batch.config = moved_projects.follow(
                    launches.history.token,
                    batch.code,
                    batch.config,
                    folder,
                    notify,
                    needs_links=same_code,
                )
            code = batch.code.to_mapping() if same_code else (batch.code.project, batch.code.module)
            key = digest(job.xgroup_id, batch.config.to_mapping(), code)
            batch = batches.setdefault(key, batch)
            if job.launch_id:
                by_launch[job.launch_id] = batch
        batch.jobs[newest] = job
    return [_plan(batch, same_code, flags, notify) for batch in batches.values()]


def _empty_batch(launches: Launches, job: JobRecord, same_code: bool) -> _Batch:
    launch = launches.of(job)
    if launch.record:
        return _Batch(launch.xgroup, launch.config, launch.code)
    if same_code:
        raise UsageError(f"The code of job {job.id} was never frozen. Drop --same_code.")
    with launches.history.read() as connection:
        legacy = legacy_jobs.reconstruct(job, queries.container_spec_of(connection, job))
    config = LaunchConfig.parse(launch_options.gather(legacy.project, legacy.flags))
    return _Batch(job.xgroup, config, CodeSpec(project=str(legacy.project), module=legacy.module))


def _plan(batch: _Batch, same_code: bool, flags: Options, notify: Notify) -> Plan:
    project = Path(batch.code.project)
    if not same_code and not project.is_dir():
        raise UsageError(
            f"The project {project} is gone. If it has moved, resubmit from its new folder. "
            "Or use --same_code for the recorded code."
        )
    values = _option_values(batch, same_code, flags)
    if same_code and values.get("in_place"):
        notify("These jobs ran in place. To get the recorded code, they now run in a copy of it.")
        values["in_place"] = False
    if same_code:  # On another platform, today's settings would otherwise fill this in.
        values["root"] = batch.config.code.root
    backend, config = open_backend(values, flags, project, notify)
    code: ProjectScan | CodeSpec
    if same_code:
        program = batch.code.program
        code = batch.code
        # The recorded environment means nothing on another platform or machine.
        if _changes_platform(batch, flags) or _hosts(batch, flags) != batch.config.hosts:
            code = replace(code, environment=None)
    else:
        program = find_program(project, batch.code.module)
        code = scan_code(project, program, config)
        program = program._replace(subfolder=code.subfolder)
    return Plan(
        xgroup=batch.xgroup,
        config=config,
        backend=backend,
        project=project,
        program=program,
        points=[
            Point(job.args, job.script_args, job.params, job.spelling)
            for job in batch.jobs.values()
        ],
        code=code,
        sweep_file=batch.code.sweep_file,
        supersedes=list(batch.jobs),
    )


def _option_values(batch: _Batch, same_code: bool, flags: Options) -> dict[str, Any]:
    """The recorded options, with the flags laid over them.

    Today's settings count in two cases. On another platform they fill in what was never set, and
    with today's code they add paths to link or to start empty.
    """
    platform = flags.get("platform", batch.config.platform).lower()
    changes_platform = _changes_platform(batch, flags)
    target = replace(batch.config, platform=platform, hosts=_hosts(batch, flags))
    launch_options.refuse_flags_of_other_platforms(flags, target)
    if same_code:
        fixed = _CODE_OPTIONS if changes_platform else _CODE_OPTIONS | _IMAGE_OPTIONS
        conflicts = sorted(flags.keys() & fixed)
        if conflicts:
            raise UsageError(f"--same_code keeps what --{conflicts[0]} would change. Drop one.")

    declared = (*LaunchConfig.declared_options(), *launch_options.of_platform(target))
    known = {option.name: option for option in declared}
    # A resubmission runs given points, so it has no use for the options of a search.
    recorded = replace(batch.config, search=SearchConfig()).to_mapping()
    values = {name: recorded.get(name, option.fallback) for name, option in known.items()}
    if same_code and not changes_platform:
        return settings.overlay(known, values, flags)

    project = Path(batch.code.project)
    today = launch_options.gather(project, flags={})
    if changes_platform:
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


def _hosts(batch: _Batch, flags: Options) -> tuple[str, ...]:
    return tuple(flags.get("host", batch.config.hosts))


def _changes_platform(batch: _Batch, flags: Options) -> bool:
    recorded = batch.config.platform
    return str(flags.get("platform", recorded)).lower() != recorded.lower()
