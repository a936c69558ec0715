"""The options of a local launch."""

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, nested_field, option_field
from caliban.platform import job_options
from caliban.platform.job_options import JobConfig, ResourceConfig
from caliban.platform.local.container_options import ContainerConfig
from caliban.platform.replicas import ReplicaConfig
from caliban.platform.warn_signal import WarningConfig


def _parse_share(text: str) -> float:
    share = options.number(text)
    if share > 1:
        raise ValueError("expected a number from 0 to 1")
    return share


GPU_BUSY_SHARE = Option(
    name="gpu_busy_share",
    help="Do not use a GPU while other programs hold more than this share of its memory "
    "(default: 0.25).",
    parse=_parse_share,
    metavar="SHARE",
    default=0.25,
    section=Section.RESOURCES,
)


class LocalConfig(Config):
    job: JobConfig = nested_field(JobConfig)
    grace: float = option_field(job_options.GRACE)
    warning: WarningConfig = nested_field(WarningConfig)
    resources: ResourceConfig = nested_field(ResourceConfig)
    gpu_busy_share: float = option_field(GPU_BUSY_SHARE)
    in_place: bool = option_field(job_options.IN_PLACE)
    python: str | None = option_field(job_options.PYTHON)
    container: ContainerConfig = nested_field(ContainerConfig)
    replicas: ReplicaConfig = nested_field(ReplicaConfig)


OPTIONS = LocalConfig.declared_options()
