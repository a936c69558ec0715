"""Chooses a machine type that fits a job's accelerators.

Google keeps adding machines, so a combination that these tables lack gets a warning, not an error.
"""

from collections.abc import Callable
from dataclasses import dataclass

from caliban.errors import UsageError
from caliban.platform import hardware
from caliban.platform.google.options import TrainingConfig
from caliban.platform.hardware import Accelerators

_N1_CORE_COUNTS = (4, 8, 16, 32, 64, 96)
_N1_GB_PER_CORE = {"standard": 3.75, "highmem": 6.5}
# The GPUs that attach to an n1 machine. For each number of them, the most cores that it may have.
_N1_MAX_CORES = {
    "T4": {1: 16, 2: 32, 4: 96},
    "P4": {1: 16, 2: 32, 4: 96},
    "P100": {1: 16, 2: 32, 4: 32},
    "V100": {1: 8, 2: 16, 4: 32, 8: 96},
}
# The accelerators that come with machines of their own. For each number of them, those machines.
_DEDICATED_MACHINES = {
    "A100": {**{n: [f"a2-highgpu-{n}g"] for n in (1, 2, 4, 8)}, 16: ["a2-megagpu-16g"]},
    "A100_80GB": {n: [f"a2-ultragpu-{n}g"] for n in (1, 2, 4, 8)},
    "L4": {
        1: [f"g2-standard-{cores}" for cores in (8, 4, 12, 16, 32)],
        **{n: [f"g2-standard-{12 * n}"] for n in (2, 4, 8)},
    },
    "H100": {n: [f"a3-highgpu-{n}g"] for n in (1, 2, 4, 8)},
    "H100_MEGA": {8: ["a3-megagpu-8g"]},
    "H200": {8: ["a3-ultragpu-8g"]},
    "B200": {8: ["a4-highgpu-8g"]},
    "GB200": {4: ["a4x-highgpu-4g"]},
    "V5E": {n: [f"ct5lp-hightpu-{n}t"] for n in (1, 4, 8)},
    "V6E": {n: [f"ct6e-standard-{n}t"] for n in (1, 4, 8)},
    "V2": {8: ["cloud-tpu"]},
    "V3": {8: ["cloud-tpu"]},
}
_DEFAULT_WITH_ACCELERATORS = "n1-standard-8"
_DEFAULT_WITHOUT_ACCELERATORS = "n1-standard-4"  # A new project may have a quota of only 20 cores.
_DEFAULT_ON_AI_PLATFORM = "n1-highcpu-32"  # As in Google's Caliban.
_NOT_SOLD_ON_DEMAND = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g")


@dataclass(frozen=True)
class Machine:
    """A machine type and its accelerators, whose models are always named."""

    type: str
    gpus: Accelerators | None = None
    tpus: Accelerators | None = None


PARAMETER_SERVER_MACHINE = Machine("n1-highmem-8")


def choose(config: TrainingConfig, warn: Callable[[str], None], has_separate_tpus: bool) -> Machine:
    """The machine for each worker. Raises UsageError if the options do not fit together.

    `has_separate_tpus` is for AI Platform, where a TPU is not part of the worker's machine.
    """
    resources = config.resources
    gpus = resources.gpu_request()
    tpus = resources.tpu_request()
    is_sized_by_user = bool(resources.cpus or resources.memory)
    if config.machine_type and is_sized_by_user:
        raise UsageError("--machine_type decides the cores and memory. Drop --cpus and --memory.")
    if gpus and not gpus.model:
        gpus = gpus._replace(model=hardware.DEFAULT_GPU)
    if gpus and tpus and not has_separate_tpus:
        raise UsageError("A machine has GPUs or TPUs, not both. Drop --gpu_spec or --tpu_spec.")

    attached = gpus if gpus or has_separate_tpus else tpus
    compatible = _compatible_machines(attached) if attached else []
    if is_sized_by_user:
        if attached and attached.model not in _N1_MAX_CORES:
            choices = ", ".join(compatible)
            raise UsageError(f"Choose the cores and memory with a --machine_type: {choices}")
        machine_type = _smallest_n1(resources.cpus or 0, (resources.memory or 0) / 2**30)
    elif config.machine_type:
        machine_type = config.machine_type
    elif compatible:
        machine_type = compatible[0]
    elif gpus or tpus:
        machine_type = _DEFAULT_WITH_ACCELERATORS
    elif has_separate_tpus:
        machine_type = _DEFAULT_ON_AI_PLATFORM
    else:
        machine_type = _DEFAULT_WITHOUT_ACCELERATORS

    machine = Machine(machine_type, gpus, tpus)
    if attached and not config.force:
        warning = _warning(machine, attached, is_ai_platform=has_separate_tpus)
        if warning:
            warn(warning)
    return machine


def is_spot_only(machine: Machine) -> bool:
    return machine.type in _NOT_SOLD_ON_DEMAND


def gpu_name(gpus: Accelerators) -> str:
    """Google's name for the GPUs of a `Machine`."""
    assert gpus.model
    return hardware.google_name(gpus.model)


def _warning(machine: Machine, attached: Accelerators, is_ai_platform: bool) -> str | None:
    gpus = machine.gpus
    if gpus and gpus.model not in hardware.GPU_MODELS:
        return hardware.unknown_gpu(str(gpus.model))
    if gpus and is_ai_platform and "TESLA" not in gpu_name(gpus):
        return f"AI Platform is not known to have the {gpus.model}."
    compatible = _compatible_machines(attached)
    if machine.type in compatible:
        return None
    problem = f"{machine.type} may not take {attached.number}x{attached.model}."
    return f"{problem} {_advice(machine.type, compatible)}"


def _advice(machine_type: str, compatible: list[str]) -> str:
    for model, machines_by_count in _DEDICATED_MACHINES.items():
        for count, machines in machines_by_count.items():
            if machine_type in machines:
                return f"It is made for {count}x{model}."
    if compatible:
        return f"{compatible[0]} is known to take them."
    return "If it does not, name a --machine_type that does."


def _compatible_machines(accelerators: Accelerators) -> list[str]:
    """The machine types known to take these accelerators, with the best default first."""
    model = accelerators.model or ""
    if model in _DEDICATED_MACHINES:
        return _DEDICATED_MACHINES[model].get(accelerators.number, [])
    max_cores = _N1_MAX_CORES.get(model, {}).get(accelerators.number, 0)
    return [
        f"n1-{family}-{cores}"
        for cores in (8, *_N1_CORE_COUNTS)
        for family in ("standard", "highmem", "highcpu")
        if cores <= max_cores
    ]


def _smallest_n1(cpus: float, gigabytes: float) -> str:
    for cores in _N1_CORE_COUNTS:
        for family, gigabytes_per_core in _N1_GB_PER_CORE.items():
            if cores >= cpus and cores * gigabytes_per_core >= gigabytes:
                return f"n1-{family}-{cores}"
    raise UsageError("No n1 machine has that many cores and that much memory. Use --machine_type.")
