"""Builds the pod template that all jobs of a launch share. It lacks the command and arguments."""

import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from caliban import artifacts
from caliban.config import home
from caliban.errors import UsageError
from caliban.image.entry import WORKDIR
from caliban.platform import hardware
from caliban.platform.hardware import Accelerators
from caliban.platform.kubernetes import Json, names
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.remote_image import PLACEHOLDER

OUTPUT_MOUNT_PATH = "/caliban/outputs"
OUTPUT_VOLUME_NAME = "caliban-outputs"
# Where pods keep a copy of their output, on the output volume, and the `subPath` that is bound to
# the job's folder for that.
LOG_MOUNT_PATH = "/caliban/logs"
LOG_FOLDER_PLACEHOLDER = f"{PLACEHOLDER}-logs"
POD_UID_VARIABLE = "CALIBAN_POD_UID"
# Where pods find the code that `code_transfer` sends, and what is bound to its ConfigMaps.
CODE_MOUNT_PATH = "/caliban/code"
CODE_SOURCES_PLACEHOLDER = [{"configMap": {"name": PLACEHOLDER}}]
# Seconds beyond `--grace` that a pod has, so that its first process can say how the script ended.
GRACE_MARGIN = 2
# And the seconds that it has to upload its outputs to the artifact store, if it is interrupted.
UPLOAD_MARGIN = 300
GPU_RESOURCE = "nvidia.com/gpu"
TPU_RESOURCE = "google.com/tpu"
ARCHITECTURE = "kubernetes.io/arch"  # The label of a node that names its kind of processor.
_GKE = "cloud.google.com"
GKE_ACCELERATOR = f"{_GKE}/gke-accelerator"
# These ask the two usual autoscalers not to evict a pod in order to remove its node.
_NO_SCALE_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_DEFAULT_TPU_DRIVER = "1.14"
# GKE's names for the TPUs that are part of a node.
_TPU_SLICES = {
    "V4": "tpu-v4-podslice",
    "V5E": "tpu-v5-lite-podslice",
    "V5P": "tpu-v5p-slice",
    "V6E": "tpu-v6e-slice",
    "7X": "tpu7x",
}
# These older TPUs are separate machines, which a pod reaches over the network.
_NETWORK_TPUS = ("V2", "V3")


def build(
    config: KubernetesConfig,
    environ: Mapping[str, str],
    container_name: str,
    default_requests: Mapping[str, str],
    subfolder: str = "",
) -> Json:
    """Merge our defaults, the user's `--pod_template` and the options, each overriding the last.

    The job's container is the first in the result. `subfolder` is the project's path within the
    frozen code. Raises UsageError.
    """
    user_template = {}
    if config.pod_template:
        user_template = _read_user_template(config.pod_template, container_name)
    overrides = [
        user_template,
        {"metadata": {"labels": launch_labels(config)}},
        {"spec": _basic_spec(config, environ, container_name)},
        {"spec": _volumes_spec(config, container_name, subfolder)},
        {"spec": _hardware_spec(config, container_name)},
    ]
    if config.sends_code:
        overrides.append({"spec": _code_spec(container_name)})
    if config.pod_store:
        overrides.append({"spec": _store_spec(container_name)})
    if not config.spot:  # The user's template comes after this, and so may say otherwise.
        overrides.insert(0, {"metadata": {"annotations": _NO_SCALE_DOWN}})
    template = _defaults(user_template, container_name, default_requests)
    for override in overrides:
        template = merge(template, override)
    tpus = config.resources.tpu_request()
    if tpus and tpus.model in _NETWORK_TPUS:
        version = config.tpu_driver or _DEFAULT_TPU_DRIVER
        template["metadata"]["annotations"]["tf-version.cloud-tpus.google.com"] = version
    return template


def escape_dollars(text: str) -> str:
    """Kubernetes expands $(NAME) in commands, arguments and variables, and reads $$ as $."""
    return text.replace("$", "$$")


