"""Options that mean the same on every platform that declares them."""

from collections.abc import Mapping
from typing import NamedTuple

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, option_field
from caliban.errors import UsageError
from caliban.states import DEFAULT_GRACE


def _parse_label(text: str) -> str:
    if "=" not in options.text(text):
        raise ValueError("expected KEY=VALUE")
    return text


ENV = Option(
    name="env",
    help="Set an environment variable in each job. K=V is stored in the history. K alone passes "
    "on this shell's value, which is never stored.",
    parse=options.matching(
        r"[A-Za-z_][\w.-]*(=[^\0]*)?", "NAME=VALUE, or NAME alone to pass this shell's value"
    ),
    metavar="K[=V]",
    repeatable=True,
    accumulates=True,
    section=Section.ENVIRONMENT,
)
TIMEOUT = Option(
    name="timeout",
    help="Fail a job that runs for longer than this.",
    parse=options.positive_duration,
    metavar="90s|30m|2h",
    section=Section.QUEUE,
)
GRACE = Option(
    name="grace",
    help="How long a job that is being ended has between SIGTERM and SIGKILL (default: 10s).",
    parse=options.duration,
    metavar="TIME",
    default=DEFAULT_GRACE,
    section=Section.QUEUE,
)
GPUS = Option(
    name="gpus",
    help="The number of GPUs for each job. Local jobs can share one: 0.5 puts two on each GPU.",
    parse=options.number,
    metavar="N",
    rivals=("nogpu", "gpu_spec"),
    section=Section.RESOURCES,
)
NOGPU = Option(
    name="nogpu",
    help="Give the jobs no GPU.",
    rivals=("gpus", "gpu_spec"),
    section=Section.RESOURCES,
)
CPUS = Option(
    name="cpus",
    help="The number of CPU cores for each job.",
    parse=options.positive_number,
    metavar="N",
    section=Section.RESOURCES,
)
MEMORY = Option(
    name="memory",
    help="The amount of memory for each job.",
    parse=options.size,
    metavar="8G",
    section=Section.RESOURCES,
)
SPOT = Option(
    name="spot",
    help="Use spot machines, which are cheaper but can be taken away at any time.",
    rivals=("nonpreemptible",),
    section=Section.RESOURCES,
)
IN_PLACE = Option(
    name="in_place",
    help="Run in the project folder itself, not in a copy. The code is still recorded.",
    section=Section.FILES,
)
PYTHON = Option(
    name="python",
    help="Run the jobs with this interpreter, or that of this environment's folder (default: the "
    "python on your PATH).",
    parse=options.text,
    metavar="PATH",
    section=Section.ENVIRONMENT,
)
SETUP = Option(
    name="setup",
    help="Run this line of bash before the job, where it runs, such as 'module load cuda'.",
    parse=options.text,
    metavar="LINE",
    repeatable=True,
    section=Section.ENVIRONMENT,
)
CONTAINER_IMAGE = Option(
    name="container_image",
    help="Run the frozen code in this image as it is, with no container engine here. On Slurm it "
    "needs --runtime apptainer or --runtime pyxis.",
    parse=options.text,
    metavar="IMAGE",
    rivals=("base_image", "dockerfile", "image_tag"),
    section=Section.IMAGE,
)
LABEL = Option(
    name="label",
    help="Put this label on each job.",
    parse=_parse_label,
    metavar="K=V",
    short="-l",
    repeatable=True,
    accumulates=True,
    section=Section.LABELS,
)
NAME = Option(
    name="name",
    help="Begin each job's name on the platform with this prefix.",
    parse=options.text,
    metavar="PREFIX",
    section=Section.LABELS,
)
SERVICE_ACCOUNT = Option(
    name="service_account",
    help="Run the jobs as this service account.",
    parse=options.text,
    metavar="NAME",
    section=Section.PLACEMENT,
)


class JobEnvironment(NamedTuple):
    """The variables of `--env`, divided by whether their values may be stored."""

    stored: dict[str, str]  # From `--env K=V`.
    from_shell: list[str]  # The names from `--env K`.


class JobConfig(Config):
    """What every platform takes."""

    env: tuple[str, ...] = option_field(ENV)
    timeout: float | None = option_field(TIMEOUT)

    @property
    def stored_env(self) -> dict[str, str]:
        """The variables of `--env K=V`. Of two entries for one name, the later counts."""
        from_shell = self.names_from_shell
        stored = _pairs(tuple(entry for entry in self.env if "=" in entry))
        return {name: value for name, value in stored.items() if name not in from_shell}

    @property
    def names_from_shell(self) -> list[str]:
        """The names of `--env K`, whose values are never stored."""
        last_entries = {entry.partition("=")[0]: entry for entry in self.env}
        return [name for name, entry in last_entries.items() if "=" not in entry]

    def split_env(self, environ: Mapping[str, str]) -> JobEnvironment:
        """Both kinds of variable. Raises UsageError if `environ` lacks one that it must supply."""
        from_shell = self.names_from_shell
        for name in from_shell:
            if name not in environ:
                raise UsageError(f"--env {name}: this shell has no such variable. Export it first.")
        return JobEnvironment(stored=self.stored_env, from_shell=from_shell)


class ResourceConfig(Config):
    """What a job asks of its machine. `hardware` extends it with types of GPU and TPU."""

    gpus: float | None = option_field(GPUS)
    nogpu: bool = option_field(NOGPU)
    cpus: float | None = option_field(CPUS)
    memory: int | None = option_field(MEMORY)  # In bytes.

    def requested_gpus(self) -> float | None:
        """How many GPUs each job wants. None if the user left that to the platform.

        Raises UsageError if the options disagree.
        """
        if not self.nogpu:
            return self.gpus
        if self.gpus:
            raise UsageError(f"--nogpu and --gpus {self.gpus:g} disagree. Drop one.")
        return 0


class LabelConfig(Config):
    """How jobs are named and labelled on a platform."""

    label: tuple[str, ...] = option_field(LABEL)
    name: str | None = option_field(NAME)

    @property
    def labels(self) -> dict[str, str]:
        return _pairs(self.label)


def _pairs(entries: tuple[str, ...]) -> dict[str, str]:
    """Turn entries of the form KEY=VALUE into a mapping."""
    pairs = {}
    for entry in entries:
        key, _, value = entry.partition("=")
        pairs[key] = value
    return pairs
