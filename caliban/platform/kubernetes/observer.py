"""Makes a job's observation: its state, its link, and what Caliban must still remove."""

from collections.abc import Sequence
from dataclasses import dataclass

from caliban.platform.api import JobRef, JobStatus, Observation
from caliban.platform.kubernetes import Json, links, names
from caliban.platform.kubernetes.batch_query import BatchQuery
from caliban.platform.kubernetes.kinds import Kind
from caliban.platform.kubernetes.kubeconfig import Address
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.status import Assessment, has_ended
from caliban.platform.replicas import ReplicaGroup

# The key in a job's details for pods that still run after its end, and that its policy removes.
LEFTOVER_PODS = "leftover_pods"
_LIVE_PHASES = ("Pending", "Running")


@dataclass(frozen=True)
class Observer:
    """Observes the jobs that one `query` asked about."""

    kind: Kind
    group: ReplicaGroup | None
    config: KubernetesConfig
    query: BatchQuery

    def observe(self, job: JobRef, address: Address) -> Observation | None:
        """None if nothing of the job is on the cluster. `address` is that cluster's."""
        pods = self.query.pods[job.name]
        job_object = self.query.objects.get(job.name)
        if not job_object:
            # A job whose object was deleted is not gone until its pods have stopped.
            return Observation(JobStatus.SUBMITTED) if _live_pod_names(pods) else None

        assessment = self._assess(job, job_object, pods)
        observation = assessment.observation()
        pod = next(iter(assessment.newest_pods.values()), None)
        url = links.job_url(
            self.config.dashboard_url,
            address,
            kind=self.kind.name,
            namespace=job_object["metadata"]["namespace"],
            name=job_object["metadata"]["name"],
            pod=pod.name if pod else None,
            container=self.kind.container,
        )
        details = {**observation.details, "name": names.object_name(job, self.config.naming.name)}
        if self.kind.has_operator and observation.status is JobStatus.RUNNING:
            details["warning"] = self._operator_warning(job_object, len(details["pods"]))
        observation = observation._replace(url=url, details=details)
        if self.group and observation.status.is_terminal():
            return self._with_clean_pod_policy(observation, pods)
        return observation

    def _assess(self, job: JobRef, job_object: Json, pods: Sequence[Json]) -> Assessment:
        # Events take two more calls to list, and add nothing while every pod is running.
        phases = {pod["status"].get("phase") for pod in pods}
        events = {} if phases == {"Running"} else self.query.events
        kills = None
        if not self.config.has_init and has_ended(self.kind, job_object):
            kills = self.query.kills
        return Assessment(self.kind, self.group, job_object, pods, events, job.details, kills)

    def _with_clean_pod_policy(self, ended: Observation, pods: Sequence[Json]) -> Observation:
        """Caliban archives the logs of a job that lingers, and then stops it."""
        policy = self.config.clean_pod_policy
        if policy == "All":
            return ended._replace(lingers=True)
        if ended.lingers or not self.kind.has_operator:
            return ended
        leftovers = [] if policy == "None" else _live_pod_names(pods)  # Some operators ignore it.
        details = {**ended.details, LEFTOVER_PODS: leftovers}
        return ended._replace(details=details, lingers=bool(leftovers))

    def _operator_warning(self, job_object: Json, pod_count: int) -> str:
        """Says what the operator has not yet made. Empty text replaces an earlier warning."""
        assert self.group
        wanted = len(self.group.replicas())
        counts = {"pods": pod_count}
        if self.kind.has_service_per_replica and self.query.service_counts is not None:
            counts["services"] = self.query.service_counts[job_object["metadata"]["uid"]]
        too_few = [
            f"{count} of {wanted} {noun}" for noun, count in counts.items() if count < wanted
        ]
        return f"The operator has made only {' and '.join(too_few)}." if too_few else ""


def _live_pod_names(pods: Sequence[Json]) -> list[str]:
    return [pod["metadata"]["name"] for pod in pods if pod["status"].get("phase") in _LIVE_PHASES]
