"""Finds, connects to, creates and deletes clusters through GKE's management API."""

import base64
import tempfile
import time
from typing import TYPE_CHECKING, Any

from caliban.errors import CalibanError, UsageError, suggest
from caliban.platform.api import Unreachable
from caliban.platform.google import Json
from caliban.platform.google.account import Account
from caliban.platform.google.errors import GoogleError, LoggedOut
from caliban.platform.kubernetes.kubeconfig import Address

if TYPE_CHECKING:
    from caliban.platform.kubernetes.client import Client

_MAX_POLL_INTERVAL = 5.0  # Seconds.
# The most that a new standard cluster may grow to. Google's quotas apply as well.
_AUTOSCALING_LIMITS = {"cpu": 1000, "memory": 8000, "nvidia-tesla-t4": 16, "nvidia-l4": 16}


class Clusters:
    """One project's clusters. A cluster is the JSON object that GKE's API returns for it."""

    def __init__(self, account: Account, project: str | None) -> None:
        self._account = account
        self.project = account.project(project)
        self._locations = account.api("container", "v1").projects().locations()

    def all(self, location: str | None) -> list[Json]:
        """The clusters in a zone or a region, or in all of them."""
        request = self._locations.clusters().list(parent=self._location_path(location or "-"))
        response = self._account.call_with_retries(request)
        if response.get("missingZones"):
            zones = ", ".join(response["missingZones"])
            raise Unreachable(f"GKE could not look in {zones}. Try again, or give --zone.")
        return list(response.get("clusters", ()))

    def choose(self, name: str | None, location: str | None) -> Json:
        """The one cluster that fits. Raises UsageError if there are none, or several."""
        clusters = self.all(location)
        matching = [cluster for cluster in clusters if name in (None, cluster["name"])]
        if len(matching) == 1:
            return matching[0]
        if matching:
            choices = ", ".join(f"{item['name']} in {item['location']}" for item in matching)
            raise UsageError(f"Say which cluster, with --cluster_name and --zone: {choices}.")
        missing = f"cluster {name}" if name else "cluster"
        advice = suggest(name or "", [cluster["name"] for cluster in clusters])
        if not advice:
            advice = " caliban cluster ls lists them, and caliban cluster create makes one."
        raise UsageError(f"The project {self.project} has no {missing}.{advice}")

    def address(self, cluster: Json, namespace: str | None) -> Address:
        """Raises CalibanError if the cluster is in no state to run jobs."""
        if cluster["status"] in ("PROVISIONING", "STOPPING", "ERROR"):
            raise CalibanError(
                f"The cluster {cluster['name']} is {cluster['status']}, and takes no jobs."
            )
        return {
            "project": self.project,
            "server": f"the GKE cluster {cluster['name']}",
            "name": cluster["name"],
            "location": cluster["location"],
            "namespace": namespace,
        }

    def connect(self, address: Address) -> "Client":
        """A Kubernetes client that uses the account's token. Raises Unreachable."""
        from kubernetes.client import Configuration

        from caliban.platform.kubernetes.client import Client
        from caliban.platform.kubernetes.transport import PackageTransport

        request = self._locations.clusters().get(name=self._cluster_path(address))
        try:
            cluster = self._account.call_with_retries(request)
        except GoogleError as error:
            raise Unreachable(str(error)) from error

        configuration: Any = Configuration()
        certificate_file = None
        dns_endpoint = _dns_endpoint(cluster)
        if dns_endpoint:
            # The DNS endpoint has a public certificate, not one from the cluster's own authority.
            configuration.host = f"https://{dns_endpoint}"
        else:
            configuration.host = f"https://{cluster['endpoint']}"
            certificate_file = tempfile.NamedTemporaryFile(suffix=".crt", buffering=0)  # noqa: SIM115
            certificate_file.write(base64.b64decode(cluster["masterAuth"]["clusterCaCertificate"]))
            configuration.ssl_ca_cert = certificate_file.name
        self._set_token(configuration)  # The hook below is called only if there is a first token.
        configuration.refresh_api_key_hook = self._set_token

        return Client(
            PackageTransport(configuration, temporary_file=certificate_file), address["namespace"]
        )

    def create(self, location: str, cluster: Json) -> None:
        """Create a cluster, and wait until it is ready."""
        request = self._locations.clusters().create(
            parent=self._location_path(location), body={"cluster": cluster}
        )
        self._run_operation(request, location)

    def delete(self, cluster: Json) -> None:
        """Delete a cluster, and wait until it is gone."""
        request = self._locations.clusters().delete(name=self._cluster_path(cluster))
        self._run_operation(request, cluster["location"])

    def _set_token(self, configuration: Any) -> None:
        # Releases of the `kubernetes` package differ in which of these two keys they read.
        bearer = f"Bearer {self._account.token()}"
        configuration.api_key = {"authorization": bearer, "BearerToken": bearer}

    def _location_path(self, location: str) -> str:
        return f"projects/{self.project}/locations/{location}"

    def _cluster_path(self, cluster: Address) -> str:
        return f"{self._location_path(cluster['location'])}/clusters/{cluster['name']}"

    def _run_operation(self, request: Any, location: str) -> None:
        operation = self._account.call(request)
        name = f"{self._location_path(location)}/operations/{operation['name']}"
        interval = 0.2
        while operation["status"] != "DONE":
            time.sleep(interval)
            interval = min(2 * interval, _MAX_POLL_INTERVAL)
            try:
                operation = self._account.call(self._locations.operations().get(name=name))
            except LoggedOut:
                raise
            except Unreachable:
                continue  # The operation goes on even while we cannot see it.
        if operation.get("error"):
            raise CalibanError(f"GKE said: {operation['error'].get('message')}")


