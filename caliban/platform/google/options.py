"""The options of the backends for Google Cloud, and the configurations that hold their values."""

from caliban.config.options import Option, Section, matching, positive_number
from caliban.config.typed import Config, nested_field, option_field
from caliban.image.options import CLOUD_KEY
from caliban.platform import job_options
from caliban.platform.hardware import CloudResourceConfig
from caliban.platform.job_options import JobConfig, LabelConfig
from caliban.platform.kubernetes import options as kubernetes
from caliban.platform.remote_image import RemoteImageConfig
from caliban.platform.replicas import ReplicaConfig
from caliban.platform.warn_signal import WarningConfig

PROJECT_ID = Option(
    name="project_id",
    help="The Google Cloud project to use (default: the project of your credentials).",
    parse=matching(r"[a-z0-9][a-z0-9.:-]*", "a project's id, such as my-project-123"),
    metavar="ID",
    variable="PROJECT_ID",
    section=Section.PLACEMENT,
)
REGION = Option(
    name="region",
    help="The Google Cloud region to run in (default: us-central1).",
    parse=matching(r"[a-z]+-[a-z]+[0-9]+", "a region, such as us-central1, and not a zone"),
    metavar="REGION",
    default="us-central1",
    variable="REGION",
    section=Section.PLACEMENT,
)
ZONE = Option(
    name="zone",
    help="The zone or region of the GKE cluster (default: look in all of them).",
    parse=matching(r"[a-z]+(-[a-z0-9]+)+", "a region or a zone, such as us-central1"),
    metavar="ZONE",
    section=Section.PLACEMENT,
)
CLUSTER_NAME = Option(
    name="cluster_name",
    help="The name of the GKE cluster (default: the project's only cluster).",
    parse=matching(
        r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 of a-z, 0-9 and -, starting with a letter"
    ),
    metavar="NAME",
    section=Section.PLACEMENT,
)
FORCE = Option(
    name="force",
    help="Do not warn about a machine type and accelerators that may not go together.",
    section=Section.RESOURCES,
)
MACHINE_TYPE = Option(
    name="machine_type",
    help="The type of machine to run on (default: one that fits the accelerators).",
    parse=matching(r"[a-z0-9][a-z0-9_-]*", "a machine type, such as n1-standard-8"),
    metavar="TYPE",
    rivals=("cpus", "memory"),
    section=Section.RESOURCES,
)
OUTPUT_URI = Option(
    name="output_uri",
    help="Keep the jobs' files in Cloud Storage. Each job works in its own folder under this one.",
    parse=matching(
        r"gs://[a-z0-9][a-z0-9._-]+(/[\w.=+-]+)*/?", "gs://BUCKET or gs://BUCKET/FOLDER"
    ),
    metavar="gs://...",
    section=Section.FILES,
)
SUBMIT_RATE = Option(
    name="submit_rate",
    help="Submit at most this many jobs a minute, to stay within Google's quota (default: 60).",
    parse=positive_number,
    metavar="N",
    default=60,
    section=Section.QUEUE,
)


class AccountConfig(Config):
    """Which credentials and which project to use."""

    cloud_key: str | None = option_field(CLOUD_KEY)
    project_id: str | None = option_field(PROJECT_ID)


class GkeConfig(Config):
    """What the GKE backend takes in addition to a `KubernetesConfig`."""

    account: AccountConfig = nested_field(AccountConfig)
    cluster_name: str | None = option_field(CLUSTER_NAME)
    zone: str | None = option_field(ZONE)
    # Google's Caliban has this flag, so it is accepted. On GKE there is no warning to turn off.
    force: bool = option_field(FORCE)


class TrainingConfig(Config):
    """What both Vertex AI and CAIP take."""

    account: AccountConfig = nested_field(AccountConfig)
    region: str = option_field(REGION)
    service_account: str | None = option_field(job_options.SERVICE_ACCOUNT)
    submit_rate: float = option_field(SUBMIT_RATE)

    job: JobConfig = nested_field(JobConfig)
    warning: WarningConfig = nested_field(WarningConfig)
    naming: LabelConfig = nested_field(LabelConfig)
    image: RemoteImageConfig = nested_field(RemoteImageConfig)
    replicas: ReplicaConfig = nested_field(ReplicaConfig)
    output_uri: str | None = option_field(OUTPUT_URI)

    resources: CloudResourceConfig = nested_field(CloudResourceConfig)
    machine_type: str | None = option_field(MACHINE_TYPE)
    force: bool = option_field(FORCE)


class VertexConfig(TrainingConfig):
    spot: bool = option_field(job_options.SPOT)


CAIP_OPTIONS = TrainingConfig.declared_options()
VERTEX_OPTIONS = VertexConfig.declared_options()
GKE_OPTIONS = (
    *(option for option in kubernetes.OPTIONS if option is not kubernetes.CONTEXT),
    *GkeConfig.declared_options(),
)
