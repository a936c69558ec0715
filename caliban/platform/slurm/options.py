"""The options of a launch on Slurm, and the arguments of sbatch and srun that they become."""

import math
import re
import shlex
import signal
from collections.abc import Sequence

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, nested_field, option_field
from caliban.errors import UsageError
from caliban.image.options import RUNTIME
from caliban.platform import job_options
from caliban.platform.hardware import ClusterResourceConfig
from caliban.platform.job_options import JobConfig
from caliban.platform.replicas import ReplicaConfig, ReplicaGroup
from caliban.platform.warn_signal import SIGNALS, TimeoutWarning, WarningConfig

_RESERVED_SBATCH_ARGS = re.compile(
    r"--(array|job-name|output|error|chdir|wrap|wait|clusters?|quiet|test-only)(=.*)?|-[aJoeDWMQ].*"
)
_SIGNAL_ARG = re.compile(r"--signal=(?:(?P<scope>[RB]{1,2}):)?(?P<signal>\w+)(?P<time>@[0-9]+)?")


def _parse_sbatch_arg(text: str) -> list[str]:
    words = shlex.split(text)
    if not words or not words[0].startswith("-"):
        raise ValueError("expected an option of sbatch, such as --constraint=a100")
    for word in words:
        if _RESERVED_SBATCH_ARGS.fullmatch(word):
            raise ValueError(f"drop {word}, since Caliban sets it to find the jobs again")
    if "--signal" in words[:-1]:
        position = words.index("--signal")
        words[position : position + 2] = [f"--signal={words[position + 1]}"]
    return words


def _signal_name(text: str) -> str:
    """The name, without SIG, of a signal that sbatch was given by its name or its number."""
    for name in SIGNALS:
        if text.upper() in (name, f"SIG{name}", str(signal.Signals[f"SIG{name}"].value)):
            return name
    raise UsageError(f"--signal {text} cannot warn a script. Use one of {', '.join(SIGNALS)}.")


def _sent_to_shim(word: str) -> str:
    """Without B:, Slurm signals only srun's steps, and a job's script is not one of those."""
    request = _SIGNAL_ARG.fullmatch(word)
    if not request:
        return word
    scope = "RB" if "R" in (request["scope"] or "") else "B"
    return f"--signal={scope}:{request['signal']}{request['time'] or ''}"


PARTITION = Option(
    name="partition",
    help="Submit the jobs to this Slurm partition.",
    parse=options.text,
    metavar="NAME",
    section=Section.PLACEMENT,
)
ACCOUNT = Option(
    name="account",
    help="Charge the jobs to this Slurm account.",
    parse=options.text,
    metavar="NAME",
    section=Section.PLACEMENT,
)
QOS = Option(
    name="qos",
    help="Ask Slurm for this quality of service.",
    parse=options.text,
    metavar="NAME",
    section=Section.PLACEMENT,
)
SBATCH_ARG = Option(
    name="sbatch_arg",
    help="Pass this option on to sbatch, as in --sbatch_arg=--constraint=a100.",
    parse=_parse_sbatch_arg,
    metavar="ARG",
    repeatable=True,
    section=Section.PLACEMENT,
)


class SlurmConfig(Config):
    job: JobConfig = nested_field(JobConfig)
    grace: float = option_field(job_options.GRACE)
    warning: WarningConfig = nested_field(WarningConfig)
    resources: ClusterResourceConfig = nested_field(ClusterResourceConfig)
    runtime: str | None = option_field(RUNTIME)
    replicas: ReplicaConfig = nested_field(ReplicaConfig)
    partition: str | None = option_field(PARTITION)
    account: str | None = option_field(ACCOUNT)
    qos: str | None = option_field(QOS)
    python: str | None = option_field(job_options.PYTHON)
    setup: tuple[str, ...] = option_field(job_options.SETUP)
    sbatch_args: tuple[Sequence[str], ...] = option_field(SBATCH_ARG)  # The words of each flag.
    container_image: str | None = option_field(job_options.CONTAINER_IMAGE)

    def timeout_warning(self) -> TimeoutWarning | None:
        """That of `--warn_signal`, or of sbatch's own `--signal`. Raises UsageError."""
        requests = [_SIGNAL_ARG.fullmatch(word) for words in self.sbatch_args for word in words]
        names = [_signal_name(request["signal"]) for request in requests if request]
        if not names:
            return self.warning.warning()
        if self.warning.warning():
            raise UsageError("--warn_signal and --sbatch_arg=--signal disagree. Drop one.")
        return TimeoutWarning(names[-1], after=None)


def sbatch_arguments(config: SlurmConfig, group: ReplicaGroup | None) -> list[str]:
    """What one job asks of Slurm. Raises UsageError."""
    words = []
    if config.partition:
        words.append(f"--partition={config.partition}")
    if config.account:
        words.append(f"--account={config.account}")
    if config.qos:
        words.append(f"--qos={config.qos}")
    words.append(f"--ntasks={len(group.replicas()) if group else 1}")
    words += _cpu_and_memory_arguments(config.resources)
    gpus = _gpus(config.resources)
    if gpus:
        words.append(f"--gpus-per-task={gpus}" if group else f"--gres=gpu:{gpus}")
    if config.resources.disk:
        words.append(f"--tmp={math.ceil(config.resources.disk / 2**20)}M")
    if config.job.timeout:
        words.append(f"--time={_time_limit(config.job.timeout)}")
    for extra_words in config.sbatch_args:
        words += map(_sent_to_shim, extra_words)
    return words


def srun_command(resources: ClusterResourceConfig) -> list[str]:
    """The command that starts one replica, as a step of its job."""
    words = ["srun", "--exact", "--nodes=1", "--ntasks=1", *_cpu_and_memory_arguments(resources)]
    gpus = _gpus(resources)
    if gpus:
        words.append(f"--gpus-per-task={gpus}")
    if not resources.memory:
        # Such a step may use all of the job's memory, and yet keeps no other step from starting.
        words.append("--mem=0")
    return words


def _cpu_and_memory_arguments(resources: ClusterResourceConfig) -> list[str]:
    cpus = resources.cpus or 1
    if cpus % 1:
        raise UsageError(f"--cpus {cpus:g}: Slurm gives whole cores.")
    words = []
    if resources.cpus:
        words.append(f"--cpus-per-task={cpus:g}")
    if resources.memory:
        words.append(f"--mem-per-cpu={math.ceil(resources.memory / cpus / 2**20)}M")
    return words


def _gpus(resources: ClusterResourceConfig) -> str | None:
    """The GPUs as Slurm writes them: COUNT or TYPE:COUNT."""
    request = resources.gpu_request()
    if not request:
        return None
    gpu_type = resources.gpu_type_as_typed
    return f"{gpu_type}:{request.number}" if gpu_type else str(request.number)


def _time_limit(seconds: float) -> str:
    """Slurm counts in minutes, so this rounds up. The shim keeps to the exact time."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{days}-{hours:02}:{minutes:02}:00"


OPTIONS = SlurmConfig.declared_options()
