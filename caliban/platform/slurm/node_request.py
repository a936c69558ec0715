"""The file in a job's folder that tells its node how to run it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from caliban._os import files
from caliban.platform.replicas import ReplicaGroup
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import JobRequest
from caliban.runtime.variables import Isolation


class NodeRequest(NamedTuple):
    """A job can be pending through an upgrade, so the keys in the file must not change."""

    job: JobRequest  # Its `env` holds only what is added to the node's own environment.
    replica_group: ReplicaGroup | None
    srun: Sequence[str]  # The command that starts one replica, if the job is distributed.
    isolation: Isolation
    # The command that starts the job's Python, if the node is to record its version and packages.
    python: Sequence[str] = ()

    def write(self) -> None:
        values = {
            "order": self.job.to_json(),
            "team": self.replica_group,
            "srun": self.srun,
            "python_to_describe": self.python,
            **self.isolation.to_json(),
        }
        files.write_atomically(self.job.paths.slurm_request, json.dumps(values).encode())

    @classmethod
    def read(cls, paths: JobPaths) -> "NodeRequest":
        values = json.loads(paths.slurm_request.read_bytes())
        return cls(
            job=JobRequest.from_json(values["order"]),
            replica_group=ReplicaGroup(*values["team"]) if values["team"] else None,
            srun=values["srun"],
            isolation=Isolation.from_json(values),
            python=values.get("python_to_describe", ()),
        )