def launch_labels(config: KubernetesConfig) -> dict[str, str]:
    """The labels that are the same for every job of the launch."""
    labels = {
        names.label_key(key): names.label_value(value)
        for key, value in config.naming.labels.items()
    }
    return labels | {names.MANAGED_BY: "caliban", names.USER: names.label_value(home.user())}


def merge(base: Any, override: Any, key: str = "") -> Any:
    """Merge two parts of a manifest, without changing either. `key` is the field that holds them.

    Objects are merged key by key. In a list, an item replaces an earlier one with the same mount
    path or name, except that two containers of the same name are merged.
    """
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {name: merge(base.get(name), value, name) for name, value in override.items()}
    if not (isinstance(base, list) and isinstance(override, list)):
        return override
    items: Json = {}
    for item in (*base, *override):
        identity = _list_item_identity(item)
        items[identity] = merge(items.get(identity), item) if key == "containers" else item
    return list(items.values())


def _list_item_identity(item: Any) -> str:
    if isinstance(item, dict):
        return str(item.get("mountPath") or item.get("name") or item)
    return str(item)


def _defaults(
    user_template: Json, container_name: str, default_requests: Mapping[str, str]
) -> Json:
    # Where the user has set a limit, we request nothing: our request might exceed that limit, and
    # Kubernetes uses the limit as the request anyway.
    user_containers = user_template.get("spec", {}).get("containers") or [{}]
    limits = (user_containers[0].get("resources") or {}).get("limits") or {}
    requests = {name: amount for name, amount in default_requests.items() if name not in limits}
    return {
        # The proxy of a service mesh would keep the pod alive after the job has finished.
        "metadata": {
            "labels": {"sidecar.istio.io/inject": "false"},
            "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
        },
        "spec": {
            "containers": [{"name": container_name, "resources": {"requests": requests}}],
            # Otherwise the script is process 1, which ignores SIGTERM.
            "shareProcessNamespace": True,
        },
    }


def _read_user_template(path: str, container_name: str) -> Json:
    """Read a Pod, a PodTemplate or a bare pod spec, and move the job's container to the front."""
    from caliban.config.documents import manifests

    document = manifests.read_one(path)
    if document.get("kind") not in (None, "Pod", "PodTemplate"):
        raise UsageError(f"{path} is a {document['kind']}. Keep only the pod's metadata and spec.")
    document = document.get("template", document)
    if "spec" not in document and "metadata" not in document:
        document = {"spec": document}
    try:
        metadata = document.get("metadata") or {}
        spec = document.get("spec") or {}
        containers = list(spec.get("containers") or ())
        job_container = _find_job_container(containers)
        metadata = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
    except (AttributeError, TypeError):
        raise UsageError(f"{path} is not a pod template. Give it a spec, as a Pod has.") from None
    sidecars = [container for container in containers if container != job_container]
    kept = {key: value for key, value in job_container.items() if key not in ("command", "args")}
    containers = [{**kept, "name": container_name}, *sidecars]
    return {"metadata": metadata, "spec": {**spec, "containers": containers}}


def _find_job_container(containers: list[Json]) -> Json:
    """The one named main, or the only one, or the first without an image. Otherwise nothing."""
    named_main = [container for container in containers if container.get("name") == "main"]
    if named_main:
        return named_main[0]
    if len(containers) == 1:
        return containers[0]
    return next((container for container in containers if "image" not in container), {})


def _basic_spec(config: KubernetesConfig, environ: Mapping[str, str], container_name: str) -> Json:
    container: Json = {
        "name": container_name,
        "image": config.image.image_tag or PLACEHOLDER,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "env": _env(config, environ),
    }
    secrets_as_variables = [secret.name for secret in config.secrets if not secret.path]
    if secrets_as_variables:
        container["envFrom"] = [{"secretRef": {"name": name}} for name in secrets_as_variables]
    grace_margin = GRACE_MARGIN if config.has_init else 0
    if config.pod_store:
        grace_margin += UPLOAD_MARGIN
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": math.ceil(config.grace) + grace_margin,
        "containers": [container],
    }
    if config.service_account:
        spec["serviceAccountName"] = config.service_account
    if config.image_pull_secrets:
        spec["imagePullSecrets"] = [{"name": name} for name in config.image_pull_secrets]
    return spec


