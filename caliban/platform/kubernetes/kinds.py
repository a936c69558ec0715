"""The kinds of object that can run a job: a plain Job, and Kubeflow's three.

Each `Kind` knows how to write its spec, and how to tell which replica a pod belongs to.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from caliban.errors import UsageError
from caliban.platform.container_init import Ending
from caliban.platform.kubernetes import Json
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.pods import IMAGE_PULL_TIMEOUT
from caliban.platform.kubernetes.template import merge
from caliban.platform.remote_image import PLACEHOLDER
from caliban.platform.replicas import (
    DEFAULT_MAX_EVICTIONS,
    PORTS,
    TENSORFLOW,
    TORCH,
    Replica,
    ReplicaGroup,
    refuse,
)
from caliban.states import DEFAULT_GRACE

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# Different versions of Kubeflow's operator have put each of these in front of their labels' keys.
_OPERATOR_LABEL_PREFIXES = ("training.kubeflow.org/", "", "pytorch-", "tf-")
_DISRUPTED = {"type": "DisruptionTarget", "status": "True"}  # The pod was evicted or preempted.


class Kind(ABC):
    api_version: ClassVar[str]
    name: ClassVar[str]
    container: ClassVar[str]  # The name that the job's container must have.
    success_condition: ClassVar[str]  # The type of the condition that marks success.
    has_operator: ClassVar[bool] = True  # Whether it needs an operator, which may not be installed.
    has_service_per_replica: ClassVar[bool] = False

    @property
    def resource(self) -> str:
        return f"{self.api_version}/{self.name.lower()}s"

    @abstractmethod
    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        """Return the group as this kind runs it. Raises UsageError for what it cannot do."""

    def launcher(self, group: ReplicaGroup) -> list[str]:
        """A prefix for the command that sets the framework's variables, if no operator does."""
        return []

    @abstractmethod
    def spec(self, template: Json, group: ReplicaGroup | None, config: KubernetesConfig) -> Json:
        """The object's `spec`, built around a pod template. Only a Job may have no `group`."""

    @abstractmethod
    def lead_template(self, spec: Json) -> Json:
        """Take the lead's pod template back out of a result of `spec`."""

    def lead_host(self, name: str, group: ReplicaGroup) -> str:
        """The host name of the lead's pods, in the object that has this name."""
        return f"{name}-0"

    def replica(self, pod: Json, group: ReplicaGroup) -> Replica | None:
        """The replica that a pod belongs to, if any. By default, its completion index says."""
        metadata = pod["metadata"]
        index = (metadata.get("labels", {}) | metadata.get("annotations", {})).get(
            _COMPLETION_INDEX
        )
        replicas = group.replicas()
        if index and 0 <= int(index) < len(replicas):
            return replicas[int(index)]
        return None

    def _refusal(self, flag: str, alternative: str = "Use --kind job.") -> UsageError:
        return refuse(flag, f"--kind {self.name.lower()}", alternative)


