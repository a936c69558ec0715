"""The Kubernetes backend.

A job becomes one object on the cluster: a Job, or one of Kubeflow's kinds. Some jobs also need
auxiliary objects, which get the same name: a Secret for the values of `--env K`, and a headless
Service through which the pods of a distributed Job find each other.

The libraries that reach a cluster are slow to import, so modules that need them are imported inside
methods.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from caliban.config.options import Option, Options
from caliban.errors import CalibanError, UsageError
from caliban.platform import remote_image
from caliban.platform.api import (
    PROTOCOL,
    Busy,
    Context,
    JobRef,
    Observation,
    Outcome,
    Refused,
    Rejected,
    Task,
    Unreachable,
)
from caliban.platform.kubernetes import Json, kubeconfig, manifest, names, template
from caliban.platform.kubernetes.flag_checks import check_flags
from caliban.platform.kubernetes.kinds import KINDS, Job, Kind
from caliban.platform.kubernetes.kubeconfig import Address
from caliban.platform.kubernetes.options import OPTIONS, KubernetesConfig
from caliban.platform.output_storage import HasRemoteStorage, OutputStorage
from caliban.platform.replicas import ReplicaGroup, ReplicatedBackend
from caliban.runtime.paths import JobPaths
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot

if TYPE_CHECKING:
    from caliban.image.logins import Login
    from caliban.platform.kubernetes.client import Client
    from caliban.platform.kubernetes.code_transfer import CodeTransfer
    from caliban.platform.kubernetes.pod_uploads import PodUploads
    from caliban.platform.kubernetes.pods import Pod

_Result = TypeVar("_Result")
# The last three are those of GKE.
_OPTIONS_THAT_LOCATE_OUTPUTS = (
    "output_volume context namespace project_id zone cluster_name".split()
)


class KubernetesBackend(ReplicatedBackend, HasRemoteStorage):
    protocol = PROTOCOL
    supports_root = True
    options: ClassVar[Sequence[Option]] = OPTIONS
    has_fleeting_logs = True
    outputs_flag = "--output_volume CLAIM, or a bucket as --artifact_store"
    pace = 0.5
    restarts_lone_jobs = True
    # Small enough to schedule anywhere. With no limit, a job can use what its node has spare.
    default_requests: ClassVar[Mapping[str, str]] = {"cpu": "500m", "memory": "512Mi"}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._clients: dict[str, Client] = {}  # By the cluster's address, as JSON.
        self._transfers: dict[str, CodeTransfer] = {}  # By launch.

    @cached_property
    def config(self) -> KubernetesConfig:
        return KubernetesConfig.parse(self.context.options)

    def settle(self) -> Options:
        check_flags(self.config, self.context, is_distributed=bool(self.replica_group))
        settled = {**remote_image.settle(self.config.image, self.context), **self.settle_cluster()}
        # This same instance goes on to render the jobs, so it must see the settled values.
        self.config = KubernetesConfig.parse({**self.context.options, **settled})
        if self.config.export and self.config.sends_code:
            raise UsageError("--export needs the code to be in the image. Add a --registry.")
        return settled

    def adapt_replica_group(self, group: ReplicaGroup) -> ReplicaGroup:
        return self._kind.adapt_replica_group(group, self.config)

    def describe(self) -> str:
        if not self.config.context:
            return "on Kubernetes"
        return f"on the cluster {self.config.context}, in {self.config.namespace}"

    def keeps_outputs(self) -> bool:
        return bool(self.config.output_volume or self.config.pod_store)

    def examine(self) -> str:
        address = self.configured_address()
        self._client_at(address).find(self._kind.resource, labelSelector=f"{names.JOB}=none")
        return f"{address['server']} answers, for the namespace {address['namespace']}"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        from caliban.platform.kubernetes import preflight
        from caliban.platform.kubernetes.launch_image import LaunchImage

        image = LaunchImage(
            self.config,
            self.pod_template,
            self.context,
            snapshot,
            program,
            self.prepare_registry,
            self.registry_login,
        )
        if self.config.export:
            return dict(recorded or image.for_export())
        # Ask now whether the cluster would refuse the jobs, before the slow build.
        address = self.configured_address()
        client = self._client_at(address)
        notify = self.context.notify
        preflight.check_permissions(client, self._kind, self.config, notify)
        preflight.check_manifest(client, self._kind, self.render(Task(program, [])), notify)
        environment = recorded or image.for_cluster(client)
        if self.config.pod_store:
            self._pod_uploads.check(environment, notify)
        return {**environment, "cluster": address}

    def render(self, task: Task) -> dict[str, Any]:
        return manifest.render(self._kind, self.pod_template, self.replica_group, self.config, task)

    def export(self, job: JobRef) -> dict[str, Any]:
        auxiliaries = self._auxiliaries(job)
        if not auxiliaries:
            return self._manifest(job)
        return {"apiVersion": "v1", "kind": "List", "items": [self._manifest(job), *auxiliaries]}

    def submit(self, jobs: Sequence[JobRef]) -> list[Outcome]:
        from caliban.platform.kubernetes.submission import BatchSubmitter

        submitter = BatchSubmitter(self._client_for(jobs[0]), self._kind)
        code_maps = self._hold_code(jobs[0]) if self.config.sends_code else []
        if not isinstance(code_maps, list):
            return [code_maps, *(Busy(str(code_maps)) for _ in jobs[1:])]

        def submit_one(job: JobRef) -> Outcome:
            if self.config.pod_store:
                group, name = self.replica_group, self._object_name(job)
                lead_host = self._kind.lead_host(name, group) if group else None
                job = self._pod_uploads.with_variables(job, lead_host)
            bound = manifest.bind(job, self._object_name(job), code_maps)
            return submitter.submit(bound, self._auxiliaries(job))

        created = None  # This stays so if the cluster stops answering half way.
        try:
            outcomes = _in_parallel(submit_one, jobs)
            created = submitter.created
            return outcomes
        finally:
            if code_maps:
                self._transfer(jobs[0]).release(created)

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        jobs_by_cluster: dict[Client, list[JobRef]] = {}
        for job in jobs:
            jobs_by_cluster.setdefault(self._client_for(job), []).append(job)
        observations: dict[str, Observation | None] = {}
        for client, cluster_jobs in jobs_by_cluster.items():
            observations |= self._poll_cluster(client, cluster_jobs)
        return [observations[job.name] for job in jobs]

    def stop(self, jobs: Sequence[JobRef]) -> None:
        _in_parallel(self._stop_one, jobs)
        self._delete_auxiliaries(jobs)

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        from caliban.platform.kubernetes import logs
        from caliban.platform.kubernetes.saved_logs import SavedLogs

        replica = replica or self._lead
        first_uid = logs.first_pod_uid(job.details, replica)
        client, pods = self._client_for(job), self._pods(job, replica)
        saved = None
        may_have_copy = replica == self._lead and job.details.get("ran")
        staging = JobPaths(job.folder).recovered_log
        if may_have_copy and self.config.pod_store:
            saved = SavedLogs(partial(self._pod_uploads.download_logs, job), staging)
        elif may_have_copy and self.config.saves_logs:
            saved = SavedLogs.find(
                client, self._kind, self.replica_group, self._manifest(job), pods, staging
            )
        return logs.read(client, pods, first_uid, cursor, saved)

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        if not self.keeps_outputs():
            raise CalibanError(f"Job {job.id} had no --output_volume, so its files ended with it.")
        running = self._running_lead(job)
        if self.config.pod_store and not running:
            self._pod_uploads.storage.download_matching(job, folder, ["*"])
        else:
            self._fetch_through_pod(job, running, folder, ["*"])

    def fetch_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        if not self.keeps_outputs():
            return
        running = self._running_lead(job)
        if self.config.pod_store and not running:
            self._pod_uploads.download_any_matching(job, folder, patterns)
        else:
            self._fetch_through_pod(job, running, folder, patterns)

    def output_storage(self) -> OutputStorage:
        return self._pod_uploads.storage if self.config.pod_store else self._volume_storage

    def runs_entry_point(self) -> bool:
        return not self.config.image.image_tag

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        self._delete_all(self._kind.resource, jobs)
        self._delete_auxiliaries(jobs)
        if self.config.sends_code and jobs:
            self._transfer(jobs[0]).remove_if_unused(self._kind.resource)

    def close(self) -> None:
        for transfer in self._transfers.values():
            transfer.close()
        for client in self._clients.values():
            client.close()

    # The next six methods say how to reach a cluster and a registry. GKE overrides them.

    def settle_cluster(self) -> Options:
        """The options that pin the launch to the cluster and the namespace that are current now."""
        address = kubeconfig.locate(self.context.environ, self.config.context) or {}
        if address.get("unverified"):
            self.context.notify("Your kubeconfig turns TLS verification off for this cluster.")
        return {
            "context": address.get("context", self.config.context),
            "namespace": self.config.namespace or address.get("namespace"),
        }

    def configured_address(self) -> Address:
        """The address of the cluster that the options name."""
        address = kubeconfig.require(self.context.environ, self.config.context)
        return {**address, "namespace": self.config.namespace or address["namespace"]}

    def recorded_address(self, job: JobRef) -> Address:
        """The address of the cluster that a job was submitted to."""
        if "cluster" not in job.environment:
            raise Unreachable(f"Job {job.id} does not say which cluster has it.")
        address = dict(job.environment["cluster"])
        if job.is_colleagues and "files" in address:  # Only the user's own kubeconfig is read.
            address["files"] = []
        return address

    def connect(self, address: Address) -> "Client":
        return kubeconfig.connect(address, self.context.environ)

    def registry_login(self, host: str) -> "Login | None":
        """The platform's own login for a registry. With None, Docker's saved login is used."""
        return None

    def prepare_registry(self) -> str:
        """The prefix under which to push the image."""
        if not self.config.image.registry:
            raise UsageError(
                "Say which image to run the code in, as in --container_image python:3.12-slim. Or "
                "have one built, and say where to push it: --registry PREFIX, such as "
                "ghcr.io/my-lab."
            )
        return self.config.image.registry

    def _transfer(self, job: JobRef) -> "CodeTransfer":
        from caliban.platform.kubernetes.code_transfer import CodeTransfer

        if job.launch not in self._transfers:
            self._transfers[job.launch] = CodeTransfer(self._client_for(job), job.launch)
        return self._transfers[job.launch]

    def _hold_code(self, job: JobRef) -> list[str] | Busy | Rejected:
        """The ConfigMaps with the code, which is sent if it is not there. Or else why not."""
        from caliban.platform.kubernetes import code_transfer, submission
        from caliban.platform.kubernetes.client import ApiError, Throttled

        assert job.snapshot
        transfer = self._transfer(job)
        try:
            return transfer.hold() or transfer.send(code_transfer.pack(self.config, job.snapshot))
        except (ApiError, Throttled) as error:
            return submission.interpret(error, self._kind)
        except UsageError as error:  # A folder of --dir has changed since the launch.
            return Refused(str(error))

    def _client_at(self, address: Address) -> "Client":
        key = json.dumps(address, sort_keys=True)
        if key not in self._clients:
            self._clients[key] = self.connect(address)
        return self._clients[key]

    def _client_for(self, job: JobRef) -> "Client":
        return self._client_at(self.recorded_address(job))

    def _poll_cluster(
        self, client: "Client", jobs: Sequence[JobRef]
    ) -> dict[str, Observation | None]:
        """Observations of jobs that are all on one cluster, by the jobs' names."""
        from caliban.platform.kubernetes.batch_query import BatchQuery
        from caliban.platform.kubernetes.observer import Observer

        query = BatchQuery(client, self._kind, jobs)
        observer = Observer(self._kind, self.replica_group, self.config, query)
        observations = {}
        ended = []
        for job in jobs:
            observation = observer.observe(job, self.recorded_address(job))
            observations[job.name] = observation
            if observation and observation.status.is_terminal():
                ended.append(job)
        # If this fails, Kubernetes still deletes them later, together with the job's own object.
        with suppress(CalibanError):
            self._delete_auxiliaries(ended)
        return observations

    def _stop_one(self, job: JobRef) -> None:
        from caliban.platform.kubernetes.client import ApiError
        from caliban.platform.kubernetes.observer import LEFTOVER_PODS

        client = self._client_for(job)
        if job.details.get(LEFTOVER_PODS):  # Its ended pods stay, and so its object must.
            for pod in job.details[LEFTOVER_PODS]:
                client.delete("v1/pods", pod)
            return
        # With foreground deletion, the object stays for as long as any of its pods does.
        client.delete(self._kind.resource, self._object_name(job), propagationPolicy="Foreground")
        # The pods are being deleted already, and this only sets their grace period. It is never 0,
        # because Kubernetes would then drop a pod without waiting for its processes to end.
        seconds = max(1, math.ceil(job.grace))
        if self.config.pod_store and job.grace:
            seconds += template.UPLOAD_MARGIN
        with suppress(ApiError):
            client.delete(
                "v1/pods", labelSelector=f"{names.JOB}={job.name}", gracePeriodSeconds=seconds
            )

    def _running_lead(self, job: JobRef) -> "Pod | None":
        return next((pod for pod in self._pods(job, self._lead) if pod.is_running), None)

    def _fetch_through_pod(
        self, job: JobRef, running: "Pod | None", folder: Path, patterns: Sequence[str]
    ) -> None:
        from caliban.platform.kubernetes import outputs

        outputs.fetch(self._client_for(job), running, self._lead_template(job), folder, patterns)

    def _pods(self, job: JobRef, replica: str) -> list["Pod"]:
        """The pods that one replica has now, oldest first."""
        from caliban.platform.kubernetes import batch_query, status

        pods = batch_query.list_pods(self._client_for(job), job)
        return status.pods_by_replica(self._kind, self.replica_group, pods).get(replica, [])

    def _auxiliaries(self, job: JobRef) -> list[Json]:
        objects = []
        variables = self.config.job.names_from_shell
        if variables:
            environ = self.context.environ
            values = {name: environ[name] for name in variables if name in environ}
            objects.append(manifest.secret(job, self._object_name(job), values))
        if self._needs_service:
            objects.append(manifest.service(job, self._object_name(job)))
        return objects

    def _delete_auxiliaries(self, jobs: Sequence[JobRef]) -> None:
        if self.config.job.names_from_shell:
            self._delete_all("v1/secrets", jobs)
        if self._needs_service:
            self._delete_all("v1/services", jobs)

    def _delete_all(self, resource: str, jobs: Sequence[JobRef]) -> None:
        _in_parallel(
            lambda job: self._client_for(job).delete(resource, self._object_name(job)), jobs
        )

    def _manifest(self, job: JobRef) -> Json:
        return manifest.bind(job, self._object_name(job))

    def _lead_template(self, job: JobRef) -> Json:
        return self._kind.lead_template(self._manifest(job)["spec"])

    @cached_property
    def _pod_uploads(self) -> "PodUploads":
        from caliban.platform.kubernetes.pod_uploads import PodUploads

        return PodUploads(self.config, self.context.options)

    @cached_property
    def _volume_storage(self) -> OutputStorage:
        from caliban.platform.kubernetes.storage import VolumeStorage

        location = tuple(self.context.options.get(name) for name in _OPTIONS_THAT_LOCATE_OUTPUTS)
        return VolumeStorage(location, self._client_for, self._lead_template)

    def _object_name(self, job: JobRef) -> str:
        return names.object_name(job, self.config.naming.name)

    @property
    def _lead(self) -> str:
        return self.replicas()[0] if self.replica_group else names.SINGLE_REPLICA

    @property
    def _needs_service(self) -> bool:
        return bool(self.replica_group) and isinstance(self._kind, Job)

    @property
    def _kind(self) -> Kind:
        return KINDS[self.config.kind]

    @cached_property
    def pod_template(self) -> Json:
        return template.build(
            self.config,
            self.context.environ,
            self._kind.container,
            self.default_requests,
            self.context.subfolder,
        )


def _in_parallel(action: Callable[[JobRef], _Result], jobs: Sequence[JobRef]) -> list[_Result]:
    """The first job goes alone, so that an outage costs one timeout and not one for each job."""
    from concurrent.futures import ThreadPoolExecutor

    from caliban.platform.kubernetes.transport import MAX_CONNECTIONS

    if not jobs:
        return []
    first = action(jobs[0])
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        return [first, *pool.map(action, jobs[1:])]
