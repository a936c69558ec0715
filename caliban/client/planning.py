"""Plans a run, and previews its jobs.

A dry run should answer at once, so this module imports the history's code only where it needs it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from caliban._os import waiting
from caliban.client.session import Session
from caliban.compat import legacy_commands
from caliban.compat.legacy_commands import LegacyCommand
from caliban.config import home
from caliban.config.documents.text import Source, read_file, read_stream
from caliban.config.follow_up import FollowUpConfig
from caliban.config.launch import FollowConfig, LaunchConfig, SweepConfig
from caliban.config.options import Options
from caliban.errors import MissingFlagError, UsageError
from caliban.launch import live_code
from caliban.launch import options as launch_options
from caliban.launch.plan import Plan
from caliban.launch.run import plan_run
from caliban.snapshot import kinds
from caliban.snapshot.scan import PathAction, ProjectScan
from caliban.snapshot.store import build_manifest
from caliban.sweep.config import is_stdin, parse_grids
from caliban.sweep.points import Point, Sweep

__all__ = ["FollowUpRequest", "LaunchPlan", "LegacyCommand", "PlannedJob", "Planner", "RunRequest"]

_REPORTED_ACTIONS = (PathAction.LINK, PathAction.SECRET, PathAction.EMPTY, PathAction.ABSENT)


@dataclass(frozen=True)
class FollowUpRequest:
    """The earlier jobs that a run goes on from, and what it takes of them."""

    jobs: Sequence[str]  # Ids and selectors.
    from_outputs: bool  # For `--from`. Otherwise it is `--like`.
    where: Sequence[str] = ()
    user: str | None = None  # Whose groups the selectors look in.
    same_code: bool = False
    inherit: Sequence[str] = ()
    files: Sequence[str] = ()
    picks: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_flags(cls, values: Options) -> "FollowUpRequest | None":
        """None if the flags name no earlier job. Raises UsageError."""
        flags = FollowUpConfig.parse(values)
        if flags.like and flags.parents:
            raise UsageError("--from does all that --like does. Drop one.")
        if not flags.like and not flags.parents:
            stray = [each.name for each in flags.declared_options() if values.get(each.name)]
            if stray:
                raise UsageError(f"--{stray[0]} goes with --like JOB or --from JOB. Add one.")
            return None
        return cls(
            jobs=flags.like or flags.parents,
            from_outputs=bool(flags.parents),
            where=flags.where,
            user=flags.user,
            same_code=flags.same_code,
            inherit=[key.strip() for keys in flags.inherit for key in keys.split(",")],
            files=flags.files,
            picks=dict(pick.split("=", 1) for pick in flags.picks),
        )


@dataclass(frozen=True)
class RunRequest:
    project: Path
    module: str | None  # It can be left out with `follows`.
    script_args: Sequence[str] = ()
    flags: Options = field(default_factory=dict)  # Parsed values, which override the settings.
    profile: str | None = None
    # An experiment config that is given directly. It takes the place of `experiment_config`.
    sweep: Source | None = None
    # Where to read the experiment config from, if `experiment_config` is `stdin`.
    stdin: BinaryIO | None = None
    # The command of Google's Caliban whose platform and hardware are the defaults.
    legacy_command: LegacyCommand | None = None
    follows: FollowUpRequest | None = None


class PlannedJob(NamedTuple):
    args: list[str]
    params: dict[str, Any]
    platform: str
    spec: dict[str, Any]  # Exactly what a real run would submit.
    variables: Mapping[str, str]  # Its sweep's values, with `--arg_style env`.
    file_values: Mapping[str, str]  # Its sweep's values as written, with `--params_file`.
    parent: int | None


@dataclass(frozen=True)
class LaunchPlan:
    """A launch that has been checked, and of which nothing has been written yet."""

    xgroup: str
    point_count: int  # Before `--skip_done` leaves any out.
    parallel: int | None  # None means all at once.
    location: str  # Where the jobs will run, as in "on this machine".
    runs_on_this_host: bool
    hosts: Sequence[str]  # With any, each settles its own `parallel` once it has been reached.
    is_adaptive: bool  # A search chooses the later points from the results of the earlier ones.
    linked_paths: list[str]  # Jobs share these with the project.
    empty_paths: list[str]  # Jobs do not find the project's files at these.
    file_warning: str | None  # How the jobs' files, or the user's, could be lost.
    notices: list[str]  # What jobs could reach that is not frozen, or may not be what was meant.
    export_path: Path | None
    follow: FollowConfig
    params_file: str | None
    plan: Plan = field(repr=False)  # For the client's own use.
    # If it was modelled on a colleague's job: who that is, and the flags that came from there.
    colleague: str | None = None
    colleagues_flags: Sequence[str] = ()

    @classmethod
    def from_plan(cls, plan: Plan, follow: FollowConfig) -> "LaunchPlan":
        backend = plan.backend
        linked: list[str] = []
        empty: list[str] = []
        warning = None
        if not backend.keeps_outputs():
            warning = f"Files that jobs write end with them. {backend.outputs_flag} keeps them."
        elif isinstance(plan.code, ProjectScan) and backend.links_to_project():
            paths = {
                action: [plan.code.from_project(path) for path in plan.code.paths[action]]
                for action in _REPORTED_ACTIONS
            }
            linked = _most_telling_first(paths[PathAction.LINK] + paths[PathAction.SECRET])
            lineage = plan.config.lineage
            if not lineage.has_parents and not lineage.outputs_launch:
                empty = paths[PathAction.EMPTY] + paths[PathAction.ABSENT]
            at_risk = next(filter(kinds.is_often_written, paths[PathAction.LINK]), None)
            if at_risk:
                warning = (
                    f"A job that writes {at_risk} overwrites yours, "
                    f"unless you add --output {at_risk}"
                )
        export = plan.config.backend.export
        return cls(
            xgroup=plan.xgroup,
            point_count=len(plan.points),
            parallel=plan.parallel,
            location=backend.describe() or f"on {plan.platform}",
            runs_on_this_host=backend.on_this_host,
            hosts=plan.config.hosts,
            is_adaptive=plan.is_adaptive,
            linked_paths=linked,
            empty_paths=empty,
            file_warning=warning,
            notices=live_code.notices(plan),
            export_path=Path(export) if export else None,
            follow=follow,
            params_file=plan.config.passing.params_file,
            plan=plan,
        )


class Planner:
    def __init__(self, session: Session) -> None:
        self._session = session

    def plan(self, request: RunRequest) -> list[LaunchPlan]:
        """Check the request and work out its jobs. Raises UsageError, and records nothing.

        There are several plans only if it follows jobs that were launched in different ways.
        """
        if request.follows is None:
            return [self.plan_run(request)]
        from caliban.client import follow_ups

        flags = dict(request.flags)
        if request.profile:
            flags = launch_options.of_profile(request.project, request.profile) | flags
        _check_flags(flags)
        source = _sweep_source(request, SweepConfig.parse(flags))
        return follow_ups.plan(self._session, replace(request, flags=flags, sweep=source))

    def plan_run(self, request: RunRequest) -> LaunchPlan:
        """As `plan`, for a request that follows no jobs."""
        if request.module is None:
            raise UsageError("MODULE is missing. Name a script, or a job with --like or --from.")
        flags = dict(request.flags)
        if request.legacy_command:
            flags["platform"] = legacy_commands.platform(request.legacy_command, flags)
            flags["host"] = ()  # A setting for this is meant for other platforms.
        values = launch_options.gather(request.project, flags, request.profile)
        launch_options.refuse_flags_of_other_platforms(flags, LaunchConfig.parse(values))
        _check_flags(flags)
        if request.legacy_command:
            values |= legacy_commands.default_hardware(request.legacy_command, values, flags)
        if request.sweep:
            values["experiment_config"] = None
        source = _sweep_source(request, SweepConfig.parse(values))
        try:
            plan = plan_run(
                request.project,
                request.module,
                request.script_args,
                values=values,
                flags=flags,
                sweep_source=source,
                notify=self._session.notify,
            )
        except MissingFlagError as error:
            passed_on = {arg.partition("=")[0] for arg in request.script_args}
            misplaced = [name for name in error.flags if f"--{name}" in passed_on]
            if misplaced:
                advice = f"Your --{misplaced[0]} is after --, so it goes to the script."
                raise UsageError(f"{error} {advice}") from None
            raise
        return LaunchPlan.from_plan(plan, FollowConfig.parse(values))

    def preview(self, planned: LaunchPlan) -> Iterator[PlannedJob]:
        """The jobs that starting the plan would record. For a TPE search, its first trial."""
        plan = planned.plan
        points: Iterable[Point] = plan.points
        if plan.is_adaptive:
            points = self._first_trial(plan)
        elif plan.skip_done:
            points = self._remaining_points(plan)
        platform = plan.platform
        return (
            PlannedJob(
                args=point.args,
                params=point.params,
                platform=platform,
                spec=spec,
                variables=point.inputs.variables,
                file_values={key: value.text for key, value in point.inputs.file_values.items()},
                parent=point.inputs.parent.id if point.inputs.parent else None,
            )
            for point, spec in plan.render(points)
        )

    def expand(
        self, config_name: str, folder: Path, stdin: BinaryIO | None, trials: int | None, seed: int
    ) -> Sweep:
        """The points of an experiment config, which is a file's path from `folder` or `stdin`."""
        grids = parse_grids(
            _read_experiment_config(config_name, folder, stdin), notify=self._session.notify
        )
        return Sweep(grids, trials=trials, seed=seed)

    def _first_trial(self, plan: Plan) -> list[Point]:
        from caliban.search import trials
        from caliban.store import queries
        from caliban.store.history import History

        self._session.notify(
            "This is the first trial. The others depend on the results before them."
        )
        history = History.open() if History.exists() else History.empty()
        # A real run first reads any results that nobody has read, so its trial depends on them.
        trials.warm_up(history, plan.xgroup)
        with history.read() as connection:
            xgroups = queries.xgroup_ids(connection, home.user(), plan.xgroup)
            return trials.next_trial(connection, plan.config, xgroups)

    def _remaining_points(self, plan: Plan) -> Iterable[Point]:
        from caliban.launch import skip_done
        from caliban.store.history import History

        if not History.exists():
            return plan.points
        assert isinstance(plan.code, ProjectScan)
        history = History.open()
        with history.read() as connection:
            return skip_done.remaining_points(history, connection, plan, build_manifest(plan.code))