class Job(Kind):
    """Kubernetes' own Job. A distributed one is an Indexed Job, with one index for each replica."""

    api_version = "batch/v1"
    name = "Job"
    container = "main"
    success_condition = "Complete"
    has_operator = False

    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        if group.restart_policy == "Always":
            raise self._refusal("--restart_policy Always", "Use OnFailure.")
        if config.clean_pod_policy == "None":
            raise self._refusal("--clean_pod_policy None", "Use Running, which keeps ended pods.")
        return group

    def launcher(self, group: ReplicaGroup) -> list[str]:
        # A pod's host name is JOB-INDEX, and its DNS name is JOB-INDEX.JOB, because the headless
        # Service has the Job's name. The shell text after the index recovers JOB as $name.
        position = "$JOB_COMPLETION_INDEX name=$(uname -n); name=${name%-*}"
        port = PORTS[group.framework]
        addresses = [f"$name-{index}.$name:{port}" for index in range(len(group.replicas()))]
        return group.launcher(position, addresses)

    def spec(self, template: Json, group: ReplicaGroup | None, config: KubernetesConfig) -> Json:
        if group is None and config.has_init:
            return self._lone_spec(template, config)
        # The deadline goes on the pod. The Job's own would count time spent waiting, and would
        # delete the pod along with its log.
        template = merge(template, {"spec": _deadline(config)})
        # An eviction is not a failure: the pod is replaced, and the limit is not touched.
        rules: list[Json] = [{"action": "Ignore", "onPodConditions": [_DISRUPTED]}]
        spec: Json = {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}}
        if group is None:
            return {**spec, "template": template}

        size = len(group.replicas())
        spec |= {"completionMode": "Indexed", "completions": size, "parallelism": size}
        required = group.required_successes
        if required < size:
            indexes = f"0-{required - 1}" if required > 1 else "0"
            spec["successPolicy"] = {"rules": [{"succeededIndexes": indexes}]}
        pod_spec = {"subdomain": PLACEHOLDER}
        if group.restart_policy == "ExitCode":
            # As in Kubeflow, codes from 1 to 127 are permanent. Higher ones mean a signal.
            codes = {"containerName": self.container, "operator": "In", "values": [*range(1, 128)]}
            rules.append({"action": "FailJob", "onExitCodes": codes})
            spec["backoffLimit"] = group.max_restarts
        elif group.restart_policy == "OnFailure":
            del spec["podFailurePolicy"]  # Kubernetes allows one only if pods never restart.
            spec["backoffLimit"] = group.max_restarts + 1
            pod_spec["restartPolicy"] = "OnFailure"
        return {**spec, "template": merge(template, {"spec": pod_spec})}

    def lead_template(self, spec: Json) -> Json:
        return dict(spec["template"])

    def _lone_spec(self, template: Json, config: KubernetesConfig) -> Json:
        """The spec of a Job with one pod, which is replaced if it is interrupted in any way.

        Those pods are counted and not ignored. The cluster then bounds the restarts while nobody is
        watching, and remembers how many there were.
        """
        interrupted = [Ending.INTERRUPTED.value]
        rules = [
            {"action": "Count", "onPodConditions": [_DISRUPTED]},
            {"action": "Count", "onExitCodes": {"operator": "In", "values": interrupted}},
            {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": interrupted}},
        ]
        if config.job.timeout:
            # The container keeps to the time limit itself, since it could not tell this deadline
            # from an eviction. The deadline only ends a pod that is stuck.
            deadline = math.ceil(config.job.timeout + config.grace) + IMAGE_PULL_TIMEOUT
            template = merge(template, {"spec": {"activeDeadlineSeconds": deadline}})
        max_restarts = config.replicas.max_restarts
        return {
            "backoffLimit": DEFAULT_MAX_EVICTIONS if max_restarts is None else max_restarts,
            "podFailurePolicy": {"rules": rules},
            "template": template,
        }


class _TrainingOperatorKind(Kind):
    """What PyTorchJob and TFJob, the kinds of Kubeflow's first training operator, share."""

    api_version = "kubeflow.org/v1"
    success_condition = "Succeeded"
    has_service_per_replica = True
    framework: ClassVar[str]

    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        if group.framework != self.framework:
            raise self._refusal(f"--distributed {group.framework}")
        return group

    def lead_template(self, spec: Json) -> Json:
        (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
        first_role = next(iter(roles.values()))
        return dict(first_role["template"])

    def lead_host(self, name: str, group: ReplicaGroup) -> str:
        role = "master" if self.framework == TORCH else group.replicas()[0].role
        return f"{name}-{role}-0"

    def replica(self, pod: Json, group: ReplicaGroup) -> Replica | None:
        role = _operator_label(pod, "replica-type")
        index = _operator_label(pod, "replica-index")
        if not role or not index:
            return None
        role = role.lower()
        if self.framework == TORCH:  # We number PyTorch's workers by rank, and the master is 0.
            return Replica("worker", 0 if role == "master" else int(index) + 1)
        return Replica("chief" if role == "master" else role, int(index))

    def _replica_specs(self, template: Json, group: ReplicaGroup, counts: dict[str, int]) -> Json:
        # The operator sets the pod's restart policy from the replica's.
        template = {**template, "spec": _without(template["spec"], ["restartPolicy"])}
        return {
            role: {"replicas": count, "restartPolicy": group.restart_policy, "template": template}
            for role, count in counts.items()
            if count
        }

    def _run_policy(self, group: ReplicaGroup, config: KubernetesConfig) -> Json:
        # The operator is never told All. Caliban deletes ended pods itself, after saving the logs.
        clean_pod_policy = "None" if config.clean_pod_policy == "None" else "Running"
        policy: Json = {"cleanPodPolicy": clean_pod_policy}
        if group.restart_policy != "Never":
            policy["backoffLimit"] = group.max_restarts + 1
        if config.queue:  # A Kueue that ignores this kind would let it start outside the quota.
            policy["suspend"] = True
        return policy | _deadline(config)


class PyTorchJob(_TrainingOperatorKind):
    name = "PyTorchJob"
    container = "pytorch"
    framework = TORCH

    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        if config.replicas.success_policy == "all":
            raise self._refusal("--success_policy all")
        return super().adapt_replica_group(group, config)._replace(success_policy="lead")

    def spec(self, template: Json, group: ReplicaGroup | None, config: KubernetesConfig) -> Json:
        assert group
        local_rank = {"name": self.container, "env": [{"name": "LOCAL_RANK", "value": "0"}]}
        template = merge(template, {"spec": {"containers": [local_rank]}})
        counts = {"Master": 1, "Worker": group.workers - 1}
        return {
            "nprocPerNode": str(group.procs_per_worker or 1),
            "runPolicy": self._run_policy(group, config),
            "pytorchReplicaSpecs": self._replica_specs(template, group, counts),
        }


class TFJob(_TrainingOperatorKind):
    name = "TFJob"
    container = "tensorflow"
    framework = TENSORFLOW
    _ROLES: ClassVar = {"chief": "Chief", "worker": "Worker", "ps": "PS", "evaluator": "Evaluator"}

    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        # If there is a chief, the operator judges the job by the chief alone.
        has_chief = group.success_policy == "lead"
        return super().adapt_replica_group(group, config)._replace(has_chief=has_chief)

    def spec(self, template: Json, group: ReplicaGroup | None, config: KubernetesConfig) -> Json:
        assert group
        counts = {self._ROLES[role]: count for role, count in group.counts().items()}
        spec: Json = {}
        if not group.has_chief:
            spec["successPolicy"] = "AllWorkers"
        spec["runPolicy"] = self._run_policy(group, config)
        spec["tfReplicaSpecs"] = self._replica_specs(template, group, counts)
        return spec


class TrainJob(Kind):
    """The kind of Kubeflow Trainer 2.2 or later, used with its stock PyTorch runtime."""

    api_version = "trainer.kubeflow.org/v1alpha1"
    name = "TrainJob"
    container = "node"
    success_condition = "Complete"

    def adapt_replica_group(self, group: ReplicaGroup, config: KubernetesConfig) -> ReplicaGroup:
        if group.framework != TORCH:
            raise self._refusal("--distributed tensorflow", "Use --kind tfjob or job.")
        if config.replicas.restart_policy not in (None, "OnFailure"):
            raise self._refusal(f"--restart_policy {config.replicas.restart_policy}")
        if config.replicas.success_policy not in (None, "all"):
            raise self._refusal(f"--success_policy {config.replicas.success_policy}")
        if config.clean_pod_policy == "None":
            raise self._refusal("--clean_pod_policy None", "Use --kind pytorchjob.")
        if any(not secret.path for secret in config.secrets):
            raise self._refusal("a --secret as variables", "Use --secret NAME:PATH, or --env K.")
        # The runtime sets only torchrun's variables, so the program must start through torchrun.
        procs_per_worker = group.procs_per_worker or 1
        return group._replace(restart_policy="OnFailure", procs_per_worker=procs_per_worker)

    def spec(self, template: Json, group: ReplicaGroup | None, config: KubernetesConfig) -> Json:
        assert group
        container, *sidecars = template["spec"]["containers"]
        trainer_keys = ("image", "command", "args", "env")
        trainer = {key: container[key] for key in trainer_keys if key in container}
        trainer["numNodes"] = group.workers
        trainer["numProcPerNode"] = group.procs_per_worker
        trainer["resourcesPerNode"] = container["resources"]

        # The rest of the template goes into a patch, which accepts only some fields. We drop the
        # unsupported ones that Caliban added. The user's stay, so that the server reports them.
        container = _without(container, [*trainer_keys, "resources", "terminationMessagePolicy"])
        pod_spec = _without(template["spec"], ["restartPolicy", "shareProcessNamespace"])
        if config.grace == DEFAULT_GRACE:  # Trainer accepts this field only from 2.3.
            del pod_spec["terminationGracePeriodSeconds"]
        template = {**template, "spec": {**pod_spec, "containers": [container, *sidecars]}}
        node = {"name": "node", "template": {"spec": {"template": template}}}
        runtime = {"template": {"spec": {"replicatedJobs": [node]}}}
        return {
            "runtimeRef": {"name": "torch-distributed"},
            "trainer": trainer,
            "runtimePatches": [{"manager": "caliban/launch", "trainingRuntimeSpec": runtime}],
            **_deadline(config),
        }

    def lead_template(self, spec: Json) -> Json:
        runtime = spec["runtimePatches"][0]["trainingRuntimeSpec"]
        (node,) = runtime["template"]["spec"]["replicatedJobs"]
        image = {"name": self.container, "image": spec["trainer"]["image"]}
        return dict(merge(node["template"]["spec"]["template"], {"spec": {"containers": [image]}}))

    def lead_host(self, name: str, group: ReplicaGroup) -> str:
        return f"{name}-node-0-0"


# By the value of --kind.
KINDS = {kind.name.lower(): kind() for kind in (Job, PyTorchJob, TFJob, TrainJob)}


def _deadline(config: KubernetesConfig) -> Json:
    """The field that enforces `--timeout`, or nothing."""
    if not config.job.timeout:
        return {}
    return {"activeDeadlineSeconds": math.ceil(config.job.timeout)}


def _operator_label(pod: Json, name: str) -> str | None:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    for prefix in _OPERATOR_LABEL_PREFIXES:
        if prefix + name in labels:
            return labels[prefix + name]
    return None


def _without(fields: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}
