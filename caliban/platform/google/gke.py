"""The GKE backend. It is the Kubernetes backend, reached with Google's credentials.

It needs neither gcloud nor a kubeconfig.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from caliban.config.options import Options
from caliban.errors import MissingFlagError
from caliban.platform.api import JobRef, Observation
from caliban.platform.google import Json
from caliban.platform.google.backend_base import GoogleCloudMixin
from caliban.platform.google.options import GKE_OPTIONS, AccountConfig, GkeConfig
from caliban.platform.kubernetes.backend import KubernetesBackend
from caliban.platform.kubernetes.kubeconfig import Address
from caliban.platform.kubernetes.template import GKE_ACCELERATOR
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot

if TYPE_CHECKING:
    from caliban.platform.google.clusters import Clusters
    from caliban.platform.kubernetes.client import Client

# The keys under which Google's Caliban put the cluster in a job's details, as we do too, and the
# key of an `Address` that each stands for.
_ADDRESS_KEYS = {"project_id": "project", "cluster_name": "name", "cluster_zone": "location"}
_DEFAULT_NAMESPACE = "default"
_COMPUTE_CLASS = "cloud.google.com/compute-class"


class GkeBackend(GoogleCloudMixin, KubernetesBackend):
    options = GKE_OPTIONS
    # Autopilot makes requests into limits, and would otherwise allow 1 GiB of disk. A dry run does
    # not know the kind of cluster, so every cluster on GKE gets these.
    default_requests: ClassVar = {"cpu": "1", "memory": "4Gi", "ephemeral-storage": "10Gi"}

    @cached_property
    def gke_config(self) -> GkeConfig:
        return GkeConfig.parse(self.context.options)

    @property
    def account_config(self) -> AccountConfig:
        return self.gke_config.account

    def describe(self) -> str:
        return f"on the GKE cluster {self.gke_config.cluster_name or 'of the project'}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        if not self.config.export:
            self._check_hardware(self._chosen_cluster)
        return super().prepare(snapshot, program, recorded)

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        return [
            self._with_cluster_details(job, observation) if observation else None
            for job, observation in zip(jobs, super().poll(jobs), strict=True)
        ]

    def settle_cluster(self) -> Options:
        return {"namespace": self.config.namespace or _DEFAULT_NAMESPACE}

    def configured_address(self) -> Address:
        return self._clusters.address(
            self._chosen_cluster, self.config.namespace or _DEFAULT_NAMESPACE
        )

    def recorded_address(self, job: JobRef) -> Address:
        is_imported = "cluster" not in job.environment
        if is_imported and all(key in job.details for key in _ADDRESS_KEYS):
            address = {key: job.details[detail] for detail, key in _ADDRESS_KEYS.items()}
            return {"namespace": _DEFAULT_NAMESPACE, **address}
        return super().recorded_address(job)

    def connect(self, address: Address) -> "Client":
        from caliban.platform.google.clusters import Clusters

        return Clusters(self.account, address["project"]).connect(address)

    def prepare_registry(self) -> str:
        from caliban.platform.google.clusters import region_of

        region = region_of(self.gke_config.zone or self._chosen_cluster["location"])
        return self.prepare_google_registry(self.config.image.registry, region)

    def _check_hardware(self, cluster: Json) -> None:
        """Raises UsageError if it would refuse the jobs, and warns if it may not run them."""
        from caliban.platform.google.clusters import gpu_types

        spec = self.pod_template["spec"]
        selector = spec.get("nodeSelector", {})
        gpu_type = selector.get(GKE_ACCELERATOR)
        gpus = self.config.resources.gpu_request()
        if not cluster.get("autopilot", {}).get("enabled"):
            if gpu_type and gpu_type not in gpu_types(cluster):
                self.context.notify(
                    f"The cluster {cluster['name']} has no node pool with {gpu_type}, and no limit "
                    "under which to provision one. The jobs may wait until you add either."
                )
            return
        if gpus and not (gpu_type or _COMPUTE_CLASS in selector or "affinity" in spec):
            raise MissingFlagError(
                f"Autopilot must be told the type of GPU. Use --gpu_spec, as in {gpus.number}xL4.",
                "gpu_spec",
            )
        if not self.config.resources.memory:
            requests = spec["containers"][0]["resources"]["requests"]
            amounts = ", ".join(f"{name} {amount}" for name, amount in requests.items())
            self.context.notify(
                f"Autopilot may hold each job to its requests ({amounts}). "
                "--cpus, --memory and --disk change them."
            )

    def _with_cluster_details(self, job: JobRef, observation: Observation) -> Observation:
        address = self.recorded_address(job)
        cluster = {detail: address[key] for detail, key in _ADDRESS_KEYS.items()}
        return observation._replace(details={**observation.details, **cluster})

    @cached_property
    def _clusters(self) -> "Clusters":
        from caliban.platform.google.clusters import Clusters

        return Clusters(self.account, self.account_config.project_id)

    @cached_property
    def _chosen_cluster(self) -> Json:
        return self._clusters.choose(self.gke_config.cluster_name, self.gke_config.zone)
