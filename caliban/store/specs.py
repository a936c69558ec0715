"""Writes the experiments and job specs that new jobs refer to, reusing those that exist."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection

from caliban.store import bulk
from caliban.store.reuse import canonical_json, digest_of_json
from caliban.store.tables import experiments, job_specs
from caliban.sweep.inputs import Inputs
from caliban.sweep.points import Point

# Unlike `canonical_json`, this keeps the order of an object's keys.
_to_json = json.JSONEncoder(check_circular=False).encode


class NewJob(NamedTuple):
    point: Point
    spec: dict[str, Any]
    retry_of: int | None = None
    outputs_of: int | None = None


class SpecifiedJob(NamedTuple):
    """A new job whose experiment and job spec are in the history, though it is not yet."""

    experiment_id: int
    job_spec_id: int
    inputs: Inputs
    retry_of: int | None
    outputs_of: int | None


class EncodedJob(NamedTuple):
    job: NewJob
    experiment: tuple[str, ...]  # The values of `_EXPERIMENT_COLUMNS`.
    spec: str
    canonical_spec: str


_EXPERIMENT_COLUMNS = ("args", "kwargs", "argv", "spelling", "digest")


class SpecWriter:
    """For jobs that share a group, a container spec and a platform.

    Encoding takes most of the time and needs no connection, so it is a step of its own.
    """

    def __init__(self, xgroup_id: int, container_spec_id: int, platform: str) -> None:
        self._parents = {"xgroup_id": xgroup_id, "container_spec_id": container_spec_id}
        self._platform = platform
        self._now = datetime.now()

    def encode(self, job: NewJob) -> EncodedJob:
        point = job.point
        script_args = canonical_json(point.script_args) if point.script_args else "[]"
        args = canonical_json(point.args)
        params = canonical_json(point.params)
        identity: list[str | int] = [*self._parents.values(), script_args, params, args]
        if point.inputs.parent:  # The same arguments on another job's outputs are other work.
            identity.append(point.inputs.parent.id)
        spelling = _to_json(point.spelling) if point.spelling else "{}"
        row = (script_args, _to_json(point.params), args, spelling, digest_of_json(*identity))
        return EncodedJob(job, row, _to_json(job.spec), canonical_json(job.spec))

    def write(self, connection: Connection, batch: Sequence[EncodedJob]) -> list[SpecifiedJob]:
        experiment_ids = bulk.insert_missing(
            connection,
            experiments,
            shared={**self._parents, "created": self._now},
            columns=_EXPERIMENT_COLUMNS,
            rows=[each.experiment for each in batch],
        )
        platform = canonical_json(self._platform)
        spec_ids = bulk.insert_missing(
            connection,
            job_specs,
            shared={"platform": self._platform, "created": self._now},
            columns=("experiment_id", "spec", "digest"),
            rows=[
                (parent, each.spec, digest_of_json(parent, platform, each.canonical_spec))
                for parent, each in zip(experiment_ids, batch, strict=True)
            ],
        )
        return [
            SpecifiedJob(experiment_id, spec_id, job.point.inputs, job.retry_of, job.outputs_of)
            for experiment_id, spec_id, (job, *_) in zip(
                experiment_ids, spec_ids, batch, strict=True
            )
        ]
