"""The names of GPUs and TPUs, and how many of them a job asks for."""

from typing import NamedTuple

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import option_field
from caliban.errors import UsageError
from caliban.platform.job_options import ResourceConfig

# Our name for each GPU, and the name that Google's training services use after "NVIDIA_".
GPU_MODELS = {
    "K80": "TESLA_K80",
    "P4": "TESLA_P4",
    "P100": "TESLA_P100",
    "T4": "TESLA_T4",
    "V100": "TESLA_V100",
    "A100": "TESLA_A100",
    "A100_80GB": "A100_80GB",
    "L4": "L4",
    "B200": "B200",
    "GB200": "GB200",
    "RTX_PRO_6000": "RTX_PRO_6000",
    "H100": "H100_80GB",
    "H100_MEGA": "H100_MEGA_80GB",
    "H200": "H200_141GB",
}
# The GPU that `cloud` and `cluster job submit` ask for. Google's Caliban asked for a P100.
DEFAULT_GPU = "T4"
_GPUS_ON_ARM = ("GB200",)
_SYNONYMS = {google: ours for ours, google in GPU_MODELS.items()} | {"V5_LITEPOD": "V5E"}
# The topologies of the TPU slices that fit on one machine, by their number of chips.
_FLAT_TOPOLOGIES = {1: "1x1", 4: "2x2", 8: "2x4"}
_THREE_DIMENSIONAL_TOPOLOGIES = {4: "2x2x1"}
_THREE_DIMENSIONAL_TPUS = ("V4", "V5P", "7X")


class Accelerators(NamedTuple):
    """Some GPUs or TPUs of one model."""

    number: int
    model: str | None = None  # None leaves the choice to the platform.


# A Slurm site names its own GPUs, as in h100_80gb or 1g.10gb, so --gpu_spec is stored as typed.
_spec_as_typed = options.matching(r"[1-9][0-9]{0,3}x[A-Za-z0-9][\w.-]*", "COUNTxTYPE, such as 2xT4")


def parse_spec(text: str) -> str:
    """Check a value such as `2xt4`, and return it with our spelling of the model."""
    number, _, model = _spec_as_typed(text).partition("x")
    model = model.upper().replace("-", "_").removeprefix("NVIDIA_")
    return f"{number}x{_SYNONYMS.get(model, model)}"


GPU_SPEC = Option(
    name="gpu_spec",
    help="The number and type of GPUs for each job. On Slurm, spell the type as the site does.",
    parse=_spec_as_typed,
    metavar="2xT4",
    rivals=("gpus", "nogpu"),
    section=Section.RESOURCES,
)
TPU_SPEC = Option(
    name="tpu_spec",
    help="The number and type of TPUs for each job.",
    parse=parse_spec,
    metavar="4xV5E",
    section=Section.RESOURCES,
)
DISK = Option(
    name="disk",
    help="The amount of scratch space for each job, on its own machine.",
    parse=options.size,
    metavar="50G",
    section=Section.RESOURCES,
)


class ClusterResourceConfig(ResourceConfig):
    """What a job asks of a cluster, where it can choose a type of GPU."""

    gpu_spec: str | None = option_field(GPU_SPEC)
    disk: int | None = option_field(DISK)  # In bytes.

    @property
    def gpu_type_as_typed(self) -> str | None:
        return self.gpu_spec.partition("x")[2] if self.gpu_spec else None

    def gpu_request(self) -> Accelerators | None:
        """The GPUs for each job, if it wants any, with our spelling of their model.

        Raises UsageError if the options disagree.
        """
        number = self.requested_gpus()
        if number is not None and number % 1:
            raise UsageError(
                f"--gpus {number:g}: only local jobs can share a GPU. Give a whole number."
            )
        if not self.gpu_spec:
            return Accelerators(int(number)) if number else None
        request = _read_spec(self.gpu_spec)
        if number is not None and number != request.number:
            other_flag = "--nogpu" if self.nogpu else f"--gpus {number:g}"
            raise UsageError(f"{other_flag} and --gpu_spec {self.gpu_spec} disagree. Drop one.")
        return request


class CloudResourceConfig(ClusterResourceConfig):
    """What a job asks of a platform that may also have TPUs."""

    tpu_spec: str | None = option_field(TPU_SPEC)

    def tpu_request(self) -> Accelerators | None:
        """The TPUs for each job, if it wants any."""
        return _read_spec(self.tpu_spec) if self.tpu_spec else None


def unknown_gpu(model: str) -> str:
    """The warning about a model that is not in `GPU_MODELS`."""
    return f"We know of no GPU {model}, only of {', '.join(GPU_MODELS)}. Trying it all the same."


def gke_name(model: str) -> str:
    return google_name(model).lower().replace("_", "-")


def image_platform(gpus: Accelerators | None) -> str:
    """The kind of processor that the machines with these GPUs have, as images name it."""
    return "linux/arm64" if gpus and gpus.model in _GPUS_ON_ARM else "linux/amd64"


def google_name(model: str) -> str:
    return f"NVIDIA_{GPU_MODELS.get(model, model)}"


def tpu_topology(tpus: Accelerators) -> str:
    """The topology of a slice with these TPUs. Raises UsageError unless one machine holds it."""
    if tpus.model in _THREE_DIMENSIONAL_TPUS:
        topologies, sizes = _THREE_DIMENSIONAL_TOPOLOGIES, "4"
    else:
        topologies, sizes = _FLAT_TOPOLOGIES, "1, 4 or 8"
    if tpus.number not in topologies:
        raise UsageError(f"One machine holds {sizes} {tpus.model} TPUs. Change --tpu_spec.")
    return topologies[tpus.number]


def _read_spec(spec: str) -> Accelerators:
    number, _, model = parse_spec(spec).partition("x")
    return Accelerators(int(number), model)
