"""A job's parameters: those of its sweep, and those that it was given in other ways.

`--sweep lr=0.1` and `train.py -- --lr 0.1` give a script the same thing, so tables treat them as
the same parameter.
"""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from caliban.config.documents import bare
from caliban.sweep import arguments
from caliban.sweep.inputs import Parent
from caliban.sweep.values import as_number

if TYPE_CHECKING:
    from caliban.store.metrics import Result
    from caliban.store.records import JobRecord
    from caliban.sync.launches import Launch

# These two columns stand among the parameters, and are shown when they differ between jobs.
SCRIPT = "SCRIPT"
ARGS = "ARGS"  # The arguments after `--` that have no name.


class Parameters(NamedTuple):
    values: Mapping[str, Any]
    spelling: Mapping[str, str]  # How values were typed, where that differs from how they print.
    unnamed_args: Sequence[str]
    script: str


class HasParameters(Protocol):
    @property
    def parameters(self) -> Parameters: ...


def of_job(job: "Result | JobRecord", launch: "Launch | None") -> Parameters:
    if launch is None:
        return collect(job.params, job.spelling, job.script_args, env={}, script="")
    return collect(
        job.params,
        job.spelling,
        job.script_args,
        launch.env,
        launch.code.script,
        in_file=launch.config.passing.file_params,
        parent=job.inputs.parent,
    )


def collect(
    swept: Mapping[str, Any],
    swept_spelling: Mapping[str, str],
    script_args: Sequence[str],
    env: Mapping[str, str],
    script: str,
    *,
    in_file: Mapping[str, Any] | None = None,
    parent: Parent | None = None,
) -> Parameters:
    """All of a job's parameters. Where several have one name, the first of these counts.

    They are the sweep's, the named arguments after `--`, the values in its `--params_file`,
    `--env K=V` as `env.K`, and its parent's.
    """
    if not (script_args or env or in_file or parent):
        return Parameters(swept, swept_spelling, (), script)
    from_args = _parse_arguments(tuple(map(str, script_args)))  # `caliban.history` takes numbers.
    variables = {f"env.{variable}": text for variable, text in env.items()}
    others = [
        (from_args.values, from_args.spelling),
        (in_file or {}, {}),
        ({name: _typed_value(text) for name, text in variables.items()}, variables),
    ]
    if parent:
        others.append((parent.params, parent.spelling))
    values = dict(swept)
    spelling = dict(swept_spelling)
    for other_values, other_spelling in others:
        for name, value in other_values.items():
            if name not in values:
                values[name] = value
                if name in other_spelling:
                    spelling[name] = other_spelling[name]
    return Parameters(values, spelling, from_args.unnamed_args, script)


@lru_cache(256)
def _parse_arguments(args: tuple[str, ...]) -> Parameters:
    """A bare `--k` is true. A name with several values, as in `--k 1 2`, gets the list of them."""
    texts: dict[str, list[str]] = {}
    unnamed: list[str] = []
    for argument in arguments.group(args):
        if argument.name is None:
            unnamed += argument.words
        else:
            texts.setdefault(argument.name, []).extend(argument.values)
    values: dict[str, Any] = {}
    for name, flag_texts in texts.items():
        items = [_typed_value(text) for text in flag_texts] or [True]
        values[name] = items[0] if len(items) == 1 else items
    spelling = {name: " ".join(flag_texts) for name, flag_texts in texts.items()}
    return Parameters(values, spelling, unnamed, script="")


def _typed_value(text: str) -> Any:
    """The value that the same text would have in `--sweep`."""
    number = as_number(text)
    if number is not None:
        return number
    value = bare.read(text)
    return text if isinstance(value, str) else value


def varying(jobs: Iterable[HasParameters]) -> list[str]:
    """The names of the parameters that differ between the jobs."""
    rows = [
        {SCRIPT: each.script, **each.values, ARGS: list(each.unnamed_args)}
        for each in (job.parameters for job in jobs)
    ]
    missing = object()
    names = dict.fromkeys(name for row in rows for name in row)
    return [
        name
        for name in names
        if any(row.get(name, missing) != rows[0].get(name, missing) for row in rows)
    ]


def setting_key(job: HasParameters, ignoring: Iterable[str] = ()) -> str:
    """Jobs with equal keys ran the same script with the same parameters, apart from `ignoring`."""
    parameters = job.parameters
    values = {
        # 1e3 and 1000 are the same number.
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in parameters.values.items()
        if name not in ignoring
    }
    return json.dumps([parameters.script, values, parameters.unnamed_args], sort_keys=True)


def spelling(job: HasParameters, name: str) -> str:
    """A parameter's value as it was typed. Empty if the job has no such parameter."""
    parameters = job.parameters
    if name in parameters.values:
        value = parameters.values[name]
        if value is None or isinstance(value, bool):
            return json.dumps(value)
        return parameters.spelling.get(name, str(value))
    if name == ARGS:
        return shlex.join(parameters.unnamed_args)
    return parameters.script if name == SCRIPT else ""


def cell(job: HasParameters, name: str) -> str:
    """As `spelling`, but never empty."""
    text = spelling(job, name)
    if text:
        return text
    return '""' if name in job.parameters.values else "-"


def label(job: HasParameters, names: Iterable[str]) -> str:
    """As in `lr=0.1 seed=2`. The parameters that the job lacks are left out."""
    present = (name for name in names if name in job.parameters.values or spelling(job, name))
    return " ".join(f"{name}={cell(job, name)}" for name in present)
