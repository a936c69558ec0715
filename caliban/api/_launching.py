"""`run`: starts a sweep from Python."""

import json
import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from caliban.api._calls import client_for_call
from caliban.api._groups import Group
from caliban.api._jobs import Job
from caliban.client import Client
from caliban.client import options as client_options
from caliban.client.launching import LaunchInfo
from caliban.client.planning import FollowUpRequest, LaunchPlan, RunRequest
from caliban.config import follow_up
from caliban.config.documents.text import Source
from caliban.config.flags import SHORTENABLE_RUN_FLAGS, FlagParser
from caliban.config.launch_options import PROFILE
from caliban.config.options import Option
from caliban.errors import CalibanError, UsageError

# Jobs, their ids or selectors.
Jobs = Job | int | str | Sequence[Job | int | str]

# These flags of `caliban run` are about the terminal. Here `json` is ignored, `dry_run` refused.
_COMMAND_LINE_FLAGS = (Option("json", ""), Option("dry_run", ""), Option("yes", ""))
_FOR_THE_COMMAND_LINE = "dry_run and export are for the command line. Use caliban run."


def run(
    module: str | None = None,
    sweep: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    args: Sequence[object] = (),
    *,
    project: str | os.PathLike[str] = ".",
    like: Jobs | None = None,
    from_: Jobs | None = None,
    **flags: object,
) -> Group:
    """Start a sweep as `caliban run --detach` would in `project`, with any of its `flags`.

    `like` and `from_` are the jobs of `--like` and `--from`. With either, `module` is optional.
    Raises UsageError for bad input, and then nothing is recorded. Notices become warnings.
    """
    if module is None and like is None and from_ is None:
        raise UsageError("Name a script to run, or earlier jobs with like or from_.")
    if isinstance(args, str):
        raise UsageError(f"args must be a list, such as {args.split()!r}.")
    folder = Path(project).resolve()
    if not folder.is_dir():
        raise UsageError(f"The project {folder} is not a folder. Check the path.")
    earlier = {"like": _as_words("like", like), "from": _as_words("from_", from_)}
    values = _parse_flags(earlier | flags, folder)
    if values.get("dry_run") or values.get("export"):
        raise UsageError(_FOR_THE_COMMAND_LINE)
    not_options = {option.name for option in (*follow_up.OPTIONS, *_COMMAND_LINE_FLAGS, PROFILE)}
    request = RunRequest(
        project=folder,
        module=None if module is None else os.fspath(module),
        script_args=[str(arg) for arg in args],
        flags={"detach": True, **{k: v for k, v in values.items() if k not in not_options}},
        profile=values.get("profile"),
        sweep=None if sweep is None else Source("sweep", json.dumps(sweep, default=_as_json)),
        follows=FollowUpRequest.from_flags(values),
    )
    with client_for_call() as (client, notices):
        plans = client.planner.plan(request)
        plan = plans[0]
        if plan.colleague and not values.get("yes"):
            raise UsageError(
                f"This would run the arguments and flags of {plan.colleague}'s job as you. See "
                "them with caliban run --dry_run, and then pass yes=True."
            )
        if plan.export_path:  # A setting or a profile asks for files, and for no submission.
            raise UsageError(_FOR_THE_COMMAND_LINE)
        if plan.point_count == 0:
            if "xgroup" not in values:
                raise UsageError("The sweep has no points. Is one of its lists empty?")
            notices.append("Nothing was run, since the sweep has no points.")
            return Group(plan.xgroup)
        if plan.file_warning:
            notices.append(plan.file_warning)
        launch = _start(client, plans)
    return Group(launch.xgroup if launch else plan.xgroup)


def _start(client: Client, plans: Sequence[LaunchPlan]) -> LaunchInfo | None:
    """The last of the launches. None if `skip_done` left nothing to run."""
    launch = None
    with client.launcher.prepare(plans) as prepared_plans:
        for prepared in prepared_plans:
            result = client.launcher.start(prepared, previous=launch)
            if result.hand_over_error:
                raise CalibanError(result.hand_over_error)
            launch = result.launch or launch
    return launch


def _as_words(keyword: str, jobs: Jobs | None) -> list[str]:
    if jobs is None:
        return []
    several = [jobs] if isinstance(jobs, Job | int | str) else list(jobs)
    if not several:
        raise UsageError(f"{keyword} has no jobs, so there is nothing to go on from.")
    return [str(each.id if isinstance(each, Job) else each) for each in several]


def _parse_flags(keywords: Mapping[str, object], project: Path) -> dict[str, Any]:
    """Keyword arguments are checked by the same rules as flags. A list is a repeated flag."""
    words: deque[str] = deque()
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        words.extend(f"--{name}={item}" for item in items if item is not None)
    declared = [*client_options.of_run(), *follow_up.OPTIONS, PROFILE, *_COMMAND_LINE_FLAGS]
    hint = " The script's own flags go in `sweep` or `args`."
    parser = FlagParser("run", declared, project, SHORTENABLE_RUN_FLAGS.split(), hint=hint)
    while words:
        parser.take(words.popleft(), words)
    return parser.values


def _as_json(value: Any) -> Any:
    """Lets a sweep hold paths, ranges, sets, and NumPy's arrays and numbers."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise UsageError(f"A sweep cannot pass {value!r} to a script. Use text or a number.")
