"""Training jobs of every kind that we know, whoever made them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from caliban.platform.kubernetes import links, names
from caliban.platform.kubernetes.client import ApiError, Client, Json, absent_is_fine
from caliban.platform.kubernetes.kinds import KINDS, Kind
from caliban.platform.kubernetes.kubeconfig import Address
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.status import Assessment

_ARENAS = ("training", "tfjob", "pytorchjob")
_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_DASHBOARD_HOMES = ("arena-system", "kube-system")


def training_jobs(client: Client, address: Address, dashboard_url: str | None) -> Iterator[Json]:
    """One list call for each kind, and one for all of the pods."""
    pods = defaultdict(list)
    for pod in client.find("v1/pods"):
        metadata = pod["metadata"]
        owners = [owner["uid"] for owner in metadata.get("ownerReferences", ())]
        for key in (*owners, (metadata["namespace"], metadata.get("labels", {}).get(_JOBSET))):
            pods[key].append(pod)
    dashboards = {} if dashboard_url or "project" in address else _dashboards(client)
    for kind in KINDS.values():
        with absent_is_fine():
            for job in client.find(kind.resource):
                metadata = job["metadata"]
                if _JOBSET in metadata.get("labels", {}):  # It is a part of a TrainJob.
                    continue
                namespace = metadata["namespace"]
                own = pods[metadata["uid"]] or pods[namespace, metadata["name"]]
                nearest = (dashboards.get(place) for place in (namespace, *_DASHBOARD_HOMES))
                yield _describe(
                    kind, job, own, address, dashboard_url or next(filter(None, nearest), None)
                )


def _describe(kind: Kind, job: Json, pods: list[Json], address: Address, link: str | None) -> Json:
    metadata = job["metadata"]
    labels = metadata.get("labels", {})
    is_arenas = "release" in labels and labels.get("app") in _ARENAS
    seen = Assessment(kind, None, job, pods, {}, {}).observation()
    by_lead = sorted((Pod(pod, kind.container) for pod in pods), key=_leadership)
    lead = by_lead[-1] if by_lead else None
    namespace = metadata["namespace"]
    values = {"pod": lead.name if lead else None, "container": lead.container if lead else None}
    url = links.to_job(
        link, address, kind.name, namespace=namespace, name=metadata["name"], **values
    )
    return {
        "name": labels["release"] if is_arenas else metadata["name"],
        "namespace": namespace,
        "kind": kind.name,
        "made_by": "arena" if is_arenas else labels.get(names.MANAGED_BY),
        # Another's job that cannot start has not failed until they say so.
        "status": "SUBMITTED" if seen.lingers else str(seen.status),
        "reason": seen.reason and str(seen.reason),
        "created": metadata["creationTimestamp"],
        "gpus": _gpus(job["spec"]),
        "logs": url or (lead and f"kubectl logs -n {namespace} {lead.name}"),
    }


def _leadership(pod: Pod) -> tuple[bool, float]:
    labels = pod.json["metadata"].get("labels", {})
    marks = (("job-role", "master"), ("job-completion-index", "0"))
    leads = any(k.endswith(key) and v == value for k, v in labels.items() for key, value in marks)
    return leads, pod.created


def _gpus(spec: Any) -> int:
    """All that it asks for, across its replicas."""
    if isinstance(spec, list):
        return sum(map(_gpus, spec))
    if not isinstance(spec, dict):
        return 0
    if isinstance(spec.get("limits"), dict):
        return sum(int(count) for name, count in spec["limits"].items() if name.endswith("/gpu"))
    copies = next((spec[key] for key in ("replicas", "parallelism", "numNodes") if key in spec), 1)
    return int(copies) * sum(map(_gpus, spec.values()))


def _dashboards(client: Client) -> dict[str, str]:
    """Links into Kubernetes' own dashboard, by the namespace that has one."""
    found = {}
    with suppress(ApiError):
        for service in client.find(
            "v1/services", fieldSelector="metadata.name=kubernetes-dashboard"
        ):
            port = (service["spec"].get("ports") or [{}])[0]
            balancers = service.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
            host = balancers[0].get("ip") or balancers[0].get("hostname")
            place = f"{host or service['spec'].get('clusterIP')}:{port.get('port')}"
            if not host and "nodePort" in port and (node := _node_address(client)):
                place = f"{node}:{port['nodePort']}"
            page = "#!/log/{namespace}/{pod}/{container}?namespace={namespace}"
            scheme = "https" if port.get("port") == 443 else "http"
            found[service["metadata"]["namespace"]] = f"{scheme}://{place}/{page}"
    return found


def _node_address(client: Client) -> str | None:
    nodes = client.find("v1/nodes") if client.namespace is None else []
    addresses = {
        a["type"]: a["address"] for n in nodes[:1] for a in n["status"].get("addresses", ())
    }
    return addresses.get("ExternalIP") or addresses.get("InternalIP")
