"""The options of a launch on Kubernetes, and `KubernetesConfig`, which holds their values."""

import posixpath
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, nested_field, option_field
from caliban.platform import job_options
from caliban.platform.hardware import CloudResourceConfig
from caliban.platform.job_options import JobConfig, LabelConfig
from caliban.platform.kubernetes.names import DNS_NAME
from caliban.platform.remote_image import RemoteImageConfig
from caliban.platform.replicas import ReplicaConfig
from caliban.platform.warn_signal import WarningConfig

_object_name = options.matching(
    DNS_NAME.pattern, "a Kubernetes name: lower-case letters, digits, - and ."
)


class Mount(NamedTuple):
    """One `--volume` or `--secret`."""

    name: str  # Of the PersistentVolumeClaim or the Secret.
    path: str  # Empty for a Secret that is given to the job as variables.
    access: str  # "ro" or "rw".


def _parse_mount(text: str, needs_path: bool) -> list[str]:
    """Read NAME[:PATH][:ro] into the fields of a `Mount`, as a list that JSON can hold."""
    name, colon, path = text.removesuffix(":ro").partition(":")
    if path:
        path = posixpath.normpath(options.text(path))
    if (needs_path or colon) and (path in ("", ".", "/") or path.startswith("..")):
        raise ValueError("expected NAME:PATH, where PATH is absolute or in the working folder")
    return [_object_name(name), path, "ro" if text.endswith(":ro") else "rw"]


def _parse_export_path(text: str) -> str:
    if not text.endswith((".yaml", ".yml", ".json")):
        raise ValueError("expected a file that ends in .yaml or .json")
    return options.path(text)


CONTEXT = Option(
    name="context",
    help="The kubeconfig context to use (default: the current context).",
    parse=options.text,
    metavar="NAME",
    section=Section.PLACEMENT,
)
NAMESPACE = Option(
    name="namespace",
    help="The Kubernetes namespace to use (default: the namespace of the context).",
    parse=_object_name,
    metavar="NAME",
    section=Section.PLACEMENT,
)
QUEUE = Option(
    name="queue",
    help="Send the jobs to this Kueue queue.",
    parse=_object_name,
    metavar="NAME",
    section=Section.PLACEMENT,
)
POD_TEMPLATE = Option(
    name="pod_template",
    help="Base each pod on the template in this YAML or JSON file. Flags override the template.",
    parse=options.path,
    metavar="FILE",
    section=Section.PLACEMENT,
)
EXPORT = Option(
    name="export",
    help="Write the jobs' manifests to this file instead of submitting them.",
    parse=_parse_export_path,
    metavar="FILE",
    section=Section.PLACEMENT,
)
DASHBOARD_URL = Option(
    name="dashboard_url",
    help="The address of a job's page in your cluster's dashboard. Caliban fills in {namespace}, "
    "{name}, {pod} and {container}.",
    parse=options.text,
    metavar="URL",
    section=Section.PLACEMENT,
)
SECRET = Option(
    name="secret",
    help="Give the jobs this Kubernetes Secret: as environment variables, or as files in PATH.",
    parse=partial(_parse_mount, needs_path=False),
    metavar="NAME[:PATH]",
    repeatable=True,
    section=Section.ENVIRONMENT,
)
IMAGE_PULL_SECRET = Option(
    name="image_pull_secret",
    help="Let the cluster pull the image with the credentials in this Secret.",
    parse=_object_name,
    metavar="NAME",
    repeatable=True,
    section=Section.IMAGE,
)
VOLUME = Option(
    name="volume",
    help="Mount this PersistentVolumeClaim at PATH. A relative PATH is in the job's working "
    "folder.",
    parse=partial(_parse_mount, needs_path=True),
    metavar="CLAIM:PATH[:ro]",
    repeatable=True,
    section=Section.FILES,
)
OUTPUT_VOLUME = Option(
    name="output_volume",
    help="Keep the jobs' files on this PersistentVolumeClaim. Each job works in its own folder "
    "there.",
    parse=_object_name,
    metavar="CLAIM",
    section=Section.FILES,
)
KIND = Option(
    name="kind",
    help="The kind of Kubernetes object that runs a distributed job. All but job need Kubeflow "
    "(default: job).",
    parse=options.one_of("job", "pytorchjob", "tfjob", "trainjob"),
    metavar="job|pytorchjob|tfjob|trainjob",
    default="job",
    section=Section.DISTRIBUTED,
)
CLEAN_POD_POLICY = Option(
    name="clean_pod_policy",
    help="Which of its pods to delete when a distributed job ends (default: Running).",
    parse=options.one_of("All", "Running", "None"),
    metavar="All|Running|None",
    section=Section.DISTRIBUTED,
)
MIN_CPU = Option(
    name="min_cpu",
    help="Request this many thousandths of a CPU core for each job.",
    parse=options.count,
    metavar="N",
    section=Section.RESOURCES,
)
MIN_MEM = Option(
    name="min_mem",
    help="Request this many MB of memory for each job, without setting a limit.",
    parse=options.count,
    metavar="N",
    section=Section.RESOURCES,
)
NONPREEMPTIBLE = Option(
    name="nonpreemptible",
    help="Do not use spot machines. This is the same as --no_spot.",
    rivals=("spot",),
    section=Section.RESOURCES,
)
NONPREEMPTIBLE_TPU = Option(
    name="nonpreemptible_tpu",
    help="Ask for V2 or V3 TPUs that cannot be preempted, even with --spot.",
    section=Section.RESOURCES,
)
TPU_DRIVER = Option(
    name="tpu_driver",
    help="The software version of V2 or V3 TPUs (default: 1.14).",
    parse=options.text,
    metavar="VERSION",
    section=Section.RESOURCES,
)


