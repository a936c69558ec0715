"""Finds out whether a cluster would refuse a launch's jobs, before any of them is recorded."""

from collections.abc import Callable
from typing import NamedTuple

from caliban.errors import CalibanError, UsageError
from caliban.platform.api import Busy
from caliban.platform.kubernetes import Json, submission
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.kinds import Kind
from caliban.platform.kubernetes.options import KubernetesConfig

_RESTRICTED_TEMPLATE = """\
  spec:
    securityContext:
      {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
    containers:
    - name: main
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"""


class _Need(NamedTuple):
    resource: str  # As `Client` names it. A subresource follows a colon.
    verbs: str
    purpose: str
    is_essential: bool = True  # If not, the jobs can run without it.


def check_permissions(
    client: Client, kind: Kind, config: KubernetesConfig, notify: Callable[[str], None]
) -> None:
    """Raises CalibanError that names every essential permission which the user lacks."""
    essential: list[str] = []
    optional: list[str] = []
    for need in _needs(kind, config):
        lacking = [verb for verb in need.verbs.split() if not client.may(verb, need.resource)]
        if lacking:
            name = need.resource.rpartition("/")[2].replace(":", "/")
            problems = essential if need.is_essential else optional
            problems.append(f"{', '.join(lacking)} {name} ({need.purpose})")
    intro = f"In the namespace {client.namespace}, you may not"
    if essential:
        raise CalibanError(
            f"{intro}: {'; '.join(essential + optional)}. "
            "Ask the cluster's administrator for a role with those, or choose another --namespace."
        )
    if optional:
        notify(f"{intro}: {'; '.join(optional)}. The jobs can run all the same.")


def check_manifest(
    client: Client, kind: Kind, manifest: Json, notify: Callable[[str], None]
) -> None:
    """Send the manifest as a dry run. Raises CalibanError if its pods could never run."""
    try:
        accepted, warnings = client.dry_run(kind.resource, manifest)
    except ApiError as error:
        outcome = submission.interpret(error, kind)
        if isinstance(outcome, Busy):
            return
        if error.status in (400, 404, 422):
            raise UsageError(str(outcome)) from error
        raise CalibanError(str(outcome)) from error
    # Kubernetes 1.30 knows the field, so it passes strict validation, and is then dropped.
    if "successPolicy" in manifest["spec"] and "successPolicy" not in accepted["spec"]:
        raise UsageError(submission.NO_SUCCESS_POLICY)
    _check_pod_security(client, kind.lead_template(manifest["spec"]))
    for warning in warnings:
        notify(f"The cluster warns: {warning}")


def _check_pod_security(client: Client, template: Json) -> None:
    """Pod Security admits a job whose pods it will refuse, so it must be asked about a pod."""
    metadata = {**template["metadata"], "generateName": "caliban-"}
    # A Kubeflow kind's template has no policy, and a pod's default does not go with a deadline.
    spec = {**template["spec"], "restartPolicy": "Never"}
    try:
        client.dry_run("v1/pods", {"metadata": metadata, "spec": spec})
    except ApiError as error:
        # Other refusals say nothing about the job: the user need not be allowed to create pods.
        _, is_violation, detail = error.server_message.partition("violates PodSecurity")
        if is_violation:
            raise UsageError(
                f"The namespace {client.namespace} would refuse the jobs' pods, which violate "
                f"PodSecurity{detail}. Put this in a file, and name it with --pod_template:\n"
                f"{_RESTRICTED_TEMPLATE}"
            ) from error


def _needs(kind: Kind, config: KubernetesConfig) -> list[_Need]:
    needs = [
        _Need(kind.resource, "create list delete", "to run and stop jobs"),
        _Need("v1/pods", "list", "to see how jobs are doing"),
        _Need("v1/pods:log", "get", "to read logs", is_essential=config.is_on_stock_image),
    ]
    if config.sends_code:
        purpose = "to send the code, unless you give a --registry"
        needs.append(_Need("v1/configmaps", "create get patch delete", purpose))
    if config.job.names_from_shell:
        needs.append(_Need("v1/secrets", "create delete", "for --env with no value"))
    if config.replicas.distributed and not kind.has_operator:
        needs.append(_Need("v1/services", "create delete", "for --distributed"))
    if config.output_volume:
        purpose = "to read files from --output_volume"
        needs.append(_Need("v1/pods", "create get delete", purpose, is_essential=False))
        # A websocket is opened with GET. Clusters authorise it as that, and newer ones as both.
        needs.append(_Need("v1/pods:exec", "create get", purpose, is_essential=False))
    return needs
