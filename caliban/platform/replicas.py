"""The replicas of a distributed job, and what each must be told so that it finds the others.

A replica is one part of a distributed job: a worker, a parameter server or an evaluator. The first
replica is the lead. Its log is the job's log.
"""

import json
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, option_field
from caliban.errors import UsageError
from caliban.platform.api import Backend
from caliban.snapshot.program import PYTHON, Program

TORCH = "torch"
TENSORFLOW = "tensorflow"
PORTS = {TORCH: 29500, TENSORFLOW: 2222}
MAX_REPLICAS = 1000
# The key in a job's details that names the replica whose failure ended the job.
FAILED_REPLICA = "failed_replica"
_DEFAULT_MAX_RESTARTS = 3
DEFAULT_MAX_EVICTIONS = 20
_RESTART_POLICIES = ("Always", "OnFailure", "Never", "ExitCode")


def _replica_count(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not minimum <= options.count(text) <= MAX_REPLICAS:
            raise ValueError(f"expected a number from {minimum} to {MAX_REPLICAS}")
        return int(text)

    return parse


def _parse_success_policy(text: str) -> str:
    kubeflow_names = {"chief": "lead", "allworkers": "all"}
    return options.one_of("lead", "all")(kubeflow_names.get(text.lower(), text))


DISTRIBUTED = Option(
    name="distributed",
    help="Run each job as several workers, set up for this framework.",
    parse=options.one_of(TORCH, TENSORFLOW),
    metavar=f"{TORCH}|{TENSORFLOW}",
    section=Section.DISTRIBUTED,
)
WORKERS = Option(
    name="workers",
    help="The number of workers in each job, including the lead (default: 1).",
    parse=_replica_count(1),
    metavar="N",
    section=Section.DISTRIBUTED,
)
PROCS_PER_WORKER = Option(
    name="procs_per_worker",
    help="Start this many processes in each PyTorch worker, with torchrun.",
    parse=_replica_count(1),
    metavar="N",
    section=Section.DISTRIBUTED,
)
PARAMETER_SERVERS = Option(
    name="parameter_servers",
    help="The number of TensorFlow parameter servers in each job (default: 0).",
    parse=_replica_count(0),
    metavar="N",
    section=Section.DISTRIBUTED,
)
EVALUATORS = Option(
    name="evaluators",
    help="The number of TensorFlow evaluators in each job (default: 0).",
    parse=_replica_count(0),
    metavar="N",
    section=Section.DISTRIBUTED,
)
SUCCESS_POLICY = Option(
    name="success_policy",
    help="Whether a job has succeeded once its lead has, or only once all its workers have "
    "(default: all for PyTorch, lead for TensorFlow).",
    parse=_parse_success_policy,
    metavar="lead|all",
    section=Section.DISTRIBUTED,
)
RESTART_POLICY = Option(
    name="restart_policy",
    help="When to restart a replica that has exited (default: Never).",
    parse=options.one_of(*_RESTART_POLICIES),
    metavar="|".join(_RESTART_POLICIES),
    section=Section.DISTRIBUTED,
)
MAX_RESTARTS = Option(
    name="max_restarts",
    help="Fail a job whose replicas need more restarts than this "
    f"(default: {_DEFAULT_MAX_RESTARTS}). On Kubernetes it also limits how often any other job is "
    f"restarted after an eviction (default: {DEFAULT_MAX_EVICTIONS}).",
    parse=options.count,
    metavar="N",
    section=Section.DISTRIBUTED,
)


class Replica(NamedTuple):
    role: str
    number: int

    def __str__(self) -> str:
        return f"{self.role}-{self.number}"


class ReplicaGroup(NamedTuple):
    """The replicas of one job, with every default filled in.

    A Slurm job's request file stores these fields as a list, so their order must not change.
    """

    framework: str
    workers: int  # Including the chief, if there is one.
    procs_per_worker: int | None
    parameter_servers: int
    evaluators: int
    success_policy: str
    restart_policy: str
    max_restarts: int
    has_chief: bool  # Whether the lead has TensorFlow's role "chief", and not "worker".

    def counts(self) -> dict[str, int]:
        """How many replicas have each role, the lead's role first. Empty roles are left out."""
        chiefs = 1 if self.has_chief else 0
        roles = {
            "chief": chiefs,
            "worker": self.workers - chiefs,
            "ps": self.parameter_servers,
            "evaluator": self.evaluators,
        }
        return {role: count for role, count in roles.items() if count}

    def replicas(self) -> list[Replica]:
        """Every replica, the lead first. A replica's index in this list is its "position"."""
        return [Replica(role, n) for role, count in self.counts().items() for n in range(count)]

    @property
    def required_successes(self) -> int:
        """The job has succeeded once this many replicas at the start of `replicas()` have."""
        return self.workers if self.success_policy == "all" else 1

    def program(self, program: Program) -> Program:
        """The program that each replica runs: wrapped in torchrun, if `procs_per_worker` is set.

        torchrun reads its settings from the PET_* variables that `launcher` sets.
        """
        if not self.procs_per_worker:
            return program
        command = program.command
        # Without the "--", torchrun takes some of the script's flags for its own.
        if command[0] != PYTHON:
            arguments = ["--no-python", "--", *command]
        elif command[1] == "-m":
            arguments = ["-m", "--", *command[2:]]
        else:
            arguments = ["--", *command[1:]]
        return program._replace(command=[PYTHON, "-m", "torch.distributed.run", *arguments])

    def launcher(self, position: str, addresses: Sequence[str]) -> list[str]:
        """A command that sets a replica's variables, and then runs the command that follows it.

        `position` is the replica's index in `replicas()`, and `addresses` has a HOST:PORT for each
        replica. All of them are shell text, so they may name variables that are set only later.
        """
        if self.framework == TORCH:
            exports = self._torch_exports(lead_address=addresses[0])
        else:
            exports = self._tensorflow_exports(addresses)
        return ["/bin/sh", "-c", f'i={position}; {exports}; exec "$@"', "replica"]

    def _torch_exports(self, lead_address: str) -> str:
        host, _, port = lead_address.rpartition(":")
        return (
            f'export MASTER_ADDR="{host}" MASTER_PORT="{port}" RANK=$i LOCAL_RANK=0 '
            f'WORLD_SIZE={self.workers} PET_MASTER_ADDR="{host}" PET_MASTER_PORT="{port}" '
            f"PET_NODE_RANK=$i PET_NNODES={self.workers} "
            f"PET_NPROC_PER_NODE={self.procs_per_worker or 1}"
        )

    def _tensorflow_exports(self, addresses: Sequence[str]) -> str:
        cluster: dict[str, list[str]] = {}
        cases = ""
        for position, (replica, address) in enumerate(zip(self.replicas(), addresses, strict=True)):
            if replica.role != "evaluator":  # An evaluator takes no part in training.
                cluster.setdefault(replica.role, []).append(address)
            cases += f"{position}) role={replica.role} n={replica.number};; "
        config = f'{{"cluster": {json.dumps(cluster)}, "task": {{"type": "$role", "index": $n}}}}'
        escaped = config.replace('"', '\\"')
        return f'case $i in {cases}esac; export TF_CONFIG="{escaped}"'


class ReplicaConfig(Config):
    """The options of distributed jobs, as the user gave them. None means "not given"."""

    distributed: str | None = option_field(DISTRIBUTED)
    workers: int | None = option_field(WORKERS)
    procs_per_worker: int | None = option_field(PROCS_PER_WORKER)
    parameter_servers: int | None = option_field(PARAMETER_SERVERS)
    evaluators: int | None = option_field(EVALUATORS)
    success_policy: str | None = option_field(SUCCESS_POLICY)
    restart_policy: str | None = option_field(RESTART_POLICY)
    max_restarts: int | None = option_field(MAX_RESTARTS)

    def group(self, flags: Collection[str] = ()) -> ReplicaGroup | None:
        """Each job's replicas, or None if jobs are not distributed.

        `flags` names the options that were typed as flags. Raises UsageError if the options do not
        fit together.
        """
        if not self.distributed:
            for option in self.declared_options():
                if option.name in flags:
                    raise UsageError(f"--{option.name} needs --distributed torch or tensorflow.")
            return None
        self._refuse_options_of_other_framework()
        # TensorFlow's workers may serve for ever, while PyTorch's all finish.
        default_success_policy = "all" if self.distributed == TORCH else "lead"
        return ReplicaGroup(
            framework=self.distributed,
            workers=self.workers or 1,
            procs_per_worker=self.procs_per_worker,
            parameter_servers=self.parameter_servers or 0,
            evaluators=self.evaluators or 0,
            success_policy=self.success_policy or default_success_policy,
            restart_policy=self.restart_policy or "Never",
            max_restarts=_DEFAULT_MAX_RESTARTS if self.max_restarts is None else self.max_restarts,
            has_chief=self.distributed == TENSORFLOW,
        )

    def _refuse_options_of_other_framework(self) -> None:
        if self.distributed == TENSORFLOW and self.procs_per_worker:
            unused = PROCS_PER_WORKER
        elif self.distributed == TORCH and self.parameter_servers:
            unused = PARAMETER_SERVERS
        elif self.distributed == TORCH and self.evaluators:
            unused = EVALUATORS
        else:
            return
        raise UsageError(
            f"--distributed {self.distributed} has no use for --{unused.name}. Use --workers."
        )


class ReplicatedBackend(Backend):
    """A backend that can run distributed jobs. Its options include those of `ReplicaConfig`."""

    # Whether `--max_restarts` also applies to jobs that are not distributed.
    restarts_lone_jobs: ClassVar[bool] = False

    def replicas(self) -> list[str]:
        if not self.replica_group:
            return []
        return [str(replica) for replica in self.replica_group.replicas()]

    @cached_property
    def replica_group(self) -> ReplicaGroup | None:
        """Each job's replicas on this platform, or None if jobs are not distributed."""
        flags = set(self.context.flags)
        if self.restarts_lone_jobs:
            flags.discard(MAX_RESTARTS.name)
        group = ReplicaConfig.parse(self.context.options).group(flags)
        return self.adapt_replica_group(group) if group else None

    def adapt_replica_group(self, group: ReplicaGroup) -> ReplicaGroup:
        """Return the group as this platform runs it. Raises UsageError for what it cannot do."""
        return group


def refuse(flag: str, target: str, alternative: str) -> UsageError:
    """The error for a flag that the target, a platform or a kind of job, does not support."""
    return UsageError(f"{target} does not support {flag}. {alternative}")