def _env(config: KubernetesConfig, environ: Mapping[str, str]) -> list[Json]:
    variables = config.job.split_env(environ)
    output_dir = OUTPUT_MOUNT_PATH if config.output_volume or config.pod_store else WORKDIR
    values = {**variables.stored, "CALIBAN_OUTPUT_DIR": output_dir}
    env: list[Json] = [
        {"name": name, "value": escape_dollars(value)} for name, value in values.items()
    ]
    for name in variables.from_shell:
        source = {"secretKeyRef": {"name": PLACEHOLDER, "key": name}}
        env.append({"name": name, "valueFrom": source})
    if config.saves_logs or config.pod_store:
        env.append(
            {"name": POD_UID_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
        )
    return env


def _volumes_spec(config: KubernetesConfig, container_name: str, subfolder: str) -> Json:
    # The default of 64 MB of shared memory is too little for a data loader.
    volumes: list[Json] = [{"name": "caliban-shm", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Json] = [{"name": "caliban-shm", "mountPath": "/dev/shm"}]
    # A claim must be one volume however often it is mounted, or the pod never starts.
    volume_names: dict[str, str] = {}
    workdir = WORKDIR if config.image.image_tag else posixpath.join(WORKDIR, subfolder)
    if config.output_volume:
        volume_names[config.output_volume] = OUTPUT_VOLUME_NAME
        mounts.append(
            {"name": OUTPUT_VOLUME_NAME, "mountPath": OUTPUT_MOUNT_PATH, "subPath": PLACEHOLDER}
        )
        # Our own entry point links mounts from WORKDIR into the output folder. Another cannot.
        if config.image.image_tag:
            workdir = OUTPUT_MOUNT_PATH
        if config.saves_logs:
            mounts.append(
                {
                    "name": OUTPUT_VOLUME_NAME,
                    "mountPath": LOG_MOUNT_PATH,
                    "subPath": LOG_FOLDER_PLACEHOLDER,
                }
            )

    for claim in config.volumes:
        name = volume_names.setdefault(claim.name, f"caliban-volume-{len(volume_names)}")
        path = posixpath.join(workdir, claim.path)
        mounts.append({"name": name, "mountPath": path, "readOnly": claim.access == "ro"})
    for claim_name, name in volume_names.items():
        volumes.append({"name": name, "persistentVolumeClaim": {"claimName": claim_name}})

    for number, secret in enumerate(config.secrets):
        if secret.path:
            name = f"caliban-secret-{number}"
            volumes.append({"name": name, "secret": {"secretName": secret.name}})
            path = posixpath.join(workdir, secret.path)
            mounts.append({"name": name, "mountPath": path, "readOnly": True})
    return {"volumes": volumes, "containers": [{"name": container_name, "volumeMounts": mounts}]}


def _code_spec(container_name: str) -> Json:
    """The packed code, and a folder to unpack it in that any user may write to."""
    volumes = [
        {"name": "caliban-code", "projected": {"sources": CODE_SOURCES_PLACEHOLDER}},
        {"name": "caliban-workdir", "emptyDir": {}},
    ]
    mounts = [
        {"name": "caliban-code", "mountPath": CODE_MOUNT_PATH, "readOnly": True},
        {"name": "caliban-workdir", "mountPath": WORKDIR},
    ]
    return {"volumes": volumes, "containers": [{"name": container_name, "volumeMounts": mounts}]}


def _store_spec(container_name: str) -> Json:
    """Folders on the node for the job's outputs, and for the program that uploads them."""
    paths = {OUTPUT_VOLUME_NAME: OUTPUT_MOUNT_PATH, "caliban-store": artifacts.POD_FOLDER}
    volumes = [{"name": name, "emptyDir": {}} for name in paths]
    mounts = [{"name": name, "mountPath": path} for name, path in paths.items()]
    return {"volumes": volumes, "containers": [{"name": container_name, "volumeMounts": mounts}]}


@dataclass
class _NodeRequirements:
    """What a pod needs from its node."""

    requests: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerated_taints: list[str] = field(default_factory=list)


def _hardware_spec(config: KubernetesConfig, container_name: str) -> Json:
    needs = _NodeRequirements()
    _add_cpu_and_memory(needs, config)
    if config.resources.disk:
        disk = f"{math.ceil(config.resources.disk / 2**20)}Mi"
        needs.requests["ephemeral-storage"] = needs.limits["ephemeral-storage"] = disk
    gpus = config.resources.gpu_request()
    if gpus:
        _add_gpus(needs, gpus)
    tpus = config.resources.tpu_request()
    if tpus:
        _add_tpus(needs, tpus, preemptible=config.spot and not config.nonpreemptible_tpu)
    if config.spot:
        needs.node_selector[f"{_GKE}/gke-spot"] = "true"
        needs.tolerated_taints.append(f"{_GKE}/gke-spot")

    resources = {"requests": needs.requests}
    if needs.limits:
        resources["limits"] = needs.limits
    spec: Json = {"containers": [{"name": container_name, "resources": resources}]}
    if needs.node_selector:
        spec["nodeSelector"] = needs.node_selector
    if needs.tolerated_taints:
        spec["tolerations"] = [
            {"key": key, "operator": "Exists", "effect": "NoSchedule"}
            for key in needs.tolerated_taints
        ]
    return spec


def _add_cpu_and_memory(needs: _NodeRequirements, config: KubernetesConfig) -> None:
    millicores = config.min_cpu
    if config.resources.cpus:
        millicores = math.ceil(config.resources.cpus * 1000)
        if config.min_cpu not in (None, millicores):
            raise UsageError("--cpus and --min_cpu disagree. Drop one.")
    if millicores:
        needs.requests["cpu"] = f"{millicores}m"

    memory = config.resources.memory
    if memory and config.min_mem:
        raise UsageError("--memory and --min_mem disagree. Drop one.")
    if memory:
        needs.requests["memory"] = needs.limits["memory"] = f"{math.ceil(memory / 2**20)}Mi"
    elif config.min_mem:
        needs.requests["memory"] = f"{config.min_mem}M"


def _add_gpus(needs: _NodeRequirements, gpus: Accelerators) -> None:
    needs.limits[GPU_RESOURCE] = str(gpus.number)
    needs.tolerated_taints.append(GPU_RESOURCE)
    if gpus.model:
        needs.node_selector[GKE_ACCELERATOR] = hardware.gke_name(gpus.model)


def _add_tpus(needs: _NodeRequirements, tpus: Accelerators, preemptible: bool) -> None:
    assert tpus.model  # --tpu_spec always names one.
    if tpus.model in _NETWORK_TPUS:
        # Only a single TPU device, which has 8 cores, can be preemptible.
        prefix = "preemptible-" if preemptible and tpus.number == 8 else ""
        needs.limits[f"cloud-tpus.google.com/{prefix}{tpus.model.lower()}"] = str(tpus.number)
        return
    needs.limits[TPU_RESOURCE] = str(tpus.number)
    needs.tolerated_taints.append(TPU_RESOURCE)
    gke_name = _TPU_SLICES.get(tpus.model, tpus.model.lower())
    needs.node_selector[f"{_GKE}/gke-tpu-accelerator"] = gke_name
    needs.node_selector[f"{_GKE}/gke-tpu-topology"] = hardware.tpu_topology(tpus)
