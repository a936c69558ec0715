"""Plans a `run` that goes on from earlier jobs: `--like` and `--from`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from caliban.config.documents.text import Source
from caliban.config.launch import (
    FollowConfig,
    LineageConfig,
    MetricsConfig,
    SubmissionConfig,
    SweepConfig,
)
from caliban.config.options import Options
from caliban.errors import UsageError, suggest
from caliban.launch import options as launch_options
from caliban.launch import parents, past_launches
from caliban.launch.past_launches import Batch
from caliban.launch.plan import Notify, Plan
from caliban.launch.run import Basis, plan_run
from caliban.platform.output_storage import ReadOnlyStorage, storage_of
from caliban.snapshot.program import Program, find_program
from caliban.store.records import JobRecord
from caliban.sweep import arguments, templates
from caliban.sweep.cells import Passing
from caliban.sweep.inputs import Parent
from caliban.sweep.templates import Template
from caliban.sync import layout
from caliban.sync.launches import Launches
from caliban.text import phrases

ALL_PARAMETERS = "all"  # For `--inherit`.


@dataclass(frozen=True)
class FollowUp:
    """What the user asked for. `jobs` are the models, and with `from_outputs` also the parents."""

    jobs: Sequence[JobRecord]
    from_outputs: bool
    folder: Path  # Where the user is.
    module: str | None
    script_args: Sequence[str]
    flags: Options
    sweep_source: Source | None
    same_code: bool = False
    inherit: Sequence[str] = ()
    files: Sequence[str] = ()
    picks: Mapping[str, str] = field(default_factory=dict)


# Gives all of a job's parameters, and how they were spelt.
ParameterReader = Callable[[JobRecord], tuple[Mapping[str, Any], Mapping[str, str]]]


def plan_follow_ups(
    launches: Launches, request: FollowUp, read_parameters: ParameterReader, notify: Notify
) -> list[Plan]:
    """One plan for each way in which the jobs were launched. Raises UsageError."""
    jobs = request.jobs
    if request.from_outputs:
        holders = (parents.holder_of_outputs(launches, job, notify) for job in jobs)
        jobs = list({job.id: job for job in holders}.values())
    plans: list[Plan] = []
    for batch in past_launches.batches(
        launches,
        jobs,
        same_code=request.same_code,
        folder=request.folder,
        notify=notify,
        needs_outputs=request.from_outputs,
    ):
        plan = _BatchPlanner(launches, request, batch, read_parameters, notify).plan()
        joins_previous = bool(plans) and plans[-1].platform == plan.platform
        plans.append(replace(plan, joins_previous=joins_previous))
    return plans


class _BatchPlanner:
    def __init__(
        self,
        launches: Launches,
        request: FollowUp,
        batch: Batch,
        read_parameters: ParameterReader,
        notify: Notify,
    ) -> None:
        self._launches = launches
        self._request = request
        self._batch = batch
        self._read_parameters = read_parameters
        self._notify = notify
        if request.module and not request.same_code:  # It was named from where the user is.
            batch.code = replace(batch.code, project=str(request.folder))
        self._is_same_program = self._runs_same_program()
        self._today = launch_options.gather(batch.project, request.flags)

    def plan(self) -> Plan:
        request, batch = self._request, self._batch
        self._check_flags()
        values = self._option_values()
        lineage = self._lineage()
        is_sweep_in_file = self._is_sweep_in_file(values)
        passing = Passing(values["arg_style"], is_sweep_in_file)
        basis = Basis(
            templates=[self._template(job, lineage, passing) for job in batch.jobs],
            lineage=lineage,
            is_sweep_in_file=is_sweep_in_file,
        )
        if any(cell.file_value for template in basis.templates for cell in template.cells):
            values["params_file"] = values["params_file"] or batch.config.passing.params_file
        module = request.module or batch.code.module
        if request.same_code:
            basis = self._with_recorded_code(basis, module)
        plan = plan_run(
            batch.project,
            module,
            request.script_args if self._is_same_program else (),  # Or the templates have them.
            values=values,
            flags=request.flags,
            sweep_source=request.sweep_source,
            notify=self._notify,
            basis=basis,
        )
        if lineage.has_parents:
            _check_can_receive_files(plan)
        return parents.with_parents_paths(self._launches, plan)

    def _runs_same_program(self) -> bool:
        module, earlier = self._request.module, self._batch.code
        if module is None:
            return True
        program = self._find_program(module)
        if program.file:
            return program.file == earlier.file
        return module == earlier.module and not _names_a_script(self._request.script_args)

    def _find_program(self, module: str) -> Program:
        """With `--same_code`, the script need only be among the frozen code."""
        if self._request.same_code:
            snapshot = layout.snapshot(self._launches.history.token, self._batch.code)
            program = snapshot.find_program(module)
            if program:
                return program
        return find_program(self._batch.project, module)

    def _check_flags(self) -> None:
        request = self._request
        if request.inherit and self._is_same_program:
            raise UsageError(
                "--inherit is for another script. The same one gets all of its parameters anyway."
            )
        if not request.from_outputs and (request.files or request.picks):
            raise UsageError("--files and --pick choose among a parent's outputs. Use --from.")
        is_elsewhere = self._batch.project != request.folder
        if is_elsewhere and not request.same_code:
            self._notify(f"Today's code is taken from {phrases.path(self._batch.project)}.")

    def _option_values(self) -> dict[str, Any]:
        """The earlier launch's options under the flags. A sweep comes from the flags alone."""
        request, batch = self._request, self._batch
        values = SweepConfig().to_mapping() | {"xgroup": batch.xgroup}
        values |= FollowConfig.parse(self._today).to_mapping()
        values |= SubmissionConfig.parse(self._today).to_mapping()
        if not self._is_same_program:
            self._forget_what_was_for_the_script()
            values["xgroup"] = None
        values["arg_style"] = self._arg_style()
        values |= {name: value for name, value in request.flags.items() if name in values}
        values |= past_launches.option_values(batch, request.same_code, request.flags, self._notify)
        if not self._is_same_program:
            values["params_file"] = request.flags.get("params_file")
        if request.from_outputs and values.get("in_place") and "in_place" not in request.flags:
            values["in_place"] = False
        return values

    def _forget_what_was_for_the_script(self) -> None:
        """Another script has neither the objective nor, unless it inherits them, the variables."""
        config, inherit = self._batch.config, self._request.inherit
        kept, dropped = [], []
        for setting in config.backend.env:
            name, has_value, _ = setting.partition("=")
            is_inherited = ALL_PARAMETERS in inherit or f"env.{name}" in inherit
            if is_inherited or not has_value or setting in self._today.get("env", ()):
                kept.append(setting)
            else:
                dropped.append(f"env.{name}")
        other = config.other
        if dropped:
            other = {**other, "env": kept}
            self._notify(f"The earlier --env is not set. To keep it: --inherit {','.join(dropped)}")
        self._batch.config = replace(config, metrics=MetricsConfig(), other=other)

    def _arg_style(self) -> str:
        if "arg_style" in self._request.flags or not self._is_same_program:
            return str(self._today["arg_style"])
        return self._earlier_style() or str(self._today["arg_style"])

    def _earlier_style(self) -> str | None:
        shown = (templates.style_of(past_launches.point_of(job)) for job in self._batch.jobs)
        return self._batch.config.passing.arg_style or next(filter(None, shown), None)

    def _is_sweep_in_file(self, values: Options) -> bool:
        if "params_file" in self._request.flags:
            return True
        return bool(values["params_file"]) and self._batch.config.passing.is_sweep_in_file

    def _lineage(self) -> LineageConfig:
        """`--like` a child makes another child of the same parent."""
        request = self._request
        earlier = replace(self._batch.config.lineage, outputs_launch=None)
        if not request.from_outputs:
            return earlier if self._is_same_program else replace(earlier, picks=None)
        picks = (
            {**(earlier.picks or {}), **request.picks} if self._is_same_program else request.picks
        )
        replaced = {each.name for each in arguments.group(request.script_args)}
        picks = {
            key: glob for key, glob in picks.items() if key in request.picks or key not in replaced
        }
        return LineageConfig(
            has_parents=True, parent_files=tuple(request.files), picks=picks or None
        )

    def _template(self, job: JobRecord, lineage: LineageConfig, passing: Passing) -> Template:
        template = Template.of(past_launches.point_of(job))
        if not self._is_same_program:
            template = self._inherited(job, template)
        elif passing != Passing(self._earlier_style() or passing.style, self._was_in_file):
            template = template.passed_by(passing)
        template = template.without(lineage.picks or ())
        if not self._is_same_program:
            template = template.after(self._request.script_args)
        inputs = template.inputs._replace(like=None if self._request.from_outputs else job.id)
        if self._request.from_outputs:
            params, spelling = self._read_parameters(job)
            picks = parents.known_picks(self._launches, job, lineage, self._batch.code.subfolder)
            parent = Parent(job.id, params, spelling, parents.must_wait_for(job, self._notify))
            inputs = inputs._replace(parent=parent, picks=picks)
        elif inputs.parent:
            picks = {key: job.inputs.picks.get(key) for key in lineage.picks or ()}
            parent = parents.again(self._launches, job, self._notify)
            inputs = inputs._replace(parent=parent, picks=picks)
        return template._replace(inputs=inputs)

    @property
    def _was_in_file(self) -> bool:
        return self._batch.config.passing.is_sweep_in_file

    def _inherited(self, job: JobRecord, template: Template) -> Template:
        """The parameters of `--inherit`, each passed in the way that the job got it."""
        params, _ = self._read_parameters(job)
        in_file = self._batch.config.passing.file_params or {}
        named = [each.name for each in arguments.group(template.script_args) if each.name]
        swept = [cell.name for cell in template.cells]
        own = {*named, *swept, *in_file, *(name for name in params if name.startswith("env."))}
        wanted = set(self._request.inherit)
        if ALL_PARAMETERS in wanted and ALL_PARAMETERS not in own:
            wanted = {*named, *swept}
        unknown = sorted(wanted - own)
        if unknown:
            advice = suggest(unknown[0], own) or f" It has: {phrases.listed(sorted(own), 12)}."
            raise UsageError(f"Job {job.id} was given no parameter {unknown[0]!r}.{advice}")
        template = template.only(wanted)
        unswept = [
            Passing(is_in_file=True).cell(name, params[name], params[name])
            for name in sorted(wanted & in_file.keys() - {*named, *swept})
        ]
        return template._replace(cells=[*template.cells, *unswept])

    def _with_recorded_code(self, basis: Basis, module: str) -> Basis:
        code = past_launches.recorded_code(self._batch, self._request.flags)
        snapshot = layout.snapshot(self._launches.history.token, code)
        if not self._is_same_program:
            program = self._find_program(module)
            if program.file:
                snapshot.frozen_file(program.file)  # This raises if it was not among that code.
            code = replace(code, module=module, command=tuple(program.command), file=program.file)
        return basis._replace(code=code, snapshot=snapshot)


def _names_a_script(args: Sequence[str]) -> bool:
    """As for `uv -- run score`, `python -- -m score` or `torchrun -- --standalone score.py`."""
    return any(
        argument.name in (None, "-m") or argument.words[-1].endswith(".py")
        for argument in arguments.group(args)
    )


def _check_can_receive_files(plan: Plan) -> None:
    backend = plan.backend
    if not backend.keeps_outputs():
        raise UsageError(
            f"Jobs here have no folder to put a parent's outputs in. Add {backend.outputs_flag}."
        )
    if isinstance(storage_of(backend), ReadOnlyStorage):
        raise UsageError(f"On {plan.config.platform}, jobs cannot start with a parent's outputs.")
    if plan.config.backend.in_place or plan.config.backend.export:
        flag = "--in_place" if plan.config.backend.in_place else "--export"
        raise UsageError(f"With {flag}, jobs cannot start with a parent's outputs. Drop it.")