def _sweep_source(request: RunRequest, sweep: SweepConfig) -> Source | None:
    if request.sweep or not sweep.experiment_config:
        return request.sweep
    return _read_experiment_config(sweep.experiment_config, request.project, request.stdin)


def _check_flags(flags: Options) -> None:
    follow = FollowConfig.parse(flags)
    if follow.detach and follow.stop_on_exit:
        raise UsageError("--detach and --stop_on_exit disagree. Drop one.")
    keys = [axis.partition("=")[0] for axis in SweepConfig.parse(flags).axes]
    repeated = [key for key in keys if keys.count(key) > 1]
    if repeated:
        key = repeated[0]
        raise UsageError(f"--sweep {key} is given twice. Join its values, as in {key}=A,B.")


def _read_experiment_config(name: str, folder: Path, stdin: BinaryIO | None) -> Source:
    if not is_stdin(name):
        return read_file(folder / name, name=name)
    if stdin is None:
        raise UsageError("Standard input is closed. Pipe the config in, or name a file.")
    with waiting.announced("waiting for the experiment config on standard input"):
        return read_stream(stdin, "stdin")


def _most_telling_first(linked: list[str]) -> list[str]:
    """Hidden and deep paths go last, and those of tools such as git are left out."""
    own = [path for path in linked if not kinds.belongs_to_a_tool(path.rpartition("../")[2])]
    return sorted(own, key=lambda path: (path.startswith("."), path.count("/")))
