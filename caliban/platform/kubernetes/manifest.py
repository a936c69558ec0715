"""Builds a job's manifest in two steps.

`render` runs when a launch is planned, and leaves placeholders for what is not known yet. Its
result is stored, and printed by a dry run. `bind` fills the placeholders in at submission.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from caliban.errors import UsageError
from caliban.image.entry import WORKDIR
from caliban.platform import container_init, remote_image
from caliban.platform.api import JobRef, Task
from caliban.platform.kubernetes import Json, names, template
from caliban.platform.kubernetes.kinds import Kind
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.template import escape_dollars
from caliban.platform.remote_image import PLACEHOLDER
from caliban.platform.replicas import ReplicaGroup

_UNPACK_CODE = f'cat {template.CODE_MOUNT_PATH}/part-* | tar -xzo -f - -C {WORKDIR} && exec "$@"'


def render(
    kind: Kind, pod_template: Json, group: ReplicaGroup | None, config: KubernetesConfig, task: Task
) -> Json:
    container, *sidecars = pod_template["spec"]["containers"]
    container = {**container, "args": [escape_dollars(arg) for arg in task.args]}
    if not config.image.image_tag:
        container["command"] = _command(kind, group, config, task)
    elif group and (kind.launcher(group) or group.procs_per_worker):
        raise UsageError(
            "An --image_tag runs as it is, so its workers could not be told about each other. "
            "Use --base_image, or --kind pytorchjob or tfjob with one process for each worker."
        )
    pod_spec = {**pod_template["spec"], "containers": [container, *sidecars]}

    metadata: Json = {"generateName": "caliban-", "labels": template.launch_labels(config)}
    if config.queue:
        metadata["labels"]["kueue.x-k8s.io/queue-name"] = config.queue
    if config.namespace:
        metadata["namespace"] = config.namespace
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata,
        "spec": kind.spec({**pod_template, "spec": pod_spec}, group, config),
    }


def _command(
    kind: Kind, group: ReplicaGroup | None, config: KubernetesConfig, task: Task
) -> list[str]:
    program = group.program(task.program) if group else task.program
    command = remote_image.command(config.image, program, config.mounts_in_workdir)
    if config.sends_code:
        command = ["/bin/sh", "-c", _UNPACK_CODE, "unpack", *command]
    if group:
        command = [*kind.launcher(group), *command]
    command = [*_init(group, config), *command]
    if config.pod_store:
        from caliban.artifacts import pod_program

        command = [*pod_program.COMMAND, *command]
    return [escape_dollars(word) for word in command]


def _init(group: ReplicaGroup | None, config: KubernetesConfig) -> list[str]:
    log_copy = None
    if config.saves_logs:
        # A replica keeps its host name when its pod is replaced.
        replica = "$HOSTNAME" if group else names.SINGLE_REPLICA
        log_copy = container_init.LogCopy(
            folder=f"{template.LOG_MOUNT_PATH}/{replica}",
            container_id=f"${template.POD_UID_VARIABLE}",
        )
    if group:  # Its object keeps the time limit for all replicas at once.
        return container_init.command(grace=config.grace, log_copy=log_copy)
    return container_init.command(
        grace=config.grace,
        timeout=config.job.timeout,
        warning=config.warning.warning(),
        log_copy=log_copy,
    )


def bind(job: JobRef, name: str, code_maps: Sequence[str] = ()) -> Json:
    """The manifest to submit: the job's spec, with its name, image, labels and variables added.

    `code_maps` are the ConfigMaps that hold the code, if it is not in the image.
    Each kind keeps its pod templates in a different place, so this walks the whole spec.
    """
    # What a placeholder stands for, by the key that it is under.
    replacements = {
        "image": job.environment.get("image"),
        "name": name,  # The name of the job's Secret.
        "subdomain": name,
        "subPath": job.output_key,
    }

    def fill(value: Any, key: str) -> Any:
        if key == "sources" and value == template.CODE_SOURCES_PLACEHOLDER:
            return [{"configMap": {"name": code_map}} for code_map in code_maps]
        if key == "subPath" and value == template.LOG_FOLDER_PLACEHOLDER:
            return _log_folder(job)
        if isinstance(value, list):
            items = [fill(item, "") for item in value]
            return _with_job_variables(items, job) if key == "env" else items
        if isinstance(value, dict):
            filled = {child_key: fill(child, child_key) for child_key, child in value.items()}
            if key == "labels" and names.MANAGED_BY in value:
                filled |= _job_labels(job)
            return filled
        return replacements.get(key, value) if value == PLACEHOLDER else value

    manifest: Json = fill(dict(job.spec), "")
    del manifest["metadata"]["generateName"]
    manifest["metadata"] |= {"name": name, "annotations": {names.XGROUP: job.xgroup}}
    return manifest


def _log_folder(job: JobRef) -> str:
    """It is beside the job's outputs, and each attempt has its own."""
    launch_folder, _, _ = job.output_key.rpartition("/")
    return f"{launch_folder}/{job.folder.name}.logs"


def _with_job_variables(env: list[Json], job: JobRef) -> list[Json]:
    """Add the job's variables to a container's `env`, except those that the user has set."""
    existing = {variable.get("name") for variable in env}
    if "CALIBAN_OUTPUT_DIR" not in existing:  # Then this is a sidecar, and not the job's container.
        return env
    added = [
        {"name": name, "value": escape_dollars(value)}
        for name, value in job.variables().items()
        if name not in existing
    ]
    return added + env


def secret(job: JobRef, name: str, values: Mapping[str, str]) -> Json:
    """The Secret that carries the values of `--env K`."""
    data = {
        key: base64.b64encode(value.encode(errors="surrogateescape")).decode()
        for key, value in values.items()
    }
    return {**_auxiliary("Secret", job, name), "data": data}


def service(job: JobRef, name: str) -> Json:
    """The headless Service that gives each pod of an Indexed Job a DNS name, ready or not."""
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {names.JOB: job.name},
    }
    return {**_auxiliary("Service", job, name), "spec": spec}


def _auxiliary(kind: str, job: JobRef, name: str) -> Json:
    metadata = {"name": name, "labels": _job_labels(job)}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}


def _job_labels(job: JobRef) -> dict[str, str]:
    return {
        names.MANAGED_BY: "caliban",
        names.LAUNCH: job.launch,
        names.JOB: job.name,
        names.XGROUP: names.label_value(job.xgroup),
    }