def _dns_endpoint(cluster: Json) -> str | None:
    """The cluster's DNS name, if that is the way in. Its IP address may be private."""
    endpoints = cluster.get("controlPlaneEndpointsConfig", {})
    dns = endpoints.get("dnsEndpointConfig", {})
    has_no_address = endpoints.get("ipEndpointsConfig", {}).get("enabled") is False
    return dns.get("endpoint") if dns.get("allowExternalTraffic") or has_no_address else None


def gpu_types(cluster: Json) -> set[str]:
    """The GPUs that a standard cluster has a node pool for, or may provision one for."""
    in_pools = {
        accelerator["acceleratorType"]
        for pool in cluster.get("nodePools", ())
        for accelerator in pool.get("config", {}).get("accelerators", ())
    }
    limits = cluster.get("autoscaling", {}).get("resourceLimits", ())
    return in_pools | {limit["resourceType"] for limit in limits}


def new_cluster_request(
    name: str, zone: str, channel: str, standard: bool, single_zone: bool
) -> tuple[str, Json]:
    """The location and the definition of a new cluster, as `Clusters.create` takes them."""
    cluster: Json = {"name": name, "releaseChannel": {"channel": channel}}
    location = zone if single_zone else region_of(zone)
    if not standard and not single_zone:
        cluster["autopilot"] = {"enabled": True}
        return location, cluster
    scopes = {"oauthScopes": ["https://www.googleapis.com/auth/cloud-platform"]}
    cluster["nodePools"] = [{"name": "default-pool", "initialNodeCount": 1, "config": scopes}]
    # GKE adds nodes for jobs as they are needed.
    cluster["autoscaling"] = {
        "enableNodeAutoprovisioning": True,
        "autoprovisioningNodePoolDefaults": scopes,
        "resourceLimits": [
            {"resourceType": resource, "maximum": str(maximum)}
            for resource, maximum in _AUTOSCALING_LIMITS.items()
        ],
    }
    return location, cluster


def region_of(location: str) -> str:
    """The region of a zone such as us-central1-a. A region is returned as it is."""
    return "-".join(location.split("-")[:2])
