"""Plans a `run`: a script, and a sweep of its arguments."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from caliban._os import waiting
from caliban.config import home
from caliban.config.artifacts import ARTIFACT_FILES, ARTIFACT_STORE, ArtifactConfig
from caliban.config.documents.text import Source
from caliban.config.launch import (
    LaunchConfig,
    LineageConfig,
    SearchConfig,
    SubmissionConfig,
    SweepConfig,
)
from caliban.config.options import Options
from caliban.errors import MissingFlagError, UsageError
from caliban.launch import passing
from caliban.launch.plan import Notify, Plan, open_backend, scan_code
from caliban.platform import output_globs
from caliban.snapshot import scan
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.program import find_program
from caliban.snapshot.store import Snapshot
from caliban.sweep import serialization
from caliban.sweep.config import is_stdin, parse_grids
from caliban.sweep.points import Sweep
from caliban.sweep.templates import Template


class Basis(NamedTuple):
    """What a run takes from earlier jobs, with `--like` or `--from`. By default, nothing."""

    templates: Sequence[Template] = ()
    lineage: LineageConfig = LineageConfig()
    # Whether the sweep's own values go in the `--params_file`, if there is one.
    is_sweep_in_file: bool = True
    # For `--same_code`: what the earlier jobs ran, and where it is stored.
    code: CodeSpec | None = None
    snapshot: Snapshot | None = None


_NO_BASIS = Basis()


@waiting.announced("checking the project and the platform")
def plan_run(
    project: Path,
    module: str,
    script_args: Sequence[str],
    *,
    values: Options,
    flags: Collection[str],
    sweep_source: Source | None,
    notify: Notify,
    basis: Basis = _NO_BASIS,
) -> Plan:
    """Raises UsageError.

    `values` has every option, from flags and settings, and `flags` names those that were flags.
    `sweep_source` is the text of the experiment config, if there is one.
    """
    sweep = SweepConfig.parse(values)
    requested = LaunchConfig.parse(values)
    program = basis.code.program if basis.code else find_program(project, module)
    seed = requested.search.seed
    if seed is None:
        seed = int.from_bytes(os.urandom(3), "big")
    axes = sweep.axes
    if sweep.arg_style != "hydra":  # So `--sweep=--lr=1` passes `--lr 1`, as `--sweep lr=1` does.
        axes = tuple(axis.removeprefix("--") for axis in axes)
    grids = parse_grids(sweep_source, axes, notify)
    points = Sweep(
        grids,
        sweep.arg_style,
        script_args,
        requested.search.trials,
        seed,
        is_in_file=bool(requested.passing.params_file) and basis.is_sweep_in_file,
        templates=basis.templates,
    )

    backend, config = open_backend(values, flags, project, notify)
    _check_search(config, sweep, points, flags)
    _check_artifacts(config.artifacts, flags)
    config = replace(
        config,
        search=_settled_search(config.search, sweep, points, script_args, seed),
        lineage=basis.lineage,
    )
    config = passing.settled(config, backend, project, basis.snapshot, points)
    submission = SubmissionConfig.parse(values)
    _check_append(submission, sweep, flags)

    if "ignore_changes" in flags and sweep.ignore_changes and not sweep.skip_done:
        raise MissingFlagError("--ignore_changes goes with --skip_done. Add that.", "skip_done")
    if requested.search.trials and requested.search.seed is None:
        notify(f"The draws are those of --search_seed {seed}.")
    if sweep.skip_done and not sweep.xgroup:
        notify("--skip_done looks only within a group, so it finds nothing without -g NAME.")

    sweep_file = None
    if sweep.experiment_config and not is_stdin(sweep.experiment_config):
        sweep_file = scan.relative_path(project, sweep.experiment_config)
    return Plan(
        xgroup=sweep.xgroup or home.default_xgroup(),
        config=config,
        backend=backend,
        project=project,
        program=program._replace(subfolder=config.code.subfolder(project)),
        points=points,
        code=basis.code or scan_code(project, program, config),
        sweep_file=sweep_file,
        skip_done=sweep.skip_done,
        ignore_changes=sweep.ignore_changes,
        needs_new_xgroup=not sweep.xgroup,
        submission=submission,
    )


def _check_append(submission: SubmissionConfig, sweep: SweepConfig, flags: Collection[str]) -> None:
    if "append" not in flags or not submission.append:
        return
    if not sweep.xgroup:
        raise MissingFlagError("--append joins a group's queue. Name the group with -g.", "xgroup")
    if "parallel" in flags:
        raise UsageError(
            "With --append, the jobs share the --parallel of the running launch. To change that, "
            "use caliban resume --parallel N."
        )


def _check_artifacts(config: ArtifactConfig, flags: Collection[str]) -> None:
    if ARTIFACT_FILES.name in flags and not config.store:
        raise MissingFlagError("--artifact_files needs an --artifact_store.", ARTIFACT_STORE.name)
    if config.store and find_spec("obstore") is None:
        raise UsageError(
            "--artifact_store needs obstore. Install Caliban with its extra `artifacts`."
        )
    for glob in config.files:
        output_globs.regular_expression(glob)  # It raises for a glob that is not one.


def _check_search(
    config: LaunchConfig, sweep: SweepConfig, points: Sweep, flags: Collection[str]
) -> None:
    search = config.search
    is_tpe = search.algorithm == "tpe"
    if (is_tpe or search.early_stop) and not config.metrics.objective_name:
        flag = "--search tpe" if is_tpe else "--early_stop"
        raise MissingFlagError(
            f"{flag} must know what is better. Add --minimize or --maximize METRIC.",
            "minimize",
            "maximize",
        )
    pointless = [name for name in ("search", "search_seed") if name in flags]
    if pointless and not search.trials:
        raise MissingFlagError(
            f"--{pointless[0]} needs --trials N, and a distribution to draw from.", "trials"
        )
    if is_tpe and search.trials and (len(points.grids) > 1 or sweep.skip_done):
        raise UsageError("--search tpe takes a config of one object, and no --skip_done.")


def _settled_search(
    search: SearchConfig, sweep: SweepConfig, points: Sweep, script_args: Sequence[str], seed: int
) -> SearchConfig:
    """Add what it takes to repeat the draws, and for TPE to go on with them."""
    if not search.trials:
        return search
    search = replace(search, seed=seed, drawn=tuple(points.distributions))
    if search.algorithm != "tpe":
        return search
    space = {
        "grids": serialization.encode(points.grids),
        "style": sweep.arg_style,
        "script_args": list(script_args),
        "templates": [template.to_json() for template in points.templates],
    }
    return replace(search, space=space)