class KubernetesConfig(Config):
    context: str | None = option_field(CONTEXT)
    namespace: str | None = option_field(NAMESPACE)
    queue: str | None = option_field(QUEUE)
    service_account: str | None = option_field(job_options.SERVICE_ACCOUNT)
    pod_template: str | None = option_field(POD_TEMPLATE)
    export: str | None = option_field(EXPORT)
    dashboard_url: str | None = option_field(DASHBOARD_URL)

    job: JobConfig = nested_field(JobConfig)
    grace: float = option_field(job_options.GRACE)
    warning: WarningConfig = nested_field(WarningConfig)
    naming: LabelConfig = nested_field(LabelConfig)

    image: RemoteImageConfig = nested_field(RemoteImageConfig)
    image_pull_secrets: tuple[str, ...] = option_field(IMAGE_PULL_SECRET)

    # Read these two through `secrets` and `volumes`.
    secret_entries: tuple[Sequence[str], ...] = option_field(SECRET)
    volume_entries: tuple[Sequence[str], ...] = option_field(VOLUME)
    output_volume: str | None = option_field(OUTPUT_VOLUME)
    artifact_store: str | None = None  # This option is the launch's, and is only read here.

    resources: CloudResourceConfig = nested_field(CloudResourceConfig)
    spot: bool = option_field(job_options.SPOT)
    min_cpu: int | None = option_field(MIN_CPU)
    min_mem: int | None = option_field(MIN_MEM)
    nonpreemptible: bool = option_field(NONPREEMPTIBLE)
    nonpreemptible_tpu: bool = option_field(NONPREEMPTIBLE_TPU)
    tpu_driver: str | None = option_field(TPU_DRIVER)

    replicas: ReplicaConfig = nested_field(ReplicaConfig)
    kind: str = option_field(KIND)
    clean_pod_policy: str | None = option_field(CLEAN_POD_POLICY)

    @property
    def has_init(self) -> bool:
        """Whether `container_init` is the first process of the jobs' containers."""
        return not self.image.image_tag

    @property
    def saves_logs(self) -> bool:
        """Whether pods copy their logs to the output volume. A TrainJob can mount it only once."""
        return bool(self.output_volume) and self.has_init and self.kind != "trainjob"

    @property
    def pod_store(self) -> str | None:
        """The artifact store, if pods keep their files there themselves. See `pod_uploads`."""
        is_bucket = "://" in (self.artifact_store or "")  # A folder is out of their reach.
        can_upload = is_bucket and self.has_init and not self.export
        return self.artifact_store if can_upload and not self.output_volume else None

    @property
    def is_on_stock_image(self) -> bool:
        return bool(self.image.container_image)

    @property
    def sends_code(self) -> bool:
        """Whether the code goes through the cluster's API, and not in an image."""
        return self.is_on_stock_image and not self.image.registry

    @property
    def secrets(self) -> list[Mount]:
        return [Mount(*entry) for entry in self.secret_entries]

    @property
    def volumes(self) -> list[Mount]:
        return [Mount(*entry) for entry in self.volume_entries]

    @property
    def mounts_in_workdir(self) -> list[str]:
        """The mount points that are relative to the job's working folder."""
        mounts = [*self.volumes, *self.secrets]
        return [mount.path for mount in mounts if mount.path and not mount.path.startswith("/")]


OPTIONS = KubernetesConfig.declared_options()
